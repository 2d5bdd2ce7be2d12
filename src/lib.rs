//! Gradient-boosted trees as Apache DataFusion SQL functions, on CPUs and GPUs.
//!
//! [`register_all`] adds the functions to a session, [`functions`] builds the same calls for DataFrames, and
//! [`Model`] scores Arrow batches without SQL.
//!
//! ```
#![doc = include_str!("../docs/embed.rs")]
//! ```
#![warn(missing_docs, clippy::undocumented_unsafe_blocks, clippy::print_stdout, clippy::print_stderr)]

// Each module uses only those below it.
mod sql;

mod api;

mod engine;

#[cfg(test)]
mod exercise;

mod export;

mod explain;

mod import;

mod learn;

mod predict;

mod device;

mod model;

mod objective;

mod data;

mod team;

mod cache;
mod error;
mod pages;

pub use api::Model;
pub use engine::Limits;
pub use error::Error;
#[cfg(feature = "distributed")]
pub use sql::Cluster;
#[cfg(feature = "ffi")]
#[doc(hidden)]
pub use sql::ffi;
pub use sql::{TrainingProgress, allow_file_access, functions, register_all, sql, sql_with_options};
