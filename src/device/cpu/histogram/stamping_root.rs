//! Adding a root's rows to the cells of one-byte features, and stamping them on the way, which hides the wait for
//! their memory.

use super::TILE;
use super::cell::{ByteCells, Cell};
use super::pass::{Feed, add_pass, passes};
use super::stamp::{Sheet, write_stamp};
use crate::device::cpu::Isa;
use crate::device::cpu::isa::{prefetch, prefetch_to_write};
use crate::device::cpu::panel::Matrix;

/// How many bytes ahead to prefetch from memory, and to claim for writing.
const AHEAD: [usize; 2] = [16 << 10, 1 << 10];

/// `tile` has the sheet's cells. `matrix` only describes its rows, and the derivatives `upcoming` are only prefetched.
#[inline(always)]
pub(super) fn add_and_stamp<C: Cell>(
    isa: Isa,
    (sheet, matrix): (Sheet, &Matrix),
    tile: &[C; TILE],
    upcoming: &[f32],
    cells: &mut [ByteCells<C>],
) {
    let (Sheet { rows, stamps, .. }, stride) = (sheet, matrix.short_stride());
    let length = rows.len() / matrix.stride;
    for pass in passes::<C>(matrix.byte_features, matrix.bins) {
        let (offset, cells) = (pass.start as u8, &mut cells[pass]);
        match offset {
            0 => add_pass(isa, Consecutive::<C, true> { rows, stride, offset, tile, stamps, upcoming }, length, cells),
            _ => add_pass(isa, Consecutive::<C, false> { rows, stride, offset, tile, stamps, upcoming }, length, cells),
        }
    }
}

/// The `FIRST` pass stamps the rows, and leaves them in the cache for the others.
struct Consecutive<'a, C, const FIRST: bool> {
    rows: &'a mut [u8],
    stride: u8,
    offset: u8,
    tile: &'a [C; TILE],
    stamps: &'a [u32; TILE],
    upcoming: &'a [f32],
}

impl<C: Cell, const FIRST: bool> Feed<C> for Consecutive<'_, C, FIRST> {
    #[inline(always)]
    fn prefetch(&self, pair: usize) {
        if FIRST {
            prefetch(self.upcoming, 4 * pair);
        }
    }

    #[inline(always)]
    fn row<const N: usize>(&mut self, index: usize) -> (&[u8; N], C) {
        let start = index * usize::from(self.stride);
        let row = &mut self.rows[start..start + usize::from(self.stride)];
        if FIRST {
            prefetch(row, AHEAD[0]);
            prefetch_to_write(row, AHEAD[1]);
            write_stamp(row, self.stamps[index]);
        }
        (row[self.offset.into()..].first_chunk().expect("a row has all its features"), self.tile[index])
    }
}
