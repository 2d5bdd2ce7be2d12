//! The operator above the host's aggregate. It has the companion train, and puts the results where the tickets were.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion::prelude::SessionContext;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use datafusion_ffi::execution_plan::FFI_ExecutionPlan;
use datafusion_gbdt::ffi::Learner;
use futures::future::poll_fn;
use futures::{StreamExt, stream};

use super::collect::{Job, receive};
use crate::runtime;

/// The host's operators that evaluate accumulators. Across FFI they have names but no types.
const EVALUATORS: [&str; 3] = ["AggregateExec", "WindowAggExec", "BoundedWindowAggExec"];

#[derive(Clone)]
pub struct TrainInCompanion {
    pub session: SessionContext,
    pub host: Arc<FFI_TaskContextProvider>,
}

impl PhysicalOptimizerRule for TrainInCompanion {
    fn name(&self) -> &str {
        "gbdt_train_off_thread"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let visit = |input: Arc<dyn ExecutionPlan>| {
            let may_train = EVALUATORS.contains(&input.name())
                && input.schema().fields().iter().any(|field| Learner::that_returns(field.data_type()).is_some());
            Ok(match may_train {
                true => Transformed::yes(Arc::new(TrainExec { input, rule: self.clone() }) as _),
                false => Transformed::no(input),
            })
        };
        runtime::without_panic(|| Ok(plan.transform_up(visit)?.data))
    }
}

impl fmt::Debug for TrainInCompanion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// It shows no child, so nothing can come between it and the aggregate when a view's plan is optimized again.
#[derive(Debug)]
struct TrainExec {
    input: Arc<dyn ExecutionPlan>,
    rule: TrainInCompanion,
}

impl TrainExec {
    /// A context that has crossed FFI has lost its object stores and memory pool, so the host is asked for its own.
    fn execute_input(&self, partition: usize, crossed: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // SAFETY: the function belongs to this provider, which fails if its session is gone.
        let own: Result<_, _> = unsafe { (self.rule.host.task_ctx)(&self.rule.host) }.into();
        let input = FFI_ExecutionPlan::new(Arc::clone(&self.input), None);
        // SAFETY: the function belongs to this plan, and takes a context from either library.
        let batches: Result<_, _> =
            unsafe { (input.execute)(&input, partition, own.unwrap_or_else(|_| crossed.into())) }.into();
        Ok(Box::pin(batches.map_err(|error| exec_datafusion_err!("{error}"))?))
    }
}

impl DisplayAs for TrainExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for TrainExec {
    fn name(&self) -> &str {
        "TrainExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let run = Run {
            input: self.execute_input(partition, context)?,
            session: self.rule.session.clone(),
            is_only_partition: self.input.output_partitioning().partition_count() == 1,
            results: HashMap::new(),
        };
        let batches = stream::try_unfold(run, |mut run| async { Ok(run.next().await?.map(|batch| (batch, run))) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }
}

struct Run {
    input: SendableRecordBatchStream,
    session: SessionContext,
    is_only_partition: bool,
    /// By ticket. The aggregate may evaluate more groups than it puts in one batch.
    results: HashMap<u64, Option<ArrayRef>>,
}

impl Run {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut jobs = Vec::new();
        let batch = poll_fn(|waker| receive(&mut jobs, || self.input.poll_next_unpin(waker))).await;
        let Some(batch) = batch.transpose()? else { return Ok(None) };
        while let Some(call) = jobs.first().map(|job| Arc::clone(&job.call)) {
            let alike: Vec<Job> = jobs.extract_if(.., |job| job.call == call).collect();
            // A group without rows stays NULL.
            self.results.extend(alike.iter().map(|job| (job.ticket, None)));
            let mut groups: Vec<_> = alike.into_iter().map(|job| (job.ticket, job.rows)).collect();
            let (session, is_whole) = (self.session.clone(), self.is_only_partition && groups.len() == 1);
            let train = async move {
                match groups.pop_if(|_| is_whole) {
                    Some((ticket, rows)) => {
                        Ok(call.train(&session, rows).await?.into_iter().map(|it| (ticket, it)).collect())
                    }
                    None => call.train_groups(&session, groups).await,
                }
            };
            self.results.extend(runtime::run(train).await?.into_iter().map(|(ticket, result)| (ticket, Some(result))));
        }
        let columns = runtime::without_panic(|| batch.columns().iter().map(|column| self.redeem(column)).collect())?;
        Ok(Some(RecordBatch::try_new(batch.schema(), columns)?))
    }

    fn redeem(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let Some(learner) = Learner::that_returns(column.data_type()) else { return Ok(Arc::clone(column)) };
        let null = new_null_array(column.data_type(), 1);
        let mut sources: Vec<&dyn Array> = vec![column];
        let mut source_of_ticket = HashMap::new();
        let place = |(row, ticket): (usize, Option<u64>)| {
            let Some(result) = ticket.and_then(|ticket| self.results.get(&ticket)) else { return (0, row) };
            let source = source_of_ticket.entry(ticket).or_insert_with(|| {
                sources.push(result.as_ref().unwrap_or(&null));
                sources.len() - 1
            });
            (*source, 0)
        };
        let places: Vec<_> = learner.tickets(column)?.into_iter().enumerate().map(place).collect();
        Ok(interleave(&sources, &places)?)
    }
}
