//! The loop that adds rows to the cells of one-byte features, which is most of training.
//!
//! A processor stores to one cache line a cycle, and that sets the pace. So a pass takes as many features as keep their
//! cells in the first-level cache, and reads their bins where they lie, since a copy would cost stores too.

use std::ops::Range;
use std::sync::LazyLock;

use super::TILE;
use super::cell::{ByteCells, Cell};
use crate::device::cpu::Isa;
use crate::device::cpu::isa::amd_first_level_bytes;

pub(super) const PAIRS: usize = TILE / 2;
const WIDEST: usize = 32;
const CACHED_BYTES: usize = 32 << 10;

/// On AMD's cores with a first-level cache of 48 KiB, a few misses of narrow cells cost less than a second pass.
static NARROW_BYTES: LazyLock<usize> =
    LazyLock::new(|| if amd_first_level_bytes() >= 48 << 10 { 60 << 10 } else { CACHED_BYTES });

/// Where a pass gets its rows.
pub(super) trait Feed<C> {
    /// Called before each pair of rows.
    fn prefetch(&self, pair: usize);

    /// The bins of the pass's `N` features, and what the row adds to each.
    fn row<const N: usize>(&mut self, index: usize) -> (&[u8; N], C);
}

/// The features of each pass. `features` is a multiple of four, and has `bins` in all.
pub(super) fn passes<C: Cell>(features: usize, bins: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let room = if C::PLANES == 2 { *NARROW_BYTES } else { CACHED_BYTES };
    share_out(features, if features <= 8 { 1 } else { (bins * size_of::<C>()).div_ceil(room) })
}

/// Evenly, into the widths that `add_pass` has, and about as many passes as are `wanted`.
fn share_out(features: usize, wanted: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let count = wanted.clamp(features.div_ceil(WIDEST), features / 4);
    let unit = if features > 16 * count { 4 } else { 2 };
    let start = move |pass: usize| features / unit * pass / count * unit;
    (0..count).map(move |pass| start(pass)..start(pass + 1))
}

/// Adds up to a tile of `rows` to `cells`, which are those of one of the `passes`.
#[inline(always)]
pub(super) fn add_pass<C: Cell>(isa: Isa, feed: impl Feed<C>, rows: usize, cells: &mut [ByteCells<C>]) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match cells.len() {
                $($width => add_rows::<C, $width>(isa, feed, rows, cells),)*
                other => unreachable!("no pass has {other} features"),
            }
        };
    }
    by_width!(4 6 8 10 12 14 16 20 24 28 32);
}

/// It stands alone so that it has the registers to itself. Each further instruction for a row costs about 1%.
#[inline(never)]
fn add_rows<C: Cell, const N: usize>(isa: Isa, feed: impl Feed<C>, rows: usize, cells: &mut [ByteCells<C>]) {
    isa.run(
        #[inline(always)]
        move || {
            let (mut feed, rows, cells) = (feed, rows.min(TILE), &mut cells[..N]);
            for pair in 0..rows / 2 {
                feed.prefetch(pair);
                add_row::<C, N>(feed.row(2 * pair), cells);
                add_row::<C, N>(feed.row(2 * pair + 1), cells);
            }
            if rows % 2 == 1 {
                add_row::<C, N>(feed.row(rows - 1), cells);
            }
        },
    );
}

#[inline(always)]
fn add_row<C: Cell, const N: usize>((bins, cell): (&[u8; N], C), cells: &mut [ByteCells<C>]) {
    // Loading several bins at once leaves the load ports to the cells.
    for four in 0..N / 4 {
        let word = u32::from_le_bytes(bins.as_chunks().0[four]);
        for lane in 0..4 {
            let sum = &mut cells[4 * four + lane][(word >> (8 * lane)) as usize & 0xFF];
            *sum = sum.plus(cell);
        }
    }
    for feature in N / 4 * 4..N {
        let sum = &mut cells[feature][usize::from(bins[feature])];
        *sum = sum.plus(cell);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Plain<'a>(&'a [[u8; 64]], usize);

    impl Feed<i64> for Plain<'_> {
        fn prefetch(&self, _: usize) {}

        fn row<const N: usize>(&mut self, index: usize) -> (&[u8; N], i64) {
            (self.0[index][self.1..].first_chunk().unwrap(), 1 + index as i64)
        }
    }

    #[test]
    fn any_number_of_passes_adds_each_feature_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows = [(); 7].map(|()| [(); 64].map(|()| random.u8(..)));
        for (features, wanted) in (0..=64).step_by(4).flat_map(|it| (0..=17).map(move |wanted| (it, wanted))) {
            let [mut cells, mut expected] = [(); 2].map(|()| vec![[0; _]; features]);
            for pass in share_out(features, wanted) {
                add_pass(Isa::best(), Plain(&rows, pass.start), rows.len(), &mut cells[pass]);
            }
            for (row, cell) in rows.iter().zip(1..) {
                expected.iter_mut().zip(row).for_each(|(cells, &bin)| cells[usize::from(bin)] += cell);
            }
            assert!(cells == expected, "{features} features in {wanted} passes");
        }
    }
}
