//! Seeded tables, options and queries. However the rows are laid out, each gives one model or one kind of refusal.

use datafusion::prelude::SessionConfig;
use fastrand::Rng;

use crate::session::{query, register, session, session_with, try_query};

/// Of `n`, a whole number.
const COLUMNS: [&str; 16] = [
    "n",
    "CAST(n % 100 AS TINYINT)",
    "arrow_cast(n, 'UInt64') * arrow_cast(4000000000000000, 'UInt64')",
    "CAST(n AS FLOAT) / 7",
    "CASE n % 5 WHEN 0 THEN 'NaN'::DOUBLE WHEN 1 THEN '-inf'::DOUBLE WHEN 2 THEN n * 1e-320 ELSE n * 1e300 END",
    "CAST(n / 8.0 AS DECIMAL(12, 3))",
    "CAST(n AS DECIMAL(50, 9))",
    "n % 2 = 0",
    "CAST(n AS DATE)",
    "to_timestamp_nanos(n)",
    "arrow_cast(n, 'Duration(Second)')",
    "'c' || (n % 4)",
    "repeat('é', n % 3) || n",
    "arrow_cast([n, n % 3], 'FixedSizeList(2, Int64)')",
    "1",
    "NULL",
];
const TASKS: [(&str, &str); 10] = [
    ("y % 2 = 0", "is_unbalance: true"),
    ("y", "boost_from_average: false"),
    ("y * 1e30", "objective: 'huber'"),
    ("nullif(y, 3)", "objective: 'l1'"),
    ("y", "objective: 'tweedie'"),
    ("y / 9.0", "objective: 'cross_entropy'"),
    ("'k' || (y % 3)", "class_weight: 'balanced'"),
    ("y", "objective: 'multiclassova'"),
    ("y % 4", "query_id: id / 9"),
    ("y - 4", "objective: 'poisson'"),
];
const OPTIONS: [&str; 14] = [
    "num_leaves: 2",
    "max_depth: 2",
    "max_bin: 2",
    "min_data_in_leaf: 0",
    "learning_rate: 1",
    "bagging_fraction: 0.3",
    "feature_fraction: 0.4",
    "extra_trees: true",
    "precision: 'narrow'",
    "lambda_l1: 0.5",
    "weight: id % 3",
    "validation_fraction: 0.3",
    "early_stopping_rounds: 1",
    "categorical: ['x0']",
];
const SHAPES: [&str; 5] = [
    "SELECT gbdt_id(CALL) FROM t",
    "SELECT gbdt_id(CALL FILTER (WHERE id % 3 > 0)), count(*) FROM t",
    "SELECT id % 4 AS g, gbdt_id(CALL) FROM t GROUP BY g ORDER BY g",
    "SELECT DISTINCT gbdt_id(CALL OVER (PARTITION BY id % 2)) AS m FROM t ORDER BY m",
    "SELECT predict_gbdt_raw((SELECT CALL FROM t), t.*) FROM t ORDER BY id",
];

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

/// A query for a table, and one for the same table with its text in another encoding.
fn tables(random: &mut Rng, features: usize) -> [String; 2] {
    let rows = pick(random, &[0, 1, 2, 30, 400, 3_000]);
    let encoding = pick(random, &["LargeUtf8", "Utf8View", "Dictionary(Int16, Utf8)"]);
    let mut columns = [String::new(), String::new()];
    for feature in 0..features {
        let number =
            format!("nullif(value * {} % {}, {})", random.u32(1..99), pick(random, &[2, 9, 700]), random.u32(..9));
        let template = pick(random, &COLUMNS);
        let words = template.split_inclusive(|it: char| !it.is_alphanumeric() && it != '_');
        let is_number = |word: &str| word.trim_end_matches(|it: char| !it.is_alphanumeric()) == "n";
        let column: String =
            words.map(|word| if is_number(word) { word.replace('n', &number) } else { word.into() }).collect();
        let recoded =
            if template.contains("||") { format!("arrow_cast({column}, '{encoding}')") } else { column.clone() };
        for (list, column) in columns.iter_mut().zip([column, recoded]) {
            *list += &format!(", {column} AS x{feature}");
        }
    }
    let select = |columns: &str| format!("SELECT value AS id, value * value % 10 AS y{columns} FROM range({rows})");
    [select(&columns[0]), select(&columns[1]) + " ORDER BY value * 7919 % 1009"]
}

#[tokio::test(flavor = "multi_thread")]
async fn the_layout_of_the_rows_never_matters() {
    let cases = std::env::var("GBDT_GENERATED_CASES").map_or(120, |count| count.parse().unwrap());
    let mut trained = 0;
    for seed in 0..cases {
        let random = &mut Rng::with_seed(seed);
        let features = random.usize(1..5);
        let [plain, recoded] = tables(random, features);
        let (label, task) = pick(random, &TASKS);
        let options: String = OPTIONS.iter().filter(|_| random.u8(..5) == 0).map(|it| format!(", {it}")).collect();
        let names: Vec<_> = (0..features).map(|feature| format!("x{feature}")).collect();
        let call = format!("train_gbdt({label}, {}, {{num_iterations: 3, {task}{options}}})", names.join(", "));
        let sql = pick(random, &SHAPES).replace("CALL", &call);

        let one = session();
        register(&one, &query(&one, &plain).await, 1, usize::MAX);
        let config =
            SessionConfig::new().with_target_partitions(random.usize(1..6)).with_batch_size(random.usize(20..500));
        let other = session_with(config);
        register(&other, &query(&one, &recoded).await, random.usize(1..5), random.usize(7..300));
        query(&other, &format!("SET gbdt.instruction_set = '{}'", pick(random, &["auto", "portable"]))).await;
        let case = format!("seed {seed}: {sql} on {plain}");
        match (try_query(&one, &sql).await, try_query(&other, &sql).await) {
            (Ok(expected), Ok(actual)) => {
                assert_eq!(actual.columns(), expected.columns(), "{case}");
                trained += 1;
            }
            (Err(first), Err(second)) => {
                let messages = format!("{first} {second}");
                assert!(!messages.contains("Internal") && !messages.contains("panic"), "{case}: {messages}");
            }
            (first, second) => panic!("{case}: {:?} against {:?}", first.err(), second.err()),
        }
    }
    assert!(trained > cases * 2 / 3, "{trained}");
}
