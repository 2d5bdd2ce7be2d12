//! All trees in flat arrays, which is how devices take them.

use std::hint::select_unpredictable;
use std::mem::replace;

use bytemuck::{Pod, Zeroable};

use super::{Branch, Child, Ensemble, Term, Tree};
use crate::data::View;
use crate::objective::math::set_bits;

/// `Node` in `kernels/predict.h` is its twin.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Node {
    /// An index into `Forest::inputs`, shifted left to make room for two flags.
    input_and_flags: u32,
    /// The last bin that goes left, or where the node's bitmap starts in `Forest::sets`.
    pub operand: u32,
    /// Indices into the whole forest.
    pub children: [Child; 2],
}

impl Node {
    pub fn input(&self) -> usize {
        (self.input_and_flags >> 2) as usize
    }

    pub fn is_categorical(&self) -> bool {
        self.input_and_flags & 2 != 0
    }

    pub fn missing_left(&self) -> bool {
        self.input_and_flags & 1 != 0
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Root {
    pub start: Child,
    pub output: u32,
}

/// A linear leaf's constant, and its range of `Forest::terms`. `Linear` in `kernels/predict.h` is its twin.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Linear {
    constant: f64,
    terms: [u32; 2],
}

/// `Product` in `kernels/predict.h` is its twin.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Product {
    coefficient: f64,
    input: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Input {
    pub feature: usize,
    /// If present, the input is the category's place in this ranking, and is ordered.
    pub ranking: Option<usize>,
    pub view: View,
    /// If so, linear leaves read the input's doubles, and no node reads its bins.
    pub is_regressor: bool,
    pub bins: usize,
}

impl Input {
    fn tested(branch: &Branch) -> Self {
        let (feature, ranking) = (branch.feature as usize, branch.ranking.map(|ranking| ranking as usize));
        Self { feature, ranking, view: branch.view, is_regressor: false, bins: 0 }
    }

    fn multiplied(term: &Term) -> Self {
        let (feature, ranking) = (term.feature as usize, term.ranking.map(|ranking| ranking as usize));
        Self { feature, ranking, view: View::Plain, is_regressor: true, bins: 0 }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Forest {
    /// What some tree tests, in the order of the model's features. A feature may have several, or none.
    pub inputs: Vec<Input>,
    pub roots: Vec<Root>,
    pub nodes: Vec<Node>,
    pub leaves: Vec<f64>,
    /// Bitmaps of the bins that go left.
    pub sets: Vec<u32>,
    pub intercepts: Vec<f64>,
    /// One for each leaf if any tree is linear, and otherwise none.
    pub linear: Vec<Linear>,
    pub terms: Vec<Product>,
}

impl Forest {
    pub fn new(ensemble: &Ensemble) -> Self {
        Self::of_trees(ensemble, &ensemble.trees, ensemble.intercepts.clone())
    }

    /// `trees` test the features of `ensemble`.
    pub fn of_trees(ensemble: &Ensemble, trees: &[Tree], intercepts: Vec<f64>) -> Self {
        let branches = trees.iter().flat_map(|tree| &tree.branches);
        let terms = trees.iter().flat_map(|tree| &tree.formulas).flat_map(|formula| &formula.terms);
        let mut of_feature = vec![Vec::new(); ensemble.cuts.len()];
        for input in branches.map(Input::tested).chain(terms.map(Input::multiplied)) {
            if let Err(place) = of_feature[input.feature].binary_search(&input) {
                of_feature[input.feature].insert(place, input);
            }
        }
        let firsts: Vec<_> = of_feature.iter().scan(0, |next, own| Some(replace(next, *next + own.len()))).collect();
        let input = |input: &Input| {
            let places = |ranking: usize| ensemble.rankings[ranking].places.iter().max().map_or(0, |&last| last.into());
            let own = || ensemble.cuts[input.feature].bins() + usize::from(input.view.is_code());
            Input { bins: input.ranking.map_or_else(own, |ranking| 1 + places(ranking)), ..*input }
        };
        let position = |it: Input| firsts[it.feature] + of_feature[it.feature].partition_point(|&other| other < it);
        let is_linear = trees.iter().any(|tree| !tree.formulas.is_empty());
        let inputs = of_feature.iter().flatten().map(input).collect();
        let mut forest = Self { inputs, intercepts, ..Self::default() };
        let nodes = trees.iter().map(|tree| tree.branches.len()).sum();
        forest.nodes.reserve_exact(nodes);
        forest.leaves.reserve_exact(nodes + trees.len());
        for tree in trees {
            let (first_node, first_leaf) = (forest.nodes.len(), forest.leaves.len());
            let place = |child: Child| match child.is_leaf() {
                true => Child::leaf(first_leaf + child.index()),
                false => Child::branch(first_node + child.index()),
            };
            forest.roots.push(Root { start: place(Child::root(tree.branches.len())), output: tree.output });
            forest.leaves.extend(tree.leaves.iter().map(|leaf| leaf.value));
            for (index, leaf) in tree.leaves.iter().enumerate().filter(|_| is_linear) {
                let (formula, first) = (tree.formulas.get(index), forest.terms.len() as u32);
                let product =
                    |it: &Term| Product { coefficient: it.coefficient, input: position(Input::multiplied(it)) as u64 };
                forest.terms.extend(formula.iter().flat_map(|formula| &formula.terms).map(product));
                let constant = formula.map_or(leaf.value, |formula| formula.constant);
                forest.linear.push(Linear { constant, terms: [first, forest.terms.len() as u32] });
            }
            for branch in &tree.branches {
                let input = position(Input::tested(branch));
                let cuts = &ensemble.cuts[branch.feature as usize];
                let mut operand = branch.bin.into();
                let is_set = cuts.is_categorical() && branch.ranking.is_none();
                if is_set {
                    let start = forest.sets.len();
                    forest.sets.resize(start + forest.inputs[input].bins.div_ceil(32), 0);
                    for &bin in &branch.categories {
                        forest.sets[start + usize::from(bin / 32)] |= 1 << (bin % 32);
                    }
                    operand = start as u32;
                }
                let flags = u32::from(is_set) << 1 | u32::from(branch.missing_left);
                let children = branch.children.map(place);
                forest.nodes.push(Node { input_and_flags: (input as u32) << 2 | flags, operand, children });
            }
        }
        forest
    }

    #[inline(always)]
    pub fn goes_left(&self, node: &Node, bin: u16) -> bool {
        let if_present = match node.is_categorical() {
            true => self.sets[node.operand as usize + usize::from(bin / 32)] >> (bin % 32) & 1 != 0,
            false => u32::from(bin) <= node.operand,
        };
        select_unpredictable(bin == 0, node.missing_left(), if_present)
    }

    /// The bins that a categorical node sends left.
    pub fn left_bins(&self, node: &Node) -> impl Iterator<Item = usize> {
        let bins = self.inputs[node.input()].bins;
        let words = self.sets[node.operand as usize..][..bins.div_ceil(32)].iter().zip((0..).step_by(32));
        let of_word = |(&word, first): (&u32, usize)| set_bits(word).map(move |bit| first + bit);
        words.flat_map(of_word).chain(node.missing_left().then_some(0))
    }

    /// What a leaf gives, given a way to read the row's regressors. `leaf_value` in `kernels/predict.h` is its twin.
    #[inline(always)]
    pub fn leaf_value(&self, leaf: usize, regressor: impl Fn(usize) -> f64) -> f64 {
        let Some(&Linear { constant: mut sum, terms: [first, end] }) = self.linear.get(leaf) else {
            return self.leaves[leaf];
        };
        for term in &self.terms[first as usize..end as usize] {
            let number = regressor(term.input as usize);
            if number.is_nan() {
                return self.leaves[leaf];
            }
            sum += term.coefficient * number;
        }
        sum
    }
}
