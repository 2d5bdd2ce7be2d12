//! The thin layer that CUDA and OpenCL each implement: allocate, copy, launch, wait.

use std::ops::Range;

use crate::error::Result;

/// Threads in a block of most kernels: `GROUP` in `kernels/common.h`.
pub(super) const GROUP: usize = 256;
/// The most threads in a block of a summing kernel: `MOST_THREADS` in `kernels/common.h`.
pub(super) const MOST_THREADS: usize = 1_024;
/// Threads that search a node: `SEARCHERS` in `kernels/search.h`.
pub(super) const SEARCHERS: usize = 64;

macro_rules! kernels {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kernel { $($variant),* }

        impl Kernel {
            /// In the order of the variants.
            pub const NAMES: &[&std::ffi::CStr] = &[$($name),*];
            /// Those that add up in local memory of a size chosen at launch.
            pub const SUMMING: [Self; 5] =
                [Self::LabelSums, Self::NarrowHistograms, Self::WideHistograms, Self::LeafSums, Self::ResidualDigits];
        }
    };
}

kernels! {
    Clear c"clear"
    Bin c"bin"
    Transpose c"transpose"
    LabelSums c"label_sums"
    StartScores c"start_scores"
    Gradients c"gradients"
    RankRows c"rank_rows"
    RankPairs c"rank_pairs"
    RankGradients c"rank_gradients"
    Magnitudes c"magnitudes"
    Partition c"partition"
    NarrowHistograms c"narrow_histograms"
    WideHistograms c"wide_histograms"
    Search c"search"
    ChooseFeature c"choose_feature"
    LeafSums c"leaf_sums"
    ResidualDigits c"residual_digits"
    AddLeafValues c"add_leaf_values"
    Predict c"predict"
    Decide c"decide"
    PredictDecided c"predict_decided"
}

/// A device pointer or an OpenCL memory object. Zero is null.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address(pub u64);

/// A kernel argument: four bytes, or eight.
#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Word(u32),
    Long(u64),
}

impl Scalar {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Word(word) => bytemuck::bytes_of(word),
            Self::Long(long) => bytemuck::bytes_of(long),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    /// For a kernel that takes local memory of a size chosen at launch.
    pub local_bytes: Option<usize>,
}

impl Grid {
    pub fn of(blocks: usize) -> Self {
        Self { blocks, threads: GROUP, local_bytes: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub memory_bytes: usize,
    /// Local memory that one block should take at most.
    pub local_bytes: usize,
    pub summing_threads: usize,
    pub compute_units: usize,
}

/// A device with the kernels loaded.
pub(super) trait Runtime: Send + Sync {
    fn limits(&self) -> Limits;

    /// Fails with `Error::OutOfMemory` if the device is full.
    fn allocate(&self, bytes: usize) -> Result<Address>;

    /// Takes back an address from `allocate` that no queue is using.
    fn release(&self, address: Address);

    fn queue(&self, staging_bytes: usize) -> Result<Box<dyn Queue>>;
}

/// Runs its work in order, and returns before the work is done. Its one user, `Lane`, keeps buffers alive and staging
/// ranges untouched until then, and keeps copies within bounds.
pub(super) trait Queue: Send {
    /// Host memory that the device can copy from and to directly.
    fn staging(&mut self, range: Range<usize>) -> &mut [u8];

    fn copy_in(&mut self, staged: Range<usize>, to: Address, offset: usize) -> Result<()>;

    fn copy_out(&mut self, staged: Range<usize>, from: Address, offset: usize) -> Result<()>;

    fn launch(&mut self, kernel: Kernel, grid: Grid, arguments: &[Scalar]) -> Result<()>;

    /// Sets mark 0 or 1 after the work so far.
    fn mark(&mut self, mark: usize) -> Result<()>;

    fn wait_for(&mut self, mark: usize) -> Result<()>;

    fn finish(&mut self) -> Result<()>;
}

/// A device that has been found but not opened.
pub(crate) struct Found {
    pub name: String,
    /// False for a CPU behind OpenCL, which `'auto'` must not prefer to the native path.
    pub is_gpu: bool,
    pub(super) open: Box<dyn Fn() -> Result<Box<dyn Runtime>> + Send + Sync>,
}
