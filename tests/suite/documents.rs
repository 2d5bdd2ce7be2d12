//! The SQL that the examples and the documents show must run.

use crate::session::{query, session};

/// The last statement's first value, if it is a number.
async fn run(script: &str) -> Option<f64> {
    let ctx = session();
    let scratch = tempfile::tempdir().unwrap();
    let in_scratch = |script: String, file: &str| {
        script.replace(&format!("'{file}'"), &format!("'{}/{file}'", scratch.path().display()))
    };
    let script = ["model.parquet", "model.onnx", "models"].into_iter().fold(script.into(), in_scratch);
    let mut last = None;
    for statement in script.split_terminator(";\n") {
        let result = query(&ctx, statement).await;
        let first_value = result.columns().first().filter(|column| !column.is_empty());
        last = first_value.and_then(|column| arrow::util::display::array_value_to_string(column, 0).ok()?.parse().ok());
    }
    last
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_run_and_learn() {
    let mut results = std::collections::HashMap::new();
    for path in std::fs::read_dir("sql-examples").unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_file())
    {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        results.insert(name, run(&std::fs::read_to_string(path).unwrap()).await);
    }
    // LightGBM reaches an AUC of 0.761 on the flights, and a random order an NDCG of 0.665 on the ranking.
    for (name, least) in [("flights", 0.8), ("penguins", 0.95), ("churn", 0.93), ("ranking", 0.75), ("tuning", 0.78)] {
        assert!(results[&format!("{name}.sql")] > Some(least), "{results:?}");
    }
    assert!(results["forecast.sql"].is_some_and(|share| (0.7..0.9).contains(&share)), "{results:?}");
}

async fn run_document(path: &str) {
    let text = std::fs::read_to_string(path).unwrap();
    let blocks = text.split("```sql\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let script: String = blocks.map(|block| format!("{};\n", block.trim_end().trim_end_matches(';'))).collect();
    assert!(!script.is_empty(), "{path}");
    run(&script).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sql_in_the_documents_runs() {
    for path in ["README.md", "docs/sql.md", "docs/training.md", "docs/split-columns.md", "docs/migrating.md"] {
        run_document(path).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sql_in_the_page_on_exporting_runs() {
    run_document("docs/exporting.md").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sql_in_the_reference_pages_runs() {
    for path in ["docs/functions.md", "docs/statements.md", "docs/explaining.md", "docs/importing.md"] {
        run_document(path).await;
    }
}
