//! Finding texts among a feature's categories.
//!
//! With a million categories, a lookup in a `HashMap` waits for memory twice before the next can start. Here a block of
//! rows takes each step together.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::quality::RandomState;

use super::dictionary::{categories, coded};
use super::text::{BLOCK, NULL_KEY, Spelled, as_texts, key};
use super::{Column, Dictionary};
use crate::error::Result;

/// So few are taken that a key is seldom past its own slot.
const SLOTS_PER_CATEGORY: usize = 4;

/// Categories are numbered from 1. Any other text is 0, as a missing value is.
#[derive(Debug)]
pub(crate) struct Lexicon {
    /// By number.
    keys: Vec<u128>,
    /// Each number is in the first slot from its key's own that was free.
    slots: Vec<u32>,
    hasher: RandomState,
}

impl Lexicon {
    pub fn new(categories: &[String]) -> Self {
        let keys = categories.iter().map(|text| key(text.as_bytes(), text.len()));
        let slots = vec![0; (SLOTS_PER_CATEGORY * categories.len()).next_power_of_two()];
        let mut lexicon =
            Self { keys: [NULL_KEY].into_iter().chain(keys).collect(), slots, hasher: Default::default() };
        for number in 1..lexicon.keys.len() {
            let slot = lexicon.probe(lexicon.keys[number]);
            lexicon.slots[slot] = number as u32;
        }
        lexicon
    }

    #[inline(always)]
    fn own_slot(&self, key: u128) -> usize {
        self.hasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn ends_search(&self, number: u32, key: u128) -> bool {
        (number == 0) | (self.keys[number as usize] == key)
    }

    /// The slot that has the key's number, or else a free one.
    fn probe(&self, key: u128) -> usize {
        let mut slot = self.own_slot(key);
        while !self.ends_search(self.slots[slot], key) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    pub(super) fn numbers(&self, texts: &dyn Spelled) -> Vec<u32> {
        let (mut numbers, mut displaced) = (Vec::with_capacity(texts.len()), [0; BLOCK]);
        texts.for_each_block(&mut |start, keys| {
            numbers.extend(keys.iter().map(|&key| self.slots[self.own_slot(key)]));
            let (numbers, mut count) = (&mut numbers[start..], 0);
            for (row, (&number, &key)) in numbers.iter().zip(keys).enumerate() {
                // Writing always and advancing sometimes needs no branch.
                displaced[count % BLOCK] = row;
                count += usize::from(!self.ends_search(number, key));
            }
            displaced[..count].iter().for_each(|&row| numbers[row] = self.slots[self.probe(keys[row])]);
        });
        numbers
    }

    /// The number of each row of a column that was read as categories.
    pub(super) fn of_rows<'a>(&self, column: &'a Column) -> impl Iterator<Item = u32> + use<'a> {
        let (codes, entries) = column.categories();
        let by_code = [vec![0], self.numbers(entries)].concat();
        codes.iter().map(move |&code| by_code[code as usize])
    }

    /// A column whose codes are these numbers. Plain text and integers need no dictionary of their own on the way.
    pub fn read(&self, array: &ArrayRef) -> Result<Column> {
        let numbers = match as_texts(array) {
            Some(texts) => self.numbers(texts),
            None if array.data_type().is_integer() && *array.data_type() != DataType::UInt64 => {
                self.numbers(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>())
            }
            None => self.of_rows(&categories(array)?).collect(),
        };
        Ok(coded(numbers, Dictionary::Lexicon))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, Int64Array};
    use arrow::datatypes::DataType::*;

    use super::super::text::alike_texts;
    use super::*;

    #[test]
    fn numbers_are_the_places_in_a_plain_list() {
        let (texts, integers) = (alike_texts(), Int64Array::from_iter((-40..3_000).map(|it| Some(it % 17 * it))));
        let encoded = |values| Dictionary(Int16.into(), Box::new(values));
        let powers = (0..19).flat_map(|digits| [1, -1].map(|sign| sign * 10_i64.pow(digits)));
        let lengths =
            powers.flat_map(|power| [Some(power), Some(power - 1), None]).chain([i64::MIN, i64::MAX].map(Some));
        let lengths = Int64Array::from_iter(lengths.chain(integers.iter()));
        let cases: [(&dyn Array, _); 3] = [
            (&lengths, vec![Int64]),
            (&texts, vec![Utf8, LargeUtf8, Utf8View, encoded(Utf8), encoded(Utf8View)]),
            (&integers, vec![Int64, Int32, Float64, Decimal128(30, 2), encoded(Int64)]),
        ];
        for (values, types) in cases {
            let spelled = cast(values, &Utf8).unwrap();
            let spelled = Vec::from_iter(arrow::array::as_string_array(&spelled));
            let mut known = Vec::from_iter(spelled.iter().take(150).flatten().map(|&it| it.to_owned()));
            known.sort();
            known.dedup();
            let place = |text: &Option<&str>| known.iter().position(|it| Some(it.as_str()) == *text);
            let expected = Vec::from_iter(spelled.iter().map(|text| place(text).map_or(0, |at| at as u32 + 1)));
            assert!(spelled.iter().zip(&expected).any(|(text, &number)| text.is_some() && number == 0));
            for data_type in types {
                for (start, length) in [(0, 0), (0, values.len()), (77, 500), (values.len() - 4, 4)] {
                    let column = Lexicon::new(&known).read(&cast(values, &data_type).unwrap().slice(start, length));
                    let column = column.unwrap();
                    let found: &[u32] = bytemuck::cast_slice(column.bytes());
                    assert_eq!(found, &expected[start..][..length], "{data_type}");
                }
            }
        }
    }
}
