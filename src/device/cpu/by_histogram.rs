//! Finding splits from histograms: who holds which, and what runs in parallel.

use std::ops::Range;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::finder::{Finder, Growing};
use super::histogram::{Histogram, Scratch, Source};
use super::marks::Marks;
use super::panel::Panel;
use super::search::{Place, Totals};
use super::{Isa, TASK_ROWS};
use crate::device::{Expansion, Permit, Split};
use crate::objective::fixed::Sums;
use crate::team::ONE_TASK;

/// Below this many histogram bins, handing a leaf to another thread costs more than it saves.
const TASK_BINS: usize = 1_024;

#[derive(Default)]
pub(super) struct ByHistogram {
    builder: Builder,
    /// Each has a histogram for each panel.
    slots: Vec<Vec<Histogram>>,
    /// The large leaves.
    marked: Vec<Marked>,
    /// In a wide tree, those of each node that got a histogram.
    sums: foldhash::HashMap<Range<usize>, Sums>,
}

struct Marked {
    /// Where the leaf's rows belong in the row order.
    start: usize,
    marks: Marks,
    /// Whether they are there.
    is_listed: bool,
}

/// What the threads of a round share.
#[derive(Default)]
pub(super) struct Builder {
    /// Each with the thread that had it last, in whose cache it is.
    scratches: Mutex<Vec<(Option<usize>, Scratch)>>,
    spare_histograms: Mutex<Vec<Histogram>>,
    spare_marks: Mutex<Vec<Marks>>,
    spare_rows: Mutex<Vec<Vec<u32>>>,
}

/// An expansion, with the memory that it alone may write.
struct Job<'a> {
    position: usize,
    leaf: &'a Expansion,
    rows: &'a mut [u32],
    spare: &'a mut [u32],
    histograms: [Vec<Histogram>; 2],
    /// The leaf's in the first place, and afterwards its children's.
    marked: [Option<Marked>; 2],
    is_searched: bool,
}

/// Equal gains go to the earlier panel.
fn better(earlier: Split, later: Split) -> Split {
    if later.gain > earlier.gain { later } else { earlier }
}

impl Builder {
    pub fn build(&self, tree: Growing, panel: &Panel, rows: &[u32], histogram: &mut Histogram) {
        let threads = tree.threads;
        self.build_on(if tree.panels.len() < 2 * threads { threads } else { 1 }, tree, panel, rows, histogram);
    }

    fn build_on(&self, threads: usize, tree: Growing, panel: &Panel, rows: &[u32], histogram: &mut Histogram) {
        let cells = rows.len() * panel.cells_per_row();
        if threads > 1 && cells >= (8 * TASK_ROWS).max(16 * panel.bins()) && rows.len() >= 4_096 {
            let (first, second) = rows.split_at(rows.len() * (threads / 2) / threads);
            let mut other = self.spare_histograms.lock().pop().unwrap_or_default();
            rayon::join(
                || self.build_on(threads / 2, tree, panel, first, histogram),
                || self.build_on(threads - threads / 2, tree, panel, second, &mut other),
            );
            histogram.add(&other);
            return self.spare_histograms.lock().push(other);
        }
        let Growing { isa, columns, derivatives, problem, setup, .. } = tree;
        let (stores_hessians, scales) = (problem.stores_hessians(), setup.scales);
        let source = Source { isa, panel, columns, derivatives, stores_hessians, scales };
        let thread = rayon::current_thread_index();
        let mut scratch = self.scratch_for(thread);
        source.build(rows, &mut scratch, histogram);
        self.scratches.lock().push((thread, scratch));
    }

    fn scratch_for(&self, thread: Option<usize>) -> Scratch {
        let mut spare = self.scratches.lock();
        let index = spare.iter().position(|(last, _)| *last == thread).or(spare.len().checked_sub(1));
        index.map(|index| spare.swap_remove(index).1).unwrap_or_default()
    }

    /// Returns how many rows went left. The smaller child's are listed, and the other's at least marked.
    fn partition(&self, tree: Growing, job: &mut Job) -> usize {
        let Expansion { split, rows: range, .. } = job.leaf;
        let Some(Marked { marks: mut left, .. }) = job.marked[0].take() else {
            if Marks::suit(job.rows.len(), tree.problem.rows) {
                return tree.partition(split, job.rows, job.spare);
            }
            // Leaving the long spare order untouched saves as much memory as the marks take.
            let mut spare = self.spare_rows.lock().pop().unwrap_or_default();
            spare.resize(job.rows.len().max(spare.len()), 0);
            let lefts = tree.partition(split, job.rows, &mut spare[..job.rows.len()]);
            self.spare_rows.lock().push(spare);
            return lefts;
        };
        let mut right = self.spare_marks.lock().pop().unwrap_or_default();
        tree.divide(split, &mut left, &mut right);
        let lefts = left.rows();
        let smaller = usize::from(right.rows() < lefts);
        let sides: [&mut [u32]; 2] = job.rows.split_at_mut(lefts).into();
        for (side, (marks, rows)) in [left, right].into_iter().zip(sides).enumerate() {
            let stays_marked = tree.marks(rows.len());
            let is_listed = side == smaller || !stays_marked;
            if is_listed {
                marks.list(tree.isa, rows);
            }
            match stays_marked {
                true => job.marked[side] = Some(Marked { start: range.start + side * lefts, marks, is_listed }),
                false => self.spare_marks.lock().push(marks),
            }
        }
        lefts
    }

    fn expand(&self, tree: Growing, job: &mut Job) -> [Split; 2] {
        let lefts = self.partition(tree, job);
        let sides: [&[u32]; 2] = job.rows.split_at(lefts).into();
        let sizes = sides.map(<[_]>::len);
        let Some(children) = tree.searcher().children(job.leaf, sizes) else { return sizes.map(Split::none) };
        job.is_searched = true;
        // Only the smaller child's rows are visited. The other's histogram is what remains of the parent's.
        let smaller = usize::from(sizes[1] < sizes[0]);
        let of_panel = |((panel, parent), fresh): ((&Panel, &mut Histogram), &mut Histogram)| -> [Split; 2] {
            self.build(tree, panel, sides[smaller], fresh);
            let best = |(place, permits): (Place, &[Permit]), histogram: &Histogram| {
                tree.searcher().best(histogram, panel.features.clone(), place, permits)
            };
            let of_smaller = || best(children[smaller], fresh);
            let mut of_larger = || {
                parent.subtract(tree.isa, fresh);
                best(children[1 - smaller], parent)
            };
            let in_parallel = tree.threads > 1 && tree.panels.len() == 1 && panel.bins() >= TASK_BINS;
            if in_parallel { rayon::join(of_larger, of_smaller) } else { (of_larger(), of_smaller()) }.into()
        };
        let [parent, fresh] = &mut job.histograms;
        let found = tree.panels.par_iter().zip(parent).zip(fresh).map(of_panel);
        let mut splits = found.reduce_with(|a, b| [0, 1].map(|it| better(a[it], b[it]))).expect("a feature was split");
        if smaller == 0 {
            splits.reverse();
            job.histograms.reverse();
        }
        splits
    }
}

impl ByHistogram {
    fn take(&mut self, tree: Growing, slot: usize) -> Vec<Histogram> {
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, Vec::new);
        }
        self.slots[slot].resize_with(tree.panels.len(), Histogram::default);
        std::mem::take(&mut self.slots[slot])
    }
}

impl Finder for ByHistogram {
    fn plant(&mut self, tree: Growing, rows: &[u32], permits: &[Permit]) -> Split {
        self.marked.clear();
        self.sums.clear();
        if tree.marks(rows.len()) {
            let mut marks = self.builder.spare_marks.get_mut().pop().unwrap_or_default();
            marks.set(rows, tree.problem.rows);
            self.marked.push(Marked { start: 0, marks, is_listed: true });
        }
        let mut histograms = self.take(tree, 0);
        let found = tree.panels.par_iter().zip(&mut histograms).map(|(panel, histogram)| {
            self.builder.build(tree, panel, rows, histogram);
            tree.searcher().best(&*histogram, panel.features.clone(), Place::root(rows.len()), permits)
        });
        let split = found.reduce_with(better).unwrap_or(Split::none(rows.len()));
        self.slots[0] = histograms;
        split
    }

    fn expand(
        &mut self,
        tree: Growing,
        leaves: &[Expansion],
        mut order: &mut [u32],
        mut spares: &mut [u32],
    ) -> Vec<[Split; 2]> {
        let mut by_start: Vec<_> = leaves.iter().enumerate().collect();
        by_start.sort_unstable_by_key(|(_, leaf)| std::cmp::Reverse(leaf.rows.start));
        let mut jobs = Vec::new();
        for (position, leaf) in by_start {
            let histograms =
                leaf.search.as_ref().map(|it| it.slots.map(|slot| self.take(tree, slot))).unwrap_or_default();
            let (rows, spare);
            (order, rows) = order[..leaf.rows.end].split_at_mut(leaf.rows.start);
            (spares, spare) = spares[..leaf.rows.end].split_at_mut(leaf.rows.start);
            // An empty leaf starts where its neighbour does.
            let marked = self.marked.iter().position(|it| it.start == leaf.rows.start && !leaf.rows.is_empty());
            let marked = [marked.map(|index| self.marked.swap_remove(index)), None];
            jobs.push(Job { position, leaf, rows, spare, histograms, marked, is_searched: false });
        }
        jobs.sort_unstable_by_key(|job| job.position);
        let is_small = tree.problem.layout.bins < TASK_BINS && tree.problem.rows < TASK_ROWS;
        let tasks = jobs.par_iter_mut().with_min_len(if is_small { ONE_TASK } else { 1 });
        let splits = tasks.map(|job| self.builder.expand(tree, job)).collect();
        for job in jobs {
            if job.is_searched && tree.setup.scales.wide {
                let [left, right] =
                    job.histograms.each_ref().map(|it| (&it[0]).whole(&tree.problem.layout.features[0]));
                let (Range { start, end }, lefts) = (job.leaf.rows.clone(), left.rows as usize);
                self.sums.extend([(start..start + lefts, left), (start + lefts..end, right)]);
            }
            for (&slot, histograms) in job.leaf.search.iter().flat_map(|search| &search.slots).zip(job.histograms) {
                self.slots[slot] = histograms;
            }
            self.marked.extend(job.marked.into_iter().flatten());
        }
        splits
    }

    fn sums(&self, leaf: &Range<usize>) -> Option<Sums> {
        self.sums.get(leaf).copied()
    }

    fn list_rows(&mut self, isa: Isa, order: &mut [u32]) {
        for Marked { start, marks, is_listed } in self.marked.drain(..) {
            if !is_listed {
                marks.list(isa, &mut order[start..][..marks.rows()]);
            }
            self.builder.spare_marks.get_mut().push(marks);
        }
    }
}
