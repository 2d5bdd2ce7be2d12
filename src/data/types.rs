//! What a column's values mean, apart from how Arrow encodes them.

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::Reading;
use crate::error::{Result, input_err};

/// Values can be converted within a domain, and never from one to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Domain {
    /// The type of a bare `NULL`, which stands in for any other.
    Null,
    Number,
    Instant,
    TimeOfDay,
    Duration,
    Text,
}

/// A stored integer `v` means `v * 10^exponent`. Times are in seconds, or in days where `days` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unit {
    pub exponent: i16,
    pub days: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ValueType {
    pub name: String,
    pub domain: Domain,
    /// Absent for floats and text.
    pub unit: Option<Unit>,
}

/// The type of the values behind a dictionary or run-end encoding.
pub(crate) fn plain_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        plain => plain,
    }
}

impl ValueType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let scaled = |exponent| Some(Unit { exponent, days: false });
        let timed = |unit: &TimeUnit| match unit {
            TimeUnit::Second => scaled(0),
            TimeUnit::Millisecond => scaled(-3),
            TimeUnit::Microsecond => scaled(-6),
            TimeUnit::Nanosecond => scaled(-9),
        };
        let plain = plain_type(data_type);
        let (domain, unit) = match plain {
            Null => (Domain::Null, None),
            Utf8 | LargeUtf8 | Utf8View => (Domain::Text, None),
            Float16 | Float32 | Float64 => (Domain::Number, None),
            Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 => (Domain::Number, scaled(0)),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                (Domain::Number, scaled(-i16::from(*scale)))
            }
            Date32 => (Domain::Instant, Some(Unit { exponent: 0, days: true })),
            Date64 => (Domain::Instant, scaled(-3)),
            Timestamp(unit, _) => (Domain::Instant, timed(unit)),
            Time32(unit) | Time64(unit) => (Domain::TimeOfDay, timed(unit)),
            Duration(unit) => (Domain::Duration, timed(unit)),
            _ => return None,
        };
        // All string encodings share one name, since they must give one model.
        let name = if domain == Domain::Text { Utf8.to_string() } else { plain.to_string() };
        Some(Self { name, domain, unit })
    }
}

/// A column that a model reads: one feature, or one for each element of a fixed-size list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ColumnSpec {
    pub name: String,
    pub value_type: ValueType,
    pub elements: Option<u32>,
}

impl ColumnSpec {
    pub fn new(name: &str, data_type: &DataType) -> Result<Self> {
        let (value_type, elements) = match plain_type(data_type) {
            DataType::FixedSizeList(element, size) if *size > 0 => {
                (ValueType::of(element.data_type()).filter(|it| it.domain == Domain::Number), Some(*size as u32))
            }
            plain => (ValueType::of(plain), None),
        };
        match value_type {
            Some(value_type) => Ok(Self { name: name.into(), value_type, elements }),
            None if matches!(plain_type(data_type), DataType::List(_) | DataType::LargeList(_)) => input_err!(
                "feature '{name}' has type {data_type}, which a tree cannot split. If each list has n numbers, pass \
                 arrow_cast(array_slice({name}, 1, n), 'FixedSizeList(n, Float64)'), or leave it out with \
                 {{exclude: ['{name}']}}"
            ),
            None => input_err!(
                "feature '{name}' has type {data_type}, which a tree cannot split. Cast it to a number, a time, a \
                 string or a fixed-size list of numbers, or leave it out with {{exclude: ['{name}']}}"
            ),
        }
    }

    pub fn feature_count(&self) -> usize {
        self.elements.unwrap_or(1) as usize
    }

    /// Elements are numbered from 1, as SQL indexes them.
    pub fn feature_name(&self, element: usize) -> String {
        match self.elements {
            Some(_) => format!("{}[{}]", self.name, element + 1),
            None => self.name.clone(),
        }
    }

    pub fn reading(&self, categorical: bool) -> Reading {
        if categorical || self.value_type.domain == Domain::Text { Reading::Category } else { Reading::Ordered }
    }
}
