//! Longer batches for a call whose model changes from row to row.
//!
//! A batch that mixes a thousand models has a few rows for each, which is too few to score in blocks or to repay
//! fetching the model's trees from memory.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};

use super::Predict;
use super::gatherer::{Calls, gathered};
use super::spare::Spare;
use crate::predict::{Output, model_type};
use crate::sql::operator::follows_its_input;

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
        let visit =
            |node: Arc<dyn ExecutionPlan>| match calls_to_serve(node.as_ref(), &Predict::calls_in(node.as_ref())?) {
                Some(calls) => node.map_children(|input| Ok(Transformed::yes(Arc::new(GatherExec { input, calls })))),
                None => Ok(Transformed::no(node)),
            };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// `None` if the operator is better left with short batches, as it is if its results cannot be sized beforehand.
pub(super) fn calls_to_serve(node: &dyn ExecutionPlan, calls: &[(Predict, Option<usize>)]) -> Option<Calls> {
    let [input] = node.children()[..] else { return None };
    let models = calls.iter().find_map(|&(_, models)| models)?;
    // Any other type would be copied for each row.
    let is_shared = *input.schema().fields().get(models)?.data_type() == model_type();
    if !is_shared || node.fetch().is_some() || input.boundedness().is_unbounded() || input.is::<GatherExec>() {
        return None;
    }
    let lists = calls.iter().map(|call| match *call {
        (Predict::Output(Output::Value | Output::Class), _) => Some(0),
        (Predict::Output(_), column) if column == Some(models) => Some(1),
        _ => None,
    });
    Some(Calls { models, lists: lists.sum::<Option<_>>()? })
}

#[derive(Debug)]
pub(in crate::sql) struct GatherExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub calls: Calls,
}

impl DisplayAs for GatherExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "GatherExec: models={}", self.input.schema().field(self.calls.models).name())
    }
}

impl ExecutionPlan for GatherExec {
    fn name(&self) -> &str {
        "GatherExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("GatherExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input), calls: self.calls }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = Spare::new(context.memory_pool(), self.input.output_partitioning().partition_count());
        Ok(gathered(self.input.execute(partition, context)?, self.calls, memory))
    }
}
