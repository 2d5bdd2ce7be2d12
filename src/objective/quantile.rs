//! Weighted quantiles. Weights are integers, so the order of the values cannot matter.

/// The running weights at which the lower and the upper quantile are reached. The quantile is halfway between those
/// two values, which makes the median of an even count the mean of its middle pair.
pub(crate) fn marks(level: f64, total_weight: i64) -> [i64; 2] {
    let exact = level * total_weight as f64;
    [exact.ceil() as i64, exact.floor() as i64 + 1].map(|mark| mark.min(total_weight).max(1))
}

/// The least keys at which the running weight reaches two ascending `marks`. `entries` must not be empty, and end up
/// reordered.
pub(crate) fn reach<K: Ord + Copy>(entries: &mut [(K, i64)], marks: [i64; 2]) -> [K; 2] {
    if let [(key, _)] = entries {
        return [*key; 2];
    }
    let middle = entries.len() / 2;
    entries.select_nth_unstable_by_key(middle, |(key, _)| *key);
    let (low, high) = entries.split_at_mut(middle);
    let below: i64 = low.iter().map(|(_, weight)| weight).sum();
    match marks.map(|mark| mark <= below) {
        [_, true] => reach(low, marks),
        [false, _] => reach(high, marks.map(|mark| mark - below)),
        [true, false] => [reach(low, [marks[0]; 2])[0], reach(high, [marks[1] - below; 2])[0]],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_a_sorted_list_of_repeated_keys() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let mut entries: Vec<_> = (0..random.usize(1..40)).map(|_| (random.i32(0..12), random.i64(0..4))).collect();
            let mut repeated: Vec<_> = entries.iter().flat_map(|&(key, weight)| vec![key; weight as usize]).collect();
            repeated.sort_unstable();
            for (index, &key) in repeated.iter().enumerate() {
                let later = random.usize(index..repeated.len());
                assert_eq!(reach(&mut entries, [index, later].map(|it| it as i64 + 1)), [key, repeated[later]]);
            }
        }
        assert_eq!([marks(0.5, 4), marks(0.5, 5), marks(0.99, 3), marks(0.01, 3)], [[2, 3], [3, 3], [3, 3], [1, 1]]);
    }
}
