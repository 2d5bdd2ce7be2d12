//! The companion's threads. The host's belong to another copy of tokio, and cannot run our tasks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_datafusion_err, internal_err};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn handle() -> Result<&'static Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().enable_all().thread_name("gbdt-sql").thread_stack_size(16 << 20).build()
    });
    RUNTIME.as_ref().map(Runtime::handle).map_err(|error| exec_datafusion_err!("cannot start threads: {error}"))
}

/// Runs `work` on the companion's threads, until it ends or this future is dropped. Any thread can await it.
pub async fn run<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    spawn(work)?.await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<SpawnedTask<T>> {
    let _entered = handle()?.enter();
    Ok(SpawnedTask::spawn(work))
}

/// Waits without the GIL. Ctrl-C drops `work`.
pub fn wait<T: Send + 'static>(py: Python<'_>, work: impl Future<Output = Result<T>> + Send + 'static) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    let _task = spawn(async move { _ = sender.send(work.await) }).map_err(raised)?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(result) => return result.map_err(raised),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(raised(internal_datafusion_err!("the statement panicked")));
                }
            }
        }
    })
}

/// A panic that reached FFI would abort the interpreter.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| internal_err!("datafusion_gbdt panicked"))
}

pub fn raised(error: DataFusionError) -> PyErr {
    use DataFusionError::{Configuration, NotImplemented, Plan, SQL, SchemaError};
    match error.find_root() {
        mistake @ (Configuration(_) | NotImplemented(_) | Plan(_) | SQL(..) | SchemaError(..)) => {
            PyValueError::new_err(mistake.to_string())
        }
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}
