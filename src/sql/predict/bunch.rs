//! Bringing each key's rows together before they are joined to their models.
//!
//! After the join, `GatherExec` has to copy rows into one long batch, and the call copies them again. Before it, the
//! scan's own batches can be held and copied once. That changes the order of the rows, which a join does not promise.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};

use super::Predict;
use super::buncher::{Keys, bunched};
use super::gather::calls_to_serve;
use super::gatherer::FEW_MODELS;
use super::join::{Plan, has_models};
use super::spare::Spare;
use crate::sql::operator::follows_its_input;

/// Rows whose key has no model are copied in vain. That soon outweighs the gain if `GatherExec` can serve the call.
const KEYS_PER_MODEL_IF_GATHERED: f64 = 1.125;
/// Otherwise a mixed row costs about a hundred times as much to score as to copy.
const KEYS_PER_MODEL: f64 = 16.0;

#[derive(Debug)]
pub(in crate::sql) struct BunchBeforeJoin;

impl PhysicalOptimizerRule for BunchBeforeJoin {
    fn name(&self) -> &str {
        "gbdt_bunch_before_join"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !config.optimizer.join_reordering {
            return Ok(plan);
        }
        let visit = |node: Plan| {
            let calls = Predict::calls_in(node.as_ref())?;
            if node.fetch().is_some() || calls.iter().all(|(_, model)| collect_columns(model).is_empty()) {
                return Ok(Transformed::no(node));
            }
            let is_gathered = calls_to_serve(node.as_ref(), &calls).is_some();
            let keys_per_model = if is_gathered { KEYS_PER_MODEL_IF_GATHERED } else { KEYS_PER_MODEL };
            match node.downcast_ref() {
                Some(join) => at_join(&node, join, keys_per_model),
                None => node.map_children(|child| below_call(child, keys_per_model)),
            }
        };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// It stops at any filter, which might drop most of the rows before they are scored.
fn below_call(node: Plan, keys_per_model: f64) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) if join.filter().is_none() => at_join(&node, join, keys_per_model),
        _ if node.is::<ProjectionExec>() => node.map_children(|child| below_call(child, keys_per_model)),
        _ => Ok(Transformed::no(node)),
    }
}

fn at_join(node: &Plan, join: &HashJoinExec, keys_per_model: f64) -> Result<Transformed<Plan>> {
    let Some(keys) = keys(join, keys_per_model)? else { return Ok(Transformed::no(Arc::clone(node))) };
    let rows: Plan = Arc::new(BunchExec { input: Arc::clone(join.right()), keys });
    Ok(Transformed::yes(join.builder().with_new_children(vec![Arc::clone(join.left()), rows])?.build_exec()?))
}

/// `None` if the join's rows are better left as they are.
fn keys(join: &HashJoinExec, keys_per_model: f64) -> Result<Option<Keys>> {
    let (models, rows) = (join.left(), join.right());
    let is_wanted = has_models(models) && !has_models(rows) && join.fetch().is_none() && !rows.is::<BunchExec>();
    if !(is_wanted && is_free(rows)) {
        return Ok(None);
    }
    let statistics = StatisticsContext::new().compute(models.as_ref(), &StatisticsArgs::new())?;
    let count = statistics.num_rows.get_value().filter(|&&count| count > FEW_MODELS);
    let columns: Option<_> = join.on().iter().map(|(_, key)| key.downcast_ref::<Column>().map(Column::index)).collect();
    Ok(columns.zip(count).map(|(columns, &count)| Keys { columns, most: (count as f64 * keys_per_model) as usize }))
}

/// Whether rows may wait, and be overtaken. A single partition arrives in the same order each time, and so keeps it.
fn is_free(rows: &Plan) -> bool {
    let is_parallel = rows.output_partitioning().partition_count() > 1;
    is_parallel && rows.output_ordering().is_none() && !rows.boundedness().is_unbounded()
}

/// It keeps any order that its input declares, by leaving such an input alone.
#[derive(Debug)]
struct BunchExec {
    input: Plan,
    keys: Keys,
}

impl DisplayAs for BunchExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names: Vec<_> = self.keys.columns.iter().map(|&key| schema.field(key).name().as_str()).collect();
        write!(formatter, "BunchExec: keys=[{}], most_keys={}", names.join(", "), self.keys.most)
    }
}

impl ExecutionPlan for BunchExec {
    fn name(&self) -> &str {
        "BunchExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = &children[..] else { return internal_err!("BunchExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input), keys: self.keys.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if !is_free(&self.input) {
            return self.input.execute(partition, context);
        }
        let memory = Spare::new(context.memory_pool(), self.input.output_partitioning().partition_count());
        let batch_rows = context.session_config().batch_size();
        Ok(bunched(self.input.execute(partition, context)?, self.keys.clone(), batch_rows, memory))
    }
}
