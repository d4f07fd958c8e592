//! Decides what becomes of each operation at which a job's process was stopped.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_policies::boundary::{Access, Boundary, Exposure, Rule, Violation};
use nix::errno::Errno;

use super::guard::Guard;
use super::index_mask::IndexMask;
use super::masks::is_read_only;
use super::mounts::locate_in;
use super::settings_writer::SettingsWriter;
use crate::sandbox::linux::intercept::{NamedEntry, Operation, OperationReply, has_gone_on};
use crate::sandbox::linux::sys::is_open_for_writing;
use crate::sandbox::linux::tree::user_ticks;
use crate::workspace::undo::{Effect, Probes, Recorder};
use crate::workspace::{MadeFiles, Repository, is_bare_repository};

const MAX_REFUSALS: usize = 5;
const PROBES: Probes = Probes { has_gone_on, user_ticks, is_written: is_open_for_writing };

/// The state behind those decisions.
pub(in crate::sandbox::linux) struct Operations {
    boundary: Boundary,
    made: MadeFiles,
    mask: Option<IndexMask>,
    settings: SettingsWriter,
    recorder: Option<Recorder>,
    refused: Vec<Violation>,
}

impl Operations {
    pub(in crate::sandbox::linux) fn new(
        boundary: &Boundary,
        made: &MadeFiles,
        recorder: Option<Recorder>,
    ) -> Self {
        let (boundary, made) = (boundary.clone(), made.clone());
        Self {
            boundary,
            made,
            mask: None,
            recorder,
            settings: SettingsWriter::default(),
            refused: Vec::new(),
        }
    }

    /// Masks the repository's index from now on.
    pub(in crate::sandbox::linux) fn mask_index(
        &mut self,
        repository: &Repository,
    ) -> io::Result<()> {
        self.mask = IndexMask::new(repository, &self.boundary)?;
        Ok(())
    }

    /// Whether a process must be stopped when it only reads, too.
    pub(in crate::sandbox::linux) fn needs_reads(&self) -> bool {
        self.mask.as_ref().is_some_and(|mask| mask.has_unseen)
    }

    /// The operations that were refused since this was last asked.
    pub(in crate::sandbox::linux) fn take_refused(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.refused)
    }

    /// Whether old content is kept, so that no call may run without a listener.
    pub(in crate::sandbox::linux) fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Logs how the job's processes, which have all ended, have left the files that they changed.
    pub(in crate::sandbox::linux) fn finish(&mut self) -> io::Result<()> {
        self.recorder.as_mut().map_or(Ok(()), Recorder::finish)
    }

    /// How long until [`settle`](Self::settle) has work, if it has any.
    pub(in crate::sandbox::linux) fn wait(&self) -> Option<Duration> {
        self.recorder.as_ref()?.wait()
    }

    /// Logs the state of the paths that the job has finished changing.
    pub(in crate::sandbox::linux) fn settle(&mut self) {
        // Entries that cannot be written wait for the next operation, which fails unless they can by then.
        _ = self.recorder.as_mut().map(|recorder| recorder.settle(PROBES));
    }

    /// Logs the operations that may not have run yet, when a call ends and its processes go on.
    pub(in crate::sandbox::linux) fn before_release(&mut self) -> io::Result<()> {
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.before_release(PROBES))
    }

    /// Logs that the server moves a file of the job's aside, so that an undo finds it there.
    pub(in crate::sandbox::linux) fn before_quarantine(&mut self, from: &Path, to: &Path) {
        // The file must be moved even so, and `record` has put the failure in the call's result.
        _ = self.record(to, |recorder| {
            recorder.begin_operation(0, false);
            recorder.before_rename(from, to)
        });
    }

    pub(in crate::sandbox::linux) fn decide(
        &mut self,
        operation: Operation,
        in_background: bool,
        guard: &mut Guard,
    ) -> OperationReply {
        self.recorder
            .iter_mut()
            .for_each(|it| it.begin_operation(operation.thread(), in_background));
        let decided = match operation {
            Operation::Read(target) => self.read(&target),
            Operation::Create(target) => {
                self.change(target.locate(), true, |it, path| it.before_change(path, Effect::Keeps))
            }
            Operation::Remove(target) => self
                .change(target.locate(), false, |it, path| it.before_change(path, Effect::Removes)),
            Operation::Write(target) => self.change(target.follow(), true, |it, path| {
                it.before_change_in_place(path, Effect::Writes)
            }),
            Operation::SetMode(target) => self.change(target.follow(), false, |it, path| {
                it.before_change_in_place(path, Effect::Keeps)
            }),
            Operation::SetTimes(target) => {
                self.change(target.follow(), false, Recorder::before_setting_times)
            }
            Operation::Rename { from, to, flags } => match from.locate().ok().zip(to.locate().ok())
            {
                Some((from, to)) => self.rename(from, to, flags, guard),
                // The kernel says what is wrong with the path.
                None => Ok(OperationReply::Continue),
            },
        };
        decided.unwrap_or_else(|error| {
            OperationReply::Fail(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
        })
    }

    fn read(&self, target: &NamedEntry) -> io::Result<OperationReply> {
        let is_index = |mask: &&IndexMask| {
            mask.has_unseen
                && target.name == "index"
                && target.locate().is_ok_and(|(_, path)| mask.is_index(&path))
        };
        let mask = self.mask.as_ref().filter(is_index);
        mask.map_or(Ok(OperationReply::Continue), |mask| {
            mask.masked(&self.boundary).map(OperationReply::Open)
        })
    }

    /// Prepares for a change of one entry. One that `makes` the entry may make a credential file.
    fn change(
        &mut self,
        found: io::Result<(File, PathBuf)>,
        makes: bool,
        keep: fn(&mut Recorder, &Path) -> io::Result<()>,
    ) -> io::Result<OperationReply> {
        // The kernel says what is wrong with a path that cannot be found.
        let Ok((folder, path)) = found else { return Ok(OperationReply::Continue) };
        self.record(&path, |recorder| keep(recorder, &path))?;
        if makes {
            self.expect(&folder, &path);
        }
        Ok(OperationReply::Continue)
    }

    /// Has the old content kept. If that fails, so does the operation.
    fn record(
        &mut self,
        path: &Path,
        keep: impl FnOnce(&mut Recorder) -> io::Result<()>,
    ) -> io::Result<()> {
        self.recorder.as_mut().map_or(Ok(()), keep).map_err(|error| {
            let is_limit = error.kind() == io::ErrorKind::QuotaExceeded;
            self.refuse(Violation::not_kept(path, is_limit));
            if is_limit { Errno::EDQUOT.into() } else { error }
        })
    }

    fn refuse(&mut self, violation: Violation) {
        if self.refused.len() < MAX_REFUSALS && !self.refused.contains(&violation) {
            self.refused.push(violation);
        }
    }

    /// Notes that a credential file is about to be the job's, unless a person's is in its place.
    fn expect(&self, folder: &File, path: &Path) {
        if self.boundary.has_credential_name(path)
            && self.boundary.exposure(path, false) == Exposure::Open
            && let Some((folder, name)) = folder.metadata().ok().zip(path.file_name())
        {
            self.made.expect(folder.ino(), name.to_owned());
        }
    }

    fn rename(
        &mut self,
        (from_folder, from): (File, PathBuf),
        (to_folder, to): (File, PathBuf),
        flags: u32,
        guard: &mut Guard,
    ) -> io::Result<OperationReply> {
        let writes_settings = flags == 0 && self.is_kept_settings(&to_folder, &from, &to);
        self.record(&to, |recorder| {
            if writes_settings {
                recorder.before_change(&to, Effect::Writes)?;
            } else if flags & libc::RENAME_EXCHANGE != 0 {
                recorder.before_rename(&to, &from)?;
            }
            recorder.before_rename(&from, &to)
        })?;
        let (outcome, reply) = if let Some(mask) = self.mask.as_ref().filter(|it| it.is_index(&to))
        {
            self.boundary.check(&from, Access::Write).map_err(|_| Errno::EACCES)?;
            // Git may go on with an index that cannot be read here, unless files are masked in it.
            let unmasked = mask.unmask(&from, &self.boundary);
            (
                unmasked.or_else(|error| if mask.has_unseen { Err(error) } else { Ok(Ok(())) })?,
                OperationReply::Continue,
            )
        } else if writes_settings {
            let lock = from.file_name().unwrap_or_default();
            (self.settings.commit(&to_folder, lock.as_ref(), &to)?, OperationReply::Done)
        } else if guard.move_folder((&from_folder, &from), (&to_folder, &to), flags)? {
            (Ok(()), OperationReply::Done)
        } else {
            // Under a new name, a person's file that is not masked yet must not become the job's.
            if !self.boundary.has_credential_name(&from)
                || self.boundary.exposure(&from, false) == Exposure::Open
            {
                self.expect(&to_folder, &to);
            }
            (Ok(()), OperationReply::Continue)
        };
        let Err(violation) = outcome else { return Ok(reply) };
        self.refuse(violation);
        Ok(OperationReply::Fail(Errno::EPERM))
    }

    /// Whether git is saving the settings of a repository that only the rule on git's files protects.
    fn is_kept_settings(&self, folder: &File, lock: &Path, path: &Path) -> bool {
        let Some(name) = path.file_name().filter(|it| *it == "config" || *it == "config.worktree")
        else {
            return false;
        };
        let is_kept_for_git = match self.boundary.check(path, Access::Write) {
            Err(violation) => violation.rule == Rule::Git,
            Ok(()) => path.parent().is_some_and(is_bare_repository),
        };
        is_kept_for_git
            && lock == path.with_added_extension("lock")
            && locate_in(folder, name).and_then(|it| is_read_only(&it)).unwrap_or(false)
    }
}
