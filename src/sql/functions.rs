//! Expression builders for DataFrames. The session that runs them needs [`register_all`](crate::register_all).

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Literal, ScalarUDF, lit};

use super::inspect::Inspect;
use super::{arguments, explain, export, predict, train};
use crate::Model;
use crate::predict::Output;

/// Trains a model. An alias names a feature. Options are those of the SQL function: constants such as
/// `("num_leaves", lit(63))`, or expressions over the row such as `("weight", col("w"))`.
pub fn train_gbdt(label: Expr, features: Vec<Expr>, options: Vec<(&str, Expr)>) -> Expr {
    let options = (!options.is_empty()).then(|| arguments::make_struct(options));
    train::Learn::Train.function().call([label].into_iter().chain(features).chain(options).collect())
}

fn scoring(output: Output, model: Expr, features: Vec<Expr>) -> Expr {
    predict::function(output).call([model].into_iter().chain(features).collect())
}

/// The value, or the positive class's probability. `lit(&model)` makes an expression of a [`Model`].
pub fn predict_gbdt(model: Expr, features: Vec<Expr>) -> Expr {
    scoring(Output::Value, model, features)
}

/// The likeliest label.
pub fn predict_gbdt_class(model: Expr, features: Vec<Expr>) -> Expr {
    scoring(Output::Class, model, features)
}

/// A map from label to probability.
pub fn predict_gbdt_proba(model: Expr, features: Vec<Expr>) -> Expr {
    scoring(Output::Probabilities, model, features)
}

/// A list of margins, one for each output.
pub fn predict_gbdt_raw(model: Expr, features: Vec<Expr>) -> Expr {
    scoring(Output::Margins, model, features)
}

/// A list of `{class, feature, contribution}` that adds up to each margin.
pub fn gbdt_shap(model: Expr, features: Vec<Expr>) -> Expr {
    predict::shap().call([model].into_iter().chain(features).collect())
}

/// An aggregate: a list of `{class, value, prediction}`, the mean prediction with `feature` held at each value.
pub fn gbdt_partial_dependence(model: Expr, feature: &str, features: Vec<Expr>) -> Expr {
    explain::partial_dependence().call([model, lit(feature)].into_iter().chain(features).collect())
}

/// A model's content hash, as hex text.
pub fn gbdt_id(model: Expr) -> Expr {
    Arc::new(ScalarUDF::from(Inspect::Id)).call(vec![model])
}

/// A JSON summary of a model.
pub fn gbdt_describe(model: Expr) -> Expr {
    Arc::new(ScalarUDF::from(Inspect::Describe)).call(vec![model])
}

/// One self-contained HTML page about a model.
pub fn gbdt_report(model: Expr) -> Expr {
    Arc::new(ScalarUDF::from(Inspect::Report)).call(vec![model])
}

/// A model as `"lightgbm"`, `"xgboost"`, `"onnx"` or `"sql"`, with options such as `("nearest", lit(true))`.
pub fn export_gbdt(model: Expr, format: &str, options: Vec<(&str, Expr)>) -> Expr {
    let options = (!options.is_empty()).then(|| arguments::make_struct(options));
    export::function().call([model, lit(format)].into_iter().chain(options).collect())
}

impl Literal for &Model {
    fn lit(&self) -> Expr {
        // Without an alias, DataFusion would name the column by printing the model.
        lit(ScalarValue::BinaryView(Some(self.as_bytes().into()))).alias("model")
    }
}
