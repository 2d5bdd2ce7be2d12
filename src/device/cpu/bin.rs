//! Values to bins.
//!
//! A binary search of one value waits on each load before the next. So a block of values goes down the search tree
//! together, one level at a time, and AVX-512 looks the upper levels up in registers. AVX2 has `OctalTree`.

use smallvec::SmallVec;

use super::Isa;
#[cfg(target_arch = "x86_64")]
use super::{isa::Level, octal_tree, x86};
use crate::data::{Binner, Column, Edges, Features, Keyed, Values};
use crate::error::Result;

const BLOCK: usize = 256;

/// A feature that is binned already keeps its bins, so `binner` must be that of its survey.
pub(crate) fn bin_feature(
    isa: Isa,
    features: &Features,
    feature: usize,
    binner: &Binner,
    bins: &mut [u16],
) -> Result<()> {
    match features.binned(feature) {
        Some((bytes, _)) => bins.iter_mut().zip(bytes).for_each(|(bin, &byte)| *bin = byte.into()),
        None => bin_column(isa, &features.get(feature)?, binner, bins),
    }
    Ok(())
}

pub(super) fn bin_column(isa: Isa, column: &Column, binner: &Binner, bins: &mut [u16]) {
    match &column.values {
        Values::F32(values) => bin_values::<i32, _>(isa, values, binner.edges(), bins),
        Values::I32(values) => bin_values::<i32, _>(isa, values, binner.edges(), bins),
        Values::F64(values) => bin_values::<i64, _>(isa, values, binner.edges(), bins),
        Values::I64(values) => bin_values::<i64, _>(isa, values, binner.edges(), bins),
        Values::Coded(codes, dictionary) => {
            let table = binner.table(dictionary);
            bins.iter_mut().zip(codes).for_each(|(bin, &code)| *bin = table[code as usize]);
        }
    }
    if let Some(nulls) = &column.nulls {
        for (bins, valid) in bins.chunks_mut(64).zip(nulls.inner().bit_chunks().iter_padded()) {
            bins.iter_mut().enumerate().for_each(|(row, bin)| *bin *= (valid >> row & 1) as u16);
        }
    }
}

fn bin_plainly<T: Keyed>(value: T, edges: &Edges) -> u16 {
    if value.is_nan() { 0 } else { edges.first_bin + edges.keys.partition_point(|&edge| edge < value.key()) as u16 }
}

fn bin_values<K: Key, T: Keyed>(isa: Isa, values: &[T], edges: &Edges, bins: &mut [u16]) {
    if values.len() < BLOCK / 2 {
        return bins.iter_mut().zip(values).for_each(|(bin, &value)| *bin = bin_plainly(value, edges));
    }
    #[cfg(target_arch = "x86_64")]
    if isa.level() == Level::Avx2 {
        let tree = octal_tree::OctalTree::<K>::new(edges);
        return bin_blocks(
            isa,
            (values, edges.first_bin),
            bins,
            #[inline(always)]
            |keys, length, positions| {
                let keys = &keys.as_chunks().0[..length.div_ceil(octal_tree::STEP)];
                // SAFETY: the `Isa` proves that the CPU has AVX2.
                unsafe { tree.search(keys, positions.as_chunks_mut().0) }
            },
        );
    }
    let depth = (edges.keys.len() + 1).next_power_of_two().ilog2();
    // Level `l` starts at `2^l`. A short one is padded by whatever follows it.
    let mut tree = SmallVec::<[K; 512]>::new();
    tree.resize((1 << depth) + K::vector_width(isa), K::MAX);
    lay_out_heap(&edges.keys, K::of, &mut tree[..1 << depth]);
    bin_blocks(
        isa,
        (values, edges.first_bin),
        bins,
        #[inline(always)]
        |keys, _, positions| {
            for start in (0..depth).map(|level| 1 << level) {
                K::descend(isa, &tree[start..][..K::vector_width(isa).max(start)], keys, positions);
            }
        },
    );
}

/// Makes a binary search tree of sorted edges, with its root at place 1. The length of `heap` is a power of two.
pub(super) fn lay_out_heap<E: Copy, K>(edges: &[E], key: impl Fn(E) -> K, heap: &mut [K]) {
    // The last level has every other edge, and the one above it every other of the rest.
    let (mut start, mut step) = (heap.len() / 2, 2);
    while start > 0 {
        let level = heap[start..].iter_mut().zip(edges.get(step / 2 - 1..).unwrap_or_default().iter().step_by(step));
        level.for_each(|(node, &edge)| *node = key(edge));
        (start, step) = (start / 2, 2 * step);
    }
}

/// For at least so many keys, `search` turns a position of 0 into the number of edges below the key.
#[inline(always)]
fn bin_blocks<K: Key, T: Keyed>(
    isa: Isa,
    (values, first_bin): (&[T], u16),
    bins: &mut [u16],
    search: impl Fn(&[K; BLOCK], usize, &mut [K; BLOCK]),
) {
    isa.run(
        #[inline(always)]
        move || {
            let mut keys = [K::of(0); BLOCK];
            for (values, bins) in values.chunks(BLOCK).zip(bins.chunks_mut(BLOCK)) {
                keys.iter_mut().zip(values).for_each(|(key, value)| *key = K::of(value.key()));
                let mut positions = [K::of(0); BLOCK];
                search(&keys, values.len(), &mut positions);
                // With a branch here, the loop would not vectorise.
                for ((bin, &position), value) in bins.iter_mut().zip(&positions).zip(values) {
                    *bin = (first_bin + position.into() as u16) * u16::from(!value.is_nan());
                }
            }
        },
    );
}

pub(super) trait Key: bytemuck::Pod + Ord + Into<i64> {
    const MAX: Self;

    fn of(key: i64) -> Self;

    /// The length that `descend` needs a level to be padded to.
    fn vector_width(isa: Isa) -> usize {
        match isa.level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => 128 / size_of::<Self>(),
            _ => 8,
        }
    }

    /// Moves each position to its left or right child in the search tree.
    fn descend(isa: Isa, level: &[Self], keys: &[Self; BLOCK], positions: &mut [Self; BLOCK]);
}

#[inline(always)]
fn descend_portably<K: Key>(level: &[K], keys: &[K; BLOCK], positions: &mut [K; BLOCK]) {
    for (position, &key) in positions.iter_mut().zip(keys) {
        let at: i64 = (*position).into();
        *position = K::of(2 * at + i64::from(key > level[at as usize]));
    }
}

impl Key for i32 {
    const MAX: Self = Self::MAX;

    #[inline(always)]
    fn of(key: i64) -> Self {
        key as Self
    }

    #[inline(always)]
    fn descend(isa: Isa, level: &[Self], keys: &[Self; BLOCK], positions: &mut [Self; BLOCK]) {
        match isa.level() {
            // SAFETY: the `Isa` proves that the CPU has AVX-512.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if level.len() <= 256 => unsafe { x86::descend_i32_avx512(level, keys, positions) },
            _ => descend_portably(level, keys, positions),
        }
    }
}

impl Key for i64 {
    const MAX: Self = Self::MAX;

    #[inline(always)]
    fn of(key: i64) -> Self {
        key
    }

    #[inline(always)]
    fn descend(isa: Isa, level: &[Self], keys: &[Self; BLOCK], positions: &mut [Self; BLOCK]) {
        match isa.level() {
            // SAFETY: the `Isa` proves that the CPU has AVX-512.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if level.len() <= 128 => unsafe { x86::descend_i64_avx512(level, keys, positions) },
            _ => descend_portably(level, keys, positions),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<K: Key, T: Keyed + std::fmt::Debug>(values: &[T], random: &mut fastrand::Rng) {
        for edge_count in
            [0, 1, 2, 7, 8, 31, 32, 63, 64, 100, 254, 255, 256, 511, 512, 700, 2_047, 2_048, 5_000, 65_000]
        {
            let mut keys: Vec<_> = (0..edge_count).map(|_| random.choice(values).unwrap().key()).collect();
            keys.sort_unstable();
            let edges = Edges { keys, first_bin: 3 };
            let expected: Vec<_> = values.iter().map(|&value| bin_plainly(value, &edges)).collect();
            for isa in Isa::available() {
                let mut bins = vec![0; values.len()];
                bin_values::<K, T>(isa, values, &edges, &mut bins);
                assert_eq!(bins, expected, "{isa:?} with {edge_count} edges");
            }
        }
    }

    #[test]
    fn every_instruction_set_matches_a_plain_search() {
        let random = &mut fastrand::Rng::with_seed(9);
        let mut bits: Vec<i64> = (0..777).map(|_| random.i64(..)).collect();
        bits.extend([0, -1, i64::MIN, i64::MAX, f64::NAN.to_bits() as i64, f64::INFINITY.to_bits() as i64]);
        check::<i64, i64>(&bits, random);
        check::<i64, f64>(bytemuck::cast_slice(&bits), random);
        check::<i32, i32>(bytemuck::cast_slice(&bits), random);
        check::<i32, f32>(bytemuck::cast_slice(&bits), random);
    }
}
