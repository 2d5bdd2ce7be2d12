//! Damaged files are refused or harmless. `tests/suite/importing.rs` holds sound ones to their libraries' answers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};

use super::{Options, import};
use crate::data::{Cuts, Domain};
use crate::device::cpu::{Cpu, Isa};
use crate::explain::{self, Grid, Table};
use crate::model::Ensemble;
use crate::predict::{Arguments, Scorer};

fn files() -> Vec<(String, Vec<u8>)> {
    let paths = std::fs::read_dir("tests/imported").unwrap().map(|entry| entry.unwrap().path());
    let models = paths.filter(|path| ["txt", "json", "ubj"].iter().any(|it| path.extension().unwrap() == *it));
    let mut files: Vec<_> = models.map(|path| (path.display().to_string(), std::fs::read(path).unwrap())).collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

/// Enough rows for a block, of values that the model knows and some that it does not.
fn arguments(model: &Ensemble) -> Arguments {
    const NUMBERS: [f64; 7] = [0.0, 1.0, -2.5, 3.0, 40.0, f64::INFINITY, f64::NAN];
    const ROWS: usize = 20;
    let array = |(feature, cuts): (usize, &Cuts)| -> ArrayRef {
        match cuts {
            Cuts::Categories(values) if model.columns[feature].value_type.domain == Domain::Text => {
                Arc::new((0..ROWS).map(|row| values.get(row % 7)).collect::<StringArray>())
            }
            _ => Arc::new((0..ROWS).map(|row| NUMBERS.get((row + feature) % 8).copied()).collect::<Float64Array>()),
        }
    };
    let names = model.columns.iter().map(|column| column.name.clone()).collect();
    let arrays = model.cuts.iter().enumerate().take(model.columns.len()).map(array).collect();
    Arguments { names, arrays, rows: ROWS, may_bind_by_position: false }
}

/// Runs all that can be done with a model, and says whether it scored. Errors are fine, and panics are not.
fn exercise(scorer: &Scorer) -> bool {
    let (model, cpu) = (&scorer.ensemble, Cpu { isa: Isa::best() });
    let rows = arguments(model);
    let _ = (explain::shap(scorer, cpu, &rows), Table::Trees.rows(model), explain::report(model, &scorer.runnable.id));
    let _ = Grid::new(model, &model.columns[0].name).and_then(|grid| grid.predict(scorer, &rows, |_, _| {}));
    scorer.predict(&cpu, &rows).is_ok()
}

#[test]
fn a_truncated_file_is_called_that() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, contents) in files() {
        let near_the_end = contents.trim_ascii_end().len() - 40..contents.trim_ascii_end().len();
        for length in near_the_end.chain(std::iter::repeat_with(|| random.usize(5..contents.len() - 1)).take(100)) {
            let start = &contents[..length];
            // LightGBM's command line writes no more than that.
            if [&b"end of trees"[..], b"end of parameters"].iter().any(|end| start.trim_ascii_end().ends_with(end)) {
                continue;
            }
            let message = import(start, &Options::default()).unwrap_err().to_string();
            assert!(message.contains("file is truncated"), "{name} cut to {length}: {message}");
        }
    }
}

/// Changes a byte, drops or repeats a stretch, or puts an extreme number in a digit's place.
fn damage(random: &mut fastrand::Rng, contents: &mut Vec<u8>) {
    const EXTREMES: [&str; 9] =
        ["-1", "0", "65535", "2147483647", "-2147483648", "18446744073709551615", "1e999", "NaN", "-inf"];
    let start = random.usize(..contents.len());
    let stretch = start..contents.len().min(start + random.usize(1..30));
    let digit = contents[start..].iter().position(u8::is_ascii_digit).map_or(start, |offset| start + offset);
    match random.u8(..6) {
        0 => contents[start] = random.u8(..),
        1 => contents[start] ^= 1 << random.u8(..8),
        2 => contents[digit] = random.u8(b'0'..=b'9'),
        3 => _ = contents.drain(stretch),
        4 => _ = contents.splice(start..start, contents[stretch].to_vec()),
        _ => _ = contents.splice(digit..=digit, random.choice(EXTREMES).unwrap().bytes()),
    }
}

/// `FUZZ_ROUNDS=50000` looks further.
fn rounds() -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap())
}

#[test]
fn a_damaged_file_is_refused_or_harmless() {
    let mut random = fastrand::Rng::with_seed(2);
    for (name, contents) in files() {
        let (mut refused, mut scored) = (0, 0);
        for _ in 0..rounds() {
            let mut contents = contents.clone();
            (0..random.usize(1..3)).for_each(|_| damage(&mut random, &mut contents));
            match import(&contents, &Options::default()) {
                Ok(stored) => scored += usize::from(exercise(&Scorer::decode(&stored).unwrap())),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 10 && scored > 10, "{name}: {refused} refused and {scored} scored");
    }
}

#[test]
fn a_changed_stored_model_with_a_valid_checksum_is_refused_or_harmless() {
    let mut random = fastrand::Rng::with_seed(3);
    for (name, contents) in files() {
        let (stored, mut refused, mut scored) = (import(&contents, &Options::default()).unwrap(), 0, 0);
        for _ in 0..rounds() {
            let (mut bytes, position) = (stored.clone(), random.usize(40..stored.len()));
            bytes[position] = if random.bool() { random.u8(..) } else { bytes[position].wrapping_add(random.u8(1..4)) };
            let hash = blake3::Hasher::new().update(&bytes[6..8]).update(&bytes[40..]).finalize();
            bytes[8..40].copy_from_slice(hash.as_bytes());
            match Scorer::decode(&bytes) {
                Ok(scorer) => scored += usize::from(exercise(&scorer)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 10 && scored > 10, "{name}: {refused} refused and {scored} scored");
    }
}
