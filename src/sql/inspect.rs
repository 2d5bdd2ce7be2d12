//! The functions that give a text about a model: `gbdt_id`, `gbdt_describe` and `gbdt_report`.

use std::sync::{Arc, LazyLock};

use arrow::array::StringViewArray;
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_macros::user_doc;

use super::predict::Models;
use crate::engine::Stored;
use crate::explain;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "A model's content hash, as hex text. The same rows and options give the same hash on any device.",
    syntax_example = "gbdt_id(model)",
    sql_example = "```sql\nSELECT gbdt_id(model) FROM m;\n```",
    argument(name = "model", description = "A model. NULL gives NULL.")
)]
struct IdDoc;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "A model's summary as JSON: its objective, classes, features and their types, options, rows used \
                   and skipped, and number of trees.",
    syntax_example = "gbdt_describe(model)",
    sql_example = "```sql\nSELECT gbdt_describe(model) FROM m;\n```",
    argument(name = "model", description = "A model. NULL gives NULL.")
)]
struct DescribeDoc;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "One HTML page with a model's summary, learning curves, importances and first tree. It loads \
                   nothing and runs no script. The shell saves it with `--format raw -o report.html`.",
    syntax_example = "gbdt_report(model)",
    sql_example = "```sql\nSELECT gbdt_report(model) FROM m;\n```",
    argument(name = "model", description = "A model. NULL gives NULL.")
)]
struct ReportDoc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Inspect {
    Id,
    Describe,
    Report,
}

impl Inspect {
    pub const ALL: [Self; 3] = [Self::Id, Self::Describe, Self::Report];
}

impl ScalarUDFImpl for Inspect {
    fn name(&self) -> &str {
        match self {
            Self::Id => "gbdt_id",
            Self::Describe => "gbdt_describe",
            Self::Report => "gbdt_report",
        }
    }

    fn documentation(&self) -> Option<&Documentation> {
        match self {
            Self::Id => IdDoc.doc(),
            Self::Describe => DescribeDoc.doc(),
            Self::Report => ReportDoc.doc(),
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let models = Models::read(&call.args[0])?;
        let texts = models.distinct.iter().map(|model| {
            Ok(model.map(Stored::open).transpose()?.map(|scorer| match self {
                Self::Id => scorer.runnable.id.to_string(),
                Self::Describe => scorer.ensemble.describe(&scorer.runnable.id),
                Self::Report => explain::report(&scorer.ensemble, &scorer.runnable.id),
            }))
        });
        let texts = Arc::new(texts.collect::<Result<StringViewArray>>()?);
        Ok(match call.args[0] {
            ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&*texts, 0)?),
            ColumnarValue::Array(_) => {
                ColumnarValue::Array(take(&*texts, &arrow::array::UInt32Array::from(models.of_row), None)?)
            }
        })
    }
}
