//! Models from LightGBM's and XGBoost's files. Each reader makes a `Draft`, which becomes an ordinary model.

mod categories;
mod draft;
mod json;
mod kind;
mod lightgbm;
mod options;
#[cfg(test)]
mod tests;
mod xgboost;

pub(crate) use kind::{Kind, TELLING_BYTES};
pub(crate) use options::Options;

use crate::error::{Error, Result, input_err};
use crate::model::Ensemble;

/// The stored form of the model in a file.
pub(crate) fn import(contents: &[u8], options: &Options) -> Result<Vec<u8>> {
    let contents = without_byte_order_mark(contents);
    let stored = match Kind::of(contents)? {
        Kind::LightGbm => lightgbm::read(contents, options)?.finish()?.encode()?,
        Kind::Json => xgboost::read_json(contents, options)?.finish()?.encode()?,
        Kind::Ubjson => xgboost::read_ubjson(contents, options)?.finish()?.encode()?,
        Kind::Own if *options != Options::default() => {
            return input_err!("this is a model of datafusion-gbdt's own, which no option can change. Leave them out");
        }
        Kind::Own => Ensemble::decode(contents).map(|_| contents.to_vec())?,
    };
    if stored.len() > i32::MAX as usize {
        return input_err!("the model takes over 2 GiB, which is more than one value can hold. Save fewer rounds");
    }
    Ok(stored)
}

/// Windows editors put one at the start of a file.
fn without_byte_order_mark(contents: &[u8]) -> &[u8] {
    contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Library {
    LightGbm,
    XgBoost,
}

impl Library {
    fn name(self) -> &'static str {
        match self {
            Self::LightGbm => "LightGBM",
            Self::XgBoost => "XGBoost",
        }
    }

    fn how_to_save(self) -> &'static str {
        match self {
            Self::LightGbm => "booster.save_model('model.txt')",
            Self::XgBoost => "booster.save_model('model.json')",
        }
    }

    fn damaged(self, cause: impl std::fmt::Display) -> Error {
        // A cause may quote the file, whose lines can be of any length.
        let (name, save, cause) = (self.name(), self.how_to_save(), cause.to_string());
        Error::Model(format!("the {name} file is damaged: {cause:.300}. Save it again with {save}"))
    }

    fn unknown_objective(self, objective: &str) -> Error {
        Error::Model(format!(
            "{}'s objective '{objective:.80}' is unknown to this release, so its predictions cannot be computed. \
             Upgrade datafusion-gbdt",
            self.name()
        ))
    }

    fn truncated(self) -> Error {
        let (name, save) = (self.name(), self.how_to_save());
        Error::Model(format!("the {name} file is truncated. Copy it again, or save it again with {save}"))
    }
}
