//! What a user can settle about a CSV file.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use serde::Deserialize;

use super::cell::{DateOrder, DecimalMark, Spelling};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub delimiter: Option<char>,
    /// The lines above the table.
    pub skip: Option<usize>,
    pub header: Option<bool>,
    pub lowercase: bool,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// Columns to leave as they are written.
    pub text: Vec<String>,
    /// Cells that mean NULL in every column.
    pub missing: Vec<String>,
}

impl Options {
    pub fn allows(&self, spelling: Spelling) -> bool {
        match spelling {
            Spelling::Number(mark) => self.decimal.is_none_or(|given| given == mark),
            Spelling::Moment(order) => self.date_order.is_none_or(|given| given == order),
            Spelling::Boolean | Spelling::Quantity => true,
        }
    }

    pub fn means_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.missing.iter().any(|marker| marker == cell)
    }
}

impl TryFrom<&ScalarValue> for Options {
    type Error = DataFusionError;

    fn try_from(value: &ScalarValue) -> Result<Self> {
        let fields = match value {
            ScalarValue::Struct(fields) if !value.is_null() => fields,
            _ => return plan_err!("read_csv: options are a struct, such as {{delimiter: ';'}}"),
        };
        let mut writer = LineDelimitedWriter::new(Vec::new());
        writer.write(&RecordBatch::from(fields.as_ref()))?;
        let json = writer.into_inner();
        // By way of a value, so that an error does not point into text that the user never saw.
        let options: Self = serde_json::from_slice(&json)
            .and_then(serde_json::from_value)
            .map_err(|error| plan_datafusion_err!("read_csv: in the options: {error}"))?;
        if options.delimiter.is_some_and(|delimiter| !delimiter.is_ascii() || "\"\r\n".contains(delimiter)) {
            return plan_err!("read_csv: delimiter is one ASCII character, other than a double quote or a line end");
        }
        Ok(options)
    }
}
