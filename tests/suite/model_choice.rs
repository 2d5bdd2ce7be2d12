//! Rows that get their models from something other than one column of models: bytes, names or a choice.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

use crate::joins::mixed_rows_and_models;
use crate::session::{numbers, plan_has, query, register, try_query};

fn joins_bytes(node: &dyn ExecutionPlan) -> bool {
    let has_bytes = |input: &Arc<dyn ExecutionPlan>| {
        input.schema().fields().iter().any(|field| match field.data_type() {
            DataType::Struct(fields) => *fields[0].data_type() == DataType::Binary,
            DataType::Dictionary(..) => true,
            other => other.is_binary(),
        })
    };
    node.name().ends_with("JoinExec") && node.children().into_iter().any(has_bytes)
}

/// `{m}` is a table of models, in any encoding.
const JOINS: [&str; 16] = [
    "SELECT id, predict_gbdt(model, x) FROM t JOIN {m} m USING (g)",
    "SELECT id, predict_gbdt(model, x) FROM {m} m FULL JOIN t ON t.g = m.g",
    "SELECT id, predict_gbdt(model, x) FROM t, {m} m WHERE m.g = 7",
    "SELECT id, x FROM t JOIN {m} m USING (g) WHERE predict_gbdt(model, x) > 0.5",
    "SELECT id, m.g FROM t LEFT JOIN {m} m ON t.g = m.g AND predict_gbdt(model, x) > 0.5",
    "SELECT id, x FROM t WHERE EXISTS (SELECT 1 FROM {m} m WHERE t.g = m.g AND predict_gbdt(model, x) > 0.5)",
    "SELECT x, max(predict_gbdt(model, x)) FROM t JOIN {m} m USING (g) GROUP BY ROLLUP (x)",
    "SELECT id, max(predict_gbdt(model, x)) OVER (PARTITION BY x) FROM t JOIN {m} m USING (g)",
    "SELECT id, x FROM (SELECT id, x FROM t JOIN {m} m USING (g) ORDER BY predict_gbdt(model, x), id LIMIT 200)",
    "SELECT id, predict_gbdt(b, x)
     FROM (SELECT id, x + 1 AS x, model AS b FROM t JOIN {m} m USING (g) WHERE x > m.g) s",
    "SELECT id, predict_gbdt(a.model, x) - predict_gbdt(b.model, x) + predict_gbdt_raw(a.model, x)[1]
     FROM t JOIN {m} a ON t.g = a.g JOIN {m} b ON t.g + 1 = b.g",
    "SELECT id, p + predict_gbdt(m.model, x)
     FROM (SELECT id, x, t.g, predict_gbdt(m.model, x) AS p FROM t JOIN {m} m USING (g)) s JOIN {m} m ON s.g = m.g + 1",
    "SELECT id, predict_gbdt(model, x) FROM t CROSS JOIN LATERAL (SELECT model FROM {m} m WHERE m.g = t.g)",
    "SELECT x, predict_gbdt(model, x) AS p, count(*) FROM t JOIN {m} m USING (g)
     WHERE t.g <> 9 GROUP BY GROUPING SETS ((x, predict_gbdt(model, x)), ())",
    "SELECT id, gbdt_id(model) FROM t JOIN {m} m USING (g)",
    "SELECT id / 30, gbdt_id(train_gbdt(y, x, {num_iterations: 1, init_model: model})) AS continued
     FROM t, {m} m WHERE m.g = 7 AND id < 3300 GROUP BY 1",
];

#[tokio::test(flavor = "multi_thread")]
async fn bytes_become_models_before_any_join_and_score_the_same() {
    let ctx = mixed_rows_and_models().await;
    let bytes = |to: &str| format!("arrow_cast(nullif(model['bytes'], (SELECT b FROM lost)), '{to}')");
    query(&ctx, "CREATE TABLE lost AS SELECT model['bytes'] AS b FROM m WHERE g = 9").await;
    query(&ctx, "CREATE TABLE plain AS SELECT g, CASE WHEN g <> 9 THEN model END AS model FROM m").await;
    let in_struct = format!("CASE WHEN g <> 9 THEN named_struct('bytes', {}) END", bytes("Binary"));
    let mut encodings = vec![in_struct];
    encodings.extend(["Binary", "LargeBinary", "BinaryView", "Dictionary(Int8, Binary)"].map(bytes));
    for (number, encoding) in encodings.iter().enumerate() {
        query(&ctx, &format!("CREATE TABLE b{number} AS SELECT g, {encoding} AS model FROM m")).await;
    }
    for (place, join) in JOINS.into_iter().enumerate() {
        let over = |table: &str| join.replace("{m}", table) + " ORDER BY 1, 2";
        let expected = query(&ctx, &over("plain")).await;
        assert!(expected.num_rows() > 100, "{join}");
        // The first join takes every encoding, and the others take turns.
        for number in (0..encodings.len()).filter(|number| place == 0 || place % encodings.len() == *number) {
            let sql = over(&format!("b{number}"));
            assert!(!plan_has(&ctx, &sql, joins_bytes).await, "{sql}");
            assert_eq!(query(&ctx, &sql).await.columns(), expected.columns(), "{sql}");
        }
    }
    let selected = "SELECT predict_gbdt(model, x), model FROM t JOIN b1 USING (g) WHERE id = 1";
    assert!(plan_has(&ctx, selected, joins_bytes).await);
    assert_eq!(query(&ctx, selected).await.column(1), query(&ctx, "SELECT model FROM b1 WHERE g = 7").await.column(0));

    let sql = "SELECT predict_gbdt(model, x) FROM t JOIN {m} USING (g) WHERE id < $1 ORDER BY id, 1";
    query(&ctx, &format!("PREPARE first (BIGINT) AS {}", sql.replace("{m}", "b1"))).await;
    let expected = query(&ctx, &sql.replace("{m}", "plain").replace("$1", "99")).await;
    assert_eq!(query(&ctx, "EXECUTE first (99)").await.columns(), expected.columns());
}

/// One partition, so that rows can only be gathered. Each key above 2 has a model in `m`, and one named after it.
async fn with_named_models() -> SessionContext {
    let ctx = mixed_rows_and_models().await;
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    register(&ctx, &query(&ctx, "SELECT * FROM t").await, 1, 500);
    query(&ctx, "CREATE OR REPLACE TABLE m AS SELECT g, model FROM trained WHERE g > 2").await;
    query(&ctx, "CREATE TABLE one AS SELECT model FROM trained WHERE g = 1").await;
    for key in numbers(&ctx, "SELECT g FROM m").await {
        query(&ctx, &format!("CREATE MODEL k{key} AS SELECT model FROM m WHERE g = {key}")).await;
    }
    ctx
}

async fn longest_batch(ctx: &SessionContext, sql: &str) -> usize {
    let batches = datafusion_gbdt::sql(ctx, sql).await.unwrap().collect().await.unwrap();
    batches.iter().map(|batch| batch.num_rows()).max().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_gathered_however_they_come_by_many_models() {
    let ctx = with_named_models().await;
    let (own, shared) = ("predict_gbdt(m.model, x)", "predict_gbdt((SELECT model FROM one), x)");
    let fallback = &format!("coalesce({own}, {shared})");
    for (score, other_table, plain) in [
        ("predict_gbdt(coalesce(m.model, (SELECT model FROM one)), x)", "", fallback.as_str()),
        ("predict_gbdt(CASE WHEN t.g > 2 THEN m.model ELSE one.model END, x)", "JOIN one ON id >= 0", fallback),
        ("0 * predict_gbdt(one.model, x) + predict_gbdt(m.model, x)", "JOIN one ON id >= 0", own),
        ("predict_gbdt('k' || m.g, x)", "", own),
        ("CASE WHEN t.g > 2 THEN predict_gbdt('k' || t.g, x) END", "", own),
    ] {
        let select = |score, tables| format!("SELECT id, {score} FROM m RIGHT JOIN t ON t.g = m.g {tables}");
        let sql = select(score, other_table);
        assert!(longest_batch(&ctx, &sql).await > 8_000, "{sql}");
        let expected = query(&ctx, &(select(plain, "") + " ORDER BY id")).await;
        assert_eq!(query(&ctx, &(sql.clone() + " ORDER BY id")).await.columns(), expected.columns(), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn few_volatile_or_faulty_names_are_left_to_the_call() {
    let ctx = with_named_models().await;
    let guarded = "SELECT count(CASE WHEN id > 0 THEN predict_gbdt('k' || (10 + id % 30 + 1 / id), x) END) FROM t";
    assert_eq!(numbers(&ctx, guarded).await, [8_999.0]);
    assert_eq!(longest_batch(&ctx, "SELECT predict_gbdt('k1' || (id % 10), x) FROM t").await, 500);
    let is_gathering = |node: &dyn ExecutionPlan| node.name() == "GatherExec";
    assert!(!plan_has(&ctx, "SELECT predict_gbdt('k' || (id + random()), x) FROM t", is_gathering).await);
    let error = try_query(&ctx, "SELECT predict_gbdt('k' || g, x) FROM t").await.unwrap_err();
    assert!(error.to_string().contains("no stored model named 'k"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn models_that_an_aggregate_picked_list_each_buffer_once() {
    let ctx = mixed_rows_and_models().await;
    let picked = "(SELECT g, first_value(model) AS model FROM trained GROUP BY g) m";
    let joined = ctx.sql(&format!("SELECT model FROM t JOIN {picked} USING (g) WHERE id < 400")).await.unwrap();
    let buffers = |batch: RecordBatch| batch.column(0).as_struct().column(0).as_binary_view().data_buffers().len();
    let most = joined.collect().await.unwrap().into_iter().map(buffers).max().unwrap();
    assert!((1..39).contains(&most), "{most} buffers for 39 models");

    let looked_up = "SELECT id, predict_gbdt((SELECT first_value(model) FROM trained m WHERE m.g = t.g), x) FROM t";
    let plain = "SELECT id, predict_gbdt(model, x) FROM t LEFT JOIN trained USING (g)";
    let mut results = Vec::new();
    for (sql, is_tidied) in [(looked_up, true), (plain, false)] {
        assert_eq!(plan_has(&ctx, sql, |node| node.name() == "TidyModelsExec").await, is_tidied, "{sql}");
        results.push(query(&ctx, &format!("{sql} ORDER BY id")).await);
    }
    assert_eq!(results[0].columns(), results[1].columns());
}
