//! The training stages as kernel launches on one device. No stage of a round copies anything that grows with the rows.

use std::sync::Arc;

use super::geometry::{Geometry, NARROW_CELL_BYTES, WIDE_CELL_BYTES};
use super::lane::{Packing, launch};
use super::runtime::{GROUP, Grid, Kernel, Limits, MOST_THREADS, SEARCHERS};
use super::workspace::{Job, Walk, Workspace};
use super::{Lease, OnGpu};
use crate::device::{Permit, Problem, Split, Staged, TreeSetup};
use crate::error::Result;
use crate::model::Child;
use crate::objective::fixed::{Magnitudes, Sums};
use crate::objective::ranking::Queries;
use crate::objective::{Loss, Pointwise, softmax_redundancy};
use crate::team::DIGITS;

/// `TILE` in `kernels/partition.h`.
const PARTITION_TILE: usize = 8 * GROUP;

/// Gives each job its blocks of the partition launch, and returns how many there are.
fn share_out(jobs: &mut [Job]) -> usize {
    jobs.iter_mut().fold(0, |blocks, job| {
        job.first_block = blocks as u32;
        blocks + (job.rows as usize).div_ceil(PARTITION_TILE)
    })
}

pub(super) struct Shard {
    lane: Lease<'static>,
    problem: Arc<Problem>,
    limits: Limits,
    geometry: Geometry,
    space: Workspace,
    rows: u64,
    /// Floats that are stored for each row and output.
    stride: u32,
}

impl Shard {
    pub fn new(device: &OnGpu, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Self> {
        let limits = device.gpu.limits;
        let mut lane = device.gpu.lease()?;
        let geometry = Geometry::new(&problem.layout, limits.local_bytes);
        let space = Workspace::new(device, &mut lane, &problem, &geometry, chunks)?;
        let stride = 1 + u32::from(problem.stores_hessians());
        Ok(Self { lane, limits, geometry, space, rows: problem.rows as u64, stride, problem })
    }

    /// Enough blocks to fill the device, each of which strides over the rows.
    fn over_rows(&self) -> Grid {
        Grid::of(self.problem.rows.div_ceil(GROUP).min(8 * self.limits.compute_units))
    }

    /// A pass over the rows that adds up `count` sums: in local memory if they fit, and then the plane is not 0.
    fn summing_grid(&self, count: usize) -> (Grid, u32) {
        let plane = if count * WIDE_CELL_BYTES <= self.limits.local_bytes { count } else { 0 };
        // Few large blocks, since each has cells to flush, and they take from the cache.
        let threads = self.limits.summing_threads;
        let blocks = (self.over_rows().blocks * GROUP).div_ceil(threads);
        (Grid { blocks, threads, local_bytes: Some(plane * WIDE_CELL_BYTES) }, plane as u32)
    }

    /// A round for a shard that has all the rows, with one wait. `permits` has one for each feature, for each node or
    /// once for all.
    pub fn whole_round(&mut self, tree: &TreeSetup, mut jobs: Vec<Job>, permits: &[Permit]) -> Result<Vec<Split>> {
        let blocks = share_out(&mut jobs);
        let offsets = self.request(tree, &jobs, permits)?;
        self.partition(tree, jobs.len(), blocks)?;
        self.build(tree, jobs.len())?;
        self.search(&jobs, permits, offsets)
    }

    /// Partitions, and returns the jobs with their counts.
    pub fn count_sides(&mut self, tree: &TreeSetup, mut jobs: Vec<Job>) -> Result<Vec<Job>> {
        let blocks = share_out(&mut jobs);
        self.request(tree, &jobs, &[])?;
        self.partition(tree, jobs.len(), blocks)?;
        self.lane.read(&self.space.request, jobs.len())
    }

    /// A histogram for each job, which has been partitioned.
    pub fn histograms_of(&mut self, tree: &TreeSetup, jobs: Vec<Job>) -> Result<Vec<Sums>> {
        self.request(tree, &jobs, &[])?;
        self.build(tree, jobs.len())?;
        let histograms = self.lane.read::<Sums>(&self.space.fresh, jobs.len() * self.problem.layout.bins)?;
        self.lane.clear(&self.space.fresh, size_of_val(&histograms[..]))?;
        Ok(histograms)
    }

    /// `histograms` are those of the smaller children, and they and the jobs' counts cover all shards.
    pub fn search_merged(
        &mut self,
        tree: &TreeSetup,
        jobs: &[Job],
        permits: &[Permit],
        histograms: &[Sums],
    ) -> Result<Vec<Split>> {
        let offsets = self.request(tree, jobs, permits)?;
        self.lane.write(&self.space.fresh, &Packing::of(histograms))?;
        self.search(jobs, permits, offsets)
    }

    /// Returns where the rules and the permits start.
    fn request(&mut self, tree: &TreeSetup, jobs: &[Job], permits: &[Permit]) -> Result<[u32; 2]> {
        let mut request = Packing::of(jobs);
        let offsets = [request.add(std::slice::from_ref(&tree.rules)), request.add(permits)];
        self.lane.write(&self.space.request, &request)?;
        Ok(offsets.map(|offset| offset as u32))
    }

    fn partition(&mut self, tree: &TreeSetup, jobs: usize, blocks: usize) -> Result<()> {
        let Self { lane, space, rows, stride, problem, .. } = self;
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        let (stamps, stamp_stride) = space.stamps(&problem.layout);
        #[rustfmt::skip]
        launch!(lane, Kernel::Partition, Grid::of(blocks),
            &space.request, jobs as u32, &space.columns, *rows, space.identities.as_ref(), salt, limit, &space.order,
            &space.derivatives, tree.output as u32, *stride, tree.scales.gradient, tree.scales.hessian,
            (!tree.scales.wide).then_some(stamps), stamp_stride)?;
        Ok(())
    }

    /// Builds the smaller children's histograms in `fresh`.
    fn build(&mut self, tree: &TreeSetup, jobs: usize) -> Result<()> {
        let Self { lane, space, rows, stride, geometry, problem, limits } = self;
        let wide = tree.scales.wide;
        let bands = &geometry.bands[usize::from(wide)];
        let plane = bands.iter().map(|band| band.plane as usize).max().unwrap_or(0);
        let cell_bytes = if wide { WIDE_CELL_BYTES } else { NARROW_CELL_BYTES };
        // Each block clears and flushes its cells, so a band gets no more blocks than the device runs at once.
        let wave = limits.compute_units * (MOST_THREADS / limits.summing_threads);
        let grid = Grid {
            blocks: (wave * bands.len().min(4) / bands.len()).max(1) * bands.len(),
            threads: limits.summing_threads,
            local_bytes: Some((plane * cell_bytes).max(jobs * size_of::<u32>())),
        };
        let (stamps, stamp_stride) = space.stamps(&problem.layout);
        #[rustfmt::skip]
        launch!(lane, if wide { Kernel::WideHistograms } else { Kernel::NarrowHistograms }, grid,
            &space.request, jobs as u32, &space.bands[usize::from(wide)], bands.len() as u32, &space.words,
            &space.matrix, geometry.words.len() as u32, &space.order, *rows, &space.derivatives, tree.output as u32,
            *stride, tree.scales.gradient, tree.scales.hessian, stamps, stamp_stride, problem.layout.bins as u32,
            &space.fresh)?;
        Ok(())
    }

    /// Subtracts for the larger children, and finds each node's best split.
    fn search(&mut self, jobs: &[Job], permits: &[Permit], [rules_at, permits_at]: [u32; 2]) -> Result<Vec<Split>> {
        let Self { lane, space, problem, .. } = self;
        let (bins, features) = (problem.layout.bins as u32, problem.layout.features.len());
        let nodes = jobs.iter().map(Job::nodes).sum();
        #[rustfmt::skip]
        launch!(lane, Kernel::Search, Grid { threads: 2 * SEARCHERS, ..Grid::of(jobs.len() * features) },
            &space.request, rules_at, permits_at, (permits.len() / features) as u32, &space.features, features as u32,
            bins, &space.fresh, &space.slots, &space.candidates)?;
        let grid = Grid { threads: SEARCHERS, ..Grid::of(nodes) };
        launch!(lane, Kernel::ChooseFeature, grid, &space.candidates, features as u32, &space.reply)?;
        lane.read(&space.reply, nodes)
    }

    /// `leaf_of_row` is free between trees, and holds each query's rows in order of rank.
    fn rank(&mut self, queries: &Queries) -> Result<()> {
        let grid = self.over_rows();
        let Self { lane, space, rows, problem, .. } = self;
        let [_, starts, gains, discounts] = space.loss_offsets[..] else { unreachable!("ranking has four parts") };
        let (count, ranked) = (queries.starts.len() as u32 - 1, &space.leaf_of_row);
        launch!(lane, Kernel::RankRows, grid, &space.loss, starts, count, &space.scores, *rows, ranked)?;
        #[rustfmt::skip]
        launch!(lane, Kernel::RankPairs, grid,
            &space.loss, starts, gains, discounts, count, &space.scores, ranked, *rows, queries.slope, &space.pulls)?;
        #[rustfmt::skip]
        launch!(lane, Kernel::RankGradients, grid,
            &space.loss, starts, count, ranked, &space.pulls, space.weights.as_ref(), problem.prescale[0],
            problem.prescale[1], &space.derivatives)?;
        Ok(())
    }

    /// `loss` and `shape` are as `kernels/gradients.h` takes them.
    fn differentiate(&mut self, loss: u32, shape: f64) -> Result<()> {
        let grid = self.over_rows();
        let Self { lane, space, rows, stride, problem, .. } = self;
        #[rustfmt::skip]
        launch!(lane, Kernel::Gradients, grid,
            &space.scores, &space.labels, problem.target.labels.bits(), space.weights.as_ref(), &space.loss, *rows,
            problem.target.outputs as u32, *stride, loss, shape, problem.prescale[0], problem.prescale[1],
            &space.derivatives)?;
        Ok(())
    }

    pub fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<Sums>> {
        let classes = self.problem.target.class_rows.len();
        let (grid, plane) = self.summing_grid(classes.max(1));
        let Self { lane, space, rows, problem, .. } = self;
        lane.clear(&space.reply, classes.max(1) * size_of::<Sums>())?;
        #[rustfmt::skip]
        launch!(lane, Kernel::LabelSums, grid,
            &space.labels, problem.target.labels.bits(), space.weights.as_ref(), *rows, origin, scales[0], scales[1],
            plane, &space.reply)?;
        lane.read(&space.reply, classes.max(1))
    }

    pub fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
        let (grid, outputs) = (self.over_rows(), intercepts.len() as u32);
        let Self { lane, space, rows, .. } = self;
        lane.write(&space.request, &Packing::of(intercepts))?;
        launch!(
            lane,
            Kernel::StartScores,
            grid,
            &space.request,
            space.init_scores.as_ref(),
            *rows,
            outputs,
            &space.scores
        )
    }

    pub fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>> {
        let outputs = self.problem.target.outputs;
        match Arc::clone(&self.problem).loss {
            Loss::Logistic { slope, .. } => self.differentiate(0, slope),
            Loss::Softmax => self.differentiate(1, softmax_redundancy(outputs)),
            Loss::Pointwise(Pointwise::Squared) => self.differentiate(2, 0.0),
            Loss::Pointwise(Pointwise::Absolute) => self.differentiate(3, 0.0),
            Loss::Pointwise(Pointwise::Huber(limit)) => self.differentiate(4, limit),
            Loss::Pointwise(Pointwise::Quantile(level)) => self.differentiate(5, level),
            Loss::Pointwise(Pointwise::Poisson) => self.differentiate(6, 0.0),
            Loss::Pointwise(Pointwise::Gamma) => self.differentiate(7, 0.0),
            Loss::Pointwise(Pointwise::Tweedie(power)) => self.differentiate(8, power),
            Loss::Pointwise(Pointwise::CrossEntropy) => self.differentiate(9, 0.0),
            Loss::Ranking(ref queries) => self.rank(queries),
        }?;
        let grid = self.over_rows();
        let Self { lane, space, rows, stride, problem, .. } = self;
        lane.clear(&space.reply, outputs * size_of::<[Magnitudes; 2]>())?;
        // A block adds exponents in 32 bits, which holds those of 2^23 rows.
        let grid = Grid::of(grid.blocks.div_ceil(outputs).max(problem.rows.div_ceil(1 << 23)) * outputs);
        launch!(lane, Kernel::Magnitudes, grid, &space.derivatives, *rows, outputs as u32, *stride, &space.reply)?;
        lane.read(&space.reply, outputs)
    }

    pub fn derivatives(&mut self, output: usize) -> Result<Vec<f32>> {
        let count = self.problem.rows * self.stride as usize;
        self.lane.read_after(&self.space.derivatives, output * count, count)
    }

    pub fn leaf_sums(&mut self, tree: &TreeSetup, walk: &Walk) -> Result<Vec<Sums>> {
        let root: u32 = bytemuck::cast(Child::root(walk.forks.len()));
        let leaves = walk.forks.len() + 1;
        let (grid, plane) = self.summing_grid(leaves);
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        let Self { lane, space, rows, stride, problem, .. } = self;
        let mut request = Packing::of(&walk.forks);
        let sets_at = request.add(&walk.sets) as u32;
        lane.write(&space.request, &request)?;
        lane.clear(&space.reply, leaves * size_of::<Sums>())?;
        #[rustfmt::skip]
        launch!(lane, Kernel::LeafSums, grid,
            &space.request, sets_at, root, &space.matrix, problem.layout.row_bytes as u32, *rows, space.identities.as_ref(), salt,
            limit, &space.derivatives, tree.output as u32, *stride, tree.leaf_scales.gradient, tree.leaf_scales.hessian,
            plane, &space.leaf_of_row, &space.reply)?;
        lane.read(&space.reply, leaves)
    }

    /// For each of `found` and each digit at `shift`, the sums of its leaf's rows whose keys match it above that digit.
    pub fn digit_sums(&mut self, tree: &TreeSetup, found: &[u32], shift: u32) -> Result<Vec<Sums>> {
        let cells = found.len() * DIGITS;
        let (grid, plane) = self.summing_grid(cells);
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        let Self { lane, space, rows, stride, problem, .. } = self;
        lane.write(&space.request, &Packing::of(found))?;
        lane.clear(&space.reply, cells * size_of::<Sums>())?;
        #[rustfmt::skip]
        launch!(lane, Kernel::ResidualDigits, grid,
            &space.request, shift, &space.leaf_of_row, &space.labels, &space.scores, problem.residual_scale, *rows,
            space.identities.as_ref(), salt, limit, &space.derivatives, *stride, tree.leaf_scales.hessian, plane,
            &space.reply)?;
        lane.read(&space.reply, cells)
    }

    pub fn add_leaf_values(&mut self, output: usize, values: &[f64]) -> Result<()> {
        let grid = self.over_rows();
        let Self { lane, space, rows, .. } = self;
        lane.write(&space.request, &Packing::of(values))?;
        launch!(
            lane,
            Kernel::AddLeafValues,
            grid,
            &space.leaf_of_row,
            &space.request,
            *rows,
            output as u32,
            &space.scores
        )
    }
}
