//! The label rules: which objective the labels mean, and which classes they hold.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray, Float64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Objective;
use super::classes::RowClasses;
use super::ranking::MAX_RELEVANCE;
use crate::data::{Chunk, Keyed, Label, Values};
use crate::error::{Result, input_err, list_names};
use crate::pages::from_pieces;
use crate::team::Team;

/// Each class costs a tree a round, so a label with more is almost surely a mistake.
const MAX_CLASSES: usize = 4_096;
const UNKNOWN_CLASS: u16 = u16::MAX;

/// This process's rows, and those who have the others.
type TeamRows<'a> = (&'a Team, &'a [&'a Chunk]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Classes {
    /// In order of value, spelled as `CAST(label AS VARCHAR)` spells them. Empty unless the objective has classes.
    pub names: Vec<String>,
    /// For a binary model, unless it saw one string label and was not told which is positive.
    pub positive: Option<u32>,
}

pub(crate) enum Labels {
    Values(Vec<f64>),
    Classes(RowClasses),
}

impl Labels {
    /// Empty if the objective has classes.
    pub fn values(&self) -> &[f64] {
        if let Self::Values(values) = self { values } else { &[] }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Values(values) => bytemuck::cast_slice(values),
            Self::Classes(classes) => classes.bytes(),
        }
    }

    /// What a row takes of `bytes`.
    pub fn bits(&self) -> u32 {
        match self {
            Self::Values(_) => 64,
            Self::Classes(RowClasses::Shorts(_)) => 16,
            Self::Classes(RowClasses::Bits { .. }) => 1,
        }
    }

    /// Empty unless the objective has classes.
    pub fn classes(&self) -> impl Iterator<Item = u16> {
        let classes = if let Self::Classes(classes) = self { Some(classes) } else { None };
        classes.into_iter().flat_map(RowClasses::iter)
    }
}

/// What one model's labels mean. It is settled once, so that all subsets of the rows agree on it.
pub(crate) struct Labelling {
    pub objective: Objective,
    pub classes: Classes,
    /// If the label is not text, the number that each class stands for.
    numbers: Vec<f64>,
}

fn as_number(label: &str) -> Option<f64> {
    match label.to_lowercase().as_str() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        other => other.parse().ok(),
    }
}

impl Labelling {
    pub fn find(
        rows: TeamRows,
        label_type: &DataType,
        objective: Option<Objective>,
        positive_label: Option<&String>,
    ) -> Result<Self> {
        let mut found = match label_type.is_string() {
            true => Self::of_text(rows, objective, positive_label)?,
            false => Self::of_numbers(rows, label_type, objective, positive_label)?,
        };
        found.classes.positive = match (positive_label, found.objective) {
            (Some(wanted), Objective::Binary) => match found.position(wanted) {
                Some(class) => Some(class as u32),
                None => {
                    let labels = list_names(&found.classes.names);
                    return input_err!("positive_label '{wanted}' is not one of the labels, which are {labels}");
                }
            },
            (Some(_), _) => {
                return input_err!("positive_label needs a label with two values. Train on label = 'value' instead");
            }
            (None, Objective::Binary) => (found.classes.names.len() == 2).then_some(1),
            (None, _) => None,
        };
        Ok(found)
    }

    /// For more rows of a model's task, which need not hold all its classes.
    pub fn of_model(rows: TeamRows, label_type: &DataType, objective: Objective, classes: &Classes) -> Result<Self> {
        if !objective.has_classes() {
            return Self::find(rows, label_type, Some(objective), None);
        }
        let names = classes.names.iter().filter(|_| !label_type.is_string());
        let numbers = names.map(|name| as_number(name).unwrap_or(f64::NAN)).collect();
        Ok(Self { objective, classes: classes.clone(), numbers })
    }

    pub fn outputs(&self) -> usize {
        if self.objective.is_multiclass() { self.classes.names.len() } else { 1 }
    }

    /// The class that an option names.
    pub fn position(&self, label: &str) -> Option<usize> {
        let by_number = || self.numbers.iter().position(|&class| Some(class) == as_number(label));
        self.classes.names.iter().position(|name| name == label).or_else(by_number)
    }

    pub fn read(&self, chunks: &[&Chunk]) -> Result<Labels> {
        if !self.objective.has_classes() {
            // Adding zero turns -0 into 0, which would otherwise win or lose ties by row order.
            let fill = |chunk: &&Chunk, piece: &mut [f64]| {
                piece.iter_mut().zip(&doubles(chunk)).for_each(|(value, label)| *value = label + 0.0);
                Ok(())
            };
            return Ok(Labels::Values(from_pieces(chunks, |chunk| chunk.rows, fill)?));
        }
        let by_name: HashMap<_, _> = self.classes.names.iter().map(String::as_str).zip(0..).collect();
        let mut by_key: Vec<_> = self.numbers.iter().map(|number| number.key()).zip(0..).collect();
        by_key.sort_unstable();
        let fill = |chunk: &&Chunk, piece: &mut [u16]| {
            match &chunk.label {
                Label::Text(column) => {
                    let (codes, entries) = column.categories();
                    let known: Vec<_> =
                        entries.iter().flatten().map(|it| by_name.get(it).copied().unwrap_or(UNKNOWN_CLASS)).collect();
                    piece.iter_mut().zip(codes).for_each(|(class, &code)| *class = known[code as usize - 1]);
                }
                Label::Numbers(_) => piece.iter_mut().zip(&doubles(chunk)).for_each(|(class, label)| {
                    let found = by_key.binary_search_by_key(&label.key(), |(key, _)| *key);
                    *class = found.map_or(UNKNOWN_CLASS, |index| by_key[index].1);
                }),
            }
            Ok(())
        };
        let mut all = RowClasses::with_room(self.classes.names.len(), chunks.iter().map(|chunk| chunk.rows).sum());
        // A few at a time, since the allocator might keep a long vector's memory for the whole of training.
        for chunks in chunks.chunks(128) {
            let classes = from_pieces(chunks, |chunk| chunk.rows, fill)?;
            if classes.contains(&UNKNOWN_CLASS) {
                let row = classes.iter().take_while(|&&class| class != UNKNOWN_CLASS).count();
                return input_err!(
                    "the label '{}' is not one of init_model's classes, which are {}. Train a new model instead",
                    spell(chunks, row),
                    list_names(&self.classes.names)
                );
            }
            all.extend(&classes);
        }
        Ok(Labels::Classes(all))
    }

    fn of_text(
        (team, chunks): TeamRows,
        objective: Option<Objective>,
        positive_label: Option<&String>,
    ) -> Result<Self> {
        let mut seen = BTreeSet::new();
        for chunk in chunks {
            let Label::Text(column) = &chunk.label else { continue };
            let (codes, entries) = column.categories();
            let mut used = vec![false; entries.len()];
            codes.iter().for_each(|&code| used[code as usize - 1] = true);
            seen.extend(entries.iter().flatten().zip(used).filter(|(_, used)| *used).map(|(entry, _)| entry));
        }
        let own: Vec<String> = seen.into_iter().take(MAX_CLASSES + 1).map(String::from).collect();
        let mut seen: BTreeSet<_> = team.share(own)?.into_iter().flatten().collect();
        let objective = objective.unwrap_or(if seen.len() > 2 { Objective::Softmax } else { Objective::Binary });
        match objective {
            _ if !objective.has_classes() => {
                let (name, example) = (objective.name(), list_names(seen.first()));
                return input_err!("objective '{name}' cannot take the text label {example}. Cast it to a number");
            }
            Objective::Binary if seen.len() > 2 => {
                let labels = list_names(&seen);
                return input_err!(
                    "objective 'binary' takes two labels, but found {labels}. Use objective 'multiclass'"
                );
            }
            Objective::Binary if seen.len() == 1 => seen.extend(positive_label.cloned()),
            _ if seen.len() > MAX_CLASSES => return too_many_classes(),
            _ => {}
        }
        let classes = Classes { names: seen.into_iter().collect(), positive: None };
        Ok(Self { objective, classes, numbers: Vec::new() })
    }

    fn of_numbers(
        rows: TeamRows,
        label_type: &DataType,
        objective: Option<Objective>,
        positive_label: Option<&String>,
    ) -> Result<Self> {
        let beyond_binary = first_label(rows, |label| label != 0.0 && label != 1.0)?;
        let is_binary = beyond_binary.is_none() || positive_label.is_some();
        let objective = objective.unwrap_or(if is_binary { Objective::Binary } else { Objective::Regression });
        let numbers = match objective {
            Objective::Binary => two_classes(rows, beyond_binary, positive_label)?,
            _ if objective.has_classes() => distinct_classes(rows)?,
            _ => {
                check_range(rows, objective)?;
                return Ok(Self { objective, classes: Classes::default(), numbers: Vec::new() });
            }
        };
        let typed = cast(&Float64Array::from(numbers.clone()), label_type)?;
        let round_trip = cast(&typed, &DataType::Float64)?;
        if !round_trip.as_primitive::<Float64Type>().iter().eq(numbers.iter().copied().map(Some)) {
            return input_err!("positive_label is not a value of the label's type, {label_type}");
        }
        let names = cast(&typed, &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(String::from).collect();
        Ok(Self { objective, classes: Classes { names, positive: None }, numbers })
    }
}

fn too_many_classes<T>() -> Result<T> {
    input_err!("the label has more than {MAX_CLASSES} classes. If it is a quantity, cast it to a number and regress")
}

fn doubles(chunk: &Chunk) -> ScalarBuffer<f64> {
    if let Values::F64(doubles) = chunk.label.column().values { doubles } else { Vec::new().into() }
}

fn first_label((team, chunks): TeamRows, is_wanted: impl Fn(f64) -> bool + Sync) -> Result<Option<f64>> {
    let in_chunk = |chunk: &&Chunk| doubles(chunk).iter().copied().find(|&it| is_wanted(it));
    Ok(team.share(chunks.par_iter().with_min_len(4).find_map_first(in_chunk))?.into_iter().flatten().next())
}

/// A row's label, for a message.
fn spell(chunks: &[&Chunk], row: usize) -> String {
    let (chunk, start) = crate::data::numbered(chunks).into_iter().rfind(|(_, start)| *start <= row).expect("row 0");
    match &chunk.label {
        Label::Text(column) => {
            let (codes, entries) = column.categories();
            entries.value(codes[row - start] as usize - 1).into()
        }
        Label::Numbers(_) => doubles(chunk)[row - start].to_string(),
    }
}

fn check_range(rows: TeamRows, objective: Objective) -> Result<()> {
    let (allowed, accepts): (_, fn(f64) -> bool) = match objective {
        Objective::Poisson | Objective::Tweedie => ("0 or more", |label| label >= 0.0),
        Objective::Gamma => ("above 0", |label| label > 0.0),
        Objective::CrossEntropy => ("from 0 to 1", |label| (0.0..=1.0).contains(&label)),
        Objective::LambdaRank => {
            ("whole numbers from 0 to 30", |label| (0.0..=MAX_RELEVANCE).contains(&label) && label.fract() == 0.0)
        }
        _ => return Ok(()),
    };
    match first_label(rows, |label| !accepts(label))? {
        Some(label) => input_err!(
            "objective '{}' cannot take the label {label}, since its labels must be {allowed}. Filter such rows out, \
             or choose another objective",
            objective.name()
        ),
        None => Ok(()),
    }
}

/// `beyond_binary` is a label other than 0 and 1, if there is one.
fn two_classes(rows: TeamRows, beyond_binary: Option<f64>, positive_label: Option<&String>) -> Result<Vec<f64>> {
    if let (Some(label), None) = (beyond_binary, positive_label) {
        return input_err!(
            "objective 'binary' cannot take the label {label}. Use 0 and 1, or name the positive one of two values in \
             'positive_label'"
        );
    }
    let named = positive_label.and_then(|label| label.parse::<f64>().ok());
    if beyond_binary.is_none() && named.is_none_or(|named| named == 0.0 || named == 1.0) {
        return Ok(vec![0.0, 1.0]);
    }
    let mut numbers = distinct_classes(rows)?;
    // A group may lack the positive class.
    if let ([only], Some(named)) = (&numbers[..], named)
        && *only != named
    {
        numbers.push(named);
        numbers.sort_by(f64::total_cmp);
    }
    if numbers.len() > 2 {
        let found = list_names(numbers.iter().map(f64::to_string));
        return input_err!("objective 'binary' takes two labels, but found {found}. Train on label = value");
    }
    Ok(numbers)
}

fn distinct_classes((team, chunks): TeamRows) -> Result<Vec<f64>> {
    let mut classes = BTreeMap::new();
    for label in chunks.iter().flat_map(|chunk| doubles(chunk).to_vec()).map(|label| label + 0.0) {
        // From 2^53 on, two labels may have been read as one double.
        if label.fract() != 0.0 || label.abs() >= 9_007_199_254_740_992.0 {
            return input_err!("the label {label} cannot be a class. Use small whole numbers, or cast it to VARCHAR");
        }
        classes.insert(label.key(), label);
        if classes.len() > MAX_CLASSES {
            break;
        }
    }
    let classes: BTreeMap<_, _> = team.share(classes)?.into_iter().flatten().collect();
    if classes.len() > MAX_CLASSES { too_many_classes() } else { Ok(classes.into_values().collect()) }
}
