//! The process that confines one call, starts it, keeps it within its limits and kills what is left of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};

use super::seatbelt::{Seatbelt, Shared};
use super::sys;
use super::tree::Tree;
use crate::sandbox::posix::exit_of;
use crate::sandbox::protocol::{NOT_STARTED, WorkerNews};
use crate::sandbox::spawned::roles::Task;
use crate::sandbox::{Confinement, Exit, shell};

/// The monitor's role. The number of its socket follows.
pub(super) const MONITOR: &str = "monitor";

/// How often the call's processes are looked for and measured.
const PAUSE: Duration = Duration::from_millis(100);

/// The runtime's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub confinement: Confinement,
    pub shared: Option<Shared>,
    pub worker: u64,
    pub task: Task,
    /// The task's variables, or why it cannot have them.
    pub env: Result<Vec<(OsString, OsString)>, String>,
    pub allowed_paths: Vec<String>,
}

/// The runtime's later messages. A socket that closes means `Kill`.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The call's processes may live on.
    Release,
    Kill,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Update {
    Exited {
        exit: Exit,
        alone: bool,
    },
    /// The answer to an [`Order`]. After `Release`, it comes again when the last process has ended.
    Ended(WorkerNews),
    Failed(String),
}

enum Event {
    Exited(io::Result<ExitStatus>),
    Ordered(Order),
}

pub(super) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

pub(super) fn serve(socket: UnixStream) -> io::Result<()> {
    sys::close_inherited()?;
    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let Some(first) = lines.next().transpose()? else { return Ok(()) };
    let assignment: Assignment = serde_json::from_str(&first)?;
    let mut monitor = Monitor { socket, tree: Tree::new(assignment.worker), seatbelt: None };

    let (events, received) = mpsc::sync_channel(2);
    match monitor.start(&assignment) {
        Ok(mut task) => {
            let events = events.clone();
            std::thread::Builder::new().spawn(move || events.send(Event::Exited(task.wait())))?;
        }
        Err(error) => {
            // The status tells of the failure even where the text cannot be written.
            _ = writeln!(io::stderr(), "the call could not be started: {error}");
            monitor.tell(&Update::Exited { exit: Exit::Code(NOT_STARTED), alone: true });
        }
    }
    let watched = release_streams().and_then(|()| {
        let orders =
            lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()).chain([Order::Kill]);
        std::thread::Builder::new()
            .spawn(move || orders.map(Event::Ordered).try_for_each(|it| events.send(it)))?;
        monitor.watch(&received, &assignment.confinement)
    });
    let killed = monitor.tree.kill();
    let ended = monitor.sweep().and_then(|mut news| {
        news.extend(watched?);
        killed.map(|()| news)
    });
    monitor.tell(&ended.map_or_else(|error| Update::Failed(error.to_string()), Update::Ended));
    Ok(())
}

/// Closes the monitor's copies of the call's streams, so that they end when the call's processes do.
fn release_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}

struct Monitor {
    socket: UnixStream,
    tree: Tree,
    seatbelt: Option<Seatbelt>,
}

impl Monitor {
    fn start(&mut self, assignment: &Assignment) -> io::Result<Child> {
        let Assignment { confinement, shared, task, env, allowed_paths, .. } = assignment;
        let words = match task {
            Task::Program(words) => words.clone(),
            Task::Shell(line) => shell::posix_command(line),
        };
        let (program, arguments) =
            words.split_first().ok_or_else(|| io::Error::other("it names no program"))?;
        let mut command = Command::new(program);
        if let Some(shared) = shared {
            let (seatbelt, launcher) = Seatbelt::prepare(shared, confinement, allowed_paths)?;
            (self.seatbelt, command) = (Some(seatbelt), launcher);
            command.arg(program);
            if confinement.max_file_size > 0 {
                let most = getrlimit(Resource::RLIMIT_FSIZE)?.1.min(confinement.max_file_size);
                setrlimit(Resource::RLIMIT_FSIZE, most, most)?;
            }
        }
        command.args(arguments).current_dir(confinement.boundary.workspace());
        command.env_clear().envs(env.clone().map_err(io::Error::other)?).envs([self.tree.marker()]);
        // Scripts end their children with `kill 0`. A process group of its own keeps that from the monitor.
        command
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("{program}: {error}")))
    }

    /// Returns when the call is to be killed, or has been released and has no process left.
    fn watch(
        &mut self,
        events: &mpsc::Receiver<Event>,
        confinement: &Confinement,
    ) -> io::Result<WorkerNews> {
        let (mut news, mut is_released, is_limited) =
            (WorkerNews::default(), false, self.seatbelt.is_some());
        loop {
            let event = events.recv_timeout(PAUSE);
            self.tree.refresh()?;
            match event {
                Ok(Event::Exited(status)) => {
                    let exit = exit_of(status?, is_limited);
                    self.tell(&Update::Exited { exit, alone: self.tree.is_empty() });
                }
                Ok(Event::Ordered(Order::Release)) => {
                    is_released = true;
                    self.tell(&Update::Ended(self.sweep()?));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Ok(Event::Ordered(Order::Kill)) | Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Ok(news);
                }
            }
            if let Some(limit) = self.tree.broken_limit(confinement).filter(|_| is_limited) {
                // This comes before the report of the signal, and the first report counts.
                self.tell(&Update::Exited { exit: Exit::OverLimit(limit), alone: false });
                news.killed.extend(is_released.then_some(limit));
                self.tree.kill()?;
            }
            if is_released && self.tree.is_empty() {
                return Ok(news);
            }
        }
    }

    fn sweep(&self) -> io::Result<WorkerNews> {
        let planted = self.seatbelt.as_ref().map_or(Ok(Vec::new()), Seatbelt::sweep)?;
        Ok(WorkerNews { planted, ..WorkerNews::default() })
    }

    fn tell(&self, update: &Update) {
        // If the runtime has stopped listening, the closed socket ends the call.
        _ = line(update).and_then(|line| (&self.socket).write_all(&line));
    }
}
