//! Imported models give the answers that their libraries recorded in `tests/imported`, and are ordinary models.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::Float64Type;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::SessionContext;

use crate::session::{batch, numbers, query, register, session, text, try_query};

const MODELS: [&str; 9] = [
    "lightgbm-3.3.5-continued.txt",
    "lightgbm-3.3.5-forest.txt",
    "lightgbm-4.7.0-linear.txt",
    "lightgbm-4.7.0-values.txt",
    "xgboost-1.7.6-dart.json",
    "xgboost-2.1.4-vector.ubj",
    "xgboost-3.4.1-expectiles.json",
    "xgboost-3.4.1-quantiles.json",
    "xgboost-3.4.1-stopped.ubj",
];
const FEATURES: &str = "gappy, city, sparse, size, \"wide scale\", shop, steps";

/// A session with the model stored as `m`, and its rows as `t`.
async fn open(file: &str) -> SessionContext {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    query(&ctx, &format!("CREATE MODEL m AS SELECT model FROM read_gbdt('tests/imported/{file}')")).await;
    let rows =
        query(&ctx, &format!("SELECT * FROM 'tests/imported/{}.parquet'", file.rsplit_once('.').unwrap().0)).await;
    register(&ctx, &rows, 1, rows.num_rows());
    ctx
}

/// The numbers in the first column, whatever lists, maps or structs they are last in.
async fn flat(ctx: &SessionContext, sql: &str) -> Vec<f64> {
    fn inner(array: &ArrayRef) -> Vec<f64> {
        let lists = array.as_list_opt::<i32>().map(|it| it.values()).or(array.as_map_opt().map(|it| it.values()));
        match lists.or_else(|| array.as_struct_opt()?.columns().last()) {
            Some(values) => inner(values),
            None => array.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
        }
    }
    inner(query(ctx, sql).await.column(0))
}

fn assert_close(ours: &[f64], theirs: &[f64], tolerance: f64, subject: &str) {
    assert!(ours.len() == theirs.len() && !ours.is_empty(), "{subject}: {} and {} values", ours.len(), theirs.len());
    for (index, (&ours, &theirs)) in ours.iter().zip(theirs).enumerate() {
        let is_close = theirs.is_finite() && (ours - theirs).abs() <= tolerance * theirs.abs().max(1.0);
        let is_same = ours == theirs || (ours.is_nan() && theirs.is_nan());
        assert!(is_close || is_same, "{subject}: value {index} is {ours}, not {theirs}");
    }
}

async fn linked_function(ctx: &SessionContext) -> &'static str {
    match numbers(ctx, "SELECT cardinality(margins) FROM t").await[0] {
        1.0 => "predict_gbdt",
        _ => "predict_gbdt_proba",
    }
}

#[tokio::test]
async fn margins_predictions_and_contributions_are_the_libraries() {
    for file in MODELS {
        let (ctx, tolerance) = (open(file).await, if file.starts_with("lightgbm") { 1e-12 } else { 1e-5 });
        let mut checks = vec![
            ("predict_gbdt_raw", "margins", "true"),
            // Our exponential saturates short of infinity.
            (linked_function(&ctx).await, "predictions", "isnan(margins[1]) OR abs(margins[1]) < 80"),
        ];
        if !file.contains("linear") && !file.contains("vector") {
            checks.push(("gbdt_shap", "contributions", "NOT isnan(contributions[1])"));
        }
        for (function, column, rows) in checks {
            let ours = flat(&ctx, &format!("SELECT {function}('m', {FEATURES}) FROM t WHERE {rows}")).await;
            let theirs = flat(&ctx, &format!("SELECT {column} FROM t WHERE {rows}")).await;
            assert_close(&ours, &theirs, tolerance, &format!("{column} of {file}"));
        }
    }
}

#[tokio::test]
async fn blocks_on_any_instruction_set_give_the_bits_of_a_plain_walk() {
    for file in MODELS {
        let (ctx, sql) = (open(file).await, format!("SELECT predict_gbdt_raw('m', {FEATURES}) FROM t"));
        let rows = query(&ctx, "SELECT * FROM t").await;
        register(&ctx, &rows, 1, 3);
        let walked = flat(&ctx, &sql).await;
        register(&ctx, &rows, 1, rows.num_rows());
        for name in ["portable", "avx2", "avx512"] {
            if try_query(&ctx, &format!("SET gbdt.instruction_set = '{name}'")).await.is_ok() {
                assert_close(&flat(&ctx, &sql).await, &walked, 0.0, &format!("{file} on {name}"));
            }
        }
    }
}

#[tokio::test]
async fn partial_dependence_is_the_mean_with_a_column_overwritten() {
    for (file, feature, name, sql_type) in [
        ("lightgbm-4.7.0-linear.txt", "gappy", "gappy", "DOUBLE"),
        ("lightgbm-4.7.0-linear.txt", "size", "size", "VARCHAR"),
        ("lightgbm-3.3.5-continued.txt", "sparse", "sparse", "DOUBLE"),
        ("lightgbm-3.3.5-forest.txt", "shop", "Column_5", "INT"),
        ("xgboost-1.7.6-dart.json", "city", "city", "INT"),
    ] {
        let ctx = open(file).await;
        let rows = "t WHERE abs(margins[1]) < 80 AND greatest(abs(gappy), abs(sparse), abs(steps), abs(\"wide scale\")) < 1e30";
        let curve = format!("SELECT unnest(gbdt_partial_dependence('m', '{name}', {FEATURES})) AS point FROM {rows}");
        query(&ctx, &format!("CREATE TABLE curve AS {curve}")).await;
        let held = FEATURES.replace(feature, &format!("CAST(point['value'] AS {sql_type})"));
        let means = format!(
            "SELECT avg(predict_gbdt('m', {held})) FROM curve, {rows} GROUP BY point['value'] ORDER BY point['value']"
        );
        let points = numbers(&ctx, "SELECT point['prediction'] FROM curve ORDER BY point['value']").await;
        assert!(points.iter().any(|point| (point - points[0]).abs() > 1e-6), "{feature} matters to {file}");
        assert_close(&points, &numbers(&ctx, &means).await, 1e-9, &format!("{feature} in {file}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn continuing_keeps_what_the_imported_trees_mean() {
    for (file, label, categorical) in [
        ("lightgbm-3.3.5-continued.txt", "steps > 1", "'city', 'shop'"),
        ("xgboost-1.7.6-dart.json", "steps > 1", "'city', 'shop', 'size'"),
        ("xgboost-3.4.1-stopped.ubj", "CASE WHEN steps > 1 THEN 3 ELSE 1 END", "'shop'"),
        ("linear", "CASE WHEN steps > 1 THEN 3 ELSE 1 END", "'shop'"),
    ] {
        let ctx = open(if file == "linear" { MODELS[2] } else { file }).await;
        if file == "linear" {
            // The same trees, under an objective that can be trained here.
            let contents = std::fs::read_to_string(format!("tests/imported/{}", MODELS[2])).unwrap();
            let contents =
                contents.replace("objective=cross_entropy_lambda", "objective=regression").replace('\'', "''");
            query(&ctx, &format!("CREATE OR REPLACE MODEL m AS SELECT import_gbdt('{contents}')")).await;
        }
        // In another order than the model's.
        let wide = if file.starts_with("xgboost") { "'wide scale'" } else { "wide_scale" };
        let features = format!(
            "{{steps: steps, shop: shop, {wide}: \"wide scale\", size: size, sparse: sparse, city: city, gappy: gappy}}"
        );
        let margin = |model: &str| format!("predict_gbdt_raw('{model}', {FEATURES})[1]");
        for (name, start) in
            [("continued", "init_model: 'm'".into()), ("added", format!("init_score: {}", margin("m")))]
        {
            let objective = match file {
                "lightgbm-3.3.5-continued.txt" => "sigmoid: 2,",
                "xgboost-3.4.1-stopped.ubj" => "objective: 'poisson',",
                _ => "",
            };
            let options =
                format!("{start}, {objective} categorical: [{categorical}], num_iterations: 2, min_data_in_leaf: 3");
            let train =
                format!("SELECT train_gbdt({label}, {features}, {{{options}}}) FROM t WHERE abs(margins[1]) < 80");
            query(&ctx, &format!("CREATE MODEL {name} AS {train}")).await;
        }
        let margins = async |model: &str| {
            numbers(&ctx, &format!("SELECT predict_gbdt_raw('{model}', {features})[1] FROM t")).await
        };
        let (imported, added) = (margins("m").await, margins("added").await);
        assert!(added.iter().any(|margin| (margin - added[0]).abs() > 1e-3), "the new trees split");
        let sums: Vec<_> = imported.iter().zip(added).map(|(imported, added)| imported + added).collect();
        assert_close(&margins("continued").await, &sums, 1e-9, file);
    }
}

#[tokio::test]
async fn contents_come_in_any_encoding_and_with_any_line_ends() {
    let ctx = session();
    let (lines, binary) = (format!("tests/imported/{}", MODELS[3]), format!("tests/imported/{}", MODELS[8]));
    let windows = std::fs::read_to_string(&lines).unwrap().replace('\n', "\r\n");
    let files = BinaryArray::from(vec![Some(windows.as_bytes()), None, Some(&std::fs::read(&binary).unwrap())]);
    register(&ctx, &batch(vec![("file", Arc::new(files))]), 1, 3);
    let id = async |path: &str| text(&ctx, &format!("SELECT gbdt_id(model) FROM read_gbdt('{path}')")).await;
    let expected = format!("[{}, , {}]", id(&lines).await, id(&binary).await);
    for encoding in ["Binary", "LargeBinary", "BinaryView", "Dictionary(Int8, Binary)"] {
        let sql = format!("SELECT array_agg(gbdt_id(import_gbdt(arrow_cast(file, '{encoding}')))) FROM t");
        assert_eq!(text(&ctx, &sql).await, expected, "{encoding}");
    }
}

#[tokio::test]
async fn globs_work_in_any_object_store_and_see_new_files() {
    let (ctx, store) = (session(), Arc::new(InMemory::new()));
    ctx.register_object_store(ObjectStoreUrl::parse("memory://bucket").unwrap().as_ref(), store.clone());
    let contents = std::fs::read("sql-examples/data/penguins-xgboost.json").unwrap();
    let put = async |path: &str, contents: &[u8]| store.put(&path.into(), contents.to_vec().into()).await.unwrap();
    for path in ["m/b.json", "m/a.json", "m/old/c.json", "m/d.bin", "m/.hidden.json"] {
        put(path, &contents).await;
    }
    let paths = async |pattern: &str| {
        let sql = format!("SELECT string_agg(path, ' ') FROM read_gbdt('memory://bucket/{pattern}')");
        text(&ctx, &sql).await.replace("memory://bucket/", "")
    };
    assert_eq!(paths("m/d.bin").await, "m/d.bin");
    assert_eq!(paths("m/*.json").await, "m/a.json m/b.json");
    assert_eq!(paths("*/*/?.json").await, "m/old/c.json");
    assert_eq!(paths("**/[b-z].json").await, "m/b.json m/old/c.json");
    put("m/e.json", &contents).await;
    assert_eq!(paths("m/*.json").await, "m/a.json m/b.json m/e.json");

    put("m/rows.json", &vec![b'x'; 5 << 20]).await;
    let error = try_query(&ctx, "SELECT * FROM read_gbdt('memory://bucket/m/*')").await.unwrap_err().to_string();
    assert!(error.contains("'memory://bucket/m/rows.json': this is not LightGBM's text"), "{error}");
}

#[tokio::test]
async fn reading_files_is_off_until_the_host_allows_it() {
    let ctx = SessionContext::new();
    datafusion_gbdt::register_all(&ctx).unwrap();
    let sql = "SELECT model FROM read_gbdt('sql-examples/data/penguins-lightgbm.txt')";
    let error = try_query(&ctx, sql).await.unwrap_err().to_string();
    assert!(error.contains("read_gbdt needs file access") && error.contains("allow_file_access"), "{error}");
    datafusion_gbdt::allow_file_access(&ctx).unwrap();
    assert!(query(&ctx, sql).await.column(0).is_valid(0));
}
