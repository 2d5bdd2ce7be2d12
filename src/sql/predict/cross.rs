//! Full batches from a cross join that holds the rows and streams the models.
//!
//! `CrossJoinExec` makes a batch of each held row, as long as the streamed batch, so with one model every batch is one
//! row. A nested loop join holds the same side and gives the same rows, but fills its batches.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};

use super::join::{Plan, has_models};

#[derive(Debug)]
pub(super) struct FillCrossJoins;

impl PhysicalOptimizerRule for FillCrossJoins {
    fn name(&self) -> &str {
        "gbdt_fill_cross_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let visit = |node: Plan| match node.downcast_ref::<CrossJoinExec>() {
            Some(join) if has_models(join.right()) && !node.boundedness().is_unbounded() => {
                let [rows, models] = [join.left(), join.right()].map(Arc::clone);
                let filled = NestedLoopJoinExec::try_new(rows, models, None, &JoinType::Inner, None)?;
                Ok(Transformed::yes(Arc::new(filled) as Plan))
            }
            _ => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up(visit)?.data)
    }
}
