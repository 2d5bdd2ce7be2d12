//! The key that shuffles a team's rows. DataFusion's own hash would part values that we take as equal, such as NULL and NaN.

use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use crate::data::identity::hash_rows;
use crate::sql::train::SIGNATURE;

pub(in crate::sql) fn row_key() -> Arc<ScalarUDF> {
    Arc::new(RowKey.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RowKey;

impl ScalarUDFImpl for RowKey {
    fn name(&self) -> &str {
        "gbdt_row_key"
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays: Vec<_> = call.args.iter().map(|it| it.to_array(call.number_rows)).collect::<Result<_>>()?;
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from(hash_rows(&arrays, call.number_rows)?))))
    }
}
