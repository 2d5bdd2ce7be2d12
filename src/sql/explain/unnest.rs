//! Keeps queries right that unnest one of our lists for each group.
//!
//! DataFusion 55 holds that a `GROUP BY` key is still unique after `unnest`. It then drops every later key from
//! `ORDER BY key, value`, and the `DISTINCT` from `SELECT DISTINCT key`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::sql::rewrite::has;

/// Must come before DataFusion's rules, which bring the false keys back on each pass.
#[derive(Debug)]
pub(in crate::sql) struct ForgetKeysAtUnnest;

impl OptimizerRule for ForgetKeysAtUnnest {
    fn name(&self) -> &str {
        "gbdt_forget_keys_at_unnest"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut has_forgotten = false;
        plan.transform_up_with_subqueries(|node| match node {
            _ if node.schema().functional_dependencies().is_empty() => Ok(Transformed::no(node)),
            LogicalPlan::Unnest(mut unnest) if unnest.input.exists(|below| has(below, is_our_call))? => {
                let schema = Arc::unwrap_or_clone(unnest.schema);
                unnest.schema = Arc::new(schema.with_functional_dependencies(FunctionalDependencies::empty())?);
                has_forgotten = true;
                Ok(Transformed::yes(LogicalPlan::Unnest(unnest)))
            }
            _ if has_forgotten => node.recompute_schema().map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        })
    }
}

fn is_our_call(expression: &Expr) -> bool {
    match expression {
        Expr::ScalarFunction(call) => call.name().contains("gbdt"),
        Expr::AggregateFunction(call) => call.func.name().contains("gbdt"),
        _ => false,
    }
}
