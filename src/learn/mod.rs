//! The learner: written once, in terms of the stages that every device offers.

mod boost;
mod grower;
mod options;
mod prepare;
mod sampling;

pub(crate) use boost::{Monitor, train};
pub(crate) use options::{Options, PER_ROW_OPTIONS, canonical_name};
pub(crate) use prepare::{Prepared, TrainingSet};
