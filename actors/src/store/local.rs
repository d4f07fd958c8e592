//! Rows that describe this machine, such as consents, and so are never exported or replicated.

use std::sync::Arc;

use super::connection::StoreConnection;
use super::error::StoreError;
use super::folder::{Lock, StateFolder};
use super::keys;
use super::protocol::{Get, Keep, Request, Scan};
use super::storage::RowChanges;

/// The local rows in a state folder's store. Every method blocks.
///
/// Each request opens its own connection and bypasses the queue of [`Store`](super::Store). That
/// lets synchronous code call it from an async task, and lets a replica reach its machine's store.
#[derive(Clone, Debug)]
pub struct LocalRows(pub(super) Arc<StateFolder>);

impl LocalRows {
    /// Reads the row called `name`.
    pub fn get(&self, name: &str) -> Result<Option<String>, StoreError> {
        self.ask(Get { key: keys::named(keys::LOCAL, name) })
    }

    /// Reads the values of the rows whose names start with `prefix`, in the order of their names.
    pub fn values(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        let (mut values, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.ask(Scan { prefix: keys::named(keys::LOCAL, prefix), after })?;
            let Some((last, _)) = page.last() else { return Ok(values) };
            after = last.clone();
            values.extend(page.into_iter().map(|(_, value)| value));
        }
    }

    /// Makes all of `changes` or none, durably.
    pub fn apply(&self, changes: RowChanges) -> Result<(), StoreError> {
        let rows = changes.into_iter().map(|(name, it)| (keys::named(keys::LOCAL, &name), it));
        self.ask(Keep { rows: rows.collect() })
    }

    /// Blocks `work` while no other thread or process is in this method. It is not reentrant.
    pub fn exclusively<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let _lock: Lock = self.0.lock_local_rows().map_err(StoreError::from)?;
        work()
    }

    fn ask<R: Request>(&self, request: R) -> Result<R::Response, StoreError> {
        R::response(StoreConnection::new(Arc::clone(&self.0), None).ask(&request.into())?)
    }
}
