//! Adding a tile of rows to the cells of one-byte features, which is most of training.
//!
//! One pass takes all the features if their cells fit the first-level cache. Otherwise a pass takes four or eight.

use super::TILE;
use super::cell::{ByteCells, Cell};
use super::picks::Picks;
use super::stamp::{STAMP_BYTES, read_stamp};
use crate::device::cpu::Isa;
use crate::device::cpu::isa::prefetch;
use crate::device::cpu::panel::{CACHE_LINE, Matrix};

/// How many rows ahead to prefetch. Fewer do not cover a Xeon's way to memory.
const AHEAD: usize = 64;
const CACHED_BYTES: usize = 32 << 10;
pub(super) const STRIP: usize = 16;
/// The strips of the longest row.
pub(super) const STRIPS: usize = 4;
/// Some bytes of each row of a tile.
pub(super) type Strip = [[u8; STRIP]; TILE];

pub(super) struct Adder<'a> {
    pub isa: Isa,
    pub matrix: &'a Matrix,
    /// With these, the cells are those of the picked bytes.
    pub picks: Option<&'a Picks>,
    /// Whether `add` fills the tile from the rows' stamps.
    pub is_stamped: bool,
    /// Only prefetched. Each row has `floats` of them.
    pub derivatives: &'a [f32],
    pub floats: usize,
}

impl Adder<'_> {
    /// Fetches the rows that come too early for `add` to prefetch.
    #[inline(always)]
    pub fn prepare(&self, rows: &[u32]) {
        rows.iter().take(AHEAD).for_each(|&row| prefetch(self.matrix.bytes(), row as usize * self.matrix.stride));
    }

    /// `rows` runs on past the tile.
    #[inline(always)]
    pub fn add<C: Cell>(&self, rows: &[u32], tile: &mut [C], strips: &mut [Strip], cells: &mut [ByteCells<C>]) {
        match C::PLANES == 2 && self.is_stamped {
            true => self.add_in_passes::<C, true>(rows, tile, strips, cells),
            false => self.add_in_passes::<C, false>(rows, tile, strips, cells),
        }
    }

    /// Of several passes, the first is short and leaves the others a compact copy of the rows. They prefetch the next
    /// tile between them, slowly enough for memory to keep up.
    #[inline(always)]
    fn add_in_passes<C: Cell, const STAMPED: bool>(
        &self,
        rows: &[u32],
        tile: &mut [C],
        strips: &mut [Strip],
        cells: &mut [ByteCells<C>],
    ) {
        let fit = |width: usize| width * self.matrix.bins * size_of::<C>() <= CACHED_BYTES * self.matrix.byte_features;
        let features = self.picks.map_or(self.matrix.byte_features, |picks| picks.features);
        if features == 0 || self.picks.is_none() && (features <= 8 || (features <= 32 && fit(features))) {
            return match features {
                0 => {}
                4 => self.only_pass::<C, 4, STAMPED>(rows, tile, cells),
                8 => self.only_pass::<C, 8, STAMPED>(rows, tile, cells),
                12 => self.only_pass::<C, 12, STAMPED>(rows, tile, cells),
                16 => self.only_pass::<C, 16, STAMPED>(rows, tile, cells),
                20 => self.only_pass::<C, 20, STAMPED>(rows, tile, cells),
                24 => self.only_pass::<C, 24, STAMPED>(rows, tile, cells),
                28 => self.only_pass::<C, 28, STAMPED>(rows, tile, cells),
                _ => self.only_pass::<C, 32, STAMPED>(rows, tile, cells),
            };
        }
        let width = if fit(8) { 8 } else { 4 };
        let later_features = if self.picks.is_some() { features } else { features - 4 };
        let later_passes = later_features.div_ceil(width);
        let mut upcoming = &rows[tile.len()..rows.len().min(2 * tile.len())];
        let unfetched = upcoming.get(later_passes * TILE / 2..).unwrap_or_default();
        match (self.matrix.stride, self.picks) {
            (16, None) => self.first_pass::<C, 16, STAMPED>(rows, tile, cells, strips),
            (32, None) => self.first_pass::<C, 32, STAMPED>(rows, tile, cells, strips),
            (_, None) => self.first_pass::<C, CACHE_LINE, STAMPED>(rows, tile, cells, strips),
            (16, Some(picks)) => self.picking_pass::<C, 16, STAMPED>(picks, rows, tile, strips, unfetched),
            (32, Some(picks)) => self.picking_pass::<C, 32, STAMPED>(picks, rows, tile, strips, unfetched),
            (_, Some(picks)) => self.picking_pass::<C, CACHE_LINE, STAMPED>(picks, rows, tile, strips, unfetched),
        }
        let share = upcoming.len().div_ceil(later_passes);
        for (pass, cells) in cells[..later_features].chunks_mut(width).enumerate() {
            let fetched = upcoming.split_off(..share.min(upcoming.len())).unwrap_or_default();
            let (strip, offset) = (&strips[pass * width / STRIP], pass * width % STRIP);
            match cells.len() {
                8 => self.later_pass::<C, 8>(strip, offset, tile, cells, fetched),
                _ => self.later_pass::<C, 4>(strip, offset, tile, cells, fetched),
            }
        }
    }

    /// Each pass stands alone so that it has the registers to itself.
    #[inline(never)]
    fn only_pass<C: Cell, const N: usize, const STAMPED: bool>(
        &self,
        rows: &[u32],
        tile: &mut [C],
        cells: &mut [ByteCells<C>],
    ) {
        let (matrix, stride) = (self.matrix.bytes(), self.matrix.short_stride());
        let (derivatives, floats) = (self.derivatives, self.floats);
        self.isa.run(
            #[inline(always)]
            move || {
                let cells = &mut cells[..N];
                let [ahead, upcoming] = [AHEAD, TILE].map(|distance| rows.get(distance..).unwrap_or_default());
                let read = |row: u32, from: usize, length: usize| {
                    let at = row as usize * usize::from(stride) + from;
                    &matrix[at..at + length]
                };
                let stamp_start = usize::from(stride) - STAMP_BYTES;
                let fetch = |row: u32| -> ([u8; N], _) {
                    let stamp = STAMPED.then(|| read(row, stamp_start, STAMP_BYTES).as_chunks().0[0]);
                    (read(row, 0, N).as_chunks().0[0], stamp)
                };
                let Some(mut next) = rows.first().map(|&row| fetch(row)) else { return };
                for index in 0..TILE.min(tile.len()).min(rows.len()) {
                    if let Some(&row) = ahead.get(index) {
                        prefetch(matrix, row as usize * usize::from(stride));
                    }
                    if !STAMPED && let Some(&row) = upcoming.get(index) {
                        prefetch(derivatives, row as usize * floats);
                    }
                    // Read a row early, since the adds' addresses would wait for the second-level cache.
                    let (bins, stamp) = next;
                    if let Some(&row) = rows.get(index + 1) {
                        next = fetch(row);
                    }
                    if let Some(stamp) = stamp {
                        tile[index] = read_stamp(stamp);
                    }
                    add_row::<C, N>(&bins, tile[index], cells);
                }
            },
        );
    }

    /// Copies the rows, and adds their last four features. A row has `BYTES`, unless it is longer than a cache line.
    #[inline(never)]
    fn first_pass<C: Cell, const BYTES: usize, const STAMPED: bool>(
        &self,
        rows: &[u32],
        tile: &mut [C],
        cells: &mut [ByteCells<C>],
        strips: &mut [Strip],
    ) {
        let (matrix, stride, features) = (self.matrix.bytes(), self.matrix.short_stride(), self.matrix.byte_features);
        self.isa.run(
            #[inline(always)]
            move || {
                let first = (features - 4).min(BYTES - 4);
                let (cells, strips) = (&mut cells[first..][..4], &mut strips[..BYTES / STRIP]);
                let ahead = rows.get(AHEAD..).unwrap_or_default();
                for (index, (&row, cell)) in (0..TILE).zip(rows.iter().zip(tile)) {
                    if let Some(&row) = ahead.get(index) {
                        prefetch(matrix, row as usize * usize::from(stride));
                    }
                    let start = row as usize * usize::from(stride);
                    let row = &matrix[start..start + BYTES];
                    strips.iter_mut().zip(row.as_chunks().0).for_each(|(strip, bytes)| strip[index] = *bytes);
                    if STAMPED {
                        *cell = read_stamp(row[BYTES - STAMP_BYTES..].as_chunks().0[0]);
                    }
                    add_row::<C, 4>(&row[first..first + 4], *cell, cells);
                }
            },
        );
    }

    /// Copies the picked bytes of the rows, and adds none, since the adds' addresses would wait for the picking. It also
    /// prefetches the rows that a lone later pass leaves `unfetched`.
    #[inline(never)]
    fn picking_pass<C: Cell, const BYTES: usize, const STAMPED: bool>(
        &self,
        picks: &Picks,
        rows: &[u32],
        tile: &mut [C],
        strips: &mut [Strip],
        unfetched: &[u32],
    ) {
        let (isa, matrix, stride) = (self.isa, self.matrix.bytes(), self.matrix.short_stride());
        let (derivatives, floats, features) = (self.derivatives, if STAMPED { 0 } else { self.floats }, picks.features);
        isa.run(
            #[inline(always)]
            move || {
                let (strips, ahead) = (&mut strips[..BYTES / STRIP], rows.get(AHEAD..).unwrap_or_default());
                for (index, (&row, cell)) in (0..TILE).zip(rows.iter().zip(tile)) {
                    if let Some(&row) = ahead.get(index) {
                        prefetch(matrix, row as usize * usize::from(stride));
                    }
                    if index % 2 == 0
                        && let Some(&row) = unfetched.get(index / 2)
                    {
                        prefetch(matrix, row as usize * usize::from(stride));
                        prefetch(derivatives, row as usize * floats);
                    }
                    let start = row as usize * usize::from(stride);
                    let row = &matrix[start..start + BYTES];
                    for (number, strip) in strips.iter_mut().enumerate() {
                        if number * STRIP < features {
                            strip[index] = picks.strip(isa, row, number);
                        }
                    }
                    if STAMPED {
                        *cell = read_stamp(row[BYTES - STAMP_BYTES..].as_chunks().0[0]);
                    }
                }
            },
        );
    }

    /// Also prefetches the rows `fetched`, up to one for every two that it adds, and their derivatives.
    #[inline(never)]
    fn later_pass<C: Cell, const N: usize>(
        &self,
        strip: &Strip,
        offset: usize,
        tile: &[C],
        cells: &mut [ByteCells<C>],
        fetched: &[u32],
    ) {
        let (matrix, stride, derivatives) = (self.matrix.bytes(), self.matrix.stride, self.derivatives);
        let floats = if self.is_stamped { 0 } else { self.floats };
        self.isa.run(
            #[inline(always)]
            move || {
                let (cells, offset) = (&mut cells[..N], offset.min(STRIP - N));
                let (fours, rest) = tile.as_chunks::<4>();
                let (steady, extra) = fetched.split_at(fetched.len().min(fours.len()));
                for (index, (bytes, four)) in strip.as_chunks::<4>().0.iter().zip(fours).enumerate() {
                    for (half, fetched) in [steady, extra].into_iter().enumerate() {
                        if let Some(&row) = fetched.get(index) {
                            prefetch(matrix, row as usize * stride);
                            prefetch(derivatives, row as usize * floats);
                        }
                        for row in 2 * half..2 * half + 2 {
                            add_row::<C, N>(&bytes[row][offset..][..N], four[row], cells);
                        }
                    }
                }
                for (bytes, &cell) in strip[4 * fours.len()..].iter().zip(rest) {
                    add_row::<C, N>(&bytes[offset..][..N], cell, cells);
                }
            },
        );
    }
}

#[inline(always)]
fn add_row<C: Cell, const N: usize>(bins: &[u8], cell: C, cells: &mut [ByteCells<C>]) {
    for four in 0..N / 4 {
        // Loading several bins at once leaves the load ports to the cells.
        let bins = u32::from_le_bytes(bins.as_chunks().0[four]);
        for lane in 0..4 {
            let sum = &mut cells[4 * four + lane][(bins >> (8 * lane)) as usize & 0xFF];
            *sum = sum.plus(cell);
        }
    }
}
