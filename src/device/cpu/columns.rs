//! The bins by feature, which is how partitioning reads them.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use super::bin::bin_feature;
use super::{Isa, TASK_ROWS};
use crate::data::{BinnedFeature, Features};
use crate::device::{Problem, Staged};
use crate::error::Result;
use crate::pages::{HUGE_PAGE, Slab, fill_pieces, return_freed_memory};

/// A large table is binned in stages of at least this many raw bytes.
const STAGE_BYTES: usize = 128 << 20;
const MOST_STAGES: usize = 8;

pub(super) enum Bins {
    Bytes(ScalarBuffer<u8>),
    Shorts(ScalarBuffer<u16>),
}

impl Bins {
    #[inline(always)]
    pub fn get(&self, row: usize) -> u16 {
        match self {
            Self::Bytes(bins) => bins[row].into(),
            Self::Shorts(bins) => bins[row],
        }
    }

    /// Empty if they take two each.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bins) = self { bins } else { &[] }
    }
}

/// A column for each feature of the layout. The chunks' features are dropped as their bins take their place.
pub(super) fn bin_all(isa: Isa, problem: &Problem, chunks: &mut [Staged]) -> Result<Vec<Bins>> {
    let raw_bytes: usize = chunks.iter().map(|staged| staged.chunk.features.memory_size()).sum();
    bin_in_stages(isa, problem, chunks, (raw_bytes / STAGE_BYTES).clamp(1, MOST_STAGES))
}

fn bin_in_stages(isa: Isa, problem: &Problem, chunks: &mut [Staged], stages: usize) -> Result<Vec<Bins>> {
    let features = &problem.layout.features;
    let words = |feature: &BinnedFeature| (problem.rows * feature.width as usize).div_ceil(2);
    // One allocation, since a column alone may be too short for huge pages. With them, though, a first stage would
    // fault in the whole of short columns while the raw rows are still held.
    let length = features.iter().map(words).sum();
    let mut slab: Slab<u16> = if stages == 1 || problem.rows >= 2 * HUGE_PAGE {
        Slab::zeroed(length)
    } else {
        Slab::Allocated(vec![0; length])
    };
    let (mut rest, mut first_row) = (&mut slab[..], 0);
    let mut columns: Vec<_> = features.iter().filter_map(|feature| rest.split_off_mut(..words(feature))).collect();
    for stage in chunks.chunks_mut(chunks.len().div_ceil(stages).max(1)) {
        let work = columns.par_iter_mut().zip(features).zip(&problem.binners);
        work.with_min_len(TASK_ROWS.div_ceil(problem.rows)).try_for_each(|((column, feature), binner)| {
            let length = |staged: &Staged| staged.chunk.rows;
            let bin = |staged: &Staged, bins: &mut [u16]| {
                bin_feature(isa, &staged.chunk.features, feature.source as usize, binner, bins)
            };
            let bin_to_bytes = |staged: &Staged, bytes: &mut [u8]| {
                let mut bins = vec![0; bytes.len()];
                bin(staged, &mut bins)?;
                bytes.iter_mut().zip(bins).for_each(|(byte, bin)| *byte = bin as u8);
                Ok(())
            };
            match feature.width {
                1 => fill_pieces(&mut cast_slice_mut(column)[first_row..], stage, length, bin_to_bytes),
                _ => fill_pieces(&mut column[first_row..], stage, length, bin),
            }
        })?;
        for Staged { chunk, .. } in stage {
            (first_row, chunk.features) = (first_row + chunk.rows, Features::new(Vec::new()));
        }
        if stages > 1 {
            return_freed_memory();
        }
    }
    let (slab, mut end) = (Arc::new(slab).buffer(), 0);
    let column = |feature: &BinnedFeature| {
        let start = end;
        end += words(feature);
        match feature.width {
            1 => Bins::Bytes(ScalarBuffer::new(slab.clone(), 2 * start, problem.rows)),
            _ => Bins::Shorts(ScalarBuffer::new(slab.clone(), start, problem.rows)),
        }
    };
    Ok(features.iter().map(column).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array};

    use super::super::finder::tests::problem;
    use super::*;
    use crate::data::{Binner, Cuts, Edges, Keyed, PerRow, RowSchema, Survey};
    use crate::objective::Loss;

    #[test]
    fn every_stage_bins_its_own_rows() {
        let thresholds = [200, 700].map(|count| Vec::from_iter((0..count).map(f64::from)));
        let surveys = thresholds.clone().map(|it| Survey { cuts: Cuts::Float(it), varies: true });
        let binner =
            |it: Vec<f64>| Binner::Keys(Edges { keys: it.into_iter().map(Keyed::key).collect(), first_bin: 1 });
        let problem = Problem { binners: thresholds.map(binner).into(), ..problem(1_000, &surveys, Loss::Softmax) };
        let values: ArrayRef = Arc::new(Float64Array::from_iter_values((0..1_000).map(f64::from)));
        let (of, features) = (values.data_type(), [("a", values.data_type()), ("b", values.data_type())]);
        let schema = RowSchema::new(of, &features, &[], PerRow { weight: None, init_score: None, query_id: None });
        let chunk = |start: usize| {
            let part = values.slice(start, 90.min(1_000 - start));
            let none = PerRow { weight: None, init_score: None, query_id: None };
            let chunk = schema.as_ref().unwrap().read(&part, &[part.clone(), part.clone()], none).unwrap();
            Staged { chunk, parcel: None }
        };
        for stages in [1, 5, 20] {
            let mut chunks: Vec<_> = (0..1_000).step_by(90).map(chunk).collect();
            let columns = bin_in_stages(Isa::best(), &problem, &mut chunks, stages).unwrap();
            for row in 0..1_000 {
                assert_eq!([0, 1].map(|it| usize::from(columns[it].get(row))), [200, 700].map(|it| 1 + row.min(it)));
            }
            assert!(chunks.iter().all(|staged| staged.chunk.features.len() == 0));
        }
    }
}
