//! Changes to a logical plan that let it be cut into stages.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::planner::Workers;
use super::shelf::Shelf;
use crate::predict::model_bytes;
use crate::sql::rewrite::rewrite_parts;
use crate::sql::store::constant_model;
use crate::sql::train::Learn;

fn scalar_subquery(expression: &Expr) -> Option<&Arc<LogicalPlan>> {
    let Expr::ScalarSubquery(subquery) = expression else { return None };
    subquery.outer_ref_columns.is_empty().then_some(&subquery.subquery)
}

fn replace_subqueries(
    plan: &LogicalPlan,
    value: impl Fn(&Arc<LogicalPlan>) -> Result<ScalarValue>,
) -> Result<LogicalPlan> {
    let replace = |part: Expr| match scalar_subquery(&part) {
        Some(subquery) => Ok(Transformed::yes(lit(value(subquery)?))),
        None => Ok(Transformed::no(part)),
    };
    Ok(plan.clone().transform_up(|node| rewrite_parts(node, replace))?.data)
}

fn null_for(subquery: &Arc<LogicalPlan>) -> Result<ScalarValue> {
    subquery.schema().field(0).data_type().try_into()
}

/// For a plan that is only shown.
pub(super) fn blank_subqueries(plan: &LogicalPlan) -> Result<LogicalPlan> {
    replace_subqueries(plan, null_for)
}

/// On a cluster, each scalar subquery runs first as a query of its own, and its value takes its place. DataFusion
/// would hand the value over in memory, which a worker does not share. `None` if there is nothing to change.
pub(in crate::sql) async fn evaluate_subqueries(
    plan: &LogicalPlan,
    session: &dyn Session,
) -> Result<Option<LogicalPlan>> {
    if session.config().get_extension::<Workers>().is_none() || matches!(plan, LogicalPlan::Explain(_)) {
        return Ok(None);
    }
    let mut subqueries = Vec::new();
    plan.apply(|node| {
        node.apply_expressions(|root| {
            root.apply(|part| {
                subqueries.extend(scalar_subquery(part).filter(|it| !subqueries.contains(*it)).cloned());
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let mut values = Vec::new();
    for subquery in &subqueries {
        let physical = session.query_planner().create_physical_plan(subquery, session).await?;
        let (mut batches, mut value) = (execute_stream(physical, session.task_ctx())?, None);
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                if value.replace(ScalarValue::try_from_array(batch.column(0), row)?).is_some() {
                    return exec_err!("Scalar subquery returned more than one row");
                }
            }
        }
        values.push(value);
    }
    let value = |wanted: &Arc<LogicalPlan>| {
        let found = subqueries.iter().zip(&values).find(|(subquery, _)| *subquery == wanted);
        found.and_then(|(_, value)| value.clone()).map_or_else(|| null_for(wanted), Ok)
    };
    (!subqueries.is_empty()).then(|| replace_subqueries(plan, value)).transpose()
}

/// Puts each constant model on the shelf, and its key in its place. Returns the models' bytes by key too.
pub(super) fn shelve_models(plan: LogicalPlan, shelf: &Arc<Shelf>) -> Result<(LogicalPlan, HashMap<String, Vec<u8>>)> {
    let mut models = HashMap::new();
    let mut shelve = |part: Expr| {
        let Some(model) = constant_model(&part)? else { return Ok(Transformed::no(part)) };
        let Some(bytes) = model_bytes(&model)?[0] else {
            return Ok(Transformed::yes(lit(ScalarValue::try_from(model.data_type())?)));
        };
        let key = shelf.put(bytes);
        models.entry(key.clone()).or_insert_with(|| bytes.to_vec());
        Ok(Transformed::yes(shelf.function().call(vec![lit(key)])))
    };
    let plan = plan.transform_up(|node| rewrite_parts(node, &mut shelve))?.data;
    Ok((plan, models))
}

/// Each model of a whole table needs a shuffle of its own, so it is parted from the other aggregates of its query.
pub(super) fn separate_trainings(plan: LogicalPlan) -> Result<LogicalPlan> {
    let trains = |call: &Expr| {
        let is_training = |part: &Expr| matches!(part, Expr::AggregateFunction(it) if Learn::of(&it.func).is_some());
        call.exists(|part| Ok(is_training(part))).is_ok_and(|found| found)
    };
    let separate = |node: LogicalPlan| {
        let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = &node else {
            return Ok(Transformed::no(node));
        };
        let (trainings, others): (Vec<_>, Vec<_>) = aggr_expr.iter().cloned().partition(trains);
        if !group_expr.is_empty() || aggr_expr.len() == 1 || trainings.is_empty() || !is_repeatable(input)? {
            return Ok(Transformed::no(node));
        }
        let mut joined: Option<LogicalPlanBuilder> = None;
        for calls in trainings.into_iter().map(|call| vec![call]).chain((!others.is_empty()).then_some(others)) {
            let part = LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), Vec::new(), calls)?);
            joined = Some(match joined {
                Some(earlier) => earlier.cross_join(part)?,
                None => part.into(),
            });
        }
        let columns = schema.columns().into_iter().map(Expr::Column);
        Ok(Transformed::yes(joined.expect("there is a training").project(columns)?.build()?))
    };
    Ok(plan.transform_up(separate)?.data)
}

/// Whether running it twice is sure to give the same rows.
fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let may_vary = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_))
            || node.fetch().is_ok_and(|limit| limit.is_some())
            || node.expressions().iter().any(Expr::is_volatile)
    };
    Ok(!plan.exists(|node| Ok(may_vary(node)))?)
}
