//! The area under the ROC curve: the chance that a positive row outscores a negative one, with ties counting half.

use super::accumulator::Summary;
use super::exact_sum::ExactSum;
use super::rows::Row;

#[derive(Debug, Default)]
pub(super) struct RocAuc {
    /// Score and weight. The weight's sign is the class, which saves a third of the memory.
    rows: Vec<[f64; 2]>,
}

impl RocAuc {
    /// A power of two near the largest weight with this sign. Dividing by it is exact and keeps products in range.
    fn weight_unit(&self, sign: f64) -> Option<f64> {
        let largest = self.rows.iter().map(|[_, weight]| sign * weight).fold(0.0, f64::max);
        let exponent_only = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
        (largest > 0.0).then_some(exponent_only.max(f64::MIN_POSITIVE))
    }
}

impl Summary for RocAuc {
    fn add(&mut self, row: Row) {
        // Adding zero turns -0 into 0, so that the two sort as the tie they are.
        self.rows.push([row.prediction + 0.0, if row.label == 1.0 { row.weight } else { -row.weight }]);
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.rows.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        let (values, []) = bytes.as_chunks::<8>() else { return None };
        let (rows, []) = values.as_chunks::<2>() else { return None };
        self.rows.extend(rows.iter().map(|row| row.map(f64::from_le_bytes)));
        Some(())
    }

    fn value(&mut self) -> Option<f64> {
        let (positive_unit, negative_unit) = (self.weight_unit(1.0)?, self.weight_unit(-1.0)?);
        // Sorting by weight too leaves one possible order, so the running sums always round alike.
        self.rows.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));

        let (mut won, mut positives, mut negatives) = (ExactSum::default(), ExactSum::default(), 0.0);
        for tie in self.rows.chunk_by(|a, b| a[0] == b[0]) {
            let (mut positive, mut negative) = (0.0, 0.0);
            for &[_, weight] in tie {
                if weight > 0.0 {
                    positive += weight / positive_unit;
                } else {
                    negative -= weight / negative_unit;
                }
            }
            won.add(positive * (negatives + negative / 2.0));
            positives.add(positive);
            negatives += negative;
        }
        // Products of fractional weights round, which could lift a perfect ranking just above 1.
        Some((won.value() / (positives.value() * negatives)).min(1.0))
    }

    fn heap_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<[f64; 2]>()
    }
}
