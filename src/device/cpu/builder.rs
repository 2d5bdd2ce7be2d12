//! Expanding one leaf: splitting its rows, and building and searching its children's histograms.

use parking_lot::Mutex;
use rayon::prelude::*;

use super::TASK_ROWS;
use super::finder::Growing;
use super::histogram::{Histogram, Scratch, Section, Sheets, Source, Supply};
use super::homes::{Held, Vacant};
use super::marks::Marks;
use super::rows::Rows;
use super::search::Place;
use crate::device::{Expansion, Permit, Split};
use crate::objective::fixed::NARROW_ROWS;

/// Below this many histogram bins, handing a leaf to another thread costs more than it saves.
pub(super) const TASK_BINS: usize = 1_024;

/// What the threads of a tree share.
#[derive(Default)]
pub(super) struct Builder {
    /// Each with the thread that had it last, in whose cache it is.
    scratches: Mutex<Vec<(Option<usize>, Scratch)>>,
    spare_histograms: Mutex<Vec<Histogram>>,
    pub spare_marks: Mutex<Vec<Marks>>,
    spare_rows: Mutex<Vec<Vec<u32>>>,
}

/// An expansion, with the memory that it alone may write.
pub(super) struct Job<'a> {
    pub leaf: Expansion,
    pub spare: &'a mut [u32],
    pub histograms: [Vec<Histogram>; 2],
    /// The leaf's in the first place, and afterwards its children's.
    pub held: [Held<'a>; 2],
    pub is_searched: bool,
}

/// Equal gains go to the earlier section.
pub(super) fn better(earlier: Split, later: Split) -> Split {
    if later.gain > earlier.gain { later } else { earlier }
}

/// Whether one node's sections are work enough for all the threads.
pub(super) fn occupy(sections: &[Section], threads: usize) -> bool {
    sections.len() >= 2 * threads
}

/// Whether a node's histogram of a section is kept packed. A short one would not repay unpacking it for the search.
fn packs(tree: Growing, section: &Section, rows: usize) -> bool {
    !tree.setup.scales.wide && rows <= NARROW_ROWS && section.bins >= TASK_BINS && tree.problem.team.is_alone()
}

impl Builder {
    pub fn build(
        &self,
        tree: Growing,
        section: &Section,
        rows: Rows,
        sheets: Option<&Sheets>,
        histogram: &mut Histogram,
    ) {
        // Each thread must add enough to repay emptying its cells.
        let repaying =
            (rows.len() * section.cells_per_row / (4 * TASK_ROWS).max(8 * section.bins)).min(rows.len() / 2_048);
        let threads = if occupy(tree.sections(), tree.threads) { 1 } else { repaying.clamp(1, tree.threads) };
        let Growing { isa, columns, derivatives, .. } = tree;
        let (panel, packs) = (&tree.panels[section.panel], packs(tree, section, rows.len()));
        let source = Source { isa, panel, section, columns, derivatives, packs, sheets };
        self.build_on(threads, &source, &Supply::new(rows, threads), histogram);
    }

    fn build_on(&self, threads: usize, source: &Source, supply: &Supply, histogram: &mut Histogram) {
        if threads > 1 {
            let help = || {
                let mut other = (!supply.is_spent()).then(|| self.spare_histograms.lock().pop().unwrap_or_default())?;
                self.build_on(threads / 2, source, supply, &mut other);
                Some(other)
            };
            let own = || self.build_on(threads - threads / 2, source, supply, histogram);
            if let ((), Some(other)) = rayon::join(own, help) {
                histogram.add(source.isa, &other);
                self.spare_histograms.lock().push(other);
            }
            return;
        }
        let thread = rayon::current_thread_index();
        let mut scratch = self.scratch_for(thread);
        source.build(supply, &mut scratch, histogram);
        self.scratches.lock().push((thread, scratch));
    }

    fn scratch_for(&self, thread: Option<usize>) -> Scratch {
        let mut spare = self.scratches.lock();
        let index = spare.iter().position(|(last, _)| *last == thread).or(spare.len().checked_sub(1));
        index.map(|index| spare.swap_remove(index).1).unwrap_or_default()
    }

    /// Returns the homes of the leaf's children. A child that is too small for marks is listed in the `vacant` order.
    fn partition<'a>(&self, tree: Growing, job: &mut Job<'a>, vacant: &Mutex<Vacant<'a>>) -> [Held<'a>; 2] {
        let split = &job.leaf.split;
        let mut left = match std::mem::take(&mut job.held[0]) {
            Held::Marked(marks) => marks,
            Held::Listed(start, rows) => {
                let lefts = self.partition_list(tree, split, rows, job.spare);
                let (left, right) = rows.split_at_mut(lefts);
                return [Held::Listed(start, left), Held::Listed(start + lefts, right)];
            }
        };
        let mut right = self.spare_marks.lock().pop().unwrap_or_default();
        tree.divide(split, &mut left, &mut right);
        [left, right].map(|marks| {
            if tree.marks(marks.rows()) {
                return Held::Marked(marks);
            }
            let (start, rows) = vacant.lock().take(marks.rows());
            marks.list(tree.isa, rows);
            self.spare_marks.lock().push(marks);
            Held::Listed(start, rows)
        })
    }

    /// Returns how many rows went left.
    fn partition_list(&self, tree: Growing, split: &Split, rows: &mut [u32], long_spare: &mut [u32]) -> usize {
        if Marks::suit(rows.len(), tree.problem.rows) {
            return tree.splitter().partition(split, rows, long_spare);
        }
        // Leaving the long spare order untouched saves as much memory as the marks take.
        let mut spare = self.spare_rows.lock().pop().unwrap_or_default();
        spare.resize(rows.len().max(spare.len()), 0);
        let lefts = tree.splitter().partition(split, rows, &mut spare[..rows.len()]);
        self.spare_rows.lock().push(spare);
        lefts
    }

    pub fn expand<'a>(&self, tree: Growing, job: &mut Job<'a>, vacant: &Mutex<Vacant<'a>>) -> [Split; 2] {
        job.held = self.partition(tree, job, vacant);
        let sides = job.held.each_ref().map(Held::rows);
        let sizes = sides.map(Rows::len);
        let Some(children) = tree.searcher().children(&job.leaf, sizes) else { return sizes.map(Split::none) };
        job.is_searched = true;
        // Only the smaller child's rows are visited. The other's histogram is what remains of the parent's.
        let smaller = usize::from(sizes[1] < sizes[0]);
        let of_section = |((section, parent), fresh): ((&Section, &mut Histogram), &mut Histogram)| -> [Split; 2] {
            self.build(tree, section, sides[smaller], None, fresh);
            let best = |(place, permits): (Place, &[Permit]), histogram: &Histogram| {
                tree.searcher().best(histogram.totals(), section.features.clone(), place, permits)
            };
            let of_smaller = || best(children[smaller], fresh);
            let mut of_larger = || {
                parent.subtract(tree.isa, fresh);
                if packs(tree, section, sizes[1 - smaller]) {
                    parent.pack(tree.isa);
                }
                best(children[1 - smaller], parent)
            };
            let in_parallel = tree.threads > 1 && tree.sections().len() == 1 && section.bins >= TASK_BINS;
            if in_parallel { rayon::join(of_larger, of_smaller) } else { (of_larger(), of_smaller()) }.into()
        };
        let [parent, fresh] = &mut job.histograms;
        let found = tree.sections().par_iter().zip(parent).zip(fresh).map(of_section);
        let mut splits = found.reduce_with(|a, b| [0, 1].map(|it| better(a[it], b[it]))).expect("a feature was split");
        if smaller == 0 {
            splits.reverse();
            job.histograms.reverse();
        }
        splits
    }
}
