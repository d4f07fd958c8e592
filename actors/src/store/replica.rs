//! One job's store in memory, kept in step with a log that other machines read and write too.
//!
//! A commit is made here first, and stands only if its entries become the log's next page. If
//! another's page came first, the commit is taken back and made again after that one.

use std::io;

use flyball_policies::privacy::{Classed, Mode, PrivacySettings, Redactor};
use serde::Deserialize;

pub use super::counting::{Count, Counted};
use super::protocol::{Request, Response, StoreError};
use super::storage::{Changes, Memory, Storage};
use super::txn::Txn;
use super::{book, counting, keys};
use crate::entry::Entry;
use crate::veil;

/// How often in a row a commit may come second.
const MOST_TRIES: usize = 200;

/// What a commit adds.
#[derive(Debug, Default)]
pub struct Page {
    /// Its entries and their raw data.
    pub text: String,
    /// Whether it holds a secret or a personal value that was detected.
    pub is_private: bool,
    /// The ids of the approval requests that it opens, and of those that it ends.
    pub opened: Vec<String>,
    pub ended: Vec<String>,
    /// The remembered answers that it adds, by id.
    pub answers: Changes,
}

/// A job's log, and what the job shares with all others. These block.
pub trait Shared: Send {
    /// The text of each page that others have added since this was last asked.
    fn news(&mut self) -> Result<Vec<String>, StoreError>;

    /// Adds `page` durably, unless there is news.
    fn append(&mut self, page: &Page) -> Result<bool, StoreError>;

    /// Every remembered answer by its id, `None` if it was revoked, unless none has changed.
    fn answers(&mut self) -> Result<Option<Changes>, StoreError>;

    /// Has `count` [answered](Count::answer) where its window is kept for all jobs.
    fn count(&mut self, count: &Count) -> Result<Counted, StoreError>;
}

pub struct Replica {
    rows: Memory,
    shared: Box<dyn Shared>,
    /// How often the remembered answers have changed.
    changes: u64,
    /// Once the job has started: what finds the private values that `warn` mode leaves in its entries.
    screen: Option<Option<Redactor>>,
    /// After a failure nobody knows whether the last page stands, so no other may follow it.
    failure: Option<StoreError>,
}

impl Replica {
    /// `classes` are those of this machine's folders.
    pub fn new(shared: impl Shared + 'static, classes: &[Classed]) -> Result<Self, StoreError> {
        let mut rows = Memory::default();
        let mut txn = Txn::new(&mut rows);
        for folder in classes {
            txn.put(keys::named(keys::CLASSES, &folder.path.to_string_lossy()), folder)?;
        }
        txn.commit()?;
        Ok(Self { rows, shared: Box::new(shared), changes: 0, screen: None, failure: None })
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Response, StoreError> {
        match (&self.failure, request) {
            (_, Request::Leave { .. }) => Ok(Response::Done),
            (Some(failure), _) => Err(failure.clone()),
            (None, _) => self.answer(request).inspect_err(|it| self.failure = Some(it.clone())),
        }
    }

    fn answer(&mut self, request: &Request) -> Result<Response, StoreError> {
        if let Some(counted) = counting::ask(request, |count| self.shared.count(count)) {
            return counted;
        }
        for _ in 0..MOST_TRIES {
            self.catch_up()?;
            let mut draft =
                Draft { rows: &mut self.rows, made: Changes::new(), before: Changes::new() };
            let response = book::answer(&mut draft, request)?;
            let Draft { made, before, .. } = draft;
            let mut page = page(made);
            if !page.text.is_empty() {
                page.is_private = self.is_private(request)?;
                if !self.shared.append(&page)? {
                    self.rows.apply(before)?;
                    continue;
                }
            }
            return Ok(match response {
                Response::Signal(own) => Response::Signal(own.saturating_add(self.changes)),
                other => other,
            });
        }
        Err(StoreError::Down("the job writes too fast to get a word in; try again".into()))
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
            book::restore(&mut txn, &entries, &raw)?;
            txn.commit()?;
        }
        if let Some(answers) = self.shared.answers()? {
            let row = |(id, it): (String, _)| (keys::named(keys::REMEMBERED, &id), it);
            self.rows.apply(answers.into_iter().map(row).collect())?;
            self.changes += 1;
        }
        Ok(())
    }

    fn is_private(&mut self, request: &Request) -> Result<bool, StoreError> {
        let Request::Commit { entries, .. } = request else { return Ok(false) };
        if self.screen.is_none() {
            let all = Txn::new(&mut self.rows).table::<Entry>(keys::ENTRIES)?;
            let start = all.iter().find(|(_, it)| it.kind == "job_started" && !it.is_note());
            self.screen = start.map(|(_, start)| screen(start)).transpose()?;
        }
        let mut screen = self.screen.as_mut().and_then(Option::as_mut);
        Ok(entries.iter().any(|entry| {
            entry.raw.as_ref().is_some_and(|raw| *raw != entry.data)
                || screen.as_mut().is_some_and(|it| veil::redact(it, &mut entry.data.clone()))
        }))
    }
}

fn screen(start: &Entry) -> Result<Option<Redactor>, StoreError> {
    let privacy = &start.data["settings"]["privacy"];
    if privacy["mode"] != Mode::Warn.as_str() {
        return Ok(None);
    }
    let mut privacy = PrivacySettings::deserialize(privacy)?;
    privacy.mode = Mode::Redact;
    Redactor::new(&privacy, &[]).map(Some).map_err(|it| StoreError::Damaged(it.to_string()))
}

/// The tables follow from the entries, so a page holds none of their rows.
fn page(made: Changes) -> Page {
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

/// Changes rows, and notes what they were.
struct Draft<'a> {
    rows: &'a mut Memory,
    made: Changes,
    before: Changes,
}

impl Storage for Draft<'_> {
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

    fn apply(&mut self, changes: Changes) -> io::Result<()> {
        for key in changes.keys() {
            let before = self.rows.get(key)?;
            self.before.entry(key.clone()).or_insert(before);
        }
        self.made.extend(changes.clone());
        self.rows.apply(changes)
    }
}
