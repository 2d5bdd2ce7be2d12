//! What the options that a user leaves out should be. The rules depend on a table's size and objective, never on its values.
//!
//! The limits on rounds keep a call with no options within 20 times the cost of 100 rounds, even if it never stops early.

use std::ops::Range;

use super::Options;
use super::job::Job;
use super::stopping::Patience;
use crate::objective::Objective::{Huber, L1, Quantile, Regression};

pub(super) const FIXED_ROUNDS: usize = 100;
pub(super) const MOST_ROUNDS: usize = 1_000;
pub(super) const PATIENCE: usize = 50;
/// A run with fewer rounds needs each tree's full strength.
const SHORT_RUN: usize = 50;
/// The fewest rows for holding any out, for one holdout to be steady enough to stop on, and for a table to be large.
const MIN_ROWS: usize = 20;
const MID_ROWS: usize = 5_000;
const LARGE_ROWS: usize = 100_000;
/// More rows than these would not change the number of rounds enough to pay for themselves.
const MOST_HELD_OUT_ROWS: f64 = 100_000.0;
const MOST_SEARCHED_ROWS: f64 = 1_000_000.0;

/// The rounds that a training takes at most, where folds that run in step count once.
pub(crate) fn most_rounds(options: &Options) -> usize {
    match (options.finds_rounds(), options.num_iterations) {
        (false, rounds) => rounds.unwrap_or(FIXED_ROUNDS),
        (true, Some(rounds)) => 2 * rounds,
        (true, None) => 3 * MOST_ROUNDS,
    }
}

macro_rules! unless_given {
    ($options:ident { $($name:ident: $value:expr),* $(,)? }) => {
        $(if !$options.given.contains(stringify!($name)) {
            $options.$name = $value;
        })*
    };
}

pub(super) fn for_rounds(job: &Job, given: &Options, rows: usize, rounds: usize) -> Options {
    let mut options = Options { num_iterations: Some(rounds), ..given.clone() };
    // Sampling pays only where a run could overfit, many trees average it out, and a node is left with a choice.
    let node_fraction = match rounds {
        _ if job.schema.features().count() < 3 => 1.0,
        300.. => 0.5,
        SHORT_RUN.. if rows < MID_ROWS => 0.7,
        _ => 1.0,
    };
    // The penalty is there for hessians that can vanish, as a rare class's do.
    let has_unit_hessians = matches!(job.labelling.objective, Regression | L1 | Huber | Quantile);
    unless_given!(options {
        lambda_l2: if has_unit_hessians { 0.0 } else { 0.1 },
        min_data_in_leaf: 10,
        path_smooth: if rounds < SHORT_RUN { 0.0 } else { 10.0 },
        feature_fraction_bynode: node_fraction
    });
    options
}

/// For the run whose residuals give categories their effects. Its leaves are large, so that it remembers no row.
pub(super) fn for_pilot(options: &Options, rows: usize) -> Options {
    Options {
        num_iterations: Some(10),
        learning_rate: 0.4,
        num_leaves: 31,
        min_data_in_leaf: (rows / 200).max(30),
        bagging_fraction: 1.0,
        feature_fraction: 1.0,
        feature_fraction_bynode: 1.0,
        extra_trees: false,
        ..options.clone()
    }
}

/// One of the models that a recipe averages.
pub(super) struct Member {
    pub options: Options,
    pub most_rounds: usize,
}

pub(super) struct Recipe {
    /// One or two.
    pub members: Vec<Member>,
    /// If present, the second member runs only if the first stops within this many rounds.
    pub rounds_to_spare: Option<usize>,
    /// The lots that each division holds out.
    pub held_out: Vec<Range<f64>>,
    /// Rows with a later lot sit out the search for the number of rounds.
    pub last_lot: f64,
    pub patience: Patience,
    /// The final rounds, as a multiple of the best round.
    pub stretch: f64,
    /// Whether the model has the trees of the search, and whether it has those of a new run on all rows.
    pub keeps_folds: bool,
    pub refits: bool,
}

/// The most rounds, and the leaves and learning rate of the greedy member and of the one with random thresholds.
struct Sizes {
    rounds: [usize; 2],
    leaves: [usize; 2],
    rates: [f64; 2],
}

impl Sizes {
    fn for_table(rows: usize) -> Self {
        match rows {
            0..MID_ROWS => {
                let rounds = rows.clamp(120, 450);
                let haste = (450.0 / rounds as f64).sqrt();
                let leaves = [(rows / 16).clamp(4, 12), (rows / 24).clamp(3, 8)];
                Self {
                    rounds: [rounds; 2],
                    leaves,
                    rates: [0.06, 0.1].map(|rate| (rate * haste * 100.0).round() / 100.0),
                }
            }
            MID_ROWS..15_000 => Self { rounds: [700; 2], leaves: [20, 16], rates: [0.04, 0.07] },
            15_000..LARGE_ROWS => Self { rounds: [650; 2], leaves: [31, 12], rates: [0.05, 0.1] },
            LARGE_ROWS.. => Self { rounds: [750, 500], leaves: [63, 12], rates: [0.1, 0.12] },
        }
    }
}

impl Recipe {
    /// `None` if the table is too small to hold rows out.
    pub fn for_table(job: &Job, given: &Options, rows: usize) -> Option<Self> {
        let held = (MOST_HELD_OUT_ROWS / rows as f64).min(0.1);
        let searched = (MOST_SEARCHED_ROWS / rows as f64).min(1.0 - held);
        let refit = Self {
            members: members(job, given, rows),
            rounds_to_spare: Some(350),
            held_out: folds(1, held),
            last_lot: if searched < 1.0 - held { held + searched } else { 1.0 },
            patience: Patience::Fixed(given.early_stopping_rounds.unwrap_or(PATIENCE)),
            stretch: 1.0 / searched,
            keeps_folds: false,
            refits: true,
        };
        let averaged = |refit| Self { rounds_to_spare: None, stretch: 1.2, keeps_folds: true, ..refit };
        Some(match rows {
            0..MIN_ROWS => return None,
            _ if given.early_stopping_rounds.is_some() => refit,
            MIN_ROWS..MID_ROWS => Self {
                held_out: folds(5, 0.2),
                patience: Patience::Growing(PATIENCE),
                refits: false,
                ..averaged(refit)
            },
            MID_ROWS..LARGE_ROWS => Self { held_out: folds(1, 0.15), ..averaged(refit) },
            LARGE_ROWS.. => refit,
        })
    }
}

/// A greedy member and one with random thresholds err differently, so their mean usually beats both. Someone who asks
/// for early stopping by name expects one plain run.
fn members(job: &Job, given: &Options, rows: usize) -> Vec<Member> {
    if given.early_stopping_rounds.is_some() {
        let most_rounds = given.num_iterations.unwrap_or(MOST_ROUNDS);
        return vec![Member { options: for_rounds(job, given, rows, most_rounds), most_rounds }];
    }
    let Sizes { rounds, leaves, rates } = Sizes::for_table(rows);
    let mut greedy = for_rounds(job, given, rows, MOST_ROUNDS);
    let mut random = Options { seed: given.seed.wrapping_add(100), ..greedy.clone() };
    unless_given!(greedy { num_leaves: leaves[0], learning_rate: rates[0] });
    if rows < 15_000 {
        unless_given!(greedy { min_data_in_leaf: 2, bagging_fraction: if rows < MID_ROWS { 0.6 } else { 0.8 } });
    }
    unless_given!(random {
        extra_trees: true,
        num_leaves: leaves[1],
        learning_rate: rates[1],
        min_data_in_leaf: if rows < MID_ROWS { 1 } else { 2 },
        feature_fraction_bynode: 1.0,
        path_smooth: 0.0,
    });
    [greedy, random].into_iter().zip(rounds).map(|(options, most_rounds)| Member { options, most_rounds }).collect()
}

fn folds(count: usize, share: f64) -> Vec<Range<f64>> {
    (0..count).map(|fold| fold as f64 * share..(fold + 1) as f64 * share).collect()
}
