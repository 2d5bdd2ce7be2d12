//! What a node may split on, and between which outputs it must stay.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Options;
use super::sampling::TreeSampler;
use crate::data::{Layout, Reading, RowSchema};
use crate::device::{Bounds, Permit, Split, UNBOUNDED};
use crate::error::{Result, input_err, suggest};

/// The features that a name stands for: a column's, or one element of a list.
fn features_named(schema: &RowSchema, name: &str) -> Vec<usize> {
    let is_named = |&(column, element): &(usize, usize)| {
        let spec = &schema.columns[column];
        spec.name == name || (spec.elements.is_some() && spec.feature_name(element) == name)
    };
    schema.features().enumerate().filter(|(_, place)| is_named(place)).map(|(feature, _)| feature).collect()
}

pub(crate) fn check_names(schema: &RowSchema, options: &Options) -> Result<()> {
    let monotone = options.monotone_constraints.keys().map(|name| ("monotone_constraints", name));
    let grouped = options.interaction_constraints.iter().flatten().map(|name| ("interaction_constraints", name));
    if let Some((option, name)) = monotone.chain(grouped).find(|(_, name)| features_named(schema, name).is_empty()) {
        let hint = suggest(name, schema.columns.iter().map(|column| column.name.as_str()));
        return input_err!("option '{option}' names '{name}', which is not a feature.{hint}");
    }
    let columns: Vec<_> = schema.features().map(|(column, _)| column).collect();
    for (name, _) in options.monotone_constraints.iter().filter(|(_, direction)| **direction != 0) {
        let column = columns[features_named(schema, name)[0]];
        if schema.columns[column].reading(schema.sources[column].1) == Reading::Category {
            return input_err!(
                "option 'monotone_constraints' names '{name}', whose categories have no order. Leave it out"
            );
        }
    }
    Ok(())
}

pub(super) struct Constraints {
    /// For each feature of the layout, what a root may do.
    permits: Vec<Permit>,
    /// For each feature of the layout, the model's feature that it is or stands in for.
    sources: Vec<usize>,
    /// Sets of the model's features. A feature in none of them interacts with no other.
    groups: Vec<BTreeSet<usize>>,
    /// Whether a node's permits depend on what was tested above it.
    follows_tests: bool,
}

/// What the splits above a node have decided.
#[derive(Clone)]
pub(super) struct Region {
    pub bounds: Bounds,
    /// The features that they tested, each with the thresholds that still divide the node.
    tested: Vec<(usize, [u16; 2])>,
}

impl Region {
    pub const WHOLE: Self = Self { bounds: UNBOUNDED, tested: Vec::new() };
}

impl Constraints {
    pub fn new(schema: &RowSchema, options: &Options, layout: &Layout, sources: Vec<usize>) -> Self {
        let mut directions = vec![0; schema.features().count()];
        for (name, &direction) in &options.monotone_constraints {
            features_named(schema, name).into_iter().for_each(|feature| directions[feature] = direction);
        }
        let permits = layout.features.iter().zip(&sources).map(|(feature, &source)| Permit {
            is_open: 1,
            direction: directions[source],
            bins: [0, (feature.bins - 1) as u16],
        });
        let group = |names: &Vec<String>| names.iter().flat_map(|name| features_named(schema, name)).collect();
        Self {
            permits: permits.collect(),
            groups: options.interaction_constraints.iter().map(group).collect(),
            follows_tests: options.extra_trees || !options.interaction_constraints.is_empty(),
            sources,
        }
    }

    pub fn is_monotone(&self) -> bool {
        self.permits.iter().any(|permit| permit.direction != 0)
    }

    /// Whether every node of a tree has the root's permits.
    pub fn are_uniform(&self, sampler: &TreeSampler) -> bool {
        !self.follows_tests && !sampler.draws_for_nodes()
    }

    /// `path` identifies the node by the turns from the root, so the order of expansion cannot matter.
    pub fn permits(&self, region: &Region, sampler: &TreeSampler, path: u64) -> Arc<[Permit]> {
        let tested = || region.tested.iter().map(|&(feature, _)| self.sources[feature]);
        let groups: Vec<_> =
            self.groups.iter().filter(|group| tested().all(|source| group.contains(&source))).collect();
        let may_interact = |feature: usize| {
            let source = self.sources[feature];
            self.groups.is_empty() || tested().all(|it| it == source) || groups.iter().any(|it| it.contains(&source))
        };
        let mut permits: Vec<_> = self.permits.iter().map(|&permit| Permit { is_open: 0, ..permit }).collect();
        for feature in sampler.features(path, may_interact) {
            let permit = &mut permits[feature];
            permit.is_open = 1;
            if sampler.draws_thresholds {
                let [first, last] = self.thresholds(region, feature);
                permit.bins = [sampler.threshold(path, feature, first, last.max(first)); 2];
            }
        }
        permits.into()
    }

    /// The first and last threshold with values on both sides. Without any, bin 0 parts the missing values from the rest.
    fn thresholds(&self, region: &Region, feature: usize) -> [u16; 2] {
        let whole = [1, self.permits[feature].bins[1] - 1];
        let [first, last] =
            region.tested.iter().find(|(tested, _)| *tested == feature).map_or(whole, |(_, bins)| *bins);
        if first <= last { [first, last] } else { [0, 0] }
    }

    /// The children's regions. Under a monotone constraint, neither child's outputs may cross `middle`.
    pub fn divide(&self, region: &Region, split: &Split) -> [Region; 2] {
        let bounds = self.divide_bounds(region.bounds, split, split.middle);
        if !self.follows_tests {
            return bounds.map(|bounds| Region { bounds, ..Region::WHOLE });
        }
        let (feature, bin) = (split.feature as usize, split.bin as u16);
        let [first, last] = self.thresholds(region, feature);
        let is_threshold = (first..=last).contains(&bin) && split.set_len == 0;
        let sides = if is_threshold { [[first, bin.saturating_sub(1)], [bin + 1, last]] } else { [[first, last]; 2] };
        [0, 1].map(|side| {
            let others = region.tested.iter().copied().filter(|(tested, _)| *tested != feature);
            Region { bounds: bounds[side], tested: others.chain([(feature, sides[side])]).collect() }
        })
    }

    pub fn divide_bounds(&self, bounds: Bounds, split: &Split, middle: f64) -> [Bounds; 2] {
        let (low, high) = ([bounds[0], middle], [middle, bounds[1]]);
        match self.permits[split.feature as usize].direction {
            0 => [bounds; 2],
            1 => [low, high],
            _ => [high, low],
        }
    }
}
