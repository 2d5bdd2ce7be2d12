//! One bit for each row of a block. These plain loops compile to whole vectors on every instruction set.

use std::ops::{BitAnd, BitOr, BitXor};

pub(super) const BLOCK: usize = 512;

/// Row `r` is bit `r / 64` of byte `r % 64`, an order that makes `transpose` cheap.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Mask([u64; 8]);

/// Either a byte for each row, or a mask for each bit of those bytes.
pub(super) type Octet = [Mask; 8];

macro_rules! bitwise {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Mask {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, $trait::$method)
            }
        }
    )*};
}
bitwise!(BitAnd bitand, BitOr bitor, BitXor bitxor);

impl Mask {
    pub const NONE: Self = Self([0; 8]);
    pub const ALL: Self = Self([u64::MAX; 8]);

    #[inline(always)]
    fn zip(mut self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        for lane in 0..8 {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
        self
    }
}

#[inline(always)]
pub(super) fn bytes(octet: &Octet) -> &[u8; BLOCK] {
    bytemuck::cast_ref(octet)
}

/// Turns each form of an octet into the other.
#[inline(always)]
pub(super) fn transpose(octet: &mut Octet) {
    swap_bits::<1>(octet, 0x5555_5555_5555_5555, [0, 2, 4, 6]);
    swap_bits::<2>(octet, 0x3333_3333_3333_3333, [0, 1, 4, 5]);
    swap_bits::<4>(octet, 0x0F0F_0F0F_0F0F_0F0F, [0, 1, 2, 3]);
}

#[inline(always)]
fn swap_bits<const DISTANCE: usize>(octet: &mut Octet, low_bits: u64, firsts: [usize; 4]) {
    for first in firsts {
        let differences = octet[first].zip(octet[first + DISTANCE], |a, b| (a >> DISTANCE ^ b) & low_bits);
        octet[first] = octet[first].zip(differences, |a, differences| a ^ differences << DISTANCE);
        octet[first + DISTANCE] = octet[first + DISTANCE] ^ differences;
    }
}

/// Fills `masks[n]` with the rows whose four `bits` make at least `n`. The last, `masks[16]`, stays empty.
#[inline(always)]
pub(super) fn at_least(bits: &[Mask; 4], masks: &mut [Mask; 17]) {
    masks[0] = Mask::ALL;
    for (place, &bit) in bits.iter().enumerate() {
        for lower in 0..1 << place {
            masks[lower + (1 << place)] = masks[lower] & bit;
            masks[lower] = masks[lower] | bit;
        }
    }
}
