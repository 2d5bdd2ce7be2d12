//! Scoring: binding columns to a model's features, running it, and shaping the results.

mod binding;
mod holdings;
mod model_column;
mod output;
mod scorer;

pub(crate) use binding::Arguments;
pub(crate) use holdings::{decisions, decisions_type, merged};
pub(crate) use model_column::{model_array, model_bytes, model_fields, model_type};
pub(crate) use output::Output;
pub(crate) use scorer::Scorer;
