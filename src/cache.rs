//! A least-recently-used cache whose budget is in bytes.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

pub(crate) struct Cache<K, V> {
    entries: HashMap<K, Entry<V>>,
    by_last_use: BTreeMap<u64, K>,
    clock: u64,
    bytes: usize,
    budget: usize,
}

struct Entry<V> {
    value: V,
    bytes: usize,
    last_use: u64,
}

impl<K: Copy + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(budget: usize) -> Self {
        Self { entries: HashMap::default(), by_last_use: BTreeMap::new(), clock: 0, bytes: 0, budget }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        self.by_last_use.remove(&entry.last_use);
        self.by_last_use.insert(self.clock, *key);
        entry.last_use = self.clock;
        Some(entry.value.clone())
    }

    /// The newest entry stays even if it alone is over budget, or a large model would be rebuilt for every batch.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        self.remove(&key);
        while self.bytes + bytes > self.budget && self.evict_oldest() {}
        self.clock += 1;
        self.bytes += bytes;
        self.by_last_use.insert(self.clock, key);
        self.entries.insert(key, Entry { value, bytes, last_use: self.clock });
    }

    /// Returns whether there was anything to evict.
    pub fn evict_oldest(&mut self) -> bool {
        let oldest = self.by_last_use.first_key_value().map(|(_, key)| *key);
        oldest.inspect(|key| self.remove(key)).is_some()
    }

    fn remove(&mut self, key: &K) {
        if let Some(entry) = self.entries.remove(key) {
            self.by_last_use.remove(&entry.last_use);
            self.bytes -= entry.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn evicts_the_least_recently_used_entry() {
        let mut cache = Cache::new(10);
        cache.insert(1, "a", 4);
        cache.insert(2, "b", 4);
        cache.get(&1);
        cache.insert(3, "c", 4);
        assert_eq!([1, 2, 3].map(|key| cache.get(&key)), [Some("a"), None, Some("c")]);
        cache.insert(4, "huge", 99);
        assert_eq!([1, 3, 4].map(|key| cache.get(&key)), [None, None, Some("huge")]);
    }
}
