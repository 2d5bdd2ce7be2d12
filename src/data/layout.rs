//! Where each feature lives in the binned matrix and in a histogram.
//!
//! A row holds the one-byte features, padding to a multiple of four bytes, the two-byte features, and more padding.
//! A column-major copy holds feature `f` at `f.offset * rows`.

use bytemuck::{Pod, Zeroable};

use super::Survey;

/// `Feature` in `kernels/common.h` is its twin.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BinnedFeature {
    /// Its index among the model's features.
    pub source: u32,
    pub bins: u32,
    pub first_bin: u32,
    /// Bytes into a row.
    pub offset: u32,
    /// Bytes in a cell.
    pub width: u32,
    pub categorical: u32,
}

impl BinnedFeature {
    pub fn bin_range(&self) -> std::ops::Range<usize> {
        self.first_bin as usize..(self.first_bin + self.bins) as usize
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The features that vary, in the model's order.
    pub features: Vec<BinnedFeature>,
    /// Bytes of a row that the one-byte features and their padding take.
    pub narrow_bytes: usize,
    /// Bytes of a row before its last padding.
    pub used_bytes: usize,
    pub row_bytes: usize,
    pub bins: usize,
}

impl Layout {
    pub fn new(surveys: &[Survey]) -> Self {
        let mut bins = 0;
        let feature = |(source, survey): (usize, &Survey)| {
            bins += survey.cuts.bins();
            BinnedFeature {
                source: source as u32,
                bins: survey.cuts.bins() as u32,
                first_bin: (bins - survey.cuts.bins()) as u32,
                offset: 0,
                width: if survey.cuts.bins() <= 256 { 1 } else { 2 },
                categorical: survey.cuts.is_categorical().into(),
            }
        };
        let features = surveys.iter().enumerate().filter(|(_, survey)| survey.varies).map(feature).collect();
        Self::arrange(features, bins)
    }

    /// Gives each feature its offset.
    pub fn arrange(mut features: Vec<BinnedFeature>, bins: usize) -> Self {
        let narrow_bytes = features.iter().filter(|feature| feature.width == 1).count().next_multiple_of(4);
        let mut next_offset = [0, narrow_bytes];
        for feature in &mut features {
            let next = &mut next_offset[feature.width as usize - 1];
            feature.offset = *next as u32;
            *next += feature.width as usize;
        }
        let used_bytes = next_offset[1].next_multiple_of(4);
        // A short row never straddles a cache line.
        let row_bytes = if used_bytes <= 64 { used_bytes.max(4).next_power_of_two() } else { used_bytes };
        Self { features, narrow_bytes, used_bytes, row_bytes, bins }
    }
}
