//! Longer batches for a call whose model changes from row to row.
//!
//! A batch that mixes a thousand models has a few rows for each, which is too few to score in blocks or to repay
//! fetching the model's trees from memory.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::joinable::is_joinable;
use super::pile::Pile;
use super::{Predict, release_waiting_partition};
use crate::predict::{Output, model_bytes, model_type};
use crate::sql::operator::follows_its_input;
use crate::sql::train::retained_bytes;

/// For each partition. It is held up to twice while the rows are put in the order of their models.
pub(super) const GATHERED_BYTES: usize = 96 << 20;
/// A batch is left alone if its first rows have no more than a few models.
pub(super) const SAMPLED_ROWS: usize = 128;
pub(super) const FEW_MODELS: usize = 16;

#[derive(Debug)]
pub(in crate::sql) struct GatherForModels;

impl PhysicalOptimizerRule for GatherForModels {
    fn name(&self) -> &str {
        "gbdt_gather_for_models"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let visit = |node: Arc<dyn ExecutionPlan>| match column_of_models(node.as_ref())? {
            Some(models) => node.map_children(|input| Ok(Transformed::yes(Arc::new(GatherExec { input, models })))),
            None => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// The input column that an operator takes its models from. Results that grow with the classes are left in short batches.
pub(super) fn column_of_models(node: &dyn ExecutionPlan) -> Result<Option<usize>> {
    let [input] = node.children()[..] else { return Ok(None) };
    if input.properties().boundedness.is_unbounded() || input.is::<GatherExec>() || !is_joinable(&input.schema()) {
        return Ok(None);
    }
    let calls = Predict::calls_in(node)?;
    let has_long_results = calls.iter().any(|(it, _)| !matches!(it, Predict::Output(Output::Value | Output::Class)));
    // Any other type would be copied for each row.
    let is_shared =
        |&index: &usize| input.schema().fields().get(index).is_some_and(|it| *it.data_type() == model_type());
    Ok(calls.iter().find_map(|&(_, models)| models).filter(is_shared).filter(|_| !has_long_results))
}

#[derive(Debug)]
pub(in crate::sql) struct GatherExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub models: usize,
}

impl DisplayAs for GatherExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "GatherExec: models={}", self.input.schema().field(self.models).name())
    }
}

impl ExecutionPlan for GatherExec {
    fn name(&self) -> &str {
        "GatherExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("GatherExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input), models: self.models }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(memory) = spare_memory(&context) else { return self.input.execute(partition, context) };
        let input = self.input.execute(partition, context)?.fuse();
        let gatherer = Gatherer { input, left_over: None, models: self.models, memory };
        let gathered = stream::try_unfold(gatherer, |mut gatherer| async move {
            let batches = gatherer.next().await?;
            Result::<_>::Ok((!batches.is_empty()).then(|| (stream::iter(batches).map(Ok), gatherer)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), gathered.try_flatten())))
    }
}

/// With a limit there is none, since it is better left to operators that would fail without it.
pub(super) fn spare_memory(context: &TaskContext) -> Option<MemoryReservation> {
    let pool = &crate::sql::memory::pool(context.memory_pool());
    let is_limited = matches!(pool.memory_limit(), MemoryLimit::Finite(_));
    (!is_limited).then(|| MemoryConsumer::new("predict_gbdt rows").register(pool))
}

struct Gatherer {
    input: stream::Fuse<SendableRecordBatchStream>,
    /// The batch that did not fit in the last pile.
    left_over: Option<RecordBatch>,
    models: usize,
    memory: MemoryReservation,
}

impl Gatherer {
    /// Empty at the end.
    async fn next(&mut self) -> Result<Vec<RecordBatch>> {
        self.memory.free();
        let first = match self.left_over.take() {
            None => self.input.try_next().await?,
            left_over => left_over,
        };
        let Some(first) = first else { return Ok(Vec::new()) };
        if !is_mixed(first.column(self.models))? || !self.reserve(&first) {
            return Ok(vec![first]);
        }
        release_waiting_partition();
        let batches_that_fit = 2 * GATHERED_BYTES / self.memory.size();
        let mut pile = Pile::new(first.schema(), first.num_rows() * batches_that_fit)?;
        pile.add(&first)?;
        while let Some(batch) = self.input.try_next().await? {
            if batch.num_rows() > pile.room() || !self.reserve(&batch) {
                self.left_over = Some(batch);
                break;
            }
            pile.add(&batch)?;
        }
        pile.finish()
    }

    /// Returns whether there is the memory to gather the batch too.
    fn reserve(&mut self, batch: &RecordBatch) -> bool {
        let mut others = batch.columns().to_vec();
        let models = others.swap_remove(self.models);
        let bytes = 2 * (retained_bytes(&others) + 16 * models.len());
        self.memory.size() + bytes <= 2 * GATHERED_BYTES && self.memory.try_grow(bytes).is_ok()
    }
}

fn is_mixed(models: &dyn Array) -> Result<bool> {
    let sample = models.slice(0, models.len().min(SAMPLED_ROWS));
    let distinct: foldhash::HashSet<_> = model_bytes(&sample)?.into_iter().flatten().map(<[u8]>::as_ptr).collect();
    Ok(distinct.len() > FEW_MODELS)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array};
    use arrow::datatypes::Int32Type;
    use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};

    use super::*;
    use crate::predict::model_array;

    #[tokio::test]
    async fn a_batch_that_does_not_fit_starts_the_next_pile() {
        let models = model_array((0..20).map(|model| Some([model; 50])));
        let [light, heavy] = [1, GATHERED_BYTES * 2 / 5 / 20]
            .map(|bytes| Arc::new(BinaryArray::from_iter_values(vec![vec![0; bytes]; 20])) as ArrayRef);
        let batch = |(ballast, start): (&ArrayRef, i32)| {
            let rows = Arc::new(Int32Array::from_iter_values(start..start + 20)) as ArrayRef;
            RecordBatch::try_from_iter([("m", models.clone()), ("row", rows), ("ballast", ballast.clone())]).unwrap()
        };
        // The first pile runs out of bytes, and the second, which expects heavy batches, out of rows.
        let ballasts = [&light, &heavy, &heavy, &heavy, &light, &light, &light];
        let batches: Vec<_> = ballasts.into_iter().zip((0..).step_by(20)).map(batch).collect();
        let input: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(batches[0].schema(), stream::iter(batches).map(Ok)));
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let memory = MemoryConsumer::new("test").register(&pool);
        let mut gatherer = Gatherer { input: input.fuse(), left_over: None, models: 0, memory };
        for expected in [0..60, 60..100, 100..140] {
            let [pile] = &gatherer.next().await.unwrap()[..] else { panic!("{expected:?} is not one batch") };
            assert_eq!(pile.column(1).as_primitive::<Int32Type>().values(), &Vec::from_iter(expected));
        }
        assert_eq!((gatherer.next().await.unwrap().len(), pool.reserved()), (0, 0));
    }
}
