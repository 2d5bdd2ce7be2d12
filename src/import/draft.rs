//! A model in terms of thresholds and codes, as both libraries have it, and its conversion to bins.

use arrow::datatypes::DataType;
use serde_json::{Map, Value};

use super::Library;
use super::categories::Categories;
use crate::data::{ColumnSpec, Cuts, MAX_BINS, View};
use crate::error::{Result, input_err};
use crate::model::{Branch, Child, Ensemble, Formula, Leaf, Origin, Ranking, Tree};
use crate::objective::{Classes, Link, Objective};

/// A file only has to claim its outputs and features, so they are bounded before anything is allocated for them.
pub(super) const MAX_OUTPUTS: usize = 1 << 14;
/// Scoring keeps a bit for each category of each split on categories.
const MAX_SET_BITS: usize = 1 << 31;
/// A longer list of categories is cut down to those that matter.
const MANY_CATEGORIES: usize = 1_024;

pub(super) struct Draft {
    pub library: Library,
    pub origin: Origin,
    pub features: Vec<Feature>,
    pub objective: Objective,
    pub link: Link,
    pub intercepts: Vec<f64>,
    pub options: Map<String, Value>,
    pub trees: Vec<DraftTree>,
}

pub(super) struct Feature {
    pub name: String,
    pub is_categorical: bool,
    /// If present, the trees test a value's position among these.
    pub categories: Option<Categories>,
}

#[derive(Clone)]
pub(super) struct DraftTree {
    pub output: u32,
    pub splits: Vec<Split>,
    pub leaves: Vec<Leaf>,
    pub formulas: Vec<Formula>,
}

#[derive(Clone)]
pub(super) struct Split {
    pub feature: u32,
    pub test: Test,
    pub missing_left: bool,
    pub children: [Child; 2],
    pub gain: f64,
}

/// What goes left.
#[derive(Clone)]
pub(super) enum Test {
    /// With a threshold of NaN, no value does.
    AtMost {
        threshold: f64,
        zero_is_missing: bool,
    },
    Among(Vec<u32>),
}

/// How the trees use one feature.
#[derive(Default)]
struct Usage {
    thresholds: Vec<f64>,
    codes: Vec<u32>,
    sets: usize,
    /// Whether a threshold or a linear leaf takes it for a number.
    is_ordered: bool,
    zero_is_ever_missing: bool,
    /// Whether a set sends missing values with its members, and so away from the categories that no set has.
    is_missing_ever_in_set: bool,
}

/// Where a feature's thresholds or codes went among its bins.
enum Binning {
    Thresholds,
    /// `bins` is sorted by code. The rankings put the codes in order, without and with zero as missing.
    Categories {
        bins: Vec<(u32, u16)>,
        view: View,
        rankings: [Option<u32>; 2],
    },
}

impl Draft {
    pub fn finish(self) -> Result<Ensemble> {
        let usages = self.usages()?;
        let classes = match (self.objective, self.intercepts.len()) {
            (Objective::Binary, _) => 2,
            (objective, 1) if !objective.has_classes() => 0,
            (_, outputs) => outputs,
        };
        let mut model = Ensemble {
            columns: Vec::new(),
            cuts: Vec::new(),
            objective: self.objective,
            classes: Classes {
                names: (0..classes).map(|class| class.to_string()).collect(),
                positive: (self.objective == Objective::Binary).then_some(1),
            },
            link: self.link,
            intercepts: self.intercepts,
            trees: Vec::new(),
            options: Value::Object(self.options).to_string(),
            rows_used: 0,
            rows_skipped: 0,
            rankings: Vec::new(),
            history: None,
            origin: Some(self.origin),
        };
        let (mut binnings, mut set_bits) = (Vec::new(), 0);
        for (feature, usage) in self.features.into_iter().zip(usages) {
            let sets = usage.sets;
            binnings.push(add_feature(&mut model, feature, usage, self.library)?);
            set_bits += sets * model.cuts.last().map_or(0, Cuts::bins);
        }
        if set_bits > MAX_SET_BITS {
            return input_err!(
                "the model's splits times their categories exceed {MAX_SET_BITS}, too many to score. Save fewer rounds"
            );
        }
        model.trees = self.trees.into_iter().map(|tree| tree.binned(&model.cuts, &binnings)).collect();
        model.check().map_err(|cause| self.library.damaged(cause))?;
        Ok(model)
    }

    fn usages(&self) -> Result<Vec<Usage>> {
        let mut names = foldhash::HashSet::default();
        if let Some(Feature { name, .. }) = self.features.iter().find(|feature| !names.insert(&feature.name)) {
            return Err(self.library.damaged(format!("two features are named '{name}'")));
        }
        let mut usages: Vec<_> = self.features.iter().map(|_| Usage::default()).collect();
        let unknown = || self.library.damaged("a tree reads an unknown feature");
        for split in self.trees.iter().flat_map(|tree| &tree.splits) {
            let usage = usages.get_mut(split.feature as usize).ok_or_else(unknown)?;
            match &split.test {
                &Test::AtMost { threshold, zero_is_missing } => {
                    usage.thresholds.extend((!threshold.is_nan()).then_some(threshold));
                    usage.is_ordered = true;
                    usage.zero_is_ever_missing |= zero_is_missing;
                }
                Test::Among(codes) => {
                    usage.codes.extend(codes);
                    usage.sets += 1;
                    usage.is_missing_ever_in_set |= split.missing_left;
                }
            }
        }
        for term in self.trees.iter().flat_map(|tree| &tree.formulas).flat_map(|formula| &formula.terms) {
            usages.get_mut(term.feature as usize).ok_or_else(unknown)?.is_ordered = true;
        }
        for Usage { thresholds, codes, .. } in &mut usages {
            thresholds.sort_unstable_by(f64::total_cmp);
            thresholds.dedup();
            codes.sort_unstable();
            codes.dedup();
        }
        Ok(usages)
    }
}

fn add_feature(model: &mut Ensemble, feature: Feature, usage: Usage, library: Library) -> Result<Binning> {
    let Feature { name, is_categorical, categories } = feature;
    let too_many = |things: &str, count: usize| {
        input_err!(
            "feature '{name}' has {count} {things}, and a model can hold {}. Train it with fewer, or save fewer rounds",
            MAX_BINS - 1
        )
    };
    let (data_type, view, mut values): (_, _, Vec<(String, u32)>) = match categories {
        Some(Categories { data_type, values }) => (data_type, View::Plain, named_codes(&name, values, &usage)?),
        None if usage.is_ordered && usage.sets > 0 => {
            return input_err!(
                "feature '{name}' is a number in some trees and a category in others. List its values in the option \
                 'categories', or train it as one of the two"
            );
        }
        None if usage.sets > 0 || (is_categorical && !usage.is_ordered) => {
            let view = if library == Library::LightGbm { View::TruncatedCode } else { View::FlooredCode };
            (DataType::Int32, view, usage.codes.iter().map(|&code| (code.to_string(), code)).collect())
        }
        None if usage.thresholds.len() >= MAX_BINS => return too_many("thresholds", usage.thresholds.len()),
        None => {
            model.columns.push(ColumnSpec::new(&name, &DataType::Float64)?);
            model.cuts.push(Cuts::Float(usage.thresholds));
            return Ok(Binning::Thresholds);
        }
    };
    if values.len() >= MAX_BINS {
        return too_many("categories", values.len());
    }
    values.sort_unstable();
    if let Some([(value, _), _]) = values.array_windows().find(|[a, b]| a.0 == b.0) {
        return input_err!(
            "feature '{name}' lists the category '{value}' twice. Give each once in option 'categories'"
        );
    }
    let rankings = [(usage.is_ordered, false), (usage.zero_is_ever_missing, true)].map(|(is_needed, skips_zero)| {
        let place = |&(_, code): &(String, u32)| if skips_zero && code == 0 { 0 } else { code as u16 + 1 };
        is_needed.then(|| {
            model
                .rankings
                .push(Ranking { feature: model.cuts.len() as u32, places: values.iter().map(place).collect() });
            model.rankings.len() as u32 - 1
        })
    });
    let mut bins: Vec<_> = values.iter().map(|(_, code)| *code).zip(1..=u16::MAX).collect();
    bins.sort_unstable();
    model.columns.push(ColumnSpec::new(&name, &data_type)?);
    model.cuts.push(Cuts::Categories(values.into_iter().map(|(value, _)| value).collect()));
    Ok(Binning::Categories { bins, view, rankings })
}

/// The values that the model needs to know, each with its code.
fn named_codes(name: &str, values: Vec<String>, usage: &Usage) -> Result<Vec<(String, u32)>> {
    if let Some(code) = usage.codes.last().filter(|&&code| code as usize >= values.len()) {
        return input_err!(
            "feature '{name}' has {} categories, but a tree tests code {code}. List them all in option 'categories'",
            values.len()
        );
    }
    let keeps_all = values.len() <= MANY_CATEGORIES || usage.is_ordered || usage.is_missing_ever_in_set;
    Ok(values.into_iter().zip(0..).filter(|(_, code)| keeps_all || usage.codes.binary_search(code).is_ok()).collect())
}

impl DraftTree {
    fn binned(mut self, cuts: &[Cuts], binnings: &[Binning]) -> Tree {
        for term in self.formulas.iter_mut().flat_map(|formula| &mut formula.terms) {
            if let Binning::Categories { rankings: [ranking, _], .. } = binnings[term.feature as usize] {
                term.ranking = ranking;
            }
        }
        let branch = |Split { feature, test, missing_left, children, gain }| {
            let (bin, categories, ranking, view) = (0, Vec::new(), None, View::Plain);
            let mut branch = Branch { feature, bin, categories, missing_left, children, gain, ranking, view };
            match (test, &binnings[feature as usize], &cuts[feature as usize]) {
                (Test::AtMost { threshold, zero_is_missing }, _, Cuts::Float(thresholds)) => {
                    branch.bin = thresholds.partition_point(|&other| other <= threshold) as u16;
                    branch.view = if zero_is_missing { View::ZeroAsMissing } else { View::Plain };
                }
                (Test::AtMost { threshold, zero_is_missing }, Binning::Categories { bins, rankings, .. }, _) => {
                    branch.bin = bins.partition_point(|&(code, _)| f64::from(code) <= threshold) as u16;
                    branch.ranking = rankings[usize::from(zero_is_missing)];
                }
                (Test::Among(codes), Binning::Categories { bins, view, .. }, _) => {
                    let bin = |code: &u32| bins[bins.partition_point(|(other, _)| other < code)].1;
                    branch.categories = codes.iter().map(bin).collect();
                    branch.categories.sort_unstable();
                    branch.categories.dedup();
                    branch.view = *view;
                }
                (_, Binning::Thresholds, _) => unreachable!("a feature that a set tests has categories"),
            }
            branch
        };
        let branches = self.splits.into_iter().map(branch).collect();
        Tree { output: self.output, branches, leaves: self.leaves, formulas: self.formulas }
    }
}
