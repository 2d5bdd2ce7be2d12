//! Work that is shared between three devices.

use crate::target::{Target, table};

/// How many kernels `step` launches on each device.
fn launches(target: Target, setup: &str, step: &str) -> Vec<i64> {
    let kind = target.device().trim_end_matches('0');
    let read =
        format!("SELECT 'now', kernel_launches FROM gbdt_devices() WHERE device LIKE '{kind}%' ORDER BY device;");
    let output = target.run(&format!("{} {setup}; {read} {step}; {read}", table(1_200)));
    let counts: Vec<i64> = output.lines().filter_map(|line| line.strip_prefix("now,")?.parse().ok()).collect();
    assert_eq!(counts.len(), 6, "{output}");
    (0..3).map(|device| counts[3 + device] - counts[device]).collect()
}

fn train(options: &str, grouping: &str) -> String {
    let options = format!("{{num_iterations: 1, num_leaves: 4{options}}}");
    format!(
        "CREATE OR REPLACE TABLE m AS SELECT train_gbdt(amount, single, small, few, {options}) AS model FROM t {grouping}"
    )
}

pub fn every_device_takes_a_share(target: Target) {
    let scoring = "SELECT max(predict_gbdt((SELECT model FROM m), t.*)) FROM t";
    let by_rows = format!(
        "SET gbdt.split = 'rows'; SET datafusion.execution.batch_size = 200; {} {}",
        table(1_200),
        train("", "")
    );
    for (setup, step) in
        [("SELECT 1", train("", "")), ("SELECT 1", train("", "GROUP BY bit, flag")), (&by_rows, scoring.into())]
    {
        let launches = launches(target, setup, &step);
        assert!(launches.iter().all(|&count| count > 0), "{step}: {launches:?}");
    }
    let two = launches(target, "SELECT 1", &train(", num_gpu: 2", ""));
    assert!(two[0] > 0 && two[1] > 0 && two[2] == 0, "{two:?}");
    let one_batch = format!("SET datafusion.execution.target_partitions = 1; {} {}", table(1_200), train("", ""));
    let by_columns = launches(target, &one_batch, scoring);
    assert!(by_columns.iter().filter(|&&count| count > 0).count() > 1, "{by_columns:?}");
}

pub fn too_many_devices_are_refused(target: Target) {
    let second = target.device().replace(":0", ":1");
    for (options, expected) in [
        (", num_gpu: 4".into(), "num_gpu is 4, but there are 3 device(s)"),
        (format!(", device: '{second}'"), "num_gpu is 3, but there are 2 device(s)"),
        (", device: 'auto', num_gpu: 9".into(), "num_gpu is 9, but there are"),
    ] {
        let error = target.try_run(&(table(9) + &train(&options, "")), &[]).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
