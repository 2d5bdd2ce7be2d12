//! The physical rule that moves training out of an aggregate and into a `TrainExec`.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateOutputMode};
use datafusion::physical_plan::udaf::AggregateFunctionExpr;

use super::collect::Collect;
use super::exec::TrainExec;
use super::ledger::Ledger;
use super::window::TrainWindowExec;
use super::{Call, Learn};

#[derive(Debug)]
pub(in crate::sql) struct TrainOffThread;

impl PhysicalOptimizerRule for TrainOffThread {
    fn name(&self) -> &str {
        "gbdt_train_off_thread"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let visit = |node| {
            let replacement = with_train_exec(&node)?.or_else(|| TrainWindowExec::above(&node));
            Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
        };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// An aggregate's index, and what replaces it.
type Replacement = (usize, Arc<AggregateFunctionExpr>);

pub(super) fn with_train_exec(node: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let is_last_stage = |aggregate: &&AggregateExec| aggregate.mode().output_mode() == AggregateOutputMode::Final;
    let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(is_last_stage) else { return Ok(None) };
    let first_column = node.schema().fields().len() - aggregate.aggr_expr().len();
    let (mut replacements, mut ledgers) = (Vec::new(), Vec::new());
    for (index, call) in aggregate.aggr_expr().iter().enumerate() {
        let Some(function) = Learn::of(call.fun()) else { continue };
        let (mut arguments, schema) = (call.expressions(), aggregate.input_schema());
        let is_grouped = !aggregate.group_expr().is_true_no_grouping();
        let ledger = Arc::new(Ledger::new(Call::of_physical(function, &arguments, &schema)?, is_grouped));
        // An aggregate gets a constant repeated for every row, and the ledger has read the manifest already.
        arguments.pop();
        let collect = AggregateExprBuilder::new(Arc::new(Collect(Arc::clone(&ledger)).into()), arguments);
        replacements.push((index, Arc::new(collect.schema(schema).alias(call.name()).build()?)));
        ledgers.push((first_column + index, ledger));
    }
    if ledgers.is_empty() {
        return Ok(None);
    }
    Ok(replace_in_all_stages(node, &replacements)?.map(|input| Arc::new(TrainExec::new(input, ledgers)) as _))
}

/// Gives up unless a single chain of operators leads down to the stage that reads the rows.
fn replace_in_all_stages(
    node: &Arc<dyn ExecutionPlan>,
    replacements: &[Replacement],
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let [input] = node.children()[..] else { return Ok(None) };
    let mut stage = Arc::clone(node);
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let mut calls = aggregate.aggr_expr().to_vec();
        for (index, replacement) in replacements {
            match calls.get_mut(*index) {
                Some(call) if Learn::of(call.fun()).is_some() => *call = Arc::clone(replacement),
                _ => return Ok(None),
            }
        }
        stage = Arc::new(aggregate.with_new_aggr_exprs(calls));
        if aggregate.mode().input_mode() == AggregateInputMode::Raw {
            return Ok(Some(stage));
        }
    }
    let Some(input) = replace_in_all_stages(input, replacements)? else { return Ok(None) };
    Ok(Some(stage.map_children(|_| Ok(Transformed::yes(Arc::clone(&input))))?.data))
}
