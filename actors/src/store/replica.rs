//! One job's store in memory, kept in step with a log that other machines read and write too.
//!
//! A commit is made here first, and stands only if its entries become the log's next page. If
//! another's page came first, the commit is taken back and made again after that one.

use std::io;

use flyball_policies::privacy::{Classed, Mode, PrivacySettings, Redactor};
use serde::Deserialize;

use super::error::StoreError;
use super::protocol::{Commit, StoreRequest, StoreResponse};
pub use super::shared_limits::{LimitRequest, LimitResponse};
use super::storage::{Memory, RowChanges, Storage};
use super::txn::Txn;
use super::{handler, keys, shared_limits};
use crate::record::entry::AuditEntry;
use crate::record::redact;

/// How many times in a row a commit may lose to another machine's.
const MAX_TRIES: usize = 200;

/// What one commit adds to the shared log.
#[derive(Debug, Default)]
pub struct Page {
    /// The commit's entries and their raw data.
    pub text: String,
    /// Whether the page holds a secret or a personal value that was detected.
    pub is_private: bool,
    /// The ids of the approval requests that the page opens; `ended` has those that it ends.
    pub opened: Vec<String>,
    pub ended: Vec<String>,
    /// The remembered answers that the page adds, by id.
    pub answers: RowChanges,
}

/// A job's log, and the state that the job shares with all others. Every method blocks.
pub trait SharedLog: Send {
    /// The text of each page that others have added since this was last asked.
    fn news(&mut self) -> Result<Vec<String>, StoreError>;

    /// Appends `page` durably, or gives `false` if another page came first.
    fn append(&mut self, page: &Page) -> Result<bool, StoreError>;

    /// Gives every remembered answer by id (`None` if revoked), or `None` if nothing has changed.
    fn answers(&mut self) -> Result<Option<RowChanges>, StoreError>;

    /// Sends `count` to where its window is kept for all jobs, to be [answered](LimitRequest::answer) there.
    fn count(&mut self, count: &LimitRequest) -> Result<LimitResponse, StoreError>;
}

pub struct Replica {
    rows: Memory,
    shared: Box<dyn SharedLog>,
    /// How often the remembered answers have changed.
    changes: u64,
    /// Finds the private values that `warn` mode leaves in entries. It is set once the job has started.
    detector: Option<Option<Redactor>>,
    /// After a failure nobody knows whether the last page stands, so no other may follow it.
    failure: Option<StoreError>,
}

impl Replica {
    /// Makes an empty replica. `classes` are the privacy classes of this machine's folders.
    pub fn new(shared: impl SharedLog + 'static, classes: &[Classed]) -> Result<Self, StoreError> {
        let mut rows = Memory::default();
        let mut txn = Txn::new(&mut rows);
        for folder in classes {
            txn.put(keys::named(keys::CLASSES, &folder.path.to_string_lossy()), folder)?;
        }
        txn.commit()?;
        Ok(Self { rows, shared: Box::new(shared), changes: 0, detector: None, failure: None })
    }

    pub(super) fn ask(&mut self, request: &StoreRequest) -> Result<StoreResponse, StoreError> {
        match (&self.failure, request) {
            (_, StoreRequest::Leave(_)) => Ok(StoreResponse::Done),
            (Some(failure), _) => Err(failure.clone()),
            (None, _) => self.answer(request).inspect_err(|it| self.failure = Some(it.clone())),
        }
    }

    fn answer(&mut self, request: &StoreRequest) -> Result<StoreResponse, StoreError> {
        if let Some(counted) = shared_limits::ask(request, |count| self.shared.count(count)) {
            return counted;
        }
        for _ in 0..MAX_TRIES {
            self.catch_up()?;
            let mut draft = RowEditor {
                rows: &mut self.rows,
                made: RowChanges::new(),
                before: RowChanges::new(),
            };
            let response = handler::answer(&mut draft, request)?;
            let RowEditor { made, before, .. } = draft;
            let mut page = page(made);
            if !page.text.is_empty() {
                page.is_private = self.is_private(request)?;
                if !self.shared.append(&page)? {
                    self.rows.apply(before)?;
                    continue;
                }
            }
            return Ok(match response {
                StoreResponse::Signal(own) => {
                    StoreResponse::Signal(own.saturating_add(self.changes))
                }
                other => other,
            });
        }
        Err(StoreError::Down("the job's log changes too fast to append to it; try again".into()))
    }

    fn catch_up(&mut self) -> Result<(), StoreError> {
        for page in self.shared.news()? {
            let rows = page.lines().filter_map(|line| line.split_once('\t'));
            let (mut entries, mut raw) = (Vec::new(), Vec::new());
            for (key, value) in rows {
                match key.starts_with(keys::ENTRIES) {
                    true => entries.push(value.to_owned()),
                    false => raw.push((key.to_owned(), value.to_owned())),
                }
            }
            let mut txn = Txn::new(&mut self.rows);
            handler::restore(&mut txn, &entries, &raw)?;
            txn.commit()?;
        }
        if let Some(answers) = self.shared.answers()? {
            let row = |(id, it): (String, _)| (keys::named(keys::REMEMBERED, &id), it);
            self.rows.apply(answers.into_iter().map(row).collect())?;
            self.changes += 1;
        }
        Ok(())
    }

    fn is_private(&mut self, request: &StoreRequest) -> Result<bool, StoreError> {
        let StoreRequest::Commit(Commit { entries, .. }) = request else { return Ok(false) };
        if self.detector.is_none() {
            let all = Txn::new(&mut self.rows).table::<AuditEntry>(keys::ENTRIES)?;
            let start = all.iter().find(|(_, it)| it.kind == "job_started" && !it.is_note());
            self.detector = start.map(|(_, start)| detector(start)).transpose()?;
        }
        let mut detector = self.detector.as_mut().and_then(Option::as_mut);
        Ok(entries.iter().any(|entry| {
            entry.raw.as_ref().is_some_and(|raw| *raw != entry.data)
                || detector.as_mut().is_some_and(|it| redact::finds_any(it, entry))
        }))
    }
}

fn detector(start: &AuditEntry) -> Result<Option<Redactor>, StoreError> {
    let privacy = &start.data["settings"]["privacy"];
    if privacy["mode"] != Mode::Warn.as_str() {
        return Ok(None);
    }
    let mut privacy = PrivacySettings::deserialize(privacy)?;
    privacy.mode = Mode::Redact;
    Redactor::new(&privacy, &[]).map(Some).map_err(|it| StoreError::Damaged(it.to_string()))
}

/// Builds a page from changed rows. Tables are derived from entries, so their rows are left out.
fn page(made: RowChanges) -> Page {
    let mut page = Page::default();
    for (key, value) in made {
        let name = key.rsplit('/').next().unwrap_or_default().to_owned();
        match value {
            Some(value) if key.starts_with(keys::ENTRIES) || key.starts_with(keys::RAW_ENTRIES) => {
                page.text.extend([&key, "\t", &value, "\n"]);
            }
            Some(_) if key.starts_with(keys::OPEN) => page.opened.push(name),
            None if key.starts_with(keys::OPEN) => page.ended.push(name),
            answer if key.starts_with(keys::REMEMBERED) => drop(page.answers.insert(name, answer)),
            _ => {}
        }
    }
    page
}

/// Changes rows and remembers their old values, so that a commit can be rolled back.
struct RowEditor<'a> {
    rows: &'a mut Memory,
    made: RowChanges,
    before: RowChanges,
}

impl Storage for RowEditor<'_> {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.rows.get(key)
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        self.rows.scan(prefix, after, visit)
    }

    fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
        for key in changes.keys() {
            let before = self.rows.get(key)?;
            self.before.entry(key.clone()).or_insert(before);
        }
        self.made.extend(changes.clone());
        self.rows.apply(changes)
    }
}
