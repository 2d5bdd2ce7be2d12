//! How a device gets a growing tree's leaves to split.

use std::ops::Range;
use std::sync::Arc;

use super::{Bounds, Permit, Split};
use crate::error::Result;

/// The leaves of a growing tree. Several may be out at once, and they may come back in any order.
pub(crate) trait Frontier: Send {
    /// A leaf that is worth expanding beside those that are out. If there is none and none is out, growth is over.
    fn lend(&mut self) -> Option<Expansion>;

    /// Takes a leaf back, with the best split of both its children.
    fn settle(&mut self, leaf: &Expansion, children: [Split; 2]);
}

/// How far ahead of best-first order a device likes to work. It changes the speed and never the tree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The most leaves that are out at once.
    pub leaves: usize,
    /// Leaves with this many rows keep the device busy, and it takes no more beside them.
    pub rows: usize,
    /// A leaf is expanded early only if it ranks within this share of the splits still to be made.
    pub share: f64,
    /// Or within this many, since a tree's last few splits would otherwise go one at a time.
    pub least_ranks: usize,
}

#[derive(Clone)]
pub(crate) struct Expansion {
    /// The leaf's place in the row order. Its left child's rows will come first.
    pub rows: Range<usize>,
    pub depth: usize,
    pub split: Split,
    /// Absent if the children will never be split, in which case their results are not read for gain.
    pub search: Option<Search>,
}

impl Expansion {
    /// The children's places in the row order, given their splits.
    pub fn sides(&self, children: &[Split; 2]) -> [Range<usize>; 2] {
        let middle = self.rows.start + children[0].rows as usize;
        [self.rows.start..middle, middle..self.rows.end]
    }
}

#[derive(Clone)]
pub(crate) struct Search {
    /// The histogram slots of the children. The first holds the parent's on entry.
    pub slots: [usize; 2],
    /// For each child, one for each feature.
    pub permits: [Arc<[Permit]>; 2],
    pub bounds: [Bounds; 2],
}

/// Gives `expand` all the leaves that can be out together, for a device that pays for each wait.
pub(crate) fn expand_in_rounds(
    frontier: &mut dyn Frontier,
    mut expand: impl FnMut(&[Expansion]) -> Result<Vec<[Split; 2]>>,
) -> Result<()> {
    while let leaves @ [_, ..] = &Vec::from_iter(std::iter::from_fn(|| frontier.lend()))[..] {
        leaves.iter().zip(expand(leaves)?).for_each(|(leaf, children)| frontier.settle(leaf, children));
    }
    Ok(())
}
