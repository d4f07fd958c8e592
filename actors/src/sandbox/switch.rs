//! Lets a test choose, on Linux, the workers that macOS has. Only a build for tests has this module.

use std::io;
use std::path::{Path, PathBuf};

use super::environment::Variables;
use super::protocol::{Abilities, CallEnd, CallRequest, Report, Started, Streams, WorkerNews};
use super::tool::RunTool;
use super::{Confinement, StartError, WorkerLost, linux, spawned};
use crate::os::{OwnedStream, is_linux};

pub(crate) use linux::is_open_for_writing;
pub(super) use linux::{read_signs, start_idle};

pub(super) enum Either<L, S> {
    Linux(L),
    Spawned(S),
}

pub(super) type WorkerProcess = Either<linux::WorkerProcess, spawned::WorkerProcess>;
pub(super) type CallHandle = Either<linux::CallHandle, spawned::CallHandle>;

macro_rules! either {
    ($value:expr, $it:ident => $then:expr) => {
        match $value {
            Either::Linux($it) => $then,
            Either::Spawned($it) => $then,
        }
    };
}

macro_rules! chosen {
    ($($visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        $visibility fn $name($($argument: $kind),*) -> $result {
            if is_linux() { linux::$name($($argument),*) } else { spawned::$name($($argument),*) }
        }
    )*};
}

chosen! {
    pub(super) fn can_observe_changes(confinement: &Confinement) -> bool;
    pub(super) fn abilities() -> Abilities;
    pub(super) fn this_program() -> io::Result<PathBuf>;
    pub(super) fn input_file(bytes: &[u8]) -> io::Result<OwnedStream>;
    pub(super) fn detaching_command(program: &Path) -> Vec<String>;
    pub(super) fn try_escape(runtime: u32) -> io::Result<()>;
    pub(super) fn serve_if_worker(run_tool: RunTool) -> ();
}

impl WorkerProcess {
    pub(super) async fn start(
        program: &Path,
        confinement: &Confinement,
        env: &Variables,
        beside: Option<&Self>,
    ) -> Result<Started<Self>, StartError> {
        fn wrapped<P>(started: Started<P>, wrap: fn(P) -> WorkerProcess) -> Started<WorkerProcess> {
            let Started { process, lost, proxy, listeners } = started;
            Started { process: wrap(process), lost, proxy, listeners }
        }
        if !is_linux() {
            let started = spawned::WorkerProcess::start(program, confinement, env, None).await?;
            return Ok(wrapped(started, Self::Spawned));
        }
        let beside = beside.and_then(|it| if let Self::Linux(it) = it { Some(it) } else { None });
        Ok(wrapped(
            linux::WorkerProcess::start(program, confinement, env, beside).await?,
            Self::Linux,
        ))
    }

    pub(super) fn begin(&self, request: &CallRequest, streams: Streams) -> io::Result<CallHandle> {
        match self {
            Self::Linux(it) => it.begin(request, streams).map(Either::Linux),
            Self::Spawned(it) => it.begin(request, streams).map(Either::Spawned),
        }
    }

    pub(super) fn kill(&self) {
        either!(self, it => it.kill());
    }

    pub(super) async fn gone(&self) -> WorkerNews {
        either!(self, it => it.gone().await)
    }
}

impl CallHandle {
    pub(super) async fn next(&self) -> Result<Report, WorkerLost> {
        either!(self, it => it.next().await)
    }

    pub(super) async fn end(&self, ending: CallEnd) -> Result<WorkerNews, WorkerLost> {
        either!(self, it => it.end(ending).await)
    }
}
