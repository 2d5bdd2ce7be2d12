//! The operator that trains wherever its stage is sent. Unlike a `TrainExec`, it holds nothing until it runs.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::sql::cluster::team_of;
use crate::sql::train::exec::{off_thread, open_devices};
use crate::sql::train::ledger::Ledger;
use crate::sql::train::rule::with_train_exec;
use crate::sql::train::{Call, Learn};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::sql) enum Work {
    /// The input is an aggregate whose groups are each whole in one task.
    Groups { on_all: bool },
    /// The input has a call's arguments. One of the stage's tasks gives the result, and the others no row.
    Team { function: Learn, manifest: String, result: String, job: u128 },
}

impl Work {
    pub fn wants_all_workers(&self) -> bool {
        !matches!(self, Self::Groups { on_all: false })
    }
}

#[derive(Debug)]
pub(in crate::sql) struct SpreadExec {
    input: Plan,
    pub work: Work,
    properties: Arc<PlanProperties>,
    /// For groups, what the partitions of this process share.
    local: Mutex<Option<Plan>>,
}

impl SpreadExec {
    pub fn new(input: Plan, work: Work) -> Self {
        let properties = match &work {
            Work::Groups { .. } => Arc::clone(input.properties()),
            Work::Team { function, result, .. } => {
                let schema = Arc::new(Schema::new(vec![Field::new(result, function.result_type(), true)]));
                let (equivalences, one) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(1));
                Arc::new(PlanProperties::new(equivalences, one, EmissionType::Final, Boundedness::Bounded))
            }
        };
        Self { input, work, properties, local: Mutex::default() }
    }

    fn local(&self) -> Result<Plan> {
        let mut local = self.local.lock();
        if local.is_none() {
            *local = with_train_exec(&self.input)?;
        }
        Ok(Arc::clone(local.as_ref().unwrap_or(&self.input)))
    }
}

impl DisplayAs for SpreadExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let models =
            if matches!(self.work, Work::Team { .. }) { "one model of all tasks' rows" } else { "whole groups" };
        write!(formatter, "SpreadExec: {models}")
    }
}

impl ExecutionPlan for SpreadExec {
    fn name(&self) -> &str {
        "SpreadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = &children[..] else { return internal_err!("SpreadExec takes one input") };
        Ok(Arc::new(Self::new(Arc::clone(input), self.work.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Work::Team { function, manifest, job, .. } = &self.work else {
            return self.local()?.execute(partition, context);
        };
        let manifest = serde_json::from_str(manifest).map_err(|error| internal_datafusion_err!("{error}"))?;
        let types: Vec<_> = self.input.schema().fields().iter().map(|field| field.data_type().clone()).collect();
        let ledger = Arc::new(Ledger::new(Call::new(*function, &types, &manifest)?, false));
        let result = train_as_member(Arc::clone(&self.input), ledger, *job, self.schema(), context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(result))))
    }
}

async fn train_as_member(
    input: Plan,
    ledger: Arc<Ledger>,
    job: u128,
    schema: SchemaRef,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let placement = ledger.open(&context);
    open_devices(placement).await?;
    let (mut batches, mut tickets) = (execute_stream(input, Arc::clone(&context))?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        tickets.push(ledger.file_whole(batch.columns())?);
    }
    drop(batches);
    let (team, _while_wanted) = team_of(&context, job);
    let result = off_thread(ledger, context, 1, move |ledger, monitor| {
        let mut set = ledger.redeem(&placement, bytemuck::cast_slice(&tickets))?;
        let gives_result = set.join(&team)?;
        Ok(ledger.call.results(&placement, monitor, vec![set], Ok)?.slice(0, gives_result.into()))
    });
    Ok(RecordBatch::try_new(schema, vec![result.await?])?)
}
