//! Copying many rows into the order of their groups.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use bytemuck::cast_slice_mut;
use datafusion::common::Result;

use super::concat::concat;
use super::numbers::{Shell, number_width};
use crate::data::value_buffer;
use crate::device::cpu::{CACHE_LINE, prefetch};
use crate::pages::Slab;

/// More than this is reordered a part at a time, since reused memory costs less than new pages do.
pub(super) const PART_BYTES: usize = 16 << 20;
/// Each takes a pass over all the rows.
pub(super) const MOST_PARTS: usize = 4;

pub(super) fn parts(bytes: usize) -> usize {
    bytes.div_ceil(PART_BYTES).clamp(1, MOST_PARTS)
}

/// Where each row goes, once the groups are in this order. Each comes with its number of rows, which keep theirs.
pub(super) fn places(groups: impl ExactSizeIterator<Item = (usize, u32)>, group_of_row: Vec<u32>) -> Vec<u32> {
    let (mut next, mut end) = (vec![0; groups.len()], 0);
    for (group, rows) in groups {
        (next[group], end) = (end, end + rows);
    }
    let place = |group: u32| {
        next[group as usize] += 1;
        next[group as usize] - 1
    };
    group_of_row.into_iter().map(place).collect()
}

/// The row that goes to each place.
pub(super) fn order(places: &[u32]) -> Vec<u32> {
    let mut rows = vec![0; places.len()];
    places.iter().zip(0..).for_each(|(&place, row)| rows[place as usize] = row);
    rows
}

/// The columns of consecutive batches.
pub(super) struct Rows {
    columns: Vec<Column>,
    /// Where the last part's numbers are. The next part's go there too, if nothing refers to it by then.
    slab: Option<Arc<Slab<u64>>>,
}

enum Column {
    /// Values of 4 or 8 bytes, which stay in their batches.
    Numbers {
        shell: Shell,
        pieces: Vec<Buffer>,
        width: usize,
    },
    Other(ArrayRef),
}

impl Column {
    fn new(pieces: &[&dyn Array]) -> Result<Self> {
        let Some(width) = number_width(pieces[0].data_type()) else {
            return Ok(Self::Other(concat(pieces)?));
        };
        let mut shell = Shell::new(pieces[0].data_type());
        pieces.iter().for_each(|&piece| shell.add(piece));
        Ok(Self::Numbers { shell, pieces: pieces.iter().map(|&it| value_buffer(it).clone()).collect(), width })
    }

    fn words(&self, rows: usize) -> usize {
        if let Self::Numbers { width, .. } = self { (width * rows).div_ceil(8) } else { 0 }
    }
}

impl Rows {
    /// There is at least one batch. Several fail if their dictionaries have too many entries between them.
    pub fn new(batches: &[&[ArrayRef]]) -> Result<Self> {
        let column = |index: usize| Column::new(&Vec::from_iter(batches.iter().map(|batch| batch[index].as_ref())));
        Ok(Self { columns: (0..batches[0].len()).map(column).collect::<Result<_>>()?, slab: None })
    }

    /// Moves each row to its place, and keeps the places that are `wanted`. As Arrow's `take_arrays` of the inverse
    /// order, but numbers share one allocation. That is long enough for huge pages, without which faulting the memory
    /// in costs more than the copy. Any one result keeps all of it, so they must not reach a query's results.
    pub fn reordered(&mut self, places: &[u32], wanted: Range<u32>) -> Result<Vec<ArrayRef>> {
        if self.columns.is_empty() {
            return Ok(Vec::new());
        }
        let moves = &moves(places, wanted);
        let words: usize = self.columns.iter().map(|column| column.words(moves.len())).sum();
        let last = self.slab.take().and_then(Arc::into_inner).filter(|slab| slab.len() >= words);
        // The next part may be a little longer.
        let mut slab = last.unwrap_or_else(|| Slab::zeroed(words + words / 8));
        let mut spans = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            let start = spans.last().map_or(0, |last: &Range<usize>| last.end);
            let copy = &mut slab[start..][..column.words(moves.len())];
            spans.push(start..start + copy.len());
            match column {
                Column::Numbers { pieces, width: 4, .. } => scatter::<u32>(pieces, moves, cast_slice_mut(copy)),
                Column::Numbers { pieces, .. } => scatter::<u64>(pieces, moves, copy),
                Column::Other(_) => {}
            }
        }
        let slab = self.slab.insert(Arc::new(slab)).buffer();
        // Numbers without NULLs do not need it.
        let rows = LazyCell::new(|| {
            let mut rows = vec![0; moves.len()];
            moves.iter().for_each(|&[row, place]| rows[place as usize] = row);
            UInt32Array::from(rows)
        });
        let finish = |(column, span): (&Column, Range<usize>)| match column {
            Column::Other(array) => Ok(take(array, &*rows, None)?),
            Column::Numbers { shell, .. } => {
                shell.filled(slab.slice_with_length(8 * span.start, 8 * span.len()), moves.len(), || rows.values())
            }
        };
        self.columns.iter().zip(spans).map(finish).collect()
    }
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

/// A group's rows fill its places from the first on, so the next cache line is the one that it will want. The
/// next piece is fetched too, since the processor cannot guess where it lies.
fn scatter<T: ArrowNativeType>(pieces: &[Buffer], mut moves: &[[u32; 2]], copy: &mut [T]) {
    let mut start = 0;
    for (index, piece) in pieces.iter().enumerate() {
        let [values, upcoming] = [piece, pieces.get(index + 1).unwrap_or(piece)].map(Buffer::typed_data::<T>);
        let end = start + values.len();
        let own = moves[..moves.len().min(values.len())].partition_point(|&[row, _]| (row as usize) < end);
        for &[row, place] in &moves[..own] {
            prefetch(copy, place as usize + CACHE_LINE / size_of::<T>());
            prefetch(upcoming, row as usize - start);
            copy[place as usize] = values[row as usize - start];
        }
        (moves, start) = (&moves[own..], end);
    }
}

#[cfg(test)]
mod tests {
    use std::slice;

    use arrow::array::{Int32Array, IntervalDayTimeArray};
    use arrow::compute::{cast, take_arrays};
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    #[test]
    fn pairs_that_are_not_aligned_as_one_number_are_moved_too() {
        let pairs = Buffer::from_slice_ref([0, 1, 2, 3, 4]).slice(4);
        let pairs: ArrayRef = Arc::new(IntervalDayTimeArray::new(pairs.into(), None));
        let moved = Rows::new(&[slice::from_ref(&pairs)]).unwrap().reordered(&[1, 0], 0..2).unwrap();
        assert_eq!(moved, [take(&pairs, &UInt32Array::from(vec![1, 0]), None).unwrap()]);
    }

    #[test]
    fn arrow_takes_the_rows_back_from_their_places() {
        use DataType::*;
        let mut random = fastrand::Rng::with_seed(8);
        let numbers: Int32Array = (0..200).map(|_| (random.u8(..4) > 0).then(|| random.i32(0..100))).collect();
        let types = [Int8, Float32, Int32, Date32, Utf8, Float64, Timestamp(TimeUnit::Second, None), Decimal128(9, 2)];
        for cuts in [&[0, 0][..], &[0, 1], &[0, 151], &[0, 1, 2, 3, 70, 70, 151]] {
            let length = cuts[cuts.len() - 1];
            let arrays = types.each_ref().map(|to| cast(&numbers, to).unwrap().slice(3, length));
            let batch = |cut: &[usize]| arrays.each_ref().map(|array| array.slice(cut[0], cut[1] - cut[0]));
            let batches: Vec<_> = cuts.windows(2).map(batch).collect();
            let mut rows = Rows::new(&Vec::from_iter(batches.iter().map(|batch| &batch[..]))).unwrap();
            let mut places: Vec<_> = (0..length as u32).collect();
            random.shuffle(&mut places);
            let moved = rows.reordered(&places, 0..length as u32).unwrap();
            let part = rows.reordered(&places, length as u32 / 4..length as u32 / 2).unwrap();
            assert_eq!(part, Vec::from_iter(moved.iter().map(|it| it.slice(length / 4, length / 2 - length / 4))));
            assert_eq!(take_arrays(&moved, &UInt32Array::from(places.clone()), None).unwrap(), arrays);
            let address = |part: &[ArrayRef]| part[1].to_data().buffers()[0].as_ptr();
            let freed = address(&{ part });
            let start = rows.reordered(&places, 0..length as u32 / 4).unwrap();
            assert_eq!(start, Vec::from_iter(moved.iter().map(|it| it.slice(0, length / 4))));
            assert_eq!(address(&start), freed);
        }
    }
}
