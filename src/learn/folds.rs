//! Choosing rows to hold out.

use rayon::prelude::*;

use super::job::Job;
use super::{Options, sampling};
use crate::data::identity::identities;
use crate::data::{Chunk, select};
use crate::error::Result;

/// A number for each row, spread evenly from 0 to 1 within each class, so that any interval is a stratified sample.
/// The rows of a query share one. A class of one row, or a lone query, gets infinity and is never held out.
pub(super) struct Lots<'a> {
    chunks: &'a [&'a Chunk],
    lots: Vec<f64>,
}

/// Copies of a table's rows, in two parts.
pub(super) struct Division {
    pub training: Vec<Chunk>,
    pub held_out: Vec<Chunk>,
    pub memory: Box<dyn Send>,
}

impl<'a> Lots<'a> {
    pub fn draw(job: &Job, options: &Options, chunks: &'a [&'a Chunk]) -> Result<Self> {
        let (units, strata) = match chunks[0].queries {
            Some(_) => (chunks.iter().flat_map(|chunk| chunk.queries.iter().flatten().copied()).collect(), None),
            None => (identities(chunks)?, Some(job.labelling.read(chunks)?)),
        };
        let classes = strata.as_ref().map_or(&[][..], |labels| labels.classes());
        let entry = |(row, &unit): (usize, &u64)| {
            (classes.get(row).copied().unwrap_or(0), sampling::fold_draw(options, unit), row as u32)
        };
        let mut entries: Vec<_> = units.iter().enumerate().map(entry).collect();
        entries.par_sort_unstable();
        let mut lots = vec![f64::INFINITY; entries.len()];
        for stratum in entries.chunk_by(|a, b| a.0 == b.0) {
            let units = || stratum.chunk_by(|a, b| a.1 == b.1);
            let count = units().count();
            for (index, unit) in units().enumerate().filter(|_| count > 1) {
                unit.iter().for_each(|&(_, _, row)| lots[row as usize] = (index as f64 + 0.5) / count as f64);
            }
        }
        Ok(Self { chunks, lots })
    }

    pub fn fold(&self, job: &Job, fold: usize, folds: usize) -> Result<Option<Division>> {
        self.divide(job, fold as f64 / folds as f64..(fold + 1) as f64 / folds as f64, 1.0)
    }

    /// Holds out the lots in `held`, and trains on the others up to `last`. `None` if a part would have no weight.
    pub fn divide(&self, job: &Job, held: std::ops::Range<f64>, last: f64) -> Result<Option<Division>> {
        let bytes: usize = self.chunks.iter().map(|chunk| chunk.memory_size()).sum();
        let memory = job.machine.monitor.reserve((bytes as f64 * last) as usize)?;
        let is_trained_on = |lot: f64| !held.contains(&lot) && (lot <= last || lot.is_infinite());
        let training = select(self.chunks, |row| is_trained_on(self.lots[row]))?;
        let held_out = select(self.chunks, |row| held.contains(&self.lots[row]))?;
        Ok((has_weight(&training) && has_weight(&held_out)).then_some(Division { training, held_out, memory }))
    }
}

pub(super) fn has_weight<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> bool {
    chunks.into_iter().any(|chunk| chunk.weights.as_ref().is_none_or(|weights| weights.iter().any(|&it| it > 0.0)))
}
