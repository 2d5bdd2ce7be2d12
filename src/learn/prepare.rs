//! From a table's rows to a problem that a device can take: labels, bin edges and the loss.

use std::sync::Arc;

use rayon::prelude::*;

use super::job::Job;
use super::{Options, sampling};
use crate::data::{Binner, Census, Chunk, Cuts, Layout, Reading, SAMPLE_ROWS, Survey, numbered};
use crate::device::cpu::identities;
use crate::device::{Problem, SET_SIZE};
use crate::error::{Result, input_err};
use crate::objective::math::{exponent, power_of_two};
use crate::objective::ranking::Queries;
use crate::objective::{Labelling, LogisticOutput, Loss, Objective, Pointwise, Target};
use crate::team::Team;

pub(super) struct Prepared {
    /// Those of this process.
    pub rows: usize,
    pub team_rows: usize,
    pub target: Arc<Target>,
    pub loss: Loss,
    /// Empty if nothing needs them.
    pub identities: Vec<u64>,
    /// One for each of a chunk's features, which are the model's and then any that `encoding` has added.
    pub surveys: Vec<Survey>,
    /// The features with too many categories to split by sets.
    pub many_valued: Vec<(usize, Census)>,
    /// For each chunk, the rows that bin edges are chosen from.
    pub sample: Vec<Vec<u32>>,
    /// For each of the model's features.
    columns: Vec<usize>,
}

impl Prepared {
    /// The team must have a row.
    pub fn new(job: &Job, options: &Options, chunks: &[&Chunk]) -> Result<Self> {
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let team_rows = job.team.count(rows)?;
        let read_labels = || Target::new(&job.team, chunks, &job.labelling, options.class_weight.as_ref());
        let (target, row_identities) = match team_rows > SAMPLE_ROWS {
            true => rayon::join(read_labels, || identities(job.machine.isa, chunks)),
            false => (read_labels(), Ok(Vec::new())),
        };
        let (target, mut row_identities) = (Arc::new(target?), row_identities?);
        let sample = sample_rows(options, chunks, &row_identities, team_rows);
        let (surveys, many_valued) = survey(job, options, chunks, &sample, team_rows)?;
        let is_needed = options.bagging_fraction < 1.0 || target.queries.is_some() || !many_valued.is_empty();
        if row_identities.is_empty() && is_needed {
            row_identities = identities(job.machine.isa, chunks)?;
        }
        let loss = match (pointwise(options), job.labelling.objective, &target.queries) {
            (Some(pointwise), ..) => Loss::Pointwise(pointwise),
            (_, Objective::LambdaRank, Some(queries)) => Loss::Ranking(Arc::new(Queries::new(
                queries,
                &row_identities,
                target.labels.values(),
                options.sigmoid,
            )?)),
            (_, Objective::Softmax, _) => Loss::Softmax,
            _ => Loss::Logistic { slope: options.sigmoid, outputs: logistic(&job.labelling, &target, options) },
        };
        let columns = job.schema.features().map(|(column, _)| column).collect();
        Ok(Self { rows, team_rows, target, loss, identities: row_identities, surveys, many_valued, sample, columns })
    }

    pub fn binner(&self, Job { schema, .. }: &Job, feature: usize) -> Binner {
        let cuts = &self.surveys[feature].cuts;
        match self.columns.get(feature) {
            Some(&column) => schema.binner(column, cuts),
            None => super::encoding::binner(cuts),
        }
    }

    pub fn problem(&self, job: &Job, options: &Options) -> Result<Problem> {
        let layout = Layout::new(&self.surveys);
        if layout.bins > i32::MAX as usize / 4 {
            return input_err!("the features have {} bins in all, which is too many. Lower 'max_bin'", layout.bins);
        }
        let by_depth = 1_usize.checked_shl(options.depth_limit().min(64) as u32).unwrap_or(usize::MAX);
        let [gradient_scale, hessian_scale, residual_scale] = prescale(&job.team, &self.target, &self.loss)?;
        Ok(Problem {
            rows: self.rows,
            team: job.team.clone(),
            team_rows: self.team_rows,
            binners: layout.features.iter().map(|feature| self.binner(job, feature.source as usize)).collect(),
            layout,
            prescale: [gradient_scale, hessian_scale],
            residual_scale,
            target: Arc::clone(&self.target),
            loss: self.loss.clone(),
            identities: if options.bagging_fraction < 1.0 { self.identities.clone() } else { Vec::new() },
            max_leaves: options.num_leaves.min(by_depth).min(self.team_rows),
        })
    }
}

/// `identities` is empty if all rows are to be taken.
fn sample_rows(options: &Options, chunks: &[&Chunk], identities: &[u64], team_rows: usize) -> Vec<Vec<u32>> {
    let is_sampled = sampling::rows_for_bin_edges(options, team_rows);
    let of_chunk = |(chunk, start): (&Chunk, usize)| {
        let is_held = |row: &u32| identities.get(start + *row as usize).is_none_or(|&identity| is_sampled(identity));
        (0..chunk.rows as u32).filter(is_held).collect()
    };
    numbered(chunks).into_par_iter().map(of_chunk).collect()
}

type Surveyed = (Vec<Survey>, Vec<(usize, Census)>);

fn survey(job: &Job, options: &Options, chunks: &[&Chunk], sample: &[Vec<u32>], rows: usize) -> Result<Surveyed> {
    let schema = job.schema;
    let survey_feature = |(feature, (column, element)): (usize, (usize, usize))| -> Result<_> {
        let (spec, declared) = (&schema.columns[column], schema.sources[column].1);
        if let Some((_, survey)) = chunks.first().and_then(|chunk| chunk.features.binned(feature)) {
            return Ok((survey.clone(), None));
        }
        if spec.reading(declared) != Reading::Category {
            let columns = chunks.iter().map(|chunk| chunk.features.get(feature));
            return Ok((Survey::ordered(columns, sample, options.max_bin, (&job.team, feature))?, None));
        }
        let columns = chunks.iter().map(|chunk| chunk.features.coded(feature));
        let census = Census::new(&spec.feature_name(element), columns, declared, (&job.team, feature))?;
        let is_many_valued = census.categories.len() > SET_SIZE;
        let varies = census.values() > 1 && !is_many_valued;
        let survey = Survey { cuts: Cuts::Categories(census.categories.clone()), varies };
        Ok((survey, is_many_valued.then_some((feature, census))))
    };
    let features: Vec<_> = schema.features().enumerate().collect();
    let (surveys, censuses): (_, Vec<_>) = if job.team.is_alone() {
        // All run to their end, so that of several faults it is always the first that is reported.
        let found = features.into_par_iter().with_min_len(10_000_usize.div_ceil(rows)).map(survey_feature);
        found.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?
    } else {
        features.into_iter().map(survey_feature).collect::<Result<_>>()?
    };
    Ok((surveys, censuses.into_iter().flatten().collect()))
}

/// `options` are settled.
pub(super) fn pointwise(options: &Options) -> Option<Pointwise> {
    Some(match options.objective? {
        Objective::Regression => Pointwise::Squared,
        Objective::L1 => Pointwise::Absolute,
        Objective::Huber => Pointwise::Huber(options.alpha?),
        Objective::Quantile => Pointwise::Quantile(options.alpha?),
        Objective::Poisson => Pointwise::Poisson,
        Objective::Gamma => Pointwise::Gamma,
        Objective::Tweedie => Pointwise::Tweedie(options.tweedie_variance_power?),
        Objective::CrossEntropy => Pointwise::CrossEntropy,
        Objective::Binary | Objective::Softmax | Objective::OneVsAll | Objective::LambdaRank => return None,
    })
}

pub(super) fn logistic(labelling: &Labelling, target: &Target, options: &Options) -> Vec<LogisticOutput> {
    let rows = target.class_rows.iter().sum::<u64>() as f64;
    let output = |positive: usize| {
        let positives = target.class_rows[positive] as f64;
        let negatives = rows - positives;
        let balance = options.is_unbalance && positives > 0.0 && negatives > 0.0;
        LogisticOutput {
            positive: positive as f64,
            negative_weight: if balance { (positives / negatives).max(1.0) } else { 1.0 },
            positive_weight: if balance { (negatives / positives).max(1.0) } else { options.scale_pos_weight },
        }
    };
    match labelling.objective {
        Objective::Binary => vec![output(labelling.classes.positive.unwrap_or(0) as usize)],
        _ => (0..target.outputs).map(output).collect(),
    }
}

pub(super) fn largest(team: &Team, values: Option<&[f64]>) -> Result<f64> {
    values.map_or(Ok(1.0), |values| team.greatest(values.iter().fold(0.0, |largest, value| value.abs().max(largest))))
}

/// For gradients, hessians and residuals.
fn prescale(team: &Team, target: &Target, loss: &Loss) -> Result<[f64; 3]> {
    let doublings = |size: f64| exponent(size).max(-900);
    let label = doublings(largest(team, Some(target.labels.values()))?);
    let residual = label.max(doublings(largest(team, Some(target.init_scores.as_deref().unwrap_or_default()))?));
    // Labels that are all 0 say nothing about the size of their derivatives.
    let mean = if label == -900 { 0.0 } else { f64::from(label) };
    let [gradient, hessian] = match *loss {
        Loss::Pointwise(Pointwise::Squared) => [residual, 0],
        Loss::Pointwise(Pointwise::Huber(limit)) => [residual.min(doublings(limit)), 0],
        Loss::Pointwise(Pointwise::Poisson) => [mean as i32; 2],
        Loss::Pointwise(Pointwise::Tweedie(power)) => [(mean * (2.0 - power)) as i32; 2],
        _ => [0, 0],
    };
    let weight = doublings(largest(team, target.weights.as_deref())?);
    Ok([gradient + weight, hessian + weight, residual].map(|size| power_of_two(-size.max(-900))))
}
