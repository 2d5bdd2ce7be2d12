//! The GPU back end, written once over the CUDA and OpenCL runtimes.

// With neither runtime nothing can open a `Gpu`, and keeping the type spares every caller a `cfg`.
#![cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]

mod binning;
#[cfg(feature = "cuda")]
mod cuda;
mod geometry;
mod lane;
mod memory;
#[cfg(feature = "opencl")]
mod opencl;
mod parcel;
mod predict;
mod runtime;
mod shard;
mod trainer;
mod workspace;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use parcel::Parcel;
pub(crate) use runtime::Found;

use self::lane::Lane;
use self::memory::{Buffer, Memory};
use self::parcel::Courier;
use self::runtime::Limits;
use super::{Backend, Divisible, Pace, Problem, Staged};
use crate::cache::Cache;
use crate::data::Chunk;
use crate::error::{Error, Result};
use crate::model::ModelId;

const MODEL_CACHE_BYTES: usize = 256 << 20;
/// Lanes that are kept between queries. Each pins 2 MiB.
const IDLE_LANES: usize = 32;
/// How many of them at once carry batches ahead of training.
const COURIERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Api {
    Cuda,
    OpenCl,
}

impl Api {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::OpenCl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
        }
    }

    /// At least one device, or what is missing.
    pub fn find_devices(self) -> Result<Vec<Found>> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::find_devices(),
            #[cfg(feature = "opencl")]
            Self::OpenCl => opencl::find_devices(),
            #[allow(unreachable_patterns)]
            _ => Err(Error::Device(format!("this build lacks the Cargo feature '{}'", self.name()))),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub kernel_builds: AtomicU64,
    pub kernel_launches: AtomicU64,
    pub waits: AtomicU64,
    pub bytes_to_device: AtomicU64,
    pub bytes_from_device: AtomicU64,
    pub model_uploads: AtomicU64,
}

/// An open device, and all that queries share on it.
pub(crate) struct Gpu {
    idle_lanes: Mutex<Vec<Lane>>,
    couriers: [Arc<Mutex<Option<Courier>>>; COURIERS],
    next_courier: AtomicUsize,
    models: Mutex<Cache<ModelId, Arc<predict::Uploaded>>>,
    memory: Arc<Memory>,
    limits: Limits,
    counters: Arc<Counters>,
}

impl Gpu {
    pub fn open(found: &Found, counters: Arc<Counters>) -> Result<Self> {
        let runtime = (found.open)()?;
        counters.kernel_builds.fetch_add(1, Relaxed);
        // The driver stalls all other calls while it opens a lane, so a scan should find one for each of its threads.
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(COURIERS);
        let lanes = (0..threads).map_while(|_| Lane::new(&*runtime, Arc::clone(&counters)).ok()).collect();
        Ok(Self {
            idle_lanes: Mutex::new(lanes),
            couriers: Default::default(),
            next_courier: AtomicUsize::new(0),
            models: Mutex::new(Cache::new(MODEL_CACHE_BYTES)),
            limits: runtime.limits(),
            memory: Memory::new(runtime),
            counters,
        })
    }

    pub fn resident_bytes(&self) -> usize {
        self.memory.resident_bytes()
    }

    fn lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle_lanes.lock().pop();
        let lane = idle.map_or_else(|| Lane::new(&*self.memory.runtime, Arc::clone(&self.counters)), Ok)?;
        Ok(Lease { gpu: self, lane: Some(lane) })
    }
}

/// A lane on loan from the pool.
struct Lease<'a> {
    gpu: &'a Gpu,
    lane: Option<Lane>,
}

impl std::ops::Deref for Lease<'_> {
    type Target = Lane;
    fn deref(&self) -> &Lane {
        self.lane.as_ref().expect("the lane leaves only on drop")
    }
}

impl std::ops::DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Lane {
        self.lane.as_mut().expect("the lane leaves only on drop")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.finish().is_ok() {
            let mut idle = self.gpu.idle_lanes.lock();
            if idle.len() < IDLE_LANES {
                idle.extend(self.lane.take());
            }
        }
    }
}

/// A GPU as one query sees it. Devices stay open for the life of the process.
#[derive(Clone, Copy)]
pub(crate) struct OnGpu {
    gpu: &'static Gpu,
    memory_limit: usize,
}

impl OnGpu {
    pub fn new(gpu: &'static Gpu, memory_limit: Option<usize>) -> Self {
        Self { gpu, memory_limit: memory_limit.unwrap_or(gpu.limits.memory_bytes / 10 * 9) }
    }

    /// A round's leaves each take two histograms more, and the histogram kernels take at most `GROUP` of them.
    fn pace(&self, problem: &Problem) -> Pace {
        let leaves = (problem.max_leaves / 4).clamp(64, runtime::GROUP);
        Pace { leaves, rows: 200_000 * self.gpu.limits.compute_units.max(8), share: 0.5, least_ranks: leaves / 4 }
    }

    /// Cached models give way to a job that needs their room.
    fn allocate<const N: usize>(&self, sizes: [usize; N]) -> Result<[Buffer; N]> {
        loop {
            match self.gpu.memory.allocate(sizes, self.memory_limit) {
                Err(Error::OutOfMemory(_)) if self.gpu.models.lock().evict_oldest() => {}
                result => return result,
            }
        }
    }

    /// Starts copying a chunk to the device. If that fails, training sends it again and reports any lasting fault.
    pub fn send_ahead(&self, chunk: &Chunk) -> Option<Parcel> {
        let sent = chunk.features.all().and_then(|columns| Parcel::send(self, &columns));
        sent.inspect_err(|error| log::debug!("a batch stays on the host: {error}")).ok()
    }
}

/// The GPUs that share one model's rows. There is at least one.
pub(crate) struct Gpus(pub Vec<OnGpu>);

impl Backend for Gpus {
    fn description(&self) -> &'static str {
        "a GPU"
    }

    /// Each shard has a copy of its rows' targets.
    fn host_bytes(&self, problem: &Problem) -> usize {
        if self.0.len() == 1 { 0 } else { problem.rows * (28 + 8 * problem.target.outputs) }
    }

    fn trainer(&self, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Box<dyn Divisible>> {
        Ok(Box::new(trainer::GpuTrainer::new(&self.0, problem, chunks)?))
    }
}
