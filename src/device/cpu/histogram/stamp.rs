//! A row's narrow derivatives, stamped into the padding after its bins, so that a histogram fetches one cache line for
//! the row and not two.
//!
//! ```text
//!   31         16 15           0
//!  [ gradient    | hessian - 1  ]   which leaves out a gradient of 32,768 and a hessian of 0
//! ```

use super::cell::Cell;
use crate::device::Problem;
use crate::device::cpu::Isa;
use crate::device::cpu::panel::{Matrix, Panel};
use crate::objective::fixed::{Magnitudes, Precision, Scales, quantise_narrow};

/// The last of a row's bytes.
pub(super) const STAMP_BYTES: usize = 4;
/// A smaller tree visits too few scattered rows to repay writing to them all.
const LEAST_LEAVES: usize = 64;
const BLOCK: usize = 256;

/// Which rounds stamp their rows.
#[derive(Default)]
pub(in super::super) struct Stamping {
    /// Scales at which a row did not fit its stamp, as it then seldom will later.
    unfit: Option<Scales>,
}

impl Stamping {
    /// Voids the last round's stamps, and says where and at which scales to make this one's. Its tree's scales depend
    /// on all its derivatives, but are seldom other than the `last` tree's.
    pub fn begin<'a>(
        &self,
        problem: &Problem,
        panels: &'a mut [Panel],
        last: Option<Scales>,
    ) -> Option<(&'a mut Matrix, Scales)> {
        let [Panel { dense, matrix, bundles: None, .. }] = panels else { return None };
        matrix.stamped = None;
        let has_room = dense.narrow_bytes > 0 && dense.used_bytes + STAMP_BYTES <= dense.row_bytes;
        let pays = has_room && problem.target.outputs == 1 && problem.max_leaves >= LEAST_LEAVES;
        last.filter(|scales| pays && !scales.wide && last != self.unfit).map(|scales| (matrix, scales))
    }

    pub fn end(&mut self, (matrix, scales): (&mut Matrix, Scales), all_fit: bool, magnitudes: [Magnitudes; 2]) {
        if all_fit {
            matrix.stamped = Some(scales);
        } else if Scales::choose(magnitudes, 1, Precision::Narrow).is_ok_and(|[due, _]| due == scales) {
            self.unfit = Some(scales);
        }
    }
}

/// `derivatives` has one or two for each of the rows. Returns whether they all fit.
pub(in super::super) fn stamp(isa: Isa, rows: &mut [u8], stride: usize, derivatives: &[f32], scales: Scales) -> bool {
    isa.run(
        #[inline(always)]
        || stamp_blocks(rows, stride, derivatives, scales),
    )
}

#[inline(always)]
fn stamp_blocks(rows: &mut [u8], stride: usize, derivatives: &[f32], scales: Scales) -> bool {
    let floats = derivatives.len() * stride / rows.len();
    let (mut stamps, mut excess) = ([0; BLOCK], 0);
    let mut pack = |[gradient, hessian]: [i32; 2]| {
        let hessian = hessian.wrapping_sub(1) as u32;
        excess |= gradient.wrapping_add(1 << 15) as u32 | hessian;
        (gradient as u32) << 16 | hessian
    };
    for (rows, derivatives) in rows.chunks_mut(BLOCK * stride).zip(derivatives.chunks(BLOCK * floats)) {
        if floats == 1 {
            for (stamp, &gradient) in stamps.iter_mut().zip(derivatives) {
                *stamp = pack([quantise_narrow([gradient, 0.0], scales)[0], 1]);
            }
        } else {
            for (stamp, &pair) in stamps.iter_mut().zip(derivatives.as_chunks().0) {
                *stamp = pack(quantise_narrow(pair, scales));
            }
        }
        for (row, stamp) in rows.chunks_exact_mut(stride).zip(&stamps) {
            row[stride - STAMP_BYTES..].copy_from_slice(&stamp.to_le_bytes());
        }
    }
    excess >> 16 == 0
}

#[inline(always)]
pub(super) fn read_stamp<C: Cell>(stamp: [u8; STAMP_BYTES]) -> C {
    let stamp = i64::from(i32::from_le_bytes(stamp));
    C::new(stamp >> 16, (stamp & 0xFFFF) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_gives_its_sums_back_or_does_not_fit() {
        let scales = Scales { gradient: 1.0, hessian: 1.0, wide: false };
        for (isa, gradient) in
            Isa::available().into_iter().flat_map(|isa| [-32_768, -1, 0, 32_767, 32_768].map(|it| (isa, it)))
        {
            for hessian in [None, Some(0), Some(1), Some(65_536)] {
                let derivatives: Vec<_> = [gradient].into_iter().chain(hessian).map(|it| it as f32).collect();
                let mut row = [7; 16];
                let fits = stamp(isa, &mut row, 16, &derivatives, scales);
                assert_eq!((fits, &row[..12]), (gradient < 32_768 && hessian != Some(0), &[7; 12][..]));
                assert!(!fits || read_stamp::<i64>(row.as_chunks().0[3]) == i64::new(gradient, hessian.unwrap_or(1)));
            }
        }
    }
}
