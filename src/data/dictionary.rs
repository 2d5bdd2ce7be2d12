//! Dictionary coding, for the values that a device cannot compare: categories, and integers wider than `i64`.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray, GenericStringArray, MAX_INLINE_VIEW_LEN, OffsetSizeTrait};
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

/// The same for text. `packed` gives a short text and its length as one number, which hashes and compares with no
/// branch on that length.
fn encode_text<'a>(
    texts: impl ArrayAccessor<Item = &'a str>,
    packed: impl Fn(usize) -> Option<u128>,
) -> (Vec<u32>, Vec<&'a str>) {
    let (mut short, mut long, mut distinct) = (HashMap::default(), HashMap::default(), Vec::new());
    let of_row = |row| match packed(row) {
        _ if texts.is_null(row) => 0,
        Some(number) => code(&mut short, number, &mut distinct, || texts.value(row)),
        None => code(&mut long, texts.value(row), &mut distinct, || texts.value(row)),
    };
    ((0..texts.len()).map(of_row).collect(), distinct)
}

fn encode_strings<O: OffsetSizeTrait>(texts: &GenericStringArray<O>) -> (Vec<u32>, Vec<&str>) {
    let (offsets, bytes) = (texts.value_offsets(), texts.value_data());
    encode_text(texts, |row| {
        let (rest, length) = (&bytes[offsets[row].as_usize()..], (offsets[row + 1] - offsets[row]).as_usize());
        (length < 16).then(|| {
            let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
            let word = u128::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
            (word & ((1 << (8 * length)) - 1)) << 8 | length as u128
        })
    })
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
        DataType::Utf8 => encode_strings(array.as_string::<i32>()),
        DataType::LargeUtf8 => encode_strings(array.as_string::<i64>()),
        DataType::Utf8View => {
            let (texts, views) = (array.as_string_view(), &array.as_string_view().views()[..]);
            encode_text(texts, |row| Some(views[row]).filter(|&view| view as u32 <= MAX_INLINE_VIEW_LEN))
        }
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

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use arrow::compute::cast;

    use super::*;

    #[test]
    fn texts_of_any_length_and_type_get_the_plain_codes() {
        let mut random = fastrand::Rng::with_seed(2);
        // Texts that differ only in their last byte, or in how many zero bytes they end with.
        let text = |_| {
            let body = random.choice(["a", "\0"]).unwrap().repeat(random.usize(..19));
            random.choice([None, Some(""), Some("\0"), Some("b"), Some("é")]).unwrap().map(|end| body + end)
        };
        let mut texts = Vec::from_iter((0..3_000).map(text));
        texts.extend(["a", "ab", "", "a"].map(|text| Some(text.to_owned())));
        let texts = StringArray::from(texts);
        for data_type in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View] {
            for (start, length) in [(0, 0), (0, texts.len()), (77, 500), (texts.len() - 4, 4)] {
                let column = categories(&cast(&texts, &data_type).unwrap().slice(start, length)).unwrap();
                let (codes, distinct) = encode(texts.iter().skip(start).take(length));
                assert_eq!(column.categories().0, codes, "{data_type}");
                assert_eq!(column.categories().1, distinct, "{data_type}");
            }
        }
    }
}
