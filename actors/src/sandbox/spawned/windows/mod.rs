//! A call on Windows. It runs in a job object of its own, inside the one of its worker, which has the limits.
//! The kernel ends the processes of a job object when its last handle closes, as it does when the runtime dies.

#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod job;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::boundary::Boundary;
use tokio::process::Child;
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, CREATE_SUSPENDED};

use self::job::{Job, Limits};
use super::roles::{self, Stdio, Task};
use crate::os;
use crate::record::protection::Mechanism;
use crate::sandbox::environment::Variables;
use crate::sandbox::hint::Signs;
use crate::sandbox::protocol::{Abilities, NOT_STARTED, Started, WorkerNews};
use crate::sandbox::{Confinement, Exit, SandboxLevel, StartError};

/// How often the processes that live on after their call are counted.
const PAUSE: Duration = Duration::from_millis(500);
/// How long killed processes may take to end. Only one that is stuck in the kernel lasts that long.
const KILL_LIMIT: Duration = Duration::from_secs(5);

pub(in crate::sandbox) fn abilities() -> Abilities {
    Abilities {
        level: SandboxLevel::Process,
        mechanisms: &[Mechanism::JobObjects],
        trials: "memory processes",
        needs_proof: false,
    }
}

/// Nothing keeps a call from other processes here, so no trial asks for this.
pub(in crate::sandbox) fn try_escape(_: u32) -> io::Result<()> {
    Ok(())
}

/// Adds one to what `sandbox.max_processes` counts, which here is processes alone.
pub(in crate::sandbox) fn start_idle() -> io::Result<()> {
    let null = std::process::Stdio::null;
    roles::again(roles::IDLE)?.stdout(null()).stderr(null()).spawn().map(drop)
}

/// No file is hidden here, so a call's output has no sign of that.
pub(in crate::sandbox) fn read_signs(_: &str, _: Exit, _: &str, _: &Boundary) -> Signs {
    Signs::default()
}

pub(super) fn play(role: &[&str]) -> io::Result<()> {
    if role == [roles::IDLE] { Ok(()) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// What the calls of one worker share.
pub(super) struct Site {
    job: Arc<Job>,
    workspace: PathBuf,
}

impl Site {
    pub(super) fn new(
        _: &Path,
        confinement: &Confinement,
        env: &mut Variables,
    ) -> Result<Started<Self>, StartError> {
        let job =
            Job::new(Limits { memory: confinement.memory, processes: confinement.max_processes })?;
        // Python would otherwise write in the machine's old code page.
        for (name, value) in [os::NO_PROGRAMS_HERE, ("PYTHONUTF8", "1")] {
            env.entry(name.into()).or_insert(value.into());
        }
        let site = Self { job: job.into(), workspace: confinement.boundary.workspace().into() };
        Ok(Started { process: site, lost: Vec::new(), proxy: None, listeners: Vec::new() })
    }

    pub(super) fn start(
        &self,
        task: Task,
        env: io::Result<Variables>,
        _: &[String],
        streams: Stdio,
    ) -> io::Result<Call> {
        let (own, mut errors) =
            (Job::new(Limits::default())?, File::from(streams.errors.try_clone()?));
        let started = env.and_then(|env| self.spawn(&task, &env, streams)).and_then(|mut child| {
            // A process that joins the worker's job object first makes the call's a part of that.
            let joined = self
                .job
                .add(&child)
                .and_then(|()| own.add(&child))
                .and_then(|()| job::resume(&child));
            joined.or_else(|error| child.start_kill().and(Err(error))).map(|()| child)
        });
        if let Err(error) = &started {
            writeln!(errors, "the call could not be started: {error}")?;
        }
        Ok(Call { child: started.ok(), own, worker: Arc::clone(&self.job) })
    }

    /// Starts a process that runs no code until it is resumed, and so can start none outside its job objects.
    fn spawn(
        &self,
        task: &Task,
        env: &Variables,
        Stdio { input, output, errors }: Stdio,
    ) -> io::Result<Child> {
        let mut command = match task {
            // cmd would run the line in the system's folder instead.
            Task::Shell(_) if self.workspace.as_os_str().as_encoded_bytes().starts_with(br"\\") => {
                return Err(io::Error::other(
                    "cmd.exe cannot work in a network share; use a local folder",
                ));
            }
            Task::Shell(line) => os::system_shell(line)?,
            Task::Program(words) => {
                let (name, arguments) =
                    words.split_first().ok_or_else(|| io::Error::other("it names no program"))?;
                let folders = match os::has_separator(name) {
                    true => vec![self.workspace.clone()],
                    false => env
                        .get("PATH".as_ref() as &std::ffi::OsStr)
                        .iter()
                        .flat_map(std::env::split_paths)
                        .collect(),
                };
                let missing = || io::Error::other(format!("{name}: there is no such program"));
                let mut command =
                    Command::new(os::find_program(folders, name).ok_or_else(missing)?);
                command.args(arguments);
                command
            }
        };
        // With a console of its own, a call cannot prompt on the user's or get its Ctrl-C.
        let has_terminal = input.iter().chain([&output]).any(IsTerminal::is_terminal);
        command.creation_flags(CREATE_SUSPENDED | if has_terminal { 0 } else { CREATE_NO_WINDOW });
        command.current_dir(&self.workspace).env_clear().envs(env).stdout(output).stderr(errors);
        command.stdin(input.map_or_else(std::process::Stdio::null, Into::into));
        tokio::process::Command::from(command).spawn()
    }
}

/// A call's processes. Dropping it kills them. Nothing is lost if one of its futures is dropped.
pub(super) struct Call {
    /// The task, unless it could not be started.
    child: Option<Child>,
    own: Job,
    worker: Arc<Job>,
}

impl Call {
    /// Waits for the task to end, and tells whether all of the call's processes have.
    pub(super) async fn exited(&mut self) -> io::Result<(Exit, bool)> {
        let Some(child) = &mut self.child else { return Ok((Exit::Code(NOT_STARTED), true)) };
        let code = child.wait().await?.code().unwrap_or(1);
        // At a limit the kernel refuses more, and leaves it to the program to fail.
        let limit = self.worker.take_reached_limit().filter(|_| code != 0);
        Ok((
            limit.map_or(Exit::Code(code), Exit::OverLimit),
            limit.is_some() || self.own.is_empty()?,
        ))
    }

    /// Ends the call, and kills its processes unless it `lives_on`.
    pub(super) async fn end(&mut self, lives_on: bool) -> io::Result<WorkerNews> {
        if !lives_on {
            self.own.kill()?;
            let stuck = |_| io::Error::other("some of its processes could not be killed");
            tokio::time::timeout(KILL_LIMIT, self.emptied(Duration::from_millis(1)))
                .await
                .map_err(stuck)??;
        }
        Ok(WorkerNews::default())
    }

    /// Waits until the processes that lived on have ended by themselves.
    pub(super) async fn gone(&mut self) -> io::Result<WorkerNews> {
        self.emptied(PAUSE).await.map(|()| WorkerNews::default())
    }

    async fn emptied(&self, pause: Duration) -> io::Result<()> {
        while !self.own.is_empty()? {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }
}
