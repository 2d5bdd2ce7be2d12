//! Closing up the bytes of a row that a tree uses, so that the passes add no others.

use super::bytes::{STRIP, STRIPS};
use crate::device::cpu::Isa;
use crate::device::cpu::isa::Level;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::x86;

/// A shuffle makes a zero of this.
const NONE: u8 = 0x80;

pub(super) struct Picks {
    /// Padded to a multiple of four, with bytes that come out as zero.
    pub features: usize,
    /// For each byte of each strip, its offset in the row.
    offsets: [[u8; STRIP]; STRIPS],
    /// For each strip, and each strip's worth of the row, the offsets that fall in that part.
    #[cfg(target_arch = "x86_64")]
    shuffles: [[[u8; STRIP]; STRIPS]; STRIPS],
}

impl Picks {
    /// Of a row with `among` one-byte features. `None` unless the adds saved would repay the picking.
    pub fn new(isa: Isa, picked: &[u8], among: usize) -> Option<Self> {
        let features = picked.len().next_multiple_of(4);
        let least_saving = if isa.level() == Level::Portable { among * 2 / 3 } else { 8 };
        // Shorter rows would not repay a copy.
        if among <= 8 || among - features < least_saving {
            return None;
        }
        let mut offsets = [[NONE; STRIP]; STRIPS];
        offsets.as_flattened_mut()[..picked.len()].copy_from_slice(picked);
        #[cfg(target_arch = "x86_64")]
        let within = |part: usize, at: u8| if usize::from(at) / STRIP == part { at % STRIP as u8 } else { NONE };
        Some(Self {
            features,
            offsets,
            #[cfg(target_arch = "x86_64")]
            shuffles: offsets.map(|strip| std::array::from_fn(|part| strip.map(|at| within(part, at)))),
        })
    }

    /// One strip's worth of the picked bytes.
    #[inline(always)]
    pub fn strip(&self, isa: Isa, row: &[u8], strip: usize) -> [u8; STRIP] {
        match isa.level() {
            // SAFETY: the `Isa` proves that the CPU has AVX2.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { x86::pick_bytes_avx2(row.as_chunks().0, &self.shuffles[strip]) },
            Level::Portable => self.offsets[strip].map(|at| row.get(usize::from(at)).copied().unwrap_or(0)),
        }
    }
}
