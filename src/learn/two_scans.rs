//! Training on rows that can be read twice, without ever holding all their values.
//!
//! The first scan keeps only the rows that the sample for bin edges may draw. The second bins each batch as it arrives.
//! The sample is the one that `prepare` would take, so the model is the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{Monitor, Options, Rows, sampling};
use crate::data::identity::Copies;
use crate::data::{Chunk, Column, Legend, RowSchema, SAMPLE_ROWS, Survey};
use crate::device::cpu::{Isa, bin_feature, hash_chunk};
use crate::error::Result;
use crate::team::Team;

pub(crate) struct FirstScan {
    isa: Isa,
    options: Options,
    /// The first rows are left to the caller to hold. If no more come, there is no second scan.
    held_rows: usize,
    rows: AtomicUsize,
    copies: Copies,
    candidates: Mutex<Vec<Candidates>>,
}

/// The rows of one chunk that may be in the sample.
struct Candidates {
    identities: Vec<u64>,
    /// Each with the index of its feature.
    numbers: Vec<(usize, Column)>,
    /// Of the hashes of all the chunk's rows.
    checksum: u64,
}

pub(crate) struct SecondScan {
    isa: Isa,
    /// Each with the index of its feature.
    legends: Vec<(usize, Arc<Legend>)>,
    checksum: u64,
}

fn checksum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::wrapping_add)
}

impl FirstScan {
    /// Whether a bin fits a byte.
    pub fn suits(options: &Options) -> bool {
        options.max_bin <= u8::MAX.into()
    }

    /// About how much lower the peak of memory is than with one scan.
    pub fn bytes_saved(schema: &RowSchema, rows: usize, held_rows: usize) -> Result<f64> {
        let widths = schema.number_widths()?;
        let (rows, held_rows, raw) = (rows as f64, held_rows.max(1) as f64, widths.iter().sum::<usize>() as f64);
        // Each row is a candidate with the chance that it would have if it were the last.
        let candidates = SAMPLE_ROWS as f64 * (1.0 + (rows / held_rows).ln());
        let scanning = (held_rows + candidates) * raw + rows * Copies::ROW_BYTES as f64;
        // Both copies of the bins, the scores and the derivatives.
        let boosting = rows * (2 * widths.len() + 16) as f64;
        Ok(rows * raw - scanning.max(boosting))
    }

    pub fn new(isa: Isa, options: &Options, held_rows: usize) -> Self {
        let (rows, candidates) = Default::default();
        Self { isa, options: options.clone(), held_rows, rows, copies: Copies::new(), candidates }
    }

    /// `None` if the caller is to hold the rows. Otherwise it drops them, and this gives the bytes that remain of them.
    pub fn offer(&self, rows: &Rows) -> Result<Option<usize>> {
        let chunks = || rows.training.iter().map(|staged| &staged.chunk);
        let count: usize = chunks().map(|chunk| chunk.rows).sum();
        let is_held = self.rows.fetch_add(count, Relaxed) + count <= self.held_rows;
        (!is_held).then(|| chunks().map(|chunk| self.add(chunk)).sum()).transpose()
    }

    pub fn has_dropped_rows(&self) -> bool {
        self.rows.load(Relaxed) > self.held_rows
    }

    /// The sample of the rows so far.
    fn sample(&self) -> impl Fn(u64) -> bool + Sync {
        sampling::rows_for_bin_edges(&self.options, self.rows.load(Relaxed))
    }

    fn add(&self, chunk: &Chunk) -> Result<usize> {
        let mut identities = hash_chunk(self.isa, chunk)?;
        let checksum = checksum(identities.iter().copied());
        self.copies.number(&mut identities);
        let rows = positions(&identities, self.sample());
        let identities: Vec<_> = rows.iter().map(|&row| identities[row as usize]).collect();
        let numbers: Vec<_> = chunk.features.numbers().map(|(feature, column)| (feature, column.take(&rows))).collect();
        let kept_bytes = size_of_val(&identities[..]) + numbers.iter().map(|(_, it)| it.memory_size()).sum::<usize>();
        self.candidates.lock().push(Candidates { identities, numbers, checksum });
        Ok(kept_bytes + chunk.rows * Copies::ROW_BYTES)
    }

    /// Chooses the bin edges. `held` has the rows that `offer` left to the caller.
    pub fn finish(&self, schema: &RowSchema, held: Vec<Rows>, monitor: &dyn Monitor) -> Result<SecondScan> {
        held.into_par_iter().flat_map_iter(|rows| rows.training).try_for_each(|staged| {
            monitor.check_cancelled()?;
            self.add(&staged.chunk).map(drop)
        })?;
        self.copies.forget();
        let candidates = std::mem::take(&mut *self.candidates.lock());
        let sample: Vec<_> = candidates.iter().map(|it| positions(&it.identities, self.sample())).collect();
        let columns: Vec<_> = schema.features().map(|(column, _)| column).collect();
        let legend = |(index, (feature, like)): (usize, &(usize, Column))| {
            monitor.check_cancelled()?;
            let pieces = candidates.iter().map(|it| Ok(it.numbers[index].1.clone()));
            let survey = Survey::ordered(pieces, &sample, self.options.max_bin, (&Team::default(), *feature))?;
            let binner = schema.binner(columns[*feature], &survey.cuts);
            Ok((*feature, Arc::new(Legend::new(survey, binner, &like.values))))
        };
        let numbers = candidates.first().map_or(&[][..], |it| &it.numbers);
        let legends = numbers.par_iter().enumerate().map(legend).collect::<Result<_>>()?;
        Ok(SecondScan { isa: self.isa, legends, checksum: checksum(candidates.iter().map(|it| it.checksum)) })
    }
}

fn positions(identities: &[u64], is_wanted: impl Fn(u64) -> bool) -> Vec<u32> {
    (0..identities.len() as u32).filter(|&row| is_wanted(identities[row as usize])).collect()
}

impl SecondScan {
    /// Replaces the numbers of the rows that are trained on by their bins.
    pub fn bin(&self, rows: &mut Rows) -> Result<()> {
        for chunk in rows.training.iter_mut().map(|staged| &mut staged.chunk) {
            chunk.hashes = Some(hash_chunk(self.isa, chunk)?.into());
            let (mut bins, mut bytes) = (vec![0; chunk.rows], Vec::with_capacity(chunk.rows * self.legends.len()));
            for (feature, legend) in &self.legends {
                bin_feature(self.isa, &chunk.features, *feature, &legend.binner, &mut bins)?;
                bytes.extend(bins.iter().map(|&bin| bin as u8));
            }
            let bytes = ScalarBuffer::from(bytes);
            for (index, (feature, legend)) in self.legends.iter().enumerate() {
                let bins = bytes.slice(index * chunk.rows, chunk.rows);
                chunk.features.replace_by_bins(*feature, bins, Arc::clone(legend));
            }
        }
        Ok(())
    }

    /// Whether the edges are those that one scan would choose for `binned`. They are not if the rows have changed, or
    /// if `fit` will train on the held-out rows too.
    pub fn agrees_with(&self, binned: &[&Rows]) -> bool {
        let training = || binned.iter().flat_map(|rows| &rows.training).map(|staged| &staged.chunk);
        let held_out = || binned.iter().flat_map(|rows| rows.validation.iter().flatten());
        let stay_apart = training().any(Chunk::has_weight) && held_out().any(Chunk::has_weight);
        let hashes = training().flat_map(|chunk| chunk.hashes.iter().flatten().copied());
        checksum(hashes) == self.checksum && (stay_apart || held_out().next().is_none())
    }
}
