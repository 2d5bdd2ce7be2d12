//! A holder's decisions as values that a query can store and join, and scoring from several such.
//!
//! A value has a version byte, the first 16 bytes of the model's id, a bit for each of the model's columns that is on
//! if the holder had it, and one row of `Decisions` in little-endian words.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, LargeBinaryBuilder};
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use arrow::util::bit_util::{get_bit, set_bit};

use super::{Arguments, Output, Scorer};
use crate::data::{decode, plain_type};
use crate::device::{Decisions, Holder};
use crate::error::{Result, input_err, list_names};
use crate::objective::Link;

const VERSION: u8 = 1;
const MAX_BATCH_BYTES: usize = 2 << 30;

pub(crate) fn decisions_type() -> DataType {
    DataType::LargeBinary
}

/// What the values for one model have in common.
struct Format<'a> {
    scorer: &'a Scorer,
    prefix: Vec<u8>,
    column_bytes: usize,
    words: usize,
    /// For each node, the column that it tests.
    tested: Vec<usize>,
}

impl<'a> Format<'a> {
    fn new(scorer: &'a Scorer) -> Result<Self> {
        let (forest, columns) = (&scorer.runnable.forest, &scorer.ensemble.columns);
        if !forest.linear.is_empty() {
            return input_err!(
                "this model has linear leaves, which need the values themselves and not only decisions. Join the \
                 columns, and use predict_gbdt"
            );
        }
        let of_feature = columns.iter().enumerate().flat_map(|(at, it)| std::iter::repeat_n(at, it.feature_count()));
        let of_feature: Vec<_> = of_feature.collect();
        Ok(Self {
            scorer,
            prefix: [&[VERSION], &scorer.runnable.id.as_bytes()[..16]].concat(),
            column_bytes: columns.len().div_ceil(8),
            words: 2 * Decisions::width_for(forest),
            tested: forest.nodes.iter().map(|node| of_feature[forest.inputs[node.input()].feature]).collect(),
        })
    }

    fn bytes(&self) -> usize {
        self.prefix.len() + self.column_bytes + self.words * size_of::<u32>()
    }

    /// The bits of the columns that the holder had. Its decisions go to `words`.
    fn read<'v>(&self, value: &'v [u8], words: &mut [u32]) -> Result<&'v [u8]> {
        let Some(rest) = value.strip_prefix(&self.prefix[..]).filter(|_| value.len() == self.bytes()) else {
            return input_err!(
                "these bits are from another model, or damaged. Make them with gbdt_decisions and this model"
            );
        };
        let (columns, bits) = rest.split_at(self.column_bytes);
        words.iter_mut().zip(bits.as_chunks().0).for_each(|(word, bytes)| *word = u32::from_le_bytes(*bytes));
        Ok(columns)
    }

    /// Merges one row's values. Holders may share a column, such as their key, if they agree on it.
    fn merge<'v>(&self, values: impl Iterator<Item = &'v [u8]>, merged: &mut [u32]) -> Result<()> {
        let specs = &self.scorer.ensemble.columns;
        let (mut supplied, mut words) = (vec![0; self.column_bytes], vec![0; self.words]);
        for value in values {
            let columns = self.read(value, &mut words)?;
            if supplied.iter().zip(columns).any(|(earlier, own)| earlier & own != 0) {
                let differs = |word: usize, bit: usize| (merged[word] ^ words[word]) >> bit & 1 != 0;
                let clash = self.tested.iter().enumerate().find(|&(node, &column)| {
                    (get_bit(&supplied, column) && get_bit(columns, column))
                        && (differs(node / 32, node % 32) || differs(self.words / 2 + node / 32, node % 32))
                });
                if let Some((_, &column)) = clash {
                    let name = &specs[column].name;
                    return input_err!("two holders supplied feature '{name}', and disagree. Leave it out of one");
                }
            }
            supplied.iter_mut().zip(columns).for_each(|(earlier, own)| *earlier |= own);
            Decisions::merge_row(merged, &words);
        }
        let mut absent = specs.iter().enumerate().filter(|(column, _)| !get_bit(&supplied, *column)).peekable();
        if absent.peek().is_some() {
            let absent = list_names(absent.map(|(_, spec)| &spec.name));
            return input_err!("nobody supplied feature {absent}. Pass it to one of the calls of gbdt_decisions");
        }
        Ok(())
    }
}

/// `arguments` are some of the model's columns.
pub(crate) fn decisions(scorer: &Scorer, holder: &dyn Holder, arguments: &Arguments) -> Result<ArrayRef> {
    let (format, model, forest) = (Format::new(scorer)?, &scorer.ensemble, &scorer.runnable.forest);
    if arguments.rows * format.bytes() > MAX_BATCH_BYTES {
        return input_err!(
            "this model's decisions take {} bytes a row. Set datafusion.execution.batch_size to {} or less",
            format.bytes(),
            MAX_BATCH_BYTES / format.bytes()
        );
    }
    let (arguments, is_supplied) = arguments.completed(&model.columns, model.naming())?;
    let mut header = [&format.prefix[..], &vec![0; format.column_bytes]].concat();
    let mut is_held = Vec::new();
    for (column, (spec, is_supplied)) in model.columns.iter().zip(is_supplied).enumerate() {
        is_held.extend(std::iter::repeat_n(is_supplied, spec.feature_count()));
        if is_supplied {
            set_bit(&mut header[format.prefix.len()..], column);
        }
    }
    let mut values = LargeBinaryBuilder::with_capacity(arguments.rows, arguments.rows * format.bytes());
    let mut value = header.clone();
    scorer.read(&arguments, Decisions::block_rows(forest), |inputs, rows| {
        let inputs = inputs.iter().enumerate().map(|(input, &(column, binner))| (input, column, binner));
        let own: Vec<_> = inputs.filter(|it| is_held[forest.inputs[it.0].feature]).collect();
        for row in holder.decide(&scorer.runnable, &own, rows)?.rows() {
            value.truncate(header.len());
            value.extend(row.iter().flat_map(|word| word.to_le_bytes()));
            values.append_value(&value);
        }
        Ok(())
    })?;
    Ok(Arc::new(values.finish()))
}

/// `arguments` are the holders' decisions. A row for which any is NULL gives NULL.
pub(crate) fn merged(scorer: &Scorer, holder: &dyn Holder, output: Output, arguments: &Arguments) -> Result<ArrayRef> {
    let (format, forest, rows) = (Format::new(scorer)?, &scorer.runnable.forest, arguments.rows);
    let holders: Vec<_> =
        (0..arguments.arrays.len()).map(|it| as_values(&arguments.array(it))).collect::<Result<_>>()?;
    let is_null = |row: usize| holders.iter().any(|values| values.is_null(row));
    let predictions = output.shape(scorer, rows, |is_linked| {
        let walk = |link| {
            let mut scores = Vec::new();
            for start in (0..rows).step_by(Decisions::block_rows(forest)) {
                let mut decided = Decisions::none(forest, Decisions::block_rows(forest).min(rows - start));
                for (merged, row) in decided.rows_mut().zip(start..).filter(|(_, row)| !is_null(*row)) {
                    format.merge(holders.iter().map(|values| values.value(row)), merged)?;
                }
                scores.extend(holder.predict_decided(&scorer.runnable, &decided, link)?);
            }
            Ok(scores)
        };
        if is_linked { scorer.linked(walk) } else { walk(Link::Identity) }
    })?;
    Ok(nullif(&predictions, &BooleanArray::from(Vec::from_iter((0..rows).map(is_null))))?)
}

fn as_values(array: &ArrayRef) -> Result<LargeBinaryArray> {
    let given = plain_type(array.data_type());
    if !given.is_binary() && !given.is_null() {
        return input_err!("the arguments after the model must be results of gbdt_decisions, but one has type {given}");
    }
    Ok(cast(&decode(array)?, &decisions_type())?.as_binary().clone())
}
