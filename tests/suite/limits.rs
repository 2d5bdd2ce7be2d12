//! What a host can cap, and input that is far beyond the usual.

use std::fmt::Write;

use datafusion_gbdt::Limits;

use crate::session::{numbers, query, session, text, try_query};

/// The caps last as long as their process, so the test starts one of its own.
#[tokio::test]
async fn sql_cannot_raise_the_hosts_caps() {
    const IS_CHILD: &str = "GBDT_TEST_CAPS";
    if std::env::var_os(IS_CHILD).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            child.args(["--exact", "limits::sql_cannot_raise_the_hosts_caps"]).env(IS_CHILD, "1").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    Limits::default().with_threads(1).with_memory(8 << 20).with_gpus(0).apply().unwrap();
    assert!(Limits::default().apply().unwrap_err().to_string().contains("already fixed"));
    let ctx = session();
    query(&ctx, "SET datafusion.runtime.memory_limit = '10G'").await;
    let train = |options: &str, window: &str, rows: usize| {
        let model = format!("train_gbdt(value % 7, value, {{num_iterations: 1, {options}}}) {window}");
        format!("SELECT gbdt_id({model}) FROM range({rows}) LIMIT 1")
    };
    for (sql, cause) in [
        (train("seed: 1", "", 2_000_000), "The host program allows 8388608 bytes"),
        (train("num_leaves: 20000, max_bin: 20000", "", 20_000), "The host program allows 8388608 bytes"),
        (train("num_leaves: 20000, max_bin: 20000", "OVER ()", 20_000), "The host program allows 8388608 bytes"),
        (train("device: 'cuda'", "", 100), "the host program allows no GPU"),
        (train("device: 'opencl'", "OVER ()", 100), "the host program allows no GPU"),
    ] {
        let error = try_query(&ctx, &sql).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(text(&ctx, &train("num_threads: 64", "", 50_000)).await.len(), 64);
    if cfg!(target_os = "linux") {
        let names = std::fs::read_dir("/proc/self/task").unwrap();
        let names: Vec<_> =
            names.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect();
        assert!(names.contains(&"gbdt-0\n".into()) && !names.contains(&"gbdt-1\n".into()), "{names:?}");
    }
}

#[tokio::test]
async fn too_many_features_are_refused_at_planning() {
    let sql = "SELECT train_gbdt(value, arrow_cast(NULL, 'FixedSizeList(1048577, Float32)')) FROM range(0)";
    let error = try_query(&session(), sql).await.unwrap_err().to_string();
    assert!(error.contains("at most 1048576 features, and this has 1048577"), "{error}");
}

/// A LightGBM file of one tree, in which `x` up to `n + 0.5` gives `n`.
fn staircase(depth: usize) -> String {
    let mut file = "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\nmax_feature_idx=0\n\
                    objective=regression\nfeature_names=x\nfeature_infos=[0:1]\n\nTree=0\nnum_cat=0\n"
        .to_owned();
    let mut list = |name: &str, length: usize, item: &dyn Fn(usize) -> String| {
        writeln!(file, "{name}={}", (0..length).map(item).collect::<Vec<_>>().join(" ")).unwrap();
    };
    list("num_leaves", 1, &|_| (depth + 1).to_string());
    for (name, value) in [("split_feature", "0"), ("split_gain", "1"), ("decision_type", "2"), ("internal_value", "0")]
    {
        list(name, depth, &|_| value.into());
    }
    list("threshold", depth, &|node| format!("{node}.5"));
    list("left_child", depth, &|node| format!("-{}", node + 1));
    list("right_child", depth, &|node| {
        if node + 1 == depth { format!("-{}", depth + 1) } else { (node + 1).to_string() }
    });
    list("leaf_value", depth + 1, &|leaf| leaf.to_string());
    for name in ["leaf_weight", "leaf_count"] {
        list(name, depth + 1, &|_| "1".into());
    }
    file + "shrinkage=1\n\nend of trees\n"
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tree_ten_thousand_deep_overflows_no_stack() {
    let ctx = session();
    let work = async move {
        query(&ctx, &format!("CREATE MODEL m AS SELECT import_gbdt('{}')", staircase(10_000))).await;
        let rows = "(VALUES (0.0), (7777.0), (20000.0)) t(x)";
        assert_eq!(numbers(&ctx, &format!("SELECT predict_gbdt('m', x) FROM {rows}")).await, [0.0, 7777.0, 10_000.0]);
        let shap = "SELECT sum(s.contribution) FROM (SELECT unnest(gbdt_shap('m', {x: 7777.0})) AS s)";
        assert!((numbers(&ctx, shap).await[0] - 7777.0).abs() < 1e-6);
        assert_eq!(numbers(&ctx, "SELECT count(*) FROM gbdt_trees('m')").await, [20_001.0]);
        for call in ["gbdt_report('m')", "export_gbdt('m', 'lightgbm')", "export_gbdt('m', 'onnx')"] {
            assert_eq!(numbers(&ctx, &format!("SELECT count({call})")).await, [1.0]);
        }
        // These formats may refuse it, as long as they come back.
        for format in ["sql", "xgboost"] {
            _ = try_query(&ctx, &format!("SELECT length(export_gbdt('m', '{format}'))")).await;
        }
    };
    tokio::spawn(work).await.unwrap();
}
