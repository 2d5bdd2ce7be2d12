//! Trees and their splits, in the terms that the formats share.

use crate::model::{Branch, Child, Ensemble, Leaf, Tree};

pub(super) enum Test {
    /// Values up to this go left.
    AtMost(f64),
    /// These categories go left, by their position in the model. All others go right, and so do missing values
    /// unless the branch views its feature as codes.
    Among(Vec<usize>),
}

/// A branch, with its children swapped where its test needs that.
pub(super) struct Split {
    pub test: Test,
    pub missing_left: bool,
    pub children: [Child; 2],
}

impl Split {
    /// `limits` has a list for each feature.
    pub fn new(model: &Ensemble, limits: &[Vec<f64>], branch: &Branch) -> Self {
        let (feature, missing_left) = (branch.feature as usize, branch.missing_left);
        let split = |test| Self { test, missing_left, children: branch.children };
        match usize::from(branch.bin).checked_sub(1) {
            _ if branch.view.is_code() => split(Test::Among(members(branch))),
            _ if model.cuts[feature].is_categorical() => {
                split(Test::Among(apart_from_missing(model, branch))).mirrored_if(missing_left)
            }
            Some(threshold) => split(Test::AtMost(limits[feature][threshold])),
            None => split(Test::AtMost(f64::INFINITY)).mirrored_if(true),
        }
    }

    /// Swaps the children, and the side that missing values take with them. It leaves the test as it is.
    pub fn mirrored_if(mut self, condition: bool) -> Self {
        if condition {
            self.children.reverse();
            self.missing_left = !self.missing_left;
        }
        self
    }
}

/// The categories that a branch with no ranking sends left.
pub(super) fn members(branch: &Branch) -> Vec<usize> {
    branch.categories.iter().map(|&bin| usize::from(bin) - 1).collect()
}

/// The categories that a branch sends the other way than missing values. Only these can be listed, since unseen
/// categories go with missing values too.
pub(super) fn apart_from_missing(model: &Ensemble, branch: &Branch) -> Vec<usize> {
    if let Some(ranking) = branch.ranking {
        let places = &model.rankings[ranking as usize].places;
        let is_apart = |place: u16| place != 0 && (place <= branch.bin) != branch.missing_left;
        return (0..places.len()).filter(|&category| is_apart(places[category])).collect();
    }
    let mut goes_left = vec![false; model.cuts[branch.feature as usize].bins() - 1];
    members(branch).into_iter().for_each(|category| goes_left[category] = true);
    (0..goes_left.len()).filter(|&category| goes_left[category] != branch.missing_left).collect()
}

/// The trees as whole rounds, each with one tree for every output in turn. The first round holds the intercepts.
pub(super) fn in_rounds(model: &Ensemble) -> Vec<Tree> {
    let mut of_output = vec![Vec::new(); model.intercepts.len()];
    model.trees.iter().for_each(|tree| of_output[tree.output as usize].push(tree));
    let rounds = of_output.iter().map(Vec::len).fold(1, usize::max);
    let mut trees = Vec::new();
    for round in 0..rounds {
        for (own, output) in of_output.iter().zip(0..) {
            let mut tree = own.get(round).map_or_else(|| adding_nothing(model, output), |&tree| tree.clone());
            if round == 0 {
                let constants = tree.formulas.iter_mut().map(|formula| &mut formula.constant);
                let values = tree.leaves.iter_mut().map(|leaf| &mut leaf.value).chain(constants);
                values.for_each(|value| *value += model.intercepts[output as usize]);
            }
            trees.push(tree);
        }
    }
    trees
}

pub(super) fn adding_nothing(model: &Ensemble, output: u32) -> Tree {
    Tree {
        output,
        branches: Vec::new(),
        leaves: vec![Leaf { value: 0.0, rows: model.rows_used, hessian: 1.0 }],
        formulas: Vec::new(),
    }
}

/// A quantity of the leaves, added up under each node.
pub(super) fn totals(tree: &Tree, of_leaf: impl Fn(&Leaf) -> f64) -> impl Fn(Child) -> f64 {
    let mut totals = [vec![0.0; tree.branches.len()], tree.leaves.iter().map(of_leaf).collect()];
    let read = |totals: &[Vec<f64>; 2], node: Child| totals[usize::from(node.is_leaf())][node.index()];
    for (index, branch) in tree.branches.iter().enumerate().rev() {
        totals[0][index] = branch.children.iter().map(|&child| read(&totals, child)).sum();
    }
    move |node| read(&totals, node)
}
