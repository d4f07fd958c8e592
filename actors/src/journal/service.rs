//! What the service reads and records: its own tables, and pages of those that can grow large.

use std::ops::Range;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{AuditFilter, Journal};
use crate::record::Record;
use crate::record::approval::ApprovalRequest;
use crate::record::entry::AuditEntry;
use crate::record::service::{JobSpend, SPEND_BUCKET_SECONDS, ScheduleRow, ScopeSpend};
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

    /// Since when a schedule is paused, if it is.
    pub async fn paused_since(&self, name: &str) -> Result<Option<Timestamp>, StoreError> {
        self.row(keys::named(keys::PAUSED, name)).await
    }

    /// Gives `take` what was spent in each quarter of an hour that `times` reach into, with its start.
    pub async fn each_spend(
        &self,
        times: Range<Timestamp>,
        mut take: impl FnMut(Timestamp, ScopeSpend),
    ) -> Result<(), StoreError> {
        self.each_quarter(keys::SPEND, times, |start, _, spent| take(start, spent)).await
    }

    /// The same for each stored job, with its id.
    pub async fn each_job_spend(
        &self,
        times: Range<Timestamp>,
        mut take: impl FnMut(&str, JobSpend),
    ) -> Result<(), StoreError> {
        self.each_quarter(keys::JOB_SPEND, times, |_, job, spent| take(job, spent)).await
    }

    async fn each_quarter<T: DeserializeOwned>(
        &self,
        table: &str,
        times: Range<Timestamp>,
        mut take: impl FnMut(Timestamp, &str, T),
    ) -> Result<(), StoreError> {
        let second = u64::try_from(times.start.as_second()).unwrap_or(0);
        let mut after =
            keys::numbered(table, (second - second % SPEND_BUCKET_SECONDS).saturating_sub(1));
        loop {
            let rows = self.ask(Scan { prefix: table.into(), after }).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            after = last.clone();
            for (key, row) in &rows {
                let read = key[table.len()..].split_at_checked(16).and_then(|(second, rest)| {
                    Some((
                        Timestamp::from_second(i64::from_str_radix(second, 16).ok()?).ok()?,
                        rest,
                    ))
                });
                let (start, rest) = read.ok_or_else(|| StoreError::Damaged(key.clone()))?;
                if start >= times.end {
                    return Ok(());
                }
                take(start, rest, serde_json::from_str(row)?);
            }
        }
    }

    /// Up to `limit` entries among `places` that pass `filter` and `also`, newest first, and
    /// where to go on. Places are counted as by [`end`](Self::end). A rare match can leave a page
    /// short, since only so many entries are read for one.
    pub async fn entries_before(
        &self,
        filter: &AuditFilter,
        also: impl Fn(&AuditEntry) -> bool,
        places: Range<u64>,
        limit: usize,
    ) -> Result<(Vec<AuditEntry>, Option<u64>), StoreError> {
        let job = filter.job.as_deref();
        let place = |entry: &AuditEntry| if job.is_some() { entry.seq } else { entry.id };
        self.sync().await?;
        let mut top = self.end(job).await?.min(places.end.saturating_sub(1));
        let skipped = self.skipped_by(filter).await?.max(places.start.saturating_sub(1));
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
