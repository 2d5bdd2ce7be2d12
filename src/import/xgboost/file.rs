//! The parts of XGBoost's model that scoring needs, as they are in both JSON and UBJSON. Its parameters are strings.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct File {
    pub version: [u32; 3],
    pub learner: Learner,
}

/// Enough of a document that is not a `File` to say what it is.
#[derive(Deserialize)]
pub(super) struct Outline {
    #[serde(default)]
    pub version: Value,
    pub learner: Option<LearnerOutline>,
    /// LightGBM's dump has this at the top.
    pub tree_info: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct LearnerOutline {
    pub gradient_booster: Option<BoosterOutline>,
    /// Only a saved configuration has this.
    pub learner_train_param: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct BoosterOutline {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Learner {
    #[serde(default)]
    pub attributes: Attributes,
    #[serde(default)]
    pub feature_names: Vec<String>,
    #[serde(default)]
    pub feature_types: Vec<String>,
    pub gradient_booster: Booster,
    pub learner_model_param: Shape,
    pub objective: Value,
}

#[derive(Default, Deserialize)]
pub(super) struct Attributes {
    pub best_iteration: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Shape {
    pub base_score: String,
    pub num_class: String,
    pub num_feature: String,
    pub num_target: Option<String>,
}

/// Up to XGBoost 3.2, DART wraps a plain booster.
#[derive(Deserialize)]
pub(super) struct Booster {
    pub model: Option<Trees>,
    pub gbtree: Option<Box<Booster>>,
    pub weight_drop: Option<Vec<Single>>,
}

#[derive(Deserialize)]
pub(super) struct Trees {
    pub gbtree_model_param: Counts,
    pub trees: Vec<Tree>,
    /// Each tree's output.
    pub tree_info: Vec<u32>,
    /// Where each round's trees start.
    pub iteration_indptr: Option<Vec<usize>>,
    pub weight_drop: Option<Vec<Single>>,
    pub cats: Option<Encoder>,
}

#[derive(Deserialize)]
pub(super) struct Counts {
    pub num_trees: String,
    pub num_parallel_tree: String,
}

#[derive(Deserialize)]
pub(super) struct Encoder {
    pub enc: Vec<Encoding>,
}

/// A feature's categories: integers of some type, or else the bytes of strings.
#[derive(Deserialize)]
pub(super) struct Encoding {
    pub r#type: Option<u8>,
    #[serde(default)]
    pub offsets: Vec<usize>,
    pub values: Vec<i64>,
}

#[derive(Deserialize)]
pub(super) struct Tree {
    pub tree_param: TreeShape,
    pub left_children: Vec<i32>,
    pub right_children: Vec<i32>,
    pub split_indices: Vec<u32>,
    pub split_conditions: Vec<Single>,
    pub default_left: Vec<u8>,
    pub base_weights: Vec<Single>,
    pub leaf_weights: Option<Vec<Single>>,
    #[serde(default)]
    pub loss_changes: Vec<Single>,
    #[serde(default)]
    pub sum_hessian: Vec<Single>,
    #[serde(default)]
    pub split_type: Vec<u8>,
    #[serde(default)]
    pub categories: Vec<u32>,
    #[serde(default)]
    pub categories_nodes: Vec<usize>,
    #[serde(default)]
    pub categories_sizes: Vec<usize>,
}

#[derive(Deserialize)]
pub(super) struct TreeShape {
    pub size_leaf_vector: String,
}

/// A 32-bit float. Null stands for NaN.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Option<f64>")]
pub(super) struct Single(pub f32);

impl From<Option<f64>> for Single {
    fn from(number: Option<f64>) -> Self {
        Self(number.map_or(f32::NAN, |number| number as f32))
    }
}
