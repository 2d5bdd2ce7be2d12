//! The models in a call's first argument.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use foldhash::HashMap;

use crate::engine::Stored;
use crate::predict::model_bytes;

/// Open them one at a time, as a batch may have more than the memory can hold open.
pub(in crate::sql) struct Models<'a> {
    /// `None` stands for NULL.
    pub distinct: Vec<Option<Stored<'a>>>,
    /// An index into `distinct` for each row, or one for all if the argument is a constant.
    pub of_row: Vec<u32>,
}

impl<'a> Models<'a> {
    pub fn read(argument: &'a ColumnarValue) -> Result<Self> {
        Ok(match argument {
            ColumnarValue::Scalar(constant) => Self { distinct: vec![of_constant(constant)?], of_row: vec![0] },
            ColumnarValue::Array(column) => Self::of(model_bytes(column)?),
        })
    }

    /// Rows that share a model share its memory, so the bytes at an address are hashed once.
    fn of(rows: Vec<Option<&'a [u8]>>) -> Self {
        let (mut distinct, mut of_row) = (Vec::new(), Vec::with_capacity(rows.len()));
        let (mut by_address, mut by_key) = (HashMap::default(), HashMap::default());
        for run in rows.chunk_by(|a, b| a.map(std::ptr::from_ref) == b.map(std::ptr::from_ref)) {
            let index = *by_address.entry(run[0].map(std::ptr::from_ref)).or_insert_with(|| {
                let model = run[0].map(Stored::new);
                *by_key.entry(model.map(Stored::key)).or_insert_with(|| {
                    distinct.push(model);
                    distinct.len() as u32 - 1
                })
            });
            of_row.extend(std::iter::repeat_n(index, run.len()));
        }
        Self { distinct, of_row }
    }
}

fn of_constant(constant: &ScalarValue) -> Result<Option<Stored<'_>>> {
    use ScalarValue::*;
    match constant {
        Binary(bytes) | BinaryView(bytes) | LargeBinary(bytes) | FixedSizeBinary(_, bytes) => {
            Ok(bytes.as_deref().map(Stored::new))
        }
        Struct(model) => Ok(Stored::of_constant(model)?),
        Dictionary(_, value) | RunEndEncoded(_, _, value) => of_constant(value),
        // No other type holds a model, so this is a NULL or an error.
        other => Ok(model_bytes(&other.to_array()?).map(|_| None)?),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryArray};
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, Field};

    use super::*;

    #[test]
    fn models_are_told_apart_unopened_in_any_encoding() {
        use DataType::*;
        let rows = [Some(&b"first"[..]), None, Some(b"other"), Some(b"first")];
        let plain: ArrayRef = Arc::new(BinaryArray::from_iter(rows));
        let runs =
            RunEndEncoded(Field::new("run_ends", Int32, false).into(), Field::new("values", Binary, true).into());
        let types = [Binary, LargeBinary, BinaryView, FixedSizeBinary(5), Dictionary(Int8.into(), Binary.into()), runs];
        let columns = types.iter().map(|to| cast(&plain, to).unwrap()).chain([crate::predict::model_array(rows)]);
        for column in columns {
            let argument = ColumnarValue::Array(Arc::clone(&column));
            assert_eq!(Models::read(&argument).unwrap().of_row, [0, 1, 2, 0], "{}", column.data_type());
            for (row, expected) in rows.into_iter().enumerate() {
                let constant = ScalarValue::try_from_array(&column, row).unwrap();
                let keys = [of_constant(&constant).unwrap(), expected.map(Stored::new)].map(|it| it.map(Stored::key));
                assert_eq!(keys[0], keys[1], "{}", column.data_type());
            }
        }
    }
}
