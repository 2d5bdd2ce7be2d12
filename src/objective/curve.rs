//! The areas under a binary model's curves, from a histogram of its margins that a team can merge.
//!
//! Each distinct margin has a bin. If that makes too many, all margins lose the fewest low bits that leave few enough,
//! which does not depend on who holds which rows.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::Keyed;
use crate::device::cpu::TASK_ROWS;

const MAX_BINS: usize = 1 << 17;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Curve {
    dropped_bits: usize,
    /// Ascending keys, each with the weight of its negative and its positive rows.
    bins: Vec<(i64, [i64; 2])>,
}

impl Curve {
    /// `weight` gives a row's, with a minus sign if the row is negative.
    pub fn new(margins: &[f64], weight: impl Fn(usize) -> i64 + Sync) -> Self {
        let task_rows = margins.len().div_ceil(rayon::current_num_threads()).max(TASK_ROWS);
        let of_task = |(task, margins): (usize, &[f64])| {
            let row = |(margin, row): (&f64, usize)| (margin.key(), weight(row));
            let mut rows = Vec::from_iter(margins.iter().zip(task * task_rows..).map(row));
            rows.sort_unstable_by_key(|(key, _)| *key);
            Self::tally(rows.into_iter().map(|(key, it)| (key, [(-it).max(0), it.max(0)])).collect(), 0)
        };
        let parts = margins.par_chunks(task_rows).enumerate().map(of_task);
        parts.reduce_with(|a, b| Self::merge(vec![a, b])).unwrap_or_default()
    }

    pub fn merge(mut parts: Vec<Self>) -> Self {
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        let dropped_bits = parts.iter().map(|part| part.dropped_bits).max().unwrap_or(0);
        let aligned = parts.into_iter().map(|mut part| {
            part.bins.iter_mut().for_each(|(key, _)| *key >>= dropped_bits - part.dropped_bits);
            part.bins
        });
        let mut bins = Vec::from_iter(aligned).concat();
        // The stable sort finds the sorted runs, and only merges them.
        bins.sort_by_key(|(key, _)| *key);
        Self::tally(bins, dropped_bits)
    }

    /// The keys ascend, and may repeat.
    fn tally(mut bins: Vec<(i64, [i64; 2])>, dropped_bits: usize) -> Self {
        // Two neighbours stay apart for as long as their highest differing bit is kept.
        let mut gaps_by_width = [0; 65];
        if bins.len() > MAX_BINS {
            bins.windows(2).for_each(|pair| gaps_by_width[64 - (pair[0].0 ^ pair[1].0).leading_zeros() as usize] += 1);
        }
        let more = (0..63).find(|more| gaps_by_width[more + 1..].iter().sum::<usize>() < MAX_BINS).unwrap_or(63);
        let (mut place, mut last) = (0, (bins.first().map_or(0, |(key, _)| key >> more), [0; 2]));
        for index in 0..bins.len() {
            // Writing always and advancing sometimes needs no branch.
            let (key, [negative, positive]) = (bins[index].0 >> more, bins[index].1);
            let kept = -i64::from(key == last.0);
            place += usize::from(key != last.0);
            last = (key, [negative + (last.1[0] & kept), positive + (last.1[1] & kept)]);
            bins[place] = last;
        }
        bins.truncate(place + 1);
        Self { dropped_bits: dropped_bits + more, bins }
    }

    /// Under the ROC curve, or under the steps of precision against recall.
    pub fn area(&self, is_roc: bool) -> f64 {
        let (mut area, mut positives, mut negatives) = (0.0, 0.0, 0.0);
        for (negative, positive) in self.bins.iter().rev().map(|(_, weights)| (weights[0] as f64, weights[1] as f64)) {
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
        let of = |rows: std::ops::Range<usize>| {
            Curve::new(&margins[rows.clone()], |row| weights[rows.start + row][1] - weights[rows.start + row][0])
        };
        let whole = of(0..margins.len());
        assert!((MAX_BINS / 2..=MAX_BINS).contains(&whole.bins.len()));
        assert_eq!(Curve::merge(vec![of(0..0), of(0..500), of(500..margins.len())]), whole);

        let mut bins: Vec<_> = margins.iter().map(|margin| margin.key()).zip(weights.iter().copied()).collect();
        bins.sort_unstable();
        let tied = |dropped: usize| bins.chunk_by(move |a, b| a.0 >> dropped == b.0 >> dropped);
        let sums = |tie: &[(i64, [i64; 2])]| [0, 1].map(|class| tie.iter().map(|(_, weights)| weights[class]).sum());
        assert!(tied(whole.dropped_bits).map(|tie| (tie[0].0 >> whole.dropped_bits, sums(tie))).eq(whole.bins.clone()));
        assert!(tied(whole.dropped_bits - 1).count() > MAX_BINS);
        let exact = Curve { dropped_bits: 0, bins };
        for is_roc in [true, false] {
            assert!((whole.area(is_roc) - exact.area(is_roc)).abs() < 1e-5, "{is_roc}");
        }
    }
}
