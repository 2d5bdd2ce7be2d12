//! Where a growing tree keeps its leaves' rows.
//!
//! The grower knows a leaf by a range, as if every row stood in the row order. But large leaves are marks, and the
//! others' lists are packed at the start of the order. Only drawing a bag writes the rest, which otherwise takes
//! no memory.

use std::ops::Range;

use super::marks::Marks;
use super::rows::Rows;

#[derive(Default)]
pub(super) struct Homes {
    /// Empty unless the root was marked. A leaf with no home is listed at its own range.
    by_leaf: foldhash::HashMap<Range<usize>, Home>,
    /// Where the lists end, if they are packed.
    packed_end: Option<usize>,
}

enum Home {
    /// From this place in the order.
    Listed(usize),
    Marked(Marks),
}

/// A home that one job alone may write.
pub(super) enum Held<'a> {
    Listed(usize, &'a mut [u32]),
    Marked(Marks),
}

impl Default for Held<'_> {
    fn default() -> Self {
        Self::Listed(0, &mut [])
    }
}

impl Held<'_> {
    pub fn rows(&self) -> Rows<'_> {
        match self {
            Self::Listed(_, rows) => Rows::Listed(rows),
            Self::Marked(marks) => marks.as_rows(),
        }
    }
}

/// The part of the order that no list has yet. It has room for all rows that are still marked.
pub(super) struct Vacant<'a> {
    start: usize,
    order: &'a mut [u32],
}

impl<'a> Vacant<'a> {
    /// Room for a list, and its place.
    pub fn take(&mut self, rows: usize) -> (usize, &'a mut [u32]) {
        let list;
        (list, self.order) = std::mem::take(&mut self.order).split_at_mut(rows);
        self.start += rows;
        (self.start - rows, list)
    }
}

impl Homes {
    /// Forgets the last tree, and gives its marks back.
    pub fn clear(&mut self) -> impl Iterator<Item = Marks> {
        self.packed_end = None;
        self.by_leaf.drain().filter_map(|(_, home)| if let Home::Marked(marks) = home { Some(marks) } else { None })
    }

    pub fn mark_root(&mut self, marks: Marks) {
        self.by_leaf.insert(0..marks.rows(), Home::Marked(marks));
        self.packed_end = Some(0);
    }

    pub fn rows<'a>(&'a self, leaf: &Range<usize>, order: &'a [u32]) -> Rows<'a> {
        match self.by_leaf.get(leaf) {
            Some(Home::Marked(marks)) => marks.as_rows(),
            Some(&Home::Listed(start)) => Rows::Listed(&order[start..][..leaf.len()]),
            None => Rows::Listed(&order[leaf.clone()]),
        }
    }

    /// Takes the homes of leaves that are to be split.
    pub fn lend<'a, 'b>(
        &mut self,
        leaves: impl Iterator<Item = &'b Range<usize>>,
        order: &'a mut [u32],
    ) -> (Vec<Held<'a>>, Vacant<'a>) {
        let start = self.packed_end.unwrap_or(order.len());
        let (lists, order) = order.split_at_mut(start);
        let homes: Vec<_> =
            leaves.map(|leaf| (self.by_leaf.remove(leaf).unwrap_or(Home::Listed(leaf.start)), leaf.len())).collect();
        let place =
            |(home, rows): &(Home, usize)| if let Home::Listed(start) = *home { start..start + rows } else { 0..0 };
        let lists = carve(lists, homes.iter().map(place));
        let held = homes.into_iter().zip(lists).map(|((home, _), list)| match home {
            Home::Listed(start) => Held::Listed(start, list),
            Home::Marked(marks) => Held::Marked(marks),
        });
        (held.collect(), Vacant { start, order })
    }

    /// Takes in the children of the leaf whose range began at `start`.
    pub fn settle(&mut self, mut start: usize, children: [Held; 2]) {
        let Some(packed_end) = &mut self.packed_end else { return };
        for child in children {
            let rows = child.rows().len();
            let home = match child {
                Held::Listed(place, _) => {
                    *packed_end = (place + rows).max(*packed_end);
                    Home::Listed(place)
                }
                Held::Marked(marks) => Home::Marked(marks),
            };
            self.by_leaf.insert(start..start + rows, home);
            start += rows;
        }
    }
}

/// The parts of `whole` at these ranges, which do not overlap.
pub(super) fn carve(mut whole: &mut [u32], ranges: impl Iterator<Item = Range<usize>>) -> Vec<&mut [u32]> {
    let mut ranges: Vec<_> = ranges.enumerate().collect();
    let mut parts: Vec<&mut [u32]> = ranges.iter().map(|_| Default::default()).collect();
    ranges.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.start));
    for (index, range) in ranges.into_iter().filter(|(_, range)| !range.is_empty()) {
        (whole, parts[index]) = whole[..range.end].split_at_mut(range.start);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::super::Isa;
    use super::*;

    #[test]
    fn lists_are_packed_whatever_their_leaves_ranges() {
        let (mut homes, mut order) = (Homes::default(), [u32::MAX; 100]);
        let marked = |rows: Range<u32>| {
            let mut marks = Marks::default();
            marks.set(&Vec::from_iter(rows), 100);
            marks
        };
        homes.mark_root(marked(0..100));
        for (leaf, middle) in [(0..100, 97), (0..97, 92)] {
            let (held, mut vacant) = homes.lend([&leaf].into_iter(), &mut order);
            assert!(matches!(&held[..], [Held::Marked(marks)] if marks.rows() == leaf.len()));
            let (start, list) = vacant.take(leaf.end - middle);
            list.iter_mut().zip(middle as u32..).for_each(|(place, row)| *place = row);
            homes.settle(0, [Held::Marked(marked(0..middle as u32)), Held::Listed(start, list)]);
        }
        assert_eq!(order[..9], [97, 98, 99, 92, 93, 94, 95, 96, u32::MAX]);
        for leaf in [0..92, 92..97, 97..100] {
            let rows = homes.rows(&leaf, &order).listed(Isa::best(), &mut Vec::new()).to_vec();
            assert!(rows.into_iter().eq(leaf.map(|row| row as u32)));
        }
        assert_eq!(homes.clear().count(), 1);
    }
}
