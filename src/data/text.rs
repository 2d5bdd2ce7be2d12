//! Texts as keys of 128 bits, which hash and compare without a branch or a visit to the text.
//!
//! A short text's key is the text and its length, as in a string view. A longer one's is 127 bits of its hash.

use std::hint::select_unpredictable;

use arrow::array::{
    Array, AsArray, GenericStringArray, Int64Array, MAX_INLINE_VIEW_LEN, OffsetSizeTrait, StringViewArray,
};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_128;

/// No text has this key.
pub(super) const NULL_KEY: u128 = MAX_INLINE_VIEW_LEN as u128 + 1;
/// Rows whose keys are made at once.
pub(super) const BLOCK: usize = 128;

/// That of the first `length` bytes. It is fastest if more follow them.
#[inline(always)]
pub(super) fn key(bytes: &[u8], length: usize) -> u128 {
    if length > MAX_INLINE_VIEW_LEN as usize {
        return xxh3_128(&bytes[..length]) | 1 << (u32::BITS - 1);
    }
    let word = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..length].copy_from_slice(&bytes[..length]);
        padded
    });
    (u128::from_le_bytes(word) & ((1 << (8 * length)) - 1)) << u32::BITS | length as u128
}

/// A column whose rows have the keys of their spellings.
pub(super) trait Spelled: Array {
    /// Of the rows from `start` on, and anything for a NULL.
    fn write_keys(&self, start: usize, keys: &mut [u128]);

    /// Hands `take` a block's first row and its keys.
    fn for_each_block(&self, take: &mut dyn FnMut(usize, &[u128])) {
        let mut keys = [0; BLOCK];
        for start in (0..self.len()).step_by(BLOCK) {
            let keys = &mut keys[..BLOCK.min(self.len() - start)];
            self.write_keys(start, keys);
            if let Some(nulls) = self.nulls() {
                let rows = keys.iter_mut().zip(start..);
                rows.for_each(|(key, row)| *key = select_unpredictable(nulls.is_valid(row), *key, NULL_KEY));
            }
            take(start, keys);
        }
    }
}

/// A column of plain text, in any of Arrow's layouts.
pub(super) trait Texts: Spelled {
    fn text(&self, row: usize) -> &str;
}

pub(super) fn as_texts(array: &dyn Array) -> Option<&dyn Texts> {
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>(),
        DataType::LargeUtf8 => array.as_string::<i64>(),
        DataType::Utf8View => array.as_string_view(),
        _ => return None,
    })
}

impl<O: OffsetSizeTrait> Texts for GenericStringArray<O> {
    fn text(&self, row: usize) -> &str {
        self.value(row)
    }
}

impl<O: OffsetSizeTrait> Spelled for GenericStringArray<O> {
    fn write_keys(&self, start: usize, keys: &mut [u128]) {
        let bytes = self.value_data();
        for (own, &[from, to]) in keys.iter_mut().zip(self.value_offsets()[start..].array_windows()) {
            *own = key(&bytes[from.as_usize()..], (to - from).as_usize());
        }
    }
}

impl Texts for StringViewArray {
    fn text(&self, row: usize) -> &str {
        self.value(row)
    }
}

impl Spelled for StringViewArray {
    fn write_keys(&self, start: usize, keys: &mut [u128]) {
        for ((own, &view), row) in keys.iter_mut().zip(&self.views()[start..]).zip(start..) {
            // The view of a NULL may point anywhere.
            let is_long = view as u32 > MAX_INLINE_VIEW_LEN && self.is_valid(row);
            *own = if is_long { key(self.value(row).as_bytes(), view as u32 as usize) } else { view };
        }
    }
}

impl Spelled for Int64Array {
    fn write_keys(&self, start: usize, keys: &mut [u128]) {
        let mut room = itoa::Buffer::new();
        for (own, &number) in keys.iter_mut().zip(&self.values()[start..]) {
            let digits = room.format(number);
            *own = key(digits.as_bytes(), digits.len());
        }
    }
}

/// Short and long texts that differ only in their last byte, or in how many zero bytes they end with.
#[cfg(test)]
pub(super) fn alike_texts() -> arrow::array::StringArray {
    let mut random = fastrand::Rng::with_seed(2);
    let text = |_| {
        let body = random.choice(["a", "\0"]).unwrap().repeat(random.usize(..19));
        random.choice([None, Some(""), Some("\0"), Some("b"), Some("é")]).unwrap().map(|end| body + end)
    };
    (0..3_000).map(text).chain(["a", "ab", "", "a"].map(|text| Some(text.to_owned()))).collect()
}
