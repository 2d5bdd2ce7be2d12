//! Training with no number of rounds: find it on held-out rows, and end with a model that all rows have trained.

use std::ops::Range;

use rayon::prelude::*;

use super::defaults::{Member, Recipe};
use super::fit::{boost, fixed, on_host};
use super::folds::Lots;
use super::job::Job;
use super::stopping::{self, Watched, mean};
use super::{Options, Rows};
use crate::error::Result;
use crate::model::{Ensemble, History};
use crate::objective::Metric;

/// The training metric is measured on about this many rows, since nobody asked for it.
const GAUGED_ROWS: usize = 1_000;
/// Two members are averaged unless one alone is better by this share, over the root of the held-out rows.
const BLEND_TOLERANCE: f64 = 0.5;

/// A member, boosted on each division of the rows.
struct Run<'a> {
    member: &'a Member,
    watched: Vec<Watched>,
    history: History,
}

impl Run<'_> {
    fn best_round(&self) -> usize {
        self.history.best_round.map_or(1, |round| round as usize)
    }

    fn has_split(&self) -> bool {
        self.watched.iter().flat_map(|it| &it.booster.ensemble.trees).any(|tree| !tree.branches.is_empty())
    }

    fn best_value(&self) -> f64 {
        self.history.validation[self.best_round() - 1]
    }
}

/// Returns the model, and the rounds of its first member.
pub(super) fn automatic(job: &Job, options: &Options, rows: Rows) -> Result<(Ensemble, usize)> {
    let count = job.count(rows.chunks())?;
    let Some(recipe) = Recipe::for_table(job, options, count) else { return fixed(job, options, rows) };
    // If nothing splits, all rows together give the exact constant, which bagged folds would only come near.
    let runs = search(job, &recipe, options, &rows)?.filter(|runs| runs.iter().any(Run::has_split));
    let Some(mut runs) = runs else { return fixed(job, options, rows) };
    drop_the_worse(
        job,
        options,
        &mut runs,
        recipe.held_out.iter().map(|held| held.end - held.start).sum::<f64>() * count as f64,
    )?;

    let history = Some(runs[0].history.clone());
    let (mut models, mut refits, mut first) = (Vec::new(), Vec::new(), None);
    for run in runs {
        let rounds = ((run.best_round() as f64 * recipe.stretch).round() as usize).min(run.member.most_rounds);
        first.get_or_insert((&run.member.options, rounds));
        if recipe.keeps_folds {
            let rounds = if recipe.refits { run.best_round() } else { rounds };
            models.extend(run.watched.into_iter().map(|watched| watched.booster.finish(rounds)));
        }
        refits.extend(recipe.refits.then_some((&run.member.options, rounds)));
    }
    // The last refit takes the rows themselves, so that they are freed once it has binned them.
    if let Some((options, rounds)) = refits.pop() {
        let copies: Vec<_> = refits.iter().map(|_| on_host(rows.chunks().into_iter().cloned().collect())).collect();
        let refits: Vec<_> = refits.into_iter().zip(copies).chain([((options, rounds), rows.training)]).collect();
        let refit = |((options, rounds), chunks)| boost(job, options, chunks, rounds);
        models.extend(refits.into_par_iter().with_min_len(job.team.grain()).map(refit).collect::<Result<Vec<_>>>()?);
    }
    let (options, rounds) = first.expect("a recipe has a member");
    let options = Options { num_iterations: Some(rounds), averaged_models: models.len(), ..options.clone() }.to_json();
    Ok((Ensemble { history, options, rows_used: count as u64, ..average(models)? }, rounds))
}

/// `None` if some division cannot be validated on.
fn search<'a>(job: &Job, recipe: &'a Recipe, options: &Options, rows: &Rows) -> Result<Option<Vec<Run<'a>>>> {
    let (chunks, grain) = (rows.chunks(), job.team.grain());
    let lots = Lots::draw(job, options, &chunks)?;
    let run = |member: &'a Member| -> Result<Option<Run<'a>>> {
        let watch = |(fold, held): (usize, &Range<f64>)| -> Result<Option<Watched>> {
            let Some(division) = lots.divide(job, held.clone(), recipe.last_lot)? else { return Ok(None) };
            let seed = member.options.seed.wrapping_add(1 + fold as i64);
            let (options, gauged_rows) =
                (Options { seed, ..member.options.clone() }, GAUGED_ROWS / recipe.held_out.len());
            let mut watched = Watched::new(job, &options, on_host(division.training), division.held_out, gauged_rows)?;
            Ok(watched.can_validate(job)?.then_some(watched))
        };
        let watched: Vec<_> =
            recipe.held_out.par_iter().with_min_len(grain).enumerate().map(watch).collect::<Result<_>>()?;
        let Some(mut watched) = watched.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let history = stopping::run(job, options, &mut watched, member.most_rounds, Some(recipe.patience))?;
        Ok(Some(Run { member, watched, history }))
    };
    let Some(rounds_to_spare) = recipe.rounds_to_spare else {
        return Ok(recipe
            .members
            .par_iter()
            .with_min_len(grain)
            .map(run)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .collect());
    };
    let Some(first) = run(&recipe.members[0])? else { return Ok(None) };
    let second = recipe.members.get(1).filter(|_| first.history.validation.len() <= rounds_to_spare);
    Ok(Some([first].into_iter().chain(second.map(run).transpose()?.flatten()).collect()))
}

/// Two unlike members usually do best together, but on some tables one would only drag the other down.
fn drop_the_worse(job: &Job, options: &Options, runs: &mut Vec<Run>, held_out_rows: f64) -> Result<()> {
    let [a, b] = &runs[..] else { return Ok(()) };
    let metric = options.metric.unwrap_or(Metric::of(job.labelling.objective));
    let (better, worse) = if metric.prefers(b.best_value(), a.best_value()) { (b, 0) } else { (a, 1) };
    let blends: Vec<_> = a.watched.iter().zip(&b.watched).map(|(a, b)| a.blended_with(b)).collect::<Result<_>>()?;
    let (alone, blend) = (better.best_value(), mean(blends.into_iter()).unwrap_or(f64::NAN));
    // A score is judged by its distance from 1. Some losses have no natural zero, and are judged by their fall.
    let size = match metric {
        Metric::LossOf(_) => alone.abs().min((better.history.validation[0] - alone).abs()),
        _ if metric.prefers(1.0, 0.0) => 1.0 - alone,
        _ => alone,
    };
    if metric.prefers(alone, blend) && (alone - blend).abs() > size * BLEND_TOLERANCE / held_out_rows.sqrt() {
        runs.remove(worse);
    }
    Ok(())
}

fn average(mut models: Vec<Ensemble>) -> Result<Ensemble> {
    let share = 1.0 / models.len() as f64;
    models.iter_mut().for_each(|model| model.scale(share));
    let mut average = models.pop().expect("a recipe keeps a model");
    models.into_iter().rev().try_for_each(|model| average.absorb(model))?;
    Ok(average)
}
