//! The CPU's share in a tree whose rows several processes hold: its own sums, and the search of everyone's.

use std::ops::Range;

use rayon::prelude::*;

use super::Isa;
use super::builder::Builder;
use super::histogram::Histogram;
use super::rows::Rows;
use super::search::{Place, Searcher};
use super::tree::CpuTree;
use crate::device::{Expansion, Part, Permit, Problem, Shape, Split, TreeSetup, TreeTrainer};
use crate::error::Result;
use crate::objective::fixed::Sums;
use crate::team::DIGITS;

pub(super) struct CpuPart<'a> {
    pub tree: CpuTree<'a>,
    pub builder: Builder,
    /// The two sides of each node that `totals` is next asked about.
    pub latest: Vec<[Range<usize>; 2]>,
}

impl Part for CpuPart<'_> {
    fn select_rows(&mut self, tree: &TreeSetup) -> Result<usize> {
        self.tree.stamp_rows(tree);
        let rows = self.tree.select_rows(tree);
        self.latest = vec![[0..rows, 0..0]];
        Ok(rows)
    }

    fn partition(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<usize>> {
        let (growing, plot) = (self.tree.data.growing(tree, None, self.tree.threads), &mut *self.tree.plot);
        let mut lefts = Vec::new();
        self.latest.clear();
        for Expansion { rows, split, search, .. } in leaves {
            let count =
                growing.splitter().partition(split, &mut plot.order[rows.clone()], &mut plot.spare_order[rows.clone()]);
            self.latest.extend(search.as_ref().map(|_| [rows.start..rows.start + count, rows.start + count..rows.end]));
            lefts.push(count);
        }
        Ok(lefts)
    }

    fn totals(&mut self, tree: &TreeSetup, sides: &[usize]) -> Result<Vec<i64>> {
        let (growing, order) = (self.tree.data.growing(tree, None, self.tree.threads), &self.tree.plot.order);
        let builder = &self.builder;
        let of_node = |(node, &side): (&[Range<usize>; 2], &usize)| {
            let of_section = |section| {
                let mut histogram = Histogram::default();
                builder.build(growing, section, Rows::Listed(&order[node[side].clone()]), None, &mut histogram);
                histogram
            };
            growing.sections().par_iter().map(of_section).collect::<Vec<_>>()
        };
        let nodes: Vec<_> = self.latest.par_iter().zip(sides).map(of_node).collect();
        let planes = nodes.iter().flat_map(|parts| {
            (0..tree.scales.planes()).flat_map(move |plane| parts.iter().map(move |histogram| histogram.plane(plane)))
        });
        Ok(planes.collect::<Vec<_>>().concat())
    }

    fn own_leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        self.tree.leaf_sums(tree, shape)
    }

    fn digit_sums(&mut self, tree: &TreeSetup, shape: &Shape, found: &[u64], shift: u32) -> Result<Vec<i64>> {
        let (residuals, order) = (self.tree.residuals(tree), &self.tree.plot.order);
        let of_run = |(leaf, run): &(usize, Range<usize>)| {
            let mut sums = [[0; DIGITS]; 2];
            for (key, weight) in order[run.clone()].chunks(1_024).flat_map(|rows| residuals.of(rows)) {
                let key = u64::from(key as u32 ^ 1 << 31);
                for (sums, found) in sums.iter_mut().zip(&found[2 * leaf..]) {
                    if (key ^ found) >> shift < DIGITS as u64 {
                        sums[(key >> shift) as usize % DIGITS] += weight;
                    }
                }
            }
            sums
        };
        let mut totals = vec![0; found.len() * DIGITS];
        for ((leaf, _), sums) in shape.runs.iter().zip(shape.runs.par_iter().map(of_run).collect::<Vec<_>>()) {
            totals[2 * leaf * DIGITS..].iter_mut().zip(sums.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
        Ok(totals)
    }

    fn add_own_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()> {
        self.tree.add_leaf_values(output, shape, values)
    }
}

/// A node's running totals over all features and all members' rows.
#[derive(Default)]
pub(crate) struct Totalled(Histogram);

impl Totalled {
    /// `totals` are as `Part::totals` gives them.
    pub fn new(totals: &[i64], bins: usize) -> Self {
        Self(Histogram::of(totals, bins))
    }

    pub fn subtract(&mut self, isa: Isa, other: &Self) {
        self.0.subtract(isa, &other.0);
    }

    pub fn best_of_root(
        &self,
        isa: Isa,
        problem: &Problem,
        tree: &TreeSetup,
        rows: usize,
        permits: &[Permit],
    ) -> Split {
        Searcher::of(isa, problem, tree).best(self.0.totals(), 0..permits.len(), Place::root(rows), permits)
    }

    pub fn best_of_children(
        slots: &[Self],
        isa: Isa,
        problem: &Problem,
        tree: &TreeSetup,
        leaf: &Expansion,
        rows: [usize; 2],
    ) -> [Split; 2] {
        let searcher = Searcher::of(isa, problem, tree);
        let Some((search, children)) = leaf.search.as_ref().zip(searcher.children(leaf, rows)) else {
            return rows.map(Split::none);
        };
        [0, 1].map(|side| {
            let (place, permits) = children[side];
            searcher.best(slots[search.slots[side]].0.totals(), 0..permits.len(), place, permits)
        })
    }
}
