//! The seam between the learner, which decides, and the devices, which loop over rows.

pub(crate) mod cpu;
mod decisions;
mod frontier;
pub(crate) mod gpu;
mod shared;
mod split;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use decisions::{ByColumns, Decisions, Held, Holder};
pub(crate) use frontier::{Expansion, Frontier, Pace, Search, expand_in_rounds};
pub(crate) use shared::{Part, SharedTrainer};
pub(crate) use split::{Bounds, Permit, Rules, SET_L2, SET_SIZE, Side, Split, UNBOUNDED, bounded};

use crate::data::identity::Sample;
use crate::data::{Binner, Chunk, Column, Layout};
use crate::error::Result;
use crate::model::{Child, Forest, ModelId, Tree};
use crate::objective::fixed::{Magnitudes, Scales, Sums};
use crate::objective::{Link, Loss, Target};
use crate::team::Team;

pub(crate) const MAX_GPUS: usize = 1_024;
/// Rows that a device scores at once, which bounds its working memory however long a batch is.
const SLICE_ROWS: usize = 65_536;

pub(crate) trait Backend: Sync {
    /// For the log.
    fn description(&self) -> &'static str;

    /// Host memory that a trainer for `problem` takes.
    fn host_bytes(&self, problem: &Problem) -> usize;

    /// Bins the chunks, and may drop their features. They are all there if it runs out of memory.
    fn trainer(&self, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Box<dyn Divisible>>;
}

pub(crate) trait Predictor {
    /// The most rows for one call of `predict`.
    fn slice_rows(&self, _model: &Runnable) -> usize {
        SLICE_ROWS
    }

    /// Row-major predictions for `columns`, which are the forest's inputs.
    fn predict(&self, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Result<Vec<f64>>;
}

/// The stages of training, over data that stays with the device. Every back end returns the same bits.
pub(crate) trait Trainer: Send {
    /// For each class (or once, for regression), the sums of `weight` and of `weight * (value - origin)`.
    /// A class has no value, and counts as 0.
    fn label_sums(&mut self, origin: f64, scales: [f64; 2]) -> Result<Vec<[i64; 2]>>;

    fn start_scores(&mut self, intercepts: &[f64]) -> Result<()>;

    /// Computes every output's gradients and hessians, and says how large they are.
    fn gradients(&mut self) -> Result<Vec<[Magnitudes; 2]>>;

    /// One output's latest gradients, each followed by its hessian if those are stored.
    fn derivatives(&mut self, output: usize) -> Result<Vec<f32>>;

    /// Calls `grow` for each output, perhaps for several at once, and returns the trees in order.
    fn grow_round(&mut self, grow: Grow) -> Result<Vec<Tree>>;
}

/// A trainer whose rows can be some of a team's.
pub(crate) trait Divisible: Trainer {
    /// For one tree of an output.
    fn part(&mut self, output: usize) -> Box<dyn Part + '_>;
}

pub(crate) type Grow<'a> = &'a (dyn Fn(usize, &mut dyn TreeTrainer) -> Result<Tree> + Sync);

/// The stages of one tree.
pub(crate) trait TreeTrainer {
    fn pace(&self) -> Pace;

    /// Selects the tree's rows, builds the root's histogram in slot 0, and finds its best split.
    fn plant(&mut self, tree: &TreeSetup, permits: &[Permit]) -> Result<Split>;

    /// Until the frontier has no more leaves, splits each one's rows and finds the best split of both children.
    fn expand(&mut self, tree: &TreeSetup, frontier: &mut dyn Frontier) -> Result<()>;

    /// Sums each leaf's sampled rows in `tree.leaf_scales`.
    fn leaf_sums(&mut self, tree: &TreeSetup, shape: &Shape) -> Result<Vec<Sums>>;

    /// For each leaf and mark, the key of the least residual at which the running hessian of the leaf's sampled rows
    /// reaches the mark. It means nothing if that never happens. Follows `leaf_sums` of the same shape.
    fn leaf_quantiles(&mut self, tree: &TreeSetup, shape: &Shape, marks: &[[i64; 2]]) -> Result<Vec<[i32; 2]>>;

    /// Adds its leaf's value to the score of every row, sampled or not. Follows `leaf_sums` of the same shape.
    fn add_leaf_values(&mut self, output: usize, shape: &Shape, values: &[f64]) -> Result<()>;
}

/// A chunk, and its copy on a GPU if it was sent ahead.
pub(crate) struct Staged {
    pub chunk: Chunk,
    pub parcel: Option<gpu::Parcel>,
}

pub(crate) struct Problem {
    /// Those of this process.
    pub rows: usize,
    pub team: Team,
    pub team_rows: usize,
    pub layout: Layout,
    /// One for each feature of the layout.
    pub binners: Vec<Binner>,
    pub target: Arc<Target>,
    pub loss: Loss,
    /// Powers of two that bring gradients and hessians near 1 before they are stored as `f32`.
    pub prescale: [f64; 2],
    /// The same for the residuals whose quantiles some losses take.
    pub residual_scale: f64,
    /// Empty without bagging.
    pub identities: Vec<u64>,
    pub max_leaves: usize,
}

impl Problem {
    /// A hessian that is 1 in every row is not stored.
    pub fn stores_hessians(&self) -> bool {
        !self.loss.has_flat_hessian() || self.target.weights.is_some()
    }

    /// The same problem on some of the rows, which ascend and keep each query whole.
    pub fn part(&self, rows: &[u32]) -> Self {
        Self {
            rows: rows.len(),
            team: self.team.clone(),
            layout: self.layout.clone(),
            binners: self.binners.clone(),
            target: Arc::new(self.target.part(rows)),
            loss: match &self.loss {
                Loss::Ranking(queries) => Loss::Ranking(Arc::new(queries.part(rows))),
                other => other.clone(),
            },
            identities: rows.iter().map_while(|&row| self.identities.get(row as usize).copied()).collect(),
            ..*self
        }
    }

    /// The most histograms that a grower holds at once.
    pub fn slots(&self, pace: Pace) -> usize {
        self.max_leaves + pace.leaves.min(self.max_leaves)
    }
}

pub(crate) struct TreeSetup {
    pub output: usize,
    pub bag: Option<Sample>,
    /// Those that its permits can open, unless that is all of them.
    pub features: Option<Vec<usize>>,
    pub scales: Scales,
    pub leaf_scales: Scales,
    pub rules: Rules,
}

/// A grown tree, in terms of the layout's features.
#[derive(Default)]
pub(crate) struct Shape {
    pub branches: Vec<(Split, [Child; 2])>,
    /// Ranges of the row order, each with the leaf that it belongs to. A leaf that was expanded in vain has several,
    /// so rows ascend within each. They mean nothing to a device that skips the partition of final expansions.
    pub runs: Vec<(usize, Range<usize>)>,
}

impl Shape {
    pub fn leaves(&self) -> usize {
        self.branches.len() + 1
    }
}

fn add_each<T: Copy>(mut totals: Vec<T>, parts: Vec<T>, add: impl Fn(T, T) -> T) -> Vec<T> {
    totals.iter_mut().zip(parts).for_each(|(total, part)| *total = add(*total, part));
    totals
}

/// A forest, with what the CPU has compiled from it.
#[derive(Debug)]
pub(crate) struct Runnable {
    pub id: ModelId,
    pub forest: Forest,
    program: OnceLock<cpu::Program>,
}

impl Runnable {
    pub fn new(id: ModelId, forest: Forest) -> Self {
        Self { id, forest, program: OnceLock::new() }
    }

    /// A model that is only inspected, explained or scored on a GPU never needs it.
    fn program(&self) -> &cpu::Program {
        self.program.get_or_init(|| cpu::Program::new(&self.forest))
    }
}
