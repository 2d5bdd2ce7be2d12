//! The label rules: which objective the labels mean, which classes they hold, and what each row weighs.

use std::collections::BTreeSet;

use arrow::array::{AsArray, Float64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use rayon::prelude::*;
use serde::Serialize;

use super::Objective;
use crate::data::{Chunk, Dictionary, Keyed, Label, Values};
use crate::error::{Result, input_err, list_names};
use crate::pages::from_pieces;

/// Each class costs a tree a round, so a label with more is almost surely a mistake.
const MAX_CLASSES: usize = 4_096;

/// The options that say what to learn.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Task {
    #[serde(skip)]
    pub objective: Option<Objective>,
    #[serde(skip)]
    pub positive_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_weight: Option<ClassWeight>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClassWeight {
    Balanced,
    #[serde(untagged)]
    ByLabel(std::collections::BTreeMap<String, f64>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, serde::Deserialize)]
pub(crate) struct Classes {
    /// In order of value, spelled as `CAST(label AS VARCHAR)` spells them. Empty for regression.
    pub names: Vec<String>,
    /// For a binary model, unless it saw one string label and was not told which is positive.
    pub positive: Option<u32>,
}

pub(crate) enum Labels {
    Values(Vec<f64>),
    Classes(Vec<u16>),
}

impl Labels {
    /// Empty unless the objective is regression.
    pub fn values(&self) -> &[f64] {
        if let Self::Values(values) = self { values } else { &[] }
    }

    /// Empty if the objective is regression.
    pub fn classes(&self) -> &[u16] {
        if let Self::Classes(classes) = self { classes } else { &[] }
    }
}

pub(crate) struct Target {
    pub objective: Objective,
    pub classes: Classes,
    pub labels: Labels,
    pub class_rows: Vec<u64>,
    /// Includes `class_weight`.
    pub weights: Option<Vec<f64>>,
    /// Row-major, one per output.
    pub init_scores: Option<Vec<f64>>,
}

/// The classes, and for a label that is not text, the number that each stands for.
struct Found {
    names: Vec<String>,
    numbers: Vec<f64>,
}

impl Found {
    fn position(&self, label: &str) -> Option<usize> {
        let number = match label.to_lowercase().as_str() {
            "true" => Some(1.0),
            "false" => Some(0.0),
            other => other.parse().ok(),
        };
        let by_number = || self.numbers.iter().position(|&class| Some(class) == number);
        self.names.iter().position(|name| name == label).or_else(by_number)
    }
}

impl Target {
    /// `one_of_many` is set under `GROUP BY`, where a class that an option names may be absent from this group.
    pub fn new(chunks: &[&Chunk], label_type: &DataType, task: &Task, one_of_many: bool) -> Result<Self> {
        let (objective, found, labels) =
            if label_type.is_string() { text_labels(chunks, task)? } else { numeric_labels(chunks, label_type, task)? };
        let positive = match (&task.positive_label, objective) {
            (Some(wanted), Objective::Binary) => match found.position(wanted) {
                Some(class) => Some(class as u32),
                None => {
                    let labels = list_names(&found.names);
                    return input_err!("positive_label '{wanted}' is not one of the labels, which are {labels}");
                }
            },
            (Some(_), _) => {
                return input_err!("positive_label needs a label with two values. Train on label = 'value' instead");
            }
            (None, Objective::Binary) => (found.names.len() == 2).then_some(1),
            (None, _) => None,
        };
        let mut class_rows = vec![0; found.names.len()];
        labels.classes().iter().for_each(|&class| class_rows[usize::from(class)] += 1);
        let mut weights = gather(chunks, |chunk| chunk.weights.as_deref());
        if let Some(class_weight) = &task.class_weight {
            let by_class = class_weights(class_weight, &found, &class_rows, one_of_many)?;
            let weights = weights.get_or_insert_with(|| vec![1.0; labels.classes().len()]);
            weights
                .iter_mut()
                .zip(labels.classes())
                .for_each(|(weight, &class)| *weight *= by_class[usize::from(class)]);
        }
        let classes = Classes { names: found.names, positive };
        let init_scores = gather(chunks, |chunk| chunk.init_scores.as_deref());
        let target = Self { objective, classes, labels, class_rows, weights, init_scores };
        let outputs = target.outputs();
        for chunk in chunks {
            if let Some(scores) = chunk.init_scores.as_ref().filter(|scores| scores.len() != chunk.rows * outputs) {
                let given = scores.len() / chunk.rows.max(1);
                return input_err!("init_score has {given} value(s) a row, but this model needs a list of {outputs}");
            }
        }
        Ok(target)
    }

    pub fn outputs(&self) -> usize {
        match self.objective {
            Objective::Regression | Objective::Binary => 1,
            Objective::Softmax | Objective::OneVsAll => self.classes.names.len(),
        }
    }
}

fn gather<'a>(chunks: &[&'a Chunk], part: impl Fn(&'a Chunk) -> Option<&'a [f64]>) -> Option<Vec<f64>> {
    Some(chunks.iter().map(|chunk| part(chunk)).collect::<Option<Vec<_>>>()?.concat())
}

fn too_many_classes<T>() -> Result<T> {
    input_err!("the label has more than {MAX_CLASSES} classes. If it is a quantity, cast it to a number and regress")
}

fn text_labels(chunks: &[&Chunk], task: &Task) -> Result<(Objective, Found, Labels)> {
    let parts = || {
        chunks.iter().filter_map(|chunk| {
            let Label::Text(column) = &chunk.label else { return None };
            match (&column.values, column.dictionary()) {
                (Values::Coded(codes, _), Some(Dictionary::Text(entries))) => Some((codes, entries)),
                _ => None,
            }
        })
    };
    let mut seen = BTreeSet::new();
    for (codes, entries) in parts() {
        let mut used = vec![false; entries.len()];
        codes.iter().for_each(|&code| used[code as usize - 1] = true);
        seen.extend(entries.iter().zip(used).filter(|(_, used)| *used).map(|(entry, _)| entry));
    }
    let objective = task.objective.unwrap_or(if seen.len() > 2 { Objective::Softmax } else { Objective::Binary });
    match objective {
        Objective::Regression => {
            let example = list_names(seen.first());
            return input_err!("objective 'regression' cannot take the text label {example}. Cast it to a number");
        }
        Objective::Binary if seen.len() > 2 => {
            let labels = list_names(&seen);
            return input_err!("objective 'binary' takes two labels, but found {labels}. Use objective 'multiclass'");
        }
        Objective::Binary if seen.len() == 1 => seen.extend(&task.positive_label),
        _ if seen.len() > MAX_CLASSES => return too_many_classes(),
        _ => {}
    }
    let names: Vec<String> = seen.into_iter().cloned().collect();
    let mut labels = Vec::new();
    for (codes, entries) in parts() {
        let classes: Vec<_> = entries.iter().map(|entry| names.binary_search(entry).unwrap_or(0) as u16).collect();
        labels.extend(codes.iter().map(|&code| classes[code as usize - 1]));
    }
    Ok((objective, Found { names, numbers: Vec::new() }, Labels::Classes(labels)))
}

fn numeric_labels(chunks: &[&Chunk], label_type: &DataType, task: &Task) -> Result<(Objective, Found, Labels)> {
    let beyond_binary =
        chunks.par_iter().find_map_first(|chunk| doubles(chunk).iter().copied().find(|&it| it != 0.0 && it != 1.0));
    let is_binary = beyond_binary.is_none() || task.positive_label.is_some();
    let objective = task.objective.unwrap_or(if is_binary { Objective::Binary } else { Objective::Regression });
    let numbers = match (objective, beyond_binary, &task.positive_label) {
        (Objective::Regression, ..) => {
            // Adding zero turns -0 into 0, which would otherwise win or lose ties by row order.
            let values = Labels::Values(convert(chunks, |label| label + 0.0));
            return Ok((objective, Found { names: vec![], numbers: vec![] }, values));
        }
        (Objective::Binary, None, None) => vec![0.0, 1.0],
        (Objective::Binary, Some(label), None) => {
            return input_err!(
                "objective 'binary' cannot take the label {label}. Use 0 and 1, or name the positive one of two \
                 values in 'positive_label'"
            );
        }
        (Objective::Binary, _, positive) => {
            let named = positive.as_ref().and_then(|label| label.parse::<f64>().ok());
            let mut numbers = distinct_classes(chunks)?;
            match named.filter(|&named| beyond_binary.is_some() || (named != 0.0 && named != 1.0)) {
                Some(named) if numbers.len() == 1 && numbers[0] != named => numbers.push(named),
                _ if beyond_binary.is_none() => numbers = vec![0.0, 1.0],
                _ => {}
            }
            if numbers.len() > 2 {
                let found = list_names(numbers.iter().map(f64::to_string));
                return input_err!("objective 'binary' takes two labels, but found {found}. Train on label = value");
            }
            numbers.sort_by(f64::total_cmp);
            numbers
        }
        _ => distinct_classes(chunks)?,
    };
    let classes = convert(chunks, |label| numbers.partition_point(|&class| class < label) as u16);
    let typed = cast(&Float64Array::from(numbers.clone()), label_type)?;
    let round_trip = cast(&typed, &DataType::Float64)?;
    if !round_trip.as_primitive::<Float64Type>().iter().eq(numbers.iter().copied().map(Some)) {
        return input_err!("positive_label is not a value of the label's type, {label_type}");
    }
    let names = cast(&typed, &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(String::from).collect();
    Ok((objective, Found { names, numbers }, Labels::Classes(classes)))
}

fn doubles(chunk: &Chunk) -> ScalarBuffer<f64> {
    if let Values::F64(doubles) = chunk.label.column().values { doubles } else { Vec::new().into() }
}

fn convert<T: bytemuck::Pod + Default + Send>(chunks: &[&Chunk], convert: impl Fn(f64) -> T + Sync) -> Vec<T> {
    let fill = |chunk: &&Chunk, piece: &mut [T]| {
        piece.iter_mut().zip(&doubles(chunk)).for_each(|(converted, &label)| *converted = convert(label));
    };
    from_pieces(chunks, |chunk| chunk.rows, fill)
}

fn distinct_classes(chunks: &[&Chunk]) -> Result<Vec<f64>> {
    let mut classes = std::collections::BTreeMap::new();
    for label in chunks.iter().flat_map(|chunk| doubles(chunk).to_vec()).map(|label| label + 0.0) {
        // From 2^53 on, two labels may have been read as one double.
        if label.fract() != 0.0 || label.abs() >= 9_007_199_254_740_992.0 {
            return input_err!("the label {label} cannot be a class. Use small whole numbers, or cast it to VARCHAR");
        }
        classes.insert(label.key(), label);
        if classes.len() > MAX_CLASSES {
            return too_many_classes();
        }
    }
    Ok(classes.into_values().collect())
}

fn class_weights(option: &ClassWeight, found: &Found, class_rows: &[u64], one_of_many: bool) -> Result<Vec<f64>> {
    if class_rows.is_empty() {
        return input_err!("class_weight needs classes, but this label means regression. Use 'weight' instead");
    }
    let ClassWeight::ByLabel(by_label) = option else {
        let present = class_rows.iter().filter(|&&rows| rows > 0).count() as f64;
        let even_share = class_rows.iter().sum::<u64>() as f64 / present;
        return Ok(class_rows.iter().map(|&rows| even_share / rows.max(1) as f64).collect());
    };
    let mut weights = vec![1.0; class_rows.len()];
    for (label, &weight) in by_label {
        match found.position(label) {
            Some(class) => weights[class] = weight,
            None if one_of_many => {}
            None => {
                let labels = list_names(&found.names);
                return input_err!("class_weight names '{label}', which is not one of the labels: {labels}");
            }
        }
    }
    Ok(weights)
}
