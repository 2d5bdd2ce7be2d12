//! Filtering on a score above a join, where DataFusion would make it a part of the join's condition.
//!
//! Inside the join, no operator can hand the call longer batches, or keep its result for the query to return.

use std::sync::Arc;

use arrow::datatypes::DataType::{Binary, FixedSizeBinary, LargeBinary};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Predict;

/// It must follow the rule that pushes filters down, which undoes it in each of the optimizer's passes.
#[derive(Debug)]
pub(in crate::sql) struct ScoreAfterJoin;

impl OptimizerRule for ScoreAfterJoin {
    fn name(&self) -> &str {
        "gbdt_score_after_join"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut join = match plan {
            LogicalPlan::Join(join) if is_worth_lifting(&join) => join,
            other => return Ok(Transformed::no(other)),
        };
        // Earlier conditions stay, and spare the call the rows that they reject.
        let mut kept: Vec<_> = join.filter.take().into_iter().flat_map(split_conjunction_owned).collect();
        let lifted = kept.split_off(kept.iter().take_while(|condition| !scores(condition)).count());
        // With no condition left it would become a cross join, whose batches can be as short as one row.
        join.filter = conjunction(kept).or_else(|| join.on.is_empty().then(|| lit(true)));
        let join = LogicalPlan::Join(join);
        Ok(Transformed::yes(match conjunction(lifted) {
            Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(join))?),
            None => join,
        }))
    }
}

fn is_worth_lifting(join: &Join) -> bool {
    // These may be models or images, and the join would copy them for every row that the filter then drops.
    let mut types = join.schema.fields().iter().map(|field| field.data_type());
    let has_blobs = types.any(|it| matches!(it, Binary | LargeBinary | FixedSizeBinary(_)));
    join.join_type == JoinType::Inner && !has_blobs && join.filter.iter().any(scores)
}

fn scores(root: &Expr) -> bool {
    let is_call = |it: &Expr| matches!(it, Expr::ScalarFunction(call) if call.func.inner().is::<Predict>());
    root.exists(|expression| Ok(is_call(expression))).is_ok_and(|found| found)
}
