//! From one model's rows to the model: how many rounds to take, and on which rows.

use super::automatic::automatic;
use super::boost::Booster;
use super::defaults::{self, FIXED_ROUNDS, PATIENCE};
use super::folds::{Division, Lots};
use super::job::Job;
use super::stopping::{self, Patience, Watched};
use super::{Machine, Options, Rows, TrainingSet};
use crate::data::{Chunk, RowSchema};
use crate::device::Staged;
use crate::error::Result;
use crate::model::Ensemble;

/// Fewer rows than this say nothing about when to stop.
const MIN_HELD_OUT_ROWS: f64 = 5.0;
/// The training metric is measured on about this many rows.
const GAUGED_ROWS: usize = 100_000;

/// `set` must have a row.
pub(crate) fn train(machine: Machine, schema: &RowSchema, options: &Options, set: TrainingSet) -> Result<Ensemble> {
    let job = Job::new(machine, schema, options, &set)?;
    let mut ensemble = fit(&job, &job.settle(options)?, set.rows)?.0;
    ensemble.rows_skipped = set.skipped;
    if let Some(earlier) = &job.earlier {
        ensemble.absorb(earlier.ensemble.clone())?;
    }
    Ok(ensemble)
}

pub(super) fn on_host(chunks: Vec<Chunk>) -> Vec<Staged> {
    chunks.into_iter().map(|chunk| Staged { chunk, parcel: None }).collect()
}

/// A model without the trees of `init_model`, and its number of rounds. `options` are settled.
pub(super) fn fit(job: &Job, options: &Options, mut rows: Rows) -> Result<(Ensemble, usize)> {
    if let Some(mut held_out) = rows.validation.take() {
        if job.has_weight(&held_out)? && job.has_weight(rows.chunks())? {
            // A member of a team may have rows of one kind only.
            if held_out.is_empty() {
                held_out.push(rows.training[0].chunk.take(&[])?);
            } else if rows.training.is_empty() {
                rows.training = on_host(vec![held_out[0].take(&[])?]);
            }
            return validated(job, options, rows.training, held_out);
        }
        rows.training.extend(on_host(held_out));
    } else if let Some(fraction) = options.validation_fraction {
        if job.count(rows.chunks())? as f64 * fraction >= MIN_HELD_OUT_ROWS
            && let Some(Division { training, held_out, memory: _memory }) =
                Lots::draw(job, options, &rows.chunks())?.divide(job, 0.0..fraction, 1.0)?
        {
            drop(rows);
            return validated(job, options, on_host(training), held_out);
        }
    } else if options.finds_rounds() {
        return automatic(job, options, rows);
    }
    fixed(job, options, rows)
}

/// Exactly the given rounds, on all rows.
pub(super) fn fixed(job: &Job, options: &Options, rows: Rows) -> Result<(Ensemble, usize)> {
    let rounds = options.num_iterations.unwrap_or(FIXED_ROUNDS);
    let options = defaults::for_rounds(job, options, job.count(rows.chunks())?, rounds);
    if options.metric.is_none() {
        return Ok((boost(job, &options, rows.training, rounds)?, rounds));
    }
    let mut watched = [Watched::new(job, &options, rows.training, Vec::new(), GAUGED_ROWS)?];
    let history = Some(stopping::run(job, &options, &mut watched, rounds, None)?);
    let [Watched { booster, .. }] = watched;
    Ok((Ensemble { history, ..booster.finish(rounds) }, rounds))
}

pub(super) fn boost(job: &Job, options: &Options, chunks: Vec<Staged>, rounds: usize) -> Result<Ensemble> {
    let mut booster = Booster::new(job, options, chunks)?;
    let started = std::time::Instant::now();
    for _ in 0..rounds {
        booster.round(job.machine.monitor)?;
        job.machine.monitor.round_done();
    }
    log::debug!("grew {} trees in {:.1?}", booster.ensemble.trees.len(), started.elapsed());
    Ok(booster.finish(rounds))
}

/// The user has said what to hold out. The model never trains on those rows, and ends at its best round.
fn validated(job: &Job, options: &Options, training: Vec<Staged>, held_out: Vec<Chunk>) -> Result<(Ensemble, usize)> {
    let patience = Some(options.early_stopping_rounds.unwrap_or(PATIENCE)).filter(|&patience| patience > 0);
    let most_rounds =
        options.num_iterations.unwrap_or(if patience.is_some() { defaults::MOST_ROUNDS } else { FIXED_ROUNDS });
    let rows = job.count(training.iter().map(|staged| &staged.chunk))?;
    let settled = defaults::for_rounds(job, options, rows, most_rounds);
    let mut watched = [Watched::new(job, &settled, training, held_out, GAUGED_ROWS)?];
    let (most_rounds, patience) = match watched[0].can_validate(job)? {
        true => (most_rounds, patience),
        false => (options.num_iterations.unwrap_or(FIXED_ROUNDS), None),
    };
    let history = stopping::run(job, &settled, &mut watched, most_rounds, patience.map(Patience::Fixed))?;
    let rounds = history.best_round.map_or(most_rounds, |best| best as usize);
    let [Watched { booster, .. }] = watched;
    Ok((Ensemble { history: Some(history), ..booster.finish(rounds) }, rounds))
}
