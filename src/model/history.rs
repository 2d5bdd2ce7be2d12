//! What was measured after each round of training.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    pub metric: String,
    /// One for each round, from round 1. NaN where the metric is undefined.
    pub training: Vec<f64>,
    /// Like `training`, on the rows that were held out. Empty if none were.
    pub validation: Vec<f64>,
    /// The round at which `validation` was best, if training stopped on it.
    pub best_round: Option<u32>,
}
