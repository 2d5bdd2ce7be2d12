//! The values that a feature's codes stand for.

use arrow::datatypes::DataType;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Categories {
    pub data_type: DataType,
    /// In the order of their codes, and spelled as scoring spells a column's values.
    pub values: Vec<String>,
}

impl Categories {
    /// `None` unless each is a string, a number or a boolean.
    pub fn of_json(values: &[Value]) -> Option<Self> {
        let data_type = match () {
            () if values.is_empty() || values.iter().any(Value::is_string) => DataType::Utf8,
            () if values.iter().all(Value::is_boolean) => DataType::Boolean,
            () if !values.iter().any(Value::is_f64) => DataType::Int64,
            () if are_widened_singles(values) => DataType::Float32,
            () => DataType::Float64,
        };
        let spell = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Bool(flag) => Some(u8::from(*flag).to_string()),
            Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            _ => Some(match value.as_f64()? + 0.0 {
                whole if whole.fract() == 0.0 => format!("{whole:.0}"),
                single if data_type == DataType::Float32 => (single as f32).to_string(),
                double => double.to_string(),
            }),
        };
        Some(Self { values: values.iter().map(spell).collect::<Option<_>>()?, data_type })
    }
}

/// Python writes a single's 0.1 as 0.10000000149011612, but the column to be scored will spell it 0.1.
fn are_widened_singles(values: &[Value]) -> bool {
    let numbers = || values.iter().filter_map(Value::as_f64);
    let is_long = |number: f64| format!("{:e}", number.abs()).find('e') > Some(14);
    numbers().all(|number| f64::from(number as f32) == number) && numbers().any(is_long)
}
