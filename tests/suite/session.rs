//! What the tests share: a session, and ways to get rows in and values out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::MemTable;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};

pub fn session() -> SessionContext {
    session_with(SessionConfig::new())
}

pub fn session_with(config: SessionConfig) -> SessionContext {
    let ctx = SessionContext::new_with_config(config.with_information_schema(true)).enable_url_table();
    datafusion_gbdt::allow_file_access(&ctx).unwrap();
    ctx
}

pub async fn try_query(ctx: &SessionContext, sql: &str) -> Result<RecordBatch> {
    let frame = datafusion_gbdt::sql(ctx, sql).await?;
    let planned = Arc::clone(frame.schema().inner());
    let batches = frame.collect().await?;
    Ok(concat_batches(&batches.first().map_or(planned, RecordBatch::schema), &batches)?)
}

pub async fn query(ctx: &SessionContext, sql: &str) -> RecordBatch {
    try_query(ctx, sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"))
}

/// The first column, with NULL as NaN.
pub async fn numbers(ctx: &SessionContext, sql: &str) -> Vec<f64> {
    let column = cast(query(ctx, sql).await.column(0), &DataType::Float64).unwrap();
    column.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect()
}

pub async fn text(ctx: &SessionContext, sql: &str) -> String {
    arrow::util::display::array_value_to_string(query(ctx, sql).await.column(0), 0).unwrap()
}

pub async fn plan_has(ctx: &SessionContext, sql: &str, test: impl Fn(&dyn ExecutionPlan) -> bool) -> bool {
    let plan = datafusion_gbdt::sql(ctx, sql).await.unwrap().create_physical_plan().await.unwrap();
    plan.exists(|node: &Arc<dyn ExecutionPlan>| Ok(test(node.as_ref()))).unwrap()
}

pub fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true))).unwrap()
}

/// Registers `rows` as the table `t`, cut into batches that are dealt to the partitions in turn.
pub fn register(ctx: &SessionContext, rows: &RecordBatch, partitions: usize, batch_rows: usize) {
    let mut dealt = vec![Vec::new(); partitions];
    for (index, start) in (0..rows.num_rows()).step_by(batch_rows).enumerate() {
        dealt[index % partitions].push(rows.slice(start, batch_rows.min(rows.num_rows() - start)));
    }
    ctx.deregister_table("t").unwrap();
    ctx.register_table("t", Arc::new(MemTable::try_new(rows.schema(), dealt).unwrap())).unwrap();
}
