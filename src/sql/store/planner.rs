//! Binds a query to the store when it is about to run: after the optimizer, and where the store can be awaited.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::physical_plan::ExecutionPlan;

use super::Store;
use super::argument::{AsModel, is_name, wrapped};
use super::snapshot::Snapshot;
use super::veil::{model_subquery, veil_models};
use crate::predict::{model_bytes, model_type};
use crate::sql::rewrite::rewrite_parts;

tokio::task_local! {
    /// A view or a table function may plan a query of its own inside another, and must see the same versions.
    static SNAPSHOT: Arc<Snapshot>;
}

/// Runs before the session's own planner.
#[derive(Debug)]
pub(in crate::sql) struct LoadModels(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for LoadModels {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = SNAPSHOT.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(Snapshot::new(Store::of(session))));
        SNAPSHOT.scope(Arc::clone(&snapshot), self.plan(plan, session, &snapshot)).await
    }
}

impl LoadModels {
    async fn plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        #[cfg(feature = "distributed")]
        let evaluated = crate::sql::cluster::evaluate_subqueries(plan, session).await?;
        #[cfg(feature = "distributed")]
        let plan = evaluated.as_ref().unwrap_or(plan);
        let uses = Uses::in_plan(plan)?;
        let bound = uses.any.then(|| bind(plan.clone(), snapshot)).transpose()?;
        let plan = bound.as_ref().unwrap_or(plan);
        snapshot.load_all(uses.names.into_iter().collect()).await?;
        if uses.names_in_rows {
            // Only this process has the store, so such a query never goes to a cluster.
            snapshot.read_ahead().await;
        } else {
            #[cfg(feature = "distributed")]
            if let Some(plan) = Box::pin(crate::sql::cluster::distribute(plan, session, self.0.as_ref())).await? {
                return Ok(plan);
            }
        }
        let veiled = uses.has_model_subquery.then(|| veil_models(plan.clone())).transpose()?;
        self.0.create_physical_plan(veiled.as_ref().unwrap_or(plan), session).await
    }
}

/// Fails if a constant in a rewritten plan names a model that cannot be read.
pub(in crate::sql) async fn check_names(plan: &LogicalPlan, session: &dyn Session) -> Result<()> {
    let names = Uses::in_plan(plan)?.names;
    Snapshot::new(Store::of(session)).load_all(names.into_iter().collect()).await.map(drop)
}

fn is_model_constant(expression: &Expr) -> bool {
    matches!(expression, Expr::Literal(value @ ScalarValue::Struct(_), _) if value.data_type() == model_type())
}

#[derive(Default)]
struct Uses {
    any: bool,
    names: BTreeSet<String>,
    names_in_rows: bool,
    has_model_subquery: bool,
}

impl Uses {
    fn in_plan(plan: &LogicalPlan) -> Result<Self> {
        let mut uses = Self::default();
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expression| {
                expression.apply(|part| {
                    uses.note(part, node);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(uses)
    }

    fn note(&mut self, part: &Expr, node: &LogicalPlan) {
        self.any |= wrapped(part).is_some() || is_model_constant(part);
        self.has_model_subquery |= model_subquery(part).is_some();
        match wrapped(part) {
            Some(Expr::Literal(value, _)) => self.names.extend(value.try_as_str().flatten().map(String::from)),
            Some(other) => {
                self.names_in_rows |= other.get_type(&merge_schema(&node.inputs())).is_ok_and(|it| is_name(&it))
            }
            None => {}
        }
    }
}

fn bind(plan: LogicalPlan, snapshot: &Arc<Snapshot>) -> Result<LogicalPlan> {
    let bind_part = |part: Expr| {
        Ok(match (&part, wrapped(&part)) {
            (_, Some(argument)) => Transformed::yes(AsModel::Bound(Arc::clone(snapshot)).call(argument.clone())),
            (Expr::Literal(ScalarValue::Struct(model), _), _) if is_model_constant(&part) => {
                let bytes = model_bytes(model.as_ref())?.into_iter().flatten().map(<[u8]>::len).sum::<usize>();
                Transformed::yes(AsModel::Constant(Arc::clone(model)).call(lit(format!("{bytes} bytes"))))
            }
            _ => Transformed::no(part),
        })
    };
    Ok(plan.transform_up_with_subqueries(|node| rewrite_parts(node, bind_part))?.data)
}
