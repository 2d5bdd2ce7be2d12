//! Categories for programs that take them as numbers.

use serde_json::Value;

use super::Format;
use crate::data::{Cuts, Domain};
use crate::error::{Result, input_err};
use crate::explain::{Feature, features};
use crate::model::Ensemble;

/// A 32-bit float holds every whole number below this.
const MOST_CODES: i64 = 1 << 24;

/// A categorical feature's values, in the form that a data frame holds them.
#[derive(Debug, PartialEq)]
pub(super) enum Values<'a> {
    Text(&'a [String]),
    /// A boolean is 0 or 1, and a time is a count of its type's unit.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
}

impl<'a> Values<'a> {
    /// In the model's order. `None` if the feature is ordered.
    pub fn of(feature: &Feature<'a>) -> Option<Self> {
        let Cuts::Categories(categories) = feature.cuts else { return None };
        if feature.value_type.domain == Domain::Text {
            return Some(Self::Text(categories));
        }
        let integers = categories.iter().map(|category| count(feature, category)).collect::<Option<_>>();
        let floats =
            || categories.iter().map(|it| it.parse().map_or(f64::NAN, |value| feature.nearest(value))).collect();
        Some(integers.map_or_else(|| Self::Floats(floats()), Self::Integers))
    }
}

/// A model keeps a time as a number of seconds.
fn count(feature: &Feature, kept: &str) -> Option<i64> {
    let Some(unit) = feature.value_type.unit.filter(|_| feature.value_type.domain != Domain::Number) else {
        return kept.parse().ok();
    };
    let (whole, fraction) = kept.split_once('.').unwrap_or((kept, ""));
    let count: i64 = format!("{whole}{fraction:0<0$}", usize::from(unit.exponent.unsigned_abs())).parse().ok()?;
    Some(if unit.days { count / 86_400 } else { count })
}

/// Fails unless each category has a finite double of its own.
pub(super) fn check_distinct(feature: &Feature, values: &[f64], format: Format) -> Result<()> {
    // From 2^53, an unseen integer could be read as a known one.
    let is_held =
        |value: &f64| value.is_finite() && (feature.value_type.unit.is_none() || value.abs() < 2_f64.powi(53));
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    if sorted.iter().all(is_held) && sorted.is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    input_err!(
        "{format} cannot tell the categories of feature '{}' apart as floats. Train on them as strings, or choose 'sql'",
        feature.name
    )
}

/// The codes by which LightGBM and XGBoost know a feature's categories.
pub(super) struct Codes {
    /// For each of the model's categories.
    pub of_category: Vec<u32>,
    /// The value of each code. An imported model may have been given bare codes, and then there are none.
    pub values: Option<Vec<Value>>,
}

impl Codes {
    /// `None` if the feature is ordered.
    fn of(feature: &Feature, is_bare: bool, format: Format) -> Result<Option<Self>> {
        let by_position =
            |values: Vec<Value>| Self { of_category: (0..values.len() as u32).collect(), values: Some(values) };
        let Some(values) = Values::of(feature) else { return Ok(None) };
        Ok(Some(match values {
            Values::Text(texts) => by_position(texts.iter().map(|text| text.as_str().into()).collect()),
            Values::Integers(integers) if is_bare && integers.iter().all(|it| (0..MOST_CODES).contains(it)) => {
                Self { of_category: integers.iter().map(|&it| it as u32).collect(), values: None }
            }
            _ if is_bare => {
                let thing =
                    format!("the codes of feature '{}', which are not all from 0 to {}", feature.name, MOST_CODES - 1);
                return format.lacks(thing, "Choose 'onnx' or 'sql'");
            }
            // Small integers are their own codes, so that a plain matrix of them needs no recoding.
            Values::Integers(integers) if integers.iter().all(|&it| u16::try_from(it).is_ok()) => {
                let is_boolean = feature.value_type.name == "Boolean" && format == Format::LightGbm;
                let value = |code: i64| if is_boolean { Value::Bool(code != 0) } else { code.into() };
                let values = (0..=integers.iter().copied().max().unwrap_or(-1)).map(value).collect();
                Self { of_category: integers.iter().map(|&it| it as u32).collect(), values: Some(values) }
            }
            Values::Integers(integers) => by_position(integers.into_iter().map(Value::from).collect()),
            Values::Floats(_) if format == Format::XgBoost => {
                return input_err!(
                    "XGBoost's categories are strings or 64-bit integers, and those of feature '{}' are not. Train on \
                     them as strings, or choose another format",
                    feature.name
                );
            }
            Values::Floats(floats) => {
                check_distinct(feature, &floats, format)?;
                by_position(floats.into_iter().map(Value::from).collect())
            }
        }))
    }

    /// The codes of a split's categories, in order.
    pub fn of_set(&self, categories: &[usize]) -> Vec<u32> {
        let mut codes: Vec<_> = categories.iter().map(|&category| self.of_category[category]).collect();

        codes.sort_unstable();
        codes
    }
}

/// One for each feature, which is `None` for an ordered one.
pub(super) fn codes(model: &Ensemble, format: Format) -> Result<Vec<Option<Codes>>> {
    let mut is_bare = vec![false; model.cuts.len()];
    for branch in model.trees.iter().flat_map(|tree| &tree.branches) {
        is_bare[branch.feature as usize] |= branch.view.is_code();
    }
    features(model).iter().zip(is_bare).map(|(feature, is_bare)| Codes::of(feature, is_bare, format)).collect()
}
