//! Vectors with an entry for each row.

use bytemuck::Pod;
use rayon::prelude::*;

use crate::error::Result;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages where Linux gives them only on request. Training reads these vectors at scattered rows, and
/// with small pages most of those reads would miss the TLB.
pub(crate) fn zeroed<T: Pod + Default>(length: usize) -> Vec<T> {
    let mut values = vec![T::default(); length];
    advise_huge_pages(&mut values);
    values
}

/// An empty vector, with huge pages asked for before any is touched. New small pages cost more than filling them does.
pub(crate) fn reserved<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::with_capacity(capacity);
    advise_huge_pages(values.spare_capacity_mut());
    values
}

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
    let mut values = zeroed(sources.iter().map(&length).sum());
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
