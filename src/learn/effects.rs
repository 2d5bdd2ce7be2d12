//! Each category's effect on the loss: a Newton step on its rows, shrunk by as much as chance explains the differences
//! between categories. All sums over rows are integers, so their order cannot matter.

use crate::device::cpu::prefetch;
use crate::error::Result;
use crate::objective::fixed::{Sums, quantise, quantise_hessian, store, wide_scale};
use crate::objective::math::power_of_two;
use crate::team::Team;

pub(super) const FOLDS: usize = 5;
/// How many rows ahead to prefetch sums.
const AHEAD: usize = 32;
/// A multiple of every stride.
const LANES: usize = 16;

/// A feature's rows.
#[derive(Clone, Copy)]
pub(super) struct Grouping<'a> {
    /// The number of categories, with missing as category 0.
    pub count: usize,
    pub categories: &'a [u32],
    pub folds: &'a [u8],
    pub team: &'a Team,
    pub team_rows: usize,
}

pub(super) struct Effects {
    by_fold: Vec<[Sums; FOLDS]>,
    totals: Vec<Sums>,
    /// The mean gradient for a unit of hessian.
    mean: f64,
    /// The hessian that the belief "no effect" is worth.
    prior: f64,
    /// Brings effects into the range of a float.
    unit: f64,
    /// By how many standard deviations the categories differ more than chance would have them.
    pub evidence: f64,
    /// The spread of the effects, in standard errors of one of them.
    pub resolution: f64,
}

impl Effects {
    /// `derivatives` has `stride` for each row: a gradient, and then a hessian unless that is constant. `None` if the
    /// categories differ no more than chance would have them.
    pub fn new(grouping: Grouping, derivatives: &[f32], stride: usize) -> Result<Option<Self>> {
        let Grouping { team, team_rows, .. } = grouping;
        let peaks = peaks_by_lane(derivatives);
        let largest =
            |part: usize| team.greatest(peaks.into_iter().skip(part).step_by(stride).fold(0.0, f32::max).into());
        let scale = |size: f64| wide_scale(team_rows, size.max(power_of_two(-300)));
        let (gradient_peak, hessian_scale) = (largest(0)?, scale(largest(stride - 1)?));
        let (gradient_scale, square_scale) = (scale(gradient_peak), scale(gradient_peak * gradient_peak));

        let (mut by_fold, mut squares) = (vec![[Sums::default(); FOLDS]; grouping.count], [0]);
        let places = grouping.categories.iter().zip(grouping.folds);
        let mut ahead = places.clone().skip(AHEAD);
        for (row, (&category, &fold)) in derivatives.chunks(stride).zip(places) {
            if let Some((&category, &fold)) = ahead.next() {
                prefetch(by_fold.as_flattened(), category as usize * FOLDS + usize::from(fold));
            }
            let gradient = f64::from(row[0]);
            let hessian = row.get(1).map_or(1, |&hessian| quantise_hessian(hessian, hessian_scale));
            let sums = &mut by_fold[category as usize][usize::from(fold)];
            *sums = *sums + Sums { gradient: quantise(gradient, gradient_scale), hessian, rows: (hessian > 0).into() };
            squares[0] += quantise(gradient * gradient, square_scale);
        }
        team.sum(bytemuck::cast_slice_mut(by_fold.as_flattened_mut()))?;
        team.sum(&mut squares)?;
        let totals: Vec<Sums> = by_fold.iter().map(|folds| folds.iter().copied().sum()).collect();
        let all: Sums = totals.iter().copied().sum();
        let variances =
            Variances::new(&totals, all, squares[0] as f64 / square_scale * gradient_scale * gradient_scale);
        let Some(Variances { within, between, typical_rows, evidence }) = variances else { return Ok(None) };
        let prior_rows = (within * typical_rows / (between - within)).clamp(0.01, 10_000.0);
        let hessian_per_row = all.hessian as f64 / all.rows as f64;
        Ok(Some(Self {
            by_fold,
            totals,
            mean: all.gradient as f64 / all.hessian as f64,
            prior: prior_rows * hessian_per_row,
            unit: hessian_per_row / (gradient_scale * gradient_peak),
            evidence,
            resolution: (typical_rows / prior_rows).sqrt(),
        }))
    }

    fn of(&self, sums: Sums) -> f32 {
        let hessian = sums.hessian as f64;
        store((self.mean * hessian - sums.gradient as f64) / (hessian + self.prior) * self.unit)
    }

    /// From all rows.
    pub fn of_categories(&self) -> Vec<f32> {
        self.totals.iter().map(|&sums| self.of(sums)).collect()
    }

    /// From the other folds, so that no row sees its own label.
    pub fn of_rows(&self, grouping: Grouping) -> Vec<f32> {
        let rows = grouping.categories.iter().map(|&category| category as usize).zip(grouping.folds);
        rows.map(|(category, &fold)| self.of(self.totals[category] - self.by_fold[category][usize::from(fold)]))
            .collect()
    }
}

/// The greatest magnitude at each place in runs of `LANES`, which vectorises as a single maximum would not.
fn peaks_by_lane(values: &[f32]) -> [f32; LANES] {
    let (mut peaks, (runs, rest)) = ([0.0; LANES], values.as_chunks::<LANES>());
    let mut raise = |run: &[f32]| peaks.iter_mut().zip(run).for_each(|(peak, it)| *peak = it.abs().max(*peak));
    runs.iter().for_each(|run| raise(run));
    raise(rest);
    peaks
}

/// A one-way analysis of the gradients' variance.
struct Variances {
    /// Mean squares.
    within: f64,
    between: f64,
    typical_rows: f64,
    evidence: f64,
}

impl Variances {
    /// `squares` is the sum of the squared gradients, in the units of the sums.
    fn new(totals: &[Sums], all: Sums, squares: f64) -> Option<Self> {
        let sum = |term: fn(f64, f64) -> f64| -> f64 {
            totals.iter().filter(|sums| sums.rows > 0).map(|sums| term(sums.gradient as f64, sums.rows as f64)).sum()
        };
        let (gradient, rows, categories) = (all.gradient as f64, all.rows as f64, sum(|_, _| 1.0));
        let (between_freedom, within_freedom) = (categories - 1.0, rows - categories);
        if between_freedom < 1.0 || within_freedom < 10.0 {
            return None;
        }
        let explained = sum(|gradient, rows| gradient * gradient / rows);
        let within = (squares - explained).max(0.0) / within_freedom;
        let between = (explained - gradient * gradient / rows) / between_freedom;
        (between > within).then(|| Self {
            within,
            between,
            typical_rows: (rows - sum(|_, rows| rows * rows) / rows) / between_freedom,
            evidence: (between / within - 1.0) / (2.0 / between_freedom + 2.0 / within_freedom).sqrt(),
        })
    }
}
