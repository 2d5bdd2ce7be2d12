//! A stream's rows, in batches as long as memory allows wherever they mix many models.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt, stream};

use super::buncher::count_keys;
use super::pile::Pile;
use super::release_waiting_partition;
use super::spare::Spare;
use crate::engine::Stored;
use crate::predict::{Scorer, model_bytes};
use crate::sql::train::retained_bytes;

/// A batch is left alone if its first rows have no more than a few models.
pub(super) const SAMPLED_ROWS: usize = 128;
pub(super) const FEW_MODELS: usize = 16;

/// What is going to be done with the rows.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(in crate::sql) struct Calls {
    /// The columns that the calls take or choose their models from.
    pub models: BTreeSet<usize>,
    /// What names their stored models. Such a query never goes to a cluster.
    #[serde(skip)]
    pub names: Vec<Arc<dyn PhysicalExpr>>,
    /// The models' column of each call that gives a row an entry for each class.
    pub lists: Vec<usize>,
}

impl Calls {
    fn are_mixed(&self, batch: &RecordBatch) -> bool {
        let sample = batch.slice(0, batch.num_rows().min(SAMPLED_ROWS));
        let models = self.models.iter().map(|&column| {
            Ok(HashSet::from_iter(model_bytes(sample.column(column))?.into_iter().flatten().map(<[u8]>::as_ptr)).len())
        });
        let names =
            self.names.iter().map(|names| count_keys(&[names.evaluate(&sample)?.into_array(sample.num_rows())?]));
        // A fault is for the call to report, if it ever reaches the row.
        models.chain(names).any(|count: Result<usize>| count.is_ok_and(|count| count > FEW_MODELS))
    }
}

pub(super) fn gathered(input: SendableRecordBatchStream, calls: Calls, memory: Spare) -> SendableRecordBatchStream {
    let schema = input.schema();
    let gatherer = Gatherer { input: input.fuse(), left_over: None, calls, memory };
    let piles = stream::try_unfold(gatherer, |mut gatherer| async move {
        let batches = gatherer.next().await?;
        Result::<_>::Ok((!batches.is_empty()).then(|| (stream::iter(batches).map(Ok), gatherer)))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, piles.try_flatten()))
}

struct Gatherer {
    input: stream::Fuse<SendableRecordBatchStream>,
    /// The batch that did not fit in the last pile.
    left_over: Option<RecordBatch>,
    calls: Calls,
    memory: Spare,
}

impl Gatherer {
    /// Empty at the end.
    async fn next(&mut self) -> Result<Vec<RecordBatch>> {
        self.memory.renew();
        let first = match self.left_over.take() {
            None => self.input.try_next().await?,
            left_over => left_over,
        };
        let Some(first) = first else { return Ok(Vec::new()) };
        if self.memory.allowance() == 0 || !self.calls.are_mixed(&first) {
            return Ok(vec![first]);
        }
        let mut scales = Scales { calls: &self.calls, buffers: HashSet::default(), list_bytes: HashMap::default() };
        // The first batch's models would be in memory anyway.
        scales.new_models(&first);
        if !self.memory.hold(scales.weigh(&first)?) {
            return Ok(vec![first]);
        }
        release_waiting_partition();
        let batches_that_fit = self.memory.allowance() / self.memory.held();
        let mut pile = Pile::new(first.schema(), first.num_rows() * batches_that_fit)?;
        pile.add(&first)?;
        while let Some(batch) = self.input.try_next().await? {
            if batch.num_rows() > pile.room() || !self.memory.hold(scales.weigh(&batch)?) {
                self.left_over = Some(batch);
                break;
            }
            pile.add(&batch)?;
        }
        pile.finish()
    }
}

/// Finds what each batch adds to one pile. It knows models by their addresses, which last as long as the pile.
struct Scales<'a> {
    calls: &'a Calls,
    buffers: HashSet<usize>,
    list_bytes: HashMap<usize, usize>,
}

impl Scales<'_> {
    fn weigh(&mut self, batch: &RecordBatch) -> Result<usize> {
        let lists = self.calls.lists.iter().map(|&column| self.lists(batch.column(column))).sum::<Result<usize>>()?;
        Ok(retained_bytes(batch.columns()) + self.new_models(batch) + lists)
    }

    /// A join's batches share their models. A scan or a training brings new ones, which would pile up.
    fn new_models(&mut self, batch: &RecordBatch) -> usize {
        let models = self.calls.models.iter().filter_map(|&column| batch.column(column).as_struct_opt());
        let views = models.filter_map(|models| models.columns().first()?.as_binary_view_opt());
        let buffers = views.flat_map(|views| views.data_buffers().iter());
        let unseen = buffers.filter(|buffer| self.buffers.insert(buffer.as_ptr().addr()));
        unseen.map(|buffer| buffer.len()).sum()
    }

    fn lists(&mut self, models: &dyn Array) -> Result<usize> {
        // A model that does not open is for the call to report, if it ever reaches it.
        let of_model = |model: &[u8]| Stored::new(model).open().map_or(0, list_bytes);
        let models = model_bytes(models)?.into_iter().flatten();
        Ok(models.map(|model| *self.list_bytes.entry(model.as_ptr().addr()).or_insert_with(|| of_model(model))).sum())
    }
}

/// At most, for a row's margins or its map of probabilities.
fn list_bytes(scorer: Arc<Scorer>) -> usize {
    let (names, outputs) = (&scorer.ensemble.classes.names, scorer.ensemble.intercepts.len());
    let keys: usize = names.iter().map(|name| size_of::<i32>() + name.len()).sum();
    keys + size_of::<f64>() * outputs.max(names.len())
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use arrow::array::{ArrayRef, BinaryArray, Int32Array};
    use arrow::datatypes::Int32Type;
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};

    use super::*;
    use crate::predict::model_array;

    const ALLOWANCE: usize = 1 << 20;

    /// Each batch is 20 models and as many rows of ballast.
    async fn assert_piles(batches: impl IntoIterator<Item = [ArrayRef; 2]>, piles: &[Range<i32>]) {
        let batch = |([models, ballast], start): ([ArrayRef; 2], i32)| {
            let rows = Arc::new(Int32Array::from_iter_values(start..start + 20)) as ArrayRef;
            RecordBatch::try_from_iter([("m", models), ("row", rows), ("ballast", ballast)]).unwrap()
        };
        let batches: Vec<_> = batches.into_iter().zip((0..).step_by(20)).map(batch).collect();
        let input: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(batches[0].schema(), stream::iter(batches).map(Ok)));
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(32 * ALLOWANCE));
        let (calls, memory) = (Calls { models: [0].into(), ..Calls::default() }, Spare::new(&pool, 1));
        let mut gatherer = Gatherer { input: input.fuse(), left_over: None, calls, memory };
        for expected in piles {
            let [pile] = &gatherer.next().await.unwrap()[..] else { panic!("{expected:?} is not one batch") };
            assert_eq!(pile.column(1).as_primitive::<Int32Type>().values(), &Vec::from_iter(expected.clone()));
        }
        assert_eq!((gatherer.next().await.unwrap().len(), pool.reserved()), (0, 0));
    }

    fn models(bytes: usize) -> ArrayRef {
        model_array((0..20).map(|model| Some(vec![model; bytes / 20])))
    }

    fn ballast(bytes: usize) -> ArrayRef {
        Arc::new(BinaryArray::from_iter_values(vec![vec![0; bytes / 20]; 20]))
    }

    #[tokio::test]
    async fn a_batch_that_does_not_fit_starts_the_next_pile() {
        let (models, light, heavy) = (models(1_000), 20, ALLOWANCE * 2 / 5);
        // The first pile runs out of bytes, and the second, which expects heavy batches, out of rows.
        let batches = [light, heavy, heavy, heavy, light, light, light].map(|bytes| [models.clone(), ballast(bytes)]);
        assert_piles(batches, &[0..60, 60..100, 100..140]).await;
    }

    #[tokio::test]
    async fn models_take_room_unless_the_pile_has_them_already() {
        let [first, second] = [(); 2].map(|()| models(2 * ALLOWANCE));
        let batches = [&first, &first, &first, &second, &second, &first].map(|it| [it.clone(), ballast(20)]);
        assert_piles(batches, &[0..60, 60..100, 100..120]).await;
    }
}
