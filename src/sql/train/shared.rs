//! A batch whose rows belong to several models. On disk it is stored by row, so that a group reads only its own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;

use super::ledger::retained_bytes;
use crate::data::{SpillFile, read_back};

pub(super) struct SharedBatch {
    /// The first columns.
    spilled: Option<SpilledRows>,
    /// The others.
    held: Vec<ArrayRef>,
}

struct SpilledRows {
    file: Arc<dyn SpillFile>,
    start: u64,
    converter: RowConverter,
    bounds: Bounds,
}

enum Bounds {
    Even(usize),
    Uneven(OffsetBuffer<i32>),
}

impl Bounds {
    fn of(&self, row: usize) -> Range<usize> {
        match self {
            Self::Even(bytes) => row * bytes..(row + 1) * bytes,
            Self::Uneven(offsets) => offsets[row] as usize..offsets[row + 1] as usize,
        }
    }
}

impl SharedBatch {
    pub fn new(arrays: Vec<ArrayRef>) -> Self {
        Self { spilled: None, held: arrays }
    }

    pub fn is_spilled(&self) -> bool {
        self.spilled.is_some()
    }

    /// Moves the first `columns` to the file, once. Changes nothing if it fails.
    pub fn spill(&mut self, file: &Arc<dyn SpillFile>, columns: usize) -> Result<()> {
        let arrays = &self.held[..columns];
        let converter = RowConverter::new(arrays.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
        let rows = converter.convert_columns(arrays)?.try_into_binary()?;
        let start = file.append(&[rows.value_data()])?;
        let first = rows.offsets().lengths().next().unwrap_or(0);
        let is_even = rows.offsets().lengths().all(|length| length == first);
        let bounds = if is_even { Bounds::Even(first) } else { Bounds::Uneven(rows.offsets().clone()) };
        self.spilled = Some(SpilledRows { file: Arc::clone(file), start, converter, bounds });
        self.held.drain(..columns);
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        let offsets = match self.spilled.as_ref().map(|spilled| &spilled.bounds) {
            Some(Bounds::Uneven(offsets)) => offsets.len() * size_of::<i32>(),
            _ => 0,
        };
        size_of::<Self>()
            + retained_bytes(&self.held)
            + offsets
            + self.spilled.as_ref().map_or(0, |it| it.converter.size())
    }
}

/// Copies rows out of batches that are all spilled, or none. Each place is a batch and a row, and they are sorted.
pub(super) fn gather(batches: &[Arc<SharedBatch>], places: &[(usize, usize)]) -> Result<Vec<ArrayRef>> {
    let spilled: Vec<_> = batches.iter().filter_map(|batch| batch.spilled.as_ref()).collect();
    let mut arrays = Vec::new();
    if let Some(SpilledRows { converter, .. }) = spilled.first() {
        let mut bytes = Vec::new();
        for run in places.chunk_by(|a, b| a.0 == b.0 && a.1 + 1 == b.1) {
            let (SpilledRows { file, start, bounds, .. }, filled) = (spilled[run[0].0], bytes.len());
            let span = bounds.of(run[0].1).start..bounds.of(run[run.len() - 1].1).end;
            bytes.resize(filled + span.len(), 0);
            read_back(file.as_ref(), start + span.start as u64, &mut bytes[filled..])?;
        }
        let (parser, mut rest) = (converter.parser(), &bytes[..]);
        let rows = places.iter().filter_map(|&(batch, row)| rest.split_off(..spilled[batch].bounds.of(row).len()));
        arrays = converter.convert_rows(rows.map(|row| parser.parse(row)))?;
    }
    for column in 0..batches[0].held.len() {
        let sources: Vec<&dyn Array> = batches.iter().map(|batch| batch.held[column].as_ref()).collect();
        arrays.push(interleave(&sources, places)?);
    }
    Ok(arrays)
}
