//! The stored form of a model: magic, format version, BLAKE3 hash, then the `Ensemble` in MessagePack.
//!
//! A released version must open forever. A change to the body needs a new version and a reader for the old one;
//! `tests/models` holds a file of each version.

use super::{Child, Ensemble, History, Term, Tree};
use crate::data::{Cuts, Domain, MAX_BINS, View};
use crate::error::{Error, Result};
use crate::objective::{Link, Objective};

const MAGIC: &[u8; 6] = b"DFGBDT";
/// Version 1 lacks the fields that have a default, all of which come last in their types.
const VERSION: u16 = 2;
/// With its header, a model still fits in any of Arrow's binary types.
const MAX_BODY_BYTES: usize = 2_000_000_000;

pub(crate) type ModelId = blake3::Hash;

fn content_hash(version: &[u8; 2], body: &[u8]) -> ModelId {
    blake3::Hasher::new().update(version).update(body).finalize()
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Model(format!("the model is corrupt: {cause}. Restore it from a copy, or train it again"))
}

impl Ensemble {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let body = rmp_serde::to_vec(self).map_err(|error| Error::Model(format!("cannot store the model: {error}")))?;
        if body.len() > MAX_BODY_BYTES {
            let cause = format!("the model has {} bytes, and {MAX_BODY_BYTES} is the most", body.len());
            return Err(Error::Model(format!("{cause}. Use fewer rounds, leaves or classes")));
        }
        let version = VERSION.to_le_bytes();
        Ok([MAGIC.as_slice(), &version, content_hash(&version, &body).as_bytes(), &body].concat())
    }

    /// Checks everything that scoring relies on, since the bytes may come from anywhere.
    pub fn decode(bytes: &[u8]) -> Result<(Self, ModelId)> {
        let not_a_model = || Error::Model("these bytes are not a GBDT model. Pass what train_gbdt returned".into());
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(not_a_model)?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(|| damaged("it is truncated"))?;
        let (hash, body) = rest.split_first_chunk::<32>().ok_or_else(|| damaged("it is truncated"))?;
        let number = u16::from_le_bytes(*version);
        if !(1..=VERSION).contains(&number) {
            return Err(Error::Model(format!(
                "the model has format version {number}, and this release reads up to {VERSION}. Upgrade \
                 datafusion-gbdt"
            )));
        }
        let id = content_hash(version, body);
        if id != *hash {
            return Err(damaged("its checksum does not match"));
        }
        let ensemble: Self = rmp_serde::from_slice(body).map_err(damaged)?;
        ensemble.check().map_err(damaged)?;
        Ok((ensemble, id))
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let features: usize = self.columns.iter().map(|column| column.feature_count()).sum();
        require(features == self.cuts.len(), "its columns do not match its features")?;
        for (feature, ((column, element), cuts)) in self.features().zip(&self.cuts).enumerate() {
            let kind = std::mem::discriminant::<Cuts>;
            require(kind(cuts) == kind(&self.cuts[feature - element]), "a list's elements differ in type")?;
            let sorted = match cuts {
                Cuts::Float(values) => values.is_sorted() && !values.iter().any(|value| value.is_nan()),
                Cuts::Exact(values) => values.is_sorted(),
                Cuts::Categories(values) => values.is_sorted(),
            };
            require(
                sorted && (cuts.is_categorical() || cuts.bins() <= MAX_BINS + 1),
                "a feature's bins are out of order",
            )?;
            require(column.value_type.domain != Domain::Text || cuts.is_categorical(), "text has thresholds")?;
        }
        require(self.columns.iter().all(|column| column.elements != Some(0)), "a list has no elements")?;
        let (outputs, classes) = (self.intercepts.len(), self.classes.names.len());
        let consistent = match self.objective {
            Objective::Binary => outputs == 1 && (1..=2).contains(&classes),
            Objective::Softmax | Objective::OneVsAll => outputs == classes && classes > 0,
            // An imported model may have several targets, which are named as classes are.
            _ => (outputs, classes) == (1, 0) || (self.origin.is_some() && outputs == classes && classes > 1),
        };
        require(self.averaged_rounds() > 0, "it averages no trees")?;
        let positive_exists = self.classes.positive.is_none_or(|class| (class as usize) < classes);
        require(consistent && positive_exists, "its classes do not match its objective")?;
        let slope = if let Link::Sigmoid(slope) = self.link { slope } else { 1.0 };
        require(self.intercepts.iter().chain([&slope]).all(|value| value.is_finite()), "a number is not finite")?;
        require(serde_json::from_str::<serde_json::Value>(&self.options).is_ok(), "its options are not JSON")?;
        for ranking in &self.rankings {
            let cuts = self.cuts.get(ranking.feature as usize).filter(|cuts| cuts.is_categorical());
            require(
                cuts.is_some_and(|it| it.bins() == ranking.places.len() + 1),
                "a ranking does not fit its feature",
            )?;
        }
        if let Some(History { training, validation, best_round, .. }) = &self.history {
            let is_whole = validation.is_empty() || validation.len() == training.len();
            require(is_whole && best_round.unwrap_or(0) as usize <= validation.len(), "its history has gaps")?;
        }
        self.trees.iter().try_for_each(|tree| self.check_tree(tree))?;
        // A column of NULLs accepts any type when scoring, which is sound only as long as it is never read.
        let is_null: Vec<_> = self.features().map(|(column, _)| column.value_type.domain == Domain::Null).collect();
        let mut branches = self.trees.iter().flat_map(|tree| &tree.branches);
        require(!branches.any(|branch| is_null[branch.feature as usize]), "a tree tests a column of NULLs")?;
        let mut terms = self.trees.iter().flat_map(|tree| &tree.formulas).flat_map(|formula| &formula.terms);
        require(terms.all(|it| self.is_number(it) && !is_null[it.feature as usize]), "a linear leaf reads no number")
    }

    fn is_number(&self, term: &Term) -> bool {
        match term.ranking {
            Some(ranking) => self.rankings.get(ranking as usize).is_some_and(|it| it.feature == term.feature),
            None => matches!(self.cuts.get(term.feature as usize), Some(Cuts::Float(_))),
        }
    }

    fn check_tree(&self, tree: &Tree) -> Result<(), &'static str> {
        require((tree.output as usize) < self.intercepts.len(), "a tree has no output")?;
        require(tree.leaves.len() == tree.branches.len() + 1, "a tree has the wrong number of leaves")?;
        require(tree.leaves.iter().all(|leaf| leaf.value.is_finite()), "a leaf is not finite")?;
        require([0, tree.leaves.len()].contains(&tree.formulas.len()), "a tree has the wrong number of formulas")?;
        let mut numbers =
            tree.formulas.iter().flat_map(|it| it.terms.iter().map(|it| it.coefficient).chain([it.constant]));
        require(numbers.all(f64::is_finite), "a linear leaf is not finite")?;
        let mut reached = [vec![false; tree.branches.len()], vec![false; tree.leaves.len()]];
        for (index, branch) in tree.branches.iter().enumerate() {
            let cuts = self.cuts.get(branch.feature as usize).ok_or("a tree tests an unknown feature")?;
            let in_range = match branch.ranking {
                Some(ranking) => self.rankings.get(ranking as usize).is_some_and(|it| it.feature == branch.feature),
                None if cuts.is_categorical() => {
                    let is_known = |&bin: &u16| (1..cuts.bins()).contains(&bin.into());
                    cuts.bins() <= MAX_BINS + 1 && branch.categories.iter().all(is_known)
                }
                None => usize::from(branch.bin) + 1 < cuts.bins(),
            };
            require(in_range, "a tree tests an unknown bin")?;
            let fits = match branch.view {
                View::Plain => true,
                View::ZeroAsMissing => matches!(cuts, Cuts::Float(_)),
                // Unseen codes take a bin of their own.
                View::TruncatedCode | View::FlooredCode => {
                    cuts.is_categorical() && cuts.bins() <= MAX_BINS && branch.ranking.is_none()
                }
            };
            require(fits, "a tree's view does not fit its feature")?;
            let mut reach = |child: Child| {
                let seen = reached[usize::from(child.is_leaf())].get_mut(child.index());
                (child.is_leaf() || child.index() > index) && seen.is_some_and(|seen| !std::mem::replace(seen, true))
            };
            require(branch.children.iter().all(|&child| reach(child)), "a tree's links do not form a tree")?;
        }
        Ok(())
    }
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(otherwise) }
}
