//! A stream's rows, with each key's together as far as memory allows.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, with_hashes};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::gatherer::{FEW_MODELS, SAMPLED_ROWS};
use super::held::{Batches, Held};
use super::release_waiting_partition;
use super::reorder::places;
use super::spare::Spare;

#[derive(Clone, Debug)]
pub(super) struct Keys {
    pub columns: Vec<usize>,
    /// Once the held rows have more distinct keys, they and all that follow are left alone.
    pub most: usize,
}

pub(super) fn bunched(
    input: SendableRecordBatchStream,
    keys: Keys,
    batch_rows: usize,
    memory: Spare,
) -> SendableRecordBatchStream {
    let schema = input.schema();
    let buncher = Buncher { input: input.fuse(), keys, batch_rows, memory, has_given_up: false };
    let stretches = stream::try_unfold(buncher, |mut buncher| async move {
        Result::<_>::Ok(buncher.next().await?.map(|batches| (batches, buncher)))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, stretches.try_flatten()))
}

struct Buncher {
    input: stream::Fuse<SendableRecordBatchStream>,
    keys: Keys,
    batch_rows: usize,
    memory: Spare,
    has_given_up: bool,
}

impl Buncher {
    async fn next(&mut self) -> Result<Option<Batches>> {
        self.memory.renew();
        let Some(first) = self.input.try_next().await? else { return Ok(None) };
        if self.has_given_up || self.memory.allowance() == 0 || !self.is_mixed(&first)? {
            return Ok(Some(stream::iter([Ok(first)]).boxed()));
        }
        release_waiting_partition();
        let (mut held, mut groups) = (Held::new(&first, self.memory.allowance()), Groups::default());
        let mut next = Some(first);
        while let Some(batch) = next {
            if groups.add(batch.project(&self.keys.columns)?.columns())? > self.keys.most {
                self.has_given_up = true;
                return Ok(Some(held.unchanged().chain(stream::iter([Ok(batch)])).boxed()));
            }
            let bytes = held.add(batch);
            let has_room = self.memory.hold(bytes) && self.memory.has_room(bytes);
            next = if has_room { self.input.try_next().await? } else { None };
        }
        let (order, sizes): (Vec<_>, Vec<_>) = groups.in_shared_order().unzip();
        let spans = batch_spans(&sizes, self.batch_rows);
        Ok(Some(held.reordered(places(order.into_iter().zip(sizes), groups.of_row), &spans)))
    }

    fn is_mixed(&self, batch: &RecordBatch) -> Result<bool> {
        let sample = batch.project(&self.keys.columns)?.slice(0, batch.num_rows().min(SAMPLED_ROWS));
        Ok(count_keys(sample.columns())? > FEW_MODELS)
    }
}

/// Cuts consecutive groups into batches. A model pays for each batch that it is in, so a batch ends with a group,
/// unless it would then be so short that the join would merge it with the next.
fn batch_spans(group_sizes: &[u32], batch_rows: usize) -> Vec<Range<usize>> {
    let (mut spans, mut start, mut end) = (Vec::new(), 0, 0);
    for &size in group_sizes {
        let group_start = end;
        end += size as usize;
        while end - start > batch_rows {
            let cut = if group_start > start + batch_rows / 2 { group_start } else { start + batch_rows };
            spans.push(std::mem::replace(&mut start, cut)..cut);
        }
    }
    spans.push(start..end);
    spans
}

/// How many different rows the columns have.
pub(super) fn count_keys(columns: &[ArrayRef]) -> Result<usize> {
    Groups::default().add(columns)
}

/// Keys, numbered as they first appear. Two that share a hash share a group, which costs only time.
#[derive(Default)]
struct Groups {
    by_hash: foldhash::HashMap<u64, u32>,
    of_row: Vec<u32>,
}

impl Groups {
    /// Returns how many there are now.
    fn add(&mut self, keys: &[ArrayRef]) -> Result<usize> {
        with_hashes(keys, &RandomState::default(), |hashes| {
            self.of_row.extend(hashes.iter().map(|&hash| {
                // Most keys are known, and `entry` is much slower to find one.
                self.by_hash.get(&hash).copied().unwrap_or_else(|| {
                    let group = self.by_hash.len() as u32;
                    *self.by_hash.entry(hash).or_insert(group)
                })
            }));
            Ok(self.by_hash.len())
        })
    }

    /// Each group and its size. Partitions that meet the models in one order find them in the cache that they share.
    fn in_shared_order(&self) -> impl Iterator<Item = (usize, u32)> {
        let mut sizes = vec![0; self.by_hash.len()];
        self.of_row.iter().for_each(|&group| sizes[group as usize] += 1);
        let mut groups = Vec::from_iter(self.by_hash.iter().map(|(&hash, &group)| (hash, group as usize)));
        groups.sort_unstable();
        groups.into_iter().map(move |(_, group)| (group, sizes[group]))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, BinaryArray, Int32Array};
    use arrow::compute::{cast, concat_batches, take_record_batch};
    use arrow::datatypes::{DataType, Int32Type};
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};

    use super::super::spare::HELD_BYTES;
    use super::*;

    const KEYS: i32 = 40;

    /// Each row has its key, its number, and what `other` makes of the batch's numbers.
    fn batches(count: i32, rows: i32, key: fn(i32) -> i32, other: impl Fn(ArrayRef) -> ArrayRef) -> Vec<RecordBatch> {
        let batch = |index: i32| {
            let numbers = Int32Array::from_iter_values(index * rows..(index + 1) * rows);
            let keys: Int32Array = numbers.values().iter().map(|&row| Some(key(row)).filter(|&key| key > 0)).collect();
            let (keys, numbers) = (Arc::new(keys) as ArrayRef, Arc::new(numbers) as ArrayRef);
            let columns = [("key", keys, true), ("row", numbers.clone(), true), ("other", other(numbers), true)];
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        };
        (0..count).map(batch).collect()
    }

    /// A table shares its batches, and a scan's are new. Both must give the same.
    async fn run(batches: &[RecordBatch], pool_bytes: usize) -> Vec<RecordBatch> {
        let copy = |batch: &RecordBatch| {
            take_record_batch(batch, &Int32Array::from_iter_values(0..batch.num_rows() as i32)).unwrap()
        };
        let found = run_once(batches.to_vec(), pool_bytes).await;
        assert_eq!(run_once(batches.iter().map(copy).collect(), pool_bytes).await, found);
        found
    }

    async fn run_once(batches: Vec<RecordBatch>, pool_bytes: usize) -> Vec<RecordBatch> {
        let input = Box::pin(RecordBatchStreamAdapter::new(batches[0].schema(), stream::iter(batches).map(Ok)));
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(pool_bytes));
        let keys = Keys { columns: vec![0], most: KEYS as usize };
        let found = bunched(input, keys, 70, Spare::new(&pool, 1)).try_collect().await.unwrap();
        assert_eq!(pool.reserved(), 0);
        found
    }

    fn numbers(batches: &[RecordBatch]) -> Vec<i32> {
        batches.iter().flat_map(|batch| batch.column(1).as_primitive::<Int32Type>().values().to_vec()).collect()
    }

    /// As the batches first have them.
    fn keys(batches: &[RecordBatch]) -> Vec<i32> {
        let mut seen = foldhash::HashSet::default();
        let keys = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int32Type>());
        keys.map(Option::unwrap_or_default).filter(|&key| seen.insert(key)).collect()
    }

    /// Of the rows that `row % KEYS` gives keys, once they are bunched.
    async fn rank() -> impl Fn(&i32) -> Option<usize> {
        let order = keys(&run(&batches(2, 100, |row| row % KEYS, |it| it), usize::MAX).await);
        move |row| order.iter().position(|&key| key == row % KEYS)
    }

    #[tokio::test]
    async fn keys_come_out_in_one_order_however_they_arrive() {
        let rising = run(&batches(2, 100, |row| row % KEYS, |it| it), usize::MAX).await;
        let falling = run(&batches(3, 70, |row| (-row).rem_euclid(KEYS), |it| it), usize::MAX).await;
        assert_eq!((keys(&rising).len(), keys(&rising)), (KEYS as usize, keys(&falling)));
    }

    #[tokio::test]
    async fn rows_come_out_whole_as_a_stable_sort_leaves_them() {
        let input = batches(5, 120, |row| row % KEYS, |numbers| cast(&numbers, &DataType::Utf8View).unwrap());
        let mut order = Vec::from_iter(0..600);
        order.sort_by_key(rank().await);
        let joined = |batches: &[RecordBatch]| concat_batches(input[0].schema_ref(), batches).unwrap();
        let found = run(&input, usize::MAX).await;
        assert_eq!(joined(&found), take_record_batch(&joined(&input), &Int32Array::from(order)).unwrap());
        assert!(found.iter().all(|batch| batch.num_rows() <= 70));
    }

    #[test]
    fn a_batch_ends_with_a_group_if_it_is_over_half_full() {
        assert_eq!(batch_spans(&[3, 3, 5, 5], 10), [0..6, 6..16]);
        assert_eq!(batch_spans(&[5, 22, 4], 10), [0..10, 10..20, 20..27, 27..31]);
        assert_eq!(batch_spans(&[2, 1], 1), [0..1, 1..2, 2..3]);
    }

    #[tokio::test]
    async fn rows_beyond_the_memory_start_another_stretch() {
        let ballast = vec![vec![0; HELD_BYTES * 3 / 10 / 80]; 80];
        let ballast: ArrayRef = Arc::new(BinaryArray::from_iter_values(ballast));
        let input = batches(5, 80, |row| row % KEYS, |_| ballast.clone());
        let rank = rank().await;
        for (pool_bytes, stretch) in [(usize::MAX, 240), (24 * HELD_BYTES, 160), (16 * HELD_BYTES, 1), (0, 1)] {
            let mut expected = Vec::from_iter(0..400);
            expected.chunks_mut(stretch).filter(|it| it.len() > 80).for_each(|it| it.sort_by_key(&rank));
            assert_eq!(numbers(&run(&input, pool_bytes).await), expected);
        }
    }

    #[tokio::test]
    async fn rows_that_would_not_gain_are_left_alone() {
        let few_keys = batches(3, 100, |row| row % FEW_MODELS as i32, |it| it);
        let too_many_keys = batches(4, 100, |row| row % KEYS + i32::from(row == 159), |it| it);
        let one_batch = batches(1, 100, |row| row % KEYS, |it| it);
        for input in [few_keys, too_many_keys, one_batch, batches(2, 0, |row| row, |it| it)] {
            assert_eq!(run(&input, usize::MAX).await, input);
        }
    }

    #[tokio::test]
    async fn dictionaries_that_cannot_be_joined_stay_apart() {
        let dictionary = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
        let input = batches(3, 100, |row| row % KEYS, |numbers| cast(&numbers, &dictionary).unwrap());
        assert_eq!(run(&input, usize::MAX).await, input);
    }
}
