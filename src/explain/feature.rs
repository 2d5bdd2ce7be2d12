//! A model's features, with their thresholds and categories spelled as SQL spells values of their types.

use std::borrow::Cow;

use arrow::array::Int64Array;
use arrow::compute::cast;
use arrow::datatypes::{DataType, i256};
use arrow::util::display::array_value_to_string;

use crate::data::{Cuts, Domain, ValueType};
use crate::model::{Branch, Ensemble};

const SECONDS_IN_A_DAY: i64 = 86_400;

pub(crate) struct Feature<'a> {
    pub name: String,
    pub value_type: &'a ValueType,
    pub cuts: &'a Cuts,
}

/// How much the trees use a feature.
#[derive(Clone, Copy)]
pub(super) struct Importance {
    pub feature: usize,
    pub gain: f64,
    pub splits: u64,
}

pub(crate) fn features(model: &Ensemble) -> Vec<Feature<'_>> {
    let named = model.features().map(|(column, element)| (column.feature_name(element), &column.value_type));
    named.zip(&model.cuts).map(|((name, value_type), cuts)| Feature { name, value_type, cuts }).collect()
}

/// Every feature, best first. Equal ones keep the model's order.
pub(super) fn importances(model: &Ensemble) -> Vec<Importance> {
    let mut all: Vec<_> = (0..model.cuts.len()).map(|feature| Importance { feature, gain: 0.0, splits: 0 }).collect();
    for branch in model.trees.iter().flat_map(|tree| &tree.branches) {
        all[branch.feature as usize].gain += branch.gain;
        all[branch.feature as usize].splits += 1;
    }
    all.sort_by(|a, b| b.gain.total_cmp(&a.gain).then(b.splits.cmp(&a.splits)));
    all
}

impl Feature<'_> {
    /// The greatest value that goes left. A branch on categories has none, nor has one that sends all values right.
    pub fn threshold(&self, branch: &Branch) -> Option<String> {
        let index = usize::from(branch.bin).checked_sub(1)?;
        match self.cuts {
            Cuts::Float(thresholds) => Some(self.spell_float(self.at_most(thresholds[index]))),
            Cuts::Exact(thresholds) => Some(self.spell_exact(thresholds[index])),
            Cuts::Categories(_) => None,
        }
    }

    pub fn is_single(&self) -> bool {
        matches!(self.value_type.name.as_str(), "Float16" | "Float32")
    }

    /// The nearest value of a float feature's precision.
    pub fn nearest(&self, value: f64) -> f64 {
        if self.is_single() { f64::from(value as f32) } else { value }
    }

    /// The greatest value of a float feature's precision that does not exceed `limit`.
    pub fn at_most(&self, limit: f64) -> f64 {
        if self.nearest(limit) > limit { (limit as f32).next_down().into() } else { self.nearest(limit) }
    }

    pub fn spell_float(&self, value: f64) -> String {
        if self.is_single() { format!("{:?}", value as f32) } else { format!("{value:?}") }
    }

    /// `stored` counts the feature's unit.
    pub fn spell_exact(&self, stored: i256) -> String {
        match self.value_type.domain {
            _ if self.value_type.name == "Boolean" => (stored > i256::ZERO).to_string(),
            Domain::Number => self.spell_decimal(stored),
            // A time that no calendar reaches stays a count of seconds or days.
            _ => self.spell_time(stored).unwrap_or_else(|| self.spell_decimal(stored)),
        }
    }

    fn exponent(&self) -> i16 {
        self.value_type.unit.map_or(0, |unit| unit.exponent)
    }

    fn spell_decimal(&self, stored: i256) -> String {
        let (text, places) = (stored.to_string(), usize::from(self.exponent().unsigned_abs()));
        if self.exponent() >= 0 {
            return if stored == i256::ZERO { text } else { text + &"0".repeat(places) };
        }
        let (sign, digits) = text.split_at(usize::from(stored < i256::ZERO));
        let digits = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
        let (whole, fraction) = digits.split_at(digits.len() - places);
        format!("{sign}{whole}.{fraction}")
    }

    fn spell_time(&self, stored: i256) -> Option<String> {
        let data_type: DataType = self.value_type.name.parse().ok()?;
        let integer = if data_type.primitive_width()? == 4 { DataType::Int32 } else { DataType::Int64 };
        let count = Int64Array::from(vec![i64::try_from(stored.to_i128()?).ok()?]);
        let time = cast(&cast(&count, &integer).ok()?, &data_type).ok()?;
        let text = cast(&time, &DataType::Utf8).ok().filter(|text| text.is_valid(0))?;
        // Arrow spells a time that is out of range as an error message.
        array_value_to_string(&text, 0).ok().filter(|text| !text.starts_with("ERROR"))
    }

    /// A model keeps a boolean category as 0 or 1, and a time as a number of seconds.
    pub fn spell_category<'a>(&self, kept: &'a str) -> Cow<'a, str> {
        let is_plain = self.value_type.domain == Domain::Number && self.value_type.name != "Boolean";
        let Some(unit) = self.value_type.unit.filter(|_| !is_plain) else { return kept.into() };
        let (whole, fraction) = kept.split_once('.').unwrap_or((kept, ""));
        let zeros = usize::from(unit.exponent.unsigned_abs()).saturating_sub(fraction.len());
        let per_unit = i256::from(if unit.days { SECONDS_IN_A_DAY } else { 1 });
        match format!("{whole}{fraction}{}", "0".repeat(zeros)).parse::<i128>() {
            Ok(count) => self.spell_exact(i256::from_i128(count) / per_unit).into(),
            Err(_) => kept.into(),
        }
    }
}
