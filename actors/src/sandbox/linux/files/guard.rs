//! Keeps the covers in step with the job's folders as they change.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Rule, Violation};

use super::covers::{Covers, is_read_only};
use super::layout::{Layout, Showing};
use super::mounts::{at, locate, unless_gone};
use super::survey::{Need, Survey};
use super::{planted, system};

pub(in crate::sandbox::linux) struct Guard {
    boundary: Boundary,
    survey: Survey,
    /// `None` where there are no namespaces: then only what is planted can be dealt with.
    covers: Option<Covers>,
    writable: Vec<PathBuf>,
    system_secrets: Vec<PathBuf>,
    /// Protected entries that a person made.
    trusted: HashSet<PathBuf>,
    /// Protected entries that the job may have made. They stay writable, and are judged each time.
    suspects: BTreeMap<PathBuf, Violation>,
    own_sockets: HashSet<(PathBuf, u64)>,
    /// The machine's `/proc/net/unix`.
    host_sockets: File,
}

impl Guard {
    pub(in crate::sandbox::linux) fn new(
        boundary: &Boundary,
        layout: &Layout,
        covers: Option<Covers>,
        host_sockets: File,
    ) -> io::Result<Self> {
        // Allowed paths are kept call by call.
        let mut rules = boundary.rules().clone();
        rules.allowed.clear();
        let boundary = Boundary::new(rules).map_err(io::Error::other)?;
        Ok(Self {
            survey: Survey::new(boundary.clone(), layout),
            writable: layout.shown(&[Showing::Write]).map(Path::to_owned).collect(),
            system_secrets: Vec::new(),
            boundary,
            covers,
            trusted: HashSet::new(),
            suspects: BTreeMap::new(),
            own_sockets: HashSet::new(),
            host_sockets,
        })
    }

    /// Covers what is there before the job runs anything.
    pub(in crate::sandbox::linux) fn begin(&mut self, layout: &Layout) -> io::Result<()> {
        if self.covers.is_some() {
            self.system_secrets = system::secrets(&self.boundary, layout);
        }
        self.sweep(false).map(drop)
    }

    /// Whether a writable folder belongs to another user.
    pub(in crate::sandbox::linux) fn has_other_owners(&self) -> bool {
        self.survey.has_other_owners()
    }

    /// Closes the descriptors in a forked process. Freeing the survey there would copy every page of it.
    pub(in crate::sandbox::linux) fn close(self) {
        std::mem::forget(self.survey);
    }

    /// Deals with all that has changed, and gives what was disarmed. If the job has had no process
    /// since the last sweep, the changes are a person's.
    pub(in crate::sandbox::linux) fn sweep(&mut self, job_ran: bool) -> io::Result<Vec<Violation>> {
        let (findings, mut outcome) = self.survey.walk();
        // A job that brings about one failure must not thereby keep what it has planted.
        let mut note = |done, path: &Path| {
            if let (Ok(()), Err(error)) = (&outcome, unless_gone(done)) {
                outcome = Err(at(path)(error));
            }
        };
        if let Some(covers) = &self.covers {
            // A cover falls off when its file is replaced from outside.
            self.system_secrets.iter().for_each(|path| note(covers.hide(path), path));
        }
        for (path, need) in findings {
            let done = match need {
                Need::Hide => self.hide(&path),
                Need::Keep => {
                    self.keep_or_suspect(&path, self.boundary.check(&path, Access::Write), job_ran)
                }
                Need::Steers => {
                    self.keep_or_suspect(&path, Err(Violation::steering_git(&path)), job_ran)
                }
                Need::Socket => self.hide_unless_own(&path, job_ran),
            };
            note(done, &path);
        }

        let mut disarmed = Vec::new();
        for (path, violation) in std::mem::take(&mut self.suspects) {
            let harmless = planted::is_harmless(&path, violation.rule, &self.boundary);
            let done = match unless_gone(harmless).transpose() {
                None => continue,
                Some(Ok(true)) => Ok(_ = self.suspects.insert(path.clone(), violation)),
                Some(_) if !job_ran => self.keep(&path),
                Some(_) => planted::disarm(&path).map(|()| {
                    disarmed.push(violation.clone());
                    self.suspects.insert(path.clone(), violation);
                }),
            };
            note(done, &path);
        }
        outcome.map(|()| disarmed)
    }

    fn hide(&mut self, path: &Path) -> io::Result<()> {
        let Some(covers) = &mut self.covers else { return Ok(()) };
        covers.hide(path)?;
        if let Some(root) = self.writable.iter().find(|root| path.starts_with(root)) {
            covers.ignore(path, root)?;
        }
        // A cover moves with its folder, but a rule on the path would be left behind.
        if self.boundary.hides_by_name(path) { Ok(()) } else { self.pin_above(path) }
    }

    fn keep_or_suspect(
        &mut self,
        path: &Path,
        writing: Result<(), Violation>,
        job_ran: bool,
    ) -> io::Result<()> {
        let unknown = job_ran && !self.trusted.contains(path) && !is_read_only(&locate(path)?)?;
        match writing {
            _ if self.suspects.contains_key(path) => Ok(()),
            Err(violation) if unknown && matches!(violation.rule, Rule::Git | Rule::Protected) => {
                self.suspects.insert(path.to_owned(), violation);
                Ok(())
            }
            _ => self.keep(path),
        }
    }

    fn keep(&mut self, path: &Path) -> io::Result<()> {
        self.trusted.insert(path.to_owned());
        self.covers.as_ref().map(|covers| covers.keep(path)).transpose()?;
        self.pin_above(path)
    }

    fn pin_above(&mut self, path: &Path) -> io::Result<()> {
        let Some(covers) = &mut self.covers else { return Ok(()) };
        let movable =
            |it: &&Path| self.writable.iter().any(|root| it.starts_with(root) && it != root);
        path.ancestors().skip(1).take_while(movable).try_for_each(|folder| covers.pin(folder))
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
        self.covers.as_ref().map_or(Ok(()), |covers| covers.hide(path))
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
