//! Which rows and features a tree may use. Every draw is a pure function of the seed and of what it is for.

use std::sync::Arc;

use super::Options;
use crate::data::identity::{Sample, draw};

#[derive(Clone, Copy)]
enum Stream {
    BinEdges,
    Bag,
    TreeFeatures,
    NodeFeatures,
}

fn salt(options: &Options, stream: Stream, counter: usize) -> u64 {
    draw(draw(options.seed as u64, stream as u64), counter as u64)
}

pub(super) fn rows_for_bin_edges(options: &Options, fraction: f64) -> Sample {
    Sample::new(salt(options, Stream::BinEdges, 0), fraction)
}

pub(super) fn bag(options: &Options, round: usize) -> Option<Sample> {
    (options.bagging_fraction < 1.0).then(|| Sample::new(salt(options, Stream::Bag, round), options.bagging_fraction))
}

pub(super) struct FeatureSampler {
    of_tree: Arc<[u8]>,
    node_salt: u64,
    node_fraction: f64,
}

impl FeatureSampler {
    pub fn new(options: &Options, features: usize, tree: usize) -> Self {
        let all = vec![1; features].into();
        Self {
            of_tree: subset(&all, options.feature_fraction, salt(options, Stream::TreeFeatures, tree)),
            node_salt: salt(options, Stream::NodeFeatures, tree),
            node_fraction: options.feature_fraction_bynode,
        }
    }

    /// `path` identifies the node by the turns from the root, so the order of expansion cannot matter.
    pub fn of_node(&self, path: u64) -> Arc<[u8]> {
        subset(&self.of_tree, self.node_fraction, self.node_salt ^ path)
    }
}

/// Keeps `fraction` of the allowed features, and at least one.
fn subset(allowed: &Arc<[u8]>, fraction: f64, salt: u64) -> Arc<[u8]> {
    if fraction >= 1.0 {
        return Arc::clone(allowed);
    }
    let mut features: Vec<_> = (0..allowed.len()).filter(|&feature| allowed[feature] != 0).collect();
    features.sort_by_cached_key(|&feature| draw(salt, feature as u64));
    let count = ((features.len() as f64 * fraction).round() as usize).max(1);
    let mut kept = vec![0; allowed.len()];
    features.into_iter().take(count).for_each(|feature| kept[feature] = 1);
    kept.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_draw_different_subsets_of_the_trees_features() {
        let options = Options { feature_fraction: 0.5, feature_fraction_bynode: 0.3, ..Options::default() };
        let sampler = FeatureSampler::new(&options, 40, 3);
        let (a, b) = (sampler.of_node(1), sampler.of_node(2));
        assert_eq!([&sampler.of_tree, &a, &b].map(|mask| mask.iter().sum::<u8>()), [20, 6, 6]);
        assert!(a != b && a.iter().zip(&*sampler.of_tree).all(|(node, tree)| node <= tree));
    }
}
