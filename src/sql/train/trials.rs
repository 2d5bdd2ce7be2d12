//! The result of `gbdt_cv`: a list of trials.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Float64Type};
use datafusion::common::{Result, exec_err};

use crate::learn::Trial;

const SCORES: &str = "scores";

fn item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

fn choice_fields() -> Fields {
    vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Float64, true)].into()
}

fn choice_entries() -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(choice_fields()), false))
}

fn trial_fields() -> Fields {
    let fields = [
        ("options", DataType::Map(choice_entries(), false)),
        ("metric", DataType::Utf8),
        ("mean", DataType::Float64),
        ("stddev", DataType::Float64),
        (SCORES, DataType::List(item(DataType::Float64))),
        ("rounds", DataType::Int64),
    ];
    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

pub(super) fn data_type() -> DataType {
    DataType::List(item(DataType::Struct(trial_fields())))
}

/// An undefined metric is NULL.
pub(super) fn array(groups: &[Option<Vec<Trial>>]) -> Result<ArrayRef> {
    let trials = || groups.iter().flatten().flatten();
    if trials().map(|trial| trial.scores.len()).sum::<usize>() > i32::MAX as usize {
        return exec_err!("gbdt_cv has too many rows for one batch of groups. Lower datafusion.execution.batch_size");
    }
    let numbers = |values: Vec<f64>| -> ArrayRef {
        let defined = values.iter().map(|value| !value.is_nan()).collect();
        Arc::new(Float64Array::new(values.into(), Some(defined)))
    };
    let choices = || trials().flat_map(|trial| &trial.choice);
    let names = Arc::new(choices().map(|(name, _)| Some(name)).collect::<StringArray>());
    let entries =
        StructArray::try_new(choice_fields(), vec![names, numbers(choices().map(|it| it.1).collect())], None)?;
    let offsets = |length: fn(&Trial) -> usize| OffsetBuffer::from_lengths(trials().map(length));
    let scores = numbers(trials().flat_map(|trial| &trial.scores).copied().collect());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(MapArray::try_new(choice_entries(), offsets(|trial| trial.choice.len()), entries, None, false)?),
        Arc::new(trials().map(|trial| Some(&trial.metric)).collect::<StringArray>()),
        numbers(trials().map(|trial| trial.mean).collect()),
        numbers(trials().map(|trial| trial.deviation).collect()),
        Arc::new(ListArray::try_new(item(DataType::Float64), offsets(|trial| trial.scores.len()), scores, None)?),
        Arc::new(trials().map(|trial| trial.rounds as i64).collect::<Int64Array>()),
    ];
    Ok(Arc::new(ListArray::try_new(
        item(DataType::Struct(trial_fields())),
        OffsetBuffer::from_lengths(groups.iter().map(|group| group.as_ref().map_or(0, Vec::len))),
        Arc::new(StructArray::try_new(trial_fields(), columns, None)?),
        Some(groups.iter().map(Option::is_some).collect()),
    )?))
}

/// A ticket has the size of a double, so a group's tickets can travel as the scores of one trial.
pub(super) fn disguise(tickets: impl Iterator<Item = Vec<u8>>) -> Result<ArrayRef> {
    let carrier = |bytes: Vec<u8>| {
        Some(vec![Trial {
            scores: bytes.as_chunks().0.iter().map(|&ticket| f64::from_ne_bytes(ticket)).collect(),
            ..Trial::default()
        }])
    };
    array(&tickets.map(carrier).collect::<Vec<_>>())
}

pub(super) fn tickets(disguised: &ArrayRef) -> Vec<&[u8]> {
    let groups = disguised.as_list::<i32>();
    let scores = groups.values().as_struct()[SCORES].as_list::<i32>();
    let values = scores.values().as_primitive::<Float64Type>().values();
    let start = |trial: i32| scores.offsets()[trial as usize] as usize;
    groups
        .offsets()
        .windows(2)
        .map(|trials| bytemuck::cast_slice(&values[start(trials[0])..start(trials[1])]))
        .collect()
}
