//! A model's bytes, and the way from them to the engine's cache of opened models.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, StructArray};

use super::Engine;
use crate::error::Result;
use crate::predict::{Scorer, model_bytes};

/// A decoded and compiled model is about this many times the size of its stored form.
const DECODED_GROWTH: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    bytes: &'a [u8],
    /// A hash of all the bytes. The hash that they claim for themselves has not been checked yet.
    key: u128,
}

impl<'a> Stored<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, key: Engine::shared().keys.of(bytes) }
    }

    /// A query passes its constant with every batch, so its key is kept.
    pub fn of_constant(model: &'a StructArray) -> Result<Option<Self>> {
        let Some(bytes) = model_bytes(model)?.pop().flatten() else { return Ok(None) };
        Engine::shared().keys.keep(bytes, model.column(0));
        Ok(Some(Self::new(bytes)))
    }

    /// While `array` lives, a model that lies in its memory is hashed only once.
    pub fn keep_keys(array: &ArrayRef) {
        let data = array.to_data();
        let buffers = data.child_data().iter().chain([&data]).flat_map(ArrayData::buffers);
        buffers.for_each(|buffer| Engine::shared().keys.keep(buffer, array));
    }

    #[cfg(test)]
    pub fn is_remembered(bytes: &[u8]) -> bool {
        Engine::shared().keys.remembered(bytes).is_some()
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
    fn a_constant_keeps_the_key_of_its_bytes_whatever_came_before() {
        // A model may be given the memory of one that was dropped, while others live on.
        let mut alive = Vec::new();
        for number in 0..100_u64 {
            let bytes = number.to_le_bytes().repeat(9);
            let model = model_array([Some(&bytes)]).as_struct().clone();
            let stored = Stored::of_constant(&model).unwrap().unwrap();
            assert_eq!(stored.key, Stored::new(&bytes).key);
            assert!(Stored::is_remembered(stored.bytes) && Arc::strong_count(model.column(0)) == 1);
            let key = stored.key;
            alive.extend((number % 3 == 0).then_some((model, key)));
        }
        for (model, key) in &alive {
            assert_eq!(Engine::shared().keys.remembered(model_bytes(model).unwrap()[0].unwrap()), Some(*key));
        }
    }
}
