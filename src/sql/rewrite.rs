//! Brings every call to its canonical form, before the optimizer renames arguments or prunes a wildcard's columns.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::arguments::Scope;
use super::{predict, settings, train};

pub(super) const NAME: &str = "gbdt";

#[derive(Debug)]
pub(super) struct RewriteCalls;

impl AnalyzerRule for RewriteCalls {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|node| rewrite_node(node, config))?.data)
    }
}

impl OptimizerRule for RewriteCalls {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| rewrite_node(node, &config.options()))
    }
}

fn rewrite_node(node: LogicalPlan, config: &ConfigOptions) -> Result<Transformed<LogicalPlan>> {
    let needs_rewrite = |part: &Expr| Ok(train::needs_rewrite(part) || predict::needs_rewrite(part));
    let search = node.apply_expressions(|expression| {
        Ok(if expression.exists(needs_rewrite)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if search != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(node));
    }
    let mut schema = merge_schema(&node.inputs());
    if let LogicalPlan::TableScan(scan) = &node {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    let original = node.clone();
    let scope = Scope { plan: &original, schema: &schema };
    let names = NamePreserver::new(&node);
    node.map_expressions(|expression| {
        let name = names.save(&expression);
        let rewritten = expression.transform_up(|part| match part {
            _ if train::needs_rewrite(&part) => train::rewrite(part, &scope, settings::placement(config).device),
            _ if predict::needs_rewrite(&part) => predict::rewrite(part, &scope),
            other => Ok(Transformed::no(other)),
        })?;
        Ok(rewritten.update_data(|expression| name.restore(expression)))
    })
}
