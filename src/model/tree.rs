//! One tree, as it is stored.

use serde::{Deserialize, Serialize};

use crate::data::View;

/// A branch's index, or the complement of a leaf's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Child(i32);

impl Child {
    pub fn branch(index: usize) -> Self {
        Self(index as i32)
    }

    pub fn leaf(index: usize) -> Self {
        Self(!(index as i32))
    }

    /// The root of a tree that has `branches`.
    pub fn root(branches: usize) -> Self {
        if branches == 0 { Self::leaf(0) } else { Self::branch(0) }
    }

    #[inline(always)]
    pub fn is_leaf(self) -> bool {
        self.0 < 0
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (if self.is_leaf() { !self.0 } else { self.0 }) as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub feature: u32,
    /// For an ordered feature, bins 1 to `bin` go left.
    pub bin: u16,
    /// For a categorical feature, these bins go left.
    pub categories: Vec<u16>,
    pub missing_left: bool,
    /// Left, then right. A branch comes before its children.
    pub children: [Child; 2],
    pub gain: f64,
    /// If present, the feature's categories are tested by their place in this ranking: places 1 to `bin` go left.
    #[serde(default)]
    pub ranking: Option<u32>,
    #[serde(default, skip_serializing_if = "View::is_plain")]
    pub view: View,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaf {
    /// Already shrunk by the learning rate.
    pub value: f64,
    /// The sampled training rows that reached it, and the sum of their hessians. XGBoost counts no rows.
    pub rows: u64,
    pub hessian: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// The margin that it adds to.
    pub output: u32,
    pub branches: Vec<Branch>,
    pub leaves: Vec<Leaf>,
    /// One for each leaf of an imported linear tree, and otherwise none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formulas: Vec<Formula>,
}

/// What a linear leaf gives in place of its `value`, unless one of the terms' features is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Formula {
    pub constant: f64,
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Term {
    pub feature: u32,
    /// If present, the feature's value is its category's place in this ranking, less one.
    pub ranking: Option<u32>,
    pub coefficient: f64,
}

/// The training rows that reached a node, and the mean of the leaf values that they got.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cover {
    /// In a tree that counts no rows, their hessians.
    pub rows: f64,
    pub mean: f64,
}

/// The cover of each of a tree's nodes.
pub(crate) struct Covers<'a> {
    leaves: &'a [Leaf],
    branches: Vec<Cover>,
    pub counts_rows: bool,
}

impl Tree {
    pub fn covers(&self) -> Covers<'_> {
        let counts_rows = self.leaves.iter().any(|leaf| leaf.rows > 0);
        let mut covers =
            Covers { leaves: &self.leaves, branches: vec![Cover::default(); self.branches.len()], counts_rows };
        for (index, branch) in self.branches.iter().enumerate().rev() {
            let ([left, right], shares) = (branch.children.map(|it| covers.of(it)), covers.shares(branch.children));
            let mean = shares[0] * left.mean + shares[1] * right.mean;
            covers.branches[index] = Cover { rows: left.rows + right.rows, mean };
        }
        covers
    }
}

impl Covers<'_> {
    pub fn of(&self, node: Child) -> Cover {
        if !node.is_leaf() {
            return self.branches[node.index()];
        }
        let Leaf { value, rows, hessian } = self.leaves[node.index()];
        // The bounds keep every share between 0 and 1, whatever a file says.
        let rows = if self.counts_rows { rows as f64 } else { f64::max(hessian, 0.0).min(f32::MAX.into()) };
        Cover { rows, mean: value }
    }

    /// How a branch's rows divide between its children. One that no row reached divides evenly.
    pub fn shares(&self, children: [Child; 2]) -> [f64; 2] {
        let [left, right] = children.map(|child| self.of(child).rows);
        if left + right == 0.0 { [0.5; 2] } else { [left, right].map(|rows| rows / (left + right)) }
    }
}
