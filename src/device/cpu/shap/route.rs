//! A tree's edges in depth-first order, each with what the edges above it say about its feature.

use foldhash::HashMap;

use crate::model::{Child, Tree};

pub(super) struct Edge {
    /// The branch that it leaves.
    pub branch: usize,
    pub is_right: bool,
    pub feature: usize,
    /// The root's edges have depth 1.
    pub depth: usize,
    /// The share of the branch's training rows that took it.
    pub share: f64,
    /// The depth of the nearest edge above it on the same feature, or 0.
    pub earlier_depth: usize,
    /// The product of the shares of all such edges.
    pub earlier_share: f64,
}

/// Each holds an index into `Route::edges`.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Down(usize),
    Up(usize),
    /// Down to a leaf of this value, and back up.
    Leaf(usize, f64),
}

#[derive(Default)]
pub(super) struct Route {
    pub edges: Vec<Edge>,
    pub steps: Vec<Step>,
    pub depth: usize,
    /// The most distinct features on one path.
    pub most_features: usize,
    /// The tree's mean value over its training rows.
    pub mean: f64,
}

enum Task {
    Take { branch: usize, side: usize, depth: usize },
    Return(usize),
}

impl Route {
    pub fn new(tree: &Tree) -> Self {
        let covers = tree.covers();
        let mut route = Self { mean: covers.of(Child::root(tree.branches.len())).mean, ..Self::default() };
        // For each feature on the current path, the depth of its last edge and the product of its shares.
        let mut tested = HashMap::default();
        let both_sides = |branch, depth| [1, 0].map(|side| Task::Take { branch, side, depth });
        let mut tasks = if tree.branches.is_empty() { Vec::new() } else { both_sides(0, 1).into() };
        while let Some(task) = tasks.pop() {
            match task {
                Task::Take { branch, side, depth } => {
                    let (feature, children) = (tree.branches[branch].feature as usize, tree.branches[branch].children);
                    let (earlier_depth, earlier_share) = tested.get(&feature).copied().unwrap_or((0, 1.0));
                    let (index, share, is_right) = (route.edges.len(), covers.shares(children)[side], side == 1);
                    route.edges.push(Edge { branch, is_right, feature, depth, share, earlier_depth, earlier_share });
                    route.depth = route.depth.max(depth);
                    route.most_features = route.most_features.max(tested.len() + usize::from(earlier_depth == 0));
                    if children[side].is_leaf() {
                        route.steps.push(Step::Leaf(index, tree.leaves[children[side].index()].value));
                    } else {
                        route.steps.push(Step::Down(index));
                        tested.insert(feature, (depth, earlier_share * share));
                        tasks.push(Task::Return(index));
                        tasks.extend(both_sides(children[side].index(), depth + 1));
                    }
                }
                Task::Return(index) => {
                    route.steps.push(Step::Up(index));
                    match route.edges[index] {
                        Edge { feature, earlier_depth: 0, .. } => tested.remove(&feature),
                        Edge { feature, earlier_depth, earlier_share, .. } => {
                            tested.insert(feature, (earlier_depth, earlier_share))
                        }
                    };
                }
            }
        }
        route
    }
}
