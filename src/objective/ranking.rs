//! LambdaRank as LightGBM has it: each pair of a query's rows pulls on both, by what swapping them would do to NDCG.
//! `kernels/ranking.h` has the twins of these formulas.

use rayon::prelude::*;

use super::math::{ln, power_of_two, sigmoid};
use crate::error::{Result, input_err};

/// A pair counts only if one of its rows is ranked this high.
pub(crate) const TOP: usize = 30;
pub(super) const MAX_RELEVANCE: f64 = 30.0;
/// A device ranks a query's rows in quadratic time.
const MAX_QUERY_ROWS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Queries {
    /// Row numbers, query after query. Within one they are in order of identity, which breaks ties in score.
    pub members: Vec<u32>,
    /// Where each query starts in `members`, and where the last one ends.
    pub starts: Vec<u32>,
    /// By row: its gain, as a share of the best discounted gain of its query.
    pub gains: Vec<f64>,
    /// By rank.
    pub discounts: Vec<f64>,
    pub slope: f64,
}

pub(super) fn gain(relevance: f64) -> f64 {
    power_of_two(relevance as i32) - 1.0
}

pub(super) fn discount(rank: usize) -> f64 {
    std::f64::consts::LN_2 / ln(rank as f64 + 2.0)
}

/// The discounted gain of the best order of `gains`, down to the last of `discounts`.
pub(super) fn ideal(mut gains: Vec<f64>, discounts: &[f64]) -> f64 {
    gains.sort_unstable_by(|a, b| b.total_cmp(a));
    gains.iter().zip(discounts).map(|(gain, discount)| gain * discount).sum()
}

impl Queries {
    pub fn new(queries: &[u64], identities: &[u64], relevances: &[f64], slope: f64) -> Result<Self> {
        let mut members: Vec<_> = (0..queries.len() as u32).collect();
        members.par_sort_unstable_by_key(|&row| (queries[row as usize], identities[row as usize]));
        let groups = || members.chunk_by(|&a, &b| queries[a as usize] == queries[b as usize]);
        let longest = groups().map(<[u32]>::len).max().unwrap_or(0);
        if longest > MAX_QUERY_ROWS {
            return input_err!(
                "a query has {longest} rows, and 'lambdarank' takes at most {MAX_QUERY_ROWS}. Check 'query_id', or \
                 sample each query's rows"
            );
        }
        let discounts: Vec<_> = (0..longest.max(TOP)).map(discount).collect();
        let mut gains: Vec<_> = relevances.iter().map(|&relevance| gain(relevance)).collect();
        let mut starts = vec![0];
        for rows in groups() {
            let best = ideal(rows.iter().map(|&row| gains[row as usize]).collect(), &discounts[..TOP]);
            rows.iter().for_each(|&row| gains[row as usize] /= best.max(1.0));
            starts.push(starts[starts.len() - 1] + rows.len() as u32);
        }
        Ok(Self { members, starts, gains, discounts, slope })
    }

    /// The queries of some rows, which ascend and keep each query whole.
    pub fn part(&self, rows: &[u32]) -> Self {
        let (mut members, mut starts) = (Vec::new(), vec![0]);
        for bounds in self.starts.windows(2) {
            let query = &self.members[bounds[0] as usize..bounds[1] as usize];
            members.extend(query.iter().map_while(|row| rows.binary_search(row).ok()).map(|row| row as u32));
            starts.push(members.len() as u32);
        }
        starts.dedup();
        let gains = rows.iter().map(|&row| self.gains[row as usize]).collect();
        Self { members, starts, gains, discounts: self.discounts.clone(), slope: self.slope }
    }
}

/// What a pair adds to the gradient of its lower-ranked row, to both hessians, and to both rows' pull.
/// Each lead is the higher-ranked row's value less the other's.
#[inline(always)]
pub(crate) fn pair(score_lead: f64, gain_lead: f64, discount_lead: f64, slope: f64, scores_differ: bool) -> [f64; 3] {
    let sign = if gain_lead > 0.0 { 1.0 } else { -1.0 };
    let distance = if scores_differ { 0.01 + score_lead } else { 1.0 };
    let miss = sigmoid(-slope * sign * score_lead);
    let pull = sign * gain_lead * discount_lead / distance * slope * miss;
    [sign * pull, pull * slope * (1.0 - miss), pull]
}

/// The factor that keeps a query with many pairs from drowning the others.
pub(crate) fn damping(total_pull: f64) -> f64 {
    if total_pull > 1e-9 {
        ln(1.0 + total_pull) / total_pull * std::f64::consts::LOG2_E
    } else {
        std::f64::consts::LOG2_E
    }
}
