//! What the bins of an ordered feature stand for, once its values are gone.

use arrow::buffer::NullBuffer;

use super::cuts::float_of_key;
use super::{Binner, Column, Survey, Values};

#[derive(Debug)]
pub(crate) struct Legend {
    pub survey: Survey,
    pub binner: Binner,
    /// A value from each bin.
    examples: Column,
}

impl Legend {
    /// The feature's values have the form of `like`, which is not coded.
    pub fn new(survey: Survey, binner: Binner, like: &Values) -> Self {
        // An edge is the last key of its bin. Edges lie between two values, so the key after the last edge is one too.
        let edges = &binner.edges().keys;
        let keys = [0].into_iter().chain(edges.iter().copied()).chain([edges.last().map_or(0, |last| last + 1)]);
        let values = match like {
            Values::F32(_) => Values::F32(keys.map(|key| float_of_key(key, like) as f32).collect()),
            Values::F64(_) => Values::F64(keys.map(|key| float_of_key(key, like)).collect()),
            Values::I32(_) => Values::I32(keys.map(|key| key as i32).collect()),
            Values::I64(_) | Values::Coded(..) => Values::I64(keys.collect()),
        };
        let nulls = NullBuffer::from_iter((0..survey.cuts.bins()).map(|bin| bin > 0));
        Self { examples: Column { values, nulls: Some(nulls) }, survey, binner }
    }

    /// A column that falls in these bins.
    pub(super) fn values(&self, bins: &[u8]) -> Column {
        self.examples.take(&bins.iter().map(|&bin| bin.into()).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float32Array, Float64Array, Int32Array, Int64Array, NullArray};

    use super::*;
    use crate::data::{Reading, ValueType};
    use crate::team::Team;

    #[test]
    fn each_example_falls_in_its_own_bin() {
        let doubles = [f64::NEG_INFINITY, f64::MIN, -1.0, -5e-324, 0.0, 5e-324, 1.0, f64::MAX, f64::INFINITY];
        let singles = [f32::NEG_INFINITY, f32::MIN, -1e-45, 0.0, 1.0, 1.0_f32.next_up(), f32::MAX, f32::INFINITY];
        let arrays: [ArrayRef; 6] = [
            Arc::new(Float64Array::from_iter_values(doubles)),
            Arc::new(Float32Array::from_iter_values(singles)),
            Arc::new(Int32Array::from(vec![i32::MIN, i32::MIN + 1, -1, 0, i32::MAX - 1, i32::MAX])),
            Arc::new(Int64Array::from(vec![i64::MIN, i64::MIN + 1, -1, 0, i64::MAX - 1, i64::MAX])),
            Arc::new(Int64Array::from(vec![7])),
            Arc::new(NullArray::new(1)),
        ];
        for array in arrays {
            let (column, of) = (Column::new(&array, Reading::Ordered).unwrap(), array.data_type());
            let sample = [Vec::from_iter(0..array.len() as u32)];
            let survey =
                Survey::ordered([Ok(column.clone())].into_iter(), &sample, 255, (&Team::default(), 0)).unwrap();
            let (binner, _) = Binner::new(&survey.cuts, &ValueType::of(of).unwrap(), of);
            let legend = Legend::new(survey, binner, &column.values);
            let bins = Vec::from_iter(0..=array.len() as u8);
            let (examples, edges) = (legend.values(&bins), legend.binner.edges());
            let bin = |key| edges.first_bin as u8 + edges.keys.partition_point(|&edge| edge < key) as u8;
            assert_eq!(Vec::from_iter((0..bins.len()).map(|row| examples.key(row).map_or(0, bin))), bins, "{of}");
        }
    }
}
