//! What the two ways of finding splits share. They find the same ones.

use std::ops::Range;

use super::Isa;
use super::columns::Bins;
use super::histogram::{Derivatives, Section, Selection, Sheets};
use super::marks::{Marks, divide_piece};
use super::outline::Outline;
use super::panel::{Cells, Panel};
use super::partition::Splitter;
use super::rows::Rows;
use super::search::Searcher;
use crate::device::{Frontier, Permit, Problem, Split, TreeSetup};
use crate::objective::fixed::Sums;

pub(super) trait Finder: Send {
    /// Whether `plant` reads `rows` even if they are the whole table. If not, they need not be filled in.
    fn needs_all_listed(&self, _tree: Growing) -> bool {
        true
    }

    /// The best split of all the tree's `rows`. With `sheets`, those are stamped on the way.
    fn plant(&mut self, tree: Growing, rows: &[u32], permits: &[Permit], sheets: Option<&Sheets>) -> Split;

    /// As `TreeTrainer::expand`. `order` has the rows that `plant` got, and `spare` is at least as long.
    fn expand(&mut self, tree: Growing, frontier: &mut dyn Frontier, order: &mut [u32], spare: &mut [u32]);

    /// A leaf's sums in a wide tree, if finding splits has made them anyway.
    fn sums(&self, leaf: &Range<usize>) -> Option<Sums>;

    /// Writes to `order` what `rows` needs there, which `expand` need not do.
    fn list_rows(&mut self, _order: &mut [u32]) {}

    /// Those of a node that has not been expanded.
    fn rows<'a>(&'a self, leaf: &Range<usize>, order: &'a [u32]) -> Rows<'a> {
        Rows::Listed(&order[leaf.clone()])
    }
}

/// The tree that is being grown, and its data.
#[derive(Clone, Copy)]
pub(super) struct Growing<'a> {
    pub isa: Isa,
    pub problem: &'a Problem,
    pub columns: &'a [Bins],
    pub outline: Option<&'a Outline>,
    pub panels: &'a [Panel],
    pub selection: &'a Selection,
    /// How many threads may work on this tree.
    pub threads: usize,
    pub derivatives: Derivatives<'a>,
    pub setup: &'a TreeSetup,
}

impl<'a> Growing<'a> {
    pub fn searcher(self) -> Searcher<'a> {
        Searcher { isa: self.isa, features: &self.selection.features, rules: &self.setup.rules }
    }

    pub fn sections(self) -> &'a [Section] {
        &self.selection.sections
    }

    /// Whether a node with this many rows is better marked than listed.
    pub fn marks(self, rows: usize) -> bool {
        (self.outline.is_some() || !self.columns.is_empty()) && Marks::suit(rows, self.problem.rows)
    }

    /// Keeps in `left` the rows that go that way, and overwrites `right` with the others.
    pub fn divide(self, split: &Split, left: &mut Marks, right: &mut Marks) {
        let (isa, feature) = (self.isa, split.feature as usize);
        left.divide(right, |first_row, sides| match self.outline {
            Some(outline) => {
                let cells = (Cells::of(self.panels, feature), self.problem.layout.features[feature].bins);
                outline.divide_piece(isa, cells, split, first_row, sides)
            }
            None => divide_piece(isa, &self.columns[feature], split, first_row, sides),
        });
    }

    pub fn splitter(self) -> Splitter<'a> {
        Splitter { isa: self.isa, columns: self.columns, panels: self.panels }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Arc;

    use super::super::by_histogram::ByHistogram;
    use super::super::by_sorting::BySorting;
    use super::*;
    use crate::data::{Cuts, Layout, Survey};
    use crate::device::{Expansion, Rules, Search, UNBOUNDED};
    use crate::objective::fixed::Scales;
    use crate::objective::{Labels, Loss, Pointwise, Target};

    pub fn problem(rows: usize, surveys: &[Survey], loss: Loss) -> Problem {
        let labels = Labels::Values(Vec::new());
        let target = Target { outputs: 1, labels, class_rows: vec![], weights: None, init_scores: None, queries: None };
        Problem {
            rows,
            team: Default::default(),
            team_rows: rows,
            layout: Layout::new(surveys),
            binners: Vec::new(),
            target: Arc::new(target),
            loss,
            prescale: [1.0; 2],
            residual_scale: 1.0,
            identities: Vec::new(),
            max_leaves: rows,
        }
    }

    /// Follows the larger child down from the root, with drawn permits.
    struct Path<'a> {
        tree: Growing<'a>,
        random: fastrand::Rng,
        next: Option<(Split, Range<usize>)>,
        slots: [usize; 2],
        found: Vec<String>,
    }

    impl Path<'_> {
        fn permits(&mut self) -> Arc<[Permit]> {
            let Self { tree, random, .. } = self;
            let permit = |feature: &crate::data::BinnedFeature| Permit {
                is_open: random.u16(..4),
                direction: if tree.setup.rules.plain != 0 || feature.categorical != 0 { 0 } else { random.i16(-1..=1) },
                bins: if random.bool() { [0, feature.bins as u16 - 1] } else { [random.u16(..feature.bins as u16); 2] },
            };
            tree.problem.layout.features.iter().map(permit).collect()
        }
    }

    impl Frontier for Path<'_> {
        fn lend(&mut self) -> Option<Expansion> {
            let (split, rows) = self.next.take().filter(|(split, _)| split.gain > 0.0)?;
            self.found.push(format!("{:?}", (split.gain, split.feature, split.bin, split.missing_left, split.set())));
            let (slots, permits) = (self.slots, [self.permits(), self.permits()]);
            let search = Some(Search { slots, permits, bounds: [UNBOUNDED; 2] });
            Some(Expansion { rows, depth: self.found.len(), split, search })
        }

        fn settle(&mut self, Expansion { rows, .. }: &Expansion, children: [Split; 2]) {
            let (side, middle) =
                (usize::from(children[1].rows > children[0].rows), rows.start + children[0].rows as usize);
            self.next = Some((children[side], if side == 0 { rows.start..middle } else { middle..rows.end }));
            self.slots.rotate_left(side);
        }
    }

    /// The splits down the path that `seed` draws.
    fn path(finder: &mut dyn Finder, tree: Growing, seed: u64) -> Vec<String> {
        let mut order: Vec<_> =
            (0..tree.problem.rows as u32).filter(|row| seed.is_multiple_of(2) || row % 5 > 0).collect();
        let (random, mut spare) = (fastrand::Rng::with_seed(seed), order.clone());
        let mut path = Path { tree, random, next: None, slots: [0, 1], found: Vec::new() };
        path.next = Some((finder.plant(tree, &order, &path.permits(), None), 0..order.len()));
        finder.expand(tree, &mut path, &mut order, &mut spare);
        path.found
    }

    #[test]
    fn sorting_and_histograms_find_the_same_splits() {
        let (mut random, mut splits) = (fastrand::Rng::with_seed(6), 0);
        for seed in 0..300 {
            let rows = if seed % 5 == 3 { random.usize(400..2_200).min(2_048) } else { random.usize(2..400) };
            // The most bins decide how many bits are left for a rough gradient, if any.
            let cuts =
                [0, 3, 254, [600, 300, 100, 100][seed as usize / 3 % 4]].map(|count| Cuts::Float(vec![0.0; count]));
            let cuts = cuts.into_iter().chain([2, 20].map(|count| Cuts::Categories(vec![String::new(); count])));
            let surveys: Vec<_> = cuts.map(|cuts| Survey { cuts, varies: true }).collect();
            let column = |survey: &Survey| {
                let (least, end) = (random.u16(..2), survey.cuts.bins() as u16);
                let bins = (0..rows).map(|_| if random.u8(..8) == 0 { least } else { random.u16(least..end) });
                if end > 256 { Bins::Shorts(bins.collect()) } else { Bins::Bytes(bins.map(|bin| bin as u8).collect()) }
            };
            let columns: Vec<_> = surveys.iter().map(column).collect();
            let loss = if seed % 3 == 0 { Loss::Pointwise(Pointwise::Squared) } else { Loss::Softmax };
            let problem = problem(rows, &surveys, loss);
            let (wide, plain, is_fine) = (random.bool(), random.bool(), random.bool());
            // Few values make ties, and a zero is a row without weight. Long tails make the screen round coarsely.
            let mut pair = || match is_fine {
                true => [(random.f32() - 0.5).powi(9) * 1_000.0, random.f32().powi(20)],
                false => [random.i8(-2..=2), random.i8(0..3)].map(f32::from),
            };
            let floats = 1 + usize::from(problem.stores_hessians());
            let derivatives: Vec<_> = (0..rows).flat_map(|_| pair().into_iter().take(floats)).collect();
            let scale = if wide { (1_u64 << 49) as f64 } else { 1024.0 };
            let scales = Scales { gradient: scale, hessian: scale, wide };
            let rules = Rules {
                gradient_unit: 1.0 / scale,
                hessian_unit: if floats == 1 { 1.0 } else { 1.0 / scale },
                l2: [0.0, 0.5][random.usize(..2)],
                max_step: f64::INFINITY,
                smoothing: if plain { 0.0 } else { 2.0 },
                min_rows: [0.5, 1.5, 9.5][random.usize(..3)],
                min_hessian: 1e-3,
                wide: wide.into(),
                plain: plain.into(),
                ..bytemuck::Zeroable::zeroed()
            };
            let setup = TreeSetup { output: 0, bag: None, features: None, scales, leaf_scales: scales, rules };
            let panels = Panel::all(&problem.layout, &columns, rows);
            for isa in Isa::available() {
                let tree = Growing {
                    isa,
                    problem: &problem,
                    columns: &columns,
                    outline: None,
                    panels: &panels,
                    selection: &Selection::new(isa, &problem.layout, &panels, None),
                    threads: 1,
                    derivatives: Derivatives { values: &derivatives, has_hessians: floats == 2, scales: setup.scales },
                    setup: &setup,
                };
                let expected = path(&mut ByHistogram::default(), tree, seed);
                assert_eq!(path(&mut BySorting::new(&columns, rows), tree, seed), expected, "seed {seed}");
                splits += expected.len();
            }
        }
        assert!(splits > 1_000, "{splits}");
    }
}
