//! The session that stands beside a host. It holds the `gbdt` settings and the named models.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_ffi::physical_optimizer::FFI_PhysicalOptimizerRule;
use datafusion_ffi::udaf::FFI_AggregateUDF;
use datafusion_ffi::udf::FFI_ScalarUDF;
use datafusion_gbdt::ffi::is_marker;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::bare::{Aggregate, Scalar, TrainInCompanion};
use crate::runtime::raised;
use crate::statement::{self, Route, Rows};
use crate::{capsule, runtime};

#[pyclass(frozen, skip_from_py_object, module = "datafusion_gbdt._native")]
#[derive(Clone)]
pub struct Companion {
    pub session: SessionContext,
    /// The functions that `register_all` added, of every kind.
    functions: Arc<HashSet<String>>,
}

fn function_names(state: &SessionState) -> HashSet<String> {
    let tables = state.table_functions().keys().cloned();
    state.udfs().into_iter().chain(state.udafs()).chain(tables).collect()
}

#[pymethods]
impl Companion {
    #[new]
    fn new() -> PyResult<Self> {
        let session = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
        let builtin = function_names(&session.state());
        datafusion_gbdt::register_all(&session).map_err(raised)?;
        let functions = Arc::new(&function_names(&session.state()) - &builtin);
        Ok(Self { session, functions })
    }

    /// Found through the host's functions, so every Python handle on that session finds the same one.
    #[staticmethod]
    fn of(host: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let host = capsule::task_context(host)?;
        let ours = host.scalar_functions().values().find_map(|function| function.inner().downcast_ref::<Scalar>());
        Ok(ours.map(|function| function.companion.clone()))
    }

    fn allow_file_access(&self) -> PyResult<()> {
        datafusion_gbdt::allow_file_access(&self.session).map_err(raised)
    }

    fn scalar_names(&self) -> Vec<String> {
        let is_callable = |name: &&String| self.session.udf(name).is_ok_and(|function| !is_marker(&function));
        self.functions.iter().filter(is_callable).cloned().collect()
    }

    fn aggregate_names(&self) -> Vec<String> {
        self.functions.iter().filter(|name| self.session.udaf(name).is_ok()).cloned().collect()
    }

    fn table_function_names(&self) -> Vec<String> {
        self.functions.iter().filter(|name| self.session.table_function(name).is_ok()).cloned().collect()
    }

    /// With a `model`, the function ignores the value of its first argument.
    #[pyo3(signature = (name, model=None))]
    fn scalar<'py>(&self, py: Python<'py>, name: &str, model: Option<&[u8]>) -> PyResult<Bound<'py, PyCapsule>> {
        let function = Scalar::new(self.clone(), name, model).map_err(raised)?;
        PyCapsule::new_with_value(py, FFI_ScalarUDF::from(Arc::new(function.into())), c"datafusion_scalar_udf")
    }

    fn aggregate<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyCapsule>> {
        let function = Aggregate::new(&self.session, name).map_err(raised)?;
        PyCapsule::new_with_value(py, FFI_AggregateUDF::from(Arc::new(function.into())), c"datafusion_aggregate_udf")
    }

    fn training_rule<'py>(&self, host: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let rule =
            TrainInCompanion { session: self.session.clone(), host: capsule::task_context_provider(host)?.into() };
        let rule = FFI_PhysicalOptimizerRule::new(Arc::new(rule), None);
        PyCapsule::new_with_value(host.py(), rule, c"datafusion_physical_optimizer_rule")
    }

    /// `None` if the statement is all the host's. Else the text before the companion's part, that part, and the rest.
    fn split(&self, host: &Bound<'_, PyAny>, text: &str) -> PyResult<Option<(String, String, String)>> {
        let dialect = capsule::task_context(host)?.session_config().options().sql_parser.dialect;
        Ok(match Route::of(text, dialect.as_ref(), &self.functions).map_err(raised)? {
            Route::Host => None,
            Route::Companion(part) => {
                Some((text[..part.start].into(), text[part.clone()].into(), text[part.end..].into()))
            }
        })
    }

    /// `parameters` is a record batch with one row.
    fn run(
        &self,
        host: &Bound<'_, PyAny>,
        tables: Py<PyAny>,
        text: String,
        parameters: &Bound<'_, PyAny>,
    ) -> PyResult<Rows> {
        let session = if statement::is_about_settings(&text) {
            self.session.clone()
        } else {
            statement::on_tables(self.like(&*capsule::task_context(host)?).map_err(raised)?, tables)
        };
        runtime::wait(host.py(), statement::run(session, text, capsule::batch(parameters)?))
    }

    /// The rows of a table function that takes no arguments.
    fn table(&self, py: Python<'_>, function: &str) -> PyResult<Rows> {
        let (session, text) = (self.session.clone(), format!("SELECT * FROM {function}()"));
        runtime::wait(py, async move { Rows::new(session.sql(&text).await?).await })
    }
}

impl Companion {
    /// This session's state, with the host's DataFusion settings and the functions that only the host has.
    fn like(&self, host: &TaskContext) -> Result<SessionState> {
        let mut state = self.session.state();
        let mut options = host.session_config().options().as_ref().clone();
        options.extensions = state.config_options().extensions.clone();
        // The host's tables include its information schema.
        options.catalog.information_schema = false;
        let retuned = state.scalar_functions().values().filter_map(|it| it.inner().with_updated_config(&options));
        for function in retuned.collect::<Vec<_>>() {
            state.register_udf(Arc::new(function))?;
        }
        *state.config_mut().options_mut() = options;

        let known = &function_names(&state) - &self.functions;
        for (name, function) in host.scalar_functions() {
            if !known.contains(name) && !function.inner().is::<Scalar>() {
                state.register_udf(Arc::clone(function))?;
            }
        }
        for (name, function) in host.aggregate_functions() {
            if !known.contains(name) && !function.inner().is::<Aggregate>() {
                state.register_udaf(Arc::clone(function))?;
            }
        }
        for (name, function) in host.window_functions() {
            if state.udwf(name).is_err() {
                state.register_udwf(Arc::clone(function))?;
            }
        }
        Ok(state)
    }
}
