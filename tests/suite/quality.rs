//! What the defaults and the handling of categories promise, on seeded tables whose best possible loss is known.

use datafusion::prelude::SessionContext;

use crate::session::{numbers, query, session};
use crate::tables::{FEATURES, load, rows, train};

async fn test_loss(ctx: &SessionContext, label: &str, features: &str, options: &str, source: &str) -> f64 {
    train(ctx, label, features, options, &format!("{source} WHERE NOT is_test")).await;
    let loss = format!("SELECT rmse({label}, predict_gbdt((SELECT model FROM m), s.*)) FROM {source} s WHERE is_test");
    numbers(ctx, &loss).await[0]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_many_valued_feature_gives_up_its_effect_and_its_slope() {
    let ctx = session();
    load(&ctx, &rows(24_000, 9), 2).await;
    // The noise alone is 0.5, and without `level` the loss would be 0.87.
    let loss = test_loss(&ctx, "y", FEATURES, "num_iterations: 100", "d").await;
    assert!(loss < 0.54, "{loss}");
    // Each value's mean is 0 here. Without its slope the loss would be 1.16.
    let slopes = "(SELECT *, (noise - 0.5) * CASE WHEN ascii(reverse(level)) % 2 = 0 THEN 4 ELSE -4 END AS z FROM d)";
    let loss = test_loss(&ctx, "z", "a, noise, level", "num_iterations: 100", slopes).await;
    assert!(loss < 0.15, "{loss}");
}

#[tokio::test(flavor = "multi_thread")]
async fn useless_columns_do_not_hurt() {
    let ctx = session();
    load(&ctx, &rows(24_000, 10), 2).await;
    let source = "(SELECT *, 'row ' || id AS name, 'n' || CAST(noise * 2000 AS INT) AS token FROM d)";
    let loss =
        async |extra: &str| test_loss(&ctx, "y", &format!("{FEATURES}{extra}"), "num_iterations: 100", source).await;
    let plain = loss("").await;
    for extra in [", id", ", noise", ", name", ", token"] {
        let loss = loss(extra).await;
        assert!(loss < plain * 1.01, "{extra}: {loss} against {plain}");
    }
    // The last model, which was offered `token`, neither tests it nor stores its values.
    let splits = "SELECT splits FROM gbdt_importance((SELECT model FROM m)) WHERE feature = 'token'";
    assert_eq!(numbers(&ctx, splits).await, [0.0]);
    assert!(crate::session::text(&ctx, "SELECT gbdt_describe(model) FROM m").await.contains("\"categories\":0"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_class_of_ten_rows_among_fifty_thousand_does_not_diverge() {
    let ctx = session();
    load(&ctx, &rows(50_000, 11), 2).await;
    for (label, ceiling) in
        [("CASE WHEN id % 5000 = 50 THEN 'rare' ELSE kind END", 0.7), ("CAST(id % 5000 = 50 AS VARCHAR)", 0.004)]
    {
        for options in ["num_iterations: 100", "seed: 0"] {
            train(&ctx, label, FEATURES, options, "d").await;
            let scored = format!("SELECT log_loss({label}, predict_gbdt_proba((SELECT model FROM m), d.*)) FROM d");
            let largest = "SELECT max(abs(value)) FROM gbdt_trees((SELECT model FROM m)) WHERE feature IS NULL";
            let (loss, largest) = (numbers(&ctx, &scored).await[0], numbers(&ctx, largest).await[0]);
            assert!(loss < ceiling && largest < 3.0, "{label}, {options}: loss {loss}, largest leaf {largest}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_options_beat_a_hundred_rounds_at_every_size() {
    let ctx = session();
    load(&ctx, &rows(160_000, 12), 2).await;
    for trained_rows in [300, 3_000, 12_000, 120_000] {
        let table = format!("SELECT *, id >= {trained_rows} AS is_test FROM t WHERE id < {trained_rows} + 20000");
        query(&ctx, &format!("CREATE OR REPLACE TABLE sized AS {table}")).await;
        let fixed = test_loss(&ctx, "y", FEATURES, "num_iterations: 100", "sized").await;
        let automatic = test_loss(&ctx, "y", FEATURES, "seed: 0", "sized").await;
        assert!(automatic < fixed, "{trained_rows} rows: {automatic} against {fixed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn quantiles_cover_their_share_of_new_rows() {
    let ctx = session();
    load(&ctx, &rows(16_000, 13), 2).await;
    for level in [0.1, 0.5, 0.9] {
        train(&ctx, "y", "a, b, few", &format!("objective: 'quantile', alpha: {level}"), "d WHERE NOT is_test").await;
        let below = "SELECT avg(CAST(y < predict_gbdt((SELECT model FROM m), d.*) AS INT)) FROM d WHERE is_test";
        let share = numbers(&ctx, below).await[0];
        assert!((share - level).abs() < 0.025, "{level}: {share}");
    }
}
