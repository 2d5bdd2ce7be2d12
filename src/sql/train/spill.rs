//! Moving a training's raw rows to disk under a memory limit, which leaves the memory to their bins.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{self, DiskManager, SpillWriter, TaskContext};
use parking_lot::Mutex;

use crate::data::SpillFile;

/// Rows stay in memory until they take one part in this many of the limit. Spilling them only once the memory ran out
/// would not help, as allocators seldom hand many small blocks back to the system.
const HELD_SHARE: usize = 16;

pub(super) struct Spiller {
    allowance: usize,
    bytes_seen: AtomicUsize,
    disks: Arc<DiskManager>,
    file: OnceLock<Option<Arc<dyn SpillFile>>>,
    failure: OnceLock<String>,
}

impl Spiller {
    pub fn new(context: &TaskContext) -> Option<Self> {
        let MemoryLimit::Finite(limit) = crate::sql::memory::pool(context.memory_pool()).memory_limit() else {
            return None;
        };
        let disks = Arc::clone(&context.runtime_env().disk_manager);
        disks.tmp_files_enabled().then(|| Self {
            allowance: limit / HELD_SHARE,
            bytes_seen: AtomicUsize::new(0),
            disks,
            file: OnceLock::new(),
            failure: OnceLock::new(),
        })
    }

    pub fn allowance(&self) -> usize {
        self.allowance
    }

    /// Counts the bytes of arriving rows, and says whether they are beyond the allowance.
    pub fn overflows(&self, bytes: usize) -> bool {
        self.bytes_seen.fetch_add(bytes, Relaxed) + bytes > self.allowance
    }

    /// Rows that cannot be written stay in memory, where they may yet fit.
    pub fn spill<E: fmt::Display>(&self, write: impl FnOnce(&Arc<dyn SpillFile>) -> Result<(), E>) {
        let open = || OnDisk::create(&self.disks).map_err(|error| self.give_up(&error)).ok();
        let file = self.file.get_or_init(open).as_ref().filter(|_| self.failure().is_none());
        if let Some(Err(error)) = file.map(write) {
            self.give_up(&error);
        }
    }

    /// Why spilling has stopped.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    fn give_up(&self, error: &dyn fmt::Display) {
        if self.failure.set(error.to_string()).is_ok() {
            log::warn!("training rows stay in memory, since they cannot be spilled: {error}");
        }
    }
}

struct OnDisk {
    /// With the bytes written so far. It is gone after a failed write, which leaves the file's length unknown.
    writer: Mutex<Option<(Box<dyn SpillWriter>, u64)>>,
    reader: Mutex<File>,
    /// Dropping it deletes the file, so it comes after the handles.
    _file: Arc<dyn execution::SpillFile>,
}

impl OnDisk {
    fn create(disks: &Arc<DiskManager>) -> Result<Arc<dyn SpillFile>> {
        let file = disks.create_tmp_file("train_gbdt rows")?;
        let path = file.path().ok_or_else(|| io::Error::other("the session's spill files are not local files"))?;
        let (writer, reader) = (file.open_writer()?, File::open(path)?);
        Ok(Arc::new(Self { writer: Mutex::new(Some((writer, 0))), reader: Mutex::new(reader), _file: file }))
    }
}

impl SpillFile for OnDisk {
    fn append(&self, pieces: &[&[u8]]) -> io::Result<u64> {
        let mut state = self.writer.lock();
        let (mut writer, start) = state.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        pieces.iter().try_for_each(|piece| writer.write_all(piece))?;
        writer.flush()?;
        *state = Some((writer, start + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>()));
        Ok(start)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut reader = self.reader.lock();
        reader.seek(SeekFrom::Start(offset))?;
        reader.read_exact(bytes)
    }
}

impl fmt::Debug for OnDisk {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("OnDisk").finish_non_exhaustive()
    }
}
