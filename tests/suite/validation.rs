//! Early stopping and cross-validation, against the same work done by hand in SQL.

use crate::session::{numbers, session};
use crate::tables::{FEATURES, TASKS, furthest, load, margins, rows, train};

const MODEL: &str = "(SELECT model FROM m)";

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_model_is_the_model_of_the_other_rows_at_its_best_round() {
    let ctx = session();
    load(&ctx, &rows(1_800, 3), 3).await;
    for (label, task) in TASKS {
        let options = format!("{task}, eta: 0.7, path_smooth: 5, feature_fraction_bynode: 0.8, bagging_fraction: 0.9");
        train(&ctx, label, FEATURES, &format!("{options}, validation: is_test, early_stopping_rounds: 4"), "d").await;
        let stopped = numbers(&ctx, &margins("m")).await;
        let curve = numbers(&ctx, &format!("SELECT validation FROM gbdt_history({MODEL}) ORDER BY round")).await;
        let best = numbers(&ctx, &format!("SELECT round FROM gbdt_history({MODEL}) WHERE is_best")).await[0] as usize;
        let sign = if label == "grade" { -1.0 } else { 1.0 };
        assert!(curve.len() == best + 4 && curve.iter().all(|it| sign * it >= sign * curve[best - 1]), "{task}");

        train(&ctx, label, FEATURES, &format!("{options}, num_iterations: {best}"), "d WHERE NOT is_test").await;
        assert_eq!(stopped, numbers(&ctx, &margins("m")).await, "{task}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_history_holds_what_the_aggregates_measure() {
    let ctx = session();
    load(&ctx, &rows(4_000, 4), 3).await;
    let mean = |loss: &str| format!("sum(w * ({loss})) / sum(w)");
    let is_wrong = mean("CAST(best <> CAST(label AS VARCHAR) AS INT)");
    for (task, metric, aggregate) in [
        (0, "rmse", "rmse(label, p, w)".into()),
        (0, "l2", "power(rmse(label, p, w), 2)".into()),
        (1, "mae", "mae(label, p, w)".into()),
        (
            2,
            "huber",
            mean("CASE WHEN abs(label - p) < 1.5 THEN power(label - p, 2) / 2 ELSE 1.5 * abs(label - p) - 1.125 END"),
        ),
        (3, "quantile", mean("greatest(0.8 * (label - p), 0.2 * (p - label))")),
        (4, "poisson", mean("p - label * ln(p)")),
        (4, "rmse", "rmse(label, p, w)".into()),
        (5, "gamma", mean("label / p + ln(p)")),
        (6, "tweedie", mean("2 * sqrt(p) + 2 * label / sqrt(p)")),
        (7, "cross_entropy", mean("-label * ln(p) - (1 - label) * ln(1 - p)")),
        (9, "logloss", "log_loss(label, p, w)".into()),
        (9, "auc", "roc_auc(label, p, w)".into()),
        (9, "average_precision", "average_precision(label, p, w)".into()),
        (9, "error", is_wrong.clone()),
        (10, "multi_logloss", "log_loss(label, p, w)".into()),
        (10, "multi_error", is_wrong.clone()),
        (8, "ndcg@5", "ndcg(label, p, {k: 5})".into()),
    ] {
        let (label, task) = TASKS[task];
        let (weight, query) = if label == "grade" { ("1", "q") } else { ("w", "0") };
        let options = format!(
            "{task}, metric: '{metric}', weight: {weight}, validation: is_test, num_iterations: 3, early_stopping_rounds: 0"
        );
        train(&ctx, label, FEATURES, &options, "d").await;
        let predict = if label == "kind" { "predict_gbdt_proba" } else { "predict_gbdt" };
        let best = if aggregate == is_wrong { format!("predict_gbdt_class({MODEL}, d.*)") } else { "''".into() };
        let by_hand = format!(
            "SELECT avg(value) FROM (
               SELECT is_test, {aggregate} AS value FROM (
                 SELECT is_test, w, {query} AS query, {label} AS label, {predict}({MODEL}, d.*) AS p, {best} AS best FROM d)
               GROUP BY is_test, query)
             GROUP BY is_test ORDER BY is_test"
        );
        let kept = format!("SELECT unnest([training, validation]) FROM gbdt_history({MODEL}) WHERE round = 3");
        let (kept, by_hand) = (numbers(&ctx, &kept).await, numbers(&ctx, &by_hand).await);
        assert!(furthest(&kept, &by_hand) < 1e-12, "{task}, {metric}: {kept:?} against {by_hand:?}");
    }
}

/// A model that remembered its categories' labels would seem to predict noise.
#[tokio::test(flavor = "multi_thread")]
async fn cross_validation_sees_no_skill_where_there_is_none() {
    let ctx = session();
    load(&ctx, &rows(4_000, 5), 3).await;
    for (label, least, most) in [("noise > 0.5", 0.46, 0.54), ("flag", 0.85, 0.97)] {
        let sql =
            format!("SELECT gbdt_cv({label}, {FEATURES}, {{metric: 'auc', num_iterations: 40}})[1]['mean'] FROM d");
        let auc = numbers(&ctx, &sql).await[0];
        assert!((least..most).contains(&auc), "{label}: {auc}");
    }
}

/// With as many folds as queries, each fold is one query, and can be trained without by hand.
#[tokio::test(flavor = "multi_thread")]
async fn a_fold_scores_what_train_gbdt_makes_of_the_other_folds() {
    let ctx = session();
    load(&ctx, &rows(2_400, 6), 3).await;
    let options = "objective: 'regression', query_id: id % 3, num_iterations: 15";
    let search =
        format!("SELECT unnest(gbdt_cv(y, {FEATURES}, {{{options}, folds: 3, num_leaves: [2, 30, 6]}})) AS t FROM d");
    assert_eq!(numbers(&ctx, &format!("SELECT t['options']['num_leaves'] FROM ({search})")).await, [30.0, 6.0, 2.0]);
    let mut by_hand = Vec::new();
    for fold in 0..3 {
        train(&ctx, "y", FEATURES, &format!("{options}, num_leaves: 6"), &format!("d WHERE id % 3 <> {fold}")).await;
        by_hand.extend(
            numbers(&ctx, &format!("SELECT rmse(y, predict_gbdt({MODEL}, d.*)) FROM d WHERE id % 3 = {fold}")).await,
        );
    }
    by_hand.sort_by(f64::total_cmp);
    let mean = by_hand.iter().sum::<f64>() / 3.0;
    by_hand.extend([mean, (by_hand.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / 3.0).sqrt()]);
    let found = format!(
        "SELECT unnest(array_concat(array_sort(t['scores']), [t['mean'], t['stddev']])) FROM ({search})
         WHERE t['options']['num_leaves'] = 6"
    );
    assert!(furthest(&numbers(&ctx, &found).await, &by_hand) < 1e-12);
}
