//! Level `full`: puts the kernel's mechanisms together around a server and its calls.

mod barrier;
mod filter;
mod meter;
pub(super) mod namespaces;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;

use flyball_policies::boundary::{Boundary, Violation};
use landlock::RulesetCreated;
use nix::sys::prctl;
use tempfile::TempDir;

pub(super) use self::meter::Meter;
use super::files::{self, Guard, Layout, Showing};
use super::sys;
use crate::sandbox::{Confinement, Mechanism, Protection, StartError};

/// `CAP_DAC_OVERRIDE` and `CAP_FOWNER`, with which root works on other users' files.
const FILE_CAPABILITIES: u32 = 1 << 1 | 1 << 3;

/// What a server holds to confine each call.
pub(super) struct Cage {
    pub meter: Meter,
    boundary: Boundary,
    layout: Layout,
    guard: Guard,
    barrier: Option<RulesetCreated>,
    /// Stands in for `/tmp` and the home folder where there are no namespaces.
    stand_in: Option<TempDir>,
}

/// What the runtime gets of a new cage.
pub(super) struct Built {
    pub cage: Cage,
    pub lost: Vec<Protection>,
    /// The proxy's listener, and then the user and network namespaces if there are any.
    pub handles: Vec<OwnedFd>,
}

impl Cage {
    /// Confines this process, which has entered its namespaces unless they are among the `lost`.
    pub(super) fn build(
        confinement: &Confinement,
        mut lost: Vec<Protection>,
        host_sockets: File,
    ) -> Result<Built, StartError> {
        let (boundary, enclosed) = (&confinement.boundary, lost.is_empty());
        let meter = Meter::new(confinement, enclosed);
        let layout = Layout::new(boundary);
        for root in layout.shown(&[Showing::Write]).filter(|root| !root.exists()) {
            let named = |error| StartError::Failed(format!("{}: {error}", root.display()));
            fs::create_dir_all(root).map_err(named)?;
        }
        let furniture = files::furnish(&layout, boundary);
        // When the machine runs out of memory, the job goes before anything else does.
        fs::write("/proc/self/oom_score_adj", "500")?;

        let (mut covers, mut stand_in, mut handles) = (None, None, Vec::new());
        if enclosed {
            let missing = |error| namespaces::unavailable(&error);
            let covers = covers.insert(files::leave_host().map_err(missing)?);
            sys::raise_loopback().map_err(missing)?;
            meter.cap_process_ids()?;
            files::build_root(&layout, confinement.memory)?;
            furniture.install(&layout, covers)?;
            for name in ["user", "net"] {
                handles.push(File::open(format!("/proc/self/ns/{name}"))?.into());
            }
        } else {
            let folder = stand_in.insert(TempDir::with_prefix("flyball-")?);
            furniture.install_in(folder.path(), &layout)?;
        }
        let mut guard = Guard::new(boundary, &layout, covers, host_sockets)?;
        if !confinement.is_trial {
            guard.begin(&layout)?;
        }
        let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;

        let mut without = |mechanism, cause: String| {
            if !confinement.allow_weaker {
                return Err(StartError::Unavailable { mechanism, cause });
            }
            lost.push(Protection { mechanism, fault: Some(cause) });
            Ok(())
        };
        let barrier = match &stand_in {
            None => barrier::inside_namespaces(&layout),
            Some(folder) => barrier::alone(&layout, folder.path(), proxy.local_addr()?.port()),
        };
        let barrier = barrier
            .map(Some)
            .or_else(|error| without(Mechanism::Landlock, error.to_string()).map(|()| None))?;
        // No call can then trace, or read the descriptors of, the server or a warden.
        prctl::set_dumpable(false).and(prctl::set_no_new_privs()).map_err(io::Error::from)?;
        let sockets = match enclosed {
            true => filter::Sockets::Ordinary,
            false if barrier.is_some() && barrier::limits_ports() => filter::Sockets::Tcp,
            false => filter::Sockets::Pairs,
        };
        filter::apply(sockets).or_else(|error| without(Mechanism::Seccomp, error.to_string()))?;

        handles.insert(0, proxy.into());
        let cage = Self { meter, boundary: boundary.clone(), layout, guard, barrier, stand_in };
        Ok(Built { cage, lost, handles })
    }

    /// Covers what has appeared, and gives what was planted and is now disarmed.
    pub(super) fn sweep(&mut self, job_ran: bool) -> io::Result<Vec<Violation>> {
        self.guard.sweep(job_ran)
    }

    /// Confines a new warden, and leaves it none of the server's descriptors.
    pub(super) fn close(self, allowed_paths: &[String]) -> io::Result<()> {
        // The folder is the server's to remove.
        let enclosed = self.stand_in.map(TempDir::keep).is_none();
        let boundary = self.boundary.narrowed(allowed_paths).map_err(io::Error::other)?;
        let mut barrier = self.barrier;
        if enclosed && !boundary.rules().allowed.is_empty() {
            files::narrow(&boundary, &self.layout)?;
            // A rule is tied to its folder, and says nothing of one that is mounted over it.
            let anew = barrier.map(|_| barrier::inside_namespaces(&self.layout));
            barrier = anew.transpose().map_err(io::Error::other)?;
        }
        self.meter.set_limits()?;
        let is_root = nix::unistd::geteuid().is_root();
        let needs_power = enclosed && is_root && self.guard.has_other_owners();
        sys::keep_capabilities(if needs_power { FILE_CAPABILITIES } else { 0 })?;
        barrier.map(RulesetCreated::restrict_self).transpose().map_err(io::Error::other)?;
        self.guard.close();
        Ok(())
    }
}
