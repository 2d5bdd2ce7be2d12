//! Choosing rows to hold out.

use rayon::prelude::*;

use super::job::Job;
use super::{Options, sampling};
use crate::data::{Chunk, select};
use crate::error::Result;

/// Each row has a *lot*: a number that is spread evenly from 0 to 1 within its class, so that any interval is a
/// stratified sample. The rows of a query share one. A class of one row, or a lone query, has none and is never held out.
///
/// Lots ascend with a random draw. So a bound on lots is a bound on draws, which a team can find without sharing them.
pub(super) struct Lots<'a> {
    chunks: &'a [&'a Chunk],
    draws: Vec<u64>,
    /// By row. Empty if all are of one class.
    classes: Vec<u16>,
    /// By class, its distinct draws in order, and how many the whole team has.
    strata: Vec<(Vec<u64>, usize)>,
}

/// Copies of a table's rows, in two parts.
pub(super) struct Division {
    pub training: Vec<Chunk>,
    pub held_out: Vec<Chunk>,
    pub memory: Box<dyn Send>,
}

impl<'a> Lots<'a> {
    pub fn draw(job: &Job, options: &Options, chunks: &'a [&'a Chunk]) -> Result<Self> {
        let draws = job.draws(chunks, |unit| sampling::fold_draw(options, unit))?;
        let labels = chunks[0].queries.is_none().then(|| job.labelling.read(chunks)).transpose()?;
        let classes = labels.map_or(Vec::new(), |labels| labels.classes().collect());
        let lots = Self { chunks, draws, classes, strata: Vec::new() };
        let mut strata = vec![Vec::new(); job.labelling.classes.names.len().max(1)];
        lots.draws.iter().enumerate().for_each(|(row, &draw)| strata[lots.class(row)].push(draw));
        for draws in &mut strata {
            draws.par_sort_unstable();
            draws.dedup();
        }
        let mut counts: Vec<_> = strata.iter().map(|draws| draws.len() as i64).collect();
        job.team.sum(&mut counts)?;
        let strata = strata.into_iter().zip(counts).map(|(draws, count)| (draws, count as usize)).collect();
        Ok(Self { strata, ..lots })
    }

    fn class(&self, row: usize) -> usize {
        self.classes.get(row).map_or(0, |&class| class.into())
    }

    /// Tells whether a row has a lot that passes `is_early`, which fails from some lot on.
    fn early(&self, job: &Job, is_early: impl Fn(f64) -> bool) -> Result<impl Fn(usize) -> bool + Sync> {
        let early_lots = |count: usize| {
            let (mut low, mut high) = (0, if count > 1 { count } else { 0 });
            while low < high {
                let middle = low.midpoint(high);
                if is_early((middle as f64 + 0.5) / count as f64) { low = middle + 1 } else { high = middle }
            }
            low
        };
        let places: Vec<_> = self.strata.iter().map(|(draws, count)| (&draws[..], early_lots(*count))).collect();
        let wanted: Vec<_> = places.iter().copied().filter(|(_, place)| *place > 0).collect();
        let mut found = job.team.keys_at(&wanted)?.into_iter();
        let last_draws: Vec<_> = places.iter().map(|(_, place)| if *place > 0 { found.next() } else { None }).collect();
        Ok(move |row: usize| Some(self.draws[row]) <= last_draws[self.class(row)])
    }

    pub fn fold(&self, job: &Job, fold: usize, folds: usize) -> Result<Option<Division>> {
        self.divide(job, fold as f64 / folds as f64..(fold + 1) as f64 / folds as f64, 1.0)
    }

    /// Holds out the lots in `held`, and trains on the others up to `last`. `None` if a part would have no weight.
    pub fn divide(&self, job: &Job, held: std::ops::Range<f64>, last: f64) -> Result<Option<Division>> {
        let bytes: usize = self.chunks.iter().map(|chunk| chunk.memory_size()).sum();
        let memory = job.machine.monitor.reserve((bytes as f64 * last) as usize)?;
        let (is_before, is_by_end) = (self.early(job, |lot| lot < held.start)?, self.early(job, |lot| lot < held.end)?);
        let is_by_last = self.early(job, |lot| lot <= last)?;
        let is_held = |row: usize| is_by_end(row) && !is_before(row);
        let has_no_lot = |row: usize| self.strata[self.class(row)].1 <= 1;
        let training = select(self.chunks, |row| !is_held(row) && (is_by_last(row) || has_no_lot(row)))?;
        let held_out = select(self.chunks, is_held)?;
        let is_usable = job.has_weight(&training)? && job.has_weight(&held_out)?;
        Ok(is_usable.then_some(Division { training, held_out, memory }))
    }
}
