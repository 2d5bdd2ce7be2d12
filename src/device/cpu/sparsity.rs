//! Which features are sparse: those that a row lists only when it has another bin than the usual one.
//!
//! All goes by a sample, and a wrong guess costs only time.

use super::columns::Bins;
use crate::data::Layout;

/// What finding a row's list costs, and each entry of it, in adds of a dense feature.
const LIST_COST: f64 = 24.0;
const ENTRY_COST: f64 = 1.5;

struct Candidate {
    usual: u8,
    /// The adds that a row saves if this feature is listed.
    saving: f64,
}

impl Candidate {
    /// `None` unless three rows in four have the same bin.
    fn of(column: &Bins, bins: u32) -> Option<Self> {
        let Bins::Bytes(column) = column else { return None };
        let sample = column.iter().step_by(column.len().div_ceil(1_000));
        let mut counts = [0; 256];
        sample.clone().for_each(|&bin| counts[usize::from(bin)] += 1);
        let usual = (0..=u8::MAX).find(|&bin| 4 * counts[usize::from(bin)] >= 3 * sample.len())?;
        let unusual = 1.0 - counts[usize::from(usual)] as f64 / sample.len() as f64;
        // Its share of a bundle's add counts twice, since small nodes do without bundles.
        let sharers = 256_u32.ilog((bins - u32::from(counts[0] == 0)).max(2));
        Some(Self { usual, saving: (2.0 / f64::from(sharers)).min(1.0) - ENTRY_COST * unusual })
    }
}

/// Each sparse feature's usual bin. There are none unless they are half of all, and repay the lists.
pub(super) fn usual_bins(layout: &Layout, columns: &[Bins]) -> Vec<Option<u8>> {
    let features = columns.iter().zip(&layout.features);
    let candidates = Vec::from_iter(features.map(|(column, feature)| Candidate::of(column, feature.bins)));
    let saving: f64 = candidates.iter().flatten().map(|candidate| candidate.saving).sum();
    let pays = saving > LIST_COST && candidates.iter().flatten().count() >= columns.len() / 2;
    candidates.into_iter().map(|candidate| candidate.filter(|_| pays).map(|candidate| candidate.usual)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Cuts, Survey};

    #[test]
    fn features_are_listed_only_where_that_saves_adds() {
        for (features, values, one_row_in, is_listed) in [
            (500, 255, 10, true),
            (500, 255, 3, false),
            (20, 255, 50, false),
            (40, 255, 50, true),
            (40, 2, 50, false),
            (500, 2, 50, true),
            (500, 2, 5, false),
        ] {
            let survey = |_| Survey { cuts: Cuts::Float(vec![0.0; values - 1]), varies: true };
            let layout = Layout::new(&Vec::from_iter((0..features).map(survey)));
            let column = |_| Bins::Bytes((0..900).map(|row| if row % one_row_in == 0 { 2 } else { 1 }).collect());
            let usual = usual_bins(&layout, &Vec::from_iter((0..features).map(column)));
            assert_eq!(usual, vec![is_listed.then_some(1); features], "{features} of {values}, one in {one_row_in}");
        }
    }
}
