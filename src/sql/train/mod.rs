//! `train_gbdt`.
//!
//! A call is first rewritten to plain arguments and a `Manifest` that says what they are. An accumulator
//! cannot be cancelled and would block an async thread, so in a physical plan the aggregate only files its rows in a
//! `Ledger`, and a `TrainExec` above it trains. Where that rule does not apply, as in a window, `plain` trains in place.

mod call;
mod collect;
mod exec;
mod ledger;
mod plain;
mod rewrite;
mod rule;

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ReversedUDAF, Signature, Volatility};

use self::call::Call;
pub(super) use self::rewrite::{needs_rewrite, rewrite};
pub(super) use self::rule::TrainOffThread;
use crate::predict::model_type;

const NAME: &str = "train_gbdt";
static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

pub(super) fn function() -> Arc<AggregateUDF> {
    Arc::new(Train.into())
}

/// Both forms of the aggregate keep their state in bytes, so one can replace the other without changing a schema.
fn state_fields(args: &StateFieldsArgs) -> Vec<FieldRef> {
    vec![Arc::new(Field::new(format_state_name(args.name, "rows"), DataType::LargeBinary, true))]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Train;

impl AggregateUDFImpl for Train {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.len() < 2 {
            return plan_err!("{NAME} needs a label and at least one feature, as in {NAME}(y, x1, x2) or {NAME}(y, *)");
        }
        Ok(model_type())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(plain::Rows::new(Call::of_physical(args.exprs, args.schema)?)))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(state_fields(&args))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
