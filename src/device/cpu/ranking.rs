//! LambdaRank's derivatives, query by query. A row adds up its pairs in order of rank, as in `kernels/ranking.h`.

use std::array::from_fn;
use std::iter::zip;

use rayon::prelude::*;

use super::Isa;
use crate::data::Keyed;
use crate::device::Problem;
use crate::objective::fixed::store;
use crate::objective::ranking::{Queries, TOP, damping, pair};

const QUERIES_PER_TASK: usize = 32;
/// Pairs are worked out in whole vectors of this many, since a pair that is left over takes as long as a vector.
const LANES: usize = 8;

pub(super) fn fill(isa: Isa, problem: &Problem, queries: &Queries, scores: &[f64], derivatives: &mut [f32]) {
    let task = |first: usize| {
        let starts = &queries.starts[first..queries.starts.len().min(first + QUERIES_PER_TASK + 1)];
        let mut found = Vec::with_capacity((starts[starts.len() - 1] - starts[0]) as usize);
        let mut ranking = Ranking::default();
        for &[start, end] in starts.array_windows() {
            ranking.rank(queries, &queries.members[start as usize..end as usize], scores);
            isa.run(
                #[inline(always)]
                || ranking.add_pairs(queries.slope),
            );
            found.extend(ranking.derivatives().map(|(row, parts)| {
                let weight = problem.target.weight(row as usize);
                (row, [0, 1].map(|part| store(parts[part] * weight * problem.prescale[part])))
            }));
        }
        found
    };
    let found: Vec<_> = (0..queries.starts.len() - 1).into_par_iter().step_by(QUERIES_PER_TASK).map(task).collect();
    found.into_iter().flatten().for_each(|(row, parts)| derivatives.as_chunks_mut().0[row as usize] = parts);
}

/// One query after another. All is in order of rank.
#[derive(Default)]
struct Ranking {
    /// Each score's key, its place among the query's members to break ties, and its row.
    order: Vec<(i64, u32, u32)>,
    /// Scores, gains and discounts, each followed by `LANES` zeros.
    inputs: [Vec<f64>; 3],
    /// Gradients, hessians and pulls.
    sums: [Vec<f64>; 3],
}

impl Ranking {
    fn rank(&mut self, queries: &Queries, members: &[u32], scores: &[f64]) {
        self.order.clear();
        self.order.extend(members.iter().zip(0..).map(|(&row, tie)| (scores[row as usize].key(), tie, row)));
        // As one number, the key and the tie compare without a branch.
        self.order.sort_unstable_by_key(|&(key, tie, _)| i128::from(tie) - (i128::from(key) << 32));
        self.inputs.iter_mut().chain(&mut self.sums).for_each(Vec::clear);
        for (input, by_row) in self.inputs.iter_mut().zip([scores, &queries.gains]) {
            input.extend(self.order.iter().map(|&(.., row)| by_row[row as usize]));
        }
        self.inputs[2].extend(&queries.discounts[..members.len()]);
        self.inputs.iter_mut().chain(&mut self.sums).for_each(|values| values.resize(members.len() + LANES, 0.0));
    }

    #[inline(always)]
    fn add_pairs(&mut self, slope: f64) {
        const BLOCK: usize = 16 * LANES;
        let (length, [scores, gains, discounts]) = (self.order.len(), self.inputs.each_ref().map(Vec::as_slice));
        let scores_differ = scores[0] != scores[length - 1];
        let mut pairs = [[0.0; BLOCK]; 3];
        for high in 0..length.min(TOP) {
            let (high_score, high_gain, high_discount) = (scores[high], gains[high], discounts[high]);
            let mut own: [_; 3] = from_fn(|part| self.sums[part][high]);
            for start in (high + 1..length).step_by(BLOCK) {
                let count = BLOCK.min(length - start);
                let padded = count.next_multiple_of(LANES).min(BLOCK);
                let [scores, gains, discounts] = [scores, gains, discounts].map(|input| &input[start..][..padded]);
                let [gradients, hessians, pulls] = &mut pairs;
                let (lows, parts) = (zip(zip(scores, gains), discounts), zip(zip(gradients, hessians), pulls));
                for (((score, gain), discount), ((gradient, hessian), pull)) in zip(lows, parts) {
                    [*gradient, *hessian, *pull] =
                        pair(high_score - score, high_gain - gain, high_discount - discount, slope, scores_differ);
                }
                for (sums, pairs) in self.sums.iter_mut().zip(&pairs) {
                    sums[start..][..padded].iter_mut().zip(pairs).for_each(|(sum, part)| *sum += part);
                }
                for ((gradient, hessian), pull) in zip(zip(&pairs[0][..count], &pairs[1]), &pairs[2]) {
                    own = [own[0] - gradient, own[1] + hessian, own[2] + pull];
                }
            }
            self.sums.iter_mut().zip(own).for_each(|(sums, own)| sums[high] = own);
        }
    }

    /// Each row, with its gradient and hessian.
    fn derivatives(&self) -> impl Iterator<Item = (u32, [f64; 2])> {
        let [gradients, hessians, pulls] = &self.sums;
        let factor = damping(pulls[..self.order.len()].iter().fold(0.0, |total, pull| total + pull));
        let rows = self.order.iter().zip(gradients).zip(hessians);
        rows.map(move |((&(.., row), gradient), hessian)| (row, [gradient * factor, hessian * factor]))
    }
}

#[cfg(test)]
mod tests {
    use super::super::finder::tests::problem;
    use super::*;
    use crate::objective::Loss;

    /// Each row looks at every other, as on a GPU.
    fn plain(queries: &Queries, members: &[u32], scores: &[f64], derivatives: &mut [[f32; 2]]) {
        let mut rows = Vec::from_iter(members.iter().map(|&row| row as usize));
        rows.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let differ = scores[rows[0]] != scores[rows[rows.len() - 1]];
        let sums = Vec::from_iter((0..rows.len()).map(|own| {
            (0..rows.len()).filter(|&other| other != own && other.min(own) < TOP).fold([0.0; 3], |sums, other| {
                let (high, low) = (other.min(own), other.max(own));
                let [score, gain] = [scores, &queries.gains].map(|values| values[rows[high]] - values[rows[low]]);
                let parts = pair(score, gain, queries.discounts[high] - queries.discounts[low], queries.slope, differ);
                [sums[0] + if own == low { parts[0] } else { -parts[0] }, sums[1] + parts[1], sums[2] + parts[2]]
            })
        }));
        let factor = damping(sums.iter().map(|sums| sums[2]).sum());
        zip(rows, sums).for_each(|(row, sums)| derivatives[row] = [0, 1].map(|part| store(sums[part] * factor)));
    }

    #[test]
    fn queries_of_any_length_get_the_plain_derivatives() {
        let mut random = fastrand::Rng::with_seed(3);
        let lengths = (1..2 * QUERIES_PER_TASK).chain([128, 129, 130, 400, 2]);
        let mut ids = Vec::from_iter(zip(0.., lengths).flat_map(|(id, length)| vec![id; length]));
        random.shuffle(&mut ids);
        let identities = Vec::from_iter(ids.iter().map(|_| random.u64(..)));
        let relevances = Vec::from_iter(ids.iter().map(|_| f64::from(random.u8(..4))));
        let queries = Queries::new(&ids, &identities, &relevances, 1.5).unwrap();
        for distinct_scores in [1, 5, 1_000_000] {
            let mut score = || f64::from(random.u32(..distinct_scores)) / f64::from(distinct_scores) - 0.3;
            let scores = Vec::from_iter(ids.iter().map(|_| score()));
            let mut expected = vec![[0.0; 2]; ids.len()];
            for &[start, end] in queries.starts.array_windows() {
                plain(&queries, &queries.members[start as usize..end as usize], &scores, &mut expected);
            }
            for isa in Isa::available() {
                let mut found = vec![f32::NAN; 2 * ids.len()];
                fill(isa, &problem(ids.len(), &[], Loss::Softmax), &queries, &scores, &mut found);
                assert!(found == expected.as_flattened(), "{isa:?} with {distinct_scores} scores");
            }
        }
    }
}
