//! Dictionary coding, for the values that a device cannot compare: categories, and integers wider than `i64`.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeStringArray, LargeStringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, UInt64Type, i256};
use foldhash::HashMap;

use super::column::decode;
use super::text::{NULL_KEY, Texts, as_texts};
use super::types::Unit;
use super::{Column, Reading, ValueType, Values};
use crate::error::{Result, input_err};

#[derive(Debug)]
pub(crate) enum Dictionary {
    Text(LargeStringArray),
    Wide(Vec<i256>),
    /// The categories of the lexicon that read the column.
    Lexicon,
}

impl Dictionary {
    pub fn of_texts(texts: &[impl AsRef<str>]) -> Self {
        let bytes = texts.iter().map(|text| text.as_ref().len()).sum();
        let mut entries = LargeStringBuilder::with_capacity(texts.len(), bytes);
        texts.iter().for_each(|text| entries.append_value(text));
        Self::Text(entries.finish())
    }

    pub fn memory_size(&self) -> usize {
        match self {
            Self::Text(entries) => entries.get_array_memory_size(),
            Self::Wide(entries) => size_of_val(entries.as_slice()),
            Self::Lexicon => 0,
        }
    }
}

/// Finds the code of `key`, or gives it the next one and lists its `value`.
#[inline(always)]
fn code<K: Eq + Hash, T>(known: &mut HashMap<K, u32>, key: K, distinct: &mut Vec<T>, value: impl Fn() -> T) -> u32 {
    // Most keys are known, and `entry` is much slower to find one.
    known.get(&key).copied().unwrap_or_else(|| {
        distinct.push(value());
        known.insert(key, distinct.len() as u32);
        distinct.len() as u32
    })
}

/// Codes each value, and lists the distinct ones in order of arrival.
fn encode<T: Copy + Eq + Hash>(values: impl Iterator<Item = Option<T>>) -> (Vec<u32>, Vec<T>) {
    let (mut known, mut distinct) = (HashMap::default(), Vec::new());
    let codes = values.map(|value| value.map_or(0, |value| code(&mut known, value, &mut distinct, || value))).collect();
    (codes, distinct)
}

/// The same for text.
fn encode_texts(texts: &dyn Texts) -> (Vec<u32>, Vec<&str>) {
    let (mut known, mut distinct) = (HashMap::from_iter([(NULL_KEY, 0)]), Vec::new());
    let mut codes = Vec::with_capacity(texts.len());
    texts.for_each_block(&mut |start, keys| {
        let rows = keys.iter().zip(start..);
        codes.extend(rows.map(|(&key, row)| code(&mut known, key, &mut distinct, || texts.text(row))));
    });
    (codes, distinct)
}

pub(super) fn coded(codes: Vec<u32>, dictionary: Dictionary) -> Column {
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
    match as_texts(&array).map(encode_texts) {
        Some((codes, distinct)) => Ok(coded(codes, Dictionary::of_texts(&distinct))),
        None => numeric_categories(&array),
    }
}

/// Spells numbers so that equal values of different types are one category: 3, 3.0 and 3.00 are all "3".
fn numeric_categories(array: &ArrayRef) -> Result<Column> {
    let column = Column::new(array, Reading::Ordered)?;
    let unit = ValueType::of(array.data_type()).and_then(|value_type| value_type.unit);
    let (codes, keys) = encode((0..array.len()).map(|row| column.key(row)));
    if column.dictionary().is_none() && unit.is_some_and(|unit| unit.exponent == 0 && !unit.days) {
        let mut entries = cast(&Int64Array::from(keys), &DataType::LargeUtf8)?.as_string().clone();
        // The cast leaves room for a thousand, and each of many small groups may keep its own.
        entries.shrink_to_fit();
        return Ok(coded(codes, Dictionary::Text(entries)));
    }
    let spell = |key: i64| match (unit, column.dictionary()) {
        (Some(unit), Some(Dictionary::Wide(entries))) => spell_exact(entries[key as usize - 1], unit),
        (Some(unit), _) => spell_exact(i256::from(key), unit),
        (None, _) => spell_float(key, &column.values),
    };
    Ok(coded(codes, Dictionary::of_texts(&Vec::from_iter(keys.into_iter().map(spell)))))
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

#[cfg(test)]
mod tests {
    use super::super::text::alike_texts;
    use super::*;

    #[test]
    fn texts_of_any_length_and_type_get_the_plain_codes() {
        let texts = alike_texts();
        for data_type in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View] {
            for (start, length) in [(0, 0), (0, texts.len()), (77, 500), (texts.len() - 4, 4)] {
                let column = categories(&cast(&texts, &data_type).unwrap().slice(start, length)).unwrap();
                let (codes, distinct) = encode(texts.iter().skip(start).take(length));
                assert_eq!(column.categories().0, codes, "{data_type}");
                assert!(column.categories().1.iter().flatten().eq(distinct), "{data_type}");
            }
        }
    }
}
