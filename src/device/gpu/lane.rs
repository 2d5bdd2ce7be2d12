//! A queue with its staging memory, made safe to use.
//!
//! Staging has two halves. The host fills one while the device drains the other, and waits only if it laps the device.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::Counters;
use super::memory::Buffer;
use super::runtime::{Grid, Kernel, Queue, Runtime, Scalar};
use crate::error::{Error, Result};

const HALF: usize = 1 << 20;
/// That of the kernels' `Node` and `Fork`, which is the strictest.
pub(super) const ALIGNMENT: usize = 16;

pub(super) struct Lane {
    queue: Box<dyn Queue>,
    counters: Arc<Counters>,
    half: usize,
    filled: usize,
    other_half_is_busy: bool,
    /// What the queued work reads or writes. Empty when there is none.
    in_flight: Vec<Buffer>,
}

pub(super) enum Argument<'a> {
    Buffer(Option<&'a Buffer>),
    Scalar(Scalar),
}

macro_rules! argument_from {
    ($($from:ty: |$value:ident| $argument:expr;)*) => {
        $(impl<'a> From<$from> for Argument<'a> {
            fn from($value: $from) -> Self {
                $argument
            }
        })*
    };
}

argument_from! {
    &'a Buffer: |buffer| Self::Buffer(Some(buffer));
    Option<&'a Buffer>: |buffer| Self::Buffer(buffer);
    u32: |word| Self::Scalar(Scalar::Word(word));
    u64: |long| Self::Scalar(Scalar::Long(long));
    f64: |double| Self::Scalar(Scalar::Long(double.to_bits()));
}

/// Each argument's Rust type must be the one that the kernel declares.
macro_rules! launch {
    ($lane:expr, $kernel:expr, $grid:expr, $($argument:expr),* $(,)?) => {
        $lane.launch($kernel, $grid, &[$($argument.into()),*])
    };
}
pub(super) use launch;

/// Slices to send as one buffer, each aligned for any type.
#[derive(Default)]
pub(super) struct Packing<'a> {
    parts: Vec<&'a [u8]>,
    pub bytes: usize,
}

impl<'a> Packing<'a> {
    pub fn of<T: Pod>(values: &'a [T]) -> Self {
        let mut packing = Self::default();
        packing.add(values);
        packing
    }

    /// Returns the offset of `values` in the buffer.
    pub fn add<T: Pod>(&mut self, values: &'a [T]) -> usize {
        let offset = self.bytes.next_multiple_of(ALIGNMENT);
        self.parts.extend([&[0; ALIGNMENT][..offset - self.bytes], bytemuck::cast_slice(values)]);
        self.bytes = offset + size_of_val(values);
        offset
    }
}

/// A GPU reads the host's memory faster than a core's cache.
fn copy_past_cache(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if from.len() >= 4_096 {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        let (head, vectors, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(to);
        head.copy_from_slice(&from[..head.len()]);
        tail.copy_from_slice(&from[from.len() - tail.len()..]);
        // SAFETY: x86-64 has SSE2, each vector is aligned, and the fence comes before any other access to them.
        unsafe {
            for (vector, bytes) in vectors.iter_mut().zip(from[head.len()..].as_chunks::<16>().0) {
                _mm_stream_si128(vector, bytemuck::cast(*bytes));
            }
            _mm_sfence();
        }
        return;
    }
    to.copy_from_slice(from);
}

impl Lane {
    pub fn new(runtime: &dyn Runtime, counters: Arc<Counters>) -> Result<Self> {
        let queue = runtime.queue(2 * HALF)?;
        Ok(Self { queue, counters, half: 0, filled: 0, other_half_is_busy: false, in_flight: Vec::new() })
    }

    /// Up to `wanted` bytes of staging that no queued copy is using.
    fn claim(&mut self, wanted: usize) -> Result<Range<usize>> {
        if self.filled + wanted.min(HALF / 4) > HALF {
            self.queue.mark(self.half)?;
            (self.half, self.filled) = (1 - self.half, 0);
            if std::mem::replace(&mut self.other_half_is_busy, true) {
                self.counters.waits.fetch_add(1, Relaxed);
                self.queue.wait_for(self.half)?;
            }
        }
        let (start, length) = (self.half * HALF + self.filled, wanted.min(HALF - self.filled));
        self.filled += length.next_multiple_of(64);
        Ok(start..start + length)
    }

    fn hold(&mut self, buffer: &Buffer, bytes: usize) -> Result<()> {
        if bytes > buffer.bytes {
            return Err(Error::Device(format!("internal error: {bytes} bytes for a buffer of {}", buffer.bytes)));
        }
        self.in_flight.push(Arc::clone(buffer));
        Ok(())
    }

    pub fn write(&mut self, to: &Buffer, packing: &Packing) -> Result<()> {
        self.write_at(to, 0, packing)
    }

    pub fn write_at(&mut self, to: &Buffer, start: usize, packing: &Packing) -> Result<()> {
        let (mut parts, mut part) = (packing.parts.iter(), &[][..]);
        let mut offset = 0;
        while offset < packing.bytes {
            self.hold(to, start + packing.bytes)?;
            let staged = self.claim(packing.bytes - offset)?;
            let mut room = self.queue.staging(staged.clone());
            while !room.is_empty() {
                if part.is_empty() {
                    part = parts.next().expect("the parts add up to the packing's size");
                }
                let (now, later) = part.split_at(part.len().min(room.len()));
                copy_past_cache(now, &mut room[..now.len()]);
                (room, part) = (&mut room[now.len()..], later);
            }
            self.queue.copy_in(staged.clone(), to.address, start + offset)?;
            offset += staged.len();
        }
        self.counters.bytes_to_device.fetch_add(packing.bytes as u64, Relaxed);
        Ok(())
    }

    /// Waits for all queued work.
    pub fn read<T: Pod>(&mut self, from: &Buffer, count: usize) -> Result<Vec<T>> {
        self.read_after(from, 0, count)
    }

    /// Like `read`, but skips some values first.
    pub fn read_after<T: Pod>(&mut self, from: &Buffer, skipped: usize, count: usize) -> Result<Vec<T>> {
        let first = skipped * size_of::<T>();
        let mut values = vec![T::zeroed(); count];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        let mut offset = 0;
        while offset < bytes.len() {
            self.hold(from, first + bytes.len())?;
            let staged = self.claim(bytes.len() - offset)?;
            self.queue.copy_out(staged.clone(), from.address, first + offset)?;
            self.finish()?;
            bytes[offset..][..staged.len()].copy_from_slice(self.queue.staging(staged.clone()));
            offset += staged.len();
        }
        self.counters.bytes_from_device.fetch_add(bytes.len() as u64, Relaxed);
        Ok(values)
    }

    pub fn launch(&mut self, kernel: Kernel, grid: Grid, arguments: &[Argument]) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        if grid.blocks > i32::MAX as usize {
            return Err(Error::OutOfMemory("the job is too large for one launch. Use device 'cpu' or 'auto'".into()));
        }
        let scalar = |argument: &Argument| match *argument {
            Argument::Buffer(buffer) => {
                self.in_flight.extend(buffer.cloned());
                Scalar::Long(buffer.map_or(0, |buffer| buffer.address.0))
            }
            Argument::Scalar(scalar) => scalar,
        };
        let scalars: Vec<_> = arguments.iter().map(scalar).collect();
        self.counters.kernel_launches.fetch_add(1, Relaxed);
        self.queue.launch(kernel, grid, &scalars)
    }

    pub fn clear(&mut self, buffer: &Buffer, bytes: usize) -> Result<()> {
        self.hold(buffer, bytes)?;
        let words = bytes.div_ceil(8);
        launch!(self, Kernel::Clear, Grid::of(words.div_ceil(1024)), buffer, words as u64)
    }

    pub fn finish(&mut self) -> Result<()> {
        if !self.in_flight.is_empty() {
            self.counters.waits.fetch_add(1, Relaxed);
            self.queue.finish()?;
            self.in_flight.clear();
            (self.filled, self.other_half_is_busy) = (0, false);
        }
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            log::warn!("a device queue failed while closing: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_past_the_cache_is_a_copy_at_any_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..4_200).map(|_| random.u8(1..)));
        for _ in 0..500 {
            let (from, start) = (&source[random.usize(..130)..], random.usize(..40));
            let (mut found, mut expected) = ([0; 4_300], [0; 4_300]);
            super::copy_past_cache(from, &mut found[start..][..from.len()]);
            expected[start..][..from.len()].copy_from_slice(from);
            assert!(found == expected, "{} bytes at {start}", from.len());
        }
    }
}
