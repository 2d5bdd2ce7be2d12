//! Writing a model for programs that lack this crate.

mod codes;
mod lightgbm;
mod limits;
mod names;
mod onnx;
mod splits;
mod sql;
mod xgboost;

use std::fmt::{self, Display};

use crate::error::{Result, input_err, list_names};
use crate::model::Ensemble;
use crate::objective::Objective;

/// Half of what protobuf and Arrow's 32-bit offsets can hold.
const MOST_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    LightGbm,
    XgBoost,
    Onnx,
    Sql,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Options {
    /// Whether a threshold that the format cannot hold may move to the nearest that it can.
    pub nearest: bool,
    /// For SQL: the class whose probability the expression gives.
    pub class: Option<String>,
    /// For SQL: whether the expression gives the list of margins.
    pub raw: bool,
}

impl Format {
    const NAMES: [(Self, &str); 4] =
        [(Self::LightGbm, "lightgbm"), (Self::XgBoost, "xgboost"), (Self::Onnx, "onnx"), (Self::Sql, "sql")];

    pub fn named(name: &str) -> Result<Self> {
        match Self::NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)) {
            Some(&(format, _)) => Ok(format),
            None => input_err!("unknown format '{name}'. Choose one of {}", list_names(Self::NAMES.map(|it| it.1))),
        }
    }

    pub fn is_text(self) -> bool {
        self != Self::Onnx
    }

    pub fn write(self, model: &Ensemble, options: &Options) -> Result<Vec<u8>> {
        if model.objective == Objective::Binary && model.classes.positive.is_none() {
            return input_err!(
                "this model saw only the label '{}', so it cannot tell whether that is the positive class. Train it \
                 with the option positive_label",
                model.classes.names[0]
            );
        }
        let terms = || model.trees.iter().flat_map(|tree| &tree.formulas).flat_map(|formula| &formula.terms);
        if let Some(term) = terms().find(|term| term.ranking.is_some()) {
            let thing = format!("linear leaves in the categories of feature '{}'", name_of(model, term.feature));
            return self.lacks(thing, "Import the model with {categories: false}, and pass codes");
        }
        if model.has_linear_leaves() && matches!(self, Self::XgBoost | Self::Onnx) {
            return self.lacks("linear leaves", "Choose 'lightgbm' or 'sql'");
        }
        let bytes = match self {
            Self::LightGbm => lightgbm::write(model, options.nearest)?.into_bytes(),
            Self::XgBoost => xgboost::write(model, options.nearest)?,
            Self::Onnx => onnx::write(model, options.nearest)?,
            Self::Sql => sql::write(model, options)?.into_bytes(),
        };
        self.check_size(bytes.len())?;
        Ok(bytes)
    }

    /// For what an imported model has, and this format lacks.
    fn lacks<T>(self, thing: impl Display, way_out: &str) -> Result<T> {
        input_err!("{self} has no way to hold {thing}. {way_out}")
    }

    fn lacks_link<T>(self, model: &Ensemble) -> Result<T> {
        let objective = model.origin.as_ref().map_or(model.objective.name(), |origin| &origin.objective);
        let thing = format!("the predictions of this '{objective}' model");
        self.lacks(thing, "Export its margins as 'sql', with {raw: true}")
    }

    /// Writers call it as they go, since a small model with rankings can stand for more text than memory holds.
    fn check_size(self, bytes: usize) -> Result<()> {
        if bytes <= MOST_BYTES {
            return Ok(());
        }
        let other = if self == Self::Onnx { "" } else { ", or choose 'onnx', which lists each category once" };
        input_err!("the model would take over 1 GiB as {self}. Train it with fewer trees or categories{other}")
    }
}

impl Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::LightGbm => "LightGBM",
            Self::XgBoost => "XGBoost",
            Self::Onnx => "ONNX",
            Self::Sql => "SQL",
        })
    }
}

fn name_of(model: &Ensemble, feature: u32) -> String {
    model.features().nth(feature as usize).map(|(column, element)| column.feature_name(element)).unwrap_or_default()
}

fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
