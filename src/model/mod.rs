//! A trained model: what it holds, how it is stored, and the flat form that devices run.

mod compact;
mod describe;
mod forest;
mod format;
mod history;
mod merge;
mod origin;
mod tree;

use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

#[cfg(test)]
pub(crate) use forest::Root;
pub(crate) use forest::{Forest, Input, Node};
pub(crate) use format::ModelId;
pub(crate) use history::History;
pub(crate) use origin::{Naming, Origin};
pub(crate) use tree::{Branch, Child, Covers, Formula, Leaf, Term, Tree};

use crate::data::{Binner, ColumnSpec, Cuts, Lexicon, Reading, ValueType};
use crate::objective::{Classes, Link, Objective};

/// The stored fields, in stored order. Changing this type, or one inside it, changes the format: see `format.rs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ensemble {
    pub columns: Vec<ColumnSpec>,
    /// One for each feature of `columns`. An ordered feature keeps only the thresholds that a tree tests.
    pub cuts: Vec<Cuts>,
    pub objective: Objective,
    pub classes: Classes,
    pub link: Link,
    /// One for each output.
    pub intercepts: Vec<f64>,
    pub trees: Vec<Tree>,
    /// The training options, as a JSON object.
    pub options: String,
    pub rows_used: u64,
    pub rows_skipped: u64,
    #[serde(default)]
    pub rankings: Vec<Ranking>,
    #[serde(default)]
    pub history: Option<History>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// An order on a many-valued feature's categories. A threshold on it stands for a set that would be too long to store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ranking {
    pub feature: u32,
    /// One for each category. A category in place 0 goes where missing values do.
    pub places: Vec<u16>,
}

/// By feature, so that its rankings share one.
pub(crate) type Lexicons = foldhash::HashMap<usize, Arc<Lexicon>>;

impl Ensemble {
    /// Each feature's column, and its element in that column.
    pub fn features(&self) -> impl Iterator<Item = (&ColumnSpec, usize)> {
        self.columns.iter().flat_map(|column| (0..column.feature_count()).map(move |element| (column, element)))
    }

    /// How to bin a feature's values of type `given`, or to find their places in one of its rankings.
    pub fn binner(
        &self,
        input: &Input,
        trained: &ValueType,
        given: &DataType,
        lexicons: &mut Lexicons,
    ) -> (Binner, Reading) {
        let cuts = &self.cuts[input.feature];
        let Cuts::Categories(categories) = cuts else { return Binner::new(cuts, trained, given) };
        if input.view.is_code() {
            return (Binner::codes(categories, input.view), Reading::Category);
        }
        let lexicon = Arc::clone(lexicons.entry(input.feature).or_insert_with(|| Arc::new(Lexicon::new(categories))));
        let binner = match input.ranking {
            Some(ranking) => Binner::Categories(lexicon, [&[0], &self.rankings[ranking].places[..]].concat()),
            None => Binner::categories(lexicon, categories.len()),
        };
        (binner, Reading::Category)
    }

    /// The categories that a branch on a categorical feature sends left, in order. The model's other categories go
    /// right, and those that it does not know go with missing values, unless the branch views them as codes.
    pub fn left_categories(&self, branch: &Branch) -> Vec<&str> {
        let Cuts::Categories(categories) = &self.cuts[branch.feature as usize] else { return Vec::new() };
        let Some(ranking) = branch.ranking else {
            return branch.categories.iter().map(|&bin| categories[usize::from(bin) - 1].as_str()).collect();
        };
        let goes_left = |place: u16| if place == 0 { branch.missing_left } else { place <= branch.bin };
        let placed = categories.iter().zip(&self.rankings[ranking as usize].places);
        placed.filter(|(_, place)| goes_left(**place)).map(|(category, _)| category.as_str()).collect()
    }
}
