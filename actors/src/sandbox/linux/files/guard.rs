//! Updates the masks as the job's folders change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Exposure, OwnFiles, Rule, Violation};
use nix::fcntl::{RenameFlags, renameat2};

use super::masks::{Masks, is_read_only};
use super::mounts::{at, locate, unless_gone};
use super::survey::{MaskNeed, Survey};
use crate::sandbox::posix::{Layout, Visibility, quarantine, system};
use crate::workspace::MadeFiles;

pub(in crate::sandbox::linux) struct Guard {
    boundary: Boundary,
    survey: Survey,
    /// There are no masks without namespaces. The guard can then only quarantine.
    masks: Option<Masks>,
    writable: Vec<PathBuf>,
    system_secrets: Vec<PathBuf>,
    made: MadeFiles,
    /// The hidden entries that their names would hide in another folder too.
    credentials: BTreeSet<PathBuf>,
    /// The folders that must stay where they are, since a rule names a path in them.
    fixed: HashSet<PathBuf>,
    /// Protected entries that a person made.
    trusted: HashSet<PathBuf>,
    /// Protected entries that the job may have made. They stay writable, and are judged each time.
    watched: BTreeMap<PathBuf, Violation>,
    own_sockets: HashSet<(PathBuf, u64)>,
    /// The machine's `/proc/net/unix`.
    host_sockets: File,
}

impl Guard {
    pub(in crate::sandbox::linux) fn new(
        boundary: &Boundary,
        made: &MadeFiles,
        layout: &Layout,
        masks: Option<Masks>,
        host_sockets: File,
    ) -> io::Result<Self> {
        // A manifest's allowed paths are enforced for each call, not here.
        let mut rules = boundary.rules().clone();
        rules.allowed.clear();
        let boundary = Boundary::new(rules).map_err(io::Error::other)?;
        Ok(Self {
            survey: Survey::new(boundary.clone(), &layout.places, masks.is_some()),
            writable: layout.shown(&[Visibility::Write]).map(Path::to_owned).collect(),
            system_secrets: Vec::new(),
            boundary,
            masks,
            made: made.clone(),
            credentials: BTreeSet::new(),
            fixed: HashSet::new(),
            trusted: HashSet::new(),
            watched: BTreeMap::new(),
            own_sockets: HashSet::new(),
            host_sockets,
        })
    }

    /// Masks what is there before the job runs anything.
    pub(in crate::sandbox::linux) fn begin(&mut self, layout: &Layout) -> io::Result<()> {
        if self.masks.is_some() {
            self.system_secrets = system::secrets(&self.boundary, layout);
        }
        self.sweep(false, &mut |_, _| ()).map(drop)
    }

    /// Whether a writable folder belongs to another user.
    pub(in crate::sandbox::linux) fn has_other_owners(&self) -> bool {
        self.survey.has_other_owners()
    }

    /// Closes the descriptors in a forked process.
    pub(in crate::sandbox::linux) fn close(self) {
        self.survey.close();
    }

    /// Masks or quarantines all that has changed, and gives what was quarantined. If the job has had no process
    /// since the last sweep, the changes are a person's. `before_move` gets the old and new path of each quarantined entry.
    pub(in crate::sandbox::linux) fn sweep(
        &mut self,
        job_ran: bool,
        before_move: &mut dyn FnMut(&Path, &Path),
    ) -> io::Result<Vec<Violation>> {
        let (findings, mut outcome) = self.survey.walk();
        self.survey.touched_tracked().for_each(|path| self.made.note_tracked(path));
        // The sweep goes on after an error, so that a job cannot keep a hook by causing one.
        let mut note = |done, path: &Path| {
            if let (Ok(()), Err(error)) = (&outcome, unless_gone(done)) {
                outcome = Err(at(path)(error));
            }
        };
        if let Some(masks) = &self.masks {
            // The kernel removes a mask when its file is replaced from outside the sandbox.
            self.system_secrets.iter().for_each(|path| note(masks.hide(path), path));
        }
        for (path, need) in findings {
            let done = match need {
                MaskNeed::Hide => self.hide(&path),
                MaskNeed::Keep => {
                    self.protect_or_watch(&path, self.boundary.check(&path, Access::Write), job_ran)
                }
                MaskNeed::GitControl => {
                    self.protect_or_watch(&path, Err(Violation::git_control(&path)), job_ran)
                }
                MaskNeed::Socket => self.hide_unless_own(&path, job_ran),
            };
            note(done, &path);
        }

        let mut quarantined = Vec::new();
        for (path, violation) in std::mem::take(&mut self.watched) {
            let harmless = quarantine::is_harmless(&path, violation.rule, &self.boundary);
            let done = match unless_gone(harmless).transpose() {
                None => continue,
                Some(Ok(true)) => Ok(_ = self.watched.insert(path.clone(), violation)),
                Some(_) if !job_ran => self.keep(&path),
                Some(_) => quarantine::move_aside(&path, before_move).map(|()| {
                    quarantined.push(violation.clone());
                    self.watched.insert(path.clone(), violation);
                }),
            };
            note(done, &path);
        }
        outcome.map(|()| quarantined)
    }

    fn hide(&mut self, path: &Path) -> io::Result<()> {
        let Some(masks) = &mut self.masks else { return Ok(()) };
        masks.hide(path)?;
        if let Some(root) = self.writable.iter().find(|root| path.starts_with(root)) {
            masks.ignore(path, root)?;
        }
        // A mask moves with its folder, but the rules hold by path. In `node_modules`, or in the
        // place of a tracked file, even a credential would be open to file tools and to the next run.
        let is_credential = self.boundary.hides_by_name(path) && !self.boundary.conceals(path);
        self.credentials.extend(is_credential.then(|| path.to_owned()));
        self.pin_above(path, !is_credential)
    }

    /// Moves a folder that is pinned for its credentials alone, if they stay hidden in the new place.
    /// Each end is given by its parent and its path. Says whether it did; otherwise the kernel decides.
    pub(super) fn move_folder(
        &mut self,
        (from_parent, from): (&File, &Path),
        (to_parent, to): (&File, &Path),
        flags: u32,
    ) -> io::Result<bool> {
        let inside =
            self.credentials.range(from.to_owned()..).map_while(|it| it.strip_prefix(from).ok());
        let inside: Vec<_> = inside.map(Path::to_owned).collect();
        let Some((old_name, new_name)) = from.file_name().zip(to.file_name()) else {
            return Ok(false);
        };
        if inside.is_empty() || self.credentials.contains(from) || self.fixed.contains(from) {
            return Ok(false);
        }
        let by_rules = self.boundary.with_own(OwnFiles::default());
        let may_move = flags & !libc::RENAME_NOREPLACE == 0
            && [from, to].iter().all(|it| by_rules.check(it, Access::Write).is_ok())
            && inside.iter().all(|it| by_rules.exposure(&to.join(it), false) == Exposure::Hidden);
        if !may_move {
            return Ok(false);
        }
        self.pin_above(to, false)?;
        // Pinned, neither parent can move any more. So this shows that the paths still name them.
        let identity = |it: &File| it.metadata().map(|it| (it.dev(), it.ino()));
        for (parent, path) in [(from_parent, from), (to_parent, to)] {
            if identity(parent)? != identity(&locate(path.parent().unwrap_or(path))?)? {
                return Ok(false);
            }
        }
        let Some(masks) = &self.masks else { return Ok(false) };
        let flags = RenameFlags::from_bits_truncate(flags);
        masks.with_pin_lifted(from, || {
            Ok(renameat2(from_parent, old_name, to_parent, new_name, flags)?)
        })?;
        for path in inside {
            self.credentials.remove(&from.join(&path));
            unless_gone(self.hide(&to.join(path)))?;
        }
        Ok(true)
    }

    fn protect_or_watch(
        &mut self,
        path: &Path,
        writing: Result<(), Violation>,
        job_ran: bool,
    ) -> io::Result<()> {
        // Git removes a submodule with its `.git` file, and a job could make such a file anyway.
        let is_submodule = path.ends_with(".git")
            && path.is_file()
            && !self.writable.iter().any(|root| Some(&**root) == path.parent());
        let unknown = (job_ran || is_submodule)
            && !self.trusted.contains(path)
            && !is_read_only(&locate(path)?)?;
        match writing {
            _ if self.watched.contains_key(path) => Ok(()),
            Err(violation) if unknown && matches!(violation.rule, Rule::Git | Rule::Protected) => {
                self.watched.insert(path.to_owned(), violation);
                Ok(())
            }
            _ => self.keep(path),
        }
    }

    fn keep(&mut self, path: &Path) -> io::Result<()> {
        self.trusted.insert(path.to_owned());
        self.masks.as_ref().map(|masks| masks.keep(path)).transpose()?;
        self.pin_above(path, true)
    }

    /// Keeps the job from moving the folders above `path`. Unless they are `fixed`, the server may.
    fn pin_above(&mut self, path: &Path, fixed: bool) -> io::Result<()> {
        let Some(masks) = &mut self.masks else { return Ok(()) };
        let movable =
            |it: &&Path| self.writable.iter().any(|root| it.starts_with(root) && it != root);
        path.ancestors().skip(1).take_while(movable).try_for_each(|folder| {
            self.fixed.extend(fixed.then(|| folder.to_owned()));
            masks.pin(folder)
        })
    }

    /// A socket leads to its server from any namespace, and a read-only mount does not stop it.
    fn hide_unless_own(&mut self, path: &Path, job_ran: bool) -> io::Result<()> {
        let identity = (path.to_owned(), path.symlink_metadata()?.ino());
        if self.own_sockets.contains(&identity) {
            return Ok(());
        }
        if job_ran && !is_read_only(&locate(path)?)? && !self.is_bound_on_host(path)? {
            self.own_sockets.insert(identity);
            return Ok(());
        }
        self.masks.as_ref().map_or(Ok(()), |masks| masks.hide(path))
    }

    fn is_bound_on_host(&mut self, path: &Path) -> io::Result<bool> {
        let mut table = Vec::new();
        self.host_sockets.rewind()?;
        self.host_sockets.read_to_end(&mut table)?;
        // The last of eight columns is the path as its server gave it, which may be relative.
        let is_this = |line: &str| {
            let bound = line.split_ascii_whitespace().skip(7).collect::<Vec<_>>().join(" ");
            !bound.is_empty() && path.ends_with(bound.trim_start_matches(['.', '/']))
        };
        Ok(String::from_utf8_lossy(&table).lines().any(is_this))
    }
}
