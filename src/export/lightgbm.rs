//! LightGBM's text format.

use super::codes::{Codes, codes};
use super::limits::limits;
use super::names::feature_names;
use super::splits::{Split, Test, in_rounds, totals};
use super::{Format, join, name_of};
use crate::data::View;
use crate::error::Result;
use crate::model::{Child, Ensemble, Formula, Tree};
use crate::objective::{Link, Objective};

const FORMAT: Format = Format::LightGbm;

/// The bits of a `decision_type`.
const CATEGORICAL: u8 = 1;
const MISSING_LEFT: u8 = 2;
const ZERO_IS_MISSING: u8 = 4;
const NAN_IS_MISSING: u8 = 8;

pub(super) fn write(model: &Ensemble, nearest: bool) -> Result<String> {
    let (objective, limits) = (objective(model)?, limits(model, FORMAT, nearest)?);
    let codes = codes(model, FORMAT)?;
    let (rounds, mut trees, mut sizes) = (in_rounds(model), String::new(), Vec::new());
    for (index, tree) in rounds.iter().enumerate() {
        let start = trees.len();
        trees += &format!("Tree={index}\n{}\n\n", tree_lines(model, tree, &limits, &codes)?);
        sizes.push(trees.len() - start);
        FORMAT.check_size(trees.len())?;
    }
    // These would end a name or a line, or the string in which LightGBM dumps a name as JSON.
    let names = feature_names(model, |it| it.is_whitespace() || it.is_control() || "=\"\\".contains(it));
    let mut header = lines([
        ("version", "v4".into()),
        ("num_class", model.intercepts.len().to_string()),
        ("num_tree_per_iteration", model.intercepts.len().to_string()),
        ("label_index", "0".into()),
        ("max_feature_idx", (names.len() as i64 - 1).to_string()),
        ("objective", objective),
        ("feature_names", names.join(" ")),
        ("feature_infos", join(limits.iter().zip(&codes).map(|(limits, codes)| feature_info(limits, codes)), " ")),
        ("tree_sizes", join(sizes, " ")),
    ]);
    if model.averaged_rounds() > 1 {
        if model.averaged_rounds() as usize * model.intercepts.len() != rounds.len() {
            return FORMAT.lacks("an average over other than all its trees", "Choose another format");
        }
        header += "average_output\n";
    }
    let categorical = join((0..codes.len()).filter(|&feature| codes[feature].is_some()), ",");
    let values = serde_json::Value::from_iter(codes.into_iter().flatten().filter_map(|codes| codes.values));
    Ok(format!(
        "tree\n{header}\n{trees}end of trees\n\nparameters:\n[categorical_feature: {categorical}]\n\nend of parameters\n\n\
         pandas_categorical:{values}\n"
    ))
}

fn objective(model: &Ensemble) -> Result<String> {
    let outputs = model.intercepts.len();
    Ok(match (model.link, model.objective) {
        (Link::Softmax, _) => format!("multiclass num_class:{outputs}"),
        (Link::Sigmoid(slope), objective) if objective.is_multiclass() || outputs > 1 => {
            format!("multiclassova num_class:{outputs} sigmoid:{slope}")
        }
        // LightGBM's other objectives have one output, and with this one it gives margins.
        (Link::Identity, _) if outputs > 1 => "custom".into(),
        _ if outputs > 1 => return FORMAT.lacks_link(model),
        (Link::Step | Link::Sorted | Link::Ascending, _) => return FORMAT.lacks_link(model),
        (Link::SignedSquare, _) => "regression sqrt".into(),
        (Link::Softplus, _) => "cross_entropy_lambda".into(),
        (Link::Sigmoid(1.0), Objective::CrossEntropy) => "cross_entropy".into(),
        (Link::Sigmoid(slope), _) => format!("binary sigmoid:{slope}"),
        (Link::Exp, Objective::Gamma | Objective::Tweedie) => model.objective.name().into(),
        (Link::Exp, _) => "poisson".into(),
        (Link::Identity, Objective::L1) => "regression_l1".into(),
        (Link::Identity, Objective::Huber | Objective::Quantile | Objective::LambdaRank) => {
            model.objective.name().into()
        }
        (Link::Identity, _) => "regression".into(),
    })
}

/// LightGBM notes a feature's range here. A model knows only that of its thresholds.
fn feature_info(limits: &[f64], codes: &Option<Codes>) -> String {
    let mut finite = limits.iter().filter(|limit| limit.is_finite());
    match (codes, finite.next()) {
        (Some(codes), _) if !codes.of_category.is_empty() => join(&codes.of_category, ":"),
        (_, Some(least)) => format!("[{least:?}:{:?}]", finite.next_back().unwrap_or(least)),
        _ => "none".into(),
    }
}

fn tree_lines(model: &Ensemble, tree: &Tree, limits: &[Vec<f64>], codes: &[Option<Codes>]) -> Result<String> {
    let (mut thresholds, mut decisions, mut children) = (Vec::new(), Vec::new(), Vec::new());
    let (mut boundaries, mut words) = (vec![0], Vec::<u32>::new());
    for branch in &tree.branches {
        let split = Split::new(model, limits, branch);
        children.push(split.children.map(|it| if it.is_leaf() { !(it.index() as i64) } else { it.index() as i64 }));
        match split.test {
            Test::AtMost(limit) => {
                thresholds.push(limit);
                let missing = if branch.view == View::ZeroAsMissing { ZERO_IS_MISSING } else { NAN_IS_MISSING };
                decisions.push(missing | if split.missing_left { MISSING_LEFT } else { 0 });
            }
            Test::Among(_) if split.missing_left => {
                let thing = format!(
                    "the splits on feature '{}', which part missing values from unlisted codes",
                    name_of(model, branch.feature)
                );
                return FORMAT.lacks(thing, "Import the model with the option categories, or choose another format");
            }
            Test::Among(categories) => {
                thresholds.push((boundaries.len() - 1) as f64);
                decisions.push(NAN_IS_MISSING | CATEGORICAL);
                let start = words.len();
                words.push(0);
                for code in codes[branch.feature as usize].iter().flat_map(|codes| codes.of_set(&categories)) {
                    words.resize(start + code as usize / 32 + 1, 0);
                    words[start + code as usize / 32] |= 1 << (code % 32);
                }
                boundaries.push(words.len());
                FORMAT.check_size(size_of_val(words.as_slice()))?;
            }
        }
    }
    let (covers, hessians) = (tree.covers(), totals(tree, |leaf| leaf.hessian));
    // Where only hessians are known they stand in, since LightGBM's SHAP divides by these.
    let counts = totals(tree, |leaf| if covers.counts_rows { leaf.rows as f64 } else { leaf.hessian.round().max(1.0) });
    let leaves = || (0..tree.leaves.len()).map(Child::leaf);
    let branches = || (0..tree.branches.len()).map(Child::branch);
    let mut text = lines([
        ("num_leaves", tree.leaves.len().to_string()),
        ("num_cat", (boundaries.len() - 1).to_string()),
        ("split_feature", join(tree.branches.iter().map(|branch| branch.feature), " ")),
        ("split_gain", singles(tree.branches.iter().map(|branch| branch.gain))),
        ("threshold", doubles(thresholds)),
        ("decision_type", join(decisions, " ")),
        ("left_child", join(children.iter().map(|[left, _]| left), " ")),
        ("right_child", join(children.iter().map(|[_, right]| right), " ")),
        ("leaf_value", doubles(tree.leaves.iter().map(|leaf| leaf.value))),
        ("leaf_weight", singles(leaves().map(&hessians))),
        ("leaf_count", join(leaves().map(|node| counts(node) as i32), " ")),
        ("internal_value", singles(branches().map(|node| covers.of(node).mean))),
        ("internal_weight", singles(branches().map(&hessians))),
        ("internal_count", join(branches().map(|node| counts(node) as i32), " ")),
    ]);
    if boundaries.len() > 1 {
        text += &lines([("cat_boundaries", join(boundaries, " ")), ("cat_threshold", join(words, " "))]);
    }
    Ok(text + &formula_lines(&tree.formulas) + "shrinkage=1\n")
}

fn formula_lines(formulas: &[Formula]) -> String {
    if formulas.is_empty() {
        return "is_linear=0\n".into();
    }
    let terms = || formulas.iter().flat_map(|formula| &formula.terms);
    lines([
        ("is_linear", "1".into()),
        ("leaf_const", doubles(formulas.iter().map(|formula| formula.constant))),
        ("num_features", join(formulas.iter().map(|formula| formula.terms.len()), " ")),
        ("leaf_features", join(terms().map(|term| term.feature), " ")),
        ("leaf_coeff", doubles(terms().map(|term| term.coefficient))),
    ])
}

fn lines(entries: impl IntoIterator<Item = (&'static str, String)>) -> String {
    entries.into_iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

fn doubles(values: impl IntoIterator<Item = f64>) -> String {
    join(values.into_iter().map(|value| format!("{value:?}").trim_end_matches(".0").to_owned()), " ")
}

/// For the statistics that no prediction reads.
fn singles(values: impl IntoIterator<Item = f64>) -> String {
    join(values.into_iter().map(|value| format!("{:?}", value as f32)), " ")
}
