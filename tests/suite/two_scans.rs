//! Training that reads its Parquet files twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::Float64Array;
use arrow::datatypes::DataType;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use tempfile::TempDir;

use crate::memory::{assert_nothing_is_left, limited};
use crate::session::{numbers, query, session, text, try_query};
use crate::tables::{FEATURES, TASKS, load, rows};

/// The table `f`, and the function `earlier_scans(x)`, which gives how often all its rows have passed through before.
struct Files {
    ctx: SessionContext,
    rows: usize,
    rows_seen: Arc<AtomicUsize>,
    _directory: TempDir,
}

impl Files {
    async fn new(ctx: SessionContext, select: &str, format: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(format!("rows.{format}")).display().to_string();
        let rows = numbers(&ctx, &format!("COPY ({select}) TO '{path}'")).await[0] as usize;
        query(&ctx, &format!("CREATE EXTERNAL TABLE f STORED AS {format} LOCATION '{path}'")).await;
        let rows_seen = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&rows_seen);
        let count = move |arguments: &[ColumnarValue]| {
            let length = ColumnarValue::values_to_arrays(arguments)?[0].len();
            let scans = counter.fetch_add(length, Relaxed) / rows;
            Ok(ColumnarValue::Array(Arc::new(Float64Array::from_value(scans as f64, length))))
        };
        let (takes, gives) = (vec![DataType::Float64], DataType::Float64);
        ctx.register_udf(create_udf("earlier_scans", takes, gives, Volatility::Immutable, Arc::new(count)));
        Self { ctx, rows, rows_seen, _directory: directory }
    }

    async fn of_the_seeded_table(count: usize) -> Self {
        let ctx = session();
        load(&ctx, &rows(count, 3), 2).await;
        Self::new(ctx, "SELECT * FROM d", "parquet").await
    }

    /// The query's result, and how many times it read the rows.
    async fn run(&self, scan_twice: &str, sql: &str) -> (String, usize) {
        query(&self.ctx, &format!("SET gbdt.scan_twice = {scan_twice}")).await;
        self.rows_seen.store(0, Relaxed);
        let result = text(&self.ctx, sql).await;
        (result, self.rows_seen.load(Relaxed).div_ceil(self.rows))
    }

    async fn assert_same_model(&self, scan_twice: &str, sql: &str, scans: usize) {
        let (expected, once) = self.run("false", sql).await;
        assert_eq!((expected.len(), once), (64, 1), "{sql}");
        assert_eq!(self.run(scan_twice, sql).await, (expected, scans), "{sql}");
    }
}

/// Has the constant feature `probe`, which counts the scans.
fn training(label: &str, features: &str, options: &str, source: &str) -> String {
    format!(
        "SELECT gbdt_id(train_gbdt({label}, {features}, probe, {{num_iterations: 3, num_leaves: 12, {options}}}))
         FROM (SELECT *, least(earlier_scans(a), 0) AS probe FROM {source})"
    )
}

#[tokio::test]
async fn every_objective_and_option_gives_the_same_model() {
    let files = Files::of_the_seeded_table(12_000).await;
    query(&files.ctx, "CREATE TABLE m AS SELECT train_gbdt(y, a, b, {num_iterations: 2}) AS model FROM d").await;
    let others = [
        ("y", "bagging_fraction: 0.6, seed: 5"),
        ("y", "max_bin: 7, categorical: ['c']"),
        ("nullif(grade, 2)", "weight: w, init_score: noise, objective: 'regression'"),
        ("y", "init_model: (SELECT model FROM m)"),
        ("flag", "metric: 'auc'"),
        ("kind", "validation: is_test, weight: w, early_stopping_rounds: 2"),
        ("y", "validation: id < 0"),
    ];
    for (label, options) in TASKS.into_iter().chain(others) {
        files.assert_same_model("true", &training(label, FEATURES, options, "f"), 2).await;
    }
    files.assert_same_model("true", &training("y", FEATURES, "seed: 1", "f WHERE c > 4"), 2).await;
}

#[tokio::test]
async fn so_does_every_type_of_feature() {
    let files = Files::of_the_seeded_table(3_000).await;
    let source = "(SELECT y, a, CAST(b AS REAL) AS single, a > 0.3 AS yes, CAST(c AS TINYINT) AS tiny, NULL AS nothing,
           CAST(CAST(id AS INT) AS DATE) AS day, to_timestamp(id * c) AS instant, CAST(y AS DECIMAL(9, 2)) AS price,
           CAST(y AS DECIMAL(30, 2)) AS fortune, arrow_cast([y, b], 'FixedSizeList(2, Float64)') AS pair,
           CASE c WHEN 1 THEN 'NaN'::DOUBLE WHEN 2 THEN 'inf'::DOUBLE WHEN 3 THEN '-inf'::DOUBLE ELSE y END AS odd FROM f)";
    let features = "single, yes, tiny, nothing, day, instant, price, fortune, pair, odd";
    files.assert_same_model("true", &training("y", features, "metric: 'rmse', feature_fraction: 0.3", source), 2).await;
}

#[tokio::test]
async fn so_do_more_rows_than_the_sample_takes_with_copies_among_them() {
    let select =
        "SELECT sin(value % 90000) AS a, value % 90000 % 977 AS b, 'k' || (value % 50) AS k FROM range(260000)";
    let files = Files::new(session(), select, "parquet").await;
    files.assert_same_model("true", &training("a * b", "a, b, k", "metric: 'rmse', seed: 8", "f"), 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_table_is_read_twice_unless_few_of_its_rows_pass() {
    let files = Files::new(session(), "SELECT sin(value) AS a FROM range(1500000)", "parquet").await;
    // They share one buffer, so the test takes little of the memory that they count for.
    let columns: Vec<_> = (0..60).map(|index| format!("a AS x{index}")).collect();
    let names: Vec<_> = (0..60).map(|index| format!("x{index}")).collect();
    for (features, filter, scans) in [(&names[..], "", 2), (&names[..], "WHERE a > 0.99", 1), (&names[..2], "", 1)] {
        let source = format!("(SELECT a, {} FROM f {filter})", columns.join(", "));
        let sql = training("a", &features.join(", "), "device: 'cpu', feature_fraction: 0.1", &source);
        let (expected, _) = files.run("false", &sql).await;
        let rows = files.rows_seen.load(Relaxed);
        assert_eq!(files.run("'auto'", &sql).await.0, expected);
        assert_eq!(files.rows_seen.load(Relaxed), scans * rows, "{} features {filter}", features.len());
    }
}

#[tokio::test]
async fn edges_that_were_chosen_for_other_rows_are_not_used() {
    let files = Files::of_the_seeded_table(3_000).await;
    let shifted = |shift: &str| {
        format!("SELECT gbdt_id(train_gbdt(y, x, {{num_iterations: 3}})) FROM (SELECT y, a + {shift} AS x FROM f)")
    };
    let (expected, _) = files.run("false", &shifted("2")).await;
    assert_eq!(files.run("true", &shifted("earlier_scans(a)")).await, (expected, 3));
    // Held-out rows with no weight are trained on.
    let weightless = "validation: is_test, weight: CASE WHEN is_test THEN 0 ELSE 1 END";
    files.assert_same_model("true", &training("y", FEATURES, weightless, "f"), 3).await;
}

#[tokio::test]
async fn what_would_not_repeat_or_not_help_is_read_once() {
    let files = Files::of_the_seeded_table(3_000).await;
    for (options, source) in [
        ("seed: 1", "f WHERE random() < 2"),
        ("seed: 1", "(SELECT * FROM f LIMIT 3000)"),
        ("seed: 1", "f JOIN range(3000) ON id = value"),
        ("seed: 1", "(SELECT DISTINCT * FROM f)"),
        ("seed: 1", "d"),
        ("max_bin: 256", "f"),
        ("validation_fraction: 0.2", "f"),
    ] {
        files.assert_same_model("true", &training("y", FEATURES, options, source), 1).await;
    }
    files.assert_same_model("true", &(training("y", FEATURES, "seed: 1", "f") + " GROUP BY id < 0"), 1).await;
    let csv = Files::new(session(), "SELECT sin(value) AS a FROM range(500)", "csv").await;
    csv.assert_same_model("true", &training("a", "a", "seed: 1", "f"), 1).await;
    let no_rows = format!("SELECT ({}) IS NULL", training("y", FEATURES, "seed: 1", "f WHERE a * a > 9"));
    assert_eq!(files.run("true", &no_rows).await.0, "true");
}

#[tokio::test]
async fn two_scans_fit_a_limit_that_one_does_not() {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let files = Files::new(limited(85_000, no_disk), "SELECT sin(value) AS a FROM range(1200000)", "parquet").await;
    let source = "(SELECT a, a AS b, a AS c, a AS d, a AS e, a AS g, a AS h, a AS i FROM f)";
    let sql = training("a", "a, b, c, d, e, g, h, i", "device: 'cpu', num_threads: 2", source);
    let error = try_query(&files.ctx, &sql).await.unwrap_err().to_string();
    assert!(error.contains("Raise the limit"), "{error}");
    let unlimited = Files::new(session(), "SELECT sin(value) AS a FROM range(1200000)", "parquet").await;
    assert_eq!(files.run("true", &sql).await, (unlimited.run("false", &sql).await.0, 2));
    assert_nothing_is_left(&files.ctx).await;
}

#[cfg(feature = "opencl")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PoCL"]
async fn pocl_trains_on_rows_that_the_host_has_binned() {
    let files = Files::of_the_seeded_table(3_000).await;
    files.assert_same_model("true", &training("y", FEATURES, "device: 'opencl'", "f"), 2).await;
}
