//! Letting the engine keep the hashes of the models in a table in memory, for as long as the table has them.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::Predict;
use super::join::Plan;
use crate::engine::Stored;
use crate::predict::model_type;

/// It changes no plan. A call sees only copies of a table's arrays, which last no longer than a batch.
#[derive(Debug)]
pub(in crate::sql) struct KeepModelKeys;

impl PhysicalOptimizerRule for KeepModelKeys {
    fn name(&self) -> &str {
        "gbdt_keep_model_keys"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if plan.exists(|node| Ok(!Predict::calls_in(node.as_ref())?.is_empty()))? {
            plan.apply(|node| {
                possible_models(node).into_iter().flatten().for_each(Stored::keep_keys);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(plan)
    }
}

/// If `node` reads a table in memory, its arrays of models and of plain bytes.
fn possible_models(node: &Plan) -> Option<impl Iterator<Item = &ArrayRef>> {
    let table: &MemorySourceConfig = node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
    let schema = table.original_schema();
    let mut columns = table.projection().clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
    let may_be_models = |data_type: &DataType| data_type.is_binary() || *data_type == model_type();
    columns.retain(|&column| may_be_models(schema.field(column).data_type()));
    Some(columns.into_iter().flat_map(|column| table.partitions().iter().flatten().map(move |it| it.column(column))))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::predict::model_bytes;

    #[tokio::test]
    async fn a_joined_model_keeps_its_key_until_its_table_is_dropped() {
        let ctx = SessionContext::new();
        crate::register_all(&ctx).unwrap();
        let run = async |sql: &str| ctx.sql(sql).await.unwrap().collect().await.unwrap();
        run("CREATE TABLE t AS SELECT value % 3 AS g, value AS x FROM range(300)").await;
        for model in ["model", "arrow_cast(model['bytes'], 'Binary')"] {
            let models = "SELECT g, train_gbdt(x * 0.5, x, {num_iterations: 2}) AS model FROM t GROUP BY g";
            run(&format!("CREATE TABLE m AS SELECT g, {model} AS model FROM ({models})")).await;
            // Slices share the table's memory, but are not its arrays.
            let slice = |it: arrow::array::RecordBatch| it.column(0).slice(0, it.num_rows());
            let columns = Vec::from_iter(run("SELECT model FROM m").await.into_iter().map(slice));
            let models = Vec::from_iter(columns.iter().flat_map(|it| model_bytes(it).unwrap()).flatten());
            let remembered = || models.iter().filter(|model| Stored::is_remembered(model)).count();
            assert_eq!(remembered(), 0);
            run("SELECT predict_gbdt(m.model, x) FROM t JOIN m USING (g)").await;
            assert_eq!(remembered(), 3, "{model}");
            run("DROP TABLE m").await;
            assert_eq!(remembered(), 0);
        }
    }
}
