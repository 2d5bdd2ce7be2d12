//! Dictionary coding, for the values that a device cannot compare: categories, and integers wider than `i64`.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, UInt64Type, i256};
use foldhash::HashMap;

use super::column::decode;
use super::types::Unit;
use super::{Column, Reading, ValueType, Values};
use crate::error::{Result, input_err};

#[derive(Debug)]
pub(crate) enum Dictionary {
    Text(Vec<String>),
    Wide(Vec<i256>),
}

impl Dictionary {
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Text(entries) => entries.iter().map(|entry| size_of::<String>() + entry.len()).sum(),
            Self::Wide(entries) => size_of_val(entries.as_slice()),
        }
    }
}

/// Codes each value, and lists the distinct ones in order of arrival.
fn encode<T: Copy + Eq + Hash>(values: impl Iterator<Item = Option<T>>) -> (Vec<u32>, Vec<T>) {
    let mut known = HashMap::default();
    let mut distinct = Vec::new();
    let mut code = |value| {
        *known.entry(value).or_insert_with(|| {
            distinct.push(value);
            distinct.len() as u32
        })
    };
    let codes = values.map(|value| value.map_or(0, &mut code)).collect();
    (codes, distinct)
}

fn coded(codes: Vec<u32>, dictionary: Dictionary) -> Column {
    Column { values: Values::Coded(codes.into(), Arc::new(dictionary)), nulls: None }
}

pub(super) fn wide_integers(array: &ArrayRef) -> Result<Column> {
    let (codes, distinct) = match array.data_type() {
        DataType::UInt64 => {
            encode(array.as_primitive::<UInt64Type>().iter().map(|value| Some(i256::from_i128(value?.into()))))
        }
        DataType::Decimal128(..) => {
            encode(array.as_primitive::<Decimal128Type>().iter().map(|value| value.map(i256::from_i128)))
        }
        DataType::Decimal256(..) => encode(array.as_primitive::<Decimal256Type>().iter()),
        other => return input_err!("values of type {other} have no order that a tree can use"),
    };
    Ok(coded(codes, Dictionary::Wide(distinct)))
}

pub(super) fn categories(array: &ArrayRef) -> Result<Column> {
    // Reading a dictionary's values once beats reading every row, unless the array is a short slice of a long one.
    if let Some(encoded) = array.as_any_dictionary_opt()
        && (1..=array.len()).contains(&encoded.values().len())
        && let Values::Coded(entry_codes, dictionary) = categories(encoded.values())?.values
    {
        let keys = encoded.normalized_keys().into_iter().enumerate();
        let codes = keys.map(|(row, key)| if encoded.keys().is_valid(row) { entry_codes[key] } else { 0 });
        return Ok(Column { values: Values::Coded(codes.collect(), dictionary), nulls: None });
    }
    let array = decode(array)?;
    let (codes, distinct) = match array.data_type() {
        DataType::Utf8 => encode(array.as_string::<i32>().iter()),
        DataType::LargeUtf8 => encode(array.as_string::<i64>().iter()),
        DataType::Utf8View => encode(array.as_string_view().iter()),
        _ => return numeric_categories(&array),
    };
    Ok(coded(codes, Dictionary::Text(distinct.into_iter().map(String::from).collect())))
}

/// Spells numbers so that equal values of different types are one category: 3, 3.0 and 3.00 are all "3".
fn numeric_categories(array: &ArrayRef) -> Result<Column> {
    let column = Column::new(array, Reading::Ordered)?;
    let unit = ValueType::of(array.data_type()).and_then(|value_type| value_type.unit);
    let (codes, keys) = encode((0..array.len()).map(|row| column.key(row)));
    let spell = |key: i64| match (unit, column.dictionary()) {
        (Some(unit), Some(Dictionary::Wide(entries))) => spell_exact(entries[key as usize - 1], unit),
        (Some(unit), _) => spell_exact(i256::from(key), unit),
        (None, _) => spell_float(key, &column.values),
    };
    Ok(coded(codes, Dictionary::Text(keys.into_iter().map(spell).collect())))
}

fn spell_float(key: i64, values: &Values) -> String {
    let value = super::cuts::float_of_key(key, values);
    match values {
        // The shortest spelling of a large whole number ends in zeros that the integer types would not print.
        _ if value.fract() == 0.0 => format!("{value:.0}"),
        Values::F32(_) => (value as f32).to_string(),
        _ => value.to_string(),
    }
}

fn spell_exact(stored: i256, unit: Unit) -> String {
    if stored == i256::ZERO {
        return "0".into();
    }
    let signed = if unit.days { stored.wrapping_mul(i256::from(86_400)) } else { stored }.to_string();
    let places = usize::from(unit.exponent.unsigned_abs());
    if unit.exponent >= 0 {
        return signed + &"0".repeat(places);
    }
    let (sign, digits) = signed.strip_prefix('-').map_or(("", signed.as_str()), |digits| ("-", digits));
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    match fraction.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        fraction => format!("{sign}{whole}.{fraction}"),
    }
}
