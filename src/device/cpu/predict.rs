//! Scoring a block of rows at a time, with no branch that depends on a row.
//!
//! Leaves are numbered left to right, and each row keeps one byte: the leftmost leaf that it can still reach. Nodes
//! are visited in preorder. A row is at a node when its byte equals the node's first leaf, and going right adds the
//! number of leaves on the left. Every node thus costs a few byte-wide vector operations, whatever the tree's shape.
//!
//! Trees with over 256 leaves, and batches of a few rows, are walked the plain way instead.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use super::bin::bin_column;
use super::isa::Level;
use super::{Isa, TASK_ROWS};
use crate::data::{Binner, Column, Values};
use crate::device::Runnable;
use crate::model::{Child, Forest, Node};
use crate::objective::Link;

pub(super) const BLOCK: usize = 256;
/// Fewer rows than this are cheaper to walk than to pad to a block.
const MIN_BLOCK_ROWS: usize = 16;
/// Thresholds that one plane can tell apart.
const WINDOW: u32 = 255;
/// The sign bit stays clear, so that a masked bit compares above zero.
const SETS_PER_PLANE: u8 = 7;

/// A byte for each row, derived from one input's bins, that nodes compare with a constant.
#[derive(Debug)]
enum Plane {
    /// The bin less `base`, saturated and made signed. Missing values sit at one end.
    Window { input: usize, base: u16, missing: u8 },
    /// A bit for each of several set splits, which is on if the bin goes right.
    Sets { input: usize, by_bin: Vec<u8> },
}

#[derive(Debug)]
pub(super) struct Step {
    pub plane: u32,
    /// A row goes right if its byte, masked, is greater than `threshold`.
    pub mask: i8,
    pub threshold: i8,
    pub first_leaf: u8,
    pub left_leaves: u8,
}

#[derive(Debug)]
enum Code {
    Steps { steps: Range<usize>, first_value: usize },
    Walk,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    planes: Vec<Plane>,
    steps: Vec<Step>,
    /// Leaf values, left to right. Padded so that any byte indexes within bounds.
    values: Vec<f64>,
    /// Beside each value, its leaf's index in the forest.
    leaves: Vec<u32>,
    trees: Vec<Code>,
}

struct Compiler<'a> {
    forest: &'a Forest,
    program: Program,
    windows: HashMap<(usize, u16, bool), u32>,
    /// For each categorical input, its newest plane and how many bits of it are taken.
    sets: HashMap<usize, (u32, u8)>,
}

impl Compiler<'_> {
    fn compile(forest: &Forest) -> Program {
        let mut compiler =
            Compiler { forest, program: Program::default(), windows: HashMap::new(), sets: HashMap::new() };
        for root in &forest.roots {
            let (first_step, first_value) = (compiler.program.steps.len(), compiler.program.values.len());
            let mut code = Code::Walk;
            if compiler.fits_a_byte(root.start) {
                compiler.emit(root.start, first_value);
                code = Code::Steps { steps: first_step..compiler.program.steps.len(), first_value };
            }
            compiler.program.trees.push(code);
        }
        compiler.program.values.extend([0.0; 256]);
        compiler.program
    }

    fn fits_a_byte(&self, root: Child) -> bool {
        let (mut pending, mut leaves) = (vec![root], 0);
        while let Some(at) = pending.pop() {
            if at.is_leaf() { leaves += 1 } else { pending.extend(self.forest.nodes[at.index()].children) }
        }
        leaves <= 256
    }

    fn emit(&mut self, at: Child, first_value: usize) {
        if at.is_leaf() {
            self.program.leaves.push(at.index() as u32);
            return self.program.values.push(self.forest.leaves[at.index()]);
        }
        let node = &self.forest.nodes[at.index()];
        let (plane, mask, threshold) = if node.is_categorical() { self.set_test(node) } else { self.window_test(node) };
        let (step, leaves_before) = (self.program.steps.len(), self.program.values.len());
        let first_leaf = (leaves_before - first_value) as u8;
        self.program.steps.push(Step { plane, mask, threshold, first_leaf, left_leaves: 0 });
        self.emit(node.children[0], first_value);
        self.program.steps[step].left_leaves = (self.program.values.len() - leaves_before) as u8;
        self.emit(node.children[1], first_value);
    }

    fn window_test(&mut self, node: &Node) -> (u32, i8, i8) {
        let (input, base) = (node.input(), (node.operand / WINDOW * WINDOW) as u16);
        let planes = &mut self.program.planes;
        let plane = self.windows.entry((input, base, node.missing_left())).or_insert_with(|| {
            planes.push(Plane::Window { input, base, missing: if node.missing_left() { 0 } else { u8::MAX } });
            planes.len() as u32 - 1
        });
        (*plane, -1, signed((node.operand % WINDOW) as u8))
    }

    fn set_test(&mut self, node: &Node) -> (u32, i8, i8) {
        let input = node.input();
        let (plane, taken) = self.sets.entry(input).or_insert((0, SETS_PER_PLANE));
        if *taken == SETS_PER_PLANE {
            (*plane, *taken) = (self.program.planes.len() as u32, 0);
            self.program.planes.push(Plane::Sets { input, by_bin: vec![0; self.forest.inputs[input].bins] });
        }
        let bit = 1 << *taken;
        *taken += 1;
        if let Plane::Sets { by_bin, .. } = &mut self.program.planes[*plane as usize] {
            let going_right =
                by_bin.iter_mut().enumerate().filter(|(bin, _)| !self.forest.goes_left(node, *bin as u16));
            going_right.for_each(|(_, bits)| *bits |= bit);
        }
        (*plane, bit as i8, 0)
    }
}

/// Keeps the order. AVX2 compares only signed bytes.
#[inline(always)]
fn signed(byte: u8) -> i8 {
    (byte ^ 0x80) as i8
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Bytes(pub [i8; BLOCK]);

impl Plane {
    #[inline(always)]
    fn fill<'a>(&self, bins: impl Fn(usize) -> &'a [u16], Bytes(bytes): &mut Bytes) {
        match self {
            &Self::Window { input, base, missing } => {
                for (byte, &bin) in bytes.iter_mut().zip(bins(input)) {
                    *byte = signed(if bin == 0 { missing } else { bin.saturating_sub(base).min(255) as u8 });
                }
            }
            Self::Sets { input, by_bin } => {
                for (byte, &bin) in bytes.iter_mut().zip(bins(*input)) {
                    *byte = by_bin[usize::from(bin)] as i8;
                }
            }
        }
    }
}

#[inline(always)]
fn find_leaves(isa: Isa, steps: &[Step], planes: &[Bytes]) -> [u8; BLOCK] {
    match isa.level() {
        // SAFETY: the `Isa` proves that the CPU has AVX-512.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => return unsafe { super::x86::find_leaves_avx512(steps, planes) },
        // SAFETY: the `Isa` proves that the CPU has AVX2.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => return unsafe { super::x86::find_leaves_avx2(steps, planes) },
        Level::Portable => {}
    }
    let mut leaves = [0_u8; BLOCK];
    for &Step { plane, mask, threshold, first_leaf, left_leaves } in steps {
        for (leaf, &byte) in leaves.iter_mut().zip(&planes[plane as usize].0) {
            // Masks and not branches, or the compiler may not vectorise it.
            let all_if = |condition: bool| u8::from(condition).wrapping_neg();
            *leaf = leaf.wrapping_add(all_if(*leaf == first_leaf) & all_if(byte & mask > threshold) & left_leaves);
        }
    }
    leaves
}

/// A column for each of the forest's inputs. Only linear leaves read `regressors`.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bins: &'a [&'a [u16]],
    regressors: &'a [&'a [f64]],
}

impl Rows<'_> {
    #[inline(always)]
    fn walk(self, forest: &Forest, start: Child, row: usize) -> f64 {
        forest.leaf_value(forest.walk(start, |input| self.bins[input][row]), |input| self.regressors[input][row])
    }
}

/// Adds to the margins of whole and well-filled blocks, and returns how many rows that was.
#[inline(always)]
fn score_blocks(isa: Isa, forest: &Forest, program: &Program, inputs: Rows, margins: &mut [f64]) -> usize {
    let rows = margins.len() / forest.intercepts.len();
    let outputs = forest.intercepts.len();
    let mut planes = vec![Bytes([0; BLOCK]); program.planes.len()];
    let mut sums = vec![[0.0; BLOCK]; outputs];
    let mut start = 0;
    while rows - start >= MIN_BLOCK_ROWS {
        let length = BLOCK.min(rows - start);
        for (plane, bytes) in program.planes.iter().zip(&mut planes) {
            plane.fill(|input| &inputs.bins[input][start..][..length], bytes);
        }
        for (output, sums) in sums.iter_mut().enumerate() {
            let margins = margins[start * outputs + output..].iter().step_by(outputs);
            sums[..length].iter_mut().zip(margins).for_each(|(sum, &margin)| *sum = margin);
        }
        for (root, code) in forest.roots.iter().zip(&program.trees) {
            let sums = &mut sums[root.output as usize];
            if let Code::Steps { steps, first_value } = code {
                let leaves = find_leaves(isa, &program.steps[steps.clone()], &planes);
                if forest.linear.is_empty() {
                    let values: &[f64; 256] = program.values[*first_value..].first_chunk().expect("values are padded");
                    for (sum, leaf) in sums.iter_mut().zip(leaves) {
                        *sum += values[usize::from(leaf)];
                    }
                } else {
                    for ((row, sum), leaf) in (start..start + length).zip(sums).zip(leaves) {
                        let leaf = program.leaves[first_value + usize::from(leaf)] as usize;
                        *sum += forest.leaf_value(leaf, |input| inputs.regressors[input][row]);
                    }
                }
            } else {
                for (row, sum) in (start..start + length).zip(sums) {
                    *sum += inputs.walk(forest, root.start, row);
                }
            }
        }
        for (output, sums) in sums.iter().enumerate() {
            let margins = margins[start * outputs + output..].iter_mut().step_by(outputs);
            margins.zip(&sums[..length]).for_each(|(margin, &sum)| *margin = sum);
        }
        start += length;
    }
    start
}

#[inline(always)]
fn add_leaves(isa: Isa, forest: &Forest, program: Option<&Program>, inputs: Rows, margins: &mut [f64]) {
    let done = match program {
        Some(program) => score_blocks(isa, forest, program, inputs, margins),
        None => 0,
    };
    for (row, margins) in margins.chunks_mut(forest.intercepts.len()).enumerate().skip(done) {
        for root in &forest.roots {
            margins[root.output as usize] += inputs.walk(forest, root.start, row);
        }
    }
}

/// Adds the values of trees that are not linear to row-major margins. `bins` has a column for each input.
pub(crate) fn add_margins(isa: Isa, forest: &Forest, bins: &[&[u16]], margins: &mut [f64]) {
    let program = Compiler::compile(forest);
    margins.par_chunks_mut(TASK_ROWS * forest.intercepts.len()).enumerate().for_each(|(task, margins)| {
        let bins: Vec<_> = bins.iter().map(|column| &column[task * TASK_ROWS..]).collect();
        isa.run(
            #[inline(always)]
            || add_leaves(isa, forest, Some(&program), Rows { bins: &bins, regressors: &[] }, margins),
        );
    });
}

pub(super) fn predict(isa: Isa, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Vec<f64> {
    let forest = &model.forest;
    let mut bins = vec![0; columns.len() * rows];
    for (input, (column, binner)) in columns.iter().enumerate() {
        bin_column(isa, column, binner, &mut bins[input * rows..][..rows]);
    }
    let bins: Vec<_> = bins.chunks(rows.max(1)).collect();
    let regressors = columns.iter().map(|(column, _)| if let Values::F64(it) = &column.values { &it[..] } else { &[] });
    let regressors: Vec<_> = regressors.collect();
    let mut margins = forest.intercepts.repeat(rows);
    let program = (rows >= MIN_BLOCK_ROWS).then(|| model.program.get_or_init(|| Compiler::compile(forest)));
    isa.run(
        #[inline(always)]
        || {
            add_leaves(isa, forest, program, Rows { bins: &bins, regressors: &regressors }, &mut margins);
            for margins in margins.chunks_mut(if link.mixes_outputs() { forest.intercepts.len() } else { usize::MAX }) {
                link.apply(margins);
            }
        },
    );
    margins
}
