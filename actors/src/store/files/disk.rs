//! The values of a state folder, as its server has them: checked before sled opens them, and replaced
//! as a whole by a compaction or an import.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::check::{Checked, check};
use super::commit::Acknowledged;
use super::database::{Database, wait_until_closed};
use super::log::{self, Log};
use super::values::{ValueChanges, Values, VisitValue, damaged, is_damage};
use crate::os;
use crate::store::error::StoreError;
use crate::store::keys;

const DATA: &str = "data";
/// The files that are being replaced. They are the store only while there is no [`DATA`].
const OLD: &str = "data.old";
const COMPACTED: &str = "data.new";
/// The files that an import or a repair fills.
pub(in crate::store) const STAGED: &str = "data.import";

/// How much a compaction copies before other requests get their turn.
const STEP: (usize, usize) = (1024, 256 << 10);
/// A compaction that makes no step for this long has lost its process.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(in crate::store) struct Disk {
    state: PathBuf,
    /// Whether the store has format 1, and so has yet to get its first acknowledged commit.
    is_format_1: bool,
    /// It is dropped after a failure, since sled then refuses writes until it is reopened.
    open: Option<Open>,
    /// Why the store was refused. It stays refused, since the check may read all of it.
    refusal: Option<StoreError>,
}

struct Open {
    database: Database,
    acknowledged: File,
    compaction: Option<Compaction>,
}

/// A copy of the rows that is under way. It gets every change to the keys that it has passed.
struct Compaction {
    token: String,
    copy: Database,
    /// The first key that has yet to be copied.
    next: String,
    stepped: Instant,
}

/// The folder that has sled's files.
pub(super) fn data_folder(state: &Path) -> PathBuf {
    let is_cut_short = !state.join(DATA).exists() && state.join(OLD).exists();
    state.join(if is_cut_short { OLD } else { DATA })
}

/// Checks the files of a state folder, and changes nothing.
pub(super) fn check_state(state: &Path, is_format_1: bool) -> io::Result<Checked> {
    let missing = || damaged("`acknowledged`, the record of its last commit, cannot be read");
    let acknowledged = match is_format_1 {
        true => None,
        false => Some(Acknowledged::read(state)?.ok_or_else(missing)?),
    };
    check(&data_folder(state), acknowledged)
}

pub(in crate::store) fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

impl Disk {
    pub(in crate::store) fn new(state: PathBuf, is_format_1: bool) -> Self {
        Self { state, is_format_1, open: None, refusal: None }
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Open, &Path) -> io::Result<T>) -> io::Result<T> {
        if let Some(refusal) = &self.refusal {
            return Err(io::Error::other(refusal.clone()));
        }
        let mut open = match self.open.take().map_or_else(|| without_panic(|| self.open()), Ok) {
            Err(error) if is_damage(&error) => {
                return Err(io::Error::other(self.refusal.insert(error.into()).clone()));
            }
            open => open?,
        };
        let done = without_panic(|| work(&mut open, &self.state));
        match &done {
            Ok(_) => self.open = Some(open),
            Err(error) if is_damage(error) => {
                let commit = open.database.commit;
                Acknowledged { commit, layout: None, is_suspect: true }
                    .write(&open.acknowledged)?;
            }
            Err(_) => {
                // On a full disk, the half of a copy must not keep the room.
                drop(open);
                remove_folder(&self.state.join(COMPACTED))?;
            }
        }
        done
    }

    /// After a failure, the next request opens whichever files are in place.
    fn replace(&mut self, name: &str, new: Database) -> io::Result<()> {
        let open = self.open.take().ok_or_else(|| io::Error::other(StoreError::Closed))?;
        match without_panic(|| open.replace(&self.state, name, new)) {
            Ok(open) => self.open = Some(open),
            Err(error) => return remove_folder(&self.state.join(COMPACTED)).and(Err(error)),
        }
        Ok(())
    }

    fn open(&mut self) -> io::Result<Open> {
        let (state, data) = (&self.state, self.state.join(DATA));
        wait_until_closed(&data_folder(state))?;
        let Checked { commit, unusable, .. } = check_state(state, self.is_format_1)?;
        unusable.iter().try_for_each(fs::remove_file)?;
        if data_folder(state) != data {
            fs::rename(state.join(OLD), &data)?;
        }
        let database = Database::open(&data)?;
        let acknowledged = Acknowledged::open(state)?;
        let mut open = Open { database, acknowledged, compaction: None };
        if commit.number == 0 && commit != Default::default() {
            // The rows are of format 1. Their first commit takes the id of the last entry from its row.
            let last_id = open.database.get(keys::LAST_ID)?;
            open.database.commit = commit;
            open.database.apply(&[(keys::LAST_ID.into(), last_id)].into())?;
        } else if open.database.commit != commit {
            return Err(damaged("sled did not recover its last commit"));
        }
        open.acknowledge()?;
        if self.is_format_1 {
            open.acknowledged.sync_all()?;
        }
        os::sync_folder(state)?;
        [OLD, COMPACTED].iter().try_for_each(|name| remove_folder(&state.join(name)))?;
        self.is_format_1 = false;
        Ok(open)
    }

    /// Notes which segment is in which slot, so that the next opening need not read every row.
    fn close(&self, Open { database, acknowledged, compaction }: Open) -> io::Result<()> {
        let commit = database.commit;
        database.close()?;
        let layout = Some(log::layout(&Log::open(&self.state.join(DATA))?.headers()?));
        Acknowledged { commit, layout, is_suspect: false }.write(&acknowledged)?;
        compaction.map_or(Ok(()), |it| it.discard(&self.state))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.open.take().map(|open| self.close(open)) {
            tracing::debug!(%error, "the store did not close in order, so its next opening reads more");
        }
    }
}

/// sled asserts much about its files. The check lets no damage through that is known to fail those.
fn without_panic<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("sled cannot read it")))
}

impl Open {
    fn acknowledge(&self) -> io::Result<()> {
        Acknowledged { commit: self.database.commit, ..Default::default() }
            .write(&self.acknowledged)
    }

    /// Puts `new`, whose files are in the folder `name`, in the place of the database.
    fn replace(self, state: &Path, name: &str, mut new: Database) -> io::Result<Self> {
        new.commit.number = self.database.commit.number;
        new.apply(&ValueChanges::new())?;
        let commit = new.commit;
        let new = new.before_rename()?;
        self.database.close()?;
        fs::rename(state.join(DATA), state.join(OLD))?;
        fs::rename(state.join(name), state.join(DATA))?;
        os::sync_folder(state)?;
        let database = new.map_or_else(|| Database::open(&state.join(DATA)), Ok)?;
        let open = Self { database, ..self };
        if open.database.commit != commit {
            return Err(damaged("sled did not recover its last commit"));
        }
        open.acknowledge()?;
        remove_folder(&state.join(OLD))?;
        os::sync_folder(state).map(|()| open)
    }

    /// Copies some more of the rows, and gives the copy once it has them all.
    fn compact(&mut self, state: &Path, token: &str) -> io::Result<Option<Database>> {
        let Compaction { mut copy, next, .. } = match self.compaction.take() {
            Some(compaction) if compaction.token == token => compaction,
            // An earlier copy may hold what has been removed since it began.
            other => {
                other.map_or(Ok(()), |it| it.discard(state))?;
                remove_folder(&state.join(COMPACTED))?;
                let copy = Database::open(&state.join(COMPACTED))?;
                Compaction {
                    token: token.into(),
                    copy,
                    next: String::new(),
                    stepped: Instant::now(),
                }
            }
        };
        let (mut rows, mut bytes, mut rest) = (ValueChanges::new(), 0, None);
        self.database.scan("", &next, &mut |key, value| {
            if rows.len() >= STEP.0 || bytes >= STEP.1 {
                rest = Some(key);
                return Ok(false);
            }
            bytes += value.len();
            Ok(rows.insert(key, Some(value)).is_none())
        })?;
        copy.apply(&rows)?;
        if let Some(next) = rest {
            let (token, copy) = (token.into(), copy.checkpoint()?);
            self.compaction = Some(Compaction { token, copy, next, stepped: Instant::now() });
            return Ok(None);
        } else if copy.commit.sums != self.database.commit.sums {
            return Err(damaged("its rows are not those that were committed"));
        }
        Ok(Some(copy))
    }
}

impl Compaction {
    fn discard(self, state: &Path) -> io::Result<()> {
        self.copy.close()?;
        remove_folder(&state.join(COMPACTED))
    }
}

impl Values for Disk {
    fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.with(|open, _| open.database.get(key))
    }

    fn scan(&mut self, prefix: &str, from: &str, visit: VisitValue<'_>) -> io::Result<()> {
        self.with(|open, _| open.database.scan(prefix, from, visit))
    }

    fn apply(&mut self, changes: &ValueChanges) -> io::Result<()> {
        self.with(|open, state| {
            open.database.apply(changes)?;
            open.acknowledge()?;
            let Some(mut compaction) = open.compaction.take() else { return Ok(()) };
            let passed = changes.range(..compaction.next.clone());
            let passed: ValueChanges = passed.map(|(key, it)| (key.clone(), it.clone())).collect();
            // A failure of the copy is no failure of this commit. The compaction starts again, and meets it itself.
            if compaction.stepped.elapsed() < ABANDONED_AFTER
                && (passed.is_empty() || compaction.copy.apply(&passed).is_ok())
            {
                open.compaction = Some(compaction);
                return Ok(());
            }
            compaction.discard(state)
        })
    }

    fn compact(&mut self, token: &str) -> io::Result<bool> {
        let copy = self.with(|open, state| open.compact(state, token))?;
        copy.map_or(Ok(false), |copy| self.replace(COMPACTED, copy).map(|()| true))
    }

    fn adopt(&mut self) -> io::Result<()> {
        let staged = self.with(|open, state| {
            open.compaction.take().map_or(Ok(()), |it| it.discard(state))?;
            // Opening a folder that is gone would make an empty one.
            fs::metadata(state.join(STAGED))?;
            let (mut staged, mut own) = (Database::open(&state.join(STAGED))?, ValueChanges::new());
            open.database.scan("", "", &mut |key, value| {
                if staged.get(&key)?.is_none() {
                    own.insert(key, Some(value));
                }
                Ok(true)
            })?;
            staged.apply(&own).map(|()| staged)
        })?;
        self.replace(STAGED, staged)
    }
}
