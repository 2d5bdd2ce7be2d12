//! Ordered stand-ins for a feature with many categories, which splits by sets would overfit.
//!
//! A short pilot run on the other features leaves each row a gradient. From those a category gets an *effect*, and a
//! *slope* along each ordered feature that acts differently from one category to the next. Its number of rows is a
//! stand-in too. Each is left out unless it varies more than chance would have it, so a column of noise gets none.

use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;

use super::effects::{Effects, FOLDS, Grouping};
use super::job::Job;
use super::prepare::Prepared;
use super::{Options, sampling};
use crate::data::{Binner, Census, Column, Cuts, Keyed, Survey, Values};
use crate::device::Staged;
use crate::device::cpu::bin_feature;
use crate::error::Result;
use crate::model::Ranking;
use crate::pages::from_pieces;
use crate::team::Team;

/// A multiclass model gets an effect for each of this many of its commonest classes.
pub(super) const MAX_OUTPUTS: usize = 8;
/// Slopes are tried along this many features, and the clearest few are kept.
pub(super) const SLOPES_TRIED: usize = 12;
pub(super) const SLOPES_KEPT: usize = 2;
/// The standard deviations above chance that a stand-in must show. Slopes get more tries, and need more.
const EVIDENCE: f64 = 2.5;
const SLOPE_EVIDENCE: f64 = 8.0;
/// A slope helps only through splits on two features at once, which a blurred one does not repay.
const SLOPE_RESOLUTION: f64 = 2.0;
/// Bins finer than an estimate's error would only let trees tell the folds apart.
const BINS_PER_ERROR: f64 = 16.0;
const COUNT_BINS: usize = 32;

/// A feature's stand-in, as the model keeps it.
pub(super) struct StandIn {
    pub ranking: Ranking,
    /// The place of missing values.
    pub missing: u16,
}

/// What the pilot run leaves.
pub(super) struct Pilot {
    /// For some outputs, each row's gradient, followed by its hessian unless that is constant.
    pub derivatives: Vec<Vec<f32>>,
    pub stride: usize,
    /// The ordered features to try slopes along.
    pub ordered: Vec<usize>,
}

struct Encoded {
    of_row: Vec<f32>,
    /// Missing first.
    of_category: Vec<f32>,
    bins: usize,
}

impl Encoded {
    fn new(effects: &Effects, grouping: Grouping) -> Self {
        let bins = (BINS_PER_ERROR * (1.0 + effects.resolution)) as usize;
        Self { of_row: effects.of_rows(grouping), of_category: effects.of_categories(), bins }
    }
}

pub(super) fn binner(cuts: &Cuts) -> Binner {
    let Cuts::Float(thresholds) = cuts else { unreachable!("a stand-in is a float") };
    Binner::floats(thresholds.iter().copied(), true).0
}

/// Adds the stand-ins to the chunks and to the surveys, and returns them in the same order.
pub(super) fn add_stand_ins(
    job: &Job,
    options: &Options,
    prepared: &mut Prepared,
    chunks: &mut [Staged],
    pilot: &Pilot,
) -> Result<Vec<StandIn>> {
    // The gradients within a query depend on each other, so a query stays in one fold.
    let units = prepared.target.queries.as_ref().unwrap_or(&prepared.identities);
    let folds: Vec<_> =
        units.iter().map(|&unit| (sampling::encoding_draw(options, unit) % FOLDS as u64) as u8).collect();
    let bins_of = |&feature: &usize| {
        let binner = prepared.binner(job, feature);
        let bin = |staged: &Staged, bins: &mut _| {
            bin_feature(job.machine.isa, &staged.chunk.features, feature, &binner, bins)
        };
        from_pieces(chunks, |staged| staged.chunk.rows, bin)
    };
    let ordered: Vec<_> = pilot.ordered.iter().map(bins_of).collect::<Result<_>>()?;
    let (team, team_rows) = (&job.team, prepared.team_rows);
    let encode = |(feature, census): &(usize, Census)| -> Result<Vec<_>> {
        let categories = census.number(chunks.iter().map(|staged| staged.chunk.features.coded(*feature)));
        let grouping = Grouping { count: census.rows.len(), categories: &categories, folds: &folds, team, team_rows };
        let mut effects = Vec::new();
        for derivatives in &pilot.derivatives {
            effects.extend(Effects::new(grouping, derivatives, pilot.stride)?.filter(|it| it.evidence > EVIDENCE));
        }
        let mut slopes = Vec::new();
        for bins in &ordered {
            let found = Effects::new(grouping, &along(grouping, bins, pilot)?, 2)?;
            slopes.extend(found.filter(|it| it.evidence > SLOPE_EVIDENCE && it.resolution > SLOPE_RESOLUTION));
            slopes.sort_by(|a, b| b.evidence.total_cmp(&a.evidence));
            slopes.truncate(SLOPES_KEPT);
        }
        effects.extend(slopes);
        let encoded = effects.iter().map(|effects| Encoded::new(effects, grouping)).chain(counts(census, &categories));
        encoded.map(|encoded| stand_in(*feature, encoded, chunks, &prepared.sample, options, team)).collect()
    };
    let made: Vec<_> = prepared.many_valued.par_iter().with_min_len(team.grain()).map(encode).collect::<Result<_>>()?;
    let mut stand_ins = Vec::new();
    for (stand_in, survey, columns) in made.into_iter().flatten() {
        for (staged, column) in chunks.iter_mut().zip(columns) {
            staged.chunk.features.push(column);
            staged.parcel = None;
        }
        prepared.surveys.push(survey);
        stand_ins.push(stand_in);
    }
    Ok(stand_ins)
}

/// The derivatives by a category's slope along some bins. Measuring from the category's own mean bin keeps its plain
/// effect out of the slope.
fn along(Grouping { count, categories, team, .. }: Grouping, bins: &[u16], pilot: &Pilot) -> Result<Vec<f32>> {
    let mut sums = vec![[0_u64; 2]; count];
    for (&category, &bin) in categories.iter().zip(bins) {
        let [total, rows] = &mut sums[category as usize];
        (*total, *rows) = (*total + u64::from(bin), *rows + u64::from(bin != 0));
    }
    team.sum(bytemuck::cast_slice_mut(sums.as_flattened_mut()))?;
    let means: Vec<_> = sums.iter().map(|&[total, rows]| total as f32 / rows.max(1) as f32).collect();
    let rows = pilot.derivatives[0].chunks(pilot.stride).zip(categories).zip(bins);
    let of_row = |((row, &category), &bin): ((&[f32], &u32), &u16)| {
        let offset = if bin == 0 { 0.0 } else { f32::from(bin) - means[category as usize] };
        [row[0] * offset, row.get(1).unwrap_or(&1.0) * offset * offset]
    };
    Ok(rows.map(of_row).collect::<Vec<_>>().into_flattened())
}

fn counts(census: &Census, categories: &[u32]) -> Option<Encoded> {
    let present = || census.rows.iter().filter(|&&rows| rows > 0).map(|&rows| rows as f64);
    let (values, mean) = (census.values() as f64, census.rows.iter().sum::<u64>() as f64 / census.values() as f64);
    // Equally likely categories would have Poisson counts, whose variance is their mean.
    let dispersion = present().map(|rows| (rows - mean) * (rows - mean)).sum::<f64>() / (values * mean);
    (dispersion > 1.0 + EVIDENCE * (2.0 / values).sqrt()).then(|| {
        let of_category: Vec<_> = census.rows.iter().map(|&rows| rows as f32).collect();
        let of_row = categories.iter().map(|&category| of_category[category as usize]).collect();
        Encoded { of_row, of_category, bins: COUNT_BINS }
    })
}

fn stand_in(
    feature: usize,
    Encoded { of_row, of_category, bins }: Encoded,
    chunks: &[Staged],
    sample: &[Vec<u32>],
    options: &Options,
    team: &Team,
) -> Result<(StandIn, Survey, Vec<Column>)> {
    let (all, mut end) = (ScalarBuffer::from(of_row), 0);
    let piece = |staged: &Staged| {
        end += staged.chunk.rows;
        Column { values: Values::F32(all.slice(end - staged.chunk.rows, staged.chunk.rows)), nulls: None }
    };
    let columns: Vec<_> = chunks.iter().map(piece).collect();
    let survey = Survey::ordered(columns.iter().cloned().map(Ok), sample, bins.min(options.max_bin), (team, feature))?;
    let binner = binner(&survey.cuts);
    let place = |value: &f32| 1 + binner.edges().keys.partition_point(|&key| key < value.key()) as u16;
    let ranking = Ranking { feature: feature as u32, places: of_category[1..].iter().map(place).collect() };
    Ok((StandIn { ranking, missing: place(&of_category[0]) }, survey, columns))
}
