//! Aggregates that measure predictions: `metric(label, prediction [, weight])`.
//!
//! Each gives the same bits whatever the order and partitioning of its rows.

mod accumulator;
mod auc;
mod exact_sum;
mod mean;
mod rows;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use self::accumulator::MetricAccumulator;
use self::auc::RocAuc;
use self::mean::{LogLoss, Mean, Rmse};

pub(crate) fn all() -> Vec<Arc<AggregateUDF>> {
    // Types are checked in `return_type`, whose errors DataFusion passes on without burying them.
    let signature = Signature::variadic_any(Volatility::Immutable);
    [Metric::RocAuc, Metric::LogLoss, Metric::Rmse]
        .map(|metric| Arc::new(AggregateUDF::from(MetricFunction { metric, signature: signature.clone() })))
        .into()
}

/// The host program may have its own function under a metric's name.
pub(crate) fn is_ours(function: &AggregateUDF) -> bool {
    function.inner().is::<MetricFunction>()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Metric {
    RocAuc,
    LogLoss,
    Rmse,
}

impl Metric {
    fn name(self) -> &'static str {
        match self {
            Self::RocAuc => "roc_auc",
            Self::LogLoss => "log_loss",
            Self::Rmse => "rmse",
        }
    }

    fn needs_binary_label(self) -> bool {
        matches!(self, Self::RocAuc | Self::LogLoss)
    }

    fn takes_probabilities(self) -> bool {
        self == Self::LogLoss
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MetricFunction {
    metric: Metric,
    signature: Signature,
}

impl MetricFunction {
    fn refuse_distinct(&self, is_distinct: bool) -> Result<()> {
        if is_distinct {
            return plan_err!("{} does not take DISTINCT: remove duplicate rows in a subquery instead", self.name());
        }
        Ok(())
    }
}

impl AggregateUDFImpl for MetricFunction {
    fn name(&self) -> &str {
        self.metric.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        rows::check_types(self.metric, arg_types)?;
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.refuse_distinct(args.is_distinct)?;
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "summary"), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.refuse_distinct(args.is_distinct)?;
        Ok(match self.metric {
            Metric::RocAuc => MetricAccumulator::<RocAuc>::boxed(self.metric),
            Metric::LogLoss => MetricAccumulator::<Mean<LogLoss>>::boxed(self.metric),
            Metric::Rmse => MetricAccumulator::<Mean<Rmse>>::boxed(self.metric),
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
