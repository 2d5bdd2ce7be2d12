//! Letting the host program watch training.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Counts the boosting rounds of the trainings that are running in a session, for a progress bar.
///
/// Attach one with `SessionConfig::with_extension`, and read it from any thread. Both counts are 0 while nothing trains.
#[derive(Debug, Default)]
pub struct TrainingProgress {
    done: AtomicU64,
    planned: AtomicU64,
}

impl TrainingProgress {
    /// The rounds that have finished.
    pub fn rounds_done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    /// The rounds that the running trainings will have taken at most when they end.
    pub fn rounds_planned(&self) -> u64 {
        self.planned.load(Relaxed)
    }
}

/// Some trainings' part of the counts, which it takes back when dropped.
pub(super) struct Share {
    progress: Arc<TrainingProgress>,
    done: AtomicU64,
    planned: u64,
}

impl Share {
    pub fn new(progress: Arc<TrainingProgress>, planned: u64) -> Self {
        progress.planned.fetch_add(planned, Relaxed);
        Self { progress, done: AtomicU64::new(0), planned }
    }

    pub fn round_done(&self) {
        self.done.fetch_add(1, Relaxed);
        self.progress.done.fetch_add(1, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.progress.done.fetch_sub(*self.done.get_mut(), Relaxed);
        self.progress.planned.fetch_sub(self.planned, Relaxed);
    }
}
