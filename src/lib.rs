//! Gradient-boosted trees as Apache DataFusion SQL functions, on CPUs and GPUs.
//!
//! [`register_all`] adds the functions to a session, [`functions`] builds the same calls for DataFrames, and
//! [`Model`] scores Arrow batches without SQL.
//!
//! ```
//! use datafusion::prelude::*;
//! use datafusion_gbdt::Model;
//! use datafusion_gbdt::functions::{predict_gbdt, train_gbdt};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ctx = SessionContext::new();
//! datafusion_gbdt::register_all(&ctx)?;
//! let rows = ctx.sql("SELECT value AS x, value >= 150 AS y FROM range(200)").await?;
//!
//! let train = train_gbdt(col("y"), vec![col("x")], vec![("num_leaves", lit(4))]);
//! let trained = rows.clone().aggregate(vec![], vec![train])?.collect().await?;
//! let model = Model::from_column(trained[0].column(0), 0)?.ok_or("no rows")?;
//!
//! let batches = ctx.sql("SELECT unnest([3, 900]) AS x").await?.collect().await?;
//! let risk = model.predict(&batches[0])?;
//! assert!(risk.value(0) < 0.01 && risk.value(1) > 0.99);
//!
//! let scored = rows.with_column("risk", predict_gbdt(lit(&model), vec![col("x")]))?;
//! assert_eq!(scored.filter(col("risk").gt(lit(0.5)))?.count().await?, 50);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs, clippy::undocumented_unsafe_blocks, clippy::print_stdout, clippy::print_stderr)]

// Each module uses only those below it.
mod sql;

mod api;

mod engine;

mod learn;
mod predict;

mod device;

mod model;

mod objective;

mod data;

mod cache;
mod error;

pub use api::Model;
pub use error::Error;
pub use sql::{TrainingProgress, functions, register_all};
