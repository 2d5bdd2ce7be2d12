//! The bins by row, which is how histograms read them.
//!
//! Features are cut into *panels*, so that a panel's share of a histogram stays in the cache while it is built,
//! subtracted and searched. In a table of mostly sparse features, a row lists only the bins that are not the usual one.

use std::ops::Range;

use rayon::prelude::*;

use super::Isa;
use super::bin::bin_column;
use super::columns::Bins;
use super::histogram::STRIP;
use crate::data::{BinnedFeature, Layout};
use crate::device::{Problem, Staged};
use crate::error::Result;
use crate::pages::{fill_pieces, zeroed};

const CACHE_LINE: usize = 64;
const MAX_BINS: usize = 32_768;
/// The entries that one copy takes. `Panel::entries` is padded by as many.
pub(super) const ENTRIES_AT_ONCE: usize = 32;
/// With fewer sparse features, finding a row's list costs more than it saves.
const MIN_SPARSE_FEATURES: usize = 16;

pub(super) struct Panel {
    pub features: Range<usize>,
    /// The features that every row has a cell for. Here and in `sparse`, bins count from the panel's first.
    pub dense: Layout,
    /// A whole strip can be read from any row.
    padded_rows: Vec<u8>,
    /// Where the first row starts, so that it is aligned to a cache line.
    start: usize,
    /// Each with its usual bin.
    pub sparse: Vec<(BinnedFeature, u8)>,
    /// The bins that are not the usual ones, row after row, and where each row's start.
    pub entries: Vec<u16>,
    pub row_starts: Vec<usize>,
}

/// The bin that three rows in four have, going by a sample. A wrong guess costs only time.
fn usual_bin(column: &Bins) -> Option<u8> {
    let Bins::Bytes(bins) = column else { return None };
    let sample = bins.iter().step_by(bins.len().div_ceil(1_000));
    let mut counts = [0; 256];
    sample.clone().for_each(|&bin| counts[usize::from(bin)] += 1);
    (0..=u8::MAX).find(|&bin| 4 * counts[usize::from(bin)] >= 3 * sample.len())
}

impl Panel {
    pub fn all(layout: &Layout, columns: &[Bins], rows: usize) -> Vec<Self> {
        let mut usual: Vec<_> = columns.iter().map(usual_bin).collect();
        if usual.iter().flatten().count() < MIN_SPARSE_FEATURES.max(usual.len() / 2) {
            usual.fill(None);
        }
        let ranges = cut(layout, |feature| usual[feature].is_some());
        ranges.into_par_iter().map(|features| Self::new(layout, features, columns, &usual, rows)).collect()
    }

    /// Bins the chunks straight into panels that have no sparse features.
    pub fn of_chunks(isa: Isa, problem: &Problem, chunks: &[Staged]) -> Result<Vec<Self>> {
        let panel = |features: Range<usize>| {
            let own = &problem.layout.features[features.clone()];
            let rebased = own.iter().map(|it| BinnedFeature { first_bin: it.first_bin - own[0].first_bin, ..*it });
            let dense = Layout::arrange(rebased.collect(), own.iter().map(|it| it.bins as usize).sum());
            let (mut padded_rows, start) = padded(problem.rows * dense.row_bytes);
            let fill = |Staged { chunk, .. }: &Staged, bytes: &mut [u8]| {
                let mut bins = vec![0; chunk.rows];
                for (feature, binner) in dense.features.iter().zip(&problem.binners[features.clone()]) {
                    bin_column(isa, &chunk.features.get(feature.source as usize)?, binner, &mut bins);
                    let (rows, at) = (bytes.chunks_exact_mut(dense.row_bytes).zip(&bins), feature.offset as usize);
                    match feature.width {
                        1 => rows.for_each(|(row, &bin)| row[at] = bin as u8),
                        _ => rows.for_each(|(row, bin)| row[at..at + 2].copy_from_slice(&bin.to_le_bytes())),
                    }
                }
                Ok(())
            };
            fill_pieces(&mut padded_rows[start..], chunks, |staged| staged.chunk.rows * dense.row_bytes, fill)?;
            let (entries, row_starts) = list_unusual(&[], &[], 0);
            Ok(Self { features, dense, padded_rows, start, sparse: Vec::new(), entries, row_starts })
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
                sparse_columns.push(column.as_slice());
            } else {
                dense.push(feature);
                dense_columns.push(&columns[index]);
            }
        }
        let dense = Layout::arrange(dense, bins as usize);
        let (padded_rows, start) = transpose(&dense, &dense_columns, if dense_columns.is_empty() { 0 } else { rows });
        let (entries, row_starts) = list_unusual(&sparse, &sparse_columns, if sparse.is_empty() { 0 } else { rows });
        Self { features, dense, padded_rows, start, sparse, entries, row_starts }
    }

    pub fn rows(&self) -> &[u8] {
        &self.padded_rows[self.start..]
    }

    pub fn bins(&self) -> usize {
        self.dense.bins
    }

    pub fn cells_per_row(&self) -> usize {
        self.dense.features.len() + (self.entries.len() - ENTRIES_AT_ONCE) / self.row_starts.len()
    }
}

/// One feature's bins, in panels that have no sparse features.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    mask: u16,
}

impl<'a> Cells<'a> {
    pub fn of(panels: &'a [Panel], feature: usize) -> Self {
        let panel = &panels[panels.partition_point(|panel| panel.features.end <= feature)];
        let BinnedFeature { offset, width, .. } = panel.dense.features[feature - panel.features.start];
        let mask = if width == 1 { u8::MAX.into() } else { u16::MAX };
        Self { bytes: &panel.rows()[offset as usize..], row_bytes: panel.dense.row_bytes, mask }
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

/// Room for a panel's rows, and where in it they start.
fn padded(bytes: usize) -> (Vec<u8>, usize) {
    let padded_rows: Vec<u8> = zeroed(bytes + CACHE_LINE + STRIP);
    let start = padded_rows.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    (padded_rows, start)
}

fn transpose(layout: &Layout, columns: &[&Bins], rows: usize) -> (Vec<u8>, usize) {
    let (mut padded_rows, start) = padded(rows * layout.row_bytes);
    let block_rows = 16_384 / layout.row_bytes;
    let blocks = padded_rows[start..][..rows * layout.row_bytes].par_chunks_mut(block_rows * layout.row_bytes);
    blocks.enumerate().for_each(|(block, bytes)| {
        for (feature, column) in layout.features.iter().zip(columns) {
            let (rows, at) = (bytes.chunks_exact_mut(layout.row_bytes), feature.offset as usize);
            match column {
                Bins::Bytes(bins) => rows.zip(&bins[block * block_rows..]).for_each(|(row, &bin)| row[at] = bin),
                Bins::Shorts(bins) => rows
                    .zip(&bins[block * block_rows..])
                    .for_each(|(row, bin)| row[at..at + 2].copy_from_slice(&bin.to_le_bytes())),
            }
        }
    });
    (padded_rows, start)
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
