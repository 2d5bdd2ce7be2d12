//! Training on one GPU or several. Each has a shard of the rows, and their integer sums add up to the whole's.

use std::sync::Arc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use rayon::prelude::*;

use super::OnGpu;
use super::shard::Shard;
use super::workspace::{Job, Walk};
use crate::device::shared::quantiles_by_digits;
use crate::device::{
    Divisible, Expansion, Frontier, Grow, Pace, Part, Permit, Problem, Shape, Split, Staged, Trainer, TreeSetup,
    TreeTrainer, UNBOUNDED, add_each, expand_in_rounds,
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
    /// Each shard's part of the jobs that were last counted.
    counted: Vec<Vec<Job>>,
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
        let (mut members, mut pace) = (Vec::new(), devices[0].pace(&problem));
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
        Ok(Self { problem, pace, shards, members, places: HashMap::default(), counted: Vec::new() })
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

    /// The best split of each node that the jobs make.
    fn round(&mut self, tree: &TreeSetup, mut jobs: Vec<Job>, permits: &[Permit]) -> Result<Vec<Split>> {
        if let [only] = &mut self.shards[..] {
            return only.whole_round(tree, jobs, permits);
        }
        self.count_sides(tree, &mut jobs)?;
        let smaller: Vec<_> = jobs.iter().map(Job::smaller_child).collect();
        let histograms = self.histograms(tree, &smaller)?;
        self.shards[0].search_merged(tree, &jobs, permits, &histograms)
    }

    /// Partitions in every shard, and fills in the jobs' counts.
    fn count_sides(&mut self, tree: &TreeSetup, jobs: &mut [Job]) -> Result<()> {
        let in_shard = |shard: usize, job: &Job| {
            let [start, rows] = match job.is_root {
                _ if self.shards.len() == 1 => [job.start, job.rows],
                0 => self.places[&[job.start, job.rows]][shard],
                _ => [0, self.members[shard].len() as u32],
            };
            Job { start, rows, ..*job }
        };
        let parts: Vec<Vec<_>> =
            (0..self.shards.len()).map(|shard| jobs.iter().map(|job| in_shard(shard, job)).collect()).collect();
        self.counted = self.on_each(|shard, number| shard.count_sides(tree, parts[number].clone()))?;
        for (index, job) in jobs.iter_mut().enumerate() {
            job.counts = [0, 1].map(|side| self.counted.iter().map(|part| part[index].counts[side]).sum());
            for side in 0..job.nodes() {
                self.places.insert(job.child(side), self.counted.iter().map(|part| part[index].child(side)).collect());
            }
        }
        Ok(())
    }

    /// For one side of each job that was last counted. All shards build that side, which need not be their smaller.
    fn histograms(&mut self, tree: &TreeSetup, sides: &[usize]) -> Result<Vec<Sums>> {
        let counted = std::mem::take(&mut self.counted);
        let build = |shard: &mut Shard, number: usize| {
            let children = counted[number].iter().zip(sides).map(|(part, &side)| {
                let [start, rows] = part.child(side);
                Job { start, rows, counts: [rows, 0], is_root: 1, ..*part }
            });
            shard.histograms_of(tree, children.collect())
        };
        self.summed(build, |a, b| a + b)
    }

    fn root(&mut self) -> Job {
        self.places.clear();
        Job { rows: self.problem.rows as u32, buffer: 1, is_root: 1, bounds: [UNBOUNDED; 2], ..Job::zeroed() }
    }

    /// `leaf_sums` walks the tree, so the rows of a leaf whose children are final need no partitioning, and no job.
    fn jobs(&self, leaves: &[Expansion]) -> Vec<Job> {
        let job = |leaf: &Expansion| {
            let feature = &self.problem.layout.features[leaf.split.feature as usize];
            leaf.search.as_ref().map(|search| Job {
                split: leaf.split,
                offset: feature.offset,
                width: feature.width,
                bounds: search.bounds,
                start: leaf.rows.start as u32,
                rows: leaf.rows.len() as u32,
                buffer: (leaf.depth % 2) as u32,
                slots: search.slots.map(|slot| slot as u32),
                ..Job::zeroed()
            })
        };
        leaves.iter().filter_map(job).collect()
    }

    fn residual_digits(&mut self, tree: &TreeSetup, found: &[u64], shift: u32) -> Result<Vec<i64>> {
        let found: Vec<_> = found.iter().map(|&key| key as u32).collect();
        let sums = self.summed(|shard, _| shard.digit_sums(tree, &found, shift), |a, b| a + b)?;
        Ok(sums.iter().map(|sums| sums.hessian).collect())
    }

    fn expand_together(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
        let jobs = self.jobs(leaves);
        let searches = leaves.iter().filter_map(|leaf| leaf.search.as_ref());
        let permits: Vec<&[Permit]> = searches.flat_map(|search| &search.permits).map(AsRef::as_ref).collect();
        let found = match permits[..] {
            [] => Vec::new(),
            [first, ..] if permits.iter().all(|&it| std::ptr::eq(it, first)) => self.round(tree, jobs, first)?,
            _ => self.round(tree, jobs, &permits.concat())?,
        };
        let mut pairs = found.as_chunks::<2>().0.iter().copied();
        Ok(leaves.iter().map(|leaf| leaf.search.as_ref().and_then(|_| pairs.next()).unwrap_or_default()).collect())
    }
}

impl Divisible for GpuTrainer {
    fn part(&mut self, _: usize) -> Box<dyn Part + '_> {
        Box::new(GpuPart(self))
    }
}

struct GpuPart<'a>(&'a mut GpuTrainer);

impl Part for GpuPart<'_> {
    fn select_rows(&mut self, tree: &TreeSetup) -> Result<usize> {
        if self.0.problem.layout.features.is_empty() {
            return Ok(self.0.problem.rows);
        }
        let mut root = [self.0.root()];
        self.0.count_sides(tree, &mut root)?;
        Ok(root[0].counts[0] as usize)
    }

    fn partition(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<usize>> {
        let mut jobs = self.0.jobs(leaves);
        if !jobs.is_empty() {
            self.0.count_sides(tree, &mut jobs)?;
        }
        let mut lefts = jobs.iter().map(|job| job.counts[0] as usize);
        Ok(leaves.iter().map(|leaf| leaf.search.as_ref().and_then(|_| lefts.next()).unwrap_or(0)).collect())
    }

    fn totals(&mut self, tree: &TreeSetup, sides: &[usize]) -> Result<Vec<i64>> {
        let (histograms, layout) = (self.0.histograms(tree, sides)?, &self.0.problem.layout);
        let mut totals = Vec::with_capacity(histograms.len() * tree.scales.planes());
        for histogram in histograms.chunks(layout.bins) {
            for plane in 0..tree.scales.planes() {
                for feature in &layout.features {
                    totals.extend(histogram[feature.bin_range()].iter().scan(0_i64, |total, sums| {
                        *total = total.wrapping_add([sums.gradient, sums.hessian, sums.rows][plane]);
                        Some(*total)
                    }));
                }
            }
        }
        Ok(totals)
    }

    fn own_leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        self.0.leaf_sums(tree, shape)
    }

    fn digit_sums(&mut self, tree: &TreeSetup, _: &Shape, found: &[u64], shift: u32) -> Result<Vec<i64>> {
        self.0.residual_digits(tree, found, shift)
    }

    fn add_own_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()> {
        self.0.add_leaf_values(output, shape, values)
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
        let root = self.root();
        Ok(self.round(tree, vec![root], permits)?[0])
    }

    fn expand(&mut self, tree: &TreeSetup, frontier: &mut dyn Frontier) -> Result<()> {
        expand_in_rounds(frontier, |leaves| self.expand_together(tree, leaves))
    }

    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>> {
        let walk = Walk::new(&self.problem.layout, shape);
        self.summed(|shard, _| shard.leaf_sums(tree, &walk), |a, b| a + b)
    }

    fn leaf_quantiles(&mut self, tree: &TreeSetup, _: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        quantiles_by_digits(marks, |found, shift| self.residual_digits(tree, found, shift))
    }

    fn add_leaf_values(&mut self, output: usize, _: &Shape, values: &[f64]) -> Result<()> {
        self.on_each(|shard, _| shard.add_leaf_values(output, values)).map(drop)
    }
}
