//! How the histogram kernels divide a row: into words of four bytes, and bands of words that fit in local memory.

use bytemuck::{Pod, Zeroable};

use crate::data::{BinnedFeature, Layout};

pub(super) const ABSENT: u32 = u32::MAX;
/// Local memory for one bin or leaf.
pub(super) const NARROW_CELL_BYTES: usize = 8;
pub(super) const WIDE_CELL_BYTES: usize = 20;
/// A block reads at least eight rows at once.
const MAX_BAND_WORDS: usize = 32;

/// `Word` in `kernels/bin.h` is its twin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Word {
    first_bins: [u32; 4],
    width: u32,
}

/// `Band` in `kernels/histogram.h` is its twin.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Band {
    first_word: u32,
    words: u32,
    first_bin: u32,
    pub plane: u32,
}

pub(super) struct Geometry {
    /// The layout's features, with their bins renumbered in row order so that each band's are consecutive.
    pub features: Vec<BinnedFeature>,
    pub words: Vec<Word>,
    /// For narrow histograms, then for wide ones.
    pub bands: [Vec<Band>; 2],
}

impl Geometry {
    pub fn new(layout: &Layout, local_bytes: usize) -> Self {
        let mut features = layout.features.clone();
        let mut in_row_order: Vec<_> = features.iter_mut().collect();
        in_row_order.sort_unstable_by_key(|feature| feature.offset);
        let mut words = vec![Word { first_bins: [ABSENT; 4], width: 1 }; layout.row_bytes / 4];
        let mut word_bins = vec![0; layout.used_bytes / 4];
        let mut next_bin = 0;
        for feature in in_row_order {
            let word = feature.offset as usize / 4;
            feature.first_bin = next_bin;
            words[word].first_bins[(feature.offset % 4 / feature.width) as usize] = next_bin;
            words[word].width = feature.width;
            word_bins[word] += feature.bins;
            next_bin += feature.bins;
        }
        let bands = [NARROW_CELL_BYTES, WIDE_CELL_BYTES].map(|cell| bands(&word_bins, (local_bytes / cell) as u32));
        Self { features, words, bands }
    }
}

fn bands(word_bins: &[u32], capacity: u32) -> Vec<Band> {
    let mut bands: Vec<Band> = Vec::new();
    let mut first_bin = 0;
    for (first_word, &bins) in (0..).zip(word_bins) {
        match bands.last_mut() {
            Some(band) if band.plane + bins <= capacity && (band.words as usize) < MAX_BAND_WORDS => {
                band.words += 1;
                band.plane += bins;
            }
            _ => bands.push(Band { first_word, words: 1, first_bin, plane: bins }),
        }
        first_bin += bins;
    }
    bands.iter_mut().filter(|band| band.plane > capacity).for_each(|band| band.plane = 0);
    bands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_too_large_for_local_memory_gets_a_band_of_its_own() {
        let band = |first_word, words, first_bin, plane| Band { first_word, words, first_bin, plane };
        let expected = [band(0, 2, 0, 90), band(2, 1, 90, 20), band(3, 1, 110, 0), band(4, 1, 610, 5)];
        assert_eq!(bands(&[40, 50, 20, 500, 5], 100), expected);
    }
}
