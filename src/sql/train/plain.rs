//! The aggregate on its own: it keeps its rows, passes them on as Arrow IPC, and trains when it is evaluated.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::Call;
use super::ledger::{retained_bytes, without_encodings};

use crate::engine::{Engine, Placement};
use crate::learn::TrainingSet;

#[derive(Debug)]
pub(super) struct Rows {
    call: Call,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Rows {
    pub fn new(call: Call) -> Self {
        Self { call, batches: Vec::new(), bytes: 0 }
    }

    fn push(&mut self, batch: RecordBatch) {
        self.bytes += retained_bytes(batch.columns());
        self.batches.push(batch);
    }
}

impl Accumulator for Rows {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let arrays = without_encodings(&values[..values.len() - 1])?;
        let columns = arrays.into_iter().enumerate().map(|(index, array)| (index.to_string(), array, true));
        self.push(RecordBatch::try_from_iter_with_nullable(columns)?);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(first) = self.batches.first() else { return Ok(vec![ScalarValue::LargeBinary(None)]) };
        let mut writer = StreamWriter::try_new(Vec::new(), first.schema_ref())?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(vec![ScalarValue::LargeBinary(Some(writer.into_inner()?))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for state in states[0].as_binary::<i64>().iter().flatten() {
            for batch in StreamReader::try_new(state, None)? {
                self.push(batch?);
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let placement = self.call.placement(Placement::default());
        let read = |batches: &[RecordBatch]| {
            let mut set = TrainingSet { is_group: true, ..TrainingSet::default() };
            for batch in batches {
                set.append(self.call.read(&placement, batch.columns())?)?;
            }
            Ok(set)
        };
        let learn = || self.call.results(&placement, &(), vec![&self.batches[..]], read);
        ScalarValue::try_from_array(&Engine::shared().pool(self.call.threads())?.install(learn)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }
}
