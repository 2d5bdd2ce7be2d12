//! XGBoost's model, in JSON or UBJSON.

mod file;
mod objective;
mod tree;
mod ubjson;

use arrow::datatypes::DataType;
use serde_json::Value;

use self::file::{Booster, Encoding, File, Learner, Outline, Single, Trees};
use super::categories::Categories;
use super::draft::{Draft, DraftTree, Feature, MAX_OUTPUTS};
use super::json::respell;
use super::{Library, Options};
use crate::data::MAX_FEATURES;
use crate::error::{Error, Result, input_err};
use crate::model::{Naming, Origin};

type Version = [u32; 3];

fn damaged(cause: impl std::fmt::Display) -> Error {
    Library::XgBoost.damaged(cause)
}

pub(super) fn read_json(contents: &[u8], options: &Options) -> Result<Draft> {
    let standard = respell(contents, |word, copy| {
        copy.extend_from_slice(match word {
            b"NaN" => b"null",
            b"Infinity" => b"1e99",
            b"-Infinity" => b"-1e99",
            // The file may have been cut in the middle of one of those.
            b"N" | b"Na" => b"nu",
            other => other,
        });
    });
    let file = serde_json::from_slice(&standard).map_err(|error| match serde_json::from_slice(&standard) {
        Err(other) if error.is_eof() || other.is_eof() => Library::XgBoost.truncated(),
        outline => outline.ok().and_then(what_else).unwrap_or_else(|| damaged(error)),
    })?;
    draft(file, options)
}

pub(super) fn read_ubjson(contents: &[u8], options: &Options) -> Result<Draft> {
    let file = ubjson::from_slice(contents).map_err(|error| match ubjson::from_slice(contents) {
        Err(ubjson::Error::Truncated) => Library::XgBoost.truncated(),
        outline => outline.ok().and_then(what_else).unwrap_or_else(|| damaged(error)),
    })?;
    draft(file, options)
}

/// Says what a well-formed document is, if it is not a damaged model.
fn what_else(outline: Outline) -> Option<Error> {
    let (lightgbm, xgboost) = (Library::LightGbm.how_to_save(), Library::XgBoost.how_to_save());
    Some(Error::Model(match outline.learner {
        None if outline.tree_info.is_some() => {
            format!("this is the JSON of LightGBM's dump_model, which LightGBM itself cannot load. Call {lightgbm}")
        }
        None => format!("this JSON is not an XGBoost model, since it has no 'learner'. Save one with {xgboost}"),
        Some(learner) if learner.learner_train_param.is_some() => {
            format!("this is XGBoost's configuration, which holds no trees. Call {xgboost}")
        }
        Some(learner) if learner.gradient_booster.as_ref().is_some_and(|booster| booster.name == "gblinear") => {
            format!(
                "this is XGBoost's linear booster, which has no trees. Write its coefficients as a SQL expression, or \
             train with booster='gbtree' and call {xgboost}"
            )
        }
        Some(_) => return check_version(serde_json::from_value(outline.version).ok()?).err(),
    }))
}

fn check_version([major, minor, _]: Version) -> Result<()> {
    let way_out = match [major, minor] {
        version if version < [1, 7] => format!("Load it in one of those, and call {}", Library::XgBoost.how_to_save()),
        _ if major > 3 => "Upgrade datafusion-gbdt".into(),
        _ => return Ok(()),
    };
    Err(Error::Model(format!("the file is from XGBoost {major}.{minor}, and this release reads 1.7 to 3.x. {way_out}")))
}

fn count(name: &str, text: &str, most: usize) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count <= most);
    count.ok_or_else(|| damaged(format!("its {name} is '{text}', where a count up to {most} can be read")))
}

fn draft(File { version, mut learner }: File, options: &Options) -> Result<Draft> {
    check_version(version)?;
    let shape = &learner.learner_model_param;
    let targets = count("num_target", shape.num_target.as_deref().unwrap_or("1"), MAX_OUTPUTS)?;
    let outputs = count("num_class", &shape.num_class, MAX_OUTPUTS)?.max(targets).max(1);
    let mut task = objective::read(&learner.objective, &shape.base_score, outputs, version)?;

    let (model, weights) = unwrap_dart(&mut learner.gradient_booster)?;
    let all = model.trees.len();
    if count("num_trees", &model.gbtree_model_param.num_trees, usize::MAX)? != all || model.tree_info.len() != all {
        return Err(damaged("some of its trees are missing"));
    }
    let mut kept = all;
    if let Some(best) = learner.attributes.best_iteration.as_deref().filter(|_| !options.all_trees) {
        let best = count("best_iteration", best, u32::MAX as usize)?;
        kept = trees_in_rounds(&model, best + 1, outputs)?.min(all);
        task.options.extend((kept < all).then(|| ("best_iteration".into(), Value::from(best))));
    }
    let mut trees: Vec<DraftTree> = Vec::new();
    for (index, (tree, &output)) in model.trees.iter().zip(&model.tree_info).take(kept).enumerate() {
        let weight = weights.get(index).map_or(1.0, |weight| weight.0.into());
        trees.extend(tree::read(tree, output, outputs, weight).map_err(|it| damaged(format!("tree {index} {it}")))?);
    }

    let [major, minor, patch] = version;
    Ok(Draft {
        library: Library::XgBoost,
        origin: Origin {
            library: format!("XGBoost {major}.{minor}.{patch}"),
            objective: task.name,
            has_same_loss: task.has_same_loss,
            naming: if learner.feature_names.is_empty() { Naming::Numbered } else { Naming::Exact },
            averaged_rounds: 1,
        },
        features: features(learner, model.cats.map_or(Vec::new(), |cats| cats.enc), version, options)?,
        objective: task.objective,
        link: task.link,
        intercepts: task.intercepts,
        options: task.options,
        trees,
    })
}

/// The trees, and DART's weights for the first of them. Those have moved twice between releases.
fn unwrap_dart(booster: &mut Booster) -> Result<(Trees, Vec<Single>)> {
    let model = booster.model.take().or_else(|| booster.gbtree.take()?.model);
    let mut model = model.ok_or_else(|| damaged("it holds no trees"))?;
    let weights = booster.weight_drop.take().or(model.weight_drop.take()).unwrap_or_default();
    if weights.len() > model.trees.len() {
        return Err(damaged("it has more weights than trees"));
    }
    Ok((model, weights))
}

fn trees_in_rounds(model: &Trees, rounds: usize, outputs: usize) -> Result<usize> {
    Ok(match &model.iteration_indptr {
        Some(starts) => starts.get(rounds).copied().unwrap_or(usize::MAX),
        None => {
            let parallel = count("num_parallel_tree", &model.gbtree_model_param.num_parallel_tree, usize::MAX)?;
            parallel.max(1).saturating_mul(outputs).saturating_mul(rounds)
        }
    })
}

fn features(learner: Learner, encodings: Vec<Encoding>, version: Version, options: &Options) -> Result<Vec<Feature>> {
    let features = count("num_feature", &learner.learner_model_param.num_feature, MAX_FEATURES)?;
    let lengths = [learner.feature_names.len(), learner.feature_types.len(), encodings.len()];
    if features == 0 || lengths.iter().any(|length| ![0, features].contains(length)) {
        return Err(damaged("its lists of features differ in length"));
    }
    let names = match learner.feature_names {
        none if none.is_empty() => (0..features).map(|index| format!("f{index}")).collect(),
        names => names,
    };
    let stored = || names.iter().zip(&encodings).map(|(name, it)| categories(name, it, version)).collect();
    let mut lists = options.categories_of(&names)?.map_or_else(stored, Ok)?.into_iter();
    let feature = |(index, name)| {
        let is_categorical = learner.feature_types.get(index).is_some_and(|it| it == "c");
        Feature { name, is_categorical, categories: lists.next().flatten() }
    };
    Ok(names.into_iter().enumerate().map(feature).collect())
}

fn categories(name: &str, encoding: &Encoding, version: Version) -> Result<Option<Categories>> {
    const UINT16: u8 = 12;
    const UINT32: u8 = 14;
    if let Some(integer_type) = encoding.r#type {
        // UBJSON keeps these in signed types.
        let spell = |&value: &i64| match integer_type {
            UINT16 => (value as u16).to_string(),
            UINT32 => (value as u32).to_string(),
            _ => value.to_string(),
        };
        let values: Vec<_> = encoding.values.iter().map(spell).collect();
        return Ok((!values.is_empty()).then_some(Categories { data_type: DataType::Int64, values }));
    }
    let bytes: Vec<_> = encoding.values.iter().map(|&byte| byte as u8).collect();
    // Those releases took a pandas string's characters for its bytes, so what they stored can look sound and be wrong.
    if version < [3, 4, 0] && !bytes.is_ascii() {
        return input_err!(
            "feature '{name}' has categories beyond ASCII, which XGBoost before 3.4 cuts short in its files. List each \
             categorical feature's values in the option 'categories', or set that to false and pass codes"
        );
    }
    let value = |&[start, end]: &[usize; 2]| Some(str::from_utf8(bytes.get(start..end)?).ok()?.to_owned());
    let values: Option<Vec<_>> = encoding.offsets.array_windows().map(value).collect();
    let values = values.ok_or_else(|| damaged(format!("the categories of feature '{name}' are not UTF-8 strings")))?;
    Ok((!values.is_empty()).then_some(Categories { data_type: DataType::Utf8, values }))
}
