//! Measuring margins against labels. That decides when training stops, so it uses only the arithmetic of `math`, and
//! adds rows up as integers.

use rayon::prelude::*;

use super::curve::Curve;
use super::fixed::{extent, quantise, total, wide_scale};
use super::math::{exp, greater, lesser, ln};
use super::ranking::{discount, gain, ideal};
use super::{Link, Metric, Objective, Pointwise};
use crate::device::cpu::Isa;
use crate::error::Result;
use crate::team::Team;

/// Margins that one task measures.
const PIECE: usize = 8_192;

/// One member's labels. Those of a query are together, in an order that their content fixes.
pub(crate) struct Outcomes {
    pub team: Team,
    pub isa: Isa,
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

fn pieces_of(terms: &[f64]) -> Vec<&[f64]> {
    terms.chunks(PIECE).collect()
}

/// Gives each row the loss of its value and label.
#[inline(always)]
fn fill(losses: &mut [f64], values: &[f64], labels: &[f64], loss: impl Fn(f64, f64) -> f64) {
    for ((own, &value), &label) in losses.iter_mut().zip(values).zip(labels) {
        *own = loss(value, label);
    }
}

impl Outcomes {
    /// `margins` are row-major. NaN where the metric is undefined.
    pub fn measure(&self, metric: Metric, margins: &[f64]) -> Result<f64> {
        let value = match metric {
            Metric::RocAuc | Metric::AveragePrecision => self.area(margins, metric == Metric::RocAuc),
            Metric::Ndcg(ranks) => self.ndcg(margins, ranks),
            Metric::Rmse => self.mean_loss(metric, margins).map(f64::sqrt),
            _ => self.mean_loss(metric, margins),
        }?;
        // A model stores this, and processors differ in the sign of the NaN that they make.
        Ok(if value.is_nan() { f64::NAN } else { value })
    }

    fn mean_loss(&self, metric: Metric, margins: &[f64]) -> Result<f64> {
        let rows = PIECE.div_ceil(self.outputs);
        let of_piece = |(margins, labels, weights): (&[f64], &[f64], &[f64])| {
            let mut losses = vec![0.0; labels.len()];
            self.isa.run(
                #[inline(always)]
                || {
                    self.find_losses(metric, margins, labels, &mut losses);
                    losses.iter_mut().zip(weights).for_each(|(loss, weight)| *loss *= weight);
                },
            );
            losses
        };
        let pieces =
            (margins.par_chunks(rows * self.outputs), self.labels.par_chunks(rows), self.weights.par_chunks(rows));
        let losses: Vec<_> = pieces.into_par_iter().map(of_piece).collect();
        self.ratio(&Vec::from_iter(losses.iter().map(Vec::as_slice)), &pieces_of(&self.weights))
    }

    fn ratio(&self, weighted: &[&[f64]], weights: &[&[f64]]) -> Result<f64> {
        Ok(total(&self.team, self.isa, weighted)? / total(&self.team, self.isa, weights)?)
    }

    #[inline(always)]
    fn find_losses(&self, metric: Metric, margins: &[f64], labels: &[f64], losses: &mut [f64]) {
        let (outputs, mut values) = (self.outputs, margins.to_vec());
        if !matches!(metric, Metric::Error | Metric::LossOf(_)) {
            for row in values.chunks_mut(if self.link == Link::Softmax { outputs } else { usize::MAX }) {
                self.link.apply(row);
            }
        }
        let rows = values.chunks(outputs).zip(labels).map(|(row, &label)| (row, label as usize));
        match (metric, self.objective) {
            (Metric::Rmse | Metric::Mse, _) => fill(losses, &values, labels, |it, label| (it - label) * (it - label)),
            (Metric::Mae, _) => fill(losses, &values, labels, |it, label| (it - label).abs()),
            (Metric::LogLoss, Objective::Softmax) => {
                fill(losses, &Vec::from_iter(rows.map(|(row, class)| row[class])), labels, |own, _| surprise(own));
            }
            (Metric::LogLoss, Objective::OneVsAll) => {
                for (loss, (row, own)) in losses.iter_mut().zip(rows) {
                    let right = row.iter().enumerate().map(|(class, it)| if class == own { *it } else { 1.0 - it });
                    *loss = right.map(surprise).sum();
                }
            }
            (Metric::LogLoss, Objective::Binary) => {
                fill(losses, &values, labels, |it, label| surprise(if label == 1.0 { it } else { 1.0 - it }));
            }
            (Metric::LogLoss, _) => {
                fill(losses, &values, labels, |it, label| label * surprise(it) + (1.0 - label) * surprise(1.0 - it));
            }
            (Metric::Error, Objective::Binary) => {
                fill(losses, &values, labels, |it, label| ((it > 0.0) != (label == 1.0)).into());
            }
            (Metric::Error, _) => {
                for (loss, (row, own)) in losses.iter_mut().zip(rows) {
                    let likeliest = (1..outputs).fold(0, |best, it| if row[it] > row[best] { it } else { best });
                    *loss = (likeliest != own).into();
                }
            }
            _ => match self.pointwise {
                Some(loss) => fill(losses, &values, labels, |it, label| loss.at(it, label)),
                None => losses.fill(f64::NAN),
            },
        }
    }

    fn area(&self, margins: &[f64], is_roc: bool) -> Result<f64> {
        let (rows, heaviest) = extent(&self.team, self.isa, &pieces_of(&self.weights))?;
        let scale = wide_scale(rows, heaviest);
        let own = Curve::new(margins, |row| quantise((2.0 * self.labels[row] - 1.0) * self.weights[row], scale));
        self.team.decide(0, own, |parts| Ok(Curve::merge(parts).area(is_roc)))
    }

    /// Tied rows share their ranks' discounts. A query weighs the mean of its rows' weights.
    fn ndcg(&self, margins: &[f64], ranks: usize) -> Result<f64> {
        let longest = self.queries.iter().max().copied().unwrap_or(0);
        let discounts: Vec<_> = (0..ranks.min(longest)).map(discount).collect();
        let starts = self.queries.iter().scan(0, |next, length| Some(std::mem::replace(next, *next + length)));
        let of_query = |(start, &length): (usize, &usize)| {
            let (margins, labels) = (&margins[start..][..length], &self.labels[start..][..length]);
            let (mut rank, mut found) = (0, 0.0);
            for tie in best_first(margins).chunk_by(|&a, &b| margins[a] == margins[b]) {
                let mean_gain = tie.iter().map(|&row| gain(labels[row])).sum::<f64>() / tie.len() as f64;
                found += mean_gain * discounts.iter().skip(rank).take(tie.len()).sum::<f64>();
                rank += tie.len();
            }
            let best = ideal(labels.iter().map(|&label| gain(label)).collect(), &discounts);
            let weight = self.weights[start..][..length].iter().sum::<f64>() / length as f64;
            (weight * if best > 0.0 { found / best } else { 1.0 }, weight)
        };
        let queries = Vec::from_iter(starts).into_par_iter().zip(&self.queries).with_min_len(32);
        let (scores, weights): (Vec<_>, Vec<_>) = queries.map(of_query).unzip();
        self.ratio(&[&scores], &[&weights])
    }
}

fn best_first(margins: &[f64]) -> Vec<usize> {
    let mut rows: Vec<_> = (0..margins.len()).collect();
    rows.sort_by(|&a, &b| margins[b].total_cmp(&margins[a]));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_add_up_to_the_plain_mean() {
        let (mut random, rows, outputs) = (fastrand::Rng::with_seed(4), 5 * PIECE + 77, 3);
        let margins = Vec::from_iter((0..rows * outputs).map(|_| 4.0 * random.f64()));
        let labels = Vec::from_iter((0..rows).map(|_| f64::from(random.u8(..3))));
        let weights = Vec::from_iter((0..rows).map(|row| random.f64() * row as f64));
        let weighted = margins.chunks(outputs).zip(&labels).zip(&weights).map(|((row, &label), weight)| {
            weight * (row.iter().map(|margin| margin.exp()).sum::<f64>().ln() - row[label as usize])
        });
        let expected = weighted.sum::<f64>() / weights.iter().sum::<f64>();
        let (team, isa, objective, link) = (Team::default(), Isa::best(), Objective::Softmax, Link::Softmax);
        let outcomes =
            Outcomes { team, isa, outputs, objective, link, pointwise: None, labels, weights, queries: Vec::new() };
        assert!((outcomes.measure(Metric::LogLoss, &margins).unwrap() - expected).abs() < 1e-11);
    }
}
