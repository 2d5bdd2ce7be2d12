//! `train_gbdt`, and `gbdt_cv`, which differs only in what it does with the rows.
//!
//! A call is first rewritten to plain arguments and a `Manifest` that says what they are. An accumulator
//! cannot be cancelled and would block an async thread, so in a physical plan the aggregate only files its rows in a
//! `Ledger`, and a `TrainExec` above it trains. Where that rule does not apply, `plain` trains in place, which for a
//! window is on the thread of a `TrainWindowExec`.

mod call;
mod collect;
mod documentation;
mod exec;
mod ledger;
mod plain;
mod rescan;
mod rewrite;
mod rule;
mod shared;
mod spill;
#[cfg(feature = "distributed")]
mod spread;
mod trials;
mod watch;
mod window;

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, ReversedUDAF, Signature, Volatility,
};

use self::call::Call;
pub(super) use self::ledger::retained_bytes;
pub(super) use self::rewrite::{needs_rewrite, rewrite};
pub(super) use self::rule::TrainOffThread;
#[cfg(feature = "distributed")]
pub(super) use self::spread::{SpreadExec, TrainInOneStage, Work, row_key, spread};
use crate::predict::{model_array, model_bytes, model_type};

static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

/// Both forms of the aggregate keep their state in bytes, so one can replace the other without changing a schema.
fn state_fields(args: &StateFieldsArgs) -> Vec<FieldRef> {
    vec![Arc::new(Field::new(format_state_name(args.name, "rows"), DataType::LargeBinary, true))]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Learn {
    Train,
    CrossValidate,
}

impl Learn {
    pub const ALL: [Self; 2] = [Self::Train, Self::CrossValidate];

    pub fn function(self) -> Arc<AggregateUDF> {
        Arc::new(self.into())
    }

    pub fn of(function: &AggregateUDF) -> Option<Self> {
        function.inner().downcast_ref().copied()
    }

    fn sql_name(self) -> &'static str {
        match self {
            Self::Train => "train_gbdt",
            Self::CrossValidate => "gbdt_cv",
        }
    }

    pub fn result_type(self) -> DataType {
        match self {
            Self::Train => model_type(),
            Self::CrossValidate => trials::data_type(),
        }
    }

    /// Each group's tickets, in an array of the result's type.
    pub fn disguise(self, tickets: impl Iterator<Item = Vec<u8>>) -> Result<ArrayRef> {
        match self {
            Self::Train => Ok(model_array(tickets.map(Some))),
            Self::CrossValidate => trials::disguise(tickets),
        }
    }

    pub fn tickets(self, disguised: &ArrayRef) -> Result<Vec<&[u8]>> {
        Ok(match self {
            Self::Train => model_bytes(disguised)?.into_iter().map(Option::unwrap_or_default).collect(),
            Self::CrossValidate => trials::tickets(disguised),
        })
    }
}

impl AggregateUDFImpl for Learn {
    fn name(&self) -> &str {
        self.sql_name()
    }

    fn documentation(&self) -> Option<&Documentation> {
        documentation::of(*self)
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.len() < 2 {
            return plan_err!(
                "{0} needs a label and at least one feature, as in {0}(y, x1, x2) or {0}(y, *)",
                self.name()
            );
        }
        Ok(self.result_type())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(plain::Rows::new(Call::of_physical(*self, args.exprs, args.schema)?)))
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
