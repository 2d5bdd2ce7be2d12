//! The areas under a binary model's curves, from a histogram of its margins that a team can merge.
//!
//! Each distinct margin has a bin. If that makes too many, all margins lose the fewest low bits that leave few enough,
//! which does not depend on who holds which rows.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::Keyed;
use crate::device::cpu::TASK_ROWS;

const MAX_BINS: usize = 1 << 17;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Curve {
    dropped_bits: usize,
    /// Ascending keys, each with the weight of its negative and its positive rows.
    bins: Vec<(i64, [i64; 2])>,
}

impl Curve {
    pub fn new(margins: &[f64], weights: impl IndexedParallelIterator<Item = [i64; 2]>) -> Self {
        let rows = margins.par_iter().map(|margin| margin.key()).zip(weights);
        Self::tally(rows.with_min_len(TASK_ROWS).collect(), 0)
    }

    pub fn merge(parts: &[Self]) -> Self {
        let dropped_bits = parts.iter().map(|part| part.dropped_bits).max().unwrap_or(0);
        let bins = parts.iter().flat_map(|part| {
            part.bins.iter().map(move |&(key, weights)| (key >> (dropped_bits - part.dropped_bits), weights))
        });
        Self::tally(bins.collect(), dropped_bits)
    }

    fn tally(mut rows: Vec<(i64, [i64; 2])>, dropped_bits: usize) -> Self {
        rows.par_sort_unstable_by_key(|(key, _)| *key);
        // Two neighbours stay apart for as long as their highest differing bit is kept.
        let mut gaps_by_width = [0; 65];
        rows.windows(2).for_each(|pair| gaps_by_width[64 - (pair[0].0 ^ pair[1].0).leading_zeros() as usize] += 1);
        let more = (0..63).find(|more| gaps_by_width[more + 1..].iter().sum::<usize>() < MAX_BINS).unwrap_or(63);
        let bin = |tie: &[(i64, [i64; 2])]| {
            (tie[0].0 >> more, [0, 1].map(|class| tie.iter().map(|(_, weights)| weights[class]).sum()))
        };
        let bins = rows.chunk_by(|a, b| a.0 >> more == b.0 >> more).map(bin).collect();
        Self { dropped_bits: dropped_bits + more, bins }
    }

    /// Under the ROC curve, or under the steps of precision against recall.
    pub fn area(&self, is_roc: bool) -> f64 {
        let (mut area, mut positives, mut negatives) = (0.0, 0.0, 0.0);
        for [negative, positive] in self.bins.iter().rev().map(|(_, weights)| weights.map(|weight| weight as f64)) {
            (positives, negatives) = (positives + positive, negatives + negative);
            if is_roc {
                area += negative * (positives - positive / 2.0);
            } else if positive > 0.0 {
                area += positive * positives / (positives + negatives);
            }
        }
        area / if is_roc { positives * negatives } else { positives }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_margins_give_one_histogram_however_they_are_shared_and_nearly_the_exact_areas() {
        let mut random = fastrand::Rng::with_seed(8);
        let margins: Vec<_> = (0..3 * MAX_BINS).map(|_| 4.0 * (random.f64() - random.f64())).collect();
        let weights: Vec<_> =
            margins.iter().map(|margin| if random.f64() * 8.0 - 4.0 < *margin { [0, 3] } else { [2, 0] }).collect();
        let of = |rows: std::ops::Range<usize>| Curve::new(&margins[rows.clone()], weights[rows].par_iter().copied());
        let whole = of(0..margins.len());
        assert!((MAX_BINS / 2..=MAX_BINS).contains(&whole.bins.len()));
        assert_eq!(Curve::merge(&[of(0..0), of(0..500), of(500..margins.len())]), whole);

        let mut bins: Vec<_> = margins.iter().map(|margin| margin.key()).zip(weights.iter().copied()).collect();
        bins.sort_unstable();
        let exact = Curve { dropped_bits: 0, bins };
        for is_roc in [true, false] {
            assert!((whole.area(is_roc) - exact.area(is_roc)).abs() < 1e-5, "{is_roc}");
        }
    }
}
