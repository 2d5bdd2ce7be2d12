//! Brings every call to its canonical form, before the optimizer renames arguments or prunes a wildcard's columns.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::arguments::{Scope, as_wildcard, carried_name};
use super::{predict, settings, train};

pub(super) const NAME: &str = "gbdt";

#[derive(Debug)]
pub(super) struct RewriteCalls;

impl AnalyzerRule for RewriteCalls {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|node| rewrite_node(node, Some(config)))?.data)
    }
}

impl OptimizerRule for RewriteCalls {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| rewrite_node(node, None))
    }
}

fn has(node: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> Result<bool> {
    let search = node.apply_expressions(|expression| {
        let found = expression.exists(|part| Ok(is_wanted(part)))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// `settings` are present when the statement is about to run, and absent when it is only being prepared.
fn rewrite_node(node: LogicalPlan, settings: Option<&ConfigOptions>) -> Result<Transformed<LogicalPlan>> {
    if !has(&node, |part| train::needs_rewrite(part, settings.is_some()) || predict::needs_rewrite(part))? {
        return Ok(Transformed::no(node));
    }
    if let LogicalPlan::Sort(sort) = &node
        && let LogicalPlan::Projection(selected) = sort.input.as_ref()
        && has(&node, |part| as_wildcard(part).is_some())?
    {
        return sort_with_unselected_columns(sort, selected, settings);
    }
    let original = node.clone();
    let mut source = if let [only] = original.inputs()[..] { only } else { &original };
    // A window's wildcard must not take in the results of other windows, which may be made from the label.
    while let (LogicalPlan::Window(_), LogicalPlan::Window(earlier)) = (&original, source) {
        source = &earlier.input;
    }
    rewrite_calls(node, source, false, settings)
}

/// `ORDER BY` sees the selected columns, but a wildcard in it means the table's. They are carried as far as the sort.
fn sort_with_unselected_columns(
    sort: &Sort,
    selected: &Projection,
    settings: Option<&ConfigOptions>,
) -> Result<Transformed<LogicalPlan>> {
    let columns = selected.input.schema().columns().into_iter().enumerate();
    let carried = columns.map(|(index, column)| Expr::Column(column).alias(carried_name(index)));
    let widened =
        Projection::try_new(selected.expr.iter().cloned().chain(carried).collect(), Arc::clone(&selected.input))?;
    let sort = LogicalPlan::Sort(Sort { input: Arc::new(LogicalPlan::Projection(widened)), ..sort.clone() });
    let sort = rewrite_calls(sort, &selected.input, true, settings)?.data;
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(
        Arc::new(sort),
        Arc::clone(&selected.schema),
    ))))
}

fn rewrite_calls(
    node: LogicalPlan,
    source: &LogicalPlan,
    is_carried: bool,
    settings: Option<&ConfigOptions>,
) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&node.inputs());
    if let LogicalPlan::TableScan(scan) = &node {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    let original = node.clone();
    let scope = Scope { node: &original, schema: &schema, source, is_carried };
    let device = settings.map(|config| settings::placement(config).device);
    let names = NamePreserver::new(&node);
    node.map_expressions(|expression| {
        let name = names.save(&expression);
        let rewritten = expression.transform_up(|part| match part {
            _ if train::needs_rewrite(&part, device.is_some()) => train::rewrite(part, &scope, device),
            _ if predict::needs_rewrite(&part) => predict::rewrite(part, &scope),
            other => Ok(Transformed::no(other)),
        })?;
        Ok(rewritten.update_data(|expression| name.restore(expression)))
    })
}
