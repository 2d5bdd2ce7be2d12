//! The CUDA runtime. It loads the driver at run time and gives it PTX, so building needs no toolkit.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::result::{self as driver, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute::*};

use super::runtime::{Address, Found, Grid, Kernel, Limits, MOST_THREADS, Queue, Runtime, Scalar};
use crate::error::{Error, Result};

const PTX: &str = concat!(include_str!("../../../cuda/kernels.ptx"), "\0");
/// The compute capability that the PTX targets.
const OLDEST: (usize, usize) = (7, 5);

fn failed(doing: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let cause = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
        let message = format!("CUDA could not {doing}: {cause} ({:?})", error.0);
        if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            Error::OutOfMemory(message)
        } else {
            Error::Device(message)
        }
    }
}

pub(super) fn find_devices() -> Result<Vec<Found>> {
    // SAFETY: this only tries to load the driver's library. Without the check, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device("no NVIDIA driver is installed (libcuda was not found)".into()));
    }
    driver::init().map_err(failed("start"))?;
    let count = driver::device::get_count().map_err(failed("count its devices"))?;
    if count == 0 {
        return Err(Error::Device("the NVIDIA driver sees no GPU".into()));
    }
    let describe = |ordinal| {
        let device = driver::device::get(ordinal)?;
        Ok(Found { name: driver::device::get_name(device)?, is_gpu: true, open: Box::new(move || open(device)) })
    };
    (0..count).map(describe).collect::<Result<_, _>>().map_err(failed("list its devices"))
}

/// The device's primary context, with the kernels loaded. It is never released, as devices stay open.
struct Context {
    raw: sys::CUcontext,
    functions: Vec<sys::CUfunction>,
}

// SAFETY: the driver's handles may be used from any thread, and `with` makes the context current for each call.
unsafe impl Send for Context {}
// SAFETY: as above; the driver synchronises calls itself.
unsafe impl Sync for Context {}

impl Context {
    /// Leaves the thread's current context as it was, since the host program may use CUDA too.
    fn with<T>(&self, doing: &'static str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: the context is retained for the life of the process.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.result().map_err(failed(doing))?;
        let outcome = call();
        let mut popped = std::ptr::null_mut();
        // SAFETY: this pops the context that was pushed above.
        let restored = unsafe { sys::cuCtxPopCurrent_v2(&raw mut popped) }.result();
        restored.and(outcome).map_err(failed(doing))
    }
}

struct Cuda {
    context: Arc<Context>,
    limits: Limits,
}

fn open(device: sys::CUdevice) -> Result<Box<dyn Runtime>> {
    let attribute = |attribute| {
        // SAFETY: the driver gave us `device`.
        unsafe { driver::device::get_attribute(device, attribute) }
            .map(|it| it as usize)
            .map_err(failed("query the GPU"))
    };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if (major, minor) < OLDEST {
        return Err(Error::Device(format!("its compute capability is {major}.{minor}, and the kernels need 7.5")));
    }
    // Two blocks should fit on a multiprocessor, and the driver keeps 1 KiB for each.
    let half = (attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)? / 2).saturating_sub(1024);
    let limits = Limits {
        // SAFETY: the driver gave us `device`.
        memory_bytes: unsafe { driver::device::total_mem(device) }.map_err(failed("query the GPU"))?,
        local_bytes: half.min(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?),
        summing_threads: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?.min(MOST_THREADS),
        compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
    };
    // SAFETY: the driver gave us `device`.
    let raw = unsafe { driver::primary_ctx::retain(device) }.map_err(failed("open the GPU"))?;
    let mut context = Context { raw, functions: Vec::new() };
    // SAFETY: the PTX ends in a NUL, and the module and its functions are never unloaded.
    context.functions = context.with("load the kernels", || unsafe {
        let module = driver::module::load_data(PTX.as_ptr().cast())?;
        let functions = Kernel::NAMES.iter().map(|&name| driver::module::get_function(module, name.into()));
        let functions = functions.collect::<Result<Vec<_>, _>>()?;
        // A launch gets at most 48 KiB of shared memory unless its kernel has asked for more.
        for kernel in Kernel::SUMMING {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            driver::function::set_function_attribute(functions[kernel as usize], most, limits.local_bytes as i32)?;
        }
        Ok(functions)
    })?;
    Ok(Box::new(Cuda { context: Arc::new(context), limits }))
}

impl Runtime for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the memory is uninitialised, and every stage writes a buffer before another reads it.
        self.context.with("allocate memory", || unsafe { driver::malloc_sync(bytes) }).map(Address)
    }

    fn release(&self, address: Address) {
        // SAFETY: the address came from `allocate`, and no queue is using it.
        if let Err(error) = self.context.with("free memory", || unsafe { driver::free_sync(address.0) }) {
            log::warn!("{error}");
        }
    }

    fn queue(&self, staging_bytes: usize) -> Result<Box<dyn Queue>> {
        use std::ptr::null_mut;
        let context = Arc::clone(&self.context);
        let mut queue = Stream { context, raw: null_mut(), marks: [null_mut(); 2], staging: null_mut(), staging_bytes };
        self.context.with("open a stream", || {
            queue.raw = driver::stream::create(driver::stream::StreamKind::NonBlocking)?;
            for mark in &mut queue.marks {
                *mark = driver::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            }
            // SAFETY: the block is `staging_bytes` long, and is initialised here before any slice is made of it.
            unsafe {
                queue.staging = driver::malloc_host(staging_bytes, 0)?.cast();
                queue.staging.write_bytes(0, staging_bytes);
            }
            Ok(())
        })?;
        Ok(Box::new(queue))
    }
}

/// Its handles are null only while it is being opened.
struct Stream {
    context: Arc<Context>,
    raw: sys::CUstream,
    marks: [sys::CUevent; 2],
    staging: *mut u8,
    staging_bytes: usize,
}

// SAFETY: the driver's handles may be used from any thread, and the stream alone owns its staging memory.
unsafe impl Send for Stream {}

impl Queue for Stream {
    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.staging_bytes);
        // SAFETY: the range is within the pinned block, and `Lane` asks only for ranges that no copy is using.
        unsafe { std::slice::from_raw_parts_mut(self.staging.add(range.start), range.len()) }
    }

    fn copy_in(&mut self, staged: Range<usize>, to: Address, offset: usize) -> Result<()> {
        let (bytes, from) = (staged.len(), self.staging(staged).as_ptr().cast());
        // SAFETY: `Lane` checked the buffer's size, and leaves both ends alone until the copy is done.
        let copy = || unsafe { sys::cuMemcpyHtoDAsync_v2(to.0 + offset as u64, from, bytes, self.raw) }.result();
        self.context.with("copy to the GPU", copy)
    }

    fn copy_out(&mut self, staged: Range<usize>, from: Address, offset: usize) -> Result<()> {
        let (bytes, to) = (staged.len(), self.staging(staged).as_mut_ptr().cast());
        // SAFETY: `Lane` checked the buffer's size, and leaves both ends alone until the copy is done.
        let copy = || unsafe { sys::cuMemcpyDtoHAsync_v2(to, from.0 + offset as u64, bytes, self.raw) }.result();
        self.context.with("copy from the GPU", copy)
    }

    fn launch(&mut self, kernel: Kernel, grid: Grid, arguments: &[Scalar]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = arguments.iter().map(|it| it.bytes().as_ptr().cast_mut().cast()).collect();
        let (blocks, threads) = ((grid.blocks as u32, 1, 1), (grid.threads as u32, 1, 1));
        let (function, local_bytes) = (self.context.functions[kernel as usize], grid.local_bytes.unwrap_or(0) as u32);
        // SAFETY: the arguments match the kernel's parameters, and the driver has copied them when this returns.
        let launch =
            || unsafe { driver::launch_kernel(function, blocks, threads, local_bytes, self.raw, &mut pointers) };
        self.context.with("launch a kernel", launch)
    }

    fn mark(&mut self, mark: usize) -> Result<()> {
        // SAFETY: the event and the stream live as long as `self`.
        self.context.with("record an event", || unsafe { driver::event::record(self.marks[mark], self.raw) })
    }

    fn wait_for(&mut self, mark: usize) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.context.with("finish a copy", || unsafe { driver::event::synchronize(self.marks[mark]) })
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.context.with("finish its work", || unsafe { driver::stream::synchronize(self.raw) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `Lane` has waited for the stream, and each handle that was made is released once.
        let closed = self.context.with("close a stream", || unsafe {
            self.marks.iter().filter(|mark| !mark.is_null()).try_for_each(|&mark| driver::event::destroy(mark))?;
            if !self.staging.is_null() {
                driver::free_host(self.staging.cast())?;
            }
            if self.raw.is_null() { Ok(()) } else { driver::stream::destroy(self.raw) }
        });
        if let Err(error) = closed {
            log::warn!("{error}");
        }
    }
}
