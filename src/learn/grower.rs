//! Growing one tree, best leaf first.
//!
//! Strict best-first order would ask a device for one small job at a time. So each round expands several promising
//! leaves, and a split joins the tree only when best-first order reaches it. The tree is the same at any pace.

use std::collections::BinaryHeap;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::Monitor;
use super::constraints::{Constraints, Region};
use super::sampling::TreeSampler;
use crate::data::identity::draw;
use crate::device::{Expansion, Pace, Permit, Search, Shape, Split, TreeSetup, TreeTrainer};
use crate::error::Result;
use crate::model::Child;

pub(super) struct Grower<'a> {
    pub setup: &'a TreeSetup,
    pub constraints: &'a Constraints,
    pub sampler: TreeSampler,
    pub max_leaves: usize,
    pub max_depth: usize,
    pub pace: Pace,
}

struct Node {
    rows: Range<usize>,
    depth: usize,
    /// A hash of the turns from the root.
    path: u64,
    region: Region,
    split: Split,
    /// Held while the node may yet be expanded.
    slot: Option<usize>,
    children: Option<[usize; 2]>,
}

/// The gain's bits (which order as positive doubles do), the path to break ties, and the node.
type Queue = BinaryHeap<(u64, u64, usize)>;

#[derive(Default)]
struct Nodes {
    all: Vec<Node>,
    free_slots: Vec<usize>,
    slots_made: usize,
    /// Scratch space: the round's work, and its children's regions.
    expansions: Vec<Expansion>,
    regions: Vec<[Region; 2]>,
}

impl Nodes {
    #[inline(always)]
    fn add(&mut self, node: Node) -> usize {
        let index = self.all.len();
        let is_final = node.split.gain <= 0.0;
        self.all.push(node);
        if is_final {
            self.retire(index);
        }
        index
    }

    fn new_slot(&mut self) -> usize {
        self.free_slots.pop().unwrap_or_else(|| {
            self.slots_made += 1;
            self.slots_made - 1
        })
    }

    fn slots_held(&self) -> usize {
        self.slots_made - self.free_slots.len()
    }

    /// Frees the histograms of a node that will never be split, and of any expanded below it.
    fn retire(&mut self, index: usize) {
        let (mut next, mut pending) = (Some(index), Vec::new());
        while let Some(index) = next.take().or_else(|| pending.pop()) {
            self.free_slots.extend(self.all[index].slot.take());
            pending.extend(self.all[index].children.iter().flatten());
        }
    }

    fn enqueue(&self, queue: &mut Queue, indices: &[usize]) {
        let nodes = indices.iter().map(|&index| (index, &self.all[index])).filter(|(_, node)| node.split.gain > 0.0);
        queue.extend(nodes.map(|(index, node)| (node.split.gain.to_bits(), node.path, index)));
    }

    /// Plays best-first order forward over what is known, and retires what it leaves after `splits_left` splits.
    /// Learning about more nodes can only push those further back.
    fn retire_unreachable(&mut self, mut queue: Queue, splits_left: usize) {
        for _ in 0..splits_left {
            let Some((_, _, index)) = queue.pop() else { break };
            self.all[index].children.iter().for_each(|children| self.enqueue(&mut queue, children));
        }
        queue.into_iter().for_each(|(_, _, index)| self.retire(index));
    }
}

impl Grower<'_> {
    pub fn grow(&self, trainer: &mut dyn TreeTrainer, monitor: &dyn Monitor) -> Result<Shape> {
        let room = self.max_leaves.min(1_024);
        let mut nodes =
            Nodes { all: Vec::with_capacity(2 * room), free_slots: Vec::with_capacity(room), ..Nodes::default() };
        let root_permits = self.constraints.permits(&Region::WHOLE, &self.sampler, 0);
        let split = trainer.plant(self.setup, &root_permits)?;
        let slot = Some(nodes.new_slot());
        let root = nodes.add(Node {
            rows: 0..split.rows as usize,
            depth: 0,
            path: 0,
            region: Region::WHOLE,
            split,
            slot,
            children: None,
        });
        let mut open = Queue::with_capacity(room);
        nodes.enqueue(&mut open, &[root]);
        let mut branches = Vec::with_capacity(room);
        while let Some(&(_, _, best)) = open.peek()
            && branches.len() + 1 < self.max_leaves
        {
            if let Some(children) = nodes.all[best].children {
                open.pop();
                nodes.enqueue(&mut open, &children);
                branches.push(best);
            } else {
                monitor.check_cancelled()?;
                let splits_left = self.max_leaves - 1 - branches.len();
                let chosen: &[usize] = match self.pace.leaves {
                    1 => &[best],
                    _ => &self.choose(&nodes, &mut open, splits_left),
                };
                // This looks at every leaf, so it waits until it can save making a slot.
                if nodes.free_slots.len() < chosen.len() && nodes.slots_held() > splits_left {
                    nodes.retire_unreachable(open.clone(), splits_left);
                }
                self.expand(trainer, &mut nodes, chosen, splits_left, &root_permits)?;
            }
        }
        Ok(shape(&nodes.all, &branches))
    }

    /// Plays best-first order forward over what is known, and picks the unexpanded leaves that it meets first.
    fn choose(&self, nodes: &Nodes, open: &mut Queue, splits_left: usize) -> Vec<usize> {
        // Without a floor, a tree's last few splits would take a round each.
        let horizon = ((splits_left as f64 * self.pace.share).ceil() as usize).max(self.pace.leaves / 4);
        let (mut chosen, mut rows) = (Vec::new(), 0);
        // `open` gets back what is borrowed from it, since a copy would cost as much as the tree has leaves.
        let (mut borrowed, mut below) = (Vec::new(), Queue::new());
        for _ in 0..horizon.min(splits_left) {
            let next = match open.peek() > below.peek() {
                true => open.pop().inspect(|&next| borrowed.push(next)),
                false => below.pop(),
            };
            let Some((_, _, index)) = next else { break };
            match nodes.all[index].children {
                Some(children) => nodes.enqueue(&mut below, &children),
                None => {
                    rows += nodes.all[index].rows.len();
                    chosen.push(index);
                }
            }
            if chosen.len() >= self.pace.leaves || rows >= self.pace.rows {
                break;
            }
        }
        open.extend(borrowed);
        chosen
    }

    fn expand(
        &self,
        trainer: &mut dyn TreeTrainer,
        nodes: &mut Nodes,
        chosen: &[usize],
        splits_left: usize,
        root_permits: &Arc<[Permit]>,
    ) -> Result<()> {
        let permits = |region: &Region, path: u64| match self.constraints.are_uniform(&self.sampler) {
            true => Arc::clone(root_permits),
            false => self.constraints.permits(region, &self.sampler, path),
        };
        let (mut expansions, mut regions) = (take(&mut nodes.expansions), take(&mut nodes.regions));
        for &index in chosen {
            let may_split_again = splits_left > 1 && nodes.all[index].depth + 1 < self.max_depth;
            let slot = if may_split_again { nodes.all[index].slot.take() } else { None };
            let slots = slot.map(|slot| [slot, nodes.new_slot()]);
            let node = &nodes.all[index];
            let sides = self.constraints.divide(&node.region, &node.split);
            let search = slots.map(|slots| Search {
                slots,
                permits: [permits(&sides[0], draw(node.path, 0)), permits(&sides[1], draw(node.path, 1))],
                bounds: [sides[0].bounds, sides[1].bounds],
            });
            regions.push(sides);
            expansions.push(Expansion { rows: node.rows.clone(), depth: node.depth, split: node.split, search });
        }
        let results = trainer.expand(self.setup, &expansions)?;
        for (((&index, expansion), splits), regions) in
            chosen.iter().zip(&expansions).zip(&results).zip(regions.drain(..))
        {
            nodes.retire(index);
            let middle = expansion.rows.start + splits[0].rows as usize;
            let (path, first) = (nodes.all[index].path, nodes.all.len());
            for (side, region) in regions.into_iter().enumerate() {
                nodes.add(Node {
                    rows: if side == 0 { expansion.rows.start..middle } else { middle..expansion.rows.end },
                    depth: expansion.depth + 1,
                    path: draw(path, side as u64),
                    region,
                    split: splits[side],
                    slot: expansion.search.as_ref().map(|search| search.slots[side]),
                    children: None,
                });
            }
            nodes.all[index].children = Some([first, first + 1]);
        }
        expansions.clear();
        (nodes.expansions, nodes.regions) = (expansions, regions);
        Ok(())
    }
}

/// Numbers the branches in best-first order, and the leaves in the order that the branches name them.
fn shape(nodes: &[Node], branches: &[usize]) -> Shape {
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

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::super::Options;
    use super::*;
    use crate::data::{ColumnSpec, Cuts, Layout, RowSchema, Survey};
    use crate::objective::fixed::{Scales, Sums};

    /// Draws each node's split from its rows, and checks that a histogram is kept for as long as it is needed.
    struct Drawn {
        pace: Pace,
        /// The rows whose histogram is in each.
        slots: Vec<Range<usize>>,
    }

    impl Drawn {
        fn split(rows: &Range<usize>) -> Split {
            let drawn = draw(rows.start as u64, rows.end as u64);
            // Few values make ties, and children that gain more than their parents.
            let gain = if rows.len() < 2 { 0.0 } else { (drawn % 50 + u64::from(rows.len().ilog2())) as f64 };
            let lefts = 1 + (drawn >> 32) as usize % (rows.len() - 1).max(1);
            Split { gain, rows: rows.len() as u32, bin: lefts as u32, ..Split::default() }
        }
    }

    impl TreeTrainer for Drawn {
        fn pace(&self) -> Pace {
            self.pace
        }

        fn plant(&mut self, _: &TreeSetup, _: &[Permit]) -> Result<Split> {
            self.slots[0] = 0..20_000;
            Ok(Self::split(&self.slots[0]))
        }

        fn expand(&mut self, _: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
            assert!(leaves.len() <= self.pace.leaves);
            let expand = |Expansion { rows, split, search, .. }: &Expansion| {
                let middle = rows.start + split.bin as usize;
                let sides = [rows.start..middle, middle..rows.end];
                let Some(Search { slots, .. }) = search else { return sides.map(|side| Split::none(side.len())) };
                assert_eq!(&self.slots[slots[0]], rows);
                [0, 1].map(|side| {
                    self.slots[slots[side]] = sides[side].clone();
                    Self::split(&sides[side])
                })
            };
            Ok(leaves.iter().map(expand).collect())
        }

        fn leaf_sums(&mut self, _: &TreeSetup, _: &Shape) -> Result<Vec<Sums>> {
            unreachable!("a grower gives no values")
        }

        fn leaf_quantiles(&mut self, _: &TreeSetup, _: &Shape, _: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
            unreachable!("a grower gives no values")
        }

        fn add_leaf_values(&mut self, _: usize, _: &Shape, _: &[f64]) -> Result<()> {
            unreachable!("a grower gives no values")
        }
    }

    #[test]
    fn any_pace_grows_the_best_first_tree_within_its_slots() {
        let columns = vec![ColumnSpec::new("x", &DataType::Float64).unwrap()];
        let schema = RowSchema { label_type: DataType::Float64, columns, sources: vec![(DataType::Float64, false)] };
        let (options, scales) = (Options::default(), Scales { gradient: 1.0, hessian: 1.0, wide: true });
        let layout = Layout::new(&[Survey { cuts: Cuts::Float(vec![0.0]), varies: true }]);
        let constraints = &Constraints::new(&schema, &options, &layout, vec![0]);
        let rules = bytemuck::Zeroable::zeroed();
        let setup = &TreeSetup { output: 0, bag: None, features: None, scales, leaf_scales: scales, rules };
        for max_leaves in [2, 3, 31, 255, 3_000] {
            let grow = |(leaves, rows, share)| {
                let (pace, sampler) = (Pace { leaves, rows, share }, TreeSampler::new(&options, 1, 0));
                let mut trainer = Drawn { pace, slots: vec![0..0; max_leaves + leaves.min(max_leaves)] };
                let grower = Grower { setup, constraints, sampler, max_leaves, max_depth: usize::MAX, pace };
                let branches = grower.grow(&mut trainer, &()).unwrap().branches;
                Vec::from_iter(branches.into_iter().map(|(split, children)| (split.rows, split.bin, children)))
            };
            let strict = grow((1, 1, 0.1));
            assert_eq!(strict.len(), max_leaves - 1);
            for pace in [(2, usize::MAX, 1.0), (9, 500, 0.15), (64, usize::MAX, 0.3), (256, usize::MAX, 0.5)] {
                assert_eq!(grow(pace), strict, "{max_leaves} leaves at {pace:?}");
            }
        }
    }
}
