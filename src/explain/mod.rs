//! What a model has learned, in terms of the columns and values that it was trained on.

mod dependence;
#[cfg(test)]
mod examples;
mod feature;
mod report;
mod shap;
mod tables;

pub(crate) use dependence::Grid;
pub(crate) use feature::{Feature, features};
pub(crate) use report::report;
pub(crate) use shap::{shap, shap_type};
pub(crate) use tables::{Table, left_categories};

use crate::model::Ensemble;

/// The class that an output's margin speaks for. A binary model's one output speaks for the positive class.
pub(crate) fn class_of(model: &Ensemble, output: usize) -> Option<&str> {
    let classes = &model.classes;
    let class = match classes.positive {
        Some(positive) if model.intercepts.len() == 1 => positive as usize,
        _ => output,
    };
    classes.names.get(class).map(String::as_str)
}
