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

/// Moves each row to its place, and keeps the places that are `wanted`. As Arrow's `take_arrays` of the inverse order,
/// but numbers share one allocation. That is long enough for huge pages, without which faulting the memory in costs
/// more than the copy. Any one result keeps all of it, so they must not be handed on.
pub(super) fn reordered(arrays: &[ArrayRef], places: &[u32], wanted: Range<u32>) -> Result<Vec<ArrayRef>> {
    let moves = &moves(places, wanted);
    let width = |array: &ArrayRef| array.data_type().primitive_width().filter(|width| matches!(width, 4 | 8));
    let words = |array: &ArrayRef| (width(array).unwrap_or(0) * moves.len()).div_ceil(8);
    let mut slab: Vec<u64> = zeroed(arrays.iter().map(words).sum());
    let mut spans = Vec::with_capacity(arrays.len());
    for array in arrays {
        let start = spans.last().map_or(0, |last: &Range<usize>| last.end);
        spans.push(start..start + words(array));
        match (width(array), &mut slab[start..][..words(array)]) {
            (Some(4), copy) => scatter::<u32>(&array.to_data(), moves, cast_slice_mut(copy)),
            (Some(_), copy) => scatter::<u64>(&array.to_data(), moves, copy),
            (None, _) => {}
        }
    }
    let slab = Buffer::from_vec(slab);
    // Numbers without NULLs do not need it.
    let rows = LazyCell::new(|| {
        let mut rows = vec![0; moves.len()];
        moves.iter().for_each(|&[row, place]| rows[place as usize] = row);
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
        let data = ArrayData::builder(array.data_type().clone()).len(moves.len()).nulls(array.nulls().map(is_valid));
        Ok(make_array(data.add_buffer(slab.slice_with_length(8 * span.start, 8 * span.len())).build()?))
    };
    arrays.iter().zip(spans).map(finish).collect()
}

/// Each wanted row, with its place among them.
fn moves(places: &[u32], wanted: Range<u32>) -> Vec<[u32; 2]> {
    let (mut moves, mut count) = (vec![[0; 2]; wanted.len() + 1], 0);
    for (&place, row) in places.iter().zip(0..) {
        // Writing always and advancing sometimes needs no branch.
        let place = place.wrapping_sub(wanted.start);
        moves[count] = [row, place];
        count += usize::from(place < wanted.end - wanted.start);
    }
    moves.truncate(count);
    moves
}

/// A model's rows fill its places from the first on, so the next cache line is the one that it will want.
fn scatter<T: ArrowNativeType>(array: &ArrayData, moves: &[[u32; 2]], copy: &mut [T]) {
    let values = array.buffer::<T>(0);
    for &[row, place] in moves {
        prefetch(copy, place as usize + 64 / size_of::<T>());
        copy[place as usize] = values[row as usize];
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
            let moved = reordered(&arrays, &places, 0..length as u32).unwrap();
            let part = reordered(&arrays, &places, length as u32 / 4..length as u32 / 2).unwrap();
            assert_eq!(part, Vec::from_iter(moved.iter().map(|it| it.slice(length / 4, length / 2 - length / 4))));
            assert_eq!(take_arrays(&moved, &UInt32Array::from(places), None).unwrap(), arrays);
        }
    }
}
