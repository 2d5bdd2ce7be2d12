//! Columns whose values are moved as plain integers, apart from their type and NULLs.

use arrow::array::{Array, ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, IntervalUnit};
use arrow::util::bit_util::get_bit;
use datafusion::common::Result;

/// 4 or 8, if values can be moved as integers of so many bytes. A day and time may not be aligned as one.
pub(super) fn number_width(data_type: &DataType) -> Option<usize> {
    let is_pair = *data_type == DataType::Interval(IntervalUnit::DayTime);
    data_type.primitive_width().filter(|width| matches!(width, 4 | 8) && !is_pair)
}

/// All of a column of consecutive pieces but its values.
pub(super) struct Shell {
    pub data_type: DataType,
    nulls: NullBufferBuilder,
}

impl Shell {
    pub fn new(data_type: &DataType) -> Self {
        Self { data_type: data_type.clone(), nulls: NullBufferBuilder::new(0) }
    }

    pub fn add(&mut self, piece: &dyn Array) {
        match piece.nulls() {
            Some(own) => self.nulls.append_buffer(own),
            None => self.nulls.append_n_non_nulls(piece.len()),
        }
    }

    /// An array of `length` values, which came from `rows`. Those are asked for only if there are NULLs.
    pub fn filled<'a>(&self, values: Buffer, length: usize, rows: impl FnOnce() -> &'a [u32]) -> Result<ArrayRef> {
        let nulls = self.nulls.as_slice().map(|bits| {
            let rows = rows();
            NullBuffer::new(BooleanBuffer::collect_bool(length, |place| get_bit(bits, rows[place] as usize)))
        });
        Ok(make_array(ArrayData::builder(self.data_type.clone()).len(length).nulls(nulls).add_buffer(values).build()?))
    }
}
