//! Passes over a finished tree's rows in their own order, for a tree of few leaves that holds most of the table.
//!
//! Each row of a window gets a byte: its leaf plus one, or 0 if it is in none. Large leaves are never listed for that.
//! Their marks are merged into a bitmap for each bit of the byte, and those are transposed.

use std::ops::Range;

use super::isa::prefetch;
use super::rows::Rows;
use crate::objective::fixed::{Scales, Sums, quantise, quantise_hessian};
use crate::objective::math::set_bits;

/// Its bytes stay in the first-level cache.
const WINDOW: usize = 16_384;
/// Fewer do not repay clearing a window and the sums.
pub(super) const LEAST_MAPPED_ROWS: usize = 8_192;
/// Rows that are quantised at once.
const BLOCK: usize = 32;
/// Neighbouring rows add to different copies of the sums, so that none waits for the one before.
const COPIES: usize = 4;

/// Each run is a leaf, and some or all of its rows, which ascend.
pub(super) struct LeafMap<'a> {
    runs: &'a [(usize, Rows<'a>)],
    leaves: usize,
}

impl<'a> LeafMap<'a> {
    pub fn new(runs: &'a [(usize, Rows<'a>)], leaves: usize, table_rows: usize) -> Option<Self> {
        let rows: usize = runs.iter().map(|(_, rows)| rows.len()).sum();
        (leaves <= u8::MAX.into() && rows >= LEAST_MAPPED_ROWS && 2 * rows >= table_rows)
            .then_some(Self { runs, leaves })
    }

    /// Calls `visit` with each window's first row and bytes. `span` starts at a multiple of 64.
    #[inline(always)]
    fn sweep(&self, span: Range<usize>, mut visit: impl FnMut(usize, &[u8])) {
        // A search waits for a cache miss at most steps, so none is made for the end.
        let from = |rows: &'a [u32]| match span.start {
            0 => rows,
            start => &rows[rows.partition_point(|&row| (row as usize) < start)..],
        };
        let list = |&(leaf, rows): &(usize, Rows<'a>)| match rows {
            Rows::Listed(rows) => Some((leaf as u8 + 1, from(rows))),
            Rows::Marked { .. } => None,
        };
        let (mut lists, mut bytes) = (Vec::from_iter(self.runs.iter().filter_map(list)), [0; WINDOW]);
        for start in span.clone().step_by(WINDOW) {
            let length = WINDOW.min(span.end - start);
            self.unpack_marks(start, &mut bytes[..length.next_multiple_of(64)]);
            for (byte, rows) in &mut lists {
                let (byte, mut done) = (*byte, 0);
                for &row in rows.iter().take_while(|&&row| (row as usize) < start + length) {
                    bytes[(row as usize - start) % WINDOW] = byte;
                    done += 1;
                }
                *rows = &rows[done..];
                (1..5).for_each(|line| prefetch(rows, 16 * line));
            }
            visit(start, &bytes[..length]);
        }
    }

    #[inline(always)]
    fn unpack_marks(&self, start: usize, bytes: &mut [u8]) {
        let mut planes = [[[0; 8]; WINDOW / 64]; 8];
        for &(leaf, rows) in self.runs {
            let Rows::Marked { words, first_row, .. } = rows else { continue };
            let words = &words[(start - first_row) / 64..][..bytes.len() / 64];
            for bit in set_bits(leaf as u32 + 1) {
                for (merged, word) in planes[bit].iter_mut().zip(words) {
                    *merged = (u64::from_le_bytes(*merged) | word).to_le_bytes();
                }
            }
        }
        for (eight, at) in bytes.as_chunks_mut().0.iter_mut().zip(0..WINDOW / 8) {
            let square = (0..8).fold(0, |square, bit| square | u64::from(planes[bit].as_flattened()[at]) << (8 * bit));
            *eight = transposed(square).to_le_bytes();
        }
    }

    /// By leaf, with no rows counted and no constant hessians.
    #[inline(always)]
    pub fn sums<const N: usize>(&self, span: Range<usize>, derivatives: &[[f32; N]], scales: Scales) -> Vec<Sums> {
        let (mut copies, mut cells) = ([[[0_i64; N]; 256 + 4]; COPIES], [[0; N]; BLOCK]);
        self.sweep(
            span,
            #[inline(always)]
            |start, bytes| {
                let (blocks, rest) = bytes.as_chunks::<BLOCK>();
                let (whole, last) = derivatives[start..][..bytes.len()].as_chunks::<BLOCK>();
                for (bytes, rows) in blocks.iter().zip(whole) {
                    cells.iter_mut().zip(rows).for_each(|(cell, row)| *cell = quantised(row, scales));
                    for (bytes, cells) in bytes.as_chunks::<COPIES>().0.iter().zip(cells.as_chunks::<COPIES>().0) {
                        (0..COPIES).for_each(|copy| add(&mut copies[copy][usize::from(bytes[copy])], cells[copy]));
                    }
                }
                for (&byte, row) in rest.iter().zip(last) {
                    add(&mut copies[0][usize::from(byte)], quantised(row, scales));
                }
            },
        );
        let sums = |cell: &[i64; N]| Sums { gradient: cell[0], hessian: cell.get(1).copied().unwrap_or(0), rows: 0 };
        (1..=self.leaves).map(|byte| copies.iter().map(|cells| sums(&cells[byte])).sum()).collect()
    }

    /// `scores` are those of the rows from `first` on.
    #[inline(always)]
    pub fn add_values(&self, values: &[f64], first: usize, scores: &mut [f64]) {
        // Adding this zero changes no number, not even the other zero.
        let mut by_byte = [-0.0; 256];
        by_byte[1..=values.len()].copy_from_slice(values);
        self.sweep(
            first..first + scores.len(),
            #[inline(always)]
            |start, bytes| {
                let rows = scores[start - first..].iter_mut().zip(bytes);
                rows.for_each(|(score, &byte)| *score += by_byte[usize::from(byte)]);
            },
        );
    }
}

#[inline(always)]
fn quantised<const N: usize>(row: &[f32; N], scales: Scales) -> [i64; N] {
    std::array::from_fn(|part| match part {
        0 => quantise(row[part].into(), scales.gradient),
        _ => quantise_hessian(row[part], scales.hessian),
    })
}

#[inline(always)]
fn add<const N: usize>(sum: &mut [i64; N], cell: [i64; N]) {
    *sum = std::array::from_fn(|part| sum[part].wrapping_add(cell[part]));
}

/// Bit `b` of byte `a` becomes bit `a` of byte `b`, by swapping the corners of ever larger squares.
#[inline(always)]
fn transposed(square: u64) -> u64 {
    let corners = [(7, 0x00AA_00AA_00AA_00AA), (14, 0x0000_CCCC_0000_CCCC), (28, 0xF0F0_F0F0)];
    corners.into_iter().fold(square, |square, (distance, corner)| {
        let changed = (square ^ square >> distance) & corner;
        square ^ changed ^ changed << distance
    })
}

#[cfg(test)]
mod tests {
    use super::super::marks::Marks;
    use super::*;

    #[test]
    fn any_span_matches_a_pass_over_each_rows_leaf() {
        let (mut random, table_rows) = (fastrand::Rng::with_seed(4), 2 * WINDOW + 77);
        let scales = Scales { gradient: 1e9, hessian: 64.0, wide: true };
        for leaves in [1, 31, 255] {
            // Each leaf has two runs, and a fifth of the rows are in none.
            let run_of = Vec::from_iter((0..table_rows).map(|_| Some(random.usize(..2 * leaves))));
            let run_of = Vec::from_iter(run_of.into_iter().map(|run| run.filter(|_| random.u8(..5) > 0)));
            let mut lists = vec![Vec::new(); 2 * leaves];
            run_of.iter().zip(0..).for_each(|(run, row)| run.iter().for_each(|&run| lists[run].push(row)));
            let mut marks = Vec::from_iter(lists.iter().map(|_| Marks::default()));
            marks.iter_mut().zip(&lists).for_each(|(marks, list)| marks.set(list, table_rows));
            let rows = |run: usize| if run % 3 == 1 { Rows::Listed(&lists[run]) } else { marks[run].as_rows() };
            let runs = Vec::from_iter((0..2 * leaves).map(|run| (run / 2, rows(run))));
            let map = LeafMap::new(&runs, leaves, table_rows).unwrap();
            assert!(LeafMap::new(&runs, 256, table_rows).is_none());

            let pairs = Vec::from_iter((0..table_rows).map(|_| [random.f32() - 0.5, random.f32().powi(9)]));
            let values = Vec::from_iter((0..leaves).map(|_| random.f64()));
            for span in [0..table_rows, 64..128, 192..WINDOW + 256, table_rows - 13..table_rows] {
                let (mut sums, mut expected) = (vec![Sums::default(); leaves], vec![-0.0; span.len()]);
                for (row, run) in span.clone().filter_map(|row| Some((row, run_of[row]?))) {
                    sums[run / 2].gradient += quantise(pairs[row][0].into(), scales.gradient);
                    sums[run / 2].hessian += quantise_hessian(pairs[row][1], scales.hessian);
                    expected[row - span.start] += values[run / 2];
                }
                assert_eq!(map.sums(span.clone(), &pairs, scales), sums);
                let mut scores = vec![-0.0; span.len()];
                map.add_values(&values, span.start, &mut scores);
                assert!(scores.into_iter().map(f64::to_bits).eq(expected.into_iter().map(f64::to_bits)));
            }
        }
    }
}
