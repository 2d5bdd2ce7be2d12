//! The operator that turns tickets into models. It trains on the engine's threads, and stops when it is dropped.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, internal_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::ledger::Ledger;
use super::rescan;
use super::watch::Watch;
use crate::engine::{DeviceChoice, Engine, Placement};
use crate::learn::Monitor;
use crate::sql::memory;
use crate::sql::operator::follows_its_input;

/// Under a memory limit, models are handed on this many at a time, as a whole batch of them can take gigabytes.
const MODELS_AT_ONCE: usize = 256;

#[derive(Debug)]
pub(super) struct TrainExec {
    input: Arc<dyn ExecutionPlan>,
    /// Each with the column that holds its tickets.
    ledgers: Vec<(usize, Arc<Ledger>)>,
    streams_ended: Arc<AtomicUsize>,
}

impl TrainExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, ledgers: Vec<(usize, Arc<Ledger>)>) -> Self {
        Self { input, ledgers, streams_ended: Arc::default() }
    }
}

impl DisplayAs for TrainExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "TrainExec: models={}", self.ledgers.len())
    }
}

impl ExecutionPlan for TrainExec {
    fn name(&self) -> &str {
        "TrainExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("TrainExec takes one input") };
        Ok(Arc::new(Self::new(Arc::clone(input), self.ledgers.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let run = Arc::new(Run {
            models: self
                .ledgers
                .iter()
                .map(|(column, ledger)| (*column, Arc::clone(ledger), ledger.open(&context)))
                .collect(),
            streams_ended: Arc::clone(&self.streams_ended),
            partitions: self.properties().output_partitioning().partition_count(),
            context,
        });
        let input = Arc::clone(&self.input);
        let start = async move {
            for (_, _, placement) in &run.models {
                open_devices(*placement).await?;
            }
            let batches = match &run.models[..] {
                [(_, ledger, placement)] if !ledger.is_grouped && run.partitions == 1 => {
                    stream::iter(rescan::collect(input, ledger, *placement, &run.context).await?).map(Ok).boxed()
                }
                _ => input.execute(partition, Arc::clone(&run.context))?.boxed(),
            };
            let is_limited = matches!(memory::pool(run.context.memory_pool()).memory_limit(), MemoryLimit::Finite(_));
            let step = if is_limited { MODELS_AT_ONCE } else { usize::MAX };
            let slices = batches.map_ok(move |batch| {
                let starts = (0..batch.num_rows()).step_by(step);
                let slice = move |start: usize| Result::<_>::Ok(batch.slice(start, step.min(batch.num_rows() - start)));
                stream::iter(starts.map(slice))
            });
            Ok::<_, DataFusionError>(slices.try_flatten().and_then(move |batch| Arc::clone(&run).train(batch)))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), start.try_flatten_stream().boxed())))
    }
}

/// One partition's execution.
struct Run {
    models: Vec<(usize, Arc<Ledger>, Placement)>,
    context: Arc<TaskContext>,
    streams_ended: Arc<AtomicUsize>,
    partitions: usize,
}

impl Drop for Run {
    /// The plan may outlive its query, and must not keep the rows.
    fn drop(&mut self) {
        if (self.streams_ended.fetch_add(1, Relaxed) + 1).is_multiple_of(self.partitions) {
            self.models.iter().for_each(|(_, ledger, _)| ledger.close());
        }
    }
}

impl Run {
    async fn train(self: Arc<Self>, batch: RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for (column, ledger, placement) in self.models.iter().cloned() {
            let tickets = Arc::clone(&columns[column]);
            let models = off_thread(ledger, Arc::clone(&self.context), tickets.len(), move |ledger, monitor| {
                let groups = ledger.call.function.tickets(&tickets)?;
                ledger.call.results(&placement, monitor, groups, |tickets| ledger.redeem(&placement, tickets))
            });
            columns[column] = models.await?;
        }
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }
}

/// A named device is opened before the scan: an absent one fails at once, and a sound one takes batches early.
pub(super) async fn open_devices(placement: Placement) -> Result<()> {
    if matches!(placement.device, DeviceChoice::Gpu(..)) || placement.gpus > 1 {
        open_gpus(placement, false).await?;
    }
    Ok(())
}

/// Opens the GPUs that a job would use, off the async threads, and counts them.
pub(super) async fn open_gpus(placement: Placement, is_large: bool) -> Result<usize> {
    let opened = tokio::task::spawn_blocking(move || Engine::shared().gpus(&placement, is_large).map(|it| it.len()));
    Ok(opened.await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??)
}

/// Runs `work` on the call's training threads, and cancels it if the future is dropped.
pub(super) async fn off_thread<T: Send + 'static>(
    ledger: Arc<Ledger>,
    context: Arc<TaskContext>,
    groups: usize,
    work: impl FnOnce(&Ledger, &dyn Monitor) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    ledger.pool()?.spawn(move || {
        let watched = || work(&ledger, &Watch::new(&ledger.call, groups, &context, &|| sender.is_closed()));
        // A panic that reached rayon would abort the host program. Here it only drops the sender.
        if let Ok(result) = catch_unwind(AssertUnwindSafe(watched)) {
            _ = sender.send(result);
        }
    });
    receiver.await.map_err(|_| internal_datafusion_err!("training panicked"))?
}
