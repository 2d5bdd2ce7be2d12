//! Names for formats that cannot take every character, or one name twice.

use foldhash::HashSet;

use crate::model::Ensemble;

/// Each feature's name, with an underscore for each character that `is_barred`, and more at its end until it is unique.
pub(super) fn feature_names(model: &Ensemble, is_barred: impl Fn(char) -> bool) -> Vec<String> {
    let names: Vec<_> = model.features().map(|(column, element)| column.feature_name(element)).collect();
    let is_fit = |name: &str| !name.is_empty() && !name.contains(&is_barred);
    let mut taken: HashSet<_> = names.iter().cloned().chain([String::new()]).collect();
    let fitted = |name: String| if is_fit(&name) { name } else { claim(name.replace(&is_barred, "_"), &mut taken) };
    names.into_iter().map(fitted).collect()
}

/// `name`, with underscores added until it is not among those `taken`, which it then joins.
pub(super) fn claim(mut name: String, taken: &mut HashSet<String>) -> String {
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}
