//! Sending batches to the device while the scan still runs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::binning::Contents;
use super::lane::ALIGNMENT;
use super::memory::{Allocation, Buffer};
use super::{COURIERS, Lease, OnGpu};
use crate::data::Column;
use crate::error::Result;

const LARGEST_SLAB: usize = 64 << 20;

/// Batches share slabs, each twice the size of the last, so that few of them wait for the driver to allocate.
pub(super) struct Courier {
    lane: Lease<'static>,
    slab: Weak<Allocation>,
    filled: usize,
}

impl Courier {
    /// A slab, and where the room starts in it.
    fn find_room(&mut self, device: &OnGpu, bytes: usize) -> Result<(Buffer, usize)> {
        let (slab, start) = match self.slab.upgrade() {
            Some(slab) if self.filled + bytes <= slab.bytes => (slab, self.filled),
            full => {
                let size = full.map_or(0, |slab| 2 * slab.bytes).min(LARGEST_SLAB).max(bytes);
                let [slab] = device.gpu.memory.allocate([size], device.memory_limit)?;
                (slab, 0)
            }
        };
        (self.slab, self.filled) = (Arc::downgrade(&slab), (start + bytes).next_multiple_of(ALIGNMENT));
        Ok((slab, start))
    }
}

/// A chunk's features on the device, or on their way there.
pub(crate) struct Parcel {
    pub(super) buffer: Buffer,
    pub(super) start: usize,
    courier: Arc<Mutex<Option<Courier>>>,
}

impl Parcel {
    pub(super) fn send(device: &OnGpu, features: &[Column]) -> Result<Self> {
        let gpu = device.gpu;
        let contents = Contents::new(features);
        let (packing, _) = contents.pack();
        let free = gpu.couriers.iter().find_map(|shared| Some((shared, shared.try_lock()?)));
        let (shared, mut courier) = free.unwrap_or_else(|| {
            let shared = &gpu.couriers[gpu.next_courier.fetch_add(1, Relaxed) % COURIERS];
            (shared, shared.lock())
        });
        let courier = match &mut *courier {
            Some(courier) => courier,
            unopened => unopened.insert(Courier { lane: gpu.lease()?, slab: Weak::new(), filled: 0 }),
        };
        let (buffer, start) = courier.find_room(device, packing.bytes)?;
        courier.lane.write_at(&buffer, start, &packing)?;
        Ok(Self { buffer, start, courier: Arc::clone(shared) })
    }

    pub(super) fn await_arrival(&self) -> Result<()> {
        let mut shared = self.courier.lock();
        let Some(courier) = &mut *shared else { return Ok(()) };
        courier.lane.finish()?;
        // OpenCL does not let one queue write to a buffer that another reads, even to another part.
        shared.take_if(|courier| courier.slab.as_ptr() == Arc::as_ptr(&self.buffer));
        Ok(())
    }
}

impl Drop for Parcel {
    /// The courier holds the buffer until it is waited for, which after a cancelled query could be never.
    fn drop(&mut self) {
        if let Err(error) = self.await_arrival() {
            log::debug!("an unused batch did not reach the device: {error}");
        }
    }
}
