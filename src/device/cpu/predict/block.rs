//! Running a program on a block of rows, with no branch that depends on a row.

use super::mask::{BLOCK, Mask, Octet, at_least, bytes, transpose};
use super::program::{ALL_ROWS, Code, Plane, Program, SET_MASKS, Step, WINDOW_MASKS};
use super::{Rows, abreast};
use crate::device::cpu::Isa;
#[cfg(target_arch = "x86_64")]
use crate::device::cpu::{isa::Level, x86};
use crate::model::Forest;

/// Trees whose values are added in one pass over the sums.
const TREES_AT_ONCE: usize = 4;

pub(super) struct Block<'a> {
    isa: Isa,
    forest: &'a Forest,
    program: &'a Program,
    /// The program's table, and then a tree's bounds.
    masks: Vec<Mask>,
}

impl<'a> Block<'a> {
    pub fn new(isa: Isa, forest: &'a Forest, program: &'a Program) -> Self {
        // Wide stores, since a query with many models makes a table for each.
        let mut masks = isa.run(
            #[inline(always)]
            || std::iter::repeat_n(Mask::NONE, program.masks + program.most_leaves + 1).collect::<Vec<_>>(),
        );
        (masks[ALL_ROWS as usize], masks[program.masks]) = (Mask::ALL, Mask::ALL);
        Self { isa, forest, program, masks }
    }

    /// Adds to the margins of up to a block of rows, of which the first is `start`.
    pub fn add_leaves(&mut self, inputs: Rows, start: usize, margins: &mut [f64]) {
        let (forest, program, outputs) = (self.forest, self.program, self.program.trees.len());
        let rows = start..start + margins.len() / outputs;
        let is_first = start == 0;
        if is_first {
            program.fetch_start();
        }
        self.isa.run(
            #[inline(always)]
            || fill_table(&program.planes, |input| inputs.fetching_next(input, rows.clone()), &mut self.masks),
        );
        let mut sums = [0.0; BLOCK];
        let mut codes = [[Mask::NONE; 8]; TREES_AT_ONCE];
        for (output, trees) in program.trees.iter().enumerate() {
            // Whole vectors. What the surplus rows sum is never read.
            let sums = &mut sums[..rows.len().next_multiple_of(8)];
            sums.iter_mut().zip(margins[output..].iter().step_by(outputs)).for_each(|(sum, margin)| *sum = *margin);
            for trees in trees.chunks(TREES_AT_ONCE) {
                let is_simple = |tree: &Code| tree.steps.as_ref().is_some_and(|steps| steps.len() < 256);
                if trees.len() == TREES_AT_ONCE && forest.linear.is_empty() && trees.iter().all(is_simple) {
                    for (tree, codes) in trees.iter().zip(&mut codes) {
                        if is_first {
                            program.fetch_beyond(tree);
                        }
                        self.find_leaves(tree, std::slice::from_mut(codes));
                    }
                    let values = |tree: usize| program.values[trees[tree].first_value..].first_chunk().expect("padded");
                    let values = std::array::from_fn(values);
                    match self.isa.level() {
                        // SAFETY: the `Isa` proves that the CPU has AVX-512.
                        #[cfg(target_arch = "x86_64")]
                        Level::Avx512 if trees.iter().flat_map(|it| &it.steps).all(|steps| steps.len() < 32) => unsafe {
                            x86::add_values_avx512(sums.as_chunks_mut().0, values, codes.each_ref().map(bytes));
                        },
                        _ => add_values(sums.as_chunks_mut().0, values, &codes),
                    }
                } else {
                    trees.iter().for_each(|tree| self.add_any_tree(tree, inputs, start, &mut sums[..rows.len()]));
                }
            }
            margins[output..].iter_mut().step_by(outputs).zip(sums).for_each(|(margin, sum)| *margin = *sum);
        }
    }

    fn add_any_tree(&mut self, tree: &Code, inputs: Rows, start: usize, sums: &mut [f64]) {
        let (forest, program) = (self.forest, self.program);
        if tree.steps.is_none() {
            return abreast::add_tree(forest, tree.root, inputs, start, sums);
        }
        let mut codes = [[Mask::NONE; 8]; 2];
        self.find_leaves(tree, &mut codes);
        let codes = bytes(&codes[0]).iter().zip(bytes(&codes[1]));
        let places = codes.map(|(&low, &high)| tree.first_value + usize::from(u16::from_le_bytes([low, high])));
        for ((sum, place), row) in sums.iter_mut().zip(places).zip(start..) {
            *sum += match program.leaves.get(place) {
                Some(&leaf) => inputs.leaf_value(forest, leaf as usize, row),
                None => program.values[place],
            };
        }
    }

    /// Gives the Gray code of each row's leaf, low byte first.
    fn find_leaves(&mut self, tree: &Code, codes: &mut [Octet]) {
        let steps = &self.program.steps[tree.steps.clone().unwrap_or_default()];
        let (table, bounds) = self.masks.split_at_mut(self.program.masks);
        let (table, bounds) = (&*table, &mut bounds[..steps.len() + 2]);
        self.isa.run(
            #[inline(always)]
            || {
                bounds[steps.len() + 1] = Mask::NONE;
                for &Step { high, low, missing, first, end, middle } in steps {
                    let [high, low, missing] = [high as usize, low as usize, missing as usize];
                    let right = table[high + 1] | table[high] & table[low] | table[missing];
                    let (first, end) = (bounds[usize::from(first)], bounds[usize::from(end)]);
                    bounds[usize::from(middle)] = end | right & first;
                }
                // A Gray code's bit `k` flips at each odd multiple of `2^k`.
                for (k, bit) in codes.as_flattened_mut().iter_mut().enumerate() {
                    let (mut flips, mut at) = (Mask::NONE, 1 << k);
                    while let Some(&bound) = bounds.get(at) {
                        flips = flips ^ bound;
                        at += 2 << k;
                    }
                    *bit = flips;
                }
                for codes in codes {
                    transpose(codes);
                }
            },
        );
    }
}

/// Rows beyond the bins' end get any leaf.
#[inline(always)]
fn fill_table<'a>(planes: &[Plane], bins: impl Fn(usize) -> &'a [u16], table: &mut [Mask]) {
    let mut rest = &mut table[2..];
    let mut octet = [Mask::NONE; 8];
    for plane in planes {
        let bytes: &mut [u8; BLOCK] = bytemuck::cast_mut(&mut octet);
        match plane {
            &Plane::Window { input, base } => {
                let masks = rest.split_off_mut(..WINDOW_MASKS).expect("the compiler counted the masks");
                let ([high, low], [missing]) = masks.as_chunks_mut() else { unreachable!("35 is 17 + 17 + 1") };
                let (bins, mut is_missing) = (bins(input), [0; BLOCK]);
                for ((byte, is_missing), &bin) in bytes.iter_mut().zip(&mut is_missing).zip(bins) {
                    (*byte, *is_missing) = (bin.saturating_sub(base).min(255) as u8, u8::from(bin == 0));
                }
                let mut missing_bits = [0_u8; 64];
                for (bit, is_missing) in is_missing.as_chunks::<64>().0.iter().enumerate() {
                    missing_bits.iter_mut().zip(is_missing).for_each(|(bits, is_missing)| *bits |= is_missing << bit);
                }
                *missing = bytemuck::cast(missing_bits);
                transpose(&mut octet);
                let halves = octet.as_chunks().0;
                at_least(&halves[0], low);
                at_least(&halves[1], high);
            }
            Plane::Sets { input, by_bin } => {
                bytes.iter_mut().zip(bins(*input)).for_each(|(byte, &bin)| *byte = by_bin[usize::from(bin)]);
                transpose(&mut octet);
                rest.split_off_mut(..SET_MASKS).expect("the compiler counted the masks").copy_from_slice(&octet);
            }
        }
    }
}

/// Not compiled for each instruction set, since vector gathers are slower than these plain loads.
#[inline(never)]
fn add_values(sums: &mut [[f64; 4]], values: [&[f64; 256]; TREES_AT_ONCE], codes: &[Octet; TREES_AT_ONCE]) {
    for (four, sums) in (0..BLOCK / 4).zip(sums) {
        for (values, codes) in values.iter().zip(codes) {
            // Loading several codes at once leaves the load ports to the values.
            let codes = u32::from_le_bytes(bytes(codes).as_chunks().0[four]);
            (0..4).for_each(|lane| sums[lane] += values[(codes >> (8 * lane)) as usize & 0xFF]);
        }
    }
}
