//! LambdaRank's derivatives, query by query. A row adds up its pairs in order of rank, as in `kernels/ranking.h`.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::Isa;
use crate::data::Keyed;
use crate::device::Problem;
use crate::objective::fixed::store;
use crate::objective::ranking::{Queries, TOP, damping, pair};

const QUERIES_PER_TASK: usize = 32;

pub(super) fn fill(isa: Isa, problem: &Problem, queries: &Queries, scores: &[f64], derivatives: &mut [f32]) {
    let of_query = |bounds: &[u32]| {
        let members = &queries.members[bounds[0] as usize..bounds[1] as usize];
        isa.run(
            #[inline(always)]
            || pulls(queries, members, scores),
        )
    };
    let found: Vec<_> = queries.starts.par_windows(2).with_min_len(QUERIES_PER_TASK).map(of_query).collect();
    for (row, pulls) in found.into_iter().flatten() {
        let weight = problem.target.weight(row);
        derivatives.as_chunks_mut().0[row] = [0, 1].map(|part| store(pulls[part] * weight * problem.prescale[part]));
    }
}

/// Each row of one query, with its gradient and hessian.
#[inline(always)]
fn pulls(queries: &Queries, members: &[u32], scores: &[f64]) -> Vec<(usize, [f64; 2])> {
    let mut ranked: Vec<_> = members.iter().map(|&row| row as usize).collect();
    ranked.sort_by_key(|&row| Reverse(scores[row].key()));
    let length = ranked.len();
    let by_rank = |values: &[f64]| -> Vec<f64> { ranked.iter().map(|&row| values[row]).collect() };
    let (scores, gains, discounts) = (by_rank(scores), by_rank(&queries.gains), &queries.discounts[..length]);
    let scores_differ = scores[0] != scores[length - 1];
    let (mut sums, mut pairs) = (vec![[0.0; 3]; length], vec![[0.0; 3]; length]);
    for high in 0..length.min(TOP) {
        let lows = scores[high + 1..].iter().zip(&gains[high + 1..]).zip(&discounts[high + 1..]);
        for (found, ((score, gain), discount)) in pairs.iter_mut().zip(lows) {
            *found = pair(
                scores[high] - score,
                gains[high] - gain,
                discounts[high] - discount,
                queries.slope,
                scores_differ,
            );
        }
        let mut own = sums[high];
        for (low, [gradient, hessian, pull]) in sums[high + 1..].iter_mut().zip(&pairs) {
            *low = [low[0] + gradient, low[1] + hessian, low[2] + pull];
            own = [own[0] - gradient, own[1] + hessian, own[2] + pull];
        }
        sums[high] = own;
    }
    let factor = damping(sums.iter().fold(0.0, |total, [_, _, pull]| total + pull));
    ranked
        .into_iter()
        .zip(sums)
        .map(|(row, [gradient, hessian, _])| (row, [gradient * factor, hessian * factor]))
        .collect()
}
