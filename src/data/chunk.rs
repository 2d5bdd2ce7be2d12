//! A batch of training rows, checked and read into columns.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{FilterBuilder, cast};
use arrow::datatypes::{DataType, Float64Type};

use super::column::decode;
use super::{Column, ColumnSpec, Domain, Reading, ValueType, plain_type};
use crate::error::{Result, input_err, suggest};

/// Larger values could overflow a double when a gain squares their sums.
const MAX_LABEL: f64 = 1e100;
const MAX_WEIGHT: f64 = 1e18;

/// The arrays of a training batch, in order: the label, the features, then the weight and initial score if given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RowSchema {
    pub label_type: DataType,
    pub columns: Vec<ColumnSpec>,
    /// For each column, its Arrow type (its elements', for a list) and whether it is named in `categorical`.
    pub sources: Vec<(DataType, bool)>,
    pub has_weight: bool,
    pub has_init_score: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub rows: usize,
    pub features: Vec<Column>,
    /// Never missing.
    pub label: Label,
    pub weights: Option<ScalarBuffer<f64>>,
    /// Row-major, where a row has several.
    pub init_scores: Option<ScalarBuffer<f64>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Label {
    Text(Column),
    /// As they came, since booleans would grow 64-fold as doubles.
    Numbers(ArrayRef),
}

impl Label {
    /// Coded text, or doubles.
    pub fn column(&self) -> Column {
        match self {
            Self::Text(column) => column.clone(),
            Self::Numbers(array) => Column::new(array, Reading::Float).expect("the chunk was read this way once"),
        }
    }
}

impl RowSchema {
    pub fn new(
        label_type: &DataType,
        features: &[(&str, &DataType)],
        categorical: &[String],
        weight_type: Option<&DataType>,
        init_score_type: Option<&DataType>,
    ) -> Result<Self> {
        let domain = |data_type: &DataType| ValueType::of(data_type).map(|value_type| value_type.domain);
        if !matches!(domain(label_type), Some(Domain::Number | Domain::Text | Domain::Null)) {
            return input_err!("the label has type {label_type}. Cast it to a number, a boolean or a string");
        }
        if let Some(given) = weight_type.filter(|given| domain(given) != Some(Domain::Number)) {
            return input_err!("option 'weight' must be a number, not {given}");
        }
        if let Some(given) = init_score_type.filter(|given| domain(element_type(given)) != Some(Domain::Number)) {
            return input_err!("option 'init_score' must be a number, or a list with one per class, not {given}");
        }
        let names = || features.iter().map(|(name, _)| *name);
        if let Some(unknown) = categorical.iter().find(|wanted| !names().any(|name| name == *wanted)) {
            let hint = suggest(unknown, names());
            return input_err!("option 'categorical' names '{unknown}', which is not a feature.{hint}");
        }
        let source = |(name, data_type): &(&str, &DataType)| {
            (element_type(data_type).clone(), categorical.iter().any(|wanted| wanted == name))
        };
        Ok(Self {
            label_type: plain_type(label_type).clone(),
            columns: features
                .iter()
                .map(|(name, data_type)| ColumnSpec::new(name, data_type))
                .collect::<Result<_>>()?,
            sources: features.iter().map(source).collect(),
            has_weight: weight_type.is_some(),
            has_init_score: init_score_type.is_some(),
        })
    }

    fn label_is_text(&self) -> bool {
        self.label_type.is_string()
    }

    /// Reads the rows that have a label.
    pub fn read(&self, arrays: &[ArrayRef]) -> Result<Chunk> {
        let reading = if self.label_is_text() { Reading::Category } else { Reading::Float };
        let label = Column::new(&arrays[0], reading)?;
        let rows = arrays[0].len();
        if (0..rows).any(|row| label.key(row).is_none()) {
            let labelled: BooleanArray = (0..rows).map(|row| Some(label.key(row).is_some())).collect();
            let filter = FilterBuilder::new(&labelled).optimize().build();
            return self.read(&arrays.iter().map(|array| filter.filter(array)).collect::<Result<Vec<_>, _>>()?);
        }
        if let super::Values::F64(labels) = &label.values
            && let Some(huge) = labels.iter().find(|label| label.abs() > MAX_LABEL)
        {
            return input_err!("the label {huge:e} is beyond ±{MAX_LABEL:e}. Filter such rows out, or rescale it");
        }
        let mut features = Vec::new();
        for ((spec, (_, declared)), array) in self.columns.iter().zip(&self.sources).zip(&arrays[1..]) {
            features.extend(Column::expand(array, spec.reading(*declared))?);
        }
        let per_row = &arrays[1 + self.columns.len()..];
        let weights = self.has_weight.then(|| numbers("weight", &per_row[0], 0.0, MAX_WEIGHT)).transpose()?;
        let init_scores = self.has_init_score.then(|| init_scores(&per_row[per_row.len() - 1])).transpose()?;
        let label = if self.label_is_text() { Label::Text(label) } else { Label::Numbers(arrays[0].clone()) };
        Ok(Chunk { rows, features, label, weights, init_scores })
    }
}

impl Chunk {
    pub fn memory_size(&self) -> usize {
        let per_row = self.weights.iter().chain(&self.init_scores).map(|values| values.inner().len());
        self.features.iter().map(Column::memory_size).chain(per_row).sum::<usize>() + self.rows * size_of::<f64>()
    }
}

fn element_type(data_type: &DataType) -> &DataType {
    match plain_type(data_type) {
        DataType::FixedSizeList(element, _) | DataType::List(element) | DataType::LargeList(element) => {
            element.data_type()
        }
        scalar => scalar,
    }
}

fn numbers(option: &str, array: &ArrayRef, least: f64, greatest: f64) -> Result<ScalarBuffer<f64>> {
    let doubles = cast(&decode(array)?, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    if doubles.null_count() > 0 {
        return input_err!("a row's {option} is NULL. Filter such rows out, or give a default with coalesce()");
    }
    match doubles.values().iter().find(|value| !(least..=greatest).contains(*value)) {
        Some(value) if least == 0.0 && *value < 0.0 => {
            input_err!("a row has the negative {option} {value:?}. Filter such rows out, or make it 0")
        }
        Some(value) => input_err!("a row's {option} is {value:?}, but must be from {least:?} to {greatest:?}"),
        None => Ok(doubles.values().clone()),
    }
}

fn init_scores(array: &ArrayRef) -> Result<ScalarBuffer<f64>> {
    let mut values = decode(array)?;
    if values.data_type().is_nested() && values.null_count() == 0 {
        let lists = cast(&values, &DataType::new_large_list(DataType::Float64, true))?;
        let lists = lists.as_list::<i64>();
        let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        if lists.offsets().lengths().any(|length| length * lists.len() != last - first) {
            return input_err!("the lists in 'init_score' differ in length. Give each row one score per class");
        }
        values = lists.values().slice(first, last - first);
    } else if values.data_type().is_nested() {
        return input_err!("a row's init_score is NULL. Filter such rows out, or give a default with coalesce()");
    }
    numbers("init_score", &values, -MAX_LABEL, MAX_LABEL)
}
