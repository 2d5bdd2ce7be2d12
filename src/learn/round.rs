//! One round's trees, from gradients to their stored form.

use super::constraints::Constraints;
use super::grower::Grower;
use super::leaves::Valuer;
use super::sampling::{self, TreeSampler};
use super::{Monitor, Options};
use crate::device::{Problem, Rules, Shape, TreeSetup, TreeTrainer};
use crate::error::Result;
use crate::model::{Branch, Ensemble, Tree};
use crate::objective::fixed::{Magnitudes, Scales};

pub(super) struct Round<'a> {
    /// The model of the earlier rounds.
    pub ensemble: &'a Ensemble,
    pub options: &'a Options,
    pub problem: &'a Problem,
    pub constraints: &'a Constraints,
    pub missing_places: &'a [u16],
    pub monitor: &'a dyn Monitor,
}

impl Round<'_> {
    /// Grows an output's tree, and adds it to the scores.
    pub fn tree(&self, output: usize, magnitudes: [Magnitudes; 2], trainer: &mut dyn TreeTrainer) -> Result<Tree> {
        let &Self { ensemble, options, problem, constraints, monitor, .. } = self;
        monitor.check_cancelled()?;
        let [scales, leaf_scales] = Scales::choose(magnitudes, problem.team_rows, options.precision)?;
        let bag = sampling::bag(options, ensemble.trees.len() / problem.target.outputs);
        let sampler = TreeSampler::new(options, problem.layout.features.len(), ensemble.trees.len() + output);
        let features = (sampler.of_tree.len() < problem.layout.features.len()).then(|| sampler.of_tree.clone());
        let setup = TreeSetup { output, bag, features, scales, leaf_scales, rules: self.rules(scales) };
        let grower = Grower {
            setup: &setup,
            constraints,
            sampler,
            max_leaves: problem.max_leaves,
            max_depth: options.depth_limit(),
            pace: trainer.pace(),
        };
        let shape = grower.grow(trainer, monitor)?;
        let (rules, learning_rate) = (self.rules(leaf_scales), options.learning_rate);
        let leaves = Valuer { problem, constraints, setup: &setup, rules, learning_rate }.leaves(trainer, &shape)?;
        trainer.add_leaf_values(output, &shape, &leaves.iter().map(|leaf| leaf.value).collect::<Vec<_>>())?;
        Ok(Tree { output: output as u32, branches: self.branches(&shape), leaves, formulas: Vec::new() })
    }

    fn rules(&self, scales: Scales) -> Rules {
        let (problem, options) = (self.problem, self.options);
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
            min_set_rows: (problem.team_rows / 20).clamp(1, 100) as f64 - 0.5,
            wide: scales.wide.into(),
            plain: (is_plain && !self.constraints.is_monotone()).into(),
        }
    }

    fn branches(&self, shape: &Shape) -> Vec<Branch> {
        let branches = shape.branches.iter().map(|(split, children)| {
            let mut categories: Vec<_> = split.set().iter().copied().filter(|&bin| bin != 0).collect();
            categories.sort_unstable();
            let (source, bin) = (self.problem.layout.features[split.feature as usize].source, split.bin as u16);
            let ranking = source.checked_sub(self.ensemble.cuts.len() as u32);
            let (feature, missing_left) = match ranking.map(|ranking| ranking as usize) {
                Some(ranking) => (self.ensemble.rankings[ranking].feature, self.missing_places[ranking] <= bin),
                None => (source, split.missing_left != 0),
            };
            Branch {
                feature,
                bin,
                categories,
                missing_left,
                children: *children,
                gain: split.gain,
                ranking,
                view: Default::default(),
            }
        });
        branches.collect()
    }
}
