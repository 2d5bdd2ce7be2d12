//! Finding the feature that each list in `pandas_categorical` belongs to.
//!
//! The lists follow the order of the columns, but name none. Usually they are those of the categorical features. An
//! ordered pandas category, though, has a list and is split as a number, and a column of codes has no list.

use serde_json::Value;

use super::damaged;
use crate::error::{Result, input_err};
use crate::import::Library;
use crate::import::categories::Categories;
use crate::import::json::respell;

/// The most pairs of a list and a feature to try.
const MOST_TRIALS: usize = 1 << 24;

/// What the file says of a feature's training values.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub is_categorical: bool,
    /// The least and the greatest, unless it never varied.
    range: Option<[f64; 2]>,
}

impl Seen {
    /// `info` is `[least:greatest]`, or codes between colons, or `none`.
    pub fn new(info: &str, is_declared: bool) -> Self {
        let numbers = || info.trim_matches(['[', ']']).split(':').filter_map(|number| number.parse().ok());
        let range = numbers().reduce(f64::min).zip(numbers().reduce(f64::max)).map(Into::into);
        Self { is_categorical: if range.is_some() { !info.starts_with('[') } else { is_declared }, range }
    }

    /// Whether the values can be codes of `list`. If `is_tight`, a number must also reach the last of some strings.
    fn fits(self, list: &Categories, is_tight: bool) -> bool {
        let last = list.values.len() as f64 - 1.0;
        // Strings that go to the wrong feature fail at scoring, so a likely guess is safe for them and not for numbers.
        let is_tight = is_tight && list.data_type.is_string() && !self.is_categorical;
        match self.range {
            None => !is_tight || last <= 0.0,
            Some([_, greatest]) if self.is_categorical => greatest <= last,
            Some([_, greatest]) if is_tight && greatest != last => false,
            Some(range) => range.iter().all(|end| end.fract() == 0.0 && (0.0..=last).contains(end)),
        }
    }
}

/// The categories of each feature.
pub(super) fn categories(json: &str, features: &[Seen]) -> Result<Vec<Option<Categories>>> {
    let lists = parse(json)?;
    let categorical = features.iter().filter(|feature| feature.is_categorical).count();
    // From the likeliest way of training to any at all.
    let usual = |seen: Seen| match lists.len().cmp(&categorical) {
        std::cmp::Ordering::Less => (seen.is_categorical, true),
        std::cmp::Ordering::Equal => (seen.is_categorical, !seen.is_categorical),
        std::cmp::Ordering::Greater => (true, !seen.is_categorical),
    };
    let rules: [(Rule, bool); 4] =
        [(&usual, true), (&usual, false), (&|_| (true, true), true), (&|_| (true, true), false)];
    let is_small = lists.len().saturating_mul(features.len()) <= MOST_TRIALS;
    let found = rules
        .into_iter()
        .filter(|_| is_small)
        .map(|(rule, is_tight)| place(&lists, features, rule, is_tight))
        .find(|places| !matches!(places, Places::None));
    let Some(Places::Only(has_list)) = found else {
        return input_err!(
            "the LightGBM file has {} lists of pandas categories, and does not say which features they belong to. Give \
             each with the option 'categories', as in {{categories: {{size: ['S', 'M', 'L']}}}}, or set that to false \
             and pass codes",
            lists.len()
        );
    };
    let mut lists = lists.into_iter();
    Ok(has_list.into_iter().map(|has_list| if has_list { lists.next() } else { None }).collect())
}

fn parse(json: &str) -> Result<Vec<Categories>> {
    // serde_json may round a float wrongly, so each is hidden from it as a string in a list.
    let hidden = respell(json.as_bytes(), |word, copy| {
        match word.contains(&b'.') || word.windows(2).any(|it| it == b"e-" || it == b"e+") {
            true => copy.extend([b"[\"", word, b"\"]"].concat()),
            false => copy.extend(word),
        }
    });
    let lists: Option<Vec<Vec<Value>>> = serde_json::from_slice(&hidden).map_err(|error| match error.is_eof() {
        true => Library::LightGbm.truncated(),
        false => damaged("its pandas_categorical is not lists of values"),
    })?;
    let reveal = |value: Value| value[0].as_str().and_then(|text| text.parse::<f64>().ok()).map_or(value, Value::from);
    let list = |values: Vec<Value>| Categories::of_json(&values.into_iter().map(reveal).collect::<Vec<_>>());
    match lists.into_iter().flatten().map(list).collect() {
        Some(lists) => Ok(lists),
        None => input_err!(
            "the LightGBM file has pandas categories that are not strings, numbers or booleans. Set the option \
             'categories' to false, and pass codes"
        ),
    }
}

/// Whether a feature may take a list, and whether it may go without.
type Rule<'a> = &'a dyn Fn(Seen) -> (bool, bool);

enum Places {
    None,
    /// Whether each feature has a list.
    Only(Vec<bool>),
    Several,
}

/// Deals the lists to the features in order.
fn place(lists: &[Categories], features: &[Seen], rule: Rule, is_tight: bool) -> Places {
    // `ways[feature][list]` counts the ways to deal the lists from `list` on to the features from `feature` on.
    let mut ways = vec![vec![0_u8; lists.len() + 1]; features.len() + 1];
    ways[features.len()][lists.len()] = 1;
    let by_taking = |ways: &[Vec<u8>], feature: usize, list: usize| {
        let fits = |it: &Categories| rule(features[feature]).0 && features[feature].fits(it, is_tight);
        if lists.get(list).is_some_and(fits) { ways[feature + 1][list + 1] } else { 0 }
    };
    for feature in (0..features.len()).rev() {
        for list in 0..=lists.len() {
            let by_passing = if rule(features[feature]).1 { ways[feature + 1][list] } else { 0 };
            ways[feature][list] = by_passing.saturating_add(by_taking(&ways, feature, list));
        }
    }
    let mut dealt = 0;
    let deal = |feature| {
        let takes = by_taking(&ways, feature, dealt) > 0;
        dealt += usize::from(takes);
        takes
    };
    match ways[0][0] {
        0 => Places::None,
        1 => Places::Only((0..features.len()).map(deal).collect()),
        _ => Places::Several,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each feature's values, or `-` if it has none.
    fn dealt(json: &str, infos: &str) -> Result<String> {
        let features: Vec<_> = infos.split(' ').map(|info| Seen::new(info, false)).collect();
        let shown = |list: Option<Categories>| list.map_or("-".into(), |list| list.values.join(","));
        Ok(categories(json, &features)?.into_iter().map(shown).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_find_their_features() {
        for (json, infos, expected) in [
            ("null", "[0:1] -1:0:1", "- -"),
            (r#"[["a", "b"], [5, 7]]"#, "[0:1] -1:0:1 [0:1] 1:0", "- a,b - 5,7"),
            (r#"[["a", "b"]]"#, "-1:0:9 -1:1:0", "- a,b"),
            (r#"[["S", "M", "L"], ["a", "b"]]"#, "[0:1] [0:2] none [0:2.5] -1:1:0", "- S,M,L - - a,b"),
            (r#"[["S", "M", "L"]]"#, "-1:0:9 [0:2]", "- S,M,L"),
            ("[[false, true], [0.30000000000000004, 1e-07, 2.0]]", "0:1 0:1", "0,1 0.30000000000000004,0.0000001,2"),
            ("[[0.10000000149011612, 0.5], [0.000244140625]]", "0:1 0", "0.1,0.5 0.000244140625"),
        ] {
            assert_eq!(dealt(json, infos).unwrap(), expected);
        }
    }

    #[test]
    fn a_list_that_fits_two_features_or_none_is_not_guessed_at() {
        for (json, infos) in [("[[5, 6, 7]]", "[0:1] [0:2]"), (r#"[["a", "b"]]"#, "0:1 0:1"), ("[[5, 6]]", "[0:9]")] {
            assert!(dealt(json, infos).unwrap_err().to_string().contains("does not say which features"), "{json}");
        }
    }
}
