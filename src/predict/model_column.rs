//! Models in Arrow columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray, downcast_run_array};
use arrow::datatypes::{DataType, Field, Fields};

use crate::error::{Result, input_err};

/// A join copies a plain binary column for each row. It shares the buffers of a view inside a struct.
pub(crate) fn model_fields() -> Fields {
    vec![Field::new("bytes", DataType::BinaryView, true)].into()
}

pub(crate) fn model_type() -> DataType {
    DataType::Struct(model_fields())
}

pub(crate) fn model_array<B: AsRef<[u8]>>(models: impl IntoIterator<Item = Option<B>>) -> ArrayRef {
    let bytes: BinaryViewArray = models.into_iter().collect();
    let nulls = bytes.nulls().cloned();
    Arc::new(StructArray::new(model_fields(), vec![Arc::new(bytes)], nulls))
}

/// Each row's model, borrowed from any binary encoding.
pub(crate) fn model_bytes(column: &dyn Array) -> Result<Vec<Option<&[u8]>>> {
    let mut rows = match column.data_type() {
        _ if column.logical_null_count() == column.len() => return Ok(vec![None; column.len()]),
        DataType::Struct(fields) if fields.len() == 1 && fields[0].name() == "bytes" => {
            model_bytes(column.as_struct().column(0))?
        }
        DataType::BinaryView => column.as_binary_view().iter().collect(),
        DataType::Binary => column.as_binary::<i32>().iter().collect(),
        DataType::LargeBinary => column.as_binary::<i64>().iter().collect(),
        DataType::FixedSizeBinary(_) => column.as_fixed_size_binary().iter().collect(),
        DataType::Dictionary(..) => {
            let dictionary = column.as_any_dictionary();
            let entries = model_bytes(dictionary.values())?;
            dictionary.normalized_keys().into_iter().map(|key| entries[key]).collect()
        }
        DataType::RunEndEncoded(..) => downcast_run_array! {
            column => {
                let entries = model_bytes(column.values())?;
                (0..column.len()).map(|row| entries[column.get_physical_index(row)]).collect()
            },
            other => return input_err!("a model cannot have the run ends of {other}")
        },
        text if text.is_string() => {
            let row = (0..column.len()).find(|&row| column.is_valid(row)).unwrap_or(0);
            let name: String = arrow::util::display::array_value_to_string(column, row)?.chars().take(80).collect();
            return input_err!(
                "there is no stored model named '{name}'. Pass the model itself, such as (SELECT model FROM m)"
            );
        }
        other => return input_err!("the first argument must be a model from train_gbdt, but it has type {other}"),
    };
    if let Some(nulls) = column.nulls() {
        rows.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(row, _)| *row = None);
    }
    Ok(rows)
}
