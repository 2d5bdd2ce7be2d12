//! What outlives a query: thread pools, open devices and decoded models. One engine serves the whole process.

mod devices;
mod keys;
mod limits;
mod placement;
mod self_test;
mod stored;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use devices::DeviceReport;
pub use limits::Limits;
pub(crate) use placement::{DeviceChoice, Placement};
pub(crate) use stored::Stored;

use self::devices::Devices;
use self::keys::Keys;
use self::limits::capped;
use crate::cache::Cache;
use crate::data::SAMPLE_ROWS;
use crate::device::cpu::{Cpu, Frugal, hash_chunk};
use crate::device::gpu::{Gpus, OnGpu};
use crate::device::{Backend, ByColumns, Holder, Staged};
use crate::error::{Error, Result};
use crate::learn::{Machine, Monitor, TrainingSet};
use crate::predict::{Arguments, Output, Scorer};

/// More queries than this at once share pools.
const MAX_POOLS: usize = 8;
const MODEL_CACHE_BYTES: usize = 1 << 30;
/// Under `'auto'`, a model trains on a GPU that is open from this many rows times features.
const GPU_TRAINING_CELLS: usize = 1_000_000;
/// From this many it is worth opening one, and worth sharing it among groups that could each have a core.
const CELLS_WORTH_OPENING: usize = 4_000_000;
/// A group with fewer rows times features takes one GPU, and leaves the others to other groups.
const SHARDED_GROUP_CELLS: usize = 250_000_000;
/// Under `'auto'`, a batch is scored on a GPU from this many rows times tree nodes.
const GPU_SCORING_STEPS: usize = 10_000_000;
/// Scoring opens a GPU only after such batches have cost the CPU about as long as opening one takes.
const STEPS_WORTH_OPENING: usize = 100_000_000_000;

pub(crate) struct Engine {
    /// By number of threads. Zero is rayon's default.
    pools: Mutex<HashMap<usize, Vec<Arc<ThreadPool>>>>,
    devices: Devices,
    models: Mutex<Cache<u128, Arc<Scorer>>>,
    keys: Keys,
    steps_without_gpu: AtomicUsize,
    turns: AtomicUsize,
}

impl Engine {
    pub fn shared() -> &'static Self {
        static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine {
            pools: Mutex::default(),
            devices: Devices::default(),
            models: Mutex::new(Cache::new(MODEL_CACHE_BYTES.min(Limits::in_force().memory.unwrap_or(usize::MAX) / 4))),
            keys: Keys::default(),
            steps_without_gpu: AtomicUsize::new(0),
            turns: AtomicUsize::new(0),
        });
        &ENGINE
    }

    /// A pool for one query, which is taken for as long as a clone of it lives. A rayon thread that waits starts other
    /// work on top of its own, so in a shared pool a short training could be buried under a long one.
    pub fn pool(&self, threads: Option<usize>) -> Result<Arc<ThreadPool>> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = capped(threads, Limits::in_force().threads).map_or(0, |threads| threads.min(cores()));
        let mut pools = self.pools.lock();
        let pools = pools.entry(threads).or_default();
        let least_used = pools.iter().min_by_key(|pool| Arc::strong_count(pool));
        if let Some(pool) = least_used.filter(|pool| Arc::strong_count(pool) == 1 || pools.len() == MAX_POOLS) {
            return Ok(Arc::clone(pool));
        }
        // A thread that waits on a part of one group's training may start another's, so stacks can run deep.
        let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20);
        let pool = builder.thread_name(|index| format!("gbdt-{index}")).build();
        let pool = Arc::new(pool.map_err(|error| Error::Device(format!("cannot start training threads: {error}")))?);
        pools.push(Arc::clone(&pool));
        Ok(pool)
    }

    pub fn report(&'static self) -> Vec<DeviceReport> {
        self.devices.report()
    }

    /// The GPUs to use, if any. This opens them, which can take a second.
    pub fn gpus(&'static self, placement: &Placement, is_large: bool) -> Result<Vec<OnGpu>> {
        let is_auto = placement.device == DeviceChoice::Auto;
        let mut gpus = match is_auto && placement.gpus == 1 {
            true => is_large.then(|| self.devices.automatic()).flatten().into_iter().collect(),
            false => self.devices.several(placement.device, placement.gpus)?,
        };
        gpus.retain(|_| is_large || !is_auto);
        let memory_limit = capped(placement.memory_limit, Limits::in_force().gpu_memory);
        Ok(gpus.into_iter().map(|gpu| OnGpu::new(gpu, memory_limit)).collect())
    }

    /// Puts the next in turn first.
    fn rotate(&self, gpus: &mut [OnGpu]) {
        if gpus.len() > 1 {
            gpus.rotate_left(self.turns.fetch_add(1, Relaxed) % gpus.len());
        }
    }

    /// Starts a chunk on its way to the GPU that will train on it, if that is known and open by now.
    /// `cells` counts the rows times features that have arrived.
    pub fn send_ahead(&'static self, placement: &Placement, staged: &mut Staged, cells: usize) -> Result<()> {
        let is_large = cells >= GPU_TRAINING_CELLS && self.devices.has_chosen();
        if let [only] = self.gpus(placement, is_large)?[..] {
            // A large table's sample needs the hashes, and this way its values come from memory only once.
            if cells > SAMPLE_ROWS * staged.chunk.features.len() {
                staged.chunk.hashes = Some(hash_chunk(placement.isa, &staged.chunk)?.into());
            }
            staged.parcel = only.send_ahead(&staged.chunk);
        }
        Ok(())
    }

    /// Runs `learn` where `placement` says, unless there are no rows. Call it from one of the engine's pools.
    pub fn learn<T>(
        &'static self,
        placement: &Placement,
        set: TrainingSet,
        monitor: &dyn Monitor,
        learn: impl FnOnce(Machine, TrainingSet) -> Result<T>,
    ) -> Result<Option<T>> {
        if set.rows.count() == 0 {
            return Ok(None);
        }
        let cells: usize = set.rows.chunks().iter().map(|chunk| chunk.rows * chunk.features.len()).sum();
        let least = if self.devices.has_chosen() && !set.is_group { GPU_TRAINING_CELLS } else { CELLS_WORTH_OPENING };
        let (cpu, mut gpus) = (Cpu { isa: placement.isa }, Gpus(self.gpus(placement, cells >= least)?));
        if set.is_group && cells < SHARDED_GROUP_CELLS {
            self.rotate(&mut gpus.0);
            gpus.0.truncate(1);
        }
        let on_host: [&dyn Backend; 2] = [&cpu, &Frugal(cpu)];
        let (backend, fallbacks): (&dyn Backend, &[&dyn Backend]) = match placement.device {
            _ if gpus.0.is_empty() => (on_host[0], &on_host[1..]),
            DeviceChoice::Auto => (&gpus, &on_host),
            _ => (&gpus, &[]),
        };
        learn(Machine { backend, fallbacks, isa: placement.isa, monitor }, set).map(Some)
    }

    pub fn predict(
        &'static self,
        placement: &Placement,
        scorer: &Scorer,
        output: Output,
        arguments: &Arguments,
    ) -> Result<ArrayRef> {
        // Linear leaves need the values themselves.
        let splits_columns = placement.splits_columns && scorer.runnable.forest.linear.is_empty();
        self.score(placement, scorer, arguments.rows, |holders| match splits_columns {
            true => output.predict(scorer, &ByColumns(holders), arguments),
            false => output.predict(scorer, holders[0], arguments),
        })
    }

    /// Hands `run` the devices that `placement` has for a batch. Batches take turns in which is first.
    pub fn score(
        &'static self,
        placement: &Placement,
        scorer: &Scorer,
        rows: usize,
        run: impl Fn(&[&dyn Holder]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let steps = rows * scorer.runnable.forest.nodes.len();
        let is_auto = placement.device == DeviceChoice::Auto;
        let is_open = || placement.gpus > 1 || self.devices.has_chosen();
        let is_large = is_auto
            && steps >= GPU_SCORING_STEPS
            && (is_open() || self.steps_without_gpu.fetch_add(steps, Relaxed) >= STEPS_WORTH_OPENING);
        let mut gpus = self.gpus(placement, is_large)?;
        self.rotate(&mut gpus);
        let holders: Vec<_> = gpus.iter().map(|gpu| gpu as &dyn Holder).collect();
        match (!holders.is_empty()).then(|| run(&holders)) {
            Some(Err(Error::OutOfMemory(reason))) if is_auto => log::info!("scoring on the CPU, since {reason}"),
            Some(result) => return result,
            None => {}
        }
        run(&[&Cpu { isa: placement.isa }])
    }
}
