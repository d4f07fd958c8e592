//! Reads, adds to, verifies, exports, imports and repairs the audit trail.

use std::io::{Cursor, Read};
use std::path::Path;

use flyball_actors::journal::{
    AuditError, AuditFilter, Export, Repaired, TimedRecord, Trail, Verified,
};
use flyball_actors::record::AuditLevel;
use flyball_actors::record::ending::Status;
use flyball_actors::run::ledger::Ledger;
use flyball_actors::store::StoreError;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::budget::Spent;
use flyball_policies::document::Fault;
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::changes;
use crate::error::Error;
use crate::settings::paths;
use crate::supervisor::Supervisor;

const MAX_KIND_BYTES: usize = 128;
const MAX_DATA_BYTES: usize = 1 << 20;

fn spent(past: &[TimedRecord]) -> Spent {
    Ledger::of(past).spent_at_most()
}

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
        let mut crashed = Vec::new();
        if raw {
            let keep = |job: JobSummary| {
                crashed.extend((job.status == Status::Interrupted).then_some(job))
            };
            self.journal().each_job(keep).await?;
        }
        for job in crashed {
            let past = self.journal().past(&job.id).await?;
            if let Err(error) = changes::history(self.journal(), &job.id, &past).await {
                tracing::warn!(%error, job = job.id, "the export lacks the changes of a job's last call");
            }
        }
        self.journal().export(to, raw).await
    }

    /// Does what [`import_from`](Self::import_from) does, with an export that is in memory.
    pub async fn import(&self, export: Export) -> Result<Verified, Error> {
        let (text, verified) = export.into_parts();
        match self.import_from(Cursor::new(text), None).await {
            Ok(_) => Ok(verified),
            Err(AuditError::Store(error)) => Err(error.into()),
            Err(other) => Err(StoreError::Io(other.to_string()).into()),
        }
    }

    /// Fills this store, which must have no entries yet, with all of the export in `from` or none
    /// of it. The export is verified as it is read, against `head` if that is given, and is never
    /// in memory as a whole.
    ///
    /// A job that was going on while the export was made goes on only with a new message.
    pub async fn import_from(
        &self,
        from: impl Read + Send + 'static,
        head: Option<&str>,
    ) -> Result<Verified, AuditError> {
        self.journal().import(from, head, spent).await
    }

    /// Saves all that can be read in the state folder `damaged` into the state folder `new`, which
    /// must have no entries, and tells what is lost. `damaged` is not changed.
    ///
    /// A job that may have lost entries goes on only with a new message.
    pub async fn repair(
        damaged: impl AsRef<Path>,
        new: impl AsRef<Path>,
    ) -> Result<Repaired, Error> {
        let real = |path: &Path| paths::real(Path::new("."), path, "");
        let (damaged, new) = (real(damaged.as_ref())?, real(new.as_ref())?);
        if !damaged.is_dir() {
            return Err(Error::Unfit(format!("there is no state folder at {}", damaged.display())));
        } else if new.starts_with(&damaged) {
            return Err(Error::Unfit("the new folder must be outside the damaged one".into()));
        }
        let supervisor = Self::open(new).await?;
        let repaired = supervisor.journal().repair(&damaged, spent).await;
        supervisor.shutdown().await?;
        Ok(repaired?)
    }
}
