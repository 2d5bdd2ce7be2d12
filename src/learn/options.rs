//! Training options: their names, aliases, ranges and defaults.

use std::ops::RangeInclusive;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::data::MAX_BINS;
use crate::error::{Error, Result, input_err, suggest};
use crate::objective::fixed::Precision;
use crate::objective::{ClassWeight, Objective, Task};

/// Each option's name, then its aliases.
const NAMES: &[&[&str]] = &[
    &["objective", "objective_type", "loss"],
    &["positive_label", "pos_label"],
    &["class_weight"],
    &["scale_pos_weight"],
    &["is_unbalance", "unbalance", "unbalanced_sets"],
    &["sigmoid"],
    &["boost_from_average"],
    &["weight", "sample_weight"],
    &["init_score", "base_margin"],
    &["exclude"],
    &["categorical", "categorical_feature", "categorical_features"],
    &["num_iterations", "n_estimators", "num_boost_round", "num_round", "num_rounds", "num_trees", "max_iter"],
    &["learning_rate", "eta", "shrinkage_rate"],
    &["num_leaves", "max_leaves", "max_leaf_nodes"],
    &["max_depth"],
    &["max_bin", "max_bins"],
    &["min_data_in_leaf", "min_child_samples", "min_samples_leaf", "min_data"],
    &["min_sum_hessian_in_leaf", "min_child_weight", "min_sum_hessian"],
    &["min_gain_to_split", "min_split_gain", "min_split_loss", "gamma"],
    &["lambda_l1", "reg_alpha", "l1_regularization"],
    &["lambda_l2", "reg_lambda", "lambda", "l2_regularization"],
    &["max_delta_step"],
    &["path_smooth"],
    &["bagging_fraction", "subsample"],
    &["feature_fraction", "colsample_bytree"],
    &["feature_fraction_bynode", "colsample_bynode"],
    &["seed", "random_state", "random_seed"],
    &["precision", "gpu_use_dp"],
    &["device", "device_type"],
    &["num_gpu"],
    &["num_threads", "n_jobs", "nthread"],
];

/// Names that are spoken for, so that using one is not mistaken for a typo.
const NOT_YET: &[&str] = &[
    "alpha",
    "tweedie_variance_power",
    "init_model",
    "validation",
    "query_id",
    "monotone_constraints",
    "interaction_constraints",
    "early_stopping_rounds",
    "validation_fraction",
    "metric",
];

const OBJECTIVES: &[(Objective, &[&str])] = &[
    (Objective::Regression, &["regression", "regression_l2", "l2", "mse", "rmse", "squared_error", "reg:squarederror"]),
    (Objective::Binary, &["binary", "binary:logistic"]),
    (Objective::Softmax, &["multiclass", "softmax", "multi:softprob", "multi:softmax"]),
    (Objective::OneVsAll, &["multiclassova", "multiclass_ova", "ova", "ovr"]),
];

/// Options whose value is an expression over each row, in the order that a training batch carries them.
pub(crate) const PER_ROW_OPTIONS: [&str; 2] = ["weight", "init_score"];

pub(crate) fn canonical_name(given: &str) -> Result<&'static str> {
    let lowercase = given.to_lowercase();
    if NOT_YET.contains(&lowercase.as_str()) {
        return input_err!("option '{given}' is not supported yet. Leave it out");
    }
    let names = NAMES.iter().find(|names| names.contains(&lowercase.as_str()));
    let hint = || suggest(given, NAMES.iter().flat_map(|names| names.iter().copied()));
    names.map(|names| names[0]).ok_or_else(|| Error::Input(format!("unknown option '{given}'.{}", hint())))
}

/// A model stores the fields that are serialised, so none of those may depend on where it was trained.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Options {
    #[serde(flatten)]
    pub task: Task,
    pub scale_pos_weight: f64,
    pub is_unbalance: bool,
    pub sigmoid: f64,
    pub boost_from_average: bool,
    pub num_iterations: usize,
    pub learning_rate: f64,
    pub num_leaves: usize,
    /// -1 for no limit.
    pub max_depth: i64,
    pub max_bin: usize,
    pub min_data_in_leaf: usize,
    pub min_sum_hessian_in_leaf: f64,
    pub min_gain_to_split: f64,
    pub lambda_l1: f64,
    pub lambda_l2: f64,
    pub max_delta_step: f64,
    pub path_smooth: f64,
    pub bagging_fraction: f64,
    pub feature_fraction: f64,
    pub feature_fraction_bynode: f64,
    pub seed: i64,
    pub precision: Precision,
    #[serde(skip)]
    pub exclude: Vec<String>,
    #[serde(skip)]
    pub categorical: Vec<String>,
    #[serde(skip)]
    pub device: Option<String>,
    #[serde(skip)]
    pub num_threads: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            task: Task::default(),
            scale_pos_weight: 1.0,
            is_unbalance: false,
            sigmoid: 1.0,
            boost_from_average: true,
            num_iterations: 100,
            learning_rate: 0.1,
            num_leaves: 31,
            max_depth: -1,
            max_bin: 255,
            min_data_in_leaf: 20,
            min_sum_hessian_in_leaf: 1e-3,
            min_gain_to_split: 0.0,
            lambda_l1: 0.0,
            lambda_l2: 0.0,
            max_delta_step: 0.0,
            path_smooth: 0.0,
            bagging_fraction: 1.0,
            feature_fraction: 1.0,
            feature_fraction_bynode: 1.0,
            seed: 0,
            precision: Precision::Auto,
            exclude: Vec::new(),
            categorical: Vec::new(),
            device: None,
            num_threads: None,
        }
    }
}

impl Options {
    /// Reads the constant options.
    pub fn parse(given: &Map<String, Value>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            options.set(canonical_name(name)?, &Given { name, value })?;
        }
        if options.is_unbalance && options.scale_pos_weight != 1.0 {
            return input_err!("options 'is_unbalance' and 'scale_pos_weight' both weigh the classes. Give only one");
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, given: &Given) -> Result<()> {
        match name {
            "objective" => self.task.objective = Some(given.choice(OBJECTIVES)?),
            "positive_label" => self.task.positive_label = Some(given.label()?),
            "class_weight" => self.task.class_weight = Some(given.class_weight()?),
            "scale_pos_weight" => self.scale_pos_weight = given.positive(1e9)?,
            "is_unbalance" => self.is_unbalance = given.boolean()?,
            "sigmoid" => self.sigmoid = given.number("a number from 0.001 to 1000", |it| (1e-3..=1e3).contains(&it))?,
            "boost_from_average" => self.boost_from_average = given.boolean()?,
            "exclude" => self.exclude = given.names()?,
            "categorical" => self.categorical = given.names()?,
            "num_iterations" => self.num_iterations = given.whole(1..=1_000_000)? as usize,
            "learning_rate" => self.learning_rate = given.positive(100.0)?,
            "num_leaves" => self.num_leaves = given.whole(2..=131_072)? as usize,
            "max_depth" => self.max_depth = Some(given.whole(-1..=131_072)?).filter(|&depth| depth > 0).unwrap_or(-1),
            "max_bin" => self.max_bin = given.whole(2..=MAX_BINS as i64)? as usize,
            "min_data_in_leaf" => self.min_data_in_leaf = given.whole(0..=i32::MAX.into())? as usize,
            "min_sum_hessian_in_leaf" => self.min_sum_hessian_in_leaf = given.penalty()?,
            "min_gain_to_split" => self.min_gain_to_split = given.penalty()?,
            "lambda_l1" => self.lambda_l1 = given.penalty()?,
            "lambda_l2" => self.lambda_l2 = given.penalty()?,
            "max_delta_step" => self.max_delta_step = given.penalty()?,
            "path_smooth" => self.path_smooth = given.penalty()?,
            "bagging_fraction" => self.bagging_fraction = given.positive(1.0)?,
            "feature_fraction" => self.feature_fraction = given.positive(1.0)?,
            "feature_fraction_bynode" => self.feature_fraction_bynode = given.positive(1.0)?,
            "seed" => self.seed = given.whole(i64::MIN..=i64::MAX)?,
            "precision" if given.name.eq_ignore_ascii_case("gpu_use_dp") => {
                self.precision = if given.boolean()? { Precision::Wide } else { Precision::Auto };
            }
            "precision" => {
                use Precision::*;
                self.precision = given.choice(&[(Auto, &["auto"]), (Narrow, &["narrow"]), (Wide, &["wide"])])?;
            }
            "device" => self.device = Some(given.text("a string such as 'cpu' or 'cuda:0'")?.into()),
            "num_gpu" => _ = given.number("1, since a model trains on one device", |count| count == 1.0)?,
            "num_threads" => self.num_threads = usize::try_from(given.whole(-1..=65_536)?).ok().filter(|&it| it > 0),
            _ => return given.refuse("an expression over the row"),
        }
        Ok(())
    }

    pub fn depth_limit(&self) -> usize {
        usize::try_from(self.max_depth).unwrap_or(usize::MAX)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("options are plain data with string keys")
    }
}

/// A value, and the name that the user gave it under.
struct Given<'a> {
    name: &'a str,
    value: &'a Value,
}

impl Given<'_> {
    fn refuse<T>(&self, expected: &str) -> Result<T> {
        let shown = match self.value {
            Value::String(text) => format!("'{text}'"),
            Value::Null => "NULL".into(),
            other => other.to_string(),
        };
        input_err!("option '{}' must be {expected}, not {shown}", self.name)
    }

    fn number(&self, expected: &str, accepts: impl Fn(f64) -> bool) -> Result<f64> {
        self.value.as_f64().filter(|&number| accepts(number)).map_or_else(|| self.refuse(expected), |it| Ok(it + 0.0))
    }

    fn positive(&self, greatest: f64) -> Result<f64> {
        self.number(&format!("a number above 0 and at most {greatest}"), |number| 0.0 < number && number <= greatest)
    }

    fn penalty(&self) -> Result<f64> {
        self.number("a number from 0 to 1e30", |number| (0.0..=1e30).contains(&number))
    }

    fn whole(&self, range: RangeInclusive<i64>) -> Result<i64> {
        let from_float = || self.value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 9e15).map(|it| it as i64);
        let whole = self.value.as_i64().or_else(from_float).filter(|whole| range.contains(whole));
        whole.map_or_else(|| self.refuse(&format!("a whole number from {} to {}", range.start(), range.end())), Ok)
    }

    fn boolean(&self) -> Result<bool> {
        self.value.as_bool().map_or_else(|| self.refuse("true or false"), Ok)
    }

    fn text(&self, expected: &str) -> Result<&str> {
        self.value.as_str().map_or_else(|| self.refuse(expected), Ok)
    }

    fn choice<T: Copy>(&self, choices: &[(T, &[&str])]) -> Result<T> {
        let expected = format!("one of {}", crate::error::list_names(choices.iter().map(|(_, names)| names[0])));
        let text = self.text(&expected)?.to_lowercase();
        let chosen = choices.iter().find(|(_, names)| names.contains(&text.as_str()));
        chosen.map_or_else(|| self.refuse(&expected), |(choice, _)| Ok(*choice))
    }

    fn names(&self) -> Result<Vec<String>> {
        let items = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        let names = items.iter().map(|item| item.as_str().map(String::from)).collect::<Option<_>>();
        names.map_or_else(|| self.refuse("a list of column names, such as ['a', 'b']"), Ok)
    }

    fn label(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            _ => self.refuse("one of the label's values"),
        }
    }

    fn class_weight(&self) -> Result<ClassWeight> {
        let weight = |(label, weight): (&String, &Value)| {
            Some((label.clone(), weight.as_f64().filter(|weight| (0.0..=1e9).contains(weight))?))
        };
        let parsed = match self.value {
            Value::String(text) => text.eq_ignore_ascii_case("balanced").then_some(ClassWeight::Balanced),
            Value::Object(weights) => weights.iter().map(weight).collect::<Option<_>>().map(ClassWeight::ByLabel),
            _ => None,
        };
        parsed.map_or_else(|| self.refuse("'balanced', or weights from 0 to 1e9 by label, such as {'yes': 3}"), Ok)
    }
}
