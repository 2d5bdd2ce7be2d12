//! A trained model: what it holds, how it is stored, and the flat form that devices run.

mod describe;
mod forest;
mod format;
mod tree;

use serde::{Deserialize, Serialize};

pub(crate) use forest::{Forest, Node};
pub(crate) use format::ModelId;
pub(crate) use tree::{Branch, Child, Leaf, Tree};

use crate::data::{ColumnSpec, Cuts};
use crate::objective::{Classes, Link, Objective};

/// The stored fields, in stored order. Changing this type, or one inside it, changes the format: see `format.rs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ensemble {
    pub columns: Vec<ColumnSpec>,
    /// One for each feature of `columns`. An ordered feature keeps only the thresholds that a tree tests.
    pub cuts: Vec<Cuts>,
    pub objective: Objective,
    pub classes: Classes,
    pub link: Link,
    /// One for each output.
    pub intercepts: Vec<f64>,
    pub trees: Vec<Tree>,
    /// The training options, as a JSON object.
    pub options: String,
    pub rows_used: u64,
    pub rows_skipped: u64,
}

impl Ensemble {
    /// Each feature's column, and its element in that column.
    pub fn features(&self) -> impl Iterator<Item = (&ColumnSpec, usize)> {
        self.columns.iter().flat_map(|column| (0..column.feature_count()).map(move |element| (column, element)))
    }

    /// Drops the thresholds that no tree tests, and renumbers the bins in the trees to match.
    pub fn drop_unused_thresholds(&mut self) {
        let mut used = vec![Vec::new(); self.cuts.len()];
        for branch in self.trees.iter().flat_map(|tree| &tree.branches).filter(|branch| branch.bin > 0) {
            used[branch.feature as usize].push(branch.bin);
        }
        for (bins, cuts) in used.iter_mut().zip(&mut self.cuts) {
            bins.sort_unstable();
            bins.dedup();
            let kept = bins.iter().map(|&bin| usize::from(bin) - 1);
            match cuts {
                Cuts::Float(thresholds) => *thresholds = kept.map(|index| thresholds[index]).collect(),
                Cuts::Exact(thresholds) => *thresholds = kept.map(|index| thresholds[index]).collect(),
                Cuts::Categories(_) => {}
            }
        }
        for branch in self.trees.iter_mut().flat_map(|tree| &mut tree.branches) {
            branch.bin = used[branch.feature as usize].partition_point(|&bin| bin <= branch.bin) as u16;
        }
    }
}
