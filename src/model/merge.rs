//! Adding two models into one: to continue an earlier model, or to average several.

use std::cmp::Ordering;

use super::Ensemble;
use crate::data::{ColumnSpec, Cuts, Domain, MAX_BINS, ValueType};
use crate::error::{Result, input_err};

impl Ensemble {
    /// Multiplies the margins of a model that was trained here.
    pub fn scale(&mut self, factor: f64) {
        self.intercepts.iter_mut().for_each(|intercept| *intercept *= factor);
        for tree in &mut self.trees {
            tree.leaves.iter_mut().for_each(|leaf| leaf.value *= factor);
            tree.branches.iter_mut().for_each(|branch| branch.gain *= factor);
        }
    }

    /// Adds the margins of `earlier`, whose trees then come first. It must have the same outputs, and each of its
    /// columns must be one of these, in the same domain.
    pub fn absorb(&mut self, mut earlier: Self) -> Result<()> {
        let mut features = Vec::new();
        for column in earlier.columns.clone() {
            let index = self.columns.iter().position(|own| own.name == column.name && own.elements == column.elements);
            let Some(index) = index else { return input_err!("feature '{}' differs from init_model's", column.name) };
            let first: usize = self.columns[..index].iter().map(ColumnSpec::feature_count).sum();
            let (own_type, other_type) = (self.columns[index].value_type.clone(), &column.value_type);
            let common = common_type(&own_type, other_type).clone();
            for own in first..first + column.feature_count() {
                let other = features.len();
                self.cuts[own].restate(&own_type, &common);
                earlier.cuts[other].restate(other_type, &common);
                // No tree tests a column of NULLs.
                let cuts = match (own_type.domain, other_type.domain) {
                    (_, Domain::Null) => self.cuts[own].clone(),
                    (Domain::Null, _) => earlier.cuts[other].clone(),
                    _ => union(&column.name, &self.cuts[own], &earlier.cuts[other])?,
                };
                self.refine(&column.name, own, &cuts)?;
                earlier.refine(&column.name, other, &cuts)?;
                features.push(own as u32);
            }
            self.columns[index].value_type = common;
        }
        for branch in earlier.trees.iter_mut().flat_map(|tree| &mut tree.branches) {
            branch.feature = features[branch.feature as usize];
            branch.ranking = branch.ranking.map(|ranking| ranking + self.rankings.len() as u32);
        }
        for term in earlier.trees.iter_mut().flat_map(|tree| &mut tree.formulas).flat_map(|it| &mut it.terms) {
            term.feature = features[term.feature as usize];
            term.ranking = term.ranking.map(|ranking| ranking + self.rankings.len() as u32);
        }
        earlier.rankings.iter_mut().for_each(|ranking| ranking.feature = features[ranking.feature as usize]);
        self.rankings.append(&mut earlier.rankings);
        self.trees.splice(..0, earlier.trees);
        self.intercepts.iter_mut().zip(earlier.intercepts).for_each(|(own, other)| *own += other);
        Ok(())
    }

    /// Replaces a feature's cuts by `finer`, which has all of them, and keeps what the trees mean.
    fn refine(&mut self, name: &str, feature: usize, finer: &Cuts) -> Result<()> {
        fn positions<T: PartialOrd>(old: &[T], new: &[T]) -> Vec<usize> {
            old.iter().map(|value| new.partition_point(|other| other < value)).collect()
        }
        let moved = match (&std::mem::replace(&mut self.cuts[feature], finer.clone()), finer) {
            (Cuts::Float(old), Cuts::Float(new)) => positions(old, new),
            (Cuts::Exact(old), Cuts::Exact(new)) => positions(old, new),
            (Cuts::Categories(old), Cuts::Categories(new)) => positions(old, new),
            _ => Vec::new(),
        };
        for ranking in self.rankings.iter_mut().filter(|ranking| ranking.feature as usize == feature) {
            let mut places = vec![0; finer.bins() - 1];
            moved.iter().zip(&ranking.places).for_each(|(&position, &place)| places[position] = place);
            ranking.places = places;
        }
        let is_new = |position: &usize| moved.binary_search(position).is_err();
        let new_categories: Vec<_> = (0..finer.bins() - 1).filter(is_new).collect();
        let branches = self.trees.iter_mut().flat_map(|tree| &mut tree.branches);
        for branch in branches.filter(|branch| branch.feature as usize == feature && branch.ranking.is_none()) {
            if finer.bins() + usize::from(branch.view.is_code()) > MAX_BINS + 1 {
                return input_err!("feature '{name}' has too many values to continue init_model. Train a new model");
            }
            let new_bin = |bin: u16| moved[usize::from(bin) - 1] as u16 + 1;
            if finer.is_categorical() {
                branch.categories.iter_mut().for_each(|bin| *bin = new_bin(*bin));
                // To this tree they are unseen.
                let go_left = branch.missing_left && !branch.view.is_code();
                branch.categories.extend(new_categories.iter().filter(|_| go_left).map(|&it| it as u16 + 1));
                branch.categories.sort_unstable();
            } else if branch.bin > 0 {
                branch.bin = new_bin(branch.bin);
            }
        }
        Ok(())
    }
}

/// The type that can hold both types' thresholds: a float, or the one with the finer unit.
fn common_type<'a>(a: &'a ValueType, b: &'a ValueType) -> &'a ValueType {
    let coarseness = |it: &ValueType| (it.domain == Domain::Null, it.unit.map(|unit| (unit.days, unit.exponent)));
    if coarseness(b) < coarseness(a) { b } else { a }
}

fn union(name: &str, a: &Cuts, b: &Cuts) -> Result<Cuts> {
    fn of<T: Clone + PartialOrd>(a: &[T], b: &[T]) -> Vec<T> {
        let mut all = [a, b].concat();
        all.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        all.dedup();
        all
    }
    match (a, b) {
        (Cuts::Float(a), Cuts::Float(b)) => Ok(Cuts::Float(of(a, b))),
        (Cuts::Exact(a), Cuts::Exact(b)) => Ok(Cuts::Exact(of(a, b))),
        (Cuts::Categories(a), Cuts::Categories(b)) => Ok(Cuts::Categories(of(a, b))),
        _ => input_err!("feature '{name}' is not of the kind that it is in init_model"),
    }
}
