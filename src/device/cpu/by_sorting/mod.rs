//! Finding splits in a small table, whose nodes have fewer rows than their histograms would have bins.
//!
//! Each node keeps its rows sorted by bin, once for each feature. Running totals are then made at the bins that
//! have rows. An empty bin would only repeat the gain of the one before, so the split is the same.

mod entry;
mod flat;
mod screen;
mod totals;

use std::ops::Range;

use self::entry::{Format, row_of};
use self::screen::{Screen, Whole};
use self::totals::{Node, Planes};
use super::columns::Bins;
use super::finder::{Finder, Growing};
use super::histogram::Sheets;
use super::isa::Level;
use super::partition::partition_alone;
use super::search::Place;
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{Isa, TASK_ROWS};
use crate::device::{Expansion, Frontier, Permit, Problem, Split};
use crate::objective::fixed::{Sums, quantise, quantise_hessian};

const MAX_ROWS: usize = 2_048;
/// More rows times features than this are worth sharing between threads, which this search does not do.
const MAX_CELLS: usize = 65_536;
/// A whole vector can be read from any entry.
const PADDING: usize = 16;

pub(super) struct BySorting {
    format: Format,
    /// For each feature, an entry for every row, ascending.
    sorted: Vec<u32>,
    /// The same for each node's rows. They start at the node's place in the row order, times the features.
    entries: Vec<u32>,
    spare: Vec<u32>,
    features: usize,
    rows_in_bag: usize,
    /// Each row's gradient and hessian.
    cells: [[i64; 2]; MAX_ROWS],
    /// Each leaf's, at the start of its range.
    wholes: Vec<Whole>,
    planes: Planes,
    screen: Screen,
    /// Scratch space, with one for each feature.
    ceilings: Vec<f64>,
    hopefuls: Vec<Permit>,
    flat_features: Vec<usize>,
}

type RowBits = [u32; MAX_ROWS / 32];

impl BySorting {
    /// Sorted rows cost a visit at each level of a tree, and histograms cost their bins at each leaf.
    pub fn suits(problem: &Problem) -> bool {
        let (cells, leaves) = (problem.rows * problem.layout.features.len(), problem.max_leaves);
        let levels = leaves.ilog2() as usize + 2;
        problem.team.is_alone()
            && problem.rows <= MAX_ROWS
            && cells <= MAX_CELLS
            && cells * levels < leaves * problem.layout.bins
    }

    pub fn new(columns: &[Bins], rows: usize) -> Self {
        let mut sorted = Vec::with_capacity(columns.len() * rows);
        for column in columns {
            let start = sorted.len();
            sorted.extend((0..rows).map(|row| Format::entry(column.get(row), row)));
            sorted[start..].sort_unstable();
        }
        let format = Format::new(sorted.iter().copied().max().unwrap_or(0));
        let entries = [&sorted[..], &[0; PADDING]].concat();
        let (spare, cells, planes, (ceilings, hopefuls)) =
            (entries.clone(), [[0; 2]; _], [[0; _]; 3], Default::default());
        let wholes = vec![Whole::default(); rows];
        let (features, screen) = (columns.len(), Screen::new(format));
        Self {
            format,
            entries,
            sorted,
            spare,
            features,
            rows_in_bag: rows,
            cells,
            wholes,
            planes,
            screen,
            ceilings,
            hopefuls,
            flat_features: Vec::new(),
        }
    }

    /// A bit for each of these rows, and their sums.
    fn mark<'a>(&self, entries: impl Iterator<Item = &'a u32>) -> (RowBits, Whole) {
        let (mut bits, mut whole) = ([0; _], Whole::default());
        for row in entries.map(|&entry| row_of(entry)) {
            bits[row / 32] |= 1 << (row % 32);
            let [gradient, hessian] = self.cells[row];
            whole.sums = whole.sums + Sums { gradient, hessian, rows: 1 };
            self.screen.add_row(&mut whole, row);
        }
        (bits, whole)
    }

    /// Where a node's entries for a feature start.
    #[inline(always)]
    fn start(&self, node: &Range<usize>, feature: usize) -> usize {
        node.start * self.features + feature * node.len()
    }

    /// The bits of rows outside the node mean nothing.
    fn mark_lefts(&self, Expansion { rows, split, .. }: &Expansion) -> (RowBits, Whole) {
        let entries = &self.entries[self.start(rows, split.feature as usize)..][..rows.len()];
        if split.set_len > 0 {
            return self.mark(entries.iter().filter(|&&entry| split.goes_left(self.format.bin(entry) as u16)));
        }
        let end_of = |bin: u32| entries.partition_point(|&entry| self.format.bin(entry) <= bin);
        let lefts = if split.missing_left == 0 { end_of(0) } else { 0 }..end_of(split.bin);
        if lefts.start > 0 || 2 * lefts.end <= entries.len() {
            return self.mark(entries[lefts].iter());
        }
        let (goes_right, right) = self.mark(entries[lefts.end..].iter());
        (goes_right.map(|bits| !bits), self.wholes[rows.start].without(right))
    }

    /// Moves the entries that go left to the front. As that keeps their order, one pass serves all of a node's features.
    fn deal(&mut self, tree: Growing, start: usize, length: usize, goes_left: &RowBits) {
        let (padded, spare) = (&mut self.entries[start..], &mut self.spare);
        let entries = &mut padded[..length];
        match tree.isa.level() {
            // SAFETY: the `Isa` proves that the CPU has AVX-512.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe {
                match tree.problem.rows {
                    ..=1_024 => x86::partition_by_bits_avx512::<1_024>(entries, spare, goes_left),
                    _ => x86::partition_by_bits_avx512::<MAX_ROWS>(entries, spare, goes_left),
                }
            },
            // SAFETY: the `Isa` proves that the CPU has AVX2.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe {
                match tree.problem.rows {
                    ..=256 => x86::partition_by_bits_avx2::<1>(padded, length, spare, goes_left),
                    257..=512 => x86::partition_by_bits_avx2::<2>(padded, length, spare, goes_left),
                    513..=1_024 => x86::partition_by_bits_avx2::<4>(padded, length, spare, goes_left),
                    _ => x86::partition_by_bits_avx2::<8>(padded, length, spare, goes_left),
                }
            },
            Level::Portable => {
                let goes_left = |entry: usize| goes_left[entry % MAX_ROWS / 32] >> (entry % 32) & 1 == 1;
                partition_alone(tree.isa, entries, &mut spare[..length], None, &goes_left);
            }
        }
    }

    /// `permit`, without thresholds at either end whose ceilings are no higher than `floor`.
    fn narrow(&self, tree: Growing, node: &Range<usize>, feature: usize, permit: Permit, floor: f64) -> Permit {
        let bins = tree.problem.layout.features[feature].bins;
        if permit.bins != [0, (bins - 1) as u16] || self.ceilings[feature] == f64::INFINITY {
            return permit;
        }
        let (entries, whole) = (&self.entries[self.start(node, feature)..], self.wholes[node.start]);
        Permit { bins: self.screen.bins_above(tree.isa, entries, whole, floor).unwrap_or(permit.bins), ..permit }
    }

    /// Sets the ceilings of all but the last few of `features`, which it returns.
    #[inline(always)]
    fn screen_flat<'a, const N: usize>(&mut self, isa: Isa, node: &Range<usize>, features: &'a [usize]) -> &'a [usize] {
        let (batches, rest) = features.as_chunks::<N>();
        for batch in batches {
            let mut entries = [&[][..]; N];
            entries.iter_mut().zip(batch).for_each(|(own, &feature)| *own = &self.entries[self.start(node, feature)..]);
            let ceilings = self.screen.flat_ceilings(isa, entries, self.wholes[node.start]);
            batch.iter().zip(ceilings).for_each(|(&feature, ceiling)| self.ceilings[feature] = ceiling);
        }
        rest
    }

    /// Sets each feature's ceiling, which is infinite where there is none, and returns the feature with the highest.
    #[inline(always)]
    fn screen_features(&mut self, tree: Growing, node: &Range<usize>, permits: &[Permit]) -> usize {
        self.ceilings.resize(permits.len(), 0.0);
        let mut flat = std::mem::take(&mut self.flat_features);
        flat.clear();
        for (index, (feature, permit)) in tree.problem.layout.features.iter().zip(permits).enumerate() {
            // A lone threshold is cheaper to try than to screen.
            self.ceilings[index] = f64::INFINITY;
            if permit.is_open != 0 && feature.categorical == 0 && permit.bins[0] < permit.bins[1] {
                match &self.entries[self.start(node, index)..] {
                    entries if self.screen.is_flat(entries) => flat.push(index),
                    entries => self.ceilings[index] = self.screen.ceiling(entries, self.wholes[node.start]),
                }
            }
        }
        let rest = self.screen_flat::<4>(tree.isa, node, &flat);
        let rest = self.screen_flat::<2>(tree.isa, node, rest);
        self.screen_flat::<1>(tree.isa, node, rest);
        self.flat_features = flat;
        // Ceilings are not negative, so their bits order as they do.
        let bits = |ceiling: f64| if ceiling < f64::INFINITY { ceiling.to_bits() } else { 0 };
        let higher = |highest: (usize, u64), (index, &ceiling): (usize, &f64)| {
            std::hint::select_unpredictable(bits(ceiling) > highest.1, (index, bits(ceiling)), highest)
        };
        self.ceilings.iter().enumerate().fold((0, 0), higher).0
    }

    /// Searches around the highest ceiling, and then wherever a ceiling reaches the gain found there.
    fn best(&mut self, tree: Growing, start: usize, place: Place, permits: &[Permit]) -> Split {
        let (searcher, run) = (tree.searcher(), start..start + place.rows);
        if permits.is_empty() || place.rows == 0 || !searcher.has_rows_to_split(place.rows) {
            return Split::none(place.rows);
        }
        let whole @ Whole { sums, .. } = self.wholes[start];
        let first = tree.isa.run(
            #[inline(always)]
            || self.screen_features(tree, &run, permits),
        );
        let mut hopefuls = std::mem::take(&mut self.hopefuls);
        permits.clone_into(&mut hopefuls);
        // Under other rules a gain can be far below its ceiling.
        let floor =
            if searcher.rules.plain != 0 { self.screen.likely_reached(self.ceilings[first], whole) } else { 0.0 };
        hopefuls[first] = self.narrow(tree, &run, first, permits[first], floor);
        self.ceilings[first] = if hopefuls[first].bins == permits[first].bins { f64::NEG_INFINITY } else { floor };
        let mut best = searcher.best(Node { table: self, run: run.clone(), sums }, first..first + 1, place, &hopefuls);
        let bar = searcher.bar(sums, &best);
        for (index, (hopeful, &permit)) in hopefuls.iter_mut().zip(permits).enumerate() {
            *hopeful = match permit.is_open != 0 && self.ceilings[index] > bar {
                true => self.narrow(tree, &run, index, permit, bar),
                false => Permit { is_open: 0, ..permit },
            };
        }
        if hopefuls.iter().any(|permit| permit.is_open != 0) {
            let other = searcher.best(Node { table: self, run, sums }, 0..permits.len(), place, &hopefuls);
            if other.gain > best.gain || (other.gain == best.gain && other.feature <= best.feature) {
                best = other;
            }
        }
        self.hopefuls = hopefuls;
        best
    }

    fn expand_leaf(&mut self, tree: Growing, leaf: &Expansion) -> [Split; 2] {
        let ((goes_left, left), parent) = (self.mark_lefts(leaf), self.wholes[leaf.rows.start]);
        let lefts = left.rows();
        let sizes = [lefts, leaf.rows.len() - lefts];
        self.wholes[leaf.rows.start] = left;
        if sizes[1] > 0 {
            self.wholes[leaf.rows.start + lefts] = parent.without(left);
        }
        let (start, rows) = (self.start(&leaf.rows, 0), leaf.rows.len());
        let Some(children) = tree.searcher().children(leaf, sizes) else {
            // The first feature's entries serve as the row order.
            self.deal(tree, start, rows, &goes_left);
            self.entries.copy_within(start + lefts..start + rows, start + lefts * self.features);
            return sizes.map(Split::none);
        };
        self.deal(tree, start, rows * self.features, &goes_left);
        let [left, right] = children;
        [self.best(tree, leaf.rows.start, left.0, left.1), self.best(tree, leaf.rows.start + lefts, right.0, right.1)]
    }
}

impl Finder for BySorting {
    fn plant(&mut self, tree: Growing, rows: &[u32], permits: &[Permit], _: Option<&Sheets>) -> Split {
        let (scales, all_rows) = (tree.setup.scales, tree.problem.rows);
        tree.isa.run(
            #[inline(always)]
            || {
                let gradient = |stored: f32| quantise(stored.into(), scales.gradient);
                if !tree.derivatives.has_hessians {
                    self.cells
                        .iter_mut()
                        .zip(tree.derivatives.values)
                        .for_each(|(cell, &it)| *cell = [gradient(it), 1]);
                } else {
                    for (cell, &[stored, hessian]) in self.cells.iter_mut().zip(tree.derivatives.values.as_chunks().0) {
                        *cell = [gradient(stored), quantise_hessian(hessian, scales.hessian)];
                    }
                }
                self.screen.load(&self.cells[..all_rows], &tree.setup.rules);
            },
        );
        self.screen.fill(&self.sorted, &mut self.entries);
        let in_bag;
        (in_bag, self.wholes[0]) = self.mark(rows.iter());
        self.rows_in_bag = rows.len();
        if rows.len() < all_rows {
            self.deal(tree, 0, self.sorted.len(), &in_bag);
        }
        self.best(tree, 0, Place::root(rows.len()), permits)
    }

    fn expand(&mut self, tree: Growing, frontier: &mut dyn Frontier, _: &mut [u32], _: &mut [u32]) {
        while let Some(leaf) = frontier.lend() {
            frontier.settle(&leaf, self.expand_leaf(tree, &leaf));
        }
    }

    fn sums(&self, leaf: &Range<usize>) -> Option<Sums> {
        self.wholes.get(leaf.start).filter(|whole| whole.rows() == leaf.len()).map(|whole| whole.sums)
    }

    fn list_rows(&mut self, order: &mut [u32]) {
        // A leaf's rows do not ascend here, which they need to only in a table of several windows or with a map.
        const { assert!(MAX_ROWS <= TASK_ROWS && MAX_ROWS < super::leaf_map::LEAST_MAPPED_ROWS) };
        let mut start = 0;
        while start < self.rows_in_bag && self.features > 0 {
            let (rows, entries) = (self.wholes[start].rows(), &self.entries[start * self.features..]);
            order[start..][..rows].iter_mut().zip(entries).for_each(|(row, &entry)| *row = row_of(entry) as u32);
            start += rows;
        }
    }
}
