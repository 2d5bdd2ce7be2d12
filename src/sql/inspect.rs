//! `gbdt_id(model)` and `gbdt_describe(model)`.

use std::sync::{Arc, LazyLock};

use arrow::array::StringViewArray;
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use super::predict::Models;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Inspect {
    Id,
    Describe,
}

impl Inspect {
    pub const ALL: [Self; 2] = [Self::Id, Self::Describe];
}

impl ScalarUDFImpl for Inspect {
    fn name(&self) -> &str {
        match self {
            Self::Id => "gbdt_id",
            Self::Describe => "gbdt_describe",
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
        let texts = models.distinct.iter().map(|scorer| {
            scorer.as_ref().map(|scorer| match self {
                Self::Id => scorer.runnable.id.to_string(),
                Self::Describe => scorer.ensemble.describe(&scorer.runnable.id),
            })
        });
        let texts = Arc::new(texts.collect::<StringViewArray>());
        Ok(match call.args[0] {
            ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&*texts, 0)?),
            ColumnarValue::Array(_) => {
                ColumnarValue::Array(take(&*texts, &arrow::array::UInt32Array::from(models.of_row), None)?)
            }
        })
    }
}
