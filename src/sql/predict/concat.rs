//! Arrow's `concat`, with an error in place of its panic when 8- or 16-bit keys or run ends overflow.

use arrow::array::{Array, ArrayData, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

/// There is at least one piece, and all have the same type.
pub(super) fn concat(pieces: &[&dyn Array]) -> Result<ArrayRef> {
    let data_type = pieces[0].data_type();
    if pieces.len() > 1 {
        let data: Vec<_> = pieces.iter().map(|piece| piece.to_data()).collect();
        if overflows(&Vec::from_iter(&data), is_merged(data_type)) {
            return exec_err!("batches of {data_type} have too many entries between them to be joined");
        }
    }
    Ok(arrow::compute::concat(pieces)?)
}

/// Where such dictionaries differ and are not nested, Arrow drops repeated entries, and reports it if too many remain.
fn is_merged(data_type: &DataType) -> bool {
    use DataType::*;
    let Dictionary(_, values) = data_type else { return false };
    values.is_primitive() || matches!(**values, Utf8 | LargeUtf8 | Binary | LargeBinary)
}

fn overflows<'a>(pieces: &[&'a ArrayData], is_merged: bool) -> bool {
    let total = |pieces: &[&ArrayData]| pieces.iter().map(|piece| piece.len()).sum::<usize>();
    let children = |index: usize| Vec::from_iter(pieces.iter().map(|piece| -> &'a _ { &piece.child_data()[index] }));
    let is_too_long = match pieces[0].data_type() {
        DataType::Dictionary(keys, _) => {
            let entries = children(0);
            if entries.iter().all(|own| own.ptr_eq(entries[0])) {
                return entries[0].len().saturating_sub(1) > greatest(keys);
            }
            !is_merged && total(&entries) > greatest(keys)
        }
        DataType::RunEndEncoded(ends, _) => total(pieces) > greatest(ends.data_type()),
        _ => false,
    };
    is_too_long || (0..pieces[0].child_data().len()).any(|index| overflows(&children(index), false))
}

fn greatest(index_type: &DataType) -> usize {
    let bits = 8 * index_type.primitive_width().unwrap_or(0) - usize::from(index_type.is_signed_integer());
    usize::MAX >> (usize::BITS as usize).saturating_sub(bits)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, FixedSizeListArray, Int8Array, Int32Array, StructArray};
    use arrow::compute::cast;
    use arrow::datatypes::Field;

    use super::*;

    fn field(data_type: &DataType) -> Arc<Field> {
        Arc::new(Field::new("it", data_type.clone(), true))
    }

    fn texts(numbers: std::ops::Range<i32>, to: &DataType) -> ArrayRef {
        cast(&cast(&Int32Array::from_iter_values(numbers), &DataType::Utf8).unwrap(), to).unwrap()
    }

    #[test]
    fn narrow_indices_are_joined_only_while_they_fit() {
        use DataType::*;
        let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
        let runs = |ends| RunEndEncoded(Arc::new(Field::new("run_ends", ends, false)), field(&Utf8));
        let nestings: [fn(ArrayRef) -> ArrayRef; 3] = [
            |plain| plain,
            |inner| Arc::new(FixedSizeListArray::new(field(inner.data_type()), 1, inner, None)),
            |inner| Arc::new(StructArray::from(vec![(field(inner.data_type()), inner)])),
        ];
        for (data_type, rows, fits) in [
            (dictionary(Int8, Utf8), 63, true),
            (dictionary(Int8, Utf8), 65, false),
            (dictionary(Int8, Utf8View), 63, true),
            (dictionary(Int8, Utf8View), 65, false),
            (dictionary(UInt8, Utf8View), 127, true),
            (dictionary(UInt8, Utf8View), 129, false),
            (dictionary(Int64, Utf8View), 200, true),
            (runs(Int16), 16_383, true),
            (runs(Int16), 16_384, false),
            (runs(Int32), 16_384, true),
        ] {
            for nest in nestings {
                let [first, second] = [0..rows, rows..2 * rows].map(|numbers| nest(texts(numbers, &data_type)));
                let expected = fits.then(|| nest(texts(0..2 * rows, &data_type)));
                assert!(concat(&[&first, &second]).ok() == expected, "{rows} rows of {}", first.data_type());
            }
        }
    }

    #[test]
    fn a_shared_dictionary_must_be_within_the_reach_of_its_keys() {
        for values in [DataType::Utf8, DataType::Utf8View] {
            for (entries, fits) in [(128, true), (129, false)] {
                let piece = DictionaryArray::new(Int8Array::from(vec![0, 5]), texts(0..entries, &values));
                assert_eq!(concat(&[&piece, &piece]).is_ok(), fits, "{entries} entries of {values}");
            }
        }
    }

    #[test]
    fn a_shared_dictionary_counts_once() {
        let whole = texts(0..120, &DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8View)));
        assert_eq!(&concat(&[&whole.slice(0, 50), &whole.slice(50, 70)]).unwrap(), &whole);
    }
}
