//! One of XGBoost's trees, whose nodes are numbered together and may include some that were pruned.

use super::file::{Single, Tree};
use crate::import::draft::{DraftTree, Split, Test};
use crate::model::{Child, Leaf};

const LEAF: i32 = -1;
const CATEGORICAL: u8 = 1;
/// A tree with vector leaves is copied for each output, with its sets. This bounds the codes in all the copies.
const MOST_COPIED_CODES: usize = 1 << 22;

/// The tree, or for vector leaves a copy for each of `outputs`. An error completes a sentence about the tree.
pub(super) fn read(tree: &Tree, output: u32, outputs: usize, weight: f64) -> Result<Vec<DraftTree>, &'static str> {
    let width = tree.tree_param.size_leaf_vector.parse::<usize>().map_err(|_| "has no leaf size")?.max(1);
    if width > 1 && width != outputs {
        return Err("has leaves that do not match the outputs");
    }
    if width > 1 && tree.categories.len() * width > MOST_COPIED_CODES {
        return Err("has more categories times outputs than can be read");
    }
    let (splits, leaves) = shape(tree, width)?;
    let vectors = |values: &'_ [Single], at: usize, element: usize| values.get(at * width + element).copied();
    let stored = tree.leaf_weights.as_ref().unwrap_or(&tree.base_weights);
    if width > 1 && stored.len() < leaves.len() * width {
        return Err("lacks a leaf's value");
    }
    let copy = |element: usize| {
        let leaf = |&node: &usize| {
            let value = match &tree.leaf_weights {
                _ if width == 1 => Some(tree.split_conditions[node]),
                Some(_) => vectors(stored, tree.right_children[node].cast_unsigned() as usize, element),
                None => vectors(stored, node, element),
            };
            let value = weight * f64::from(value.ok_or("lacks a leaf's value")?.0);
            Ok(Leaf { value, rows: 0, hessian: statistic(&tree.sum_hessian, node) })
        };
        let leaves = leaves.iter().map(leaf).collect::<Result<_, &str>>()?;
        let output = if width == 1 { output } else { element as u32 };
        Ok(DraftTree { output, splits: splits.clone(), leaves, formulas: Vec::new() })
    };
    (0..width).map(copy).collect()
}

/// Trees with vector leaves have none before XGBoost 3.2.
fn statistic(values: &[Single], node: usize) -> f64 {
    values.get(node).map_or(0.0, |value| value.0.into())
}

/// The splits that the root leads to, parents first, and the node of each leaf. `copies` will share each gain.
fn shape(tree: &Tree, copies: usize) -> Result<(Vec<Split>, Vec<usize>), &'static str> {
    let nodes = tree.left_children.len();
    let lengths =
        [tree.right_children.len(), tree.split_indices.len(), tree.split_conditions.len(), tree.default_left.len()];
    if lengths != [nodes; 4] || ![0, nodes].contains(&tree.split_type.len()) {
        return Err("has lists of nodes that differ in length");
    }
    let (mut sets, mut codes) = (foldhash::HashMap::default(), tree.categories.as_slice());
    for (&node, &size) in tree.categories_nodes.iter().zip(&tree.categories_sizes) {
        sets.insert(node, codes.split_off(..size).ok_or("lacks a set of categories")?);
    }
    let (mut branches, mut leaves, mut is_reached) = (Vec::new(), Vec::new(), vec![false; nodes]);
    let mut reach = |node: i32, branches: &mut Vec<usize>| {
        let node = node.cast_unsigned() as usize;
        if is_reached.get_mut(node).is_none_or(|is_reached| std::mem::replace(is_reached, true)) {
            return Err("has links that do not form a tree");
        }
        let is_leaf = tree.left_children[node] == LEAF;
        let child = if is_leaf { Child::leaf(leaves.len()) } else { Child::branch(branches.len()) };
        if is_leaf {
            leaves.push(node)
        } else {
            branches.push(node)
        }
        Ok(child)
    };
    reach(0, &mut branches)?;
    let mut splits = Vec::new();
    while let Some(&node) = branches.get(splits.len()) {
        let left = reach(tree.left_children[node], &mut branches)?;
        let right = reach(tree.right_children[node], &mut branches)?;
        let missing_left = tree.default_left[node] != 0;
        let (test, children, missing_left) = if tree.split_type.get(node) == Some(&CATEGORICAL) {
            // XGBoost sends a set's members right, so the two sides change places.
            (Test::Among(sets.get(&node).ok_or("lacks a set of categories")?.to_vec()), [right, left], !missing_left)
        } else {
            let threshold = greatest_below(tree.split_conditions[node].0);
            (Test::AtMost { threshold, zero_is_missing: false }, [left, right], missing_left)
        };
        let gain = statistic(&tree.loss_changes, node) / copies as f64;
        splits.push(Split { feature: tree.split_indices[node], test, missing_left, children, gain });
    }
    Ok((splits, leaves))
}

/// The greatest double that rounds to a single below `limit`, or NaN if none does.
fn greatest_below(limit: f32) -> f64 {
    if limit == f32::NEG_INFINITY {
        return f64::NAN;
    }
    // Rounding takes an infinity for the next power of two.
    let widen =
        |single: f32| f64::from(single).clamp(-2.0 * f64::from(2_f32.powi(127)), 2.0 * f64::from(2_f32.powi(127)));
    let middle = f64::midpoint(widen(limit.next_down()), widen(limit));
    if (middle as f32) < limit { middle } else { middle.next_down() }
}

#[test]
fn a_threshold_divides_doubles_as_rounding_them_would() {
    let mut random = fastrand::Rng::with_seed(1);
    let ends = [0.0, -0.0, 1.0, f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, f32::MIN, f32::INFINITY];
    let drawn = std::iter::repeat_with(|| f32::from_bits(random.u32(..))).filter(|limit| limit.is_finite());
    for limit in ends.into_iter().chain(drawn.take(10_000)) {
        let threshold = greatest_below(limit);
        assert!((threshold as f32) < limit && threshold.next_up() as f32 >= limit, "{limit}");
    }
    assert!(greatest_below(f32::NEG_INFINITY).is_nan() && greatest_below(f32::NAN).is_nan());
}
