//! The binned matrix, kept twice: histograms read whole rows, and partitioning reads one column.

use rayon::prelude::*;

use super::bin::bin_column;
use super::{Isa, TASK_ROWS};
use crate::device::{Problem, Staged};
use crate::pages::{from_pieces, zeroed};

const CACHE_LINE: usize = 64;

pub(super) enum Bins {
    Bytes(Vec<u8>),
    Shorts(Vec<u16>),
}

impl Bins {
    #[inline(always)]
    pub fn get(&self, row: usize) -> u16 {
        match self {
            Self::Bytes(bins) => bins[row].into(),
            Self::Shorts(bins) => bins[row],
        }
    }
}

pub(super) struct Matrix {
    pub columns: Vec<Bins>,
    padded_rows: Vec<u8>,
    /// Where the first row starts, so that it is aligned to a cache line.
    start: usize,
}

impl Matrix {
    pub fn new(isa: Isa, problem: &Problem, chunks: &[Staged]) -> Self {
        let layout = &problem.layout;
        let bin_feature = |(feature, binner): (&crate::data::BinnedFeature, _)| {
            let length = |staged: &Staged| staged.chunk.rows;
            let bin = |staged: &Staged, bins: &mut [u16]| {
                bin_column(isa, &staged.chunk.features[feature.source as usize], binner, bins)
            };
            if feature.width == 2 {
                return Bins::Shorts(from_pieces(chunks, length, bin));
            }
            Bins::Bytes(from_pieces(chunks, length, |staged, bytes| {
                let mut bins = vec![0; bytes.len()];
                bin(staged, &mut bins);
                bytes.iter_mut().zip(bins).for_each(|(byte, bin)| *byte = bin as u8);
            }))
        };
        let features_per_task = TASK_ROWS.div_ceil(problem.rows);
        let features = layout.features.par_iter().zip(&problem.binners).with_min_len(features_per_task);
        let columns: Vec<_> = features.map(bin_feature).collect();

        let mut padded_rows: Vec<u8> = zeroed(problem.rows * layout.row_bytes + CACHE_LINE);
        let start = padded_rows.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let block_rows = (32_768 / layout.row_bytes).max(CACHE_LINE);
        let blocks =
            padded_rows[start..][..problem.rows * layout.row_bytes].par_chunks_mut(block_rows * layout.row_bytes);
        blocks.enumerate().for_each(|(block, bytes)| {
            for (feature, column) in layout.features.iter().zip(&columns) {
                let (rows, at) = (bytes.chunks_exact_mut(layout.row_bytes), feature.offset as usize);
                match column {
                    Bins::Bytes(bins) => rows.zip(&bins[block * block_rows..]).for_each(|(row, &bin)| row[at] = bin),
                    Bins::Shorts(bins) => rows
                        .zip(&bins[block * block_rows..])
                        .for_each(|(row, bin)| row[at..at + 2].copy_from_slice(&bin.to_le_bytes())),
                }
            }
        });
        Self { columns, padded_rows, start }
    }

    pub fn rows(&self) -> &[u8] {
        &self.padded_rows[self.start..]
    }
}
