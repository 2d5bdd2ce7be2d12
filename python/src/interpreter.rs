//! Calling Python from our threads, for tables and for logs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;
use pyo3::prelude::*;
use pyo3_log::{Caching, Logger};

/// Python kills a thread that runs its code during shutdown, which aborts the process. So shutdown waits for callers.
static CALLERS: RwLock<()> = RwLock::new(());
static IS_EXITING: AtomicBool = AtomicBool::new(false);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(2);

pub fn connect(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(stop_calling, module)?,))?;
    // Levels are not cached, so that a user can turn logs on at any time.
    let logger = Logger::new(py, Caching::Loggers)?.filter(LevelFilter::Warn);
    let logger = logger.filter_target("datafusion_gbdt".into(), LevelFilter::Debug);
    if log::set_boxed_logger(Box::new(UntilExit(logger))).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
    Ok(())
}

pub fn call<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let _calling = CALLERS.read_recursive();
    if IS_EXITING.load(SeqCst) {
        return exec_err!("Python is exiting");
    }
    Python::attach(|py| work(py).map_err(|error| exec_datafusion_err!("{}", error.value(py))))
}

#[pyfunction]
fn stop_calling(py: Python<'_>) {
    IS_EXITING.store(true, SeqCst);
    py.detach(|| drop(CALLERS.try_write_for(LONGEST_WAIT_AT_EXIT)));
}

struct UntilExit(Logger);

impl Log for UntilExit {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // DataFusion's own records would go to loggers that this package has not silenced.
        metadata.target().starts_with("datafusion_gbdt") && self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            _ = call(|py| {
                self.0.log(record);
                // A handler's exception is left pending, and would surface in some unrelated call.
                PyErr::take(py).map_or(Ok(()), Err)
            });
        }
    }

    fn flush(&self) {}
}
