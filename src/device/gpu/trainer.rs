//! The training stages as kernel launches. No stage of a round copies anything that grows with the rows.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::geometry::{Geometry, NARROW_CELL_BYTES, WIDE_CELL_BYTES};
use super::lane::{Packing, launch};
use super::runtime::{GROUP, Grid, Kernel, Limits};
use super::workspace::{Branch, DIGITS, Job, Workspace};
use super::{Lease, OnGpu};
use crate::device::{
    Expansion, Grow, Pace, Permit, Problem, Shape, Split, Staged, Trainer, TreeSetup, TreeTrainer, UNBOUNDED,
};
use crate::error::Result;
use crate::model::{Child, Tree};
use crate::objective::fixed::{Magnitudes, NARROW_ROWS, Sums};
use crate::objective::ranking::Queries;
use crate::objective::{Loss, Pointwise, softmax_redundancy};

/// `TILE` in `kernels/partition.h`.
const PARTITION_TILE: usize = 8 * GROUP;
/// With fewer rows, a histogram block spends longer clearing and flushing its cells than filling them.
const MIN_HISTOGRAM_ROWS: usize = 2_048;

pub(super) struct GpuTrainer {
    lane: Lease<'static>,
    problem: Arc<Problem>,
    pace: Pace,
    limits: Limits,
    geometry: Geometry,
    space: Workspace,
    rows: u64,
    /// Floats that are stored for each row and output.
    stride: u32,
}

impl GpuTrainer {
    pub fn new(device: &OnGpu, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Self> {
        let limits = device.gpu.limits;
        let mut lane = device.gpu.lease()?;
        let geometry = Geometry::new(&problem.layout, limits.local_bytes);
        let space = Workspace::new(device, &mut lane, &problem, &geometry, chunks)?;
        let stride = 1 + u32::from(problem.stores_hessians());
        Ok(Self { lane, pace: device.pace(), limits, geometry, space, rows: problem.rows as u64, stride, problem })
    }

    /// Enough blocks to fill the device, each of which strides over the rows.
    fn over_rows(&self) -> Grid {
        Grid::of(self.problem.rows.div_ceil(GROUP).min(8 * self.limits.compute_units))
    }

    /// A pass over the rows that adds up `count` sums: in local memory if they fit, and then the plane is not 0.
    fn summing_grid(&self, count: usize) -> (Grid, u32) {
        let plane = if count * WIDE_CELL_BYTES <= self.limits.local_bytes { count } else { 0 };
        (Grid { local_bytes: Some(plane * WIDE_CELL_BYTES), ..self.over_rows() }, plane as u32)
    }

    fn branch(&self, split: Split, children: [Child; 2]) -> Branch {
        let feature = &self.problem.layout.features[split.feature as usize];
        Branch { split, children, offset: feature.offset, width: feature.width }
    }

    /// Gives each job its blocks, and returns how many the partition and the histogram launches have.
    fn share_out(&self, jobs: &mut [Job], bands: usize) -> [usize; 2] {
        // Only the device learns which child is smaller, and how much.
        let at_most = |job: &Job| job.rows as usize / if job.is_root != 0 { 1 } else { 2 };
        let all: usize = jobs.iter().map(at_most).sum();
        let block_rows = (all * bands).div_ceil(4 * self.limits.compute_units).clamp(MIN_HISTOGRAM_ROWS, NARROW_ROWS);
        let mut totals = [0; 2];
        for job in jobs {
            let blocks = [(job.rows as usize).div_ceil(PARTITION_TILE), at_most(job).div_ceil(block_rows).max(1)];
            job.first_blocks = totals.map(|total| total as u32);
            job.histogram_blocks = blocks[1] as u32;
            totals = [totals[0] + blocks[0], totals[1] + blocks[1]];
        }
        totals
    }

    /// Partitions, builds and subtracts histograms, and searches. `permits` has one for each node and feature.
    fn round(&mut self, tree: &TreeSetup, mut jobs: Vec<Job>, permits: &[Permit]) -> Result<Vec<Split>> {
        let wide = tree.scales.wide;
        let bands = &self.geometry.bands[usize::from(wide)];
        let [partition_blocks, histogram_blocks] = self.share_out(&mut jobs, bands.len());
        let Self { lane, space, rows, stride, .. } = self;
        let mut request = Packing::of(&jobs);
        let (rules_at, permits_at) =
            (request.add(std::slice::from_ref(&tree.rules)) as u32, request.add(permits) as u32);
        lane.write(&space.request, &request)?;

        let (job_count, bins) = (jobs.len() as u32, self.problem.layout.bins as u32);
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        #[rustfmt::skip]
        launch!(lane, Kernel::Partition, Grid::of(partition_blocks),
            &space.request, job_count, &space.columns, *rows, space.identities.as_ref(), salt, limit, &space.order)?;

        let plane = bands.iter().map(|band| band.plane as usize).max().unwrap_or(0);
        let grid = Grid {
            blocks: histogram_blocks * bands.len(),
            threads: self.limits.histogram_threads,
            local_bytes: Some(plane * if wide { WIDE_CELL_BYTES } else { NARROW_CELL_BYTES }),
        };
        #[rustfmt::skip]
        launch!(lane, if wide { Kernel::WideHistograms } else { Kernel::NarrowHistograms }, grid,
            &space.request, job_count, &space.bands[usize::from(wide)], bands.len() as u32, &space.words, &space.matrix,
            self.geometry.words.len() as u32, &space.order, *rows, &space.derivatives, tree.output as u32, *stride,
            tree.scales.gradient, tree.scales.hessian, bins, &space.fresh)?;
        let grid = Grid::of(jobs.len() * (bins as usize).div_ceil(GROUP));
        launch!(lane, Kernel::Subtract, grid, &space.request, job_count, bins, &space.fresh, &space.slots)?;

        let features = self.geometry.features.len();
        let nodes = permits.len() / features;
        #[rustfmt::skip]
        launch!(lane, Kernel::Search, Grid::of(nodes * features),
            &space.request, rules_at, permits_at, &space.features, features as u32, bins, &space.slots, &space.candidates)?;
        launch!(lane, Kernel::ChooseFeature, Grid::of(nodes), &space.candidates, features as u32, &space.reply)?;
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
            &space.scores, &space.labels, space.weights.as_ref(), &space.loss, *rows, problem.target.outputs as u32,
            *stride, loss, shape, problem.prescale[0], problem.prescale[1], &space.derivatives)?;
        Ok(())
    }
}

impl Trainer for GpuTrainer {
    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>> {
        let classes = self.problem.target.class_rows.len();
        let (grid, plane) = self.summing_grid(classes.max(1));
        let Self { lane, space, rows, .. } = self;
        lane.clear(&space.reply, classes.max(1) * size_of::<Sums>())?;
        #[rustfmt::skip]
        launch!(lane, Kernel::LabelSums, grid,
            &space.labels, space.weights.as_ref(), *rows, classes as u32, origin, scales[0], scales[1], plane, &space.reply)?;
        let sums = lane.read::<Sums>(&space.reply, classes.max(1))?;
        Ok(sums.iter().map(|sums| [sums.gradient, sums.hessian]).collect())
    }

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()> {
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

    fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>> {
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

    fn derivatives(&mut self, output: usize) -> Result<Vec<f32>> {
        let count = self.problem.rows * self.stride as usize;
        self.lane.read_after(&self.space.derivatives, output * count, count)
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
        let root = Job { rows: self.rows as u32, buffer: 1, is_root: 1, bounds: [UNBOUNDED; 2], ..Job::zeroed() };
        Ok(self.round(tree, vec![root], permits)?[0])
    }

    fn expand(&mut self, tree: &TreeSetup, leaves: &[Expansion]) -> Result<Vec<[Split; 2]>> {
        // `leaf_sums` walks the tree, so the rows of a leaf whose children are final need no partitioning.
        let (mut jobs, mut permits) = (Vec::new(), Vec::new());
        for (leaf, search) in leaves.iter().filter_map(|leaf| Some((leaf, leaf.search.as_ref()?))) {
            jobs.push(Job {
                branch: self.branch(leaf.split, Zeroable::zeroed()),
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
        let branches: Vec<_> = shape.branches.iter().map(|&(split, children)| self.branch(split, children)).collect();
        let root: u32 = bytemuck::cast(Child::root(branches.len()));
        let leaves = shape.leaves();
        let (grid, plane) = self.summing_grid(leaves);
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        let Self { lane, space, rows, stride, problem, .. } = self;
        lane.write(&space.request, &Packing::of(&branches))?;
        lane.clear(&space.reply, leaves * size_of::<Sums>())?;
        #[rustfmt::skip]
        launch!(lane, Kernel::LeafSums, grid,
            &space.request, root, &space.matrix, problem.layout.row_bytes as u32, *rows, space.identities.as_ref(), salt,
            limit, &space.derivatives, tree.output as u32, *stride, tree.leaf_scales.gradient, tree.leaf_scales.hessian,
            plane, &space.leaf_of_row, &space.reply)?;
        lane.read(&space.reply, leaves)
    }

    /// Finds each key a digit at a time, from the top, by summing weights by digit among the keys that match so far.
    fn leaf_quantiles(&mut self, tree: &TreeSetup, _: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>> {
        let mut marks = marks.as_flattened().to_vec();
        let (mut found, cells) = (vec![0_u32; marks.len()], marks.len() * DIGITS);
        let (grid, plane) = self.summing_grid(cells);
        let (salt, limit) = tree.bag.map_or((0, 0), |bag| (bag.salt, bag.limit));
        let Self { lane, space, rows, stride, problem, .. } = self;
        for shift in (0..u32::BITS).step_by(DIGITS.ilog2() as usize).rev() {
            lane.write(&space.request, &Packing::of(&found))?;
            lane.clear(&space.reply, cells * size_of::<Sums>())?;
            #[rustfmt::skip]
            launch!(lane, Kernel::ResidualDigits, grid,
                &space.request, shift, &space.leaf_of_row, &space.labels, &space.scores, problem.residual_scale, *rows,
                space.identities.as_ref(), salt, limit, &space.derivatives, *stride, tree.leaf_scales.hessian, plane,
                &space.reply)?;
            let sums = lane.read::<Sums>(&space.reply, cells)?;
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
