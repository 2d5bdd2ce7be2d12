//! The scratch cells that rows are added into. A narrow one packs both sums into one integer, so a row costs one add a
//! feature:
//!
//! ```text
//!   63            32 31             0
//!  [ gradient sum   | hessian sum    ]   flushed within 65,535 rows, before either half can overflow
//! ```

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use crate::device::cpu::Isa;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::{isa::Level, x86};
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
    /// Empties a feature's cells into its running totals, which it adds to or overwrites. Unused planes are empty.
    fn drain<const ADD: bool>(isa: Isa, cells: &mut [Self], planes: [&mut [i64]; 3]);
}

#[inline(always)]
fn put<const ADD: bool>(sum: &mut i64, part: i64) {
    *sum = if ADD { sum.wrapping_add(part) } else { part };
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
        for (halves, &pair) in cast_slice_mut::<_, [i32; 2]>(cells).iter_mut().zip(pairs) {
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

    #[inline(always)]
    fn drain<const ADD: bool>(_: Isa, cells: &mut [Self], [gradients, hessians, _]: [&mut [i64]; 3]) {
        let mut running = 0;
        // With one plane, the totals stay packed.
        if hessians.is_empty() {
            for (sum, cell) in gradients.iter_mut().zip(&*cells) {
                running = running.plus(*cell);
                put::<ADD>(sum, running);
            }
            return cells.fill(0);
        }
        for cell in cells.iter_mut() {
            running = running.plus(*cell);
            *cell = running;
        }
        for ((gradient, hessian), cell) in gradients.iter_mut().zip(hessians).zip(cells) {
            let sums = std::mem::take(cell).sums();
            put::<ADD>(gradient, sums.gradient);
            put::<ADD>(hessian, sums.hessian);
        }
    }
}

/// Padded to the size of a vector, so that it too takes one add.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(32))]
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

    #[inline(always)]
    fn drain<const ADD: bool>(isa: Isa, cells: &mut [Self], mut planes: [&mut [i64]; 3]) {
        let (mut running, done) = match isa.level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 if !ADD => {
                let fours = cast_slice_mut(cells).as_chunks_mut().0;
                // SAFETY: the `Isa` proves that the CPU has AVX2.
                let last = unsafe { x86::drain_wide_avx2(fours, planes.each_mut().map(|it| it.as_chunks_mut().0)) };
                (Self(last), 4 * fours.len())
            }
            _ => (Self::default(), 0),
        };
        for (bin, cell) in cells.iter_mut().enumerate().skip(done) {
            running = running.plus(std::mem::take(cell));
            planes.iter_mut().zip(running.0).for_each(|(plane, part)| put::<ADD>(&mut plane[bin], part));
        }
    }
}
