//! Finding splits in a small table, whose nodes have fewer rows than their histograms would have bins.
//!
//! Each feature keeps the rows sorted by bin, with each node's together. Running totals are then made at the bins that
//! have rows. An empty bin would only repeat the gain of the one before, so the split is the same.

mod screen;

use std::ops::Range;

use self::screen::{Screen, Whole};
use super::columns::Bins;
use super::finder::{Finder, Growing};
use super::isa::Level;
use super::partition::partition_alone;
use super::search::{LANES, Place, Totals};
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{Isa, TASK_ROWS};
use crate::data::BinnedFeature;
use crate::device::{Expansion, Permit, Problem, Split};
use crate::objective::fixed::{Sums, quantise, quantise_hessian};

const MAX_ROWS: usize = 2_048;
/// More rows times features than this are worth sharing between threads, which this search does not do.
const MAX_CELLS: usize = 65_536;
/// A whole vector can be read from any entry.
const PADDING: usize = 16;

pub(super) struct BySorting {
    /// For each feature, `bin << 16 | row` for every row, ascending.
    sorted: Vec<u32>,
    /// The same, with each node's entries at its range of the row order.
    entries: Vec<u32>,
    /// With room for a vector past a node's last entry.
    spare: [u32; MAX_ROWS + PADDING],
    /// Each row's gradient and hessian.
    cells: [[i64; 2]; MAX_ROWS],
    /// Each leaf's, at the start of its range.
    wholes: Vec<Whole>,
    planes: Planes,
    screen: Screen,
    /// Scratch space, with one for each feature.
    ceilings: Vec<f64>,
    hopefuls: Vec<Permit>,
}

/// Running totals of gradients, hessians and rows.
type Planes = [[i64; MAX_ROWS + 1 + LANES]; 3];

#[inline(always)]
fn row_of(entry: u32) -> usize {
    entry as usize % MAX_ROWS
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
            sorted.extend((0..rows).map(|row| u32::from(column.get(row)) << 16 | row as u32));
            sorted[start..].sort_unstable();
        }
        let entries = [&sorted[..], &[0; PADDING]].concat();
        let (spare, cells, planes, (ceilings, hopefuls)) = ([0; _], [[0; 2]; _], [[0; _]; 3], Default::default());
        let wholes = vec![Whole::default(); rows];
        Self { entries, sorted, spare, cells, wholes, planes, screen: Screen::new(), ceilings, hopefuls }
    }

    /// A bit for each of these rows, and their sums.
    fn mark<'a>(&self, entries: impl Iterator<Item = &'a u32>) -> (RowBits, Whole) {
        let (mut bits, mut whole) = ([0; _], Whole::default());
        for row in entries.map(|&entry| row_of(entry)) {
            bits[row / 32] |= 1 << (row % 32);
            let [gradient, hessian] = self.cells[row];
            whole.sums = whole.sums + Sums { gradient, hessian, rows: 1 };
            whole.packed += self.screen.packed(row);
        }
        (bits, whole)
    }

    fn mark_lefts(&self, tree: Growing, Expansion { rows, split, .. }: &Expansion) -> (RowBits, Whole) {
        let entries = &self.entries[split.feature as usize * tree.problem.rows..][rows.clone()];
        if split.set_len > 0 {
            return self.mark(entries.iter().filter(|&&entry| split.goes_left((entry >> 16) as u16)));
        }
        let end_of = |bin: u32| entries.partition_point(|entry| entry >> 16 <= bin);
        self.mark(entries[if split.missing_left == 0 { end_of(0) } else { 0 }..end_of(split.bin)].iter())
    }

    /// Moves the rows that go left to the front of a node's entries, for this many features.
    fn deal(&mut self, tree: Growing, features: usize, node: Range<usize>, goes_left: &RowBits) {
        for start in (0..features).map(|feature| feature * tree.problem.rows + node.start) {
            let (padded, length, spare) = (&mut self.entries[start..], node.len(), &mut self.spare);
            let entries = &mut padded[..length];
            match tree.isa.level() {
                // SAFETY: the `Isa` proves that the CPU has AVX-512.
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => unsafe { x86::partition_by_bits_avx512(entries, spare, goes_left) },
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
                    partition_alone(tree.isa, entries, &mut spare[..length], &goes_left);
                }
            }
        }
    }

    /// Searches the feature with the highest ceiling, and then those whose ceilings reach its gain.
    fn best(&mut self, tree: Growing, start: usize, place: Place, permits: &[Permit]) -> Split {
        let (searcher, rows, run) = (tree.searcher(), tree.problem.rows, start..start + place.rows);
        if permits.is_empty() || place.rows == 0 || !searcher.has_rows_to_split(place.rows) {
            return Split::none(place.rows);
        }
        let whole @ Whole { sums, .. } = self.wholes[start];
        self.ceilings.resize(permits.len(), 0.0);
        let first = tree.isa.run(
            #[inline(always)]
            || {
                let mut highest = (0, 0.0);
                for (index, (feature, permit)) in searcher.features.iter().zip(permits).enumerate() {
                    // A lone threshold is cheaper to try than to screen.
                    self.ceilings[index] = f64::INFINITY;
                    if permit.is_open != 0 && feature.categorical == 0 && permit.bins[0] < permit.bins[1] {
                        let ceiling = self.screen.ceiling(&self.entries[index * rows + start..], whole);
                        highest = if ceiling > highest.1 { (index, ceiling) } else { highest };
                        self.ceilings[index] = ceiling;
                    }
                }
                highest.0
            },
        );
        let found = searcher.best(Node { table: self, rows, run: run.clone(), sums }, first..first + 1, place, permits);
        let (bar, mut hopefuls) = (searcher.bar(sums, &found), std::mem::take(&mut self.hopefuls));
        hopefuls.clear();
        hopefuls.extend(permits.iter().zip(&self.ceilings).enumerate().map(|(index, (permit, &ceiling))| Permit {
            is_open: (permit.is_open != 0 && ceiling > bar && index != first).into(),
            ..*permit
        }));
        let mut best = found;
        if hopefuls.iter().any(|permit| permit.is_open != 0) {
            let other = searcher.best(Node { table: self, rows, run, sums }, 0..permits.len(), place, &hopefuls);
            let is_better = other.gain > found.gain || (other.gain == found.gain && other.feature < found.feature);
            best = if is_better { other } else { found };
        }
        self.hopefuls = hopefuls;
        best
    }
}

impl Finder for BySorting {
    fn plant(&mut self, tree: Growing, rows: &[u32], permits: &[Permit]) -> Split {
        let (scales, all_rows) = (tree.setup.scales, tree.problem.rows);
        tree.isa.run(
            #[inline(always)]
            || {
                let gradient = |stored: f32| quantise(stored.into(), scales.gradient);
                if tree.derivatives.len() == all_rows {
                    self.cells.iter_mut().zip(tree.derivatives).for_each(|(cell, &it)| *cell = [gradient(it), 1]);
                } else {
                    for (cell, &[stored, hessian]) in self.cells.iter_mut().zip(tree.derivatives.as_chunks().0) {
                        *cell = [gradient(stored), quantise_hessian(hessian, scales.hessian)];
                    }
                }
                self.screen.load(&self.cells[..all_rows], &tree.setup.rules);
            },
        );
        self.entries[..self.sorted.len()].copy_from_slice(&self.sorted);
        let in_bag;
        (in_bag, self.wholes[0]) = self.mark(rows.iter());
        if rows.len() < all_rows {
            self.deal(tree, permits.len(), 0..all_rows, &in_bag);
        }
        self.best(tree, 0, Place::root(rows.len()), permits)
    }

    fn expand(&mut self, tree: Growing, leaves: &[Expansion], _: &mut [u32], _: &mut [u32]) -> Vec<[Split; 2]> {
        let expand = |leaf: &Expansion| {
            let ((goes_left, left), parent) = (self.mark_lefts(tree, leaf), self.wholes[leaf.rows.start]);
            let lefts = left.rows();
            let sizes = [lefts, leaf.rows.len() - lefts];
            self.wholes[leaf.rows.start] = left;
            if sizes[1] > 0 {
                let right = Whole { sums: parent.sums - left.sums, packed: parent.packed - left.packed };
                self.wholes[leaf.rows.start + lefts] = right;
            }
            let children = tree.searcher().children(leaf, sizes);
            // The first feature's entries serve as the row order.
            let features = if children.is_some() { tree.problem.layout.features.len() } else { 1 };
            self.deal(tree, features, leaf.rows.clone(), &goes_left);
            let Some(children) = children else { return sizes.map(Split::none) };
            [0, 1].map(|side| self.best(tree, leaf.rows.start + side * lefts, children[side].0, children[side].1))
        };
        leaves.iter().map(expand).collect()
    }

    fn sums(&self, leaf: &Range<usize>) -> Option<Sums> {
        self.wholes.get(leaf.start).filter(|whole| whole.rows() == leaf.len()).map(|whole| whole.sums)
    }

    fn list_rows(&mut self, _: Isa, order: &mut [u32]) {
        // A leaf's rows do not ascend here, which they need to only in a table of several windows.
        const { assert!(MAX_ROWS <= TASK_ROWS) };
        order.iter_mut().zip(&self.entries[..self.sorted.len()]).for_each(|(row, &entry)| *row = row_of(entry) as u32);
    }
}

struct Node<'a> {
    table: &'a mut BySorting,
    rows: usize,
    run: Range<usize>,
    sums: Sums,
}

/// Writes the running totals at the positions that `advance` gives, from the last position, an entry's bin and the bin
/// before it. Returns the last. It stands alone so that it has the registers to itself.
#[inline(never)]
fn add_up(
    entries: &[u32],
    cells: &[[i64; 2]; MAX_ROWS],
    planes: &mut Planes,
    advance: impl Fn(usize, u32, u32) -> usize,
) -> usize {
    let (mut sums, mut position, mut before) = ([0; 3], 0, 0);
    (0..3).for_each(|plane| planes[plane][0] = 0);
    for &entry in entries {
        let [gradient, hessian] = cells[row_of(entry)];
        sums = [sums[0] + gradient, sums[1] + hessian, sums[2] + 1];
        (position, before) = (advance(position, entry >> 16, before), entry >> 16);
        (0..3).for_each(|plane| planes[plane][position] = sums[plane]);
    }
    position
}

impl Totals for Node<'_> {
    fn whole(&self, _: &BinnedFeature) -> Sums {
        self.sums
    }

    fn running(&mut self, index: usize, feature: &BinnedFeature, bins: [u16; 2]) -> ([&[i64]; 3], [usize; 2]) {
        let BySorting { entries, cells, planes, screen, .. } = &mut *self.table;
        let entries = &entries[index * self.rows..][self.run.clone()];
        let mut positions = bins.map(usize::from);
        if feature.categorical != 0 {
            planes.iter_mut().for_each(|plane| plane[..feature.bins as usize].fill(0));
            add_up(entries, cells, planes, |_, bin, _| bin as usize);
            for bin in 1..feature.bins as usize {
                if planes[2][bin] == 0 {
                    planes.iter_mut().for_each(|plane| plane[bin] = plane[bin - 1]);
                }
            }
        } else {
            let last = add_up(entries, cells, planes, |position, bin, before| position + usize::from(bin != before));
            let bin_at = |&rows: &i64| (entries[rows as usize - 1] >> 16) as usize;
            positions = positions.map(|bin| match bin {
                0 => 0,
                bin if bin + 1 == feature.bins as usize => last,
                bin => planes[2][1..last + 1].partition_point(|rows| bin_at(rows) <= bin),
            });
            // In a small node, most thresholds would leave one side too few rows, wherever the missing values go.
            let (counts, least) = (&planes[2][..=last], screen.least_rows as i64);
            let most = counts[last] + counts[0] - least;
            positions[0] = positions[0].max(counts.partition_point(|&rows| rows < least));
            positions[1] = positions[1].min(counts.partition_point(|&rows| rows <= most).saturating_sub(1));
        }
        (planes.each_ref().map(|plane| plane.as_slice()), positions)
    }

    fn bin(&self, index: usize, position: usize) -> u32 {
        let rows_so_far = self.table.planes[2][position] as usize;
        if position == 0 { 0 } else { self.table.entries[index * self.rows + self.run.start + rows_so_far - 1] >> 16 }
    }
}
