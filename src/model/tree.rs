//! One tree, as it is stored.

use serde::{Deserialize, Serialize};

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaf {
    /// Already shrunk by the learning rate.
    pub value: f64,
    /// The sampled training rows that reached it, and the sum of their hessians.
    pub rows: u64,
    pub hessian: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// The margin that it adds to.
    pub output: u32,
    pub branches: Vec<Branch>,
    pub leaves: Vec<Leaf>,
}
