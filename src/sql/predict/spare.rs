//! Memory for rows that are held only so that they score faster.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};

use crate::sql::memory;

/// For each partition.
pub(super) const HELD_BYTES: usize = 96 << 20;
/// Rows are held up to twice while they are put in order.
const COPIES: usize = 2;

pub(super) struct Spare {
    session: Arc<dyn MemoryPool>,
    partitions: usize,
    reservation: MemoryReservation,
    allowance: usize,
}

impl Spare {
    /// For one of an operator's partitions. It has no room until it is renewed.
    pub fn new(session: &Arc<dyn MemoryPool>, partitions: usize) -> Self {
        let reservation = MemoryConsumer::new("predict_gbdt rows").register(&memory::pool(session));
        Self { session: Arc::clone(session), partitions: partitions.max(1), reservation, allowance: 0 }
    }

    /// Gives back what is held, and finds how much can be spared now.
    pub fn renew(&mut self) {
        self.reservation.free();
        self.allowance = HELD_BYTES.min(memory::spare(&self.session) / self.partitions / COPIES);
    }

    pub fn allowance(&self) -> usize {
        self.allowance
    }

    pub fn held(&self) -> usize {
        self.reservation.size() / COPIES
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.held() + bytes <= self.allowance
    }

    /// Returns whether it could.
    pub fn hold(&mut self, bytes: usize) -> bool {
        self.has_room(bytes) && self.reservation.try_grow(COPIES * bytes).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{GreedyMemoryPool, UnboundedMemoryPool};

    use super::*;

    #[test]
    fn partitions_share_a_sixteenth_of_a_limit_while_half_of_it_is_free() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(128_000));
        let (mut spare, other) = (Spare::new(&pool, 4), MemoryConsumer::new("other").register(&pool));
        other.grow(64_000);
        for _ in 0..2 {
            spare.renew();
            assert_eq!([600, 401, 400].map(|bytes| spare.hold(bytes)), [true, false, true]);
            assert_eq!((spare.held(), pool.reserved()), (1_000, 66_000));
        }
        other.grow(1);
        spare.renew();
        assert_eq!((spare.hold(1), pool.reserved()), (false, 64_001));
    }

    #[test]
    fn the_pool_can_refuse_what_the_allowance_has_room_for() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(128_000));
        let (mut spare, other) = (Spare::new(&pool, 1), MemoryConsumer::new("other").register(&pool));
        spare.renew();
        other.grow(127_000);
        assert!(spare.has_room(501));
        assert_eq!([501, 500].map(|bytes| spare.hold(bytes)), [false, true]);
    }

    #[test]
    fn no_limit_still_bounds_each_partition() {
        let mut spare = Spare::new(&(Arc::new(UnboundedMemoryPool::default()) as _), 64);
        spare.renew();
        assert_eq!([HELD_BYTES, 1].map(|bytes| spare.hold(bytes)), [true, false]);
    }
}
