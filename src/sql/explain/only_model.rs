//! The aggregate with which a table function takes the one model in its subquery. NULLs and copies do not count.

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use crate::predict::{model_array, model_bytes, model_type};

/// Holds the name of the table function.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct OnlyModel(pub &'static str);

impl AggregateUDFImpl for OnlyModel {
    fn name(&self) -> &str {
        "gbdt_only_model"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(model_type())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "model"), model_type(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Found { function: self.0, model: None }))
    }
}

#[derive(Debug)]
struct Found {
    function: &'static str,
    model: Option<Vec<u8>>,
}

impl Accumulator for Found {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut models = model_bytes(&values[0])?;
        // A join repeats a model without copying it.
        models.dedup_by_key(|bytes| bytes.map(std::ptr::from_ref));
        for bytes in models.into_iter().flatten() {
            if self.model.get_or_insert_with(|| bytes.into()) != bytes {
                return exec_err!(
                    "{} shows one model, but its subquery gave several. Choose one with WHERE",
                    self.function
                );
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&model_array([self.model.as_ref()]), 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.model.as_ref().map_or(0, Vec::capacity)
    }
}
