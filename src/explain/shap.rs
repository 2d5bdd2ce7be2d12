//! Shapley values as an Arrow list for each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, ListArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::class_of;
use super::feature::features;
use crate::device::cpu::Cpu;
use crate::error::{Result, input_err};
use crate::model::{Ensemble, Tree};
use crate::predict::{Arguments, Scorer};

/// Enough rows to repay setting up each tree, and few enough that their sums stay in cache.
const SLICE_ROWS: usize = 2_048;

fn entry_fields() -> Fields {
    let text = |name| Field::new(name, DataType::Utf8, true);
    vec![text("class"), text("feature"), Field::new("contribution", DataType::Float64, true)].into()
}

fn entry_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(entry_fields()), true))
}

pub(crate) fn shap_type() -> DataType {
    DataType::List(entry_field())
}

/// For each output, every feature in the model's order and then the base value.
pub(crate) fn shap(scorer: &Scorer, cpu: Cpu, arguments: &Arguments) -> Result<ListArray> {
    let (model, rows) = (&scorer.ensemble, arguments.rows);
    check_explainable(model)?;
    let features = features(model);
    let names = || features.iter().map(|feature| Some(feature.name.as_str())).chain([None]);
    let entries = (0..model.intercepts.len()).flat_map(|it| names().map(move |name| (class_of(model, it), name)));
    let (classes, names): (Vec<_>, Vec<_>) = entries.unzip();

    // Arrow's strings and lists have 32-bit offsets.
    let size = |texts: &[Option<&str>]| texts.iter().map(|text| text.map_or(0, str::len).max(1)).sum::<usize>();
    let most_rows = i32::MAX as usize / size(&classes).max(size(&names));
    if rows > most_rows {
        return input_err!(
            "gbdt_shap can hold {most_rows} rows of this model's contributions in one batch, but was given {rows}. \
             Lower datafusion.execution.batch_size"
        );
    }

    let mut contributions = Vec::with_capacity(rows * names.len());
    scorer.read(arguments, SLICE_ROWS, |inputs, rows| {
        contributions.extend(cpu.contributions(&scorer.runnable.forest, &model.trees, features.len(), inputs, rows));
        Ok(())
    })?;
    let columns = vec![repeat(&classes, rows)?, repeat(&names, rows)?, Arc::new(Float64Array::from(contributions))];
    let entries = Arc::new(StructArray::try_new(entry_fields(), columns, None)?);
    Ok(ListArray::try_new(entry_field(), OffsetBuffer::from_repeated_length(names.len(), rows), entries, None)?)
}

fn check_explainable(model: &Ensemble) -> Result<()> {
    if model.has_linear_leaves() {
        return input_err!(
            "gbdt_shap needs constant leaves, and this model has linear ones. Use gbdt_partial_dependence or \
             gbdt_importance"
        );
    }
    let is_blind = |tree: &Tree| tree.leaves.iter().all(|leaf| leaf.rows == 0 && leaf.hessian == 0.0);
    let mut split_trees = model.trees.iter().filter(|tree| !tree.branches.is_empty()).peekable();
    if let Some(origin) = &model.origin
        && split_trees.peek().is_some()
        && split_trees.all(is_blind)
    {
        return input_err!(
            "gbdt_shap needs to know how the training rows divided at each split, and this file from {} does not say. \
             Use gbdt_partial_dependence",
            origin.library
        );
    }
    Ok(())
}

fn repeat(texts: &[Option<&str>], times: usize) -> Result<ArrayRef> {
    let all = || texts.iter().cycle().take(texts.len() * times);
    let offsets = OffsetBuffer::from_lengths(all().map(|text| text.map_or(0, str::len)));
    let bytes = texts.iter().flatten().copied().collect::<String>().repeat(times).into_bytes();
    let nulls = texts.contains(&None).then(|| all().map(Option::is_some).collect());
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?))
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Float64Type;

    use super::*;
    use crate::device::cpu::Isa;
    use crate::explain::examples::{self, Row};
    use crate::model::Child;
    use crate::objective::Link;

    fn contributions(scorer: &Scorer, isa: Isa, rows: &[Row]) -> Vec<f64> {
        let lists = shap(scorer, Cpu { isa }, &examples::arguments(&scorer.ensemble, rows)).unwrap();
        lists.values().as_struct().column(2).as_primitive::<Float64Type>().values().to_vec()
    }

    fn rows_under(tree: &Tree, at: Child) -> f64 {
        match at.is_leaf() {
            true => tree.leaves[at.index()].rows as f64,
            false => tree.branches[at.index()].children.iter().map(|&child| rows_under(tree, child)).sum(),
        }
    }

    /// A tree's expected value when only the features in the bit set `known` are known.
    fn expected(model: &Ensemble, tree: &Tree, at: Child, row: &Row, known: usize) -> f64 {
        if at.is_leaf() {
            return tree.leaves[at.index()].value;
        }
        let branch = &tree.branches[at.index()];
        let [left, right] = branch.children.map(|child| expected(model, tree, child, row, known));
        let left_share = match rows_under(tree, at) {
            _ if known >> branch.feature & 1 == 1 => f64::from(examples::goes_left(model, branch, row)),
            0.0 => 0.5,
            rows => rows_under(tree, branch.children[0]) / rows,
        };
        left_share * left + (1.0 - left_share) * right
    }

    /// Shapley's definition, over all sets of features.
    fn brute_force(model: &Ensemble, row: &Row, output: usize) -> Vec<f64> {
        let features = model.cuts.len();
        let trees = || model.trees.iter().filter(|tree| tree.output as usize == output);
        let worth = |known| trees().map(|it| expected(model, it, Child::root(it.branches.len()), row, known)).sum();
        let worths: Vec<f64> = (0..1 << features).map(worth).collect();
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        let value = |feature: usize| {
            let gain = |known: usize| {
                let size = known.count_ones() as usize;
                let weight = factorial(size) * factorial(features - 1 - size) / factorial(features);
                weight * (worths[known | 1 << feature] - worths[known])
            };
            (0..1 << features).filter(|known| known >> feature & 1 == 0).map(gain).sum()
        };
        (0..features).map(value).chain([model.intercepts[output] + worths[0]]).collect()
    }

    fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64) {
        assert_eq!(found.len(), wanted.len());
        for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
            assert!((found - wanted).abs() <= tolerance, "entry {index} is {found}, not {wanted}");
        }
    }

    #[test]
    fn contributions_are_shapley_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for (features, splits) in [(1, 4), (2, 9), (3, 1), (4, 20), (6, 14), (7, 30)] {
            let mut model = examples::model(&mut random, features, 2);
            for (output, splits) in [(0, splits), (1, splits), (0, 0), (1, splits / 2)] {
                model.trees.push(examples::bushy_tree(&mut random, &model, output, splits));
            }
            let rows = examples::rows(&mut random, features, 18);
            let of_row = |row| [0, 1].map(|output| brute_force(&model, row, output)).concat();
            let wanted: Vec<_> = rows.iter().flat_map(of_row).collect();
            assert_close(&contributions(&examples::scorer(&model), Isa::best(), &rows), &wanted, 1e-13);
        }
    }

    #[test]
    fn deep_trees_add_up_to_their_margins() {
        let mut random = fastrand::Rng::with_seed(2);
        for (features, depth) in [(3, 10_000), (120, 300)] {
            let mut model = examples::model(&mut random, features, 1);
            let mut rows = examples::rows(&mut random, features, 4);
            // This row goes all the way down.
            rows[0].fill(None);
            model.trees.push(examples::chain(&mut random, &model, depth));
            let scorer = examples::scorer(&model);
            let arguments = examples::arguments(&model, &rows);
            let margins = scorer.score(&Cpu { isa: Isa::best() }, &arguments, Link::Identity).unwrap();
            let found = contributions(&scorer, Isa::best(), &rows);
            assert_close(&found.chunks(features + 1).map(|it| it.iter().sum()).collect::<Vec<_>>(), &margins, 1e-11);
        }
    }

    #[test]
    fn batch_size_and_instruction_set_change_no_bit() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut model = examples::model(&mut random, 6, 1);
        model.trees.push(examples::bushy_tree(&mut random, &model, 0, 12));
        let (scorer, rows) = (examples::scorer(&model), examples::rows(&mut random, 6, SLICE_ROWS + 21));
        let bits = |isa, batch_rows| -> Vec<_> {
            rows.chunks(batch_rows).flat_map(|rows| contributions(&scorer, isa, rows)).map(f64::to_bits).collect()
        };
        let whole = bits(Isa::best(), rows.len());
        for isa in Isa::available() {
            assert!(bits(isa, 7) == whole, "{isa:?}");
        }
    }
}
