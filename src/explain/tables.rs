//! A model's importances, nodes and history as Arrow rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, ListBuilder, StringArray, StringBuilder, StructArray,
};
use arrow::datatypes::{DataType, Field, Fields};

use super::class_of;
use super::feature::{features, importances};
use crate::data::View;
use crate::error::{Result, input_err};
use crate::model::{Branch, Child, Ensemble, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Table {
    Importance,
    /// Lacks the categories of each split, which can be long: see `left_categories`.
    Trees,
    History,
}

impl Table {
    pub fn fields(self) -> Fields {
        use DataType::{Boolean, Float64, Int64, Utf8};
        let columns: &[_] = match self {
            Self::Importance => &[("feature", Utf8), ("gain", Float64), ("splits", Int64)],
            Self::Trees => &[
                ("tree", Int64),
                ("class", Utf8),
                ("node", Int64),
                ("depth", Int64),
                ("feature", Utf8),
                ("threshold", Utf8),
                ("missing", Utf8),
                ("left_child", Int64),
                ("right_child", Int64),
                ("gain", Float64),
                ("rows", Int64),
                ("value", Float64),
            ],
            Self::History => &[
                ("round", Int64),
                ("metric", Utf8),
                ("training", Float64),
                ("validation", Float64),
                ("is_best", Boolean),
            ],
        };
        columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
    }

    pub fn rows(self, model: &Ensemble) -> Result<StructArray> {
        let columns = match self {
            Self::Importance => importance(model),
            Self::Trees => nodes(model)?,
            Self::History => history(model),
        };
        Ok(StructArray::try_new(self.fields(), columns, None)?)
    }
}

fn integers<T>(rows: &[T], value: impl Fn(&T) -> Option<usize>) -> ArrayRef {
    let signed = |value| i64::try_from(value).unwrap_or(i64::MAX);
    Arc::new(rows.iter().map(|row| value(row).map(signed)).collect::<Int64Array>())
}

fn floats<T>(rows: &[T], value: impl Fn(&T) -> Option<f64>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).filter(|value| !value.is_nan())).collect::<Float64Array>())
}

fn texts<T, S: AsRef<str>>(rows: &[T], value: impl Fn(&T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

/// Arrow's strings and lists have 32-bit offsets.
fn check_text_size(bytes: usize, way_out: &str) -> Result<()> {
    if bytes > i32::MAX as usize {
        return input_err!("gbdt_trees cannot hold over 2 GiB of this model's names in one batch. {way_out}");
    }
    Ok(())
}

fn importance(model: &Ensemble) -> Vec<ArrayRef> {
    let (features, rows) = (features(model), importances(model));
    vec![
        texts(&rows, |it| Some(&features[it.feature].name)),
        floats(&rows, |it| Some(it.gain)),
        integers(&rows, |it| Some(it.splits as usize)),
    ]
}

fn history(model: &Ensemble) -> Vec<ArrayRef> {
    let rows: Vec<_> = model.history.iter().flat_map(|it| (0..it.training.len()).map(move |at| (it, at))).collect();
    let is_best = rows.iter().map(|(history, at)| Some(history.best_round == Some(*at as u32 + 1)));
    vec![
        integers(&rows, |(_, at)| Some(at + 1)),
        texts(&rows, |&(history, _)| Some(&history.metric)),
        floats(&rows, |(history, at)| Some(history.training[*at])),
        floats(&rows, |(history, at)| history.validation.get(*at).copied()),
        Arc::new(is_best.collect::<BooleanArray>()),
    ]
}

struct Node<'a> {
    tree: usize,
    number: usize,
    depth: usize,
    branch: Option<&'a Branch>,
    rows: Option<f64>,
    value: f64,
}

/// A tree's branches are numbered first, from its root, and then its leaves.
fn number(tree: &Tree, node: Child) -> usize {
    node.index() + if node.is_leaf() { tree.branches.len() } else { 0 }
}

fn missing_side(branch: &Branch) -> &'static str {
    match (branch.missing_left, branch.view == View::ZeroAsMissing) {
        (true, false) => "left",
        (false, false) => "right",
        (true, true) => "left, with zero",
        (false, true) => "right, with zero",
    }
}

fn nodes(model: &Ensemble) -> Result<Vec<ArrayRef>> {
    let mut rows = Vec::new();
    for (index, tree) in model.trees.iter().enumerate() {
        let (covers, mut depths) = (tree.covers(), vec![0; tree.branches.len() + tree.leaves.len()]);
        let all = (0..tree.branches.len()).map(Child::branch).chain((0..tree.leaves.len()).map(Child::leaf));
        for (at, cover) in all.map(|node| covers.of(node)).enumerate() {
            let (branch, depth) = (tree.branches.get(at), depths[at]);
            branch.iter().flat_map(|it| it.children).for_each(|child| depths[number(tree, child)] = depth + 1);
            let count = covers.counts_rows.then_some(cover.rows);
            rows.push(Node { tree: index, number: at, depth, branch, rows: count, value: cover.mean });
        }
    }
    let features = features(model);
    let class = |node: &Node| class_of(model, model.trees[node.tree].output as usize);
    let feature = |node: &Node| Some(&features[node.branch?.feature as usize]);
    let child = |node: &Node, side: usize| Some(number(&model.trees[node.tree], node.branch?.children[side]));
    let bytes = |node: &Node| class(node).map_or(0, str::len) + feature(node).map_or(0, |it| it.name.len());
    check_text_size(rows.iter().map(bytes).sum(), "Train it with shorter feature and class names")?;
    Ok(vec![
        integers(&rows, |it| Some(it.tree)),
        texts(&rows, class),
        integers(&rows, |it| Some(it.number)),
        integers(&rows, |it| Some(it.depth)),
        texts(&rows, |it| Some(&feature(it)?.name)),
        texts(&rows, |it| feature(it)?.threshold(it.branch?)),
        texts(&rows, |it| it.branch.map(missing_side)),
        integers(&rows, |it| child(it, 0)),
        integers(&rows, |it| child(it, 1)),
        floats(&rows, |it| Some(it.branch?.gain)),
        integers(&rows, |it| Some(it.rows? as usize)),
        floats(&rows, |it| Some(it.value)),
    ])
}

/// For each pair of a tree's and a node's number, the categories that go left. NULL unless the node tests categories.
pub(crate) fn left_categories(model: &Ensemble, nodes: impl Iterator<Item = (usize, usize)>) -> Result<ListArray> {
    let (features, mut lists, mut bytes) = (features(model), ListBuilder::new(StringBuilder::new()), 0);
    for (tree, node) in nodes {
        let branch = model.trees.get(tree).and_then(|tree| tree.branches.get(node));
        let Some(branch) = branch.filter(|branch| model.cuts[branch.feature as usize].is_categorical()) else {
            lists.append_null();
            continue;
        };
        for category in model.left_categories(branch) {
            let category = features[branch.feature as usize].spell_category(category);
            bytes += category.len().max(1);
            check_text_size(bytes, "Select fewer trees, or leave out the column 'categories'")?;
            lists.values().append_value(category);
        }
        lists.append(true);
    }
    Ok(lists.finish())
}

#[cfg(test)]
mod tests {
    use arrow::array::Array;
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::explain::examples;
    use crate::model::History;

    #[test]
    fn history_has_a_row_for_each_round() {
        let mut model = examples::model(&mut fastrand::Rng::with_seed(1), 1, 1);
        let shown = |model: &Ensemble| {
            let rows = Table::History.rows(model).unwrap();
            (0..rows.len()).map(|row| array_value_to_string(&rows, row).unwrap()).collect::<Vec<_>>()
        };
        assert!(shown(&model).is_empty());
        let (training, validation) = (vec![0.5, 0.75], vec![f64::NAN, 0.625]);
        model.history = Some(History { metric: "auc".into(), training, validation, best_round: Some(2) });
        let wanted = [
            "{round: 1, metric: auc, training: 0.5, validation: , is_best: false}",
            "{round: 2, metric: auc, training: 0.75, validation: 0.625, is_best: true}",
        ];
        assert_eq!(shown(&model), wanted);
    }

    #[test]
    fn a_ranked_split_lists_its_categories_and_has_no_threshold() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut model = examples::model(&mut random, 1, 1);
        model.trees.push(examples::bushy_tree(&mut random, &model, 0, 1));
        model.rankings[1].places = vec![3, 1, 0, 4, 2, 5];
        let branch = &mut model.trees[0].branches[0];
        (branch.ranking, branch.bin, branch.missing_left) = (Some(1), 2, true);
        let lists = left_categories(&model, [(0, 0), (0, 1)].into_iter()).unwrap();
        assert_eq!([0, 1].map(|row| array_value_to_string(&lists, row).unwrap()), ["[1, 2, 4]", ""]);
        assert!(Table::Trees.rows(&model).unwrap().column_by_name("threshold").unwrap().is_null(0));
    }
}
