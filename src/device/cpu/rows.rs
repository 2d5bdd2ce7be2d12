//! A node's rows, in either of their forms.
//!
//! Marked rows are listed a few at a time as they are read, so that their list neither leaves the cache nor takes
//! memory for the whole table.

use std::ops::Range;

use super::Isa;
use super::marks::list;

/// Listing is fastest with this much room after the last row.
const SLACK: usize = 64 + 8;
/// Words whose rows are counted at once.
const GROUP: usize = 8;

/// They ascend, unless splits are found by sorting.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Listed(&'a [u32]),
    /// `count` bits are set, and the first bit of all stands for `first_row`.
    Marked {
        words: &'a [u64],
        first_row: usize,
        count: usize,
    },
}

#[inline(always)]
fn count_bits(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

/// Those of some ascending rows that are in `span`.
pub(super) fn within<'a>(rows: &'a [u32], span: &Range<usize>) -> &'a [u32] {
    let position = |limit: usize| rows.partition_point(|&row| (row as usize) < limit);
    &rows[position(span.start)..position(span.end)]
}

impl<'a> Rows<'a> {
    fn marked(isa: Isa, words: &'a [u64], first_row: usize) -> Self {
        let count = isa.run(
            #[inline(always)]
            || count_bits(words),
        );
        Self::Marked { words, first_row, count }
    }

    pub fn len(self) -> usize {
        match self {
            Self::Listed(rows) => rows.len(),
            Self::Marked { count, .. } => count,
        }
    }

    /// Takes the first `least` rows, or all if there are fewer. From marks it may take up to 511 more.
    pub fn take(&mut self, isa: Isa, least: usize) -> Self {
        let taken = match *self {
            _ if least >= self.len() => *self,
            Self::Listed(rows) => Self::Listed(&rows[..least]),
            Self::Marked { words, first_row, .. } => isa.run(
                #[inline(always)]
                || {
                    let (mut groups, mut length, mut count) = (words.as_chunks::<GROUP>().0.iter(), 0, 0);
                    while count < least {
                        let Some(group) = groups.next() else { return *self };
                        (length, count) = (length + GROUP, count + count_bits(group));
                    }
                    Self::Marked { words: &words[..length], first_row, count }
                },
            ),
        };
        self.skip(taken)
    }

    /// Takes the rows before `end`, which is a multiple of 64. From a list it may take up to 15 more.
    pub fn take_until(&mut self, isa: Isa, end: usize) -> Self {
        match *self {
            Self::Listed(rows) => {
                self.take(isa, 16 * rows.iter().step_by(16).take_while(|&&row| (row as usize) < end).count())
            }
            Self::Marked { first_row, .. } => self.skip(self.within(isa, &(first_row..end))),
        }
    }

    /// Moves past `front`, which these rows start with, and returns it.
    fn skip(&mut self, front: Self) -> Self {
        match (self, front) {
            (Self::Marked { words, first_row, count }, Self::Marked { words: skipped, .. }) => {
                (*words, *first_row) = (&words[skipped.len()..], *first_row + 64 * skipped.len());
                *count -= front.len();
            }
            (Self::Listed(rows), _) => *rows = &rows[front.len()..],
            _ => {}
        }
        front
    }

    /// Exactly those in `span`, which starts at a multiple of 64, and ends at one or with the table.
    pub fn within(self, isa: Isa, span: &Range<usize>) -> Self {
        match self {
            Self::Listed(rows) => Self::Listed(within(rows, span)),
            Self::Marked { words, first_row, .. } => {
                let word = |row: usize| row.saturating_sub(first_row).div_ceil(64).min(words.len());
                Self::marked(isa, &words[word(span.start)..word(span.end)], first_row + 64 * word(span.start))
            }
        }
    }

    /// Writes them to `room` from `start` on, and anything after them. It grows if it must.
    pub fn write(self, isa: Isa, room: &mut Vec<u32>, start: usize) {
        let end = start + self.len() + SLACK;
        room.resize(room.len().max(end), 0);
        match self {
            Self::Listed(rows) => room[start..][..rows.len()].copy_from_slice(rows),
            Self::Marked { count: 0, .. } => {}
            Self::Marked { words, first_row, .. } => list(isa, words, first_row, &mut room[start..end]),
        }
    }

    /// Only marked rows need the `room`.
    pub fn listed<'b>(self, isa: Isa, room: &'b mut Vec<u32>) -> &'b [u32]
    where
        'a: 'b,
    {
        if let Self::Listed(rows) = self {
            return rows;
        }
        self.write(isa, room, 0);
        &room[..self.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::super::marks::Marks;
    use super::*;

    #[test]
    fn both_forms_are_cut_as_a_plain_list_is() {
        let (mut random, mut marks) = (fastrand::Rng::with_seed(9), Marks::default());
        for (table_rows, percent) in [1, 64, 513, 5_000].into_iter().flat_map(|it| [0, 2, 40, 100].map(|of| (it, of))) {
            let plain = Vec::from_iter((0..table_rows as u32).filter(|_| random.u8(..100) < percent));
            let before = |limit: usize| plain.partition_point(|&row| (row as usize) < limit);
            marks.set(&plain, table_rows);
            for (isa, whole) in
                Isa::available().into_iter().flat_map(|isa| [Rows::Listed(&plain), marks.as_rows()].map(|it| (isa, it)))
            {
                let listed = |rows: Rows| rows.listed(isa, &mut Vec::new()).to_vec();
                let start = random.usize(..table_rows) / 64 * 64;
                let end = random.usize(start..table_rows + 64).next_multiple_of(64);
                let mut rest = whole.within(isa, &(start..table_rows));
                assert_eq!(listed(rest), plain[before(start)..]);
                assert_eq!(listed(rest.within(isa, &(0..end))), plain[before(start)..before(end)]);

                let early = listed(rest.take_until(isa, end));
                assert!((0..16).contains(&(before(start) + early.len() - before(end))));
                let least = random.usize(..=rest.len());
                let next = listed(rest.take(isa, least));
                assert!((least..least + 64 * GROUP).contains(&next.len()));
                assert_eq!([early, next, listed(rest)].concat(), plain[before(start)..]);
            }
        }
    }
}
