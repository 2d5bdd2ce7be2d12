//! A forest, compiled to steps that each decide one node for a whole block of rows.
//!
//! Number a tree's leaves left to right, and let *bound* `j` be the mask of the rows whose leaf is `j` or later. A node
//! over the leaves `first..end` whose right child starts at `j` makes bound `j` from two that are already known: a row
//! that goes right passes `j` if it passes `first`, and any other row if it passes `end`.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;

use crate::model::{Child, Forest, Node};

/// A step costs about as much as one row's visit to a node, so larger trees are cheaper to walk.
pub(super) const MAX_LEAVES: usize = 4_096;
/// Thresholds that one window can tell apart.
const WINDOW: u32 = 255;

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
    /// The leaves below each node.
    sizes: Vec<usize>,
    /// By input and base, a window's first mask.
    windows: HashMap<(usize, u16), u32>,
    /// For each categorical input, its newest plane and the masks of it that are free.
    sets: HashMap<usize, (usize, Range<u32>)>,
}

impl Program {
    pub(super) fn new(forest: &Forest) -> Self {
        let trees = forest.intercepts.iter().map(|_| Vec::new()).collect();
        let program = Self { masks: NO_ROWS as usize + 1, trees, ..Self::default() };
        let (windows, sets) = Default::default();
        let mut compiler = Compiler { forest, program, sizes: vec![0; forest.nodes.len()], windows, sets };
        for (index, node) in forest.nodes.iter().enumerate().rev() {
            compiler.sizes[index] = compiler.size(node.children[0]) + compiler.size(node.children[1]);
        }
        for root in &forest.roots {
            let first_value = compiler.program.values.len();
            let steps = (compiler.size(root.start) <= MAX_LEAVES).then(|| compiler.tree(root.start));
            compiler.program.trees[root.output as usize].push(Code { root: root.start, steps, first_value });
        }
        compiler.program.values.extend([0.0; 256]);
        compiler.program
    }
}

impl Compiler<'_> {
    fn size(&self, at: Child) -> usize {
        if at.is_leaf() { 1 } else { self.sizes[at.index()] }
    }

    fn tree(&mut self, root: Child) -> Range<usize> {
        let (leaves, first_step, first_value) = (self.size(root), self.program.steps.len(), self.program.values.len());
        self.program.most_leaves = self.program.most_leaves.max(leaves);
        self.program.values.resize(first_value + leaves.next_power_of_two(), 0.0);
        if !self.forest.linear.is_empty() {
            self.program.leaves.resize(self.program.values.len(), 0);
        }
        let mut pending = VecDeque::from([(root, 0, leaves as u16)]);
        while let Some((at, first, end)) = pending.pop_front() {
            if at.is_leaf() {
                let place = first_value + usize::from(first ^ first >> 1);
                self.program.values[place] = self.forest.leaves[at.index()];
                if let Some(leaf) = self.program.leaves.get_mut(place) {
                    *leaf = at.index() as u32;
                }
                continue;
            }
            let node = &self.forest.nodes[at.index()];
            let middle = first + self.size(node.children[0]) as u16;
            let [high, low, missing] = if node.is_categorical() { self.set_test(node) } else { self.window_test(node) };
            self.program.steps.push(Step { high, low, missing, first, end, middle });
            pending.extend([(node.children[0], first, middle), (node.children[1], middle, end)]);
        }
        first_step..self.program.steps.len()
    }

    fn window_test(&mut self, node: &Node) -> [u32; 3] {
        let (input, base, byte) = (node.input(), (node.operand / WINDOW * WINDOW) as u16, node.operand % WINDOW);
        let program = &mut self.program;
        let first = *self.windows.entry((input, base)).or_insert_with(|| {
            program.planes.push(Plane::Window { input, base });
            program.masks += WINDOW_MASKS;
            (program.masks - WINDOW_MASKS) as u32
        });
        [first + byte / 16, first + 17 + byte % 16 + 1, if node.missing_left() { NO_ROWS } else { first + 34 }]
    }

    fn set_test(&mut self, node: &Node) -> [u32; 3] {
        let (input, program) = (node.input(), &mut self.program);
        let (plane, free) = self.sets.entry(input).or_default();
        if Range::is_empty(free) {
            (*plane, *free) = (program.planes.len(), program.masks as u32..(program.masks + SET_MASKS) as u32);
            program.planes.push(Plane::Sets { input, by_bin: vec![0; self.forest.inputs[input].bins] });
            program.masks += SET_MASKS;
        }
        if let Plane::Sets { by_bin, .. } = &mut program.planes[*plane] {
            for (bin, bits) in by_bin.iter_mut().enumerate() {
                *bits |= u8::from(!self.forest.goes_left(node, bin as u16)) << (SET_MASKS - free.len());
            }
        }
        free.start += 1;
        [ALL_ROWS, free.start - 1, NO_ROWS]
    }
}
