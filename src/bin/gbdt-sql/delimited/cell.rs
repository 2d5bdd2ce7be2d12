//! The ways in which a cell's text can spell a value.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Boolean,
    Number(DecimalMark),
    Moment(DateOrder),
    /// A number beside a unit or a currency. It is only noticed, since the unit may differ from row to row.
    Quantity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Whole(i64),
    Real(f64),
    Date(NaiveDate),
    Instant(NaiveDateTime),
}

/// Of two kinds that one spelling gives, the greater holds both.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    Boolean,
    Whole,
    Real,
    Date,
    Instant(TimeUnit),
}

impl Spelling {
    pub const ALL: [Self; 7] = [
        Self::Boolean,
        Self::Number(DecimalMark::Point),
        Self::Number(DecimalMark::Comma),
        Self::Moment(DateOrder::Dmy),
        Self::Moment(DateOrder::Mdy),
        Self::Moment(DateOrder::Ymd),
        Self::Quantity,
    ];

    pub fn read(self, cell: &str) -> Option<Value> {
        match self {
            Self::Boolean if cell.eq_ignore_ascii_case("true") => Some(Value::Boolean(true)),
            Self::Boolean => cell.eq_ignore_ascii_case("false").then_some(Value::Boolean(false)),
            Self::Number(mark) => number(cell, mark),
            Self::Moment(order) => moment(cell, order),
            Self::Quantity => quantity(cell),
        }
    }
}

impl Value {
    pub fn kind(self) -> Kind {
        match self {
            Self::Boolean(_) => Kind::Boolean,
            Self::Whole(_) => Kind::Whole,
            Self::Real(_) => Kind::Real,
            Self::Date(_) => Kind::Date,
            Self::Instant(instant) => Kind::Instant(match instant.nanosecond() {
                0 => TimeUnit::Second,
                fraction if fraction % 1_000_000 == 0 => TimeUnit::Millisecond,
                fraction if fraction % 1_000 == 0 => TimeUnit::Microsecond,
                _ => TimeUnit::Nanosecond,
            }),
        }
    }
}

impl Kind {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Whole => DataType::Int64,
            Self::Real => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Instant(unit) => DataType::Timestamp(unit, None),
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Boolean => "true and false",
            Self::Whole | Self::Real => "numbers",
            Self::Date | Self::Instant(_) => "dates",
        }
    }
}

/// Whether a cell means NULL, in a column that is not text.
pub fn is_missing_marker(cell: &str) -> bool {
    const MARKERS: [&str; 12] = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-", "."];
    cell.len() <= 4 && MARKERS.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(cell: &str, mark: DecimalMark) -> Option<Value> {
    let (sign, unsigned) = match cell.strip_prefix(['-', '−']) {
        Some(rest) => (-1, rest),
        None => (1, cell.strip_prefix('+').unwrap_or(cell)),
    };
    let plain = |text: &str| match text {
        // Leading zeros, or more digits than an integer holds, make a code.
        _ if is_digits(text) && text.len() > 1 && text.starts_with('0') => None,
        _ if is_digits(text) => i64::try_from(i128::from(sign) * text.parse::<i128>().ok()?).ok().map(Value::Whole),
        _ if text.starts_with(['-', '+']) => None,
        _ => text.parse::<f64>().ok().map(|size| Value::Real(f64::from(sign) * size)),
    };
    let (decimal, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    if (mark == DecimalMark::Point || !unsigned.contains('.'))
        && let Some(value) = plain(unsigned)
    {
        return Some(value);
    }
    let (whole, fraction) = unsigned.split_once(decimal).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
        && !(is_digits(first)
            && first.len() <= 3
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3 && is_digits(group)))
    {
        return None;
    }
    plain(&fraction.map_or_else(|| groups.concat(), |fraction| format!("{}.{fraction}", groups.concat())))
}

fn quantity(cell: &str) -> Option<Value> {
    const LONGEST_UNIT: usize = 5;
    let is_unit = |word: &str| word.len() <= LONGEST_UNIT && !word.contains(|it: char| it.is_ascii_digit());
    let bare = cell.rsplit_once(' ').filter(|(_, last)| is_unit(last)).map_or(cell, |(rest, _)| rest);
    let bare = bare.trim_matches(['$', '€', '£', '¥', '%', '(', ')', '-', ' ']);
    number(bare, DecimalMark::Point).or_else(|| number(bare, DecimalMark::Comma))
}

fn moment(cell: &str, order: DateOrder) -> Option<Value> {
    const ANY_ORDER: [&str; 9] =
        ["%F", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"];
    const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    if cell.as_bytes().get(4) == Some(&b'-')
        && let Ok(instant) = string_to_datetime(&Utc, cell)
    {
        let is_date = cell.len() == "2024-01-31".len();
        return Some(if is_date { Value::Date(instant.date_naive()) } else { Value::Instant(instant.naive_utc()) });
    }
    let in_order: &[&str] = match order {
        DateOrder::Dmy => &["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"],
        DateOrder::Mdy => &["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"],
        DateOrder::Ymd => &["%y/%m/%d"],
    };
    in_order.iter().chain(&ANY_ORDER).find_map(|format| {
        // %Y alone would take a day, or a year of two digits, for a year of antiquity.
        let (date, rest) = NaiveDate::parse_and_remainder(cell, format).ok().filter(|(date, _)| date.year() >= 1000)?;
        if rest.is_empty() {
            return Some(Value::Date(date));
        }
        let time = rest.strip_prefix([' ', 'T', ','])?.trim_start();
        let time = TIMES.iter().find_map(|format| NaiveTime::parse_from_str(time, format).ok())?;
        Some(Value::Instant(date.and_time(time)))
    })
}

#[cfg(test)]
mod tests {
    use super::DateOrder::*;
    use super::DecimalMark::*;
    use super::Value::*;
    use super::*;

    #[test]
    fn a_number_depends_on_the_decimal_mark() {
        let cases = [
            ("-12", Some(Whole(-12)), Some(Whole(-12))),
            ("-9223372036854775808", Some(Whole(i64::MIN)), Some(Whole(i64::MIN))),
            ("−1.5e2", Some(Real(-150.0)), None),
            ("0,125", None, Some(Real(0.125))),
            ("1,234", Some(Whole(1234)), Some(Real(1.234))),
            ("1.234", Some(Real(1.234)), Some(Whole(1234))),
            ("1,234,567.5", Some(Real(1_234_567.5)), None),
            ("1\u{a0}234,5", None, Some(Real(1234.5))),
            ("-inf", Some(Real(f64::NEG_INFINITY)), Some(Real(f64::NEG_INFINITY))),
        ];
        for (cell, with_point, with_comma) in cases {
            assert_eq!((number(cell, Point), number(cell, Comma)), (with_point, with_comma), "{cell}");
        }
        for cell in ["00501", "9223372036854775808", "--1", "1,2,3", "1.2.3", "12 34", "A1", ",", "+"] {
            assert_eq!((number(cell, Point), number(cell, Comma)), (None, None), "{cell}");
        }
    }

    #[test]
    fn a_date_depends_on_the_order_only_where_its_spelling_does() {
        let day = |year, month, day| NaiveDate::from_ymd_opt(year, month, day);
        let orders = |cell| [Dmy, Mdy, Ymd].map(|order| moment(cell, order));
        for cell in ["2024-02-01", "2024/2/1", "01.02.2024", "1 Feb 2024", "01-FEB-24", "February 1, 2024"] {
            assert_eq!(orders(cell), [day(2024, 2, 1).map(Date); 3], "{cell}");
        }
        assert_eq!(orders("01/02/2024"), [day(2024, 2, 1), day(2024, 1, 2), None].map(|it| it.map(Date)));
        assert_eq!(orders("13/02/24"), [day(2024, 2, 13), None, day(2013, 2, 24)].map(|it| it.map(Date)));
        let afternoon = day(2024, 1, 31).and_then(|date| date.and_hms_opt(13, 5, 0)).map(Instant);
        for cell in ["2024-01-31T13:05:00", "2024-01-31 15:05:00+02:00", "2024-01-31 13:05", "1/31/2024 1:05 PM"] {
            assert_eq!(moment(cell, Mdy), afternoon, "{cell}");
        }
        for cell in ["1.2.10", "2024-02-30", "2024-01", "20240131", "31.01.2024 noon", "12-34-56"] {
            assert_eq!(orders(cell), [None; 3], "{cell}");
        }
    }
}
