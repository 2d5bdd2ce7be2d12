//! Taking many walks down trees a level at a time, so that no load waits for the one before: a row down many trees, or
//! many rows down a tree.

use std::hint::select_unpredictable;

use super::Rows;
use crate::model::{Child, Forest};

/// Walks that share a word of flags.
const GROUP: usize = u64::BITS as usize;
/// One group's last few walks overlap with the other's.
const GROUPS: usize = 2;

/// Adds to row-major margins.
pub(super) fn add_leaves(forest: &Forest, inputs: Rows, margins: &mut [f64]) {
    let mut bins = Vec::with_capacity(inputs.bins.len());
    for (row, margins) in margins.chunks_mut(forest.intercepts.len()).enumerate() {
        bins.clear();
        bins.extend(inputs.bins.iter().map(|column| column[row]));
        for roots in forest.roots.chunks(GROUPS * GROUP) {
            let leaves = find_leaves(forest, roots.len(), |tree| roots[tree].start, |_, input| bins[input]);
            let values =
                leaves.as_flattened()[..roots.len()].iter().map(|it| inputs.leaf_value(forest, it.index(), row));
            match margins {
                [only] => *only = values.fold(*only, |sum, value| sum + value),
                _ => roots.iter().zip(values).for_each(|(root, value)| margins[root.output as usize] += value),
            }
        }
    }
}

/// Adds one tree's values to the sums of the rows from `start` on.
pub(super) fn add_tree(forest: &Forest, root: Child, inputs: Rows, start: usize, sums: &mut [f64]) {
    for (sums, start) in sums.chunks_mut(GROUPS * GROUP).zip((start..).step_by(GROUPS * GROUP)) {
        let leaves = find_leaves(forest, sums.len(), |_| root, |row, input| inputs.bins[input][start + row]);
        for ((sum, leaf), row) in sums.iter_mut().zip(leaves.as_flattened()).zip(start..) {
            *sum += inputs.leaf_value(forest, leaf.index(), row);
        }
    }
}

/// `bin` takes a walk and an input.
///
/// Unfinished walks are flagged, not listed. The address of a store into a list would depend on every step before it,
/// and later loads can be held back until it is known.
#[inline(never)]
fn find_leaves(
    forest: &Forest,
    walks: usize,
    root: impl Fn(usize) -> Child,
    bin: impl Fn(usize, usize) -> u16,
) -> [[Child; GROUP]; GROUPS] {
    let (mut places, mut unfinished) = ([[Child::leaf(0); GROUP]; GROUPS], [0_u64; GROUPS]);
    for (group, (places, unfinished)) in places.iter_mut().zip(&mut unfinished).enumerate() {
        for (lane, place) in places.iter_mut().enumerate().take(walks.saturating_sub(group * GROUP)) {
            *place = root(group * GROUP + lane);
            *unfinished |= u64::from(!place.is_leaf()) << lane;
        }
    }
    while unfinished != [0; GROUPS] {
        for (group, (places, unfinished)) in places.iter_mut().zip(&mut unfinished).enumerate() {
            let mut waiting = std::mem::take(unfinished);
            while waiting != 0 {
                let (lane, others) = (waiting.trailing_zeros() as usize, waiting & (waiting - 1));
                let place = &mut places[lane];
                let node = &forest.nodes[place.index()];
                let [left, right] = node.children;
                let goes_left = forest.goes_left(node, bin(group * GROUP + lane, node.input()));
                *place = select_unpredictable(goes_left, left, right);
                *unfinished |= select_unpredictable(place.is_leaf(), 0, waiting ^ others);
                waiting = others;
            }
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Node, Root};

    const INPUTS: u32 = 5;
    const BINS: u16 = 32;

    fn grow(forest: &mut Forest, depth: usize, random: &mut fastrand::Rng) -> Child {
        if depth == 0 || random.u8(..4) == 0 {
            forest.leaves.push(random.f64() - 0.5);
            return Child::leaf(forest.leaves.len() - 1);
        }
        let [left, right] = [(); 2].map(|()| bytemuck::cast(grow(forest, depth - 1, random)));
        // An input with both its flags, and an operand that serves as a bin or as the start of a set.
        let node: Node = bytemuck::cast([random.u32(..4 * INPUTS), random.u32(..u32::from(BINS)), left, right]);
        forest.nodes.push(node);
        Child::branch(forest.nodes.len() - 1)
    }

    fn walk(inputs: Rows, forest: &Forest, mut at: Child, row: usize) -> f64 {
        while !at.is_leaf() {
            let node = &forest.nodes[at.index()];
            at = node.children[usize::from(!forest.goes_left(node, inputs.bins[node.input()][row]))];
        }
        forest.leaves[at.index()]
    }

    #[test]
    fn any_number_of_rows_adds_up_as_when_walked_in_turn() {
        let random = &mut fastrand::Rng::with_seed(5);
        let mut forest = Forest { sets: (0..BINS).map(|_| random.u32(..)).collect(), ..Forest::default() };
        let bins: Vec<[u16; 400]> = (0..INPUTS).map(|_| std::array::from_fn(|_| random.u16(..BINS))).collect();
        let inputs = Rows { bins: &Vec::from_iter(bins.iter().map(|it| &it[..])), regressors: &[] };
        for depth in 0..12 {
            let root = grow(&mut forest, depth, random);
            for rows in [0..1, 3..67, 0..65, 7..135, 0..129, 100..400] {
                let mut found = vec![0.5; rows.len()];
                add_tree(&forest, root, inputs, rows.start, &mut found);
                assert_eq!(found, Vec::from_iter(rows.map(|row| 0.5 + walk(inputs, &forest, root, row))));
            }
        }
    }

    #[test]
    fn any_number_of_trees_adds_up_as_when_walked_in_turn() {
        let random = &mut fastrand::Rng::with_seed(4);
        for (trees, outputs) in [(0, 1), (1, 1), (64, 1), (65, 3), (128, 2), (129, 1), (300, 3)] {
            let sets = (0..BINS).map(|_| random.u32(..)).collect();
            let mut forest = Forest { sets, intercepts: vec![0.1; outputs], ..Forest::default() };
            for tree in 0..trees {
                let start = grow(&mut forest, 7, random);
                forest.roots.push(Root { start, output: (tree % outputs) as u32 });
            }
            let bins: Vec<[u16; 9]> = (0..INPUTS).map(|_| std::array::from_fn(|_| random.u16(..BINS))).collect();
            let inputs = Rows { bins: &Vec::from_iter(bins.iter().map(|it| &it[..])), regressors: &[] };
            let [mut found, mut expected] = [(); 2].map(|()| forest.intercepts.repeat(9));
            add_leaves(&forest, inputs, &mut found);
            for (row, margins) in expected.chunks_mut(outputs).enumerate() {
                forest.roots.iter().for_each(|it| margins[it.output as usize] += walk(inputs, &forest, it.start, row));
            }
            assert_eq!(found, expected, "{trees} trees");
        }
    }
}
