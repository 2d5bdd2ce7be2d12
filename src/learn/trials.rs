//! Cross-validation over a grid of options. A fold's model is the one that `train` would make of the other folds.

use rayon::prelude::*;
use serde_json::{Map, Value};

use super::fit::{fit, on_host};
use super::folds::{Division, Lots};
use super::gauge::Gauge;
use super::given::Given;
use super::job::Job;
use super::stopping::mean;
use super::{Machine, Options, Rows, TrainingSet, canonical_name};
use crate::data::RowSchema;
use crate::error::{Result, input_err};
use crate::objective::Metric;

const MAX_TRIALS: usize = 1_000;
/// Trials run side by side while their rows come to no more than this.
const PARALLEL_ROWS: usize = 500_000;
/// Options that take a list as their one value.
const LISTS: [&str; 3] = ["exclude", "categorical", "interaction_constraints"];
/// Options that change what the objective's own metric measures.
const LOSS_SHAPES: [&str; 3] = ["alpha", "tweedie_variance_power", "scale_pos_weight"];

/// The values of the options that are searched, by the names that the user gave.
type Choice = Vec<(String, f64)>;

#[derive(Debug)]
pub(crate) struct Grid {
    pub folds: usize,
    /// At least one.
    pub points: Vec<(Choice, Options)>,
}

#[derive(Default)]
pub(crate) struct Trial {
    pub choice: Choice,
    pub metric: String,
    /// NaN where the metric is undefined.
    pub mean: f64,
    pub deviation: f64,
    pub scores: Vec<f64>,
    /// The mean over the folds.
    pub rounds: usize,
}

impl Grid {
    pub fn parse(given: &Map<String, Value>) -> Result<Self> {
        let (mut folds, mut shape) = (5, None);
        let mut points = vec![(Choice::new(), Map::new())];
        for (name, value) in given {
            let (canonical, option) = (canonical_name(name)?, Given { name, value });
            match value.as_array().filter(|_| !LISTS.contains(&canonical)) {
                _ if canonical == "folds" => folds = option.whole(2..=100)? as usize,
                Some(values) => {
                    let numbers: Option<Vec<_>> = values.iter().map(Value::as_f64).collect();
                    let Some(numbers) = numbers.filter(|numbers| !numbers.is_empty()) else {
                        return option.refuse("one value, or a list of numbers to try");
                    };
                    if points.len() * numbers.len() > MAX_TRIALS {
                        return input_err!("the lists make more than {MAX_TRIALS} trials. Search fewer values at once");
                    }
                    shape = shape.or((numbers.len() > 1 && LOSS_SHAPES.contains(&canonical)).then_some(name));
                    let vary = |(choice, options): &(Choice, Map<_, _>), (value, &number): (&Value, &f64)| {
                        let (mut choice, mut options) = (choice.clone(), options.clone());
                        choice.push((name.clone(), number));
                        options.insert(name.clone(), value.clone());
                        (choice, options)
                    };
                    points =
                        points.iter().flat_map(|point| values.iter().zip(&numbers).map(|it| vary(point, it))).collect();
                }
                None => points.iter_mut().for_each(|(_, options)| _ = options.insert(name.clone(), value.clone())),
            }
        }
        let points: Vec<_> =
            points.into_iter().map(|(choice, it)| Ok((choice, Options::parse(&it)?))).collect::<Result<_>>()?;
        if let Some(name) = shape.filter(|_| matches!(points[0].1.metric, None | Some(Metric::LossOf(_)))) {
            return input_err!(
                "'{name}' changes the loss itself, so its trials need a 'metric' that they share, such as 'mae'"
            );
        }
        Ok(Self { folds, points })
    }
}

/// The trials, best first, or nothing if the rows are too few to hold any out. `set` must have a row.
pub(crate) fn cross_validate(
    machine: Machine,
    schema: &RowSchema,
    grid: &Grid,
    set: TrainingSet,
) -> Result<Option<Vec<Trial>>> {
    let first = &grid.points[0].1;
    let job = Job::new(machine, schema, first, &set)?;
    let settled: Vec<_> = grid.points.iter().map(|(_, options)| job.settle(options)).collect::<Result<_>>()?;
    let chunks = set.rows.chunks();
    let lots = Lots::draw(&job, first, &chunks)?;
    let share = |count: usize, at_once: usize| count.div_ceil(at_once.max(1));
    let at_once = if job.team.is_alone() { PARALLEL_ROWS / set.rows.count() } else { 1 };
    let of_fold = |fold: usize| -> Result<Option<Vec<(f64, usize)>>> {
        let Some(Division { training, held_out, memory: _memory }) = lots.fold(&job, fold, grid.folds)? else {
            return Ok(None);
        };
        let (training, held_out, job) = (&training, &held_out, &job);
        let score = move |options: &Options| {
            let (model, rounds) = fit(job, options, Rows { training: on_host(training.clone()), validation: None })?;
            Ok((Gauge::new(job, options, &model, held_out.clone())?.measure(job, &model)?, rounds))
        };
        settled
            .par_iter()
            .with_min_len(share(settled.len(), at_once / grid.folds))
            .map(score)
            .collect::<Result<_>>()
            .map(Some)
    };
    let folds = (0..grid.folds).into_par_iter().with_min_len(share(grid.folds, at_once));
    let folds: Vec<_> = folds.map(of_fold).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    if folds.is_empty() {
        return Ok(None);
    }
    let metric = first.metric.unwrap_or(Metric::of(job.labelling.objective));
    let trial = |(point, (choice, _)): (usize, &(Choice, Options))| {
        let scores: Vec<_> = folds.iter().map(|fold| fold[point].0).collect();
        let centre = mean(scores.iter().copied()).unwrap_or(f64::NAN);
        Trial {
            choice: choice.clone(),
            metric: metric.to_string(),
            mean: centre,
            deviation: mean(scores.iter().map(|it| (it - centre) * (it - centre))).map_or(f64::NAN, f64::sqrt),
            rounds: folds.iter().map(|fold| fold[point].1).sum::<usize>().div_ceil(folds.len()),
            scores,
        }
    };
    let mut trials: Vec<_> = grid.points.iter().enumerate().map(trial).collect();
    trials.sort_by(|a, b| metric.prefers(b.mean, a.mean).cmp(&metric.prefers(a.mean, b.mean)));
    Ok(Some(trials))
}
