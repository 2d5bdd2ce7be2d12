//! The boosting loop.

use std::time::Instant;

use super::grower::Grower;
use super::prepare::largest;
use super::sampling::{self, FeatureSampler};
use super::{Options, Prepared};
use crate::device::{Backend, Problem, Rules, SET_L2, Shape, Side, Staged, Trainer, TreeSetup};
use crate::error::{Result, input_err};
use crate::model::{Branch, Child, Ensemble, Leaf, Tree};
use crate::objective::fixed::{Scales, Sums, wide_bits};
use crate::objective::math::{exponent, ln, power_of_two};
use crate::objective::{Link, Loss};

/// How a training hears from, and reports to, the query that runs it.
pub(crate) trait Monitor: Sync {
    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }

    fn round_done(&self) {}

    /// Claims host memory until the returned value is dropped.
    fn reserve(&self, _bytes: usize) -> Result<Box<dyn Send>> {
        Ok(Box::new(()))
    }
}

/// For training that nobody watches.
impl Monitor for () {}

/// Empties `chunks` once they are binned.
pub(crate) fn train(
    prepared: &Prepared,
    backend: &dyn Backend,
    chunks: &mut Vec<Staged>,
    monitor: &dyn Monitor,
) -> Result<Ensemble> {
    let Prepared { options, problem, .. } = prepared;
    let _working_memory = monitor.reserve(backend.host_bytes(problem))?;
    let started = Instant::now();
    let trainer = &mut *backend.trainer(problem, chunks)?;
    chunks.clear();
    log::debug!("binned {} rows in {:.1?}", problem.rows, started.elapsed());
    let started = Instant::now();
    let pace = backend.pace();
    let intercepts = intercepts(problem, options, trainer)?;
    trainer.start_scores(&intercepts)?;
    let mut trees = Vec::new();
    for round in 0..options.num_iterations {
        for (output, magnitudes) in trainer.gradients()?.into_iter().enumerate() {
            monitor.check_cancelled()?;
            let [scales, leaf_scales] = Scales::choose(magnitudes, problem.rows, options.precision)?;
            let bag = sampling::bag(options, round);
            let setup = TreeSetup { output, bag, scales, leaf_scales, rules: rules(problem, options, scales) };
            let features = FeatureSampler::new(options, problem.layout.features.len(), trees.len());
            let (max_leaves, max_depth) = (problem.max_leaves, options.depth_limit());
            let shape = Grower { setup: &setup, features, max_leaves, max_depth, pace }.grow(trainer, monitor)?;
            let sums = trainer.leaf_sums(&setup, &shape)?;
            let leaves = leaves(&shape, &sums, &rules(problem, options, leaf_scales), options.learning_rate)?;
            trainer.add_leaf_values(output, &shape, &leaves.iter().map(|leaf| leaf.value).collect::<Vec<_>>())?;
            trees.push(Tree { output: output as u32, branches: branches(problem, &shape), leaves });
        }
        monitor.round_done();
    }
    log::debug!("grew {} trees in {:.1?}", trees.len(), started.elapsed());
    let mut ensemble = Ensemble {
        columns: prepared.schema.columns.clone(),
        cuts: prepared.cuts.clone(),
        objective: problem.target.objective,
        classes: problem.target.classes.clone(),
        link: match problem.loss {
            Loss::Squared => Link::Identity,
            Loss::Logistic { slope, .. } => Link::Sigmoid(slope),
            Loss::Softmax => Link::Softmax,
        },
        intercepts,
        trees,
        options: options.to_json(),
        rows_used: problem.rows as u64,
        rows_skipped: prepared.skipped,
        rankings: Vec::new(),
        history: None,
    };
    ensemble.drop_unused_thresholds();
    Ok(ensemble)
}

/// The best constant margins: the mean label, or the classes' shares through the link.
fn intercepts(problem: &Problem, options: &Options, trainer: &mut dyn Trainer) -> Result<Vec<f64>> {
    const LEAST_SHARE: f64 = 1e-15;
    let target = &problem.target;
    let heaviest = largest(target.weights.as_deref());
    if heaviest == 0.0 {
        return input_err!("every row has weight 0, so there is nothing to learn. Filter such rows out");
    }
    if !options.boost_from_average || target.init_scores.is_some() {
        return Ok(vec![0.0; target.outputs()]);
    }
    // Measuring from the least label keeps a constant label exact, and a large offset from costing precision.
    let values = target.labels.values().iter().copied();
    let origin = values.clone().reduce(f64::min).unwrap_or(0.0);
    let span = values.fold(origin, f64::max) - origin;
    let scales = [heaviest, heaviest * span].map(|size| power_of_two(wide_bits(problem.rows) - 1 - exponent(size)));
    let sums = trainer.label_sums(origin, scales)?;
    let total = sums.iter().map(|[weight, _]| weight).sum::<i64>().max(1) as f64;
    let share = |class: usize| (sums[class][0] as f64 / total).clamp(LEAST_SHARE, 1.0 - LEAST_SHARE);
    Ok(match &problem.loss {
        Loss::Squared => vec![origin + (sums[0][1] as f64 / scales[1]) / (total / scales[0])],
        Loss::Logistic { slope, outputs } => {
            let shares = outputs.iter().map(|output| share(output.positive as usize));
            shares.map(|share| ln(share / (1.0 - share)) / slope).collect()
        }
        Loss::Softmax => (0..target.outputs()).map(|class| ln(share(class))).collect(),
    })
}

fn rules(problem: &Problem, options: &Options, scales: Scales) -> Rules {
    let hessian_unit = 1.0 / scales.hessian / problem.prescale[1];
    let is_plain = options.lambda_l1 == 0.0 && options.max_delta_step == 0.0 && options.path_smooth == 0.0;
    // The halves let an estimated row count round to the nearest row.
    Rules {
        gradient_unit: 1.0 / scales.gradient / problem.prescale[0],
        hessian_unit,
        l1: options.lambda_l1,
        l2: options.lambda_l2,
        max_step: if options.max_delta_step > 0.0 { options.max_delta_step } else { f64::INFINITY },
        smoothing: options.path_smooth,
        min_rows: options.min_data_in_leaf as f64 - 0.5,
        min_hessian: options.min_sum_hessian_in_leaf.max(hessian_unit / 2.0),
        min_gain: options.min_gain_to_split,
        min_set_rows: (problem.rows / 20).clamp(1, 100) as f64 - 0.5,
        wide: scales.wide.into(),
        plain: is_plain.into(),
    }
}

/// Leaf values from wide sums: totals go up the tree, and outputs come down it, since smoothing needs the parent's.
fn leaves(shape: &Shape, leaf_sums: &[Sums], rules: &Rules, learning_rate: f64) -> Result<Vec<Leaf>> {
    let mut branch_sums = vec![Sums::default(); shape.branches.len()];
    let sums =
        |branch_sums: &[Sums], at: Child| if at.is_leaf() { leaf_sums[at.index()] } else { branch_sums[at.index()] };
    for (index, (_, [left, right])) in shape.branches.iter().enumerate().rev() {
        branch_sums[index] = sums(&branch_sums, *left) + sums(&branch_sums, *right);
    }
    let side = |at: Child| {
        let sums = sums(&branch_sums, at);
        let (gradient, hessian) =
            (sums.gradient as f64 * rules.gradient_unit, sums.hessian as f64 * rules.hessian_unit);
        Side { gradient, hessian, rows: sums.rows as f64 }
    };
    // Rounding can let a narrow search accept a leaf that wide sums show to be too light to divide by.
    let steady = |side: Side| Side { hessian: side.hessian.max(rules.min_hessian), ..side };
    let root = Child::root(shape.branches.len());
    let mut leaves = vec![Leaf { value: 0.0, rows: 0, hessian: 0.0 }; leaf_sums.len()];
    let mut pending = vec![(root, rules.unsmoothed_output(steady(side(root)), rules.l2))];
    while let Some((at, output)) = pending.pop() {
        if at.is_leaf() {
            let Side { hessian, rows, .. } = side(at);
            leaves[at.index()] = Leaf { value: output * learning_rate, rows: rows as u64, hessian };
        } else {
            let (split, children) = &shape.branches[at.index()];
            let l2 = if split.penalised != 0 { rules.l2 + SET_L2 } else { rules.l2 };
            pending.extend(children.map(|child| (child, rules.output(steady(side(child)), l2, output))));
        }
    }
    if leaves.iter().any(|leaf| !leaf.value.is_finite()) {
        return input_err!("training diverged. Lower 'learning_rate', or set 'lambda_l2' or 'max_delta_step'");
    }
    Ok(leaves)
}

fn branches(problem: &Problem, shape: &Shape) -> Vec<Branch> {
    let branches = shape.branches.iter().map(|(split, children)| {
        let mut categories: Vec<_> = split.set().iter().copied().filter(|&bin| bin != 0).collect();
        categories.sort_unstable();
        Branch {
            feature: problem.layout.features[split.feature as usize].source,
            bin: split.bin as u16,
            categories,
            missing_left: split.missing_left != 0,
            children: *children,
            gain: split.gain,
            ranking: None,
        }
    });
    branches.collect()
}
