//! Copying a long batch's rows into another order.

use std::cell::LazyCell;
use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use bytemuck::cast_slice_mut;
use datafusion::common::Result;

use crate::device::cpu::prefetch;
use crate::pages::zeroed;

/// Moves each row to its place. As Arrow's `take_arrays` of the inverse order, but numbers share one allocation. That
/// is long enough for huge pages, without which faulting the memory in costs more than the copy. Any one result keeps
/// all of it, so they must not be handed on.
pub(super) fn reordered(arrays: &[ArrayRef], places: &[u32]) -> Result<Vec<ArrayRef>> {
    let width = |array: &ArrayRef| array.data_type().primitive_width().filter(|width| matches!(width, 4 | 8));
    let words = |array: &ArrayRef| (width(array).unwrap_or(0) * places.len()).div_ceil(8);
    let mut slab: Vec<u64> = zeroed(arrays.iter().map(words).sum());
    let mut spans = Vec::with_capacity(arrays.len());
    for array in arrays {
        let start = spans.last().map_or(0, |last: &Range<usize>| last.end);
        spans.push(start..start + words(array));
        match (width(array), &mut slab[start..][..words(array)]) {
            (Some(4), copy) => scatter::<u32>(&array.to_data(), places, cast_slice_mut(copy)),
            (Some(_), copy) => scatter::<u64>(&array.to_data(), places, copy),
            (None, _) => {}
        }
    }
    let slab = Buffer::from_vec(slab);
    // Numbers without NULLs do not need it.
    let rows = LazyCell::new(|| {
        let mut rows = vec![0; places.len()];
        places.iter().zip(0..).for_each(|(&place, row)| rows[place as usize] = row);
        UInt32Array::from(rows)
    });
    let finish = |(array, span): (&ArrayRef, Range<usize>)| {
        if width(array).is_none() {
            return Ok(take(array, &*rows, None)?);
        }
        let is_valid = |nulls: &NullBuffer| {
            let rows = rows.values();
            BooleanBuffer::collect_bool(rows.len(), |place| nulls.is_valid(rows[place] as usize)).into()
        };
        let data = ArrayData::builder(array.data_type().clone()).len(places.len()).nulls(array.nulls().map(is_valid));
        Ok(make_array(data.add_buffer(slab.slice_with_length(8 * span.start, 8 * span.len())).build()?))
    };
    arrays.iter().zip(spans).map(finish).collect()
}

/// A model's rows fill its places from the first on, so the next cache line is the one that it will want.
fn scatter<T: ArrowNativeType>(array: &ArrayData, places: &[u32], copy: &mut [T]) {
    for (&value, &place) in array.buffer::<T>(0).iter().zip(places) {
        prefetch(copy, place as usize + 64 / size_of::<T>());
        copy[place as usize] = value;
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;
    use arrow::compute::{cast, take_arrays};
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    #[test]
    fn arrow_takes_the_rows_back_from_their_places() {
        use DataType::*;
        let mut random = fastrand::Rng::with_seed(8);
        let numbers: Int32Array = (0..200).map(|_| (random.u8(..4) > 0).then(|| random.i32(0..100))).collect();
        let types = [Int8, Float32, Int32, Date32, Utf8, Float64, Timestamp(TimeUnit::Second, None), Decimal128(9, 2)];
        for length in [0, 1, 151] {
            let arrays = types.each_ref().map(|to| cast(&numbers, to).unwrap().slice(3, length));
            let mut places: Vec<_> = (0..length as u32).collect();
            random.shuffle(&mut places);
            let moved = reordered(&arrays, &places).unwrap();
            assert_eq!(take_arrays(&moved, &UInt32Array::from(places), None).unwrap(), arrays);
        }
    }
}
