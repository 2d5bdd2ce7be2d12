//! Connects a metric's arithmetic to DataFusion.

use std::fmt::Debug;

use arrow::array::ArrayRef;
use datafusion::common::cast::as_large_binary_array;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::Accumulator;

use super::Metric;
use super::rows::{self, Row};

/// What a metric keeps of its rows. The value must not depend on the order of `add` and `merge` calls.
pub(super) trait Summary: Debug + Default + Send + Sync + 'static {
    fn add(&mut self, row: Row);

    fn to_bytes(&self) -> Vec<u8>;

    /// Adds the rows behind another summary's `to_bytes`. `None` if the bytes are not that.
    fn merge(&mut self, bytes: &[u8]) -> Option<()>;

    /// `None` where the metric is undefined. More rows may follow, in a growing window.
    fn value(&mut self) -> Option<f64>;

    fn heap_bytes(&self) -> usize {
        0
    }
}

#[derive(Debug)]
pub(super) struct MetricAccumulator<S> {
    metric: Metric,
    summary: S,
}

impl<S: Summary> MetricAccumulator<S> {
    pub(super) fn boxed(metric: Metric) -> Box<dyn Accumulator> {
        Box::new(Self { metric, summary: S::default() })
    }
}

impl<S: Summary> Accumulator for MetricAccumulator<S> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        rows::for_each(self.metric, values, |row| self.summary.add(row))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(self.summary.to_bytes()))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let name = self.metric.name();
        let [summaries] = take_function_args(name, states)?;
        for bytes in as_large_binary_array(summaries)?.iter().flatten() {
            self.summary.merge(bytes).ok_or_else(|| internal_datafusion_err!("{name} got a damaged partial result"))?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.summary.value()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.summary.heap_bytes()
    }
}
