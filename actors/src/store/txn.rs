//! A transaction, which reads its own changes and then commits them all at once.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::StoreError;
use super::storage::{RowChanges, Storage};

pub(super) struct Txn<'a> {
    storage: &'a mut dyn Storage,
    changes: RowChanges,
    /// The value of [`LATEST_SECOND`](super::keys::LATEST_SECOND) once it was read, since each entry needs it.
    pub(super) latest_second: Option<u64>,
}

impl<'a> Txn<'a> {
    pub(super) fn new(storage: &'a mut dyn Storage) -> Self {
        Self { storage, changes: RowChanges::new(), latest_second: None }
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, StoreError> {
        let parse = |text: &str| {
            serde_json::from_str(text).map_err(|e| StoreError::Damaged(format!("{key}: {e}")))
        };
        match self.changes.get(key) {
            Some(changed) => changed.as_deref().map(parse).transpose(),
            None => self.storage.get(key)?.as_deref().map(parse).transpose(),
        }
    }

    /// Reads a whole table in order, with the prefix taken off its keys.
    pub(super) fn table<T: DeserializeOwned>(
        &mut self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let mut rows = RowChanges::new();
        self.storage.scan(prefix, "", &mut |key, value| rows.insert(key, Some(value)).is_none())?;
        let changed =
            self.changes.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        rows.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
        let present = rows.into_iter().filter_map(|(key, value)| Some((key, value?)));
        present
            .map(|(key, value)| Ok((key[prefix.len()..].to_owned(), serde_json::from_str(&value)?)))
            .collect()
    }

    pub(super) fn put(&mut self, key: String, value: &impl Serialize) -> Result<(), StoreError> {
        self.put_text(key, serde_json::to_string(value)?);
        Ok(())
    }

    pub(super) fn put_text(&mut self, key: String, text: String) {
        self.changes.insert(key, Some(text));
    }

    pub(super) fn remove(&mut self, key: String) {
        self.changes.insert(key, None);
    }

    pub(super) fn commit(self) -> Result<(), StoreError> {
        if !self.changes.is_empty() {
            self.storage.apply(self.changes)?;
        }
        Ok(())
    }
}
