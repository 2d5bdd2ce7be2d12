//! Brings every call to its canonical form, before the optimizer renames arguments or prunes a wildcard's columns.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::arguments::{Scope, as_wildcard, carried_name};
use super::store::as_model;
use super::{explain, predict, settings, train};

const NAME: &str = "gbdt";

/// The functions whose first argument is a model.
pub(super) const MODEL_TAKERS: [&str; 15] = [
    "predict_gbdt",
    "predict_gbdt_class",
    "predict_gbdt_proba",
    "predict_gbdt_raw",
    "gbdt_decisions",
    "predict_gbdt_merged",
    "predict_gbdt_merged_class",
    "predict_gbdt_merged_proba",
    "predict_gbdt_merged_raw",
    "gbdt_shap",
    "gbdt_partial_dependence",
    "gbdt_id",
    "gbdt_describe",
    "gbdt_report",
    "export_gbdt",
];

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

pub(super) fn is_registered(state: &SessionState) -> bool {
    state.analyzer().rules.iter().any(|rule| rule.name() == NAME)
}

/// What the rule would give. Its errors lack the rule's name, which DataFusion puts before each message.
pub(super) fn rehearse(plan: &LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    let settings = plan.get_parameter_names()?.is_empty().then_some(config);
    Ok(plan.clone().transform_up_with_subqueries(|node| rewrite_node(node, settings))?.data)
}

pub(super) fn has(node: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> Result<bool> {
    let search = node.apply_expressions(|expression| {
        let found = expression.exists(|part| Ok(is_wanted(part)))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// `settings` are present when the statement is about to run, and absent when it is only being prepared.
fn rewrite_node(node: LogicalPlan, settings: Option<&ConfigOptions>) -> Result<Transformed<LogicalPlan>> {
    wrap_models(node)?.transform_data(|node| rewrite_arguments(node, settings))
}

/// The name of the function that `expression` calls, if that takes a model first.
fn model_taker(expression: &Expr) -> Option<&'static str> {
    let name = match expression {
        Expr::ScalarFunction(call) => call.name(),
        Expr::AggregateFunction(call) => call.func.name(),
        Expr::WindowFunction(call) => call.fun.name(),
        _ => return None,
    };
    MODEL_TAKERS.into_iter().find(|taker| *taker == name)
}

fn wrap_models(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has(&node, |part| model_taker(part).is_some())? {
        return Ok(Transformed::no(node));
    }
    let schema = input_schema(&node)?;
    rewrite_parts(node, |mut part| {
        let Some(name) = model_taker(&part) else { return Ok(Transformed::no(part)) };
        let first = match &mut part {
            Expr::ScalarFunction(call) => call.args.first_mut(),
            Expr::AggregateFunction(call) => call.params.args.first_mut(),
            Expr::WindowFunction(call) => call.params.args.first_mut(),
            _ => None,
        };
        let Some(model) = first else { return Ok(Transformed::no(part)) };
        if as_wildcard(model).is_some() {
            return plan_err!("{name}: the first argument must be a model, not a wildcard. Name its column");
        }
        let wrapped = as_model(model.clone(), &schema)?;
        let is_changed = wrapped != *model;
        *model = wrapped;
        Ok(Transformed::new_transformed(part, is_changed))
    })
}

fn rewrite_arguments(node: LogicalPlan, settings: Option<&ConfigOptions>) -> Result<Transformed<LogicalPlan>> {
    if !has(&node, |part| {
        train::needs_rewrite(part, settings.is_some()) || predict::needs_rewrite(part) || explain::needs_rewrite(part)
    })? {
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
    let schema = input_schema(&node)?;
    let original = node.clone();
    let scope = Scope { node: &original, schema: &schema, source, is_carried };
    let placement = settings.map(settings::placement);
    rewrite_parts(node, |part| match part {
        _ if train::needs_rewrite(&part, placement.is_some()) => train::rewrite(part, &scope, placement),
        _ if predict::needs_rewrite(&part) => predict::rewrite(part, &scope),
        _ if explain::needs_rewrite(&part) => explain::rewrite(part, &scope),
        other => Ok(Transformed::no(other)),
    })
}

fn input_schema(node: &LogicalPlan) -> Result<DFSchema> {
    let mut schema = merge_schema(&node.inputs());
    if let LogicalPlan::TableScan(scan) = node {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    Ok(schema)
}

/// Rewrites every part of a node's expressions, innermost first, and keeps the names of its columns.
pub(super) fn rewrite_parts(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (names, is_window) = (NamePreserver::new(&node), matches!(node, LogicalPlan::Window(_)));
    let mut rewrite_column = |expression: Expr| {
        let name = names.save(&expression);
        Ok(expression.transform_up(&mut rewrite)?.update_data(|expression| match name.restore(expression) {
            // If only some of a window's calls have an alias, DataFusion comes to spell their shared keys in two ways,
            // and a debug build of it panics.
            call @ Expr::WindowFunction(_) if is_window => call.clone().alias(call.schema_name().to_string()),
            named => named,
        }))
    };
    node.map_expressions(|expression| match &expression {
        Expr::GroupingSet(_) => expression.map_children(&mut rewrite_column),
        // Its arguments must stay equal to the keys, aliases and all.
        Expr::AggregateFunction(call) if call.func.name() == "grouping" => expression.map_children(&mut rewrite_column),
        _ => rewrite_column(expression),
    })
}
