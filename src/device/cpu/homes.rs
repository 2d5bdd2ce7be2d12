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
    /// A root with no home is listed at its own range.
    by_leaf: foldhash::HashMap<Range<usize>, Home>,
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
        self.by_leaf.drain().filter_map(|(_, home)| if let Home::Marked(marks) = home { Some(marks) } else { None })
    }

    pub fn mark_root(&mut self, marks: Marks) {
        self.by_leaf.insert(0..marks.rows(), Home::Marked(marks));
    }

    pub fn rows<'a>(&'a self, leaf: &Range<usize>, order: &'a [u32]) -> Rows<'a> {
        match self.by_leaf.get(leaf) {
            Some(Home::Marked(marks)) => marks.as_rows(),
            Some(&Home::Listed(start)) => Rows::Listed(&order[start..][..leaf.len()]),
            None => Rows::Listed(&order[leaf.clone()]),
        }
    }

    /// Takes the home of the root, whose rows `order` has room for.
    pub fn lend_root<'a>(&mut self, order: &'a mut [u32]) -> (Held<'a>, Vacant<'a>) {
        match self.by_leaf.remove(&(0..order.len())) {
            Some(Home::Marked(marks)) => (Held::Marked(marks), Vacant { start: 0, order }),
            _ => (Held::Listed(0, order), Vacant { start: 0, order: &mut [] }),
        }
    }

    pub fn settle(&mut self, leaf: Range<usize>, held: Held) {
        let home = match held {
            Held::Listed(start, _) => Home::Listed(start),
            Held::Marked(marks) => Home::Marked(marks),
        };
        self.by_leaf.insert(leaf, home);
    }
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
        let (root, mut vacant) = homes.lend_root(&mut order);
        assert!(matches!(root, Held::Marked(marks) if marks.rows() == 100));
        for leaf in [97..100, 92..97] {
            let (start, list) = vacant.take(leaf.len());
            list.iter_mut().zip(leaf.start as u32..).for_each(|(place, row)| *place = row);
            homes.settle(leaf, Held::Listed(start, list));
        }
        homes.settle(0..92, Held::Marked(marked(0..92)));
        assert_eq!(order[..9], [97, 98, 99, 92, 93, 94, 95, 96, u32::MAX]);
        for leaf in [0..92, 92..97, 97..100] {
            let rows = homes.rows(&leaf, &order).listed(Isa::best(), &mut Vec::new()).to_vec();
            assert!(rows.into_iter().eq(leaf.map(|row| row as u32)));
        }
        assert_eq!(homes.clear().count(), 1);
    }
}
