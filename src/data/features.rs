//! A chunk's feature columns, each in memory, in a spill file or already binned.

use std::sync::Arc;
use std::{fmt, io};

use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, ScalarBuffer};

use super::column::gather;
use super::{Column, Legend, Survey, Values};
use crate::error::{Error, Result};

pub(crate) trait SpillFile: fmt::Debug + Send + Sync {
    /// Writes the pieces end to end, and returns where the first starts.
    fn append(&self, pieces: &[&[u8]]) -> io::Result<u64>;

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

pub(crate) fn read_back(file: &dyn SpillFile, offset: u64, bytes: &mut [u8]) -> Result<()> {
    file.read_at(offset, bytes).map_err(|error| {
        Error::Device(format!("cannot read spilled rows back ({error}). Check the disk, or raise the memory limit"))
    })
}

#[derive(Clone, Debug)]
pub(crate) struct Features {
    slots: Vec<Slot>,
    /// The rows of the spilled columns that are this chunk's, unless all are.
    selection: Option<ScalarBuffer<u32>>,
}

#[derive(Clone, Debug)]
enum Slot {
    Held(Column),
    Spilled(Spilled),
    Binned(ScalarBuffer<u8>, Arc<Legend>),
}

#[derive(Clone, Debug)]
struct Spilled {
    file: Arc<dyn SpillFile>,
    offset: u64,
    bytes: usize,
    rebuild: Rebuild,
    nulls: Option<NullBuffer>,
}

type Rebuild = fn(Buffer) -> Values;

impl Slot {
    /// Coded columns stay in memory, where a census can borrow their entries.
    fn spillable(&self) -> Option<(&Column, Rebuild)> {
        let Self::Held(column) = self else { return None };
        let rebuild: Rebuild = match column.values {
            Values::F32(_) => |bytes| Values::F32(bytes.into()),
            Values::F64(_) => |bytes| Values::F64(bytes.into()),
            Values::I32(_) => |bytes| Values::I32(bytes.into()),
            Values::I64(_) => |bytes| Values::I64(bytes.into()),
            Values::Coded(..) => return None,
        };
        Some((column, rebuild))
    }
}

impl Spilled {
    fn read(&self) -> Result<Column> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.bytes);
        read_back(self.file.as_ref(), self.offset, bytes.as_slice_mut())?;
        Ok(Column { values: (self.rebuild)(bytes.into()), nulls: self.nulls.clone() })
    }
}

impl Features {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { slots: columns.into_iter().map(Slot::Held).collect(), selection: None }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn push(&mut self, column: Column) {
        self.slots.push(Slot::Held(column));
    }

    /// For a binned feature, other values that fall in the same bins.
    pub fn get(&self, feature: usize) -> Result<Column> {
        match (&self.slots[feature], &self.selection) {
            (Slot::Held(column), _) => Ok(column.clone()),
            (Slot::Spilled(spilled), None) => spilled.read(),
            (Slot::Spilled(spilled), Some(rows)) => Ok(spilled.read()?.take(rows)),
            (Slot::Binned(bins, legend), _) => Ok(legend.values(bins)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Column>> {
        (0..self.len()).map(|feature| self.get(feature))
    }

    pub fn all(&self) -> Result<Vec<Column>> {
        self.iter().collect()
    }

    /// A feature that was read as categories.
    pub fn coded(&self, feature: usize) -> &Column {
        let Slot::Held(column) = &self.slots[feature] else { unreachable!("coded columns are never spilled") };
        column
    }

    /// The features in memory that are not codes, each with its index.
    pub fn numbers(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.slots.iter().enumerate().filter_map(|(feature, slot)| Some((feature, slot.spillable()?.0)))
    }

    pub fn replace_by_bins(&mut self, feature: usize, bins: ScalarBuffer<u8>, legend: Arc<Legend>) {
        self.slots[feature] = Slot::Binned(bins, legend);
    }

    /// A binned feature's bins, and the survey that they follow.
    pub fn binned(&self, feature: usize) -> Option<(&[u8], &Survey)> {
        let Slot::Binned(bins, legend) = &self.slots[feature] else { return None };
        Some((bins, &legend.survey))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let take = |slot: &Slot| match slot {
            Slot::Held(column) => Slot::Held(column.take(rows)),
            Slot::Binned(bins, legend) => Slot::Binned(gather(bins, rows), Arc::clone(legend)),
            spilled => spilled.clone(),
        };
        let select = || self.selection.as_ref().map_or_else(|| rows.to_vec().into(), |earlier| gather(earlier, rows));
        Self { slots: self.slots.iter().map(take).collect(), selection: self.is_spilled().then(select) }
    }

    pub fn is_spilled(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Spilled(_)))
    }

    /// Changes nothing if it fails, or has been done before.
    pub fn spill(&mut self, file: &Arc<dyn SpillFile>) -> io::Result<()> {
        if self.is_spilled() {
            return Ok(());
        }
        let pieces: Vec<_> = self.slots.iter().filter_map(Slot::spillable).map(|(column, _)| column.bytes()).collect();
        let mut offset = file.append(&pieces)?;
        for slot in &mut self.slots {
            let Some((column, rebuild)) = slot.spillable() else { continue };
            let (bytes, nulls) = (column.bytes().len(), column.nulls.clone());
            *slot = Slot::Spilled(Spilled { file: Arc::clone(file), offset, bytes, rebuild, nulls });
            offset += bytes as u64;
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        let of_slot = |slot: &Slot| match slot {
            Slot::Held(column) => column.memory_size(),
            Slot::Spilled(spilled) => size_of::<Slot>() + spilled.nulls.as_ref().map_or(0, |nulls| nulls.len() / 8),
            Slot::Binned(bins, _) => size_of::<Slot>() + bins.len(),
        };
        self.slots.iter().map(of_slot).sum::<usize>() + self.selection.as_ref().map_or(0, |rows| rows.inner().len())
    }
}
