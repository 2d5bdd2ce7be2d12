//! The same rows give the same model, however they arrive and whatever runs them.

use std::sync::Arc;

use arrow::array::{BooleanArray, Float32Array, Float64Array, Int32Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::prelude::SessionContext;

use crate::session::{batch, numbers, query, register, session, text, try_query};
use crate::tables::{self, FEATURES, TASKS};

/// With repeated rows, missing values, both zeros, and more categories than fit a byte.
fn rows(count: usize) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(11);
    let x: Vec<_> = (0..count).map(|_| random.f32() * 10.0).collect();
    let k: Vec<_> = (0..count).map(|_| random.i32(0..400)).collect();
    let y: Vec<_> = (0..count).map(|row| f64::from(x[row].sin() + (k[row] % 5) as f32) + random.f64()).collect();
    let z = (0..count).map(|_| [Some(0.0), Some(-0.0), Some(f64::NAN), None, Some(random.f64())][random.usize(..5)]);
    let distinct = batch(vec![
        ("z", Arc::new(z.collect::<Float64Array>())),
        ("x", Arc::new(Float32Array::from(x))),
        (
            "name",
            Arc::new(k.iter().map(|k| (k % 50 != 0).then(|| format!("a long name {k}"))).collect::<StringArray>()),
        ),
        ("k", Arc::new(Int32Array::from(k))),
        ("flag", Arc::new(y.iter().map(|&y| Some(y > 2.5)).collect::<BooleanArray>())),
        ("y", Arc::new(y.iter().map(|&y| (y < 5.8).then_some(y)).collect::<Float64Array>())),
    ]);
    take_record_batch(&distinct, &(0..count as u32).map(|row| row - row % 10 / 9).collect::<UInt32Array>()).unwrap()
}

fn shuffled(rows: &RecordBatch, seed: u64) -> RecordBatch {
    let mut order: Vec<_> = (0..rows.num_rows() as u32).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    take_record_batch(rows, &UInt32Array::from(order)).unwrap()
}

async fn instruction_sets(ctx: &SessionContext) -> Vec<String> {
    let mut usable = Vec::new();
    for name in ["portable", "avx2", "avx512"] {
        let choose = format!("SET gbdt.instruction_set = '{name}'");
        usable.extend(try_query(ctx, &choose).await.ok().map(|_| choose));
    }
    assert!(!usable.is_empty());
    usable
}

const SAMPLED: &str = "num_iterations: 4, bagging_fraction: 0.7, feature_fraction: 0.8, feature_fraction_bynode: 0.8";

async fn id(ctx: &SessionContext, label: &str, options: &str, source: &str) -> String {
    text(ctx, &format!("SELECT gbdt_id(train_gbdt({label}, x, z, k, name, {{{SAMPLED}, {options}}})) FROM {source}"))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn order_partitions_threads_and_instruction_sets_do_not_matter() {
    let ctx = session();
    let instruction_sets = instruction_sets(&ctx).await;
    // The largest is over the size from which bin edges are sampled.
    for (count, label, options) in [
        (230_000, "flag", "num_leaves: 40"),
        (20_000, "y", "precision: 'narrow', path_smooth: 5, num_leaves: 90, max_bin: 700"),
        (20_000, "y", "precision: 'wide', weight: 1 + x, lambda_l1: 0.5"),
        (3_000, "'c' || (k % 3)", "num_leaves: 12"),
    ] {
        let rows = rows(count);
        register(&ctx, &rows, 1, count);
        let expected = id(&ctx, label, &format!("{options}, num_threads: 1"), "t").await;
        assert_ne!(id(&ctx, label, &format!("{options}, seed: 1"), "t").await, expected);
        for (seed, choose) in (0..).zip(&instruction_sets) {
            query(&ctx, choose).await;
            for (partitions, batch_rows, threads) in [(7, 997, 2), (1, 8_192, 1)] {
                query(&ctx, &format!("SET datafusion.execution.target_partitions = {partitions}")).await;
                register(&ctx, &shuffled(&rows, seed), partitions, batch_rows);
                let actual = id(&ctx, label, &format!("{options}, num_threads: {threads}"), "t").await;
                assert_eq!(actual, expected, "{label}, {options}, {choose}, {partitions} partitions");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_do_they_matter_to_any_objective_or_way_of_holding_rows_out() {
    let ctx = session();
    let instruction_sets = instruction_sets(&ctx).await;
    let sampled = "num_iterations: 4, weight: w, bagging_fraction: 0.8, validation_fraction: 0.2, extra_trees: true";
    let mut cases: Vec<_> =
        TASKS.map(|(label, task)| (3_000, "train_gbdt", label, format!("{task}, {sampled}"))).into();
    cases.extend([
        (400, "train_gbdt", "kind", "seed: 1".into()),
        (900, "train_gbdt", "grade", "query_id: q, learning_rate: 0.5".into()),
        (6_000, "train_gbdt", "y", "learning_rate: 0.5, monotone_constraints: {a: 1}".into()),
        (3_000, "train_gbdt", "flag", "validation: is_test, metric: 'auc', early_stopping_rounds: 3".into()),
        (3_000, "gbdt_cv", "kind", "folds: 3, num_iterations: [2, 3], lambda_l2: [0, 5]".into()),
    ]);
    for (count, function, label, options) in cases {
        // Each row comes twice, since equal rows must be told apart in a way that order cannot change.
        let twice = (0..count as u32).map(|row| row / 2).collect::<UInt32Array>();
        let rows = take_record_batch(&tables::rows(count, 1), &twice).unwrap();
        let result = async |threads: usize, rest: &str| {
            let call = format!("{function}({label}, {FEATURES}, {{{options}, num_threads: {threads}}})");
            let shown = if function == "gbdt_cv" { call } else { format!("gbdt_id({call})") };
            text(&ctx, &format!("SELECT {shown} FROM d {rest}")).await
        };
        tables::load(&ctx, &rows, 1).await;
        let expected = result(1, "").await;
        for (seed, choose) in (0..).zip(&instruction_sets) {
            query(&ctx, choose).await;
            tables::load(&ctx, &shuffled(&rows, seed), 3).await;
            assert_eq!(result(2, ["GROUP BY id < 0", ""][seed as usize % 2]).await, expected, "{options}, {choose}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn string_encodings_do_not_matter() {
    let ctx = session();
    register(&ctx, &rows(5_000), 3, 700);
    let expected = id(&ctx, "flag", "seed: 3", "t").await;
    let run_ends = "RunEndEncoded(\"run_ends\": non-null Int32, \"values\": Utf8)";
    for encoding in ["LargeUtf8", "Utf8View", "Dictionary(Int16, Utf8)", "Dictionary(UInt32, LargeUtf8)", run_ends] {
        let source = format!("(SELECT flag, x, z, k, arrow_cast(name, '{encoding}') AS name FROM t)");
        assert_eq!(id(&ctx, "flag", "seed: 3", &source).await, expected, "{encoding}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_a_window_and_a_filter_give_the_model_of_their_rows() {
    let ctx = session();
    register(&ctx, &rows(6_000), 3, 500);
    let call = format!("train_gbdt(y, x, z, k, name, {{{SAMPLED}}})");
    let expected = text(&ctx, &format!("SELECT gbdt_id({call}) FROM t WHERE k % 3 = 1")).await;
    let others = [
        format!("SELECT gbdt_id(m) FROM (SELECT k % 3 AS g, {call} AS m FROM t GROUP BY 1) ORDER BY g = 1 DESC"),
        format!("SELECT gbdt_id({call} FILTER (WHERE k % 3 = 1)), count(*) FROM t"),
        format!("SELECT gbdt_id({call} OVER (PARTITION BY k % 3)) FROM t ORDER BY k % 3 = 1 DESC LIMIT 1"),
    ];
    // Without the physical rule, partial aggregates pass their rows on as state.
    let no_rule = datafusion::execution::SessionStateBuilder::new_from_existing(ctx.state())
        .with_physical_optimizer_rules(SessionContext::new().state().physical_optimizers().into());
    let no_rule = SessionContext::new_with_state(no_rule.build());
    for sql in others {
        assert_eq!(text(&ctx, &sql).await, expected, "{sql}");
        assert_eq!(text(&no_rule, &sql).await, expected, "{sql}");
    }
}

/// Single rows are walked plainly, and longer batches take the vector path.
#[tokio::test(flavor = "multi_thread")]
async fn predictions_agree_to_the_bit() {
    let ctx = session();
    register(&ctx, &rows(20_000), 1, 8_192);
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    let rows = query(&ctx, "SELECT y, x, z, name, 'few ' || (k % 23) AS k FROM t").await;
    let instruction_sets = instruction_sets(&ctx).await;
    for options in ["256, max_bin: 2000", "257", "7", "32", "33", "4200"] {
        register(&ctx, &rows, 1, 8_192);
        let options = format!("{{num_leaves: {options}, num_iterations: 6, min_data_in_leaf: 1}}");
        query(
            &ctx,
            &format!("CREATE OR REPLACE TABLE m AS SELECT train_gbdt(y, x, z, name, k, {options}) AS model FROM t"),
        )
        .await;
        let stored = query(&ctx, "SELECT model FROM m").await;
        let model = datafusion_gbdt::Model::from_column(stored.column(0), 0).unwrap().unwrap();
        let expected: Vec<_> = (3..1_100).map(|row| model.predict(&rows.slice(row, 1)).unwrap().value(0)).collect();
        register(&ctx, &rows.slice(3, expected.len()), 1, 777);
        for choose in &instruction_sets {
            query(&ctx, choose).await;
            assert_eq!(
                numbers(&ctx, "SELECT predict_gbdt((SELECT model FROM m), t.*) FROM t").await,
                expected,
                "{choose}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_gathered_for_many_models_keep_their_order_and_scores() {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    register(&ctx, &rows(6_000), 1, 500);
    let training = "SELECT k % 40 AS key, train_gbdt(y, x, name, {num_iterations: 5}) AS model FROM t GROUP BY k % 40";
    query(&ctx, &format!("CREATE TABLE m AS {training}")).await;
    query(&ctx, "SET datafusion.execution.batch_size = 500").await;
    let mut results = Vec::new();
    // Bytes that are made for each row are not gathered for.
    for (model, is_gathered) in [("model", true), ("arrow_cast(model['bytes'], 'Binary')", false)] {
        let sql = format!("SELECT predict_gbdt({model}, t.*) FROM m JOIN t ON key = k % 40");
        let batches = datafusion_gbdt::sql(&ctx, &sql).await.unwrap().collect().await.unwrap();
        assert_eq!(batches.iter().any(|batch| batch.num_rows() > 1_000), is_gathered);
        results.push(numbers(&ctx, &sql).await);
    }
    assert_eq!((results[0].len(), &results[0]), (6_000, &results[1]));
}

/// Rows of 12 bins have padding, in which a large tree's derivatives are kept. Rows of 16 have none.
#[tokio::test(flavor = "multi_thread")]
async fn copies_of_features_change_no_prediction() {
    let (ctx, mut random) = (session(), fastrand::Rng::with_seed(5));
    let names: Vec<_> = (0..12).map(|feature| format!("f{feature}")).collect();
    let column = |name| (name, Arc::new(Float32Array::from_iter_values((0..20_000).map(|_| random.f32()))) as _);
    register(&ctx, &batch(names.iter().map(String::as_str).map(column).collect()), 1, 8_192);
    query(&ctx, "SET gbdt.device = 'cpu'").await;
    let features = names.join(", ");
    // The first two change their scales as they learn, and the last has hessians of 0.
    let tasks = [
        ("f0 * f1 + f2", "learning_rate: 0.3"),
        ("f0 + f1 > f2 + f3", "learning_rate: 0.3"),
        ("f0 + f1 > f2 + f3", "weight: round(2 * f4)"),
    ];
    for (label, options) in tasks {
        let options = format!(
            "{{{options}, num_iterations: 12, num_leaves: 64, precision: 'narrow', feature_fraction_bynode: 1}}"
        );
        let scores = |copies: &str| {
            let rows = "(SELECT *, f0 AS c0, f1 AS c1, f2 AS c2, f3 AS c3 FROM t) r";
            let model = format!("(SELECT train_gbdt({label}, {features}{copies}, {options}) FROM {rows})");
            format!("SELECT predict_gbdt({model}, r.*) AS p FROM {rows} ORDER BY p")
        };
        assert!(numbers(&ctx, &scores("")).await == numbers(&ctx, &scores(", c0, c1, c2, c3")).await, "{options}");
    }
}
