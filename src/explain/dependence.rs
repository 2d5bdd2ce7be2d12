//! Partial dependence: the values at which to hold a feature, and the predictions with it held there.
//!
//! The values come from the model and not from the rows, so one pass is enough and all groups of a model share them.

use arrow::datatypes::i256;

use super::feature::{Feature, features};
use crate::data::{Binner, Column, Cuts, Dictionary, Domain, Edges, NEARLY_ZERO, Values, View};
use crate::device::cpu::{Cpu, Isa};
use crate::error::{Result, input_err, suggest};
use crate::model::{Branch, Ensemble, Input};
use crate::predict::{Arguments, Scorer};

const MOST_ORDERED_VALUES: usize = 64;
const MOST_CATEGORIES: usize = 128;
const SLICE_ROWS: usize = 8_192;

#[derive(Debug)]
pub(crate) struct Grid {
    feature: usize,
    /// In order of value, each with its bin. `None` is the missing value.
    points: Vec<(Option<String>, usize)>,
}

impl Grid {
    pub fn new(model: &Ensemble, name: &str) -> Result<Self> {
        let features = features(model);
        let Some(index) = features.iter().position(|feature| feature.name == name) else {
            let hint = suggest(name, features.iter().map(|feature| feature.name.as_str()));
            return input_err!("gbdt_partial_dependence: the model has no feature '{name}'.{hint}");
        };
        let feature = &features[index];
        let branches = model.trees.iter().flat_map(|tree| &tree.branches);
        let branches: Vec<_> = branches.filter(|branch| branch.feature as usize == index).collect();
        let values = match feature.cuts {
            Cuts::Categories(categories) => category_points(model, feature, categories, &branches),
            _ if branches.is_empty() => Vec::new(),
            Cuts::Float(thresholds) => float_points(feature, thresholds),
            Cuts::Exact(thresholds) => exact_points(feature, thresholds),
        };
        let mut points: Vec<_> = values.into_iter().map(|(value, bin)| (Some(value), bin)).collect();
        // With fewer than two values, all that can matter is whether the feature is missing.
        if points.len() < 2 {
            points.push((None, 0));
        }
        Ok(Self { feature: index, points })
    }

    pub fn values(&self) -> impl Iterator<Item = Option<&str>> {
        self.points.iter().map(|(value, _)| value.as_deref())
    }

    /// Hands `take` each value's index, and row-major predictions for some of the rows with the feature held at it.
    pub fn predict(&self, scorer: &Scorer, arguments: &Arguments, mut take: impl FnMut(usize, &[f64])) -> Result<()> {
        let (model, cpu) = (&scorer.ensemble, Cpu { isa: Isa::best() });
        let inputs = scorer.runnable.forest.inputs.iter().enumerate();
        let held: Vec<_> = inputs.filter(|(_, input)| input.feature == self.feature).collect();
        scorer.read(arguments, SLICE_ROWS, |inputs, rows| {
            for point in 0..self.points.len() {
                let constant = |&(index, input): &(usize, &Input)| {
                    let (first_bin, number) = self.held_at(point, model, input, inputs[index].1);
                    let values = match input.is_regressor {
                        true => Values::F64(vec![number; rows].into()),
                        false => Values::I32(vec![0; rows].into()),
                    };
                    // With no edges, every row falls in the first bin.
                    (Column { values, nulls: None }, Binner::Keys(Edges { keys: Vec::new(), first_bin }))
                };
                let constants: Vec<_> = held.iter().map(constant).collect();
                let mut inputs = inputs.to_vec();
                held.iter()
                    .zip(&constants)
                    .for_each(|((index, _), (column, binner))| inputs[*index] = (column, binner));
                take(point, &scorer.predict_inputs(&cpu, &inputs, rows)?);
            }
            Ok(())
        })
    }

    /// An input's bin at one of the points, and the number that a linear leaf would read there.
    fn held_at(&self, point: usize, model: &Ensemble, input: &Input, binner: &Binner) -> (u16, f64) {
        let (Some(value), bin) = &self.points[point] else { return (0, f64::NAN) };
        let number: f64 = value.parse().unwrap_or(f64::NAN);
        match (input.ranking, &model.cuts[self.feature]) {
            (Some(ranking), _) => {
                let place = model.rankings[ranking].places[bin - 1];
                (place, place.checked_sub(1).map_or(f64::NAN, f64::from))
            }
            (_, Cuts::Categories(categories)) if input.view.is_code() => {
                (binner.table(&Dictionary::of_texts(&[&categories[bin - 1]]))[1], number)
            }
            _ if input.view == View::ZeroAsMissing && number.abs() <= NEARLY_ZERO => (0, number),
            _ => (*bin as u16, number),
        }
    }
}

/// Up to `most` evenly spaced indices below `count`, with the first and the last.
fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(most);
    (0..taken).map(move |index| index * (count - 1) / (taken - 1).max(1))
}

/// The model is flat between two thresholds, so one value stands for each stretch. Thresholds lie at quantiles of the
/// training rows, so thinning them evenly keeps most values where most rows are.
fn exact_points(feature: &Feature, thresholds: &[i256]) -> Vec<(String, usize)> {
    let beyond = thresholds.last().map_or(i256::ZERO, |&last| last.checked_add(i256::ONE).unwrap_or(last));
    let point = |index| {
        let value = thresholds.get(index).copied().unwrap_or(beyond);
        (feature.spell_exact(value), 1 + thresholds.partition_point(|&threshold| threshold < value))
    };
    spread(thresholds.len() + 1, MOST_ORDERED_VALUES).map(point).collect()
}

fn float_points(feature: &Feature, thresholds: &[f64]) -> Vec<(String, usize)> {
    // The two open ends are taken to be as wide as their neighbours.
    let (before, beyond) = match *thresholds {
        [] => (-1.0, 1.0),
        [only] => (only - only.abs().max(1.0), only + only.abs().max(1.0)),
        [first, second, ..] => {
            let [next_to_last, last] = [2, 1].map(|back| thresholds[thresholds.len() - back]);
            (first - (second - first), last + (last - next_to_last))
        }
    };
    let point = |index: usize| {
        let low = index.checked_sub(1).map_or(before, |index| thresholds[index]);
        let value = roundest(feature, low, thresholds.get(index).copied().unwrap_or(beyond));
        (feature.spell_float(value), 1 + thresholds.partition_point(|&threshold| threshold < value))
    };
    let mut points: Vec<_> = spread(thresholds.len() + 1, MOST_ORDERED_VALUES).map(point).collect();
    points.dedup();
    points
}

/// A value with few digits that is above `low` and at most `high`. Failing that, one near `high`.
fn roundest(feature: &Feature, low: f64, high: f64) -> f64 {
    let high = if high.is_nan() { f64::INFINITY } else { high };
    let middle = low / 2.0 + high / 2.0;
    let rounded = (0..17).filter_map(|digits| format!("{middle:.digits$e}").parse().ok());
    let mut candidates = [0.0].into_iter().chain(rounded).map(|value| feature.nearest(value));
    candidates.find(|&value| low < value && value <= high).unwrap_or_else(|| feature.at_most(high))
}

fn category_points(
    model: &Ensemble,
    feature: &Feature,
    categories: &[String],
    branches: &[&Branch],
) -> Vec<(String, usize)> {
    let mut chosen: Vec<_> = (0..categories.len()).collect();
    if chosen.len() > MOST_CATEGORIES {
        let (mut by_category, mut by_ranking) = (vec![0.0; categories.len()], vec![0.0; model.rankings.len()]);
        for branch in branches {
            match branch.ranking {
                Some(ranking) => by_ranking[ranking as usize] += branch.gain,
                None => branch.categories.iter().for_each(|&bin| by_category[usize::from(bin) - 1] += branch.gain),
            }
        }
        let rankings = branches.iter().filter_map(|branch| Some(branch.ranking? as usize));
        // From one end of the most useful ranking to the other, or else the categories that splits gain most from.
        if let Some(ranking) = rankings.max_by(|&a, &b| f64::total_cmp(&by_ranking[a], &by_ranking[b])) {
            chosen.sort_by_key(|&category| model.rankings[ranking].places[category]);
            chosen = spread(chosen.len(), MOST_CATEGORIES).map(|index| chosen[index]).collect();
        } else {
            chosen.sort_by(|&a, &b| f64::total_cmp(&by_category[b], &by_category[a]));
            chosen.truncate(MOST_CATEGORIES);
        }
        chosen.sort_unstable();
    }
    if feature.value_type.domain != Domain::Text {
        let number = |category: usize| categories[category].parse().unwrap_or(f64::NAN);
        chosen.sort_by(|&a, &b| number(a).total_cmp(&number(b)));
    }
    chosen.into_iter().map(|category| (feature.spell_category(&categories[category]).into(), category + 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::examples;

    #[test]
    fn holding_a_feature_is_overwriting_its_column() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = examples::model(&mut random, 3, 2);
        model.trees = [0, 1, 1].map(|output| examples::bushy_tree(&mut random, &model, output, 20)).into();
        let (scorer, rows) = (examples::scorer(&model), examples::rows(&mut random, 3, 40));
        for (feature, name) in ["f0", "f1", "f2"].into_iter().enumerate() {
            let grid = Grid::new(&model, name).unwrap();
            let values: Vec<_> = grid.values().map(|value| value.unwrap().parse::<f64>().unwrap().ceil()).collect();
            let mut found = Vec::new();
            grid.predict(&scorer, &examples::arguments(&model, &rows), |_, it| found.push(it.to_vec())).unwrap();
            assert!(values.len() >= 6 && found.len() == values.len());
            for (value, found) in values.into_iter().zip(found) {
                let mut rows = rows.clone();
                rows.iter_mut().for_each(|row| row[feature] = Some(value as u16));
                let arguments = examples::arguments(&model, &rows);
                assert_eq!(found, scorer.score(&Cpu { isa: Isa::best() }, &arguments, model.link).unwrap());
            }
        }
    }

    #[test]
    fn many_categories_are_thinned_along_their_ranking() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut model = examples::model(&mut random, 1, 1);
        model.trees.push(examples::bushy_tree(&mut random, &model, 0, 1));
        model.trees[0].branches[0].ranking = Some(1);
        model.cuts[0] = Cuts::Categories((0..1_000).map(|category| format!("{category:03}")).collect());
        model.rankings[1].places = (0..1_000).map(|category| (category + 500) % 1_000 + 1).collect();
        let grid = Grid::new(&model, "f0").unwrap();
        let values: Vec<_> = grid.values().flatten().collect();
        assert!(values.len() == MOST_CATEGORIES && values.is_sorted());
        assert!(values.contains(&"500") && values.contains(&"499"), "the ranking's two ends are among {values:?}");
    }
}
