//! Adding a tile of rows from anywhere in the table to the cells of one-byte features.
//!
//! Several passes prefetch the next tile between them, slowly enough for memory to keep up. A lone pass, and the first
//! of a node, prefetch their own rows.

use super::TILE;
use super::cell::{ByteCells, Cell};
use super::derivatives::Derivatives;
use super::pass::{Feed, PAIRS, add_pass, passes};
use super::picks::Picks;
use super::stamp::read_stamp;
use super::supply::Window;
use crate::device::cpu::Isa;
use crate::device::cpu::isa::{prefetch, prefetch_near};
use crate::device::cpu::panel::{CACHE_LINE, Matrix};

/// How many rows ahead a pass prefetches its own. Fewer do not cover a Xeon's way to memory.
const AHEAD: usize = 64;
/// The same for the way from the second-level cache, for which the adds' addresses would wait.
const NEAR: usize = 12;
/// Passes of fewer features are too many to each find the rows, and read a copy.
const DIRECT_FEATURES: usize = 8;
/// The bytes of a row that are copied together: one vector, and what one shuffle picks.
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
    /// Whether the rows' stamps serve in place of the tile.
    pub is_stamped: bool,
    /// Only prefetched.
    pub derivatives: Derivatives<'a>,
}

impl Adder<'_> {
    /// Fetches the rows that come too early for `add` to prefetch.
    #[inline(always)]
    pub fn prepare(&self, rows: &[u32]) {
        rows.iter().take(AHEAD).for_each(|&row| prefetch(self.matrix.bytes(), row as usize * self.matrix.stride));
    }

    /// Returns whether it has put the rows' stamps in `tile`.
    #[inline(always)]
    pub fn add<C: Cell>(
        &self,
        window: Window,
        tile: &mut [C; TILE],
        strips: &mut [Strip],
        cells: &mut [ByteCells<C>],
    ) -> bool {
        match C::PLANES == 2 && self.is_stamped {
            true => self.add_in_passes::<C, true>(window, tile, strips, cells),
            false => self.add_in_passes::<C, false>(window, tile, strips, cells),
        }
    }

    /// For whatever else needs the tile of stamped rows.
    #[inline(always)]
    pub fn read_stamps<C: Cell>(&self, rows: &[u32], tile: &mut [C]) {
        let (matrix, stride) = (self.matrix.bytes(), self.matrix.stride);
        for (cell, &row) in tile.iter_mut().zip(rows) {
            *cell = read_stamp(&matrix[row as usize * stride..][..stride]);
        }
    }

    #[inline(always)]
    fn add_in_passes<C: Cell, const STAMPED: bool>(
        &self,
        window: Window,
        tile: &mut [C; TILE],
        strips: &mut [Strip],
        cells: &mut [ByteCells<C>],
    ) -> bool {
        let (isa, &Matrix { byte_features, bins, .. }) = (self.isa, self.matrix);
        let all = passes::<C>(byte_features, bins);
        if self.picks.is_none() && (all.len() <= 1 || byte_features >= DIRECT_FEATURES * all.len()) {
            let last = all.len().saturating_sub(1);
            for (number, pass) in all.enumerate() {
                let (offset, cells) = (pass.start as u8, &mut cells[pass]);
                if window.is_first || last == 0 {
                    let fetch = self.fetch::<STAMPED, 2>(window, if number == 0 { AHEAD } else { TILE });
                    add_pass(isa, Scattered { fetch, window, offset, tile }, window.length, cells);
                } else {
                    let fetch = self.fetch::<STAMPED, 1>(window, TILE + number * PAIRS / last);
                    add_pass(isa, Scattered { fetch, window, offset, tile }, window.length, cells);
                }
            }
            return false;
        }
        let (picks, features) = (self.picks, self.picks.map_or(byte_features, |picks| picks.features));
        if features == 0 {
            return false;
        }
        let fetch = self.fetch::<STAMPED, 1>(window, TILE);
        match self.matrix.stride {
            16 => copy::<C, 16, STAMPED>(isa, fetch, picks, window, tile, strips),
            32 => copy::<C, 32, STAMPED>(isa, fetch, picks, window, tile, strips),
            _ => copy::<C, CACHE_LINE, STAMPED>(isa, fetch, picks, window, tile, strips),
        }
        let mut fetch = Some(self.fetch::<STAMPED, 1>(window, TILE + PAIRS));
        for (strip, cells) in strips.iter().zip(cells[..features].chunks_mut(STRIP)) {
            for pass in passes::<C>(cells.len(), bins * cells.len() / byte_features) {
                let (offset, cells) = (pass.start, &mut cells[pass]);
                add_pass(isa, Copied { fetch: fetch.take(), strip, offset, tile }, window.length, cells);
            }
        }
        STAMPED
    }

    /// Of the rows from `start` on.
    #[inline(always)]
    fn fetch<'a, const STAMPED: bool, const N: usize>(
        &'a self,
        window: Window<'a>,
        start: usize,
    ) -> Fetch<'a, STAMPED, N> {
        let from = |start: usize| window.rows[start..].as_chunks().0.first_chunk().expect("a window is two tiles long");
        let (matrix, stride) = (self.matrix.bytes(), self.matrix.short_stride());
        let (derivatives, floats) = (self.derivatives.values, self.derivatives.floats());
        Fetch { matrix, stride, derivatives, floats, rows: from(start), of_derivatives: from(start.max(TILE)) }
    }
}

/// One pass's part in prefetching: `N` rows for each pair that it adds.
#[derive(Clone, Copy)]
struct Fetch<'a, const STAMPED: bool, const N: usize> {
    matrix: &'a [u8],
    stride: u8,
    derivatives: &'a [f32],
    floats: usize,
    rows: &'a [[u32; N]; PAIRS],
    /// Always in the next tile, since this one's have been gathered.
    of_derivatives: &'a [[u32; N]; PAIRS],
}

impl<const STAMPED: bool, const N: usize> Fetch<'_, STAMPED, N> {
    #[inline(always)]
    fn start(&self, row: u32) -> usize {
        row as usize * usize::from(self.stride)
    }

    #[inline(always)]
    fn step(&self, pair: usize) {
        for it in 0..N {
            prefetch(self.matrix, self.start(self.rows[pair][it]));
            if !STAMPED {
                // Those that come one at a time are in the next tile already, and one load serves both.
                let row = if N == 1 { self.rows[pair][it] } else { self.of_derivatives[pair][it] };
                prefetch(self.derivatives, row as usize * self.floats);
            }
        }
    }
}

/// Rows that are read where they lie.
struct Scattered<'a, C, const STAMPED: bool, const FETCHED: usize> {
    fetch: Fetch<'a, STAMPED, FETCHED>,
    window: Window<'a>,
    offset: u8,
    tile: &'a [C; TILE],
}

impl<C: Cell, const STAMPED: bool, const FETCHED: usize> Feed<C> for Scattered<'_, C, STAMPED, FETCHED> {
    #[inline(always)]
    fn prefetch(&self, pair: usize) {
        self.fetch.step(pair);
    }

    #[inline(always)]
    fn row<const N: usize>(&mut self, index: usize) -> (&[u8; N], C) {
        let Self { fetch, window: Window { rows, .. }, offset, tile } = *self;
        prefetch_near(fetch.matrix, fetch.start(rows[index + NEAR]));
        let start = fetch.start(rows[index]);
        let row = &fetch.matrix[start..start + usize::from(fetch.stride)];
        let bins = row[offset.into()..].first_chunk().expect("a row has all its features");
        (bins, if STAMPED { read_stamp(row) } else { tile[index] })
    }
}

/// Rows that have been copied.
struct Copied<'a, C, const STAMPED: bool> {
    /// The first pass takes what the copying has left.
    fetch: Option<Fetch<'a, STAMPED, 1>>,
    strip: &'a Strip,
    offset: usize,
    tile: &'a [C; TILE],
}

impl<C: Cell, const STAMPED: bool> Feed<C> for Copied<'_, C, STAMPED> {
    #[inline(always)]
    fn prefetch(&self, pair: usize) {
        if let Some(fetch) = &self.fetch {
            fetch.step(pair);
        }
    }

    #[inline(always)]
    fn row<const N: usize>(&mut self, index: usize) -> (&[u8; N], C) {
        (self.strip[index][self.offset..].first_chunk().expect("a pass is within a strip"), self.tile[index])
    }
}

/// Copies the rows or their picked bytes, and their stamps. It adds none, since the adds' addresses would wait for the
/// picking. A row has `BYTES`, unless it is longer than a cache line.
#[inline(never)]
fn copy<C: Cell, const BYTES: usize, const STAMPED: bool>(
    isa: Isa,
    fetch: Fetch<STAMPED, 1>,
    picks: Option<&Picks>,
    Window { rows, length, .. }: Window,
    tile: &mut [C; TILE],
    strips: &mut [Strip],
) {
    let features = picks.map_or(BYTES, |picks| picks.features);
    isa.run(
        #[inline(always)]
        move || {
            let strips = &mut strips[..BYTES / STRIP];
            for index in 0..length.min(TILE) {
                prefetch(fetch.matrix, fetch.start(rows[index + AHEAD]));
                if index % 2 == 0 {
                    fetch.step(index / 2);
                }
                let start = fetch.start(rows[index]);
                let row = &fetch.matrix[start..start + BYTES];
                for (number, strip) in strips.iter_mut().enumerate() {
                    if number * STRIP < features {
                        strip[index] = match picks {
                            Some(picks) => picks.strip(isa, row, number),
                            None => row.as_chunks().0[number],
                        };
                    }
                }
                if STAMPED {
                    tile[index] = read_stamp(row);
                }
            }
        },
    );
}
