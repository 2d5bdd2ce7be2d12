//! `init_model` gives the earlier model's margins plus those of a model trained from them.

use datafusion::prelude::SessionContext;

use crate::session::{numbers, query, session};
use crate::tables::{FEATURES, TASKS, furthest, load, margins, rows, train};

/// `features` and `more_features` are for the first and second training, which see `first` and `second`.
async fn check(
    ctx: &SessionContext,
    (label, task): (&str, &str),
    [features, more_features]: [&str; 2],
    [first, second]: [&str; 2],
) {
    train(ctx, label, features, &format!("{task}, num_iterations: 8"), first).await;
    query(ctx, "CREATE OR REPLACE TABLE earlier AS SELECT * FROM m").await;
    let start = "predict_gbdt_raw((SELECT model FROM earlier), s.*)";
    let second = format!("(SELECT *, {start} AS start FROM {second} s)");
    train(ctx, label, more_features, &format!("{task}, num_iterations: 8, init_score: start"), &second).await;
    let (earlier, added) = (numbers(ctx, &margins("earlier")).await, numbers(ctx, &margins("m")).await);
    let expected: Vec<_> = earlier.iter().zip(&added).map(|(earlier, added)| earlier + added).collect();

    // The objective and its parameters come with the model.
    let queries = if label == "grade" { "query_id: q, " } else { "" };
    let options = format!("{queries}num_iterations: 8, init_model: (SELECT model FROM earlier)");
    train(ctx, label, more_features, &options, &second).await;
    let continued = numbers(ctx, &margins("m")).await;
    assert!(furthest(&continued, &expected) < 1e-12 && furthest(&continued, &earlier) > 0.01, "{task}, {second}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_objective_continues_on_rows_with_other_categories() {
    let ctx = session();
    load(&ctx, &rows(6_000, 7), 3).await;
    let first = "(SELECT * FROM d WHERE id < 3000 AND coalesce(few, '') <> 'v2' AND coalesce(level, '') NOT LIKE '%7')";
    let second =
        "(SELECT * FROM d WHERE id >= 3000 AND coalesce(few, '') <> 'v4' AND coalesce(level, '') NOT LIKE '%3')";
    for task in TASKS {
        check(&ctx, task, ["level, few, b, a", FEATURES], [first, second]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feature_may_change_its_type_and_its_number_of_categories() {
    let ctx = session();
    load(&ctx, &rows(4_000, 8), 3).await;
    let with = |c: &str, level: &str| {
        format!("(SELECT y + c / 5.0 AS y, a, {c} AS c, {level} AS level FROM t WHERE id % 2 = 0)")
    };
    let plain = with("c", "level");
    for other in [
        with("c + 0.25", "level"),
        with("CAST(c + 0.3 AS DECIMAL(9, 2))", "level"),
        with("CAST(c AS SMALLINT)", "CASE WHEN level LIKE 'v1_' THEN level END"),
        with("CAST(c AS FLOAT)", "CAST(NULL AS VARCHAR)"),
    ] {
        for sources in [[&plain[..], &other], [&other, &plain]] {
            check(&ctx, TASKS[0], ["a, c, level"; 2], sources).await;
        }
    }
}
