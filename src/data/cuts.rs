//! Choosing where a feature's bins begin and end.

use arrow::datatypes::i256;

use serde::{Deserialize, Serialize};

use super::gaps::{gaps, key_gaps};
use super::{Column, Dictionary, Values};
use crate::error::Result;
use crate::team::Team;

/// Bins are numbered in 16 bits, and bin 0 is taken.
pub(crate) const MAX_BINS: usize = u16::MAX as usize;
/// Thresholds come from about this many rows.
pub(crate) const SAMPLE_ROWS: usize = 200_000;

/// A feature's bins, in its own domain. Bin `b + 1` holds category `b`, or the values up to threshold `b`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cuts {
    Float(Vec<f64>),
    /// Thresholds in the unit of the column that was trained on.
    Exact(#[serde(with = "decimal_text")] Vec<i256>),
    Categories(Vec<String>),
}

impl Cuts {
    /// Counts the missing bin too.
    pub fn bins(&self) -> usize {
        match self {
            Self::Float(thresholds) => thresholds.len() + 2,
            Self::Exact(thresholds) => thresholds.len() + 2,
            Self::Categories(categories) => categories.len() + 1,
        }
    }

    pub fn is_categorical(&self) -> bool {
        matches!(self, Self::Categories(_))
    }
}

/// What training learns about a feature before it bins it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub cuts: Cuts,
    /// False if every row falls in one bin.
    pub varies: bool,
}

/// A feature's values in the sample, without the missing ones.
#[derive(Default, Serialize, Deserialize)]
struct Sampled {
    rows: usize,
    keys: Vec<i64>,
    #[serde(with = "decimal_text")]
    wide: Vec<i256>,
}

impl Sampled {
    fn join(mut self, other: Self) -> Self {
        self.keys.extend(other.keys);
        self.wide.extend(other.wide);
        Self { rows: self.rows + other.rows, ..self }
    }
}

impl Survey {
    /// Takes each chunk's column, and the rows of it that are in the sample. `turn` picks the member that chooses.
    pub fn ordered(
        columns: impl Iterator<Item = Result<Column>>,
        sample: &[Vec<u32>],
        max_bin: usize,
        (team, turn): (&Team, usize),
    ) -> Result<Self> {
        let sampled: usize = sample.iter().map(Vec::len).sum();
        let mut keys = Vec::with_capacity(sampled);
        let (mut wide, mut form) = (Vec::new(), None);
        for (column, rows) in columns.zip(sample) {
            // Gathered apart from the tests of each value, so that the cache misses overlap.
            let column = column?.take(rows);
            column.append_keys(&mut keys);
            if let Some(Dictionary::Wide(entries)) = column.dictionary() {
                wide.extend(keys.drain(..).map(|code| entries[code as usize - 1]));
            }
            form.get_or_insert(column.values);
        }
        team.decide(turn, Sampled { rows: sampled, keys, wide }, |parts| {
            Ok(Self::of(parts.into_iter().reduce(Sampled::join).unwrap_or_default(), form.as_ref(), max_bin))
        })
    }

    fn of(Sampled { rows: sampled, keys, wide }: Sampled, form: Option<&Values>, max_bin: usize) -> Self {
        let present = keys.len() + wide.len();
        let cuts = match form {
            Some(values @ (Values::F32(_) | Values::F64(_))) => {
                let between = |(low, high)| float_between(float_of_key(low, values), float_of_key(high, values));
                Cuts::Float(key_gaps(keys, max_bin).into_iter().map(between).collect())
            }
            Some(Values::Coded(..)) => Cuts::Exact(gaps(wide, max_bin).into_iter().map(exact_between).collect()),
            _ => {
                let between = |(low, high)| exact_between((i256::from(low), i256::from(high)));
                Cuts::Exact(key_gaps(keys, max_bin).into_iter().map(between).collect())
            }
        };
        Self { varies: cuts.bins() > 2 || (0 < present && present < sampled), cuts }
    }
}

/// Undoes `Keyed::key` for a column of floats.
pub(super) fn float_of_key(key: i64, values: &Values) -> f64 {
    let magnitude = match values {
        Values::F32(_) => f32::from_bits(key.unsigned_abs() as u32).into(),
        _ => f64::from_bits(key.unsigned_abs()),
    };
    if key < 0 { -magnitude } else { magnitude }
}

/// Next to an infinity the threshold hugs it, so that a large finite value stays with the finite ones.
fn float_between(low: f64, high: f64) -> f64 {
    let middle = if high == f64::INFINITY { f64::MAX } else { (low / 2.0 + high / 2.0).max(f64::MIN) };
    if low <= middle && middle < high { middle } else { low }
}

fn exact_between((low, high): (i256, i256)) -> i256 {
    (low & high).wrapping_add((low ^ high) >> 1u8)
}

mod decimal_text {
    use arrow::datatypes::i256;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(values: &[i256], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(values.iter().map(i256::to_string))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i256>, D::Error> {
        let parse = |text: &String| text.is_ascii().then(|| i256::from_string(text)).flatten();
        let texts = Vec::<String>::deserialize(deserializer)?;
        texts.iter().map(|text| parse(text).ok_or_else(|| D::Error::custom("a threshold is no integer"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_separate_their_neighbours() {
        let values = [f64::NEG_INFINITY, f64::MIN, -1.0, 0.0, 5e-324, 1.0, 1.0_f64.next_up(), f64::MAX, f64::INFINITY];
        for (index, &low) in values.iter().enumerate() {
            for &high in &values[index + 1..] {
                assert!((low..high).contains(&float_between(low, high)), "{low} {high}");
            }
        }
        assert_eq!(exact_between((i256::from(-3), i256::from(-2))), i256::from(-3));
    }
}
