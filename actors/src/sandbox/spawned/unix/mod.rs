//! The runtime's end of a call on macOS.
//!
//! ```text
//! runtime ─ monitor ─ sandbox-exec, which becomes the command or tool
//! ```
//!
//! The monitor stays outside the sandbox. It kills the call's processes when its socket closes, as it does
//! when the runtime dies.

mod monitor;
mod processes;
mod seatbelt;
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod sys;
mod tree;

use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::Child;

use self::monitor::{Assignment, MONITOR, Order, Update};
use self::seatbelt::Shared;
use super::roles::{self, Stdio, Task};
use crate::record::protection::Mechanism;
use crate::sandbox::environment::Variables;
#[cfg(not(target_os = "linux"))]
pub(in crate::sandbox) use crate::sandbox::posix::{read_signs, start_idle};
use crate::sandbox::protocol::{Abilities, Started, WorkerNews};
use crate::sandbox::{Confinement, Exit, SandboxLevel, StartError};

pub(in crate::sandbox) fn abilities() -> Abilities {
    Abilities {
        level: SandboxLevel::Full,
        mechanisms: &[Mechanism::Seatbelt],
        trials: "reading writing secrets letter_case links cloning moving job_file state network proxy variables \
                 memory processes file_size",
        // Apple does not document the profile language, so only a trial shows what it does on this machine.
        needs_proof: true,
    }
}

/// Tries to read the runtime's variables.
pub(in crate::sandbox) fn try_escape(runtime: u32) -> io::Result<()> {
    let text = processes::variables(runtime.cast_signed())?;
    let has_any = memchr::memmem::find(&text, b"PATH=").is_some();
    has_any.then_some(()).ok_or_else(|| io::Error::other("its variables were left out"))
}

pub(super) fn play(role: &[&str]) -> io::Result<()> {
    match role {
        [MONITOR, socket] => monitor::serve(sys::adopt_socket(socket)?),
        [roles::IDLE] => Ok(nix::unistd::setsid().map(drop)?),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// What the calls of one worker share.
pub(super) struct Site {
    program: PathBuf,
    confinement: Confinement,
    /// The monitors' variables, which still name the user's own folders.
    env: Variables,
    id: u64,
    /// At the level `full`, the worker's own folder and what its calls may reach.
    shared: Option<(tempfile::TempDir, Shared)>,
}

impl Site {
    /// Sets up a worker, and points `env` at its home folder.
    pub(super) fn new(
        program: &Path,
        confinement: &Confinement,
        env: &mut Variables,
    ) -> Result<Started<Self>, StartError> {
        let (program, confinement) = (program.to_owned(), confinement.clone());
        let mut site =
            Self { program, confinement, env: env.clone(), id: fastrand::u64(..), shared: None };
        let mut listeners = Vec::new();
        if site.confinement.level == SandboxLevel::Full {
            let folder = tempfile::TempDir::with_prefix("flyball-")?;
            let shared;
            (shared, listeners) =
                Shared::set_up(folder.path(), &site.program, &site.confinement, env)?;
            site.shared = Some((folder, shared));
        }
        let mut listeners = listeners.into_iter();
        Ok(Started {
            process: site,
            lost: Vec::new(),
            proxy: listeners.next(),
            listeners: listeners.collect(),
        })
    }

    pub(super) fn start(
        &self,
        task: Task,
        env: io::Result<Variables>,
        allowed_paths: &[String],
        Stdio { input, output, errors }: Stdio,
    ) -> io::Result<Call> {
        let assignment = Assignment {
            confinement: self.confinement.clone(),
            shared: self.shared.as_ref().map(|it| it.1.clone()),
            worker: self.id,
            task,
            env: env.map(Vec::from_iter).map_err(|error| error.to_string()),
            allowed_paths: allowed_paths.to_vec(),
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let words = roles::command(&self.program, &[MONITOR, &theirs.as_raw_fd().to_string()]);
        let mut command = Command::new(&self.program);
        command.args(&words[1..]).env_clear().envs(&self.env).stdout(output).stderr(errors);
        command.stdin(input.map_or_else(std::process::Stdio::null, Into::into));
        sys::start_apart(&mut command, theirs.as_raw_fd());
        let monitor = tokio::process::Command::from(command).spawn()?;
        ours.set_nonblocking(true)?;
        let socket = BufReader::new(UnixStream::from_std(ours)?).lines();
        Ok(Call { monitor, socket, unsent: io::Cursor::new(monitor::line(&assignment)?) })
    }
}

/// A call with its monitor. Dropping it kills the call. Nothing is lost if one of its futures is dropped.
pub(super) struct Call {
    monitor: Child,
    socket: Lines<BufReader<UnixStream>>,
    unsent: io::Cursor<Vec<u8>>,
}

impl Call {
    async fn next(&mut self) -> io::Result<Update> {
        match self.socket.get_mut().write_all_buf(&mut self.unsent).await {
            // A monitor that has ended by itself has left its last update to be read.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
            _ => {}
        }
        let line = self.socket.next_line().await?;
        let silent = || {
            io::Error::other(
                "the call's monitor ended without a word; does this program call `worker_main`?",
            )
        };
        match serde_json::from_str(&line.ok_or_else(silent)?)? {
            Update::Failed(cause) => Err(io::Error::other(cause)),
            update => Ok(update),
        }
    }

    /// Waits for the task to end, and tells whether all of the call's processes have.
    pub(super) async fn exited(&mut self) -> io::Result<(Exit, bool)> {
        loop {
            if let Update::Exited { exit, alone } = self.next().await? {
                return Ok((exit, alone));
            }
        }
    }

    /// Ends the call, and kills its processes unless it `lives_on`.
    pub(super) async fn end(&mut self, lives_on: bool) -> io::Result<WorkerNews> {
        let order = if lives_on { Order::Release } else { Order::Kill };
        self.unsent.get_mut().extend(monitor::line(&order)?);
        let news = self.gone().await?;
        if !lives_on {
            self.monitor.wait().await?;
        }
        Ok(news)
    }

    /// Waits until the processes that lived on have ended by themselves.
    pub(super) async fn gone(&mut self) -> io::Result<WorkerNews> {
        loop {
            if let Update::Ended(news) = self.next().await? {
                return Ok(news);
            }
        }
    }
}
