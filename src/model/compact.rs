//! Dropping from a model what none of its trees can tell apart.

use super::{Branch, Ensemble, Ranking};
use crate::data::Cuts;

impl Ensemble {
    /// Changes no prediction.
    pub fn compact(&mut self, is_many_valued: impl Fn(usize) -> bool) {
        let mut of_feature: Vec<Vec<&mut Branch>> = self.cuts.iter().map(|_| Vec::new()).collect();
        let mut of_ranking: Vec<Vec<&mut Branch>> = self.rankings.iter().map(|_| Vec::new()).collect();
        for branch in self.trees.iter_mut().flat_map(|tree| &mut tree.branches) {
            match branch.ranking {
                Some(ranking) => of_ranking[ranking as usize].push(branch),
                None => of_feature[branch.feature as usize].push(branch),
            }
        }
        let rankings = std::mem::take(&mut self.rankings).into_iter().zip(of_ranking);
        for (mut ranking, mut branches) in rankings.filter(|(_, branches)| !branches.is_empty()) {
            coarsen(&mut ranking, &mut branches);
            branches.iter_mut().for_each(|branch| branch.ranking = Some(self.rankings.len() as u32));
            self.rankings.push(ranking);
        }
        for (feature, (cuts, mut branches)) in self.cuts.iter_mut().zip(of_feature).enumerate() {
            let kept = renumber(&mut branches).into_iter().map(|bin| usize::from(bin) - 1);
            match cuts {
                Cuts::Float(thresholds) => *thresholds = kept.map(|index| thresholds[index]).collect(),
                Cuts::Exact(thresholds) => *thresholds = kept.map(|index| thresholds[index]).collect(),
                Cuts::Categories(categories) if branches.is_empty() && is_many_valued(feature) => {
                    let own = self.rankings.iter_mut().filter(|ranking| ranking.feature as usize == feature);
                    drop_unplaced(categories, own.collect());
                }
                Cuts::Categories(_) => {}
            }
        }
    }
}

/// Numbers the branches' thresholds from 1 with no gaps, and returns the old numbers.
fn renumber(branches: &mut [&mut Branch]) -> Vec<u16> {
    let mut used: Vec<_> = branches.iter().map(|branch| branch.bin).filter(|&bin| bin > 0).collect();
    used.sort_unstable();
    used.dedup();
    for branch in branches {
        branch.bin = used.partition_point(|&bin| bin <= branch.bin) as u16;
    }
    used
}

/// Merges the places that no branch separates, and makes place 0 of those that always go with missing values.
fn coarsen(ranking: &mut Ranking, branches: &mut [&mut Branch]) {
    let bins = |missing_left: bool| branches.iter().filter(move |it| it.missing_left == missing_left).map(|it| it.bin);
    let (above, up_to) = (bins(false).max().unwrap_or(0), bins(true).min().unwrap_or(u16::MAX));
    let used = renumber(branches);
    for place in ranking.places.iter_mut().filter(|place| **place != 0) {
        let is_like_missing = above < *place && *place <= up_to;
        *place = if is_like_missing { 0 } else { 1 + used.partition_point(|&bin| bin < *place) as u16 };
    }
}

fn drop_unplaced(categories: &mut Vec<String>, rankings: Vec<&mut Ranking>) {
    let is_placed: Vec<_> = (0..categories.len()).map(|it| rankings.iter().any(|own| own.places[it] != 0)).collect();
    fn keep<T>(values: &mut Vec<T>, flags: &[bool]) {
        let mut flags = flags.iter();
        values.retain(|_| flags.next() == Some(&true));
    }
    keep(categories, &is_placed);
    rankings.into_iter().for_each(|ranking| keep(&mut ranking.places, &is_placed));
}
