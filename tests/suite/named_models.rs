//! The model store and the statements, where SQL alone cannot show what happens.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::scalar::ScalarValue;
use datafusion_gbdt::{Model, allow_file_access, register_all, sql, sql_with_options};
use futures::TryStreamExt;

use crate::session::{numbers, query, session, session_with, text, try_query};

/// A statement that stores a model which predicts `value`.
fn create(name: &str, value: usize) -> String {
    format!(
        "CREATE OR REPLACE MODEL \"{name}\" OPTIONS (label = 'y', objective = 'regression', num_iterations = 1)
         AS SELECT 0 AS x, {value} AS y"
    )
}

async fn session_at(directory: &Path) -> SessionContext {
    let ctx = session();
    query(&ctx, &format!("SET gbdt.model_store = '{}'", directory.display())).await;
    ctx
}

async fn failure(ctx: &SessionContext, sql: &str) -> String {
    try_query(ctx, sql).await.unwrap_err().to_string()
}

fn column(batch: &RecordBatch, name: &str) -> Vec<String> {
    (0..batch.num_rows()).map(|row| array_value_to_string(&batch[name], row).unwrap()).collect()
}

fn entries(directory: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(directory).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn only_the_host_can_turn_file_access_on() {
    let (ctx, directory) = (SessionContext::new(), tempfile::tempdir().unwrap());
    assert!(failure(&ctx, "SHOW MODELS").await.contains("register_all"));
    register_all(&ctx).unwrap();
    let set = format!("SET gbdt.model_store = '{}'", directory.path().display());
    assert!(failure(&ctx, "SET gbdt.allows_files = true").await.contains("unknown setting"));
    assert!(failure(&ctx, &set).await.contains("allow_file_access"));
    assert!(ctx.sql(&set).await.is_err());
    query(&ctx, &create("own", 1)).await;
    assert!(entries(directory.path()).is_empty());
    assert!(failure(&session(), "SELECT gbdt_id('own')").await.contains("no stored model"));

    allow_file_access(&ctx).unwrap();
    assert_eq!(numbers(&ctx, "SELECT predict_gbdt('own', 0)").await, [1.0]);
    query(&ctx, &set).await;
    query(&ctx, &create("shared", 1)).await;
    assert_eq!(entries(directory.path()), ["shared"]);
}

#[tokio::test]
async fn sessions_share_a_directory_of_versions() {
    let directory = tempfile::tempdir().unwrap();
    let (writer, reader) = (session_at(directory.path()).await, session_at(directory.path()).await);
    for value in 1..=10 {
        query(&writer, &create("b", value)).await;
        assert_eq!(numbers(&reader, "SELECT predict_gbdt('b', 0)").await, [value as f64]);
    }
    query(&writer, &create("a", 0)).await;
    let models = query(&reader, "SHOW MODELS").await;
    let expected =
        [("name", ["a", "b"]), ("version", ["1", "10"]), ("objective", ["regression"; 2]), ("error", [""; 2])];
    for (name, values) in expected.into_iter().chain([("features", ["1"; 2]), ("rows_used", ["1"; 2])]) {
        assert_eq!(column(&models, name), values);
    }
    let versions = query(&reader, "SHOW VERSIONS IN MODEL b").await;
    assert_eq!(column(&versions, "version"), (1..=10).map(|it| it.to_string()).collect::<Vec<_>>());
    let file = Model::from_bytes(&fs::read(directory.path().join("b/2.gbdt")).unwrap()).unwrap();
    assert_eq!(column(&versions, "id")[1], file.id());

    fs::write(directory.path().join("b/notes.txt"), "not ours").unwrap();
    query(&writer, "DROP MODEL b").await;
    assert_eq!(column(&query(&reader, "SHOW MODELS").await, "name"), ["a"]);
    assert_eq!(entries(&directory.path().join("b")), ["notes.txt"]);
}

#[tokio::test]
async fn a_store_that_refuses_writes_fails_before_training() {
    let directory = tempfile::tempdir().unwrap();
    // Permissions would not stop root, but a directory in the probe's place does.
    fs::create_dir(directory.path().join(".write-test")).unwrap();
    let ctx = session_at(directory.path()).await;
    let error =
        failure(&ctx, "CREATE MODEL m OPTIONS (label = 'y') AS SELECT value, 1 / value AS y FROM range(2)").await;
    assert!(error.contains("cannot write in 'file://"), "{error}");
}

#[tokio::test]
async fn no_name_reaches_outside_the_store() {
    let parent = tempfile::tempdir().unwrap();
    let store = parent.path().join("store");
    let ctx = session_at(&store).await;
    let (absolute, longest) = (format!("{}/x", parent.path().display()), "x".repeat(240));
    let names = [
        "..", ".", "../x", "a/b", "a\\b", "%2e%2e", "x", "X", "é", "e\u{301}", "模型", "1.gbdt#1", &absolute, &longest,
    ];
    for (value, name) in names.into_iter().enumerate() {
        query(&ctx, &create(name, value)).await;
    }
    assert_eq!(entries(parent.path()), ["store"]);
    assert_eq!(entries(&store).len(), names.len());
    assert!(entries(&store).iter().all(|directory| entries(&store.join(directory)) == ["1.gbdt"]));
    for (value, name) in names.into_iter().enumerate() {
        assert_eq!(numbers(&ctx, &format!("SELECT predict_gbdt('{name}', 0)")).await, [value as f64], "{name}");
    }
    let mut sorted = names;
    sorted.sort();
    assert_eq!(column(&query(&ctx, "SHOW MODELS").await, "name"), sorted);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_writers_lose_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let write = |value| {
        let path = directory.path().to_owned();
        tokio::spawn(async move {
            let ctx = session_at(&path).await;
            query(&ctx, &create("replaced", value)).await;
            try_query(&ctx, &create("first", value).replace("OR REPLACE", "")).await.is_ok().then_some(value as f64)
        })
    };
    let winners = futures::future::try_join_all((0..12).map(write)).await.unwrap();
    let ctx = session_at(directory.path()).await;
    assert_eq!(numbers(&ctx, "SELECT predict_gbdt('first', 0)").await, Vec::from_iter(winners.into_iter().flatten()));
    let all = "SELECT predict_gbdt('replaced@' || value, 0) AS p FROM generate_series(1, 12) ORDER BY p";
    assert_eq!(numbers(&ctx, all).await, Vec::from_iter((0..12).map(f64::from)));
}

#[tokio::test]
async fn a_damaged_or_half_written_file_hides_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let ctx = session_at(directory.path()).await;
    for (name, value) in [("hurt", 1), ("hurt", 2), ("sound", 3)] {
        query(&ctx, &create(name, value)).await;
    }
    let path = directory.path().join("hurt/2.gbdt");
    let half = fs::read(&path).unwrap()[..50].to_vec();
    fs::write(path, &half).unwrap();
    // What a writer leaves if it is killed.
    fs::write(directory.path().join("sound/2.gbdt#1"), &half).unwrap();

    let error = failure(&ctx, "SELECT gbdt_id('hurt')").await;
    assert!(error.contains("cannot open model 'hurt@2'") && error.contains("corrupt"), "{error}");
    let models = query(&ctx, "SHOW MODELS").await;
    assert_eq!(column(&models, "version"), ["2", "1"]);
    assert_eq!(column(&models, "error").iter().map(|it| it.contains("corrupt")).collect::<Vec<_>>(), [true, false]);
    let both = "SELECT predict_gbdt(column1, 0) FROM (VALUES ('hurt@1'), ('sound'))";
    assert_eq!(numbers(&ctx, both).await, [1.0, 3.0]);
    query(&ctx, &create("hurt", 4)).await;
    query(&ctx, &create("sound", 5)).await;
    assert_eq!(numbers(&ctx, "SELECT predict_gbdt('hurt@3', 0) * predict_gbdt('sound@2', 0)").await, [20.0]);
}

/// The runtime has one thread. A query that went back to the store for a batch would find the model changed or gone.
#[tokio::test(flavor = "current_thread")]
async fn a_query_keeps_the_version_that_it_first_saw() {
    let directory = tempfile::tempdir().unwrap();
    for location in ["", "memory://bucket/models", directory.path().to_str().unwrap()] {
        let ctx = session_with(SessionConfig::new().with_target_partitions(1).with_batch_size(10));
        ctx.register_object_store(
            ObjectStoreUrl::parse("memory://bucket").unwrap().as_ref(),
            Arc::new(InMemory::new()),
        );
        query(&ctx, &format!("SET gbdt.model_store = '{location}'")).await;
        for name in ["'m0'", "'m' || (value / 99)", "'m0@' || (1 + value / 99)"] {
            query(&ctx, &create("m0", 1)).await;
            let scores = sql(&ctx, &format!("SELECT predict_gbdt({name}, value) FROM range(30)")).await.unwrap();
            let mut batches = scores.execute_stream().await.unwrap();
            for change in [&create("m0", 2), "DROP MODEL m0", "SHOW MODELS"] {
                let batch = batches.try_next().await.unwrap().unwrap();
                assert_eq!(batch.column(0).as_primitive::<Float64Type>().values(), &[1.0; 10], "{location} {name}");
                query(&ctx, change).await;
            }
        }
    }
}

#[tokio::test]
async fn plans_and_column_names_do_not_print_a_model() -> datafusion::error::Result<()> {
    let ctx = session();
    let trained = query(&ctx, "SELECT train_gbdt(value, value, {num_iterations: 1}) FROM range(9)").await;
    let bytes = Model::from_column(trained.column(0), 0)?.unwrap().as_bytes().to_vec();
    query(
        &ctx,
        "CREATE MODEL m OPTIONS (label = 'value', num_iterations = 1) AS SELECT value, value AS x FROM range(9)",
    )
    .await;
    for model in ["m".into(), ScalarValue::Binary(Some(bytes)), ScalarValue::try_from_array(trained.column(0), 0)?] {
        let frame = ctx.sql("SELECT predict_gbdt($1, value) FROM range(9)").await?.with_param_values(vec![model])?;
        assert_eq!(frame.clone().collect().await?[0].schema().field(0).name(), "predict_gbdt($1,range().value)");
        let plans = column(&frame.explain(false, false)?.collect().await?[0], "plan").concat();
        // The bytes that start every model, as DataFusion would spell them.
        assert!(plans.contains("predict_gbdt") && !plans.contains("444647") && !plans.contains("68,70,71"), "{plans}");
    }
    Ok(())
}

#[tokio::test]
async fn restrictions_cover_the_statements_about_models() {
    let ctx = session();
    query(&ctx, &create("m", 1)).await;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    for statement in [&create("m", 2), "DROP MODEL m", "CREATE TABLE t(x INT)", "RESET gbdt.model_store"] {
        let error = sql_with_options(&ctx, statement, read_only).await.unwrap_err().to_string();
        assert!(error.contains("not supported"), "{error}");
    }
    assert_eq!(sql_with_options(&ctx, "SHOW MODELS", read_only).await.unwrap().count().await.unwrap(), 1);
    assert_eq!(text(&ctx, "SELECT predict_gbdt('m', 0)").await, "1.0");
}

#[tokio::test]
async fn datafusion_alone_refuses_the_extra_syntax() {
    let ctx = session();
    query(&ctx, "CREATE TABLE t AS SELECT 1 AS y, 2 AS a, 3 AS b").await;
    for features in ["* EXCEPT (a)", "* EXCLUDE (a)", "t.* EXCEPT (a)", "t.* EXCLUDE a", "*, seed => 1"] {
        let statement = format!("SELECT train_gbdt(y, {features}) FROM t");
        assert!(ctx.sql(&statement).await.is_err(), "{features}");
        assert!(sql(&ctx, &statement).await.is_ok(), "{features}");
    }
}

#[cfg(feature = "shell")]
#[tokio::test]
async fn a_killed_writer_leaves_the_old_model_or_the_new() {
    let directory = tempfile::tempdir().unwrap();
    let ctx = session_at(directory.path()).await;
    query(&ctx, &create("m", 1)).await;
    let replacements = format!("{}; {};", create("m", 2), create("m", 1)).repeat(200);
    let script = format!("SET gbdt.model_store = '{}'; {replacements}", directory.path().display());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let before = entries(&directory.path().join("m")).len();
        let mut writer =
            std::process::Command::new(env!("CARGO_BIN_EXE_gbdt-sql")).args(["-q", "-c", &script]).spawn().unwrap();
        // A new entry is most often a file that is still being written.
        while entries(&directory.path().join("m")).len() == before && writer.try_wait().unwrap().is_none() {}
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..300)));
        writer.kill().unwrap();
        assert!(!writer.wait().unwrap().success());
        let value = numbers(&ctx, "SELECT predict_gbdt('m', {x: 0})").await[0];
        assert!(value == 1.0 || value == 2.0, "{value}");
    }
}
