//! What each of XGBoost's objectives predicts, and where its margins start.

use serde_json::{Map, Value};

use super::{Version, damaged};
use crate::error::Result;
use crate::import::Library;
use crate::objective::{Link, Objective};

pub(super) struct Task {
    pub name: String,
    pub objective: Objective,
    pub link: Link,
    pub has_same_loss: bool,
    pub intercepts: Vec<f64>,
    pub options: Map<String, Value>,
}

pub(super) fn read(settings: &Value, base_score: &str, outputs: usize, version: Version) -> Result<Task> {
    let name = settings["name"].as_str().ok_or_else(|| damaged("its objective has no name"))?;
    let yes_or_no = if outputs == 1 { Objective::Binary } else { Objective::OneVsAll };
    let (objective, link, has_same_loss) = match name {
        "reg:squarederror" | "reg:linear" => (Objective::Regression, Link::Identity, true),
        "reg:squaredlogerror" | "reg:pseudohubererror" | "binary:logitraw" => {
            (Objective::Regression, Link::Identity, false)
        }
        "reg:absoluteerror" => (Objective::L1, Link::Identity, true),
        "reg:quantileerror" if outputs > 1 && version >= [3, 4, 0] => (Objective::Quantile, Link::Sorted, true),
        "reg:quantileerror" => (Objective::Quantile, Link::Identity, true),
        "reg:expectileerror" => {
            (Objective::Regression, if outputs > 1 { Link::Ascending } else { Link::Identity }, false)
        }
        "reg:logistic" => (Objective::CrossEntropy, Link::Sigmoid(1.0), true),
        "count:poisson" => (Objective::Poisson, Link::Exp, true),
        "reg:gamma" => (Objective::Gamma, Link::Exp, true),
        "reg:tweedie" => (Objective::Tweedie, Link::Exp, true),
        "survival:cox" | "survival:aft" => (Objective::Regression, Link::Exp, false),
        "binary:logistic" => (yes_or_no, Link::Sigmoid(1.0), outputs == 1),
        "binary:hinge" => (yes_or_no, Link::Step, false),
        "multi:softmax" | "multi:softprob" => (Objective::Softmax, Link::Softmax, true),
        "rank:ndcg" => (Objective::LambdaRank, Link::Identity, true),
        "rank:pairwise" | "rank:map" => (Objective::LambdaRank, Link::Identity, false),
        other => return Err(Library::XgBoost.unknown_objective(other)),
    };
    let scores = match numbers::<f32>(base_score) {
        Some(one) if one.len() == 1 => one.repeat(outputs),
        Some(each) if each.len() == outputs => each,
        _ => return Err(damaged(format!("its base_score is not {outputs} numbers"))),
    };
    let mut options = Map::new();
    for (option, setting) in [
        ("alpha", &settings["quantile_loss_param"]["quantile_alpha"]),
        ("tweedie_variance_power", &settings["tweedie_regression_param"]["tweedie_variance_power"]),
    ] {
        if let Some(values) = setting.as_str().and_then(numbers::<f64>) {
            options.insert(option.into(), if let [only] = values[..] { only.into() } else { values.into() });
        }
    }
    let intercepts = (0..outputs).map(|output| margin(link, &scores, output, version).into()).collect();
    Ok(Task { name: name.into(), objective, link, has_same_loss, intercepts, options })
}

/// One number, or several in brackets.
fn numbers<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.trim_matches(['[', ']', '(', ')']).split(',').map(|number| number.trim().parse().ok()).collect()
}

/// Undoes the link for a base score. It works in singles as XGBoost does, which near a probability of 1 shows.
fn margin(link: Link, scores: &[f32], output: usize, version: Version) -> f32 {
    const NEAR: f32 = Link::LEAST_STEP as f32;
    // Not the platform's logarithm, so that a file gives the same model everywhere.
    let ln = |x: f32| if x > 0.0 && x.is_finite() { crate::objective::math::ln(x.into()) as f32 } else { f32::NAN };
    let score = scores[output];
    match link {
        Link::Sigmoid(_) if version >= [3, 2, 0] => -ln(1.0 / score.clamp(NEAR, 1.0 - NEAR) - 1.0),
        Link::Sigmoid(_) => -ln(1.0 / score - 1.0),
        Link::Exp => ln(score),
        Link::Ascending if output > 0 => {
            let step = (score - scores[output - 1] - NEAR).max(NEAR);
            step + ln((1.0 - crate::objective::math::exp((-step).into())) as f32)
        }
        _ => score,
    }
}
