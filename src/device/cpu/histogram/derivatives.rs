//! A tree's derivatives, quantised a tile at a time.

use std::ops::Range;

use super::cell::Cell;
use crate::objective::fixed::{Scales, quantise};

#[derive(Clone, Copy)]
pub(in super::super) struct Derivatives<'a> {
    pub values: &'a [f32],
    /// If not, every hessian is 1.
    pub has_hessians: bool,
    pub scales: Scales,
}

impl<'a> Derivatives<'a> {
    /// How many values a row has.
    #[inline(always)]
    pub(super) fn floats(self) -> usize {
        1 + usize::from(self.has_hessians)
    }

    /// The values from `row` on, if the table has it.
    #[inline(always)]
    pub(super) fn starting_at(self, row: usize) -> &'a [f32] {
        self.values.get(row * self.floats()..).unwrap_or_default()
    }

    /// Fills `tile` with the cells of the rows from `first_row` on.
    #[inline(always)]
    pub(super) fn read<C: Cell>(self, first_row: usize, tile: &mut [C]) {
        if self.has_hessians {
            return C::quantise(tile, self.starting_at(first_row).as_chunks().0, self.scales);
        }
        for (cell, &gradient) in tile.iter_mut().zip(self.starting_at(first_row)) {
            *cell = C::new(quantise(gradient.into(), self.scales.gradient), 1);
        }
    }

    /// Fills `tile` with the cells of as many `rows`.
    #[inline(always)]
    pub(super) fn gather<C: Cell>(self, rows: &[u32], tile: &mut [C]) {
        if let Some(span) = consecutive(rows) {
            return self.read(span.start, tile);
        }
        if !self.has_hessians {
            for (cell, &row) in tile.iter_mut().zip(rows) {
                *cell = C::new(quantise(self.values[row as usize].into(), self.scales.gradient), 1);
            }
            return;
        }
        // Loads first and arithmetic second: the one loop keeps many cache misses in flight, and the other vectorises.
        let (pairs, mut gathered) = (self.values.as_chunks::<2>().0, [[0.0; 2]; 256]);
        for (tile, rows) in tile.chunks_mut(256).zip(rows.chunks(256)) {
            gathered.iter_mut().zip(rows).for_each(|(pair, &row)| *pair = pairs[row as usize]);
            C::quantise(tile, &gathered, self.scales);
        }
    }
}

/// The rows as a range, if they follow each other, as a root's do. They ascend, so the first and the last show it.
#[inline(always)]
pub(super) fn consecutive(rows: &[u32]) -> Option<Range<usize>> {
    Some(*rows.first()? as usize..*rows.last()? as usize + 1).filter(|span| span.len() == rows.len())
}
