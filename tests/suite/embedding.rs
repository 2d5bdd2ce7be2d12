//! Living inside another program: its session, its runtime, its memory limit and its cancellations.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::*;
use datafusion_gbdt::functions::*;
use datafusion_gbdt::{Model, TrainingProgress, register_all};

use crate::session::{numbers, query, session, session_with, text, try_query};

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

/// The runtime has one thread, so the watcher can only run if training is on another.
#[tokio::test(flavor = "current_thread")]
async fn training_leaves_the_async_thread_free_and_stops_when_dropped() {
    for (more, grouping) in
        [(", count(*)", ""), (", count(*)", "GROUP BY value % 3"), ("OVER (PARTITION BY value % 3)", "")]
    {
        let progress = Arc::new(TrainingProgress::default());
        let ctx = session_with(SessionConfig::new().with_target_partitions(1).with_extension(Arc::clone(&progress)));
        let sql = format!(
            "SELECT train_gbdt(sin(value), value, {{num_iterations: 1000000, num_leaves: 200}}) {more}
             FROM range(100000) {grouping}"
        );
        tokio::select! {
            _ = query(&ctx, &sql) => panic!("a million rounds cannot have finished"),
            () = until(|| progress.rounds_done() >= 2 && progress.rounds_planned() >= 1_000_000) => {}
        }
        until(|| progress.rounds_planned() == 0 && ctx.runtime_env().memory_pool.reserved() == 0).await;
        assert_eq!(progress.rounds_done(), 0);
    }
}

#[tokio::test]
async fn the_memory_limit_is_honoured_and_the_next_query_works() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(3 << 20, 1.0).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
    register_all(&ctx).unwrap();
    let train =
        |rows| format!("SELECT gbdt_id(train_gbdt(sin(value), value, {{num_iterations: 1}})) FROM range({rows})");
    // Too much to collect, then too much to learn from.
    for rows in [1_000_000, 120_000] {
        let error = try_query(&ctx, &train(rows)).await.unwrap_err().to_string();
        assert!(error.contains("Resources exhausted") && error.contains("Raise the limit"), "{error}");
        until(|| ctx.runtime_env().memory_pool.reserved() == 0).await;
    }
    assert_eq!(text(&ctx, &train(1_000)).await.len(), 64);
}

#[tokio::test]
async fn registering_keeps_what_the_host_has_and_grants_no_file_access() {
    let ctx = SessionContext::new();
    let session_id = ctx.session_id();
    let constant = Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(7.0.into())));
    ctx.register_udf(create_udf("rmse", vec![], DataType::Float64, Volatility::Immutable, constant));
    ctx.sql("CREATE TABLE earlier AS SELECT 1").await.unwrap();
    register_all(&ctx).unwrap();
    query(&ctx, "SET gbdt.device = 'cpu'").await;
    register_all(&ctx).unwrap();
    assert_eq!(numbers(&ctx, "SELECT rmse() FROM earlier").await, [7.0]);
    assert_eq!(ctx.state().session_id(), session_id);
    assert!(
        ctx.state()
            .config_options()
            .entries()
            .iter()
            .any(|it| it.key == "gbdt.device" && it.value.as_deref() == Some("cpu"))
    );
    let error = try_query(&ctx, "SELECT * FROM 'sql-examples/data/penguins.csv'").await.unwrap_err().to_string();
    assert!(error.contains("not found"), "{error}");
}

#[tokio::test]
async fn the_typed_api_matches_sql() -> datafusion::error::Result<()> {
    let ctx = session();
    query(&ctx, "CREATE TABLE t AS SELECT value AS x, value % 2 AS w, 'c' || (value / 100) AS y FROM range(300)").await;
    let in_sql = query(&ctx, "SELECT train_gbdt(y, {twice: x * 2}, {num_leaves: 3, weight: w + 1}) FROM t").await;
    let model = Model::from_column(in_sql.column(0), 0)?.unwrap();
    assert!(Model::from_column(in_sql.column(0), 1)?.is_none());

    let twice = || vec![(col("x") * lit(2_i64)).alias("twice")];
    let train = train_gbdt(col("y"), twice(), vec![("num_leaves", lit(3)), ("weight", col("w") + lit(1))]);
    let trained = ctx.table("t").await?.aggregate(vec![], vec![train.alias("model"), count(lit(1))])?;
    let facts = trained.select(vec![gbdt_id(col("model")), gbdt_describe(col("model"))])?.collect().await?;
    assert_eq!([0, 1].map(|it| facts[0].column(it).as_string_view().value(0)), [model.id(), model.describe()]);

    let calls = [predict_gbdt_class, predict_gbdt_proba, predict_gbdt_raw].map(|predict| predict(lit(&model), twice()));
    let scored = ctx.table("t").await?.filter(col("x").eq(lit(150)))?.select(calls)?.collect().await?;
    let (model, row) =
        (Model::from_bytes(model.as_bytes())?, query(&ctx, "SELECT 'a' AS unused, 300::SMALLINT AS twice").await);
    assert_eq!(model.predict_class(&row)?.value(0), "c1");
    assert_eq!(scored[0].column(0).as_string(), &model.predict_class(&row)?);
    assert_eq!(scored[0].column(1).as_map(), &model.predict_proba(&row)?);
    assert_eq!(scored[0].column(2).as_list(), &model.predict_raw(&row)?);
    assert!(model.predict_class(&row.slice(0, 0))?.iter().next().is_none());
    assert!(model.predict_class(&row.project(&[0])?).unwrap_err().to_string().contains("missing feature 'twice'"));
    Ok(())
}

#[cfg(feature = "opencl")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PoCL"]
async fn pocl_serves_the_next_query_after_one_that_did_not_fit() {
    let ctx = session();
    let train = |rows, device| {
        format!(
            "SELECT gbdt_id(train_gbdt(sin(value), value, {{num_iterations: 2, device: '{device}'}})) FROM range({rows})"
        )
    };
    query(&ctx, "SET gbdt.device_memory_limit = '2m'").await;
    let error = try_query(&ctx, &train(500_000, "opencl")).await.unwrap_err().to_string();
    assert!(error.contains("the job needs"), "{error}");
    assert_eq!(text(&ctx, &train(2_000, "opencl")).await, text(&ctx, &train(2_000, "cpu")).await);
}

#[tokio::test]
async fn a_model_can_be_a_parameter() -> datafusion::error::Result<()> {
    let ctx = session();
    let trained = query(&ctx, "SELECT train_gbdt(value / 50 * 7, value) FROM range(100)").await;
    let as_struct = datafusion::scalar::ScalarValue::try_from_array(trained.column(0), 0)?;
    let as_bytes = Model::from_column(trained.column(0), 0)?.unwrap().as_bytes().to_vec();
    for model in [as_struct, datafusion::scalar::ScalarValue::Binary(Some(as_bytes))] {
        let frame = ctx.sql("SELECT round(predict_gbdt($1, r.*))::INT::VARCHAR AS p FROM range(99, 100) r").await?;
        assert_eq!(frame.with_param_values(vec![model])?.collect().await?[0].column(0).as_string_view().value(0), "7");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_training_finishes_beside_an_endless_one() {
    let progress = Arc::new(TrainingProgress::default());
    let (watched, other) = (session_with(SessionConfig::new().with_extension(Arc::clone(&progress))), session());
    let train =
        |rounds| format!("SELECT train_gbdt(sin(value), value, {{num_iterations: {rounds}}}) FROM range(100000)");
    let endless = async {
        until(|| progress.rounds_done() > 0).await;
        query(&other, &train(1_000_000)).await
    };
    let short = train(200);
    tokio::select! {
        _ = endless => panic!("a million rounds cannot have finished"),
        trained = query(&watched, &short) => assert!(trained.column(0).is_valid(0)),
    }
}
