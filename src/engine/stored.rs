//! A model's bytes, and the way from them to the engine's cache of opened models.

use std::sync::Arc;

use super::Engine;
use crate::error::Result;
use crate::predict::Scorer;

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
        Self { bytes, key: xxhash_rust::xxh3::xxh3_128(bytes) }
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
