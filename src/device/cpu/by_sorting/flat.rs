//! The screen for a tree whose hessians are all 1, as in plain regression.
//!
//! A side's hessian then follows from its rows, so a score takes no division. And each entry carries its own gradient,
//! so running totals take no look-up and are made a vector at a time.

use std::ops::Range;

use super::entry::{Format, row_of};
use super::{MAX_ROWS, PADDING};
use crate::device::cpu::Isa;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::{isa::Level, x86};

const LANES: usize = 8;
/// The most that a rough gradient is off by. It was rounded twice, first to a step at least 64 times as fine.
pub(super) const ERROR: f64 = 0.52;
/// The weight of a side with too few rows. It sinks any score, unless that side's gradient is 0.
const BARRED: f32 = -1e20;

type Pair<'a, T> = [&'a [T]; 2];

pub(super) struct Flat {
    format: Format,
    /// By row, to be added to its entries.
    carried: [u32; MAX_ROWS],
    /// For a side of each number of rows, one over its hessian and L2. The second counts down from `MAX_ROWS`.
    weights: [[f32; MAX_ROWS + PADDING]; 2],
    /// The L2 and least rows that the weights are for.
    rules: Option<(f32, usize)>,
}

impl Flat {
    pub fn new(format: Format) -> Self {
        Self { format, carried: [0; _], weights: [[BARRED; _]; 2], rules: None }
    }

    /// Starts a tree. Returns how many rough units make one of `gradients`, unless the entries have no room for them.
    #[inline(always)]
    pub fn load(
        &mut self,
        gradients: impl ExactSizeIterator<Item = i32> + Clone,
        l2: f32,
        least: usize,
    ) -> Option<f64> {
        let most = self.format.most_gradient()?;
        if self.rules.replace((l2, least)) != Some((l2, least)) {
            for rows in 1..=gradients.len() {
                let weight = if rows < least { BARRED } else { 1.0 / (rows as f32 + l2) };
                (self.weights[0][rows], self.weights[1][MAX_ROWS - rows]) = (weight, weight);
            }
        }
        let factor = most as f32 / gradients.clone().fold(1, |largest, gradient| gradient.abs().max(largest)) as f32;
        // Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        for (carried, gradient) in self.carried.iter_mut().zip(gradients) {
            *carried = self.format.carrying((gradient as f32 * factor + ROUNDER).to_bits() as i32);
        }
        Some(factor.into())
    }

    /// Copies entries, and gives each its gradient. Not compiled for each instruction set, since vector gathers are
    /// slower than these plain loads.
    #[inline(never)]
    pub fn fill(&self, sorted: &[u32], entries: &mut [u32]) {
        entries.iter_mut().zip(sorted).for_each(|(entry, &sorted)| *entry = sorted | self.carried[row_of(sorted)]);
    }

    #[inline(always)]
    pub fn gradient(&self, row: usize) -> i32 {
        self.format.gradient(self.carried[row])
    }

    /// For each of a node's features, none with missing values: no split scores more, in rough units. Each has the
    /// node's entries, and then padding. Most nodes are so small that starting a scan costs as much as the scan.
    #[inline(always)]
    pub fn ceilings<const N: usize>(&self, isa: Isa, features: [&[u32]; N], rows: usize, total: i32) -> [f64; N] {
        let mut ceilings = [0.0; N];
        for (ceiling, peak) in ceilings.iter_mut().zip(self.scan::<false, N>(isa, features, rows, total, 0.0).0) {
            // A score is the square of a length, and the errors of both sides make a vector no longer than this.
            *ceiling = (f64::from(peak).sqrt() + ERROR * (rows as f64).sqrt()).powi(2);
        }
        ceilings
    }

    /// The first and last entry that a split with a ceiling above `floor` can follow, if this can tell.
    pub fn ends_above(&self, isa: Isa, entries: &[u32], rows: usize, total: i32, floor: f64) -> Option<[usize; 2]> {
        let length = floor.max(0.0).sqrt() - ERROR * (rows as f64).sqrt();
        let least = (length > 0.0).then(|| ((length * length) as f32).next_down())?;
        let (_, groups) = self.scan::<true, 1>(isa, [entries], rows, total, least);
        (!groups.is_empty()).then(|| [groups.start * LANES, (groups.end * LANES).min(rows) - 1])
    }

    /// Scores a split after each entry whose bin the next does not share. Returns each feature's greatest score, or if
    /// `SPAN` the groups of entries from the first to the last that has a score of at least `least`.
    #[inline(always)]
    fn scan<const SPAN: bool, const N: usize>(
        &self,
        isa: Isa,
        features: [&[u32]; N],
        rows: usize,
        total: i32,
        least: f32,
    ) -> ([f32; N], Range<usize>) {
        let groups = self.groups(rows);
        #[cfg(target_arch = "x86_64")]
        if isa.level() == Level::Avx512 {
            let mut entries = [[&[][..]; 2]; N];
            entries.iter_mut().zip(features).for_each(|(pair, all)| *pair = neighbours(all, groups.div_ceil(2)));
            let (weights, bin_mask) = (self.weights(rows, groups.div_ceil(2)), self.format.bin_mask);
            // SAFETY: the `Isa` proves that the CPU has AVX-512.
            return unsafe { x86::flat_scan_avx512::<SPAN, N>(entries, weights, (groups, bin_mask), total, least) };
        }
        let (mut peaks, mut span) = ([0.0; N], groups..0);
        for (peak, entries) in peaks.iter_mut().zip(features) {
            let own;
            (*peak, own) = self.scan_one::<SPAN>(isa, entries, rows, total, least);
            span = span.start.min(own.start)..span.end.max(own.end);
        }
        (peaks, span)
    }

    #[inline(always)]
    fn scan_one<const SPAN: bool>(
        &self,
        isa: Isa,
        entries: &[u32],
        rows: usize,
        total: i32,
        least: f32,
    ) -> (f32, Range<usize>) {
        let groups = self.groups(rows);
        let ([here, next], [of_left, of_right]) =
            (neighbours::<LANES>(entries, groups), self.weights::<LANES>(rows, groups));
        #[cfg(target_arch = "x86_64")]
        if isa.level() == Level::Avx2 {
            // SAFETY: the `Isa` proves that the CPU has AVX2.
            return unsafe {
                x86::flat_scan_avx2::<SPAN>([here, next], [of_left, of_right], self.format.bin_mask, total, least)
            };
        }
        let (_, mut left, mut peak, mut span) = (isa, 0, 0.0_f32, groups..0);
        for (group, lane) in (0..groups * LANES).map(|entry| (entry / LANES, entry % LANES)) {
            left += self.format.gradient(here[group][lane]);
            let (left, right) = (left as f32, (total - left) as f32);
            let score = left * left * of_left[group][lane] + right * right * of_right[group][lane];
            let score = if (here[group][lane] ^ next[group][lane]) & self.format.bin_mask != 0 { score } else { 0.0 };
            peak = peak.max(score);
            if SPAN && score >= least {
                span = span.start.min(group)..group + 1;
            }
        }
        (peak, span)
    }

    /// The groups of entries that a split can follow.
    #[inline(always)]
    fn groups(&self, rows: usize) -> usize {
        rows.saturating_sub(self.rules.map_or(1, |(_, least)| least)).div_ceil(LANES)
    }

    /// The weights of both sides of a split after each entry.
    #[inline(always)]
    fn weights<const N: usize>(&self, rows: usize, count: usize) -> Pair<'_, [f32; N]> {
        [groups_from(&self.weights[0], 1, count), groups_from(&self.weights[1], MAX_ROWS + 1 - rows, count)]
    }
}

/// The entries, and those after them.
#[inline(always)]
fn neighbours<const N: usize>(entries: &[u32], count: usize) -> Pair<'_, [u32; N]> {
    [groups_from(entries, 0, count), groups_from(entries, 1, count)]
}

#[inline(always)]
fn groups_from<T, const N: usize>(values: &[T], first: usize, groups: usize) -> &[[T; N]] {
    &values[first..].as_chunks().0[..groups]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_split_escapes_its_ceiling_and_the_ceiling_is_close() {
        let (mut random, mut close, mut narrowed) = (fastrand::Rng::with_seed(2), 0, 0);
        for case in 0..300 {
            let rows = if case % 10 == 0 { MAX_ROWS } else { random.usize(2..300) };
            let (bins, least, l2) = (random.u16(2..512), random.usize(1..20), [0.0, 3.5][case % 2]);
            // In one case in four, all but the largest gradient round the same way.
            let gradient =
                |row: usize| if case % 4 > 0 { random.i32(-1 << 19..1 << 19) } else { [1 << 19, 63][row.min(1)] };
            let gradients: Vec<_> = (0..rows).map(gradient).collect();
            let mut sorted: Vec<_> = (0..rows).map(|row| Format::entry(random.u16(1..=bins), row)).collect();
            sorted.sort_unstable();
            let format = Format::new(sorted[rows - 1]);
            let mut flat = Flat::new(format);
            let factor = flat.load(gradients.iter().copied(), l2, least).unwrap();
            let mut entries: Vec<_> = (0..=rows + PADDING).map(|_| random.u32(..)).collect();
            flat.fill(&sorted, &mut entries);
            let total = (0..rows).map(|row| flat.gradient(row)).sum();
            let score = |side: &[u32]| {
                let sum: f64 = side.iter().map(|&entry| f64::from(gradients[row_of(entry)]) * factor).sum();
                sum * sum / (side.len() as f64 + f64::from(l2)) / 1.0001
            };
            let is_threshold = |&left: &usize| format.bin(sorted[left - 1]) != format.bin(sorted[left]);
            let lefts = (least..(rows + 1).saturating_sub(least)).filter(is_threshold);
            let scores: Vec<_> =
                lefts.map(|left| (left - 1, score(&sorted[..left]) + score(&sorted[left..]))).collect();
            let best = scores.iter().fold(0.0, |best, (_, score)| score.max(best));
            let scan = |isa| {
                let [ceiling] = flat.ceilings(isa, [&entries], rows, total);
                let [other] = flat.ceilings(isa, [&entries[1..]], rows, total);
                assert_eq!(flat.ceilings(isa, [&entries, &entries[1..]], rows, total), [ceiling, other]);
                (ceiling, flat.ends_above(isa, &entries, rows, total, 0.9 * best))
            };
            for isa in Isa::available() {
                assert_eq!(scan(isa), scan(Isa::available()[0]), "case {case}, {isa:?}");
                let (ceiling, ends) = scan(isa);
                assert!(ceiling >= best, "case {case}, {isa:?}");
                let [first, last] = ends.unwrap_or([0, rows]);
                assert!(scores.iter().all(|(at, score)| *score <= 0.9 * best || (first..=last).contains(at)));
                close += usize::from(ceiling < 1.05 * best);
                narrowed += usize::from(last - first < rows / 2);
            }
        }
        assert!(close.min(narrowed) > 150 * Isa::available().len(), "{close} are close, and {narrowed} narrowed");
    }
}
