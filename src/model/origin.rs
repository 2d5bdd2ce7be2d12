//! What an imported model remembers of the library that trained it.

use serde::{Deserialize, Serialize};

use super::Ensemble;
use crate::data::ColumnSpec;
use crate::error::{Result, input_err};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Such as `XGBoost 3.2.0`.
    pub library: String,
    /// In the library's own words.
    pub objective: String,
    /// Whether `Ensemble::objective` is that same loss. If not, it only says what kind of prediction the model makes.
    pub has_same_loss: bool,
    pub naming: Naming,
    /// Margins are divided by this before the link. It is above 1 only in a LightGBM random forest.
    pub averaged_rounds: u32,
}

/// How far a model's column names can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Naming {
    Exact,
    /// Spaces have become underscores.
    Underscored,
    /// The file had none, so they are made up.
    Numbered,
}

impl Ensemble {
    pub fn naming(&self) -> Naming {
        self.origin.as_ref().map_or(Naming::Exact, |origin| origin.naming)
    }

    pub fn averaged_rounds(&self) -> u32 {
        self.origin.as_ref().map_or(1, |origin| origin.averaged_rounds)
    }

    pub fn has_linear_leaves(&self) -> bool {
        self.trees.iter().any(|tree| !tree.formulas.is_empty())
    }

    /// Whether it predicts several values that are not the probabilities of classes.
    pub fn has_several_targets(&self) -> bool {
        self.intercepts.len() > 1 && !self.objective.has_classes()
    }

    /// Fails if an imported model cannot be the `init_model` of a training on `columns`.
    pub fn check_continuable(&self, columns: &[ColumnSpec]) -> Result<()> {
        let Some(Origin { library, objective, has_same_loss, averaged_rounds, .. }) = &self.origin else {
            return Ok(());
        };
        let obstacle = match () {
            () if *averaged_rounds > 1 => "is a random forest, which averages its trees".into(),
            () if self.has_several_targets() => "has several targets".into(),
            () if !has_same_loss => format!("has {library}'s objective '{objective}', which train_gbdt lacks"),
            () => {
                let given: foldhash::HashSet<_> = columns.iter().map(|column| &column.name).collect();
                let Some(ColumnSpec { name, .. }) = self.columns.iter().find(|it| !given.contains(&it.name)) else {
                    return Ok(());
                };
                return input_err!("init_model has the feature '{name}'. Give one of the features exactly that name");
            }
        };
        input_err!("init_model cannot be continued, since it {obstacle}. Train a new model")
    }
}
