//! Training options: their names, aliases, ranges and defaults.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::given::Given;
use crate::data::MAX_BINS;
use crate::device::MAX_GPUS;
use crate::error::{Error, Result, input_err, suggest};
use crate::objective::fixed::Precision;
use crate::objective::{ClassWeight, Metric, Objective};

/// Each option's name, then its aliases.
const NAMES: &[&[&str]] = &[
    &["objective", "objective_type", "loss"],
    &["positive_label", "pos_label"],
    &["class_weight"],
    &["scale_pos_weight"],
    &["is_unbalance", "unbalance", "unbalanced_sets"],
    &["sigmoid"],
    &["boost_from_average"],
    &["alpha", "quantile", "quantile_alpha"],
    &["tweedie_variance_power"],
    &["init_model", "xgb_model"],
    &["weight", "sample_weight"],
    &["init_score", "base_margin"],
    &["validation"],
    &["query_id", "qid"],
    &["exclude"],
    &["categorical", "categorical_feature", "categorical_features"],
    &["monotone_constraints", "monotone_constraint", "monotonic_cst"],
    &["interaction_constraints", "interaction_cst"],
    &["num_iterations", "n_estimators", "num_boost_round", "num_round", "num_rounds", "num_trees", "max_iter"],
    &["learning_rate", "eta", "shrinkage_rate"],
    &["num_leaves", "max_leaves", "max_leaf_nodes"],
    &["max_depth"],
    &["max_bin", "max_bins"],
    &["early_stopping_rounds", "early_stopping_round", "n_iter_no_change"],
    &["validation_fraction"],
    &["metric", "eval_metric"],
    &["folds", "nfold", "n_splits"],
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
    &["extra_trees"],
    &["seed", "random_state", "random_seed"],
    &["precision", "gpu_use_dp"],
    &["device", "device_type"],
    &["num_gpu"],
    &["num_threads", "n_jobs", "nthread"],
];

/// Options whose value is an expression over each row, in the order that a training batch carries them.
pub(crate) const PER_ROW_OPTIONS: [&str; 5] = ["weight", "init_score", "query_id", "validation", "init_model"];

pub(crate) fn canonical_name(given: &str) -> Result<&'static str> {
    let lowercase = given.to_lowercase();
    let names = NAMES.iter().find(|names| names.contains(&lowercase.as_str()));
    let hint = || suggest(given, NAMES.iter().flat_map(|names| names.iter().copied()));
    names.map(|names| names[0]).ok_or_else(|| Error::Input(format!("unknown option '{given}'.{}", hint())))
}

/// A model stores the fields that are serialised, so none of those may depend on where it was trained.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Options {
    #[serde(skip)]
    pub objective: Option<Objective>,
    #[serde(skip)]
    pub positive_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_weight: Option<ClassWeight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alpha: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tweedie_variance_power: Option<f64>,
    /// The id of the model that this one continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init_model: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub monotone_constraints: BTreeMap<String, i16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interaction_constraints: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_stopping_rounds: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_fraction: Option<f64>,
    /// How many models the automatic recipe averaged. The other options are those of the first.
    #[serde(skip_serializing_if = "is_one")]
    pub averaged_models: usize,
    /// The history names it.
    #[serde(skip)]
    pub metric: Option<Metric>,
    pub scale_pos_weight: f64,
    pub is_unbalance: bool,
    pub sigmoid: f64,
    pub boost_from_average: bool,
    pub num_iterations: Option<usize>,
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
    pub extra_trees: bool,
    pub seed: i64,
    pub precision: Precision,
    #[serde(skip)]
    pub exclude: Vec<String>,
    #[serde(skip)]
    pub categorical: Vec<String>,
    #[serde(skip)]
    pub device: Option<String>,
    #[serde(skip)]
    pub num_gpu: Option<usize>,
    #[serde(skip)]
    pub num_threads: Option<usize>,
    /// The options that the user set. `defaults` may change the others to suit the table.
    #[serde(skip)]
    pub given: BTreeSet<&'static str>,
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

/// No penalty, constraint or sampling.
impl Default for Options {
    fn default() -> Self {
        Self {
            objective: None,
            positive_label: None,
            class_weight: None,
            alpha: None,
            tweedie_variance_power: None,
            init_model: None,
            monotone_constraints: BTreeMap::new(),
            interaction_constraints: Vec::new(),
            early_stopping_rounds: None,
            validation_fraction: None,
            metric: None,
            averaged_models: 1,
            scale_pos_weight: 1.0,
            is_unbalance: false,
            sigmoid: 1.0,
            boost_from_average: true,
            num_iterations: None,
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
            extra_trees: false,
            seed: 0,
            precision: Precision::Auto,
            exclude: Vec::new(),
            categorical: Vec::new(),
            device: None,
            num_gpu: None,
            num_threads: None,
            given: BTreeSet::new(),
        }
    }
}

impl Options {
    /// Reads the constant options.
    pub fn parse(given: &Map<String, Value>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            let canonical = canonical_name(name)?;
            options.set(canonical, &Given { name, value })?;
            options.given.insert(canonical);
        }
        if options.is_unbalance && options.scale_pos_weight != 1.0 {
            return input_err!("options 'is_unbalance' and 'scale_pos_weight' both weigh the classes. Give only one");
        }
        if let Some(objective) = options.objective {
            options.check_against(objective)?;
        }
        Ok(options)
    }

    /// Refuses the options that mean nothing to an objective, since they would be ignored in silence.
    pub fn check_against(&self, objective: Objective) -> Result<()> {
        use Objective::*;
        let name = objective.name();
        let is_logistic = matches!(objective, Binary | OneVsAll);
        let misfit = if !is_logistic && (self.is_unbalance || self.scale_pos_weight != 1.0) {
            "'scale_pos_weight' and 'is_unbalance' need objective 'binary' or 'multiclassova'"
        } else if !is_logistic && objective != LambdaRank && self.sigmoid != 1.0 {
            "'sigmoid' needs objective 'binary', 'multiclassova' or 'lambdarank'"
        } else if self.alpha.is_some() && !matches!(objective, Huber | Quantile) {
            "'alpha' needs objective 'quantile' or 'huber' (the L1 penalty is 'lambda_l1')"
        } else if self.tweedie_variance_power.is_some() && objective != Tweedie {
            "'tweedie_variance_power' needs objective 'tweedie'"
        } else if objective.is_multiclass() && self.monotone_constraints.values().any(|&direction| direction != 0) {
            "'monotone_constraints' need a model with one output"
        } else if let Some(alpha) = self.alpha.filter(|&alpha| objective == Quantile && alpha >= 1.0) {
            return input_err!("option 'alpha' must be above 0 and below 1 for objective 'quantile', not {alpha}");
        } else {
            return self.metric.map_or(Ok(()), |metric| metric.check(objective));
        };
        input_err!("{misfit}, and this model's objective is '{name}'. Leave the option out, or set 'objective'")
    }

    fn set(&mut self, name: &str, given: &Given) -> Result<()> {
        match name {
            "objective" => self.objective = Some(given.choice(Objective::NAMES)?),
            "positive_label" => self.positive_label = Some(given.label()?),
            "class_weight" => self.class_weight = Some(given.class_weight()?),
            "scale_pos_weight" => self.scale_pos_weight = given.positive(1e9)?,
            "is_unbalance" => self.is_unbalance = given.boolean()?,
            "sigmoid" => self.sigmoid = given.number("a number from 0.001 to 1000", |it| (1e-3..=1e3).contains(&it))?,
            "boost_from_average" => self.boost_from_average = given.boolean()?,
            "alpha" => self.alpha = Some(given.number("a number above 0", |alpha| alpha > 0.0)?),
            "tweedie_variance_power" => {
                self.tweedie_variance_power = Some(given.number("from 1 to below 2", |it| (1.0..2.0).contains(&it))?);
            }
            "monotone_constraints" => self.monotone_constraints = given.directions()?,
            "interaction_constraints" => self.interaction_constraints = given.groups()?,
            "early_stopping_rounds" => self.early_stopping_rounds = Some(given.whole(0..=1_000_000)? as usize),
            "validation_fraction" => {
                self.validation_fraction =
                    Some(given.number("a number above 0 and below 1", |it| 0.0 < it && it < 1.0)?);
            }
            "metric" => self.metric = Some(given.text("the name of one metric")?.parse()?),
            "folds" => return input_err!("option '{}' belongs to gbdt_cv. Leave it out", given.name),
            "extra_trees" => self.extra_trees = given.boolean()?,
            "exclude" => self.exclude = given.names()?,
            "categorical" => self.categorical = given.names()?,
            "num_iterations" => self.num_iterations = Some(given.whole(1..=1_000_000)? as usize),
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
            "num_gpu" => self.num_gpu = Some(given.whole(1..=MAX_GPUS as i64)? as usize),
            "num_threads" => self.num_threads = usize::try_from(given.whole(-1..=65_536)?).ok().filter(|&it| it > 0),
            _ => return given.refuse("an expression over the row"),
        }
        Ok(())
    }

    /// Whether the number of rounds is left to be found.
    pub fn finds_rounds(&self) -> bool {
        self.early_stopping_rounds.map_or(self.num_iterations.is_none(), |patience| patience > 0)
    }

    pub fn depth_limit(&self) -> usize {
        usize::try_from(self.max_depth).unwrap_or(usize::MAX)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("options are plain data with string keys")
    }
}
