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
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};

use super::Predict;
use super::gatherer::{Calls, gathered};
use super::spare::Spare;
use crate::predict::{Output, model_type};
use crate::sql::operator::follows_its_input;
use crate::sql::store::{is_name, wrapped_physically};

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
                Some(calls) => node
                    .map_children(|input| Ok(Transformed::yes(Arc::new(GatherExec { input, calls: calls.clone() })))),
                None => Ok(Transformed::no(node)),
            };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// `None` if the operator is better left with short batches, as it is if its results cannot be sized beforehand.
pub(super) fn calls_to_serve(node: &dyn ExecutionPlan, calls: &[(Predict, Arc<dyn PhysicalExpr>)]) -> Option<Calls> {
    let [input] = node.children()[..] else { return None };
    // An aggregate's later stages list its arguments too, but do not evaluate them.
    let merges =
        node.downcast_ref::<AggregateExec>().is_some_and(|it| it.mode().input_mode() != AggregateInputMode::Raw);
    if merges || node.fetch().is_some() || input.boundedness().is_unbounded() || input.is::<GatherExec>() {
        return None;
    }
    let (schema, mut served) = (input.schema(), Calls::default());
    let shared =
        |column: &Column| (*schema.fields().get(column.index())?.data_type() == model_type()).then_some(column.index());
    for (function, model) in calls {
        match function {
            Predict::Output(Output::Value | Output::Class) => {}
            Predict::Output(_) => served.lists.push(shared(model.downcast_ref()?)?),
            _ => return None,
        }
        match wrapped_physically(model.as_ref()) {
            None => served.models.extend(collect_columns(model).iter().filter_map(shared)),
            Some(constant) if collect_columns(constant).is_empty() => {}
            Some(names) if is_name(&names.data_type(&schema).ok()?) && !is_volatile(names) => {
                served.names.push(Arc::clone(names));
            }
            // Bytes may be a copy for each row, and a volatile name must not be evaluated twice.
            Some(_) => return None,
        }
    }
    (!served.models.is_empty() || !served.names.is_empty()).then_some(served)
}

#[derive(Debug)]
pub(in crate::sql) struct GatherExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub calls: Calls,
}

impl DisplayAs for GatherExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns = self.calls.models.iter().map(|&column| schema.field(column).name().clone());
        let models = Vec::from_iter(columns.chain(self.calls.names.iter().map(ToString::to_string)));
        write!(formatter, "GatherExec: models=[{}]", models.join(", "))
    }
}

impl ExecutionPlan for GatherExec {
    fn name(&self) -> &str {
        "GatherExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("GatherExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input), calls: self.calls.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = Spare::new(context.memory_pool(), self.input.output_partitioning().partition_count());
        Ok(gathered(self.input.execute(partition, context)?, self.calls.clone(), memory))
    }
}
