//! A session's memory pool, under the cap that the host has set for the process.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::engine::Limits;

/// One part in this many of a limit can be spared.
const SPARE_SHARE: usize = 16;

/// By all sessions.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// What this crate reserves from.
pub(super) fn pool(session: &Arc<dyn MemoryPool>) -> Arc<dyn MemoryPool> {
    match Limits::in_force().memory {
        Some(cap) => Arc::new(Capped { session: Arc::clone(session), cap }),
        None => Arc::clone(session),
    }
}

/// The bytes that may go to speed alone. Once half of a limit is taken, the rest is left to operators that need it.
pub(super) fn spare(session: &Arc<dyn MemoryPool>) -> usize {
    let share = |limit: usize, taken: usize| if taken <= limit / 2 { limit / SPARE_SHARE } else { 0 };
    let of_session = match session.memory_limit() {
        MemoryLimit::Finite(limit) => share(limit, session.reserved()),
        _ => usize::MAX,
    };
    Limits::in_force().memory.map_or(of_session, |cap| of_session.min(share(cap, RESERVED.load(Relaxed))))
}

#[derive(Debug)]
struct Capped {
    session: Arc<dyn MemoryPool>,
    cap: usize,
}

impl fmt::Display for Capped {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, capped at {} bytes", self.session, self.cap)
    }
}

impl MemoryPool for Capped {
    fn name(&self) -> &str {
        "gbdt_capped"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.session.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.session.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        RESERVED.fetch_add(bytes, Relaxed);
        self.session.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        RESERVED.fetch_sub(bytes, Relaxed);
        self.session.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let within_cap = |taken: usize| taken.checked_add(bytes).filter(|&total| total <= self.cap);
        if let Err(taken) = RESERVED.fetch_update(Relaxed, Relaxed, within_cap) {
            return resources_err!(
                "The host program allows {} bytes, of which {taken} are taken and {bytes} more are needed",
                self.cap
            );
        }
        self.session.try_grow(reservation, bytes).inspect_err(|_| _ = RESERVED.fetch_sub(bytes, Relaxed))
    }

    fn reserved(&self) -> usize {
        self.session.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        match self.session.memory_limit() {
            MemoryLimit::Finite(limit) => MemoryLimit::Finite(limit.min(self.cap)),
            _ => MemoryLimit::Finite(self.cap),
        }
    }
}
