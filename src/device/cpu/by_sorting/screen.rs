//! A cheap ceiling on all of a feature's splits, which spares most features the exact search.
//!
//! No output scores more than `gradient² / (hessian + l2)`. Here that is worked out in single precision, from each row's
//! derivatives cut down to one packed integer. Every rounding is allowed for, so a feature that could win is never lost.

use super::{MAX_ROWS, PADDING, row_of};
use crate::device::Rules;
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
    /// Whether every hessian is 1. A side's then follows from its rows, and is the same for all features.
    is_flat: bool,
    /// For a side of each number of rows, one over its hessian and L2. The second counts down from `MAX_ROWS`.
    weights: [[f32; MAX_ROWS + PADDING]; 2],
    l2: f32,
    /// That a side may have.
    pub least_rows: usize,
    /// From these units to the tree's own.
    unit: f64,
}

/// A node's sums, in both forms.
#[derive(Clone, Copy, Default)]
pub(super) struct Whole {
    pub sums: Sums,
    pub packed: i64,
}

impl Whole {
    #[inline(always)]
    pub fn rows(self) -> usize {
        self.sums.rows as usize
    }
}

impl Screen {
    pub fn new() -> Self {
        let (packed, running, weights) = ([0; _], [0; _], [[0.0; _]; 2]);
        Self { packed, running, is_flat: false, weights, l2: 0.0, least_rows: 1, unit: 1.0 }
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
        let l2 = (rules.l2 / rules.hessian_unit / hessian_step).min(1e9) as f32;
        let is_flat = bits[1] == 1 && cells.iter().fold(1, |all, cell| all & cell[1]) == 1;
        if is_flat && !(self.is_flat && l2 == self.l2) {
            for rows in 1..=cells.len() {
                let weight = 1.0 / (rows as f32 + l2);
                (self.weights[0][rows], self.weights[1][MAX_ROWS - rows]) = (weight, weight);
            }
        }
        (self.is_flat, self.l2) = (is_flat, l2);
        self.least_rows = if rules.wide != 0 { (rules.min_rows.ceil() as usize).max(1) } else { 1 };
        self.unit = MARGIN * gradient_step * gradient_step / hessian_step;
    }

    #[inline(always)]
    pub fn packed(&self, row: usize) -> i64 {
        self.packed[row]
    }

    /// For an ordered feature, in the units of `Searcher::bar`. `entries` has the node's, and then padding.
    #[inline(always)]
    pub fn ceiling(&mut self, entries: &[u32], node: Whole) -> f64 {
        let peak = if entries[0] >> 16 == 0 {
            let missing = entries[..node.rows()].partition_point(|entry| entry >> 16 == 0);
            self.add_up::<false>(entries, node.rows());
            self.peak(entries, node, 0).max(self.peak(entries, node, missing))
        } else if self.is_flat {
            self.add_up::<true>(entries, node.rows().saturating_sub(self.least_rows));
            self.flat_peak(entries, node)
        } else {
            self.add_up::<false>(entries, node.rows().saturating_sub(self.least_rows));
            self.peak(entries, node, 0)
        };
        f64::from(f32::from_bits(peak.min(f32::INFINITY.to_bits()))) * self.unit
    }

    /// Makes at least `length` running totals. If `FLAT` they are of the gradients alone, and half as long.
    #[inline(always)]
    fn add_up<const FLAT: bool>(&mut self, entries: &[u32], length: usize) {
        let entries = &entries.as_chunks::<LANES>().0[..length.div_ceil(LANES)];
        let packed = &self.packed;
        if FLAT {
            add_up(entries, bytemuck::cast_slice_mut(&mut self.running), |sum: i32, row| {
                sum.wrapping_add((packed[row] >> 32) as i32)
            });
        } else {
            add_up(entries, &mut self.running, |sum, row| sum.wrapping_add(packed[row]));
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
        let (running, l2) = (groups::<_, PADDING>(&self.running, first, count), self.l2);
        highest::<PADDING>(
            &entries[first..],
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

    /// The same with no missing values and every hessian 1, which takes no division.
    #[inline(always)]
    fn flat_peak(&self, entries: &[u32], node: Whole) -> u32 {
        let (least, count) = (self.least_rows, (node.rows() + 1).saturating_sub(2 * self.least_rows));
        if count == 0 {
            return 0;
        }
        let running = groups::<i32, LANES>(bytemuck::cast_slice(&self.running), least - 1, count);
        let of_left = groups::<_, LANES>(&self.weights[0], least, count);
        let of_right = groups::<_, LANES>(&self.weights[1], MAX_ROWS + least - node.rows(), count);
        highest::<LANES>(
            &entries[least - 1..],
            count,
            #[inline(always)]
            |group, lane| {
                let [left, right] = squares(running[group][lane], node);
                left * of_left[group][lane] + right * of_right[group][lane]
            },
        )
    }
}

#[inline(always)]
fn groups<T, const N: usize>(values: &[T], first: usize, count: usize) -> &[[T; N]] {
    &values[first..].as_chunks().0[..count.div_ceil(N)]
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
fn highest<const N: usize>(entries: &[u32], count: usize, score: impl Fn(usize, usize) -> f32) -> u32 {
    let (here, next) = (groups::<_, N>(entries, 0, count), groups::<_, N>(entries, 1, count));
    let mut peaks = [0; N];
    for group in 0..count.div_ceil(N) {
        // Hidden, or the compiler would vectorise across the groups, with gathers.
        let group = std::hint::black_box(group);
        let (here, next, remaining) = (&here[group], &next[group], count as i32 - (group * N) as i32);
        for lane in 0..N {
            let is_threshold = ((here[lane] ^ next[lane]) as i32 >> 16 != 0) & ((lane as i32) < remaining);
            peaks[lane] = peaks[lane].max(score(group, lane).to_bits() & u32::from(is_threshold).wrapping_neg());
        }
    }
    peaks.into_iter().fold(0, u32::max)
}

/// Not compiled for each instruction set, since vector gathers are slower than these plain loads.
#[inline(never)]
fn add_up<T: Copy + Default>(entries: &[[u32; LANES]], running: &mut [T], add: impl Fn(T, usize) -> T) {
    let mut total = T::default();
    for (sums, entries) in running.as_chunks_mut::<LANES>().0.iter_mut().zip(entries) {
        for (sum, &entry) in sums.iter_mut().zip(entries) {
            total = add(total, row_of(entry));
            *sum = total;
        }
    }
}
