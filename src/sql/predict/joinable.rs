//! Which batches can be handed to Arrow's `concat`, which panics if some narrow keys or run ends overflow.

use arrow::datatypes::{DataType, Schema};

/// Whether concatenating such batches gives a batch or an error.
pub(super) fn is_joinable(schema: &Schema) -> bool {
    schema.fields().iter().all(|field| is_merged(field.data_type()) || !may_overflow(field.data_type()))
}

/// Arrow merges these dictionaries, and reports too many entries.
fn is_merged(data_type: &DataType) -> bool {
    use DataType::*;
    let Dictionary(_, values) = data_type else { return false };
    values.is_primitive() || matches!(**values, Utf8 | LargeUtf8 | Binary | LargeBinary)
}

fn may_overflow(data_type: &DataType) -> bool {
    use DataType::*;
    let is_narrow = |index: &DataType| index.primitive_width() < Some(4);
    match data_type {
        Dictionary(keys, values) => is_narrow(keys) || may_overflow(values),
        RunEndEncoded(ends, values) => is_narrow(ends.data_type()) || may_overflow(values.data_type()),
        List(it) | LargeList(it) | ListView(it) | LargeListView(it) | FixedSizeList(it, _) | Map(it, _) => {
            may_overflow(it.data_type())
        }
        Struct(fields) => fields.iter().any(|field| may_overflow(field.data_type())),
        Union(fields, _) => fields.iter().any(|(_, field)| may_overflow(field.data_type())),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn narrow_indices_are_joined_only_where_arrow_checks_them() {
        use DataType::*;
        let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
        let field = |data_type| Field::new("it", data_type, true);
        let runs = |ends| RunEndEncoded(field(ends).into(), field(Utf8).into());
        let list = |element| DataType::new_fixed_size_list(element, 2, true);
        for (data_type, expected) in [
            (crate::predict::model_type(), true),
            (dictionary(Int8, Utf8), true),
            (dictionary(UInt16, Float64), true),
            (dictionary(UInt16, Utf8View), false),
            (list(dictionary(Int32, Utf8View)), true),
            (list(dictionary(Int8, Utf8)), false),
            (Struct(vec![field(Int8), field(runs(Int16))].into()), false),
            (runs(Int32), true),
        ] {
            assert_eq!(is_joinable(&Schema::new(vec![field(data_type.clone())])), expected, "{data_type}");
        }
    }
}
