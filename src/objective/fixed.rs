//! Fixed-point gradients. Integer sums do not depend on the order of their terms, so neither does a model.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::math::{ROUNDER, exponent, power_of_two};
use crate::device::cpu::Isa;
use crate::error::{Result, input_err};
use crate::team::Team;

/// The most rows whose narrow gradients fit in a 32-bit sum.
pub(crate) const NARROW_ROWS: usize = 65_535;
/// Gradients are stored as `f32`. Smaller ones than this become zero, which keeps denormals out.
const NEGLIGIBLE: f64 = 1e-30;
/// `precision: 'auto'` goes wide when the largest value is this many doublings above a typical one.
const NARROW_SPREAD: u64 = 10;

#[inline(always)]
pub(crate) fn store(derivative: f64) -> f32 {
    // A mask, since the compiler would move a choice past the conversion, where its lanes no longer line up.
    let kept = u64::from(derivative.abs() < NEGLIGIBLE).wrapping_sub(1);
    f64::from_bits(derivative.to_bits() & kept) as f32
}

/// Rounds to the nearest integer, ties to even. The product must be below 2^51.
#[inline(always)]
pub(crate) fn quantise(value: f64, scale: f64) -> i64 {
    (value * scale + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// A positive hessian is at least one unit, so that a side with rows never looks empty.
#[inline(always)]
pub(crate) fn quantise_hessian(hessian: f32, scale: f64) -> i64 {
    quantise(hessian.into(), scale).max((hessian > 0.0).into())
}

/// `quantise` and `quantise_hessian` in single precision. That is exact for narrow scales, which are powers of two that
/// `NEGLIGIBLE` keeps within its range.
#[inline(always)]
pub(crate) fn quantise_narrow([gradient, hessian]: [f32; 2], scales: Scales) -> [i32; 2] {
    const ROUNDER: f32 = 12_582_912.0;
    let round = |value: f32, scale: f64| (value * scale as f32 + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
    [round(gradient, scales.gradient) as i32, (round(hessian, scales.hessian) as i32).max((hessian > 0.0).into())]
}

/// How many bits each of `rows` terms may have, for their sum to fit in an `i64`.
fn wide_bits(rows: usize) -> i32 {
    (62 - rows.next_power_of_two().ilog2() as i32).min(50)
}

/// The scale at which `count` terms, of at most this size, add up in an `i64`.
pub(crate) fn wide_scale(count: usize, largest: f64) -> f64 {
    power_of_two(wide_bits(count) - 1 - exponent(largest))
}

fn reduce<T: Default + Send>(
    isa: Isa,
    pieces: &[&[f64]],
    map: impl Fn(f64) -> T + Sync,
    join: impl Fn(T, T) -> T + Sync,
) -> T {
    let of_piece = |terms: &&[f64]| {
        isa.run(
            #[inline(always)]
            || terms.iter().fold(T::default(), |all, &term| join(all, map(term))),
        )
    };
    pieces.par_iter().with_min_len(4).map(of_piece).reduce(T::default, &join)
}

/// The number of all members' terms, and the greatest of their sizes, which is NaN if any is.
pub(super) fn extent(team: &Team, isa: Isa, pieces: &[&[f64]]) -> Result<(usize, f64)> {
    let count: usize = pieces.iter().map(|terms| terms.len()).sum();
    let parts = team.share((count, reduce(isa, pieces, |term| term.abs().to_bits(), u64::max)))?;
    let (count, largest) = parts.into_iter().fold((0, 0), |all, part| (all.0 + part.0, part.1.max(all.1)));
    Ok((count, f64::from_bits(largest)))
}

/// The sum of all members' terms, whatever their order and whoever holds them.
pub(super) fn total(team: &Team, isa: Isa, pieces: &[&[f64]]) -> Result<f64> {
    let (count, largest) = extent(team, isa, pieces)?;
    if !largest.is_finite() {
        return Ok(largest);
    }
    let scale = wide_scale(count, largest);
    let mut sum = [reduce(isa, pieces, |term| quantise(term, scale), i64::wrapping_add)];
    team.sum(&mut sum).map(|()| sum[0] as f64 / scale)
}

/// Order-free statistics of the biased exponents of some stored derivatives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub(crate) struct Magnitudes {
    pub exponent_sum: u64,
    pub nonzero: u32,
    pub max_exponent: u32,
}

impl Magnitudes {
    pub fn merge(self, other: Self) -> Self {
        Self {
            exponent_sum: self.exponent_sum + other.exponent_sum,
            nonzero: self.nonzero + other.nonzero,
            max_exponent: self.max_exponent.max(other.max_exponent),
        }
    }

    fn suits_narrow(self) -> bool {
        u64::from(self.max_exponent) * u64::from(self.nonzero)
            <= self.exponent_sum + NARROW_SPREAD * u64::from(self.nonzero)
    }

    /// The scale that brings every value within ±2^`bits`.
    fn scale(self, bits: i32) -> f64 {
        if self.nonzero == 0 { 1.0 } else { power_of_two(bits - 1 - (self.max_exponent as i32 - 127)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    Auto,
    Narrow,
    Wide,
}

/// What one tree's stored gradients and hessians are multiplied by. A constant hessian is always one unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Scales {
    pub gradient: f64,
    pub hessian: f64,
    /// Whether histograms need 64 bits a sum. Wide histograms also count rows.
    pub wide: bool,
}

impl Scales {
    /// The sums that a histogram has for each bin.
    pub fn planes(self) -> usize {
        2 + usize::from(self.wide)
    }

    /// The scales for histograms and the scales for leaf values, which are always wide.
    pub fn choose([gradients, hessians]: [Magnitudes; 2], rows: usize, precision: Precision) -> Result<[Self; 2]> {
        if gradients.max_exponent.max(hessians.max_exponent) == 0xFF {
            return input_err!("training diverged. Lower 'learning_rate', or set 'lambda_l2' or 'max_delta_step'");
        }
        let bits = wide_bits(rows);
        let wide = Self { gradient: gradients.scale(bits), hessian: hessians.scale(bits), wide: true };
        let narrow = Self { gradient: gradients.scale(15), hessian: hessians.scale(16), wide: false };
        // On a small table, narrow sums save little time and exact row counts matter most.
        let narrow_is_enough = rows >= 10_000 && gradients.suits_narrow() && hessians.suits_narrow();
        Ok(match precision {
            Precision::Narrow => [narrow, wide],
            Precision::Auto if narrow_is_enough => [narrow, wide],
            _ => [wide, wide],
        })
    }
}

/// Fixed-point sums over some rows. `Sums` in `kernels/common.h` is its twin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sums {
    pub gradient: i64,
    pub hessian: i64,
    pub rows: i64,
}

impl std::ops::Add for Sums {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            gradient: self.gradient.wrapping_add(other.gradient),
            hessian: self.hessian.wrapping_add(other.hessian),
            rows: self.rows.wrapping_add(other.rows),
        }
    }
}

impl std::iter::Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| total + part)
    }
}

impl std::ops::Sub for Sums {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self {
            gradient: self.gradient.wrapping_sub(other.gradient),
            hessian: self.hessian.wrapping_sub(other.hessian),
            rows: self.rows.wrapping_sub(other.rows),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_precision_quantises_as_double_does_at_every_narrow_scale() {
        let mut random = fastrand::Rng::with_seed(1);
        for max_exponent in store(NEGLIGIBLE).to_bits() >> 23..0xFF {
            let magnitudes = Magnitudes { exponent_sum: max_exponent.into(), nonzero: 1, max_exponent };
            let [scales, _] = Scales::choose([magnitudes; 2], 1, Precision::Narrow).unwrap();
            let largest = f64::from(f32::from_bits(max_exponent << 23 | 0x7F_FFFF));
            let ties = (-9..9).map(|halves| f64::from(halves) / 2.0 / scales.hessian);
            let any = (0..500).map(|_| largest * (2.0 * random.f64() - 1.0).powi(random.i32(1..99)));
            for value in ties.chain(any).chain([largest, -largest]).map(store) {
                let expected = [quantise(value.into(), scales.gradient), quantise_hessian(value.abs(), scales.hessian)];
                assert_eq!(quantise_narrow([value, value.abs()], scales).map(i64::from), expected, "{value:e}");
            }
        }
    }

    #[test]
    fn only_negligible_derivatives_are_stored_as_zero() {
        let stored = [-NEGLIGIBLE.next_down(), -NEGLIGIBLE, 0.1, f64::MAX].map(|it| store(it).to_bits());
        assert_eq!(stored, [0.0, -1e-30, 0.1, f32::INFINITY].map(f32::to_bits));
        assert!(store(f64::NAN).is_nan());
    }
}
