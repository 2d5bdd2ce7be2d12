//! Metrics that are a weighted mean of a loss for each row.

use std::fmt::Debug;
use std::marker::PhantomData;

use super::accumulator::Summary;
use super::exact_sum::ExactSum;
use super::rows::Row;

pub(super) trait Loss: Debug + Default + Send + Sync + 'static {
    fn of(label: f64, prediction: f64) -> f64;

    fn finish(mean: f64) -> f64 {
        mean
    }
}

#[derive(Debug, Default)]
pub(super) struct Rmse;

impl Loss for Rmse {
    fn of(label: f64, prediction: f64) -> f64 {
        (label - prediction) * (label - prediction)
    }

    fn finish(mean: f64) -> f64 {
        mean.sqrt()
    }
}

#[derive(Debug, Default)]
pub(super) struct Mae;

impl Loss for Mae {
    fn of(label: f64, prediction: f64) -> f64 {
        (label - prediction).abs()
    }
}

#[derive(Debug, Default)]
pub(super) struct LogLoss;

impl Loss for LogLoss {
    fn of(label: f64, prediction: f64) -> f64 {
        let own = if label == 1.0 { prediction } else { 1.0 - prediction };
        // scikit-learn's clipping, which keeps one confident miss from making the mean infinite.
        -own.clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln()
    }
}

#[derive(Debug, Default)]
pub(super) struct Mean<L> {
    losses: ExactSum,
    weights: ExactSum,
    loss: PhantomData<L>,
}

impl<L: Loss> Summary for Mean<L> {
    fn add(&mut self, row: Row) {
        self.losses.add(row.weight * L::of(row.label, row.prediction));
        self.weights.add(row.weight);
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.losses.write(&mut bytes);
        self.weights.write(&mut bytes);
        bytes
    }

    fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        let rest = self.losses.merge(bytes)?;
        self.weights.merge(rest)?.is_empty().then_some(())
    }

    fn value(&mut self) -> Option<f64> {
        let weight = self.weights.value();
        (weight > 0.0).then(|| L::finish(self.losses.value() / weight))
    }
}
