//! A sum of doubles that rounds only once, at the end, and so does not depend on their order.

/// Enough 64-bit digits for every finite double (2,098 bits), and one for carries.
const DIGITS: usize = 34;
/// The smallest double is two to this power.
const LOWEST_EXPONENT: i32 = -1074;
const FRACTION_BITS: u32 = 52;

/// A fixed-point number as wide as the whole range of `f64`.
#[derive(Clone, Debug)]
pub(in crate::sql) struct ExactSum {
    /// Digit `i` counts units of 2^(64 i - 1074). Its spare bits put off carrying for 2^63 additions.
    digits: [i128; DIGITS],
    /// The sum of the infinities and NaNs, which is order-free as it is.
    non_finite: f64,
}

impl Default for ExactSum {
    fn default() -> Self {
        Self { digits: [0; DIGITS], non_finite: 0.0 }
    }
}

impl ExactSum {
    pub(in crate::sql) fn add(&mut self, value: f64) {
        if !value.is_finite() {
            self.non_finite += value;
            return;
        }
        let bits = value.abs().to_bits();
        let fraction = bits & ((1 << FRACTION_BITS) - 1);
        let (mantissa, shift) = match (bits >> FRACTION_BITS) as usize {
            0 => (fraction, 0),
            exponent => (fraction | (1 << FRACTION_BITS), exponent - 1),
        };
        let magnitude = i128::from(mantissa) << (shift % 64);
        let (low, high) = split(if value < 0.0 { -magnitude } else { magnitude });
        self.digits[shift / 64] += i128::from(low);
        self.digits[shift / 64 + 1] += high;
    }

    /// Adds `other` times `factor`, without rounding.
    pub(super) fn add_multiple(&mut self, other: &Self, factor: f64) {
        let mut rest = other.clone();
        loop {
            let leading = rest.value();
            exact_product(leading, factor).into_iter().for_each(|part| self.add(part));
            if leading == 0.0 || !leading.is_finite() {
                return;
            }
            rest.add(-leading);
        }
    }

    /// The double nearest to the true sum.
    pub(in crate::sql) fn value(&self) -> f64 {
        if self.non_finite.is_nan() {
            // Which NaN an addition gives depends on the order.
            return f64::NAN;
        }
        if self.non_finite != 0.0 {
            return self.non_finite;
        }
        match carried(self.digits) {
            (digits, 0..) => round(&digits),
            _ => -round(&carried(self.digits.map(|digit| -digit)).0),
        }
    }

    pub(in crate::sql) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.non_finite.to_le_bytes());
        bytes.extend(self.digits.iter().flat_map(|digit| digit.to_le_bytes()));
    }

    /// Adds the sum that `write` put at the start of `bytes`, and returns what follows it.
    pub(in crate::sql) fn merge<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (non_finite, rest) = bytes.split_first_chunk()?;
        let (digits, rest) = rest.split_at_checked(size_of_val(&self.digits))?;
        self.non_finite += f64::from_le_bytes(*non_finite);
        for (digit, other) in self.digits.iter_mut().zip(digits.as_chunks().0) {
            *digit = digit.checked_add(i128::from_le_bytes(*other))?;
        }
        Some(rest)
    }
}

/// Two doubles that add up to `a * b`, unless that overflows or underflows.
pub(super) fn exact_product(a: f64, b: f64) -> [f64; 2] {
    let rounded = a * b;
    [rounded, a.mul_add(b, -rounded)]
}

fn split(value: i128) -> (u64, i128) {
    (value as u64, value >> 64)
}

/// Propagates carries. The last one is negative if the number is.
fn carried(digits: [i128; DIGITS]) -> ([u64; DIGITS], i128) {
    let mut carry = 0;
    let digits = digits.map(|digit| {
        let low;
        (low, carry) = split(digit + carry);
        low
    });
    (digits, carry)
}

fn round(digits: &[u64; DIGITS]) -> f64 {
    let low = digits.iter().rposition(|&digit| digit != 0).unwrap_or(0).saturating_sub(1);
    // Two digits hold more bits than a double, so all that matters of the rest is whether it breaks a tie.
    let breaks_tie = digits[..low].iter().any(|&digit| digit != 0);
    let leading = (u128::from(digits[low + 1]) << 64) | u128::from(digits[low]) | u128::from(breaks_tie);
    // Scaled in two steps, since the whole factor may be too small for `power_of_two`.
    let exponent = 64 * low as i32 + LOWEST_EXPONENT;
    leading as f64 * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << FRACTION_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        values.iter().for_each(|&value| sum.add(value));
        sum
    }

    fn any_finite(random: &mut fastrand::Rng) -> f64 {
        Some(f64::from_bits(random.u64(..))).filter(|value| value.is_finite()).unwrap_or(1.0)
    }

    #[test]
    fn two_values_round_as_the_hardware_rounds_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let a = any_finite(&mut random);
            let b = a * (random.f64() - 0.5) * power_of_two(random.i32(-70..2));
            assert_eq!(sum(&[a, b]).value(), a + b, "{a:e} + {b:e}");
        }
    }

    #[test]
    fn a_distant_bit_breaks_a_tie() {
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0]).value(), 1.0);
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0, 1e-300]).value(), 1.0 + f64::EPSILON);
    }

    #[test]
    fn the_ends_of_the_range_hold() {
        assert_eq!(sum(&[]).value(), 0.0);
        assert_eq!(sum(&[5e-324, 5e-324]).value(), 1e-323);
        assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]).value(), f64::MAX);
        assert_eq!(sum(&[f64::MIN, f64::MIN]).value(), f64::NEG_INFINITY);
        assert_eq!(sum(&[f64::INFINITY, 1.0]).value(), f64::INFINITY);
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).value().is_nan());
    }

    #[test]
    fn shuffled_parts_cancel_exactly_when_merged() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut values: Vec<f64> = (0..500).map(|_| any_finite(&mut random)).flat_map(|x| [x, -x]).collect();
        values.push(-0.1);
        random.shuffle(&mut values);
        let mut total = ExactSum::default();
        for part in values.chunks(37) {
            let mut bytes = Vec::new();
            sum(part).write(&mut bytes);
            assert_eq!(total.merge(&bytes), Some(&[][..]));
            assert_eq!(total.merge(&bytes[1..]), None);
        }
        assert_eq!(total.value(), -0.1);
    }
}
