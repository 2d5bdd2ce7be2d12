//! What programs are written against. Lines may be added here and to `tests/surface.txt`, but never changed or removed.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, Float64Array, ListArray, MapArray, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, Expr, SQLOptions, SessionContext, lit};
use datafusion_gbdt::{Error, Limits, Model, TrainingProgress, functions};

use crate::session::{query, session, try_query};

fn recorded(kind: &str) -> BTreeSet<String> {
    let lines = include_str!("../surface.txt").lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix(": "));
    lines.flat_map(str::split_whitespace).map(String::from).collect()
}

#[test]
fn the_functions_are_those_on_record() {
    let names = |ctx: SessionContext| -> BTreeSet<_> {
        let state = ctx.state();
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        names.chain(state.table_functions().keys()).cloned().collect()
    };
    assert_eq!(&names(session()) - &names(SessionContext::new()), recorded("function"));
}

#[tokio::test]
async fn the_options_and_settings_on_record_are_known() {
    let ctx = session();
    let is_unknown = async |option: &str| {
        let sql = format!("SELECT gbdt_cv(value, value, {{\"{option}\": 'none'}}) FROM range(0)");
        try_query(&ctx, &sql).await.is_err_and(|error| error.to_string().contains("unknown option"))
    };
    assert!(is_unknown("depth").await);
    for option in recorded("option") {
        assert!(!is_unknown(&option).await, "{option}");
    }
    let settings = query(&ctx, "SELECT name FROM information_schema.df_settings WHERE name LIKE 'gbdt.%'").await;
    let name = |row| arrow::util::display::array_value_to_string(settings.column(0), row).unwrap();
    assert_eq!((0..settings.num_rows()).map(name).collect::<BTreeSet<_>>(), recorded("setting"));
}

#[cfg(all(feature = "distributed", feature = "shell"))]
#[test]
fn the_flags_are_those_on_record() {
    let help = crate::shell::run(&["-h"]).stdout;
    let of_line = |line: &str| -> Vec<String> {
        line.split_whitespace().take_while(|word| word.starts_with('-')).map(|flag| flag.replace(',', "")).collect()
    };
    assert_eq!(help.lines().flat_map(of_line).collect::<BTreeSet<_>>(), recorded("flag"));
}

/// The compiler is the check.
#[expect(dead_code)]
async fn the_rust_api(ctx: &SessionContext, model: &Model, error: Error) -> Result<()> {
    type Scoring<T> = fn(&Model, &RecordBatch) -> Result<T, Error>;
    type Options<'a> = Vec<(&'a str, Expr)>;
    fn is_shareable<T: Clone + Send + Sync + std::fmt::Debug + 'static>(_: &T) {}

    let _: [fn(&SessionContext) -> Result<()>; 2] = [datafusion_gbdt::register_all, datafusion_gbdt::allow_file_access];
    let _: DataFrame = datafusion_gbdt::sql(ctx, "").await?;
    let _: DataFrame = datafusion_gbdt::sql_with_options(ctx, "", SQLOptions::new()).await?;
    let _: Arc<TrainingProgress> = Arc::default();
    is_shareable(model);
    let _: fn(&[u8]) -> Result<Model, Error> = Model::from_bytes;
    let _: Result<Option<Model>, Error> = Model::from_column(&Float64Array::new_null(0) as &dyn Array, 0);
    let _: (&[u8], String, String, Expr) = (model.as_bytes(), model.id(), model.describe(), lit(model));
    let _: (Scoring<Float64Array>, Scoring<StringArray>) = (Model::predict, Model::predict_class);
    let _: (Scoring<MapArray>, [Scoring<ListArray>; 2]) = (Model::predict_proba, [Model::predict_raw, Model::shap]);
    let _: Result<(), Error> = Limits::default().with_threads(1).with_memory(1).with_gpus(1).with_gpu_memory(1).apply();
    let _ = matches!(error, Error::Input(_) | Error::Model(_) | Error::Device(_) | Error::OutOfMemory(_));
    let _ = matches!(error, Error::Cancelled | Error::Arrow(_));

    let _: fn(Expr, Vec<Expr>, Options) -> Expr = functions::train_gbdt;
    let _: [fn(Expr, Vec<Expr>) -> Expr; 5] = [
        functions::predict_gbdt,
        functions::predict_gbdt_class,
        functions::predict_gbdt_proba,
        functions::predict_gbdt_raw,
        functions::gbdt_shap,
    ];
    let _: fn(Expr, &str, Vec<Expr>) -> Expr = functions::gbdt_partial_dependence;
    let _: [fn(Expr) -> Expr; 3] = [functions::gbdt_id, functions::gbdt_describe, functions::gbdt_report];
    let _: fn(Expr, &str, Options) -> Expr = functions::export_gbdt;

    #[cfg(feature = "distributed")]
    {
        let cluster = datafusion_gbdt::Cluster::default().with_token("").with_timeout(std::time::Duration::ZERO);
        cluster.connect(ctx, [""]).await?;
        cluster.serve(ctx, tokio::net::TcpListener::bind("").await?)?.await?;
    }
    Ok(())
}
