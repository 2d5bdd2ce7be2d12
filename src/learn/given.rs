//! Reading one option's value, and saying what was expected when it does not fit.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::error::{Result, input_err};
use crate::objective::ClassWeight;

/// A value, and the name that the user gave it under.
pub(super) struct Given<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

impl Given<'_> {
    pub fn refuse<T>(&self, expected: &str) -> Result<T> {
        let shown = match self.value {
            Value::String(text) => format!("'{text}'"),
            Value::Null => "NULL".into(),
            other => other.to_string(),
        };
        input_err!("option '{}' must be {expected}, not {shown}", self.name)
    }

    pub fn number(&self, expected: &str, accepts: impl Fn(f64) -> bool) -> Result<f64> {
        self.value.as_f64().filter(|&number| accepts(number)).map_or_else(|| self.refuse(expected), |it| Ok(it + 0.0))
    }

    pub fn positive(&self, greatest: f64) -> Result<f64> {
        self.number(&format!("a number above 0 and at most {greatest}"), |number| 0.0 < number && number <= greatest)
    }

    pub fn penalty(&self) -> Result<f64> {
        self.number("a number from 0 to 1e30", |number| (0.0..=1e30).contains(&number))
    }

    pub fn whole(&self, range: RangeInclusive<i64>) -> Result<i64> {
        let from_float = || self.value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 9e15).map(|it| it as i64);
        let whole = self.value.as_i64().or_else(from_float).filter(|whole| range.contains(whole));
        whole.map_or_else(|| self.refuse(&format!("a whole number from {} to {}", range.start(), range.end())), Ok)
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value.as_bool().map_or_else(|| self.refuse("true or false"), Ok)
    }

    pub fn text(&self, expected: &str) -> Result<&str> {
        self.value.as_str().map_or_else(|| self.refuse(expected), Ok)
    }

    pub fn choice<T: Copy>(&self, choices: &[(T, &[&str])]) -> Result<T> {
        let expected = format!("one of {}", crate::error::list_names(choices.iter().map(|(_, names)| names[0])));
        let text = self.text(&expected)?.to_lowercase();
        let chosen = choices.iter().find(|(_, names)| names.contains(&text.as_str()));
        chosen.map_or_else(|| self.refuse(&expected), |(choice, _)| Ok(*choice))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let items = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        let names = items.iter().map(|item| item.as_str().map(String::from)).collect::<Option<_>>();
        names.map_or_else(|| self.refuse("a list of column names, such as ['a', 'b']"), Ok)
    }

    pub fn label(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            _ => self.refuse("one of the label's values"),
        }
    }

    pub fn class_weight(&self) -> Result<ClassWeight> {
        let weight = |(label, weight): (&String, &Value)| {
            Some((label.clone(), weight.as_f64().filter(|weight| (0.0..=1e9).contains(weight))?))
        };
        let parsed = match self.value {
            Value::String(text) => text.eq_ignore_ascii_case("balanced").then_some(ClassWeight::Balanced),
            Value::Object(weights) => weights.iter().map(weight).collect::<Option<_>>().map(ClassWeight::ByLabel),
            _ => None,
        };
        parsed.map_or_else(|| self.refuse("'balanced', or weights from 0 to 1e9 by label, such as {'yes': 3}"), Ok)
    }

    pub fn directions(&self) -> Result<BTreeMap<String, i16>> {
        let direction = |(name, value): (&String, &Value)| {
            Some((name.clone(), value.as_f64().filter(|it| [-1.0, 0.0, 1.0].contains(it))? as i16))
        };
        let parsed = self.value.as_object().and_then(|directions| directions.iter().map(direction).collect());
        parsed.map_or_else(|| self.refuse("1, -1 or 0 by feature, such as {price: -1}"), Ok)
    }

    pub fn groups(&self) -> Result<Vec<Vec<String>>> {
        let parsed = serde_json::from_value(self.value.clone());
        parsed.or_else(|_| self.refuse("lists of feature names, such as [['a', 'b'], ['c']]"))
    }
}
