//! Losses and links, and the arithmetic that makes them agree to the bit on every device.

pub(crate) mod fixed;
pub(crate) mod math;
mod target;

use serde::{Deserialize, Serialize};

pub(crate) use target::{ClassWeight, Classes, Labels, Target, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Objective {
    #[serde(rename = "regression")]
    Regression,
    #[serde(rename = "binary")]
    Binary,
    #[serde(rename = "multiclass")]
    Softmax,
    #[serde(rename = "multiclassova")]
    OneVsAll,
}

/// How margins become predictions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Link {
    Identity,
    /// Holds the slope.
    Sigmoid(f64),
    Softmax,
}

impl Link {
    /// Turns one row's margins into predictions. `kernels/predict.h` has its twin.
    #[inline(always)]
    pub fn apply(self, margins: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Sigmoid(slope) => margins.iter_mut().for_each(|margin| *margin = math::sigmoid(slope * *margin)),
            Self::Softmax => {
                let peak = margins.iter().fold(margins[0], |peak, &margin| math::greater(margin, peak));
                margins.iter_mut().for_each(|margin| *margin = math::exp(*margin - peak));
                let total = margins.iter().fold(0.0, |total, share| total + share);
                margins.iter_mut().for_each(|share| *share /= total);
            }
        }
    }
}

/// What a device needs to compute gradients. The formulas have twins in `kernels/gradients.h`.
#[derive(Clone, Debug)]
pub(crate) enum Loss {
    Squared,
    /// Binary or one-vs-all: one sigmoid for each output.
    Logistic {
        slope: f64,
        outputs: Vec<LogisticOutput>,
    },
    Softmax,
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
    /// The gradient and hessian for a row.
    #[inline(always)]
    pub fn derivatives(&self, slope: f64, score: f64, label: f64, weight: f64) -> [f64; 2] {
        let (sign, side_weight) =
            if label == self.positive { (-slope, self.positive_weight) } else { (slope, self.negative_weight) };
        let miss = math::sigmoid(sign * score);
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
