//! Explanations against plain predictions, across partitionings, and through the Rust API.

use std::sync::Arc;

use arrow::array::{Array, Date32Array, Float32Array, Float64Array, RecordBatch, StringArray};
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_gbdt::Model;
use datafusion_gbdt::functions::{gbdt_partial_dependence, gbdt_report, gbdt_shap};

use crate::session::{batch, numbers, query, register, session_with, text};

const ROWS: usize = 400;

fn rows() -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    let x: Vec<_> = (0..ROWS).map(|_| random.f32() * 10.0 - 3.0).collect();
    let day: Vec<_> = (0..ROWS).map(|_| random.i32(19_000..19_100)).collect();
    let city: Vec<_> = (0..ROWS).map(|_| random.usize(..6)).collect();
    let y = (0..ROWS).map(|row| f64::from(x[row]) * city[row] as f64 + f64::from(day[row] - 19_000) / 3.0);
    batch(vec![
        ("y", Arc::new(y.collect::<Float64Array>())),
        ("x", Arc::new(Float32Array::from(x))),
        ("day", Arc::new(Date32Array::from(day))),
        ("city", Arc::new(city.iter().map(|&it| (it > 0).then(|| format!("c{it}"))).collect::<StringArray>())),
    ])
}

/// The table `t` and its model in `m`.
async fn trained(rows: &RecordBatch, partitions: usize, batch_rows: usize) -> SessionContext {
    let ctx = session_with(SessionConfig::new().with_target_partitions(partitions));
    register(&ctx, rows, partitions, batch_rows);
    let options = "{num_iterations: 12, min_data_in_leaf: 2, learning_rate: 0.3}";
    query(&ctx, &format!("CREATE TABLE m AS SELECT train_gbdt(y, *, {options}) AS model FROM t")).await;
    ctx
}

#[tokio::test(flavor = "multi_thread")]
async fn partial_dependence_is_the_mean_of_plain_predictions() {
    let ctx = trained(&rows(), 2, 150).await;
    for (feature, held, least, most) in [
        ("x", "CAST(p['value'] AS FLOAT), day, city", 40.0, 64.0),
        ("day", "x, CAST(p['value'] AS DATE), city", 10.0, 64.0),
        ("city", "x, day, p['value']", 5.0, 5.0),
    ] {
        let sql = format!(
            "WITH curve AS (SELECT unnest(gbdt_partial_dependence((SELECT model FROM m), '{feature}', t.*)) AS p FROM t)
             SELECT avg(predict_gbdt((SELECT model FROM m), {held})) - max(p['prediction'])
             FROM curve, t GROUP BY p['value']"
        );
        let misses = numbers(&ctx, &sql).await;
        assert!((least..=most).contains(&(misses.len() as f64)), "{feature} has {} values", misses.len());
        assert!(misses.iter().all(|miss| miss.abs() < 1e-10), "{feature}: {misses:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partial_dependence_has_the_same_bits_in_any_order() {
    let sql = "SELECT gbdt_partial_dependence((SELECT model FROM m), 'day', t.*) FROM t GROUP BY x > 0 ORDER BY x > 0";
    let whole = trained(&rows(), 1, ROWS).await;
    let sorted = query(&whole, "SELECT * FROM t ORDER BY y").await;
    assert_eq!(query(&whole, sql).await.columns(), query(&trained(&sorted, 3, 37).await, sql).await.columns());
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_explains_as_sql_does() {
    let (rows, ctx) = (rows(), trained(&rows(), 1, ROWS).await);
    let model = Model::from_column(query(&ctx, "SELECT model FROM m").await.column(0), 0).unwrap().unwrap();
    let features = || vec![col("city"), col("x"), col("day")];
    let table = || ctx.read_batch(rows.clone()).unwrap();

    let in_sql = query(&ctx, "SELECT gbdt_shap((SELECT model FROM m), t.*) FROM t").await;
    assert_eq!(in_sql.column(0).to_data(), model.shap(&rows).unwrap().to_data());
    let built = table().select([gbdt_shap(lit(&model), features())]).unwrap().collect().await.unwrap();
    assert_eq!(built[0].columns(), in_sql.columns());

    let in_sql = query(&ctx, "SELECT gbdt_partial_dependence((SELECT model FROM m), 'x', t.*) FROM t").await;
    let built = table().aggregate(vec![], vec![gbdt_partial_dependence(lit(&model), "x", features())]).unwrap();
    assert_eq!(built.collect().await.unwrap()[0].columns(), in_sql.columns());

    let built = ctx.table("m").await.unwrap().select([gbdt_report(col("model"))]).unwrap().collect().await.unwrap();
    let page = arrow::util::display::array_value_to_string(built[0].column(0), 0).unwrap();
    assert!(page.contains(&model.id()) && page == text(&ctx, "SELECT gbdt_report(model) FROM m").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_function_trains_only_while_its_query_runs() {
    let ctx = trained(&rows(), 1, ROWS).await;
    let endless = "SELECT train_gbdt(y, *, {num_iterations: 1000000, learning_rate: 0.000001}) FROM t";
    let frame = ctx.sql(&format!("SELECT * FROM gbdt_importance(({endless}))")).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    // This operator stops when its stream is dropped, as `embedding.rs` shows.
    let shown = datafusion::physical_plan::displayable(plan.as_ref()).indent(false).to_string();
    assert!(shown.contains("TrainExec"), "{shown}");
}
