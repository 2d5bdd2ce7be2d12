//! Joining rows to models with the hash table on the models.
//!
//! DataFusion picks a join's sides by their bytes, and a thousand models can outweigh a million rows. It would then
//! shuffle, copy and hash all the rows, although a join never copies a model.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::cross::FillCrossJoins;
use crate::predict::model_type;

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// With fewer rows to a model, the models are most of the work on either side.
const MIN_ROWS_PER_MODEL: usize = 16;
/// A join holds the side that it hashes, so the models may be only this many times the size of the rows.
const MAX_BYTES_RATIO: usize = 2;

#[derive(Debug)]
pub(in crate::sql) struct HashTheModels;

/// A join can be changed only before DataFusion adds the operators that deal rows to its sides.
pub(in crate::sql) fn add_join_rules(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    if let Some(selection) = rules.iter().position(|rule| rule.name() == "join_selection") {
        rules.insert(selection + 1, Arc::new(HashTheModels));
        rules.insert(selection + 2, Arc::new(FillCrossJoins));
    }
}

impl PhysicalOptimizerRule for HashTheModels {
    fn name(&self) -> &str {
        "gbdt_hash_the_models"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !config.optimizer.join_reordering {
            return Ok(plan);
        }
        let visit = |node: Plan| Ok(rearranged(&node)?.map_or(Transformed::no(node), Transformed::yes));
        Ok(plan.transform_up(visit)?.data)
    }
}

fn rearranged(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else { return Ok(None) };
    Ok(if is_better_hashed(join.left(), join.right())? {
        Some(Arc::new(join.builder().with_partition_mode(PartitionMode::CollectLeft).build()?))
    } else if join.join_type().supports_swap() && is_better_hashed(join.right(), join.left())? {
        Some(join.swap_inputs(PartitionMode::CollectLeft)?)
    } else {
        None
    })
}

fn is_better_hashed(models: &Plan, rows: &Plan) -> Result<bool> {
    if models.boundedness().is_unbounded() || !has_models(models) {
        return Ok(false);
    }
    let Some(([count, bytes], [row_count, row_bytes])) = size(models)?.zip(size(rows)?) else { return Ok(false) };
    Ok(count <= row_count / MIN_ROWS_PER_MODEL && bytes / MAX_BYTES_RATIO <= row_bytes)
}

pub(super) fn has_models(plan: &Plan) -> bool {
    lists_models(&plan.schema())
}

pub(super) fn lists_models(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| *field.data_type() == model_type())
}

/// Rows and bytes, if both can be estimated. DataFusion gives a join no bytes, and often only as many rows as the
/// table that it looks values up in, so here a join has its longer side's rows and both sides' bytes.
fn size(plan: &Plan) -> Result<Option<[usize; 2]>> {
    if let Some(join) = join_below(plan) {
        let joined = |left: [usize; 2], right: [usize; 2]| [left[0].max(right[0]), left[1].saturating_add(right[1])];
        return Ok(size(join.left())?.zip(size(join.right())?).map(|(left, right)| joined(left, right)));
    }
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
    Ok(statistics.num_rows.get_value().zip(statistics.total_byte_size.get_value()).map(|(&rows, &bytes)| [rows, bytes]))
}

/// The join that gives `plan` all its rows, unless it only picks among those of one side.
fn join_below(plan: &Plan) -> Option<&HashJoinExec> {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => join_below(projection.input()),
        None => plan
            .downcast_ref()
            .filter(|join: &&HashJoinExec| *join.join_type() == JoinType::Inner || join.join_type().is_outer()),
    }
}
