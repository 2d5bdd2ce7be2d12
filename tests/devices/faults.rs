//! Devices that are absent, full or wrong.

use crate::target::{Target, table};

const TRAIN: &str = "SELECT gbdt_id(train_gbdt(amount, single, few, {num_iterations: 1, num_leaves: 3})) FROM t";

pub fn a_job_over_the_limit_says_what_it_needs(target: Target) {
    let attempt = |limit: u64| {
        target.try_run(&format!("SET gbdt.device_memory_limit = '{limit}'; {} {TRAIN}", table(50_000)), &[])
    };
    let error = attempt(600_000).unwrap_err();
    let needed = error.split_once("the job needs ").and_then(|(_, rest)| rest.split_once(" bytes")).expect(&error).0;
    assert!(
        error.contains("gbdt.device_memory_limit allows 600000 bytes") && error.contains("Use device 'cpu'"),
        "{error}"
    );
    assert_eq!(attempt(needed.parse().unwrap()), Ok(Target::Cpu.run(&(table(50_000) + TRAIN))));
}

pub fn an_absent_ordinal_is_named(target: Target) {
    let absent = target.device().replace(":0", ":99");
    let error = target.try_run(&format!("SET gbdt.device = '{absent}'; {} {TRAIN}", table(9)), &[]).unwrap_err();
    assert!(error.contains(&format!("device '{absent}' is not available: the last one is")), "{error}");
}

pub fn auto_leaves_a_full_device_and_comes_back(target: Target) {
    let features: Vec<_> = (2..22).map(|divisor| format!("value % {divisor}")).collect();
    let large = |device: &str| {
        let options = format!("{{num_iterations: 1, num_leaves: 2, device: '{device}'}}");
        format!("SELECT gbdt_id(train_gbdt(value % 5, {}, {options})) AS id FROM range(250000);", features.join(", "))
    };
    let then_small = table(500) + TRAIN;
    let nearly_full = [("STAND_IN_FREE_BYTES", "3000000")];
    let error = target.try_run(&large("cuda"), &nearly_full).unwrap_err();
    assert!(error.contains("the job needs") && error.contains("the device has less free"), "{error}");
    assert_eq!(
        target.try_run(&(large("auto") + &then_small), &nearly_full),
        Ok(Target::Cpu.run(&(large("cpu") + &then_small)))
    );
    let large = large("auto").replace(';', "");
    let middling = large.replace("250000", "60000");
    let steps = [&then_small, &middling, &large, &middling, &then_small].map(String::as_str);
    let launches = target.costs("SET gbdt.device = 'auto';", &steps, ["kernel_launches"]);
    let moved = Vec::from_iter(launches.iter().map(|&[launches]| launches > 0));
    assert_eq!(moved, [false, false, true, true, false], "a middling job moves once a large one has opened the GPU");
}

pub fn a_device_that_computes_wrongly_is_refused(target: Target) {
    let error = target.try_run(&(table(9) + TRAIN), &[("STAND_IN_FAULTY", "1")]).unwrap_err();
    assert!(error.contains("device 'cuda:0' is not available: it failed its self-test"), "{error}");
}

pub fn no_platform_is_an_error_and_a_row(target: Target) {
    let empty = tempfile::tempdir().unwrap();
    let run = |sql: &str| target.try_run(sql, &[("OCL_ICD_VENDORS", empty.path().to_str().unwrap())]);
    let error = run(&(table(9) + TRAIN)).unwrap_err();
    assert!(error.contains("device 'opencl:0' is not available: no OpenCL platform"), "{error}");
    let listed = run("SELECT status FROM gbdt_devices() WHERE device = 'opencl'").unwrap();
    assert!(listed.contains("unavailable: no OpenCL platform"), "{listed}");
}
