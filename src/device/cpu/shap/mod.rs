//! Exact path-dependent TreeSHAP, for a block of rows at a time and with no branch that depends on a row.
//!
//! On the way to a leaf of value `v`, let `z[j]` be the share of training rows that pass the tests of feature `j`, and
//! `o[j]` be 1 if the row at hand passes them and 0 if not. With `f[j](t) = z[j] (1 - t) + o[j] t`, the leaf adds
//!
//! ```text
//! integral from 0 to 1 of   v * (product of all f[j](t))  *  (o[i] - z[i]) / f[i](t)   dt
//!                           \________ its mass ________/     \____ i's credit ____/
//! ```
//!
//! to the Shapley value of feature `i`. That is a polynomial, so a few Gauss-Legendre points integrate it exactly.
//! At each point, products are handed down the tree and masses are summed back up. An edge pays its feature the mass
//! below it times the change that it makes to the credit, so the payments along a path add up to the last credit.
//!
//! Every factor lies between 0 and 1, and nothing is divided by a share: deep trees and empty leaves are harmless.

mod quadrature;
mod route;

use std::array::from_fn;

use foldhash::HashMap;

use self::quadrature::{Point, gauss_legendre};
use self::route::{Edge, Route, Step};
use super::Cpu;
use super::bin::bin_column;
use crate::data::{Binner, Column};
use crate::model::{Forest, Node, Tree};

/// Rows in a block.
const LANES: usize = 16;
/// Points that one pass over a tree takes, which bounds the working memory however many features a path tests.
const PASS_POINTS: usize = 8;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes<T>([T; LANES]);

/// All ones for the rows of which something holds.
type Mask = Lanes<u64>;

/// What an edge does at one point. Each holds the bits for a row that had already failed a test of the edge's feature,
/// then those to flip if it had not, then those to flip if it passes this test too.
struct Effect {
    factor: [u64; 3],
    credit: [u64; 3],
}

impl Effect {
    fn new(edge: &Edge, Point { at, rest, weight }: Point) -> Self {
        let flips = |cases: [f64; 3]| {
            let [failed, fails, passes] = cases.map(f64::to_bits);
            [failed, failed ^ fails, fails ^ passes]
        };
        let (before, after) = (edge.earlier_share, edge.earlier_share * edge.share);
        let (f_before, f_after) = (before * rest + at, after * rest + at);
        let credit_before = (1.0 - before) / f_before;
        let credits = [-1.0 / rest, (1.0 - after) / f_after].map(|credit| weight * (credit - credit_before));
        Self {
            factor: flips([edge.share, after * rest / f_before, f_after / f_before]),
            credit: flips([0.0, credits[0], credits[1]]),
        }
    }
}

#[inline(always)]
fn choose(bits: [u64; 3], had_passed: &Mask, passes: &Mask, lane: usize) -> f64 {
    f64::from_bits(bits[0] ^ (had_passed.0[lane] & bits[1]) ^ (passes.0[lane] & bits[2]))
}

#[inline(always)]
fn goes_left(forest: &Forest, node: &Node, bins: &[u16; LANES]) -> Mask {
    let mut mask = Mask::default();
    if node.is_categorical() {
        for (all, &bin) in mask.0.iter_mut().zip(bins) {
            *all = u64::from(forest.goes_left(node, bin)).wrapping_neg();
        }
    } else {
        // Missing values are in bin 0, which wraps past every threshold if they go right.
        let skipped = u32::from(!node.missing_left());
        for (all, &bin) in mask.0.iter_mut().zip(bins) {
            *all = u64::from(u32::from(bin).wrapping_sub(skipped) < node.operand + 1 - skipped).wrapping_neg();
        }
    }
    mask
}

/// One tree at some of its points, with the state of the path from the root to the current edge.
#[derive(Default)]
struct Pass {
    points: usize,
    /// By edge, then point.
    effects: Vec<Effect>,
    /// By depth: the rows that take the left edge there, and those that pass all tests of its feature so far.
    lefts: Vec<Mask>,
    passing: Vec<Mask>,
    /// By depth, then point.
    products: Vec<Lanes<f64>>,
    masses: Vec<Lanes<f64>>,
}

impl Pass {
    fn prepare(&mut self, route: &Route, points: &[Point]) {
        self.points = points.len();
        self.effects.clear();
        self.effects.extend(route.edges.iter().flat_map(|edge| points.iter().map(|&point| Effect::new(edge, point))));
        let levels = route.depth + 1;
        self.lefts.resize(levels, Mask::default());
        self.passing.resize(levels, Lanes([u64::MAX; LANES]));
        self.products.resize(levels * self.points, Lanes::default());
        self.masses.resize(levels * self.points, Lanes::default());
        self.products[..self.points].fill(Lanes([1.0; LANES]));
    }

    /// Adds a block's contributions to `sums`, which has one entry for each feature.
    #[inline(always)]
    fn run(&mut self, route: &Route, lefts: impl Fn(usize) -> Mask, sums: &mut [Lanes<f64>]) {
        let points = self.points;
        for &step in &route.steps {
            let (Step::Down(index) | Step::Up(index) | Step::Leaf(index, _)) = step;
            let (edge, effects) = (&route.edges[index], &self.effects[index * points..][..points]);
            let had_passed = self.passing[edge.earlier_depth];
            if !matches!(step, Step::Up(_)) {
                if !edge.is_right {
                    self.lefts[edge.depth] = lefts(edge.branch);
                }
                let (left, flip) = (self.lefts[edge.depth], u64::from(edge.is_right).wrapping_neg());
                self.passing[edge.depth] = Lanes(from_fn(|lane| had_passed.0[lane] & (left.0[lane] ^ flip)));
            }
            let passes = self.passing[edge.depth];
            let above = (edge.depth - 1) * points;
            let (products_above, products) = self.products[above..][..2 * points].split_at_mut(points);
            let (masses_above, masses) = self.masses[above..][..2 * points].split_at_mut(points);
            let mut sum = Lanes([0.0; LANES]);
            for (point, effect) in effects.iter().enumerate() {
                let mut mass = Lanes([0.0; LANES]);
                if let Step::Up(_) = step {
                    mass = masses[point];
                } else {
                    let mut product = products_above[point];
                    for (lane, product) in product.0.iter_mut().enumerate() {
                        *product *= choose(effect.factor, &had_passed, &passes, lane);
                    }
                    let Step::Leaf(_, value) = step else {
                        (products[point], masses[point]) = (product, mass);
                        continue;
                    };
                    mass.0.iter_mut().zip(&product.0).for_each(|(mass, product)| *mass = value * product);
                }
                let mut total = masses_above[point];
                for (lane, mass) in mass.0.iter().enumerate() {
                    sum.0[lane] += mass * choose(effect.credit, &had_passed, &passes, lane);
                    total.0[lane] += mass;
                }
                masses_above[point] = total;
            }
            if !matches!(step, Step::Down(_)) {
                sums[edge.feature].0.iter_mut().zip(&sum.0).for_each(|(total, part)| *total += part);
            }
        }
    }
}

impl Cpu {
    /// For each row and output: the contributions of the model's `features`, then the base value. `forest` was made
    /// from `trees`, and `columns` are its inputs.
    pub fn contributions(
        &self,
        forest: &Forest,
        trees: &[Tree],
        features: usize,
        columns: &[(&Column, &Binner)],
        rows: usize,
    ) -> Vec<f64> {
        let (blocks, outputs) = (rows.div_ceil(LANES), forest.intercepts.len());
        let mut bins = vec![[0; LANES]; columns.len() * blocks];
        for (input, (column, binner)) in columns.iter().enumerate() {
            bin_column(self.isa, column, binner, &mut bins[input * blocks..].as_flattened_mut()[..rows]);
        }
        let mut bases = forest.intercepts.clone();
        let mut sums = vec![Lanes::default(); outputs * blocks * features];
        let (mut rules, mut pass) = (HashMap::default(), Pass::default());
        for (tree, root) in trees.iter().zip(&forest.roots) {
            let (route, output) = (Route::new(tree), root.output as usize);
            bases[output] += route.mean;
            let points = route.most_features.div_ceil(2);
            for points in rules.entry(points).or_insert_with(|| gauss_legendre(points)).chunks(PASS_POINTS) {
                pass.prepare(&route, points);
                let nodes = &forest.nodes[root.start.index()..];
                self.isa.run(
                    #[inline(always)]
                    || {
                        for block in 0..blocks {
                            pass.run(
                                &route,
                                #[inline(always)]
                                |at| goes_left(forest, &nodes[at], &bins[nodes[at].input() * blocks + block]),
                                &mut sums[(output * blocks + block) * features..][..features],
                            );
                        }
                    },
                );
            }
        }
        let mut contributions = Vec::with_capacity(rows * outputs * (features + 1));
        for row in 0..rows {
            for (output, &base) in bases.iter().enumerate() {
                let sums = &sums[(output * blocks + row / LANES) * features..][..features];
                contributions.extend(sums.iter().map(|sum| sum.0[row % LANES]).chain([base]));
            }
        }
        contributions
    }
}
