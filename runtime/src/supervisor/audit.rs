//! The audit trail: read, added to, verified, moved and pruned.

use std::sync::{Arc, Weak};
use std::time::Duration;

use flyball_actors::journal::{AuditError, Export, Filter, Trail, Verified};
use flyball_actors::record::Level;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::Fault;
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::{Shared, Supervisor, fresh};
use crate::error::Error;

/// How often a Supervisor with a retention looks for old jobs.
const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const MAX_KIND_BYTES: usize = 128;
const MAX_DATA_BYTES: usize = 1 << 20;

impl Supervisor {
    /// The audit entries that pass `filter`, of every process that uses this state folder.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use flyball::{AuditFilter, AuditLevel, Supervisor};
    ///
    /// let supervisor = Supervisor::temporary().await?;
    /// supervisor.note(None, AuditLevel::Warning, "key_rotated", "by the weekly task".into()).await?;
    ///
    /// let mut filter = AuditFilter::default();
    /// filter.level = Some(AuditLevel::Warning);
    /// assert_eq!(supervisor.audit(filter).all().await?[0].kind, "key_rotated");
    /// assert_eq!(supervisor.verify(None).await?.entries, 1);
    /// # Ok(()) }
    /// ```
    pub fn audit(&self, filter: Filter) -> Trail {
        self.journal().trail(filter)
    }

    /// Adds an entry of the program's own, to a job's chain or the store's. It is on disk when this returns.
    ///
    /// Its source is `program`, and Flyball never acts on it. `data`, at most 1 MiB, is stored as it is.
    pub async fn note(
        &self,
        job: Option<&str>,
        level: Level,
        kind: &str,
        data: Value,
    ) -> Result<(), Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
        if kind.is_empty() || kind.len() > MAX_KIND_BYTES || !kind.chars().all(is_plain) {
            return Err(Fault::new("kind", "must be 1 to 128 letters, digits and `_-.:`").into());
        } else if data.to_string().len() > MAX_DATA_BYTES {
            return Err(Fault::new("data", "is larger than 1 MiB").into());
        }
        match self.journal().note(job, level, kind.into(), data).await? {
            true => Ok(()),
            false => Err(Error::NoSuchJob(job.unwrap_or_default().into())),
        }
    }

    /// Checks the hash chains of the whole store, and gives their head.
    ///
    /// Only with a `head` from an earlier check, kept elsewhere, can it tell that a trail was
    /// rewritten or rolled back as a whole.
    pub async fn verify(&self, head: Option<&str>) -> Result<Verified, AuditError> {
        self.journal().verify(head).await
    }

    /// Writes the state as JSON Lines, while jobs go on.
    ///
    /// With `raw` it includes the values that were redacted and the files that were captured.
    pub async fn export(&self, to: impl AsyncWrite + Unpin, raw: bool) -> Result<(), AuditError> {
        self.journal().export(to, raw).await
    }

    /// Fills this store, which must have no entries yet, with all of `export` or none of it.
    pub async fn import(&self, export: Export) -> Result<Verified, Error> {
        Ok(self.journal().import(export).await?)
    }

    /// Removes the finished jobs whose last entry is older than `age`, with their fresh copies, and gives their ids.
    pub async fn prune(&self, age: Duration) -> Result<Vec<String>, Error> {
        self.clear_up_after(self.journal().prune(age).await?).await
    }

    /// Removes the fresh copies of jobs that are gone from the store, and gives the jobs' ids.
    pub(super) async fn clear_up_after(&self, gone: Vec<JobSummary>) -> Result<Vec<String>, Error> {
        let ids = Vec::from_iter(gone.iter().map(|job| job.id.clone()));
        if !gone.is_empty() {
            let left = self.journal().jobs().await?;
            let removed = tokio::task::spawn_blocking(move || fresh::remove_of(&gone, &left)).await;
            removed.map_err(|error| Error::Workspace(error.to_string()))??;
        }
        Ok(ids)
    }

    /// Prunes now, and then for as long as the Supervisor lasts.
    pub(super) async fn retain(&self, age: Duration) -> Result<(), Error> {
        self.prune(age).await?;
        let pruning = keep_pruning(Arc::downgrade(&self.0), age);
        tokio::spawn(self.0.closing.clone().run_until_cancelled_owned(pruning));
        Ok(())
    }
}

async fn keep_pruning(shared: Weak<Shared>, age: Duration) {
    loop {
        tokio::time::sleep(PRUNE_EVERY).await;
        let Some(shared) = shared.upgrade() else { return };
        if let Err(error) = Supervisor(shared).prune(age).await {
            tracing::warn!(%error, "old jobs were not pruned; that is tried again in an hour");
        }
    }
}
