//! Reading the capsules that the host and PyArrow hand over.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StructArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use datafusion::execution::TaskContext;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::runtime::raised;

pub fn task_context_provider(host: &Bound<'_, PyAny>) -> PyResult<FFI_TaskContextProvider> {
    let capsule = host.call_method0("__datafusion_task_context_provider__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(c"datafusion_task_context_provider"))?;
    // SAFETY: the name gives the type, the package checks DataFusion's version on import, and the capsule is alive.
    Ok(unsafe { pointer.cast::<FFI_TaskContextProvider>().as_ref() }.clone())
}

/// The host's settings and functions, without its object stores and memory pool.
pub fn task_context(host: &Bound<'_, PyAny>) -> PyResult<Arc<TaskContext>> {
    (&task_context_provider(host)?).try_into().map_err(raised)
}

fn arrow_schema<'a>(capsule: &'a Bound<'_, PyCapsule>) -> PyResult<&'a FFI_ArrowSchema> {
    // SAFETY: the name gives the type, and the reference cannot outlive the capsule.
    Ok(unsafe { capsule.pointer_checked(Some(c"arrow_schema"))?.cast().as_ref() })
}

pub fn schema(exporter: &Bound<'_, PyAny>) -> PyResult<Schema> {
    let capsule = exporter.call_method0("__arrow_c_schema__")?.cast_into()?;
    Schema::try_from(arrow_schema(&capsule)?).map_err(|error| raised(error.into()))
}

/// `exporter` is a record batch.
pub fn batch(exporter: &Bound<'_, PyAny>) -> PyResult<RecordBatch> {
    let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
        exporter.call_method0("__arrow_c_array__")?.extract()?;
    let (schema, array) = (arrow_schema(&schema)?, array.pointer_checked(Some(c"arrow_array"))?);
    // SAFETY: Arrow's protocol makes the two capsules match, and has the consumer move the array out of its own.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema) };
    Ok(StructArray::from(data.map_err(|error| raised(error.into()))?).into())
}
