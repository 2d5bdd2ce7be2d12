//! From Arrow columns to bins. Bin 0 of every feature holds its missing values.

mod binned;
mod binner;
mod census;
mod chunk;
mod column;
mod cuts;
mod dictionary;
mod features;
mod gaps;
pub(crate) mod identity;
mod layout;
mod lexicon;
mod text;
mod types;
mod view;

pub(crate) use binned::Legend;
pub(crate) use binner::{Binner, Edges};
pub(crate) use census::Census;
pub(crate) use chunk::{Chunk, Label, MAX_FEATURES, PerRow, RowSchema, numbered, select};
pub(crate) use column::{Column, Keyed, Reading, Values, decode, sliced, value_buffer};
pub(crate) use cuts::{Cuts, MAX_BINS, SAMPLE_ROWS, Survey};
pub(crate) use dictionary::Dictionary;
pub(crate) use features::{Features, SpillFile, read_back};
pub(crate) use layout::{BinnedFeature, Layout};
pub(crate) use lexicon::Lexicon;
pub(crate) use types::{ColumnSpec, Domain, ValueType, plain_type};
pub(crate) use view::{NEARLY_ZERO, View};
