//! The stages of training on the CPU that serve all the trees of a round.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::by_sorting::BySorting;
use super::columns::Bins;
use super::histogram::Selection;
use super::outline::Outline;
use super::panel::Panel;
use super::part::CpuPart;
use super::tree::{Access, CpuTree, Data, Plot};
use super::{Isa, TASK_ROWS, add_each, gradients, ranking, trees_at_once};
use crate::device::{Divisible, Grow, Part, Problem, Trainer};
use crate::error::Result;
use crate::model::Tree;
use crate::objective::fixed::{Magnitudes, quantise};
use crate::objective::{Labels, Loss};
use crate::pages::Slab;

pub(super) struct CpuTrainer {
    data: Data,
    scores: Vec<Slab<f64>>,
    /// One for each tree that grows at once.
    plots: Vec<Plot>,
    outline_bytes: usize,
}

impl CpuTrainer {
    /// Takes the bins in one form, and the other empty. Panels get an outline of up to `outline_bytes`.
    pub fn new(isa: Isa, problem: Arc<Problem>, columns: Vec<Bins>, panels: Vec<Panel>, outline_bytes: usize) -> Self {
        let values = problem.rows << usize::from(problem.stores_hessians());
        let derivatives = (0..problem.target.outputs).map(|_| Slab::zeroed(values)).collect();
        let data =
            Data { isa, problem, columns, outline: None, panels, all_features: Selection::default(), derivatives };
        let plots = (0..trees_at_once(&data.problem)).map(|_| Plot::new(&data)).collect();
        Self { plots, data, scores: Vec::new(), outline_bytes }
    }
}

impl Divisible for CpuTrainer {
    fn part(&mut self, output: usize) -> Box<dyn Part + '_> {
        let (plot, scores) = (&mut self.plots[0], &mut self.scores[output]);
        let tree = CpuTree { data: Access::Sole(&mut self.data), plot, scores, threads: rayon::current_num_threads() };
        Box::new(CpuPart { tree, builder: Default::default(), latest: Vec::new() })
    }
}

impl Trainer for CpuTrainer {
    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>> {
        let target = &self.data.problem.target;
        let mut sums = vec![[0; 2]; target.class_rows.len().max(1)];
        for row in 0..self.data.problem.rows {
            let weight = target.weight(row);
            let (class, value) = match &target.labels {
                Labels::Values(values) => (0, values[row]),
                Labels::Classes(classes) => (classes.get(row).into(), 0.0),
            };
            sums[class][0] += quantise(weight, scales[0]);
            sums[class][1] += quantise(weight * (value - origin), scales[1]);
        }
        Ok(sums)
    }

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
        let problem = &self.data.problem;
        // Not before, so that these can take the place of the raw rows.
        if self.data.columns.is_empty() && !self.data.panels.is_empty() {
            // A team's members partition lists, and would not read it.
            let room = if problem.team.is_alone() { self.outline_bytes } else { 0 };
            self.data.outline = Outline::new(problem, &self.data.panels, room);
        } else if self.data.panels.is_empty() && !BySorting::suits(problem) {
            self.data.panels = Panel::all(&problem.layout, &self.data.columns, problem.rows);
        }
        self.data.all_features = Selection::new(self.data.isa, &problem.layout, &self.data.panels, None);
        let start = |(output, &intercept): (usize, &f64)| {
            let mut scores = Slab::zeroed(problem.rows);
            scores.fill(intercept);
            let given =
                problem.target.init_scores.iter().flat_map(|given| given[output..].iter().step_by(intercepts.len()));
            scores.iter_mut().zip(given).for_each(|(score, given)| *score += given);
            scores
        };
        self.scores = intercepts.iter().enumerate().map(start).collect();
        Ok(())
    }

    fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>> {
        let (isa, problem) = (self.data.isa, &*self.data.problem);
        if let Loss::Ranking(queries) = &problem.loss {
            ranking::fill(isa, problem, queries, &self.scores[0], &mut self.data.derivatives[0]);
        }
        let task_rows = (TASK_ROWS / self.scores.len()).next_multiple_of(512);
        let mut tasks: Vec<Vec<&mut [f32]>> = (0..problem.rows.div_ceil(task_rows)).map(|_| Vec::new()).collect();
        for derivatives in &mut self.data.derivatives {
            let pieces = derivatives.chunks_mut(task_rows << usize::from(problem.stores_hessians()));
            tasks.iter_mut().zip(pieces).for_each(|(task, piece)| task.push(piece));
        }
        let magnitudes = tasks.into_par_iter().with_max_len(1).enumerate().map(|(task, mut pieces)| {
            let rows = task * task_rows..problem.rows.min((task + 1) * task_rows);
            isa.run(
                #[inline(always)]
                || gradients::compute(problem, &self.scores, rows, &mut pieces),
            )
        });
        let merge = |a: [Magnitudes; 2], b: [Magnitudes; 2]| [a[0].merge(b[0]), a[1].merge(b[1])];
        Ok(magnitudes.reduce_with(|a, b| add_each(a, b, merge)).unwrap_or_default())
    }

    fn derivatives(&mut self, output: usize) -> Result<Vec<f32>> {
        Ok(self.data.derivatives[output].to_vec())
    }

    fn grow_round(&mut self, grow: Grow) -> Result<Vec<Tree>> {
        let threads =
            if self.data.panels.is_empty() { 1 } else { rayon::current_num_threads().div_ceil(self.plots.len()) };
        if let ([plot], [scores]) = (&mut self.plots[..], &mut self.scores[..]) {
            return Ok(vec![grow(0, &mut CpuTree { data: Access::Sole(&mut self.data), plot, scores, threads })?]);
        }
        let (data, outputs) = (&self.data, Mutex::new(self.scores.iter_mut().enumerate()));
        let grown = self.plots.par_iter_mut().flat_map_iter(|plot| {
            std::iter::from_fn(|| outputs.lock().next()).map(move |(output, scores)| {
                (output, grow(output, &mut CpuTree { data: Access::Shared(data), plot, scores, threads }))
            })
        });
        let mut grown: Vec<_> = grown.collect();
        grown.sort_unstable_by_key(|(output, _)| *output);
        grown.into_iter().map(|(_, tree)| tree).collect()
    }
}
