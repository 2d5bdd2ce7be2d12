//! Where one call's rows wait between the aggregate that collects them and the operator that trains on them.
//!
//! The aggregate's states and results are only lists of `Ticket`s, so merging them moves no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use bytemuck::{Pod, Zeroable};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::Call;
use super::shared::{self, SharedBatch};
use super::spill::Spiller;
use crate::data::decode;
use crate::engine::{Engine, Placement};
use crate::learn::{FirstScan, Rows, SecondScan, TrainingSet};
use crate::sql::{memory, settings};

/// A group's rows are copied out of their batches in pieces of this many.
const GATHERED_ROWS: usize = 16_384;

/// One row of a filed batch, or under no `GROUP BY` a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ticket {
    pub batch: u32,
    pub row: u32,
}

/// Which reading of the rows is under way. See `rescan`.
#[derive(Clone)]
pub(super) enum Scan {
    Only,
    First(Arc<FirstScan>),
    Second(Arc<SecondScan>),
}

pub(super) struct Ledger {
    pub call: Call,
    pub is_grouped: bool,
    cells: AtomicUsize,
    /// Absent while the plan is not running.
    book: Mutex<Option<Book>>,
}

struct Book {
    placement: Placement,
    scan: Scan,
    reservation: MemoryReservation,
    spiller: Option<Arc<Spiller>>,
    /// Shared by the partitions, from when the first has something to train.
    pool: Option<Arc<ThreadPool>>,
    next_batch: u32,
    whole: HashMap<u32, TrainingSet>,
    shared: HashMap<u32, Arc<SharedBatch>>,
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
            scan: Scan::Only,
            reservation: MemoryConsumer::new(format!("{} rows", self.call.function.sql_name()))
                .register(&memory::pool(context.memory_pool())),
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

    /// Drops what an earlier scan has left.
    pub fn begin(&self, scan: Scan) -> Result<()> {
        // Taken out first, so that they are freed without the lock.
        let left = self.with_book(|book| {
            book.reservation.free();
            Ok((std::mem::replace(&mut book.scan, scan), std::mem::take(&mut book.whole)))
        });
        left.map(drop)
    }

    pub fn take_rows(&self) -> Result<Vec<Rows>> {
        self.with_book(|book| Ok(book.whole.drain().map(|(_, set)| set.rows).collect()))
    }

    pub fn with_rows<T>(&self, look: impl FnOnce(&[&Rows]) -> T) -> Result<T> {
        self.with_book(|book| Ok(look(&book.whole.values().map(|set| &set.rows).collect::<Vec<_>>())))
    }

    /// Files a batch that is all for one model.
    pub fn file_whole(&self, arguments: &[ArrayRef]) -> Result<Ticket> {
        let (placement, scan) = self.with_book(|book| Ok((book.placement, book.scan.clone())))?;
        let (mut set, mut bytes) = (self.call.read(&placement, arguments)?, 0);
        match scan {
            Scan::Only => self.send_on(&placement, &mut set)?,
            Scan::First(scan) => {
                if let Some(remaining_bytes) = scan.offer(&set.rows)? {
                    (set, bytes) = (TrainingSet::default(), remaining_bytes);
                }
            }
            Scan::Second(scan) => scan.bin(&mut set.rows)?,
        }
        bytes += set.rows.chunks().iter().map(|chunk| chunk.memory_size()).sum::<usize>();
        self.with_book(|book| {
            let batch = book.file(bytes)?;
            book.whole.insert(batch, set);
            Ok(Ticket { batch, row: 0 })
        })
    }

    /// Starts rows on their way to the disk or the device.
    fn send_on(&self, placement: &Placement, set: &mut TrainingSet) -> Result<()> {
        if let Some(spiller) = self.spiller()? {
            for chunk in set.rows.chunks_mut().filter(|chunk| spiller.overflows(chunk.memory_size())) {
                spiller.spill(|file| chunk.features.spill(file));
            }
        }
        for staged in
            set.rows.training.iter_mut().filter(|it| self.call.trains_once() && !it.chunk.features.is_spilled())
        {
            let cells = staged.chunk.rows * staged.chunk.features.len();
            Engine::shared().send_ahead(placement, staged, cells + self.cells.fetch_add(cells, Relaxed))?;
        }
        Ok(())
    }

    /// Files a batch whose rows belong to several models, and returns its number.
    pub fn file_shared(&self, arguments: &[ArrayRef]) -> Result<u32> {
        let mut batch = SharedBatch::new(without_encodings(arguments)?);
        if let Some(spiller) = self.spiller()?.filter(|spiller| spiller.overflows(batch.memory_size())) {
            // Rows share their `init_model`, which on disk each would repeat.
            spiller.spill(|file| batch.spill(file, arguments.len() - usize::from(self.call.has_init_model())));
        }
        let bytes = batch.memory_size();
        self.with_book(|book| {
            let number = book.file(bytes)?;
            book.shared.insert(number, Arc::new(batch));
            Ok(number)
        })
    }

    pub fn spiller(&self) -> Result<Option<Arc<Spiller>>> {
        self.with_book(|book| Ok(book.spiller.clone()))
    }

    pub fn redeem(&self, placement: &Placement, tickets: &[u8]) -> Result<TrainingSet> {
        let mut tickets: Vec<Ticket> =
            tickets.chunks_exact(size_of::<Ticket>()).map(bytemuck::pod_read_unaligned).collect();
        tickets.sort_unstable();
        let mut set = TrainingSet { is_group: self.is_grouped, ..TrainingSet::default() };
        if self.is_grouped {
            let (spiller, mut bytes) = (self.spiller()?, 0);
            for tickets in tickets.chunks(GATHERED_ROWS) {
                for arrays in self.gather(tickets)? {
                    let mut part = self.call.read(placement, &arrays)?;
                    bytes += retained_bytes(&arrays);
                    // A large group goes back to disk, by column.
                    if let Some(spiller) = spiller.as_ref().filter(|spiller| bytes > spiller.allowance()) {
                        part.rows.chunks_mut().for_each(|chunk| spiller.spill(|file| chunk.features.spill(file)));
                    }
                    set.append(part)?;
                }
            }
        } else {
            for ticket in tickets {
                set.append(self.with_book(|book| book.whole.remove(&ticket.batch).ok_or_else(lost))?)?;
            }
        }
        Ok(set)
    }

    /// The rows of sorted tickets: those that were in memory, and those that were spilled.
    fn gather(&self, tickets: &[Ticket]) -> Result<Vec<Vec<ArrayRef>>> {
        let runs = || tickets.chunk_by(|a, b| a.batch == b.batch);
        let batches: Vec<_> = self
            .with_book(|book| runs().map(|run| book.shared.get(&run[0].batch).cloned().ok_or_else(lost)).collect())?;
        let mut parts: [(Vec<_>, Vec<_>); 2] = Default::default();
        for (batch, run) in batches.into_iter().zip(runs()) {
            let (batches, places) = &mut parts[usize::from(batch.is_spilled())];
            places.extend(run.iter().map(|ticket| (batches.len(), ticket.row as usize)));
            batches.push(batch);
        }
        let parts = parts.iter().filter(|(batches, _)| !batches.is_empty());
        parts.map(|(batches, places)| shared::gather(batches, places)).collect()
    }
}

impl std::fmt::Debug for Ledger {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Ledger").field("call", &self.call).finish_non_exhaustive()
    }
}
