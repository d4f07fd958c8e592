//! What was learned from a repository's history, kept so that each commit is read only once.
//!
//! It is no part of the journal: it is not exported, and a row that is lost is only worked out again.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Journal;
use crate::record::notice::FileVersion;
use crate::store::protocol::{Get, Keep};
use crate::store::{StoreError, keys};

impl Journal {
    /// What was last cached under `name`, unless another row has taken its place.
    pub async fn cached<T: DeserializeOwned>(&self, name: &[u8]) -> Result<Option<T>, StoreError> {
        let (key, owner) = place_of(name);
        let text = self.ask(Get { key }).await?;
        // A row of another shape was written by another version, and counts as absent.
        let row = text.and_then(|text| serde_json::from_str::<(String, T)>(&text).ok());
        Ok(row.filter(|(written_for, _)| *written_for == owner).map(|(_, value)| value))
    }

    /// Caches `value` under `name`.
    pub async fn cache(&self, name: &[u8], value: &impl Serialize) -> Result<(), StoreError> {
        let (key, owner) = place_of(name);
        let rows = [(key, Some(serde_json::to_string(&(owner, value))?))].into();
        self.ask(Keep { rows }).await
    }

    /// Removes every row that may name a file or a commit, since a row does not say whose it is.
    pub(super) async fn uncache_names(&self) -> Result<(), StoreError> {
        let mut rows = self.table::<Value>(keys::CACHE).await?;
        rows.retain(|(_, row)| Vec::<FileVersion>::deserialize(&row[1]).is_err());
        let rows =
            rows.into_iter().map(|(key, _)| (keys::named(keys::CACHE, &key), None)).collect();
        self.ask(Keep { rows }).await
    }
}

/// The key of the row for `name`, and the hash that tells it from other names with that key.
/// There are 4,096 keys, which bounds the table.
fn place_of(name: &[u8]) -> (String, String) {
    let hash = hex::encode(Sha256::digest(name));
    (keys::named(keys::CACHE, &hash[..3]), hash)
}
