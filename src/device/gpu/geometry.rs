//! How the histogram kernels divide a row: into words of four bytes, and bands of words that fit in local memory.

use bytemuck::{Pod, Zeroable};

use crate::data::Layout;

pub(super) const ABSENT: u32 = u32::MAX;
/// Local memory for one bin or leaf.
pub(super) const NARROW_CELL_BYTES: usize = 8;
pub(super) const WIDE_CELL_BYTES: usize = 20;
/// Eight words of bytes fill the 32 banks of local memory.
const MAX_BAND_WORDS: u32 = 8;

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
    span: u32,
    pub plane: u32,
}

pub(super) struct Geometry {
    pub words: Vec<Word>,
    /// For narrow histograms, then for wide ones.
    pub bands: [Vec<Band>; 2],
}

impl Geometry {
    pub fn new(layout: &Layout, local_bytes: usize) -> Self {
        let mut words = vec![Word { first_bins: [ABSENT; 4], width: 1 }; layout.row_bytes / 4];
        let mut sizes = vec![(0, 0); layout.used_bytes / 4];
        for feature in &layout.features {
            let word = feature.offset as usize / 4;
            words[word].first_bins[(feature.offset % 4 / feature.width) as usize] = feature.first_bin;
            words[word].width = feature.width;
            sizes[word] = (4 / feature.width, feature.bins.max(sizes[word].1));
        }
        Self {
            words,
            bands: [NARROW_CELL_BYTES, WIDE_CELL_BYTES].map(|cell| bands(&sizes, (local_bytes / cell) as u32)),
        }
    }
}

/// `sizes` has, for each word, how many features it can hold and the most bins that one of them has.
fn bands(sizes: &[(u32, u32)], capacity: u32) -> Vec<Band> {
    let mut bands = Vec::new();
    let mut first = 0;
    while let Some(&(lanes, _)) = sizes.get(first) {
        let band = |words: u32| {
            let members = sizes.get(first..first + words as usize).filter(|all| all.iter().all(|it| it.0 == lanes))?;
            let (bins, span) = (members.iter().map(|it| it.1).max()?, words.next_power_of_two());
            Some(Band { first_word: first as u32, words, span, plane: bins * span * lanes })
        };
        let widest = (1..=MAX_BAND_WORDS).rev().filter_map(band).find(|band| band.plane <= capacity);
        let band = widest.unwrap_or(Band { first_word: first as u32, words: 1, span: 1, plane: 0 });
        first += band.words as usize;
        bands.push(band);
    }
    bands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_fit_local_memory_and_hold_one_width() {
        let band = |first_word, words, span, plane| Band { first_word, words, span, plane };
        let sizes = [(4, 10), (4, 60), (4, 5), (4, 3), (4, 100), (2, 300), (2, 900)];
        let expected = [band(0, 4, 4, 960), band(4, 1, 1, 400), band(5, 1, 1, 600), band(6, 1, 1, 0)];
        assert_eq!(bands(&sizes, 1_000), expected);
    }
}
