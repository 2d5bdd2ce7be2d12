//! The operator above a window that trains.
//!
//! A window's accumulator trains where it is polled, and is told nothing of its query. So the window gets a thread of
//! its own, where the accumulator can look the query up.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::Learn;
use crate::sql::operator::follows_its_input;

#[derive(Clone, Debug, Default)]
pub(super) struct Query {
    pub context: Arc<TaskContext>,
    results: Option<Sender<Result<RecordBatch>>>,
}

thread_local! {
    static QUERY: RefCell<Option<Query>> = const { RefCell::new(None) };
}

impl Query {
    /// On any other thread it has default settings and no memory limit but the host's, and is never dropped.
    pub fn of_this_thread() -> Self {
        static UNKNOWN: LazyLock<Query> = LazyLock::new(Query::default);
        QUERY.with_borrow(|query| query.as_ref().unwrap_or_else(|| &UNKNOWN).clone())
    }

    pub fn is_dropped(&self) -> bool {
        self.results.as_ref().is_some_and(Sender::is_closed)
    }
}

/// Clears the thread for its next task, even after a panic.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        QUERY.set(None);
    }
}

#[derive(Debug)]
pub(super) struct TrainWindowExec {
    input: Arc<dyn ExecutionPlan>,
}

impl TrainWindowExec {
    /// `None` unless `node` is a window that trains.
    pub fn above(node: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
        let calls = node.downcast_ref::<WindowAggExec>()?.window_expr().iter();
        let mut aggregates = calls.filter_map(|call| call.as_any().downcast_ref::<PlainAggregateWindowExpr>());
        let trains = aggregates.any(|call| Learn::of(call.get_aggregate_expr().fun()).is_some());
        trains.then(|| Arc::new(Self { input: Arc::clone(node) }) as _)
    }
}

impl DisplayAs for TrainWindowExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for TrainWindowExec {
    fn name(&self) -> &str {
        "TrainWindowExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("TrainWindowExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut batches = self.input.execute(partition, Arc::clone(&context))?;
        // A stream may be made outside a runtime, but is polled inside one.
        let start = async move {
            let mut builder = RecordBatchReceiverStreamBuilder::new(batches.schema(), 1);
            let (results, runtime) = (builder.tx(), Handle::current());
            builder.spawn_blocking(move || {
                let _leave = Leave;
                QUERY.set(Some(Query { context, results: Some(results.clone()) }));
                let forward = async {
                    while let Some(batch) = batches.next().await {
                        let has_failed = batch.is_err();
                        if results.send(batch).await.is_err() || has_failed {
                            break;
                        }
                    }
                };
                runtime.block_on(async {
                    tokio::select! {
                        () = forward => Ok(()),
                        () = results.closed() => Ok(()),
                    }
                })
            });
            builder.build()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), start.flatten_stream())))
    }
}
