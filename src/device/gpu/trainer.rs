//! Training on one GPU or several. Each has a shard of the rows, and their integer sums add up to the whole's.

use std::sync::Arc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use rayon::prelude::*;

use super::OnGpu;
use super::shard::Shard;
use super::workspace::{Branch, DIGITS, Job};
use crate::device::{
    Expansion, Grow, Pace, Permit, Problem, Shape, Split, Staged, Trainer, TreeSetup, TreeTrainer, UNBOUNDED, add_each,
};
use crate::error::Result;
use crate::model::Tree;
use crate::objective::Loss;
use crate::objective::fixed::{Magnitudes, Sums};

pub(super) struct GpuTrainer {
    problem: Arc<Problem>,
    pace: Pace,
    /// None is empty. The first also keeps the whole's histograms, and searches them.
    shards: Vec<Shard>,
    /// Each shard's rows, unless one has all.
    members: Vec<Vec<u32>>,
    /// By the start and length of a node's rows, the same in each shard.
    places: HashMap<[u32; 2], Vec<[u32; 2]>>,
}

/// The rows of each shard that has any. A query stays whole, since its rows pull on each other.
fn deal(problem: &Problem, shards: usize) -> Vec<Vec<u32>> {
    let queries = problem.target.queries.as_ref().filter(|_| matches!(problem.loss, Loss::Ranking(_)));
    let mut members = vec![Vec::new(); shards];
    for row in 0..problem.rows {
        let shard = queries.map_or(row * shards / problem.rows, |queries| (queries[row] % shards as u64) as usize);
        members[shard].push(row as u32);
    }
    members.retain(|rows| !rows.is_empty());
    members
}

/// `rows` ascend. A chunk that they cover is not copied.
fn chunks_of(chunks: &[Staged], mut rows: &[u32]) -> Result<Vec<Staged>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for Staged { chunk, .. } in chunks {
        let (end, own);
        end = start + chunk.rows as u32;
        (own, rows) = rows.split_at(rows.partition_point(|&row| row < end));
        if own.len() == chunk.rows {
            parts.push(chunk.clone());
        } else if !own.is_empty() {
            parts.push(chunk.take(&own.iter().map(|row| row - start).collect::<Vec<_>>())?);
        }
        start = end;
    }
    Ok(parts.into_iter().map(|chunk| Staged { chunk, parcel: None }).collect())
}

impl GpuTrainer {
    /// There must be a device.
    pub fn new(devices: &[OnGpu], problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Self> {
        let (mut members, mut pace) = (Vec::new(), devices[0].pace());
        let shards = if let [only] = devices {
            vec![Shard::new(only, Arc::clone(&problem), chunks)?]
        } else {
            members = deal(&problem, devices.len());
            pace.rows *= members.len();
            let load = |(device, rows): (&OnGpu, &Vec<u32>)| {
                Shard::new(device, Arc::new(problem.part(rows)), &mut chunks_of(chunks, rows)?)
            };
            devices.par_iter().zip(&members).map(load).collect::<Result<_>>()?
        };
        Ok(Self { problem, pace, shards, members, places: HashMap::default() })
    }

    /// `stage` is given a shard and its number.
    fn on_each<T: Send>(&mut self, stage: impl Fn(&mut Shard, usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.shards.par_iter_mut().enumerate().map(|(number, shard)| stage(shard, number)).collect()
    }

    fn summed<T: Copy + Send>(
        &mut self,
        stage: impl Fn(&mut Shard, usize) -> Result<Vec<T>> + Sync,
        add: impl Fn(T, T) -> T,
    ) -> Result<Vec<T>> {
        Ok(self.on_each(stage)?.into_iter().reduce(|a, b| add_each(a, b, &add)).unwrap_or_default())
    }

    /// The best split of each node that `permits` covers.
    fn round(&mut self, tree: &TreeSetup, mut jobs: Vec<Job>, permits: &[Permit]) -> Result<Vec<Split>> {
        if let [only] = &mut self.shards[..] {
            return only.whole_round(tree, jobs, permits);
        }
        let in_shard = |shard: usize, job: &Job| {
            let [start, rows] = match job.is_root {
                0 => self.places[&[job.start, job.rows]][shard],
                _ => [0, self.members[shard].len() as u32],
            };
            Job { start, rows, ..*job }
        };
        let parts: Vec<Vec<_>> =
            (0..self.shards.len()).map(|shard| jobs.iter().map(|job| in_shard(shard, job)).collect()).collect();
        let parts = self.on_each(|shard, number| shard.count_sides(tree, parts[number].clone()))?;
        for (index, job) in jobs.iter_mut().enumerate() {
            job.counts = [0, 1].map(|side| parts.iter().map(|part| part[index].counts[side]).sum());
            for side in 0..if job.is_root == 0 { 2 } else { 1 } {
                self.places.insert(job.child(side), parts.iter().map(|part| part[index].child(side)).collect());
            }
        }
        // All shards must build the same child, which need not be the smaller in each.
        let build = |shard: &mut Shard, number: usize| {
            let children = parts[number].iter().zip(&jobs).map(|(part, whole)| {
                let [start, rows] = part.child(whole.smaller_child());
                Job { start, rows, counts: [rows, 0], is_root: 1, ..*part }
            });
            shard.histograms_of(tree, children.collect())
        };
        let histograms = self.summed(build, |a, b| a + b)?;
        self.shards[0].search_merged(tree, &jobs, permits, &histograms)
    }
}

impl Trainer for GpuTrainer {
    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>> {
        let sums = self.summed(|shard, _| shard.label_sums(origin, scales), |a, b| a + b)?;
        Ok(sums.iter().map(|sums| [sums.gradient, sums.hessian]).collect())
    }

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
        self.on_each(|shard, _| shard.start_scores(intercepts)).map(drop)
    }

    fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>> {
        self.summed(|shard, _| shard.gradients(), |a, b| [a[0].merge(b[0]), a[1].merge(b[1])])
    }

    fn derivatives(&mut self, output: usize) -> Result<Vec<f32>> {
        if let [only] = &mut self.shards[..] {
            return only.derivatives(output);
        }
        let stride = 1 + usize::from(self.problem.stores_hessians());
        let mut whole = vec![0.0; self.problem.rows * stride];
        for (part, rows) in self.on_each(|shard, _| shard.derivatives(output))?.iter().zip(&self.members) {
            for (values, &row) in part.chunks(stride).zip(rows) {
                whole[row as usize * stride..][..stride].copy_from_slice(values);
            }
        }
        Ok(whole)
    }

    fn grow_round(&mut self, grow: Grow) -> Result<Vec<Tree>> {
        (0..self.problem.target.outputs).map(|output| grow(output, self)).collect()
    }
}

impl TreeTrainer for GpuTrainer {
    fn pace(&self) -> Pace {
        self.pace
    }

    fn plant(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Result<Split> {
        if permits.is_empty() {
            return Ok(Split::default());
        }
        self.places.clear();
        let rows = self.problem.rows as u32;
        let root = Job { rows, buffer: 1, is_root: 1, bounds: [UNBOUNDED; 2], ..Job::zeroed() };
        Ok(self.round(tree, vec![root], permits)?[0])
    }

    fn expand(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
        // `leaf_sums` walks the tree, so the rows of a leaf whose children are final need no partitioning.
        let (mut jobs, mut permits) = (Vec::new(), Vec::new());
        for (leaf, search) in leaves.iter().filter_map(|leaf| Some((leaf, leaf.search.as_ref()?))) {
            jobs.push(Job {
                branch: Branch::new(&self.problem.layout, leaf.split, Zeroable::zeroed()),
                bounds: search.bounds,
                start: leaf.rows.start as u32,
                rows: leaf.rows.len() as u32,
                buffer: (leaf.depth % 2) as u32,
                slots: search.slots.map(|slot| slot as u32),
                ..Job::zeroed()
            });
            permits.extend(search.permits.iter().flatten());
        }
        let found = if jobs.is_empty() { Vec::new() } else { self.round(tree, jobs, &permits)? };
        let mut pairs = found.as_chunks::<2>().0.iter().copied();
        Ok(leaves.iter().map(|leaf| leaf.search.as_ref().and_then(|_| pairs.next()).unwrap_or_default()).collect())
    }

    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        let branch = |&(split, children): &(Split, _)| Branch::new(&self.problem.layout, split, children);
        let branches: Vec<_> = shape.branches.iter().map(branch).collect();
        self.summed(|shard, _| shard.leaf_sums(tree, &branches), |a, b| a + b)
    }

    /// Finds each key a digit at a time, from the top, by summing weights by digit among the keys that match so far.
    fn leaf_quantiles(&mut self, tree: &TreeSetup, _: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        let mut marks = marks.as_flattened().to_vec();
        let mut found = vec![0_u32; marks.len()];
        for shift in (0..u32::BITS).step_by(DIGITS.ilog2() as usize).rev() {
            let sums = self.summed(|shard, _| shard.digit_sums(tree, &found, shift), |a, b| a + b)?;
            for ((key, mark), by_digit) in found.iter_mut().zip(&mut marks).zip(sums.chunks(DIGITS)) {
                let mut digit = 0;
                while digit + 1 < DIGITS && by_digit[digit].hessian < *mark {
                    *mark -= by_digit[digit].hessian;
                    digit += 1;
                }
                *key |= (digit as u32) << shift;
            }
        }
        Ok(found.as_chunks().0.iter().map(|keys| keys.map(|key| (key ^ 1 << 31) as i32)).collect())
    }

    fn add_leaf_values(&mut self, output: usize, _: &Shape, values: &[f64]) -> Result<()> {
        self.on_each(|shard, _| shard.add_leaf_values(output, values)).map(drop)
    }
}
