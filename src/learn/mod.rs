//! The learner: written once, in terms of the stages that every device offers.

mod automatic;
mod boost;
mod constraints;
mod defaults;
mod effects;
mod encoding;
mod fit;
mod folds;
mod gauge;
mod given;
mod grower;
mod job;
mod leaves;
mod nodes;
mod options;
mod prepare;
mod round;
mod sampling;
mod stopping;
mod trials;
mod two_scans;

pub(crate) use constraints::check_names;
pub(crate) use defaults::most_rounds;
pub(crate) use fit::train;
pub(crate) use job::{Machine, Monitor, Rows, TrainingSet};
pub(crate) use options::{Options, PER_ROW_OPTIONS, canonical_name};
pub(crate) use trials::{Grid, Trial, cross_validate};
pub(crate) use two_scans::{FirstScan, SecondScan};
