//! A row's narrow derivatives, stamped into the padding after its bins, so that a histogram fetches one cache line for
//! the row and not two.
//!
//! ```text
//!   31         16 15           0
//!  [ gradient    | hessian - 1  ]   which leaves out a gradient of 32,768 and a hessian of 0
//! ```

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::TILE;
use super::cell::Cell;
use crate::data::Layout;
use crate::device::Problem;
use crate::device::cpu::panel::Panel;
use crate::device::cpu::{Isa, TASK_ROWS};
use crate::objective::fixed::{Scales, quantise_narrow};

/// The last of a row's bytes.
pub(super) const STAMP_BYTES: usize = 4;
/// A smaller tree visits too few scattered rows to repay writing to them all.
const LEAST_LEAVES: usize = 64;
const BLOCK: usize = 256;

/// Whether trees have their rows stamped, as far as that does not depend on their scales.
pub(in super::super) fn stamps_pay(problem: &Problem, panels: &[Panel]) -> bool {
    let [Panel { dense, bundles: None, .. }] = panels else { return false };
    has_room(dense) && problem.target.outputs == 1 && problem.max_leaves >= LEAST_LEAVES
}

pub(super) fn has_room(layout: &Layout) -> bool {
    layout.narrow_bytes > 0 && layout.used_bytes + STAMP_BYTES <= layout.row_bytes
}

/// A table's rows, to be stamped a tile at a time by any thread.
pub(in super::super) struct Sheets<'a> {
    tiles: Vec<Mutex<Sheet<'a>>>,
    unstamped_tiles: AtomicUsize,
}

impl<'a> Sheets<'a> {
    pub fn new(rows: &'a mut [u8], stride: usize, stores_hessians: bool, scales: Scales) -> Self {
        let tile = |rows| Mutex::new(Sheet { rows, stride, stores_hessians, scales });
        let tiles = Vec::from_iter(rows.chunks_mut(TILE * stride).map(tile));
        Self { unstamped_tiles: tiles.len().into(), tiles }
    }

    /// Stamps a tile, from the whole table's derivatives. `meanwhile` runs first, and gets its bytes to prefetch.
    pub(super) fn stamp_tile(&self, isa: Isa, tile: usize, derivatives: &[f32], meanwhile: impl FnOnce(&[u8])) {
        let mut sheet = self.tiles[tile].lock();
        meanwhile(sheet.rows);
        let floats = 1 + usize::from(sheet.stores_hessians);
        let own = &derivatives[tile * TILE * floats..][..sheet.rows.len() / sheet.stride * floats];
        if sheet.stamp(isa, own) {
            self.unstamped_tiles.fetch_sub(1, Relaxed);
        }
    }

    pub fn stamp_all(&self, isa: Isa, derivatives: &[f32]) {
        let tiles = (0..self.tiles.len()).into_par_iter().with_min_len(TASK_ROWS / TILE);
        tiles.for_each(|tile| self.stamp_tile(isa, tile, derivatives, |_| ()));
    }

    /// Whether every row has been stamped, and fitted.
    pub fn are_whole(self) -> bool {
        self.unstamped_tiles.into_inner() == 0
    }
}

struct Sheet<'a> {
    rows: &'a mut [u8],
    stride: usize,
    stores_hessians: bool,
    scales: Scales,
}

impl Sheet<'_> {
    /// Takes the rows' own derivatives, and returns whether they all fit.
    fn stamp(&mut self, isa: Isa, derivatives: &[f32]) -> bool {
        isa.run(
            #[inline(always)]
            || self.stamp_blocks(derivatives),
        )
    }

    #[inline(always)]
    fn stamp_blocks(&mut self, derivatives: &[f32]) -> bool {
        let Self { ref mut rows, stride, stores_hessians, scales } = *self;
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

    #[test]
    fn rows_are_stamped_where_there_is_room_and_it_pays() {
        let pays = |features: usize, max_leaves: usize| {
            let survey = |_| Survey { cuts: Cuts::Float(vec![0.0; 254]), varies: true };
            let problem =
                Problem { max_leaves, ..problem(256, &Vec::from_iter((0..features).map(survey)), Loss::Softmax) };
            let columns = Vec::from_iter((0..features).map(|_| Bins::Bytes((0..=255).collect())));
            stamps_pay(&problem, &Panel::all(&problem.layout, &columns, 256))
        };
        assert_eq!([pays(12, LEAST_LEAVES), pays(12, LEAST_LEAVES - 1), pays(13, LEAST_LEAVES)], [true, false, false]);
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
                let sheets = Sheets::new(&mut row, 16, hessian.is_some(), scales);
                sheets.stamp_all(isa, &derivatives);
                let fits = sheets.are_whole();
                assert_eq!((fits, &row[..12]), (gradient < 32_768 && hessian != Some(0), &[7; 12][..]));
                assert!(!fits || read_stamp::<i64>(row.as_chunks().0[3]) == i64::new(gradient, hessian.unwrap_or(1)));
            }
        }
    }
}
