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
    /// Takes a batch's structs of options, if the call has them.
    fn read_options(&mut self, _options: &ArrayRef) -> Result<()> {
        Ok(())
    }

    fn add(&mut self, row: Row);

    fn to_bytes(&self) -> Vec<u8>;

    /// Adds the rows behind another summary's `to_bytes`. `None` if the bytes are not that.
    fn merge(&mut self, bytes: &[u8]) -> Option<()>;

    /// Finds the faults that show only when all rows are in.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// `None` where the metric is undefined. More rows may follow, in a growing window.
    fn value(&mut self) -> Option<f64>;

    fn heap_bytes(&self) -> usize {
        0
    }
}

/// Each row's score and one more number, for a metric that ranks its rows.
#[derive(Debug, Default)]
pub(super) struct Pairs(Vec<[f64; 2]>);

impl Pairs {
    pub fn push(&mut self, score: f64, value: f64) {
        // Adding zero turns -0 into 0, so that the two sort as the tie they are.
        self.0.push([score + 0.0, value]);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    pub fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        let (values, []) = bytes.as_chunks::<8>() else { return None };
        let (rows, []) = values.as_chunks::<2>() else { return None };
        self.0.extend(rows.iter().map(|row| row.map(f64::from_le_bytes)));
        Some(())
    }

    /// By rising score. Sorting by value too leaves one possible order, so running sums always round alike.
    pub fn sorted(&mut self) -> &[[f64; 2]] {
        self.0.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
        &self.0
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<[f64; 2]>()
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
    fn update_batch(&mut self, mut values: &[ArrayRef]) -> Result<()> {
        if let [rest @ .., last] = values
            && self.metric.options(last.data_type()).is_some()
        {
            self.summary.read_options(last)?;
            values = rest;
        }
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
        self.summary.check()?;
        Ok(ScalarValue::Float64(self.summary.value()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.summary.heap_bytes()
    }
}
