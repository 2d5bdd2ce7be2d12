//! The metrics that training can measure itself by.

use std::fmt;
use std::str::FromStr;

use super::Objective;
use crate::error::{Error, Result, input_err, list_names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Rmse,
    Mse,
    Mae,
    LogLoss,
    Error,
    RocAuc,
    AveragePrecision,
    /// Holds the number of ranks that count.
    Ndcg(usize),
    /// The loss of an objective that no other metric is.
    LossOf(Objective),
}

/// Each metric's name, then its aliases.
const NAMES: &[(Metric, &[&str])] = &[
    (Metric::Rmse, &["rmse", "l2_root", "root_mean_squared_error"]),
    (Metric::Mse, &["mse", "l2", "mean_squared_error"]),
    (Metric::Mae, &["mae", "l1", "mean_absolute_error"]),
    (Metric::LogLoss, &["log_loss", "logloss", "binary_logloss", "multi_logloss", "mlogloss", "cross_entropy"]),
    (Metric::Error, &["error", "binary_error", "multi_error", "merror"]),
    (Metric::RocAuc, &["roc_auc", "auc"]),
    (Metric::AveragePrecision, &["average_precision"]),
    (Metric::Ndcg(10), &["ndcg@10", "ndcg"]),
    (Metric::LossOf(Objective::Huber), &["huber"]),
    (Metric::LossOf(Objective::Quantile), &["quantile"]),
    (Metric::LossOf(Objective::Poisson), &["poisson"]),
    (Metric::LossOf(Objective::Gamma), &["gamma"]),
    (Metric::LossOf(Objective::Tweedie), &["tweedie"]),
];

impl FromStr for Metric {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let name = given.to_lowercase();
        let ranks = name.strip_prefix("ndcg@").and_then(|it| it.parse().ok()).filter(|it| (1..=10_000).contains(it));
        match ranks.map(Self::Ndcg).or(NAMES.iter().find(|(_, it)| it.contains(&name.as_str())).map(|(it, _)| *it)) {
            Some(metric) => Ok(metric),
            None => {
                let names: Vec<_> = NAMES.iter().map(|(_, names)| format!("'{}'", names[0])).collect();
                input_err!("option 'metric' must be one of {}, not '{given}'", names.join(", "))
            }
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ndcg(ranks) => write!(formatter, "ndcg@{ranks}"),
            Self::LossOf(objective) => formatter.write_str(objective.name()),
            _ => NAMES.iter().filter(|(it, _)| it == self).try_for_each(|(_, names)| formatter.write_str(names[0])),
        }
    }
}

impl Metric {
    pub fn of(objective: Objective) -> Self {
        match objective {
            Objective::Regression => Self::Rmse,
            Objective::L1 => Self::Mae,
            Objective::Binary | Objective::Softmax | Objective::OneVsAll | Objective::CrossEntropy => Self::LogLoss,
            Objective::LambdaRank => Self::Ndcg(10),
            other => Self::LossOf(other),
        }
    }

    pub fn check(self, objective: Objective) -> Result<()> {
        let suits = |metric: Self| match metric {
            Self::Rmse | Self::Mse | Self::Mae => !objective.is_multiclass() && objective != Objective::LambdaRank,
            Self::LogLoss => Self::of(objective) == metric,
            Self::Error => objective.has_classes(),
            Self::RocAuc | Self::AveragePrecision => objective == Objective::Binary,
            Self::Ndcg(_) => objective == Objective::LambdaRank,
            Self::LossOf(own) => own == objective,
        };
        if suits(self) {
            return Ok(());
        }
        let others = list_names(NAMES.iter().filter(|(metric, _)| suits(*metric)).map(|(_, names)| names[0]));
        input_err!("metric '{self}' cannot measure objective '{}'. Use {others}", objective.name())
    }

    /// Whether `value` is better than `other`. Any number is better than NaN.
    pub fn prefers(self, value: f64, other: f64) -> bool {
        let is_a_score = matches!(self, Self::RocAuc | Self::AveragePrecision | Self::Ndcg(_));
        !value.is_nan() && (other.is_nan() || if is_a_score { value > other } else { value < other })
    }
}
