//! Rows joined to a table of models.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::session::{query, session};

#[tokio::test(flavor = "multi_thread")]
async fn a_joined_model_is_not_copied_for_each_row() {
    let ctx = session();
    query(&ctx, "CREATE TABLE t AS SELECT value % 2 AS g, value AS x, sin(value) AS y FROM range(20000)").await;
    query(&ctx, "CREATE TABLE m AS SELECT g, train_gbdt(y, x) AS model FROM t GROUP BY g").await;
    for source in ["t JOIN m USING (g)", "t, m WHERE m.g = 0", "t JOIN m ON t.g <= m.g"] {
        for batch in ctx.sql(&format!("SELECT model, x FROM {source}")).await.unwrap().collect().await.unwrap() {
            let models = batch.column(0).as_struct().column(0).as_binary_view();
            let copies: std::collections::HashSet<_> = models.iter().flatten().map(<[u8]>::as_ptr).collect();
            assert!(copies.len() <= 8, "{source}: {} copies in {} rows", copies.len(), batch.num_rows());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_hashes_models_that_outweigh_its_rows() {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 3").await;
    query(&ctx, "SET datafusion.optimizer.hash_join_single_partition_threshold = 0").await;
    query(&ctx, "CREATE TABLE s AS SELECT value % 4 AS g, value AS x, sin(value) AS y FROM range(4000)").await;
    query(&ctx, "CREATE TABLE m AS SELECT g, train_gbdt(y, x, {num_iterations: 50}) AS model FROM s GROUP BY g").await;
    let bytes = async |table: &str| {
        let plan = ctx.table(table).await.unwrap().create_physical_plan().await.unwrap();
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).unwrap();
        *statistics.total_byte_size.get_value().unwrap()
    };
    // Rows of 16 bytes, of which some have no model. One model has no rows.
    for (eighths, is_hashed) in [(6, true), (1, false)] {
        let rows = bytes("m").await * eighths / 8 / 16;
        query(&ctx, &format!("CREATE OR REPLACE TABLE t AS SELECT value % 4 + 1 AS g, value AS x FROM range({rows})"))
            .await;
        for source in ["t JOIN m", "m JOIN t", "t LEFT JOIN m", "m LEFT JOIN t", "t FULL JOIN m"] {
            let sql = format!("SELECT m.g, x, predict_gbdt(model, x) FROM {source} ON t.g = m.g ORDER BY 1, 2");
            let plan = ctx.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
            let hashes_models = |node: &Arc<dyn ExecutionPlan>| {
                let join = node.downcast_ref::<HashJoinExec>();
                Ok(join.is_some_and(|join| join.left().schema().index_of("model").is_ok()))
            };
            assert_eq!(plan.exists(hashes_models).unwrap(), is_hashed, "{source}, {rows} rows");
            let found = query(&ctx, &sql).await;
            query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
            assert_eq!(found, query(&ctx, &sql).await, "{source}");
            query(&ctx, "SET datafusion.optimizer.join_reordering = true").await;
        }
    }
}
