//! The native half of the Python package.
//!
//! Planner rules do not cross FFI, so the user's session, the *host*, gets a *companion* here that has them.
//! `statement` runs SQL in the companion, on the host's tables. `bare` gives the host the calls that need no rewrite.
#![warn(clippy::undocumented_unsafe_blocks, clippy::print_stdout, clippy::print_stderr)]

mod bare;
mod capsule;
mod companion;
mod interpreter;
mod runtime;
mod statement;

use datafusion_gbdt::Model;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A stored model's `gbdt_id` and `gbdt_describe`.
#[pyfunction]
fn inspect(py: Python<'_>, bytes: &[u8]) -> PyResult<(String, String)> {
    let facts = py.detach(|| Model::from_bytes(bytes).map(|model| (model.id(), model.describe())));
    facts.map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    interpreter::connect(module)?;
    module.add_class::<companion::Companion>()?;
    module.add_class::<statement::Rows>()?;
    module.add_function(wrap_pyfunction!(inspect, module)?)
}
