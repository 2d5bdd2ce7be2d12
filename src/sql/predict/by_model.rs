//! Scoring a batch that has several models, each one's rows together.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take, take_arrays};
use datafusion::common::Result;

use super::Models;
use super::reorder::{Rows, order, parts, places};
use crate::engine::Stored;
use crate::predict::Arguments;
use crate::sql::train::retained_bytes;

/// A column of up to so many rows stays in the cache while it is read out of order.
const SHORT_ROWS: usize = 16_384;

/// A model, or `None` for NULL, and the number of its rows.
type Run<'a> = (Option<Stored<'a>>, usize);

/// `arguments` have no other rows. The results are in row order.
pub(super) fn score(
    models: Models,
    arguments: &Arguments,
    score_run: impl Fn(Option<Stored>, &Arguments) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let mut runs: Vec<Run> = models.distinct.iter().map(|&model| (model, 0)).collect();
    models.of_row.chunk_by(|a, b| a == b).for_each(|rows| runs[rows[0] as usize].1 += rows.len());
    let mut results = Vec::with_capacity(runs.len());
    let mut score_runs = |runs: &[Run], arrays: Vec<ArrayRef>| {
        let mut run = Arguments { names: Arc::clone(&arguments.names), arrays, ..*arguments };
        for &(model, rows) in runs {
            run.rows = rows;
            results.push(score_run(model, &run)?);
            run.first_row += rows;
        }
        Result::<_>::Ok(())
    };
    if models.of_row.is_sorted() {
        score_runs(&runs, arguments.arrays.clone())?;
        return concatenated(&results);
    }
    let places = places(runs.iter().map(|&(_, rows)| rows as u32).enumerate(), models.of_row);
    if arguments.rows <= SHORT_ROWS {
        score_runs(&runs, take_arrays(&arguments.arrays, &UInt32Array::from(order(&places)), None)?)?;
    } else {
        let (mut rows, mut start) = (Rows::new(&[&arguments.arrays])?, 0);
        for runs in runs.chunks(runs.len().div_ceil(parts(retained_bytes(&arguments.arrays)))) {
            let end = start + runs.iter().map(|&(_, rows)| rows as u32).sum::<u32>();
            // A whole column at a time stays in the cache, where a model at a time would visit all columns' memory.
            score_runs(runs, rows.reordered(&places, start..end)?)?;
            start = end;
        }
    }
    Ok(take(&concatenated(&results)?, &UInt32Array::from(places), None)?)
}

fn concatenated(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::super::reorder::{MOST_PARTS, PART_BYTES};
    use super::*;

    #[test]
    fn a_batch_is_scored_whole_or_in_parts_and_keeps_its_order() {
        let (mut random, long) = (fastrand::Rng::with_seed(3), 40_000);
        for (rows, model_count, parts) in
            [(SHORT_ROWS, 7, 1), (long, 2, 1), (long, 2, 3), (long, 7, 2), (long, 7, MOST_PARTS + 1)]
        {
            let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
            let of_row: Vec<_> = (0..rows).map(|_| random.u32(..model_count)).collect();
            let models = Models { distinct: vec![None; model_count as usize], of_row: of_row.clone() };
            let arrays = vec![Arc::clone(&numbers); parts * PART_BYTES / (8 * rows)];
            let arguments = Arguments::by_name([].into(), arrays, rows);
            let echo = |_: Option<Stored>, run: &Arguments| {
                let last = run.array(run.arrays.len() - 1);
                let model = |&row: &i64| of_row[row as usize];
                let own: Vec<_> = last.as_primitive::<Int64Type>().values().iter().map(model).collect();
                assert_eq!(own, Vec::from_iter(of_row.iter().copied().filter(|&model| model == own[0])));
                Ok(last.into_owned())
            };
            assert_eq!(&score(models, &arguments, echo).unwrap(), &numbers);
        }
    }
}
