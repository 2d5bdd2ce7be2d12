//! Three worker processes must give what one process does.

use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_gbdt::Cluster;

use crate::session::{query, session, text, try_query};
use crate::shell::run;
use crate::worker::Worker;

const ROWS: usize = 12_000;
const FEATURES: &str = "single, twice, small, long, few, many";
const BINNED: &str = "] binned ";
const TEAM_ENDED: &str = "took part in ";

struct Setup {
    workers: [Worker; 3],
    local: SessionContext,
    remote: SessionContext,
    directory: tempfile::TempDir,
}

impl Setup {
    /// `t` has repeated rows, some of which differ in NULL against NaN or in the sign of zero, and unlabelled ones.
    async fn new(cluster: Cluster) -> Self {
        let (workers, directory) = ([(); 3].map(|()| Worker::start(|it| it)), tempfile::tempdir().unwrap());
        let (local, remote, path) = (session(), session(), directory.path().join("t.parquet"));
        let rows = format!(
            "WITH r AS (SELECT value AS id, value % 9000 AS n, value * 7919 % 9000 % 1009 AS a FROM range({ROWS})),
             s AS (SELECT *, n * n % 997 AS b, n * 31 % 300 AS c, a / 100.0 + n * n % 997 % 7 + n * 31 % 300 % 5 AS y FROM r)
             SELECT id, nullif(y, 9) AS amount, y > 10 AS flag, 'class ' || (CAST(y / 3 AS INT) % 3) AS kind,
                    0.25 + b % 9 AS w, CAST(nullif(a % 400, 3) AS FLOAT) AS single,
                    CASE WHEN a % 13 = 0 THEN (CASE WHEN id < 9000 THEN 'NaN'::DOUBLE END)
                         WHEN a % 13 = 1 THEN (CASE WHEN id < 9000 THEN '-0'::DOUBLE ELSE 0 END) ELSE a / -7.0 END AS twice,
                    CAST(b AS INT) AS small, CAST(n % 601 AS DECIMAL(30, 4)) AS long, 'few ' || (b % 7) AS few,
                    nullif('many ' || c, 'many 8') AS many, sin(id) AS u, cos(id) AS v, tan(id) AS x
             FROM s"
        );
        let path = path.display();
        query(&local, &format!("COPY ({rows}) TO '{path}' OPTIONS ('format.max_row_group_size' '1000')")).await;
        for ctx in [&local, &remote] {
            query(ctx, &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}'")).await;
        }
        cluster.connect(&remote, workers.iter().map(|worker| &worker.url)).await.unwrap();
        query(&remote, "SET distributed.file_scan_config_bytes_per_partition = 1000").await;
        Self { workers, local, remote, directory }
    }

    async fn assert_same(&self, sql: &str) {
        let (expected, actual) = (query(&self.local, sql).await, query(&self.remote, sql).await);
        assert_eq!(actual.columns(), expected.columns(), "{sql}");
    }

    async fn assert_same_model(&self, label: &str, options: &str, clauses: &str) {
        self.assert_same(&format!("SELECT gbdt_id(train_gbdt({label}, {FEATURES}, {{{options}}})) FROM t {clauses}"))
            .await;
    }

    fn counts(&self, start: &str) -> [usize; 3] {
        self.workers.each_ref().map(|worker| worker.lines(start).len())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_trains_the_model_of_one_process() {
    let setup = Setup::new(Cluster::default()).await;
    setup.assert_same("SELECT gbdt_id(train_gbdt(flag, u, few, {num_iterations: 2})) FROM t").await;
    let rows = |worker: &Worker, job: usize| -> usize {
        worker.lines(BINNED)[job].split(' ').next().unwrap().parse().unwrap()
    };
    let shares = setup.workers.each_ref().map(|worker| rows(worker, 0));
    assert!(shares.iter().sum::<usize>() == ROWS && shares.iter().all(|&rows| rows > ROWS / 4), "{shares:?}");

    // Features with few values share out evenly too, as long as the labels differ.
    setup.assert_same("SELECT gbdt_id(train_gbdt(u, flag, {num_iterations: 1})) FROM t").await;
    let shares = setup.workers.each_ref().map(|worker| rows(worker, 1));
    assert!(shares.iter().all(|&rows| rows > ROWS / 4), "{shares:?}");

    let earlier = "(SELECT train_gbdt(flag, few, {num_iterations: 2}) FROM t)";
    for (label, options) in [
        ("amount", "num_leaves: 90, min_data_in_leaf: 3, max_bin: 900, precision: 'wide', bagging_fraction: 0.6"),
        ("amount", "weight: w, init_score: w / 3, monotone_constraints: {single: 1}, max_depth: 4, extra_trees: true"),
        ("amount", "objective: 'quantile', alpha: 0.2, weight: w - 0.25, bagging_fraction: 0.7"),
        ("amount - 9", "objective: 'l1', validation_fraction: 0.2"),
        ("amount", "objective: 'tweedie', metric: 'mae'"),
        ("flag", "is_unbalance: true, categorical: ['small'], validation: id % 5 = 0, metric: 'auc'"),
        ("flag", "weight: w, validation_fraction: 0.3, metric: 'average_precision'"),
        ("flag", &format!("init_model: {earlier}, feature_fraction: 0.6")),
        ("kind", "num_leaves: 6, class_weight: 'balanced', early_stopping_rounds: 1"),
        ("small % 5", "num_leaves: 4, objective: 'multiclassova'"),
        ("small % 4", "query_id: id / 35, weight: w, validation_fraction: 0.3"),
    ] {
        setup.assert_same_model(label, &format!("num_iterations: 2, {options}"), "").await;
    }
    setup
        .assert_same("SELECT gbdt_cv(flag, single, few, {folds: 2, num_iterations: 2, num_leaves: [2, 4]}) FROM t")
        .await;
    let both = "SELECT count(*), gbdt_id(train_gbdt(flag, v, {num_iterations: 1}) FILTER (WHERE id % 2 = 0)), max(w), \
                gbdt_id(train_gbdt(amount, u, {num_iterations: 1})) FROM t";
    let before = setup.counts(BINNED);
    setup.assert_same(both).await;
    assert_eq!(setup.counts(BINNED), before.map(|count| count + 2));
    // Bin edges and the training metric come from samples.
    let large = "SELECT gbdt_id(train_gbdt(value % 7 + value / 1e5, value % 1000, value / 3, \
                 {num_iterations: 1, num_leaves: 4, metric: 'mae'})) FROM range(210000)";
    setup.assert_same(large).await;
    assert_eq!(setup.counts(BINNED), before.map(|count| count + 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_may_have_few_rows_or_none() {
    let setup = Setup::new(Cluster::default()).await;
    for (label, options, rows) in [
        ("amount", "num_iterations: 2", "id < 0"),
        ("amount", "num_iterations: 2", "amount IS NULL"),
        ("amount", "num_iterations: 2", "id = 4 OR amount IS NULL"),
        ("kind", "num_iterations: 2, min_data_in_leaf: 1", "id < 3"),
        ("amount", "num_iterations: 2, objective: 'l1', validation: id > 1, min_data_in_leaf: 1", "id < 900"),
        ("flag", "num_iterations: 2, validation: id < 2, bagging_fraction: 0.1", "id < 900"),
        ("small % 3", "num_iterations: 2, query_id: id / 500, validation_fraction: 0.4", "id < 1500"),
        ("flag", "learning_rate: 1, num_leaves: 2", "id < 30"),
    ] {
        setup.assert_same_model(label, options, &format!("WHERE {rows}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_and_scoring_spread_over_the_workers() {
    let setup = Setup::new(Cluster::default()).await;
    let per_group =
        "SELECT id % 20 AS key, train_gbdt(amount, single, few, {num_iterations: 2}) AS model, count(*) FROM t";
    setup.assert_same(&format!("CREATE TABLE g AS {per_group} GROUP BY key")).await;
    let groups = setup.counts(BINNED);
    assert!(groups.iter().sum::<usize>() == 20 && !groups.contains(&0), "{groups:?}");
    setup.assert_same("SELECT id, predict_gbdt(model, t.*) FROM t JOIN g ON id % 20 = key ORDER BY id").await;
    setup.assert_same("CREATE TABLE b AS SELECT key, arrow_cast(model['bytes'], 'Binary') AS model FROM g").await;
    setup.assert_same("SELECT id, predict_gbdt(model, t.*) FROM t JOIN b ON id % 20 = key ORDER BY id").await;
    setup.assert_same_model("flag", "num_iterations: 1", "GROUP BY ROLLUP (flag) ORDER BY flag").await;

    setup
        .assert_same("CREATE MODEL m OPTIONS (label = 'flag', num_iterations = 3) AS SELECT flag, u, few FROM t")
        .await;
    setup.assert_same("SELECT id, predict_gbdt('m', t.*), gbdt_shap('m', t.*) FROM t ORDER BY id").await;
    setup.assert_same("SELECT few, roc_auc(flag, predict_gbdt('m', t.*)) FROM t GROUP BY few ORDER BY few").await;
    setup.assert_same("SELECT gbdt_partial_dependence('m', 'few', t.*) FROM t").await;
    assert_eq!(setup.counts("received model "), [1; 3]);
    let fresh = "(SELECT train_gbdt(amount, u, small, {num_iterations: 2}) FROM t)";
    setup.assert_same(&format!("SELECT max(predict_gbdt({fresh}, t.*)) FROM t WHERE w > (SELECT min(w) FROM t)")).await;
    assert_eq!(setup.counts("received model "), [2; 3]);
    for sql in [
        &format!("SELECT * FROM gbdt_importance({fresh})"),
        "SELECT count(predict_gbdt((SELECT model FROM g WHERE key < 0), t.*)) FROM t",
        "SELECT max(predict_gbdt(CASE WHEN flag THEN 'm' END, t.*)) FROM t",
        "SELECT count(*) FROM t, gbdt_devices() d WHERE d.device = 'cpu'",
    ] {
        setup.assert_same(sql).await;
    }
    let shown = query(&setup.remote, &format!("EXPLAIN SELECT * FROM {fresh}")).await;
    assert!(arrow::util::pretty::pretty_format_batches(&[shown]).unwrap().to_string().contains("SpreadExec"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_on_a_worker_is_the_querys_error() {
    let setup = Setup::new(Cluster::default()).await;
    for (sql, cause) in [
        ("SELECT train_gbdt(flag, u, {weight: id - 1}) FROM t", "negative weight -1"),
        ("SELECT train_gbdt(flag, u, nullif('NA', few), coalesce(CAST(single AS VARCHAR), 'NA')) FROM t", "misread"),
        ("SELECT train_gbdt(flag, u, {device: 'cuda:99'}) FROM t", "cuda"),
        ("SELECT (SELECT id FROM t)", "more than one row"),
    ] {
        let error = try_query(&setup.remote, sql).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    query(&setup.remote, "CREATE MODEL m AS SELECT train_gbdt(flag, u, {num_iterations: 1}) FROM t").await;
    query(&setup.remote, "SET gbdt.device = 'cuda:99'").await;
    let error = try_query(&setup.remote, "SELECT max(predict_gbdt('m', u)) FROM t").await.unwrap_err().to_string();
    assert!(error.contains("failed on worker http://127.0.0.1") && error.contains("cuda"), "{error}");
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_lost_worker_is_named_and_the_others_go_on() {
    for (signal, lost) in [("-KILL", 0), ("-STOP", 2)] {
        let setup = Setup::new(Cluster::default().with_timeout(Duration::from_secs(8))).await;
        let remote = setup.remote.clone();
        let endless = "SELECT train_gbdt(flag, u, v, {num_iterations: 100000}) FROM t";
        let training = tokio::spawn(async move { try_query(&remote, endless).await });
        setup.workers.iter().for_each(|worker| drop(worker.await_lines(BINNED, 1)));
        let kill = format!("kill {signal} {}", setup.workers[lost].process.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let error = training.await.unwrap().unwrap_err().to_string();
        assert!(error.contains(&setup.workers[lost].url), "{error}");
        for other in (0..3).filter(|&other| other != lost) {
            setup.workers[other].await_lines(TEAM_ENDED, 1);
        }
        setup.assert_same_model("flag", "num_iterations: 1", "").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shell_needs_the_workers_token() {
    let setup = Setup::new(Cluster::default()).await;
    let guarded = Worker::start(|command| command.env("GBDT_TOKEN", "sécret"));
    let table = setup.directory.path().join("t.parquet");
    let sql = format!("SELECT gbdt_id(train_gbdt(flag, u, {{num_iterations: 1}})) AS id FROM '{}'", table.display());
    let shell =
        |more: &[&str]| run(&[&["-q", "--format", "raw", "-c", &sql, "--workers", &guarded.url], more].concat());
    assert_eq!(shell(&["--token", "sécret"]).stdout.trim(), text(&setup.local, &sql).await);
    assert!(!guarded.lines(BINNED).is_empty());
    for refused in [shell(&[]), shell(&["--token", "secret"])] {
        assert_eq!(refused.status, Some(1));
        assert!(
            refused.stderr.contains(&format!("{}: the token is missing or wrong", guarded.url)),
            "{}",
            refused.stderr
        );
    }
    assert!(run(&["--worker", "0.0.0.0:0", "--token", ""]).stderr.contains("so it needs a token"));
    let url = guarded.url.clone();
    drop(guarded);
    let alone = run(&["--workers", &url, "-c", "SELECT 1"]).stderr;
    assert!(alone.contains("no worker answers") && alone.contains(&url), "{alone}");
}
