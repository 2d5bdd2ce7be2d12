//! Scoring rows whose features are in several places. Each holder decides the nodes that test its own features, and
//! the trees are walked from the merged bits.

use super::{Predictor, Runnable, SLICE_ROWS};
use crate::data::{Binner, Column};
use crate::error::Result;
use crate::model::Forest;
use crate::objective::Link;

/// The most that the bits of one block of rows take, unless a single row's take more.
const BLOCK_BYTES: usize = 16 << 20;

/// One of the forest's inputs, by its number.
pub(crate) type Held<'a> = (usize, &'a Column, &'a Binner);

pub(crate) trait Holder: Predictor {
    fn decide(&self, model: &Runnable, inputs: &[Held], rows: usize) -> Result<Decisions>;

    /// Row-major predictions. The forest has no linear leaves.
    fn predict_decided(&self, model: &Runnable, decisions: &Decisions, link: Link) -> Result<Vec<f64>>;
}

/// For each row, a *decision* bit for each node and then a *missing* bit for each. A decision is 1 if the node's
/// value is present and goes left. To a holder, the values of other holders are missing.
pub(crate) struct Decisions {
    pub words: Vec<u32>,
    /// Words in each of a row's two vectors.
    pub width: usize,
}

impl Decisions {
    pub fn width_for(forest: &Forest) -> usize {
        forest.nodes.len().div_ceil(32).max(1)
    }

    pub fn block_rows(forest: &Forest) -> usize {
        (BLOCK_BYTES / (2 * size_of::<u32>() * Self::width_for(forest))).clamp(1, SLICE_ROWS)
    }

    /// What a holder of nothing decides.
    pub fn none(forest: &Forest, rows: usize) -> Self {
        let width = Self::width_for(forest);
        Self { words: [vec![0; width], vec![u32::MAX; width]].concat().repeat(rows), width }
    }

    pub fn rows(&self) -> std::slice::ChunksExact<'_, u32> {
        self.words.chunks_exact(2 * self.width)
    }

    pub fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, u32> {
        self.words.chunks_exact_mut(2 * self.width)
    }

    pub fn merge_row(merged: &mut [u32], other: &[u32]) {
        let ((decisions, missing), other) = (merged.split_at_mut(other.len() / 2), other.split_at(other.len() / 2));
        decisions.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
        missing.iter_mut().zip(other.1).for_each(|(word, other)| *word &= other);
    }
}

/// Deals the features out to the holders. The first walks the trees.
pub(crate) struct ByColumns<'a>(pub &'a [&'a dyn Holder]);

impl Predictor for ByColumns<'_> {
    fn slice_rows(&self, model: &Runnable) -> usize {
        Decisions::block_rows(&model.forest)
    }

    fn predict(&self, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Result<Vec<f64>> {
        let mut merged = Decisions::none(&model.forest, rows);
        for (number, holder) in self.0.iter().enumerate() {
            let inputs = columns.iter().enumerate().map(|(input, &(column, binner))| (input, column, binner));
            let own: Vec<_> = inputs.filter(|it| model.forest.inputs[it.0].feature % self.0.len() == number).collect();
            let decided = holder.decide(model, &own, rows)?;
            merged.rows_mut().zip(decided.rows()).for_each(|(merged, row)| Decisions::merge_row(merged, row));
        }
        self.0[0].predict_decided(model, &merged, link)
    }
}
