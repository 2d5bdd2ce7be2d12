//! Losses and links, and the arithmetic that makes them agree to the bit on every device.

pub(crate) mod fixed;
mod labelling;
mod loss;
pub(crate) mod math;
mod metric;
pub(crate) mod quantile;
pub(crate) mod ranking;
mod target;

use serde::{Deserialize, Serialize};

pub(crate) use labelling::{Classes, Labelling, Labels};
pub(crate) use loss::{LogisticOutput, Loss, Pointwise, softmax_derivatives, softmax_redundancy};
pub(crate) use metric::{Metric, Outcomes};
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
}

impl Link {
    /// Turns one row's margins into predictions. `kernels/predict.h` has its twin.
    #[inline(always)]
    pub fn apply(self, margins: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Sigmoid(slope) => margins.iter_mut().for_each(|margin| *margin = math::sigmoid(slope * *margin)),
            Self::Exp => margins.iter_mut().for_each(|margin| *margin = math::exp(*margin)),
            Self::Softmax => {
                let peak = margins.iter().fold(margins[0], |peak, &margin| math::greater(margin, peak));
                margins.iter_mut().for_each(|margin| *margin = math::exp(*margin - peak));
                let total = margins.iter().fold(0.0, |total, share| total + share);
                margins.iter_mut().for_each(|share| *share /= total);
            }
        }
    }
}
