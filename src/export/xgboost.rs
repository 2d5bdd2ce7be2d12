//! XGBoost's JSON format.

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::codes::{Codes, codes};
use super::limits::{check_margins_fit_single, limits};
use super::names::feature_names;
use super::splits::{Split, Test, in_rounds, totals};
use super::{Format, name_of};
use crate::data::View;
use crate::error::{Error, Result};
use crate::model::{Child, Ensemble, Tree};
use crate::objective::{Link, Objective};

const FORMAT: Format = Format::XgBoost;
/// XGBoost reads the values of categories from 3.1, but files from before 3.4 may have cut them short.
const VERSION: [u32; 3] = [3, 4, 0];
const NO_PARENT: i32 = i32::MAX;
const INT64_CATEGORIES: u32 = 15;
/// A code and its comma take about this much.
const BYTES_FOR_A_CODE: usize = 6;

// The large parts are structs, since a `Value` would take 32 bytes for each number and widen each float.
#[derive(Serialize)]
struct File {
    learner: Learner,
    version: [u32; 3],
}

#[derive(Serialize)]
struct Learner {
    attributes: Value,
    feature_names: Vec<String>,
    feature_types: Vec<&'static str>,
    gradient_booster: Booster,
    learner_model_param: Value,
    objective: Value,
}

#[derive(Serialize)]
struct Booster {
    model: Forest,
    name: &'static str,
}

#[derive(Serialize)]
struct Forest {
    cats: Categories,
    gbtree_model_param: Value,
    iteration_indptr: Vec<usize>,
    tree_info: Vec<u32>,
    trees: Vec<Nodes>,
}

#[derive(Default, Serialize)]
struct Categories {
    enc: Vec<Encoding>,
    feature_segments: Vec<usize>,
    sorted_idx: Vec<usize>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Encoding {
    Text { offsets: Vec<usize>, values: Vec<i8> },
    Integers { r#type: u32, values: Vec<i64> },
}

#[derive(Default, Serialize)]
struct Nodes {
    base_weights: Vec<f32>,
    categories: Vec<u32>,
    categories_nodes: Vec<usize>,
    categories_segments: Vec<usize>,
    categories_sizes: Vec<usize>,
    default_left: Vec<u8>,
    id: usize,
    left_children: Vec<i32>,
    loss_changes: Vec<f32>,
    parents: Vec<i32>,
    right_children: Vec<i32>,
    #[serde(serialize_with = "with_infinities")]
    split_conditions: Vec<f32>,
    split_indices: Vec<u32>,
    split_type: Vec<u8>,
    sum_hessian: Vec<f32>,
    tree_param: Value,
}

/// JSON has no infinity, but a number that is too large for 32 bits is read as one.
fn with_infinities<S: Serializer>(values: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    let mut list = serializer.serialize_seq(Some(values.len()))?;
    for value in values {
        match value.is_finite() {
            true => list.serialize_element(value)?,
            false => list.serialize_element(&1e39_f64.copysign((*value).into()))?,
        }
    }
    list.end()
}

pub(super) fn write(model: &Ensemble, nearest: bool) -> Result<Vec<u8>> {
    let (objective, base_score) = objective(model)?;
    // XGBoost's sigmoid has no slope and its forests take no average, so the leaves take both.
    let slope = if let Link::Sigmoid(slope) = model.link { slope } else { 1.0 };
    let scale = slope / f64::from(model.averaged_rounds());
    check_margins_fit_single(model, scale, FORMAT)?;
    let (limits, codes) = (limits(model, FORMAT, nearest)?, codes(model, FORMAT)?);
    let (mut writer, rounds) = (Writer { model, limits, codes, scale, listed: 0 }, in_rounds(model));
    let trees = rounds.iter().enumerate().map(|(id, tree)| writer.nodes(id, tree)).collect::<Result<_>>()?;
    let outputs = model.intercepts.len();
    let (classes, targets) = if model.link == Link::Softmax { (outputs, 1) } else { (0, outputs) };
    let forest = Forest {
        cats: categories(&writer.codes),
        gbtree_model_param: json!({"num_parallel_tree": "1", "num_trees": rounds.len().to_string()}),
        iteration_indptr: (0..=rounds.len()).step_by(outputs).collect(),
        tree_info: rounds.iter().map(|tree| tree.output).collect(),
        trees,
    };
    let learner = Learner {
        attributes: json!({}),
        // XGBoost refuses the brackets in a matrix's names, and does not read the escapes of other control characters.
        feature_names: feature_names(model, |it| "[]<".contains(it) || (it < ' ' && !"\n\r\t".contains(it))),
        feature_types: writer.codes.iter().map(|codes| if codes.is_some() { "c" } else { "float" }).collect(),
        gradient_booster: Booster { model: forest, name: "gbtree" },
        learner_model_param: json!({
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": classes.to_string(),
            "num_feature": model.cuts.len().to_string(),
            "num_target": targets.to_string(),
        }),
        objective,
    };
    serde_json::to_vec(&File { learner, version: VERSION })
        .map_err(|error| Error::Model(format!("cannot write the model as JSON: {error}")))
}

/// The objective with the model's link, and the `base_score` that adds nothing under it.
fn objective(model: &Ensemble) -> Result<(Value, &'static str)> {
    let plain = |name: &str| json!({"name": name, "reg_loss_param": {"scale_pos_weight": "1"}});
    let with = |name: &str, group: &str, key: &str, value: String| json!({"name": name, group: {key: value}});
    let options: Value = serde_json::from_str(&model.options).unwrap_or_default();
    let option = |name: &str, default: f64| options[name].as_f64().unwrap_or(default).to_string();
    let objective = match (model.link, model.objective) {
        (Link::Softmax, _) => {
            with("multi:softprob", "softmax_multiclass_param", "num_class", model.intercepts.len().to_string())
        }
        (Link::Sigmoid(_), Objective::CrossEntropy) => plain("reg:logistic"),
        (Link::Sigmoid(_), _) => plain("binary:logistic"),
        (Link::Exp, Objective::Gamma) => plain("reg:gamma"),
        (Link::Exp, Objective::Tweedie) => {
            let power = "tweedie_variance_power";
            with("reg:tweedie", "tweedie_regression_param", power, option(power, 1.5))
        }
        (Link::Exp, _) => with("count:poisson", "poisson_regression_param", "max_delta_step", "0.7".into()),
        (Link::Identity, Objective::L1) => json!({"name": "reg:absoluteerror"}),
        (Link::Identity, Objective::Huber) => {
            with("reg:pseudohubererror", "pseudo_huber_param", "huber_slope", option("alpha", 0.9))
        }
        (Link::Identity, Objective::Quantile) if model.intercepts.len() == 1 => {
            with("reg:quantileerror", "quantile_loss_param", "quantile_alpha", option("alpha", 0.9))
        }
        (Link::Identity, Objective::LambdaRank) => with("rank:ndcg", "lambdarank_param", "ndcg_exp_gain", "1".into()),
        (Link::Identity, _) => plain("reg:squarederror"),
        (Link::Step, _) => json!({"name": "binary:hinge"}),
        (Link::SignedSquare | Link::Softplus | Link::Sorted | Link::Ascending, _) => return FORMAT.lacks_link(model),
    };
    let base_score = match model.link {
        Link::Sigmoid(_) => "0.5",
        Link::Exp => "1",
        _ => "0",
    };
    Ok((objective, base_score))
}

/// The values by which XGBoost recodes a data frame's categories. It searches them in order of signed bytes.
fn categories(codes: &[Option<Codes>]) -> Categories {
    let lists =
        || codes.iter().map(|codes| codes.as_ref().and_then(|codes| codes.values.as_deref()).unwrap_or_default());
    if lists().all(<[_]>::is_empty) {
        return Categories::default();
    }
    let mut all = Categories { feature_segments: vec![0], ..Categories::default() };
    for values in lists() {
        let mut order: Vec<_> = (0..values.len()).collect();
        let integers: Vec<_> = values.iter().filter_map(Value::as_i64).collect();
        let signed = |text: &str| text.bytes().map(u8::cast_signed).collect::<Vec<_>>();
        let texts: Vec<_> = values.iter().filter_map(Value::as_str).map(signed).collect();
        all.enc.push(if integers.is_empty() {
            order.sort_by_key(|&code| &texts[code]);
            let mut offsets = vec![0; usize::from(!texts.is_empty())];
            texts.iter().enumerate().for_each(|(code, text)| offsets.push(offsets[code] + text.len()));
            Encoding::Text { offsets, values: texts.concat() }
        } else {
            order.sort_by_key(|&code| integers[code]);
            Encoding::Integers { r#type: INT64_CATEGORIES, values: integers }
        });
        all.sorted_idx.extend(order);
        all.feature_segments.push(all.sorted_idx.len());
    }
    all
}

struct Writer<'a> {
    model: &'a Ensemble,
    limits: Vec<Vec<f64>>,
    codes: Vec<Option<Codes>>,
    scale: f64,
    /// The codes in all sets so far.
    listed: usize,
}

impl Writer<'_> {
    /// Breadth first, since XGBoost finds a right child next to the left one.
    fn nodes(&mut self, id: usize, tree: &Tree) -> Result<Nodes> {
        let (covers, hessians) = (tree.covers(), totals(tree, |leaf| leaf.hessian));
        let finite = |value: f64| (value as f32).clamp(-f32::MAX, f32::MAX);
        let mut nodes = Nodes { id, parents: vec![NO_PARENT], ..Nodes::default() };
        let mut order = vec![Child::root(tree.branches.len())];
        for index in 0..tree.branches.len() + tree.leaves.len() {
            let node = order[index];
            let value = (covers.of(node).mean * self.scale) as f32;
            let branch = (!node.is_leaf()).then(|| &tree.branches[node.index()]);
            let (mut condition, mut missing_left, mut is_set, mut children) = (value, false, false, [-1; 2]);
            if let Some(branch) = branch {
                let split = Split::new(self.model, &self.limits, branch);
                if branch.view == View::ZeroAsMissing {
                    let thing = format!(
                        "the splits on feature '{}', which take zero for missing",
                        name_of(self.model, branch.feature)
                    );
                    return FORMAT.lacks(thing, "Choose another format");
                }
                // XGBoost sends left what is less than its threshold, and right what is in its set.
                let is_mirrored;
                (condition, is_mirrored) = match &split.test {
                    Test::AtMost(f64::INFINITY) => (f32::NEG_INFINITY, true),
                    Test::AtMost(limit) => ((*limit as f32).next_up(), false),
                    // It takes no empty set.
                    Test::Among(categories) if categories.is_empty() => (f32::NEG_INFINITY, false),
                    Test::Among(categories) => {
                        self.add_set(&mut nodes, index, branch.feature as usize, categories)?;
                        is_set = true;
                        (0.0, true)
                    }
                };
                let split = split.mirrored_if(is_mirrored);
                missing_left = split.missing_left;
                children = [order.len() as i32, order.len() as i32 + 1];
                order.extend(split.children);
                nodes.parents.extend([index as i32; 2]);
            }
            nodes.base_weights.push(value);
            nodes.default_left.push(missing_left.into());
            nodes.left_children.push(children[0]);
            nodes.right_children.push(children[1]);
            nodes.loss_changes.push(branch.map_or(0.0, |branch| finite(branch.gain)));
            nodes.split_conditions.push(condition);
            nodes.split_indices.push(branch.map_or(0, |branch| branch.feature));
            nodes.split_type.push(is_set.into());
            nodes.sum_hessian.push(finite(hessians(node)));
        }
        nodes.tree_param = json!({
            "num_deleted": "0",
            "num_feature": self.codes.len().to_string(),
            "num_nodes": order.len().to_string(),
            "size_leaf_vector": "1",
        });
        Ok(nodes)
    }

    fn add_set(&mut self, nodes: &mut Nodes, node: usize, feature: usize, categories: &[usize]) -> Result<()> {
        let set = self.codes[feature].as_ref().map(|codes| codes.of_set(categories)).unwrap_or_default();
        self.listed += set.len();
        nodes.categories_nodes.push(node);
        nodes.categories_segments.push(nodes.categories.len());
        nodes.categories_sizes.push(set.len());
        nodes.categories.extend(set);
        FORMAT.check_size(self.listed * BYTES_FOR_A_CODE)
    }
}
