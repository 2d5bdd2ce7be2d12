//! A large node's rows, as one bit for each row of the table.
//!
//! Splitting a list of rows looks each one up. Splitting marks reads the whole column, but 64 rows in a step, which is
//! much faster while the node has a fair share of them. Its rows are listed only as they are read.

use rayon::prelude::*;

use super::Isa;
use super::columns::Bins;
use super::isa::prefetch;
use super::rows::Rows;
use crate::device::Split;

/// A node is worth marking if it has one row in this many. So no more nodes than this are marked at once.
const RAREST: usize = 32;
/// Words in one task.
const PIECE: usize = 1_024;
pub(super) const PIECE_ROWS: usize = 64 * PIECE;
/// How many words' bins ahead to prefetch.
const AHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Marks {
    words: Vec<u64>,
    /// The rows of each piece.
    counts: Vec<usize>,
}

/// For each byte, the places of its set bits, packed to the front.
pub(super) static SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut index = 0_usize;
    while index < 256 * 8 {
        let (mask, lane) = (index / 8, index % 8);
        if mask >> lane & 1 == 1 {
            table[mask][(mask & ((1 << lane) - 1)).count_ones() as usize] = lane as u32;
        }
        index += 1;
    }
    table
};

impl Marks {
    pub fn suit(rows: usize, table_rows: usize) -> bool {
        rows * RAREST >= table_rows
    }

    /// `rows` ascend.
    pub fn set(&mut self, rows: &[u32], table_rows: usize) {
        self.words.clear();
        self.words.resize(table_rows.div_ceil(64), 0);
        let piece = |(piece, words): (usize, &mut [u64])| {
            let [start, end] =
                [piece, piece + 1].map(|piece| rows.partition_point(|&row| (row as usize) < piece * PIECE_ROWS));
            rows[start..end].iter().for_each(|&row| words[row as usize / 64 % PIECE] |= 1 << (row % 64));
            end - start
        };
        self.words.par_chunks_mut(PIECE).enumerate().map(piece).collect_into_vec(&mut self.counts);
    }

    pub fn set_all(&mut self, table_rows: usize) {
        self.words.clear();
        self.words.resize(table_rows / 64, u64::MAX);
        self.words.extend(Some((1 << (table_rows % 64)) - 1).filter(|&last| last != 0));
        self.counts.clear();
        self.counts.extend((0..table_rows).step_by(PIECE_ROWS).map(|start| PIECE_ROWS.min(table_rows - start)));
    }

    pub fn rows(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn as_rows(&self) -> Rows<'_> {
        Rows::Marked { words: &self.words, first_row: 0, count: self.rows() }
    }

    /// Keeps the rows that go left, and overwrites `right` with the others. `piece` is like `divide_piece`.
    pub fn divide(&mut self, right: &mut Self, piece: impl Fn(usize, [&mut [u64]; 2]) -> usize + Sync) {
        right.words.resize(self.words.len(), 0);
        right.counts.resize(self.counts.len(), 0);
        if self.counts.len() == 1 {
            right.counts[0] = piece(0, [&mut self.words, &mut right.words]);
        } else {
            let pieces =
                self.words.par_chunks_mut(PIECE).zip(right.words.par_chunks_mut(PIECE)).enumerate().with_max_len(1);
            pieces.map(|(index, sides)| piece(index * PIECE_ROWS, sides.into())).collect_into_vec(&mut right.counts);
        }
        self.counts.iter_mut().zip(&right.counts).for_each(|(count, gone)| *count -= gone);
    }

    /// Fills `rows`, which has room for exactly the marked ones.
    pub fn list(&self, isa: Isa, mut rows: &mut [u32]) {
        if self.counts.len() == 1 {
            return list(isa, &self.words, 0, rows);
        }
        let pieces: Vec<_> = self.counts.iter().filter_map(|&count| rows.split_off_mut(..count)).collect();
        let pieces = pieces.into_par_iter().zip(self.words.par_chunks(PIECE)).enumerate();
        pieces.for_each(|(piece, (rows, words))| list(isa, words, piece * PIECE_ROWS, rows));
    }
}

/// For the words of a piece, moves the rows that go right from the first to the second, and counts them.
pub(super) fn divide_piece(isa: Isa, column: &Bins, split: &Split, first_row: usize, sides: [&mut [u64]; 2]) -> usize {
    let [left, right] = sides;
    match column {
        Bins::Bytes(bins) => divide(isa, &bins[first_row..], split, left, right),
        Bins::Shorts(bins) => divide(isa, &bins[first_row..], split, left, right),
    }
}

trait Bin: Copy + Default + Ord {
    fn of(bin: u16) -> Self;
    fn less(self, other: Self) -> Self;
}

macro_rules! bin {
    ($($type:ty),*) => {$(
        impl Bin for $type {
            #[inline(always)]
            fn of(bin: u16) -> Self {
                bin as Self
            }

            #[inline(always)]
            fn less(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
bin!(u8, u16);

fn divide<B: Bin>(isa: Isa, bins: &[B], split: &Split, left: &mut [u64], right: &mut [u64]) -> usize {
    let flag = |goes_left: bool| u8::from(goes_left).wrapping_neg();
    isa.run(
        #[inline(always)]
        || {
            if split.set_len == 0 && split.bin > 0 {
                // Missing values are bin 0, which wraps around to the far right if it must.
                let first = u16::from(split.missing_left == 0);
                let (first, span) = (B::of(first), B::of(split.bin as u16 - first));
                return divide_by(
                    isa,
                    bins,
                    left,
                    right,
                    #[inline(always)]
                    |bins, flags| (0..64).for_each(|row| flags[row] = flag(bins[row].less(first) <= span)),
                );
            }
            let members = split.set().iter().copied().filter(|&bin| bin != 0).chain(split.goes_left(0).then_some(0));
            let members: Vec<_> = members.map(B::of).collect();
            divide_by(
                isa,
                bins,
                left,
                right,
                #[inline(always)]
                |bins, flags| {
                    for &member in &members {
                        // Hidden, or the compiler would vectorise across the members.
                        let member = std::hint::black_box(member);
                        (0..64).for_each(|row| flags[row] |= flag(bins[row] == member));
                    }
                },
            )
        },
    )
}

#[inline(always)]
fn divide_by<B: Bin>(
    isa: Isa,
    bins: &[B],
    left: &mut [u64],
    right: &mut [u64],
    flag_lefts: impl Fn(&[B; 64], &mut [u8; 64]),
) -> usize {
    let (whole, rest) = bins.as_chunks::<64>();
    let mut last = [B::default(); 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut rights = 0;
    for (index, (left, right)) in left.iter_mut().zip(right).enumerate() {
        prefetch(whole, index + AHEAD);
        let mut flags = [0; 64];
        flag_lefts(whole.get(index).unwrap_or(&last), &mut flags);
        let goes_left = top_bits(isa, &flags);
        (*left, *right) = (*left & goes_left, *left & !goes_left);
        rights += right.count_ones() as usize;
    }
    rights
}

#[inline(always)]
fn top_bits(isa: Isa, flags: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if isa.level() != super::isa::Level::Portable {
        // SAFETY: every other level has AVX2, and the `Isa` proves that the CPU has the level.
        return unsafe { super::x86::top_bits_avx2(flags) };
    }
    let _ = isa;
    // The product moves the top bit of each byte into the top byte.
    let of_eight =
        |flags: [u8; 8]| (u64::from_le_bytes(flags) & 0x8080_8080_8080_8080).wrapping_mul(0x2_0408_1020_4081);
    u64::from_le_bytes(std::array::from_fn(|byte| (of_eight(flags.as_chunks().0[byte]) >> 56) as u8))
}

/// Writes the rows of the set bits to the front of `rows`, and anything after them.
pub(super) fn list(isa: Isa, words: &[u64], first_row: usize, rows: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    if isa.level() == super::isa::Level::Avx512 && std::arch::is_x86_feature_detected!("avx512vbmi2") {
        let kernel = match rows.len() / words.len() {
            ..12 => super::x86::list_vbmi2::<1>,
            12..26 => super::x86::list_vbmi2::<2>,
            _ => super::x86::list_vbmi2::<4>,
        };
        // SAFETY: the `Isa` proves that the CPU has AVX-512, and its byte compression has just been detected.
        let [done, listed] = unsafe { kernel(words, first_row, rows) };
        return list_by_density(isa, &words[done..], first_row + 64 * done, &mut rows[listed..]);
    }
    list_by_density(isa, words, first_row, rows);
}

fn list_by_density(isa: Isa, words: &[u64], first_row: usize, rows: &mut [u32]) {
    isa.run(
        #[inline(always)]
        || match rows.len() / words.len().max(1) {
            0 => list_with::<2>(isa, words, first_row, rows),
            1 => list_with::<4>(isa, words, first_row, rows),
            2..4 => list_with::<6>(isa, words, first_row, rows),
            _ => list_with::<64>(isa, words, first_row, rows),
        },
    );
}

/// A loop over a word's bits would mispredict its end. So `SURE` rows are written whether or not it has as many, and
/// the next word's overwrite the surplus.
#[inline(always)]
fn list_with<const SURE: usize>(isa: Isa, words: &[u64], first_row: usize, rows: &mut [u32]) {
    let mut listed = 0;
    for (index, &word) in words.iter().enumerate() {
        let (base, mut rest, mut at) = ((first_row + 64 * index) as u32, word, listed);
        if SURE == 64 {
            if let Some(room) = rows[listed..].first_chunk_mut::<{ 64 + 8 }>() {
                list_bits(isa, word, base, room);
                rest = 0;
            }
        } else if let Some(room) = rows[listed..].first_chunk_mut::<SURE>() {
            for row in room {
                *row = base + rest.trailing_zeros();
                rest &= rest.wrapping_sub(1);
            }
            at += SURE;
        }
        while rest != 0 {
            rows[at] = base + rest.trailing_zeros();
            (rest, at) = (rest & (rest - 1), at + 1);
        }
        listed += word.count_ones() as usize;
    }
}

/// Writes the rows of a word's set bits to the front of `room`, and anything after them.
#[inline(always)]
fn list_bits(isa: Isa, word: u64, base: u32, room: &mut [u32; 64 + 8]) {
    #[cfg(target_arch = "x86_64")]
    if isa.level() == super::isa::Level::Avx512 {
        // SAFETY: the `Isa` proves that the CPU has AVX-512.
        return unsafe { super::x86::list_bits_avx512(word, base, room) };
    }
    let (_, mut at) = (isa, 0);
    for (byte, start) in word.to_le_bytes().into_iter().zip((0..).step_by(8)) {
        room[at % 64..][..8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| base + start + bit));
        at += byte.count_ones() as usize;
    }
}

#[cfg(test)]
mod tests {
    use super::super::finder::tests::problem;
    use super::super::outline::Outline;
    use super::super::panel::{Cells, Panel};
    use super::*;
    use crate::data::{Cuts, Survey};
    use crate::objective::Loss;

    #[test]
    fn every_way_lists_the_set_bits() {
        let mut random = fastrand::Rng::with_seed(4);
        for in_64 in [0, 1, 2, 3, 4, 9, 12, 16, 30, 63, 64] {
            let expected: Vec<u32> = (640..640 + 64 * 50).filter(|_| random.u8(..64) < in_64).collect();
            let mut words = [0; 50];
            expected.iter().for_each(|&row| words[row as usize / 64 - 10] |= 1 << (row % 64));
            for (isa, way) in Isa::available().into_iter().flat_map(|isa| [list, list_by_density].map(|it| (isa, it))) {
                let mut rows = vec![0; expected.len()];
                way(isa, &words, 640, &mut rows);
                assert_eq!(rows, expected, "{isa:?}");
            }
        }
    }

    #[test]
    fn match_a_stable_partition() {
        let mut random = fastrand::Rng::with_seed(8);
        for table_rows in [1, 63, 64, 65, 1_000, PIECE_ROWS, 2 * PIECE_ROWS + 77] {
            for (percent, kind) in [100, 60, 12, 2].into_iter().flat_map(|percent| (0..5).map(move |it| (percent, it)))
            {
                let rows: Vec<_> = (0..table_rows as u32).filter(|_| random.u8(..100) < percent).collect();
                let (end, bin, set): (u16, u16, &[u16]) = match kind {
                    0 => (256, random.u16(1..256), &[]),
                    1 => (700, random.u16(1..700), &[]),
                    2 => (5, 0, &[]),
                    3 => (33, 0, &[32, 3, 17]),
                    _ => (8, 0, &[0, 5]),
                };
                // Only the first piece can have missing values.
                let bins = (0..table_rows).map(|row| random.u16(u16::from(row >= PIECE_ROWS)..end));
                let column = if end > 256 {
                    Bins::Shorts(bins.collect())
                } else {
                    Bins::Bytes(bins.map(|it| it as u8).collect())
                };
                let (missing_left, set_len) = (random.bool().into(), set.len() as u32);
                let mut split = Split { bin: bin.into(), missing_left, set_len, ..Split::default() };
                split.set[..set.len()].copy_from_slice(set);
                let goes_left = |row: &u32| split.goes_left(column.get(*row as usize));
                let expected: [Vec<_>; 2] = rows.iter().copied().partition(goes_left).into();
                let cuts = Cuts::Float(vec![0.0; usize::from(end) - 2]);
                let problem = problem(table_rows, &[Survey { cuts, varies: true }], Loss::Softmax);
                let panels = Panel::all(&problem.layout, std::slice::from_ref(&column), table_rows);
                let cells = (Cells::of(&panels, 0), u32::from(end));
                for (isa, bits) in Isa::available().into_iter().flat_map(|isa| (0..4).map(move |bits| (isa, bits))) {
                    let outline = Outline::new(&problem, &panels, bits * 8 * table_rows.div_ceil(64));
                    assert_eq!(outline.is_some(), bits > 0);
                    let [mut left, mut right] = [Marks::default(), Marks::default()];
                    match percent {
                        100 => left.set_all(table_rows),
                        _ => left.set(&rows, table_rows),
                    }
                    left.divide(&mut right, |first_row, sides| match &outline {
                        Some(outline) => outline.divide_piece(isa, cells, &split, first_row, sides),
                        None => divide_piece(isa, &column, &split, first_row, sides),
                    });
                    let found = [left, right].map(|side| {
                        let mut rows = vec![0; side.rows()];
                        side.list(isa, &mut rows);
                        rows
                    });
                    assert!(found == expected, "{isa:?}, {bits} bits, {percent}% of {table_rows} rows, {split:?}");
                }
            }
        }
    }
}
