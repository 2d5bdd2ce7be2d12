//! A seeded table with a label for every objective.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::prelude::SessionContext;

use crate::session::{batch, query, register};

pub const FEATURES: &str = "a, b, c, few, level";

/// A label and the options that choose its objective.
pub const TASKS: [(&str, &str); 12] = [
    ("y", "objective: 'regression'"),
    ("y", "objective: 'l1'"),
    ("y", "objective: 'huber', alpha: 1.5"),
    ("y", "objective: 'quantile', alpha: 0.8"),
    ("events", "objective: 'poisson'"),
    ("exp(y / 3)", "objective: 'gamma'"),
    ("events * w", "objective: 'tweedie'"),
    ("1 / (1 + exp(-y))", "objective: 'cross_entropy'"),
    ("grade", "objective: 'lambdarank', query_id: q"),
    ("flag", "objective: 'binary'"),
    ("kind", "objective: 'multiclass'"),
    ("kind", "objective: 'multiclassova'"),
];

/// `y` is a signal in `a`, `b`, `few` and the 400 values of `level`, plus noise with a standard deviation of 0.5.
pub fn rows(count: usize, seed: u64) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut uniform = |scale: f64| -> Vec<f64> { (0..count).map(|_| random.f64() * scale).collect() };
    let [a, b, c, few, level, w, u, v, noise] = [1.0, 1.0, 20.0, 6.0, 400.0, 2.0, 1.0, 1.0, 1.0].map(&mut uniform);
    let y = (0..count).map(|row| {
        let normal = (-2.0 * (1.0 - u[row]).ln()).sqrt() * (std::f64::consts::TAU * v[row]).cos();
        let effects = few[row].floor() % 3.0 / 2.0 + (level[row].floor() * 12.9898).sin();
        (7.0 * a[row]).sin() + 3.0 * a[row] * (b[row] - 0.5) + effects + 0.5 * normal
    });
    let doubles = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    let text = |values: &[f64]| {
        Arc::new(values.iter().map(|it| (*it >= 1.0).then(|| format!("v{}", *it as u32))).collect::<StringArray>())
    };
    batch(vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..count as i64))),
        ("y", Arc::new(Float64Array::from_iter_values(y))),
        ("a", doubles(&a)),
        ("b", Arc::new(b.iter().zip(&c).map(|(b, c)| (*c > 1.0).then_some(*b)).collect::<Float64Array>())),
        ("c", Arc::new(Int64Array::from_iter_values(c.iter().map(|c| *c as i64)))),
        ("few", text(&few)),
        ("level", text(&level)),
        ("w", doubles(&w)),
        ("noise", doubles(&noise)),
    ])
}

/// Registers `rows` as `t`, and the view `d` that adds the other labels, a query number and a test flag.
pub async fn load(ctx: &SessionContext, rows: &RecordBatch, partitions: usize) {
    register(ctx, rows, partitions, 700);
    let view = "CREATE OR REPLACE VIEW d AS SELECT *, y > 0.5 AS flag, floor(exp(y / 2)) AS events,
                  CASE WHEN y < 0 THEN 'low' WHEN y < 1 THEN 'middle' ELSE 'high' END AS kind,
                  CAST(least(greatest(y + 1, 0), 4) AS INT) AS grade, id / 45 AS q, id / 45 % 4 = 0 AS is_test FROM t";
    query(ctx, view).await;
}

/// Stores a model as `m`, in the column `model`.
pub async fn train(ctx: &SessionContext, label: &str, features: &str, options: &str, source: &str) {
    let select = format!("SELECT train_gbdt({label}, {features}, {{{options}}}) AS model FROM {source}");
    query(ctx, &format!("CREATE OR REPLACE TABLE m AS {select}")).await;
}

/// A query for the margins that the model in a table gives the rows of `d`, in order.
pub fn margins(models: &str) -> String {
    format!(
        "SELECT unnest(raw) FROM (SELECT predict_gbdt_raw((SELECT model FROM {models}), d.*) AS raw FROM d ORDER BY id LIMIT 1000000)"
    )
}

pub fn furthest(a: &[f64], b: &[f64]) -> f64 {
    assert!(!a.is_empty() && a.len() == b.len(), "{} values and {}", a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}
