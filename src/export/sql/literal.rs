//! Names and values, spelled so that DataFusion and DuckDB read them alike and exactly.

use arrow::datatypes::{DataType, i256};

use crate::data::{Domain, ValueType};
use crate::error::{Result, input_err};
use crate::explain::Feature;

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// Without an exponent, an engine may read a decimal.
pub(super) fn double(value: f64) -> String {
    match format!("{value:?}") {
        infinite if value.is_infinite() => format!("CAST('{infinite}' AS DOUBLE)"),
        spelled if spelled.contains('e') => spelled,
        spelled => format!("{}e0", spelled.trim_end_matches(".0")),
    }
}

/// A threshold of a feature that is not a float.
pub(super) fn exact(feature: &Feature, stored: i256) -> Result<String> {
    typed(feature, |feature| feature.spell_exact(stored))
}

pub(super) fn category(feature: &Feature, kept: &str) -> Result<String> {
    match (feature.value_type.unit, kept.parse()) {
        (Some(_), _) => typed(feature, |feature| feature.spell_category(kept).into()),
        (None, Ok(value)) if feature.value_type.domain == Domain::Number => Ok(double(feature.nearest(value))),
        (None, _) => Ok(text(kept)),
    }
}

fn typed(feature: &Feature, spell: impl Fn(&Feature) -> String) -> Result<String> {
    let spell_as =
        |value_type: ValueType| spell(&Feature { name: String::new(), value_type: &value_type, cuts: feature.cuts });
    let own = feature.value_type.clone();
    let literal = match (own.domain, own.name.parse()) {
        (Domain::Duration, _) => {
            let seconds = spell_as(ValueType { domain: Domain::Number, ..own });
            is_number(&seconds).then(|| format!("INTERVAL '{seconds} seconds'"))
        }
        // A zone's offset may have had seconds, which its spelling would drop.
        (Domain::Instant, Ok(DataType::Timestamp(unit, Some(_)))) => {
            time(&spell_as(ValueType { name: DataType::Timestamp(unit, Some("+00:00".into())).to_string(), ..own }))
        }
        (Domain::Instant, Ok(DataType::Date32)) => time(&spell(feature)).map(|date| format!("DATE {date}")),
        (Domain::Instant | Domain::TimeOfDay, _) => time(&spell(feature)),
        _ => number(spell(feature)),
    };
    match literal {
        Some(literal) => Ok(literal),
        None => input_err!(
            "feature '{}' is split at {}, for which SQL has no literal. Train on it as a number, or choose another format",
            feature.name,
            spell(feature)
        ),
    }
}

/// A plain string takes the type of the column that it meets. `TIMESTAMP '...'` would lose nanoseconds in DuckDB.
fn time(spelled: &str) -> Option<String> {
    let is_in_range = spelled.starts_with(|first: char| first.is_ascii_digit()) && !spelled.starts_with("0000");
    (is_in_range && !is_number(spelled)).then(|| text(spelled))
}

fn is_number(spelled: &str) -> bool {
    spelled.parse::<f64>().is_ok_and(f64::is_finite)
}

fn number(spelled: String) -> Option<String> {
    if spelled.parse::<i64>().is_ok() || spelled.parse::<u64>().is_ok() || spelled.parse::<bool>().is_ok() {
        return Some(spelled);
    }
    // DataFusion would read the bare digits as a double.
    let digits = spelled.trim_start_matches(['-', '0']).chars().filter(char::is_ascii_digit).count().max(1);
    let scale = spelled.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    is_number(&spelled).then(|| format!("CAST('{spelled}' AS DECIMAL({digits}, {scale}))"))
}
