//! The four forms that a prediction can take.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::{Arguments, Scorer};
use crate::device::Predictor;
use crate::error::{Result, input_err};
use crate::objective::{Link, Objective};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Output {
    Value,
    Class,
    Probabilities,
    Margins,
}

fn margin_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Float64, true))
}

fn entry_fields() -> Fields {
    vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Float64, true)].into()
}

fn entries_field() -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(entry_fields()), false))
}

impl Output {
    pub fn function_name(self) -> &'static str {
        match self {
            Self::Value => "predict_gbdt",
            Self::Class => "predict_gbdt_class",
            Self::Probabilities => "predict_gbdt_proba",
            Self::Margins => "predict_gbdt_raw",
        }
    }

    pub fn merged_name(self) -> &'static str {
        match self {
            Self::Value => "predict_gbdt_merged",
            Self::Class => "predict_gbdt_merged_class",
            Self::Probabilities => "predict_gbdt_merged_proba",
            Self::Margins => "predict_gbdt_merged_raw",
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Value => DataType::Float64,
            Self::Class => DataType::Utf8,
            Self::Probabilities => DataType::Map(entries_field(), false),
            Self::Margins => DataType::List(margin_field()),
        }
    }

    pub fn predict(self, scorer: &Scorer, predictor: &dyn Predictor, arguments: &Arguments) -> Result<ArrayRef> {
        self.shape(scorer, arguments.rows, |is_linked| match is_linked {
            true => scorer.predict(predictor, arguments),
            false => scorer.score(predictor, arguments, Link::Identity),
        })
    }

    /// `score` is told whether to give predictions, and otherwise gives margins.
    pub(super) fn shape(
        self,
        scorer: &Scorer,
        rows: usize,
        score: impl FnOnce(bool) -> Result<Vec<f64>>,
    ) -> Result<ArrayRef> {
        self.check(scorer, rows)?;
        let (model, scores) = (&scorer.ensemble, score(self != Self::Margins)?);
        let names = &model.classes.names;
        let offsets = |length| OffsetBuffer::from_repeated_length(length, rows);
        Ok(match self {
            Self::Value => Arc::new(Float64Array::from(scores)),
            Self::Margins => {
                let margins = Arc::new(Float64Array::from(scores));
                Arc::new(ListArray::try_new(margin_field(), offsets(model.intercepts.len()), margins, None)?)
            }
            Self::Class => {
                let likeliest =
                    |row: &[f64]| (1..row.len()).fold(0, |best, it| if row[it] > row[best] { it } else { best });
                let probabilities = by_class(scorer, scores);
                Arc::new(StringArray::from_iter_values(
                    probabilities.chunks(names.len()).map(|row| &names[likeliest(row)]),
                ))
            }
            Self::Probabilities => {
                let values = Float64Array::from(by_class(scorer, scores));
                let keys = StringArray::from_iter_values((0..values.len()).map(|entry| &names[entry % names.len()]));
                let entries = StructArray::try_new(entry_fields(), vec![Arc::new(keys), Arc::new(values)], None)?;
                Arc::new(MapArray::try_new(entries_field(), offsets(names.len()), entries, None, false)?)
            }
        })
    }

    fn check(self, scorer: &Scorer, rows: usize) -> Result<()> {
        let (name, classes) = (self.function_name(), &scorer.ensemble.classes);
        let text_bytes: usize = classes.names.iter().map(|name| name.len().max(1)).sum();
        let has_targets = scorer.ensemble.has_several_targets();
        match (self, scorer.ensemble.objective) {
            (Self::Value | Self::Class, _) if has_targets => input_err!(
                "{name} gives one value, but this model has {} targets. Use predict_gbdt_proba for a map of its \
                 predictions, or predict_gbdt_raw for a list of its margins",
                classes.names.len()
            ),
            (Self::Value, Objective::Softmax | Objective::OneVsAll) => input_err!(
                "{name} gives one number, but this is a multiclass model. Use predict_gbdt_class or predict_gbdt_proba"
            ),
            (Self::Value, Objective::Binary) if classes.positive.is_none() => input_err!(
                "this model saw only the label '{}', so it cannot tell whether that is the positive class. Train it \
                 with the option positive_label",
                classes.names[0]
            ),
            (Self::Class | Self::Probabilities, objective) if !objective.has_classes() && !has_targets => {
                let kind = if objective == Objective::LambdaRank { "ranking" } else { "regression" };
                input_err!("{name} needs classes, but this is a {kind} model. Use predict_gbdt")
            }
            (Self::Value, _) => Ok(()),
            // Arrow's strings, lists and maps have 32-bit offsets.
            _ if rows.saturating_mul(text_bytes.max(1)) > i32::MAX as usize => {
                input_err!("{name} cannot hold {rows} rows of this model's classes in one batch. Use smaller batches")
            }
            _ => Ok(()),
        }
    }
}

/// One probability for each row and class. A binary model has computed only the positive class's.
fn by_class(scorer: &Scorer, scores: Vec<f64>) -> Vec<f64> {
    let classes = &scorer.ensemble.classes;
    if scores.is_empty() || classes.names.len() == scorer.ensemble.intercepts.len() {
        return scores;
    }
    let pair = |&score: &f64| if classes.positive == Some(0) { [score, 1.0 - score] } else { [1.0 - score, score] };
    scores.iter().flat_map(pair).collect()
}
