//! The caps that the host program sets for its whole process.

use std::sync::OnceLock;

use crate::error::{Result, input_err};

static LIMITS: OnceLock<Limits> = OnceLock::new();

/// Caps on what this crate takes, in all sessions of the process. No SQL can raise them. By default there are none.
///
/// ```
/// datafusion_gbdt::Limits::default().with_threads(4).with_memory(8 << 30).with_gpus(0).apply()?;
/// # Ok::<(), datafusion_gbdt::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub(crate) threads: Option<usize>,
    pub(crate) memory: Option<usize>,
    pub(crate) gpus: Option<usize>,
    pub(crate) gpu_memory: Option<usize>,
}

impl Limits {
    /// The threads that one query trains on, and at least 1. Beyond eight queries at once, they share threads.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Some(threads.max(1)), ..self }
    }

    /// The bytes that all trainings and imports may reserve together, whatever their sessions' memory pools allow.
    /// Decoded models are cached in a quarter as much again.
    pub fn with_memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Only the first so many devices of each kind can be used. With 0, no driver is loaded.
    pub fn with_gpus(self, gpus: usize) -> Self {
        Self { gpus: Some(gpus), ..self }
    }

    /// The bytes to hold on each GPU.
    pub fn with_gpu_memory(self, bytes: usize) -> Self {
        Self { gpu_memory: Some(bytes), ..self }
    }

    /// Puts the caps in force for good. It fails if others are, as the defaults are once a query has used this crate.
    pub fn apply(self) -> Result<()> {
        if LIMITS.set(self).is_err() {
            return input_err!("the limits are already fixed. Apply them once, before the first query");
        }
        Ok(())
    }

    pub(crate) fn in_force() -> &'static Self {
        LIMITS.get_or_init(Self::default)
    }
}

/// The lesser of those that are given.
pub(super) fn capped(wanted: Option<usize>, cap: Option<usize>) -> Option<usize> {
    wanted.into_iter().chain(cap).min()
}
