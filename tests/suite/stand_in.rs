//! A CUDA driver that fails under a host program.

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;

use crate::stand_in_driver::STAND_IN;

/// Each allocation and launch fails in turn. The driver is chosen when a process starts, so the test starts one.
#[test]
#[ignore = "needs g++"]
fn a_failed_call_fails_only_its_query() {
    const COUNTDOWN: &str = "STAND_IN_COUNTDOWN";
    let Ok(countdown) = std::env::var(COUNTDOWN) else {
        let (scratch, mut child) =
            (tempfile::tempdir().unwrap(), std::process::Command::new(std::env::current_exe().unwrap()));
        child.args(["--ignored", "--exact", "stand_in::a_failed_call_fails_only_its_query"]);
        let output =
            child.env("LD_LIBRARY_PATH", &*STAND_IN).env(COUNTDOWN, scratch.path().join("n")).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    };
    let (runtime, ctx) = (tokio::runtime::Runtime::new().unwrap(), SessionContext::new());
    datafusion_gbdt::register_all(&ctx).unwrap();
    let run = |sql: &str| {
        let batches = runtime.block_on(async { ctx.sql(sql).await?.collect().await });
        batches.map(|batches| pretty_format_batches(&batches).unwrap().to_string()).map_err(|error| error.to_string())
    };
    let columns = "value % 17 * 0.5 AS amount, nullif(value % 40, 3) AS x, 'kind ' || (value % 7) AS few";
    run(&format!("CREATE TABLE t AS SELECT {columns} FROM range(300)")).unwrap();
    let model = "train_gbdt(amount, x, few, {num_iterations: 1, num_leaves: 3, objective: 'l1'})";
    let job = format!("SELECT max(predict_gbdt((SELECT {model} FROM t), t.*)) AS p FROM t");
    let expected = run(&job);
    run("SET gbdt.device = 'cuda'").unwrap();
    // Opens the device, since one that fails its self-test is given up for good.
    run("SELECT * FROM gbdt_devices()").unwrap();
    let mut failures = 0;
    for successes in 0.. {
        std::fs::write(&countdown, successes.to_string()).unwrap();
        let outcome = run(&job);
        let has_struck = std::fs::remove_file(&countdown).is_err();
        match outcome {
            Err(error) => assert!(has_struck && !error.contains("Internal"), "{error}"),
            right => assert_eq!(right, expected, "call {successes}"),
        }
        if !has_struck {
            break;
        }
        failures += 1;
    }
    assert_eq!(run(&job), expected);
    assert!(failures > 20, "{failures}");
}
