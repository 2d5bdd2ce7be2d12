//! Times scoring one row at a time, through the Rust API and through a prepared statement, for `speed.py`.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_gbdt::{Model, allow_file_access, sql};

const API_CALLS: usize = 200_000;
const STATEMENTS: usize = 200;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [model_path, rows_path] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: one_row MODEL ROWS.parquet".into());
    };
    let ctx = SessionContext::new();
    allow_file_access(&ctx)?;
    let import = format!("SELECT model FROM read_gbdt('{}')", model_path.replace('\'', "''"));
    let imported = sql(&ctx, &import).await?.collect().await?;
    let model = Model::from_column(imported[0].column(0), 0)?.ok_or("the file has no model")?;
    let batches = ctx.read_parquet(rows_path, ParquetReadOptions::default()).await?.collect().await?;
    let rows: Vec<_> =
        batches.iter().flat_map(|it| (0..it.num_rows()).map(|row| it.slice(row, 1))).take(1_000).collect();

    let started = Instant::now();
    for row in rows.iter().cycle().take(API_CALLS) {
        black_box(model.predict(row)?);
    }
    let api = started.elapsed().as_secs_f64() / API_CALLS as f64;

    sql(&ctx, &format!("CREATE MODEL m AS {import}")).await?.collect().await?;
    let (types, features): (Vec<_>, Vec<_>) = (1..)
        .zip(rows[0].schema_ref().fields())
        .map(|(place, field)| ("REAL", format!("${place} AS \"{}\"", field.name().replace('"', "\"\""))))
        .unzip();
    let query = format!("SELECT predict_gbdt('m', t.*) FROM (SELECT {}) t", features.join(", "));
    sql(&ctx, &format!("PREPARE score({}) AS {query}", types.join(", "))).await?.collect().await?;
    let statements: Vec<_> = rows.iter().cycle().take(STATEMENTS).map(execution).collect::<Result<_, _>>()?;
    let started = Instant::now();
    for statement in &statements {
        black_box(sql(&ctx, statement).await?.collect().await?);
    }
    let prepared = started.elapsed().as_secs_f64() / STATEMENTS as f64;
    println!("{}", serde_json::json!({"api": api, "prepared": prepared}));
    Ok(())
}

fn execution(row: &RecordBatch) -> Result<String, Box<dyn Error>> {
    let values: Vec<_> = row.columns().iter().map(|it| array_value_to_string(it, 0)).collect::<Result<_, _>>()?;
    Ok(format!("EXECUTE score({})", values.join(", ")))
}
