//! Restates a feature's cuts in the type of the column at hand, so that its values need no conversion.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, i256};
use foldhash::HashMap;

use super::types::Unit;
use super::{Cuts, Dictionary, Domain, Keyed, Lexicon, Reading, ValueType, View, plain_type};

/// A value's bin is `first_bin` plus the number of `keys` below its own key.
#[derive(Clone, Debug)]
pub(crate) struct Edges {
    /// Ascending, and within the range of the column's keys.
    pub keys: Vec<i64>,
    pub first_bin: u16,
}

#[derive(Clone, Debug)]
pub(crate) enum Binner {
    Keys(Edges),
    Wide(Vec<i256>),
    /// With a bin for each of the lexicon's numbers.
    Categories(Arc<Lexicon>, Vec<u16>),
    /// Categories that are whole numbers. Any other number falls in the bin `unseen`.
    Codes {
        bins: HashMap<u32, u16>,
        view: View,
        unseen: u16,
    },
}

impl Binner {
    /// `given` is the scalar type to be binned, and must be in the domain of `trained`.
    pub fn new(cuts: &Cuts, trained: &ValueType, given: &DataType) -> (Self, Reading) {
        use DataType::*;
        let given = plain_type(given);
        let given_unit = ValueType::of(given).and_then(|value_type| value_type.unit);
        let single = matches!(given, Null | Float16 | Float32);
        match (cuts, trained.unit, given_unit) {
            (Cuts::Categories(categories), ..) => {
                (Self::categories(Arc::new(Lexicon::new(categories)), categories.len()), Reading::Category)
            }
            (Cuts::Float(thresholds), ..) => Self::floats(thresholds.iter().copied(), single),
            (Cuts::Exact(thresholds), Some(from), Some(to)) => {
                let thresholds = thresholds.iter().map(|&threshold| rescale(threshold, from, to, trained.domain));
                let binner = match given {
                    UInt64 | Decimal128(19.., _) | Decimal256(..) => Self::Wide(thresholds.collect()),
                    Boolean | Int8 | Int16 | Int32 | UInt8 | UInt16 | Date32 | Time32(_) | Decimal32(..) => {
                        Self::integers(thresholds, i32::MIN.into(), i32::MAX.into())
                    }
                    _ => Self::integers(thresholds, i64::MIN, i64::MAX),
                };
                (binner, Reading::Ordered)
            }
            (Cuts::Exact(thresholds), from, _) => {
                let exponent = from.map_or(0, |unit| unit.exponent);
                Self::floats(thresholds.iter().map(|&threshold| as_float(threshold, exponent)), single)
            }
        }
    }

    /// Each of `count` categories is a bin, or missing once the bins run out.
    pub fn categories(lexicon: Arc<Lexicon>, count: usize) -> Self {
        Self::Categories(lexicon, (0..=count).map(|number| number.try_into().unwrap_or(0)).collect())
    }

    pub fn codes(categories: &[String], view: View) -> Self {
        let bins = categories.iter().zip(1..=u16::MAX).filter_map(|(code, bin)| Some((code.parse().ok()?, bin)));
        Self::Codes { bins: bins.collect(), view, unseen: categories.len() as u16 + 1 }
    }

    pub fn floats(thresholds: impl Iterator<Item = f64>, single: bool) -> (Self, Reading) {
        let key = |threshold: f64| match threshold as f32 {
            _ if !single => threshold.key(),
            nearest if f64::from(nearest) > threshold => nearest.next_down().key(),
            nearest => nearest.key(),
        };
        let reading = if single { Reading::Ordered } else { Reading::Float };
        (Self::Keys(Edges { keys: thresholds.map(key).collect(), first_bin: 1 }), reading)
    }

    fn integers(thresholds: impl Iterator<Item = i256>, least: i64, greatest: i64) -> Self {
        let mut edges = Edges { keys: Vec::new(), first_bin: 1 };
        for threshold in thresholds {
            if threshold < i256::from(least) {
                edges.first_bin += 1;
            } else {
                edges.keys.push(threshold.min(i256::from(greatest)).as_i128() as i64);
            }
        }
        Self::Keys(edges)
    }

    /// The bin of each code of a coded column.
    pub fn table(&self, dictionary: &Dictionary) -> Cow<'_, [u16]> {
        if let (Self::Categories(_, bins), Dictionary::Lexicon) = (self, dictionary) {
            return Cow::Borrowed(bins);
        }
        let mut table = vec![0];
        match (self, dictionary) {
            (Self::Categories(lexicon, bins), Dictionary::Text(entries)) => {
                table.extend(lexicon.numbers(entries).into_iter().map(|number| bins[number as usize]));
            }
            (Self::Codes { bins, view, unseen }, Dictionary::Text(entries)) => {
                let bin = |entry: &str| bins.get(&view.code(entry.parse().ok()?)?).copied();
                table.extend(entries.iter().flatten().map(|entry| bin(entry).unwrap_or(*unseen)));
            }
            (Self::Wide(thresholds), Dictionary::Wide(entries)) => {
                table.extend(entries.iter().map(|entry| 1 + thresholds.partition_point(|it| it < entry) as u16));
            }
            _ => unreachable!("a column is read the way that its binner asked"),
        }
        Cow::Owned(table)
    }

    pub fn edges(&self) -> &Edges {
        match self {
            Self::Keys(edges) => edges,
            _ => unreachable!("a column is read the way that its binner asked"),
        }
    }
}

impl Cuts {
    /// The same cuts for a type of the same domain that is a float, or has a finer unit.
    pub fn restate(&mut self, from: &ValueType, to: &ValueType) {
        let (Self::Exact(thresholds), Some(unit)) = (&*self, from.unit) else { return };
        let thresholds = thresholds.iter().copied();
        *self = match to.unit {
            Some(finer) => Self::Exact(thresholds.map(|it| rescale(it, unit, finer, from.domain)).collect()),
            None => Self::Float(thresholds.map(|it| as_float(it, unit.exponent)).collect()),
        };
    }
}

/// The greatest value in unit `to` that falls left of a threshold in unit `from`. In a finer unit, a number's
/// threshold moves halfway to the next number, and a time's to the end of its day or second, as a cast truncates.
fn rescale(threshold: i256, from: Unit, to: Unit, domain: Domain) -> i256 {
    let ratio = |coarse: Unit, fine: Unit| {
        let day = i256::from(if coarse.days && !fine.days { 86_400 } else { 1 });
        i256::from(10).checked_pow(coarse.exponent.abs_diff(fine.exponent).into())?.checked_mul(day)
    };
    let negative = threshold < i256::ZERO;
    if (from.days, from.exponent) > (to.days, to.exponent) {
        let finer = ratio(from, to).and_then(|ratio| {
            let rest = if domain == Domain::Number { ratio >> 1u8 } else { ratio - i256::ONE };
            threshold.checked_mul(ratio)?.checked_add(rest)
        });
        return finer.unwrap_or(if negative { i256::MIN } else { i256::MAX });
    }
    let floor = |ratio| match negative {
        true => (threshold + i256::ONE) / ratio - i256::ONE,
        false => threshold / ratio,
    };
    ratio(to, from).map_or(if negative { i256::MINUS_ONE } else { i256::ZERO }, floor)
}

/// The double halfway between an exact threshold and the next value of its type.
fn as_float(threshold: i256, exponent: i16) -> f64 {
    let text = match threshold < i256::ZERO {
        true => format!("-{}.5e{exponent}", (threshold + i256::ONE).wrapping_neg()),
        false => format!("{threshold}.5e{exponent}"),
    };
    let nearest: f64 = text.parse().expect("digits and an exponent always parse");
    // Beyond 2^53 the nearest double can be an integer that belongs on the other side.
    let overshoots = exponent == 0 && i256::from_f64(nearest.floor()).is_some_and(|whole| whole > threshold);
    if overshoots { nearest.next_down() } else { nearest }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(exponent: i16) -> Unit {
        Unit { exponent, days: false }
    }

    #[test]
    fn thresholds_keep_their_meaning_in_other_units() {
        let day = Unit { exponent: 0, days: true };
        for (threshold, from, to, domain, expected) in [
            (7_i64, unit(0), unit(0), Domain::Number, 7_i64),
            (7, unit(0), unit(-2), Domain::Number, 750),
            (-701, unit(-2), unit(0), Domain::Number, -8),
            (-700, unit(-2), unit(0), Domain::Number, -7),
            (1, day, unit(-3), Domain::Instant, 172_799_999),
            (-1, unit(-3), day, Domain::Instant, -1),
            (5, unit(-76), unit(100), Domain::Number, 0),
        ] {
            assert_eq!(rescale(threshold.into(), from, to, domain), i256::from(expected));
        }
        assert_eq!(rescale(i256::from(-5), unit(100), unit(-76), Domain::Number), i256::MIN);
    }

    #[test]
    fn exact_thresholds_become_floats_between_their_neighbours() {
        assert_eq!(as_float(i256::from(-1), 0), -0.5);
        assert_eq!(as_float(i256::from(12), -1), 1.25);
        assert_eq!(as_float(i256::from((1_i64 << 53) + 1), 0), 9007199254740992.0);
    }
}
