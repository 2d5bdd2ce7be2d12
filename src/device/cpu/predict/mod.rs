//! Scoring: a block of rows at a time through a compiled program, or for a few rows, by walking the trees.

mod abreast;
mod block;
mod mask;
mod program;

use std::ops::Range;

use rayon::prelude::*;

pub(crate) use self::program::Program;
use self::{block::Block, mask::BLOCK};
use super::bin::bin_column;
use super::isa::prefetch_start;
use super::{Isa, TASK_ROWS};
use crate::data::{Binner, Column, Values};
use crate::device::Runnable;
use crate::model::Forest;
use crate::objective::Link;

/// Fewer rows than this are cheaper to walk than to pad to a block.
const MIN_BLOCK_ROWS: usize = 12;

/// A column for each of the forest's inputs. Only linear leaves read `regressors`.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bins: &'a [&'a [u16]],
    regressors: &'a [&'a [f64]],
}

impl<'a> Rows<'a> {
    /// An input's bins in a block. Those of held-out rows were made long ago, and have left the cache.
    #[inline(always)]
    fn fetching_next(self, input: usize, block: Range<usize>) -> &'a [u16] {
        let later = &self.bins[input][block.end..];
        prefetch_start(&later[..BLOCK.min(later.len())]);
        &self.bins[input][block]
    }

    #[inline(always)]
    fn leaf_value(self, forest: &Forest, leaf: usize, row: usize) -> f64 {
        forest.leaf_value(leaf, |input| self.regressors[input][row])
    }
}

fn add_leaves(isa: Isa, forest: &Forest, program: &Program, inputs: Rows, margins: &mut [f64]) {
    let outputs = forest.intercepts.len();
    if margins.len() < MIN_BLOCK_ROWS * outputs {
        return abreast::add_leaves(forest, inputs, margins);
    }
    // Even a short last block is not walked, as the program is in the cache by then and the forest may not be.
    let mut block = Block::new(isa, forest, program);
    for (margins, start) in margins.chunks_mut(BLOCK * outputs).zip((0..).step_by(BLOCK)) {
        block.add_leaves(inputs, start, margins);
    }
}

/// Adds the values of trees that are not linear to row-major margins. `bins` has a column for each input.
pub(crate) fn add_margins(isa: Isa, forest: &Forest, bins: &[&[u16]], margins: &mut [f64]) {
    let program = Program::new(forest);
    margins.par_chunks_mut(TASK_ROWS * forest.intercepts.len()).enumerate().for_each(|(task, margins)| {
        let bins: Vec<_> = bins.iter().map(|column| &column[task * TASK_ROWS..]).collect();
        add_leaves(isa, forest, &program, Rows { bins: &bins, regressors: &[] }, margins);
    });
}

/// Where each of many models has a few hundred rows, a column's values and edges are seldom in the cache.
fn fetch_start(column: &Column, binner: &Binner) {
    if let Binner::Keys(edges) = binner {
        prefetch_start(&edges.keys);
    }
    prefetch_start(column.bytes());
}

pub(super) fn predict(isa: Isa, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Vec<f64> {
    let forest = &model.forest;
    let mut bins = vec![0; columns.len() * rows];
    for (input, (column, binner)) in columns.iter().enumerate() {
        if let Some(&(next, binner)) = columns.get(input + 1).filter(|_| rows >= MIN_BLOCK_ROWS) {
            fetch_start(next, binner);
        }
        bin_column(isa, column, binner, &mut bins[input * rows..][..rows]);
    }
    let bins: Vec<_> = bins.chunks(rows.max(1)).collect();
    let regressors = columns.iter().map(|(column, _)| if let Values::F64(it) = &column.values { &it[..] } else { &[] });
    let regressors: Vec<_> = regressors.collect();
    let mut margins = forest.intercepts.repeat(rows);
    add_leaves(isa, forest, model.program(), Rows { bins: &bins, regressors: &regressors }, &mut margins);
    isa.run(
        #[inline(always)]
        || {
            for margins in margins.chunks_mut(if link.mixes_outputs() { forest.intercepts.len() } else { usize::MAX }) {
                link.apply(margins);
            }
        },
    );
    margins
}
