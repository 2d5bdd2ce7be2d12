//! The attributes of a `TreeEnsembleRegressor`.

use super::FORMAT;
use super::graph::{Attribute, Tensor};
use crate::data::View;
use crate::error::Result;
use crate::export::splits::{Split, Test, adding_nothing};
use crate::model::{Branch, Child, Ensemble, Tree};

const BYTES_FOR_A_NODE: usize = 40;

/// What a column of the matrix holds: a feature in some view, or its categories' places in a ranking.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub feature: u32,
    pub ranking: Option<u32>,
    pub view: View,
}

impl Source {
    pub fn of(&Branch { feature, ranking, view, .. }: &Branch) -> Self {
        Self { feature, ranking, view }
    }
}

#[derive(Default)]
struct Nodes {
    trees: Vec<i64>,
    ids: Vec<i64>,
    columns: Vec<i64>,
    modes: Vec<&'static str>,
    values: Vec<f64>,
    if_true: Vec<i64>,
    if_false: Vec<i64>,
    missing_is_true: Vec<i64>,
}

#[derive(Default)]
struct Leaves {
    trees: Vec<i64>,
    ids: Vec<i64>,
    outputs: Vec<i64>,
    values: Vec<f64>,
}

/// `sources` are in order.
pub(super) fn attributes(model: &Ensemble, limits: &[Vec<f64>], sources: &[Source]) -> Result<Vec<Attribute>> {
    let (mut nodes, mut leaves) = (Nodes::default(), Leaves::default());
    let filler = model.trees.is_empty().then(|| adding_nothing(model, 0));
    for (tree, number) in model.trees.iter().chain(&filler).zip(0..) {
        let splits = splits(model, limits, tree)?;
        // A set is a chain of tests for equality, which share the child that they lead to.
        let mut starts = vec![0];
        for (index, split) in splits.iter().enumerate() {
            starts.push(starts[index] + operands(&split.test).1.len() as i64);
        }
        let id = |node: Child| {
            if node.is_leaf() { starts[splits.len()] + node.index() as i64 } else { starts[node.index()] }
        };
        for (index, (branch, split)) in tree.branches.iter().zip(&splits).enumerate() {
            let column = sources.partition_point(|&source| source < Source::of(branch));
            let (mode, values) = operands(&split.test);
            for (value, own) in values.into_iter().zip(starts[index]..) {
                let next = if own + 1 < starts[index + 1] { own + 1 } else { id(split.children[1]) };
                nodes.push([number, own], mode, column, value, [id(split.children[0]), next], split.missing_left);
            }
        }
        for (index, leaf) in tree.leaves.iter().enumerate() {
            nodes.push([number, id(Child::leaf(index))], "LEAF", 0, 0.0, [0; 2], false);
            leaves.trees.push(number);
            leaves.ids.push(id(Child::leaf(index)));
            leaves.outputs.push(tree.output.into());
            leaves.values.push(leaf.value);
        }
        FORMAT.check_size(nodes.ids.len() * BYTES_FOR_A_NODE)?;
    }
    Ok(vec![
        Attribute::integer("n_targets", model.intercepts.len() as i64),
        Attribute::integers("nodes_treeids", &nodes.trees),
        Attribute::integers("nodes_nodeids", &nodes.ids),
        Attribute::integers("nodes_featureids", &nodes.columns),
        Attribute::texts("nodes_modes", &nodes.modes),
        Attribute::tensor("nodes_values_as_tensor", Tensor::doubles(&nodes.values)),
        Attribute::integers("nodes_truenodeids", &nodes.if_true),
        Attribute::integers("nodes_falsenodeids", &nodes.if_false),
        Attribute::integers("nodes_missing_value_tracks_true", &nodes.missing_is_true),
        Attribute::integers("target_treeids", &leaves.trees),
        Attribute::integers("target_nodeids", &leaves.ids),
        Attribute::integers("target_ids", &leaves.outputs),
        Attribute::tensor("target_weights_as_tensor", Tensor::doubles(&leaves.values)),
    ])
}

/// A ranking stays a threshold here, since the graph looks up each category's place.
fn splits(model: &Ensemble, limits: &[Vec<f64>], tree: &Tree) -> Result<Vec<Split>> {
    let mut listed = 0;
    let split = |branch: &Branch| {
        let Branch { bin, missing_left, children, .. } = *branch;
        let split = match branch.ranking {
            Some(_) => Split { test: Test::AtMost(bin.into()), missing_left, children },
            None => Split::new(model, limits, branch),
        };
        listed += if let Test::Among(categories) = &split.test { categories.len() } else { 1 };
        FORMAT.check_size(listed * BYTES_FOR_A_NODE).map(|()| split)
    };
    tree.branches.iter().map(split).collect()
}

/// The mode of a test's nodes, and the value of each. Categories are numbered from 1, so none equals 0.
fn operands(test: &Test) -> (&'static str, Vec<f64>) {
    match test {
        Test::AtMost(limit) => ("BRANCH_LEQ", vec![*limit]),
        Test::Among(categories) if categories.is_empty() => ("BRANCH_EQ", vec![0.0]),
        Test::Among(categories) => ("BRANCH_EQ", categories.iter().map(|&it| it as f64 + 1.0).collect()),
    }
}

impl Nodes {
    fn push(
        &mut self,
        [tree, id]: [i64; 2],
        mode: &'static str,
        column: usize,
        value: f64,
        next: [i64; 2],
        missing: bool,
    ) {
        self.trees.push(tree);
        self.ids.push(id);
        self.columns.push(column as i64);
        self.modes.push(mode);
        self.values.push(value);
        self.if_true.push(next[0]);
        self.if_false.push(next[1]);
        self.missing_is_true.push(missing.into());
    }
}
