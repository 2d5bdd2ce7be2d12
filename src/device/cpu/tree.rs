//! The stages of one tree on the CPU.

use std::ops::{Deref, Range};
use std::sync::Arc;

use rayon::prelude::*;

use super::by_histogram::ByHistogram;
use super::by_sorting::BySorting;
use super::columns::Bins;
use super::finder::{Finder, Growing};
use super::histogram::{Derivatives, Selection, Sheets, Stamping};
use super::leaves::Leaves;
use super::outline::Outline;
use super::panel::Panel;
use super::partition::{Splitter, partition};
use super::residuals::Residuals;
use super::{Isa, TASK_ROWS, add_each};
use crate::device::{Frontier, Pace, Permit, Problem, Shape, Split, TreeSetup, TreeTrainer};
use crate::error::Result;
use crate::objective::fixed::{Scales, Sums};
use crate::pages::Slab;

/// What all trees read.
pub(super) struct Data {
    pub isa: Isa,
    pub problem: Arc<Problem>,
    /// None if memory is short.
    pub columns: Vec<Bins>,
    /// In their place, if there is room.
    pub outline: Option<Outline>,
    /// None if splits are found by sorting.
    pub panels: Vec<Panel>,
    pub all_features: Selection,
    pub derivatives: Vec<Slab<f32>>,
}

impl Data {
    fn derivatives_of(&self, tree: &TreeSetup) -> Derivatives<'_> {
        let (values, has_hessians) = (&self.derivatives[tree.output], self.problem.stores_hessians());
        Derivatives { values, has_hessians, scales: tree.scales }
    }

    pub fn growing<'a>(&'a self, setup: &'a TreeSetup, sampled: Option<&'a Selection>, threads: usize) -> Growing<'a> {
        let Self { problem, columns, panels, .. } = self;
        Growing {
            isa: self.isa,
            problem,
            columns,
            outline: self.outline.as_ref(),
            panels,
            selection: sampled.unwrap_or(&self.all_features),
            threads,
            derivatives: self.derivatives_of(setup),
            setup,
        }
    }
}

/// The memory that one tree after another grows in.
pub(super) struct Plot {
    /// Row numbers: those of each listed node together, then the rows that are out of the bag.
    pub order: Slab<u32>,
    pub spare_order: Slab<u32>,
    /// Scales at which a row did not fit its stamp, as it then seldom will later.
    unfit: Option<Scales>,
    /// The latest tree's features, if it has histograms of only some.
    sampled: Option<Selection>,
    rows_in_bag: usize,
    finder: Box<dyn Finder>,
}

impl Plot {
    pub fn new(data: &Data) -> Self {
        let rows = data.problem.rows;
        let finder: Box<dyn Finder> = match BySorting::suits(&data.problem) {
            true => Box::new(BySorting::new(&data.columns, rows)),
            false => Box::new(ByHistogram::default()),
        };
        let [order, spare_order] = [rows; 2].map(Slab::zeroed);
        Self { order, spare_order, unfit: None, sampled: None, rows_in_bag: rows, finder }
    }

    fn leaves<'a>(&'a self, isa: Isa, shape: &'a Shape, runs: &[(usize, Range<usize>)]) -> Leaves<'a> {
        let runs = runs.iter().map(|(leaf, run)| (*leaf, self.finder.rows(run, &self.order))).collect();
        Leaves { isa, shape, runs, out_of_bag: &self.order[self.rows_in_bag..], table_rows: self.order.len() }
    }
}

pub(super) enum Access<'a> {
    Shared(&'a Data),
    /// That of a tree that grows alone, and so may stamp the rows.
    Sole(&'a mut Data),
}

impl Deref for Access<'_> {
    type Target = Data;

    fn deref(&self) -> &Data {
        match self {
            Self::Shared(data) => data,
            Self::Sole(data) => data,
        }
    }
}

pub(super) struct CpuTree<'a> {
    pub data: Access<'a>,
    pub plot: &'a mut Plot,
    /// Those of the tree's output.
    pub scores: &'a mut [f64],
    pub threads: usize,
}

impl CpuTree<'_> {
    /// Puts the bag's rows first, and counts them.
    pub fn select_rows(&mut self, tree: &TreeSetup) -> usize {
        let Plot { order, spare_order, rows_in_bag, .. } = self.plot;
        order.par_chunks_mut(4 * TASK_ROWS).enumerate().for_each(|(task, rows)| {
            rows.iter_mut().enumerate().for_each(|(index, row)| *row = (task * 4 * TASK_ROWS + index) as u32);
        });
        let identities = &self.data.problem.identities;
        *rows_in_bag = match tree.bag {
            Some(bag) => partition(self.data.isa, order, spare_order, None, |row| bag.holds(identities[row])),
            None => order.len(),
        };
        *rows_in_bag
    }

    /// Voids the last tree's stamps. Where new ones pay, `stamp` gets the rows, and data whose matrix is away.
    fn restamp<T>(
        &mut self,
        tree: &TreeSetup,
        stamping: Stamping,
        stamp: impl FnOnce(&Data, &mut Plot, &Sheets) -> T,
    ) -> Option<T> {
        let Access::Sole(data) = &mut self.data else { return None };
        data.panels.first_mut()?.matrix.stamped = None;
        if !stamping.pays(&data.problem, &data.panels) || tree.scales.wide || self.plot.unfit == Some(tree.scales) {
            return None;
        }
        let ((mut bytes, rows), stride) = (data.panels[0].matrix.lend(), data.panels[0].matrix.stride);
        let sheets = Sheets::new(&mut bytes[rows], stride);
        let (result, are_whole) = (stamp(data, self.plot, &sheets), sheets.are_whole());
        data.panels[0].matrix.restore(bytes, are_whole.then_some(tree.scales));
        if !are_whole {
            self.plot.unfit = Some(tree.scales);
        }
        Some(result)
    }

    pub fn stamp_rows(&mut self, tree: &TreeSetup) {
        self.restamp(tree, Stamping::Apart, |data, _, sheets| sheets.stamp_all(data.isa, data.derivatives_of(tree)));
    }

    /// Also stamps the rows, on the way if it can.
    fn search_root(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Split {
        let threads = self.threads;
        let search = |data: &Data, plot: &mut Plot, sheets: Option<&Sheets>| {
            let growing = data.growing(tree, plot.sampled.as_ref(), threads);
            plot.finder.plant(growing, &plot.order[..plot.rows_in_bag], permits, sheets)
        };
        let sections = &self.plot.sampled.as_ref().unwrap_or(&self.data.all_features).sections;
        let stamping = sections.first().filter(|_| tree.bag.is_none()).map_or(Stamping::Apart, Stamping::of_root);
        if stamping == Stamping::Apart {
            self.stamp_rows(tree);
        } else if let Some(split) = self.restamp(tree, stamping, |data, plot, sheets| search(data, plot, Some(sheets)))
        {
            return split;
        }
        search(&self.data, self.plot, None)
    }

    pub fn residuals(&self, tree: &TreeSetup) -> Residuals<'_> {
        let (problem, derivatives) = (&*self.data.problem, &self.data.derivatives[0]);
        Residuals { problem, scores: self.scores, derivatives, hessian_scale: tree.leaf_scales.hessian }
    }
}

impl TreeTrainer for CpuTree<'_> {
    fn pace(&self) -> Pace {
        let pace = super::pace(self.threads);
        // A leaf expanded in vain costs each section's histogram.
        match super::builder::occupy(&self.data.all_features.sections, self.threads) {
            true => Pace { share: 0.1, least_ranks: 1, ..pace },
            false => pace,
        }
    }

    fn plant(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Result<Split> {
        let Data { isa, problem, panels, .. } = &*self.data;
        let chosen = tree.features.as_deref().filter(|_| !panels.is_empty());
        self.plot.sampled = chosen.map(|_| Selection::new(*isa, &problem.layout, panels, chosen));
        if tree.bag.is_some() || self.plot.finder.needs_all_listed(self.data.growing(tree, None, self.threads)) {
            self.select_rows(tree);
        } else {
            self.plot.rows_in_bag = self.plot.order.len();
        }
        Ok(self.search_root(tree, permits))
    }

    fn expand(&mut self, tree: &TreeSetup, frontier: &mut dyn Frontier) -> Result<()> {
        let Plot { order, spare_order, sampled, rows_in_bag, finder, .. } = self.plot;
        let growing = self.data.growing(tree, sampled.as_ref(), self.threads);
        finder.expand(growing, frontier, &mut order[..*rows_in_bag], spare_order);
        Ok(())
    }

    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        self.plot.finder.list_rows(&mut self.plot.order);
        let (mut known, mut others) = (vec![Sums::default(); shape.leaves()], Vec::new());
        for (leaf, run) in &shape.runs {
            match self.plot.finder.sums(run).filter(|_| tree.scales.wide) {
                Some(sums) => known[*leaf] = known[*leaf] + sums,
                None => others.push((*leaf, run.clone())),
            }
        }
        let found =
            self.plot.leaves(self.data.isa, shape, &others).sums(&self.data.derivatives[tree.output], tree.leaf_scales);
        Ok(add_each(known, found, |a, b| a + b))
    }

    fn leaf_quantiles(&mut self, tree: &TreeSetup, shape: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        Ok(self.plot.leaves(self.data.isa, shape, &shape.runs).quantiles(marks, &self.residuals(tree)))
    }

    fn add_leaf_values(&mut self, _: usize, shape: &Shape, values: &[f64]) -> Result<()> {
        let Data { isa, ref columns, ref panels, .. } = *self.data;
        self.plot.leaves(isa, shape, &shape.runs).add_values(Splitter { isa, columns, panels }, values, self.scores);
        Ok(())
    }
}
