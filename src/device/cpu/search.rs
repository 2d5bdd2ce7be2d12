//! The best split of a node, from its histogram. `kernels/search.h` finds the same one.
//!
//! Equal gains go to the earlier feature, then the lower bin, then to sending missing values right.

use super::Isa;
use super::histogram::Histogram;
use crate::data::Layout;
use crate::device::split::{SET_MIN_BINS, SET_SIZE, SET_SMOOTHING};
use crate::device::{Bounds, Permit, Rules, SET_L2, Side, Split, bounded};
use crate::objective::fixed::Sums;
use crate::objective::math::ROUNDER;

pub(super) struct Searcher<'a> {
    pub isa: Isa,
    pub layout: &'a Layout,
    pub rules: &'a Rules,
}

/// What a node knows apart from its histogram.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rows: usize,
    /// Absent for the root.
    pub parent_output: Option<f64>,
    pub bounds: Bounds,
}

impl Searcher<'_> {
    pub fn best(&self, histogram: &Histogram, place: Place, permits: &[Permit]) -> Split {
        self.isa.run(
            #[inline(always)]
            || match (self.rules.wide != 0, self.rules.plain != 0) {
                (false, true) => self.search::<false, true>(histogram, place, permits),
                (true, true) => self.search::<true, true>(histogram, place, permits),
                (false, false) => self.search::<false, false>(histogram, place, permits),
                (true, false) => self.search::<true, false>(histogram, place, permits),
            },
        )
    }

    #[inline(always)]
    fn search<const WIDE: bool, const PLAIN: bool>(
        &self,
        histogram: &Histogram,
        place: Place,
        permits: &[Permit],
    ) -> Split {
        let rows = place.rows;
        let [gradients, hessians, counts] = histogram.planes(self.layout.bins);
        let running = |bins: std::ops::Range<usize>| Running::<WIDE> {
            gradients: &gradients[bins.clone()],
            hessians: &hessians[bins.clone()],
            counts: if WIDE { &counts[bins] } else { &hessians[bins] },
        };
        let mut best = Split { rows: rows as u32, ..Split::default() };
        let Some(first) = self.layout.features.first() else { return best };
        let total = running(first.bin_range()).at(first.bins as usize - 1);
        if total.hessian == 0 || (rows as f64) < 2.0 * self.rules.min_rows {
            return best;
        }
        let node = Node::<WIDE, PLAIN>::new(*self.rules, total, place);
        best.output = node.output;
        let mut gains = [0.0; 256];
        let features = self.layout.features.iter().zip(permits).enumerate();
        for (index, (feature, &permit)) in features.filter(|(_, (_, permit))| permit.is_open != 0) {
            let (bins, before) = (running(feature.bin_range()), best.gain);
            if feature.categorical != 0 {
                node.categories(bins, &mut best)
            } else {
                node.thresholds(bins, permit, &mut gains, &mut best)
            }
            if best.gain > before {
                best.feature = index as u32;
            }
        }
        best
    }
}

/// One feature's running totals.
#[derive(Clone, Copy)]
struct Running<'a, const WIDE: bool> {
    gradients: &'a [i64],
    hessians: &'a [i64],
    /// Read only if wide.
    counts: &'a [i64],
}

impl<const WIDE: bool> Running<'_, WIDE> {
    #[inline(always)]
    fn at(&self, bin: usize) -> Sums {
        Sums {
            gradient: self.gradients[bin],
            hessian: self.hessians[bin],
            rows: if WIDE { self.counts[bin] } else { 0 },
        }
    }

    #[inline(always)]
    fn only(&self, bin: usize) -> Sums {
        if bin == 0 { self.at(0) } else { self.at(bin) - self.at(bin - 1) }
    }
}

struct Node<const WIDE: bool, const PLAIN: bool> {
    rules: Rules,
    total: Sums,
    rows_per_hessian: f64,
    bounds: Bounds,
    output: f64,
    score: f64,
    gain_floor: f64,
}

impl<const WIDE: bool, const PLAIN: bool> Node<WIDE, PLAIN> {
    #[inline(always)]
    fn new(rules: Rules, total: Sums, Place { rows, parent_output, bounds }: Place) -> Self {
        let rows_per_hessian = rows as f64 / total.hessian as f64;
        let mut node = Self { rules, total, rows_per_hessian, bounds, output: 0.0, score: 0.0, gain_floor: 0.0 };
        let whole = node.side(total);
        node.output = match parent_output {
            Some(parent_output) => bounded(rules.output(whole, rules.l2, parent_output), bounds),
            None => rules.unsmoothed_output(whole, rules.l2),
        };
        node.score = rules.score(whole, rules.l2, node.output);
        node.gain_floor = rules.gain_floor(node.score);
        node
    }

    #[inline(always)]
    fn side(&self, sums: Sums) -> Side {
        // AVX2 cannot convert 64-bit integers, but below 2^51 an addition does it exactly.
        let small = |sum: i64| f64::from_bits(ROUNDER.to_bits().wrapping_add(sum as u64)) - ROUNDER;
        let float = |sum: i64| if WIDE { sum as f64 } else { small(sum) };
        Side {
            gradient: float(sums.gradient) * self.rules.gradient_unit,
            hessian: float(sums.hessian) * self.rules.hessian_unit,
            rows: if WIDE { small(sums.rows) } else { small(sums.hessian) * self.rows_per_hessian },
        }
    }

    #[inline(always)]
    fn child_output(&self, side: Side, l2: f64) -> f64 {
        bounded(self.rules.output(side, l2, self.output), self.bounds)
    }

    /// Zero if the split is not allowed.
    #[inline(always)]
    fn gain(&self, left: Sums, l2: f64, direction: f64) -> f64 {
        let (left, right) = (self.side(left), self.side(self.total - left));
        let (score, is_monotone) = if PLAIN {
            (Rules::plain_score(left, right, l2), true)
        } else {
            let (a, b) = (self.child_output(left, l2), self.child_output(right, l2));
            (self.rules.score(left, l2, a) + self.rules.score(right, l2, b), direction * (b - a) >= 0.0)
        };
        let gain = score - self.score;
        let is_allowed = self.rules.allows(left) & self.rules.allows(right) & is_monotone;
        if is_allowed & (gain > self.gain_floor) { gain } else { 0.0 }
    }

    #[inline(always)]
    fn thresholds(&self, bins: Running<WIDE>, permit: Permit, gains: &mut [f64; 256], best: &mut Split) {
        let (none, missing) = (Sums::default(), bins.at(0));
        let any_missing = missing != none;
        let mut found = self.scan(bins, permit, none, best.gain, gains).map(|(gain, bin)| (gain, bin, true));
        if any_missing
            && let Some((gain, bin)) = self.scan(bins, permit, missing, best.gain, gains)
            && found.is_none_or(|(other, other_bin, _)| gain > other || (gain == other && bin <= other_bin))
        {
            found = Some((gain, bin, false));
        }
        if let Some((gain, bin, missing_left)) = found {
            let left = bins.at(bin) - if missing_left { none } else { missing };
            let right = self.total - left;
            let output = |sums| self.child_output(self.side(sums), self.rules.l2);
            let middle = if permit.direction == 0 { 0.0 } else { (output(left) + output(right)) / 2.0 };
            // With no missing values to learn from, any that come later follow the heavier side.
            let missing_left = if any_missing { missing_left } else { left.hessian >= right.hessian }.into();
            *best = Split { gain, middle, bin: bin as u32, missing_left, penalised: 0, set_len: 0, ..*best };
        }
    }

    /// The best threshold when `withheld` is taken from the left side, if it gains more than `to_beat`.
    /// `gains` is scratch space.
    #[inline(always)]
    fn scan(
        &self,
        bins: Running<WIDE>,
        permit: Permit,
        withheld: Sums,
        mut to_beat: f64,
        gains: &mut [f64; 256],
    ) -> Option<(f64, usize)> {
        let mut found = None;
        let ([first, last], direction) = (permit.bins.map(usize::from), permit.direction.into());
        let [gradients, hessians, counts] =
            [bins.gradients, bins.hessians, bins.counts].map(|it| it[first..=last].chunks(256));
        for (block, ((gradients, hessians), counts)) in gradients.zip(hessians).zip(counts).enumerate() {
            // Gains are not negative, so their bits order as they do, and an integer maximum vectorises.
            let mut peak = 0;
            for (((gain, &gradient), &hessian), &rows) in gains.iter_mut().zip(gradients).zip(hessians).zip(counts) {
                *gain = self.gain(Sums { gradient, hessian, rows } - withheld, self.rules.l2, direction);
                peak = peak.max(gain.to_bits() as i64);
            }
            let peak = f64::from_bits(peak as u64);
            if peak > to_beat {
                to_beat = peak;
                found = gains.iter().position(|&gain| gain == peak).map(|bin| (peak, first + block * 256 + bin));
            }
        }
        found
    }

    /// Tries single categories, then sets from either end of the categories in order of mean gradient.
    /// Missing values are a category like any other.
    fn categories(&self, bins: Running<WIDE>, best: &mut Split) {
        let count = bins.gradients.len();
        let mut offer = |gain: f64, members: &[u16], penalised: bool| {
            if gain > best.gain {
                let missing_left = members.contains(&0).into();
                let set_len = members.len() as u32;
                *best = Split { gain, bin: 0, missing_left, penalised: penalised.into(), set_len, ..*best };
                best.set[..members.len()].copy_from_slice(members);
            }
        };
        (0..count).for_each(|bin| offer(self.gain(bins.only(bin), self.rules.l2, 0.0), &[bin as u16], false));
        if count <= SET_MIN_BINS {
            return;
        }
        let rank = |bin: usize| {
            let side = self.side(bins.only(bin));
            let mean = || crate::data::Keyed::key(side.gradient / (side.hessian + SET_SMOOTHING));
            (side.rows >= SET_SMOOTHING - 0.5).then(|| (mean(), bin as u16))
        };
        let mut ranked: Vec<_> = (0..count).filter_map(rank).collect();
        let longest = ranked.len().div_ceil(2);
        ranked.sort_unstable();
        for _ in 0..2 {
            let mut members = [0; SET_SIZE];
            let (mut left, mut last_tried) = (Sums::default(), Sums::default());
            for (length, &(_, bin)) in (1..=longest).zip(&ranked) {
                members[length - 1] = bin;
                left = left + bins.only(bin.into());
                let enough = |sums: Sums| self.side(sums).rows >= self.rules.min_set_rows;
                if enough(left - last_tried) && enough(self.total - left) {
                    last_tried = left;
                    offer(self.gain(left, self.rules.l2 + SET_L2, 0.0), &members[..length], true);
                }
            }
            ranked.reverse();
        }
    }
}
