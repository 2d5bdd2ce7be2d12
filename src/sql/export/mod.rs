//! `export_gbdt`.

mod raw_file;

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_macros::user_doc;
use foldhash::HashMap;

use super::at_planning;
use super::predict::Models;
use crate::engine::Stored;
use crate::error::suggest;
use crate::export::{Format, Options};

const NAME: &str = "export_gbdt";
const OPTIONS: [&str; 3] = ["nearest", "class", "raw"];

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(Export.into())
}

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    state.register_udf(function())?;
    raw_file::register(state)
}

#[user_doc(
    doc_section(label = "Exporting"),
    description = "A model for another program: LightGBM's text, XGBoost's JSON, the bytes of an ONNX graph, or a SQL \
                   expression that needs no plugin. It fails and names the feature if the format cannot hold a split \
                   exactly. `COPY (...) TO 'path' STORED AS RAW` puts the result in a file.",
    syntax_example = "export_gbdt(model, format [, options])",
    sql_example = "```sql\nSELECT export_gbdt(model, 'xgboost', {nearest: true}) FROM m;\n```",
    argument(name = "model", description = "A model. NULL gives NULL."),
    argument(name = "format", description = "A constant: `'lightgbm'`, `'xgboost'`, `'onnx'` or `'sql'`."),
    argument(
        name = "options",
        description = "A struct. `nearest: true` accepts the nearest split that the format can hold. For `'sql'`, \
                       `class: 'label'` asks for that class's probability, and `raw: true` for the list of margins."
    )
)]
#[derive(Debug, PartialEq, Eq, Hash)]
struct Export;

impl ScalarUDFImpl for Export {
    fn name(&self) -> &str {
        NAME
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.doc()
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{NAME}'s type depends on the value of its format")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        if !(2..=3).contains(&call.arg_fields.len()) {
            return plan_err!("{NAME} takes a model, a format and perhaps options, as in {NAME}(model, 'lightgbm')");
        }
        let format = format_of(call.scalar_arguments[1])?;
        if let Some(options) = call.arg_fields.get(2) {
            check_options(options.data_type(), format)?;
        }
        let data_type = if format.is_text() { DataType::Utf8View } else { DataType::BinaryView };
        Ok(Arc::new(Field::new(NAME, data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        if rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(call.return_type())));
        }
        let format = format_of(Some(&ScalarValue::try_from_array(&call.args[1].to_array(rows)?, 0)?))?;
        let models = Models::read(&call.args[0])?;
        let options = match call.args.get(2) {
            Some(options) => read_options(&options.to_array(rows)?)?,
            None => vec![Options::default(); rows],
        };
        // Rows with the same model and options share one export.
        let (mut exports, mut known, mut export_of_row) = (Vec::new(), HashMap::default(), Vec::new());
        for (&model, options) in models.of_row.iter().cycle().zip(&options) {
            export_of_row.push(match known.entry((model, options)) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    let scorer = models.distinct[model as usize].map(Stored::open).transpose()?;
                    let export = scorer.map(|it| format.write(&it.ensemble, options));
                    exports.push(export.transpose().map_err(|error| exec_datafusion_err!("{NAME}: {error}"))?);
                    *entry.insert(exports.len() as u32 - 1)
                }
            });
        }
        let exports = cast(&BinaryViewArray::from_iter(exports), call.return_type())?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&exports, 0)?),
            false => ColumnarValue::Array(take(&exports, &UInt32Array::from(export_of_row), None)?),
        })
    }
}

fn format_of(argument: Option<&ScalarValue>) -> Result<Format> {
    match argument.and_then(|constant| constant.try_as_str()?) {
        Some(name) => Format::named(name).map_err(at_planning(NAME)),
        None => plan_err!("{NAME}: the format decides the result's type, so write it as a string, such as 'lightgbm'"),
    }
}

fn check_options(options: &DataType, format: Format) -> Result<()> {
    let DataType::Struct(fields) = options else {
        return plan_err!("{NAME}: options are a struct, such as {{nearest: true}}, not {options}");
    };
    for field in fields {
        match (field.name().as_str(), field.data_type()) {
            (name, _) if !OPTIONS.contains(&name) => {
                return plan_err!("{NAME}: unknown option '{name}'.{}", suggest(name, OPTIONS));
            }
            (name @ ("class" | "raw"), _) if format != Format::Sql => {
                return plan_err!(
                    "{NAME}: option '{name}' is for 'sql' only, since {format} gives every output. Drop it"
                );
            }
            ("class", given) if given.is_nested() => {
                return plan_err!("{NAME}: option 'class' is one label, not {given}");
            }
            ("class", _) | (_, DataType::Boolean | DataType::Null) => {}
            (name, given) => return plan_err!("{NAME}: option '{name}' is true or false, not {given}"),
        }
    }
    Ok(())
}

/// One for each row. An option that is NULL is left out.
fn read_options(column: &ArrayRef) -> Result<Vec<Options>> {
    let Some(fields) = column.as_struct_opt() else { return internal_err!("{NAME}'s options are not a struct") };
    let option = |name: &str, data_type: &DataType| match fields.column_by_name(name) {
        Some(values) => cast(values, data_type),
        None => Ok(arrow::array::new_null_array(data_type, column.len())),
    };
    let (nearest, raw) = (option("nearest", &DataType::Boolean)?, option("raw", &DataType::Boolean)?);
    let class = option("class", &DataType::Utf8View)?;
    let rows = nearest.as_boolean().iter().zip(raw.as_boolean()).zip(class.as_string_view()).enumerate();
    let options = rows.map(|(row, ((nearest, raw), class))| match column.is_valid(row) {
        true => Options { nearest: nearest == Some(true), raw: raw == Some(true), class: class.map(String::from) },
        false => Options::default(),
    });
    Ok(options.collect())
}
