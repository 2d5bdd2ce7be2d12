//! A serde reader of Universal Binary JSON: each value is a marker byte, then big-endian data.

use serde::de::{self, DeserializeSeed, Visitor};

const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is truncated")]
    Truncated,
    #[error("{0}")]
    Other(String),
}

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

fn refuse<T>(cause: &str) -> Result<T> {
    Err(Error::Other(cause.into()))
}

pub(super) fn from_slice<T: de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut input = Input { rest: bytes, depth: 0 };
    let value = T::deserialize(Item { marker: input.byte()?, input: &mut input })?;
    if input.rest.is_empty() { Ok(value) } else { refuse("bytes follow its end") }
}

struct Input<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Input<'a> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Error::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        self.bytes().map(|[byte]| byte)
    }

    fn skip(&mut self, marker: u8) -> bool {
        self.rest.strip_prefix(&[marker]).map(|rest| self.rest = rest).is_some()
    }

    fn integer(&mut self, marker: u8) -> Result<i64> {
        Ok(match marker {
            b'i' => i8::from_be_bytes(self.bytes()?).into(),
            b'U' => self.byte()?.into(),
            b'I' => i16::from_be_bytes(self.bytes()?).into(),
            b'l' => i32::from_be_bytes(self.bytes()?).into(),
            b'L' => i64::from_be_bytes(self.bytes()?),
            _ => return refuse(&format!("it has the unknown marker {marker:#04x}")),
        })
    }

    /// A count of things that each take at least a byte.
    fn length(&mut self) -> Result<usize> {
        let marker = self.byte()?;
        let length = usize::try_from(self.integer(marker)?).or_else(|_| refuse("it has a negative length"))?;
        if length <= self.rest.len() { Ok(length) } else { Err(Error::Truncated) }
    }

    fn text(&mut self) -> Result<&'a str> {
        let length = self.length()?;
        let bytes = self.rest.split_off(..length).ok_or(Error::Truncated)?;
        str::from_utf8(bytes).or_else(|_| refuse("it has a string that is not UTF-8"))
    }
}

/// A value whose marker has been read.
struct Item<'i, 'a> {
    input: &'i mut Input<'a>,
    marker: u8,
}

impl<'de> de::Deserializer<'de> for Item<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.marker {
            b'Z' => visitor.visit_unit(),
            b'T' | b'F' => visitor.visit_bool(self.marker == b'T'),
            b'd' => visitor.visit_f32(f32::from_be_bytes(self.input.bytes()?)),
            b'D' => visitor.visit_f64(f64::from_be_bytes(self.input.bytes()?)),
            b'S' => visitor.visit_borrowed_str(self.input.text()?),
            b'[' => Container::read(self.input, b']', |items| visitor.visit_seq(items)),
            b'{' => Container::read(self.input, b'}', |entries| visitor.visit_map(entries)),
            marker => visitor.visit_i64(self.input.integer(marker)?),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.marker == b'Z' { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// An array or an object. It may give one marker for all its values, and a count in place of a closing bracket.
struct Container<'i, 'a> {
    input: &'i mut Input<'a>,
    marker: Option<u8>,
    left: Option<usize>,
    closing: u8,
}

impl<'i, 'a> Container<'i, 'a> {
    fn read<T>(input: &'i mut Input<'a>, closing: u8, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        input.depth += 1;
        if input.depth > MAX_DEPTH {
            return refuse("it is nested too deeply");
        }
        let marker = input.skip(b'$').then(|| input.byte()).transpose()?;
        // Values that take no bytes could be had in any number.
        if marker.is_some_and(|marker| b"ZTF".contains(&marker)) {
            return refuse("it has an array of constants");
        }
        let left = input.skip(b'#').then(|| input.length()).transpose()?;
        let mut container = Self { input, marker, left, closing };
        let value = visit(&mut container)?;
        if container.has_next() {
            return if container.input.rest.is_empty() { Err(Error::Truncated) } else { refuse("a list is too long") };
        }
        container.input.depth -= 1;
        Ok(value)
    }

    fn has_next(&mut self) -> bool {
        if self.left.is_none() && self.input.skip(self.closing) {
            self.left = Some(0);
        }
        let has_next = self.left != Some(0);
        self.left = self.left.map(|left| left.saturating_sub(1));
        has_next
    }

    fn value<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let marker = self.marker.map_or_else(|| self.input.byte(), Ok)?;
        seed.deserialize(Item { input: self.input, marker })
    }
}

impl<'de> de::SeqAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.has_next().then(|| self.value(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.has_next().then(|| seed.deserialize(Item { input: self.input, marker: b'S' })).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.value(seed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn reads_each_form_of_container() {
        let bytes =
            b"{i\x01a[$I#U\x02\xff\xfe\x01\x00i\x01b[#i\x02TSi\x02hii\x01c[Zd\x3f\xc0\0\0[]]i\x01d{$U#i\x01i\x01e\x07}";
        let expected = json!({"a": [-2, 256], "b": [true, "hi"], "c": [null, 1.5, []], "d": {"e": 7}});
        assert_eq!(from_slice::<Value>(bytes).unwrap(), expected);
        for length in 0..bytes.len() {
            assert!(matches!(from_slice::<Value>(&bytes[..length]), Err(Error::Truncated)), "{length}");
        }
    }

    #[test]
    fn a_few_bytes_cannot_ask_for_much() {
        assert!(matches!(from_slice::<Value>(b"[$d#L\x7f\0\0\0\0\0\0\0"), Err(Error::Truncated)));
        assert!(from_slice::<Value>(b"[$Z#U\x01.").unwrap_err().to_string().contains("constants"));
        assert!(from_slice::<Value>(&[b'['; 100_000]).unwrap_err().to_string().contains("too deeply"));
    }
}
