//! Areas under the curves that a binary score traces as its threshold moves.

use std::fmt::Debug;
use std::marker::PhantomData;

use super::accumulator::{Pairs, Summary};
use super::exact_sum::ExactSum;
use super::rows::Row;

pub(super) trait Curve: Debug + Default + Send + Sync + 'static {
    /// `rows` are in rising order of score.
    fn area(rows: &[[f64; 2]]) -> Option<f64>;
}

#[derive(Debug, Default)]
pub(super) struct Area<C> {
    /// Score and weight. The weight's sign is the class, which saves a third of the memory.
    rows: Pairs,
    curve: PhantomData<C>,
}

impl<C: Curve> Summary for Area<C> {
    fn add(&mut self, row: Row) {
        self.rows.push(row.prediction, if row.label == 1.0 { row.weight } else { -row.weight });
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.rows.to_bytes()
    }

    fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        self.rows.merge(bytes)
    }

    fn value(&mut self) -> Option<f64> {
        // Products of fractional weights round, which could lift a perfect ranking just above 1.
        Some(C::area(self.rows.sorted())?.min(1.0))
    }

    fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes()
    }
}

/// A power of two near the largest weight with this sign. Dividing by it is exact and keeps products in range.
pub(super) fn weight_unit(rows: &[[f64; 2]], sign: f64) -> Option<f64> {
    let largest = rows.iter().map(|[_, weight]| sign * weight).fold(0.0, f64::max);
    let exponent_only = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
    (largest > 0.0).then_some(exponent_only.max(f64::MIN_POSITIVE))
}

/// The positive and the negative weight at each score, in these units.
fn ties(rows: &[[f64; 2]], positive_unit: f64, negative_unit: f64) -> impl DoubleEndedIterator<Item = (f64, f64)> {
    rows.chunk_by(|a, b| a[0] == b[0]).map(move |tie| {
        tie.iter().fold((0.0, 0.0), |(positive, negative), &[_, weight]| match weight > 0.0 {
            true => (positive + weight / positive_unit, negative),
            false => (positive, negative - weight / negative_unit),
        })
    })
}

/// The chance that a positive row outscores a negative one, with ties counting half.
#[derive(Debug, Default)]
pub(super) struct Roc;

impl Curve for Roc {
    fn area(rows: &[[f64; 2]]) -> Option<f64> {
        let (mut won, mut positives, mut negatives) = (ExactSum::default(), ExactSum::default(), 0.0);
        for (positive, negative) in ties(rows, weight_unit(rows, 1.0)?, weight_unit(rows, -1.0)?) {
            won.add(positive * (negatives + negative / 2.0));
            positives.add(positive);
            negatives += negative;
        }
        Some(won.value() / (positives.value() * negatives))
    }
}

/// The mean, over the positive rows, of the precision among the rows that score at least as high.
#[derive(Debug, Default)]
pub(super) struct PrecisionRecall;

impl Curve for PrecisionRecall {
    fn area(rows: &[[f64; 2]]) -> Option<f64> {
        let unit = weight_unit(rows, 1.0)?;
        let (mut area, mut total) = (ExactSum::default(), ExactSum::default());
        let (mut positives, mut negatives) = (0.0, 0.0);
        for (positive, negative) in ties(rows, unit, unit).rev() {
            positives += positive;
            negatives += negative;
            if positive > 0.0 {
                area.add(positive * (positives / (positives + negatives)));
                total.add(positive);
            }
        }
        Some(area.value() / total.value())
    }
}
