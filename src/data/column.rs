//! One feature's values in one of the five forms that devices can bin. Most are Arrow's own buffers, uncopied.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, UInt64Array, downcast_primitive_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type};

use super::{Dictionary, dictionary, plain_type};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// In the column's own type, exactly.
    Ordered,
    /// Cast to a double.
    Float,
    Category,
}

#[derive(Clone, Debug)]
pub(crate) enum Values {
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    /// Code 0 is missing, and code `c` is entry `c - 1`.
    Coded(ScalarBuffer<u32>, Arc<Dictionary>),
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
}

/// A value that is compared through an integer, so that no device's treatment of denormals can matter.
pub(crate) trait Keyed: Copy + bytemuck::Pod {
    /// Orders as the value does; both zeros share a key.
    fn key(self) -> i64;
    fn is_nan(self) -> bool {
        false
    }
}

impl Keyed for i32 {
    #[inline(always)]
    fn key(self) -> i64 {
        self.into()
    }
}

impl Keyed for i64 {
    #[inline(always)]
    fn key(self) -> i64 {
        self
    }
}

macro_rules! keyed_float {
    ($float:ty, $integer:ty) => {
        impl Keyed for $float {
            #[inline(always)]
            fn key(self) -> i64 {
                let bits = self.to_bits() as $integer;
                let magnitude = bits & <$integer>::MAX;
                (if bits < 0 { -magnitude } else { magnitude }).key()
            }
            #[inline(always)]
            fn is_nan(self) -> bool {
                <$float>::is_nan(self)
            }
        }
    };
}
keyed_float!(f32, i32);
keyed_float!(f64, i64);

impl Column {
    /// Adds one column for a scalar type, or one per element for a fixed-size list.
    pub fn expand(array: &ArrayRef, reading: Reading, columns: &mut Vec<Self>) -> Result<()> {
        if !matches!(plain_type(array.data_type()), DataType::FixedSizeList(..)) {
            columns.push(Self::new(array, reading)?);
            return Ok(());
        }
        let array = decode(array)?;
        let lists = array.as_fixed_size_list();
        let size = lists.value_length() as u64;
        for element in 0..size {
            let positions = (0..lists.len() as u64).map(|row| row * size + element).collect();
            let values = take(lists.values(), &UInt64Array::new(positions, lists.nulls().cloned()), None)?;
            columns.push(Self::new(&values, reading)?);
        }
        Ok(())
    }

    pub fn new(array: &ArrayRef, reading: Reading) -> Result<Self> {
        use DataType::*;
        if let Some(column) = Self::uncopied(array, 0..array.len(), reading) {
            return Ok(column);
        }
        let cast_to = |wider: DataType| Ok::<_, Error>(value_buffer(&cast(array, &wider)?).clone());
        let values = match array.data_type() {
            _ if reading == Reading::Category => return dictionary::categories(array),
            DataType::Dictionary(..) | RunEndEncoded(..) => return Self::new(&decode(array)?, reading),
            Boolean if reading == Reading::Float => Values::F64(unpack(array)),
            _ if reading == Reading::Float => Values::F64(cast_to(Float64)?.into()),
            Null | Float16 => Values::F32(cast_to(Float32)?.into()),
            Boolean => Values::I32(unpack(array)),
            Int8 | Int16 | UInt8 | UInt16 => Values::I32(cast_to(Int32)?.into()),
            UInt32 => Values::I64(cast_to(Int64)?.into()),
            Decimal128(precision, _) if *precision <= 18 => Values::I64(narrow_decimals(array)?),
            _ => return dictionary::wide_integers(array),
        };
        Ok(Self { values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0) })
    }

    /// Some rows of an array, if its values can be binned as they lie.
    pub fn uncopied(array: &ArrayRef, rows: Range<usize>, reading: Reading) -> Option<Self> {
        use DataType::*;
        fn part<T: ArrowNativeType>(array: &ArrayRef, rows: &Range<usize>) -> ScalarBuffer<T> {
            value_buffer(array).slice_with_length(rows.start * size_of::<T>(), rows.len() * size_of::<T>()).into()
        }
        let values = match (array.data_type(), reading) {
            (Float64, Reading::Ordered | Reading::Float) => Values::F64(part(array, &rows)),
            (Float32, Reading::Ordered) => Values::F32(part(array, &rows)),
            (Int32 | Date32 | Time32(_) | Decimal32(..), Reading::Ordered) => Values::I32(part(array, &rows)),
            (Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..), Reading::Ordered) => {
                Values::I64(part(array, &rows))
            }
            _ => return None,
        };
        let own = |nulls: &NullBuffer| match nulls.len() == rows.len() {
            true => nulls.clone(),
            false => nulls.slice(rows.start, rows.len()),
        };
        Some(Self { values, nulls: array.nulls().map(own).filter(|nulls| nulls.null_count() > 0) })
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.values {
            Values::F32(values) => values.inner(),
            Values::F64(values) => values.inner(),
            Values::I32(values) => values.inner(),
            Values::I64(values) => values.inner(),
            Values::Coded(codes, _) => codes.inner(),
        }
    }

    pub fn dictionary(&self) -> Option<&Dictionary> {
        match &self.values {
            Values::Coded(_, dictionary) => Some(dictionary),
            _ => None,
        }
    }

    /// The codes and entries of a column that was read as categories.
    pub fn categories(&self) -> (&[u32], &LargeStringArray) {
        match (&self.values, self.dictionary()) {
            (Values::Coded(codes, _), Some(Dictionary::Text(entries))) => (codes, entries),
            _ => unreachable!("the column was read as categories"),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let values = match &self.values {
            Values::F32(values) => Values::F32(gather(values, rows)),
            Values::F64(values) => Values::F64(gather(values, rows)),
            Values::I32(values) => Values::I32(gather(values, rows)),
            Values::I64(values) => Values::I64(gather(values, rows)),
            Values::Coded(codes, dictionary) => Values::Coded(gather(codes, rows), Arc::clone(dictionary)),
        };
        let nulls = self.nulls.as_ref().map(|nulls| rows.iter().map(|&row| nulls.is_valid(row as usize)).collect());
        Self { values, nulls }
    }

    pub fn memory_size(&self) -> usize {
        let nulls = self.nulls.as_ref().map_or(0, |nulls| nulls.len() / 8);
        size_of::<Self>() + self.bytes().len() + nulls + self.dictionary().map_or(0, Dictionary::memory_size)
    }

    /// The row's key, or its code in a coded column. `None` if it is missing.
    #[inline]
    pub fn key(&self, row: usize) -> Option<i64> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        let (key, is_present) = match &self.values {
            Values::F32(values) => of_number(values[row]),
            Values::F64(values) => of_number(values[row]),
            Values::I32(values) => of_number(values[row]),
            Values::I64(values) => of_number(values[row]),
            Values::Coded(codes, _) => of_code(codes[row]),
        };
        is_present.then_some(key)
    }

    /// Appends the `key` of each row that has one.
    pub fn append_keys(&self, keys: &mut Vec<i64>) {
        // Writing always and advancing sometimes needs no branch.
        fn append<T: Copy>(
            values: &[T],
            nulls: Option<&NullBuffer>,
            keys: &mut Vec<i64>,
            key: impl Fn(T) -> (i64, bool),
        ) {
            let mut end = keys.len();
            keys.resize(end + values.len(), 0);
            for (row, &value) in values.iter().enumerate() {
                let is_present;
                (keys[end], is_present) = key(value);
                end += usize::from(is_present & nulls.is_none_or(|nulls| nulls.is_valid(row)));
            }
            keys.truncate(end);
        }
        let nulls = self.nulls.as_ref();
        match &self.values {
            Values::F32(values) => append(values, nulls, keys, of_number),
            Values::F64(values) => append(values, nulls, keys, of_number),
            Values::I32(values) => append(values, nulls, keys, of_number),
            Values::I64(values) => append(values, nulls, keys, of_number),
            Values::Coded(codes, _) => append(codes, nulls, keys, of_code),
        }
    }
}

/// A value's key, and whether it is present.
fn of_number<T: Keyed>(value: T) -> (i64, bool) {
    (value.key(), !value.is_nan())
}

fn of_code(code: u32) -> (i64, bool) {
    (code.into(), code != 0)
}

pub(super) fn gather<T: ArrowNativeType>(values: &[T], rows: &[u32]) -> ScalarBuffer<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

pub(crate) fn sliced(array: &ArrayRef, rows: Range<usize>) -> Cow<'_, ArrayRef> {
    if rows.len() == array.len() { Cow::Borrowed(array) } else { Cow::Owned(array.slice(rows.start, rows.len())) }
}

/// Undoes dictionary and run-end encodings.
pub(crate) fn decode(array: &ArrayRef) -> Result<ArrayRef> {
    if plain_type(array.data_type()) == array.data_type() {
        return Ok(Arc::clone(array));
    }
    let strict = CastOptions { safe: false, ..Default::default() };
    Ok(cast_with_options(array, plain_type(array.data_type()), &strict)?)
}

/// That of a primitive array, whatever its type.
pub(crate) fn value_buffer(array: &dyn Array) -> &Buffer {
    downcast_primitive_array! {
        array => array.values().inner(),
        other => unreachable!("{other} is primitive")
    }
}

/// Booleans as 0 and 1. Arrow's cast would branch on each.
fn unpack<T: ArrowNativeType + From<u8>>(array: &ArrayRef) -> ScalarBuffer<T> {
    let mut numbers = Vec::with_capacity(array.len().next_multiple_of(64));
    for word in array.as_boolean().values().bit_chunks().iter_padded().take(array.len().div_ceil(64)) {
        numbers.extend((0..64).map(|bit| T::from((word >> bit) as u8 & 1)));
    }
    numbers.truncate(array.len());
    numbers.into()
}

fn narrow_decimals(array: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let too_long = |_| Error::Input(format!("a {} value has too many digits. Cast it wider", array.data_type()));
    let decimals = array.as_primitive::<Decimal128Type>().iter();
    decimals.map(|value| i64::try_from(value.unwrap_or(0)).map_err(too_long)).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Float32Array, Int32Array};

    use super::*;

    #[test]
    fn some_rows_have_the_keys_that_they_have_in_the_whole_array() {
        use DataType::*;
        let numbers: Int32Array = (0..90).map(|row| (row % 7 > 0 || row > 60).then_some(row * 5 - 200)).collect();
        let types = [Float32, Float64, Int32, Date32, Int64, Decimal64(9, 2), Int16, Decimal128(30, 0)];
        let mut arrays = Vec::from(types.map(|to| cast(&numbers, &to).unwrap()));
        arrays.push(Arc::new(Float32Array::from_iter_values((0..90).map(|row| (row % 9) as f32 / (row % 3) as f32))));
        let mut uncopied = 0;
        for array in arrays.iter().map(|array| array.slice(3, 80)) {
            let whole = Column::new(&array, Reading::Ordered).unwrap();
            let mut appended = vec![7];
            whole.append_keys(&mut appended);
            assert!(appended.into_iter().eq([7].into_iter().chain((0..80).filter_map(|row| whole.key(row)))));
            for rows in [0..80, 0..9, 13..61, 70..80, 80..80] {
                let Some(part) = Column::uncopied(&array, rows.clone(), Reading::Ordered) else { continue };
                assert_eq!(part.bytes().len() * 80, whole.bytes().len() * rows.len());
                assert!((0..rows.len()).map(|row| part.key(row)).eq(rows.map(|row| whole.key(row))));
                uncopied += 1;
            }
        }
        assert_eq!(uncopied, 7 * 5);
    }

    #[test]
    fn booleans_read_as_arrow_casts_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let flags: BooleanArray = (0..300).map(|row| (row % 7 > 0).then(|| random.bool())).collect();
        for (start, length) in [(0, 0), (0, 64), (3, 128), (65, 1), (9, 291)] {
            let flags: ArrayRef = Arc::new(flags.slice(start, length));
            for reading in [Reading::Float, Reading::Ordered] {
                let [own, plain] = [&flags, &cast(&flags, &DataType::Int32).unwrap()].map(|array| {
                    let column = Column::new(array, reading).unwrap();
                    (column.bytes().len(), (0..length).map(|row| column.key(row)).collect::<Vec<_>>())
                });
                assert_eq!(own, plain);
            }
        }
    }
}
