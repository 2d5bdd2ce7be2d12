//! A search tree of bin edges for AVX2, in which one comparison chooses among eight children.
//!
//! All keys meet the same root, so there a vector holds several keys instead. For short keys that is cheap enough to
//! give the root 32 children, and so 255 edges only one level below it.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice};
use smallvec::SmallVec;

use super::bin::{Key, lay_out_heap};
use crate::data::Edges;

/// Enough for any number of bins.
const MOST_LEVELS: usize = 6;
const WIDE_ROOT: usize = 32;
/// Enough for 255 edges. A tree is built for each column of each batch, and aligned memory is slow to allocate.
const INLINE_NODES: usize = 64;
/// The keys that are searched for at once.
pub(super) const STEP: usize = 32;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node<K>([K; 8]);

pub(super) struct OctalTree<K> {
    /// Level after level, from the edges up. A node has the last key of each child, and a level ends with `K::MAX`.
    nodes: SmallVec<[Node<K>; INLINE_NODES]>,
    starts: [usize; MOST_LEVELS],
    root_level: usize,
    /// For short keys, the root's level.
    heap: [K; WIDE_ROOT],
}

impl<K: Key> OctalTree<K> {
    const IS_SHORT: bool = size_of::<K>() == 4;

    pub fn new(edges: &Edges) -> Self {
        let mut count = (edges.keys.len() + 1).div_ceil(8);
        let nodes = SmallVec::with_capacity(count + count / 7 + MOST_LEVELS);
        let mut tree = Self { nodes, starts: [0; _], root_level: 0, heap: [K::MAX; _] };
        tree.nodes.resize(count, Node([K::MAX; 8]));
        let (eights, rest) = edges.keys.as_chunks::<8>();
        tree.nodes.iter_mut().zip(eights).for_each(|(node, edges)| node.0 = edges.map(K::of));
        tree.nodes[eights.len()].0.iter_mut().zip(rest).for_each(|(key, &edge)| *key = K::of(edge));
        while 8 * count > if Self::IS_SHORT { WIDE_ROOT } else { 8 } {
            let start = tree.nodes.len();
            tree.nodes.resize(start + count.div_ceil(8), Node([K::MAX; 8]));
            let (children, parents) = tree.nodes[start - count..].split_at_mut(count);
            children.iter().enumerate().for_each(|(index, child)| parents[index / 8].0[index % 8] = child.0[7]);
            (count, tree.root_level) = (count.div_ceil(8), tree.root_level + 1);
            tree.starts[tree.root_level] = start;
        }
        if Self::IS_SHORT {
            let mut root = [[K::MAX; 8]; WIDE_ROOT / 8];
            root.iter_mut().zip(&tree.nodes[tree.starts[tree.root_level]..]).for_each(|(keys, node)| *keys = node.0);
            lay_out_heap(root.as_flattened(), |key| key, &mut tree.heap);
        }
        tree
    }

    /// Turns each position from 0 into the number of edges below its key.
    #[target_feature(enable = "avx2")]
    #[inline]
    pub fn search(&self, keys: &[[K; STEP]], positions: &mut [[K; STEP]]) {
        if Self::IS_SHORT {
            let heap = cast_slice::<K, [i32; 8]>(&self.heap).as_chunks().0[0];
            for (positions, keys) in positions.iter_mut().zip(keys) {
                let found = descend(heap, cast_slice::<K, [i32; 8]>(keys).as_chunks().0[0]);
                positions.copy_from_slice(cast_slice(&found));
            }
        } else {
            for &edge in self.nodes[self.starts[self.root_level]].0.iter().take_while(|&&edge| edge != K::MAX) {
                for (position, &key) in positions.as_flattened_mut().iter_mut().zip(keys.as_flattened()) {
                    *position = K::of((*position).into() + i64::from(key > edge));
                }
            }
        }
        for &start in self.starts[..self.root_level].iter().rev() {
            let level = &self.nodes[start..];
            for (positions, keys) in positions.iter_mut().zip(keys) {
                let mut counts = [0; STEP];
                for (eight, counts) in counts.as_chunks_mut().0.iter_mut().enumerate() {
                    let mut are_below = [_mm256_setzero_si256(); 8];
                    for (are_below, row) in are_below.iter_mut().zip(8 * eight..) {
                        *are_below = compare(&level[positions[row].into() as u32 as usize].0, keys[row]);
                    }
                    *counts = count_lanes(are_below);
                }
                // Hidden, or the compiler would build these vectors lane by lane from the indices above.
                for (position, count) in std::hint::black_box(positions).iter_mut().zip(counts) {
                    *position = K::of(8 * (*position).into() + i64::from(count));
                }
            }
        }
    }
}

/// How many of the heap's edges are below each key. A level waits for the last, so several vectors go down together.
#[target_feature(enable = "avx2")]
#[inline]
fn descend(heap: [[i32; 8]; 4], keys: [[i32; 8]; STEP / 8]) -> [[i32; 8]; STEP / 8] {
    let look_up = |part: usize, at| _mm256_permutevar8x32_epi32(cast(heap[part]), at);
    let child = |at, keys, edges| _mm256_sub_epi32(_mm256_add_epi32(at, at), _mm256_cmpgt_epi32(cast(keys), edges));
    let (mut places, mut found) = ([_mm256_set1_epi32(1); STEP / 8], keys);
    for part in [0, 0, 0, 1] {
        for (at, keys) in places.iter_mut().zip(keys) {
            *at = child(*at, keys, look_up(part, *at));
        }
    }
    for (keys, at) in found.iter_mut().zip(places) {
        let last = _mm256_blendv_ps(cast(look_up(2, at)), cast(look_up(3, at)), cast(_mm256_slli_epi32::<28>(at)));
        *keys = cast(_mm256_sub_epi32(child(at, *keys, cast(last)), _mm256_set1_epi32(WIDE_ROOT as i32)));
    }
    found
}

/// A lane of ones for each of the node's keys that is below this one, in any order.
#[target_feature(enable = "avx2")]
#[inline]
fn compare<K: Key>(node: &[K; 8], key: K) -> __m256i {
    let (vectors, key) = (cast_slice::<K, u8>(node).as_chunks::<32>().0, key.into());
    match *vectors {
        [low, high] => {
            let key = _mm256_set1_epi64x(key);
            _mm256_blend_epi32::<0xAA>(_mm256_cmpgt_epi64(key, cast(low)), _mm256_cmpgt_epi64(key, cast(high)))
        }
        _ => _mm256_cmpgt_epi32(_mm256_set1_epi32(key as i32), cast(vectors[0])),
    }
}

/// Each vector's lanes of ones.
#[target_feature(enable = "avx2")]
#[inline]
fn count_lanes([a, b, c, d, e, f, g, h]: [__m256i; 8]) -> [i32; 8] {
    // Each half of a result has four bytes of each vector.
    let to_bytes = |a, b, c, d| _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
    let (first, second) = (to_bytes(a, b, c, d), to_bytes(e, f, g, h));
    let bytes =
        _mm256_add_epi8(_mm256_blend_epi32::<0xF0>(first, second), _mm256_permute2x128_si256::<0x21>(first, second));
    cast(_mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes), _mm256_set1_epi16(-1)))
}
