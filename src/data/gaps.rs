//! Where to cut a feature's values, so that its bins hold about equal numbers of rows.
//!
//! A *run* is the places of one value among the sorted values. A run that would fill a bin is *heavy* and gets one to
//! itself, and the others share the remaining bins.

use std::ops::Range;

/// Fewer keys do not repay counting each digit's values.
const LEAST_BY_DIGITS: usize = 256;

/// The pairs of neighbouring values to cut between, for at most `max_bin` bins.
pub(super) fn gaps<T: Ord + Copy>(mut values: Vec<T>, max_bin: usize) -> Vec<(T, T)> {
    values.sort_unstable();
    gaps_of_sorted(&values, max_bin)
}

/// The same for a column's keys. Those that fit in 32 bits sort about three times as fast by their digits, unless one
/// value has many of the rows.
pub(super) fn key_gaps(keys: Vec<i64>, max_bin: usize) -> Vec<(i64, i64)> {
    let are_varied = |first: &[i64]| first.windows(2).filter(|pair| pair[0] == pair[1]).count() < first.len() / 8;
    if !keys.get(..LEAST_BY_DIGITS).is_some_and(are_varied) || keys.iter().any(|&key| i32::try_from(key).is_err()) {
        return gaps(keys, max_bin);
    }
    let mut keys = Vec::from_iter(keys.into_iter().map(|key| key as i32));
    radsort::sort(&mut keys);
    gaps_of_sorted(&keys, max_bin).into_iter().map(|(low, high)| (low.into(), high.into())).collect()
}

fn gaps_of_sorted<T: Ord + Copy>(values: &[T], max_bin: usize) -> Vec<(T, T)> {
    let (rows, heavy_runs) = (values.len(), heavy_runs(values, max_bin));
    let mut light_rows = rows - heavy_runs.iter().map(Range::len).sum::<usize>();
    let mut light_bins = max_bin - heavy_runs.len();
    let last_lengths = values.chunk_by(|a, b| a == b).rev().take(max_bin).map(<[T]>::len);
    let last_ends = Vec::from_iter(last_lengths.scan(rows, |end, length| Some(std::mem::replace(end, *end - length))));
    let (mut gaps, mut start) = (Vec::with_capacity(last_ends.len()), 0);
    let mut heavy_runs = heavy_runs.into_iter().peekable();
    while start < rows && gaps.len() + 1 < max_bin {
        let share = light_rows.div_ceil(light_bins.max(1)).max(1);
        // The bin also ends once there are bins to spare for all the runs that are left.
        let with_spare_bins = last_ends.get(max_bin - gaps.len() - 1).map_or(0, |&end| end);
        let last = (start + share).min(with_spare_bins).clamp(start + 1, rows) - 1;
        let mut end = run_end(values, last);
        let (mut filled, mut ends_heavily) = (end - start, false);
        if let Some(heavy) = heavy_runs.peek().filter(|heavy| heavy.start < end) {
            filled = heavy.start - start;
            ends_heavily = filled == 0 || 2 * filled < share;
            end = if ends_heavily { heavy.end } else { heavy.start };
        }
        heavy_runs.next_if(|_| ends_heavily);
        light_bins = light_bins.saturating_sub(usize::from(!ends_heavily));
        gaps.extend(values.get(end).map(|&next| (values[end - 1], next)));
        (start, light_rows) = (end, light_rows - filled);
    }
    gaps
}

/// Most runs are short, so the search widens from `place`.
fn run_end<T: Ord>(sorted: &[T], place: usize) -> usize {
    let (is_same, mut reach) = (|value: &T| *value == sorted[place], 1);
    while sorted.get(place + reach).is_some_and(is_same) {
        reach *= 2;
    }
    let unseen = place + reach / 2 + 1..sorted.len().min(place + reach);
    unseen.start + sorted[unseen].partition_point(is_same)
}

fn heavy_runs<T: Ord>(sorted: &[T], max_bin: usize) -> Vec<Range<usize>> {
    let least = sorted.len().div_ceil(max_bin).max(1);
    let (mut runs, mut start) = (Vec::new(), 0);
    while let Some([earlier @ .., last]) = sorted.get(start..start + least) {
        let light_rows = earlier.partition_point(|value| value < last);
        let end = if light_rows == 0 { run_end(sorted, start) } else { start + light_rows };
        runs.extend((light_rows == 0).then_some(start..end));
        start = end;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps_run_by_run<T: Ord + Copy>(mut values: Vec<T>, max_bin: usize) -> Vec<(T, T)> {
        values.sort_unstable();
        let runs = || values.chunk_by(|a, b| a == b);
        let is_heavy = |run: &[T]| run.len() * max_bin >= values.len();
        let (mut runs_left, mut light_rows, mut light_bins) = (0, 0, max_bin);
        for run in runs() {
            runs_left += 1;
            if is_heavy(run) { light_bins -= 1 } else { light_rows += run.len() }
        }
        let mut gaps = Vec::new();
        let mut filled = 0;
        for (run, next) in runs().zip(runs().skip(1)) {
            if gaps.len() + 1 == max_bin {
                break;
            }
            if !is_heavy(run) {
                filled += run.len();
            }
            let bins_to_spare = runs_left <= max_bin - gaps.len();
            let share = if is_heavy(next) { 2 } else { 1 };
            if bins_to_spare || is_heavy(run) || filled * share * light_bins.max(1) >= light_rows {
                gaps.push((run[0], next[0]));
                light_bins = light_bins.saturating_sub(usize::from(!is_heavy(run)));
                light_rows -= std::mem::take(&mut filled);
            }
            runs_left -= 1;
        }
        gaps
    }

    #[test]
    fn few_values_get_a_bin_each() {
        let values = [vec![1; 500], vec![2, 3], vec![9; 70]].concat();
        assert_eq!(gaps(values, 4), [(1, 2), (2, 3), (3, 9)]);
    }

    #[test]
    fn a_heavy_value_leaves_the_other_bins_even() {
        let values: Vec<i64> = (1..=900).chain([0; 9000]).collect();
        let lows: Vec<_> = gaps(values, 10).into_iter().map(|(low, _)| low).collect();
        assert_eq!(lows, [0, 100, 200, 300, 400, 500, 600, 700, 800]);
    }

    #[test]
    fn keys_of_any_width_are_cut_where_other_values_are() {
        let mut random = fastrand::Rng::with_seed(2);
        let (least, most) = (i64::from(i32::MIN), i64::from(i32::MAX));
        for range in [0..=1, -20..=20, least..=most, least - 1..=0, 0..=most + 1, i64::MIN..=i64::MAX] {
            let drawn = (0..4 * LEAST_BY_DIGITS).map(|_| random.i64(range.clone()));
            let keys = Vec::from_iter(drawn.chain([*range.start(), *range.end()]));
            for max_bin in [16, 2 * keys.len()] {
                assert_eq!(key_gaps(keys.clone(), max_bin), gaps_run_by_run(keys.clone(), max_bin), "{range:?}");
            }
        }
    }

    #[test]
    fn the_cuts_are_those_of_a_visit_to_each_run_and_within_max_bin() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let (range, crowding) = (1 << random.u8(1..12), random.i64(1..40));
            let (centre, rows, max_bin) = (random.i64(0..range), random.usize(..400), random.usize(2..40));
            let value = |_| centre + (random.i64(0..range) - centre) / random.i64(1..=crowding).pow(2);
            let values = Vec::from_iter((0..rows).map(value));
            let found = gaps(values.clone(), max_bin);
            assert!(found.len() < max_bin);
            assert_eq!(found, gaps_run_by_run(values, max_bin));
        }
    }
}
