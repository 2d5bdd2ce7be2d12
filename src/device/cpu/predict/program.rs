//! A forest, compiled to steps that each decide one node for a whole block of rows.
//!
//! Number a tree's leaves left to right, and let *bound* `j` be the mask of the rows whose leaf is `j` or later. A node
//! over the leaves `first..end` whose right child starts at `j` makes bound `j` from two that are already known: a row
//! that goes right passes `j` if it passes `first`, and any other row if it passes `end`.

use std::hint::select_unpredictable;
use std::ops::Range;

use foldhash::HashMap;

use crate::device::cpu::CACHE_LINE;
use crate::device::cpu::isa::{prefetch, prefetch_start};
use crate::model::{Child, Forest, Node};

/// A step costs about as much as one row's visit to a node, so larger trees are cheaper to walk.
pub(super) const MAX_LEAVES: usize = 4_096;
/// Thresholds that one window can tell apart.
const WINDOW: u32 = 255;
/// How many steps and values ahead to prefetch.
const AHEAD: usize = 128;

/// A block's table of masks starts with these two.
pub(super) const ALL_ROWS: u32 = 0;
const NO_ROWS: u32 = 1;
/// A window has 17 masks for its bytes' high halves, 17 for their low halves, and one for the missing values.
pub(super) const WINDOW_MASKS: usize = 35;
pub(super) const SET_MASKS: usize = 8;

/// A byte for each row, derived from one input's bins. Each plane adds some masks to the table.
#[derive(Debug)]
pub(super) enum Plane {
    /// The bin less `base`, saturated.
    Window { input: usize, base: u16 },
    /// A bit for each of several set splits, which is on if the bin goes right.
    Sets { input: usize, by_bin: Vec<u8> },
}

/// The rows in `table[high + 1] | table[high] & table[low] | table[missing]` go right.
#[derive(Debug)]
pub(super) struct Step {
    pub high: u32,
    pub low: u32,
    pub missing: u32,
    /// Bounds: the two that are read, and the one that is made.
    pub first: u16,
    pub end: u16,
    pub middle: u16,
}

#[derive(Debug)]
pub(super) struct Code {
    pub root: Child,
    /// Absent for a tree that is walked. A step comes after its parent's, and as long after as can be.
    pub steps: Option<Range<usize>>,
    pub first_value: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(super) planes: Vec<Plane>,
    pub(super) masks: usize,
    pub(super) steps: Vec<Step>,
    /// Each tree's leaf values, at the Gray codes of their numbers. Padded so that any byte indexes within bounds.
    pub(super) values: Vec<f64>,
    /// If any leaf is linear, the index in the forest of each value's leaf.
    pub(super) leaves: Vec<u32>,
    pub(super) most_leaves: usize,
    /// For each output, its trees in order.
    pub(super) trees: Vec<Vec<Code>>,
}

struct Compiler<'a> {
    forest: &'a Forest,
    program: Program,
    /// The leaves below each node, and then a 1 that serves for every leaf.
    sizes: Vec<u32>,
    /// For each input, the first mask of each window so far. 0 stands for one that no node has needed.
    windows: Vec<Vec<u32>>,
    /// Scratch space: a tree's nodes level by level, and its leaves, each with its first bound and its end.
    found: [Vec<(Child, u16, u16)>; 2],
    /// For each categorical input, its newest plane and the masks of it that are free.
    sets: HashMap<usize, (usize, Range<u32>)>,
}

impl Program {
    pub fn new(forest: &Forest) -> Self {
        let trees = forest.intercepts.iter().map(|_| Vec::new()).collect();
        let program = Self { masks: NO_ROWS as usize + 1, trees, ..Self::default() };
        let (sizes, windows) = (vec![1; forest.nodes.len() + 1], vec![Vec::new(); forest.inputs.len()]);
        let mut compiler =
            Compiler { forest, program, sizes, windows, found: Default::default(), sets: Default::default() };
        for (index, node) in forest.nodes.iter().enumerate().rev() {
            compiler.sizes[index] = (compiler.size(node.children[0]) + compiler.size(node.children[1])) as u32;
        }
        let sizes = forest.roots.iter().map(|root| compiler.size(root.start)).filter(|&size| size <= MAX_LEAVES);
        let (steps, values) = sizes.fold((0, 256), |sums, size| (sums.0 + size - 1, sums.1 + size.next_power_of_two()));
        compiler.program.steps.reserve_exact(steps);
        compiler.program.values.reserve_exact(values);
        for root in &forest.roots {
            let first_value = compiler.program.values.len();
            let steps = (compiler.size(root.start) <= MAX_LEAVES).then(|| compiler.tree(root.start));
            compiler.program.trees[root.output as usize].push(Code { root: root.start, steps, first_value });
        }
        compiler.program.values.extend([0.0; 256]);
        compiler.program
    }

    /// Where each of many models has a few hundred rows, a program is seldom in the cache for its first block.
    pub(super) fn fetch_start(&self) {
        prefetch_start(&self.steps);
        prefetch_start(&self.values);
        self.trees.iter().take(1).for_each(|trees| prefetch_start(trees));
    }

    /// As much as `tree` has, from a little further on. The processor's own prefetching stops at each page's end.
    pub(super) fn fetch_beyond(&self, tree: &Code) {
        let steps = tree.steps.clone().unwrap_or_default();
        let values = tree.first_value..tree.first_value + steps.len() + 1;
        steps.step_by(CACHE_LINE / size_of::<Step>()).for_each(|step| prefetch(&self.steps, step + AHEAD));
        values.step_by(CACHE_LINE / size_of::<f64>()).for_each(|value| prefetch(&self.values, value + AHEAD));
    }
}

impl Compiler<'_> {
    fn size(&self, at: Child) -> usize {
        self.sizes[select_unpredictable(at.is_leaf(), self.sizes.len() - 1, at.index())] as usize
    }

    fn tree(&mut self, root: Child) -> Range<usize> {
        let (leaves, first_step, first_value) = (self.size(root), self.program.steps.len(), self.program.values.len());
        self.program.most_leaves = self.program.most_leaves.max(leaves);
        self.program.values.resize(first_value + leaves.next_power_of_two(), 0.0);
        if !self.forest.linear.is_empty() {
            self.program.leaves.resize(self.program.values.len(), 0);
        }
        self.found.iter_mut().for_each(|list| list.resize(leaves + 1, (root, 0, 0)));
        let mut counts = [0; 2];
        // Which list a child joins cannot be predicted, so it is written to both and counted in one.
        let list = |found: &mut [Vec<_>; 2], counts: &mut [usize; 2], child: (Child, u16, u16)| {
            (found[0][counts[0]], found[1][counts[1]]) = (child, child);
            *counts = [counts[0] + usize::from(!child.0.is_leaf()), counts[1] + usize::from(child.0.is_leaf())];
        };
        list(&mut self.found, &mut counts, (root, 0, leaves as u16));
        for index in 0..leaves - 1 {
            let (at, first, end) = self.found[0][index];
            let node = &self.forest.nodes[at.index()];
            let middle = first + self.size(node.children[0]) as u16;
            let [high, low, missing] = if node.is_categorical() { self.set_test(node) } else { self.window_test(node) };
            self.program.steps.push(Step { high, low, missing, first, end, middle });
            list(&mut self.found, &mut counts, (node.children[0], first, middle));
            list(&mut self.found, &mut counts, (node.children[1], middle, end));
        }
        for &(leaf, number, _) in &self.found[1][..leaves] {
            let place = first_value + usize::from(number ^ number >> 1);
            self.program.values[place] = self.forest.leaves[leaf.index()];
            if let Some(listed) = self.program.leaves.get_mut(place) {
                *listed = leaf.index() as u32;
            }
        }
        first_step..self.program.steps.len()
    }

    fn window_test(&mut self, node: &Node) -> [u32; 3] {
        let (input, window, byte) = (node.input(), (node.operand / WINDOW) as usize, node.operand % WINDOW);
        let (program, windows) = (&mut self.program, &mut self.windows[input]);
        if windows.len() <= window {
            windows.resize(window + 1, 0);
        }
        if windows[window] == 0 {
            program.planes.push(Plane::Window { input, base: (node.operand - byte) as u16 });
            windows[window] = program.masks as u32;
            program.masks += WINDOW_MASKS;
        }
        let first = windows[window];
        [first + byte / 16, first + 17 + byte % 16 + 1, select_unpredictable(node.missing_left(), NO_ROWS, first + 34)]
    }

    fn set_test(&mut self, node: &Node) -> [u32; 3] {
        let (input, program) = (node.input(), &mut self.program);
        let (plane, free) = self.sets.entry(input).or_default();
        if Range::is_empty(free) {
            (*plane, *free) = (program.planes.len(), program.masks as u32..(program.masks + SET_MASKS) as u32);
            program.planes.push(Plane::Sets { input, by_bin: vec![u8::MAX; self.forest.inputs[input].bins] });
            program.masks += SET_MASKS;
        }
        if let Plane::Sets { by_bin, .. } = &mut program.planes[*plane] {
            self.forest.left_bins(node).for_each(|bin| by_bin[bin] &= !(1 << (SET_MASKS - free.len())));
        }
        free.start += 1;
        [ALL_ROWS, free.start - 1, NO_ROWS]
    }
}
