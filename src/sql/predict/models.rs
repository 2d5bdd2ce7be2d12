//! The models in a call's first argument.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use foldhash::HashMap;

use crate::engine::Engine;
use crate::predict::{Scorer, model_bytes};

pub(in crate::sql) struct Models {
    /// `None` stands for NULL.
    pub distinct: Vec<Option<Arc<Scorer>>>,
    /// An index into `distinct` for each row, or one for all if the argument is a constant.
    pub of_row: Vec<u32>,
}

impl Models {
    pub fn read(argument: &ColumnarValue) -> Result<Self> {
        use ScalarValue::{Binary, BinaryView, LargeBinary};
        match argument {
            ColumnarValue::Scalar(Binary(bytes) | BinaryView(bytes) | LargeBinary(bytes)) => {
                Self::of(vec![bytes.as_deref()])
            }
            ColumnarValue::Scalar(ScalarValue::Struct(model)) => Self::of(model_bytes(model.as_ref())?),
            ColumnarValue::Scalar(other) => Self::of(model_bytes(&other.to_array()?)?),
            ColumnarValue::Array(column) => Self::of(model_bytes(column)?),
        }
    }

    /// Rows that share a model share its memory, so the bytes at an address are looked up once.
    fn of(rows: Vec<Option<&[u8]>>) -> Result<Self> {
        let mut models = Self { distinct: Vec::new(), of_row: Vec::with_capacity(rows.len()) };
        let (mut by_address, mut by_id) = (HashMap::default(), HashMap::default());
        for run in rows.chunk_by(|a, b| a.map(std::ptr::from_ref) == b.map(std::ptr::from_ref)) {
            let (bytes, address) = (run[0], run[0].map(std::ptr::from_ref));
            let index = match by_address.get(&address) {
                Some(&index) => index,
                None => {
                    let scorer = bytes.map(|bytes| Engine::shared().scorer(bytes)).transpose()?;
                    let index = *by_id.entry(scorer.as_ref().map(|scorer| scorer.runnable.id)).or_insert_with(|| {
                        models.distinct.push(scorer);
                        models.distinct.len() as u32 - 1
                    });
                    by_address.insert(address, index);
                    index
                }
            };
            models.of_row.extend(std::iter::repeat_n(index, run.len()));
        }
        Ok(models)
    }
}
