//! One query's view of the store: a name means what it meant when the query first read it.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt8Array};
use arrow::buffer::Buffer;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{CONCURRENT_REQUESTS, Name, Store};
use crate::engine::Stored;

/// How much of a remote store is read ahead for a query whose rows name the models.
const READ_AHEAD_BYTES: usize = 256 << 20;

/// The engine keeps its key for as long as it lives.
type Model = Arc<UInt8Array>;

fn bytes(model: &Model) -> Buffer {
    model.values().inner().clone()
}

pub(super) struct Snapshot {
    store: Store,
    /// By the text that named them.
    models: Mutex<HashMap<String, Model>>,
    /// Held by the partition that is fetching, so that the others do not fetch the same models.
    fetching: Mutex<()>,
}

impl Snapshot {
    pub fn new(store: Store) -> Self {
        Self { store, models: Mutex::default(), fetching: Mutex::default() }
    }

    pub async fn load_all(&self, texts: Vec<String>) -> Result<Vec<Buffer>> {
        let loads = stream::iter(texts).map(|text| async move { self.load(&text).await });
        loads.buffered(CONCURRENT_REQUESTS).map_ok(|model| bytes(&model)).try_collect().await
    }

    /// Rows give their names to a function that cannot await, and a remote store's connections may be served by the
    /// very threads that it blocks. So the current versions are read first. A fault waits for a row to name it.
    pub async fn read_ahead(&self) {
        if !self.store.is_remote() {
            return;
        }
        let names: Vec<_> = self.store.models().await.unwrap_or_default().into_iter().map(|(name, _)| name).collect();
        let loads = stream::iter(names).map(|name| async move { self.load(name.as_str()).await });
        let mut bytes = 0;
        let is_over_budget = |model: Result<Model>| {
            bytes += model.map_or(0, |model| model.len());
            ready(bytes > READ_AHEAD_BYTES)
        };
        loads.buffer_unordered(CONCURRENT_REQUESTS).any(is_over_budget).await;
    }

    /// Blocks only for names that the query has not met.
    pub fn get_all(&self, texts: &[&str]) -> Result<Vec<Buffer>> {
        let known = || texts.iter().map(|&text| self.models.lock().get(text).map(bytes)).collect::<Option<Vec<_>>>();
        if let Some(models) = known() {
            return Ok(models);
        }
        let _turn = self.fetching.lock();
        if let Some(models) = known() {
            return Ok(models);
        }
        // On a thread and a runtime of its own, since the caller's runtime may have no other thread to drive it.
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(self.load_all(texts.iter().map(|&text| text.into()).collect()))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("gbdt-store".into()).spawn_scoped(scope, fetch)?;
            thread.join().map_err(|_| exec_datafusion_err!("the object store panicked while a model was read"))?
        })
    }

    async fn load(&self, text: &str) -> Result<Model> {
        if let Some(model) = self.models.lock().get(text).cloned() {
            return Ok(model);
        }
        let (name, wanted) = Name::with_version(text)?;
        let versions = self.store.versions(&name).await?;
        let model = match (versions.first(), versions.last()) {
            (Some(oldest), Some(newest)) => {
                let number = wanted.unwrap_or(newest.number);
                if versions.iter().all(|version| version.number != number) {
                    let (oldest, newest) = (oldest.number, newest.number);
                    return plan_err!(
                        "model '{name}' has no version {number}. Its oldest is {oldest} and its newest {newest}"
                    );
                }
                self.read_checked(&name, number).await?
            }
            // `CREATE MODEL Churn` makes 'churn', as SQL folds a name that is not quoted.
            _ if text.contains(|letter: char| letter.is_ascii_uppercase()) => {
                Box::pin(self.load(&text.to_ascii_lowercase())).await?
            }
            _ => return Err(self.store.unknown(&name).await),
        };
        Ok(self.models.lock().entry(text.into()).or_insert(model).clone())
    }

    async fn read_checked(&self, name: &Name, number: u32) -> Result<Model> {
        let model = Arc::new(UInt8Array::new(self.store.read(name, number).await?.into(), None));
        Stored::keep_keys(&(Arc::clone(&model) as ArrayRef));
        Stored::new(model.values()).open().map_err(|error| {
            exec_datafusion_err!(
                "cannot open model '{name}@{number}' in {}: {error}. SHOW VERSIONS IN MODEL lists the other versions",
                self.store.location
            )
        })?;
        Ok(model)
    }
}
