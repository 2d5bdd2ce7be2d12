//! Columns of numbers, stored row by row. Reading rows in a new order then costs a few cache lines for each row,
//! where columns would cost one for each value.

use std::array::from_fn;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;
use bytemuck::{Pod, cast};
use datafusion::common::Result;

use super::numbers::Shell;
use crate::data::value_buffer;
use crate::device::cpu::{CACHE_LINE, prefetch};
use crate::pages::reserved;

/// One row of four narrow columns, or of two wide ones.
type Cell = [u32; 4];

/// Where records are a multiple of this long, none need straddle more cache lines than it must.
const ALIGNMENT: usize = 2 * CACHE_LINE;
/// Rows that are transposed while the next as many are fetched.
const TILE: usize = 64;

pub(super) struct Records {
    columns: Vec<Shell>,
    /// The columns of each of a record's cells. A part-filled one repeats its last.
    narrow: Vec<[usize; 4]>,
    wide: Vec<[usize; 2]>,
    cells: Vec<Cell>,
    /// Where the first record starts.
    first_cell: usize,
}

impl Records {
    /// For columns like these, which all have a `number_width`. Rows beyond `bytes` fit too, but move the others.
    pub fn new(like: &[&ArrayRef], bytes: usize) -> Self {
        let (narrow, wide) = (cells_of(like), cells_of(like));
        let columns = like.iter().map(|it| Shell::new(it.data_type())).collect();
        let mut cells: Vec<Cell> = reserved(if like.is_empty() { 0 } else { (bytes + ALIGNMENT) / size_of::<Cell>() });
        cells.resize(cells.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<Cell>(), [0; 4]);
        Self { columns, narrow, wide, first_cell: cells.len(), cells }
    }

    /// With a bit for each column's NULL.
    pub fn row_bytes(&self) -> usize {
        size_of::<Cell>() * self.width() + self.columns.len().div_ceil(8)
    }

    fn width(&self) -> usize {
        self.narrow.len() + self.wide.len()
    }

    pub fn add(&mut self, arrays: &[&ArrayRef]) {
        self.columns.iter_mut().zip(arrays).for_each(|(shell, array)| shell.add(array.as_ref()));
        let buffers = Vec::from_iter(arrays.iter().map(|array| value_buffer(array.as_ref())));
        let narrow = Vec::from_iter(self.narrow.iter().map(|cell| cell.map(|at| buffers[at].typed_data::<u32>())));
        let wide = Vec::from_iter(self.wide.iter().map(|cell| cell.map(|at| buffers[at].typed_data::<u64>())));
        let (rows, width) = (arrays.first().map_or(0, |array| array.len()), self.width());
        for start in (0..rows).step_by(TILE) {
            let end = self.cells.len();
            self.cells.resize(end + TILE.min(rows - start) * width, [0; 4]);
            let tile = &mut self.cells[end..];
            (0..).zip(&narrow).for_each(|(cell, columns)| store(columns, start, tile, (cell, width)));
            (narrow.len()..).zip(&wide).for_each(|(cell, columns)| store(columns, start, tile, (cell, width)));
        }
    }

    /// As Arrow's `take_arrays` of all that was added.
    pub fn take(&self, rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let mut narrow = Vec::from_iter(self.narrow.iter().map(|_| from_fn(|_| vec![0_u32; rows.len()])));
        let mut wide = Vec::from_iter(self.wide.iter().map(|_| from_fn(|_| vec![0_u64; rows.len()])));
        let (records, width) = (&self.cells[self.first_cell..], self.width());
        for (start, tile) in (0..).step_by(TILE).zip(rows.chunks(TILE)) {
            let upcoming = &rows[start + tile.len()..rows.len().min(start + 2 * TILE)];
            let cells = |cell: usize| {
                if cell.is_multiple_of(CACHE_LINE / size_of::<Cell>()) || cell + 1 == width {
                    upcoming.iter().for_each(|&row| prefetch(records, row as usize * width + cell));
                }
                let cells = &records[cell..];
                move |row: u32| cells[row as usize * width]
            };
            (0..).zip(&mut narrow).for_each(|(cell, columns)| load(cells(cell), tile, columns, start));
            (narrow.len()..).zip(&mut wide).for_each(|(cell, columns)| load(cells(cell), tile, columns, start));
        }
        let mut narrow = narrow.into_iter().flatten().map(Buffer::from_vec);
        let mut wide = wide.into_iter().flatten().map(Buffer::from_vec);
        let array = |shell: &Shell| {
            let values = if shell.data_type.primitive_width() == Some(4) { narrow.next() } else { wide.next() };
            shell.filled(values.expect("each column has a lane"), rows.len(), || rows)
        };
        self.columns.iter().map(array).collect()
    }
}

/// The places of the columns that go `N` to a cell.
fn cells_of<const N: usize>(arrays: &[&ArrayRef]) -> Vec<[usize; N]> {
    let fits = |&at: &usize| arrays[at].data_type().primitive_width() == Some(size_of::<Cell>() / N);
    let places = Vec::from_iter((0..arrays.len()).filter(fits));
    places.chunks(N).map(|places| from_fn(|lane| places[lane.min(places.len() - 1)])).collect()
}

/// Fills one cell of each of `records` from the columns' rows from `start` on.
#[inline(always)]
fn store<T: Lane<N>, const N: usize>(
    columns: &[&[T]; N],
    start: usize,
    records: &mut [Cell],
    (cell, width): (usize, usize),
) where
    [T; N]: Pod,
{
    for column in columns {
        (0..TILE).step_by(CACHE_LINE / size_of::<T>()).for_each(|row| prefetch(column, start + TILE + row));
    }
    let rows = records.len() / width;
    let columns: [_; N] = from_fn(|lane| columns[lane][start..start + rows].as_chunks::<N>());
    let mut squares = records.chunks_exact_mut(N * width);
    for (square, records) in (0..rows / N).zip(&mut squares) {
        for (row, values) in T::transposed(from_fn(|lane| columns[lane].0[square])).into_iter().enumerate() {
            records[row * width + cell] = cast(values);
        }
    }
    for (row, record) in squares.into_remainder().chunks_mut(width).enumerate() {
        record[cell] = cast::<[T; N], _>(from_fn(|lane| columns[lane].1[row]));
    }
}

/// Fills the columns from `start` on with the cells of `rows`.
#[inline(always)]
fn load<T: Lane<N>, const N: usize>(
    cell_of: impl Fn(u32) -> Cell,
    rows: &[u32],
    columns: &mut [Vec<T>; N],
    start: usize,
) where
    [T; N]: Pod,
{
    let mut columns = columns.each_mut().map(|column| column[start..][..rows.len()].as_chunks_mut::<N>());
    let (squares, rest) = rows.as_chunks::<N>();
    for (square, rows) in squares.iter().enumerate() {
        let values = T::transposed(from_fn(|row| cast(cell_of(rows[row]))));
        columns.iter_mut().zip(values).for_each(|(column, values)| column.0[square] = values);
    }
    for (place, &row) in rest.iter().enumerate() {
        let values: [T; N] = cast(cell_of(row));
        columns.iter_mut().zip(values).for_each(|(column, value)| column.1[place] = value);
    }
}

/// `N` of these fill a cell.
trait Lane<const N: usize>: ArrowNativeType {
    #[inline(always)]
    fn transposed(square: [[Self; N]; N]) -> [[Self; N]; N] {
        from_fn(|row| from_fn(|column| square[column][row]))
    }
}

impl Lane<2> for u64 {}

impl Lane<4> for u32 {
    /// The compiler would move one value at a time.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn transposed(square: [[Self; 4]; 4]) -> [[Self; 4]; 4] {
        let [mut a, mut b, mut c, mut d] = cast(square);
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        cast([a, b, c, d])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float32Array, Float64Array, UInt32Array};
    use arrow::compute::take_arrays;

    use super::*;

    #[test]
    fn any_mix_of_widths_comes_back_bit_for_bit_as_arrow_takes_it() {
        let (mut random, length) = (fastrand::Rng::with_seed(5), 3 * TILE + 9);
        for (narrow, wide) in (0..10).flat_map(|narrow| (0..4).map(move |wide| (narrow, wide))) {
            let column = |index: usize| -> ArrayRef {
                // Any bits, so some are NaN with a payload. NULLs start in a late batch, if at all.
                let first_null = [80, length, length][index % 3];
                let bits = (0..length).map(|row| (row < first_null || random.bool()).then(|| random.u64(..)));
                match index < narrow {
                    true => Arc::new(Float32Array::from_iter(bits.map(|it| it.map(|it| f32::from_bits(it as u32))))),
                    false => Arc::new(Float64Array::from_iter(bits.map(|it| it.map(f64::from_bits)))),
                }
            };
            let mut arrays: Vec<_> = (0..narrow + wide).map(column).collect();
            random.shuffle(&mut arrays);
            let mut records = Records::new(&Vec::from_iter(&arrays), 1_000);
            for cut in [0, 1, 1, 4, 4 + TILE, length].windows(2) {
                let batch = Vec::from_iter(arrays.iter().map(|array| array.slice(cut[0], cut[1] - cut[0])));
                records.add(&Vec::from_iter(&batch));
            }
            let held = size_of_val(&records.cells[records.first_cell..]) + length * (narrow + wide).div_ceil(8);
            assert_eq!(held, length * records.row_bytes());
            for count in [0, 1, 7, TILE, 2 * TILE + 6, 2 * length] {
                let rows = UInt32Array::from_iter_values((0..count).map(|_| random.u32(..length as u32)));
                assert_eq!(records.take(rows.values()).unwrap(), take_arrays(&arrays, &rows, None).unwrap());
            }
        }
    }
}
