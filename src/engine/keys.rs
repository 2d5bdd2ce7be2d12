//! The hashes of models whose memory is known not to change, since a model can take longer to hash than its rows to
//! score.
//!
//! An Arrow array never changes, so while it lives, an address in it stands for the same bytes. A weak pointer tells
//! whether it does, and keeps no model in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef};
use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

#[derive(Default)]
pub(super) struct Keys(Mutex<Spans>);

#[derive(Default)]
struct Spans {
    by_start: BTreeMap<usize, Span>,
    /// How many were left when the dead were last dropped.
    survivors: usize,
}

struct Span {
    end: usize,
    owner: Weak<dyn Array>,
    keys: HashMap<Range<usize>, u128>,
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl Spans {
    /// It may miss one that has another inside it, which costs only time.
    fn around(&mut self, place: &Range<usize>) -> Option<&mut Span> {
        loop {
            let (&start, span) = self.by_start.range(..=place.start).next_back()?;
            if span.owner.strong_count() > 0 {
                return self.by_start.get_mut(&start).filter(|span| place.end <= span.end);
            }
            self.by_start.remove(&start);
        }
    }
}

impl Keys {
    /// `bytes` must be `owner`'s.
    pub fn keep(&self, bytes: &[u8], owner: &ArrayRef) {
        let (place, mut spans) = (addresses(bytes), self.0.lock());
        if bytes.is_empty() || spans.around(&place).is_some() {
            return;
        }
        if spans.by_start.len() > 2 * spans.survivors {
            spans.by_start.retain(|_, span| span.owner.strong_count() > 0);
            spans.survivors = spans.by_start.len();
        }
        let span = Span { end: place.end, owner: Arc::downgrade(owner), keys: HashMap::default() };
        spans.by_start.insert(place.start, span);
    }

    pub fn remembered(&self, bytes: &[u8]) -> Option<u128> {
        let place = addresses(bytes);
        self.0.lock().around(&place)?.keys.get(&place).copied()
    }

    /// The hash of `bytes`.
    pub fn of(&self, bytes: &[u8]) -> u128 {
        self.remembered(bytes).unwrap_or_else(|| {
            let (place, key) = (addresses(bytes), xxh3_128(bytes));
            if let Some(span) = self.0.lock().around(&place) {
                span.keys.insert(place, key);
            }
            key
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, UInt8Array};
    use arrow::datatypes::UInt8Type;

    use super::*;

    fn bytes(array: &ArrayRef) -> &[u8] {
        array.as_primitive::<UInt8Type>().values()
    }

    fn count(keys: &Keys) -> usize {
        keys.0.lock().by_start.values().map(|span| span.keys.len()).sum()
    }

    #[test]
    fn a_key_is_remembered_only_within_kept_bytes_and_while_their_owner_lives() {
        let (keys, owner) = (Keys::default(), Arc::new(UInt8Array::from_iter_values(0..100)) as ArrayRef);
        let sharer = owner.slice(0, 100);
        keys.keep(&bytes(&owner)[10..90], &owner);
        for (place, remembered) in [(0..20, 0), (80..91, 0), (10..90, 1), (10..50, 2), (10..50, 2), (50..90, 3)] {
            let part = &bytes(&sharer)[place];
            assert_eq!((keys.of(part), count(&keys)), (xxh3_128(part), remembered));
        }
        keys.keep(&bytes(&sharer)[10..50], &sharer);
        assert_eq!((count(&keys), Arc::strong_count(&owner)), (3, 1));
        drop(owner);
        let buffer = sharer.to_data().buffers()[0].clone();
        drop(sharer);
        let mut reused = buffer.into_mutable().unwrap();
        reused.reverse();
        assert_eq!((keys.of(&reused[10..50]), count(&keys)), (xxh3_128(&reused[10..50]), 0));
    }

    #[test]
    fn any_bytes_have_their_own_key_whatever_was_at_their_address() {
        let (keys, mut random, mut alive) = (Keys::default(), fastrand::Rng::with_seed(1), Vec::<ArrayRef>::new());
        for _ in 0..3_000 {
            alive.push(Arc::new(UInt8Array::from_iter_values((0..24).map(|_| random.u8(..)))));
            for _ in 0..8 {
                let owner = random.choice(&alive).unwrap();
                let part = &bytes(owner)[8 * random.usize(..2)..8 * random.usize(2..4)];
                match random.u8(..4) {
                    0 => keys.keep(part, owner),
                    _ => assert_eq!(keys.of(part), xxh3_128(part)),
                }
            }
            // The next is given the memory of one that is dropped.
            alive.retain(|_| random.u8(..4) > 0);
        }
        assert!(keys.0.lock().by_start.len() < 100);
    }
}
