//! The coefficient of determination: the share of the labels' variance that the predictions account for.
//!
//! The variance is a difference of sums that may agree in most of their digits, as they do for timestamps. So the
//! products in those sums are exact too, and nothing is rounded before the subtraction.

use super::accumulator::Summary;
use super::exact_sum::{ExactSum, exact_product};
use super::rows::Row;

#[derive(Debug, Default)]
pub(super) struct R2 {
    rows: u64,
    weights: ExactSum,
    labels: ExactSum,
    squared_labels: ExactSum,
    squared_errors: ExactSum,
}

impl R2 {
    /// The weighted sum of `label - centre`.
    fn deviations(&self, centre: f64) -> ExactSum {
        let mut sum = self.labels.clone();
        sum.add_multiple(&self.weights, -centre);
        sum
    }

    /// The weighted sum of `(label - mean)²`.
    fn spread(&self) -> f64 {
        let weight = self.weights.value();
        let rough_mean = self.labels.value() / weight;
        // The double nearest to the mean, which for equal labels is that label.
        let centre = rough_mean + self.deviations(rough_mean).value() / weight;
        let deviations = self.deviations(centre);
        let mut about_centre = self.squared_labels.clone();
        about_centre.add_multiple(&self.labels, -centre);
        about_centre.add_multiple(&deviations, -centre);
        about_centre.value() - deviations.value() * (deviations.value() / weight)
    }
}

impl Summary for R2 {
    fn add(&mut self, Row { label, prediction, weight }: Row) {
        self.rows += 1;
        self.weights.add(weight);
        for part in exact_product(weight, label) {
            self.labels.add(part);
            exact_product(part, label).into_iter().for_each(|part| self.squared_labels.add(part));
        }
        self.squared_errors.add(weight * ((label - prediction) * (label - prediction)));
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.rows.to_le_bytes().to_vec();
        for sum in [&self.weights, &self.labels, &self.squared_labels, &self.squared_errors] {
            sum.write(&mut bytes);
        }
        bytes
    }

    fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        let (rows, mut rest) = bytes.split_first_chunk()?;
        self.rows = self.rows.checked_add(u64::from_le_bytes(*rows))?;
        for sum in [&mut self.weights, &mut self.labels, &mut self.squared_labels, &mut self.squared_errors] {
            rest = sum.merge(rest)?;
        }
        rest.is_empty().then_some(())
    }

    fn value(&mut self) -> Option<f64> {
        (self.rows >= 2).then(|| match (self.squared_errors.value(), self.spread()) {
            (0.0, _) => 1.0,
            // scikit-learn's choice for equal labels, in place of minus infinity.
            (_, ..=0.0) => 0.0,
            (errors, spread) => 1.0 - errors / spread,
        })
    }
}
