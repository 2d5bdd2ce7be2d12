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
use crate::device::cpu::panel::Panel;
use crate::objective::fixed::{Magnitudes, Precision, Scales, quantise_narrow};

/// The last of a row's bytes.
pub(super) const STAMP_BYTES: usize = 4;
/// A smaller tree visits too few scattered rows to repay writing to them all.
const LEAST_LEAVES: usize = 64;
const BLOCK: usize = 256;

/// Which rounds stamp their rows.
#[derive(Default)]
pub(in super::super) struct Stamping {
    /// The scales of this round's stamps.
    begun: Option<Scales>,
    /// Scales at which a row did not fit its stamp, as it then seldom will later.
    unfit: Option<Scales>,
}

impl Stamping {
    /// Voids the last round's stamps, and returns the rows to stamp in this one, if any. Its tree's scales depend on all
    /// its derivatives, but are seldom other than the `last` tree's.
    pub fn begin<'a>(&mut self, problem: &Problem, panels: &'a mut [Panel], last: Option<Scales>) -> Option<Sheet<'a>> {
        let [panel @ Panel { bundles: None, .. }] = panels else { return None };
        panel.matrix.stamped = None;
        let pays = problem.target.outputs == 1 && problem.max_leaves >= LEAST_LEAVES;
        let scales = last.filter(|scales| pays && !scales.wide && last != self.unfit)?;
        Sheet::of(panel, problem.stores_hessians(), scales).inspect(|_| self.begun = Some(scales))
    }

    pub fn end(&mut self, panels: &mut [Panel], all_fit: bool, magnitudes: [Magnitudes; 2]) {
        let Some(scales) = self.begun.take() else { return };
        if all_fit {
            panels[0].matrix.stamped = Some(scales);
        } else if Scales::choose(magnitudes, 1, Precision::Narrow).is_ok_and(|[due, _]| due == scales) {
            self.unfit = Some(scales);
        }
    }
}

/// Rows that are to be stamped.
pub(in super::super) struct Sheet<'a> {
    rows: &'a mut [u8],
    stride: usize,
    stores_hessians: bool,
    scales: Scales,
}

impl<'a> Sheet<'a> {
    /// All the panel's rows, if they have the room.
    pub(super) fn of(
        Panel { dense, matrix, .. }: &'a mut Panel,
        stores_hessians: bool,
        scales: Scales,
    ) -> Option<Self> {
        let has_room = dense.narrow_bytes > 0 && dense.used_bytes + STAMP_BYTES <= dense.row_bytes;
        has_room.then(|| Self { rows: matrix.rows_mut(), stride: dense.row_bytes, stores_hessians, scales })
    }

    pub fn pieces(self, rows_each: usize) -> impl Iterator<Item = Self> {
        let Self { rows, stride, stores_hessians, scales } = self;
        rows.chunks_mut(rows_each * stride).map(move |rows| Self { rows, stride, stores_hessians, scales })
    }

    /// Takes the rows' own derivatives, and returns whether they all fit.
    pub fn stamp(self, isa: Isa, derivatives: &[f32]) -> bool {
        isa.run(
            #[inline(always)]
            || self.stamp_blocks(derivatives),
        )
    }

    #[inline(always)]
    fn stamp_blocks(self, derivatives: &[f32]) -> bool {
        let Self { rows, stride, stores_hessians, scales } = self;
        let (mut stamps, mut excess) = ([0; BLOCK], 0);
        let mut pack = |[gradient, hessian]: [i32; 2]| {
            let hessian = hessian.wrapping_sub(1) as u32;
            excess |= gradient.wrapping_add(1 << 15) as u32 | hessian;
            (gradient as u32) << 16 | hessian
        };
        let blocks = derivatives.chunks(BLOCK << usize::from(stores_hessians));
        for (rows, derivatives) in rows.chunks_mut(BLOCK * stride).zip(blocks) {
            if stores_hessians {
                for (stamp, &pair) in stamps.iter_mut().zip(derivatives.as_chunks().0) {
                    *stamp = pack(quantise_narrow(pair, scales));
                }
            } else {
                for (stamp, &gradient) in stamps.iter_mut().zip(derivatives) {
                    *stamp = pack([quantise_narrow([gradient, 0.0], scales)[0], 1]);
                }
            }
            for (row, stamp) in rows.chunks_exact_mut(stride).zip(&stamps) {
                row[stride - STAMP_BYTES..].copy_from_slice(&stamp.to_le_bytes());
            }
        }
        excess >> 16 == 0
    }
}

#[inline(always)]
pub(super) fn read_stamp<C: Cell>(stamp: [u8; STAMP_BYTES]) -> C {
    let stamp = i64::from(i32::from_le_bytes(stamp));
    C::new(stamp >> 16, (stamp & 0xFFFF) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Cuts, Survey};
    use crate::device::cpu::columns::Bins;
    use crate::device::cpu::finder::tests::problem;
    use crate::objective::Loss;

    /// Runs a round for each of the last tree's scales, whether its rows fit, and the exponent of its derivatives.
    fn stamped(features: usize, max_leaves: usize, rounds: &[(Option<Scales>, bool, u32)]) -> Vec<Option<Scales>> {
        let surveys = Vec::from_iter((0..features).map(|_| Survey { cuts: Cuts::Float(vec![0.0; 254]), varies: true }));
        let problem = Problem { max_leaves, ..problem(256, &surveys, Loss::Softmax) };
        let columns = Vec::from_iter((0..features).map(|_| Bins::Bytes((0..=255).collect())));
        let (mut panels, mut stamping) = (Panel::all(&problem.layout, &columns, 256), Stamping::default());
        let round = |&(last, all_fit, exponent)| {
            stamping.begin(&problem, &mut panels, last);
            stamping.end(&mut panels, all_fit, magnitudes(exponent));
            panels[0].matrix.stamped
        };
        rounds.iter().map(round).collect()
    }

    fn magnitudes(exponent: u32) -> [Magnitudes; 2] {
        [Magnitudes { exponent_sum: exponent.into(), nonzero: 1, max_exponent: exponent }; 2]
    }

    #[test]
    fn rounds_are_stamped_where_there_is_room_and_it_pays() {
        let scales = |exponent| Scales::choose(magnitudes(exponent), 1, Precision::Narrow).unwrap().map(Some);
        let ([small, wide], [large, _]) = (scales(120), scales(121));
        let rounds = [(None, true, 120), (small, true, 120), (wide, true, 120)];
        assert_eq!(stamped(12, LEAST_LEAVES, &rounds), [None, small, None]);
        assert_eq!(stamped(12, LEAST_LEAVES - 1, &rounds), [None; 3]);
        assert_eq!(stamped(13, LEAST_LEAVES, &rounds), [None; 3]);
        // Rows that outgrow their scales are no reason to give those up. Rows that do not fit the right ones are.
        let rounds =
            [(small, false, 121), (small, true, 120), (small, false, 120), (small, true, 121), (large, true, 121)];
        assert_eq!(stamped(12, LEAST_LEAVES, &rounds), [None, small, None, None, large]);
    }

    #[test]
    fn a_stamp_gives_its_sums_back_or_does_not_fit() {
        let scales = Scales { gradient: 1.0, hessian: 1.0, wide: false };
        for (isa, gradient) in
            Isa::available().into_iter().flat_map(|isa| [-32_768, -1, 0, 32_767, 32_768].map(|it| (isa, it)))
        {
            for hessian in [None, Some(0), Some(1), Some(65_536)] {
                let derivatives: Vec<_> = [gradient].into_iter().chain(hessian).map(|it| it as f32).collect();
                let mut row = [7; 16];
                let sheet = Sheet { rows: &mut row, stride: 16, stores_hessians: hessian.is_some(), scales };
                let fits = sheet.stamp(isa, &derivatives);
                assert_eq!((fits, &row[..12]), (gradient < 32_768 && hessian != Some(0), &[7; 12][..]));
                assert!(!fits || read_stamp::<i64>(row.as_chunks().0[3]) == i64::new(gradient, hessian.unwrap_or(1)));
            }
        }
    }
}
