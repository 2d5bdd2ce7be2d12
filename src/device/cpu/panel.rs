//! The bins by row, which is how histograms read them.
//!
//! Features are cut into *panels*, so that a panel's share of a histogram stays in the cache while it is built,
//! subtracted and searched. In a table of mostly sparse features, a row lists only the bins that are not the usual one.

use std::ops::Range;

use rayon::prelude::*;

use super::Isa;
use super::bin::bin_feature;
use super::bundles::Bundles;
use super::columns::Bins;
use super::sparsity::usual_bins;
use crate::data::{BinnedFeature, Layout};
use crate::device::{Problem, Staged};
use crate::error::Result;
use crate::objective::fixed::Scales;
use crate::pages::{Slab, fill_pieces};

pub(crate) const CACHE_LINE: usize = 64;
const MAX_BINS: usize = 32_768;
/// The entries that one copy takes. `Panel::entries` is padded by as many.
pub(super) const ENTRIES_AT_ONCE: usize = 32;

pub(super) struct Panel {
    pub features: Range<usize>,
    /// The features that every row has a cell for. Here and in `sparse`, bins count from the panel's first.
    pub dense: Layout,
    pub matrix: Matrix,
    pub bundles: Option<Bundles>,
    /// The table's columns that the matrix has a byte of, or none if neighbouring rows often share a bin.
    pub scattered: Vec<usize>,
    /// Each with its usual bin.
    pub sparse: Vec<(BinnedFeature, u8)>,
    /// The bins that are not the usual ones, row after row, and where each row's start.
    pub entries: Vec<u16>,
    pub row_starts: Vec<usize>,
}

/// Rows of bins.
pub(super) struct Matrix {
    /// A cache line can be read past any row.
    padded: Slab<u8>,
    /// Where the rows are, which is aligned to a cache line.
    rows: Range<usize>,
    /// Bytes from one row to the next.
    pub stride: usize,
    /// The one-byte features that a row starts with, padded to a multiple of four.
    pub byte_features: usize,
    /// The bins of those.
    pub bins: usize,
    /// Those of the latest derivatives, if each row has its stamp of them.
    pub stamped: Option<Scales>,
}

impl Matrix {
    pub fn new(rows: usize, stride: usize, byte_features: usize, bins: usize) -> Self {
        let padded = Slab::<u8>::zeroed(rows * stride + 2 * CACHE_LINE);
        let start = padded.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Self { padded, rows: start..start + rows * stride, stride, byte_features, bins, stamped: None }
    }

    fn of(layout: &Layout, rows: usize) -> Self {
        let bins = layout.features.iter().filter(|it| it.width == 1).map(|it| it.bins as usize).sum();
        Self::new(rows, layout.row_bytes, layout.narrow_bytes, bins)
    }

    /// A panel's stride fits a byte. Knowing so, the compiler drops the overflow checks from a row's bounds.
    #[inline(always)]
    pub fn short_stride(&self) -> u8 {
        self.stride as u8
    }

    /// With the padding.
    pub fn bytes(&self) -> &[u8] {
        &self.padded[self.rows.start..]
    }

    pub fn rows_mut(&mut self) -> &mut [u8] {
        &mut self.padded[self.rows.clone()]
    }

    /// Takes the bytes away until `restore`, and returns where the rows are in them. Nothing may read them meanwhile.
    pub fn lend(&mut self) -> (Slab<u8>, Range<usize>) {
        (std::mem::take(&mut self.padded), self.rows.clone())
    }

    pub fn restore(&mut self, padded: Slab<u8>, stamped: Option<Scales>) {
        (self.padded, self.stamped) = (padded, stamped);
    }

    /// Runs of rows that fit the first-level cache, each with the number of its first.
    pub fn blocks(&mut self) -> impl ParallelIterator<Item = (usize, &mut [u8])> {
        let (block_rows, stride) = (16_384 / self.stride, self.stride);
        let blocks = self.rows_mut().par_chunks_mut(block_rows * stride);
        blocks.enumerate().map(move |(block, bytes)| (block * block_rows, bytes))
    }
}

/// Whether a row's bin is seldom the last one's, going by a sample. Otherwise adding down a column would keep waiting
/// for the add before.
fn are_scattered<'a>(columns: impl Iterator<Item = &'a [u8]>) -> bool {
    let pairs = columns.flat_map(|bins| bins.array_windows().step_by(bins.len().div_ceil(200)));
    let (equal, all) = pairs.fold((0, 0), |(equal, all), [a, b]| (equal + usize::from(a == b), all + 1));
    32 * equal <= all
}

impl Panel {
    pub fn all(layout: &Layout, columns: &[Bins], rows: usize) -> Vec<Self> {
        let usual = usual_bins(layout, columns);
        let ranges = cut(layout, |feature| usual[feature].is_some());
        ranges.into_par_iter().map(|features| Self::new(layout, features, columns, &usual, rows)).collect()
    }

    /// Bins the chunks straight into panels that have no sparse features.
    pub fn of_chunks(isa: Isa, problem: &Problem, chunks: &[Staged]) -> Result<Vec<Self>> {
        let panel = |features: Range<usize>| {
            let own = &problem.layout.features[features.clone()];
            let rebased = own.iter().map(|it| BinnedFeature { first_bin: it.first_bin - own[0].first_bin, ..*it });
            let dense = Layout::arrange(rebased.collect(), own.iter().map(|it| it.bins as usize).sum());
            let mut matrix = Matrix::of(&dense, problem.rows);
            let fill = |Staged { chunk, .. }: &Staged, bytes: &mut [u8]| {
                let mut bins = vec![0; chunk.rows];
                for (feature, binner) in dense.features.iter().zip(&problem.binners[features.clone()]) {
                    bin_feature(isa, &chunk.features, feature.source as usize, binner, &mut bins)?;
                    let (rows, at) = (bytes.chunks_exact_mut(dense.row_bytes).zip(&bins), feature.offset as usize);
                    match feature.width {
                        1 => rows.for_each(|(row, &bin)| row[at] = bin as u8),
                        _ => rows.for_each(|(row, bin)| row[at..at + 2].copy_from_slice(&bin.to_le_bytes())),
                    }
                }
                Ok(())
            };
            fill_pieces(matrix.rows_mut(), chunks, |staged| staged.chunk.rows * dense.row_bytes, fill)?;
            let (entries, row_starts) = list_unusual(&[], &[], 0);
            let (bundles, scattered, sparse) = Default::default();
            Ok(Self { features, dense, matrix, bundles, scattered, sparse, entries, row_starts })
        };
        cut(&problem.layout, |_| false).into_par_iter().map(panel).collect()
    }

    fn new(layout: &Layout, features: Range<usize>, columns: &[Bins], usual: &[Option<u8>], rows: usize) -> Self {
        let (mut dense, mut dense_columns, mut sparse, mut sparse_columns) = (vec![], vec![], vec![], vec![]);
        let mut bins = 0;
        for index in features.clone() {
            let feature = BinnedFeature { first_bin: bins, ..layout.features[index] };
            bins += feature.bins;
            if let (Some(usual), Bins::Bytes(column)) = (usual[index], &columns[index]) {
                sparse.push((feature, usual));
                sparse_columns.push(&column[..]);
            } else {
                dense.push(feature);
                dense_columns.push(&columns[index]);
            }
        }
        let dense = Layout::arrange(dense, bins as usize);
        let matrix = transpose(&dense, &dense_columns, if dense_columns.is_empty() { 0 } else { rows });
        let bundles = Bundles::new(&dense, &dense_columns, rows);
        let (entries, row_starts) = list_unusual(&sparse, &sparse_columns, if sparse.is_empty() { 0 } else { rows });
        let has_byte = |&index: &usize| usual[index].is_none() && !columns[index].bytes().is_empty();
        let mut scattered: Vec<_> = features.clone().filter(has_byte).collect();
        if !are_scattered(scattered.iter().map(|&index| columns[index].bytes())) {
            scattered.clear();
        }
        Self { features, dense, matrix, bundles, scattered, sparse, entries, row_starts }
    }

    pub fn cells_per_row(&self) -> usize {
        self.dense.features.len() + (self.entries.len() - ENTRIES_AT_ONCE) / self.row_starts.len()
    }
}

/// One feature's bins, in panels that have no sparse features.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub bytes: &'a [u8],
    pub row_bytes: usize,
    mask: u16,
}

impl<'a> Cells<'a> {
    pub fn of(panels: &'a [Panel], feature: usize) -> Self {
        let panel = &panels[panels.partition_point(|panel| panel.features.end <= feature)];
        let BinnedFeature { offset, width, .. } = panel.dense.features[feature - panel.features.start];
        let mask = if width == 1 { u8::MAX.into() } else { u16::MAX };
        Self { bytes: &panel.matrix.bytes()[offset as usize..], row_bytes: panel.dense.row_bytes, mask }
    }

    #[inline(always)]
    pub fn get(self, row: usize) -> u16 {
        let cell = &self.bytes[row * self.row_bytes..][..2];
        u16::from_le_bytes([cell[0], cell[1]]) & self.mask
    }
}

/// The features of each panel.
fn cut(layout: &Layout, is_sparse: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let (mut bytes, mut bins) = (0, 0);
    for (index, feature) in layout.features.iter().enumerate() {
        let own = (if is_sparse(index) { 0 } else { feature.width as usize }, feature.bins as usize);
        (bytes, bins) = (bytes + own.0, bins + own.1);
        match ranges.last_mut().filter(|_| bytes <= CACHE_LINE && bins <= MAX_BINS) {
            Some(range) => range.end += 1,
            None => {
                ranges.push(index..index + 1);
                (bytes, bins) = own;
            }
        }
    }
    ranges
}

fn transpose(layout: &Layout, columns: &[&Bins], rows: usize) -> Matrix {
    let mut matrix = Matrix::of(layout, rows);
    matrix.blocks().for_each(|(first, bytes)| {
        for (feature, column) in layout.features.iter().zip(columns) {
            let (rows, at) = (bytes.chunks_exact_mut(layout.row_bytes), feature.offset as usize);
            match column {
                Bins::Bytes(bins) => rows.zip(&bins[first..]).for_each(|(row, &bin)| row[at] = bin),
                Bins::Shorts(bins) => {
                    rows.zip(&bins[first..]).for_each(|(row, bin)| row[at..at + 2].copy_from_slice(&bin.to_le_bytes()));
                }
            }
        }
    });
    matrix
}

fn list_unusual(features: &[(BinnedFeature, u8)], columns: &[&[u8]], rows: usize) -> (Vec<u16>, Vec<usize>) {
    const BLOCK: usize = 32;
    let (mut entries, mut row_starts) = (Vec::new(), Vec::with_capacity(rows + 1));
    let mut lists = vec![0; BLOCK * features.len()];
    for first in (0..rows).step_by(BLOCK) {
        let mut lengths = [0; BLOCK];
        for (&(feature, usual), column) in features.iter().zip(columns) {
            for ((list, length), &bin) in lists.chunks_mut(features.len()).zip(&mut lengths).zip(&column[first..]) {
                // Writing always and advancing sometimes needs no branch.
                list[*length] = feature.first_bin as u16 + u16::from(bin);
                *length += usize::from(bin != usual);
            }
        }
        for (list, length) in lists.chunks(features.len()).zip(lengths).take(rows - first) {
            row_starts.push(entries.len());
            entries.extend_from_slice(&list[..length]);
        }
    }
    row_starts.push(entries.len());
    entries.extend([0; ENTRIES_AT_ONCE]);
    entries.shrink_to_fit();
    (entries, row_starts)
}
