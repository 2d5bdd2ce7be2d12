//! Scoring a few rows, each of which goes down many trees a level at a time, so that no load waits for the one before.

use std::hint::select_unpredictable;

use super::Rows;
use crate::model::{Child, Forest, Root};

/// Trees that share a word of flags.
const GROUP: usize = u64::BITS as usize;
/// One group's last few trees overlap with the other's.
const GROUPS: usize = 2;

/// Adds to row-major margins.
pub(super) fn add_leaves(forest: &Forest, inputs: Rows, margins: &mut [f64]) {
    let mut bins = Vec::with_capacity(inputs.bins.len());
    for (row, margins) in margins.chunks_mut(forest.intercepts.len()).enumerate() {
        bins.clear();
        bins.extend(inputs.bins.iter().map(|column| column[row]));
        for roots in forest.roots.chunks(GROUPS * GROUP) {
            let leaves = find_leaves(forest, roots, &bins);
            let values =
                leaves.as_flattened()[..roots.len()].iter().map(|it| inputs.leaf_value(forest, it.index(), row));
            match margins {
                [only] => *only = values.fold(*only, |sum, value| sum + value),
                _ => roots.iter().zip(values).for_each(|(root, value)| margins[root.output as usize] += value),
            }
        }
    }
}

/// Unfinished trees are flagged, not listed. The address of a store into a list would depend on every step before it,
/// and later loads can be held back until it is known.
fn find_leaves(forest: &Forest, roots: &[Root], bins: &[u16]) -> [[Child; GROUP]; GROUPS] {
    let (mut places, mut unfinished) = ([[Child::leaf(0); GROUP]; GROUPS], [0_u64; GROUPS]);
    for ((roots, places), unfinished) in roots.chunks(GROUP).zip(&mut places).zip(&mut unfinished) {
        for (tree, (root, place)) in roots.iter().zip(places).enumerate() {
            *place = root.start;
            *unfinished |= u64::from(!root.start.is_leaf()) << tree;
        }
    }
    while unfinished != [0; GROUPS] {
        for (places, unfinished) in places.iter_mut().zip(&mut unfinished) {
            let mut waiting = std::mem::take(unfinished);
            while waiting != 0 {
                let (place, others) = (&mut places[waiting.trailing_zeros() as usize], waiting & (waiting - 1));
                let node = &forest.nodes[place.index()];
                let [left, right] = node.children;
                *place = select_unpredictable(forest.goes_left(node, bins[node.input()]), left, right);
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
    use crate::model::Node;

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
                forest.roots.iter().for_each(|it| margins[it.output as usize] += inputs.walk(&forest, it.start, row));
            }
            assert_eq!(found, expected, "{trees} trees");
        }
    }
}
