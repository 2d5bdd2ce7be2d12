//! Queries that filter on a score.

use datafusion::prelude::{SessionConfig, SessionContext};

use crate::session::{query, session_with};
use crate::tables::{FEATURES, load, rows, train};

async fn calls_in_plan(ctx: &SessionContext, sql: &str) -> usize {
    let plan = datafusion_gbdt::sql(ctx, sql).await.unwrap().create_physical_plan().await.unwrap();
    let plan = datafusion::physical_plan::displayable(plan.as_ref()).indent(false).to_string();
    plan.matches("predict_gbdt(").count()
}

#[tokio::test]
async fn a_row_is_scored_once_and_the_results_are_the_same() {
    for partitions in [1, 3] {
        let ctx = session_with(SessionConfig::new().with_target_partitions(partitions));
        load(&ctx, &rows(2_000, 8), partitions).await;
        train(&ctx, "y", FEATURES, "num_iterations: 10", "d").await;
        query(&ctx, "CREATE MODEL named AS SELECT model FROM m").await;
        query(&ctx, "CREATE TABLE keyed AS SELECT value AS key, model FROM m, range(3)").await;
        for (model, join) in [
            ("(SELECT model FROM m)", ""),
            ("'named'", ""),
            ("m.model", ", m"),
            ("keyed.model", " JOIN keyed ON key = id % 3"),
            ("keyed.model", " JOIN keyed ON key = id % 3 AND key < c"),
        ] {
            let scored = format!("SELECT id, few, c, predict_gbdt({model}, t.*) AS p FROM t{join}");
            query(&ctx, &format!("CREATE OR REPLACE TABLE stored AS {scored}")).await;
            let conditions = [
                ("p > 0.5", 1),
                ("p BETWEEN 0.2 AND 0.7", 1),
                ("c > 5 AND abs(p - 1) < 0.5 AND few <> 'v2'", 1),
                ("c = 3 OR p > 0.5", 2),
            ];
            for (condition, most_calls) in conditions {
                let select = |source: &str| {
                    format!("SELECT few, p, 2 * p AS twice, id FROM {source} WHERE {condition} ORDER BY id LIMIT 300")
                };
                let sql = select(&format!("({scored})"));
                let found = query(&ctx, &sql).await;
                assert_eq!(found.columns(), query(&ctx, &select("stored")).await.columns(), "{sql}");
                assert!(found.num_rows() > 50, "{sql}");
                let calls = calls_in_plan(&ctx, &sql).await;
                assert!((1..=most_calls).contains(&calls), "{calls} calls in {sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_score_in_any_kind_of_join_keeps_the_same_rows() {
    let ctx = session_with(SessionConfig::new().with_target_partitions(2));
    load(&ctx, &rows(300, 8), 2).await;
    train(&ctx, "y", FEATURES, "num_iterations: 10", "d").await;
    query(&ctx, "CREATE TABLE keyed AS SELECT value AS key, model FROM m, range(4)").await;
    query(&ctx, "CREATE TABLE stored AS SELECT id, c, predict_gbdt(model, t.*) AS p FROM t, m").await;
    for kind in ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "LEFT SEMI JOIN", "LEFT ANTI JOIN"] {
        for keys in ["key = id % 3", "key < id % 3"] {
            for order in ["{} > 0.5 AND key < c", "key < c AND {} > 0.5"] {
                let select = |source: &str, score: &str| {
                    let condition = order.replace("{}", score);
                    format!("SELECT id FROM {source} {kind} keyed ON {keys} AND {condition} ORDER BY id")
                };
                let sql = select("t", &format!("predict_gbdt(model, {FEATURES})"));
                let found = query(&ctx, &sql).await;
                assert_eq!(found.columns(), query(&ctx, &select("stored", "p")).await.columns(), "{sql}");
                assert!(found.num_rows() > 20, "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_join_keeps_the_filter_if_it_would_copy_plain_bytes_for_each_row() {
    let ctx = session_with(SessionConfig::new());
    load(&ctx, &rows(300, 8), 1).await;
    train(&ctx, "y", FEATURES, "num_iterations: 2", "d").await;
    for (encoding, selected, calls) in
        [("BinaryView", "p", 1), ("BinaryView", "p, model", 1), ("Binary", "p", 1), ("Binary", "p, model", 2)]
    {
        let keyed = format!("SELECT 1 AS key, arrow_cast(model['bytes'], '{encoding}') AS model FROM m");
        query(&ctx, &format!("CREATE OR REPLACE TABLE keyed AS {keyed}")).await;
        let scored = "SELECT predict_gbdt(model, t.*) AS p, model FROM t JOIN keyed ON key = c";
        let sql = format!("SELECT {selected} FROM ({scored}) WHERE p > 0");
        assert_eq!(calls_in_plan(&ctx, &sql).await, calls, "{encoding}: {selected}");
        let repeated = format!("SELECT {selected} FROM ({scored} WHERE predict_gbdt(model, t.*) > 0)");
        assert_eq!(calls_in_plan(&ctx, &repeated).await, calls, "{encoding}: {selected}");
    }
}
