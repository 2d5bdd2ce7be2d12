//! How a training reaches its query: the memory pool, the progress, and whether anyone still waits.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};

use super::Call;
use super::ledger::out_of_memory;
use crate::Error;
use crate::learn::Monitor;
use crate::sql::memory;
use crate::sql::progress::{Share, TrainingProgress};

/// Says whether the future that awaits the work is gone.
type IsDropped<'a> = &'a (dyn Fn() -> bool + Sync);

pub(super) struct Watch<'a> {
    is_dropped: IsDropped<'a>,
    pool: Arc<dyn MemoryPool>,
    progress: Share,
    memory: MemoryReservation,
}

impl<'a> Watch<'a> {
    pub fn new(call: &Call, groups: usize, context: &TaskContext, is_dropped: IsDropped<'a>) -> Self {
        let pool = memory::pool(context.memory_pool());
        let progress = context.session_config().get_extension::<TrainingProgress>().unwrap_or_default();
        Self {
            is_dropped,
            progress: Share::new(progress, (groups * call.most_rounds()) as u64),
            memory: MemoryConsumer::new(format!("{} learner", call.function.sql_name())).register(&pool),
            pool,
        }
    }
}

impl Monitor for Watch<'_> {
    fn check_cancelled(&self) -> Result<(), Error> {
        if (self.is_dropped)() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn round_done(&self) {
        self.progress.round_done();
    }

    fn reserve(&self, bytes: usize) -> Result<Box<dyn Send>, Error> {
        let reservation = self.memory.new_empty();
        reservation.try_grow(bytes).map_err(|error| {
            let needed = (self.pool.reserved() + bytes).div_ceil(1 << 20);
            Error::OutOfMemory(format!("{}. It takes a limit of at least {needed}M", out_of_memory(error)))
        })?;
        Ok(Box::new(reservation))
    }
}
