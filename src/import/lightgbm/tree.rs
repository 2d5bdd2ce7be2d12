//! One of LightGBM's trees.

use super::damaged;
use super::section::Section;
use crate::data::NEARLY_ZERO;
use crate::error::Result;
use crate::import::draft::{DraftTree, Split, Test};
use crate::model::{Child, Formula, Leaf, Term};

/// The bits of `decision_type`. The two above these say what is missing.
const CATEGORICAL: u8 = 1;
const DEFAULT_LEFT: u8 = 2;
const NOTHING_IS_MISSING: u8 = 0;
const ZERO_IS_MISSING: u8 = 1;

pub(super) fn read(section: &Section, output: u32) -> Result<DraftTree> {
    let count = section.one::<std::num::NonZeroU32>("num_leaves")?.get() as usize;
    let values = section.list("leaf_value", count)?;
    let (rows, hessians) = (section.list_or_zeros("leaf_count", count)?, section.list_or_zeros("leaf_weight", count)?);
    let leaves = (0..count).map(|at| Leaf { value: values[at], rows: rows[at], hessian: hessians[at] }).collect();
    let is_linear = section.has("is_linear") && section.one::<u8>("is_linear")? != 0;
    let formulas = if is_linear { formulas(section, count)? } else { Vec::new() };
    Ok(DraftTree { output, splits: splits(section, count - 1)?, leaves, formulas })
}

fn splits(section: &Section, count: usize) -> Result<Vec<Split>> {
    let (features, gains) = (section.list("split_feature", count)?, section.list_or_zeros("split_gain", count)?);
    let (thresholds, decisions) =
        (section.list::<f64>("threshold", count)?, section.list::<u8>("decision_type", count)?);
    let (lefts, rights) = (section.list("left_child", count)?, section.list("right_child", count)?);
    let child = |link: i32| if link < 0 { Child::leaf(!link as usize) } else { Child::branch(link as usize) };
    let mut sets = sets(section)?;
    let split = |at: usize| {
        let (threshold, missing) = (thresholds[at], decisions[at] >> 2 & 3);
        let (test, missing_left) = if decisions[at] & CATEGORICAL != 0 {
            // Each set has one owner, or a small file could stand for a huge model.
            let set = sets.get_mut(threshold as usize).and_then(Option::take);
            (Test::Among(set.ok_or_else(|| damaged(format!("{} lacks a set of categories", section.title())))?), false)
        } else {
            let test =
                Test::AtMost { threshold: clear_of_zero(threshold), zero_is_missing: missing == ZERO_IS_MISSING };
            // Where nothing is missing, NaN is read as zero.
            (test, if missing == NOTHING_IS_MISSING { 0.0 <= threshold } else { decisions[at] & DEFAULT_LEFT != 0 })
        };
        Ok(Split {
            feature: features[at],
            test,
            missing_left,
            children: [lefts[at], rights[at]].map(child),
            gain: gains[at],
        })
    };
    (0..count).map(split).collect()
}

/// Tiny values are read as zero, so a threshold among them moves to where it sends them all the way that zero goes.
fn clear_of_zero(threshold: f64) -> f64 {
    match threshold.abs() <= NEARLY_ZERO {
        true if threshold < 0.0 => (-NEARLY_ZERO).next_down(),
        true => NEARLY_ZERO,
        false => threshold,
    }
}

/// The codes in each of the tree's bit sets.
fn sets(section: &Section) -> Result<Vec<Option<Vec<u32>>>> {
    let count = section.one::<u32>("num_cat")? as usize;
    if count == 0 {
        return Ok(Vec::new());
    }
    let bounds: Vec<usize> = section.list("cat_boundaries", count + 1)?;
    let words: Vec<u32> = section.list("cat_threshold", bounds[count])?;
    if !bounds.is_sorted() || words.len() > (i32::MAX / 32) as usize {
        return Err(damaged(format!("{} has sets of categories that are out of order", section.title())));
    }
    let members =
        |(&word, at): (&u32, u32)| (0..32).filter(move |bit| word >> bit & 1 != 0).map(move |bit| 32 * at + bit);
    let set = |&[start, end]: &[usize; 2]| {
        Some(words[start..end].iter().zip(0..).filter(|(word, _)| **word != 0).flat_map(members).collect())
    };
    Ok(bounds.array_windows().map(set).collect())
}

fn formulas(section: &Section, leaves: usize) -> Result<Vec<Formula>> {
    let (constants, lengths) = (section.list("leaf_const", leaves)?, section.list::<u32>("num_features", leaves)?);
    let all = lengths.iter().map(|&length| length as usize).sum();
    let terms = section.list("leaf_features", all)?.into_iter().zip(section.list("leaf_coeff", all)?);
    let mut terms = terms.map(|(feature, coefficient)| Term { feature, ranking: None, coefficient });
    let formula = |(constant, length)| Formula { constant, terms: terms.by_ref().take(length as usize).collect() };
    Ok(constants.into_iter().zip(lengths).map(formula).collect())
}
