//! The aggregate on its own: it keeps its rows, passes them on as Arrow IPC, and trains when it is evaluated.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Accumulator;

use super::Call;
use super::ledger::{out_of_memory, retained_bytes, without_encodings};
use super::watch::Watch;
use super::window::Query;
use crate::engine::Engine;
use crate::learn::TrainingSet;
use crate::sql::{memory, settings};

#[derive(Debug)]
pub(super) struct Rows {
    call: Call,
    batches: Vec<RecordBatch>,
    query: Query,
    memory: MemoryReservation,
}

impl Rows {
    pub fn new(call: Call) -> Self {
        let query = Query::of_this_thread();
        let memory = MemoryConsumer::new(call.function.sql_name()).register(&memory::pool(query.context.memory_pool()));
        Self { call, batches: Vec::new(), query, memory }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let grown = self.memory.try_grow(retained_bytes(batch.columns()));
        grown.map_err(|error| crate::Error::OutOfMemory(out_of_memory(error)))?;
        self.batches.push(batch);
        Ok(())
    }
}

impl Accumulator for Rows {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let arrays = without_encodings(&values[..values.len() - 1])?;
        let columns = arrays.into_iter().enumerate().map(|(index, array)| (index.to_string(), array, true));
        self.push(RecordBatch::try_from_iter_with_nullable(columns)?)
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
                self.push(batch?)?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let placement = self.call.placement(settings::placement(self.query.context.session_config().options()));
        let is_dropped = || self.query.is_dropped();
        let watch = Watch::new(&self.call, 1, &self.query.context, &is_dropped);
        let read = |batches: &[RecordBatch]| {
            let mut set = TrainingSet { is_group: true, ..TrainingSet::default() };
            for batch in batches {
                set.append(self.call.read(&placement, batch.columns())?)?;
            }
            Ok(set)
        };
        let learn = || self.call.results(&placement, &watch, vec![&self.batches[..]], read);
        ScalarValue::try_from_array(&Engine::shared().pool(self.call.threads())?.install(learn)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.memory.size()
    }
}
