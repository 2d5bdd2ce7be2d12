//! Adding a tile of rows to the cells of two-byte features.
//!
//! The rows are first copied into strips of four features. Each strip then takes a pass, whose narrow cells fit the
//! first-level cache at 1,024 bins a feature.

use super::TILE;
use super::cell::Cell;
use super::derivatives::Derivatives;
use crate::data::BinnedFeature;
use crate::device::cpu::Isa;
use crate::device::cpu::isa::prefetch;
use crate::device::cpu::panel::Matrix;

const STRIP: usize = 8;
/// Rows that are added between prefetches.
const STEP: usize = 4;
/// Some bytes of each row of a tile.
pub(super) type ShortStrip = [[u8; STRIP]; TILE];

/// Two-byte features that lie within a strip's bytes of the first.
pub(super) struct Quartet(Vec<BinnedFeature>);

impl Quartet {
    /// The features' offsets ascend.
    pub fn all(features: impl Iterator<Item = BinnedFeature>) -> Vec<Self> {
        let mut quartets: Vec<Self> = Vec::new();
        for feature in features {
            match quartets.last_mut().filter(|last| feature.offset as usize - last.offset() < STRIP) {
                Some(last) => last.0.push(feature),
                None => quartets.push(Self(vec![feature])),
            }
        }
        quartets
    }

    fn offset(&self) -> usize {
        self.0[0].offset as usize
    }
}

pub(super) struct ShortAdder<'a> {
    pub isa: Isa,
    pub matrix: &'a Matrix,
    pub quartets: &'a [Quartet],
    /// Only prefetched.
    pub derivatives: Derivatives<'a>,
}

impl ShortAdder<'_> {
    /// `rows` runs on past the tile, and the passes prefetch the next tile between them.
    #[inline(always)]
    pub fn add<C: Cell>(&self, rows: &[u32], tile: &[C], strips: &mut [ShortStrip], cells: &mut [C]) {
        if self.quartets.is_empty() {
            return;
        }
        let (rows, mut upcoming) = rows[..rows.len().min(2 * tile.len())].split_at(tile.len());
        self.copy(rows, strips);
        let share = upcoming.len().div_ceil(self.quartets.len());
        for (Quartet(features), strip) in self.quartets.iter().zip(strips) {
            let fetched = upcoming.split_off(..share.min(upcoming.len())).unwrap_or_default();
            match features.len() {
                1 => self.pass::<C, 1>(features, strip, tile, cells, fetched),
                2 => self.pass::<C, 2>(features, strip, tile, cells, fetched),
                3 => self.pass::<C, 3>(features, strip, tile, cells, fetched),
                _ => self.pass::<C, 4>(features, strip, tile, cells, fetched),
            }
        }
    }

    /// Takes so few rows at once that they stay in the first-level cache for all the strips.
    #[inline(never)]
    fn copy(&self, rows: &[u32], strips: &mut [ShortStrip]) {
        const ROWS: usize = 128;
        let stride = usize::from(self.matrix.short_stride());
        for (block, rows) in rows.chunks(ROWS).enumerate() {
            for (quartet, strip) in self.quartets.iter().zip(&mut *strips) {
                let matrix = &self.matrix.bytes()[quartet.offset()..];
                for (bytes, &row) in strip[block * ROWS..].iter_mut().zip(rows) {
                    let at = row as usize * stride;
                    bytes.copy_from_slice(&matrix[at..at + STRIP]);
                }
            }
        }
    }

    #[inline(never)]
    fn pass<C: Cell, const N: usize>(
        &self,
        features: &[BinnedFeature],
        strip: &ShortStrip,
        tile: &[C],
        cells: &mut [C],
        fetched: &[u32],
    ) {
        let (matrix, stride, derivatives, floats) =
            (self.matrix.bytes(), self.matrix.stride, self.derivatives.values, self.derivatives.floats());
        let lanes: [_; N] = std::array::from_fn(|it| (features[it].offset - features[0].offset) as usize / 2);
        let ranges: [_; N] = std::array::from_fn(|it| features[it].bin_range());
        let mut cells = cells.get_disjoint_mut(ranges).expect("each feature has bins of its own");
        self.isa.run(
            #[inline(always)]
            move || {
                let mut add = |bytes: &[u8; STRIP], cell: C| {
                    for it in 0..N {
                        let bin = u16::from_le_bytes(bytes.as_chunks().0[if N == 4 { it } else { lanes[it] }]);
                        let sum = &mut cells[it][usize::from(bin)];
                        *sum = sum.plus(cell);
                    }
                };
                let (steps, rest) = tile.as_chunks::<STEP>();
                let (each, mut fetched) = (fetched.len().div_ceil(TILE / STEP), fetched.iter());
                for (bytes, step) in strip.as_chunks::<STEP>().0.iter().zip(steps) {
                    for &row in fetched.by_ref().take(each) {
                        prefetch(matrix, row as usize * stride);
                        prefetch(derivatives, row as usize * floats);
                    }
                    (0..STEP).for_each(|row| add(&bytes[row], step[row]));
                }
                strip[STEP * steps.len()..].iter().zip(rest).for_each(|(bytes, &cell)| add(bytes, cell));
            },
        );
    }
}
