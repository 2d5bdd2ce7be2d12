//! A node's histogram, as it waits to be searched and to have a child's taken from it.

use super::cell::Cell;
use super::grow;
use crate::data::BinnedFeature;
use crate::device::cpu::Isa;
use crate::device::cpu::search::{LANES, Totals};
use crate::objective::fixed::Sums;

/// One section's running totals by bin: a plane of gradients, one of hessians and, if wide, one of row counts.
#[derive(Default)]
pub(in super::super) struct Histogram {
    /// The planes, and at least `LANES` more numbers.
    sums: Vec<i64>,
    bins: usize,
    /// With 1, the totals are narrow cells. A small node's fit those, and moving them is much of its cost.
    planes: usize,
}

impl Histogram {
    pub fn of(planes: &[i64], bins: usize) -> Self {
        Self { sums: [planes, &[0; LANES]].concat(), bins, planes: planes.len() / bins }
    }

    /// Returns the planes, with whatever they held.
    pub(super) fn reshape(&mut self, bins: usize, planes: usize) -> &mut [i64] {
        grow(&mut self.sums, planes * bins + LANES, 0);
        (self.bins, self.planes) = (bins, planes);
        self.planes_mut()
    }

    fn planes_mut(&mut self) -> &mut [i64] {
        &mut self.sums[..self.planes * self.bins]
    }

    pub fn plane(&self, plane: usize) -> &[i64] {
        &self.sums[plane * self.bins..][..self.bins]
    }

    /// Both have the same planes.
    pub fn add(&mut self, isa: Isa, other: &Self) {
        isa.run(
            #[inline(always)]
            || self.planes_mut().iter_mut().zip(&other.sums).for_each(|(sum, part)| *sum = sum.plus(*part)),
        );
    }

    /// `other` is packed if this is.
    pub fn subtract(&mut self, isa: Isa, other: &Self) {
        isa.run(
            #[inline(always)]
            || {
                if self.planes == other.planes {
                    return self
                        .planes_mut()
                        .iter_mut()
                        .zip(&other.sums)
                        .for_each(|(sum, part)| *sum = sum.minus(*part));
                }
                let (gradients, hessians) = self.sums.split_at_mut(self.bins);
                for ((gradient, hessian), cell) in gradients.iter_mut().zip(hessians).zip(&other.sums) {
                    (*gradient, *hessian) = (*gradient - cell.sums().gradient, *hessian - cell.sums().hessian);
                }
            },
        );
    }

    /// For a narrow node whose rows fit a cell.
    pub fn pack(&mut self, isa: Isa) {
        if std::mem::replace(&mut self.planes, 1) == 2 {
            let (cells, hessians) = self.sums.split_at_mut(self.bins);
            isa.run(
                #[inline(always)]
                || cells.iter_mut().zip(hessians).for_each(|(cell, hessian)| *cell = i64::new(*cell, *hessian)),
            );
        }
    }

    pub fn totals(&self) -> impl Totals {
        Reader { histogram: self, unpacked: Vec::new() }
    }
}

struct Reader<'a> {
    histogram: &'a Histogram,
    /// The planes of one feature of a packed histogram.
    unpacked: Vec<i64>,
}

impl Totals for Reader<'_> {
    #[inline(always)]
    fn whole(&self, first: &BinnedFeature) -> Sums {
        let (&Histogram { ref sums, bins, planes }, last) = (self.histogram, first.bins as usize - 1);
        let total = |plane: usize| if plane < planes { sums[plane * bins + last] } else { 0 };
        if planes == 1 { sums[last].sums() } else { Sums { gradient: total(0), hessian: total(1), rows: total(2) } }
    }

    #[inline(always)]
    fn running(&mut self, _: usize, feature: &BinnedFeature, bins: [u16; 2]) -> ([&[i64]; 3], [usize; 2]) {
        let (Histogram { sums, bins: plane_length, planes }, positions) = (self.histogram, bins.map(usize::from));
        if *planes > 1 {
            let from = |plane: usize| sums.get(plane * plane_length + feature.first_bin as usize..).unwrap_or_default();
            return ([from(0), from(1), from(2)], positions);
        }
        let room = feature.bins as usize + LANES;
        grow(&mut self.unpacked, 2 * room, 0);
        let (gradients, hessians) = self.unpacked.split_at_mut(room);
        for ((gradient, hessian), cell) in gradients.iter_mut().zip(&mut *hessians).zip(&sums[feature.bin_range()]) {
            Sums { gradient: *gradient, hessian: *hessian, .. } = cell.sums();
        }
        ([gradients, hessians, &[]], positions)
    }

    #[inline(always)]
    fn bin(&self, _: usize, position: usize) -> u32 {
        position as u32
    }
}
