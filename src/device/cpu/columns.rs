//! The bins by feature, which is how partitioning reads them.

use rayon::prelude::*;

use super::bin::bin_column;
use super::{Isa, TASK_ROWS};
use crate::data::BinnedFeature;
use crate::device::{Problem, Staged};
use crate::error::Result;
use crate::pages::from_pieces;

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

/// A column for each feature of the layout.
pub(super) fn bin_all(isa: Isa, problem: &Problem, chunks: &[Staged]) -> Result<Vec<Bins>> {
    let bin_feature = |(feature, binner): (&BinnedFeature, _)| {
        let length = |staged: &Staged| staged.chunk.rows;
        let bin = |staged: &Staged, bins: &mut [u16]| {
            bin_column(isa, &staged.chunk.features.get(feature.source as usize)?, binner, bins);
            Ok(())
        };
        if feature.width == 2 {
            return from_pieces(chunks, length, bin).map(Bins::Shorts);
        }
        let bin_to_bytes = |staged: &Staged, bytes: &mut [u8]| {
            let mut bins = vec![0; bytes.len()];
            bin(staged, &mut bins)?;
            bytes.iter_mut().zip(bins).for_each(|(byte, bin)| *byte = bin as u8);
            Ok(())
        };
        from_pieces(chunks, length, bin_to_bytes).map(Bins::Bytes)
    };
    let features = problem.layout.features.par_iter().zip(&problem.binners);
    features.with_min_len(TASK_ROWS.div_ceil(problem.rows)).map(bin_feature).collect()
}
