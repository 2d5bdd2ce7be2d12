//! Growing one tree, best leaf first.
//!
//! Strict best-first order would ask a device for one small job at a time. So several promising leaves are lent to it
//! at once, and a split joins the tree only when best-first order reaches it. The tree is the same at any pace.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Monitor;
use super::constraints::{Constraints, Region};
use super::nodes::{Node, Nodes, Queue, shape};
use super::sampling::TreeSampler;
use crate::data::identity::draw;
use crate::device::{Expansion, Frontier, Pace, Permit, Search, Shape, Split, TreeSetup, TreeTrainer};
use crate::error::Result;

pub(super) struct Grower<'a> {
    pub setup: &'a TreeSetup,
    pub constraints: &'a Constraints,
    pub sampler: TreeSampler,
    pub max_leaves: usize,
    pub max_depth: usize,
    pub pace: Pace,
}

struct Growth<'a> {
    grower: &'a Grower<'a>,
    monitor: &'a dyn Monitor,
    root_permits: Arc<[Permit]>,
    nodes: Nodes,
    /// The splittable leaves of the tree so far, and its branches in best-first order.
    open: Queue,
    branches: Vec<usize>,
    /// The leaves to lend next, unless one has come back since they were chosen.
    chosen: VecDeque<usize>,
    is_choice_stale: bool,
    /// The leaves that are out, each with its children's regions.
    out: VecDeque<(usize, [Region; 2])>,
    outcome: Result<()>,
}

impl Grower<'_> {
    pub fn grow(&self, trainer: &mut dyn TreeTrainer, monitor: &dyn Monitor) -> Result<Shape> {
        let room = self.max_leaves.min(1_024);
        let (mut nodes, mut open) = (Nodes::with_room(room), Queue::with_capacity(room));
        let root_permits = self.constraints.permits(&Region::WHOLE, &self.sampler, 0);
        let split = trainer.plant(self.setup, &root_permits)?;
        let (rows, region, slot) = (0..split.rows as usize, Region::WHOLE, Some(nodes.new_slot()));
        let root = nodes.add(Node { rows, depth: 0, path: 0, region, split, slot, is_lent: false, children: None });
        nodes.enqueue(&mut open, &[root]);
        let mut growth = Growth {
            grower: self,
            monitor,
            root_permits,
            nodes,
            open,
            branches: Vec::with_capacity(room),
            chosen: VecDeque::new(),
            is_choice_stale: true,
            out: VecDeque::new(),
            outcome: Ok(()),
        };
        trainer.expand(self.setup, &mut growth)?;
        growth.outcome.map(|()| shape(&growth.nodes.all, &growth.branches))
    }
}

impl Growth<'_> {
    fn splits_left(&self) -> usize {
        self.grower.max_leaves - 1 - self.branches.len()
    }

    /// Makes the splits that best-first order has reached, and chooses the leaves to lend next.
    fn plan(&mut self) {
        while let Some(&(_, _, best)) = self.open.peek()
            && let Some(children) = self.nodes.all[best].children
            && self.splits_left() > 0
        {
            self.open.pop();
            self.nodes.enqueue(&mut self.open, &children);
            self.branches.push(best);
        }
        self.chosen.clear();
        let splits_left = self.splits_left();
        let Some(&(_, _, best)) = self.open.peek().filter(|_| splits_left > 0 && self.outcome.is_ok()) else { return };
        self.outcome = self.monitor.check_cancelled();
        match self.grower.pace.leaves {
            _ if self.outcome.is_err() => return,
            1 => self.chosen.push_back(best),
            _ => self.choose(splits_left),
        }
        // This looks at every leaf, so it waits until it can save making a slot.
        if self.nodes.free_slots.len() < self.chosen.len() && self.nodes.slots_held() > splits_left {
            self.nodes.retire_unreachable(self.open.clone(), splits_left);
        }
    }

    /// Plays best-first order forward over what is known, and picks the unexpanded leaves that it meets first.
    fn choose(&mut self, splits_left: usize) {
        let Self { grower: Grower { pace, .. }, nodes, open, chosen, out, .. } = self;
        let horizon = ((splits_left as f64 * pace.share).ceil() as usize).max(pace.least_ranks);
        let mut rows: usize = out.iter().map(|&(index, _)| nodes.all[index].rows.len()).sum();
        // `open` gets back what is borrowed from it, since a copy would cost as much as the tree has leaves.
        let (mut borrowed, mut below) = (Vec::new(), Queue::new());
        for _ in 0..horizon.min(splits_left) {
            if out.len() + chosen.len() >= pace.leaves || rows >= pace.rows {
                break;
            }
            let next = match open.peek() > below.peek() {
                true => open.pop().inspect(|&next| borrowed.push(next)),
                false => below.pop(),
            };
            let Some((_, _, index)) = next else { break };
            match &nodes.all[index] {
                Node { children: Some(children), .. } => nodes.enqueue(&mut below, children),
                Node { is_lent: true, .. } => {}
                leaf => {
                    rows += leaf.rows.len();
                    chosen.push_back(index);
                }
            }
        }
        open.extend(borrowed);
    }

    fn permits(&self, region: &Region, path: u64) -> Arc<[Permit]> {
        let Grower { constraints, sampler, .. } = self.grower;
        match constraints.are_uniform(sampler) {
            true => Arc::clone(&self.root_permits),
            false => constraints.permits(region, sampler, path),
        }
    }
}

impl Frontier for Growth<'_> {
    fn lend(&mut self) -> Option<Expansion> {
        if std::mem::take(&mut self.is_choice_stale) {
            self.plan();
        }
        let (index, splits_left) = (self.chosen.pop_front()?, self.splits_left());
        let node = &mut self.nodes.all[index];
        node.is_lent = true;
        let may_split_again = splits_left > 1 && node.depth + 1 < self.grower.max_depth;
        let slots = node.slot.take_if(|_| may_split_again).map(|slot| [slot, self.nodes.new_slot()]);
        let node = &self.nodes.all[index];
        let sides = self.grower.constraints.divide(&node.region, &node.split);
        let search = slots.map(|slots| Search {
            slots,
            permits: [self.permits(&sides[0], draw(node.path, 0)), self.permits(&sides[1], draw(node.path, 1))],
            bounds: [sides[0].bounds, sides[1].bounds],
        });
        self.out.push_back((index, sides));
        Some(Expansion { rows: node.rows.clone(), depth: node.depth, split: node.split, search })
    }

    fn settle(&mut self, leaf @ Expansion { rows, depth, search, .. }: &Expansion, children: [Split; 2]) {
        let Self { nodes, out, .. } = self;
        let place = out.iter().position(|&(index, _)| nodes.all[index].rows == *rows);
        let (index, regions) = place.and_then(|place| out.remove(place)).expect("the leaf is out");
        nodes.retire(index);
        let (path, first) = (nodes.all[index].path, nodes.all.len());
        for (side, (rows, region)) in leaf.sides(&children).into_iter().zip(regions).enumerate() {
            nodes.add(Node {
                rows,
                depth: depth + 1,
                path: draw(path, side as u64),
                region,
                split: children[side],
                slot: search.as_ref().map(|search| search.slots[side]),
                is_lent: false,
                children: None,
            });
        }
        nodes.all[index].children = Some([first, first + 1]);
        self.is_choice_stale = true;
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use arrow::datatypes::DataType;

    use super::super::Options;
    use super::*;
    use crate::data::{ColumnSpec, Cuts, Layout, RowSchema, Survey};
    use crate::device::expand_in_rounds;
    use crate::objective::fixed::{Scales, Sums};

    /// Draws each node's split from its rows, and checks that a histogram is kept for as long as it is needed.
    struct Drawn {
        pace: Pace,
        /// Picks the leaf that comes back next. Without it, they go in rounds.
        shuffler: Option<fastrand::Rng>,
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

        fn children(&mut self, Expansion { rows, split, search, .. }: &Expansion) -> [Split; 2] {
            let middle = rows.start + split.bin as usize;
            let sides = [rows.start..middle, middle..rows.end];
            let Some(Search { slots, .. }) = search else { return sides.map(|side| Split::none(side.len())) };
            assert_eq!(&self.slots[slots[0]], rows);
            [0, 1].map(|side| {
                self.slots[slots[side]] = sides[side].clone();
                Self::split(&sides[side])
            })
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

        fn expand(&mut self, _: &TreeSetup, frontier: &mut dyn Frontier) -> Result<()> {
            let Some(mut shuffler) = self.shuffler.take() else {
                return expand_in_rounds(frontier, |leaves| {
                    assert!(leaves.len() <= self.pace.leaves);
                    Ok(leaves.iter().map(|leaf| self.children(leaf)).collect())
                });
            };
            let mut out = Vec::from_iter(frontier.lend());
            while let Some(index) = shuffler.choice(0..out.len()) {
                let leaf = out.swap_remove(index);
                frontier.settle(&leaf, self.children(&leaf));
                out.extend(std::iter::from_fn(|| frontier.lend()));
                assert!(out.len() <= self.pace.leaves);
            }
            Ok(())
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
    fn any_pace_and_order_of_return_grows_the_best_first_tree_within_its_slots() {
        let columns = vec![ColumnSpec::new("x", &DataType::Float64).unwrap()];
        let schema = RowSchema { label_type: DataType::Float64, columns, sources: vec![(DataType::Float64, false)] };
        let (options, scales) = (Options::default(), Scales { gradient: 1.0, hessian: 1.0, wide: true });
        let layout = Layout::new(&[Survey { cuts: Cuts::Float(vec![0.0]), varies: true }]);
        let constraints = &Constraints::new(&schema, &options, &layout, vec![0]);
        let rules = bytemuck::Zeroable::zeroed();
        let setup = &TreeSetup { output: 0, bag: None, features: None, scales, leaf_scales: scales, rules };
        for max_leaves in [2, 3, 31, 255, 3_000] {
            let grow = |(leaves, rows, share), seed: Option<u64>| {
                let (pace, sampler) =
                    (Pace { leaves, rows, share, least_ranks: leaves / 4 }, TreeSampler::new(&options, 1, 0));
                let shuffler = seed.map(fastrand::Rng::with_seed);
                let mut trainer = Drawn { pace, shuffler, slots: vec![0..0; max_leaves + leaves.min(max_leaves)] };
                let grower = Grower { setup, constraints, sampler, max_leaves, max_depth: usize::MAX, pace };
                let branches = grower.grow(&mut trainer, &()).unwrap().branches;
                Vec::from_iter(branches.into_iter().map(|(split, children)| (split.rows, split.bin, children)))
            };
            let strict = grow((1, 1, 0.1), None);
            assert_eq!(strict.len(), max_leaves - 1);
            for pace in [(2, usize::MAX, 1.0), (9, 500, 0.15), (64, usize::MAX, 0.3), (256, usize::MAX, 0.5)] {
                for seed in [None, Some(1), Some(2), Some(3)] {
                    assert_eq!(grow(pace, seed), strict, "{max_leaves} leaves at {pace:?}, shuffled by {seed:?}");
                }
            }
        }
    }
}
