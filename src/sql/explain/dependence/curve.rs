//! One group's exact sums of predictions, for each class and each value of the feature.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, ListArray, StringArray, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::cast::as_large_binary_array;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err, internal_datafusion_err};
use datafusion::logical_expr::{Accumulator, ColumnarValue};
use serde::{Deserialize, Serialize};

use super::{FIRST_COLUMN, NAME};
use crate::explain::{Grid, class_of};
use crate::predict::Scorer;
use crate::sql::metrics::exact_sum::ExactSum;
use crate::sql::predict::{Models, aggregated_arguments};

fn point_fields() -> Fields {
    let text = |name| Field::new(name, DataType::Utf8, true);
    vec![text("class"), text("value"), Field::new("prediction", DataType::Float64, true)].into()
}

pub(super) fn point_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(point_fields()), true))
}

/// What is summed. It travels with the sums, so that the last stage needs no model.
#[derive(Debug, Serialize, Deserialize)]
struct Subject {
    model: [u8; 32],
    feature: String,
    classes: Vec<Option<String>>,
    values: Vec<Option<String>>,
}

impl Subject {
    fn require(&self, model: &[u8; 32], feature: &str) -> Result<()> {
        match (self.model == *model, self.feature == feature) {
            (false, _) => several("models"),
            (_, false) => several("feature names"),
            _ => Ok(()),
        }
    }
}

fn several<T>(things: &str) -> Result<T> {
    exec_err!("{NAME} was given several {things} in one group. GROUP BY what tells them apart")
}

fn damaged() -> DataFusionError {
    internal_datafusion_err!("{NAME} got a damaged partial result")
}

#[derive(Debug)]
pub(super) struct Curve {
    columns: Vec<FieldRef>,
    /// Absent until a row with a model arrives.
    subject: Option<Subject>,
    /// Absent in a stage that only merges.
    grid: Option<Grid>,
    rows: u64,
    /// By class, then value.
    sums: Vec<ExactSum>,
}

impl Curve {
    pub fn new(columns: Vec<FieldRef>) -> Self {
        Self { columns, subject: None, grid: None, rows: 0, sums: Vec::new() }
    }

    fn adopt(&mut self, subject: Subject) -> Result<()> {
        if let Some(own) = &self.subject {
            return own.require(&subject.model, &subject.feature);
        }
        self.sums = vec![ExactSum::default(); subject.classes.len() * subject.values.len()];
        self.subject = Some(subject);
        Ok(())
    }

    fn add(&mut self, scorer: &Scorer, values: &[ArrayRef]) -> Result<()> {
        let (model, id, feature) = (&scorer.ensemble, scorer.runnable.id.as_bytes(), feature_name(&values[1])?);
        let outputs = model.intercepts.len();
        let grid = match &self.grid {
            Some(grid) => grid,
            None => {
                let grid = Grid::new(model, &feature)?;
                let classes = (0..outputs).map(|output| class_of(model, output).map(String::from)).collect();
                let values = grid.values().map(|value| value.map(String::from)).collect();
                self.adopt(Subject { model: *id, feature: feature.clone(), classes, values })?;
                self.grid.insert(grid)
            }
        };
        self.subject.iter().try_for_each(|subject| subject.require(id, &feature))?;
        let arguments = aggregated_arguments(&values[FIRST_COLUMN..], &self.columns, values[0].len())?;
        let points = self.sums.len() / outputs;
        grid.predict(scorer, &arguments, |point, predictions| {
            for output in 0..outputs {
                let sum = &mut self.sums[output * points + point];
                predictions[output..].iter().step_by(outputs).for_each(|&prediction| sum.add(prediction));
            }
        })?;
        self.rows += arguments.rows as u64;
        Ok(())
    }
}

/// The name that every row of `names` holds.
fn feature_name(names: &ArrayRef) -> Result<String> {
    let names = cast(names, &DataType::Utf8View)?;
    let names = names.as_string_view();
    if names.null_count() > 0 {
        return exec_err!("{NAME}: the feature's name is NULL. Pass it as in {NAME}(model, 'x', t.*)");
    }
    if names.iter().any(|name| name != Some(names.value(0))) {
        return several("feature names");
    }
    Ok(names.value(0).into())
}

impl Accumulator for Curve {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let column = ColumnarValue::Array(Arc::clone(&values[0]));
        let models = Models::read(&column)?;
        match models.distinct.as_slice() {
            [] | [None] => Ok(()),
            [Some(model)] => self.add(&*model.open()?, values),
            [Some(model), None] | [None, Some(model)] => {
                let has_model = models.of_row.iter().map(|&model| Some(models.distinct[model as usize].is_some()));
                let has_model: BooleanArray = has_model.collect();
                let values: Vec<_> = values.iter().map(|it| filter(it, &has_model)).collect::<Result<_, _>>()?;
                self.add(&*model.open()?, &values)
            }
            _ => several("models"),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(subject) = &self.subject else { return Ok(vec![ScalarValue::LargeBinary(None)]) };
        let mut bytes = rmp_serde::to_vec(&(subject, self.rows)).map_err(|_| damaged())?;
        self.sums.iter().for_each(|sum| sum.write(&mut bytes));
        Ok(vec![ScalarValue::LargeBinary(Some(bytes))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for mut bytes in as_large_binary_array(&states[0])?.iter().flatten() {
            let (subject, rows): (Subject, u64) = rmp_serde::from_read(&mut bytes).map_err(|_| damaged())?;
            self.adopt(subject)?;
            self.rows += rows;
            self.sums.iter_mut().try_fold(bytes, |bytes, sum| sum.merge(bytes)).ok_or_else(damaged)?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(Subject { classes, values, .. }) = &self.subject else {
            return ScalarValue::try_from_array(&new_null_array(&DataType::List(point_field()), 1), 0);
        };
        let points = || classes.iter().flat_map(|class| values.iter().map(move |value| (class, value)));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(points().map(|(class, _)| class.as_deref()).collect::<StringArray>()),
            Arc::new(points().map(|(_, value)| value.as_deref()).collect::<StringArray>()),
            Arc::new(self.sums.iter().map(|sum| sum.value() / self.rows as f64).collect::<Float64Array>()),
        ];
        let points = Arc::new(StructArray::try_new(point_fields(), columns, None)?);
        let list = ListArray::try_new(point_field(), OffsetBuffer::from_lengths([points.len()]), points, None)?;
        Ok(ScalarValue::List(Arc::new(list)))
    }

    fn size(&self) -> usize {
        let texts = self.subject.iter().flat_map(|subject| subject.classes.iter().chain(&subject.values));
        let text_bytes: usize = texts.map(|text| size_of_val(text) + text.as_ref().map_or(0, String::len)).sum();
        // The grid holds the values too.
        size_of::<Self>() + size_of_val(self.sums.as_slice()) + 2 * text_bytes
    }
}
