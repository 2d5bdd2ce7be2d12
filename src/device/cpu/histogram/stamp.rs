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
use super::derivatives::Derivatives;
use super::selection::Section;
use crate::data::Layout;
use crate::device::Problem;
use crate::device::cpu::panel::Panel;
use crate::device::cpu::{Isa, TASK_ROWS};

/// The last of a row's bytes.
const STAMP_BYTES: usize = 4;

/// When a tree's rows would be stamped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in super::super) enum Stamping {
    /// As the root's histogram reads them, or between its passes if it reads columns.
    OnTheWay,
    /// Before the root's histogram.
    Apart,
}

impl Stamping {
    /// For a root that has every row. The matrix is away while it is stamped, so no other adds may need it.
    pub fn of_root(section: &Section) -> Self {
        match (&section.quartets[..], &section.picks, &section.scattered[..]) {
            ([], None, _) | ([], Some(_), [_, ..]) => Self::OnTheWay,
            _ => Self::Apart,
        }
    }

    /// As far as that does not depend on the tree's scales.
    pub fn pays(self, problem: &Problem, panels: &[Panel]) -> bool {
        let [Panel { dense, bundles: None, .. }] = panels else { return false };
        // A smaller tree visits too few scattered rows to repay writing to them all.
        let least_leaves = if self == Self::Apart { 64 } else { 24 };
        has_room(dense) && problem.target.outputs == 1 && problem.max_leaves >= least_leaves
    }
}

pub(super) fn has_room(layout: &Layout) -> bool {
    layout.narrow_bytes > 0 && layout.used_bytes + STAMP_BYTES <= layout.row_bytes
}

/// A table's rows, to be stamped a tile at a time by any thread.
pub(in super::super) struct Sheets<'a> {
    tiles: Vec<Mutex<&'a mut [u8]>>,
    stride: usize,
    unstamped_tiles: AtomicUsize,
}

/// A tile's rows, and the stamps that they must be given.
pub(super) struct Sheet<'a> {
    pub rows: &'a mut [u8],
    pub stamps: &'a [u32; TILE],
    stride: usize,
}

impl Sheet<'_> {
    #[inline(always)]
    pub fn stamp(self) {
        self.rows.chunks_exact_mut(self.stride).zip(self.stamps).for_each(|(row, &stamp)| write_stamp(row, stamp));
    }
}

impl<'a> Sheets<'a> {
    pub fn new(rows: &'a mut [u8], stride: usize) -> Self {
        let tiles = Vec::from_iter(rows.chunks_mut(TILE * stride).map(Mutex::new));
        Self { unstamped_tiles: tiles.len().into(), tiles, stride }
    }

    /// Has `stamp` stamp the tile that starts at `first_row`, whose rows have these narrow `cells`.
    #[inline(always)]
    pub(super) fn lend<C: Cell>(&self, first_row: usize, cells: &[C], stamp: impl FnOnce(Sheet)) {
        let (mut stamps, mut excess) = ([0; TILE], 0);
        for (stamp, cell) in stamps.iter_mut().zip(cells) {
            let (gradient, hessian) = (cell.sums().gradient as u32, (cell.sums().hessian as u32).wrapping_sub(1));
            excess |= gradient.wrapping_add(1 << 15) | hessian;
            *stamp = gradient << 16 | hessian;
        }
        stamp(Sheet { rows: &mut self.tiles[first_row / TILE].lock(), stamps: &stamps, stride: self.stride });
        if excess >> 16 == 0 {
            self.unstamped_tiles.fetch_sub(1, Relaxed);
        }
    }

    pub fn stamp_all(&self, isa: Isa, derivatives: Derivatives) {
        let rows = derivatives.values.len() / derivatives.floats();
        (0..self.tiles.len()).into_par_iter().with_min_len(TASK_ROWS / TILE).for_each(|tile| {
            isa.run(
                #[inline(always)]
                || {
                    let cells = &mut [0_i64; TILE][..TILE.min(rows - tile * TILE)];
                    derivatives.read(tile * TILE, cells);
                    self.lend(tile * TILE, cells, |sheet| sheet.stamp());
                },
            );
        });
    }

    /// Whether every row has been stamped, and fitted.
    pub fn are_whole(self) -> bool {
        self.unstamped_tiles.into_inner() == 0
    }
}

#[inline(always)]
pub(super) fn write_stamp(row: &mut [u8], stamp: u32) {
    *row.last_chunk_mut().expect("the row has room for a stamp") = stamp.to_le_bytes();
}

#[inline(always)]
pub(super) fn read_stamp<C: Cell>(row: &[u8]) -> C {
    let stamp = i64::from(i32::from_le_bytes(*row.last_chunk().expect("the row has room for a stamp")));
    C::new(stamp >> 16, (stamp & 0xFFFF) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Cuts, Survey};
    use crate::device::cpu::columns::Bins;
    use crate::device::cpu::finder::tests::problem;
    use crate::objective::Loss;
    use crate::objective::fixed::Scales;

    #[test]
    fn rows_are_stamped_where_there_is_room_and_it_pays() {
        let pays = |stamping: Stamping, features: usize, max_leaves: usize| {
            let survey = |_| Survey { cuts: Cuts::Float(vec![0.0; 254]), varies: true };
            let problem =
                Problem { max_leaves, ..problem(256, &Vec::from_iter((0..features).map(survey)), Loss::Softmax) };
            let columns = Vec::from_iter((0..features).map(|_| Bins::Bytes((0..=255).collect())));
            stamping.pays(&problem, &Panel::all(&problem.layout, &columns, 256))
        };
        for (stamping, leaves) in [(Stamping::OnTheWay, 24), (Stamping::Apart, 64)] {
            let found = [(12, leaves), (12, leaves - 1), (13, leaves)].map(|(a, b)| pays(stamping, a, b));
            assert_eq!(found, [true, false, false], "{stamping:?}");
        }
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
                let sheets = Sheets::new(&mut row, 16);
                sheets.stamp_all(isa, Derivatives { values: &derivatives, has_hessians: hessian.is_some(), scales });
                let fits = sheets.are_whole();
                assert_eq!((fits, &row[..12]), (gradient < 32_768 && hessian != Some(0), &[7; 12][..]));
                assert!(!fits || read_stamp::<i64>(&row) == i64::new(gradient, hessian.unwrap_or(1)));
            }
        }
    }
}
