//! A search tree of bin edges for AVX2, in which one comparison chooses among eight children.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice};

use super::bin::Key;
use crate::data::Edges;

/// Enough for any number of bins.
const MOST_LEVELS: usize = 6;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node<K>([K; 8]);

pub(super) struct OctalTree<K> {
    /// Level after level, from the edges up. A node has the last key of each child, and a level ends with `K::MAX`.
    nodes: Vec<Node<K>>,
    starts: [usize; MOST_LEVELS],
    root_level: usize,
}

impl<K: Key> OctalTree<K> {
    pub fn new(edges: &Edges) -> Self {
        let mut count = (edges.keys.len() + 1).div_ceil(8);
        let mut tree =
            Self { nodes: Vec::with_capacity(count + count / 7 + MOST_LEVELS), starts: [0; _], root_level: 0 };
        tree.nodes.resize(count, Node([K::MAX; 8]));
        let (eights, rest) = edges.keys.as_chunks::<8>();
        tree.nodes.iter_mut().zip(eights).for_each(|(node, edges)| node.0 = edges.map(K::of));
        tree.nodes[eights.len()].0.iter_mut().zip(rest).for_each(|(key, &edge)| *key = K::of(edge));
        while count > 1 {
            let start = tree.nodes.len();
            tree.nodes.resize(start + count.div_ceil(8), Node([K::MAX; 8]));
            let (children, parents) = tree.nodes[start - count..].split_at_mut(count);
            children.iter().enumerate().for_each(|(index, child)| parents[index / 8].0[index % 8] = child.0[7]);
            (count, tree.root_level) = (count.div_ceil(8), tree.root_level + 1);
            tree.starts[tree.root_level] = start;
        }
        tree
    }

    /// Turns each position from 0 into the number of edges below its key.
    #[target_feature(enable = "avx2,popcnt")]
    #[inline]
    pub fn search(&self, keys: &[K], positions: &mut [K]) {
        // All keys meet the same root, so here a vector holds several of them.
        for &edge in self.nodes[self.starts[self.root_level]].0.iter().take_while(|&&edge| edge != K::MAX) {
            for (position, &key) in positions.iter_mut().zip(keys) {
                *position = K::of((*position).into() + i64::from(key > edge));
            }
        }
        for &start in self.starts[..self.root_level].iter().rev() {
            let level = &self.nodes[start..];
            for (position, &key) in positions.iter_mut().zip(keys) {
                let at: i64 = (*position).into();
                *position = K::of(8 * at + i64::from(count_below(&level[at as u32 as usize].0, key)));
            }
        }
    }
}

#[target_feature(enable = "avx2,popcnt")]
#[inline]
fn count_below<K: Key>(node: &[K; 8], key: K) -> u32 {
    let (vectors, key) = (cast_slice::<K, u8>(node).as_chunks::<32>().0, key.into());
    let is_below = match *vectors {
        [low, high] => {
            let key = _mm256_set1_epi64x(key);
            _mm256_blend_epi32::<0xAA>(_mm256_cmpgt_epi64(key, cast(low)), _mm256_cmpgt_epi64(key, cast(high)))
        }
        _ => _mm256_cmpgt_epi32(_mm256_set1_epi32(key as i32), cast(vectors[0])),
    };
    _mm256_movemask_ps(cast(is_below)).count_ones()
}
