//! A cheap ceiling on all of a feature's splits, which spares most features the exact search.
//!
//! No output scores more than `gradient² / (hessian + l2)`. Here that is worked out in single precision, from each row's
//! derivatives cut down to one packed integer. Every rounding is allowed for, so a feature that could win is never lost.

use super::{MAX_ROWS, PADDING, row_of};
use crate::device::Rules;
use crate::device::cpu::Isa;

/// `MAX_ROWS` terms of this size add up in half of a packed integer.
const BITS: u32 = 30 - MAX_ROWS.ilog2();
/// Far above the rounding of a few operations on floats.
const MARGIN: f64 = 1.0001;

pub(super) struct Screen {
    /// By row: the gradient to the nearest unit above, and the hessian rounded down below.
    packed: [i64; MAX_ROWS],
    running: [i64; MAX_ROWS + PADDING],
    l2: f32,
    least_rows: usize,
    /// From these units to the tree's own.
    unit: f64,
}

impl Screen {
    pub fn new() -> Self {
        Self { packed: [0; _], running: [0; _], l2: 0.0, least_rows: 1, unit: 1.0 }
    }

    /// Starts a tree. `cells` has each row's gradient and hessian.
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
    }

    /// For an ordered feature, in the units of `Searcher::bar`. `entries` has the node's `rows`, and then padding.
    pub fn ceiling(&mut self, isa: Isa, entries: &[u32], rows: usize) -> f64 {
        let total = add_up(&entries[..rows], &self.packed, &mut self.running);
        let missing = if entries[0] >> 16 == 0 { entries[..rows].partition_point(|entry| entry >> 16 == 0) } else { 0 };
        let peak = isa.run(
            #[inline(always)]
            || {
                let with_missing_left = self.peak(entries, rows, 0, total);
                if missing == 0 {
                    with_missing_left
                } else {
                    with_missing_left.max(self.peak(entries, rows, missing, total))
                }
            },
        );
        f64::from(f32::from_bits(peak.min(f32::INFINITY.to_bits()))) * self.unit
    }

    /// The bits of the greatest score, if the first `withheld` rows go right. Those of NaN are greater than any.
    #[inline(always)]
    fn peak(&self, entries: &[u32], rows: usize, withheld: usize, total: i64) -> u32 {
        let base = withheld.checked_sub(1).map_or(0, |last| self.running[last]);
        let first = withheld + self.least_rows - 1;
        let count = (rows + withheld).saturating_sub(self.least_rows).min(rows - 1).saturating_sub(first);
        if count == 0 {
            return 0;
        }
        let (groups, error, l2) = (count.div_ceil(PADDING), rows as f32 / 2.0, self.l2);
        let running = &self.running[first..].as_chunks::<PADDING>().0[..groups];
        let [here, next] = [first, first + 1].map(|start| &entries[start..].as_chunks::<PADDING>().0[..groups]);
        let mut peaks = [0; PADDING];
        for group in 0..groups {
            // Hidden, or the compiler would vectorise across the groups, with gathers.
            let group = std::hint::black_box(group);
            let (running, here, next) = (&running[group], &here[group], &next[group]);
            let remaining = (count as u32).wrapping_sub((group * PADDING) as u32);
            for lane in 0..PADDING {
                let left = running[lane].wrapping_sub(base);
                let (gradient, hessian) = ((left >> 32) as i32, left as i32);
                let (a, b) = (hessian as f32 + l2, (total as i32).wrapping_sub(hessian) as f32 + l2);
                let left = (gradient as f32).abs() + error;
                let right = (((total >> 32) as i32).wrapping_sub(gradient) as f32).abs() + error;
                let score = (left * left * b + right * right * a) / (a * b);
                let is_threshold = ((here[lane] ^ next[lane]) > 0xFFFF) & ((lane as u32) < remaining);
                peaks[lane] = peaks[lane].max(score.to_bits() & u32::from(is_threshold).wrapping_neg());
            }
        }
        peaks.into_iter().fold(0, u32::max)
    }
}

#[inline(never)]
fn add_up(entries: &[u32], packed: &[i64; MAX_ROWS], running: &mut [i64]) -> i64 {
    let mut total = 0_i64;
    for (sum, &entry) in running.iter_mut().zip(entries) {
        total = total.wrapping_add(packed[row_of(entry)]);
        *sum = total;
    }
    total
}
