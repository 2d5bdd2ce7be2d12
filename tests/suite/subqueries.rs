//! Queries that take their model from a scalar subquery.

use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionConfig;

use crate::session::{query, session_with};
use crate::tables::{FEATURES, load, rows, train};

#[tokio::test]
async fn the_results_are_a_joins_and_the_plan_never_prints_the_model() {
    let ctx = session_with(SessionConfig::new().with_target_partitions(2));
    load(&ctx, &rows(500, 8), 2).await;
    train(&ctx, "y", FEATURES, "num_iterations: 10", "d").await;
    query(&ctx, "CREATE MODEL named AS SELECT model FROM m").await;
    query(&ctx, "CREATE TABLE keyed AS SELECT value AS key, model FROM m, range(4)").await;
    for subquery in [
        "SELECT model FROM m",
        "SELECT model FROM keyed ORDER BY key DESC LIMIT 1",
        "SELECT model FROM keyed JOIN range(3, 9) ON key = value",
        "SELECT first_value(model) FROM keyed",
        "SELECT (SELECT model FROM m)",
        "SELECT model['bytes'] FROM m",
        "SELECT 'named' FROM m",
        "SELECT model FROM keyed WHERE key > 9",
        "SELECT CASE WHEN key = 0 THEN model END FROM keyed WHERE key = 1",
    ] {
        for sql in [
            "SELECT id, abs(1 - predict_gbdt({model}, t.*)), predict_gbdt_raw({model}, t.*) FROM t{join} ORDER BY id",
            "SELECT id FROM t{join} WHERE round(9 * predict_gbdt({model}, t.*)) IS DISTINCT FROM 4 ORDER BY id",
            "SELECT predict_gbdt({model}, t.*) > 0.5, count(*) FROM t{join} GROUP BY 1 ORDER BY 1",
            "SELECT max(abs(1 - predict_gbdt({model}, t.*))) FROM t{join}",
            "SELECT id, rank() OVER (ORDER BY predict_gbdt({model}, t.*) DESC) FROM t{join} ORDER BY id",
            "SELECT count(own), max(gbdt_id(own)) FROM (SELECT {model} AS own FROM t{join})",
        ] {
            let with = |model: &str, join: &str| sql.replace("{model}", model).replace("{join}", join);
            let joined = with("one.model", &format!(" LEFT JOIN ({subquery}) one(model) ON true"));
            let sql = with(&format!("({subquery})"), "");
            assert_eq!(query(&ctx, &sql).await.columns(), query(&ctx, &joined).await.columns(), "{sql}");

            let plan = datafusion_gbdt::sql(&ctx, &sql).await.unwrap().create_physical_plan().await.unwrap();
            let print = || displayable(plan.as_ref()).indent(false).to_string();
            let before = print();
            collect(plan.clone(), ctx.task_ctx()).await.unwrap();
            assert!(before.contains("ScalarSubqueryExec") && print().len() < before.len() + 200, "{sql}");
        }
    }
}
