//! Handing a node's rows to the threads that add them up, a tile at a time.
//!
//! Even shares would leave a thread waiting whenever another starts late or runs slower. So each takes a piece when it
//! needs one, and the pieces shrink towards the end.

use parking_lot::Mutex;

use super::TILE;
use crate::device::cpu::Isa;
use crate::device::cpu::rows::Rows;

pub(in super::super) struct Supply<'a> {
    left: Mutex<Rows<'a>>,
    takers: usize,
    /// The rows that a taker can expect.
    pub(super) share: usize,
}

impl<'a> Supply<'a> {
    pub fn new(rows: Rows<'a>, takers: usize) -> Self {
        Self { left: Mutex::new(rows), takers, share: rows.len() / takers }
    }

    pub fn is_spent(&self) -> bool {
        self.left.lock().len() == 0
    }

    fn take(&self, isa: Isa) -> Rows<'a> {
        let mut left = self.left.lock();
        let rows = if self.takers == 1 { left.len() } else { (left.len() / (4 * self.takers)).clamp(1, 32 * TILE) };
        left.take(isa, rows.next_multiple_of(TILE))
    }
}

/// A tile's rows and the next one's, which may be read without a check of their length.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    /// The last row is repeated as needed.
    pub rows: &'a [u32; 2 * TILE],
    /// Of this tile.
    pub length: usize,
    /// Whether no tile came before, to prefetch this one.
    pub is_first: bool,
}

/// One thread's way through a supply.
pub(super) struct Tiles<'a, 'b> {
    isa: Isa,
    supply: &'b Supply<'a>,
    /// What it has taken and not yet listed.
    piece: Rows<'a>,
    room: &'b mut Vec<u32>,
    listed: usize,
    is_first: bool,
}

impl<'a, 'b> Tiles<'a, 'b> {
    pub fn new(isa: Isa, supply: &'b Supply<'a>, room: &'b mut Vec<u32>) -> Self {
        let mut tiles = Self { isa, supply, piece: Rows::Listed(&[]), room, listed: 0, is_first: true };
        tiles.top_up();
        tiles
    }

    /// This tile's rows and, for prefetching, the next one's. Empty at the end.
    pub fn ahead(&self) -> &[u32] {
        &self.room[..self.listed]
    }

    /// There is a row ahead.
    pub fn window(&self) -> Window<'_> {
        let rows = self.room.first_chunk().expect("it has been padded");
        Window { rows, length: TILE.min(self.listed), is_first: self.is_first }
    }

    pub fn advance(&mut self) {
        let done = TILE.min(self.listed);
        self.room.copy_within(done..self.listed, 0);
        (self.listed, self.is_first) = (self.listed - done, false);
        self.top_up();
    }

    fn top_up(&mut self) {
        while self.listed < 2 * TILE {
            if self.piece.len() == 0 {
                self.piece = self.supply.take(self.isa);
            }
            let rows = self.piece.take(self.isa, 2 * TILE - self.listed);
            if rows.len() == 0 {
                break;
            }
            rows.write(self.isa, self.room, self.listed);
            self.listed += rows.len();
        }
        if let Some(&last) = self.ahead().last().filter(|_| self.listed < 2 * TILE) {
            self.room.truncate(self.listed);
            self.room.resize(2 * TILE, last);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::cpu::marks::Marks;

    #[test]
    fn takers_at_any_pace_get_each_row_once_and_in_order() {
        let (mut random, mut marks) = (fastrand::Rng::with_seed(5), Marks::default());
        for (takers, percent) in [1, 2, 5].into_iter().flat_map(|it| [0, 3, 60, 100].map(|percent| (it, percent))) {
            let plain = Vec::from_iter((0..70_001).filter(|_| random.u8(..100) < percent));
            marks.set(&plain, 70_001);
            for rows in [Rows::Listed(&plain), marks.as_rows()] {
                let (supply, mut rooms, mut found) = (Supply::new(rows, takers), vec![Vec::new(); takers], Vec::new());
                let mut active = Vec::from_iter(rooms.iter_mut().map(|room| Tiles::new(Isa::best(), &supply, room)));
                while let Some(taker) = random.choice(0..active.len()) {
                    let ahead = active[taker].ahead();
                    assert!(ahead.is_sorted() && (ahead.len() >= 2 * TILE || supply.is_spent()));
                    if let Some(last) = ahead.last() {
                        let Window { rows, length, .. } = active[taker].window();
                        assert!(rows.iter().eq(ahead.iter().chain(std::iter::repeat(last)).take(2 * TILE)));
                        assert_eq!(length, ahead.len().min(TILE));
                    }
                    found.extend(ahead.iter().take(TILE).copied());
                    match ahead.is_empty() {
                        true => drop(active.swap_remove(taker)),
                        false => active[taker].advance(),
                    }
                }
                found.sort_unstable();
                assert!(found == plain, "{takers} takers of {percent}%");
            }
        }
    }
}
