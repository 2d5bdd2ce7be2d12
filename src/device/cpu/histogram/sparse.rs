//! Adding a tile of rows to the cells of sparse features, from each row's list of unusual bins.

use super::TILE;
use super::cell::Cell;
use super::supply::Window;
use crate::device::cpu::Isa;
use crate::device::cpu::isa::prefetch;
use crate::device::cpu::panel::{ENTRIES_AT_ONCE, Panel};

/// How many rows ahead to prefetch lists of bins.
const AHEAD: usize = 20;
/// Entries that are added at once.
const ROOM: usize = 1_024;

/// A loop over each row's own list would mispredict its end. So the lists are first copied into one long one.
#[inline(never)]
pub(super) fn add_sparse<C: Cell>(isa: Isa, panel: &Panel, window: Window, tile: &[C; TILE], cells: &mut [C]) {
    let (entries, row_starts) = (panel.entries.as_slice(), panel.row_starts.as_slice());
    isa.run(
        #[inline(always)]
        move || {
            let (mut bins, mut owners) = ([0; ROOM + ENTRIES_AT_ONCE], [0; ROOM + ENTRIES_AT_ONCE]);
            let (rows, mut length) = (window.rows, 0);
            for owner in 0..window.length.min(TILE) {
                prefetch(row_starts, rows[owner + 2 * AHEAD] as usize);
                let near = row_starts[rows[owner + AHEAD] as usize];
                prefetch(entries, near);
                prefetch(entries, near + ENTRIES_AT_ONCE);
                let (mut start, end) = (row_starts[rows[owner] as usize], row_starts[rows[owner] as usize + 1]);
                loop {
                    bins[length..][..ENTRIES_AT_ONCE].copy_from_slice(&entries[start..][..ENTRIES_AT_ONCE]);
                    owners[length..][..ENTRIES_AT_ONCE].fill(owner as u16);
                    length += ENTRIES_AT_ONCE.min(end - start);
                    if length >= ROOM {
                        add_entries(&bins[..length], &owners[..length], tile, cells);
                        length = 0;
                    }
                    start += ENTRIES_AT_ONCE;
                    if start >= end {
                        break;
                    }
                }
            }
            add_entries(&bins[..length], &owners[..length], tile, cells);
        },
    );
}

#[inline(always)]
fn add_entries<C: Cell>(bins: &[u16], owners: &[u16], tile: &[C; TILE], cells: &mut [C]) {
    let ((bins, last_bins), (owners, last_owners)) = (bins.as_chunks::<4>(), owners.as_chunks::<4>());
    for (bins, owners) in bins.iter().zip(owners) {
        for lane in 0..4 {
            add_entry(bins[lane], owners[lane], tile, cells);
        }
    }
    for (&bin, &owner) in last_bins.iter().zip(last_owners) {
        add_entry(bin, owner, tile, cells);
    }
}

#[inline(always)]
fn add_entry<C: Cell>(bin: u16, owner: u16, tile: &[C; TILE], cells: &mut [C]) {
    let sum = &mut cells[usize::from(bin)];
    *sum = sum.plus(tile[usize::from(owner) % TILE]);
}
