//! Reading the audit trail: filtered, oldest first, and on into the future.

use std::time::Duration;

use jiff::Timestamp;

use super::Journal;
use crate::entry::Entry;
use crate::record::Level;
use crate::store::StoreError;

/// How often a trail that is followed looks for new entries.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// Which audit entries are wanted. All that is set must hold; the default takes every entry.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Filter {
    /// Only those of this job.
    pub job: Option<String>,
    /// Only those of this level or a higher one.
    pub level: Option<Level>,
    /// Only those of one of these types, unless there are none.
    pub kinds: Vec<String>,
    /// Only those about this tool.
    pub tool: Option<String>,
    /// Only those about a call whose tool has this among its `audit_labels`.
    pub label: Option<String>,
    /// Only those from this time on.
    pub since: Option<Timestamp>,
    /// Only those from before this time.
    pub until: Option<Timestamp>,
}

impl Filter {
    /// The job is left to the store, which has an index for it.
    pub(super) fn takes(&self, entry: &Entry) -> bool {
        let labels = entry.data["labels"].as_array().map_or(&[][..], Vec::as_slice);
        self.level.is_none_or(|level| entry.level >= level)
            && (self.kinds.is_empty() || self.kinds.contains(&entry.kind))
            && self.tool.as_ref().is_none_or(|tool| entry.data["tool"] == *tool)
            && self.label.as_ref().is_none_or(|label| labels.iter().any(|it| it == label))
            && self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time < until)
    }
}

/// The audit entries that pass a [`Filter`], oldest first. It holds one page of them at a time.
pub struct Trail {
    journal: Journal,
    filter: Filter,
    page: std::vec::IntoIter<Entry>,
    /// The `seq` of the last entry that was read of one job, or else its `id`.
    after: u64,
}

impl Journal {
    pub fn trail(&self, filter: Filter) -> Trail {
        Trail { journal: self.clone(), filter, page: Vec::new().into_iter(), after: 0 }
    }
}

impl Trail {
    /// The next entry, or `None` if there is none yet.
    pub async fn next(&mut self) -> Result<Option<Entry>, StoreError> {
        loop {
            if let Some(entry) = self.page.find(|entry| self.filter.takes(entry)) {
                return Ok(Some(entry));
            }
            self.journal.sync().await?;
            let job = self.filter.job.as_deref();
            let page = self.journal.entries(job, self.after).await?;
            let Some(last) = page.last() else { return Ok(None) };
            self.after = if job.is_some() { last.seq } else { last.id };
            self.page = page.into_iter();
        }
    }

    /// The next entry, as soon as any process has written one. Dropping the future loses none.
    pub async fn follow(&mut self) -> Result<Entry, StoreError> {
        loop {
            match self.next().await? {
                Some(entry) => return Ok(entry),
                None => tokio::time::sleep(LOOK_AGAIN).await,
            }
        }
    }

    /// All the entries that there are yet.
    pub async fn all(mut self) -> Result<Vec<Entry>, StoreError> {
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
