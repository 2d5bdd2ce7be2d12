//! Where to cut a feature's values, so that its bins hold about equal numbers of rows.
//!
//! A *run* is the places of one value among the sorted values. A run that would fill a bin is *heavy* and gets one to
//! itself, and the others share the remaining bins.

use std::ops::Range;

/// The pairs of neighbouring values to cut between, for at most `max_bin` bins.
pub(super) fn gaps<T: Ord + Copy>(mut values: Vec<T>, max_bin: usize) -> Vec<(T, T)> {
    values.sort_unstable();
    let (rows, heavy_runs) = (values.len(), heavy_runs(&values, max_bin));
    let mut light_rows = rows - heavy_runs.iter().map(Range::len).sum::<usize>();
    let mut light_bins = max_bin - heavy_runs.len();
    let last_lengths = values.chunk_by(|a, b| a == b).rev().take(max_bin).map(<[T]>::len);
    let last_ends = Vec::from_iter(last_lengths.scan(rows, |end, length| Some(std::mem::replace(end, *end - length))));
    let (mut gaps, mut start, mut heavy_runs) = (Vec::new(), 0, heavy_runs.into_iter().peekable());
    while start < rows && gaps.len() + 1 < max_bin {
        let share = light_rows.div_ceil(light_bins.max(1)).max(1);
        // The bin also ends once there are bins to spare for all the runs that are left.
        let with_spare_bins = last_ends.get(max_bin - gaps.len() - 1).map_or(0, |&end| end);
        let last = (start + share).min(with_spare_bins).clamp(start + 1, rows) - 1;
        let mut end = run_at(&values, last).end;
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

fn run_at<T: Ord>(sorted: &[T], place: usize) -> Range<usize> {
    sorted.partition_point(|value| *value < sorted[place])..sorted.partition_point(|value| *value <= sorted[place])
}

fn heavy_runs<T: Ord>(sorted: &[T], max_bin: usize) -> Vec<Range<usize>> {
    let least = sorted.len().div_ceil(max_bin).max(1);
    let probed = (0..sorted.len()).step_by(least).map(|place| run_at(sorted, place));
    let mut runs = Vec::from_iter(probed.filter(|run| run.len() >= least));
    runs.dedup();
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
