//! The options of `import_gbdt` and `read_gbdt`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::categories::Categories;
use crate::error::{Result, input_err, suggest};

const NAMES: [&str; 2] = ["all_trees", "categories"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
    /// Keeps the rounds after an early-stopped model's best.
    pub(super) all_trees: bool,
    /// By feature. If present, they take the place of all that the file holds.
    categories: Option<BTreeMap<String, Categories>>,
}

impl Options {
    pub fn parse(given: &Map<String, Value>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            match (name.as_str(), value) {
                ("all_trees", &Value::Bool(all_trees)) => options.all_trees = all_trees,
                ("all_trees", _) => return input_err!("option 'all_trees' must be true or false, not {value}"),
                ("categories", _) => options.categories = parse_categories(value)?,
                _ => return input_err!("unknown option '{name}'.{}", suggest(name, NAMES)),
            }
        }
        Ok(options)
    }

    /// Each feature's categories, if the user gave any or turned them off.
    pub(super) fn categories_of(&self, features: &[String]) -> Result<Option<Vec<Option<Categories>>>> {
        let Some(given) = &self.categories else { return Ok(None) };
        let mut lists = vec![None; features.len()];
        for (name, list) in given {
            let find = |name: &str| features.iter().position(|feature| feature == name);
            let Some(feature) = find(name).or_else(|| find(&name.replace(' ', "_"))) else {
                let hint = suggest(name, features.iter().map(String::as_str));
                return input_err!("option 'categories' names '{name}', which is not a feature of the model.{hint}");
            };
            lists[feature] = Some(list.clone());
        }
        Ok(Some(lists))
    }
}

fn parse_categories(value: &Value) -> Result<Option<BTreeMap<String, Categories>>> {
    let list = |(name, list): (&String, &Value)| Some((name.clone(), Categories::of_json(list.as_array()?)?));
    match value {
        Value::Bool(is_on) => return Ok((!is_on).then(BTreeMap::new)),
        Value::Object(lists) => {
            if let Some(lists) = lists.iter().map(list).collect() {
                return Ok(Some(lists));
            }
        }
        _ => {}
    }
    input_err!(
        "option 'categories' must be false, or each feature's values in the order of their codes and with no NULL, \
         such as {{city: ['Lima', 'Oslo']}}"
    )
}
