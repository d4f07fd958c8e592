//! Reads the audit trail, filtered and oldest first, and follows it as it grows.

use std::time::Duration;

use jiff::Timestamp;

use super::Journal;
use crate::record::AuditLevel;
use crate::record::entry::AuditEntry;
use crate::store::protocol::Scan;
use crate::store::{StoreError, keys, times};

/// How often a trail that is followed looks for new entries.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Which audit entries are wanted. All that is set must hold; the default takes every entry.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct AuditFilter {
    /// Selects the entries of this job.
    pub job: Option<String>,
    /// Selects the entries of this level or a higher one.
    pub level: Option<AuditLevel>,
    /// Selects the entries of one of these types. An empty list selects every type.
    pub kinds: Vec<String>,
    /// Selects the entries about this tool.
    pub tool: Option<String>,
    /// Selects the entries about a call whose tool has this among its `audit_labels`.
    pub label: Option<String>,
    /// Selects the entries from this time on.
    pub since: Option<Timestamp>,
    /// Selects the entries from before this time.
    pub until: Option<Timestamp>,
}

impl AuditFilter {
    /// Whether `entry` passes the filter. The job is not checked here, since the store has an index
    /// for it.
    pub(super) fn takes(&self, entry: &AuditEntry) -> bool {
        let labels = entry.data["labels"].as_array().map_or(&[][..], Vec::as_slice);
        self.level.is_none_or(|level| entry.level >= level)
            && (self.kinds.is_empty() || self.kinds.contains(&entry.kind))
            && self.tool.as_ref().is_none_or(|tool| entry.data["tool"] == *tool)
            && self.label.as_ref().is_none_or(|label| labels.iter().any(|it| it == label))
            && self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time < until)
    }
}

/// The audit entries that pass an [`AuditFilter`], oldest first. Only one page is in memory at a
/// time.
pub struct Trail {
    journal: Journal,
    filter: AuditFilter,
    page: std::vec::IntoIter<AuditEntry>,
    /// The position of the last entry that was read: its `seq` if one job is selected, or else its
    /// `id`. It is `None` until the first page is read.
    after: Option<u64>,
}

impl Journal {
    pub fn trail(&self, filter: AuditFilter) -> Trail {
        Trail { journal: self.clone(), filter, page: Vec::new().into_iter(), after: None }
    }

    /// A position, as a trail counts them, up to which no entry passes the `since` of `filter`.
    pub(super) async fn skipped_by(&self, filter: &AuditFilter) -> Result<u64, StoreError> {
        let Some(since) = filter.since else { return Ok(0) };
        if !self.store().has_time_index()? {
            return Ok(0);
        }
        // The end is read first, since an entry that comes in between is then not skipped.
        let (job, last_id) = (filter.job.as_deref(), self.end(None).await?);
        let rows =
            self.ask(Scan { prefix: keys::TIMES.into(), after: times::key_before(since) }).await?;
        let first = rows.first().map(|(_, id)| serde_json::from_str::<u64>(id)).transpose()?;
        let skipped = first.map_or(last_id, |id| id.saturating_sub(1));
        let Some(job) = job else { return Ok(skipped) };
        let (mut low, mut high) = (0, self.end(Some(job)).await?);
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            match self.row::<u64>(keys::numbered(&keys::chain(job), middle)).await? {
                Some(id) if id <= skipped => low = middle,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }
}

impl Trail {
    /// The next entry, or `None` if there is none yet.
    pub async fn next(&mut self) -> Result<Option<AuditEntry>, StoreError> {
        loop {
            if let Some(entry) = self.page.find(|entry| self.filter.takes(entry)) {
                return Ok(Some(entry));
            }
            self.journal.sync().await?;
            let job = self.filter.job.as_deref();
            let after = match self.after {
                Some(after) => after,
                None => *self.after.insert(self.journal.skipped_by(&self.filter).await?),
            };
            let page = self.journal.entries(job, after).await?;
            let Some(last) = page.last() else { return Ok(None) };
            self.after = Some(if job.is_some() { last.seq } else { last.id });
            self.page = page.into_iter();
        }
    }

    /// The next entry, as soon as any process has written one. Dropping the future loses none.
    pub async fn follow(&mut self) -> Result<AuditEntry, StoreError> {
        loop {
            match self.next().await? {
                Some(entry) => return Ok(entry),
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Returns all remaining entries that exist now.
    pub async fn all(mut self) -> Result<Vec<AuditEntry>, StoreError> {
        let mut entries = Vec::new();
        while let Some(entry) = self.next().await? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl std::fmt::Debug for Trail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trail").field("filter", &self.filter).finish_non_exhaustive()
    }
}
