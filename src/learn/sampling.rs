//! Which rows and features a tree may use. Every draw is a pure function of the seed and of what it is for.

use super::Options;
use crate::data::SAMPLE_ROWS;
use crate::data::identity::{Sample, draw};

#[derive(Clone, Copy)]
enum Stream {
    BinEdges,
    Bag,
    TreeFeatures,
    NodeFeatures,
    Thresholds,
    Folds,
    Encoding,
    Gauge,
}

fn salt(options: &Options, stream: Stream, counter: usize) -> u64 {
    draw(draw(options.seed as u64, stream as u64), counter as u64)
}

/// Tells by its identity whether one of so many rows is in the sample. More rows only ever put it out.
pub(super) fn rows_for_bin_edges(options: &Options, rows: usize) -> impl Fn(u64) -> bool + Sync + use<> {
    let sample = Sample::new(salt(options, Stream::BinEdges, 0), SAMPLE_ROWS as f64 / rows as f64);
    move |identity| rows <= SAMPLE_ROWS || sample.holds(identity)
}

pub(super) fn bag(options: &Options, round: usize) -> Option<Sample> {
    (options.bagging_fraction < 1.0).then(|| Sample::new(salt(options, Stream::Bag, round), options.bagging_fraction))
}

/// `unit` identifies a row or a query.
pub(super) fn fold_draw(options: &Options, unit: u64) -> u64 {
    draw(salt(options, Stream::Folds, 0), unit)
}

pub(super) fn gauge_draw(options: &Options, unit: u64) -> u64 {
    draw(salt(options, Stream::Gauge, 0), unit)
}

pub(super) fn encoding_draw(options: &Options, unit: u64) -> u64 {
    draw(salt(options, Stream::Encoding, 0), unit)
}

pub(super) struct TreeSampler {
    pub of_tree: Vec<usize>,
    node_salt: u64,
    node_fraction: f64,
    threshold_salt: u64,
    /// Whether a node tries one random threshold of each feature, and not all of them.
    pub draws_thresholds: bool,
}

impl TreeSampler {
    pub fn new(options: &Options, features: usize, tree: usize) -> Self {
        let tree_salt = salt(options, Stream::TreeFeatures, tree);
        Self {
            of_tree: subset((0..features).collect(), options.feature_fraction, tree_salt),
            node_salt: salt(options, Stream::NodeFeatures, tree),
            node_fraction: options.feature_fraction_bynode,
            threshold_salt: salt(options, Stream::Thresholds, tree),
            draws_thresholds: options.extra_trees,
        }
    }

    pub fn draws_for_nodes(&self) -> bool {
        self.node_fraction < 1.0
    }

    pub fn features(&self, path: u64, is_allowed: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut allowed = self.of_tree.clone();
        allowed.retain(|&feature| is_allowed(feature));
        subset(allowed, self.node_fraction, self.node_salt ^ path)
    }

    pub fn threshold(&self, path: u64, feature: usize, first: u16, last: u16) -> u16 {
        first + (draw(self.threshold_salt ^ path, feature as u64) % (u64::from(last - first) + 1)) as u16
    }
}

/// Keeps `fraction` of the features, and at least one, in no particular order.
fn subset(mut features: Vec<usize>, fraction: f64, salt: u64) -> Vec<usize> {
    let count = ((features.len() as f64 * fraction).round() as usize).max(1);
    if count < features.len() {
        for kept in 0..count {
            let chosen = kept + (draw(salt, kept as u64) % (features.len() - kept) as u64) as usize;
            features.swap(kept, chosen);
        }
        features.truncate(count);
    }
    features
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_draw_different_subsets_of_the_trees_features() {
        let options = Options { feature_fraction: 0.5, feature_fraction_bynode: 0.3, ..Options::default() };
        let sampler = TreeSampler::new(&options, 40, 3);
        let [a, b] = [1, 2].map(|path| sampler.features(path, |_| true));
        assert_eq!([&sampler.of_tree, &a, &b].map(Vec::len), [20, 6, 6]);
        assert!(a != b && a.iter().all(|feature| sampler.of_tree.contains(feature)));
    }
}
