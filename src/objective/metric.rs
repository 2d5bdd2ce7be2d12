//! The metrics that training measures itself by. They decide when it stops, so they use only the arithmetic of `math`,
//! and add rows up as integers.

use std::fmt;
use std::str::FromStr;

use super::curve::Curve;
use super::fixed::{extent, quantise, total, wide_scale};
use super::math::{exp, greater, lesser, ln};
use super::ranking::{discount, gain, ideal};
use super::{Link, Objective, Pointwise};
use crate::error::{Error, Result, input_err, list_names};
use crate::team::Team;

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

/// One member's labels. Those of a query are together, in an order that their content fixes.
pub(crate) struct Outcomes {
    pub team: Team,
    pub outputs: usize,
    pub objective: Objective,
    pub link: Link,
    /// For an objective without classes, other than ranking.
    pub pointwise: Option<Pointwise>,
    /// A value, a class's number, or for a binary model 1 for the positive class and 0 for the other.
    pub labels: Vec<f64>,
    pub weights: Vec<f64>,
    /// The number of rows in each query.
    pub queries: Vec<usize>,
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

    /// `margins` are row-major. NaN where the metric is undefined.
    #[inline(always)]
    pub fn measure(self, rows: &Outcomes, margins: &[f64]) -> Result<f64> {
        let outputs = rows.outputs;
        let predictions = || {
            let mut predictions = margins.to_vec();
            let width = if rows.link == Link::Softmax { outputs } else { usize::MAX };
            predictions.chunks_mut(width).for_each(|row| rows.link.apply(row));
            predictions
        };
        let value = match (self, rows.objective) {
            (Self::Rmse, _) => rows.mean(&predictions(), |it, label| (it - label) * (it - label)).map(f64::sqrt),
            (Self::Mse, _) => rows.mean(&predictions(), |it, label| (it - label) * (it - label)),
            (Self::Mae, _) => rows.mean(&predictions(), |it, label| (it - label).abs()),
            (Self::LogLoss, Objective::Softmax) => {
                let predictions = predictions();
                let own = predictions.chunks(outputs).zip(&rows.labels).map(|(row, &label)| row[label as usize]);
                rows.mean(&own.collect::<Vec<_>>(), |own, _| surprise(own))
            }
            (Self::LogLoss, Objective::OneVsAll) => {
                let of_row = |(row, &label): (&[f64], &f64)| {
                    let right =
                        row.iter().enumerate().map(|(class, it)| if class == label as usize { *it } else { 1.0 - it });
                    right.map(surprise).sum()
                };
                rows.mean(&predictions().chunks(outputs).zip(&rows.labels).map(of_row).collect::<Vec<_>>(), |it, _| it)
            }
            (Self::LogLoss, Objective::Binary) => {
                rows.mean(&predictions(), |it, label| surprise(if label == 1.0 { it } else { 1.0 - it }))
            }
            (Self::LogLoss, _) => {
                rows.mean(&predictions(), |it, label| label * surprise(it) + (1.0 - label) * surprise(1.0 - it))
            }
            (Self::Error, Objective::Binary) => rows.mean(margins, |it, label| ((it > 0.0) != (label == 1.0)).into()),
            (Self::Error, _) => {
                let likeliest =
                    |row: &[f64]| (1..outputs).fold(0, |best, it| if row[it] > row[best] { it } else { best });
                let classes: Vec<_> = margins.chunks(outputs).map(|row| likeliest(row) as f64).collect();
                rows.mean(&classes, |class, label| (class != label).into())
            }
            (Self::RocAuc | Self::AveragePrecision, _) => rows.area(margins, self == Self::RocAuc),
            (Self::Ndcg(ranks), _) => rows.ndcg(margins, ranks),
            (Self::LossOf(_), _) => {
                rows.pointwise.map_or(Ok(f64::NAN), |loss| rows.mean(margins, |it, label| loss.at(it, label)))
            }
        }?;
        // A model stores this, and processors differ in the sign of the NaN that they make.
        Ok(if value.is_nan() { f64::NAN } else { value })
    }
}

/// Clipped as the `log_loss` aggregate is.
#[inline(always)]
fn surprise(probability: f64) -> f64 {
    -ln(lesser(greater(probability, f64::EPSILON), 1.0 - f64::EPSILON))
}

impl Pointwise {
    /// The loss itself, without the terms that only the label decides.
    #[inline(always)]
    fn at(self, score: f64, label: f64) -> f64 {
        let [gradient, _] = self.derivatives(score, label);
        match self {
            Self::Squared | Self::Huber(_) => gradient * (score - label - gradient / 2.0),
            Self::Absolute | Self::Quantile(_) => gradient * (score - label),
            Self::Poisson => exp(score) - label * score,
            Self::Tweedie(power) if power > 1.0 => {
                exp((2.0 - power) * score) / (2.0 - power) - label * exp((1.0 - power) * score) / (1.0 - power)
            }
            Self::Tweedie(_) => exp(score) - label * score,
            Self::Gamma => label * exp(-score) + score,
            Self::CrossEntropy => ln(1.0 + exp(score)) - label * score,
        }
    }
}

impl Outcomes {
    #[inline(always)]
    fn mean(&self, values: &[f64], loss: impl Fn(f64, f64) -> f64) -> Result<f64> {
        let mut losses = vec![0.0; values.len()];
        for (((weighted, &value), &label), weight) in losses.iter_mut().zip(values).zip(&self.labels).zip(&self.weights)
        {
            *weighted = loss(value, label) * weight;
        }
        Ok(total(&self.team, &losses)? / total(&self.team, &self.weights)?)
    }

    fn area(&self, margins: &[f64], is_roc: bool) -> Result<f64> {
        let (rows, heaviest) = extent(&self.team, &self.weights)?;
        let scale = wide_scale(rows, heaviest);
        let by_class = |(&weight, &label): (&f64, &f64)| [1.0 - label, label].map(|is| quantise(is * weight, scale));
        let own = Curve::new(margins, self.weights.iter().zip(&self.labels).map(by_class));
        self.team.decide(0, own, |parts| Ok(Curve::merge(&parts).area(is_roc)))
    }

    /// Tied rows share their ranks' discounts. A query weighs the mean of its rows' weights.
    fn ndcg(&self, margins: &[f64], ranks: usize) -> Result<f64> {
        let longest = self.queries.iter().max().copied().unwrap_or(0);
        let discounts: Vec<_> = (0..ranks.min(longest)).map(discount).collect();
        let (mut start, mut scores, mut weights) = (0, Vec::new(), Vec::new());
        for &length in &self.queries {
            let (margins, labels) = (&margins[start..][..length], &self.labels[start..][..length]);
            let (mut rank, mut found) = (0, 0.0);
            for tie in best_first(margins).chunk_by(|&a, &b| margins[a] == margins[b]) {
                let mean_gain = tie.iter().map(|&row| gain(labels[row])).sum::<f64>() / tie.len() as f64;
                found += mean_gain * discounts.iter().skip(rank).take(tie.len()).sum::<f64>();
                rank += tie.len();
            }
            let best = ideal(labels.iter().map(|&label| gain(label)).collect(), &discounts);
            let weight = self.weights[start..][..length].iter().sum::<f64>() / length as f64;
            scores.push(weight * if best > 0.0 { found / best } else { 1.0 });
            weights.push(weight);
            start += length;
        }
        Ok(total(&self.team, &scores)? / total(&self.team, &weights)?)
    }
}

fn best_first(margins: &[f64]) -> Vec<usize> {
    let mut rows: Vec<_> = (0..margins.len()).collect();
    rows.sort_by(|&a, &b| margins[b].total_cmp(&margins[a]));
    rows
}
