//! Exact running totals along a node's sorted rows.

use std::ops::Range;

use super::entry::{Format, row_of};
use super::{BySorting, MAX_ROWS};
use crate::data::BinnedFeature;
use crate::device::cpu::search::{LANES, Totals};
use crate::objective::fixed::Sums;

/// Running totals of gradients, hessians and rows.
pub(super) type Planes = [[i64; MAX_ROWS + 1 + LANES]; 3];
type Cells = [[i64; 2]; MAX_ROWS];

pub(super) struct Node<'a> {
    pub table: &'a mut BySorting,
    pub run: Range<usize>,
    pub sums: Sums,
}

#[inline(never)]
fn sum(entries: &[u32], cells: &Cells) -> Sums {
    let cells = entries.iter().map(|&entry| cells[row_of(entry)]);
    let [gradient, hessian] = cells.fold([0; 2], |sums, cell| [sums[0] + cell[0], sums[1] + cell[1]]);
    Sums { gradient, hessian, rows: entries.len() as i64 }
}

#[inline(always)]
fn write(planes: &mut Planes, position: usize, sums: Sums) {
    (planes[0][position], planes[1][position], planes[2][position]) = (sums.gradient, sums.hessian, sums.rows);
}

/// Goes on from the totals at a position. `advance` gives the next position, from the last, an entry's bin and the bin
/// before it. Returns the last. It stands alone so that it has the registers to itself.
#[inline(never)]
fn add_up(
    (entries, format): (&[u32], Format),
    cells: &Cells,
    planes: &mut Planes,
    (mut position, mut sums): (usize, Sums),
    advance: impl Fn(usize, u32, u32) -> usize,
) -> usize {
    let mut before = 0;
    write(planes, position, sums);
    for &entry in entries {
        let [gradient, hessian] = cells[row_of(entry)];
        sums = sums + Sums { gradient, hessian, rows: 1 };
        (position, before) = (advance(position, format.bin(entry), before), format.bin(entry));
        write(planes, position, sums);
    }
    position
}

impl Totals for Node<'_> {
    fn whole(&self, _: &BinnedFeature) -> Sums {
        self.sums
    }

    fn running(&mut self, index: usize, feature: &BinnedFeature, bins: [u16; 2]) -> ([&[i64]; 3], [usize; 2]) {
        let start = self.table.start(&self.run, index);
        let BySorting { format, ref entries, ref cells, ref mut planes, ref screen, .. } = *self.table;
        let entries = &entries[start..][..self.run.len()];
        if feature.categorical != 0 {
            planes.iter_mut().for_each(|plane| plane[..feature.bins as usize].fill(0));
            add_up((entries, format), cells, planes, (0, Sums::default()), |_, bin, _| bin as usize);
            for bin in 1..feature.bins as usize {
                if planes[2][bin] == 0 {
                    planes.iter_mut().for_each(|plane| plane[bin] = plane[bin - 1]);
                }
            }
            return (planes.each_ref().map(|plane| plane.as_slice()), bins.map(usize::from));
        }
        let end_of = |bin: u16| match u32::from(bin) {
            bin if bin < format.bin(entries[0]) => 0,
            bin if bin + 1 == feature.bins => entries.len(),
            bin => entries.partition_point(|&entry| format.bin(entry) <= bin),
        };
        // All the bins up to the first threshold, but for the missing one, share a position.
        let (missing, skipped, end) = (end_of(0), end_of(bins[0]), end_of(bins[1]));
        write(planes, 0, sum(&entries[..missing], cells));
        let so_far = match entries.split_at(skipped) {
            (before, after) if before.len() <= after.len() => sum(before, cells),
            (_, after) => self.sums - sum(after, cells),
        };
        let (first, advance) =
            (usize::from(skipped > missing), |position, bin, before| position + usize::from(bin != before));
        let last = add_up((&entries[skipped..end], format), cells, planes, (first, so_far), advance);
        // In a small node, most thresholds would leave one side too few rows, wherever the missing values go.
        let (counts, least) = (&planes[2][..=last], screen.least_rows as i64);
        let most = (entries.len() + missing) as i64 - least;
        let first = first.max(counts.partition_point(|&rows| rows < least));
        let last = counts.partition_point(|&rows| rows <= most).saturating_sub(1);
        (planes.each_ref().map(|plane| plane.as_slice()), [first, last])
    }

    fn bin(&self, index: usize, position: usize) -> u32 {
        let BySorting { format, entries, planes, .. } = &*self.table;
        let end = self.table.start(&self.run, index) + planes[2][position] as usize;
        if position == 0 { 0 } else { format.bin(entries[end - 1]) }
    }
}
