//! Exports give the model's predictions. `benchmarks/check_exports.py` loads them in the programs that they are for.

use arrow::array::{AsArray, RecordBatch};
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_gbdt::functions::export_gbdt;

use crate::session::{numbers, query, session, session_with, text, try_query};
use crate::tables::{FEATURES, TASKS, furthest, load, rows, train};

const MODEL: &str = "(SELECT model FROM m)";

/// One partition keeps rows in order.
fn ordered_session() -> SessionContext {
    session_with(SessionConfig::new().with_target_partitions(1))
}

/// Runs the exported expression on `table` in a session that lacks this crate.
async fn in_plain_sql(ctx: &SessionContext, table: &str, options: &str) -> RecordBatch {
    let expression = text(ctx, &format!("SELECT export_gbdt(model, 'sql', {{{options}}}) FROM m")).await;
    let plain = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    plain.register_batch("t", query(ctx, &format!("SELECT * FROM {table}")).await).unwrap();
    let batches = plain.sql(&format!("SELECT {expression} AS p FROM t")).await.unwrap().collect().await.unwrap();
    arrow::compute::concat_batches(&batches[0].schema(), &batches).unwrap()
}

/// `ours` gives the numbers that the expression should, with those of a list in turn.
async fn assert_sql_gives(ctx: &SessionContext, table: &str, options: &str, ours: &str) {
    let result = in_plain_sql(ctx, table, options).await;
    let values = result.column(0).as_list_opt::<i32>().map_or(result.column(0), |lists| lists.values());
    assert_eq!(values.null_count(), 0);
    let theirs = values.as_primitive::<arrow::datatypes::Float64Type>().values();
    let ours = numbers(ctx, &format!("SELECT {ours} FROM {table}")).await;
    assert!(ours.iter().any(|value| *value != ours[0]), "the model is constant");
    assert!(furthest(theirs, &ours) < 1e-12, "{options}: {}", furthest(theirs, &ours));
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_predicts_as_the_model_does_for_every_objective() {
    let ctx = ordered_session();
    load(&ctx, &rows(1_500, 1), 1).await;
    for (label, objective) in TASKS {
        let options = format!("{objective}, num_iterations: 3, num_leaves: 8");
        train(&ctx, label, FEATURES, &options, "d WHERE NOT is_test").await;
        if label != "kind" {
            assert_sql_gives(&ctx, "d", "raw: false", &format!("predict_gbdt({MODEL}, d.*)")).await;
        }
        if let Some(class) = [("kind", "'middle'"), ("flag", "'false'")].iter().find(|it| it.0 == label).map(|it| it.1)
        {
            let probability = format!("predict_gbdt_proba({MODEL}, d.*)[{class}]");
            assert_sql_gives(&ctx, "d", &format!("class: {class}"), &probability).await;
            assert_sql_gives(&ctx, "d", "raw: true", &format!("unnest(predict_gbdt_raw({MODEL}, d.*))")).await;
        }
        if label == "kind" {
            let ours = query(&ctx, &format!("SELECT predict_gbdt_class({MODEL}, d.*) FROM d")).await;
            assert_eq!(in_plain_sql(&ctx, "d", "raw: false").await.column(0), ours.column(0));
        }
    }
}

/// The model sees the even values of `v`, and is then given the odd ones too, which sit on its thresholds.
#[tokio::test(flavor = "multi_thread")]
async fn sql_splits_every_type_exactly() {
    let ctx = ordered_session();
    let odd_floats = "CASE v WHEN 1 THEN CAST('NaN' AS DOUBLE) WHEN 3 THEN -CAST('NaN' AS DOUBLE)
                      WHEN 7 THEN CAST('-inf' AS DOUBLE) WHEN 9 THEN -0.0 WHEN 22 THEN CAST('inf' AS DOUBLE)
                      ELSE (v - 10) / 10.0 END";
    let as_type = |value: &str, data_type: &str| format!("arrow_cast({value}, '{data_type}')");
    let values = [
        odd_floats.into(),
        as_type(odd_floats, "Float32"),
        "v > 10".into(),
        "v - 9007199254741000".into(),
        as_type("'184467440737095515' || (v + 10)", "UInt64"),
        as_type("'-1234567890123456789012.' || (v + 10)", "Decimal128(30, 2)"),
        as_type("(v - 10) / 1000.0", "Decimal128(3, 3)"),
        as_type("CAST(v - 9 AS INT)", "Date32"),
        as_type("v * 86400000", "Date64"),
        as_type("1700000000000000000 + v", "Timestamp(ns)"),
        as_type("v - 3000000000", "Timestamp(s, \"America/New_York\")"),
        as_type("v", "Time64(ns)"),
        as_type("v - 9", "Duration(ms)"),
    ];
    for value in values {
        let source = "SELECT nullif(value % 25, 24) AS v FROM range(500)";
        query(
            &ctx,
            &format!(
                "CREATE OR REPLACE TABLE d AS SELECT v, CASE WHEN v IS NOT NULL THEN {value} END AS x FROM ({source})"
            ),
        )
        .await;
        for categorical in ["", ", categorical: ['x']"] {
            let options = format!("objective: 'regression', num_iterations: 2, min_data_in_leaf: 1{categorical}");
            train(&ctx, "coalesce(v * v % 13, 5)", "x", &options, "d WHERE v % 2 = 0 OR v IS NULL").await;
            println!("{value}{categorical}");
            assert_sql_gives(&ctx, "d", "raw: false", &format!("predict_gbdt({MODEL}, x)")).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn names_and_categories_stay_text() {
    let ctx = ordered_session();
    let name = "\"a \"\"b\"\"\nTree=0 --\"";
    // Each unseen value spells two neighbours in a list of categories, or part of one.
    let table = format!(
        "CREATE TABLE d AS SELECT value < 2400 AS is_seen, value % 60 < 30 AS y,
           CASE WHEN value < 2400 THEN c WHEN value % 2 = 0 THEN c || '|' || next ELSE substr(c, 2) END AS {name}
         FROM (SELECT value, ''')\n\\\"é' || (value % 60 + 10) AS c, ''')\n\\\"é' || (value % 60 + 11) AS next FROM range(2520))"
    );
    query(&ctx, &table).await;
    train(&ctx, "y", name, "num_iterations: 2", "d WHERE is_seen").await;
    assert!(text(&ctx, "SELECT export_gbdt(model, 'sql') FROM m").await.contains("strpos"));
    assert_sql_gives(&ctx, "d", "raw: false", &format!("predict_gbdt({MODEL}, d.*)")).await;

    let lightgbm = text(&ctx, "SELECT export_gbdt(model, 'lightgbm') FROM m").await;
    assert!(lightgbm.contains("\nfeature_names=a__b__Tree_0_--\n"));
    let listed = lightgbm.lines().last().unwrap().strip_prefix("pandas_categorical:").unwrap();
    let listed: Vec<Vec<String>> = serde_json::from_str(listed).unwrap();
    assert_eq!(listed[0][0].trim_end_matches(char::is_numeric), "')\n\\\"é");

    let xgboost = text(&ctx, "SELECT export_gbdt(model, 'xgboost') FROM m").await;
    let xgboost: serde_json::Value = serde_json::from_str(&xgboost).unwrap();
    assert_eq!(xgboost["learner"]["feature_names"][0], "a \"b\"\nTree=0 --");
}

#[tokio::test(flavor = "multi_thread")]
async fn deep_trees_and_long_sums_stay_within_the_parser_s_limits() {
    let ctx = ordered_session();
    query(&ctx, "CREATE TABLE d AS SELECT value AS x, CAST(value % 2 AS DOUBLE) AS y FROM range(120)").await;
    for (options, measure, least) in [
        ("num_iterations: 1, num_leaves: 120", "depth", 60.0),
        ("num_iterations: 1100, num_leaves: 2", "tree", 1_050.0),
    ] {
        train(&ctx, "y", "x", &format!("{options}, min_data_in_leaf: 1, path_smooth: 0, lambda_l2: 0"), "d").await;
        let reached = numbers(&ctx, &format!("SELECT max({measure}) FROM gbdt_trees({MODEL})")).await[0];
        assert!(reached >= least, "{measure}: {reached}");
        assert_sql_gives(&ctx, "d", "raw: false", &format!("predict_gbdt({MODEL}, x)")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_writes_the_value_and_nothing_else() {
    let (ctx, scratch) = (session(), tempfile::tempdir().unwrap());
    let path = scratch.path().join("new folder/model");
    let copy = |query: &str| format!("COPY ({query}) TO '{}' STORED AS RAW", path.display());
    train(&ctx, "value % 7", "value", "num_iterations: 2", "range(100)").await;
    for format in ["onnx", "lightgbm", "xgboost", "sql"] {
        query(&ctx, &copy(&format!("SELECT export_gbdt(model, '{format}') FROM m"))).await;
        let call = export_gbdt(col("model"), format, vec![("nearest", lit(true))]);
        let value = ctx.table("m").await.unwrap().select([call]).unwrap().collect().await.unwrap();
        let value = arrow::compute::cast(value[0].column(0), &arrow::datatypes::DataType::Binary).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), value.as_binary::<i32>().value(0));
    }
    let before = std::fs::read(&path).unwrap();
    try_query(&ctx, &copy("SELECT 'a' UNION ALL SELECT 'b'")).await.unwrap_err();
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_needs_file_access() {
    let (ctx, scratch) = (SessionContext::new(), tempfile::tempdir().unwrap());
    datafusion_gbdt::register_all(&ctx).unwrap();
    let path = scratch.path().join("page.html");
    let copy = format!("COPY (SELECT 'a') TO '{}' STORED AS RAW", path.display());
    assert!(try_query(&ctx, &copy).await.unwrap_err().to_string().contains("allow_file_access"));
    assert!(!path.exists());
    datafusion_gbdt::allow_file_access(&ctx).unwrap();
    ctx.sql(&copy).await.unwrap().collect().await.unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"a");
}
