//! The rows' residuals, of which a leaf of `l1` or `quantile` takes a quantile.

use crate::data::Keyed;
use crate::device::Problem;
use crate::objective::fixed::{quantise_hessian, store};

pub(super) struct Residuals<'a> {
    pub problem: &'a Problem,
    pub scores: &'a [f64],
    pub derivatives: &'a [f32],
    pub hessian_scale: f64,
}

impl Residuals<'_> {
    /// Each row's residual as a key, and its weight. The rows should be few enough for those to stay in the cache.
    pub fn of(&self, rows: &[u32]) -> impl Iterator<Item = (i32, i64)> + use<> {
        let &Self { problem, scores, derivatives, hessian_scale } = self;
        let (labels, is_weighted) = (problem.target.labels.values(), problem.stores_hessians());
        // Loads first and arithmetic second, which keeps many cache misses in flight.
        let load = |row: usize| (labels[row] - scores[row], if is_weighted { derivatives[2 * row + 1] } else { 0.0 });
        let (loaded, scale) = (Vec::from_iter(rows.iter().map(|&row| load(row as usize))), problem.residual_scale);
        loaded.into_iter().map(move |(residual, hessian)| {
            (
                store(residual * scale).key() as i32,
                if is_weighted { quantise_hessian(hessian, hessian_scale) } else { 1 },
            )
        })
    }
}
