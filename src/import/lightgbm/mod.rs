//! LightGBM's text: a header, the trees, the training parameters, and what pandas knew of the categories.

mod pandas;
mod section;
mod tree;

use serde_json::Map;

use self::section::Section;
use super::draft::{Draft, Feature, MAX_OUTPUTS};
use super::{Library, Options};
use crate::data::MAX_FEATURES;
use crate::error::{Error, Result};
use crate::model::{Naming, Origin};
use crate::objective::{Link, Objective};

const END_OF_TREES: &str = "end of trees";
const PANDAS: &str = "pandas_categorical:";

fn damaged(cause: impl std::fmt::Display) -> Error {
    Library::LightGbm.damaged(cause)
}

pub(super) fn read(contents: &[u8], options: &Options) -> Result<Draft> {
    let text = str::from_utf8(contents).map_err(|error| match error.error_len() {
        Some(_) => damaged(format!("it is not UTF-8 after byte {}", error.valid_up_to())),
        None => Library::LightGbm.truncated(),
    })?;
    let lines: Vec<_> = text.lines().map(|line| line.trim_end_matches('\r')).filter(|it| !it.is_empty()).collect();
    let is_whole = lines.last().is_some_and(|last| {
        [END_OF_TREES, "end of parameters", "end of parser"].contains(&last.trim()) || last.starts_with(PANDAS)
    });
    let end = lines.iter().position(|line| *line == END_OF_TREES).filter(|_| is_whole);
    let (body, tail) = lines.split_at(end.ok_or_else(|| Library::LightGbm.truncated())?);
    let mut sections = body.chunk_by(|_, next| !next.starts_with("Tree=")).map(Section::new);
    let header = sections.next().unwrap_or_default();

    let version = header.text("version")?;
    if !["v2", "v3", "v4"].contains(&version) {
        return Err(Error::Model(format!(
            "the LightGBM file has version {version:.20}, and this release reads up to v4. Upgrade datafusion-gbdt"
        )));
    }
    let outputs: usize = header.one("num_tree_per_iteration")?;
    if !(1..=MAX_OUTPUTS).contains(&outputs) {
        return Err(damaged(format!("it has {outputs} outputs, where 1 to {MAX_OUTPUTS} can be read")));
    }
    let trees = sections.zip((0..outputs as u32).cycle()).map(|(section, output)| tree::read(&section, output));
    let trees: Vec<_> = trees.collect::<Result<_>>()?;
    let listed = header.text("tree_sizes").map_or(trees.len(), |sizes| sizes.split_ascii_whitespace().count());
    if trees.len() != listed || !trees.len().is_multiple_of(outputs) {
        return Err(damaged("some of its trees are missing"));
    }

    let parameter = |name| tail.iter().find_map(|line| line.strip_prefix(&format!("[{name}: "))?.strip_suffix(']'));
    let features = features(&header, tail, parameter("categorical_feature").unwrap_or_default(), options)?;
    let is_numbered = features.iter().enumerate().all(|(index, feature)| feature.name == format!("Column_{index}"));
    let words: Vec<_> = header.text("objective").unwrap_or("custom").split(' ').collect();
    let (objective, link, has_same_loss) = task(&words)?;
    let own_parameter = match objective {
        Objective::Huber | Objective::Quantile => Some("alpha"),
        Objective::Tweedie => Some("tweedie_variance_power"),
        _ => None,
    };
    let mut recorded = Map::new();
    for name in ["learning_rate", "num_leaves", "max_depth"].into_iter().chain(own_parameter) {
        recorded.extend(parameter(name).and_then(|value| Some((name.into(), serde_json::from_str(value).ok()?))));
    }
    recorded.extend(parameter("boosting").map(|boosting| ("boosting".into(), boosting.into())));
    let averaged_rounds = if header.has("average_output") { (trees.len() / outputs).max(1) as u32 } else { 1 };
    Ok(Draft {
        library: Library::LightGbm,
        origin: Origin {
            library: Library::LightGbm.name().into(),
            objective: words.join(" "),
            has_same_loss,
            naming: if is_numbered { Naming::Numbered } else { Naming::Underscored },
            averaged_rounds,
        },
        features,
        objective,
        link,
        intercepts: vec![0.0; outputs],
        options: recorded,
        trees,
    })
}

/// `declared` lists the indices of the categorical features.
fn features(header: &Section, tail: &[&str], declared: &str, options: &Options) -> Result<Vec<Feature>> {
    let names: Vec<_> = header.text("feature_names")?.split(' ').take(MAX_FEATURES + 1).map(String::from).collect();
    let ranges: Vec<_> = header.text("feature_infos")?.split(' ').take(MAX_FEATURES + 1).collect();
    if names.len() > MAX_FEATURES {
        return Err(damaged(format!("it has over {MAX_FEATURES} features, which is more than can be read")));
    }
    if names.len() != ranges.len() || names.len() - 1 != header.one::<usize>("max_feature_idx")? {
        return Err(damaged("its lists of features differ in length"));
    }
    let declared: foldhash::HashSet<usize> = declared.split(',').filter_map(|index| index.parse().ok()).collect();
    let seen = ranges.iter().enumerate().map(|(index, range)| pandas::Seen::new(range, declared.contains(&index)));
    let seen: Vec<_> = seen.collect();
    let categories = match options.categories_of(&names)? {
        Some(given) => given,
        None => pandas::categories(tail.last().and_then(|line| line.strip_prefix(PANDAS)).unwrap_or("null"), &seen)?,
    };
    let features = names.into_iter().zip(seen).zip(categories);
    Ok(features
        .map(|((name, seen), categories)| Feature { name, is_categorical: seen.is_categorical, categories })
        .collect())
}

/// What an objective and its settings predict, and whether training here has the same loss.
fn task(words: &[&str]) -> Result<(Objective, Link, bool)> {
    let sigmoid = || {
        let slope = words.iter().find_map(|word| word.strip_prefix("sigmoid:")?.parse().ok());
        slope.map(Link::Sigmoid).ok_or_else(|| damaged("its objective lacks 'sigmoid'"))
    };
    let is_rooted = words.contains(&"sqrt");
    let plain = if is_rooted { Link::SignedSquare } else { Link::Identity };
    Ok(match words[0] {
        "regression" => (Objective::Regression, plain, !is_rooted),
        "regression_l1" => (Objective::L1, plain, !is_rooted),
        "huber" => (Objective::Huber, plain, !is_rooted),
        "quantile" => (Objective::Quantile, plain, !is_rooted),
        "fair" | "mape" | "custom" => (Objective::Regression, plain, false),
        "poisson" => (Objective::Poisson, Link::Exp, true),
        "gamma" => (Objective::Gamma, Link::Exp, true),
        "tweedie" => (Objective::Tweedie, Link::Exp, true),
        "binary" => (Objective::Binary, sigmoid()?, true),
        "multiclass" => (Objective::Softmax, Link::Softmax, true),
        "multiclassova" => (Objective::OneVsAll, sigmoid()?, true),
        "cross_entropy" => (Objective::CrossEntropy, Link::Sigmoid(1.0), true),
        "cross_entropy_lambda" => (Objective::Regression, Link::Softplus, false),
        "lambdarank" => (Objective::LambdaRank, Link::Identity, true),
        "rank_xendcg" => (Objective::LambdaRank, Link::Identity, false),
        other => return Err(Library::LightGbm.unknown_objective(other)),
    })
}
