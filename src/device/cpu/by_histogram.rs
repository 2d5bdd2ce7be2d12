//! Finding splits from histograms: who holds which, and which leaves are expanded side by side.
//!
//! A thread that has expanded a leaf takes the next at once, and never waits for the others to finish theirs.

use std::ops::Range;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use rayon::Scope;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::TASK_ROWS;
use super::builder::{Builder, Job, TASK_BINS, better};
use super::finder::{Finder, Growing};
use super::histogram::{Histogram, Sheets};
use super::homes::{Held, Homes, Vacant};
use super::rows::Rows;
use super::search::{Place, Totals};
use crate::device::{Frontier, Permit, Split};
use crate::objective::fixed::Sums;

#[derive(Default)]
pub(super) struct ByHistogram {
    builder: Builder,
    slots: Slots,
    homes: Homes,
    /// In a wide tree, those of each node that got a histogram.
    sums: HashMap<Range<usize>, Sums>,
}

/// Each has a histogram for each section.
#[derive(Default)]
struct Slots(Vec<Vec<Histogram>>);

impl Slots {
    fn take(&mut self, tree: Growing, slot: usize) -> Vec<Histogram> {
        if slot >= self.0.len() {
            self.0.resize_with(slot + 1, Vec::new);
        }
        self.0[slot].resize_with(tree.sections().len(), Histogram::default);
        std::mem::take(&mut self.0[slot])
    }
}

/// What jobs are made of, and return to.
struct Depot<'a> {
    tree: Growing<'a>,
    frontier: &'a mut dyn Frontier,
    slots: &'a mut Slots,
    sums: &'a mut HashMap<Range<usize>, Sums>,
    /// For each leaf that no job has, its rows and its part of the spare order.
    resting: HashMap<Range<usize>, (Held<'a>, &'a mut [u32])>,
}

impl<'a> Depot<'a> {
    fn lend(&mut self) -> Option<Job<'a>> {
        let leaf = self.frontier.lend()?;
        let (held, spare) = self.resting.remove(&leaf.rows).expect("a leaf is lent once");
        let histograms = leaf.search.as_ref().map(|it| it.slots.map(|slot| self.slots.take(self.tree, slot)));
        let histograms = histograms.unwrap_or_default();
        Some(Job { leaf, spare, histograms, held: [held, Held::default()], is_searched: false })
    }

    fn settle(&mut self, Job { leaf, spare, histograms, held, is_searched }: Job<'a>, children: [Split; 2]) {
        let (tree, sides) = (self.tree, leaf.sides(&children));
        if is_searched && tree.setup.scales.wide {
            let first = &tree.selection.features[tree.sections()[0].features.start];
            self.sums.extend(sides.iter().cloned().zip(histograms.iter().map(|it| it[0].totals().whole(first))));
        }
        for (&slot, histograms) in leaf.search.iter().flat_map(|search| &search.slots).zip(histograms) {
            self.slots.0[slot] = histograms;
        }
        let spares: [&mut [u32]; 2] = spare.split_at_mut(sides[0].len()).into();
        self.resting.extend(sides.into_iter().zip(held.into_iter().zip(spares)));
        self.frontier.settle(&leaf, children);
    }
}

/// The threads that expand a tree's leaves.
struct Crew<'a> {
    tree: Growing<'a>,
    builder: &'a Builder,
    depot: Mutex<Depot<'a>>,
    vacant: Mutex<Vacant<'a>>,
}

impl<'a> Crew<'a> {
    fn work_alone(&mut self) {
        let depot = self.depot.get_mut();
        while let Some(mut job) = depot.lend() {
            let children = self.builder.expand(self.tree, &mut job, &self.vacant);
            depot.settle(job, children);
        }
    }

    /// Each job is a task. A loop over jobs would hold up any task whose thread took it up while waiting for help.
    fn dispatch<'s>(&'s self, scope: &Scope<'s>, mut depot: MutexGuard<Depot<'a>>) {
        let jobs: SmallVec<[_; 2]> = std::iter::from_fn(|| depot.lend()).collect();
        drop(depot);
        // This thread takes up the last task first.
        for mut job in jobs.into_iter().rev() {
            scope.spawn(move |scope| {
                let children = self.builder.expand(self.tree, &mut job, &self.vacant);
                let mut depot = self.depot.lock();
                depot.settle(job, children);
                self.dispatch(scope, depot);
            });
        }
    }
}

impl Finder for ByHistogram {
    fn needs_all_listed(&self, tree: Growing) -> bool {
        !tree.marks(tree.problem.rows)
    }

    fn plant(&mut self, tree: Growing, order: &[u32], permits: &[Permit], sheets: Option<&Sheets>) -> Split {
        self.sums.clear();
        let spare_marks = self.builder.spare_marks.get_mut();
        spare_marks.extend(self.homes.clear());
        if tree.marks(order.len()) {
            let mut marks = spare_marks.pop().unwrap_or_default();
            match order.len() == tree.problem.rows {
                true => marks.set_all(order.len()),
                false => marks.set(order, tree.problem.rows),
            }
            self.homes.mark_root(marks);
        }
        let mut histograms = self.slots.take(tree, 0);
        let rows = self.homes.rows(&(0..order.len()), order);
        let found = tree.sections().par_iter().zip(&mut histograms).map(|(section, histogram)| {
            self.builder.build(tree, section, rows, sheets, histogram);
            tree.searcher().best(histogram.totals(), section.features.clone(), Place::root(rows.len()), permits)
        });
        let split = found.reduce_with(better).unwrap_or(Split::none(rows.len()));
        self.slots.0[0] = histograms;
        split
    }

    fn expand(&mut self, tree: Growing, frontier: &mut dyn Frontier, order: &mut [u32], spare: &mut [u32]) {
        let Self { builder, slots, homes, sums } = self;
        let all_rows = 0..order.len();
        let (root, vacant) = homes.lend_root(order);
        let resting = HashMap::from_iter([(all_rows.clone(), (root, &mut spare[all_rows]))]);
        let depot = Mutex::new(Depot { tree, frontier, slots, sums, resting });
        let mut crew = Crew { tree, builder, depot, vacant: Mutex::new(vacant) };
        let is_small = tree.problem.layout.bins < TASK_BINS && tree.problem.rows < TASK_ROWS;
        if tree.threads == 1 || is_small {
            crew.work_alone();
        } else {
            rayon::in_place_scope(|scope| crew.dispatch(scope, crew.depot.lock()));
        }
        crew.depot.into_inner().resting.into_iter().for_each(|(leaf, (held, _))| homes.settle(leaf, held));
    }

    fn sums(&self, leaf: &Range<usize>) -> Option<Sums> {
        self.sums.get(leaf).copied()
    }

    fn rows<'a>(&'a self, leaf: &Range<usize>, order: &'a [u32]) -> Rows<'a> {
        self.homes.rows(leaf, order)
    }
}
