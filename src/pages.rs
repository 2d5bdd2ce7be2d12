//! Vectors with an entry for each row.

use bytemuck::Pod;
use rayon::prelude::*;

use crate::error::Result;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages where Linux gives them only on request. Training reads these vectors at scattered rows, and
/// with small pages most of those reads would miss the TLB.
pub(crate) fn zeroed<T: Pod + Default>(length: usize) -> Vec<T> {
    let mut values = vec![T::default(); length];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    let before_first_page = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    if let Some(aligned) = bytes.get_mut(before_first_page..).filter(|aligned| aligned.len() >= HUGE_PAGE) {
        advise_huge_pages(aligned.as_chunks_mut::<HUGE_PAGE>().0.as_flattened_mut());
    }
    values
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(pages: &mut [u8]) {
    // SAFETY: the range is ours, and this advice changes no contents. If it is refused, small pages work too.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: &mut [u8]) {}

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
