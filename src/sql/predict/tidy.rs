//! Listing each buffer of a column of models once, before a join.
//!
//! An aggregate such as `first_value` gives each group's model a list of all its input's buffers, and its result has
//! all those lists. A join would copy them for every batch, which with a thousand models costs far more than scoring.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN, RecordBatch, StructArray,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use foldhash::HashMap;
use futures::StreamExt;

use super::join::{Plan, has_models, lists_models};
use crate::predict::{model_fields, model_type};
use crate::sql::operator::follows_its_input;

#[derive(Debug)]
pub(in crate::sql) struct TidyModels;

impl PhysicalOptimizerRule for TidyModels {
    fn name(&self) -> &str {
        "gbdt_tidy_models"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let tidy = |input: Plan| match has_models(&input) && picks_models(&input) {
            true => Ok(Transformed::yes(Arc::new(TidyModelsExec { input }) as Plan)),
            false => Ok(Transformed::no(input)),
        };
        let visit =
            |node: Plan| if node.is::<HashJoinExec>() { node.map_children(tidy) } else { Ok(Transformed::no(node)) };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// Whether an aggregate's choice among models reaches `plan` untidied.
fn picks_models(plan: &Plan) -> bool {
    let picks = |aggregate: &AggregateExec| has_models(plan) && lists_models(&aggregate.input_schema());
    !plan.is::<TidyModelsExec>()
        && (plan.downcast_ref().is_some_and(picks) || plan.children().into_iter().any(picks_models))
}

#[derive(Debug)]
struct TidyModelsExec {
    input: Plan,
}

impl DisplayAs for TidyModelsExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for TidyModelsExec {
    fn name(&self) -> &str {
        "TidyModelsExec"
    }

    follows_its_input!();

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = &children[..] else { return internal_err!("TidyModelsExec takes one input") };
        Ok(Arc::new(Self { input: Arc::clone(input) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.input.execute(partition, context)?.map(|batch| {
            let (schema, columns, _) = batch?.into_parts();
            Ok(RecordBatch::try_new(schema, columns.into_iter().map(tidied).collect::<Result<_>>()?)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Unlike Arrow's `gc`, it copies no model.
fn tidied(column: ArrayRef) -> Result<ArrayRef> {
    if *column.data_type() != model_type() {
        return Ok(column);
    }
    let models = column.as_struct().column(0).as_binary_view();
    let (mut buffers, mut places) = (Vec::new(), HashMap::default());
    let renumber = |(model, &view): (Option<&[u8]>, &u128)| match model {
        None => 0,
        Some(inline) if inline.len() <= MAX_INLINE_VIEW_LEN as usize => view,
        Some(_) => {
            let view = ByteView::from(view);
            let buffer = &models.data_buffers()[view.buffer_index as usize];
            let place = places.entry((buffer.as_ptr(), buffer.len())).or_insert_with(|| {
                buffers.push(buffer.clone());
                buffers.len() as u32 - 1
            });
            view.with_buffer_index(*place).as_u128()
        }
    };
    let views = models.iter().zip(models.views()).map(renumber).collect();
    let tidy = BinaryViewArray::try_new(views, buffers, models.nulls().cloned())?;
    Ok(Arc::new(StructArray::try_new(model_fields(), vec![Arc::new(tidy)], column.nulls().cloned())?))
}

#[cfg(test)]
mod tests {
    use arrow::compute::concat;

    use super::*;
    use crate::predict::{model_array, model_bytes};

    #[test]
    fn each_buffer_in_use_is_listed_once_and_no_model_moves() {
        let sources =
            [1, 2, 3].map(|byte| model_array([Some(vec![byte; 99]), None, Some(vec![byte; 5]), Some(vec![0; 40])]));
        let all = concat(&sources.each_ref().map(AsRef::as_ref)).unwrap();
        let picked = [3, 0, 1, 8, 6, 0].map(|row| all.slice(row, 1));
        let untidy = concat(&picked.each_ref().map(AsRef::as_ref)).unwrap();
        let tidy = tidied(Arc::clone(&untidy)).unwrap();
        let buffers = |models: &ArrayRef| models.as_struct().column(0).as_binary_view().data_buffers().len();
        assert_eq!((&tidy, buffers(&tidy), buffers(&untidy)), (&untidy, 2, 18));
        let address = |models: &ArrayRef| model_bytes(models).unwrap()[3].map(<[u8]>::as_ptr);
        assert_eq!(address(&tidy), address(&untidy));
    }
}
