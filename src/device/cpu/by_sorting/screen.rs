//! A cheap ceiling on all of a feature's splits, which spares most features the exact search.
//!
//! No output scores more than `gradient² / (hessian + l2)`. Here that is worked out in single precision, from each row's
//! derivatives cut down to one packed integer. Every rounding is allowed for, so a feature that could win is never lost.

use super::entry::{Format, row_of};
use super::flat::{ERROR, Flat};
use super::{MAX_ROWS, PADDING};
use crate::device::Rules;
use crate::device::cpu::Isa;
use crate::objective::fixed::Sums;

/// `MAX_ROWS` terms of this size add up in half of a packed integer.
const BITS: u32 = 30 - MAX_ROWS.ilog2();
/// Far above the rounding of a few operations on floats.
const MARGIN: f64 = 1.0001;
const LANES: usize = 8;

pub(super) struct Screen {
    /// By row: the gradient to the nearest unit above, and the hessian rounded down below.
    packed: [i64; MAX_ROWS],
    running: [i64; MAX_ROWS + PADDING],
    format: Format,
    flat: Flat,
    /// From the units of `flat` to the tree's own, if it serves this tree.
    flat_unit: Option<f64>,
    l2: f32,
    /// That a side may have.
    pub least_rows: usize,
    /// From these units to the tree's own.
    unit: f64,
}

/// A node's sums, in each form.
#[derive(Clone, Copy, Default)]
pub(super) struct Whole {
    pub sums: Sums,
    packed: i64,
    rough: i32,
}

impl Whole {
    #[inline(always)]
    pub fn rows(self) -> usize {
        self.sums.rows as usize
    }

    pub fn without(self, part: Self) -> Self {
        Self { sums: self.sums - part.sums, packed: self.packed - part.packed, rough: self.rough - part.rough }
    }
}

impl Screen {
    pub fn new(format: Format) -> Self {
        let (packed, running, flat) = ([0; _], [0; _], Flat::new(format));
        Self { packed, running, format, flat, flat_unit: None, l2: 0.0, least_rows: 1, unit: 1.0 }
    }

    /// Starts a tree. `cells` has each row's gradient and hessian.
    #[inline(always)]
    pub fn load(&mut self, cells: &[[i64; 2]], rules: &Rules) {
        let bits = cells.iter().fold([0; 2], |bits, cell| [bits[0] | cell[0].unsigned_abs(), bits[1] | cell[1] as u64]);
        let shifts = bits.map(|bits| (u64::BITS - bits.leading_zeros()).saturating_sub(BITS));
        for (packed, [gradient, hessian]) in self.packed.iter_mut().zip(cells) {
            *packed = (gradient + (1 << shifts[0] >> 1)) >> shifts[0] << 32 | hessian >> shifts[1];
        }
        let [gradient_step, hessian_step] = shifts.map(|shift| (1_u64 << shift) as f64);
        self.l2 = (rules.l2 / rules.hessian_unit / hessian_step).min(1e9) as f32;
        self.least_rows = if rules.wide != 0 { (rules.min_rows.ceil() as usize).max(1) } else { 1 };
        self.unit = MARGIN * gradient_step * gradient_step / hessian_step;
        self.flat_unit = None;
        if bits[1] == 1 && cells.iter().fold(1, |all, cell| all & cell[1]) == 1 {
            let gradients = self.packed[..cells.len()].iter().map(|packed| (packed >> 32) as i32);
            self.flat_unit = self.flat.load(gradients, self.l2, self.least_rows).map(|it| self.unit / (it * it));
        }
    }

    /// Copies the sorted entries into those of the tree.
    pub fn fill(&self, sorted: &[u32], entries: &mut [u32]) {
        match self.flat_unit {
            Some(_) => self.flat.fill(sorted, entries),
            None => entries[..sorted.len()].copy_from_slice(sorted),
        }
    }

    #[inline(always)]
    pub fn add_row(&self, whole: &mut Whole, row: usize) {
        whole.packed += self.packed[row];
        whole.rough += self.flat.gradient(row);
    }

    /// For an ordered feature, in the units of `Searcher::bar`. `entries` has the node's, and then padding.
    #[inline(always)]
    pub fn ceiling(&mut self, entries: &[u32], node: Whole) -> f64 {
        let format = self.format;
        let peak = if format.bin(entries[0]) == 0 {
            let missing = entries[..node.rows()].partition_point(|&entry| format.bin(entry) == 0);
            self.add_up(entries, node.rows());
            self.peak(entries, node, 0).max(self.peak(entries, node, missing))
        } else {
            self.add_up(entries, node.rows().saturating_sub(self.least_rows));
            self.peak(entries, node, 0)
        };
        f64::from(f32::from_bits(peak.min(f32::INFINITY.to_bits()))) * self.unit
    }

    /// Whether `flat_ceilings` serves a node's entries for a feature.
    #[inline(always)]
    pub fn is_flat(&self, entries: &[u32]) -> bool {
        self.flat_unit.is_some() && self.format.bin(entries[0]) != 0
    }

    /// Like `ceiling`, but faster.
    #[inline(always)]
    pub fn flat_ceilings<const N: usize>(&self, isa: Isa, features: [&[u32]; N], node: Whole) -> [f64; N] {
        let mut ceilings = self.flat.ceilings(isa, features, node.rows(), node.rough);
        ceilings.iter_mut().for_each(|ceiling| *ceiling *= self.flat_unit.unwrap_or(f64::NAN));
        ceilings
    }

    /// A little less than the best score of a feature with this ceiling, if the rules are plain.
    pub fn likely_reached(&self, ceiling: f64, node: Whole) -> f64 {
        let error = (self.flat_unit.unwrap_or(0.0) * node.rows() as f64).sqrt() * ERROR;
        (ceiling.sqrt() / MARGIN - 2.0 * error).max(0.0).powi(2)
    }

    /// The first and last bin that a threshold which scores more than `floor` can follow, if this can tell.
    pub fn bins_above(&self, isa: Isa, entries: &[u32], node: Whole, floor: f64) -> Option<[u16; 2]> {
        let unit = self.flat_unit.filter(|_| self.is_flat(entries))?;
        let ends = self.flat.ends_above(isa, entries, node.rows(), node.rough, floor / unit)?;
        Some(ends.map(|end| self.format.bin(entries[end]) as u16))
    }

    /// Makes at least `length` running totals. Not compiled for each instruction set, since vector gathers are slower
    /// than these plain loads.
    #[inline(never)]
    fn add_up(&mut self, entries: &[u32], length: usize) {
        let (entries, mut total) = (&entries.as_chunks::<LANES>().0[..length.div_ceil(LANES)], 0_i64);
        for (sums, entries) in self.running.as_chunks_mut::<LANES>().0.iter_mut().zip(entries) {
            for (sum, &entry) in sums.iter_mut().zip(entries) {
                total = total.wrapping_add(self.packed[row_of(entry)]);
                *sum = total;
            }
        }
    }

    /// The bits of the greatest score, if the first `withheld` rows go right. Those of NaN are greater than any.
    #[inline(always)]
    fn peak(&self, entries: &[u32], node: Whole, withheld: usize) -> u32 {
        let (rows, total) = (node.rows(), node.packed);
        let base = withheld.checked_sub(1).map_or(0, |last| self.running[last]);
        let first = withheld + self.least_rows - 1;
        let count = (rows + withheld).saturating_sub(self.least_rows).min(rows - 1).saturating_sub(first);
        if count == 0 {
            return 0;
        }
        let (running, l2) = (groups(&self.running, first, count), self.l2);
        highest(
            &entries[first..],
            self.format,
            count,
            #[inline(always)]
            |group, lane| {
                let left = running[group][lane].wrapping_sub(base);
                let (a, b) = (left as i32 as f32 + l2, (total as i32).wrapping_sub(left as i32) as f32 + l2);
                let [left, right] = squares((left >> 32) as i32, node);
                (left * b + right * a) / (a * b)
            },
        )
    }
}

#[inline(always)]
fn groups<T>(values: &[T], first: usize, count: usize) -> &[[T; PADDING]] {
    &values[first..].as_chunks().0[..count.div_ceil(PADDING)]
}

/// The most that the squares of both sides' gradients can be.
#[inline(always)]
fn squares(left: i32, node: Whole) -> [f32; 2] {
    let (error, total) = (node.rows() as i32 as f32 / 2.0, (node.packed >> 32) as i32);
    let (left, right) = ((left as f32).abs() + error, (total.wrapping_sub(left) as f32).abs() + error);
    [left * left, right * right]
}

/// The bits of the greatest score among the first `count` entries, leaving out those whose bin the next one shares.
#[inline(always)]
fn highest(entries: &[u32], format: Format, count: usize, score: impl Fn(usize, usize) -> f32) -> u32 {
    let (here, next) = (groups(entries, 0, count), groups(entries, 1, count));
    let mut peaks = [0; PADDING];
    for group in 0..count.div_ceil(PADDING) {
        // Hidden, or the compiler would vectorise across the groups, with gathers.
        let group = std::hint::black_box(group);
        let (here, next, remaining) = (&here[group], &next[group], count as i32 - (group * PADDING) as i32);
        for lane in 0..PADDING {
            let is_threshold = ((here[lane] ^ next[lane]) & format.bin_mask != 0) & ((lane as i32) < remaining);
            peaks[lane] = peaks[lane].max(score(group, lane).to_bits() & u32::from(is_threshold).wrapping_neg());
        }
    }
    peaks.into_iter().fold(0, u32::max)
}
