//! Joining batches into one as they arrive.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::concat::concat;

/// Numbers are copied at once, while they are in the cache, and their batch's memory then serves the next batch.
pub(super) struct Pile {
    schema: SchemaRef,
    /// The columns of numbers, and the others.
    columns: [Vec<usize>; 2],
    numbers: BatchCoalescer,
    others: Vec<RecordBatch>,
    room: usize,
}

impl Pile {
    pub fn new(schema: SchemaRef, most_rows: usize) -> Result<Self> {
        let is_number = |&column: &usize| schema.field(column).data_type().is_primitive();
        let columns: [Vec<_>; 2] = (0..schema.fields().len()).partition(is_number).into();
        let numbers = BatchCoalescer::new(Arc::new(schema.project(&columns[0])?), most_rows);
        Ok(Self { schema, columns, numbers, others: Vec::new(), room: most_rows })
    }

    /// The rows that can still be added.
    pub fn room(&self) -> usize {
        self.room
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.room -= batch.num_rows();
        self.others.push(batch.project(&self.columns[1])?);
        if !self.columns[0].is_empty() {
            self.numbers.push_batch(batch.project(&self.columns[0])?)?;
        }
        Ok(())
    }

    /// One batch, unless dictionaries have too many entries between them to be joined.
    pub fn finish(mut self) -> Result<Vec<RecordBatch>> {
        self.numbers.finish_buffered_batch()?;
        let mut numbers = self.numbers.next_completed_batch().map_or(Vec::new(), |batch| batch.into_parts().1);
        numbers.iter_mut().for_each(Array::shrink_to_fit);
        let others = joined(&self.others).map_or(self.others, |whole| vec![whole]);
        let mut start = 0;
        let complete = |others: RecordBatch| {
            let rows = others.num_rows();
            let numbers = numbers.iter().map(|column| column.slice(start, rows));
            let mut columns: Vec<_> = self.columns.iter().flatten().zip(numbers.chain(others.into_parts().1)).collect();
            columns.sort_unstable_by_key(|(index, _)| **index);
            start += rows;
            let columns = columns.into_iter().map(|(_, column)| column).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
        };
        others.into_iter().filter(|batch| batch.num_rows() > 0).map(complete).collect()
    }
}

fn joined(batches: &[RecordBatch]) -> Option<RecordBatch> {
    let schema = batches.first()?.schema();
    let column = |index| concat(&Vec::from_iter(batches.iter().map(|batch| batch.column(index).as_ref()))).ok();
    let columns = (0..schema.fields().len()).map(column).collect::<Option<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batches.iter().map(RecordBatch::num_rows).sum()));
    RecordBatch::try_new_with_options(schema, columns, &options).ok()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int32Array};
    use arrow::compute::{cast, concat_batches};
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    fn batches(types: &[DataType], lengths: &[i32]) -> Vec<RecordBatch> {
        let batch = |(index, &length): (usize, &i32)| {
            let numbers: Int32Array =
                (0..length).map(|row| (row % 9 > 0).then_some(100 * index as i32 + row)).collect();
            let column = |to: &DataType| -> (_, ArrayRef, _) { (to.to_string(), cast(&numbers, to).unwrap(), true) };
            RecordBatch::try_from_iter_with_nullable(types.iter().map(column)).unwrap()
        };
        lengths.iter().enumerate().map(batch).collect()
    }

    fn piled(batches: &[RecordBatch], most_rows: usize) -> Vec<RecordBatch> {
        let mut pile = Pile::new(batches[0].schema(), most_rows).unwrap();
        batches.iter().for_each(|batch| pile.add(batch).unwrap());
        pile.finish().unwrap()
    }

    #[test]
    fn gives_what_arrow_concatenates_and_keeps_no_spare_room() {
        use DataType::*;
        let types = [Utf8, Float32, Boolean, Timestamp(TimeUnit::Second, Some("+01:00".into())), Decimal128(9, 2)];
        for (types, most_rows) in [(&types[..], 120), (&types[..], 1 << 20), (&types[..1], 120), (&types[3..], 121)] {
            let batches = batches(types, &[70, 0, 1, 49]);
            let found = piled(&batches, most_rows);
            assert_eq!(found, [concat_batches(batches[0].schema_ref(), &batches).unwrap()]);
            assert!(found[0].get_array_memory_size() < 10_000);
        }
    }

    #[test]
    fn dictionaries_that_cannot_be_joined_stay_apart() {
        let dictionary = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
        let batches = batches(&[DataType::Int64, dictionary, DataType::Float64], &[100, 90, 80]);
        assert_eq!(piled(&batches, 1_000), batches);
    }
}
