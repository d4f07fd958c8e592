//! The interface below the store: an ordered map with durable, atomic changes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

/// New values by key; `None` removes.
pub type RowChanges = BTreeMap<String, Option<String>>;

/// Where entries are kept.
pub trait Storage: Send {
    fn get(&mut self, key: &str) -> io::Result<Option<String>>;

    /// Shows `visit` the pairs whose keys start with `prefix` and sort after `after`, in order, until it returns false.
    /// A `prefix` names whole tables.
    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()>;

    /// Makes all of `changes` or none. Once this returns `Ok`, they outlast a power cut.
    fn apply(&mut self, changes: RowChanges) -> io::Result<()>;

    /// Takes one step of copying the rows into new files, which leaves out the bytes of all that was
    /// removed before the first step with this `token`. Says whether the old files are gone.
    fn compact(&mut self, _token: &str) -> io::Result<bool> {
        Ok(true)
    }

    /// Adds all the rows that were staged in the state folder, or none.
    fn adopt(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The most entries that are appended by one change.
    fn group(&self) -> usize {
        usize::MAX
    }
}

/// Storage that lasts as long as any clone of it.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<String, String>>>);

impl Storage for Memory {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        let map = self.0.lock();
        let pairs = map.range(prefix.max(after).to_owned()..).filter(|(key, _)| *key != after);
        for (key, value) in pairs.take_while(|(key, _)| key.starts_with(prefix)) {
            if !visit(key.clone(), value.clone()) {
                break;
            }
        }
        Ok(())
    }

    fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
        let mut map = self.0.lock();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        Ok(())
    }
}
