//! What the service reads and records: its own tables, and pages of those that can grow large.

use jiff::Timestamp;

use super::{AuditFilter, Journal};
use crate::record::Record;
use crate::record::approval::ApprovalRequest;
use crate::record::entry::AuditEntry;
use crate::record::service::{SPEND_BUCKET_SECONDS, ScheduleRow, ScopeSpend};
use crate::store::protocol::Scan;
use crate::store::{StoreError, keys};

/// How many entries are read at a time when paging backwards. `MOST_READ` bounds the total for one
/// page.
const WINDOW: u64 = 256;
const MOST_READ: u64 = 100 * WINDOW;

/// An approval request that is open, without its content.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenRequest {
    /// The id of the entry that holds the request.
    pub entry: u64,
    pub job: String,
    pub id: String,
}

impl Journal {
    /// Appends a record, durably, without taking the job's lease.
    pub async fn record(&self, job: Option<&str>, record: &Record) -> Result<(), StoreError> {
        self.ready().await?;
        self.push(AuditEntry::of(job, record), None);
        self.sync().await
    }

    pub async fn schedules(&self) -> Result<Vec<ScheduleRow>, StoreError> {
        Ok(self.table(keys::SCHEDULES).await?.into_iter().map(|(_, row)| row).collect())
    }

    pub async fn schedule(&self, name: &str) -> Result<Option<ScheduleRow>, StoreError> {
        self.row(keys::named(keys::SCHEDULES, name)).await
    }

    /// The id of the last entry that a webhook is done with.
    pub async fn webhook_place(&self, hook: &str) -> Result<Option<u64>, StoreError> {
        self.row(keys::named(keys::WEBHOOKS, hook)).await
    }

    /// The open requests of one job or of all, oldest first.
    pub async fn open_index(&self, job: Option<&str>) -> Result<Vec<OpenRequest>, StoreError> {
        let rows = self.table::<u64>(&job.map_or(keys::OPEN.into(), keys::open)).await?;
        let open = rows.into_iter().map(|(key, entry)| {
            let (job, id) = key.split_once('/').unwrap_or((job.unwrap_or_default(), &key));
            OpenRequest { entry, job: job.into(), id: id.into() }
        });
        let mut open: Vec<_> = open.collect();
        open.sort();
        Ok(open)
    }

    /// A request, whether it is open or has ended.
    pub async fn request(&self, id: &str) -> Result<Option<ApprovalRequest>, StoreError> {
        match self.approval_row(id).await? {
            Some(row) => self.request_of(&row, row.ended.is_none()).await.map(Some),
            None => Ok(None),
        }
    }

    /// What was spent in each quarter of an hour from `since` on, by its start.
    pub async fn spend_since(
        &self,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, ScopeSpend)>, StoreError> {
        let first =
            u64::try_from(since.as_second()).unwrap_or(0).saturating_sub(SPEND_BUCKET_SECONDS);
        let (mut all, mut after) = (Vec::new(), keys::numbered(keys::SPEND, first));
        loop {
            let rows = self.ask(Scan { prefix: keys::SPEND.into(), after }).await?;
            let Some((last, _)) = rows.last() else { return Ok(all) };
            after = last.clone();
            for (key, row) in rows {
                let second = i64::from_str_radix(&key[keys::SPEND.len()..], 16).ok();
                let start = second.and_then(|second| Timestamp::from_second(second).ok());
                all.push((start.ok_or(StoreError::Damaged(key))?, serde_json::from_str(&row)?));
            }
        }
    }

    /// Up to `limit` entries from before `before` that pass `filter` and `also`, newest first, and
    /// where to go on. Places are counted as by [`end`](Self::end). A rare match can leave a page
    /// short, since only so many entries are read for one.
    pub async fn entries_before(
        &self,
        filter: &AuditFilter,
        also: impl Fn(&AuditEntry) -> bool,
        before: u64,
        limit: usize,
    ) -> Result<(Vec<AuditEntry>, Option<u64>), StoreError> {
        let job = filter.job.as_deref();
        let place = |entry: &AuditEntry| if job.is_some() { entry.seq } else { entry.id };
        self.sync().await?;
        let mut top = self.end(job).await?.min(before.saturating_sub(1));
        let skipped = self.skipped_by(filter).await?;
        let (mut found, floor) = (Vec::new(), top.saturating_sub(MOST_READ).max(skipped));
        while top > floor && found.len() < limit {
            let bottom = top.saturating_sub(WINDOW).max(skipped);
            let (mut window, mut after) = (Vec::new(), bottom);
            while after < top {
                let page = self.entries(job, after).await?;
                after = page.last().map_or(top, place);
                window.extend(
                    page.into_iter().filter(|it| place(it) <= top && filter.takes(it) && also(it)),
                );
            }
            found.extend(window.into_iter().rev().take(limit - found.len()));
            top = found.last().filter(|_| found.len() == limit).map_or(bottom, |it| place(it) - 1);
        }
        Ok((found, (top > skipped).then_some(top + 1)))
    }
}
