//! The training stages on the CPU: who holds what, and what runs in parallel.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::histogram::{Histogram, Scratch, Source};
use super::leaves::Leaves;
use super::matrix::{Bins, Matrix};
use super::partition::partition;
use super::search::{Place, Searcher};
use super::{Isa, TASK_ROWS, gradients, ranking};
use crate::data::Keyed;
use crate::device::{Expansion, Pace, Permit, Problem, Shape, Split, Staged, Trainer, TreeSetup, UNBOUNDED};
use crate::error::Result;
use crate::objective::fixed::{Magnitudes, Sums, quantise, quantise_hessian, store};
use crate::objective::{Labels, Loss};
use crate::pages::zeroed;

/// Below this many histogram bins, handing a leaf to another thread costs more than it saves.
const TASK_BINS: usize = 1_024;

pub(super) struct CpuTrainer {
    data: Data,
    scores: Vec<Vec<f64>>,
    /// Row numbers: those of each node together, then the rows that are out of the bag.
    order: Vec<u32>,
    spare_order: Vec<u32>,
    rows_in_bag: usize,
    slots: Vec<Histogram>,
}

/// What the threads of a round share.
struct Data {
    isa: Isa,
    problem: Arc<Problem>,
    matrix: Matrix,
    derivatives: Vec<Vec<f32>>,
    scratches: Mutex<Vec<Scratch>>,
    spare_histograms: Mutex<Vec<Histogram>>,
}

impl CpuTrainer {
    pub fn new(isa: Isa, problem: Arc<Problem>, chunks: &[Staged]) -> Self {
        let (rows, outputs) = (problem.rows, problem.target.outputs);
        let data = Data {
            isa,
            matrix: Matrix::new(isa, &problem, chunks),
            derivatives: (0..outputs).map(|_| zeroed(rows << usize::from(problem.stores_hessians()))).collect(),
            scratches: Mutex::default(),
            spare_histograms: Mutex::default(),
            problem,
        };
        Self {
            data,
            scores: Vec::new(),
            order: zeroed(rows),
            spare_order: zeroed(rows),
            rows_in_bag: rows,
            slots: Vec::new(),
        }
    }

    fn slot(&mut self, slot: usize) -> &mut Histogram {
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, Histogram::default);
        }
        &mut self.slots[slot]
    }
}

impl Data {
    fn build(&self, tree: &TreeSetup, rows: &[u32], histogram: &mut Histogram, threads: usize) {
        if threads > 1 && rows.len() * self.problem.layout.used_bytes >= 8 * TASK_ROWS && rows.len() >= 4_096 {
            let (first, second) = rows.split_at(rows.len() * (threads / 2) / threads);
            let mut other = self.spare_histograms.lock().pop().unwrap_or_default();
            rayon::join(
                || self.build(tree, first, histogram, threads / 2),
                || self.build(tree, second, &mut other, threads - threads / 2),
            );
            histogram.add(&other);
            return self.spare_histograms.lock().push(other);
        }
        let source = Source {
            isa: self.isa,
            layout: &self.problem.layout,
            matrix: self.matrix.rows(),
            derivatives: &self.derivatives[tree.output],
            stores_hessians: self.problem.stores_hessians(),
            scales: tree.scales,
        };
        let mut scratch = self.scratches.lock().pop().unwrap_or_default();
        source.build(rows, &mut scratch, histogram);
        self.scratches.lock().push(scratch);
    }

    fn searcher<'a>(&'a self, tree: &'a TreeSetup) -> Searcher<'a> {
        Searcher { isa: self.isa, layout: &self.problem.layout, rules: &tree.rules }
    }

    fn partition(&self, split: &Split, rows: &mut [u32], scratch: &mut [u32]) -> usize {
        match &self.matrix.columns[split.feature as usize] {
            Bins::Bytes(bins) => {
                let table: [bool; 256] = std::array::from_fn(|bin| split.goes_left(bin as u16));
                partition(self.isa, rows, scratch, |row| table[usize::from(bins[row])])
            }
            Bins::Shorts(bins) => partition(self.isa, rows, scratch, |row| split.goes_left(bins[row])),
        }
    }

    fn expand(&self, tree: &TreeSetup, job: &mut Job) -> [Split; 2] {
        let lefts = self.partition(&job.leaf.split, job.rows, job.scratch);
        let sides: [&[u32]; 2] = job.rows.split_at(lefts).into();
        let Some(search) = &job.leaf.search else {
            return sides.map(|rows| Split { rows: rows.len() as u32, ..Split::default() });
        };
        // Only the smaller child's rows are visited. The other's histogram is what remains of the parent's.
        let smaller = usize::from(sides[1].len() < sides[0].len());
        let [parent, fresh] = &mut job.histograms;
        self.build(tree, sides[smaller], fresh, rayon::current_num_threads());
        let best = |side: usize, histogram: &Histogram| {
            let place = Place {
                rows: sides[side].len(),
                parent_output: Some(job.leaf.split.output),
                bounds: search.bounds[side],
            };
            self.searcher(tree).best(histogram, place, &search.permits[side])
        };
        let of_smaller = || best(smaller, fresh);
        let mut of_larger = || {
            parent.subtract(self.isa, fresh);
            best(1 - smaller, parent)
        };
        let in_parallel = self.problem.layout.bins >= TASK_BINS;
        let mut splits: [Split; 2] =
            if in_parallel { rayon::join(of_larger, of_smaller) } else { (of_larger(), of_smaller()) }.into();
        if smaller == 0 {
            splits.reverse();
            job.histograms.reverse();
        }
        splits
    }
}

/// An expansion, with the memory that it alone may write.
struct Job<'a> {
    position: usize,
    leaf: &'a Expansion,
    rows: &'a mut [u32],
    scratch: &'a mut [u32],
    histograms: [Histogram; 2],
}

fn add_each<T: Copy>(mut totals: Vec<T>, parts: Vec<T>, add: impl Fn(T, T) -> T) -> Vec<T> {
    totals.iter_mut().zip(parts).for_each(|(total, part)| *total = add(*total, part));
    totals
}

impl Trainer for CpuTrainer {
    fn pace(&self) -> Pace {
        super::pace()
    }

    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>> {
        let target = &self.data.problem.target;
        let mut sums = vec![[0; 2]; target.class_rows.len().max(1)];
        for row in 0..self.data.problem.rows {
            let weight = target.weight(row);
            let (class, value) = match &target.labels {
                Labels::Values(values) => (0, values[row]),
                Labels::Classes(classes) => (classes[row].into(), 0.0),
            };
            sums[class][0] += quantise(weight, scales[0]);
            sums[class][1] += quantise(weight * (value - origin), scales[1]);
        }
        Ok(sums)
    }

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
        let problem = &self.data.problem;
        let start = |(output, &intercept): (usize, &f64)| {
            let mut scores = zeroed(problem.rows);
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
        let magnitudes = tasks.into_par_iter().enumerate().map(|(task, mut pieces)| {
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
        Ok(self.data.derivatives[output].clone())
    }

    fn plant(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Result<Split> {
        self.order.par_chunks_mut(4 * TASK_ROWS).enumerate().for_each(|(task, rows)| {
            rows.iter_mut().enumerate().for_each(|(index, row)| *row = (task * 4 * TASK_ROWS + index) as u32);
        });
        let identities = &self.data.problem.identities;
        self.rows_in_bag = match tree.bag {
            Some(bag) => {
                partition(self.data.isa, &mut self.order, &mut self.spare_order, |row| bag.holds(identities[row]))
            }
            None => self.order.len(),
        };
        let mut histogram = std::mem::take(self.slot(0));
        self.data.build(tree, &self.order[..self.rows_in_bag], &mut histogram, rayon::current_num_threads());
        let root = Place { rows: self.rows_in_bag, parent_output: None, bounds: UNBOUNDED };
        let split = self.data.searcher(tree).best(&histogram, root, permits);
        self.slots[0] = histogram;
        Ok(split)
    }

    fn expand(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
        let mut by_start: Vec<_> = leaves.iter().enumerate().collect();
        by_start.sort_unstable_by_key(|(_, leaf)| std::cmp::Reverse(leaf.rows.start));
        let mut take =
            |leaf: &Expansion| leaf.search.as_ref().map(|it| it.slots.map(|slot| std::mem::take(self.slot(slot))));
        let histograms: Vec<_> = by_start.iter().map(|(_, leaf)| take(leaf).unwrap_or_default()).collect();
        let (mut order, mut spare) = (self.order.as_mut_slice(), self.spare_order.as_mut_slice());
        let mut jobs = Vec::new();
        for ((position, leaf), histograms) in by_start.into_iter().zip(histograms) {
            let (rows, scratch);
            (order, rows) = order[..leaf.rows.end].split_at_mut(leaf.rows.start);
            (spare, scratch) = spare[..leaf.rows.end].split_at_mut(leaf.rows.start);
            jobs.push(Job { position, leaf, rows, scratch, histograms });
        }
        jobs.sort_unstable_by_key(|job| job.position);
        let is_small = self.data.problem.layout.bins < TASK_BINS && self.data.problem.rows < TASK_ROWS;
        let tasks = jobs.par_iter_mut().with_min_len(if is_small { usize::MAX / 2 } else { 1 });
        let splits = tasks.map(|job| self.data.expand(tree, job)).collect();
        for job in jobs {
            for (&slot, histogram) in job.leaf.search.iter().flat_map(|search| &search.slots).zip(job.histograms) {
                self.slots[slot] = histogram;
            }
        }
        Ok(splits)
    }

    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        let leaves = Leaves { shape, order: &self.order, rows_in_bag: self.rows_in_bag };
        let parts = leaves.sums(&self.data.derivatives[tree.output], tree.leaf_scales);
        Ok(parts.into_iter().reduce(|a, b| add_each(a, b, |a, b| a + b)).unwrap_or_default())
    }

    fn leaf_quantiles(&mut self, tree: &TreeSetup, shape: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        let (problem, derivatives) = (&*self.data.problem, &self.data.derivatives[0]);
        let (labels, scores) = (problem.target.labels.values(), &self.scores[0]);
        let entry = |row: usize| {
            let weight = match problem.stores_hessians() {
                true => quantise_hessian(derivatives[2 * row + 1], tree.leaf_scales.hessian),
                false => 1,
            };
            (store((labels[row] - scores[row]) * problem.residual_scale).key() as i32, weight)
        };
        Ok(Leaves { shape, order: &self.order, rows_in_bag: self.rows_in_bag }.quantiles(marks, entry))
    }

    fn add_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()> {
        let leaves = Leaves { shape, order: &self.order, rows_in_bag: self.rows_in_bag };
        leaves.add_values(&self.data.matrix, values, &mut self.scores[output]);
        Ok(())
    }
}
