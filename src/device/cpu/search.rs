//! The best split of a node, from its running totals. `kernels/search.h` finds the same one.
//!
//! Equal gains go to the earlier feature, then the lower bin, then to sending missing values right.

use std::ops::Range;

use super::Isa;
use super::ceiling::{Ceiling, Thresholds, float};
use crate::data::BinnedFeature;
use crate::device::split::{SET_MIN_BINS, SET_SIZE, SET_SMOOTHING};
use crate::device::{Bounds, Expansion, Permit, Problem, Rules, SET_L2, Side, Split, TreeSetup, UNBOUNDED, bounded};
use crate::objective::fixed::Sums;
use crate::objective::math::set_bits;

/// Thresholds that are tried at once.
pub(super) const LANES: usize = 8;
/// Groups of those whose gains are compared at once.
pub(super) const GROUPS: usize = 32;

/// A node's sums.
pub(super) trait Totals {
    /// `first` is the first feature that is searched.
    fn whole(&self, first: &BinnedFeature) -> Sums;

    /// Running totals of gradients, hessians and rows along a feature, and the positions of `bins` in them. Position 0
    /// has the missing values, and an ordered feature may skip empty bins. At least `LANES` numbers follow the last.
    fn running(&mut self, index: usize, feature: &BinnedFeature, bins: [u16; 2]) -> ([&[i64]; 3], [usize; 2]);

    /// The bin at a position of the latest `running`.
    fn bin(&self, index: usize, position: usize) -> u32;
}

pub(super) struct Searcher<'a> {
    pub isa: Isa,
    pub features: &'a [BinnedFeature],
    pub rules: &'a Rules,
}

/// What a node knows apart from its sums.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rows: usize,
    /// Absent for the root.
    pub parent_output: Option<f64>,
    pub bounds: Bounds,
}

impl Place {
    pub fn root(rows: usize) -> Self {
        Self { rows, parent_output: None, bounds: UNBOUNDED }
    }
}

impl<'a> Searcher<'a> {
    pub fn of(isa: Isa, problem: &'a Problem, tree: &'a TreeSetup) -> Self {
        Self { isa, features: &problem.layout.features, rules: &tree.rules }
    }

    /// The children's places and permits, unless neither can be split.
    pub fn children<'l>(&self, leaf: &'l Expansion, rows: [usize; 2]) -> Option<[(Place, &'l [Permit]); 2]> {
        let search = leaf.search.as_ref().filter(|_| self.has_rows_to_split(rows[0].max(rows[1])))?;
        Some([0, 1].map(|side| {
            let place = Place { rows: rows[side], parent_output: Some(leaf.split.output), bounds: search.bounds[side] };
            (place, &*search.permits[side])
        }))
    }

    pub fn has_rows_to_split(&self, rows: usize) -> bool {
        rows as f64 >= 2.0 * self.rules.min_rows
    }

    /// A split of a node with these sums falls short of `found` unless `gradient² / (hessian + l2)`, in fixed-point
    /// units and summed over its sides, is more than this.
    pub fn bar(&self, total: Sums, found: &Split) -> f64 {
        let (gradient, hessian) =
            (total.gradient as f64 * self.rules.gradient_unit, total.hessian as f64 * self.rules.hessian_unit);
        let score = self.rules.score(Side { gradient, hessian, rows: 0.0 }, self.rules.l2, found.output);
        Ceiling::new(self.rules).bar(score, found.gain)
    }

    /// `permits` has one for each of all the features.
    pub fn best(&self, totals: impl Totals, among: Range<usize>, place: Place, permits: &[Permit]) -> Split {
        if among.is_empty() || !self.has_rows_to_split(place.rows) {
            return Split::none(place.rows);
        }
        self.isa.run(
            #[inline(always)]
            || match (self.rules.wide != 0, self.rules.plain != 0) {
                (false, true) => self.search::<false, true>(totals, among, place, permits),
                (true, true) => self.search::<true, true>(totals, among, place, permits),
                (false, false) => self.search::<false, false>(totals, among, place, permits),
                (true, false) => self.search::<true, false>(totals, among, place, permits),
            },
        )
    }

    #[inline(always)]
    fn search<const WIDE: bool, const PLAIN: bool>(
        &self,
        mut totals: impl Totals,
        among: Range<usize>,
        place: Place,
        permits: &[Permit],
    ) -> Split {
        let mut best = Split::none(place.rows);
        let total = totals.whole(&self.features[among.start]);
        if total.hessian == 0 {
            return best;
        }
        let node = Node::<WIDE, PLAIN>::new(self.isa, *self.rules, total, place);
        best.output = node.output;
        let mut gains = [[0; LANES]; GROUPS];
        let first_bin = self.features[among.start].first_bin;
        for index in among.filter(|&index| permits[index].is_open != 0) {
            let (feature, permit, before) = (self.features[index], permits[index], best.gain);
            let feature = BinnedFeature { first_bin: feature.first_bin - first_bin, ..feature };
            let ([gradients, hessians, counts], positions) = totals.running(index, &feature, permit.bins);
            let running = Running::<WIDE> { gradients, hessians, counts: if WIDE { counts } else { hessians } };
            if feature.categorical != 0 {
                node.categories(running, feature.bins as usize, &mut best)
            } else {
                node.thresholds(running, positions, permit.direction, &mut gains, &mut best)
            }
            if best.gain > before {
                best.feature = index as u32;
                if feature.categorical == 0 {
                    best.bin = totals.bin(index, best.bin as usize).max(permit.bins[0].into());
                }
            }
        }
        best
    }
}

/// One feature's running totals.
#[derive(Clone, Copy)]
struct Running<'a, const WIDE: bool> {
    gradients: &'a [i64],
    hessians: &'a [i64],
    /// Read only if wide.
    counts: &'a [i64],
}

/// The bits of some gains. Gains are not negative, so their bits order as they do, and an integer maximum vectorises.
type Gains = [[i64; LANES]; GROUPS];

impl<const WIDE: bool> Running<'_, WIDE> {
    #[inline(always)]
    fn at(&self, bin: usize) -> Sums {
        Sums {
            gradient: self.gradients[bin],
            hessian: self.hessians[bin],
            rows: if WIDE { self.counts[bin] } else { 0 },
        }
    }

    #[inline(always)]
    fn only(&self, bin: usize) -> Sums {
        if bin == 0 { self.at(0) } else { self.at(bin) - self.at(bin - 1) }
    }
}

struct Node<const WIDE: bool, const PLAIN: bool> {
    isa: Isa,
    rules: Rules,
    total: Sums,
    rows_per_hessian: f64,
    bounds: Bounds,
    output: f64,
    score: f64,
    gain_floor: f64,
    ceiling: Ceiling,
}

impl<const WIDE: bool, const PLAIN: bool> Node<WIDE, PLAIN> {
    #[inline(always)]
    fn new(isa: Isa, rules: Rules, total: Sums, Place { rows, parent_output, bounds }: Place) -> Self {
        let rows_per_hessian = rows as f64 / total.hessian as f64;
        let ceiling = Ceiling::new(&rules);
        let mut node =
            Self { isa, rules, total, rows_per_hessian, bounds, output: 0.0, score: 0.0, gain_floor: 0.0, ceiling };
        let whole = node.side(total);
        node.output = match parent_output {
            Some(parent_output) => bounded(rules.output(whole, rules.l2, parent_output), bounds),
            None => rules.unsmoothed_output(whole, rules.l2),
        };
        node.score = rules.score(whole, rules.l2, node.output);
        node.gain_floor = rules.gain_floor(node.score);
        node
    }

    #[inline(always)]
    fn side(&self, sums: Sums) -> Side {
        let (small, float) = (float::<false>, float::<WIDE>);
        Side {
            gradient: float(sums.gradient) * self.rules.gradient_unit,
            hessian: float(sums.hessian) * self.rules.hessian_unit,
            rows: if WIDE { small(sums.rows) } else { small(sums.hessian) * self.rows_per_hessian },
        }
    }

    #[inline(always)]
    fn child_output(&self, side: Side, l2: f64) -> f64 {
        bounded(self.rules.output(side, l2, self.output), self.bounds)
    }

    /// Zero if the split is not allowed.
    #[inline(always)]
    fn gain(&self, left: Sums, l2: f64, direction: f64) -> f64 {
        let (left, right) = (self.side(left), self.side(self.total - left));
        let (score, is_monotone) = if PLAIN {
            (Rules::plain_score(left, right, l2), true)
        } else {
            let (a, b) = (self.child_output(left, l2), self.child_output(right, l2));
            (self.rules.score(left, l2, a) + self.rules.score(right, l2, b), direction * (b - a) >= 0.0)
        };
        let gain = score - self.score;
        let is_allowed = self.rules.allows(left) & self.rules.allows(right) & is_monotone;
        if is_allowed & (gain > self.gain_floor) { gain } else { 0.0 }
    }

    #[inline(always)]
    fn thresholds(
        &self,
        bins: Running<WIDE>,
        positions: [usize; 2],
        direction: i16,
        gains: &mut Gains,
        best: &mut Split,
    ) {
        let (none, missing) = (Sums::default(), bins.at(0));
        let any_missing = missing != none;
        // A threshold at either end would leave a side empty. Without those, 16 values take two groups and not three.
        let [first, last] = positions;
        let is_end = !any_missing && bins.hessians[last] == self.total.hessian;
        let positions = [first.max((!any_missing).into()), last.saturating_sub(is_end.into())];
        let mut found =
            self.scan(bins, positions, direction, none, best.gain, gains).map(|(gain, bin)| (gain, bin, true));
        if any_missing
            && let Some((gain, bin)) = self.scan(bins, positions, direction, missing, best.gain, gains)
            && found.is_none_or(|(other, other_bin, _)| gain > other || (gain == other && bin <= other_bin))
        {
            found = Some((gain, bin, false));
        }
        if let Some((gain, bin, missing_left)) = found {
            let left = bins.at(bin) - if missing_left { none } else { missing };
            let right = self.total - left;
            let output = |sums| self.child_output(self.side(sums), self.rules.l2);
            let middle = if direction == 0 { 0.0 } else { (output(left) + output(right)) / 2.0 };
            // With no missing values to learn from, any that come later follow the heavier side.
            let missing_left = if any_missing { missing_left } else { left.hessian >= right.hessian }.into();
            *best = Split { gain, middle, bin: bin as u32, missing_left, penalised: 0, set_len: 0, ..*best };
        }
    }

    /// The best threshold when `withheld` is taken from the left side, if it gains more than `to_beat`.
    /// `gains` is scratch space.
    #[inline(always)]
    fn scan(
        &self,
        bins: Running<WIDE>,
        [first, last]: [usize; 2],
        direction: i16,
        withheld: Sums,
        mut to_beat: f64,
        gains: &mut Gains,
    ) -> Option<(f64, usize)> {
        let mut found = None;
        for start in (first..=last).step_by(GROUPS * LANES) {
            let count = (last + 1 - start).min(GROUPS * LANES);
            let groups = count.div_ceil(LANES);
            let [gradients, hessians, counts] =
                [bins.gradients, bins.hessians, bins.counts].map(|it| &it[start..].as_chunks::<LANES>().0[..groups]);
            let left = |group: usize, lane: usize| {
                Sums { gradient: gradients[group][lane], hessian: hessians[group][lane], rows: counts[group][lane] }
                    - withheld
            };
            let hopeful = match to_beat == 0.0 {
                true => u32::MAX >> (GROUPS - groups),
                false => {
                    let thresholds = Thresholds { gradients, hessians, withheld, total: self.total };
                    self.ceiling.passing::<WIDE>(self.isa, thresholds, self.ceiling.bar(self.score, to_beat), gains)
                }
            };
            let mut peaks = [0; LANES];
            for group in set_bits(hopeful) {
                for lane in 0..LANES {
                    let gain = self.gain(left(group, lane), self.rules.l2, direction.into()).to_bits() as i64;
                    gains[group][lane] = gain & -i64::from(group * LANES + lane < count);
                    peaks[lane] = peaks[lane].max(gains[group][lane]);
                }
            }
            let peak = peaks.into_iter().fold(0, i64::max);
            if f64::from_bits(peak as u64) > to_beat {
                to_beat = f64::from_bits(peak as u64);
                let at = |group: usize| Some(group * LANES + gains[group].iter().position(|&gain| gain == peak)?);
                found = set_bits(hopeful).find_map(at).map(|position| (to_beat, start + position));
            }
        }
        found
    }

    /// Tries single categories, then sets from either end of the categories in order of mean gradient.
    /// Missing values are a category like any other.
    fn categories(&self, bins: Running<WIDE>, count: usize, best: &mut Split) {
        let mut offer = |gain: f64, members: &[u16], penalised: bool| {
            if gain > best.gain {
                let missing_left = members.contains(&0).into();
                let set_len = members.len() as u32;
                *best = Split { gain, bin: 0, missing_left, penalised: penalised.into(), set_len, ..*best };
                best.set[..members.len()].copy_from_slice(members);
            }
        };
        (0..count).for_each(|bin| offer(self.gain(bins.only(bin), self.rules.l2, 0.0), &[bin as u16], false));
        if count <= SET_MIN_BINS {
            return;
        }
        let rank = |bin: usize| {
            let side = self.side(bins.only(bin));
            let mean = || crate::data::Keyed::key(side.gradient / (side.hessian + SET_SMOOTHING));
            (side.rows >= SET_SMOOTHING - 0.5).then(|| (mean(), bin as u16))
        };
        let mut ranked: Vec<_> = (0..count).filter_map(rank).collect();
        let longest = ranked.len().div_ceil(2);
        ranked.sort_unstable();
        for _ in 0..2 {
            let mut members = [0; SET_SIZE];
            let (mut left, mut last_tried) = (Sums::default(), Sums::default());
            for (length, &(_, bin)) in (1..=longest).zip(&ranked) {
                members[length - 1] = bin;
                left = left + bins.only(bin.into());
                let enough = |sums: Sums| self.side(sums).rows >= self.rules.min_set_rows;
                if enough(left - last_tried) && enough(self.total - left) {
                    last_tried = left;
                    offer(self.gain(left, self.rules.l2 + SET_L2, 0.0), &members[..length], true);
                }
            }
            ranked.reverse();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objective::math::power_of_two;

    /// Returns whether the split gains, and whether the ceiling rules it out against a gain that is far higher.
    fn check<const WIDE: bool, const PLAIN: bool>(random: &mut fastrand::Rng) -> [bool; 2] {
        let mut maybe = |scale: f64| if PLAIN || random.bool() { 0.0 } else { random.f64() * scale };
        let (l1, smoothing, max_step) = (maybe(0.1), maybe(30.0), 1.0 / maybe(2.0));
        let bits = if WIDE { 50 } else { 16 };
        let [gradient_unit, hessian_unit] = [(); 2].map(|()| match random.u8(..10) {
            0 => power_of_two(random.i32(-700..300)),
            _ => power_of_two(-bits),
        });
        let l2 = [0.0, 0.1, 1e40][random.usize(..3)];
        let limits = Rules { min_rows: 0.5, min_hessian: hessian_unit / 2.0, ..bytemuck::Zeroable::zeroed() };
        let rules = Rules { gradient_unit, hessian_unit, l1, l2, max_step, smoothing, ..limits };
        let [left, right] = [(); 2].map(|()| {
            let rows = random.i64(1..2_000);
            let [gradient, hessian] = [random.i64(-rows << bits..rows << bits), random.i64(1..rows << bits)];
            Sums { gradient: gradient >> random.u32(..20), hessian, rows }
        });
        let parent_output = random.bool().then(|| random.f64() - 0.5).filter(|_| !PLAIN);
        let place = Place { parent_output, ..Place::root((left.rows + right.rows) as usize) };
        let node = Node::<WIDE, PLAIN>::new(Isa::best(), rules, left + right, place);
        let gain = node.gain(left, l2, 0.0);
        let passes = |to_beat: f64| node.ceiling.passes::<WIDE>(left, right, node.ceiling.bar(node.score, to_beat));
        assert!(gain == 0.0 || passes(gain.next_down()), "{rules:?} {left:?} {right:?}");
        [gain > 0.0, gain > 0.0 && !passes(10.0 * (gain + node.score.abs()))]
    }

    #[test]
    fn the_ceiling_never_hides_a_better_split() {
        let mut random = fastrand::Rng::with_seed(4);
        for check in [check::<false, false>, check::<false, true>, check::<true, false>, check::<true, true>] {
            let results: Vec<_> = (0..50_000).map(|_| check(&mut random)).collect();
            let [gaining, ruled_out] = [0, 1].map(|part| results.iter().filter(|it| it[part]).count());
            assert!(gaining > 10_000 && ruled_out > 5_000, "{gaining} gain, and {ruled_out} are ruled out");
        }
    }
}
