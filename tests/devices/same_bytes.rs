//! A device must give the CPU's models and predictions, to the bit.

use crate::target::{FEATURES, Target, table};

/// Trains, then prints the model's id and predictions. Doubles print with all the digits that they need.
fn train_and_score(label: &str, features: &str, options: &str) -> String {
    let linked = if label == "kind" { "predict_gbdt_proba" } else { "predict_gbdt" };
    format!(
        "CREATE OR REPLACE TABLE m AS SELECT train_gbdt({label}, {features}, {{{options}}}) AS model FROM t;
         SELECT '{label}: {}', gbdt_id(model) FROM m;
         SELECT {linked}((SELECT model FROM m), t.*), predict_gbdt_raw((SELECT model FROM m), t.*)
         FROM t WHERE id < 700 ORDER BY id;",
        options.replace('\'', "''")
    )
}

fn assert_same(target: Target, sql: &str) {
    let (expected, actual) = (Target::Cpu.run(sql), target.run(sql));
    expected.lines().zip(actual.lines()).for_each(|(expected, actual)| assert_eq!(actual, expected));
    assert_eq!(actual.lines().count(), expected.lines().count());
}

/// Small enough for a simulator, yet reaches every kernel and the bins that do not fit in local memory.
pub fn every_kernel(target: Target) {
    let small = "num_iterations: 1, num_leaves: 4";
    // A many-valued feature would add a pilot run of ten large trees.
    let features = FEATURES.replace("many, ", "");
    let jobs = [
        train_and_score("flag", &features, &format!("{small}, precision: 'narrow', bagging_fraction: 0.9, weight: w")),
        train_and_score("amount", "id, few", &format!("{small}, max_bin: 9000, init_score: w, lambda_l1: 1")),
        train_and_score("amount", "single", &format!("{small}, objective: 'l1', monotone_constraints: {{single: 1}}")),
        train_and_score("small % 4", "single", &format!("{small}, query_id: id / 35")),
    ];
    assert_same(target, &(table(3_100) + &jobs.concat()));
}

pub fn objectives_and_options(target: Target) {
    let mut sql = table(6_000);
    for precision in ["narrow", "wide"] {
        for (label, options) in [
            ("amount", "num_leaves: 40, min_data_in_leaf: 3"),
            ("amount", "weight: w, init_score: w / 3, lambda_l1: 2, lambda_l2: 1, max_delta_step: 1.5, path_smooth: 9"),
            ("amount", "max_depth: 3, max_bin: 900, min_gain_to_split: 40, min_sum_hessian_in_leaf: 300"),
            ("flag", "bagging_fraction: 0.6, feature_fraction: 0.7, feature_fraction_bynode: 0.6, seed: 5"),
            ("flag", "scale_pos_weight: 3, sigmoid: 0.7, boost_from_average: false, categorical: ['small']"),
            ("flag", "is_unbalance: true, weight: w, init_score: -0.5"),
            ("kind", "num_leaves: 6, class_weight: 'balanced', bagging_fraction: 0.8"),
            ("kind", "num_leaves: 6, init_score: [w / 9, 0, -1]"),
            ("kind", "num_leaves: 6, objective: 'multiclassova', is_unbalance: true"),
        ] {
            sql +=
                &train_and_score(label, FEATURES, &format!("num_iterations: 3, precision: '{precision}', {options}"));
        }
    }
    assert_same(target, &sql);
}

pub fn further_objectives_and_constraints(target: Target) {
    let mut sql = table(3_000);
    for precision in ["narrow", "wide"] {
        for (label, options) in [
            ("amount", "objective: 'l1', num_leaves: 200, min_data_in_leaf: 1"),
            ("amount", "objective: 'quantile', alpha: 0.2, weight: w - 0.25, bagging_fraction: 0.7"),
            ("amount", "objective: 'huber', alpha: 2, extra_trees: true"),
            (
                "amount",
                "objective: 'huber', weight: w, interaction_constraints: [['single', 'few'], ['small', 'many']]",
            ),
            ("floor(amount / 6)", "objective: 'poisson', monotone_constraints: {single: 1, twice: -1, small: -1}"),
            ("amount + 1", "objective: 'gamma', weight: w"),
            ("floor(amount / 6) * w", "objective: 'tweedie', tweedie_variance_power: 1.2"),
            ("amount / 30", "objective: 'cross_entropy'"),
            ("floor(amount / 6)", "query_id: id * id / 90000, weight: w, sigmoid: 1.3, bagging_fraction: 0.8"),
            ("flag", "init_model: (SELECT train_gbdt(flag, few, {num_iterations: 2}) FROM t), validation: id % 5 = 0"),
        ] {
            let options = format!("num_iterations: 3, precision: '{precision}', {options}");
            sql += &train_and_score(label, FEATURES, &options);
        }
    }
    assert_same(target, &sql);
}

pub fn searches(target: Target) {
    let sql = table(100)
        + &train_and_score("flag", "single, small, few", "learning_rate: 1, num_leaves: 3")
        + &table(1_500)
        + &train_and_score("kind", FEATURES, "early_stopping_rounds: 1, num_iterations: 3, num_leaves: 4")
        + "SELECT gbdt_cv(amount, single, many, {folds: 2, num_iterations: 2, num_leaves: [2, 4]})
           FROM t GROUP BY id % 2 ORDER BY id % 2";
    assert_same(target, &sql);
}

/// Scores a model in `tests/imported` on the rows beside it. The paths start from the repository's root.
fn score_imported(model: &str, linked: &str) -> String {
    let (rows, call) = (model.rsplit_once('.').unwrap().0, "((SELECT model FROM m), t.*)");
    format!(
        "CREATE OR REPLACE TABLE m AS SELECT model FROM read_gbdt('tests/imported/{model}');
         SELECT {linked}{call}, predict_gbdt_raw{call}
         FROM (SELECT gappy, city, sparse, size, \"wide scale\", shop, steps FROM 'tests/imported/{rows}.parquet') t;"
    )
}

pub fn linear_leaves(target: Target) {
    assert_same(target, &score_imported("lightgbm-4.7.0-linear.txt", "predict_gbdt"));
}

pub fn imported_models(target: Target) {
    linear_leaves(target);
    let jobs = [
        score_imported("lightgbm-4.7.0-values.txt", "predict_gbdt_proba"),
        score_imported("lightgbm-3.3.5-forest.txt", "predict_gbdt"),
        score_imported("lightgbm-3.3.5-continued.txt", "predict_gbdt"),
        score_imported("xgboost-1.7.6-dart.json", "predict_gbdt"),
        score_imported("xgboost-3.4.1-stopped.ubj", "predict_gbdt"),
        score_imported("xgboost-3.4.1-quantiles.json", "predict_gbdt_proba"),
        score_imported("xgboost-3.4.1-expectiles.json", "predict_gbdt_proba"),
    ];
    assert_same(target, &jobs.concat());
}

pub fn awkward_sizes(target: Target) {
    let options = "num_iterations: 2, num_leaves: 5, min_data_in_leaf: 1";
    let mut sql = String::new();
    for rows in [1, 2, 31, 33, 255, 256, 257, 2_047, 2_049] {
        sql += &table(rows);
        sql += &train_and_score("amount", "single", options);
        sql += &train_and_score("amount", "single", &format!("{options}, objective: 'l1', bagging_fraction: 0.1"));
        sql += &train_and_score("small % 3", "single", &format!("{options}, query_id: id / 300"));
        sql +=
            &train_and_score("flag", "few, twice", &format!("{options}, bagging_fraction: 0.1, precision: 'narrow'"));
    }
    // More features than a block has threads, and thousands of categories.
    let columns: Vec<_> = (2..300).map(|divisor| format!("small % {divisor}")).collect();
    sql += &table(500);
    sql += &format!("SELECT gbdt_id(train_gbdt(amount, {}, {{{options}}})) FROM t;", columns.join(", "));
    sql += &table(60_000);
    for precision in ["narrow", "wide"] {
        let options = format!("{options}, precision: '{precision}'");
        sql += &format!("SELECT gbdt_id(train_gbdt(id % 5000 % 17, 'level ' || (id % 5000), {{{options}}})) FROM t;");
    }
    assert_same(target, &sql);
}

/// The CPU leaves a tree's unused features out of its histograms, at times all those of a panel. A device does not.
pub fn sampled_features(target: Target) {
    let columns = Vec::from_iter((0..90).map(|it| format!("(id * {} + small) % {}", 7 + it, 150 + it * it / 50)));
    let train = |(label, options)| {
        let options = format!("num_iterations: 4, min_data_in_leaf: 2, max_bin: 300, {options}");
        format!("SELECT gbdt_id(train_gbdt({label}, few, {}, {{{options}}})) FROM t;", columns.join(", "))
    };
    let jobs = [
        ("flag", "feature_fraction: 0.5, precision: 'narrow', num_leaves: 64"),
        ("amount", "feature_fraction: 0.03, precision: 'wide', num_leaves: 8"),
        ("kind", "feature_fraction: 0.2, feature_fraction_bynode: 0.5, bagging_fraction: 0.7, num_leaves: 6"),
    ];
    assert_same(target, &(table(3_000) + &jobs.map(train).concat()));
}

/// Enough rows to lap the staging memory, and to overflow a 32-bit sum if one block took them all. Then enough
/// for bin edges to come from a sample, by hashes that the scan makes.
pub fn sums_too_large_for_one_block(target: Target) {
    let sql = "SELECT gbdt_id(train_gbdt(value % 9 = 0, value % 3, value > 600000,
                      {num_iterations: 2, num_leaves: 3, precision: 'narrow', boost_from_average: false, sigmoid: 1.99}))
               FROM range(1200000);
               SELECT gbdt_id(train_gbdt(value % 9, value * value % 100003, {num_iterations: 1, num_leaves: 3}))
               FROM range(300000)";
    assert_same(target, sql);
}

/// Gradients and hessians that round up to a power of two, in rows with room for a stamp and in rows without.
pub fn rows_that_no_stamp_holds(target: Target) {
    let options = "num_iterations: 2, num_leaves: 9, precision: 'narrow', boost_from_average: false";
    let train = |features: usize| {
        let features = Vec::from_iter((0..features).map(|step| format!("id * {} % 23", 3 + step))).join(", ");
        let weight = "CASE WHEN id % 3 = 0 THEN 0.999999 ELSE 0.6 END";
        let jobs =
            [("CASE WHEN flag THEN 0.999999 ELSE -0.999999 END", ""), ("amount", &format!(", weight: {weight}"))];
        let select =
            |(label, more)| format!("SELECT gbdt_id(train_gbdt({label}, {features}, {{{options}{more}}})) FROM t;");
        jobs.map(select).concat()
    };
    assert_same(target, &(table(3_000) + &[3, 9, 34].map(train).concat()));
}

/// Holding rows out keeps the scan from sending them. They then go together, or under a limit some one by one.
pub fn batches_that_go_late(target: Target) {
    let train =
        "SELECT gbdt_id(train_gbdt(amount, twice, big, few, {num_iterations: 2, validation_fraction: 0.1})) FROM t;";
    let limited = format!("SET gbdt.device_memory_limit = '2000000'; {train}");
    assert_same(target, &format!("SET datafusion.execution.batch_size = 200; {} {train} {limited}", table(20_000)));
}

/// More than a block of the scoring kernel keeps in local memory.
pub fn scoring_by_many_inputs(target: Target) {
    let columns = Vec::from_iter((0..90).map(|it| format!("(id * id * {} + small) % 1013 AS x{it}", 7 + it)));
    let sql = table(2_000)
        + &format!("CREATE OR REPLACE TABLE t AS SELECT id, amount, {} FROM t;", columns.join(", "))
        + &train_and_score("amount", "*", "num_iterations: 2, num_leaves: 400, min_data_in_leaf: 1");
    assert_same(target, &sql);
}

/// Rounds with as many leaves as a device takes, on rows that came in many batches and fill several bands.
pub fn many_leaves_at_once(target: Target) {
    let features: Vec<_> = (0..34).map(|step| format!("id * {} % {}", 7_919 + 2 * step, 5 + 7 * step)).collect();
    let train = |features: &str, options: &str| {
        format!(
            "SELECT gbdt_id(train_gbdt(amount, {features}, {{num_iterations: 1, min_data_in_leaf: 1, {options}}})) FROM t;"
        )
    };
    let sql = format!("SET datafusion.execution.batch_size = 999; {}", table(20_000))
        + &train("single, twice, small, few", "num_leaves: 1500, precision: 'narrow'")
        + &train(&features.join(", "), "num_leaves: 9, precision: 'narrow'")
        + &train(&features.join(", "), "num_leaves: 9, precision: 'wide'");
    assert_same(target, &sql);
}

pub fn concurrent_queries(target: Target) {
    let train = |seed| {
        let options = format!("{{num_iterations: 2, num_leaves: 4, bagging_fraction: 0.7, seed: {seed}}}");
        format!(
            "SELECT {seed} AS seed, few AS key, train_gbdt(amount, single, many, {options}) AS model FROM t GROUP BY few"
        )
    };
    let sql = format!(
        "SET datafusion.execution.target_partitions = 4; SET datafusion.execution.batch_size = 500; {}
         CREATE TABLE m AS {};
         SELECT gbdt_id(model), predict_gbdt(model, t.*) FROM t JOIN m ON key = few ORDER BY id, seed",
        table(3_000),
        [1, 2, 3].map(train).join(" UNION ALL ")
    );
    assert_same(target, &sql);
}

/// One kernel on several queues at once, each time with a wider grid than any before.
pub fn ever_wider_launches_at_once(target: Target) {
    let score =
        |blocks| format!("SELECT sum(predict_gbdt((SELECT model FROM m), value)) AS s FROM range({blocks} * 256)");
    let step = |step| {
        format!("SELECT * FROM ({}) ORDER BY s;", [1, 2, 3, 4].map(|it| score(4 * step + it)).join(" UNION ALL "))
    };
    let options = "{num_iterations: 200, num_leaves: 8, device: 'cpu'}";
    let sql = format!(
        "CREATE TABLE m AS SELECT train_gbdt(value % 77, value, {options}) AS model FROM range(500);
         SET datafusion.execution.target_partitions = 1; {}",
        String::from_iter((0..8).map(step))
    );
    let expected = Target::Cpu.run(&sql);
    // Whether launches overlap is a matter of timing, so this takes many threads and several tries.
    let threads = [("TOKIO_WORKER_THREADS", "8"), ("POCL_MAX_PTHREAD_COUNT", "8")];
    (0..4).for_each(|_| assert_eq!(target.try_run(&sql, &threads).unwrap(), expected));
}

/// Fewer rows or queries than devices, and splits that leave some shards without rows on one side.
pub fn uneven_shards(target: Target) {
    let options = "num_iterations: 2, num_leaves: 6, min_data_in_leaf: 1";
    let mut sql = String::new();
    for rows in [1, 2, 4, 700] {
        sql += &table(rows);
        sql += &train_and_score("id * id", "id, few", options);
        sql += &train_and_score("amount", "id", &format!("{options}, objective: 'l1', bagging_fraction: 0.3"));
        sql += &train_and_score("small % 3", "single", &format!("{options}, query_id: id / 650"));
    }
    assert_same(target, &sql);
}

pub fn split_columns(target: Target) {
    let sql = table(1_000)
        + "SET gbdt.split = 'columns';"
        + &train_and_score("kind", "single, few, long", "num_iterations: 2, num_leaves: 9")
        + "SELECT predict_gbdt_merged_proba(model, gbdt_decisions(model, few), gbdt_decisions(model, long, single)),
                  gbdt_decisions(model, few, single)
           FROM m, t ORDER BY id;"
        + &score_imported("lightgbm-3.3.5-forest.txt", "predict_gbdt");
    assert_same(target, &sql);
}

pub fn on_a_cluster(target: Target) {
    let mut sql = table(10_000);
    for (label, features, options) in [
        ("flag", FEATURES, "precision: 'narrow', bagging_fraction: 0.8"),
        ("kind", "single, few", "precision: 'wide', max_depth: 2"),
        ("amount", "twice, small", "objective: 'quantile', weight: w"),
        ("amount", "id * 0", "seed: 1"),
    ] {
        sql +=
            &format!("SELECT gbdt_id(train_gbdt({label}, {features}, {{num_iterations: 2, {options}}})) AS id FROM t;");
    }
    let workers = target.workers();
    let urls = format!("{},{}", workers[0].url, workers[1].url);
    // Only the workers have a simulated device.
    let script = format!("SET gbdt.device = '{}'; {sql}", target.device());
    let mut shell = std::process::Command::new(crate::worker::shell_path());
    let output = shell.args(["-q", "--format", "csv", "--workers", &urls, "-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), Target::Cpu.run(&sql), "{output:?}");
    assert_eq!(workers.each_ref().map(|worker| worker.await_lines("took part in ", 4).len()), [4, 4]);
}
