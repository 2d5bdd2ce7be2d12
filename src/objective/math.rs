//! Functions spelled out in additions, multiplications and divisions, which every device rounds alike.
//! Platform libraries do not. `kernels/common.h` has the twins.

/// Adding this to a double below 2^51 leaves the nearest integer in its low bits.
pub(crate) const ROUNDER: f64 = 6_755_399_441_055_744.0;

const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

/// Unlike `f64::max`, one instruction with one answer for zeros and NaN.
#[inline(always)]
pub(crate) fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// Saturates at arguments of ±700, short of infinity and of the denormals.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    let (remainder, power) = reduce(x);
    exp_near_zero(remainder) * power
}

/// The same bits as `exp` of each. Its steps wait for one another, so a processor overlaps two short loops better than
/// one long one.
#[inline(always)]
pub(crate) fn exp_each(values: &mut [f64]) {
    let mut powers = [0.0; 128];
    for values in values.chunks_mut(powers.len()) {
        for (value, power) in values.iter_mut().zip(&mut powers) {
            (*value, *power) = reduce(*value);
        }
        for (value, power) in values.iter_mut().zip(&powers) {
            *value = exp_near_zero(*value) * power;
        }
    }
}

/// A small number and a power of two, such that `exp(x)` is `exp` of the first times the second.
#[inline(always)]
fn reduce(x: f64) -> (f64, f64) {
    let x = lesser(greater(x, -700.0), 700.0);
    let shifted = x * std::f64::consts::LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    (x - twos * LN_2_HIGH - twos * LN_2_LOW, f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52))
}

#[inline(always)]
fn exp_near_zero(r: f64) -> f64 {
    // Taylor's series, with its even and odd terms in two chains that can run side by side.
    let s = r * r;
    let even = 1.0 / 2.0
        + s * (1.0 / 24.0 + s * (1.0 / 720.0 + s * (1.0 / 40320.0 + s * (1.0 / 3628800.0 + s * (1.0 / 479001600.0)))));
    let odd = 1.0 / 6.0
        + s * (1.0 / 120.0
            + s * (1.0 / 5040.0 + s * (1.0 / 362880.0 + s * (1.0 / 39916800.0 + s * (1.0 / 6227020800.0)))));
    1.0 + (r + s * (even + r * odd))
}

#[inline(always)]
pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

/// The logarithm of `1 + exp(x)`. It runs only on the host.
pub(crate) fn softplus(x: f64) -> f64 {
    let small = exp(-x.abs());
    let sum = 1.0 + small;
    // The ratio undoes the rounding of the sum.
    greater(x, 0.0) + if sum == 1.0 { small } else { ln(sum) * (small / (sum - 1.0)) }
}

/// For positive normal numbers.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    let twos = exponent(x * std::f64::consts::SQRT_2);
    let mantissa = x * power_of_two(-twos);
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..12).rev().fold(0.0, |sum, term| sum * (z * z) + 1.0 / f64::from(2 * term + 1));
    f64::from(twos) * LN_2_HIGH + (2.0 * z * series + f64::from(twos) * LN_2_LOW)
}

/// The floor of the base-2 logarithm of `|x|`, or -1023 for zero and denormals.
#[inline(always)]
pub(crate) fn exponent(x: f64) -> i32 {
    ((x.to_bits() >> 52) & 0x7FF) as i32 - 1023
}

/// Saturates at the ends of the normal range.
#[inline(always)]
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent.clamp(-1022, 1023) + 1023) as u64) << 52)
}

/// Their places, from the lowest. It runs only on the host.
#[inline(always)]
pub(crate) fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..100_000 {
            let x = (random.f64() - 0.5) * 1400.0 * random.f64().powi(4);
            assert!((exp(x) / x.exp() - 1.0).abs() < 5e-16, "exp({x})");
            assert!((ln(x.exp()) - x.exp().ln()).abs() <= 7e-16 * x.abs(), "ln of exp({x})");
            assert!((softplus(x) / x.exp().ln_1p() - 1.0).abs() < 2e-15, "softplus({x})");
        }
        assert_eq!((exp(0.0), ln(1.0), sigmoid(0.0)), (1.0, 0.0, 0.5));
        assert!(exp(f64::INFINITY).is_finite() && exp(f64::NEG_INFINITY).is_normal());
    }

    #[test]
    fn exp_each_gives_the_bits_of_exp() {
        let mut random = fastrand::Rng::with_seed(6);
        for length in [0, 1, 127, 128, 129, 1_000] {
            let any = (0..length).map(|_| (random.f64() - 0.5) * 1600.0 * random.f64().powi(4));
            let mut values: Vec<_> = any.chain([0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).collect();
            let expected: Vec<_> = values.iter().map(|&value| exp(value).to_bits()).collect();
            exp_each(&mut values);
            assert_eq!(Vec::from_iter(values.into_iter().map(f64::to_bits)), expected);
        }
    }
}
