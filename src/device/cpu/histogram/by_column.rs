//! Adding a tile of consecutive rows, such as a root's, from the bins by feature.
//!
//! Nothing is copied, and a pass needs so few cells that the rows streaming by do not push them out of the cache.

use super::TILE;
use super::cell::{ByteCells, Cell};
use super::derivatives::Derivatives;
use crate::device::cpu::Isa;
use crate::device::cpu::columns::Bins;
use crate::device::cpu::isa::{prefetch, prefetch_to_write};
use crate::device::cpu::panel::CACHE_LINE;

/// The features of a pass. More would run out of registers.
const ABREAST: usize = 4;

pub(super) struct ColumnAdder<'a> {
    pub isa: Isa,
    pub columns: &'a [Bins],
    /// The columns to add, in the order of their cells.
    pub features: &'a [usize],
    /// Only prefetched.
    pub derivatives: Derivatives<'a>,
}

impl ColumnAdder<'_> {
    /// The adds leave memory idle, so the passes claim the bytes `wanted` for writing between them.
    #[inline(always)]
    pub fn add<C: Cell>(&self, first_row: usize, tile: &[C], cells: &mut [ByteCells<C>], mut wanted: &[u8]) {
        let share = wanted.len().div_ceil(self.features.len().div_ceil(ABREAST)).next_multiple_of(CACHE_LINE);
        for (pass, (features, cells)) in self.features.chunks(ABREAST).zip(cells.chunks_mut(ABREAST)).enumerate() {
            let fetched = wanted.split_off(..share.min(wanted.len())).unwrap_or_default();
            match features.len() {
                1 => self.add_pass::<C, 1>(pass, first_row, tile, cells, fetched),
                2 => self.add_pass::<C, 2>(pass, first_row, tile, cells, fetched),
                3 => self.add_pass::<C, 3>(pass, first_row, tile, cells, fetched),
                _ => self.add_pass::<C, ABREAST>(pass, first_row, tile, cells, fetched),
            }
        }
    }

    /// Also prefetches these columns' next tile, a share of its derivatives, and the bytes `fetched`.
    #[inline(never)]
    fn add_pass<C: Cell, const N: usize>(
        &self,
        pass: usize,
        first_row: usize,
        tile: &[C],
        cells: &mut [ByteCells<C>],
        fetched: &[u8],
    ) {
        let column = |it: usize| &self.columns[self.features[pass * ABREAST + it]].bytes()[first_row..][..tile.len()];
        let columns: [_; N] = std::array::from_fn(column);
        let (derivatives, floats) = (self.derivatives.values, self.derivatives.floats());
        let passes = self.features.len().div_ceil(ABREAST);
        self.isa.run(
            #[inline(always)]
            move || {
                let (cells, (lines, rest)) = (&mut cells[..N], tile.as_chunks::<CACHE_LINE>());
                let (mut ahead, each) = ((0..fetched.len()).step_by(CACHE_LINE), fetched.len().div_ceil(TILE));
                for (line, start) in lines.iter().zip((0..).step_by(CACHE_LINE)) {
                    columns.iter().for_each(|column| prefetch(column, start + TILE));
                    ahead.by_ref().take(each).for_each(|at| prefetch_to_write(fetched, at));
                    let mut float = 16 * pass;
                    while float < CACHE_LINE * floats {
                        prefetch(derivatives, (first_row + start + TILE) * floats + float);
                        float += 16 * passes;
                    }
                    add_line::<C, N>(std::array::from_fn(|it| &columns[it][start..].as_chunks().0[0]), line, cells);
                }
                for (&cell, row) in rest.iter().zip(CACHE_LINE * lines.len()..) {
                    for (column, cells) in columns.iter().zip(&mut *cells) {
                        cells[usize::from(column[row])] = cells[usize::from(column[row])].plus(cell);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn add_line<C: Cell, const N: usize>(bins: [&[u8; CACHE_LINE]; N], line: &[C; CACHE_LINE], cells: &mut [ByteCells<C>]) {
    for (four, rows) in line.as_chunks::<4>().0.iter().enumerate() {
        let words: [_; N] = std::array::from_fn(|it| u32::from_le_bytes(bins[it].as_chunks().0[four]));
        for (lane, &cell) in rows.iter().enumerate() {
            for feature in 0..N {
                let sum = &mut cells[feature][(words[feature] >> (8 * lane)) as usize & 0xFF];
                *sum = sum.plus(cell);
            }
        }
    }
}
