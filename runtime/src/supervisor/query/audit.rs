//! Reads, adds to, verifies, exports and imports the audit trail.

use flyball_actors::journal::{AuditError, AuditFilter, Export, Trail, Verified};
use flyball_actors::record::AuditLevel;
use flyball_actors::record::ending::Status;
use flyball_policies::document::Fault;
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::changes;
use crate::error::Error;
use crate::supervisor::Supervisor;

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
    pub fn audit(&self, filter: AuditFilter) -> Trail {
        self.journal().trail(filter)
    }

    /// Adds an entry of the program's own, to a job's chain or the store's. It is on disk when this
    /// returns.
    ///
    /// The entry's source is `program`, and Flyball never acts on it. `data`, at most 1 MiB, is
    /// stored as it is.
    pub async fn note(
        &self,
        job: Option<&str>,
        level: AuditLevel,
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
        // What a crashed job changed last is still in its change log, which no export holds.
        for job in
            self.journal().jobs().await?.iter().filter(|it| raw && it.status == Status::Interrupted)
        {
            let past = self.journal().past(&job.id).await?;
            if let Err(error) = changes::history(self.journal(), &job.id, &past).await {
                tracing::warn!(%error, job = job.id, "the export lacks the changes of a job's last call");
            }
        }
        self.journal().export(to, raw).await
    }

    /// Fills this store, which must have no entries yet, with all of `export` or none of it.
    pub async fn import(&self, export: Export) -> Result<Verified, Error> {
        Ok(self.journal().import(export).await?)
    }
}
