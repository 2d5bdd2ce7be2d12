//! Passes over a finished tree's rows, leaf by leaf.
//!
//! A leaf's rows ascend but are spread over the whole table. So the table is taken a cache-sized window at a time,
//! and every leaf visits its rows in that window before any moves on.

use std::ops::Range;

use rayon::prelude::*;

use super::isa::prefetch;
use super::leaf_map::LeafMap;
use super::partition::Splitter;
use super::residuals::Residuals;
use super::rows::{Rows, within};
use super::{Isa, TASK_ROWS, add_each};
use crate::device::Shape;
use crate::model::Child;
use crate::objective::fixed::{Scales, Sums, quantise, quantise_hessian};
use crate::objective::quantile::reach;

/// Rows of one leaf that are visited at once.
const BLOCK: usize = 128;

pub(super) struct Leaves<'a> {
    pub isa: Isa,
    pub shape: &'a Shape,
    /// Each is a leaf, and some or all of its rows.
    pub runs: Vec<(usize, Rows<'a>)>,
    pub out_of_bag: &'a [u32],
    pub table_rows: usize,
}

impl Leaves<'_> {
    fn task_rows(&self) -> usize {
        self.table_rows.div_ceil(2 * rayon::current_num_threads()).next_multiple_of(64).max(TASK_ROWS)
    }

    /// Calls `visit` with a leaf, some of its rows and as many of the next window to prefetch, until it has had all
    /// the runs' rows in `span`.
    #[inline(always)]
    fn sweep(&self, span: Range<usize>, mut visit: impl FnMut(usize, &[u32], Range<usize>)) {
        let mut remaining: Vec<_> =
            self.runs.iter().map(|(leaf, rows)| (*leaf, rows.within(self.isa, &span))).collect();
        let (window, mut room) = (TASK_ROWS.max(128 * remaining.len()), Vec::new());
        for end in span.clone().step_by(window).map(|start| start + window) {
            let mut ahead = end;
            for (leaf, rows) in &mut remaining {
                let now = if end < span.end { rows.take_until(self.isa, end) } else { *rows };
                for now in now.listed(self.isa, &mut room).chunks(BLOCK) {
                    visit(*leaf, now, ahead..span.end.min(ahead + now.len()));
                    ahead += now.len();
                }
            }
        }
    }

    fn map(&self) -> Option<LeafMap<'_>> {
        LeafMap::new(&self.runs, self.shape.leaves(), self.table_rows)
    }

    /// By leaf.
    pub fn sums(&self, derivatives: &[f32], scales: Scales) -> Vec<Sums> {
        let (rows, task_rows) = (self.table_rows, self.task_rows());
        let task = |task: usize| {
            let span = task * task_rows..rows.min((task + 1) * task_rows);
            self.isa.run(
                #[inline(always)]
                || match derivatives.len() == rows {
                    true => self.sums_within::<1>(span, derivatives.as_chunks().0, scales),
                    false => self.sums_within::<2>(span, derivatives.as_chunks().0, scales),
                },
            )
        };
        let parts: Vec<_> =
            (0..if self.runs.is_empty() { 0 } else { rows.div_ceil(task_rows) }).into_par_iter().map(task).collect();
        let mut counts = vec![Sums::default(); self.shape.leaves()];
        for (leaf, run) in &self.runs {
            counts[*leaf].rows += run.len() as i64;
            counts[*leaf].hessian += if derivatives.len() == rows { run.len() as i64 } else { 0 };
        }
        parts.into_iter().fold(counts, |sums, part| add_each(sums, part, |a, b| a + b))
    }

    /// With no rows counted and no constant hessians.
    #[inline(always)]
    fn sums_within<const N: usize>(&self, span: Range<usize>, derivatives: &[[f32; N]], scales: Scales) -> Vec<Sums> {
        if let Some(map) = self.map() {
            return map.sums(span, derivatives, scales);
        }
        let (mut sums, mut gathered) = (vec![Sums::default(); self.shape.leaves()], [[0.0; N]; BLOCK]);
        self.sweep(
            span,
            #[inline(always)]
            |leaf, members, ahead| {
                ahead.step_by(16 / N).for_each(|row| prefetch(derivatives, row));
                // Loads first and arithmetic second, which then vectorises.
                gathered.iter_mut().zip(members).for_each(|(copy, &row)| *copy = derivatives[row as usize]);
                let mut sum = Sums::default();
                for row in &gathered[..members.len()] {
                    let hessian = row.get(1).map_or(0, |&hessian| quantise_hessian(hessian, scales.hessian));
                    sum = sum + Sums { gradient: quantise(row[0].into(), scales.gradient), hessian, rows: 0 };
                }
                sums[leaf] = sums[leaf] + sum;
            },
        );
        sums
    }

    pub fn quantiles(&self, marks: &[[i64; 2]], residuals: &Residuals) -> Vec<[i32; 2]> {
        let mut runs = vec![Vec::new(); marks.len()];
        self.runs.iter().for_each(|&(leaf, rows)| runs[leaf].push(rows));
        let of_leaf = |(runs, marks): (Vec<Rows>, &[i64; 2])| {
            let (mut entries, mut room) = (Vec::with_capacity(runs.iter().map(|rows| rows.len()).sum()), Vec::new());
            for mut rows in runs {
                while rows.len() > 0 {
                    entries.extend(residuals.of(rows.take(self.isa, 8 * BLOCK).listed(self.isa, &mut room)));
                }
            }
            if entries.is_empty() { [0; 2] } else { reach(&mut entries, *marks) }
        };
        let leaves_per_task = (TASK_ROWS / 4 * marks.len()).div_ceil(self.table_rows);
        runs.into_par_iter().zip(marks).with_min_len(leaves_per_task).map(of_leaf).collect()
    }

    /// Also to the rows that are out of the bag.
    pub fn add_values(&self, splitter: Splitter, values: &[f64], scores: &mut [f64]) {
        let task_rows = self.task_rows();
        scores.par_chunks_mut(task_rows).enumerate().for_each(|(task, scores)| {
            let first = task * task_rows;
            let span = first..first + scores.len();
            let add = |scores: &mut [f64], value: f64, rows: &[u32]| {
                rows.iter().for_each(|&row| scores[row as usize - first] += value);
            };
            for rows in within(self.out_of_bag, &span).chunks(TASK_ROWS) {
                self.route(splitter, rows, |leaf, members| add(scores, values[leaf], members));
            }
            if let Some(map) = self.map() {
                return self.isa.run(
                    #[inline(always)]
                    || map.add_values(values, first, scores),
                );
            }
            (0..scores.len().min(TASK_ROWS)).step_by(8).for_each(|row| prefetch(scores, row));
            self.sweep(span, |leaf, members, ahead| {
                ahead.step_by(8).for_each(|row| prefetch(scores, row - first));
                add(scores, values[leaf], members);
            });
        });
    }

    /// Calls `visit` with each leaf that any of `rows` reach, and those rows. Walking each row down the tree would wait
    /// for a cache miss or a mispredicted branch at most steps.
    fn route(&self, splitter: Splitter, rows: &[u32], mut visit: impl FnMut(usize, &[u32])) {
        let (mut rows, mut spare) = (rows.to_vec(), vec![0; rows.len()]);
        let mut pending = vec![(Child::root(self.shape.branches.len()), &mut rows[..])];
        while let Some((at, rows)) = pending.pop() {
            if at.is_leaf() {
                visit(at.index(), rows);
                continue;
            }
            let (split, children) = &self.shape.branches[at.index()];
            let lefts = splitter.partition(split, rows, &mut spare[..rows.len()]);
            let sides: [&mut [u32]; 2] = rows.split_at_mut(lefts).into();
            pending.extend(children.iter().copied().zip(sides).filter(|(_, rows)| !rows.is_empty()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::columns::Bins;
    use super::super::marks::Marks;
    use super::*;
    use crate::device::Split;

    #[test]
    fn marked_listed_and_out_of_bag_rows_reach_the_leaves_that_a_walk_does() {
        assert_eq!([25, 80, 100].map(check), [false, true, true]);
    }

    /// Returns whether the rows were mapped.
    fn check(percent_in_bag: u8) -> bool {
        let (mut random, table_rows) = (fastrand::Rng::with_seed(7), 9 * TASK_ROWS + 21);
        let columns = [(); 3].map(|()| Bins::Bytes((0..table_rows).map(|_| random.u8(..9)).collect()));
        let split = |feature, bin, missing_left| Split { feature, bin, missing_left, ..Split::default() };
        let branches = vec![
            (split(0, 5, 0), [Child::branch(1), Child::branch(2)]),
            (split(1, 1, 1), [Child::leaf(0), Child::leaf(1)]),
            (split(2, 7, 0), [Child::leaf(2), Child::leaf(3)]),
        ];
        let shape = Shape { branches, runs: Vec::new() };
        let leaf_of = |row: usize| {
            let mut at = Child::branch(0);
            while !at.is_leaf() {
                let (split, children) = &shape.branches[at.index()];
                at = children[usize::from(!split.goes_left(columns[split.feature as usize].get(row)))];
            }
            at.index()
        };
        let (in_bag, out_of_bag): (Vec<_>, Vec<_>) =
            (0..table_rows as u32).partition(|_| random.u8(..100) < percent_in_bag);
        let lists =
            [0, 1, 2, 3].map(|it| Vec::from_iter(in_bag.iter().copied().filter(|&row| leaf_of(row as usize) == it)));
        let mut marks = [Marks::default(), Marks::default()];
        marks.iter_mut().zip(&lists).for_each(|(marks, list)| marks.set(list, table_rows));
        let rows = [marks[0].as_rows(), marks[1].as_rows(), Rows::Listed(&lists[2]), Rows::Listed(&lists[3])];
        let derivatives = Vec::from_iter((0..table_rows).map(|row| row as f32));
        let expected = lists.each_ref().map(|list| {
            let count = list.len() as i64;
            Sums { gradient: list.iter().map(|&row| i64::from(row)).sum(), hessian: count, rows: count }
        });
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let runs = Vec::from_iter(rows.into_iter().enumerate());
        for isa in Isa::available() {
            let leaves = Leaves { isa, shape: &shape, runs: runs.clone(), out_of_bag: &out_of_bag, table_rows };
            let (splitter, mut scores) = (Splitter { isa, columns: &columns, panels: &[] }, vec![1.0; table_rows]);
            pool.install(|| leaves.add_values(splitter, &[0.0, 1.0, 2.0, 3.0], &mut scores));
            assert!((0..table_rows).all(|row| scores[row] == 1.0 + leaf_of(row) as f64), "{isa:?}");
            let sums = pool.install(|| leaves.sums(&derivatives, Scales { gradient: 1.0, hessian: 1.0, wide: true }));
            assert_eq!(sums, expected, "{isa:?}");
        }
        LeafMap::new(&runs, shape.leaves(), table_rows).is_some()
    }
}
