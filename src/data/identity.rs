//! Row identities: random-looking numbers that depend on a row's content and never on its position.
//!
//! Every sample is drawn from them, which is why shuffling the rows cannot change a model.

use arrow::datatypes::ArrowNativeType;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{Chunk, Column, Dictionary, Keyed, Values};
use crate::error::Result;

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
const MISSING: u64 = 0x7FF8_6D69_7373_696E;

/// SplitMix64's finaliser. `scramble` in `kernels/common.h` is its twin.
#[inline(always)]
pub(crate) fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// The `counter`th number of the stream that `seed` names.
pub(crate) fn draw(seed: u64, counter: u64) -> u64 {
    mix(seed.wrapping_add(GOLDEN.wrapping_mul(counter.wrapping_add(1))))
}

/// A random subset of the rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub salt: u64,
    pub limit: u64,
}

impl Sample {
    pub fn new(salt: u64, fraction: f64) -> Self {
        Self { salt, limit: (fraction * u64::MAX as f64) as u64 }
    }

    #[inline(always)]
    pub fn holds(self, identity: u64) -> bool {
        mix(identity ^ self.salt) < self.limit
    }
}

/// A hash of each row's values. Rows that would share an identity but for their counters get the same.
#[cfg(feature = "distributed")]
pub(crate) fn hash_rows(arrays: &[arrow::array::ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let (mut columns, mut hashes) = (Vec::new(), vec![0; rows]);
    for array in arrays {
        let spec = super::ColumnSpec::new("key", array.data_type())?;
        // As a label is read, which may make two long integers equal.
        let is_number = spec.value_type.domain == super::Domain::Number;
        let reading = if is_number { super::Reading::Float } else { spec.reading(false) };
        Column::expand(array, reading, &mut columns)?;
    }
    absorb_columns(&mut hashes, columns.into_iter().map(Ok)).map(|()| hashes)
}

#[inline(always)]
fn absorb_columns(hashes: &mut [u64], columns: impl Iterator<Item = Result<Column>>) -> Result<()> {
    for column in columns {
        let column = &column?;
        match &column.values {
            Values::F32(values) => absorb_values(hashes, values, column),
            Values::F64(values) => absorb_values(hashes, values, column),
            Values::I32(values) => absorb_values(hashes, values, column),
            Values::I64(values) => absorb_values(hashes, values, column),
            Values::Coded(codes, dictionary) => {
                let mut by_code = vec![MISSING];
                match dictionary.as_ref() {
                    Dictionary::Text(entries) => {
                        by_code.extend(entries.iter().flatten().map(|it| xxh3_64(it.as_bytes())))
                    }
                    Dictionary::Wide(entries) => by_code.extend(entries.iter().map(|it| xxh3_64(&it.to_le_bytes()))),
                    Dictionary::Lexicon => unreachable!("only scoring reads columns through a lexicon"),
                }
                absorb(hashes, codes.iter().map(|code| by_code[code.as_usize()]));
            }
        }
    }
    Ok(())
}

/// `hashes` start as zeros.
#[inline(always)]
pub(crate) fn hash_contents(chunk: &Chunk, hashes: &mut [u64]) -> Result<()> {
    if let Some(known) = &chunk.hashes {
        hashes.copy_from_slice(known);
        return Ok(());
    }
    absorb_columns(hashes, chunk.features.iter().chain([Ok(chunk.label.column())]))?;
    for values in chunk.weights.iter().chain(&chunk.init_scores) {
        let per_row = values.len() / chunk.rows.max(1);
        for element in 0..per_row {
            absorb(hashes, values[element..].iter().step_by(per_row).map(|value| value.key() as u64));
        }
    }
    if let Some(queries) = &chunk.queries {
        absorb(hashes, queries.iter().copied());
    }
    hashes.iter_mut().for_each(|hash| *hash = mix(*hash));
    Ok(())
}

#[inline(always)]
fn absorb_values<T: Keyed>(hashes: &mut [u64], values: &[T], column: &Column) {
    // Words are made a block ahead, so that the loop over NULLs stays out of those that vectorise.
    let mut words = [0; u64::BITS as usize];
    let validity = column.nulls.as_ref().map(|nulls| nulls.inner().bit_chunks());
    let mut validity = validity.iter().flat_map(|bits| bits.iter_padded());
    for (hashes, values) in hashes.chunks_mut(words.len()).zip(values.chunks(words.len())) {
        for (word, value) in words.iter_mut().zip(values) {
            *word = if value.is_nan() { MISSING } else { value.key() as u64 };
        }
        let mut nulls = validity.next().map_or(0, |valid| !valid);
        while nulls != 0 {
            words[nulls.trailing_zeros() as usize] = MISSING;
            nulls &= nulls - 1;
        }
        absorb(hashes, words.iter().copied());
    }
}

#[inline(always)]
fn absorb(hashes: &mut [u64], words: impl Iterator<Item = u64>) {
    for (hash, word) in hashes.iter_mut().zip(words) {
        *hash = folded_product(*hash ^ word ^ GOLDEN, 0xD6E8_FEB8_6659_FD93);
    }
}

/// The two halves of the 128-bit product, XORed. It is built from products of 32 bits, since vectors have no longer ones.
#[inline(always)]
fn folded_product(a: u64, b: u64) -> u64 {
    let halves = |word: u64| (word & u64::from(u32::MAX), word >> 32);
    let ((a_low, a_high), (b_low, b_high)) = (halves(a), halves(b));
    let (first, carry) = halves(a_low.wrapping_mul(b_low));
    let (middle, upper) = halves(a_high.wrapping_mul(b_low).wrapping_add(carry));
    let (second, carry) = halves(a_low.wrapping_mul(b_high).wrapping_add(middle));
    (second << 32 | first) ^ a_high.wrapping_mul(b_high).wrapping_add(upper).wrapping_add(carry)
}

/// Some consecutive rows, sorted by the part that their hashes fall in.
struct Stretch {
    first_row: usize,
    /// Each row's place in the stretch, and the top of its hash.
    entries: Vec<[u16; 2]>,
    /// Where each part ends in `entries`.
    ends: Vec<u32>,
}

impl Stretch {
    const ROWS: usize = 1 << u16::BITS;

    /// `parts` is a power of two.
    fn new(first_row: usize, hashes: &[u64], parts: usize) -> Self {
        let part = |hash: u64| hash as usize & (parts - 1);
        let (mut entries, mut ends) = (vec![[0; 2]; hashes.len()], vec![0_u32; parts]);
        hashes.iter().for_each(|&hash| ends[part(hash)] += 1);
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for (place, &hash) in hashes.iter().enumerate() {
            let end = &mut ends[part(hash)];
            entries[*end as usize] = [place as u16, (hash >> 48) as u16];
            *end += 1;
        }
        Self { first_row, entries, ends }
    }

    /// Each with the top of its hash.
    fn rows_of(&self, part: usize) -> impl Iterator<Item = (usize, usize)> {
        let start = part.checked_sub(1).map_or(0, |before| self.ends[before]);
        let entries = self.entries[start as usize..self.ends[part] as usize].iter();
        entries.map(|&[place, top]| (self.first_row + usize::from(place), top.into()))
    }
}

/// Gives each copy of a repeated row its own identity. Which copy gets which cannot matter, as they are equal.
pub(crate) fn number_duplicates(hashes: &mut [u64]) {
    // Equal hashes fall in one part, and a part is small enough to count in the cache.
    let parts = (hashes.len() / 8_192).next_power_of_two().min(4_096);
    let stretch = |(index, hashes)| Stretch::new(index * Stretch::ROWS, hashes, parts);
    let stretches: Vec<_> = hashes.par_chunks(Stretch::ROWS).enumerate().map(stretch).collect();
    let scratch = || (Vec::new(), vec![0_u8; 1 << u16::BITS], HashMap::default());
    let renumbered = (0..parts).into_par_iter().map_init(scratch, |(members, sharers, copies_seen), part| {
        // A row that is alone with the top of its hash has no copy, and most are.
        let rows = || stretches.iter().flat_map(|stretch| stretch.rows_of(part));
        rows().for_each(|(_, top)| sharers[top] = sharers[top].saturating_add(1));
        // Gathered first, so that their cache misses overlap.
        rows().filter(|&(_, top)| sharers[top] > 1).for_each(|(row, _)| members.push((row as u32, hashes[row])));
        rows().for_each(|(_, top)| sharers[top] = 0);
        copies_seen.clear();
        let later_copy = |(row, hash)| {
            let copy = *copies_seen.entry(hash).and_modify(|copy| *copy += 1).or_insert(0_u32);
            (copy > 0).then_some((row, copy))
        };
        members.drain(..).filter_map(later_copy).collect::<Vec<_>>()
    });
    for (row, copy) in renumbered.collect::<Vec<_>>().into_iter().flatten() {
        hashes[row as usize] = draw(hashes[row as usize], copy.into());
    }
}

/// `number_duplicates` for hashes that arrive a batch at a time, from any thread.
pub(crate) struct Copies(Vec<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    once: HashSet<u64>,
    /// Apart, since most rows have none, and a set takes half the room of a map.
    later_copies: HashMap<u64, u32>,
}

impl Copies {
    /// With this many parts, threads seldom meet, and a part that grows moves little.
    const PARTS: usize = 256;
    /// What a row takes when the sets have just grown.
    pub const ROW_BYTES: usize = 21;

    pub fn new() -> Self {
        Self((0..Self::PARTS).map(|_| Mutex::default()).collect())
    }

    pub fn forget(&self) {
        self.0.iter().for_each(|seen| *seen.lock() = Seen::default());
    }

    /// Turns the hashes into identities.
    pub fn number(&self, hashes: &mut [u64]) {
        for hashes in hashes.chunks_mut(Stretch::ROWS) {
            let stretch = Stretch::new(0, hashes, Self::PARTS);
            for (part, seen) in self.0.iter().enumerate() {
                let Seen { once, later_copies } = &mut *seen.lock();
                for (row, _) in stretch.rows_of(part) {
                    if !once.insert(hashes[row]) {
                        let copy = later_copies.entry(hashes[row]).or_insert(0);
                        *copy = copy.saturating_add(1);
                        hashes[row] = draw(hashes[row], (*copy).into());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_numbered_across_stretches() {
        let mut random = fastrand::Rng::with_seed(1);
        for rows in [0, 1, Stretch::ROWS, 3 * Stretch::ROWS + 1] {
            let mut hashes: Vec<_> = (0..rows).map(|_| mix(random.u64(..100_000))).collect();
            let mut seen = std::collections::BTreeMap::new();
            let plainly = |&hash: &u64| match *seen.entry(hash).and_modify(|copy| *copy += 1).or_insert(0) {
                0 => hash,
                copy => draw(hash, copy),
            };
            let expected: Vec<_> = hashes.iter().map(plainly).collect();
            for batch_rows in [1_000, 2 * Stretch::ROWS] {
                let (copies, mut hashes) = (Copies::new(), hashes.clone());
                hashes.chunks_mut(batch_rows).for_each(|batch| copies.number(batch));
                assert!(hashes == expected, "{rows} rows, {batch_rows} at a time");
            }
            number_duplicates(&mut hashes);
            assert!(hashes == expected, "{rows} rows");
        }
    }

    #[test]
    fn products_by_halves_match_long_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [0, 1, u32::MAX.into(), 1 << 32, u64::MAX << 32, u64::MAX];
        let words: Vec<_> = edges.into_iter().chain((0..50).map(|_| random.u64(..))).collect();
        for (&a, &b) in words.iter().flat_map(|a| words.iter().map(move |b| (a, b))) {
            let product = u128::from(a) * u128::from(b);
            assert_eq!(folded_product(a, b), product as u64 ^ (product >> 64) as u64, "{a} {b}");
        }
    }

    #[test]
    fn equal_rows_are_sampled_independently() {
        let mut identities = vec![mix(7); 10_000];
        number_duplicates(&mut identities);
        let sample = Sample::new(3, 0.25);
        let held = identities.iter().filter(|&&identity| sample.holds(identity)).count();
        assert!((2_350..2_650).contains(&held), "{held}");
    }
}
