//! Workers on macOS and Windows, where a process cannot safely fork. Each call is a process that is
//! started for it, and a worker is only what its calls share: their rules, limits and end.
//!
//! On Windows a call runs in a job object. On macOS it runs under a monitor, which confines it with
//! Seatbelt at the level `full`.

mod roles;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(super) use self::roles::detaching_command;
#[cfg(unix)]
use self::unix as os;
#[cfg(windows)]
use self::windows as os;
pub(super) use os::{abilities, try_escape};
#[cfg(not(target_os = "linux"))]
pub(super) use os::{read_signs, start_idle};

use super::environment::{self, Variables};
use super::protocol::{CallEnd, CallRequest, Report, Started, Streams, Work, WorkerNews};
use super::tool::RunTool;
use super::{Confinement, StartError, WorkerLost};
use crate::os::{OwnedStream, Resolve};

/// No change is observed here, so undo compares captures.
pub(super) fn can_observe_changes(_: &Confinement) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_open_for_writing(_: &std::fs::File) -> Option<bool> {
    None
}

pub(super) fn this_program() -> io::Result<PathBuf> {
    std::env::current_exe()?.resolved()
}

/// Input that a call can read at its own pace, or not at all. The file has no name.
pub(super) fn input_file(bytes: &[u8]) -> io::Result<OwnedStream> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind().map(|()| file.into())
}

/// Plays its role and exits, if this process was started to.
pub(super) fn serve_if_worker(run_tool: RunTool) {
    roles::play_if_asked(run_tool, os::play);
}

pub(super) struct WorkerProcess {
    site: os::Site,
    program: PathBuf,
    env: Variables,
    calls: TaskTracker,
    /// What has happened since the end of the call that it comes from.
    news: Arc<Mutex<WorkerNews>>,
    alive: DropGuard,
}

impl WorkerProcess {
    /// Starts a worker. All workers are on the machine's loopback, so none needs another beside it.
    pub(super) async fn start(
        program: &Path,
        confinement: &Confinement,
        env: &Variables,
        _: Option<&Self>,
    ) -> Result<Started<Self>, StartError> {
        let workspace = confinement.boundary.workspace();
        let named = |error| StartError::Failed(format!("{}: {error}", workspace.display()));
        workspace.read_dir().map_err(named)?;
        let mut env = env.clone();
        let Started { process: site, lost, proxy, listeners } =
            os::Site::new(program, confinement, &mut env)?;
        let process = Self {
            site,
            program: program.into(),
            env,
            calls: TaskTracker::new(),
            news: Arc::default(),
            alive: CancellationToken::new().drop_guard(),
        };
        Ok(Started { process, lost, proxy, listeners })
    }

    /// Starts a call.
    pub(super) fn begin(&self, request: &CallRequest, streams: Streams) -> io::Result<CallHandle> {
        let killed = self.alive.token().child_token();
        if killed.is_cancelled() {
            return Err(io::Error::other("it has been stopped"));
        }
        let (output, mut input, errors) = match streams {
            Streams::Output(output) => (output, None, None),
            Streams::Fed { output, input } => (output, Some(input), None),
            Streams::Apart { output, input, errors } => (output, Some(input), Some(errors)),
        };
        let errors = errors.map_or_else(|| output.try_clone(), Ok)?;
        let task = match &request.work {
            Work::Tool { name, input: arguments } => {
                input = Some(input_file(&serde_json::to_vec(&(name, arguments))?)?);
                roles::Task::Program(roles::command(&self.program, &[roles::TOOL]))
            }
            Work::Program(words) => roles::Task::Program(words.clone()),
            Work::Shell(line) => roles::Task::Shell(line.clone()),
        };
        let env = environment::for_call(&self.env, &request.env);
        let streams = roles::Stdio { input, output, errors };
        let call = self.site.start(task, env, &request.allowed_paths, streams)?;
        let ((tell, reports), (ending, asked)) = (mpsc::channel(2), mpsc::channel(1));
        self.calls.spawn(attend(call, killed, asked, tell, Arc::clone(&self.news)));
        Ok(CallHandle { reports: reports.into(), ending })
    }

    /// Has the worker kill all that it started.
    pub(super) fn kill(&self) {
        self.alive.token().cancel();
    }

    /// Waits until all that a killed worker started has ended, and gives its final report.
    pub(super) async fn gone(&self) -> WorkerNews {
        self.calls.close();
        self.calls.wait().await;
        std::mem::take(&mut self.news.lock())
    }
}

/// Follows one call until its last process has ended. Dropping the call kills them.
async fn attend(
    mut call: os::Call,
    killed: CancellationToken,
    mut asked: mpsc::Receiver<CallEnd>,
    tell: mpsc::Sender<Report>,
    later: Arc<Mutex<WorkerNews>>,
) {
    let followed = async {
        let mut runs = true;
        let ending = loop {
            tokio::select! {
                () = killed.cancelled() => break None,
                ending = asked.recv() => break ending,
                exited = call.exited(), if runs => {
                    let (exit, alone) = exited?;
                    runs = false;
                    // Whoever has stopped listening has also closed `asked`.
                    _ = tell.try_send(Report::Exited { exit, alone });
                }
            }
        };
        let lives_on = matches!(ending, Some(CallEnd::Release));
        let mut news = call.end(lives_on).await?;
        if ending.is_some() {
            news.extend(std::mem::take(&mut later.lock()));
            _ = tell.try_send(Report::Ended(std::mem::take(&mut news)));
        }
        if lives_on {
            news = match killed.run_until_cancelled(call.gone()).await {
                Some(news) => news?,
                None => call.end(false).await?,
            };
        }
        later.lock().extend(news);
        io::Result::Ok(())
    };
    if let Err(error) = followed.await {
        _ = tell.try_send(Report::Broken(error.to_string()));
    }
}

/// A call in flight. Dropping it kills the call.
pub(super) struct CallHandle {
    reports: tokio::sync::Mutex<mpsc::Receiver<Report>>,
    ending: mpsc::Sender<CallEnd>,
}

impl CallHandle {
    /// The next report. No report is lost if the future is dropped.
    pub(super) async fn next(&self) -> Result<Report, WorkerLost> {
        match self.reports.lock().await.recv().await {
            None => Err(WorkerLost("it was stopped".to_owned())),
            Some(Report::Broken(cause)) => Err(WorkerLost(cause)),
            Some(report) => Ok(report),
        }
    }

    /// Ends the call, and gives what the worker has done meanwhile.
    pub(super) async fn end(&self, ending: CallEnd) -> Result<WorkerNews, WorkerLost> {
        // If the call is over already, its reports say why.
        _ = self.ending.try_send(ending);
        loop {
            if let Report::Ended(news) = self.next().await? {
                return Ok(news);
            }
        }
    }
}
