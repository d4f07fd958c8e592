//! The level `full` on macOS. Before each call, a `survey` finds what the boundary hides or protects, and
//! that becomes the call's `profile`. After it, what the call has left for git or a shell to obey is quarantined.

mod profile;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flyball_policies::boundary::{Access, Boundary, Exposure, Violation};
use serde::{Deserialize, Serialize};

use self::profile::{Profile, Rules};
use self::survey::Survey;
use crate::os::{self, Resolve};
use crate::sandbox::environment::Variables;
use crate::sandbox::posix::{self, Layout, Visibility, quarantine, system};
use crate::sandbox::{Confinement, StartError};
use crate::workspace::handle;

const LAUNCHER: &str = "/usr/bin/sandbox-exec";

/// Where Homebrew's servers keep their data, which is no part of any program.
const SERVER_DATA: &[&str] = &["/usr/local/var", "/opt/homebrew/var"];

/// The Xcode in which git, cc and python3 of `/usr/bin` find their programs: the selected one, or else the usual one.
fn xcode() -> Option<PathBuf> {
    let places = [
        "/private/var/select/developer_dir",
        "/private/var/db/xcode_select_link",
        "/Applications/Xcode.app",
    ];
    let selected = places.iter().find_map(|it| Path::new(it).resolved().ok())?;
    selected.ancestors().find(|it| it.extension().is_some_and(|it| it == "app")).map(Into::into)
}

fn launcher() -> PathBuf {
    let stand_in = cfg!(feature = "unix-switch").then(|| env::var_os(os::SWITCH)).flatten();
    stand_in.map_or(LAUNCHER.into(), PathBuf::from)
}

/// What the profiles of one worker's calls share.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Shared {
    /// The job's own home folder, which is also its temporary one.
    home: PathBuf,
    /// Git's list of the files to pass over. The job cannot change it or its folder.
    ignore_file: PathBuf,
    /// This program. It is each call's monitor, outside the sandbox, so no call may change it.
    program: PathBuf,
    ports: Vec<u16>,
}

impl Shared {
    /// Fills a worker's `folder`, and points `env` there. Gives the proxy's listener, and then one for
    /// each of the confinement's ports.
    pub(super) fn set_up(
        folder: &Path,
        program: &Path,
        confinement: &Confinement,
        env: &mut Variables,
    ) -> Result<(Self, Vec<TcpListener>), StartError> {
        if !os::is_program(&launcher()) {
            return Err(StartError::NoFullSandbox(format!("{LAUNCHER} is missing")));
        }
        let (folder, layout) = (folder.resolved()?, Layout::new(&confinement.boundary));
        let (home, ignore_file) = (folder.join("home"), folder.join("ignore"));
        for root in layout.shown(&[Visibility::Write]).chain([&*home]).filter(|it| !it.exists()) {
            fs::create_dir_all(root)
                .map_err(|it| StartError::Failed(format!("{}: {it}", root.display())))?;
        }
        posix::set_up_temporary_home(&home, &confinement.mirrors, &layout, env)?;
        posix::install_git(&confinement.git, None, Some(&ignore_file), env)?;
        // pip would have macOS check certificates, which a call cannot ask it to.
        env.entry("PIP_USE_DEPRECATED".into()).or_insert("legacy-certs".into());

        let bind = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let listeners = (0..=confinement.ports.len()).map(bind).collect::<io::Result<Vec<_>>>()?;
        let own = listeners.iter().map(|it| Ok(it.local_addr()?.port()));
        // The job is on the machine's loopback, so it reaches a listed port directly.
        let listed = confinement.ports.iter().filter(|port| **port != 0).map(|port| Ok(*port));
        let ports = own.chain(listed).collect::<io::Result<_>>()?;
        Ok((Self { home, ignore_file, program: program.into(), ports }, listeners))
    }
}

/// One call's sandbox.
pub(super) struct Seatbelt {
    boundary: Boundary,
    /// The hooks and settings that were there before the call, which it cannot change.
    trusted: BTreeSet<PathBuf>,
}

impl Seatbelt {
    /// Gives the command that runs, inside the sandbox, the program and arguments that are added to it.
    pub(super) fn prepare(
        shared: &Shared,
        confinement: &Confinement,
        allowed_paths: &[String],
    ) -> io::Result<(Self, Command)> {
        let (seatbelt, rules) = Self::with_rules(shared, confinement, allowed_paths)?;
        let Profile { text, parameters } = Profile::of(&rules);
        let mut command = Command::new(launcher());
        command
            .arg("-p")
            .arg(text)
            .args(parameters.iter().flat_map(|it| ["-D".as_ref(), &**it]))
            .arg("--");
        Ok((seatbelt, command))
    }

    fn with_rules(
        shared: &Shared,
        confinement: &Confinement,
        allowed_paths: &[String],
    ) -> io::Result<(Self, Rules)> {
        let boundary = confinement.boundary.with_own(confinement.made.lookup());
        let boundary = boundary.narrowed(allowed_paths).map_err(io::Error::other)?;
        let layout = Layout::new(&boundary).with_certificates(&confinement.mirrors, &boundary);
        let Survey { marks, controls } = Survey::of(&boundary)?;
        write_ignore_file(
            shared,
            confinement,
            marks.iter().filter(|it| *it.1 > Exposure::ReadOnly).map(|it| it.0),
        )?;

        let shown = layout.shown(&[Visibility::System, Visibility::Toolchain, Visibility::Cache]);
        let data = SERVER_DATA.iter().map(PathBuf::from);
        let hidden = system::secrets(&boundary, &layout)
            .into_iter()
            .chain(data)
            .chain(boundary.rules().state.clone());
        // Within the job's own folders, the survey has the last word.
        let is_elsewhere = |(place, _): &(PathBuf, _)| {
            !boundary.roots(Access::Read).any(|it| place.starts_with(it))
        };
        let around = shown
            .map(Path::to_owned)
            .chain(xcode())
            .map(|it| (it, Exposure::ReadOnly))
            .chain(hidden.map(|it| (it, Exposure::Hidden)));
        let own = [
            (shared.home.clone(), Exposure::Open),
            (shared.ignore_file.clone(), Exposure::ReadOnly),
            (shared.program.clone(), Exposure::ReadOnly),
        ];
        let places = around.filter(is_elsewhere).chain(marks).chain(own).collect();
        let rules = Rules { places, ports: shared.ports.clone(), sockets: shared.home.clone() };
        Ok((Self { boundary, trusted: controls.into_keys().collect() }, rules))
    }

    /// Quarantines the hooks and dangerous settings that have appeared since the call began.
    pub(super) fn sweep(&self) -> io::Result<Vec<Violation>> {
        let (mut planted, mut outcome) = (Vec::new(), Ok(()));
        for (path, violation) in Survey::of(&self.boundary)?.controls {
            let moved = match quarantine::is_harmless(&path, violation.rule, &self.boundary) {
                _ if self.trusted.contains(&path) => continue,
                Ok(true) => continue,
                Err(error) if handle::is_gone(&error) => continue,
                _ => quarantine::move_aside(&path, &mut |_, _| ()),
            };
            planted.push(violation);
            outcome = outcome.and(moved);
        }
        outcome.map(|()| planted)
    }
}

/// Lists the `hidden` files for git, so that `git add -A` passes over them.
fn write_ignore_file<'a>(
    shared: &Shared,
    confinement: &Confinement,
    hidden: impl Iterator<Item = &'a PathBuf>,
) -> io::Result<()> {
    let workspace = confinement.boundary.workspace();
    let patterns = hidden
        .filter(|it| it.starts_with(workspace))
        .flat_map(|it| posix::ignore_patterns(it, workspace));
    let lines: Vec<_> = [confinement.git.ignore.clone()].into_iter().chain(patterns).collect();
    // Another call's git may be reading the file.
    let mut draft =
        tempfile::NamedTempFile::new_in(shared.ignore_file.parent().unwrap_or(&shared.home))?;
    draft.write_all(&lines.join(&b'\n'))?;
    Ok(draft.persist(&shared.ignore_file).map(drop)?)
}
