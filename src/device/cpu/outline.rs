//! A few bits of every bin, by feature, for when there is no memory for a whole second copy.
//!
//! The bits say which of a few equal stretches of a feature's bins a row is in. Most stretches lie on one side of a
//! split, so only the rows of the others are looked up in the panels, at a cache miss each.

use rayon::prelude::*;

use super::Isa;
use super::isa::prefetch;
use super::marks::{PIECE_ROWS, list};
use super::panel::{Cells, Panel};
use crate::device::{Problem, Split};

const MOST_BITS: usize = 3;
/// How many rows ahead to prefetch.
const AHEAD: usize = 24;

pub(super) struct Outline {
    bits: usize,
    /// For each piece of the rows, one for each feature.
    pieces: Vec<Vec<Planes>>,
}

#[derive(Clone)]
struct Planes {
    /// For each 64 rows, a word for each bit.
    words: Vec<u64>,
    has_missing: bool,
}

fn stretch(bin: usize, bins: u32, bits: usize) -> usize {
    (bin << bits) / bins as usize
}

impl Outline {
    /// As many bits as fit in `room` bytes, if any do. The panels have no sparse features.
    pub fn new(problem: &Problem, panels: &[Panel], room: usize) -> Option<Self> {
        let features = &problem.layout.features;
        let bits = room.checked_div(8 * problem.rows.div_ceil(64) * features.len())?.min(MOST_BITS);
        let of_bins = |bins: u32| (0..bins as usize).map(|bin| stretch(bin, bins, bits) as u8).collect();
        let stretches: Vec<Vec<u8>> = features.iter().map(|feature| of_bins(feature.bins)).collect();
        let cells: Vec<_> = (0..features.len()).map(|feature| Cells::of(panels, feature)).collect();
        let piece = |first: usize| {
            let end = problem.rows.min(first + PIECE_ROWS);
            let empty = Planes { words: vec![0; (end - first).div_ceil(64) * bits], has_missing: false };
            let mut all = vec![empty; features.len()];
            for (word, start) in (first..end).step_by(64).enumerate() {
                for ((planes, cells), stretches) in all.iter_mut().zip(&cells).zip(&stretches) {
                    let (mut words, mut has_missing) = ([0; MOST_BITS], false);
                    for bin in (start..end.min(start + 64)).rev().map(|row| cells.get(row)) {
                        let stretch = u64::from(stretches[usize::from(bin)]);
                        words = std::array::from_fn(|bit| words[bit] << 1 | stretch >> bit & 1);
                        has_missing |= bin == 0;
                    }
                    planes.words[word * bits..][..bits].copy_from_slice(&words[..bits]);
                    planes.has_missing |= has_missing;
                }
            }
            all
        };
        (bits > 0)
            .then(|| Self { bits, pieces: (0..problem.rows).into_par_iter().step_by(PIECE_ROWS).map(piece).collect() })
    }

    /// As `marks::divide_piece`, for the feature with these `cells` and `bins`.
    pub fn divide_piece(
        &self,
        isa: Isa,
        (cells, bins): (Cells, u32),
        split: &Split,
        first_row: usize,
        [left, right]: [&mut [u64]; 2],
    ) -> usize {
        let planes = &self.pieces[first_row / PIECE_ROWS][split.feature as usize];
        let goes_left: Vec<_> = (0..bins).map(|bin| split.goes_left(bin as u16)).collect();
        // For the right and the left, all ones for each stretch that has a bin on that side.
        let mut reaches = [[0; 1 << MOST_BITS]; 2];
        for (bin, &goes_left) in goes_left.iter().enumerate().skip((!planes.has_missing).into()) {
            reaches[usize::from(goes_left)][stretch(bin, bins, self.bits)] = u64::MAX;
        }
        let mut unsure = vec![0; left.len()];
        for (index, planes) in planes.words.chunks_exact(self.bits).enumerate() {
            let [may_go_right, may_go_left] = reaches.map(|by_stretch| look_up(by_stretch, planes));
            (right[index], unsure[index]) = (left[index] & !may_go_left, left[index] & may_go_left & may_go_right);
        }
        let mut rows = vec![0; unsure.iter().map(|word| word.count_ones() as usize).sum()];
        list(isa, &unsure, first_row, &mut rows);
        for (index, row) in rows.iter().map(|&row| row as usize).enumerate() {
            if let Some(&ahead) = rows.get(index + AHEAD) {
                prefetch(cells.bytes, ahead as usize * cells.row_bytes);
            }
            right[(row - first_row) / 64] |= u64::from(!goes_left[usize::from(cells.get(row))]) << (row % 64);
        }
        left.iter_mut().zip(&*right).for_each(|(left, right)| *left &= !right);
        right.iter().map(|word| word.count_ones() as usize).sum()
    }
}

/// For each of 64 rows, its bit of the entry that its bits in `planes` choose.
#[inline(always)]
fn look_up(mut entries: [u64; 1 << MOST_BITS], planes: &[u64]) -> u64 {
    for bit in 0..MOST_BITS {
        let is_odd = planes.get(bit).copied().unwrap_or(0);
        for pair in 0..entries.len() >> (bit + 1) {
            entries[pair] = entries[2 * pair] & !is_odd | entries[2 * pair + 1] & is_odd;
        }
    }
    entries[0]
}
