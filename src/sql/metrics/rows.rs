//! Checks a metric's arguments and reads them as rows of numbers.

use std::iter;

use arrow::array::{Array, ArrayRef, AsArray, MapArray};
use arrow::compute::{can_cast_types, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, exec_err, plan_err};

use super::Metric;
use super::ndcg::MAX_LABEL;

/// A row that counts: nothing in it is NaN, and its weight is finite and above zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub label: f64,
    pub prediction: f64,
    pub weight: f64,
}

pub(super) fn check_types(metric: Metric, types: &[DataType]) -> Result<()> {
    let name = metric.name();
    let ([label, prediction] | [label, prediction, _]) = types else {
        return plan_err!("{name} takes 2 or 3 arguments, (label, prediction [, weight]), but got {}", types.len());
    };
    if let Some(weight) = types.get(2).filter(|weight| !is_number(weight)) {
        return plan_err!("{name} needs a number as its weight, but got {weight}");
    }
    if metric.takes_probabilities() && is_class_map(prediction) {
        if !can_cast_types(label, &DataType::Utf8) {
            return plan_err!("{name} needs a label that can be cast to VARCHAR, but got {label}");
        }
        return Ok(());
    }
    if !is_number(prediction) {
        let or_map = if metric.takes_probabilities() { ", or the map from predict_gbdt_proba," } else { "" };
        return plan_err!("{name} needs a number{or_map} as its prediction, but got {prediction}");
    }
    if is_string(label) {
        return plan_err!(
            "{name} cannot compare a string label with a number: name the positive class, as in \
             {name}(label = 'yes', prediction)"
        );
    }
    if !is_number(label) {
        return plan_err!("{name} needs a boolean or a number as its label, but got {label}");
    }
    Ok(())
}

/// Visits the rows that count, and fails at the first value that the metric cannot take.
pub(super) fn for_each(metric: Metric, args: &[ArrayRef], mut visit: impl FnMut(Row)) -> Result<()> {
    let name = metric.name();
    let [labels, predictions, rest @ ..] = args else {
        return exec_err!("{name} needs a label and a prediction");
    };
    let (labels, predictions) = match predictions.as_map_opt() {
        // With its own class's probability, every row is a positive one.
        Some(maps) => (vec![1.0; labels.len()], own_class_probabilities(name, labels, maps)?),
        None => (numbers(labels)?, numbers(predictions)?),
    };
    let weights = rest.first().map(numbers).transpose()?.unwrap_or_default();
    let weights = weights.into_iter().chain(iter::repeat(1.0));

    for ((label, prediction), weight) in labels.into_iter().zip(predictions).zip(weights) {
        if label.is_nan() || prediction.is_nan() || weight.is_nan() {
            continue;
        }
        if weight < 0.0 || weight.is_infinite() {
            return exec_err!("{name} needs weights that are finite and not negative, but got {weight}");
        }
        if metric.needs_binary_label() && label != 0.0 && label != 1.0 {
            return exec_err!(
                "{name} needs labels that are boolean, or 0 and 1, but got {label}: name the positive class, as in \
                 {name}(label = {label}, prediction)"
            );
        }
        if metric == Metric::Ndcg && !(0.0..=MAX_LABEL).contains(&label) {
            return exec_err!("{name} needs relevance labels from 0 to {MAX_LABEL}, but got {label}");
        }
        if metric.takes_probabilities() {
            check_probability(name, prediction)?;
        }
        if weight > 0.0 {
            visit(Row { label, prediction, weight });
        }
    }
    Ok(())
}

fn check_probability(name: &str, value: f64) -> Result<()> {
    if !value.is_nan() && !(0.0..=1.0).contains(&value) {
        return exec_err!("{name} needs probabilities from 0 to 1, but got {value}");
    }
    Ok(())
}

/// The probability that each row's map gives its label, or NaN for a row to skip.
fn own_class_probabilities(name: &str, labels: &ArrayRef, maps: &MapArray) -> Result<Vec<f64>> {
    let float_labels = decoded(labels.data_type()).is_floating().then(|| numbers(labels)).transpose()?;
    let labels = cast_with_options(labels, &DataType::Utf8, &DEFAULT_CAST_OPTIONS)?;
    let classes = cast(maps.keys(), &DataType::Utf8)?;
    let classes = classes.as_string::<i32>();
    let probabilities = numbers(maps.values())?;

    let rows = labels.as_string::<i32>().iter().zip(maps.value_offsets().windows(2)).enumerate();
    rows.map(|(row, (label, bounds))| {
        let skip = maps.is_null(row) || float_labels.as_ref().is_some_and(|labels| labels[row].is_nan());
        let Some(label) = label.filter(|_| !skip) else { return Ok(f64::NAN) };
        // A class that the model never saw is one that it gives no chance.
        let mut own = 0.0;
        let (start, end) = (bounds[0] as usize, bounds[1] as usize);
        for (entry, &probability) in (start..end).zip(&probabilities[start..end]) {
            check_probability(name, probability)?;
            if classes.value(entry) == label {
                own = probability;
            }
        }
        Ok(own)
    })
    .collect()
}

/// The values as doubles, with NaN for NULL.
fn numbers(array: &ArrayRef) -> Result<Vec<f64>> {
    let doubles = cast(array, &DataType::Float64)?;
    Ok(doubles.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        plain => plain,
    }
}

fn is_number(data_type: &DataType) -> bool {
    let data_type = decoded(data_type);
    data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::Null)
}

fn is_string(data_type: &DataType) -> bool {
    matches!(decoded(data_type), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

fn is_class_map(data_type: &DataType) -> bool {
    let DataType::Map(entries, _) = data_type else { return false };
    let DataType::Struct(fields) = entries.data_type() else { return false };
    matches!(&fields[..], [class, value] if is_string(class.data_type()) && is_number(value.data_type()))
}
