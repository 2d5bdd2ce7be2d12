//! A model's bytes, and the way from them to the engine's cache of opened models.

use std::sync::{Arc, Weak};

use arrow::array::{Array, StructArray};
use parking_lot::Mutex;

use super::Engine;
use crate::error::Result;
use crate::predict::{Scorer, model_bytes};

/// A decoded and compiled model is about this many times the size of its stored form.
const DECODED_GROWTH: usize = 6;
/// How many constants' keys are remembered.
const CONSTANTS: usize = 32;

/// A weak pointer keeps no model in memory, but does keep any other array from taking its address.
pub(super) type ConstantKeys = Mutex<Vec<(Weak<dyn Array>, u128)>>;

#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    bytes: &'a [u8],
    /// A hash of all the bytes. The hash that they claim for themselves has not been checked yet.
    key: u128,
}

impl<'a> Stored<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, key: xxhash_rust::xxh3::xxh3_128(bytes) }
    }

    /// A query passes its constant with every batch, and a large model takes longer to hash than a batch to score.
    pub fn of_constant(model: &'a StructArray) -> Result<Option<Self>> {
        let Some(bytes) = model_bytes(model)?.pop().flatten() else { return Ok(None) };
        let (column, keys) = (Arc::downgrade(model.column(0)), &Engine::shared().constant_keys);
        if let Some(&(_, key)) = keys.lock().iter().find(|(known, _)| known.ptr_eq(&column)) {
            return Ok(Some(Self { bytes, key }));
        }
        let (stored, mut keys) = (Self::new(bytes), keys.lock());
        keys.retain(|(known, _)| known.strong_count() > 0);
        keys.truncate(CONSTANTS - 1);
        keys.insert(0, (column, stored.key));
        Ok(Some(stored))
    }

    pub fn key(self) -> u128 {
        self.key
    }

    /// The cache's budget cannot free a model while the result is kept.
    pub fn open(self) -> Result<Arc<Scorer>> {
        let models = &Engine::shared().models;
        if let Some(scorer) = models.lock().get(&self.key) {
            return Ok(scorer);
        }
        let scorer = Arc::new(Scorer::decode(self.bytes)?);
        models.lock().insert(self.key, Arc::clone(&scorer), DECODED_GROWTH * self.bytes.len());
        Ok(scorer)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;
    use crate::predict::model_array;

    #[test]
    fn a_constant_has_the_key_of_its_bytes_whatever_came_before() {
        let mut kept = Vec::new();
        for number in 0..4 * CONSTANTS {
            let bytes = number.to_le_bytes().repeat(9);
            let model = model_array([Some(&bytes)]).as_struct().clone();
            kept.push((model, Stored::new(&bytes).key));
            for (model, key) in &kept {
                assert_eq!(Stored::of_constant(model).unwrap().map(Stored::key), Some(*key));
                assert_eq!(Arc::strong_count(model.column(0)), 1);
            }
            // The next model would be given the memory of one that is dropped.
            kept.truncate(number / 2);
        }
        assert!(Engine::shared().constant_keys.lock().len() <= CONSTANTS);
    }
}
