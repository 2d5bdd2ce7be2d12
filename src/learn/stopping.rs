//! Boosting while a metric is watched, and stopping when it no longer improves.

use rayon::prelude::*;

use super::Options;
use super::boost::Booster;
use super::gauge::{self, Gauge};
use super::job::Job;
use crate::data::Chunk;
use crate::device::Staged;
use crate::device::cpu::TASK_ROWS;
use crate::error::Result;
use crate::model::History;
use crate::objective::Metric;

/// A booster, with the rows that it is measured on.
pub(super) struct Watched {
    pub booster: Booster,
    training: Gauge,
    validation: Option<Gauge>,
    /// The validation rows' margins at the best round.
    best_margins: Vec<f64>,
}

/// The rounds without improvement that end a run.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    Fixed(usize),
    /// This many, or half of the rounds up to the best if that is more. A noisy curve has long plateaus.
    Growing(usize),
}

impl Watched {
    /// The training metric is measured on about `gauged_rows` of the rows.
    pub fn new(
        job: &Job,
        options: &Options,
        training: Vec<Staged>,
        held_out: Vec<Chunk>,
        gauged_rows: usize,
    ) -> Result<Self> {
        let sample =
            gauge::sample(job, options, &training.iter().map(|it| &it.chunk).collect::<Vec<_>>(), gauged_rows)?;
        let booster = Booster::new(job, options, training)?;
        let gauge = |chunks| Gauge::new(job, options, &booster.ensemble, chunks);
        Ok(Self {
            training: gauge(sample)?,
            validation: (!held_out.is_empty()).then(|| gauge(held_out)).transpose()?,
            best_margins: Vec::new(),
            booster,
        })
    }

    /// False if nothing is held out, or the metric is undefined on it, as AUC is with one class.
    pub fn can_validate(&mut self, job: &Job) -> Result<bool> {
        Ok(self.validate(job)?.is_some_and(|value| !value.is_nan()))
    }

    fn validate(&mut self, job: &Job) -> Result<Option<f64>> {
        self.validation.as_mut().map(|gauge| gauge.measure(job, &self.booster.ensemble)).transpose()
    }

    /// The validation metric of the mean of both boosters at their best rounds. They must hold out the same rows.
    pub fn blended_with(&self, other: &Self) -> Result<f64> {
        let margins: Vec<_> = self.best_margins.iter().zip(&other.best_margins).map(|(a, b)| (a + b) / 2.0).collect();
        self.validation.as_ref().map_or(Ok(f64::NAN), |gauge| gauge.value_of(&margins))
    }

    fn round(&mut self, job: &Job) -> Result<(f64, Option<f64>)> {
        self.booster.round(job.machine.monitor)?;
        Ok((self.training.measure(job, &self.booster.ensemble)?, self.validate(job)?))
    }
}

/// Boosts all of `watched` in step, until the mean of their validation metrics has not improved for `patience` rounds.
pub(super) fn run(
    job: &Job,
    options: &Options,
    watched: &mut [Watched],
    most_rounds: usize,
    patience: Option<Patience>,
) -> Result<History> {
    let metric = options.metric.unwrap_or(Metric::of(job.labelling.objective));
    let mut history =
        History { metric: metric.to_string(), training: Vec::new(), validation: Vec::new(), best_round: None };
    let mut best = (1, f64::NAN);
    for round in 1..=most_rounds {
        let measured: Vec<_> =
            watched.par_iter_mut().with_min_len(job.team.grain()).map(|it| it.round(job)).collect::<Result<_>>()?;
        job.machine.monitor.round_done();
        history.training.extend(mean(measured.iter().map(|(training, _)| *training)));
        let Some(value) = mean(measured.iter().filter_map(|(_, validation)| *validation)) else { continue };
        history.validation.push(value);
        if metric.prefers(value, best.1) {
            best = (round, value);
            for Watched { validation, best_margins, .. } in watched.iter_mut() {
                let margins = validation.as_ref().map_or(&[][..], |gauge| &gauge.margins);
                margins.par_iter().copied().with_min_len(4 * TASK_ROWS).collect_into_vec(best_margins);
            }
        }
        history.best_round = patience.map(|_| best.0 as u32);
        match patience {
            Some(Patience::Fixed(rounds)) if round >= best.0 + rounds => break,
            Some(Patience::Growing(rounds)) if round >= best.0 + rounds.max(best.0 / 2) => break,
            _ => {}
        }
    }
    Ok(history)
}

/// Of the values that are defined. NaN if none is, and `None` if there are no values at all.
pub(super) fn mean(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let defined = values.clone().filter(|value| !value.is_nan());
    let mean = defined.clone().sum::<f64>() / defined.count() as f64;
    (values.count() > 0).then_some(if mean.is_nan() { f64::NAN } else { mean })
}
