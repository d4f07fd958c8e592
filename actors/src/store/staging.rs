//! Fills a store in bounded memory: the rows go into files of their own, which the server then takes
//! over in one step.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::error::StoreError;
use super::files::{Acknowledged, Blocks, Database, STAGED, Salvage, remove_folder};
use super::folder::{FORMAT, Lock, read_format, unique_name, unknown_format};
use super::protocol::{Adopt, Commit, Get, Leave, StoreRequest};
use super::storage::Storage;
use super::txn::Txn;
use super::{Store, handler, keys};
use crate::os;
use crate::record::entry::AuditEntry;
use crate::workspace::undo::ChangeLog;

/// How much is gathered for one write.
const BATCH_BYTES: usize = 1 << 20;

/// The rows of a store that is being filled.
pub(crate) struct Staging {
    /// This is `None` after a failure.
    rows: Option<Blocks<Database>>,
    waiting_entries: Vec<String>,
    waiting_rows: Vec<(String, String)>,
    waiting_bytes: usize,
}

impl Staging {
    /// Adds an entry that is numbered and chained, as its text.
    pub(crate) fn add_entry(&mut self, text: String) -> Result<(), StoreError> {
        self.waiting_bytes += text.len();
        self.waiting_entries.push(text);
        self.write_if_due()
    }

    pub(crate) fn add_row(&mut self, key: String, value: String) -> Result<(), StoreError> {
        self.waiting_bytes += key.len() + value.len();
        self.waiting_rows.push((key, value));
        self.write_if_due()
    }

    /// Numbers and chains new entries after those that were added, and then every job's head.
    pub(crate) fn append(&mut self, entries: Vec<AuditEntry>) -> Result<(), StoreError> {
        let (writer, entries) = (unique_name()?, entries.into_iter().map(Arc::new).collect());
        let commit = Commit { writer: writer.clone(), first: 1, entries, driven: [].into() };
        for request in [commit.into(), Leave { writer }.into(), StoreRequest::Seal] {
            handler::answer(self.write()?, &request)?;
        }
        Ok(())
    }

    /// Whether the entry with this key was added.
    pub(crate) fn has_entry(&mut self, key: &str) -> Result<bool, StoreError> {
        if !self.waiting_entries.is_empty() {
            self.write()?;
        }
        Ok(self.rows.as_mut().ok_or(StoreError::Closed)?.get(key)?.is_some())
    }

    /// Reads a row of what was added so far.
    pub(crate) fn row<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, StoreError> {
        Txn::new(self.write()?).get(key)
    }

    /// Reads a whole table of what was added so far.
    pub(crate) fn table<T: DeserializeOwned>(
        &mut self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        Txn::new(self.write()?).table(prefix)
    }

    /// Reads a page of one job's entries with `seq` above `after`.
    pub(crate) fn entries(&mut self, job: &str, after: u64) -> Result<Vec<AuditEntry>, StoreError> {
        handler::entries(self.write()?, Some(job), after, false)
    }

    fn write_if_due(&mut self) -> Result<(), StoreError> {
        if self.waiting_bytes >= BATCH_BYTES {
            self.write()?;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<&mut Blocks<Database>, StoreError> {
        let mut rows = self.rows.take().ok_or(StoreError::Closed)?;
        let mut txn = Txn::new(&mut rows);
        handler::restore(&mut txn, &self.waiting_entries, &self.waiting_rows)?;
        txn.commit()?;
        (self.waiting_entries, self.waiting_rows, self.waiting_bytes) = Default::default();
        Ok(self.rows.insert(Blocks::new(rows.values.checkpoint()?)))
    }
}

impl Store {
    /// Fills this store, which must have no entries, with all that `add` stages or with nothing. It blocks.
    pub(crate) fn fill<T, E: From<StoreError>>(
        &self,
        add: impl FnOnce(&mut Staging) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.is_on_disk {
            return Err(StoreError::Io("only a state folder can be imported into".into()).into());
        } else if self.ask_blocking(Get { key: keys::LAST_ID.into() })?.is_some() {
            return Err(StoreError::NotEmpty.into());
        }
        let _alone = self
            .folder
            .lock_history(true, super::folder::SHARED_LOCK_TIMEOUT)
            .map_err(StoreError::from)?;
        self.remove_staged()?;
        let filled = self.stage_and_adopt(add);
        let removed = self.remove_staged();
        filled.and_then(|done| Ok(removed.map(|()| done)?))
    }

    fn stage_and_adopt<T, E: From<StoreError>>(
        &self,
        add: impl FnOnce(&mut Staging) -> Result<T, E>,
    ) -> Result<T, E> {
        let database = Database::open(&self.path().join(STAGED)).map_err(StoreError::from)?;
        let (waiting_entries, waiting_rows, waiting_bytes) = Default::default();
        let rows = Some(Blocks::new(database));
        let mut staging = Staging { rows, waiting_entries, waiting_rows, waiting_bytes };
        let (done, token) = (add(&mut staging)?, unique_name()?);
        staging.add_row(keys::IMPORT.into(), serde_json::json!(token).to_string())?;
        staging.write()?;
        staging.rows.map_or(Ok(()), |rows| rows.values.close()).map_err(StoreError::from)?;
        self.ask_blocking(Adopt { token })?;
        Ok(done)
    }

    /// Removes what an import that was killed has left. The caller has the history's lock alone.
    pub(crate) fn remove_staged(&self) -> Result<(), StoreError> {
        remove_folder(&self.staged_files())?;
        Ok(remove_folder(&self.path().join(STAGED))?)
    }

    /// Where an import gathers the files that belong beside the store.
    pub(crate) fn staged_files(&self) -> PathBuf {
        ChangeLog::root(self.path()).join("import")
    }
}

/// A state folder that is being repaired. No server can open it meanwhile, and nothing in it is changed.
pub(crate) struct DamagedFolder {
    path: PathBuf,
    pub(crate) rows: Salvage,
    _no_server: Option<Lock>,
}

impl DamagedFolder {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let named = |error: &dyn ToString| {
            StoreError::Io(format!("cannot repair {}: {}", path.display(), error.to_string()))
        };
        let open = || {
            let format = match read_format(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && path.join("data").exists() => {
                    None
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Err(io::Error::other("it is not a state folder"));
                }
                format => format?,
            };
            // A newer number may be damage too, if the record beside it is one of this format.
            if format > Some(FORMAT) && Acknowledged::read(path)?.is_none() {
                return Err(io::Error::other(unknown_format(path, format)));
            }
            let in_use = || io::Error::other("a flyball process has it open; stop that first");
            let _no_server = match File::open(path.join("holder")) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                file => Some(Lock::try_on(file?)?.ok_or_else(in_use)?),
            };
            Ok(Self {
                path: path.into(),
                rows: Salvage::open(path, format == Some(1))?,
                _no_server,
            })
        };
        open().map_err(|error| named(&error))
    }

    /// Copies the files beside the store's own into the state folder `to`, where `is_wanted` takes
    /// their paths there. Gives those that could not be copied.
    pub(crate) fn copy_files(&self, to: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        const OWN: [&str; 9] = [
            "socket",
            "data",
            "format",
            "acknowledged",
            "holder",
            "leases",
            "objects",
            "history",
            "local",
        ];
        let (mut failed, mut waiting) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(name) = waiting.pop() {
            let (source, target) = (self.path.join(&name), to.join(&name));
            let copied = source.symlink_metadata().and_then(|found| match found.file_type() {
                _ if OWN.iter().any(|own| name.with_extension("") == Path::new(own)) => Ok(()),
                _ if !is_wanted(&target) => Ok(()),
                kind if kind.is_file() => {
                    let mut copy = os::private_options()
                        .write(true)
                        .create(true)
                        .truncate(true)
                        .open(&target)?;
                    io::copy(&mut File::open(&source)?, &mut copy)?;
                    copy.set_permissions(found.permissions())?;
                    copy.set_modified(found.modified()?).and_then(|()| copy.sync_all())
                }
                kind if kind.is_dir() || name.as_os_str().is_empty() => {
                    os::make_private_folder(&target)?;
                    fs::read_dir(&source)?.try_for_each(|file| {
                        file.map(|file| waiting.push(name.join(file.file_name())))
                    })
                }
                kind if kind.is_symlink() => os::symlink(fs::read_link(&source)?, &target),
                _ => Ok(()),
            });
            failed.extend(copied.is_err().then_some(name));
        }
        failed
    }
}
