//! A map that forgets what has not been used for long.

use std::borrow::Borrow;
use std::hash::Hash;

use ahash::HashMap;

/// It holds at most twice this many bytes, and at least the last so many that were used.
const GENERATION_BYTES: usize = 48 << 20;
/// What an entry is taken to cost beside its own bytes.
const ENTRY_BYTES: usize = 128;

pub(super) struct Recent<K, V> {
    new: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    bytes: usize,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { new: HashMap::default(), old: HashMap::default(), bytes: 0 }
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub(super) fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        if let Some((value, _)) = self.new.get(key) {
            return Some(value.clone());
        }
        let (key, (value, bytes)) = self.old.remove_entry(key)?;
        self.insert(key, value.clone(), bytes);
        Some(value)
    }

    pub(super) fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.bytes > GENERATION_BYTES {
            (self.old, self.bytes) = (std::mem::take(&mut self.new), 0);
        }
        self.bytes += bytes + ENTRY_BYTES;
        self.new.insert(key, (value, bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_is_forgotten() {
        let mut map = Recent::default();
        for key in 0..10 {
            map.insert(key, (), GENERATION_BYTES / 2);
            assert!(map.get(&0).is_some());
        }
        assert!(map.get(&1).is_none());
    }
}
