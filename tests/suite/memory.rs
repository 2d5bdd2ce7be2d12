//! Training under a memory limit.

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::session::{session, text, try_query};
use crate::tables::{FEATURES, load, rows};

/// Takes 26 MB as it is and 3.2 MB for each copy of its bins. The learner needs 2.4 MB besides.
fn wide_training(options: &str) -> String {
    let features: Vec<_> = (1..=32).map(|step| format!("CAST(value % {} AS DOUBLE) AS x{step}", 17 + step)).collect();
    format!(
        "SELECT gbdt_id(train_gbdt(sin(x1) + x2 * x32 / 99, *, {{num_iterations: 3, num_leaves: 8, num_threads: 2, {options}}}))
         FROM (SELECT {} FROM range(100000))",
        features.join(", ")
    )
}

pub fn limited(kilobytes: usize, disks: DiskManagerBuilder) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(kilobytes * 1_000, 1.0).with_disk_manager_builder(disks);
    let config = SessionConfig::new().with_target_partitions(2);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    datafusion_gbdt::register_all(&ctx).unwrap();
    ctx
}

pub async fn assert_nothing_is_left(ctx: &SessionContext) {
    let runtime = ctx.runtime_env();
    crate::embedding::until(|| runtime.memory_pool.reserved() == 0 && runtime.disk_manager.used_disk_space() == 0)
        .await;
    for directory in runtime.disk_manager.temp_dir_paths() {
        crate::embedding::until(|| directory.read_dir().unwrap().count() == 0).await;
    }
}

#[tokio::test]
async fn rows_beyond_the_limit_give_the_same_model() {
    for options in ["max_bin: 255", "bagging_fraction: 0.6"] {
        let expected = text(&session(), &wide_training(options)).await;
        // Room for both copies of the bins, and then for one.
        for kilobytes in [14_000, 8_500] {
            let ctx = limited(kilobytes, DiskManagerBuilder::default());
            assert_eq!(text(&ctx, &wide_training(options)).await, expected, "{options} in {kilobytes} kB");
            assert_nothing_is_left(&ctx).await;
        }
    }
}

#[tokio::test]
async fn every_limit_gives_the_same_model_or_a_clear_error() {
    let rows = rows(20_000, 4);
    let calls = [
        "gbdt_id(train_gbdt(y, FEATURES, {num_iterations: 2, num_leaves: 6, max_bin: 400, bagging_fraction: 0.7}))",
        "gbdt_id(train_gbdt(kind, FEATURES, {num_iterations: 2, num_leaves: 6, validation: is_test, weight: w}))",
        "gbdt_id(train_gbdt(flag, FEATURES, {num_iterations: 2, num_leaves: 6, validation_fraction: 0.2}))",
        "gbdt_cv(y, FEATURES, {num_iterations: 2, num_leaves: 6, folds: 2, validation_fraction: 0.2})",
    ];
    for call in calls {
        let sql = format!("SELECT {} FROM d", call.replace("FEATURES", FEATURES));
        let unlimited = session();
        load(&unlimited, &rows, 2).await;
        let expected = text(&unlimited, &sql).await;
        // Small steps, so that some fall where only one copy of the bins fits.
        let mut limits = std::iter::successors(Some(12_000), |kilobytes| Some(kilobytes * 19 / 20)).enumerate();
        let (successes, error) = loop {
            let (successes, kilobytes) = limits.next().unwrap();
            let ctx = limited(kilobytes, DiskManagerBuilder::default());
            load(&ctx, &rows, 2).await;
            match try_query(&ctx, &sql).await {
                Ok(found) => {
                    assert_eq!(arrow::util::display::array_value_to_string(found.column(0), 0).unwrap(), expected)
                }
                Err(error) => {
                    assert_nothing_is_left(&ctx).await;
                    break (successes, error.to_string());
                }
            }
        };
        assert!(successes > 2 && error.contains("Raise the limit"), "{call} after {successes}: {error}");
    }
}

#[tokio::test]
async fn groups_beyond_the_limit_give_the_same_models() {
    let columns: Vec<_> = (1..=20).map(|step| format!("CAST(value % {} AS DOUBLE) AS x{step}", 17 + step)).collect();
    let earlier =
        "(SELECT train_gbdt(value % 2 * 1.5, {x3: CAST(value AS DOUBLE)}, {num_iterations: 1}) FROM range(50))";
    let text_and_list =
        ", nullif('c' || repeat('é', value % 5), 'c') AS c, arrow_cast([value % 3, 1], 'FixedSizeList(2, Int64)') AS l";
    // Many groups that are spread over all batches, and a few large ones that come in runs.
    for (key, more_columns, more_options) in [
        ("value % 300", "", String::new()),
        ("value % 7", text_and_list, format!(", init_model: {earlier}")),
        ("value / 30000", "", ", validation_fraction: 0.1".into()),
    ] {
        let sql = format!(
            "SELECT array_sort(array_agg(key || ' ' || id)) FROM (
               SELECT key, gbdt_id(train_gbdt(sin(x1) + x2, *, {{num_iterations: 1, num_leaves: 4, num_threads: 1{more_options}}})) AS id
               FROM (SELECT {key} AS key, {}{more_columns} FROM range(90000)) GROUP BY key)",
            columns.join(", ")
        );
        let (expected, ctx) = (text(&session(), &sql).await, limited(11_000, DiskManagerBuilder::default()));
        assert_eq!(text(&ctx, &sql).await, expected, "{key}");
        assert_nothing_is_left(&ctx).await;
    }
}

#[tokio::test]
async fn a_limit_that_is_too_low_says_what_would_do() {
    let sql = wide_training("max_bin: 255");
    let error = try_query(&limited(3_000, DiskManagerBuilder::default()), &sql).await.unwrap_err().to_string();
    let needed: usize = error.rsplit_once("at least ").expect(&error).1.trim_end_matches('M').parse().unwrap();
    assert_eq!(text(&limited(needed * 1_200, DiskManagerBuilder::default()), &sql).await.len(), 64);
}

#[tokio::test]
async fn rows_that_cannot_be_spilled_stay_in_memory() {
    let sql = wide_training("max_bin: 255");
    let expected = text(&session(), &sql).await;
    let no_disk = || DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let full_disk = || DiskManagerBuilder::default().with_max_temp_directory_size(5_000_000);
    for (disks, cause) in [(no_disk as fn() -> _, "Raise the limit"), (full_disk, "max_temp_directory_size")] {
        assert_eq!(text(&limited(50_000, disks()), &sql).await, expected);
        let ctx = limited(14_000, disks());
        let error = try_query(&ctx, &sql).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_nothing_is_left(&ctx).await;
    }
}

#[cfg(feature = "opencl")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PoCL"]
async fn pocl_trains_on_spilled_rows() {
    let ctx = limited(5_000, DiskManagerBuilder::default());
    let expected = text(&session(), &wide_training("device: 'cpu'")).await;
    assert_eq!(text(&ctx, &wide_training("device: 'opencl'")).await, expected);
}
