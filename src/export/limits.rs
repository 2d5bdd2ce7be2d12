//! Thresholds for programs that read every value as a float. A time is read as a count of its type's unit.

use arrow::datatypes::i256;

use super::Format;
use crate::data::{Cuts, Domain, NEARLY_ZERO, ValueType};
use crate::error::{Result, input_err, list_names};
use crate::explain::{Feature, features};
use crate::model::Ensemble;

/// The greatest float that goes left at a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Limit {
    value: f64,
    /// False if values from both sides of the threshold are read as one float.
    is_exact: bool,
}

/// A limit for each threshold of each feature. Fails if one is inexact, unless `nearest` allows that.
pub(super) fn limits(model: &Ensemble, format: Format, nearest: bool) -> Result<Vec<Vec<f64>>> {
    let features = features(model);
    let limits: Vec<_> = features.iter().map(|feature| of_feature(feature, format)).collect();
    let inexact = features.iter().zip(&limits).filter(|(_, limits)| limits.iter().any(|limit| !limit.is_exact));
    let names: Vec<_> = inexact.map(|(feature, _)| &feature.name).collect();
    if !names.is_empty() && !nearest {
        let is_tiny = || limits.iter().flatten().any(|limit| is_zero_to_lightgbm(limit.value));
        let (reading, way_out) = match format {
            Format::XgBoost => ("values as 32-bit floats", "train on CAST(... AS REAL), or choose another format"),
            Format::LightGbm if is_tiny() => ("any magnitude up to 1e-35 as zero", "or choose 'sql'"),
            _ => ("values as 64-bit floats", "or choose 'sql'"),
        };
        return input_err!(
            "{format} reads {reading}, so it cannot hold the splits on feature {} exactly. Pass {{nearest: true}} for \
             the nearest splits that it can hold, {way_out}",
            list_names(names)
        );
    }
    Ok(limits.iter().map(|limits| limits.iter().map(|limit| limit.value).collect()).collect())
}

fn of_feature(feature: &Feature, format: Format) -> Vec<Limit> {
    let for_format = |[low, between, high]: [f64; 3]| match format {
        Format::XgBoost => single(low, between, high),
        Format::LightGbm if is_zero_to_lightgbm(between) => Limit { value: between, is_exact: false },
        _ => double(low, between, high),
    };
    neighbours(feature).into_iter().map(for_format).collect()
}

fn is_zero_to_lightgbm(value: f64) -> bool {
    value != 0.0 && value.abs() < NEARLY_ZERO
}

/// For each threshold, as doubles: the last value that goes left, the threshold, and the first value that goes right.
fn neighbours(feature: &Feature) -> Vec<[f64; 3]> {
    let mut counted = feature.value_type.clone();
    if let Some(unit) = counted.unit.as_mut().filter(|_| counted.domain != Domain::Number) {
        unit.exponent = 0;
    }
    let mut floats = feature.cuts.clone();
    floats.restate(&counted, &ValueType { unit: None, ..counted.clone() });
    let Cuts::Float(floats) = floats else { return Vec::new() };
    if let Cuts::Exact(thresholds) = feature.cuts {
        let exponent = counted.unit.map_or(0, |unit| unit.exponent);
        let read = |stored: i256| format!("{stored}e{exponent}").parse().expect("digits and an exponent always parse");
        let around =
            |(&low, between): (&i256, f64)| [read(low), between, read(low.checked_add(i256::ONE).unwrap_or(low))];
        return thresholds.iter().zip(floats).map(around).collect();
    }
    let around = |threshold: f64| {
        let low = feature.at_most(threshold);
        [low, threshold, if feature.is_single() { (low as f32).next_up().into() } else { low.next_up() }]
    };
    floats.into_iter().map(around).collect()
}

fn double(low: f64, between: f64, high: f64) -> Limit {
    match low < high {
        true => Limit { value: between.clamp(low, high.next_down()), is_exact: true },
        false => Limit { value: between, is_exact: between == f64::INFINITY },
    }
}

fn single(low: f64, between: f64, high: f64) -> Limit {
    // The doubles that round to one float must go one way. They follow the one with the fewest digits, which is the
    // likeliest to occur: 0.1 stays on its side of any threshold, though its float is 0.100000001.
    let rounded = between as f32;
    let goes_left = rounded.to_string().parse().is_ok_and(|shortest: f64| shortest <= between);
    let nearest = if goes_left { rounded } else { rounded.next_down() };
    let (low, high) = (low as f32, high as f32);
    match low < high {
        true => Limit { value: nearest.clamp(low, high.next_down()).into(), is_exact: true },
        false => Limit { value: nearest.into(), is_exact: between == f64::INFINITY },
    }
}

/// Fails if a margin could be too large for a program that keeps it in a 32-bit float.
pub(super) fn check_margins_fit_single(model: &Ensemble, scale: f64, format: Format) -> Result<()> {
    let mut bounds: Vec<_> = model.intercepts.iter().map(|intercept| intercept.abs()).collect();
    for tree in &model.trees {
        bounds[tree.output as usize] += tree.leaves.iter().map(|leaf| leaf.value.abs()).fold(0.0, f64::max);
    }
    if bounds.iter().any(|bound| bound * scale.abs() > f32::MAX.into()) {
        return input_err!(
            "{format} gives 32-bit floats, which this model's margins could overflow. Train on a smaller label, or \
             choose 'lightgbm' or 'sql'"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, TimeUnit};

    use super::*;

    fn limit(data_type: DataType, cuts: Cuts, format: Format) -> Limit {
        let value_type = ValueType::of(&data_type).unwrap();
        of_feature(&Feature { name: "x".into(), value_type: &value_type, cuts: &cuts }, format)[0]
    }

    #[test]
    fn an_integer_split_is_exact_just_where_its_neighbours_differ_as_floats() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let threshold = random.i64(..) >> random.u32(1..64);
            for format in [Format::LightGbm, Format::XgBoost] {
                let read =
                    |value: i64| if format == Format::XgBoost { (value as f64 as f32).into() } else { value as f64 };
                let found = limit(DataType::Int64, Cuts::Exact(vec![threshold.into()]), format);
                assert_eq!(found.is_exact, read(threshold) < read(threshold + 1), "{threshold}");
                let separates = read(threshold) <= found.value && found.value < read(threshold + 1);
                assert_eq!(separates, found.is_exact, "{threshold}");
            }
        }
    }

    #[test]
    fn the_nearest_split_keeps_six_digits_on_their_side() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5_000 {
            let value: f64 = format!("{}e{}", random.i32(-999_999..=999_999), random.i32(-20..20)).parse().unwrap();
            for threshold in [value.next_down(), value, value.next_up()] {
                let found = limit(DataType::Float64, Cuts::Float(vec![threshold]), Format::XgBoost);
                assert_eq!(found.is_exact, (threshold as f32) < (threshold.next_up() as f32), "{threshold}");
                assert_eq!(f64::from(value as f32) <= found.value, value <= threshold, "{value} {threshold}");
            }
        }
    }

    #[test]
    fn a_single_float_needs_no_rounding() {
        let found = limit(DataType::Float32, Cuts::Float(vec![0.1]), Format::XgBoost);
        assert_eq!(found, Limit { value: 0.1_f32.next_down().into(), is_exact: true });
    }

    #[test]
    fn a_time_counts_its_unit_and_a_decimal_is_its_value() {
        let at_1234 = |data_type| limit(data_type, Cuts::Exact(vec![1234.into()]), Format::LightGbm).value;
        assert_eq!(at_1234(DataType::Date32), 1234.5);
        assert_eq!(at_1234(DataType::Timestamp(TimeUnit::Millisecond, None)), 1234.5);
        assert_eq!(at_1234(DataType::Decimal128(9, 2)), 12.345);
    }
}
