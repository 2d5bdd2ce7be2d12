//! Scoring once where a query both filters on a score and returns it.
//!
//! DataFusion pushes such a filter below the projection by copying the call into it, which scores each kept row twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, LambdaExpr, NotExpr};
use datafusion::physical_expr::utils::{collect_columns, conjunction, conjunction_opt, split_conjunction};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Predict;
use super::join::Plan;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(in crate::sql) struct ReuseScores;

impl PhysicalOptimizerRule for ReuseScores {
    fn name(&self) -> &str {
        "gbdt_reuse_scores"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let visit = |node: Plan| Ok(score_once(&node)?.map_or(Transformed::no(node), Transformed::yes));
        Ok(plan.transform_up(visit)?.data)
    }
}

fn score_once(node: &Plan) -> Result<Option<Plan>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let Some(filter) = projection.input().downcast_ref::<FilterExec>() else { return Ok(None) };
    let outputs = || projection.expr().iter().map(|output| &output.expr);
    // A lambda numbers its variables after the columns, so it would notice one more.
    let has_lambda = |root: &Expr| contains(root, |it| it.downcast_ref::<LambdaExpr>().is_some());
    if !outputs().any(|output| contains(output, is_score)) || outputs().chain([filter.predicate()]).any(has_lambda) {
        return Ok(None);
    }
    let before_filter = |index: usize| filter.projection().as_ref().map_or(index, |kept| kept[index]);
    let outputs: Vec<_> = outputs().map(|output| renumber(output, before_filter)).collect::<Result<_>>()?;

    let (input, predicate) = hoist(filter, &outputs)?;
    let Some(scored) = input.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let reused: Vec<_> = outputs.iter().map(|output| reuse(output, scored)).collect::<Result<_>>()?;
    if reused == outputs {
        return Ok(None);
    }
    let kept: BTreeSet<_> = reused.iter().flat_map(collect_columns).map(|column| column.index()).collect();
    let kept = Vec::from_iter(kept);
    let filter = like(filter, reuse(&predicate, scored)?, Arc::clone(&input)).with_fetch(filter.fetch());
    let filter = filter.apply_projection(Some(kept.clone()))?.build()?;
    let mut named = Vec::new();
    for (output, original) in reused.iter().zip(projection.expr()) {
        named.push((renumber(output, |index| kept.partition_point(|&it| it < index))?, original.alias.clone()));
    }
    Ok(Some(Arc::new(ProjectionExec::try_new_with_schema_metadata(named, Arc::new(filter), &node.schema())?)))
}

/// The filter's input with a column added for each score that `outputs` repeat, and what remains of its predicate.
/// Conditions that come before the score still run first, and spare it the rows that they reject.
fn hoist(filter: &FilterExec, outputs: &[Expr]) -> Result<(Plan, Expr)> {
    let conditions: Vec<_> = split_conjunction(filter.predicate()).into_iter().cloned().collect();
    let is_repeated = |score: &Expr| outputs.iter().any(|output| contains(output, |it| it == score));
    let repeated = |condition: &Expr| Vec::from_iter(unconditional_scores(condition).into_iter().filter(is_repeated));
    let mut input = Arc::clone(filter.input());
    let Some(first) = conditions.iter().position(|condition| !repeated(condition).is_empty()) else {
        return Ok((input, Arc::clone(filter.predicate())));
    };
    if let Some(earlier) = conjunction_opt(conditions[..first].iter().cloned()) {
        input = Arc::new(like(filter, earlier, input).build()?);
    }
    let mut columns: Vec<(Expr, String)> = Vec::new();
    for (index, field) in input.schema().fields().iter().enumerate() {
        columns.push((Arc::new(Column::new(field.name(), index)), field.name().clone()));
    }
    for score in repeated(&conditions[first]) {
        if columns.iter().all(|(column, _)| !column.eq(&score)) {
            columns.push((score, format!("__gbdt_score_{}", columns.len())));
        }
    }
    Ok((Arc::new(ProjectionExec::try_new(columns, input)?), conjunction(conditions[first..].iter().cloned())))
}

/// The scores that every row gets. One that a `CASE` or an `OR` guards might fail on the rows that it is spared.
fn unconditional_scores(root: &Expr) -> Vec<Expr> {
    if is_score(root) {
        return vec![Arc::clone(root)];
    }
    let evaluates_all = root.downcast_ref::<BinaryExpr>().is_some_and(|binary| !binary.op().is_logic_operator())
        || root.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| !call.fun().short_circuits())
        || root.downcast_ref::<CastExpr>().is_some()
        || root.downcast_ref::<NotExpr>().is_some();
    root.children().into_iter().filter(|_| evaluates_all).flat_map(unconditional_scores).collect()
}

/// Replaces each score that `scored`, the input of `root`, has as a column.
fn reuse(root: &Expr, scored: &ProjectionExec) -> Result<Expr> {
    let visit = |expression: Expr| {
        if !is_score(&expression) {
            return Ok(Transformed::no(expression));
        }
        let below = replace_columns(&expression, |column| Arc::clone(&scored.expr()[column.index()].expr))?;
        Ok(match scored.expr().iter().position(|column| column.expr.eq(&below) && !is_volatile(&below)) {
            Some(index) => Transformed::yes(Arc::new(Column::new(&scored.expr()[index].alias, index)) as Expr),
            None => Transformed::no(expression),
        })
    };
    Ok(Arc::clone(root).transform_down(visit)?.data)
}

fn like(filter: &FilterExec, predicate: Expr, input: Plan) -> FilterExecBuilder {
    FilterExecBuilder::new(predicate, input)
        .with_batch_size(filter.batch_size())
        .with_default_selectivity(filter.default_selectivity())
}

fn is_score(expression: &Expr) -> bool {
    let call = expression.downcast_ref::<ScalarFunctionExpr>();
    call.is_some_and(|call| call.fun().inner().downcast_ref::<Predict>().is_some()) && !is_volatile(expression)
}

fn contains(root: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    root.exists(|expression| Ok(test(expression))).is_ok_and(|found| found)
}

fn renumber(root: &Expr, index: impl Fn(usize) -> usize) -> Result<Expr> {
    replace_columns(root, |column| Arc::new(Column::new(column.name(), index(column.index()))))
}

fn replace_columns(root: &Expr, replace: impl Fn(&Column) -> Expr) -> Result<Expr> {
    let visit = |expression: Expr| {
        Ok(expression.downcast_ref::<Column>().map(&replace).map_or(Transformed::no(expression), Transformed::yes))
    };
    Ok(Arc::clone(root).transform_up(visit)?.data)
}
