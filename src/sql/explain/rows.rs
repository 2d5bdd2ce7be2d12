//! The scalars with which a table function turns its model into rows. All rows of a call hold the same model.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ListArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::cast::as_int64_array;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use crate::explain::{Table, left_categories};
use crate::predict::Scorer;
use crate::sql::predict::Models;

static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

fn model_of(call: &ScalarFunctionArgs) -> Result<Option<Arc<Scorer>>> {
    match Models::read(&call.args[0])?.distinct.as_slice() {
        [] | [None] => Ok(None),
        [Some(only)] => Ok(Some(only.open()?)),
        _ => internal_err!("a table function was left with several models"),
    }
}

/// From a model to a list of a table's rows.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Rows(pub Table);

impl Rows {
    fn row_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(DataType::Struct(self.0.fields()), true))
    }
}

impl ScalarUDFImpl for Rows {
    fn name(&self) -> &str {
        "gbdt_rows"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::List(self.row_field()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(scorer) = model_of(&call)? else {
            return Ok(ColumnarValue::Array(new_null_array(call.return_type(), call.number_rows)));
        };
        let rows = Arc::new(self.0.rows(&scorer.ensemble)?);
        let list = ListArray::try_new(self.row_field(), OffsetBuffer::from_lengths([rows.len()]), rows, None)?;
        Ok(ColumnarValue::Scalar(ScalarValue::List(Arc::new(list))))
    }
}

/// From a model, a tree and a node to the categories that go left there.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct LeftCategories;

impl ScalarUDFImpl for LeftCategories {
    fn name(&self) -> &str {
        "gbdt_left_categories"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8, true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(scorer) = model_of(&call)? else {
            return Ok(ColumnarValue::Array(new_null_array(call.return_type(), call.number_rows)));
        };
        let (trees, nodes) = (call.args[1].to_array(call.number_rows)?, call.args[2].to_array(call.number_rows)?);
        let numbers = as_int64_array(&trees)?.values().iter().zip(as_int64_array(&nodes)?.values());
        let lists = left_categories(&scorer.ensemble, numbers.map(|(&tree, &node)| (tree as usize, node as usize)))?;
        Ok(ColumnarValue::Array(Arc::new(lists)))
    }
}
