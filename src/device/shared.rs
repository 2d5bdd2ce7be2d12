//! Training on rows that several processes share. Each one's device counts and sums its own rows, the team adds those
//! up, and every member then searches the same totals. So the members' devices need not be alike.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::cpu::{Isa, Totalled};
use super::{
    Divisible, Expansion, Frontier, Grow, Pace, Permit, Problem, Shape, Split, Trainer, TreeSetup, TreeTrainer,
    add_each, expand_in_rounds,
};
use crate::error::Result;
use crate::model::Tree;
use crate::objective::fixed::{Magnitudes, Sums};
use crate::team::{DIGITS, reach_by_digits};

/// The same for all members. A round costs two exchanges, and a leaf that is expanded in vain costs a histogram.
const PACE: Pace = Pace { leaves: 64, rows: usize::MAX, share: 0.3, least_ranks: 16 };

/// The stages of one tree that touch rows, on those of one process. Ranges are of its own row order.
pub(crate) trait Part {
    /// Selects the tree's rows, and counts them.
    fn select_rows(&mut self, tree: &TreeSetup) -> Result<usize>;

    /// How many of each leaf's rows go left. A device may skip the leaves that have no search, and give 0.
    fn partition(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<usize>>;

    /// The root's running totals, or after `partition` those of one side of each leaf that has a search. A node has
    /// all bins' gradients, then their hessians and, if they are wide, their rows.
    fn totals(&mut self, tree: &TreeSetup, sides: &[usize]) -> Result<Vec<i64>>;

    fn own_leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>>;

    /// As `reach_by_digits` asks, of the residuals' keys with their sign bits flipped. Each leaf has two of `found`.
    fn digit_sums(&mut self, tree: &TreeSetup, shape: &Shape, found: &[u64], shift: u32) -> Result<Vec<i64>>;

    fn add_own_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()>;
}

/// `TreeTrainer::leaf_quantiles` by way of `Part::digit_sums`.
pub(super) fn quantiles_by_digits(
    marks: &[[i64; 2]],
    digit_sums: impl FnMut(&[u64], u32) -> Result<Vec<i64>>,
) -> Result<Vec<[i32; 2]>> {
    let found = reach_by_digits(marks.as_flattened(), u32::BITS, digit_sums)?;
    Ok(found.as_chunks().0.iter().map(|keys| keys.map(|key| (key as u32 ^ 1 << 31) as i32)).collect())
}

pub(crate) struct SharedTrainer {
    pub isa: Isa,
    pub problem: Arc<Problem>,
    /// Absent if this process has none of the rows.
    pub own: Option<Box<dyn Divisible>>,
}

impl SharedTrainer {
    /// Beyond what the process's own trainer takes.
    pub fn host_bytes(problem: &Problem) -> usize {
        (problem.slots(PACE) + 2 * PACE.leaves.min(problem.max_leaves)) * problem.layout.bins * size_of::<Sums>()
    }
}

impl Trainer for SharedTrainer {
    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>> {
        let mut sums = self.own.as_mut().map_or(Ok(Vec::new()), |own| own.label_sums(origin, scales))?;
        sums.resize(self.problem.target.class_rows.len().max(1), [0; 2]);
        self.problem.team.sum(sums.as_flattened_mut()).map(|()| sums)
    }

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
        self.own.as_mut().map_or(Ok(()), |own| own.start_scores(intercepts))
    }

    fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>> {
        let own = self.own.as_mut().map_or(Ok(Vec::new()), |own| own.gradients())?;
        let merge = |a: [Magnitudes; 2], b: [Magnitudes; 2]| [a[0].merge(b[0]), a[1].merge(b[1])];
        let none = vec![Default::default(); self.problem.target.outputs];
        Ok(self.problem.team.share(own)?.into_iter().fold(none, |all, part| add_each(all, part, merge)))
    }

    fn derivatives(&mut self, output: usize) -> Result<Vec<f32>> {
        self.own.as_mut().map_or(Ok(Vec::new()), |own| own.derivatives(output))
    }

    fn grow_round(&mut self, grow: Grow) -> Result<Vec<Tree>> {
        let Self { isa, problem, own } = self;
        let tree = |output| {
            let own = own.as_mut().map(|own| own.part(output));
            grow(output, &mut SharedTree { isa: *isa, problem, own, places: HashMap::default(), slots: Vec::new() })
        };
        (0..problem.target.outputs).map(tree).collect()
    }
}

struct SharedTree<'a> {
    isa: Isa,
    problem: &'a Problem,
    own: Option<Box<dyn Part + 'a>>,
    /// By a node's range in the grower's row order, which spans all members, its range in this one's.
    places: HashMap<Range<usize>, Range<usize>>,
    slots: Vec<Totalled>,
}

impl SharedTree<'_> {
    /// Zeros stand in for a process that has no rows.
    fn own<T: Clone + Default>(
        &mut self,
        length: usize,
        stage: impl FnOnce(&mut dyn Part) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        self.own.as_mut().map_or_else(|| Ok(vec![T::default(); length]), |own| stage(own.as_mut()))
    }

    fn totals(&mut self, tree: &TreeSetup, sides: &[usize]) -> Result<Vec<Totalled>> {
        let bins = self.problem.layout.bins;
        let length = tree.scales.planes() * bins;
        let mut totals = self.own(sides.len() * length, |own| own.totals(tree, sides))?;
        self.problem.team.sum(&mut totals)?;
        Ok(totals.chunks(length).map(|totals| Totalled::new(totals, bins)).collect())
    }

    fn own_shape(&self, shape: &Shape) -> Shape {
        let runs = shape.runs.iter().map(|(leaf, run)| (*leaf, self.places[run].clone()));
        Shape { branches: shape.branches.clone(), runs: runs.collect() }
    }

    /// Each leaf's rows on both sides, over all members.
    fn partition(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[usize; 2]>> {
        let in_own_order = |leaf: &Expansion| Expansion { rows: self.places[&leaf.rows].clone(), ..leaf.clone() };
        let own_leaves: Vec<_> = leaves.iter().map(in_own_order).collect();
        let own_lefts = self.own(leaves.len(), |own| own.partition(tree, &own_leaves))?;
        let searched = own_lefts.iter().zip(leaves).filter(|(_, leaf)| leaf.search.is_some());
        let mut counted: Vec<_> = searched.map(|(&lefts, _)| lefts as i64).collect();
        self.problem.team.sum(&mut counted)?;
        let (mut counted, mut sizes) = (counted.into_iter(), Vec::new());
        for ((leaf, own), own_lefts) in leaves.iter().zip(own_leaves).zip(own_lefts) {
            // Final children are not counted, and need only ranges that no other node has.
            let lefts = leaf.search.as_ref().and_then(|_| counted.next()).unwrap_or(1) as usize;
            let (middle, own_middle) = (leaf.rows.start + lefts, own.rows.start + own_lefts);
            self.places.insert(leaf.rows.start..middle, own.rows.start..own_middle);
            self.places.insert(middle..leaf.rows.end, own_middle..own.rows.end);
            sizes.push([lefts, leaf.rows.len() - lefts]);
        }
        Ok(sizes)
    }

    fn expand_together(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
        let sizes = self.partition(tree, leaves)?;
        let searched = || leaves.iter().zip(&sizes).filter_map(|(leaf, sizes)| Some((leaf.search.as_ref()?, sizes)));
        let smaller: Vec<_> = searched().map(|(_, [left, right])| usize::from(right < left)).collect();
        let fresh = if smaller.is_empty() { Vec::new() } else { self.totals(tree, &smaller)? };
        for (((search, _), side), fresh) in searched().zip(smaller).zip(fresh) {
            self.slots.resize_with(self.slots.len().max(search.slots[1] + 1), Totalled::default);
            let mut larger = std::mem::take(&mut self.slots[search.slots[0]]);
            larger.subtract(self.isa, &fresh);
            (self.slots[search.slots[side]], self.slots[search.slots[1 - side]]) = (fresh, larger);
        }
        let (isa, problem, slots) = (self.isa, self.problem, &self.slots);
        let best = |(leaf, &sizes): (&Expansion, &[usize; 2])| {
            Totalled::best_of_children(slots, isa, problem, tree, leaf, sizes)
        };
        Ok(leaves.par_iter().zip(&sizes).map(best).collect())
    }
}

impl TreeTrainer for SharedTree<'_> {
    fn pace(&self) -> Pace {
        PACE
    }

    fn plant(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Result<Split> {
        let own_rows = self.own.as_mut().map_or(Ok(0), |own| own.select_rows(tree))?;
        let rows = if tree.bag.is_some() { self.problem.team.count(own_rows)? } else { self.problem.team_rows };
        self.places.insert(0..rows, 0..own_rows);
        if permits.is_empty() {
            return Ok(Split::none(rows));
        }
        self.slots = self.totals(tree, &[0])?;
        Ok(self.slots[0].best_of_root(self.isa, self.problem, tree, rows, permits))
    }

    fn expand(&mut self, tree: &TreeSetup, frontier: &mut dyn Frontier) -> Result<()> {
        expand_in_rounds(frontier, |leaves| self.expand_together(tree, leaves))
    }

    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        let shape = self.own_shape(shape);
        let mut sums = self.own(shape.leaves(), |own| own.own_leaf_sums(tree, &shape))?;
        self.problem.team.sum(bytemuck::cast_slice_mut(&mut sums)).map(|()| sums)
    }

    fn leaf_quantiles(&mut self, tree: &TreeSetup, shape: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        let shape = self.own_shape(shape);
        quantiles_by_digits(marks, |found, shift| {
            let mut sums = self.own(found.len() * DIGITS, |own| own.digit_sums(tree, &shape, found, shift))?;
            self.problem.team.sum(&mut sums).map(|()| sums)
        })
    }

    fn add_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()> {
        let shape = self.own_shape(shape);
        self.own.as_mut().map_or(Ok(()), |own| own.add_own_leaf_values(output, &shape, values))
    }
}
