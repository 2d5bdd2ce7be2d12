//! Monotone and interaction constraints hold at every input, under seeded random settings.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::prelude::SessionContext;
use datafusion_gbdt::Model;

use crate::session::{batch, query, session};
use crate::tables::{FEATURES, TASKS, load, rows, train};

fn random_settings(random: &mut fastrand::Rng) -> String {
    let choices: [&[&str]; 8] = [
        &["num_iterations: 12", "num_iterations: 12", "num_iterations: 25, early_stopping_rounds: 5"],
        &["precision: 'narrow'", "precision: 'wide'"],
        &["num_leaves: 5", "num_leaves: 60, min_data_in_leaf: 2"],
        &["learning_rate: 0.1", "learning_rate: 0.6"],
        &["path_smooth: 0", "path_smooth: 30", "lambda_l1: 0.5", "max_delta_step: 0.4"],
        &["bagging_fraction: 1", "bagging_fraction: 0.5", "extra_trees: true"],
        &["feature_fraction_bynode: 1", "feature_fraction_bynode: 0.5"],
        &["max_bin: 255", "max_bin: 12", "weight: w"],
    ];
    choices.map(|choice| *random.choice(choice).unwrap()).join(", ")
}

async fn model(ctx: &SessionContext, label: &str, options: &str) -> Model {
    train(ctx, label, FEATURES, options, "d").await;
    Model::from_column(query(ctx, "SELECT model FROM m").await.column(0), 0).unwrap().unwrap()
}

fn margins(model: &Model, rows: &RecordBatch) -> Vec<f64> {
    let margins = model.predict_raw(rows).unwrap();
    margins.values().as_any().downcast_ref::<Float64Array>().unwrap().values().to_vec()
}

/// `rows`, with the named columns taken from `other`.
fn with(rows: &RecordBatch, other: &RecordBatch, names: &[&str]) -> RecordBatch {
    let column = |name: &'static str| (name, Arc::clone(&if names.contains(&name) { other } else { rows }[name]));
    batch(["a", "b", "c", "few", "level"].map(column).into())
}

/// The largest step against `direction`, as `a` and then `c` sweep their ranges under some rows.
fn worst_reversal(model: &Model, rows: &RecordBatch, directions: [f64; 2]) -> f64 {
    const STEPS: u32 = 300;
    let repeated = take_record_batch(rows, &(0..60 * STEPS).map(|it| it / STEPS).collect::<UInt32Array>()).unwrap();
    let steps = || (0..60 * STEPS).map(|it| it % STEPS);
    let sweeps = batch(vec![
        ("a", Arc::new(Float64Array::from_iter_values(steps().map(|step| f64::from(step) / 280.0 - 0.03))) as ArrayRef),
        ("c", Arc::new(Int64Array::from_iter_values(steps().map(|step| i64::from(step) / 12 - 2)))),
    ]);
    let worst = |(name, direction): (&str, f64)| {
        let margins = margins(model, &with(&repeated, &sweeps, &[name]));
        let steps = margins.chunks(STEPS as usize).flat_map(|sweep| sweep.windows(2));
        steps.map(|pair| direction * (pair[0] - pair[1])).fold(0.0, f64::max)
    };
    ["a", "c"].into_iter().zip(directions).map(worst).fold(0.0, f64::max)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_margin_never_moves_against_its_constraint() {
    let (ctx, rows, random) = (session(), rows(1_500, 1), &mut fastrand::Rng::with_seed(1));
    load(&ctx, &rows, 2).await;
    assert!(worst_reversal(&model(&ctx, "y", "num_iterations: 12").await, &rows, [1.0, -1.0]) > 0.01);
    let tasks = TASKS.iter().filter(|(label, _)| *label != "kind").cycle().take(40);
    let mut cases: Vec<_> =
        tasks.map(|(label, task)| (*label, format!("{task}, {}", random_settings(random)))).collect();
    cases.push(("y", "seed: 1".into()));
    for (label, options) in cases {
        let directions = [random.bool(), random.bool()].map(|is_rising| if is_rising { 1.0 } else { -1.0 });
        let options = format!("{options}, monotone_constraints: {{a: {}, c: {}}}", directions[0], directions[1]);
        let model = model(&ctx, label, &options).await;
        assert_eq!(worst_reversal(&model, &rows, directions), 0.0, "{options}");
        assert!(margins(&model, &rows).windows(2).any(|pair| pair[0] != pair[1]), "{options}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_constraint_that_the_rows_obey_still_lets_the_model_follow_them() {
    let ctx = session();
    load(&ctx, &rows(1_500, 1), 2).await;
    let model = model(&ctx, "4 * a - c / 5.0", "num_iterations: 100, monotone_constraints: {a: 1, c: -1}").await;
    let rows = query(&ctx, "SELECT 4 * a - c / 5.0 AS truth, * FROM d").await;
    let truth = rows["truth"].as_any().downcast_ref::<Float64Array>().unwrap().values();
    let error = margins(&model, &rows).iter().zip(truth).map(|(a, b)| (a - b).abs()).sum::<f64>() / 1_500.0;
    assert!(error < 0.08, "{error}");
}

/// If a model is a sum of a function of `names` and a function of the rest, swapping them between rows keeps the total.
fn interaction(model: &Model, rows: &RecordBatch, names: &[&str]) -> f64 {
    let (a, b) = (rows.slice(0, 700), rows.slice(700, 700));
    let [aa, bb, ab, ba] = [(&a, &a), (&b, &b), (&a, &b), (&b, &a)].map(|(x, y)| margins(model, &with(x, y, names)));
    (0..aa.len()).map(|row| (aa[row] + bb[row] - ab[row] - ba[row]).abs()).fold(0.0, f64::max)
}

#[tokio::test(flavor = "multi_thread")]
async fn features_interact_only_within_a_group() {
    let (ctx, rows, random) = (session(), rows(1_500, 2), &mut fastrand::Rng::with_seed(2));
    load(&ctx, &rows, 2).await;
    for (label, task) in TASKS.iter().cycle().take(24) {
        let mut names = ["a", "b", "c", "few", "level"];
        random.shuffle(&mut names);
        let groups = format!("[{:?}, {:?}]", &names[..2], &names[2..4]).replace('"', "'");
        let options = format!("{task}, {}, interaction_constraints: {groups}", random_settings(random));
        let model = model(&ctx, label, &options).await;
        for apart in [&names[..2], &names[2..4], &names[4..]] {
            assert!(interaction(&model, &rows, apart) < 1e-12, "{apart:?} in {options}");
        }
    }
    // Groups may overlap, which lets `a` meet both `b` and `few`, but not those two each other.
    let options = "num_iterations: 30, interaction_constraints: [['a', 'b'], ['a', 'few']]";
    let model = model(&ctx, "y + a * ascii(substr(few, 2)) % 2", options).await;
    assert!(interaction(&model, &rows, &["b"]) > 0.1 && interaction(&model, &rows, &["few"]) > 0.1);
    let same_a = with(
        &rows.slice(0, 1_400),
        &take_record_batch(&rows, &vec![9; 1_400].into_iter().collect::<UInt32Array>()).unwrap(),
        &["a"],
    );
    assert!(interaction(&model, &same_a, &["b"]) < 1e-12);
}
