//! Damaged files are refused or harmless. `tests/suite/importing.rs` holds sound ones to their libraries' answers.

use super::{Options, import};
use crate::exercise::{exercise, mend_checksum};
use crate::predict::Scorer;

fn files() -> Vec<(String, Vec<u8>)> {
    let paths = std::fs::read_dir("tests/imported").unwrap().map(|entry| entry.unwrap().path());
    let models = paths.filter(|path| ["txt", "json", "ubj"].iter().any(|it| path.extension().unwrap() == *it));
    let mut files: Vec<_> = models.map(|path| (path.display().to_string(), std::fs::read(path).unwrap())).collect();
    files.sort();
    assert!(!files.is_empty());
    files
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

/// `fuzz/run` looks further.
const ROUNDS: usize = 300;

#[test]
fn a_damaged_file_is_refused_or_harmless() {
    let mut random = fastrand::Rng::with_seed(2);
    for (name, contents) in files() {
        let (mut refused, mut scored) = (0, 0);
        for _ in 0..ROUNDS {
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
        for _ in 0..ROUNDS {
            let (mut bytes, position) = (stored.clone(), random.usize(40..stored.len()));
            bytes[position] = if random.bool() { random.u8(..) } else { bytes[position].wrapping_add(random.u8(1..4)) };
            mend_checksum(&mut bytes);
            match Scorer::decode(&bytes) {
                Ok(scorer) => scored += usize::from(exercise(&scorer)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 10 && scored > 10, "{name}: {refused} refused and {scored} scored");
    }
}
