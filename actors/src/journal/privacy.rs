//! The folders that the user has classed, and the log of requests to models.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Arc;

use flyball_policies::privacy::{Classed, Tally};
use flyball_policies::scan::Category;
use jiff::Timestamp;
use serde::Serialize;

use super::Journal;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::record::transmission::{Delivery, Outgoing};
use crate::store::{StoreError, keys};

/// One request to a model. Nothing here is content.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Transmission {
    /// The id of the request's entry in the audit trail.
    pub id: u64,
    /// When the request was made.
    pub time: Timestamp,
    /// The job that made the request.
    pub job: String,
    /// The model's provider, or `custom` for one that a program has plugged in.
    pub provider: String,
    /// The model's name.
    pub model: String,
    /// Whether the job calls that model local.
    pub local: bool,
    /// What the request was for, such as `step`.
    pub purpose: String,
    /// What became of the request.
    pub status: Delivery,
    /// Why the request was blocked, or how it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The size of the request's body, or 0 if it was blocked.
    pub request_bytes: u64,
    /// The files whose content the request holds, as far as a file tool read them, with their
    /// classes.
    pub source_files: Vec<Arc<Classed>>,
    /// How many values in the request were replaced by placeholders.
    pub redactions: u64,
    /// How many pictures the request holds. They are not scanned.
    pub images: u64,
    /// The secrets that were found in the request, replaced or not.
    pub secrets_found: Tally,
    /// The personal data that was found in the request, replaced or not.
    pub personal_data_found: Tally,
}

impl Transmission {
    fn of(entry: AuditEntry, request: Outgoing, earlier: Option<&Self>) -> Self {
        let mut source_files = earlier.map(|it| it.source_files.clone()).unwrap_or_default();
        source_files.extend(request.source_files.into_iter().map(Arc::new));
        Self {
            id: entry.id,
            time: entry.time,
            job: entry.job.unwrap_or_default(),
            provider: request.provider,
            model: request.model,
            local: request.local,
            purpose: request.purpose,
            status: if request.blocked.is_some() { Delivery::Blocked } else { Delivery::Sent },
            reason: request.blocked,
            request_bytes: request.request_bytes,
            source_files,
            redactions: request.redactions,
            images: request.images,
            secrets_found: request.found.only(Category::Secret),
            personal_data_found: request.found.only(Category::Personal),
        }
    }
}

impl Journal {
    /// A file in the state folder that grows with each change of a class. A running job looks at its
    /// size before each call, which unlike a question to the store never waits for a commit.
    pub const CLASSES_STAMP: &str = "classes.stamp";

    /// Gives a folder a class for all jobs, durably. `standard` takes back an earlier one.
    pub async fn set_class(&self, folder: Classed) -> Result<(), StoreError> {
        self.append(Record::FolderClassed(folder));
        self.sync().await?;
        let stamp = self.store().path().join(Self::CLASSES_STAMP);
        let touch =
            move || OpenOptions::new().create(true).append(true).open(stamp)?.write_all(b".");
        Ok(tokio::task::spawn_blocking(touch).await.map_err(|_| StoreError::Closed)??)
    }

    pub async fn classes(&self) -> Result<Vec<Classed>, StoreError> {
        Ok(self.table(keys::CLASSES).await?.into_iter().map(|(_, folder)| folder).collect())
    }

    /// The requests of one job or of all, oldest first.
    pub async fn transmissions(&self, job: Option<&str>) -> Result<Vec<Transmission>, StoreError> {
        self.sync().await?;
        let (mut log, mut after) = (Vec::<Transmission>::new(), 0);
        let mut places = HashMap::<(Option<String>, u64), usize>::new();
        loop {
            let entries = self.entries(job, after).await?;
            let Some(last) = entries.last() else { return Ok(log) };
            after = if job.is_some() { last.seq } else { last.id };
            for entry in entries.into_iter().filter(|entry| entry.kind.starts_with("request_")) {
                let place = |number| places.get(&(entry.job.clone(), number)).copied();
                match entry.record()? {
                    Some(Record::RequestMade(request)) => {
                        let earlier = request.extends.and_then(place).map(|at| &log[at]);
                        places.insert((entry.job.clone(), request.number), log.len());
                        log.push(Transmission::of(entry, *request, earlier));
                    }
                    Some(Record::RequestFailed { number, failure }) => {
                        if let Some(at) = place(number) {
                            (log[at].status, log[at].reason) = (Delivery::Failed, Some(failure));
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}
