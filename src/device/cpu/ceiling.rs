//! Ruling out the thresholds that cannot beat the best split so far.

use super::Isa;
use super::search::{GROUPS, LANES};
use crate::device::Rules;
use crate::objective::fixed::Sums;
use crate::objective::math::{ROUNDER, power_of_two, set_bits};

/// A threshold's left side has its running totals less `withheld`, and its right side the rest of `total`.
#[derive(Clone, Copy)]
pub(super) struct Thresholds<'a> {
    pub gradients: &'a [[i64; LANES]],
    pub hessians: &'a [[i64; LANES]],
    pub withheld: Sums,
    pub total: Sums,
}

/// `sum as f64`, for which AVX2 has no instruction. Unless `WIDE`, the sum must be below 2^51.
#[inline(always)]
pub(super) fn float<const WIDE: bool>(sum: i64) -> f64 {
    if !WIDE {
        return f64::from_bits(ROUNDER.to_bits().wrapping_add(sum as u64)) - ROUNDER;
    }
    // Each half becomes the mantissa of a power of two. Taking those off is exact, so only the last addition rounds.
    let (low_base, high_base) = (power_of_two(52), power_of_two(84));
    let low = f64::from_bits(low_base.to_bits() | sum as u64 & 0xFFFF_FFFF);
    let high = f64::from_bits(high_base.to_bits() | (sum as u64 ^ 1 << 63) >> 32);
    high - (high_base + power_of_two(63) + low_base) + low
}

/// No output scores more than `gradient² / (hessian + l2)`. Comparing that with the best so far takes no division, and
/// rules out most thresholds. It is worked in fixed-point units, with margins far above any rounding.
pub(super) struct Ceiling {
    /// Rounded down, which only raises the ceiling.
    l2: i64,
    /// Absent where the units are so extreme that a gain could underflow.
    units_per_score: Option<f64>,
}

impl Ceiling {
    pub fn new(rules: &Rules) -> Self {
        let is_moderate = [rules.gradient_unit, rules.hessian_unit].iter().all(|it| (1e-60..1e60).contains(it));
        let units_per_score = is_moderate.then(|| rules.hessian_unit / (rules.gradient_unit * rules.gradient_unit));
        Self { l2: (rules.l2 / rules.hessian_unit).min(1e15) as i64, units_per_score }
    }

    /// What the ceiling must pass for a split of a node with this score to gain more than `to_beat`.
    pub fn bar(&self, score: f64, to_beat: f64) -> f64 {
        let least = score + to_beat - 1e-9 * (score.abs() + to_beat);
        self.units_per_score.filter(|_| least > 0.0).map_or(-1.0, |units| least * units)
    }

    #[inline(always)]
    pub fn passes<const WIDE: bool>(&self, left: Sums, right: Sums, bar: f64) -> bool {
        let [a, b] = [left, right].map(|side| float::<WIDE>(side.hessian.wrapping_add(self.l2)));
        let [left, right] = [left, right].map(|side| float::<WIDE>(side.gradient));
        (bar * a - left * left) * b < right * right * a
    }

    /// A bit for each of up to `GROUPS` groups, which is on if any of its thresholds passes. `flags` is scratch space.
    #[inline(always)]
    pub fn passing<const WIDE: bool>(
        &self,
        isa: Isa,
        thresholds: Thresholds,
        bar: f64,
        flags: &mut [[i64; LANES]],
    ) -> u32 {
        let Thresholds { gradients, hessians, withheld, total } = thresholds;
        match isa.level() {
            #[cfg(target_arch = "x86_64")]
            super::isa::Level::Avx512 => {
                let left = [withheld.gradient, withheld.hessian.wrapping_sub(self.l2)];
                let right = total + withheld + Sums { hessian: self.l2, ..Sums::default() };
                // SAFETY: the `Isa` proves that the CPU has AVX-512.
                unsafe { super::x86::passing_avx512(gradients, hessians, left, [right.gradient, right.hessian], bar) }
            }
            _ => {
                let mut passing = 0;
                // With a plain range, the compiler would vectorise across the groups, with gathers.
                for group in set_bits(u32::MAX >> (GROUPS - gradients.len())) {
                    let mut any = false;
                    for (lane, flag) in flags[group].iter_mut().enumerate() {
                        let left = Sums { gradient: gradients[group][lane], hessian: hessians[group][lane], rows: 0 }
                            - withheld;
                        let passes = self.passes::<WIDE>(left, total - left, bar);
                        // Wide lanes are vectorised only if they go through memory.
                        if WIDE { *flag = -i64::from(passes) } else { any |= passes }
                    }
                    passing |= u32::from(if WIDE { flags[group] != [0; LANES] } else { any }) << group;
                }
                passing
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn wide_sums_round_as_a_cast_does() {
        let mut random = fastrand::Rng::with_seed(3);
        let ties = (0..2_048).map(|step| (1 << 62) + step * 256);
        let any = (0..100_000).map(|_| random.i64(..) >> random.u32(..64));
        for sum in ties.chain(any).chain([0, i64::MAX]).flat_map(|sum| [sum, !sum]) {
            assert_eq!(float::<true>(sum).to_bits(), (sum as f64).to_bits(), "{sum}");
        }
    }

    #[test]
    fn a_group_passes_if_any_of_its_thresholds_does() {
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(5), [0; 2]);
        for (bits, groups) in [30, 60].into_iter().flat_map(|bits| (1..=GROUPS).map(move |groups| (bits, groups))) {
            let unit = 1_i64 << (bits - 4);
            let mut sums =
                |hessians| Sums { gradient: random.i64(-unit..unit), hessian: random.i64(hessians), rows: 0 };
            let (withheld, total) = (sums(0..unit), sums(9 * unit..10 * unit));
            let running = Vec::from_iter((0..groups).map(|_| from_fn::<_, LANES, _>(|_| sums(unit..9 * unit))));
            let gradients = Vec::from_iter(running.iter().map(|group| group.map(|it| it.gradient)));
            let hessians = Vec::from_iter(running.iter().map(|group| group.map(|it| it.hessian)));
            let thresholds = Thresholds { gradients: &gradients, hessians: &hessians, withheld, total };
            let (ceiling, bar) = (Ceiling { l2: random.i64(0..unit), units_per_score: None }, unit as f64);
            let passes = |&sums: &Sums| ceiling.passes::<true>(sums - withheld, total - (sums - withheld), bar);
            let expected = running.iter().rev().fold(0, |bits, group| bits << 1 | u32::from(group.iter().any(passes)));
            (0..groups).for_each(|group| outcomes[(expected >> group & 1) as usize] += 1);
            let passing = if bits > 50 { Ceiling::passing::<true> } else { Ceiling::passing::<false> };
            for isa in Isa::available() {
                assert_eq!(passing(&ceiling, isa, thresholds, bar, &mut [[0; LANES]; GROUPS]), expected, "{isa:?}");
            }
        }
        assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
    }
}
