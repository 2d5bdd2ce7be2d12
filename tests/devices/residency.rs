//! What `gbdt_devices()` shows about where the work is done.

use crate::target::{Target, table};

fn train(label: &str, options: &str) -> String {
    format!(
        "CREATE OR REPLACE TABLE m AS SELECT train_gbdt({label}, single, small, few, {{{options}}}) AS model FROM t"
    )
}

pub fn traffic_per_round_does_not_grow_with_the_rows(target: Target) {
    let of_four_rounds = |rows| {
        let [short, long] = [1, 5]
            .map(|rounds| train("kind", &format!("num_iterations: {rounds}, max_depth: 2, bagging_fraction: 0.5")));
        let costs =
            target.costs(&table(rows), &[&short, &long], ["bytes_to_device", "bytes_from_device", "kernel_launches"]);
        [0, 1, 2].map(|counter| costs[1][counter] - costs[0][counter])
    };
    let (few, many) = (of_four_rounds(2_000), of_four_rounds(40_000));
    // The trees differ a little. One byte for each row would be ten times the whole.
    assert!(few.iter().zip(many).all(|(&few, many)| few > 0 && many < few + few / 10), "{few:?}, then {many:?}");
}

pub fn a_constant_hessian_takes_no_buffer(target: Target) {
    let rows = 65_536;
    let resident = |options| {
        let step = train("amount", &format!("num_iterations: 1, num_leaves: 2{options}"));
        target.costs(
            &format!("SET datafusion.execution.target_partitions = 1; {}", table(rows)),
            &[&step],
            ["resident_bytes"],
        )[0][0]
    };
    // A weight takes eight bytes, and makes the hessian vary.
    let saved = resident(", weight: 1") - resident("") - 8 * rows as i64;
    assert!((saved - 4 * rows as i64).abs() < 2_048, "{saved}");
}

pub fn a_second_query_builds_and_uploads_nothing(target: Target) {
    let train = train("flag", "num_iterations: 2, num_leaves: 4");
    let score = "SELECT max(predict_gbdt((SELECT model FROM m), t.*)) FROM t";
    let counters = ["kernel_builds", "model_uploads", "resident_bytes", "kernel_launches"];
    let setup = format!("SET datafusion.execution.target_partitions = 1; {}", table(3_000));
    let costs = target.costs(&setup, &[&train, score, &train, score, &train], counters);
    assert_eq!(costs[1][..2], [0, 1], "the first scoring uploads the model");
    assert_eq!(costs[2][..2], [0, 0], "the second training builds nothing");
    assert_eq!(costs[3], [0, 0, 0, 2], "the second scoring only bins and walks");
    assert_eq!(costs[4][..3], [0, 0, 0], "the pool has every buffer that training needs");
}

pub fn copies_are_not_waited_for_one_by_one(target: Target) {
    let cost = |rows| {
        let step = format!(
            "SELECT gbdt_id(train_gbdt(value, value % 7 * 1.5, {{num_iterations: 1, num_leaves: 2}})) FROM range({rows})"
        );
        target.costs("SET datafusion.execution.target_partitions = 1;", &[&step], ["waits", "bytes_to_device"])[0]
    };
    let ([few_waits, _], [many_waits, bytes]) = (cost(8_192), cost(20 * 8_192));
    assert!(bytes >= 20 * 8_192 * 16, "{bytes}");
    assert!(many_waits <= few_waits + 2, "{few_waits} waits for one batch, and {many_waits} for twenty");
}

pub fn a_large_tree_takes_few_waits(target: Target) {
    let [short, long] = [1, 3].map(|rounds| train("amount", &format!("num_iterations: {rounds}, num_leaves: 255")));
    let leaves = target.run(&format!("{} {long}; SELECT gbdt_describe(model) FROM m", table(20_000)));
    assert!(leaves.contains(&format!("\"\"leaves\"\":{}", 3 * 255)), "{leaves}");
    let costs = target.costs(&table(20_000), &[&short, &long], ["waits"]);
    assert!((1..=2 * 30).contains(&(costs[1][0] - costs[0][0])), "{costs:?}");
}
