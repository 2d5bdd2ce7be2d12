//! The values of a grown tree's leaves, and the constant that a model starts from.

use super::Options;
use super::constraints::Constraints;
use super::prepare::largest;
use crate::data::Keyed;
use crate::device::{Problem, Rules, SET_L2, Shape, Side, Trainer, TreeSetup, TreeTrainer, UNBOUNDED, bounded};
use crate::error::{Result, input_err};
use crate::model::{Child, Leaf};
use crate::objective::fixed::{Sums, quantise, wide_scale};
use crate::objective::math::ln;
use crate::objective::quantile::{marks, reach};
use crate::objective::{Link, Loss};
use crate::team::Team;

/// The best constant margins: a quantile of the labels, or their mean or the classes' shares through the link.
pub(super) fn intercepts(problem: &Problem, options: &Options, trainer: &mut dyn Trainer) -> Result<Vec<f64>> {
    const LEAST_SHARE: f64 = 1e-15;
    let Problem { target, team, .. } = problem;
    let heaviest = largest(team, target.weights.as_deref())?;
    if heaviest == 0.0 {
        return input_err!("every row has weight 0, so there is nothing to learn. Filter such rows out");
    }
    if !options.boost_from_average || target.init_scores.is_some() {
        return Ok(vec![0.0; target.outputs]);
    }
    let scale = |size: f64| wide_scale(problem.team_rows, size);
    let values = target.labels.values().iter().copied();
    if let Some(level) = problem.loss.quantile() {
        let entry = |(row, label): (usize, f64)| (label.key(), quantise(target.weight(row), scale(heaviest)));
        let keys = quantile_keys(team, level, values.enumerate().map(entry).collect())?;
        let [low, high] = keys.map(|key| f64::from_bits(key.unsigned_abs()).copysign(key as f64));
        return Ok(vec![(low + high) / 2.0]);
    }
    // Measuring from the least label keeps a constant label exact, and a large offset from costing precision.
    let origin = team.share(values.clone().reduce(f64::min))?.into_iter().flatten().reduce(f64::min).unwrap_or(0.0);
    let scales = [heaviest, heaviest * (team.greatest(values.fold(origin, f64::max))? - origin)].map(scale);
    let sums = trainer.label_sums(origin, scales)?;
    let total = sums.iter().map(|[weight, _]| weight).sum::<i64>().max(1) as f64;
    let mean = || origin + (sums[0][1] as f64 / scales[1]) / (total / scales[0]);
    let inside = |share: f64| share.clamp(LEAST_SHARE, 1.0 - LEAST_SHARE);
    let share = |class: usize| inside(sums[class][0] as f64 / total);
    let logit = |share: f64| ln(share / (1.0 - share));
    Ok(match (&problem.loss, problem.loss.link()) {
        (Loss::Pointwise(_), Link::Exp) => vec![ln(if mean().is_normal() { mean() } else { LEAST_SHARE })],
        (Loss::Pointwise(_), Link::Sigmoid(_)) => vec![logit(inside(mean()))],
        (Loss::Pointwise(_), _) => vec![mean()],
        (Loss::Logistic { slope, outputs }, _) => {
            outputs.iter().map(|output| logit(share(output.positive as usize)) / slope).collect()
        }
        (Loss::Softmax, _) => (0..target.outputs).map(|class| ln(share(class))).collect(),
        (Loss::Ranking(_), _) => vec![0.0],
    })
}

/// The lower and the upper quantile of the team's weighted keys.
fn quantile_keys(team: &Team, level: f64, mut entries: Vec<(i64, i64)>) -> Result<[i64; 2]> {
    let mut total = [entries.iter().map(|(_, weight)| weight).sum()];
    team.sum(&mut total)?;
    let marks = marks(level, total[0]);
    if team.is_alone() {
        return Ok(reach(&mut entries, marks));
    }
    entries.sort_unstable();
    (1..entries.len()).for_each(|index| entries[index].1 += entries[index - 1].1);
    let signed = |key: u64| (key ^ 1 << 63) as i64;
    let up_to = |_, key| entries[..entries.partition_point(|it| it.0 <= signed(key))].last().map_or(0, |it| it.1);
    team.reach(&marks, up_to).map(|keys| [signed(keys[0]), signed(keys[1])])
}

pub(super) struct Valuer<'a> {
    pub problem: &'a Problem,
    pub constraints: &'a Constraints,
    pub setup: &'a TreeSetup,
    /// In the wide scales.
    pub rules: Rules,
    pub learning_rate: f64,
}

/// A value for each node of a tree.
struct ByNode<T> {
    leaves: Vec<T>,
    branches: Vec<T>,
}

impl<T: Copy + Default + std::ops::Add<Output = T>> ByNode<T> {
    fn sum_up(shape: &Shape, leaves: Vec<T>) -> Self {
        let mut sums = Self { leaves, branches: vec![T::default(); shape.branches.len()] };
        for (index, (_, [left, right])) in shape.branches.iter().enumerate().rev() {
            sums.branches[index] = sums.at(*left) + sums.at(*right);
        }
        sums
    }

    fn at(&self, node: Child) -> T {
        if node.is_leaf() { self.leaves[node.index()] } else { self.branches[node.index()] }
    }
}

impl Valuer<'_> {
    /// Totals go up the tree, and outputs and bounds come down it. The bounds are worked out afresh from wide sums, so
    /// that a monotone constraint holds whatever the search rounded.
    pub fn leaves(&self, trainer: &mut dyn TreeTrainer, shape: &Shape) -> Result<Vec<Leaf>> {
        let rules = &self.rules;
        let sums = ByNode::sum_up(shape, trainer.leaf_sums(self.setup, shape)?);
        let quantiles = self.weighted_quantiles(trainer, shape, &sums.leaves)?;
        let side = |at: Child| {
            let Sums { gradient, hessian, rows } = sums.at(at);
            Side {
                gradient: gradient as f64 * rules.gradient_unit,
                hessian: hessian as f64 * rules.hessian_unit,
                rows: rows as f64,
            }
        };
        let output = |at: Child, l2: f64, parent: Option<f64>| {
            // Rounding can let a narrow search accept a leaf that wide sums show to be too light to divide by.
            let steady = Side { hessian: side(at).hessian.max(rules.min_hessian), ..side(at) };
            match (&quantiles, parent) {
                (Some(it), _) => {
                    bounded(it.at(at) / sums.at(at).hessian.max(1) as f64, [-rules.max_step, rules.max_step])
                }
                (None, Some(parent)) => rules.output(steady, l2, parent),
                (None, None) => rules.unsmoothed_output(steady, l2),
            }
        };
        let root = Child::root(shape.branches.len());
        let mut leaves = vec![Leaf { value: 0.0, rows: 0, hessian: 0.0 }; shape.leaves()];
        let mut pending = vec![(root, output(root, rules.l2, None), UNBOUNDED)];
        while let Some((at, own, bounds)) = pending.pop() {
            if at.is_leaf() {
                let Side { hessian, rows, .. } = side(at);
                leaves[at.index()] = Leaf { value: own * self.learning_rate, rows: rows as u64, hessian };
                continue;
            }
            let (split, children) = &shape.branches[at.index()];
            let l2 = if split.penalised != 0 { rules.l2 + SET_L2 } else { rules.l2 };
            let outputs = children.map(|child| bounded(output(child, l2, Some(own)), bounds));
            let bounds = self.constraints.divide_bounds(bounds, split, (outputs[0] + outputs[1]) / 2.0);
            pending.extend([0, 1].map(|side| (children[side], bounded(outputs[side], bounds[side]), bounds[side])));
        }
        if leaves.iter().any(|leaf| !leaf.value.is_finite()) {
            return input_err!("training diverged. Lower 'learning_rate', or set 'lambda_l2' or 'max_delta_step'");
        }
        Ok(leaves)
    }

    /// If the loss takes them, each leaf's quantile of its residuals, times its weight.
    fn weighted_quantiles(
        &self,
        trainer: &mut dyn TreeTrainer,
        shape: &Shape,
        sums: &[Sums],
    ) -> Result<Option<ByNode<f64>>> {
        let Some(level) = self.problem.loss.quantile() else { return Ok(None) };
        let marks: Vec<_> = sums.iter().map(|sums| marks(level, sums.hessian)).collect();
        let residual = |key: i32| f64::from(f32::from_bits(key.unsigned_abs()).copysign(key as f32));
        let weighted = |([low, high], sums): ([i32; 2], &Sums)| match sums.hessian {
            0 => 0.0,
            weight => (residual(low) + residual(high)) / 2.0 / self.problem.residual_scale * weight as f64,
        };
        let keys = trainer.leaf_quantiles(self.setup, shape, &marks)?;
        Ok(Some(ByNode::sum_up(shape, keys.into_iter().zip(sums).map(weighted).collect())))
    }
}
