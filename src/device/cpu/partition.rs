//! Splitting a node's rows between its children. Each side keeps its order, so memory is always read forwards.
//!
//! ```text
//! rows, in two parts   a B c D | E f g H      capitals go right
//! each part dealt      a c . . | f g . .      in place
//!     and in scratch   B D . . | E H . .
//! closed up            a c f g   B D E H
//! ```

use rayon::prelude::*;

use super::columns::Bins;
use super::isa::prefetch;
use super::panel::{Cells, Panel};
use super::{Isa, TASK_ROWS};
use crate::device::Split;

/// Rows whose sides are looked up before any is moved, which keeps many cache misses in flight.
const BLOCK: usize = 128;
/// How many rows ahead to prefetch.
const AHEAD: usize = 256;
/// Shorter bins are likely to be in the cache.
const CACHED_BYTES: usize = 256 << 10;

/// The bytes that rows are looked up in, and how many each row has, if they are worth prefetching.
type Far<'a> = Option<(&'a [u8], usize)>;

/// The processor foresees the reads of rows that lie close together.
fn far<'a>(bytes: &'a [u8], stride: usize, rows: &[u32]) -> Far<'a> {
    let span = rows.last()?.saturating_sub(*rows.first()?) as usize * stride;
    (span >= CACHED_BYTES.max(16 * rows.len())).then_some((bytes, stride))
}

/// Looks bins up by feature, or by row if there are no columns.
#[derive(Clone, Copy)]
pub(super) struct Splitter<'a> {
    pub isa: Isa,
    pub columns: &'a [Bins],
    pub panels: &'a [Panel],
}

impl Splitter<'_> {
    /// Returns how many rows went left.
    pub fn partition(self, split: &Split, rows: &mut [u32], spare: &mut [u32]) -> usize {
        let Some(column) = self.columns.get(split.feature as usize) else {
            let cells = Cells::of(self.panels, split.feature as usize);
            let far = far(cells.bytes, cells.row_bytes, rows);
            if split.set_len == 0 && split.bin > 0 {
                let first = u16::from(split.missing_left == 0);
                let span = split.bin as u16 - first;
                return partition(self.isa, rows, spare, far, move |row| cells.get(row).wrapping_sub(first) <= span);
            }
            return partition(self.isa, rows, spare, far, |row| split.goes_left(cells.get(row)));
        };
        let far = match column {
            Bins::Bytes(bins) => far(bins, 1, rows),
            Bins::Shorts(bins) => far(bytemuck::cast_slice(bins), 2, rows),
        };
        match column {
            Bins::Bytes(bins) if split.set_len == 0 && split.bin > 0 => {
                // Missing values are bin 0, which wraps around to the far right if it must.
                let (bins, first) = (&bins[..], u8::from(split.missing_left == 0));
                let span = split.bin as u8 - first;
                partition(self.isa, rows, spare, far, move |row| bins[row].wrapping_sub(first) <= span)
            }
            Bins::Bytes(bins) => {
                let mut table = [false; 256];
                split.set().iter().for_each(|&bin| table[usize::from(bin)] = true);
                table[0] = split.goes_left(0);
                partition(self.isa, rows, spare, far, |row| table[usize::from(bins[row])])
            }
            Bins::Shorts(bins) => partition(self.isa, rows, spare, far, |row| split.goes_left(bins[row])),
        }
    }
}

/// Returns how many rows went left. `scratch` is as long as `rows`.
pub(super) fn partition(
    isa: Isa,
    rows: &mut [u32],
    scratch: &mut [u32],
    far: Far,
    goes_left: impl Fn(usize) -> bool + Sync,
) -> usize {
    let parts = (rows.len() / TASK_ROWS).clamp(1, rayon::current_num_threads());
    if parts == 1 {
        return partition_alone(isa, rows, scratch, far, &goes_left);
    }
    let part = rows.len().div_ceil(parts);
    let dealt = rows.par_chunks_mut(part).zip(scratch.par_chunks_mut(part));
    let lefts: Vec<_> = dealt.map(|(rows, right)| deal(isa, rows, right, far, &goes_left)).collect();
    let mut next = 0;
    for (index, &count) in lefts.iter().enumerate() {
        if index > 0 {
            rows.copy_within(index * part..index * part + count, next);
        }
        next += count;
    }
    let mut rest = &mut rows[next..];
    let rights = scratch.chunks(part).zip(lefts).map(|(right, lefts)| &right[..right.len() - lefts]);
    let copies: Vec<_> = rights.filter_map(|right| Some((rest.split_off_mut(..right.len())?, right))).collect();
    copies.into_par_iter().for_each(|(to, from)| to.copy_from_slice(from));
    next
}

/// The same on one thread.
pub(super) fn partition_alone(
    isa: Isa,
    rows: &mut [u32],
    scratch: &mut [u32],
    far: Far,
    goes_left: &impl Fn(usize) -> bool,
) -> usize {
    let lefts = deal(isa, rows, scratch, far, goes_left);
    rows[lefts..].copy_from_slice(&scratch[..scratch.len() - lefts]);
    lefts
}

/// Packs the left rows at the start of `rows`, and the others at the start of `right`.
fn deal(isa: Isa, rows: &mut [u32], right: &mut [u32], far: Far, goes_left: &impl Fn(usize) -> bool) -> usize {
    let (mut lefts, mut rights) = (0, 0);
    let mut flags = [0; BLOCK];
    let mut block = [0; BLOCK];
    for start in (0..rows.len()).step_by(BLOCK) {
        let length = BLOCK.min(rows.len() - start);
        let (flags, block) = (&mut flags[..length], &mut block[..length]);
        block.copy_from_slice(&rows[start..start + length]);
        let lookups = flags.iter_mut().zip(&*block);
        if let Some(((bytes, stride), ahead)) = far.zip(rows.get(start + AHEAD..start + AHEAD + length)) {
            for ((flag, &row), &later) in lookups.zip(ahead) {
                prefetch(bytes, later as usize * stride);
                *flag = goes_left(row as usize).into();
            }
        } else {
            lookups.for_each(|(flag, &row)| *flag = goes_left(row as usize).into());
        }
        let (left, right) = (&mut rows[lefts..], &mut right[rights..]);
        let (done, mut went_left) = match isa.level() {
            // SAFETY: the `Isa` proves that the CPU has AVX-512.
            #[cfg(target_arch = "x86_64")]
            super::isa::Level::Avx512 => unsafe { super::x86::deal_avx512(block, flags, left, right) },
            // SAFETY: the `Isa` proves that the CPU has AVX2.
            #[cfg(target_arch = "x86_64")]
            super::isa::Level::Avx2 => unsafe { super::x86::deal_avx2(block, flags, left, right) },
            _ => (0, 0),
        };
        // Writing to both sides and advancing one needs no branch.
        for index in done..length {
            left[went_left] = block[index];
            right[index - went_left] = block[index];
            went_left += usize::from(flags[index]);
        }
        lefts += went_left;
        rights += length - went_left;
    }
    lefts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_a_stable_partition() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        for length in [0, 1, 15, 16, 17, BLOCK - 1, BLOCK + 1, 3 * TASK_ROWS + 5] {
            for percent in [0, 3, 50, 100] {
                let goes_left = |row: usize| crate::data::identity::mix(row as u64) % 100 < percent;
                let (left, right): (Vec<_>, Vec<_>) = (0..length as u32).partition(|&row| goes_left(row as usize));
                for (isa, far) in Isa::available().into_iter().flat_map(|isa| [(isa, None), (isa, Some((&[0][..], 3)))])
                {
                    let mut rows: Vec<_> = (0..length as u32).collect();
                    let lefts = pool.install(|| partition(isa, &mut rows, &mut vec![0; length], far, goes_left));
                    assert_eq!(rows.split_at(lefts), (&left[..], &right[..]), "{isa:?}");
                }
            }
        }
    }
}
