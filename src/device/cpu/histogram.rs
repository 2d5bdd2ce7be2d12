//! Gradient histograms.
//!
//! Rows are added into scratch cells. A narrow cell packs both sums into one integer, so a row costs one add a feature:
//!
//! ```text
//!   63            32 31             0
//!  [ gradient sum   | hessian sum    ]   flushed every 65,535 rows, before either half can overflow
//! ```
//!
//! A flush turns cells into running totals along each feature. Those subtract as well as plain sums do, and let the
//! split search look at all thresholds independently.

use super::Isa;
use super::isa::prefetch;
use crate::data::Layout;
use crate::objective::fixed::{NARROW_ROWS, Scales, Sums, quantise, quantise_hessian};

/// Rows whose derivatives are gathered at once, and that each block of features then visits in turn.
const TILE: usize = 512;
/// How many rows ahead to prefetch.
const AHEAD: usize = 16;

/// Running totals by bin: a plane of gradients, one of hessians and, if wide, one of row counts.
#[derive(Default)]
pub(super) struct Histogram(Vec<i64>);

impl Histogram {
    pub fn planes(&self, bins: usize) -> [&[i64]; 3] {
        let (gradients, rest) = self.0.split_at(bins);
        let (hessians, rows) = rest.split_at(bins);
        [gradients, hessians, rows]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, part)| *sum = sum.wrapping_add(*part));
    }

    pub fn subtract(&mut self, isa: Isa, other: &Self) {
        isa.run(
            #[inline(always)]
            || self.0.iter_mut().zip(&other.0).for_each(|(sum, part)| *sum = sum.wrapping_sub(*part)),
        );
    }
}

trait Cell: Copy + Default {
    const PLANES: usize;
    const MAX_ROWS: usize;
    /// One-byte features that are filled in one pass over a tile.
    const BLOCK: usize;
    fn new(gradient: i64, hessian: i64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn sums(self) -> Sums;
}

impl Cell for i64 {
    const PLANES: usize = 2;
    const MAX_ROWS: usize = NARROW_ROWS;
    const BLOCK: usize = 32;

    #[inline(always)]
    fn new(gradient: i64, hessian: i64) -> Self {
        gradient << 32 | hessian
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn sums(self) -> Sums {
        Sums { gradient: self >> 32, hessian: self & 0xFFFF_FFFF, rows: 0 }
    }
}

/// Padded to the size of a vector, so that it too takes one add.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct WideCell([i64; 4]);

impl Cell for WideCell {
    const PLANES: usize = 3;
    const MAX_ROWS: usize = usize::MAX;
    const BLOCK: usize = 4;

    #[inline(always)]
    fn new(gradient: i64, hessian: i64) -> Self {
        Self([gradient, hessian, 1, 0])
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].wrapping_add(other.0[lane])))
    }

    #[inline(always)]
    fn sums(self) -> Sums {
        Sums { gradient: self.0[0], hessian: self.0[1], rows: self.0[2] }
    }
}

/// Cells for one thread. Those that belong to a feature are all zero between builds.
#[derive(Default)]
pub(super) struct Scratch {
    narrow: Cells<i64>,
    wide: Cells<WideCell>,
}

#[derive(Default)]
struct Cells<C> {
    /// 256 for each byte of a row's one-byte features, so that a bin needs no bounds check.
    of_bytes: Vec<[C; 256]>,
    /// For two-byte features, at the bins' places in the histogram.
    of_shorts: Vec<C>,
    tile: Vec<C>,
}

/// What a tree's histograms are made from.
pub(super) struct Source<'a> {
    pub isa: Isa,
    pub layout: &'a Layout,
    pub matrix: &'a [u8],
    pub derivatives: &'a [f32],
    pub stores_hessians: bool,
    pub scales: Scales,
}

impl Source<'_> {
    /// Overwrites `histogram` with that of `rows`.
    pub fn build(&self, rows: &[u32], scratch: &mut Scratch, histogram: &mut Histogram) {
        self.isa.run(
            #[inline(always)]
            || match self.scales.wide {
                true => self.build_with(rows, &mut scratch.wide, histogram),
                false => self.build_with(rows, &mut scratch.narrow, histogram),
            },
        );
    }

    #[inline(always)]
    fn build_with<C: Cell>(&self, rows: &[u32], cells: &mut Cells<C>, histogram: &mut Histogram) {
        let layout = self.layout;
        let has_shorts = layout.used_bytes > layout.narrow_bytes;
        cells.of_bytes.resize(layout.narrow_bytes, [C::default(); 256]);
        cells.of_shorts.resize(if has_shorts { layout.bins } else { 0 }, C::default());
        cells.tile.resize(TILE, C::default());
        histogram.0.resize(C::PLANES * layout.bins, 0);
        if rows.is_empty() {
            histogram.0.fill(0);
        }
        for (index, run) in rows.chunks(C::MAX_ROWS).enumerate() {
            for start in (0..run.len()).step_by(TILE) {
                let tile = &mut cells.tile[..TILE.min(run.len() - start)];
                let rows = &run[start..];
                self.gather(rows, tile);
                for (block, cells) in cells.of_bytes.chunks_mut(C::BLOCK).enumerate() {
                    macro_rules! by_width {
                        ($($width:literal)*) => {
                            match cells.len() {
                                $($width if $width <= C::BLOCK => self.add_bytes::<C, $width>(rows, tile, block, cells),)*
                                _ => unreachable!("one-byte features are padded to a multiple of four"),
                            }
                        };
                    }
                    by_width!(4 8 12 16 20 24 28 32);
                }
                if has_shorts {
                    self.add_shorts(rows, tile, &mut cells.of_shorts);
                }
            }
            if index == 0 {
                flush::<C, false>(layout, cells, histogram)
            } else {
                flush::<C, true>(layout, cells, histogram)
            }
        }
    }

    /// Quantises the derivatives of the first `tile.len()` rows.
    #[inline(always)]
    fn gather<C: Cell>(&self, rows: &[u32], tile: &mut [C]) {
        let Scales { gradient: gradient_scale, hessian: hessian_scale, .. } = self.scales;
        if !self.stores_hessians {
            for (cell, &row) in tile.iter_mut().zip(rows) {
                *cell = C::new(quantise(self.derivatives[row as usize].into(), gradient_scale), 1);
            }
            return;
        }
        // Loads first and arithmetic second: the one loop keeps many cache misses in flight, and the other vectorises.
        let pairs = self.derivatives.as_chunks::<2>().0;
        let mut gathered = [[0.0; 2]; 256];
        for (tile, rows) in tile.chunks_mut(256).zip(rows.chunks(256)) {
            for (pair, &row) in gathered.iter_mut().zip(rows) {
                *pair = pairs[row as usize];
            }
            for (cell, &[gradient, hessian]) in tile.iter_mut().zip(&gathered) {
                *cell = C::new(quantise(gradient.into(), gradient_scale), quantise_hessian(hessian, hessian_scale));
            }
        }
    }

    /// `rows` runs on past the tile, for prefetching.
    #[inline(always)]
    fn add_bytes<C: Cell, const N: usize>(&self, rows: &[u32], tile: &[C], block: usize, cells: &mut [[C; 256]]) {
        let cells: &mut [[C; 256]; N] = cells.try_into().expect("the caller matched on the length");
        let (matrix, stride) = (&self.matrix[block * C::BLOCK..], self.layout.row_bytes);
        for (index, (&row, &cell)) in rows.iter().zip(tile).enumerate() {
            if let Some(&ahead) = rows.get(index + AHEAD) {
                prefetch(matrix, ahead as usize * stride);
            }
            if block == 0
                && let Some(&next_tile) = rows.get(index + TILE)
            {
                prefetch(self.derivatives, (next_tile as usize) << usize::from(self.stores_hessians));
            }
            // One load for four bins leaves the load ports to the cells.
            let words = matrix[row as usize * stride..][..N].as_chunks::<4>().0;
            for (cells, &word) in cells.as_chunks_mut::<4>().0.iter_mut().zip(words) {
                let word = u32::from_le_bytes(word);
                for (lane, cells) in cells.iter_mut().enumerate() {
                    let sum = &mut cells[(word >> (8 * lane)) as usize & 0xFF];
                    *sum = sum.plus(cell);
                }
            }
        }
    }

    #[inline(always)]
    fn add_shorts<C: Cell>(&self, rows: &[u32], tile: &[C], cells: &mut [C]) {
        for feature in self.layout.features.iter().filter(|feature| feature.width == 2) {
            let cells = &mut cells[feature.bin_range()];
            for (&row, &cell) in rows.iter().zip(tile) {
                let at = row as usize * self.layout.row_bytes + feature.offset as usize;
                let sum = &mut cells[usize::from(u16::from_le_bytes([self.matrix[at], self.matrix[at + 1]]))];
                *sum = sum.plus(cell);
            }
        }
    }
}

/// Empties the cells into the histogram, which it adds to or overwrites.
#[inline(always)]
fn flush<C: Cell, const ADD: bool>(layout: &Layout, cells: &mut Cells<C>, histogram: &mut Histogram) {
    let (gradients, rest) = histogram.0.split_at_mut(layout.bins);
    let (hessians, rows) = rest.split_at_mut(layout.bins);
    for feature in &layout.features {
        let cells = match feature.width {
            1 => &mut cells.of_bytes[feature.offset as usize][..feature.bins as usize],
            _ => &mut cells.of_shorts[feature.bin_range()],
        };
        let mut running = C::default();
        for cell in cells.iter_mut() {
            running = running.plus(*cell);
            *cell = running;
        }
        let put = |sum: &mut i64, part: i64| *sum = if ADD { sum.wrapping_add(part) } else { part };
        if C::PLANES == 3 {
            rows[feature.bin_range()].iter_mut().zip(cells.iter()).for_each(|(sum, cell)| put(sum, cell.sums().rows));
        }
        let sums = gradients[feature.bin_range()].iter_mut().zip(&mut hessians[feature.bin_range()]);
        for ((gradient, hessian), cell) in sums.zip(cells) {
            let sums = std::mem::take(cell).sums();
            put(gradient, sums.gradient);
            put(hessian, sums.hessian);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Cuts, Survey};

    #[test]
    fn matches_plain_sums_at_the_limits_of_a_narrow_cell() {
        let mut random = fastrand::Rng::with_seed(2);
        let bins = (0..37).map(|feature| if feature % 12 == 5 { 700 } else { 2 + feature * 7 });
        let surveys: Vec<_> =
            bins.map(|bins| Survey { cuts: Cuts::Float(vec![0.0; bins - 2]), varies: true }).collect();
        let layout = Layout::new(&surveys);
        let rows: Vec<u32> = (0..150_000).filter(|row| row % 16 != 3).collect();
        let mut matrix = vec![0; 150_000 * layout.row_bytes];
        let mut expected = vec![Sums::default(); layout.bins];
        // The largest values that the scales allow, with one sign for over a whole run of rows.
        let pairs: Vec<_> = (0..150_000).map(|row| [if row < 80_000 { -1.0 } else { random.f32() }, 1.0]).collect();
        for &row in &rows {
            for feature in &layout.features {
                let bin = random.u16(..feature.bins as u16);
                let cell = &mut matrix[row as usize * layout.row_bytes + feature.offset as usize..];
                cell[..feature.width as usize].copy_from_slice(&bin.to_le_bytes()[..feature.width as usize]);
                let gradient = (f64::from(pairs[row as usize][0]) * 32768.0).round_ties_even() as i64;
                let sum = &mut expected[feature.first_bin as usize + usize::from(bin)];
                *sum = *sum + Sums { gradient, hessian: 65536, rows: 1 };
            }
        }
        for feature in &layout.features {
            feature.bin_range().skip(1).for_each(|bin| expected[bin] = expected[bin] + expected[bin - 1]);
        }
        let (mut scratch, mut histogram) = Default::default();
        for isa in Isa::available() {
            for wide in [false, true] {
                let scales = Scales { gradient: 32768.0, hessian: 65536.0, wide };
                let derivatives = pairs.as_flattened();
                let source =
                    Source { isa, layout: &layout, matrix: &matrix, derivatives, stores_hessians: true, scales };
                source.build(&rows, &mut scratch, &mut histogram);
                let [gradients, hessians, counts] = histogram.planes(layout.bins);
                assert!(gradients.iter().eq(expected.iter().map(|sums| &sums.gradient)), "{isa:?} {wide}");
                assert!(hessians.iter().eq(expected.iter().map(|sums| &sums.hessian)), "{isa:?} {wide}");
                assert!(!wide || counts.iter().eq(expected.iter().map(|sums| &sums.rows)), "{isa:?}");
            }
        }
    }
}
