//! Copying a long batch's rows into another order.

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use bytemuck::cast_slice_mut;
use datafusion::common::Result;

use crate::pages::zeroed;

/// As Arrow's `take_arrays`, but numbers share one allocation. That is long enough for huge pages, without which
/// faulting the memory in costs more than the copy. Any one result keeps all of it, so they must not be handed on.
pub(super) fn reordered(arrays: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let width = |array: &ArrayRef| array.data_type().primitive_width().filter(|width| matches!(width, 4 | 8));
    let words = |array: &ArrayRef| (width(array).unwrap_or(0) * rows.len()).div_ceil(8);
    let mut slab: Vec<u64> = zeroed(arrays.iter().map(words).sum());
    let mut places = Vec::with_capacity(arrays.len());
    for array in arrays {
        let start = places.last().map_or(0, |last: &Range<usize>| last.end);
        places.push(start..start + words(array));
        match (width(array), &mut slab[start..][..words(array)]) {
            (Some(4), copy) => gather::<u32>(&array.to_data(), &rows, cast_slice_mut(copy)),
            (Some(_), copy) => gather::<u64>(&array.to_data(), &rows, copy),
            (None, _) => {}
        }
    }
    let (slab, rows) = (Buffer::from_vec(slab), UInt32Array::from(rows));
    let finish = |(array, place): (&ArrayRef, Range<usize>)| {
        if width(array).is_none() {
            return Ok(take(array, &rows, None)?);
        }
        let is_valid = |nulls: &NullBuffer| {
            BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows.value(index) as usize)).into()
        };
        let data = ArrayData::builder(array.data_type().clone()).len(rows.len()).nulls(array.nulls().map(is_valid));
        Ok(make_array(data.add_buffer(slab.slice_with_length(8 * place.start, 8 * place.len())).build()?))
    };
    arrays.iter().zip(places).map(finish).collect()
}

fn gather<T: ArrowNativeType>(array: &ArrayData, rows: &[u32], copy: &mut [T]) {
    let values = array.buffer::<T>(0);
    copy.iter_mut().zip(rows).for_each(|(copy, &row)| *copy = values[row as usize]);
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;
    use arrow::compute::{cast, take_arrays};
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    #[test]
    fn gives_what_arrow_takes() {
        use DataType::*;
        let mut random = fastrand::Rng::with_seed(8);
        let numbers: Int32Array = (0..200).map(|_| (random.u8(..4) > 0).then(|| random.i32(0..100))).collect();
        let types = [Int8, Float32, Int32, Date32, Utf8, Float64, Timestamp(TimeUnit::Second, None), Decimal128(9, 2)];
        let arrays = types.map(|to| cast(&numbers, &to).unwrap().slice(3, 150));
        for length in [0, 1, 151] {
            let rows: Vec<_> = (0..length).map(|_| random.u32(..150)).collect();
            let expected = take_arrays(&arrays, &UInt32Array::from(rows.clone()), None).unwrap();
            assert_eq!(reordered(&arrays, rows).unwrap(), expected);
        }
    }
}
