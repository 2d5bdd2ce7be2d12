//! Rows joined to a table of models.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::SessionContext;

use crate::session::{numbers, plan_has, query, register, session};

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

#[tokio::test(flavor = "multi_thread")]
async fn a_cross_join_that_holds_the_rows_scores_them_in_long_batches() {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
    query(&ctx, "CREATE TABLE t AS SELECT value AS x, sin(value / 99) AS y FROM range(3000)").await;
    query(&ctx, "CREATE TABLE m AS SELECT train_gbdt(y, x, {num_iterations: 2}) AS model FROM t").await;
    let expected = numbers(&ctx, "SELECT predict_gbdt((SELECT model FROM m), x) FROM t").await;
    for sql in [
        "SELECT predict_gbdt(model, x) FROM t, m",
        "SELECT predict_gbdt(model, x) FROM t, m WHERE predict_gbdt(model, x) < 9",
        "SELECT predict_gbdt(b, x) FROM t, (SELECT model['bytes'] AS b FROM m) WHERE predict_gbdt(b, x) < 9",
    ] {
        let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let batches = collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
        // A filter would hide short batches from the result.
        assert!(!plan.exists(|node| Ok(node.name() == "CrossJoinExec")).unwrap() && batches.len() == 1, "{sql}");
        assert_eq!(numbers(&ctx, sql).await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_model_of_a_batch_reads_only_its_own_rows() {
    let ctx = session();
    // Each model has lists of its own length, and would refuse another's.
    let rows = "SELECT value AS id, value % 3 AS g, nullif(value % 11, 4) AS a, CAST(value % 13 AS SMALLINT) AS b,
                       'c' || (value % 5) AS c, array_repeat(value % 7, 1 + value % 3) AS d,
                       value % 11 + value % 13 + value % 5 * 3 + value % 7 AS y FROM range(900)";
    query(&ctx, &format!("CREATE TABLE t AS {rows}")).await;
    let models = [0, 1, 2].map(|g| {
        let list = format!("arrow_cast(d, 'FixedSizeList({}, Int64)') AS d", g + 1);
        let rows = format!("SELECT y, a, b, c, {list} FROM t WHERE g = {g}");
        format!("SELECT {g} AS g, train_gbdt(y, a, b, c, d, {{num_iterations: 9}}) AS model FROM ({rows})")
    });
    query(&ctx, &format!("CREATE TABLE m AS {}", models.join(" UNION ALL "))).await;
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    for order in ["id", "g, id"] {
        query(&ctx, &format!("CREATE OR REPLACE TABLE r AS SELECT * FROM t JOIN m USING (g) ORDER BY {order}")).await;
        for call in [
            "predict_gbdt(model, a, b, c, d)",
            "gbdt_shap(model, a, b, c, d)",
            "predict_gbdt_merged(model, gbdt_decisions(model, a, d), gbdt_decisions(model, b, c))",
        ] {
            let alone = [0, 1, 2].map(|g| format!("SELECT id, {call} AS p FROM r WHERE g = {g}")).join(" UNION ALL ");
            let together = query(&ctx, &format!("SELECT id, {call} AS p FROM r ORDER BY id")).await;
            assert_eq!(together, query(&ctx, &format!("{alone} ORDER BY id")).await, "{call} by {order}");
        }
    }
}

/// `t` mixes 40 keys in batches of 500 rows. Some keys have no model, some have two, and one is NULL.
pub async fn mixed_rows_and_models() -> SessionContext {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 3").await;
    query(&ctx, "SET datafusion.execution.batch_size = 500").await;
    let rows = "SELECT value AS id, nullif(value * 7 % 40, 5) AS g, 'key ' || (value * 7 % 40) AS name,
                       nullif(value % 101, 3) AS x, sin(value % 101 + value % 40) > 0 AS y FROM range(9000)";
    register(&ctx, &query(&ctx, rows).await, 3, 500);
    let models = "SELECT g, name, train_gbdt(y, x, {num_iterations: 2}) AS model FROM t GROUP BY g, name";
    query(&ctx, &format!("CREATE TABLE trained AS {models}")).await;
    let with_twins =
        "SELECT g + copy AS g, name, model FROM trained, range(2) r(copy) WHERE g > 2 AND (copy = 0 OR g > 36)";
    query(&ctx, &format!("CREATE TABLE m AS {with_twins}")).await;
    ctx
}

async fn is_bunched(ctx: &SessionContext, sql: &str) -> bool {
    plan_has(ctx, sql, |node| node.name() == "BunchExec").await
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_bunched_before_a_join_get_the_same_scores() {
    let ctx = mixed_rows_and_models().await;
    for selection in [
        "id, predict_gbdt(model, x) FROM t JOIN m ON t.g = m.g",
        "id, predict_gbdt(model, x) FROM t LEFT JOIN m ON t.g = m.g",
        "id, predict_gbdt(model, x) FROM t FULL JOIN m ON t.g = m.g",
        "id, predict_gbdt_raw(model, x)[1] FROM t JOIN m ON t.name = m.name AND t.g = m.g",
        "id, predict_gbdt(coalesce(model, (SELECT model FROM m WHERE g = 3)), x) FROM t LEFT JOIN m ON t.g = m.g",
        "id + m.g, x FROM t JOIN m ON t.g = m.g WHERE predict_gbdt(model, x) > 0.5",
        "x, max(predict_gbdt(model, x)) FROM t JOIN m ON t.g = m.g GROUP BY x",
    ] {
        let sql = format!("SELECT {selection} ORDER BY 1, 2");
        let mut results = Vec::new();
        for may_reorder in [true, false] {
            query(&ctx, &format!("SET datafusion.optimizer.join_reordering = {may_reorder}")).await;
            assert_eq!(is_bunched(&ctx, &sql).await, may_reorder, "{sql}");
            results.push(query(&ctx, &sql).await);
        }
        assert!(results[0].num_rows() > 100, "{sql}");
        assert_eq!(results[0], results[1], "{sql}");
    }
    query(&ctx, "SET datafusion.optimizer.join_reordering = true").await;
    let keys = numbers(&ctx, "SELECT t.g, predict_gbdt(model, x) FROM m JOIN t ON t.g = m.g").await;
    let runs = keys.chunk_by(|a, b| a == b).count();
    assert!(keys.len() > 8_000 && runs < 200, "{runs} runs in {} rows", keys.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_bunched_as_they_are_read_from_parquet_stay_whole() {
    let (ctx, directory) = (mixed_rows_and_models().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("t.parquet").display().to_string();
    query(&ctx, &format!("COPY t TO '{path}'")).await;
    query(&ctx, "SET datafusion.execution.parquet.schema_force_view_types = false").await;
    query(&ctx, &format!("CREATE EXTERNAL TABLE scanned STORED AS PARQUET LOCATION '{path}'")).await;
    let scoring = |rows: &str| {
        format!("SELECT id, r.g, r.name, x, y, predict_gbdt(model, x) p FROM {rows} r JOIN m USING (g) ORDER BY id, p")
    };
    assert!(is_bunched(&ctx, &scoring("scanned")).await);
    let found = query(&ctx, &scoring("scanned")).await;
    query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
    assert!(found.num_rows() > 8_000);
    assert_eq!(found.columns(), query(&ctx, &scoring("t")).await.columns());
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_have_met_another_table_are_not_taken_for_few() {
    let ctx = mixed_rows_and_models().await;
    query(&ctx, "CREATE TABLE few AS SELECT value AS rest, value * 2 AS shift FROM range(3)").await;
    query(&ctx, "CREATE TABLE keyed AS SELECT *, id % 3 AS rest FROM t").await;
    let sql =
        "SELECT id, predict_gbdt(model, x + shift) FROM keyed JOIN few USING (rest) JOIN m USING (g) ORDER BY 1, 2";
    assert!(is_bunched(&ctx, sql).await);
    let found = query(&ctx, sql).await;
    query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
    assert_eq!(found, query(&ctx, sql).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_not_bunched_where_order_or_a_limit_counts() {
    let ctx = mixed_rows_and_models().await;
    let plain = "SELECT predict_gbdt(model, x) FROM m JOIN t ON t.g = m.g";
    assert!(is_bunched(&ctx, plain).await);
    for sql in [
        &format!("{plain} LIMIT 5"),
        "SELECT x FROM m JOIN t ON t.g = m.g WHERE predict_gbdt(model, x) > 0.5 LIMIT 5",
        &format!("{plain} AND t.x > 2 * m.g"),
        "SELECT gbdt_id(model), x FROM m JOIN t ON t.g = m.g",
        "SELECT predict_gbdt(model, x) FROM (SELECT * FROM m LIMIT 16) m JOIN t ON t.g = m.g",
    ] {
        assert!(!is_bunched(&ctx, sql).await, "{sql}");
    }
    query(&ctx, "SET datafusion.optimizer.prefer_existing_sort = true").await;
    let sorted = "SELECT value, predict_gbdt(model, value) FROM m JOIN range(9000) ON g = value % 40 ORDER BY value";
    let values = numbers(&ctx, sorted).await;
    assert!(values.len() > 8_000 && values.is_sorted() && !is_bunched(&ctx, sorted).await);
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    register(&ctx, &query(&ctx, "SELECT * FROM t").await, 1, 500);
    assert!(!is_bunched(&ctx, plain).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn bunching_bears_more_keys_where_gathering_cannot_help() {
    let ctx = mixed_rows_and_models().await;
    query(&ctx, "CREATE TABLE chosen AS SELECT * FROM trained ORDER BY g LIMIT 32").await;
    for (sql, most_keys) in [
        ("SELECT predict_gbdt(model, x) FROM chosen JOIN t USING (g)", 36),
        ("SELECT predict_gbdt_raw(model, x) FROM chosen JOIN t USING (g)", 36),
        ("SELECT x FROM chosen JOIN t USING (g) WHERE predict_gbdt(model, x) > 0.5", 36),
        ("SELECT gbdt_shap(model, x) FROM chosen JOIN t USING (g)", 512),
        ("SELECT x FROM chosen c RIGHT JOIN t ON c.g = t.g AND predict_gbdt(model, x) > 0.5", 512),
    ] {
        let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let plan = displayable(plan.as_ref()).indent(false).to_string();
        assert!(plan.contains(&format!("BunchExec: keys=[g], most_keys={most_keys}\n")), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_held_under_a_memory_limit_only_if_it_leaves_room() {
    let ctx = mixed_rows_and_models().await;
    let sql = "SELECT t.g, predict_gbdt(model, x), id FROM m JOIN t ON t.g = m.g";
    let checksum = format!("SELECT sum(id * CAST(1e6 * p AS BIGINT)) FROM ({sql}) s(g, p, id)");
    let expected = query(&ctx, &checksum).await;
    for (limit, has_room) in [("64M", true), ("1M", false)] {
        query(&ctx, &format!("SET datafusion.runtime.memory_limit = '{limit}'")).await;
        query(&ctx, "SET datafusion.optimizer.join_reordering = true").await;
        assert_eq!(numbers(&ctx, sql).await.chunk_by(|a, b| a == b).count() < 200, has_room, "bunched in {limit}");
        assert_eq!(query(&ctx, &checksum).await, expected);
        query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
        let batches = ctx.sql(sql).await.unwrap().collect().await.unwrap();
        assert_eq!(batches.iter().any(|batch| batch.num_rows() > 1_000), has_room, "gathered in {limit}");
        assert_eq!(query(&ctx, &checksum).await, expected);
        assert_eq!(ctx.runtime_env().memory_pool.reserved(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_and_filters_are_gathered_as_far_as_their_results_fit() {
    let ctx = mixed_rows_and_models().await;
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    register(&ctx, &query(&ctx, "SELECT * FROM t").await, 1, 500);
    // A row's probabilities take 1,024 bytes, and 1 MiB may be held.
    let models =
        "SELECT g, train_gbdt(repeat(CASE WHEN y THEN 'a' ELSE 'b' END, 500), x, {num_iterations: 2}) AS model";
    query(&ctx, &format!("CREATE TABLE wordy AS {models} FROM t GROUP BY g")).await;
    query(&ctx, "SET datafusion.runtime.memory_limit = '32M'").await;
    for (selection, longest) in [
        ("predict_gbdt_proba({}, x) FROM m JOIN t USING (g)", 8_000..10_000),
        ("predict_gbdt_raw({}, x) FROM m JOIN t USING (g)", 8_000..10_000),
        ("id FROM m JOIN t USING (g) WHERE predict_gbdt({}, x) > 0.1", 5_000..10_000),
        ("predict_gbdt_proba({}, x) FROM wordy JOIN t USING (g)", 400..1_024),
    ] {
        // Bytes that are made for each row are not gathered for.
        let models = ["model", "arrow_cast(model['bytes'], 'Binary')"];
        let [sql, plain] = models.map(|it| format!("SELECT {}", selection.replace("{}", it)));
        let batches = ctx.sql(&sql).await.unwrap().collect().await.unwrap();
        let found = batches.iter().map(|batch| batch.num_rows()).max().unwrap();
        assert!(longest.contains(&found), "{found} rows in a batch of {sql}");
        assert_eq!(query(&ctx, &sql).await.columns(), query(&ctx, &plain).await.columns(), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dictionaries_that_outgrow_their_keys_together_are_scored() {
    let ctx = mixed_rows_and_models().await;
    query(&ctx, "SET datafusion.execution.batch_size = 100").await;
    let mut sums = Vec::new();
    for note in ["Utf8", "Dictionary(Int8, Utf8)", "Dictionary(Int8, Utf8View)"] {
        let rows = format!("SELECT 3 + id % 30 AS g, x, arrow_cast(CAST(id AS VARCHAR), '{note}') AS note FROM t");
        query(&ctx, &format!("CREATE OR REPLACE TABLE noted AS {rows}")).await;
        let scored = ctx.sql("SELECT predict_gbdt(model, x), note FROM m JOIN noted USING (g)").await.unwrap();
        let batches = scored.collect().await.unwrap();
        let scores = batches.iter().flat_map(|it| it.column(0).as_primitive::<Float64Type>().values().to_vec());
        sums.push(scores.map(|score| u128::from(score.to_bits())).sum::<u128>());
    }
    assert!(sums[0] > 0 && sums.iter().all(|&sum| sum == sums[0]), "{sums:?}");
}
