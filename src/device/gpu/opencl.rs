//! The OpenCL runtime. It calls ocl's bindings directly, since the wrappers panic or stall when there is no platform.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};

use ocl::core::Status;
use ocl::ffi::*;
use parking_lot::Mutex;

use super::runtime::{Address, Found, GROUP, Grid, Kernel, Limits, MOST_THREADS, Queue, Runtime, Scalar};
use crate::error::{Error, Result};

macro_rules! sources {
    ($($file:literal)*) => {
        [$(($file, include_str!(concat!("../../../kernels/", $file)))),*]
    };
}

/// The prelude, then the files of `kernels/ORDER`.
const SOURCES: [(&str, &str); 13] = sources!(
    "opencl.h" "common.h" "bin.h" "gradients.h" "ranking.h" "stamps.h" "partition.h" "histogram.h" "gain.h" "search.h"
    "leaves.h" "predict.h" "decisions.h"
);
const EXTENSIONS: [&str; 2] = ["cl_khr_fp64", "cl_khr_int64_base_atomics"];

fn check(doing: &str, status: cl_int) -> Result<()> {
    const FULL: [Status; 3] =
        [Status::CL_MEM_OBJECT_ALLOCATION_FAILURE, Status::CL_OUT_OF_HOST_MEMORY, Status::CL_INVALID_BUFFER_SIZE];
    match status {
        0 => Ok(()),
        _ if FULL.iter().any(|&full| full as cl_int == status) => {
            Err(Error::OutOfMemory(format!("OpenCL ran out of memory to {doing} (error {status})")))
        }
        _ => Err(Error::Device(format!("OpenCL could not {doing} (error {status})"))),
    }
}

/// Runs a call that returns an object and reports through a pointer.
fn create<T>(doing: &str, call: impl FnOnce(*mut cl_int) -> T) -> Result<T> {
    let mut status = 0;
    let object = call(&raw mut status);
    check(doing, status).map(|()| object)
}

/// Runs a `clGet...Info` call twice: for the size, then for the bytes.
fn query(call: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Result<Vec<u8>> {
    let mut size = 0;
    check("query the device", call(0, null_mut(), &raw mut size))?;
    let mut bytes = vec![0_u8; size];
    check("query the device", call(size, bytes.as_mut_ptr().cast(), null_mut())).map(|()| bytes)
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().into()
}

fn number(bytes: Vec<u8>) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Runs a `clGet...IDs` call twice. Those report having nothing as an error.
fn list(call: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int) -> Vec<Handle> {
    let mut count = 0;
    call(0, null_mut(), &raw mut count);
    let mut handles = vec![null_mut(); count as usize];
    if count == 0 || call(count, handles.as_mut_ptr(), null_mut()) != 0 {
        return Vec::new();
    }
    handles.into_iter().map(Handle).collect()
}

#[derive(Clone, Copy)]
struct Handle(*mut c_void);

// SAFETY: OpenCL objects may be used from any thread. Kernels are the exception, and each queue has its own.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

fn device_info(device: Handle, name: cl_device_info) -> Result<Vec<u8>> {
    // SAFETY: OpenCL gave us the device, and `query` passes a buffer of the size that it states.
    query(|size, value, size_out| unsafe { clGetDeviceInfo(device.0, name, size, value, size_out) })
}

pub(super) fn find_devices() -> Result<Vec<Found>> {
    // SAFETY: `list` passes room for as many handles as it asks for.
    let platforms = list(|count, ids, found| unsafe { clGetPlatformIDs(count, ids, found) });
    let devices = platforms.iter().flat_map(|platform| {
        // SAFETY: as above.
        list(|count, ids, found| unsafe { clGetDeviceIDs(platform.0, CL_DEVICE_TYPE_ALL, count, ids, found) })
    });
    let describe = |device| {
        let is_gpu =
            number(device_info(device, CL_DEVICE_TYPE)?) as cl_bitfield & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU);
        let name = text(device_info(device, CL_DEVICE_NAME)?);
        Ok(Found { name, is_gpu: is_gpu == CL_DEVICE_TYPE_GPU, open: Box::new(move || open(device)) })
    };
    let found: Vec<_> = devices.map(describe).collect::<Result<_>>()?;
    if found.is_empty() {
        return Err(Error::Device("no OpenCL platform with a device is installed".into()));
    }
    Ok(found)
}

/// PoCL before 6.0 miscounts the users of a kernel that runs on two queues at once, even queues of different devices,
/// and then aborts the process. Its queues therefore take turns.
fn needs_turns(device_version: &str, driver_version: &str) -> bool {
    let major = driver_version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    device_version.to_lowercase().contains("pocl") && major.is_none_or(|major| major < 6)
}

/// Among the queues that take turns, the only one that may have kernels under way.
static TURN: Mutex<Option<Handle>> = Mutex::new(None);

/// Its context and program are never released, as devices stay open.
struct OpenCl {
    device: Handle,
    context: Handle,
    program: Handle,
    limits: Limits,
    takes_turns: bool,
}

fn open(device: Handle) -> Result<Box<dyn Runtime>> {
    // An older driver has no marker with a wait list, and the loader would call through a null pointer.
    let version = text(device_info(device, CL_DEVICE_VERSION)?);
    if ["OpenCL 1.0", "OpenCL 1.1"].iter().any(|old| version.starts_with(old)) {
        return Err(Error::Device(format!("it has {version}, and the kernels need 1.2")));
    }
    let extensions = text(device_info(device, CL_DEVICE_EXTENSIONS)?);
    if let Some(absent) = EXTENSIONS.iter().find(|&&needed| !extensions.split_whitespace().any(|it| it == needed)) {
        return Err(Error::Device(format!("it lacks the OpenCL extension {absent}")));
    }
    // SAFETY: the list of devices has the one entry that it claims.
    let context = create("open the device", |status| unsafe {
        Handle(clCreateContext(null(), 1, &raw const device.0, None, null_mut(), status))
    })?;
    let program = build(device, context)?;
    let limits = Limits {
        memory_bytes: number(device_info(device, CL_DEVICE_GLOBAL_MEM_SIZE)?),
        // Some drivers keep a few bytes for themselves.
        local_bytes: number(device_info(device, CL_DEVICE_LOCAL_MEM_SIZE)?).saturating_sub(256).min(128 << 10),
        summing_threads: MOST_THREADS,
        compute_units: number(device_info(device, CL_DEVICE_MAX_COMPUTE_UNITS)?).max(1),
    };
    let takes_turns = needs_turns(&version, &text(device_info(device, CL_DRIVER_VERSION)?));
    let mut runtime = OpenCl { device, context, program, limits, takes_turns };
    let probe = runtime.command_queue(64)?;
    for (index, kernel) in probe.kernels.iter().enumerate() {
        // SAFETY: the kernel is alive, and `query` passes a buffer of the size that it states.
        let threads = number(query(|size, value, size_out| unsafe {
            clGetKernelWorkGroupInfo(kernel.0, device.0, CL_KERNEL_WORK_GROUP_SIZE, size, value, size_out)
        })?);
        if threads < GROUP {
            return Err(Error::Device(format!("its work-groups have {threads} threads, and the kernels need {GROUP}")));
        }
        if Kernel::SUMMING.iter().any(|&summing| summing as usize == index) {
            runtime.limits.summing_threads = runtime.limits.summing_threads.min(threads / GROUP * GROUP);
        }
    }
    Ok(Box::new(runtime))
}

fn build(device: Handle, context: Handle) -> Result<Handle> {
    let source = SOURCES.map(|(file, code)| format!("#line 1 \"{file}\"\n{code}")).concat();
    let (start, length) = (source.as_ptr().cast(), source.len());
    // SAFETY: there is one string, with its length.
    let program = create("read the kernels", |status| unsafe {
        clCreateProgramWithSource(context.0, 1, &raw const start, &raw const length, status)
    })?;
    // Without -w, some compilers print warnings to the host program's standard error.
    // SAFETY: the list of devices has the one entry that it claims, and the options end in a NUL.
    if unsafe { clBuildProgram(program, 1, &raw const device.0, c"-w".as_ptr(), None, null_mut()) } != 0 {
        // SAFETY: the program is alive, and `query` passes a buffer of the size that it states.
        let log = query(|size, value, size_out| unsafe {
            clGetProgramBuildInfo(program, device.0, CL_PROGRAM_BUILD_LOG, size, value, size_out)
        })?;
        return Err(Error::Device(format!("OpenCL could not build the kernels: {}", text(log))));
    }
    Ok(Handle(program))
}

impl OpenCl {
    fn buffer(&self, flags: cl_mem_flags, bytes: usize) -> Result<cl_mem> {
        // SAFETY: the context is alive, and no host pointer is passed.
        create("allocate a buffer", |status| unsafe {
            clCreateBuffer(self.context.0, flags, bytes, null_mut(), status)
        })
    }

    fn command_queue(&self, staging_bytes: usize) -> Result<CommandQueue> {
        let none = Handle(null_mut());
        // SAFETY: the context was made for this device.
        let raw =
            create("open a queue", |status| unsafe { clCreateCommandQueue(self.context.0, self.device.0, 0, status) })?;
        let mut queue = CommandQueue {
            raw: Handle(raw),
            kernels: Vec::new(),
            marks: [none; 2],
            pinned: none,
            staging: none,
            staging_bytes,
            takes_turns: self.takes_turns,
        };
        for name in Kernel::NAMES {
            // SAFETY: the program is built, and the name ends in a NUL.
            let kernel =
                create("find a kernel", |status| unsafe { clCreateKernel(self.program.0, name.as_ptr(), status) })?;
            queue.kernels.push(Handle(kernel));
        }
        // Drivers pin a buffer made this way, and copy straight from its mapping.
        queue.pinned = Handle(self.buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, staging_bytes)?);
        // SAFETY: the whole buffer is mapped, and the call blocks until it is.
        queue.staging = Handle(create("map staging memory", |status| unsafe {
            let access = CL_MAP_READ | CL_MAP_WRITE;
            clEnqueueMapBuffer(raw, queue.pinned.0, CL_TRUE, access, 0, staging_bytes, 0, null(), null_mut(), status)
        })?);
        // SAFETY: the mapping is `staging_bytes` long. This initialises it before any slice is made of it.
        unsafe { queue.staging.0.cast::<u8>().write_bytes(0, staging_bytes) };
        Ok(queue)
    }
}

impl Runtime for OpenCl {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        Ok(Address(self.buffer(CL_MEM_READ_WRITE, bytes)? as u64))
    }

    fn release(&self, address: Address) {
        // SAFETY: the object came from `allocate`, and is released once.
        unsafe { clReleaseMemObject(address.0 as cl_mem) };
    }

    fn queue(&self, staging_bytes: usize) -> Result<Box<dyn Queue>> {
        Ok(Box::new(self.command_queue(staging_bytes)?))
    }
}

/// A handle is null until its object has been made.
struct CommandQueue {
    raw: Handle,
    kernels: Vec<Handle>,
    marks: [Handle; 2],
    pinned: Handle,
    staging: Handle,
    staging_bytes: usize,
    takes_turns: bool,
}

impl CommandQueue {
    fn forget_mark(&mut self, mark: usize) {
        let event = std::mem::replace(&mut self.marks[mark].0, null_mut());
        if !event.is_null() {
            // SAFETY: the event was ours, and its handle is gone.
            unsafe { clReleaseEvent(event) };
        }
    }
}

impl Queue for CommandQueue {
    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.staging_bytes);
        // SAFETY: the range is within the mapping, and `Lane` asks only for ranges that no copy is using.
        unsafe { std::slice::from_raw_parts_mut(self.staging.0.cast::<u8>().add(range.start), range.len()) }
    }

    fn copy_in(&mut self, staged: Range<usize>, to: Address, offset: usize) -> Result<()> {
        let (bytes, from) = (staged.len(), self.staging(staged).as_ptr().cast());
        // SAFETY: `Lane` checked the buffer's size, and leaves both ends alone until the copy is done.
        check("copy to the device", unsafe {
            clEnqueueWriteBuffer(self.raw.0, to.0 as cl_mem, CL_FALSE, offset, bytes, from, 0, null(), null_mut())
        })?;
        // SAFETY: the queue is alive. Without a flush, the copy may not start until the next wait.
        check("start a copy", unsafe { clFlush(self.raw.0) })
    }

    fn copy_out(&mut self, staged: Range<usize>, from: Address, offset: usize) -> Result<()> {
        let (bytes, to) = (staged.len(), self.staging(staged).as_mut_ptr().cast());
        // SAFETY: `Lane` checked the buffer's size, and leaves both ends alone until the copy is done.
        check("copy from the device", unsafe {
            clEnqueueReadBuffer(self.raw.0, from.0 as cl_mem, CL_FALSE, offset, bytes, to, 0, null(), null_mut())
        })
    }

    fn launch(&mut self, kernel: Kernel, grid: Grid, arguments: &[Scalar]) -> Result<()> {
        let kernel = self.kernels[kernel as usize].0;
        let values = arguments.iter().map(|argument| (argument.bytes().len(), argument.bytes().as_ptr().cast()));
        let local = grid.local_bytes.map(|bytes| (bytes.max(4), null()));
        for ((size, value), index) in values.chain(local).zip(0..) {
            // SAFETY: the value has that size and the parameter's type, and is copied. A null one asks for local memory.
            check("set a kernel's argument", unsafe { clSetKernelArg(kernel, index, size, value) })?;
        }
        let mut turn = self.takes_turns.then(|| TURN.lock());
        if let Some(other) = turn.as_mut().and_then(|turn| turn.replace(self.raw)).filter(|it| it.0 != self.raw.0) {
            // SAFETY: a queue takes this lock, which we hold, before it is released.
            check("wait for another queue", unsafe { clFinish(other.0) })?;
        }
        let (all, group) = (grid.blocks * grid.threads, grid.threads);
        // SAFETY: the sizes have the one dimension claimed, and `Lane` keeps the buffers alive.
        check("launch a kernel", unsafe {
            clEnqueueNDRangeKernel(
                self.raw.0,
                kernel,
                1,
                null(),
                &raw const all,
                &raw const group,
                0,
                null(),
                null_mut(),
            )
        })
    }

    fn mark(&mut self, mark: usize) -> Result<()> {
        self.forget_mark(mark);
        // SAFETY: the queue is alive, and the event is stored where `forget_mark` finds it.
        check("record an event", unsafe {
            clEnqueueMarkerWithWaitList(self.raw.0, 0, null(), &raw mut self.marks[mark].0)
        })
    }

    fn wait_for(&mut self, mark: usize) -> Result<()> {
        // SAFETY: `Lane` waits only for a mark that it has set.
        check("finish a copy", unsafe { clWaitForEvents(1, &raw const self.marks[mark].0) })
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: the queue is alive.
        check("finish its work", unsafe { clFinish(self.raw.0) })
    }
}

impl Drop for CommandQueue {
    fn drop(&mut self) {
        (0..2).for_each(|mark| self.forget_mark(mark));
        // SAFETY: the queue is drained first, and each object that was made is released once.
        unsafe {
            if !self.staging.0.is_null() {
                clEnqueueUnmapMemObject(self.raw.0, self.pinned.0, self.staging.0, 0, null(), null_mut());
            }
            clFinish(self.raw.0);
            TURN.lock().take_if(|queue| queue.0 == self.raw.0);
            if !self.pinned.0.is_null() {
                clReleaseMemObject(self.pinned.0);
            }
            self.kernels.iter().for_each(|kernel| _ = clReleaseKernel(kernel.0));
            clReleaseCommandQueue(self.raw.0);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_old_pocl_takes_turns() {
        let pocl = "OpenCL 3.0 PoCL HSTR: cpu-x86_64-pc-linux-gnu-haswell";
        assert!(super::needs_turns("OpenCL 1.2 pocl HSTR: pthread", "1.8") && super::needs_turns(pocl, "5.0+debian"));
        assert!(!super::needs_turns(pocl, "6.0") && !super::needs_turns("OpenCL 3.0 NEO", "1.0.0"));
    }

    #[test]
    fn compiles_the_same_files_as_cuda() {
        let files = super::SOURCES.map(|(file, _)| file);
        assert!(include_str!("../../../kernels/ORDER").lines().eq(files[1..].iter().copied()));
    }
}
