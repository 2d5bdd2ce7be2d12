//! The host's accumulator for training. It would block the thread that must notice Ctrl-C, so it only keeps rows, and
//! its result is a ticket that the operator above it redeems.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::Accumulator;
use datafusion_gbdt::ffi::Learner;

use super::call::Call;

/// One model's rows.
pub struct Job {
    pub ticket: u64,
    pub call: Arc<Call>,
    pub rows: Vec<RecordBatch>,
}

thread_local! {
    /// Present while an operator polls the host's aggregate, which evaluates on the same thread.
    static JOBS: RefCell<Option<Vec<Job>>> = const { RefCell::new(None) };
}

/// Adds to `jobs` those that accumulators give up during `poll`.
pub fn receive<T>(jobs: &mut Vec<Job>, poll: impl FnOnce() -> T) -> T {
    let outer = JOBS.replace(Some(Vec::new()));
    let polled = poll();
    jobs.extend(JOBS.replace(outer).unwrap_or_default());
    polled
}

#[derive(Debug)]
pub struct Collect {
    learner: Learner,
    call: Arc<Call>,
    rows: Vec<RecordBatch>,
    bytes: usize,
    /// A window asks again for each of its rows.
    ticket: Option<u64>,
}

impl Collect {
    pub fn new(learner: Learner, call: Arc<Call>) -> Self {
        Self { learner, call, rows: Vec::new(), bytes: 0, ticket: None }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.ticket.is_some() {
            let name = self.call.name();
            return exec_err!("{name} cannot run over a moving window, which would train for every row. Use GROUP BY");
        }
        for column in batch.columns() {
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        self.rows.push(batch);
        Ok(())
    }

    fn give_up_rows(&mut self) -> Result<u64> {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        let ticket = NEXT_TICKET.fetch_add(1, Relaxed);
        let job = Job { ticket, call: Arc::clone(&self.call), rows: std::mem::take(&mut self.rows) };
        match JOBS.with_borrow_mut(|jobs| jobs.as_mut().map(|jobs| jobs.push(job))) {
            Some(()) => Ok(ticket),
            None => exec_err!(
                "{} cannot train in this session. Call datafusion_gbdt.register(ctx) before making the DataFrame",
                self.call.name()
            ),
        }
    }
}

impl Accumulator for Collect {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.push(self.call.read(values)?)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(first) = self.rows.first() else { return Ok(vec![ScalarValue::LargeBinary(None)]) };
        let mut writer = StreamWriter::try_new(Vec::new(), first.schema_ref())?;
        self.rows.drain(..).try_for_each(|batch| writer.write(&batch))?;
        self.bytes = 0;
        Ok(vec![ScalarValue::LargeBinary(Some(writer.into_inner()?))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for state in states[0].as_binary::<i64>().iter().flatten() {
            StreamReader::try_new(state, None)?.try_for_each(|batch| self.push(batch?))?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let ticket = self.ticket.map_or_else(|| self.give_up_rows(), Ok)?;
        ScalarValue::try_from_array(&self.learner.disguise(*self.ticket.insert(ticket))?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }
}
