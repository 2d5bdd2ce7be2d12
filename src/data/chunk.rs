//! A batch of training rows, checked and read into columns.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float64Type};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::column::{decode, gather};
use super::{Binner, Column, ColumnSpec, Cuts, Domain, Features, Reading, ValueType, Values, plain_type};
use crate::error::{Result, input_err, suggest};

pub(crate) const MAX_FEATURES: usize = 1 << 20;
/// Larger values could overflow a double when a gain squares their sums.
const MAX_LABEL: f64 = 1e100;
const MAX_WEIGHT: f64 = 1e18;

/// Something for each option whose value is an expression over the row.
#[derive(Clone, Copy)]
pub(crate) struct PerRow<T> {
    pub weight: Option<T>,
    pub init_score: Option<T>,
    pub query_id: Option<T>,
}

/// What the columns of a training batch hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RowSchema {
    pub label_type: DataType,
    pub columns: Vec<ColumnSpec>,
    /// For each column, its Arrow type (its elements', for a list) and whether it is named in `categorical`.
    pub sources: Vec<(DataType, bool)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub rows: usize,
    pub features: Features,
    /// Never missing.
    pub label: Label,
    pub weights: Option<ScalarBuffer<f64>>,
    /// Row-major, where a row has several.
    pub init_scores: Option<ScalarBuffer<f64>>,
    /// A hash of each row's `query_id`.
    pub queries: Option<ScalarBuffer<u64>>,
    /// Of each row's contents, if the scan has hashed them. It must before bins replace any.
    pub hashes: Option<ScalarBuffer<u64>>,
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
        per_row: PerRow<&DataType>,
    ) -> Result<Self> {
        let domain = |data_type: &DataType| ValueType::of(data_type).map(|value_type| value_type.domain);
        if !matches!(domain(label_type), Some(Domain::Number | Domain::Text | Domain::Null)) {
            return input_err!("the label has type {label_type}. Cast it to a number, a boolean or a string");
        }
        if let Some(given) = per_row.weight.filter(|given| domain(given) != Some(Domain::Number)) {
            return input_err!("option 'weight' must be a number, not {given}");
        }
        if let Some(given) = per_row.init_score.filter(|given| domain(element_type(given)) != Some(Domain::Number)) {
            return input_err!("option 'init_score' must be a number, or a list with one per class, not {given}");
        }
        if let Some(given) = per_row.query_id.filter(|given| domain(given).is_none()) {
            return input_err!("option 'query_id' must be a number, a time or a string, not {given}. Cast it");
        }
        let names = || features.iter().map(|(name, _)| *name);
        if let Some(unknown) = categorical.iter().find(|wanted| !names().any(|name| name == *wanted)) {
            let hint = suggest(unknown, names());
            return input_err!("option 'categorical' names '{unknown}', which is not a feature.{hint}");
        }
        let source = |(name, data_type): &(&str, &DataType)| {
            (element_type(data_type).clone(), categorical.iter().any(|wanted| wanted == name))
        };
        let columns: Vec<_> =
            features.iter().map(|(name, data_type)| ColumnSpec::new(name, data_type)).collect::<Result<_>>()?;
        let count: usize = columns.iter().map(ColumnSpec::feature_count).sum();
        if count > MAX_FEATURES {
            return input_err!("a model takes at most {MAX_FEATURES} features, and this has {count}. Leave some out");
        }
        Ok(Self { label_type: plain_type(label_type).clone(), columns, sources: features.iter().map(source).collect() })
    }

    fn label_is_text(&self) -> bool {
        self.label_type.is_string()
    }

    /// Each feature's column, and its element in that column.
    pub fn features(&self) -> impl Iterator<Item = (usize, usize)> {
        let columns = self.columns.iter().enumerate();
        columns.flat_map(|(column, spec)| (0..spec.feature_count()).map(move |element| (column, element)))
    }

    /// The binner for a feature of one of the columns.
    pub fn binner(&self, column: usize, cuts: &Cuts) -> Binner {
        Binner::new(cuts, &self.columns[column].value_type, &self.sources[column].0).0
    }

    /// The bytes of one value, for each feature that is not read as codes.
    pub fn number_widths(&self) -> Result<Vec<usize>> {
        let mut widths = Vec::new();
        for (spec, (source, declared)) in self.columns.iter().zip(&self.sources) {
            let width = match Column::new(&new_empty_array(source), spec.reading(*declared))?.values {
                Values::F32(_) | Values::I32(_) => 4,
                Values::F64(_) | Values::I64(_) => 8,
                Values::Coded(..) => continue,
            };
            widths.resize(widths.len() + spec.feature_count(), width);
        }
        Ok(widths)
    }

    fn read_label(&self, labels: &ArrayRef) -> Result<Column> {
        Column::new(labels, if self.label_is_text() { Reading::Category } else { Reading::Float })
    }

    /// Which rows have a label.
    pub fn labelled(&self, labels: &ArrayRef) -> Result<BooleanBuffer> {
        let label = self.read_label(labels)?;
        Ok(BooleanBuffer::collect_bool(labels.len(), |row| label.key(row).is_some()))
    }

    /// Every row must have a label.
    pub fn read(&self, labels: &ArrayRef, columns: &[ArrayRef], per_row: PerRow<&ArrayRef>) -> Result<Chunk> {
        let label = self.read_label(labels)?;
        if let Values::F64(values) = &label.values
            && let Some(huge) = values.iter().find(|label| label.abs() > MAX_LABEL)
        {
            return input_err!("the label {huge:e} is beyond ±{MAX_LABEL:e}. Filter such rows out, or rescale it");
        }
        let mut features = Vec::new();
        for ((spec, (_, declared)), array) in self.columns.iter().zip(&self.sources).zip(columns) {
            Column::expand(array, spec.reading(*declared), &mut features)?;
        }
        Ok(Chunk {
            rows: labels.len(),
            features: Features::new(features),
            label: if self.label_is_text() { Label::Text(label) } else { Label::Numbers(labels.clone()) },
            weights: per_row.weight.map(|weights| numbers("weight", weights, 0.0, MAX_WEIGHT)).transpose()?,
            init_scores: per_row.init_score.map(init_scores).transpose()?,
            queries: per_row.query_id.map(queries).transpose()?,
            hashes: None,
        })
    }
}

impl Chunk {
    pub fn memory_size(&self) -> usize {
        let per_row = self.weights.iter().chain(&self.init_scores).map(|values| values.inner().len());
        let words = 1 + usize::from(self.queries.is_some()) + usize::from(self.hashes.is_some());
        self.features.memory_size() + per_row.sum::<usize>() + self.rows * words * 8
    }

    pub fn has_weight(&self) -> bool {
        self.weights.as_ref().map_or(self.rows > 0, |weights| weights.iter().any(|&weight| weight > 0.0))
    }

    pub fn add_init_scores(&mut self, mut margins: Vec<f64>) -> Result<()> {
        if let Some(given) = &self.init_scores {
            if given.len() != margins.len() {
                let [given, needed] = [given.len(), margins.len()].map(|length| length / self.rows);
                return input_err!("init_score has {given} value(s) a row, but this model needs a list of {needed}");
            }
            margins.iter_mut().zip(given).for_each(|(margin, given)| *margin += given);
        }
        self.init_scores = Some(margins.into());
        Ok(())
    }

    /// A copy of some rows.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let init_scores = self.init_scores.as_ref().map(|scores| {
            let width = scores.len() / self.rows.max(1);
            rows.iter().flat_map(|&row| &scores[row as usize * width..][..width]).copied().collect()
        });
        Ok(Self {
            rows: rows.len(),
            features: self.features.take(rows),
            label: match &self.label {
                Label::Text(column) => Label::Text(column.take(rows)),
                Label::Numbers(array) => Label::Numbers(take(array, &UInt32Array::from(rows.to_vec()), None)?),
            },
            weights: self.weights.as_ref().map(|weights| gather(weights, rows)),
            init_scores,
            queries: self.queries.as_ref().map(|queries| gather(queries, rows)),
            hashes: self.hashes.as_ref().map(|hashes| gather(hashes, rows)),
        })
    }
}

/// Each chunk with the number of its first row.
pub(crate) fn numbered<'a>(chunks: &[&'a Chunk]) -> Vec<(&'a Chunk, usize)> {
    let starts = chunks.iter().scan(0, |next, chunk| Some(std::mem::replace(next, *next + chunk.rows)));
    chunks.iter().copied().zip(starts).collect()
}

/// Copies of the rows whose numbers pass the test. If there are none, an empty chunk still shows what rows hold.
pub(crate) fn select(chunks: &[&Chunk], is_wanted: impl Fn(usize) -> bool + Sync) -> Result<Vec<Chunk>> {
    let of_chunk = |(chunk, start): (&Chunk, usize)| {
        let rows: Vec<_> = (0..chunk.rows as u32).filter(|&row| is_wanted(start + row as usize)).collect();
        (!rows.is_empty()).then(|| chunk.take(&rows))
    };
    let selected: Vec<_> =
        numbered(chunks).into_par_iter().with_min_len(4).filter_map(of_chunk).collect::<Result<_>>()?;
    if selected.is_empty() { Ok(vec![chunks[0].take(&[])?]) } else { Ok(selected) }
}

fn queries(array: &ArrayRef) -> Result<ScalarBuffer<u64>> {
    let column = Column::new(array, Reading::Category)?;
    let (codes, entries) = column.categories();
    if codes.contains(&0) {
        return input_err!("a row's query_id is NULL. Filter such rows out, or give a default with coalesce()");
    }
    let hashes: Vec<_> = entries.iter().flatten().map(|entry| xxh3_64(entry.as_bytes())).collect();
    Ok(codes.iter().map(|&code| hashes[code as usize - 1]).collect())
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
