//! Making models of a column of bytes before a join, which would copy plain bytes for each row.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::argument::{AsModel, is_model_source, is_name, wrapped};
use crate::sql::rewrite::rewrite_parts;

/// It follows the rules that turn subqueries into joins. It adds a column of models, and the optimizer's next pass
/// drops the bytes.
#[derive(Debug)]
pub(in crate::sql) struct ModelsBeforeJoin;

impl OptimizerRule for ModelsBeforeJoin {
    fn name(&self) -> &str {
        "gbdt_models_before_join"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use LogicalPlan::*;
        let mut node = Transformed::no(node);
        if matches!(node.data, Projection(_) | Filter(_) | Aggregate(_) | Window(_) | Sort(_) | Join(_)) {
            for bytes in wrapped_columns(&node.data)? {
                node = sunk(&node.data, &bytes).map_or(node, Transformed::yes);
            }
        }
        Ok(node)
    }
}

fn wrapped_column(expression: &Expr) -> Option<&Column> {
    wrapped(expression)?.try_as_col()
}

fn wrapped_columns(node: &LogicalPlan) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    node.apply_expressions(|root| {
        root.apply(|part| {
            columns.extend(wrapped_column(part).filter(|column| !columns.contains(*column)).cloned());
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(columns)
}

/// `None` if the bytes pass through no join.
fn sunk(node: &LogicalPlan, bytes: &Column) -> Option<LogicalPlan> {
    let is_taken = |name: &str| node.exists(|below| Ok(below.schema().has_column_with_unqualified_name(name)));
    let name = (1..).map(|number| format!("__gbdt_model_{number}")).find(|name| !is_taken(name).unwrap_or(false))?;
    let mut sunk = over_models(node, bytes, &name)?;
    if sunk.schema().fields().len() > node.schema().fields().len() {
        sunk = LogicalPlan::Projection(Projection::new_from_schema(Arc::new(sunk), Arc::clone(node.schema())));
    }
    Some(sunk)
}

/// `node` over an input that has the models too. Its calls take those, so that equal calls in different operators stay
/// equal, and can still be scored once.
fn over_models(node: &LogicalPlan, bytes: &Column, name: &str) -> Option<LogicalPlan> {
    let mut inputs = Vec::from_iter(node.inputs().into_iter().cloned());
    let input = inputs.iter_mut().find(|input| input.schema().has_column(bytes))?;
    let is_join = matches!(node, LogicalPlan::Join(_));
    *input = with_models(input, bytes, name).or_else(|| is_join.then(|| made_here(input, bytes, name))?)?;
    let models = column_named(input, name)?;
    let replace = |part: Expr| match wrapped_column(&part) == Some(bytes) {
        true => Ok(Transformed::yes(models.clone())),
        false => Ok(Transformed::no(part)),
    };
    Some(rewrite_parts(node.with_new_exprs(node.expressions(), inputs).ok()?, replace).ok()?.data)
}

/// `plan` with one more column, which is made below the lowest join that its column `bytes` passes through.
fn with_models(plan: &LogicalPlan, bytes: &Column, name: &str) -> Option<LogicalPlan> {
    let index = plan.schema().maybe_index_of_column(bytes)?;
    match plan {
        LogicalPlan::Projection(own) => {
            let plan = over_models(plan, own.expr[index].clone().unalias().try_as_col()?, name)?;
            let input = LogicalPlan::clone(plan.inputs().first()?);
            let columns = [plan.expressions(), vec![column_named(&input, name)?]].concat();
            Projection::try_new(columns, Arc::new(input)).ok().map(LogicalPlan::Projection)
        }
        LogicalPlan::SubqueryAlias(own) => over_models(plan, &own.input.schema().qualified_field(index).into(), name),
        LogicalPlan::Join(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            over_models(plan, bytes, name)
        }
        _ => None,
    }
}

/// A name stays where it is, since a row that the join drops may name no model.
fn made_here(plan: &LogicalPlan, bytes: &Column, name: &str) -> Option<LogicalPlan> {
    let data_type = plan.schema().qualified_field_from_column(bytes).ok()?.1.data_type();
    // DataFusion would no longer recognise a lateral join.
    let is_correlated = plan.exists(|below| Ok(below.contains_outer_reference())).ok()?;
    if is_name(data_type) || !is_model_source(data_type) || is_correlated {
        return None;
    }
    let models = AsModel::Unbound.call(Expr::Column(bytes.clone())).alias(name);
    let columns = plan.schema().iter().map(Expr::from).chain([models]).collect();
    Projection::try_new(columns, Arc::new(plan.clone())).ok().map(LogicalPlan::Projection)
}

fn column_named(plan: &LogicalPlan, name: &str) -> Option<Expr> {
    plan.schema().qualified_field_with_unqualified_name(name).ok().map(Expr::from)
}
