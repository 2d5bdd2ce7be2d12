//! Device memory: a pool of buffers that outlives queries, and the limit that a job must fit in.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::runtime::{Address, Runtime};
use crate::error::{Error, Result};

pub(super) struct Memory {
    pub runtime: Box<dyn Runtime>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By size.
    idle: BTreeMap<usize, Vec<Address>>,
    idle_bytes: usize,
    used_bytes: usize,
}

/// Returns to the pool when the last clone is dropped. A lane holds a clone for as long as the device may use it.
pub(super) type Buffer = Arc<Allocation>;

pub(super) struct Allocation {
    pub address: Address,
    pub bytes: usize,
    memory: Arc<Memory>,
}

/// Sizes come in steps of at most an eighth, so that similar jobs can reuse each other's buffers.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(512))
}

impl Memory {
    pub fn new(runtime: Box<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self { runtime, state: Mutex::default() })
    }

    pub fn resident_bytes(&self) -> usize {
        let state = self.state.lock();
        state.used_bytes + state.idle_bytes
    }

    /// All of the buffers or none, so that the error can say what the whole job needs.
    pub fn allocate<const N: usize>(self: &Arc<Self>, sizes: [usize; N], limit: usize) -> Result<[Buffer; N]> {
        let sizes = sizes.map(size_class);
        let needed: usize = sizes.iter().sum();
        let too_big = |reason: String| {
            Error::OutOfMemory(format!(
                "the job needs {needed} bytes ({:.1} MiB) of device memory, but {reason}. Use device 'cpu' or \
                 'auto', or fewer rows, features or leaves",
                needed as f64 / f64::from(1 << 20)
            ))
        };
        // Declared before the lock, so that on failure they are dropped after it.
        let mut buffers = Vec::new();
        let mut state = self.state.lock();
        if state.used_bytes + needed > limit {
            let used = state.used_bytes;
            return Err(too_big(format!("gbdt.device_memory_limit allows {limit} bytes, and {used} are in use")));
        }
        for bytes in sizes {
            let address = match state.take_idle(bytes) {
                Some(address) => address,
                None => self.allocate_anew(&mut state, bytes).map_err(|error| match error {
                    Error::OutOfMemory(_) => too_big("the device has less free".into()),
                    other => other,
                })?,
            };
            state.used_bytes += bytes;
            buffers.push(Arc::new(Allocation { address, bytes, memory: Arc::clone(self) }));
            let room = limit - state.used_bytes;
            self.trim(&mut state, room);
        }
        Ok(std::array::from_fn(|index| Arc::clone(&buffers[index])))
    }

    fn allocate_anew(&self, state: &mut State, bytes: usize) -> Result<Address> {
        self.runtime.allocate(bytes).or_else(|_| {
            self.trim(state, 0);
            self.runtime.allocate(bytes)
        })
    }

    /// Gives idle buffers back to the driver, largest first.
    fn trim(&self, state: &mut State, keep_bytes: usize) {
        while state.idle_bytes > keep_bytes
            && let Some((&bytes, _)) = state.idle.last_key_value()
            && let Some(address) = state.take_idle(bytes)
        {
            self.runtime.release(address);
        }
    }
}

impl State {
    fn take_idle(&mut self, bytes: usize) -> Option<Address> {
        let addresses = self.idle.get_mut(&bytes)?;
        let address = addresses.pop()?;
        if addresses.is_empty() {
            self.idle.remove(&bytes);
        }
        self.idle_bytes -= bytes;
        Some(address)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut state = self.memory.state.lock();
        state.used_bytes -= self.bytes;
        state.idle_bytes += self.bytes;
        state.idle.entry(self.bytes).or_default().push(self.address);
        // The rest of the device belongs to the host program and its neighbours.
        self.memory.trim(&mut state, self.memory.runtime.limits().memory_bytes / 4);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.trim(&mut self.state.lock(), 0);
    }
}
