//! Scoring from the decisions of several holders.

use datafusion::prelude::SessionContext;

use crate::session::{query, session, try_query};
use crate::tables::{FEATURES, TASKS, load, rows, train};

/// The model is in `m`, and the holders' columns are in `d`. `form` is what follows `predict_gbdt` in a name.
async fn assert_all_ways_agree(ctx: &SessionContext, holders: [&str; 2], form: &str) {
    let model = "(SELECT model FROM m)";
    for (table, columns) in ["one", "two"].into_iter().zip(holders) {
        let decide = format!("SELECT id, gbdt_decisions({model}, h.*) AS bits FROM (SELECT id, {columns} FROM d) h");
        query(ctx, &format!("CREATE OR REPLACE TABLE {table} AS {decide}")).await;
    }
    let whole = format!(
        "SELECT predict_gbdt{form}({model}, h.*) FROM (SELECT id, {} FROM d) h ORDER BY id",
        holders.join(", ")
    );
    let merged = format!(
        "SELECT predict_gbdt_merged{form}({model}, one.bits, two.bits) FROM one JOIN two USING (id) ORDER BY id"
    );
    let expected = query(ctx, &whole).await;
    assert!(expected.num_rows() > 50);
    assert_eq!(query(ctx, &merged).await.columns(), expected.columns(), "{merged}");
    query(ctx, "SET gbdt.split = 'columns'").await;
    assert_eq!(query(ctx, &whole).await.columns(), expected.columns(), "{whole}");
    query(ctx, "RESET gbdt.split").await;
}

#[tokio::test]
async fn merged_bits_give_the_predictions_of_the_whole_row() {
    let ctx = session();
    load(&ctx, &rows(2_500, 3), 2).await;
    for (label, options) in TASKS {
        train(&ctx, label, FEATURES, &format!("num_iterations: 4, {options}"), "d").await;
        let forms = if label == "kind" { &["_raw", "_class", "_proba"][..] } else { &["_raw", ""] };
        for form in forms {
            assert_all_ways_agree(&ctx, ["a, few", "level, c, b"], form).await;
        }
    }
}

#[tokio::test]
async fn imported_models_can_be_split_unless_their_leaves_are_linear() {
    let ctx = session();
    for (model, form) in [
        ("lightgbm-4.7.0-values.txt", "_proba"),
        ("lightgbm-3.3.5-continued.txt", ""),
        ("xgboost-3.4.1-stopped.ubj", ""),
        ("xgboost-1.7.6-dart.json", "_raw"),
        ("lightgbm-4.7.0-linear.txt", ""),
    ] {
        let rows = model.rsplit_once('.').unwrap().0;
        let numbered = format!("SELECT row_number() OVER () AS id, * FROM 'tests/imported/{rows}.parquet'");
        query(&ctx, &format!("CREATE OR REPLACE TABLE d AS {numbered}")).await;
        query(&ctx, &format!("CREATE OR REPLACE TABLE m AS SELECT model FROM read_gbdt('tests/imported/{model}')"))
            .await;
        if model.contains("linear") {
            let error = try_query(&ctx, "SELECT gbdt_decisions((SELECT model FROM m), d.*) FROM d").await.unwrap_err();
            assert!(error.to_string().contains("linear leaves"), "{error}");
            continue;
        }
        for form in [form, "_raw"] {
            assert_all_ways_agree(&ctx, ["gappy, city, \"wide scale\"", "sparse, size, shop, steps"], form).await;
        }
    }
}
