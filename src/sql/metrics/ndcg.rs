//! Normalised discounted cumulative gain: how near one query's ranking comes to the best that its rows allow.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, UInt64Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use super::accumulator::{Pairs, Summary};
use super::curves::weight_unit;
use super::exact_sum::ExactSum;
use super::rows::Row;

/// Keeps 2^label far from overflow.
pub(super) const MAX_LABEL: f64 = 255.0;

#[derive(Debug, Default)]
pub(super) struct Ndcg {
    /// Score and gain.
    rows: Pairs,
    /// The least and the greatest `k`. It comes with the rows, since a prepared statement may make a column of it.
    cut_offs: Option<[u64; 2]>,
}

pub(super) fn check_options(options: &Fields) -> Result<()> {
    match &options[..] {
        [k] if k.name().eq_ignore_ascii_case("k") && (k.data_type().is_integer() || k.data_type().is_null()) => Ok(()),
        _ => plan_err!("ndcg has one option, the whole number k, as in ndcg(label, prediction, {{k: 10}})"),
    }
}

/// It would cancel out, and whoever wrote it most likely meant a cut-off.
pub(super) fn refuse_constant_weight(arguments: &[Arc<dyn PhysicalExpr>]) -> Result<()> {
    let constant = arguments.get(2).and_then(|weight| weight.downcast_ref::<Literal>()).map(Literal::value);
    match constant.filter(|it| it.data_type().is_numeric() && !it.is_null() && it.to_string().parse() != Ok(1.0)) {
        Some(weight) => plan_err!("ndcg takes a weight in third place. For a cut-off, write {{k: {weight}}}"),
        None => Ok(()),
    }
}

impl Ndcg {
    fn note_cut_off(&mut self, k: u64) {
        let [least, greatest] = self.cut_offs.unwrap_or([k, k]);
        self.cut_offs = Some([least.min(k), greatest.max(k)]);
    }
}

impl Summary for Ndcg {
    fn read_options(&mut self, options: &ArrayRef) -> Result<()> {
        for k in cast(options.as_struct().column(0), &DataType::UInt64)?.as_primitive::<UInt64Type>() {
            let Some(k @ 1..) = k else { return exec_err!("ndcg needs k to be at least 1") };
            self.note_cut_off(k);
        }
        Ok(())
    }

    fn add(&mut self, row: Row) {
        self.rows.push(row.prediction, row.weight * (row.label.exp2() - 1.0));
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.rows.to_bytes();
        bytes.extend(self.cut_offs.unwrap_or_default().into_iter().flat_map(u64::to_le_bytes));
        bytes
    }

    fn merge(&mut self, bytes: &[u8]) -> Option<()> {
        let (rows, cut_offs) = bytes.split_last_chunk::<16>()?;
        let cut_offs = cut_offs.as_chunks().0.iter().map(|k| u64::from_le_bytes(*k));
        cut_offs.filter(|&k| k > 0).for_each(|k| self.note_cut_off(k));
        self.rows.merge(rows)
    }

    fn check(&self) -> Result<()> {
        match self.cut_offs {
            Some([least, greatest]) if least != greatest => {
                exec_err!("ndcg needs one k for all the rows of a query, but got {least} and {greatest}")
            }
            _ => Ok(()),
        }
    }

    fn value(&mut self) -> Option<f64> {
        let cut_off = self.cut_offs.and_then(|[k, _]| k.try_into().ok()).unwrap_or(usize::MAX);
        let rows = self.rows.sorted();
        let Some(unit) = weight_unit(rows, 1.0) else { return (!rows.is_empty()).then_some(1.0) };
        // Rows with equal scores could come in any order, so each counts with their mean gain.
        let as_ranked = rows.chunk_by(|a, b| a[0] == b[0]).rev().flat_map(|tie| {
            let total: f64 = tie.iter().map(|[_, gain]| gain / unit).sum();
            std::iter::repeat_n(total / tie.len() as f64, tie.len())
        });
        let mut ideal: Vec<_> = rows.iter().map(|[_, gain]| gain / unit).collect();
        ideal.sort_unstable_by(|a, b| b.total_cmp(a));
        let ratio = discounted(as_ranked.take(cut_off)) / discounted(ideal.into_iter().take(cut_off));
        Some(ratio.clamp(0.0, 1.0))
    }

    fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes()
    }
}

fn discounted(gains: impl Iterator<Item = f64>) -> f64 {
    let mut sum = ExactSum::default();
    gains.enumerate().for_each(|(place, gain)| sum.add(gain / (place as f64 + 2.0).log2()));
    sum.value()
}
