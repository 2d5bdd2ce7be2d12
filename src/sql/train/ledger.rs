//! Where one call's rows wait between the aggregate that collects them and the operator that trains on them.
//!
//! The aggregate's states and results are only lists of `Ticket`s, so merging them moves no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use bytemuck::{Pod, Zeroable};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::Call;
use super::spill::Spiller;
use crate::data::decode;
use crate::engine::{Engine, Placement};
use crate::learn::TrainingSet;
use crate::sql::settings;

/// A group's rows are copied out of their batches in pieces of this many.
const GATHERED_ROWS: usize = 16_384;

/// One row of a filed batch, or under no `GROUP BY` a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ticket {
    pub batch: u32,
    pub row: u32,
}

pub(super) struct Ledger {
    pub call: Call,
    is_grouped: bool,
    cells: AtomicUsize,
    /// Absent while the plan is not running.
    book: Mutex<Option<Book>>,
}

struct Book {
    placement: Placement,
    reservation: MemoryReservation,
    spiller: Option<Arc<Spiller>>,
    /// Shared by the partitions, from when the first has something to train.
    pool: Option<Arc<ThreadPool>>,
    next_batch: u32,
    whole: HashMap<u32, TrainingSet>,
    shared: HashMap<u32, Arc<[ArrayRef]>>,
}

/// Dictionaries of different batches could overflow their key type when a group's rows are gathered.
pub(super) fn without_encodings(arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    Ok(arrays.iter().map(decode).collect::<Result<_, _>>()?)
}

/// A slice of a large array must not count as all of it.
pub(in crate::sql) fn retained_bytes(arrays: &[ArrayRef]) -> usize {
    arrays.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or_else(|_| it.get_array_memory_size())).sum()
}

pub(super) fn out_of_memory(error: DataFusionError) -> String {
    format!("train_gbdt needs more memory. Raise the limit, or use fewer rows or features. {}", error.message())
}

fn lost() -> DataFusionError {
    internal_datafusion_err!("training cannot find the rows that it collected. Was its plan split between processes?")
}

impl Book {
    fn file(&mut self, bytes: usize) -> Result<u32> {
        self.reservation.try_grow(bytes).map_err(|error| {
            let failure = self.spiller.as_ref().and_then(|spiller| spiller.failure());
            let cause = failure.map(|failure| format!(". Its rows could not be spilled: {failure}"));
            DataFusionError::ResourcesExhausted(out_of_memory(error) + &cause.unwrap_or_default())
        })?;
        self.next_batch += 1;
        Ok(self.next_batch)
    }
}

impl Ledger {
    pub fn new(call: Call, is_grouped: bool) -> Self {
        Self { call, is_grouped, cells: AtomicUsize::new(0), book: Mutex::default() }
    }

    pub fn open(&self, context: &TaskContext) -> Placement {
        let new_book = || Book {
            placement: self.call.placement(settings::placement(context.session_config().options())),
            reservation: MemoryConsumer::new(format!("{} rows", self.call.function.sql_name()))
                .register(context.memory_pool()),
            spiller: Spiller::new(context).map(Arc::new),
            pool: None,
            next_batch: 0,
            whole: HashMap::default(),
            shared: HashMap::default(),
        };
        self.book.lock().get_or_insert_with(new_book).placement
    }

    pub fn close(&self) {
        self.cells.store(0, Relaxed);
        // Taken out first, so that the rows are freed without the lock.
        let book = self.book.lock().take();
        drop(book);
    }

    fn with_book<T>(&self, action: impl FnOnce(&mut Book) -> Result<T>) -> Result<T> {
        action(self.book.lock().as_mut().ok_or_else(lost)?)
    }

    pub fn pool(&self) -> Result<Arc<ThreadPool>> {
        self.with_book(|book| match &book.pool {
            Some(pool) => Ok(Arc::clone(pool)),
            None => Ok(Arc::clone(book.pool.insert(Engine::shared().pool(self.call.threads())?))),
        })
    }

    /// Files a batch that is all for one model, and starts it on its way to the disk or the device.
    pub fn file_whole(&self, arguments: &[ArrayRef]) -> Result<Ticket> {
        let (placement, spiller) = self.with_book(|book| Ok((book.placement, book.spiller.clone())))?;
        let mut set = self.call.read(&placement, arguments)?;
        if let Some(spiller) = spiller {
            set.rows.chunks_mut().for_each(|chunk| spiller.offer(chunk));
        }
        let bytes = set.rows.chunks().iter().map(|chunk| chunk.memory_size()).sum();
        for staged in
            set.rows.training.iter_mut().filter(|it| self.call.trains_once() && !it.chunk.features.is_spilled())
        {
            let cells = staged.chunk.rows * staged.chunk.features.len();
            Engine::shared().send_ahead(&placement, staged, cells + self.cells.fetch_add(cells, Relaxed))?;
        }
        self.with_book(|book| {
            let batch = book.file(bytes)?;
            book.whole.insert(batch, set);
            Ok(Ticket { batch, row: 0 })
        })
    }

    /// Files a batch whose rows belong to several models, and returns its number.
    pub fn file_shared(&self, arguments: &[ArrayRef]) -> Result<u32> {
        let arrays = without_encodings(arguments)?;
        let bytes = retained_bytes(&arrays);
        self.with_book(|book| {
            let batch = book.file(bytes)?;
            book.shared.insert(batch, arrays.into());
            Ok(batch)
        })
    }

    pub fn redeem(&self, placement: &Placement, tickets: &[u8]) -> Result<TrainingSet> {
        let mut tickets: Vec<Ticket> =
            tickets.chunks_exact(size_of::<Ticket>()).map(bytemuck::pod_read_unaligned).collect();
        tickets.sort_unstable();
        let mut set = TrainingSet { is_group: self.is_grouped, ..TrainingSet::default() };
        if self.is_grouped {
            for tickets in tickets.chunks(GATHERED_ROWS) {
                set.append(self.call.read(placement, &self.gather(tickets)?)?)?;
            }
        } else {
            for ticket in tickets {
                set.append(self.with_book(|book| book.whole.remove(&ticket.batch).ok_or_else(lost))?)?;
            }
        }
        Ok(set)
    }

    /// `tickets` are sorted, and there is at least one.
    fn gather(&self, tickets: &[Ticket]) -> Result<Vec<ArrayRef>> {
        let runs = || tickets.chunk_by(|a, b| a.batch == b.batch);
        let batches: Vec<_> = self
            .with_book(|book| runs().map(|run| book.shared.get(&run[0].batch).cloned().ok_or_else(lost)).collect())?;
        let places: Vec<_> =
            runs().enumerate().flat_map(|(batch, run)| run.iter().map(move |it| (batch, it.row as usize))).collect();
        let column = |column: usize| {
            let sources: Vec<&dyn Array> = batches.iter().map(|batch| batch[column].as_ref()).collect();
            Ok(interleave(&sources, &places)?)
        };
        (0..batches[0].len()).map(column).collect()
    }
}

impl std::fmt::Debug for Ledger {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Ledger").field("call", &self.call).finish_non_exhaustive()
    }
}
