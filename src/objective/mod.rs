//! Losses and links, and the arithmetic that makes them agree to the bit on every device.

mod classes;
mod curve;
pub(crate) mod fixed;
mod labelling;
mod loss;
pub(crate) mod math;
mod metric;
mod outcomes;
pub(crate) mod quantile;
pub(crate) mod ranking;
mod target;

use serde::{Deserialize, Serialize};

pub(crate) use labelling::{Classes, Labelling, Labels};
pub(crate) use loss::{LogisticOutput, Loss, Pointwise, softmax_derivatives, softmax_redundancy};
pub(crate) use metric::Metric;
pub(crate) use outcomes::Outcomes;
pub(crate) use target::{ClassWeight, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Objective {
    Regression,
    Binary,
    #[serde(rename = "multiclass")]
    Softmax,
    #[serde(rename = "multiclassova")]
    OneVsAll,
    L1,
    Huber,
    Quantile,
    Poisson,
    Gamma,
    Tweedie,
    #[serde(rename = "cross_entropy")]
    CrossEntropy,
    LambdaRank,
}

impl Objective {
    /// Each objective's name, then its aliases.
    pub const NAMES: &[(Self, &[&str])] = &[
        (Self::Regression, &["regression", "regression_l2", "l2", "mse", "rmse", "squared_error", "reg:squarederror"]),
        (Self::Binary, &["binary", "binary:logistic"]),
        (Self::Softmax, &["multiclass", "softmax", "multi:softprob", "multi:softmax"]),
        (Self::OneVsAll, &["multiclassova", "multiclass_ova", "ova", "ovr"]),
        (Self::L1, &["l1", "regression_l1", "mae", "mean_absolute_error", "absolute_error", "reg:absoluteerror"]),
        (Self::Huber, &["huber"]),
        (Self::Quantile, &["quantile", "reg:quantileerror"]),
        (Self::Poisson, &["poisson", "count:poisson"]),
        (Self::Gamma, &["gamma", "reg:gamma"]),
        (Self::Tweedie, &["tweedie", "reg:tweedie"]),
        (Self::CrossEntropy, &["cross_entropy", "xentropy", "reg:logistic"]),
        (Self::LambdaRank, &["lambdarank", "rank:ndcg"]),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1[0]
    }

    pub fn has_classes(self) -> bool {
        self == Self::Binary || self.is_multiclass()
    }

    pub fn is_multiclass(self) -> bool {
        matches!(self, Self::Softmax | Self::OneVsAll)
    }
}

/// How margins become predictions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Link {
    Identity,
    /// Holds the slope.
    Sigmoid(f64),
    Softmax,
    Exp,
    // Only imported models have the rest.
    /// The square, with the margin's sign.
    SignedSquare,
    Softplus,
    /// 1 for a positive margin, and otherwise 0.
    Step,
    /// The margins in ascending order, so that quantiles do not cross.
    Sorted,
    /// The first margin, and then a step up by `LEAST_STEP` plus the softplus of each other.
    Ascending,
}

impl Link {
    pub const LEAST_STEP: f64 = 1e-6_f32 as f64;

    /// Whether `apply` must be given one row at a time.
    pub fn mixes_outputs(self) -> bool {
        matches!(self, Self::Softmax | Self::Sorted | Self::Ascending)
    }

    /// Turns one row's margins into predictions. `kernels/predict.h` has the twins of those that training uses.
    #[inline(always)]
    pub fn apply(self, margins: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Sigmoid(slope) => margins.iter_mut().for_each(|margin| *margin = math::sigmoid(slope * *margin)),
            Self::Exp => margins.iter_mut().for_each(|margin| *margin = math::exp(*margin)),
            Self::SignedSquare => margins.iter_mut().for_each(|margin| *margin *= margin.abs()),
            Self::Softplus => margins.iter_mut().for_each(|margin| *margin = math::softplus(*margin)),
            Self::Step => margins.iter_mut().for_each(|margin| *margin = f64::from(*margin > 0.0)),
            Self::Sorted => margins.sort_unstable_by(f64::total_cmp),
            Self::Ascending => {
                for output in 1..margins.len() {
                    margins[output] = margins[output - 1] + Self::LEAST_STEP + math::softplus(margins[output]);
                }
            }
            Self::Softmax => {
                let peak = margins.iter().fold(margins[0], |peak, &margin| math::greater(margin, peak));
                margins.iter_mut().for_each(|margin| *margin = math::exp(*margin - peak));
                let total = margins.iter().fold(0.0, |total, share| total + share);
                margins.iter_mut().for_each(|share| *share /= total);
            }
        }
    }
}
