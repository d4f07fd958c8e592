//! Level `full`: puts the kernel's mechanisms together around a server and its calls.

mod landlock;
mod meter;
pub(super) mod namespaces;
mod seccomp;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use ::landlock::RulesetCreated;
use flyball_policies::boundary::{Access, Boundary};
use nix::sys::prctl;
use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

pub(super) use self::meter::Meter;
use super::files::{Guard, IGNORE_FILE, Operations};
use super::intercept::{Listener, can_read_paths};
use super::wire::{Channel, Wire};
use super::{files, sys};
use crate::record::protection::{Mechanism, Protection};
use crate::sandbox::posix::{self, Layout, Visibility};
use crate::sandbox::protocol::WorkerNews;
use crate::sandbox::{Confinement, StartError};
use crate::workspace::undo::Recorder;
use crate::workspace::{MadeFiles, Repository};

/// `CAP_DAC_OVERRIDE` and `CAP_FOWNER`, with which root works on other users' files.
const FILE_CAPABILITIES: u32 = 1 << 1 | 1 << 3;

/// What a server holds to confine each call.
pub(super) struct Confined {
    pub meter: Meter,
    boundary: Boundary,
    layout: Layout,
    guard: Guard,
    operations: Operations,
    made: MadeFiles,
    /// Whether the workspace is a folder of a larger repository whose other files the job cannot see.
    is_nested: bool,
    ruleset: Option<RulesetCreated>,
    /// Stands in for `/tmp` and the home folder where there are no namespaces.
    temporary_home: Option<TempDir>,
}

/// A newly confined server, with what the runtime needs from it.
pub(super) struct Built {
    pub confined: Confined,
    pub lost: Vec<Protection>,
    /// The proxy's listener, one for each of the confinement's ports, and then the user and network namespaces if there are any.
    pub handles: Vec<OwnedFd>,
}

impl Confined {
    /// Confines this process, which has entered its namespaces unless they are among the `lost`.
    pub(super) fn build(
        confinement: &Confinement,
        mut lost: Vec<Protection>,
        host_sockets: File,
    ) -> Result<Built, StartError> {
        let (made, enclosed) = (confinement.made.clone(), lost.is_empty());
        let boundary = &confinement.boundary.with_own(made.lookup());
        let repository = Repository::find(boundary.workspace());
        let meter = Meter::new(confinement, enclosed);
        let layout =
            if confinement.is_trial { Layout::for_trial(boundary) } else { Layout::new(boundary) };
        let layout = layout.with_certificates(&confinement.mirrors, boundary);
        let mut layout = layout.with_worktrees(
            repository.as_ref().filter(|it| boundary.check(&it.common, Access::List).is_ok()),
        );
        for root in layout.shown(&[Visibility::Write]).filter(|root| !root.exists()) {
            let named = |error| StartError::Failed(format!("{}: {error}", root.display()));
            let made =
                if confinement.is_trial { could_make(root) } else { fs::create_dir_all(root) };
            made.map_err(named)?;
        }
        layout.places.retain(|(place, shown)| *shown != Visibility::Write || place.exists());
        let log = confinement.change_log.as_ref().filter(|_| !confinement.is_trial);
        let recorder = log.map(|log| Recorder::open(log, boundary)).transpose()?;
        // When the machine runs out of memory, the job goes before anything else does.
        fs::write("/proc/self/oom_score_adj", "500")?;

        let (mut masks, mut temporary_home, mut handles) = (None, None, Vec::new());
        let mut env = std::env::vars_os().collect();
        if enclosed {
            let missing = |error| namespaces::unavailable(&error);
            masks = Some(files::leave_host().map_err(missing)?);
            sys::raise_loopback().map_err(missing)?;
            meter.cap_process_ids()?;
            files::build_root(&layout, confinement.memory)?;
            if let Some(repository) =
                repository.as_ref().filter(|_| boundary.rules().repository.is_some())
            {
                files::close_parents(&repository.top, &layout)?;
            }
            posix::set_up_home(&confinement.mirrors, &layout, &mut env)?;
            for name in ["user", "net"] {
                handles.push(File::open(format!("/proc/self/ns/{name}"))?.into());
            }
        } else {
            let folder = temporary_home.insert(TempDir::with_prefix("flyball-")?);
            posix::set_up_temporary_home(folder.path(), &confinement.mirrors, &layout, &mut env)?;
        }
        masks.as_mut().map(|it| it.add_ignored(confinement.git.ignore.clone())).transpose()?;
        let ignore_file = enclosed.then_some(IGNORE_FILE.as_ref());
        posix::install_git(&confinement.git, enclosed.then_some(&layout), ignore_file, &mut env)?;
        env.iter().for_each(|(name, value)| sys::set_env(name, value));
        let mut guard = Guard::new(boundary, &made, &layout, masks, host_sockets)?;
        if !confinement.is_trial {
            guard.begin(&layout)?;
        }
        let mut operations = Operations::new(boundary, &made, recorder);
        let is_nested =
            repository.as_ref().is_some_and(|it| boundary.check(&it.top, Access::List).is_err());
        if let Some(repository) =
            repository.filter(|_| !confinement.is_trial && can_read_paths(enclosed))
        {
            // Git reports an index that it cannot read, and a nested workspace is then given no repository.
            _ = operations.mask_index(&repository);
        }
        // On the machine's own loopback, a port's number is that of the server behind it.
        let ports = confinement.ports.iter().map(|port| if enclosed { *port } else { 0 });
        let listeners =
            [0].into_iter().chain(ports).map(|it| TcpListener::bind((Ipv4Addr::LOCALHOST, it)));
        let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        let ports = listeners
            .iter()
            .map(|it| Ok(it.local_addr()?.port()))
            .collect::<io::Result<Vec<_>>>()?;

        let mut without = |mechanism, cause: String| {
            if !confinement.allow_weaker {
                return Err(StartError::Unavailable { mechanism, cause });
            }
            lost.push(Protection { mechanism, fault: Some(cause) });
            Ok(())
        };
        let ruleset = match &temporary_home {
            None => landlock::inside_namespaces(&layout),
            Some(folder) => landlock::alone(&layout, folder.path(), &ports),
        };
        let ruleset = ruleset
            .map(Some)
            .or_else(|error| without(Mechanism::Landlock, error.to_string()).map(|()| None))?;
        // No call can then trace, or read the descriptors of, the server or a monitor.
        prctl::set_dumpable(false).and(prctl::set_no_new_privs()).map_err(io::Error::from)?;
        let sockets = match enclosed {
            true => seccomp::Sockets::Ordinary,
            false if ruleset.is_some() && landlock::limits_ports() => seccomp::Sockets::Tcp,
            false => seccomp::Sockets::Pairs,
        };
        seccomp::apply(sockets).or_else(|error| without(Mechanism::Seccomp, error.to_string()))?;

        handles.splice(0..0, listeners.into_iter().map(Into::into));
        let boundary = boundary.clone();
        let confined = Self {
            meter,
            boundary,
            layout,
            guard,
            operations,
            made,
            is_nested,
            ruleset,
            temporary_home,
        };
        Ok(Built { confined, lost, handles })
    }

    /// Masks what has appeared, and adds what it found to `news`.
    pub(super) fn sweep(&mut self, job_ran: bool, news: &mut WorkerNews) -> io::Result<()> {
        let planted =
            self.guard.sweep(job_ran, &mut |from, to| self.operations.before_quarantine(from, to));
        let made = self.made.settle().into_iter();
        news.made
            .extend(made.map(|(path, version)| (path.to_string_lossy().into_owned(), version)));
        news.refused.extend(self.operations.take_refused());
        news.planted.extend(planted?);
        Ok(())
    }

    /// Adds the files that the job has made in its other workers.
    pub(super) fn learn(&self, made: MadeFiles) {
        self.made.extend(Vec::from(made));
    }

    /// Answers the next operation at which one of a call's processes is stopped.
    pub(super) fn answer(&mut self, listener: &Listener, in_background: bool) -> io::Result<()> {
        listener
            .answer(|operation| self.operations.decide(operation, in_background, &mut self.guard))
    }

    /// How long the server may sleep before the meter or the change log has work.
    pub(super) fn wait(&self) -> Duration {
        self.operations.wait().into_iter().fold(self.meter.wait(), Duration::min)
    }

    /// Logs the files that the job has finished changing.
    pub(super) fn settle(&mut self) {
        self.operations.settle();
    }

    /// Logs what a call's processes may be about to change, when they outlive it.
    pub(super) fn before_release(&mut self) -> io::Result<()> {
        self.operations.before_release()
    }

    /// Ends the change log's part. The job's processes must have ended.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.operations.finish()
    }

    /// Confines a new monitor, and leaves it none of the server's descriptors. The server gets the
    /// listener for the call's operations by `handover`.
    pub(super) fn confine_call(
        self,
        allowed_paths: &[String],
        handover: Channel,
    ) -> io::Result<()> {
        // The server removes the temporary home, not the monitor.
        let enclosed = self.temporary_home.map(TempDir::keep).is_none();
        let boundary = self.boundary.narrowed(allowed_paths).map_err(io::Error::other)?;
        let mut ruleset = self.ruleset;
        if enclosed && !boundary.rules().allowed.is_empty() {
            files::narrow(&boundary, &self.layout)?;
            // A rule is tied to its folder, and says nothing of one that is mounted over it.
            let anew = ruleset.map(|_| landlock::inside_namespaces(&self.layout));
            ruleset = anew.transpose().map_err(io::Error::other)?;
        }
        self.meter.set_limits()?;
        let is_root = nix::unistd::geteuid().is_root();
        let needs_power = enclosed && is_root && self.guard.has_other_owners();
        sys::keep_capabilities(if needs_power { FILE_CAPABILITIES } else { 0 })?;
        ruleset.map(RulesetCreated::restrict_self).transpose().map_err(io::Error::other)?;
        self.guard.close();

        // Without a listener, the job's own credential files stay hidden and git's settings stay read-only.
        let listener = match Listener::install(self.operations.needs_reads()) {
            Err(error) if self.operations.is_recording() => return Err(error),
            listener => listener.ok(),
        };
        let workspace = self.boundary.workspace();
        if self.is_nested && !(listener.is_some() && self.operations.needs_reads()) {
            // Git would commit the repository's other files as deleted.
            let above = workspace.parent().unwrap_or(workspace);
            sys::set_env("GIT_CEILING_DIRECTORIES".as_ref(), above.as_os_str());
        } else {
            // Each of the job's folders is a mount of its own.
            sys::set_env("GIT_DISCOVERY_ACROSS_FILESYSTEM".as_ref(), "1".as_ref());
        }
        listener.map(|it| handover.send(&(), &[it.as_fd()])).transpose()?;
        Ok(())
    }
}

/// Whether a missing folder could be made. A trial makes none, since its job may yet be refused.
fn could_make(folder: &Path) -> io::Result<()> {
    let above = folder.ancestors().find(|it| it.exists()).unwrap_or(folder);
    Ok(access(&above.join("."), AccessFlags::W_OK)?)
}
