//! What a split is and what it gains. `kernels/gain.h` spells the same formulas, operation for operation.

use bytemuck::{Pod, Zeroable};

use crate::objective::math::{greater, lesser};

/// The most categories that a feature may have to be split by sets, and so the most that a split sends left.
pub(crate) const SET_SIZE: usize = 32;
/// The extra L2 penalty on a split by a set, which has many ways to overfit.
pub(crate) const SET_L2: f64 = 10.0;
/// Added to a category's hessian when categories are sorted, and the fewest rows that one needs to take part.
pub(crate) const SET_SMOOTHING: f64 = 10.0;
/// A feature with more bins than this is split by sets, and not only one category against the rest.
pub(crate) const SET_MIN_BINS: usize = 5;

/// A gain below this share of the parent's score is rounding error.
const NOISE: f64 = 1e-13;

/// A node's best split. The gain is 0 if it has none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Split {
    pub gain: f64,
    /// The node's own output, which its children are smoothed towards.
    pub output: f64,
    /// Halfway between the children's outputs, which under a monotone constraint neither side may cross.
    pub middle: f64,
    /// The exact number of sampled rows in the node.
    pub rows: u32,
    /// An index into the layout's features.
    pub feature: u32,
    /// For an ordered feature, the last bin that goes left.
    pub bin: u32,
    pub missing_left: u32,
    /// Whether `SET_L2` applied.
    pub penalised: u32,
    /// Not 0 exactly for a categorical feature.
    pub set_len: u32,
    pub set: [u16; SET_SIZE],
}

impl Split {
    /// For a node that cannot be split.
    pub fn none(rows: usize) -> Self {
        Self { rows: rows as u32, ..Self::default() }
    }

    pub fn set(&self) -> &[u16] {
        &self.set[..self.set_len as usize]
    }

    #[inline(always)]
    pub fn goes_left(&self, bin: u16) -> bool {
        match bin {
            0 => self.missing_left != 0,
            _ if self.set_len > 0 => self.set().contains(&bin),
            _ => u32::from(bin) <= self.bin,
        }
    }
}

/// How one node may split on one feature. `Permit` in `kernels/gain.h` is its twin.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Permit {
    /// 0 if it may not.
    pub is_open: u16,
    /// 1 if the output may only rise with the feature, -1 if it may only fall, and otherwise 0.
    pub direction: i16,
    /// For an ordered feature, the first and last bin that a threshold may follow.
    pub bins: [u16; 2],
}

/// The least and the greatest output that a node and all below it may have.
pub(crate) type Bounds = [f64; 2];
pub(crate) const UNBOUNDED: Bounds = [f64::NEG_INFINITY, f64::INFINITY];

#[inline(always)]
pub(crate) fn bounded(output: f64, [least, greatest]: Bounds) -> f64 {
    lesser(greater(output, least), greatest)
}

/// Sums over some rows, in real units.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub gradient: f64,
    pub hessian: f64,
    pub rows: f64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rules {
    /// What one fixed-point unit is worth.
    pub gradient_unit: f64,
    pub hessian_unit: f64,
    pub l1: f64,
    pub l2: f64,
    /// Infinite for no limit.
    pub max_step: f64,
    pub smoothing: f64,
    pub min_rows: f64,
    /// Positive, so that no side is empty.
    pub min_hessian: f64,
    pub min_gain: f64,
    /// A set is tried each time it has grown by this many rows.
    pub min_set_rows: f64,
    /// Whether histograms count rows. If not, a side's share of the hessian estimates its share of the rows.
    pub wide: u32,
    /// Whether L2 is the only penalty or constraint on outputs, which allows a shorter formula.
    pub plain: u32,
}

impl Rules {
    #[inline(always)]
    fn shrunk(&self, gradient: f64) -> f64 {
        gradient - lesser(greater(gradient, -self.l1), self.l1)
    }

    #[inline(always)]
    pub fn unsmoothed_output(&self, side: Side, l2: f64) -> f64 {
        lesser(greater(-self.shrunk(side.gradient) / (side.hessian + l2), -self.max_step), self.max_step)
    }

    #[inline(always)]
    pub fn output(&self, side: Side, l2: f64, parent_output: f64) -> f64 {
        let own = self.unsmoothed_output(side, l2);
        let smoothed = (own * side.rows + parent_output * self.smoothing) / (side.rows + self.smoothing);
        if self.smoothing > 0.0 { smoothed } else { own }
    }

    /// Twice the drop in loss from giving these rows this output.
    #[inline(always)]
    pub fn score(&self, side: Side, l2: f64, output: f64) -> f64 {
        -(2.0 * self.shrunk(side.gradient) + (side.hessian + l2) * output) * output
    }

    /// The gain that a split of a node with this score must exceed.
    pub fn gain_floor(&self, score: f64) -> f64 {
        self.min_gain + NOISE * score.abs()
    }

    #[inline(always)]
    pub fn allows(&self, side: Side) -> bool {
        (side.rows >= self.min_rows) & (side.hessian >= self.min_hessian)
    }

    /// The sum of two sides' scores, under plain rules.
    #[inline(always)]
    pub fn plain_score(left: Side, right: Side, l2: f64) -> f64 {
        let (a, b) = (left.hessian + l2, right.hessian + l2);
        (left.gradient * left.gradient * b + right.gradient * right.gradient * a) / (a * b)
    }
}
