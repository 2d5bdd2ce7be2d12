//! What is known of a growing tree: its nodes, those expanded ahead of their turn too, and their histogram slots.

use std::collections::BinaryHeap;
use std::ops::Range;

use super::constraints::Region;
use crate::device::{Shape, Split};
use crate::model::Child;

pub(super) struct Node {
    pub rows: Range<usize>,
    pub depth: usize,
    /// A hash of the turns from the root.
    pub path: u64,
    pub region: Region,
    pub split: Split,
    /// Held while the node may yet be expanded.
    pub slot: Option<usize>,
    /// Whether a device has got it to expand, now or before.
    pub is_lent: bool,
    pub children: Option<[usize; 2]>,
}

/// The gain's bits (which order as positive doubles do), the path to break ties, and the node.
pub(super) type Queue = BinaryHeap<(u64, u64, usize)>;

pub(super) struct Nodes {
    pub all: Vec<Node>,
    pub free_slots: Vec<usize>,
    slots_made: usize,
}

impl Nodes {
    pub fn with_room(leaves: usize) -> Self {
        Self { all: Vec::with_capacity(2 * leaves), free_slots: Vec::with_capacity(leaves), slots_made: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, node: Node) -> usize {
        let index = self.all.len();
        let is_final = node.split.gain <= 0.0;
        self.all.push(node);
        if is_final {
            self.retire(index);
        }
        index
    }

    pub fn new_slot(&mut self) -> usize {
        self.free_slots.pop().unwrap_or_else(|| {
            self.slots_made += 1;
            self.slots_made - 1
        })
    }

    pub fn slots_held(&self) -> usize {
        self.slots_made - self.free_slots.len()
    }

    /// Frees the histograms of a node that will never be split, and of any expanded below it.
    pub fn retire(&mut self, index: usize) {
        let (mut next, mut pending) = (Some(index), Vec::new());
        while let Some(index) = next.take().or_else(|| pending.pop()) {
            self.free_slots.extend(self.all[index].slot.take());
            pending.extend(self.all[index].children.iter().flatten());
        }
    }

    pub fn enqueue(&self, queue: &mut Queue, indices: &[usize]) {
        let nodes = indices.iter().map(|&index| (index, &self.all[index])).filter(|(_, node)| node.split.gain > 0.0);
        queue.extend(nodes.map(|(index, node)| (node.split.gain.to_bits(), node.path, index)));
    }

    /// Plays best-first order forward over what is known, and retires what it leaves after `splits_left` splits.
    /// Learning about more nodes can only push those further back.
    pub fn retire_unreachable(&mut self, mut queue: Queue, splits_left: usize) {
        for _ in 0..splits_left {
            let Some((_, _, index)) = queue.pop() else { break };
            self.all[index].children.iter().for_each(|children| self.enqueue(&mut queue, children));
        }
        queue.into_iter().for_each(|(_, _, index)| self.retire(index));
    }
}

/// Numbers the branches in best-first order, and the leaves in the order that the branches name them.
pub(super) fn shape(nodes: &[Node], branches: &[usize]) -> Shape {
    let mut numbers = vec![None; nodes.len()];
    branches.iter().enumerate().for_each(|(number, &index)| numbers[index] = Some(Child::branch(number)));
    let mut shape =
        Shape { branches: Vec::with_capacity(branches.len()), runs: Vec::with_capacity(branches.len() + 1) };
    let mut leaves = Vec::with_capacity(branches.len() + 1);
    leaves.extend(branches.is_empty().then_some((0, 0)));
    for node in branches.iter().map(|&index| &nodes[index]) {
        let children = node.children.expect("a branch was expanded").map(|child| {
            numbers[child].unwrap_or_else(|| {
                leaves.push((leaves.len(), child));
                Child::leaf(leaves.len() - 1)
            })
        });
        shape.branches.push((node.split, children));
    }
    // A leaf that was expanded in vain has its rows in several runs.
    while let Some((leaf, index)) = leaves.pop() {
        match nodes[index].children {
            Some(children) => leaves.extend(children.map(|child| (leaf, child))),
            None => shape.runs.push((leaf, nodes[index].rows.clone())),
        }
    }
    shape
}
