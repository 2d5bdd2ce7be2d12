//! Batches that wait to be put in another order.
//!
//! Holding a column that a table keeps anyway takes no memory. Holding one that a scan has just made takes new small
//! pages, which cost more than a copy does. So such numbers are copied at once, and their memory serves the next batch.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::numbers::number_width;
use super::records::Records;
use super::reorder::{Rows, order, parts};
use crate::data::value_buffer;
use crate::sql::train::retained_bytes;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Held {
    schema: SchemaRef,
    is_copied: Vec<bool>,
    copies: Records,
    /// Each batch's rows, and its columns that are not copied.
    kept: Vec<(Range<u32>, Vec<ArrayRef>)>,
    kept_bytes: usize,
}

impl Held {
    /// For about so many bytes of batches like this one.
    pub fn new(like: &RecordBatch, bytes: usize) -> Self {
        let is_copied = Vec::from_iter(like.columns().iter().map(is_unshared_number));
        let copied = Vec::from_iter(picked(like, &is_copied, true));
        Self { schema: like.schema(), copies: Records::new(&copied, bytes), is_copied, kept: Vec::new(), kept_bytes: 0 }
    }

    /// Returns the bytes that it takes, with a place for each row.
    pub fn add(&mut self, batch: RecordBatch) -> usize {
        self.copies.add(&Vec::from_iter(picked(&batch, &self.is_copied, true)));
        let kept = Vec::from_iter(picked(&batch, &self.is_copied, false).cloned());
        let kept_bytes = retained_bytes(&kept);
        self.kept_bytes += kept_bytes;
        let start = self.kept.last().map_or(0, |(rows, _)| rows.end);
        self.kept.push((start..start + batch.num_rows() as u32, kept));
        kept_bytes + (self.copies.row_bytes() + size_of::<u32>()) * batch.num_rows()
    }

    pub fn unchanged(mut self) -> Batches {
        let kept = std::mem::take(&mut self.kept);
        stream::iter(kept).map(move |(rows, kept)| self.batch(&Vec::from_iter(rows), kept)).boxed()
    }

    /// Moves each row to its place, and gives a batch for each span of places. Batches whose dictionaries cannot be
    /// joined stay as they are. So does a single one, which the call sorts out as well and in its order.
    pub fn reordered(mut self, places: Vec<u32>, spans: &[Range<usize>]) -> Batches {
        let columns = Vec::from_iter(self.kept.iter().map(|(_, kept)| &kept[..]));
        let Some(Ok(mut rows)) = (columns.len() > 1).then(|| Rows::new(&columns)) else { return self.unchanged() };
        // `rows` has joined the columns that are not numbers, so their pieces can go.
        self.kept.clear();
        // Only the copies are read by it.
        let order = if self.is_copied.contains(&true) { order(&places) } else { Vec::new() };
        let part = move |spans: Vec<Range<usize>>| -> Result<_> {
            let (start, end) = (spans[0].start, spans[spans.len() - 1].end);
            let part = rows.reordered(&places, start as u32..end as u32)?;
            let slices = move |span: Range<usize>| {
                Result::<_>::Ok((Vec::from_iter(part.iter().map(|it| it.slice(span.start - start, span.len()))), span))
            };
            Ok(stream::iter(spans).map(slices))
        };
        let parts = Vec::from_iter(spans.chunks(spans.len().div_ceil(parts(self.kept_bytes))).map(<[_]>::to_vec));
        let batch = move |(kept, span)| self.batch(order.get(span).unwrap_or_default(), kept);
        stream::iter(parts).map(part).try_flatten().map(move |slices| slices.and_then(&batch)).boxed()
    }

    /// Adds the copied columns of `rows` to those that were kept.
    fn batch(&self, rows: &[u32], kept: Vec<ArrayRef>) -> Result<RecordBatch> {
        let mut sources = [kept, self.copies.take(rows)?].map(Vec::into_iter);
        let columns = self.is_copied.iter().filter_map(|&is_copied| sources[usize::from(is_copied)].next());
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns.collect())?)
    }
}

fn is_unshared_number(array: &ArrayRef) -> bool {
    number_width(array.data_type()).is_some()
        && Arc::strong_count(array) == 1
        && value_buffer(array).strong_count() == 1
}

fn picked<'a>(batch: &'a RecordBatch, flags: &'a [bool], wanted: bool) -> impl Iterator<Item = &'a ArrayRef> {
    iter::zip(batch.columns(), flags).filter(move |&(_, &flag)| flag == wanted).map(|(array, _)| array)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, UInt32Array};
    use arrow::compute::{cast, concat_batches, take_record_batch};
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    const CUTS: [i32; 5] = [0, 70, 70, 71, 150];

    /// Nothing else refers to their columns.
    fn batches(types: &[DataType]) -> Vec<RecordBatch> {
        let batch = |cut: &[i32]| {
            let numbers = || Int32Array::from_iter((cut[0]..cut[1]).map(|row| (row % 9 > 0).then_some(row)));
            let column = |to: &DataType| (to.to_string(), cast(&numbers(), to).unwrap(), true);
            RecordBatch::try_from_iter_with_nullable(types.iter().map(column)).unwrap()
        };
        CUTS.windows(2).map(batch).collect()
    }

    /// While something else refers to the `shared` columns.
    fn held(types: &[DataType], shared: &[usize]) -> Held {
        let batches = batches(types);
        let _table = Vec::from_iter(batches.iter().map(|batch| batch.project(shared).unwrap()));
        let mut held = Held::new(&batches[0], 1_000);
        let bytes: usize = batches.into_iter().map(|batch| held.add(batch)).sum();
        assert!(bytes >= 150 * (4 + types.iter().filter_map(DataType::primitive_width).sum::<usize>()));
        held
    }

    #[tokio::test]
    async fn copied_and_kept_columns_come_out_together_as_arrow_takes_them() {
        use DataType::*;
        let zoned = Timestamp(TimeUnit::Second, Some("+01:00".into()));
        let mixed = [Float32, Utf8, zoned, Int16, Date32, Decimal128(9, 2), Float64];
        let mut places = Vec::from_iter(0..150);
        fastrand::Rng::with_seed(2).shuffle(&mut places);
        for (types, shared, copied) in
            [(&mixed[..], &[][..], 4), (&mixed, &[0, 6], 2), (&mixed, &[0, 2, 4, 6], 0), (&mixed[..1], &[], 1)]
        {
            assert_eq!(held(types, shared).is_copied.iter().filter(|&&it| it).count(), copied);
            let input = batches(types);
            assert_eq!(held(types, shared).unchanged().try_collect::<Vec<_>>().await.unwrap(), input);
            let moved = held(types, shared).reordered(places.clone(), &[0..99, 99..150]);
            let moved: Vec<_> = moved.try_collect().await.unwrap();
            assert_eq!(Vec::from_iter(moved.iter().map(RecordBatch::num_rows)), [99, 51]);
            let [moved, input] = [&moved, &input].map(|it| concat_batches(it[0].schema_ref(), it).unwrap());
            assert_eq!(take_record_batch(&moved, &UInt32Array::from(places.clone())).unwrap(), input);
        }
    }

    #[test]
    fn a_slice_of_a_tables_column_is_not_copied() {
        let whole: ArrayRef = Arc::new(Int32Array::from(vec![1, 2, 3]));
        assert!(is_unshared_number(&whole));
        assert!(!is_unshared_number(&whole.slice(0, 2)));
    }
}
