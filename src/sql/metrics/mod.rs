//! Aggregates that measure predictions: `metric(label, prediction [, weight])`.
//!
//! Each gives the same bits whatever the order and partitioning of its rows.

mod accumulator;
mod curves;
pub(super) mod exact_sum;
mod manual;
mod mean;
mod ndcg;
mod r2;
mod rows;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, Signature, Volatility};

use self::accumulator::MetricAccumulator;
use self::curves::{Area, PrecisionRecall, Roc};
use self::mean::{LogLoss, Mae, Mean, Rmse};
use self::ndcg::Ndcg;
use self::r2::R2;

pub(crate) fn all() -> Vec<Arc<AggregateUDF>> {
    // Types are checked in `return_type`, whose errors DataFusion passes on without burying them.
    let signature = Signature::variadic_any(Volatility::Immutable);
    [Metric::RocAuc, Metric::AveragePrecision, Metric::LogLoss, Metric::Rmse, Metric::Mae, Metric::R2, Metric::Ndcg]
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
    AveragePrecision,
    LogLoss,
    Rmse,
    Mae,
    R2,
    Ndcg,
}

impl Metric {
    fn name(self) -> &'static str {
        match self {
            Self::RocAuc => "roc_auc",
            Self::AveragePrecision => "average_precision",
            Self::LogLoss => "log_loss",
            Self::Rmse => "rmse",
            Self::Mae => "mae",
            Self::R2 => "r2_score",
            Self::Ndcg => "ndcg",
        }
    }

    fn needs_binary_label(self) -> bool {
        matches!(self, Self::RocAuc | Self::AveragePrecision | Self::LogLoss)
    }

    fn takes_probabilities(self) -> bool {
        self == Self::LogLoss
    }

    /// The fields of the struct of options, if an argument of this type in last place is one.
    fn options(self, last: &DataType) -> Option<&Fields> {
        if let (Self::Ndcg, DataType::Struct(options)) = (self, last) { Some(options) } else { None }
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
        let options = arg_types.last().and_then(|last| self.metric.options(last));
        rows::check_types(self.metric, &arg_types[..arg_types.len() - usize::from(options.is_some())])?;
        options.map(ndcg::check_options).transpose()?;
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.refuse_distinct(args.is_distinct)?;
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "summary"), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.refuse_distinct(args.is_distinct)?;
        let accumulator = match self.metric {
            Metric::RocAuc => MetricAccumulator::<Area<Roc>>::boxed,
            Metric::AveragePrecision => MetricAccumulator::<Area<PrecisionRecall>>::boxed,
            Metric::LogLoss => MetricAccumulator::<Mean<LogLoss>>::boxed,
            Metric::Rmse => MetricAccumulator::<Mean<Rmse>>::boxed,
            Metric::Mae => MetricAccumulator::<Mean<Mae>>::boxed,
            Metric::R2 => MetricAccumulator::<R2>::boxed,
            Metric::Ndcg => {
                ndcg::refuse_constant_weight(args.exprs)?;
                MetricAccumulator::<Ndcg>::boxed
            }
        };
        Ok(accumulator(self.metric))
    }

    fn documentation(&self) -> Option<&Documentation> {
        manual::of(self.metric)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
