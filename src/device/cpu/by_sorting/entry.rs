//! A row's place in a feature's order, in 32 bits: from the lowest, the row, its bin, and then its rough gradient.

use super::MAX_ROWS;

const ROW_BITS: u32 = MAX_ROWS.ilog2();
/// With fewer, a ceiling from the rough gradients would rule out too little.
const MIN_GRADIENT_BITS: u32 = 12;

#[inline(always)]
pub(super) fn row_of(entry: u32) -> usize {
    entry as usize % MAX_ROWS
}

/// How many bits the bins take.
#[derive(Clone, Copy)]
pub(super) struct Format {
    gradient_shift: u32,
    pub bin_mask: u32,
}

impl Format {
    pub fn new(highest_entry: u32) -> Self {
        // At least a byte, so that a table's gradients add up exactly in single precision.
        let bin_bits = (u32::BITS - (highest_entry >> ROW_BITS).leading_zeros()).max(8);
        Self { gradient_shift: ROW_BITS + bin_bits, bin_mask: ((1 << bin_bits) - 1) << ROW_BITS }
    }

    /// With no gradient, so that entries sort by bin.
    pub fn entry(bin: u16, row: usize) -> u32 {
        u32::from(bin) << ROW_BITS | row as u32
    }

    #[inline(always)]
    pub fn bin(self, entry: u32) -> u32 {
        (entry & self.bin_mask) >> ROW_BITS
    }

    /// The largest rough gradient, if there is room for a useful one.
    pub fn most_gradient(self) -> Option<i32> {
        (u32::BITS - self.gradient_shift >= MIN_GRADIENT_BITS).then_some(i32::MAX >> self.gradient_shift)
    }

    /// What to add to an entry.
    #[inline(always)]
    pub fn carrying(self, gradient: i32) -> u32 {
        (gradient as u32) << (self.gradient_shift % 32)
    }

    #[inline(always)]
    pub fn gradient(self, entry: u32) -> i32 {
        entry as i32 >> (self.gradient_shift % 32)
    }
}
