//! The ways in which other libraries read a value before they test it.

use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};

use super::{Column, Values};

/// LightGBM takes any magnitude up to this for zero.
pub(crate) const NEARLY_ZERO: f64 = 1e-35_f32 as f64;

/// How a branch sees its feature. Only imported trees have a view other than `Plain`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum View {
    #[default]
    Plain,
    /// For float thresholds: a magnitude up to `NEARLY_ZERO` is missing.
    ZeroAsMissing,
    /// For a set of whole numbers, as in LightGBM: the value is truncated, and an unseen one goes right.
    TruncatedCode,
    /// The same as in XGBoost: the value is rounded to a single, then down.
    FlooredCode,
}

impl View {
    pub fn is_plain(&self) -> bool {
        *self == Self::Plain
    }

    pub fn is_code(self) -> bool {
        matches!(self, Self::TruncatedCode | Self::FlooredCode)
    }

    /// The category that a number stands for, if any.
    pub(super) fn code(self, number: f64) -> Option<u32> {
        let whole = if self == Self::FlooredCode { f64::from(number as f32).floor() } else { number.trunc() };
        (0.0..=u32::MAX.into()).contains(&whole).then_some(whole as u32)
    }
}

impl Column {
    /// For a column of floats.
    pub fn without_zeros(&self) -> Self {
        let is_kept: NullBuffer = match &self.values {
            Values::F32(values) => values.iter().map(|value| f64::from(value.abs()) > NEARLY_ZERO).collect(),
            Values::F64(values) => values.iter().map(|value| value.abs() > NEARLY_ZERO).collect(),
            _ => unreachable!("float thresholds read floats"),
        };
        Self { values: self.values.clone(), nulls: NullBuffer::union(self.nulls.as_ref(), Some(&is_kept)) }
    }

    /// What a linear leaf multiplies: doubles, with NaN for missing values. A category counts as its place less one.
    pub fn regressor(&self, places: &super::Binner) -> Self {
        let flushed = |value: f64| if value.abs() <= NEARLY_ZERO { 0.0 } else { value };
        let mut numbers: Vec<_> = match &self.values {
            Values::F32(values) => values.iter().map(|&value| flushed(value.into())).collect(),
            Values::F64(values) => values.iter().map(|&value| flushed(value)).collect(),
            Values::Coded(codes, dictionary) => {
                let places = places.table(dictionary);
                codes.iter().map(|&code| places[code as usize].checked_sub(1).map_or(f64::NAN, f64::from)).collect()
            }
            _ => unreachable!("a linear leaf reads floats or ranked categories"),
        };
        let is_valid = self.nulls.iter().flatten();
        numbers.iter_mut().zip(is_valid).filter(|(_, is_valid)| !is_valid).for_each(|(it, _)| *it = f64::NAN);
        Self { values: Values::F64(numbers.into()), nulls: None }
    }
}
