//! Vectors with an entry for each row.

use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use memmap2::MmapMut;
use rayon::prelude::*;

use crate::error::Result;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Values that are used at scattered places. With small pages, most of those uses would miss the TLB.
pub(crate) enum Slab<T> {
    Allocated(Vec<T>),
    /// An allocator that has been in use hands out memory that has its small pages already.
    Mapped(MmapMut),
}

impl<T: Pod> Slab<T> {
    pub fn zeroed(length: usize) -> Self {
        // Wherever it starts, so much holds a whole huge page.
        let bytes = length.checked_mul(size_of::<T>()).filter(|&bytes| bytes >= 2 * HUGE_PAGE);
        let Some(Ok(mut map)) = bytes.map(MmapMut::map_anon) else { return Self::Allocated(vec![T::zeroed(); length]) };
        advise_huge_pages(&mut map);
        Self::Mapped(map)
    }
}

impl<T: Pod + Send + Sync + RefUnwindSafe> Slab<T> {
    /// Its bytes, uncopied. It cannot be changed again until they are dropped.
    pub fn buffer(self: &Arc<Self>) -> Buffer {
        let values: &[T] = self;
        // SAFETY: the buffer's share of the slab keeps the values in place, and keeps `&mut` from everyone else.
        unsafe { Buffer::from_custom_allocation(NonNull::from(values).cast(), size_of_val(values), self.clone()) }
    }
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self::Allocated(Vec::new())
    }
}

impl<T: Pod> Deref for Slab<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Allocated(values) => values,
            Self::Mapped(map) => cast_slice(map),
        }
    }
}

impl<T: Pod> DerefMut for Slab<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Allocated(values) => values,
            Self::Mapped(map) => cast_slice_mut(map),
        }
    }
}

/// An empty vector, with huge pages asked for before any is touched. New small pages cost more than filling them does.
pub(crate) fn reserved<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::with_capacity(capacity);
    advise_huge_pages(values.spare_capacity_mut());
    values
}

/// Linux may give them only on request.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(values: &mut [T]) {
    let before_first_page = values.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let pages = size_of_val(values).saturating_sub(before_first_page) / HUGE_PAGE;
    if pages > 0 {
        let first_page = values.as_mut_ptr().wrapping_byte_add(before_first_page);
        // SAFETY: the range is ours, and this advice changes no contents. If it is refused, small pages work too.
        unsafe { libc::madvise(first_page.cast(), pages * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages<T>(_: &mut [T]) {}

/// glibc keeps many small freed blocks, such as a table's batches, and would map new pages for long vectors beside them.
pub(crate) fn return_freed_memory() {
    // SAFETY: this only gives free pages back to the system.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A vector made of consecutive pieces, which are filled in parallel.
pub(crate) fn from_pieces<S: Sync, T: Pod + Default + Send>(
    sources: &[S],
    length: impl Fn(&S) -> usize,
    fill: impl Fn(&S, &mut [T]) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    let mut values = vec![T::default(); sources.iter().map(&length).sum()];
    advise_huge_pages(&mut values);
    fill_pieces(&mut values, sources, length, fill)?;
    Ok(values)
}

pub(crate) fn fill_pieces<S: Sync, T: Send>(
    mut values: &mut [T],
    sources: &[S],
    length: impl Fn(&S) -> usize,
    fill: impl Fn(&S, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let pieces: Vec<_> = sources.iter().filter_map(|source| values.split_off_mut(..length(source))).collect();
    pieces.into_par_iter().zip(sources).with_min_len(4).try_for_each(|(piece, source)| fill(source, piece))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slab_starts_as_zeros_and_lasts_as_long_as_its_buffer() {
        let least_mapped = 2 * HUGE_PAGE / size_of::<u32>();
        for length in [0, 1, least_mapped - 1, least_mapped, least_mapped + 1] {
            let mut slab = Slab::<u32>::zeroed(length);
            assert_eq!(matches!(slab, Slab::Mapped(_)), length >= least_mapped);
            assert!(*slab == vec![0; length]);
            slab.iter_mut().zip(0..).for_each(|(value, place)| *value = place);
            let mut slab = Arc::new(slab);
            let buffer = slab.buffer();
            assert!(Arc::get_mut(&mut slab).is_none());
            drop(slab);
            assert!(buffer.typed_data::<u32>().iter().copied().eq(0..length as u32));
        }
    }
}
