//! Each loss's gradient and hessian. The formulas are LightGBM's, and have twins in `kernels/gradients.h`.

use std::sync::Arc;

use super::Link;
use super::math::{self, exp, greater, lesser};
use super::ranking::Queries;

/// Poisson's hessian is taken this far above the margin, which keeps a leaf of rare events from overshooting.
const POISSON_CAUTION: f64 = 0.7;

/// What a device needs to compute gradients.
#[derive(Clone, Debug)]
pub(crate) enum Loss {
    Pointwise(Pointwise),
    /// Binary or one-vs-all: one sigmoid for each output.
    Logistic {
        slope: f64,
        outputs: Vec<LogisticOutput>,
    },
    Softmax,
    Ranking(Arc<Queries>),
}

impl Loss {
    pub fn link(&self) -> Link {
        match *self {
            Self::Pointwise(Pointwise::Poisson | Pointwise::Gamma | Pointwise::Tweedie(_)) => Link::Exp,
            Self::Pointwise(Pointwise::CrossEntropy) => Link::Sigmoid(1.0),
            Self::Pointwise(_) | Self::Ranking(_) => Link::Identity,
            Self::Logistic { slope, .. } => Link::Sigmoid(slope),
            Self::Softmax => Link::Softmax,
        }
    }

    /// Whether a row's hessian is its weight.
    pub fn has_flat_hessian(&self) -> bool {
        matches!(self, Self::Pointwise(_)) && self.link() == Link::Identity
    }

    /// For a loss with no curvature, the quantile of its residuals that a leaf takes in place of a Newton step.
    pub fn quantile(&self) -> Option<f64> {
        match *self {
            Self::Pointwise(Pointwise::Absolute) => Some(0.5),
            Self::Pointwise(Pointwise::Quantile(level)) => Some(level),
            _ => None,
        }
    }
}

/// A loss between one margin and one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pointwise {
    Squared,
    Absolute,
    /// Holds the residual at which the loss turns from squared to linear.
    Huber(f64),
    Quantile(f64),
    Poisson,
    Gamma,
    /// Holds the variance power.
    Tweedie(f64),
    CrossEntropy,
}

impl Pointwise {
    /// The gradient and hessian for a row of weight 1.
    #[inline(always)]
    pub fn derivatives(self, score: f64, label: f64) -> [f64; 2] {
        let excess = score - label;
        match self {
            Self::Squared => [excess, 1.0],
            Self::Absolute => [f64::from(excess > 0.0) - f64::from(excess < 0.0), 1.0],
            Self::Huber(limit) => [lesser(greater(excess, -limit), limit), 1.0],
            Self::Quantile(level) => [if excess >= 0.0 { 1.0 - level } else { -level }, 1.0],
            Self::Poisson => [exp(score) - label, exp(score + POISSON_CAUTION)],
            Self::Gamma => {
                let ratio = label * exp(-score);
                [1.0 - ratio, ratio]
            }
            Self::Tweedie(power) => {
                let (seen, expected) = (label * exp((1.0 - power) * score), exp((2.0 - power) * score));
                [expected - seen, (2.0 - power) * expected - (1.0 - power) * seen]
            }
            Self::CrossEntropy => {
                let probability = math::sigmoid(score);
                [probability - label, probability * (1.0 - probability)]
            }
        }
    }
}

#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct LogisticOutput {
    /// The label of its positive rows.
    pub positive: f64,
    pub negative_weight: f64,
    pub positive_weight: f64,
}

impl LogisticOutput {
    /// The logarithm of the odds that a score gives to the row's own side.
    #[inline(always)]
    pub fn log_odds(&self, slope: f64, score: f64, label: f64) -> f64 {
        score * if label == self.positive { slope } else { -slope }
    }

    /// The gradient and hessian for a row, from `exp` of its `log_odds`.
    #[inline(always)]
    pub fn derivatives(&self, slope: f64, odds: f64, label: f64, weight: f64) -> [f64; 2] {
        let (sign, side_weight) =
            if label == self.positive { (-slope, self.positive_weight) } else { (slope, self.negative_weight) };
        let miss = 1.0 / (1.0 + odds);
        let gradient = sign * miss * (weight * side_weight);
        [gradient, gradient * sign * (1.0 - miss)]
    }
}

/// Softmax has one output more than it has freedom, and this factor on the hessian makes up for it.
pub(crate) fn softmax_redundancy(classes: usize) -> f64 {
    classes as f64 / (classes - 1).max(1) as f64
}

#[inline(always)]
pub(crate) fn softmax_derivatives(probability: f64, is_label: bool, weight: f64, redundancy: f64) -> [f64; 2] {
    let gradient = if is_label { probability - 1.0 } else { probability };
    [gradient * weight, redundancy * probability * (1.0 - probability) * weight]
}
