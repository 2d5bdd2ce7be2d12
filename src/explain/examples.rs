//! Random models for tests. Features take turns at being ordered, tested by sets, and tested by rankings too.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};
use arrow::datatypes::DataType;
use fastrand::Rng;

use crate::data::{ColumnSpec, Cuts, View};
use crate::model::{Branch, Child, Ensemble, Leaf, Ranking, Tree};
use crate::objective::{Classes, Link, Objective};
use crate::predict::{Arguments, Scorer};

/// How many values each feature has in the model. Rows hold one more, which it has never seen.
const VALUES: u16 = 6;

pub(super) type Row = Vec<Option<u16>>;

/// A model with no trees yet.
pub(super) fn model(random: &mut Rng, features: usize, outputs: usize) -> Ensemble {
    let is_ordered = |feature: usize| feature % 3 == 2;
    let column = |feature| {
        let data_type = if is_ordered(feature) { DataType::Float64 } else { DataType::Utf8 };
        ColumnSpec::new(&format!("f{feature}"), &data_type).unwrap()
    };
    let cuts = |feature| match is_ordered(feature) {
        true => Cuts::Float((0..VALUES).map(f64::from).collect()),
        false => Cuts::Categories((0..VALUES).map(|value| value.to_string()).collect()),
    };
    let mut ranking = |feature| Ranking { feature, places: (0..VALUES).map(|_| random.u16(..VALUES)).collect() };
    let classes = if outputs == 1 { 0 } else { outputs };
    Ensemble {
        columns: (0..features).map(column).collect(),
        cuts: (0..features).map(cuts).collect(),
        objective: if outputs == 1 { Objective::Regression } else { Objective::Softmax },
        classes: Classes { names: (0..classes).map(|class| format!("c{class}")).collect(), positive: None },
        link: if outputs == 1 { Link::Identity } else { Link::Softmax },
        intercepts: (1..=outputs).map(|output| output as f64 / 8.0).collect(),
        trees: Vec::new(),
        options: "{}".into(),
        rows_used: 100,
        rows_skipped: 0,
        rankings: (0..features as u32).step_by(3).flat_map(|feature| [ranking(feature), ranking(feature)]).collect(),
        history: None,
        origin: None,
    }
}

fn branch(random: &mut Rng, model: &Ensemble, children: [Child; 2]) -> Branch {
    let feature = random.u32(..model.cuts.len() as u32);
    let ranking = (feature.is_multiple_of(3) && random.u8(..4) > 0).then(|| feature / 3 * 2 + random.u32(..2));
    let is_set = model.cuts[feature as usize].is_categorical() && ranking.is_none();
    Branch {
        feature,
        bin: if is_set { 0 } else { random.u16(..VALUES) },
        categories: (1..=VALUES).filter(|_| is_set && random.bool()).collect(),
        missing_left: random.bool(),
        children,
        gain: random.f64(),
        ranking,
        view: View::Plain,
    }
}

/// A third of them have no rows.
fn leaves(random: &mut Rng, count: usize) -> Vec<Leaf> {
    let leaf = |_| Leaf { value: random.f64() - 0.5, rows: random.u64(..150).saturating_sub(50), hessian: 1.0 };
    (0..count).map(leaf).collect()
}

pub(super) fn bushy_tree(random: &mut Rng, model: &Ensemble, output: u32, splits: usize) -> Tree {
    let mut branches: Vec<Branch> = Vec::new();
    for index in 0..splits {
        let leaf = Child::leaf(random.usize(..=index));
        if let Some(link) = branches.iter_mut().flat_map(|it| &mut it.children).find(|child| **child == leaf) {
            *link = Child::branch(index);
        }
        branches.push(branch(random, model, [leaf, Child::leaf(index + 1)]));
    }
    Tree { output, branches, leaves: leaves(random, splits + 1), formulas: Vec::new() }
}

/// Every branch has a leaf on its left, and sends missing values on to the right.
pub(super) fn chain(random: &mut Rng, model: &Ensemble, depth: usize) -> Tree {
    let link = |index: usize| {
        let next = if index + 1 == depth { Child::leaf(depth) } else { Child::branch(index + 1) };
        Branch { missing_left: false, ..branch(random, model, [Child::leaf(index), next]) }
    };
    Tree {
        output: 0,
        branches: (0..depth).map(link).collect(),
        leaves: leaves(random, depth + 1),
        formulas: Vec::new(),
    }
}

pub(super) fn scorer(model: &Ensemble) -> Scorer {
    Scorer::decode(&model.encode().unwrap()).unwrap()
}

pub(super) fn rows(random: &mut Rng, features: usize, rows: usize) -> Vec<Row> {
    (0..rows).map(|_| (0..features).map(|_| random.u16(..VALUES + 2).checked_sub(1)).collect()).collect()
}

pub(super) fn arguments(model: &Ensemble, rows: &[Row]) -> Arguments {
    let array = |(feature, cuts): (usize, &Cuts)| -> ArrayRef {
        let values = rows.iter().map(|row| row[feature]);
        match cuts.is_categorical() {
            true => Arc::new(values.map(|value| value.map(|it| it.to_string())).collect::<StringArray>()),
            false => Arc::new(values.map(|value| value.map(f64::from)).collect::<Float64Array>()),
        }
    };
    let names = model.columns.iter().map(|column| column.name.clone()).collect();
    Arguments::by_name(names, model.cuts.iter().enumerate().map(array).collect(), rows.len())
}

/// Decided from the stored branch and the row's value, with no bins or forest.
pub(super) fn goes_left(model: &Ensemble, branch: &Branch, row: &Row) -> bool {
    match (row[branch.feature as usize], &model.cuts[branch.feature as usize]) {
        (Some(value), Cuts::Float(_)) => value < branch.bin,
        (Some(value @ ..VALUES), _) => model.left_categories(branch).contains(&value.to_string().as_str()),
        _ => branch.missing_left,
    }
}
