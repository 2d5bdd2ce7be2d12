//! Keeping DataFusion from printing a model that a scalar subquery has returned.
//!
//! It prints expressions as a query runs, some for every batch, and by then a subquery prints as its value. A model in
//! hex takes far longer than a batch to score. So the subquery puts it under a struct that is marked NULL, which prints
//! as that one word, and the expression around it takes the model out again.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Projection, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Subquery, Volatility,
};

use super::argument::{AsModel, wrapped};
use crate::predict::{model_fields, model_type};
use crate::sql::rewrite::rewrite_parts;

/// The subquery, if `expression` is one that returns a model, or makes a model of one's bytes.
pub(super) fn model_subquery(expression: &Expr) -> Option<&Subquery> {
    let Expr::ScalarSubquery(subquery) = wrapped(expression).unwrap_or(expression) else { return None };
    let returned = subquery.subquery.schema().fields().first()?.data_type();
    let is_model = if wrapped(expression).is_some() { returned.is_binary() } else { *returned == model_type() };
    (is_model && subquery.outer_ref_columns.is_empty()).then_some(subquery)
}

pub(super) fn veil_models(plan: LogicalPlan) -> Result<LogicalPlan> {
    let veil = |part: Expr| {
        let Some(query) = model_subquery(&part) else { return Ok(Transformed::no(part)) };
        let column = Expr::from(query.subquery.schema().qualified_field(0));
        // Bytes are copied into a model once, and not for every batch.
        let model = if wrapped(&part).is_some() { AsModel::Unbound.call(column) } else { column };
        let veiled = Projection::try_new(vec![Veil::Put.call(model)], Arc::clone(&query.subquery))?;
        let veiled = query.with_plan(Arc::new(LogicalPlan::Projection(veiled)));
        Ok(Transformed::yes(Veil::Lift.call(Expr::ScalarSubquery(veiled))))
    };
    Ok(plan.transform_up_with_subqueries(|node| rewrite_parts(node, veil))?.data)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Veil {
    Put,
    Lift,
}

fn veiled_fields() -> Fields {
    vec![Field::new("veiled", model_type(), true)].into()
}

impl Veil {
    fn call(self, argument: Expr) -> Expr {
        ScalarUDF::from(self).call(vec![argument])
    }

    /// The outer struct has the model's own NULLs, since DataFusion drops the contents of a scalar that is NULL.
    fn apply(self, values: &StructArray) -> Result<Arc<StructArray>> {
        let marked = |model: &StructArray, nulls| StructArray::try_new(model_fields(), model.columns().to_vec(), nulls);
        Ok(Arc::new(match self {
            Self::Put => {
                let veiled = marked(values, Some(NullBuffer::new_null(values.len())))?;
                StructArray::try_new(veiled_fields(), vec![Arc::new(veiled)], values.nulls().cloned())?
            }
            Self::Lift => marked(values.column(0).as_struct(), values.nulls().cloned())?,
        }))
    }
}

impl ScalarUDFImpl for Veil {
    fn name(&self) -> &str {
        match self {
            Self::Put => "gbdt_veil",
            Self::Lift => "gbdt_unveil",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Stable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Put => DataType::Struct(veiled_fields()),
            Self::Lift => model_type(),
        })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(self.name(), self.return_type(&[])?, call.arg_fields[0].is_nullable()).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Scalar(ScalarValue::Struct(value)) => ScalarValue::Struct(self.apply(value)?).into(),
            values => ColumnarValue::Array(self.apply(values.to_array(call.number_rows)?.as_struct())?),
        })
    }
}
