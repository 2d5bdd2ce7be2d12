//! The scratch cells that rows are added into. A narrow one packs both sums into one integer, so a row costs one add a
//! feature:
//!
//! ```text
//!   63            32 31             0
//!  [ gradient sum   | hessian sum    ]   flushed within 65,535 rows, before either half can overflow
//! ```

use crate::objective::fixed::{NARROW_ROWS, Scales, Sums, quantise, quantise_hessian, quantise_narrow};

/// Any byte indexes these. The padding keeps features with few bins from crowding into a few cache sets.
pub(in super::super) type ByteCells<C> = [C; 256 + 8];

pub(in super::super) trait Cell: Copy + Default {
    const PLANES: usize;
    const MAX_ROWS: usize;
    fn new(gradient: i64, hessian: i64) -> Self;
    /// Makes each cell from a gradient and a hessian.
    fn quantise(cells: &mut [Self], pairs: &[[f32; 2]], scales: Scales);
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn sums(self) -> Sums;

    /// As a narrow cell, which the sums must fit.
    #[inline(always)]
    fn narrow(self) -> i64 {
        i64::new(self.sums().gradient, self.sums().hessian)
    }
}

impl Cell for i64 {
    const PLANES: usize = 2;
    const MAX_ROWS: usize = NARROW_ROWS;

    #[inline(always)]
    fn new(gradient: i64, hessian: i64) -> Self {
        gradient << 32 | hessian
    }

    #[inline(always)]
    fn quantise(cells: &mut [Self], pairs: &[[f32; 2]], scales: Scales) {
        // Written by halves, so that a vector has twice the lanes.
        for (halves, &pair) in bytemuck::cast_slice_mut::<_, [i32; 2]>(cells).iter_mut().zip(pairs) {
            let [gradient, hessian] = quantise_narrow(pair, scales);
            *halves = if cfg!(target_endian = "little") { [hessian, gradient] } else { [gradient, hessian] };
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }

    #[inline(always)]
    fn sums(self) -> Sums {
        Sums { gradient: self >> 32, hessian: self & 0xFFFF_FFFF, rows: 0 }
    }
}

/// Padded to the size of a vector, so that it too takes one add.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct WideCell([i64; 4]);

impl Cell for WideCell {
    const PLANES: usize = 3;
    const MAX_ROWS: usize = usize::MAX;

    #[inline(always)]
    fn new(gradient: i64, hessian: i64) -> Self {
        Self([gradient, hessian, 1, 0])
    }

    #[inline(always)]
    fn quantise(cells: &mut [Self], pairs: &[[f32; 2]], scales: Scales) {
        for (cell, &[gradient, hessian]) in cells.iter_mut().zip(pairs) {
            *cell = Self::new(quantise(gradient.into(), scales.gradient), quantise_hessian(hessian, scales.hessian));
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].wrapping_add(other.0[lane])))
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].wrapping_sub(other.0[lane])))
    }

    #[inline(always)]
    fn sums(self) -> Sums {
        Sums { gradient: self.0[0], hessian: self.0[1], rows: self.0[2] }
    }
}
