//! A second copy of a panel's one-byte features, in which those with few values share a byte, and so one add.
//!
//! A shared byte is a number whose digits are its members' bins. Its cells are a joint histogram, and each member's own
//! is a margin of that. Summing the margins costs the same for any number of rows, so only large nodes gain.

use std::ops::Range;

use rayon::prelude::*;

use super::columns::Bins;
use super::histogram::{ByteCells, Cell};
use super::panel::Matrix;
use crate::data::Layout;

/// Adds of a row that cost as much as taking one joint cell apart.
const ADDS_PER_CELL: usize = 4;

pub(super) struct Bundles {
    pub matrix: Matrix,
    /// For each byte, its members from the highest digit down.
    bytes: Vec<Vec<Member>>,
    least_rows: usize,
}

#[derive(Clone)]
struct Member {
    /// Among the layout's features.
    index: usize,
    offset: usize,
    /// Those that it has rows in.
    bins: Range<usize>,
}

fn cells(members: &[Member]) -> usize {
    members.iter().map(|member| member.bins.len()).product()
}

/// Puts each feature in the first byte that has room, those with most bins first. `None` unless that saves a quarter of
/// the adds, and then also the least rows that gain.
fn pack(layout: &Layout, has_missing: impl Fn(usize) -> bool) -> Option<(Vec<Vec<Member>>, usize)> {
    let features = layout.features.iter().enumerate().filter(|(_, feature)| feature.width == 1);
    let mut members: Vec<_> = features
        .map(|(index, feature)| {
            let bins = usize::from(!has_missing(index))..feature.bins as usize;
            Member { index, offset: feature.offset as usize, bins }
        })
        .collect();
    members.sort_by_key(|member| std::cmp::Reverse(member.bins.len()));
    let mut bytes: Vec<Vec<Member>> = Vec::new();
    for member in members {
        match bytes.iter_mut().find(|byte| cells(byte) * member.bins.len() <= 256) {
            Some(byte) => byte.push(member),
            None => bytes.push(vec![member]),
        }
    }
    let saved = layout.narrow_bytes - bytes.len().next_multiple_of(4);
    let least_rows = (ADDS_PER_CELL * bytes.iter().map(|byte| cells(byte)).sum::<usize>()).checked_div(saved)?;
    (4 * saved >= layout.narrow_bytes).then_some((bytes, least_rows))
}

impl Bundles {
    /// `columns` has one for each of the layout's features.
    pub fn new(layout: &Layout, columns: &[&Bins], rows: usize) -> Option<Self> {
        let bins_of = |index: usize| columns[index].bytes();
        // Looking for missing values takes a pass, which most tables can be spared.
        pack(layout, |_| false)?;
        let (bytes, least_rows) = pack(layout, |index| bins_of(index).contains(&0)).filter(|it| it.1 <= rows)?;
        let features = bytes.len().next_multiple_of(4);
        let stride = features.next_power_of_two();
        let mut matrix = Matrix::new(rows, stride, features, bytes.iter().map(|byte| cells(byte)).sum());
        matrix.blocks().for_each(|(first, block)| {
            for (offset, members) in bytes.iter().enumerate() {
                for Member { index, bins, .. } in members {
                    for (row, &bin) in block.chunks_exact_mut(stride).zip(&bins_of(*index)[first..]) {
                        row[offset] = (usize::from(row[offset]) * bins.len() + usize::from(bin) - bins.start) as u8;
                    }
                }
            }
        });
        Some(Self { matrix, bytes, least_rows })
    }

    /// About the most that a row's bundles take, in all of a table's panels.
    pub fn row_bytes(layout: &Layout) -> usize {
        let may_share = layout.features.iter().filter(|feature| feature.bins <= 129).count();
        if 4 * may_share >= layout.features.len().min(32) { layout.row_bytes } else { 0 }
    }

    pub fn suit(&self, rows: usize) -> bool {
        rows >= self.least_rows
    }

    /// Empties `joint`, which has the cells of these bytes, into those of the features.
    #[inline(always)]
    pub fn take_apart<C: Cell>(&self, joint: &mut [ByteCells<C>], of_features: &mut [ByteCells<C>]) {
        for (members, joint) in self.bytes.iter().zip(&mut *joint) {
            let mut joint = &mut joint[..cells(members)];
            for Member { offset, bins, .. } in members {
                let (lower_digits, others) = joint.split_at_mut(joint.len() / bins.len());
                let own = &mut of_features[*offset][bins.clone()];
                own[0] = lower_digits.iter().fold(C::default(), |sum, &cell| sum.plus(cell));
                for (own, slice) in own[1..].iter_mut().zip(others.chunks_exact_mut(lower_digits.len())) {
                    let mut sum = C::default();
                    for (lower, cell) in lower_digits.iter_mut().zip(slice) {
                        let cell = std::mem::take(cell);
                        (*lower, sum) = (lower.plus(cell), sum.plus(cell));
                    }
                    *own = sum;
                }
                joint = lower_digits;
            }
        }
        // What is left is each byte's total, and what the padding added.
        joint.iter_mut().for_each(|cells| cells[0] = C::default());
    }
}
