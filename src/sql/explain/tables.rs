//! `gbdt_importance(q)`, `gbdt_trees(q)` and `gbdt_history(q)`.
//!
//! Each is a view that holds `q` as part of its plan, so `q` is rewritten, given its parameters, run and cancelled
//! with the rest of the query. The view takes the one model in `q`, makes a list of rows from it, and unnests that.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, UnnestOptions, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{AggregateUDF, Documentation, Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF, ident};
use datafusion::sql::sqlparser::ast::{Expr as SqlExpr, FunctionArg, FunctionArgExpr, TableFactor};
use datafusion_macros::user_doc;

use super::only_model::OnlyModel;
use super::rows::{LeftCategories, Rows};
use crate::explain::Table;
use crate::sql::arguments::as_wildcard;
use crate::sql::store::as_model;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "A table of every `feature` of a model, best first, with the total `gain` of its splits and the \
                   number of those `splits`.",
    syntax_example = "gbdt_importance(model)",
    sql_example = "```sql\nSELECT * FROM gbdt_importance((SELECT model FROM m));\n```",
    argument(name = "model", description = "A subquery that yields one model, a parameter, or a stored model's name.")
)]
struct ImportanceDoc;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "A table with a row for each node of a model: `tree`, `class`, `node`, `depth`, `feature`, \
                   `threshold`, `categories`, `missing`, `left_child`, `right_child`, `gain`, `rows` and `value`. \
                   Values up to the `threshold`, or among the `categories`, go left. A leaf has a NULL `feature`.",
    syntax_example = "gbdt_trees(model)",
    sql_example = "```sql\nSELECT * FROM gbdt_trees((SELECT model FROM m)) WHERE tree = 0 AND depth < 2;\n```",
    argument(name = "model", description = "As for `gbdt_importance`.")
)]
struct TreesDoc;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "A table of what training measured: each `round`, the `metric`'s name, its value on the `training` \
                   and `validation` rows, and whether the round `is_best`. A model with no history gives no rows.",
    syntax_example = "gbdt_history(model)",
    sql_example = "```sql\nSELECT * FROM gbdt_history((SELECT model FROM m)) WHERE is_best;\n```",
    argument(name = "model", description = "As for `gbdt_importance`.")
)]
struct HistoryDoc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql) struct ModelTable(Table);

impl ModelTable {
    pub const ALL: [Self; 3] = [Self(Table::Importance), Self(Table::Trees), Self(Table::History)];

    pub fn name(self) -> &'static str {
        match self.0 {
            Table::Importance => "gbdt_importance",
            Table::Trees => "gbdt_trees",
            Table::History => "gbdt_history",
        }
    }

    #[cfg_attr(not(test), expect(dead_code, reason = "only the test that writes docs/functions.md reads it"))]
    pub fn doc(self) -> Option<&'static Documentation> {
        match self.0 {
            Table::Importance => ImportanceDoc.doc(),
            Table::Trees => TreesDoc.doc(),
            Table::History => HistoryDoc.doc(),
        }
    }

    fn plan(self, arguments: &[Expr]) -> Result<LogicalPlan> {
        let name = self.name();
        let (source, model) = match arguments {
            [Expr::ScalarSubquery(query)] if query.outer_ref_columns.is_empty() => {
                let [column] = &query.subquery.schema().columns()[..] else { return self.misused() };
                (LogicalPlanBuilder::from(Arc::clone(&query.subquery)), Expr::Column(column.clone()))
            }
            [Expr::ScalarSubquery(_)] => return self.misused(),
            [model] if !model.exists(|part| Ok(needs_rows(part)))? => (LogicalPlanBuilder::empty(true), model.clone()),
            _ => return self.misused(),
        };
        let only = AggregateUDF::from(OnlyModel(name)).call(vec![as_model(model, source.schema())?]);
        let rows = ScalarUDF::from(Rows(self.0)).call(vec![ident("model")]);

        let mut columns = Vec::new();
        let field = |name: &str| ident(format!("row.{name}"));
        for name in self.0.fields().iter().map(|field| field.name()) {
            columns.push(field(name).alias(name));
            // Computed last, so only for the nodes that a query keeps, and only if it asks for them.
            if (self.0, name.as_str()) == (Table::Trees, "threshold") {
                let node = vec![ident("model"), field("tree"), field("node")];
                columns.push(ScalarUDF::from(LeftCategories).call(node).alias("categories"));
            }
        }
        let mut plan = source
            .aggregate(Vec::<Expr>::new(), [only.alias("model")])?
            .project([ident("model"), rows.alias("row")])?
            .unnest_column_with_options("row", UnnestOptions::new().with_preserve_nulls(false))?
            .unnest_column("row")?
            .project(columns)?;
        if self.0 == Table::Trees {
            // Nodes fill many batches, which threads would shuffle. SQL drops a sort in FROM unless a limit follows it.
            plan = plan.sort_by([ident("tree"), ident("node")])?.limit(0, None)?;
        }
        plan.alias(name)?.build()
    }

    fn misused<T>(self) -> Result<T> {
        plan_err!("{0} takes one model that depends on no other table, as in {0}((SELECT model FROM m))", self.name())
    }
}

fn needs_rows(part: &Expr) -> bool {
    use Expr::{AggregateFunction, Column, OuterReferenceColumn, WindowFunction};
    matches!(part, Column(_) | OuterReferenceColumn(..) | AggregateFunction(_) | WindowFunction(_))
        || as_wildcard(part).is_some()
}

impl TableFunctionImpl for ModelTable {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(ViewTable::new(self.plan(arguments.exprs())?, None)))
    }
}

/// DataFusion adds casts to a table function's arguments before the call, and in a `train_gbdt` those would become
/// part of the features' names. This takes the argument as it was written.
impl RelationPlanner for ModelTable {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table { name, args: Some(call), alias, .. } = &relation else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let function = name.0.first().and_then(|part| part.as_ident()).filter(|_| name.0.len() == 1);
        if function.is_none_or(|function| context.normalize_ident(function.clone()) != self.name()) {
            return Ok(RelationPlanning::Original(relation.into()));
        }
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(model))] = call.args.as_slice() else { return self.misused() };
        if matches!(model, SqlExpr::Identifier(_) | SqlExpr::CompoundIdentifier(_)) {
            return self.misused();
        }
        let plan = self.plan(&[context.sql_to_expr(model.clone(), &DFSchema::empty())?])?;
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias.clone()).into()))
    }
}
