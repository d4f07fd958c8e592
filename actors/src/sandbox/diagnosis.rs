//! Tries each protection for real, on files and servers that are made for the purpose.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::boundary::{Boundary, PathRules};
use flyball_policies::network::Domains;
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::probe::{self, Probe};
use super::{
    CallLimits, Confinement, DaemonLaunch, Exit, Program, ResourceLimit, SandboxLevel, StartError,
    Task, Worker, WorkerLost, os,
};
use crate::os::Resolve;
use crate::record::protection::Protection;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
const MEMORY: u64 = 48 << 20;
const PROCESSES: u64 = 32;
const FILE_SIZE: u64 = 1 << 20;

/// What the sandbox can do on this machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The kernel's mechanisms.
    pub mechanisms: Vec<Protection>,
    /// The trials that were run with the mechanisms that work.
    pub trials: Vec<Trial>,
}

/// One rule of the sandbox that was tried, and whether it held.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The trial's name, which does not change between releases.
    pub name: &'static str,
    /// What should happen.
    pub promise: &'static str,
    /// What happened instead.
    pub fault: Option<String>,
}

impl Diagnosis {
    /// Whether everything works.
    pub fn is_sound(&self) -> bool {
        self.mechanisms.iter().all(|it| it.fault.is_none())
            && self.trials.iter().all(|it| it.fault.is_none())
    }
}

/// Starts a worker at this level, with whatever the kernel gives, and has it try to break each rule.
pub async fn diagnose(program: &Program, level: SandboxLevel) -> Result<Diagnosis, StartError> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().resolved()?;
    for path in
        "work/open work/.env work/job.toml work/app/.env work/src/open shown/file other/file"
            .split(' ')
    {
        let path = root.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, "text")?;
    }
    fs::create_dir(root.join("work/state"))?;
    let _socket = crate::os::serve_socket(&root.join("work/state/s"))?;
    let rules = PathRules {
        read: vec![root.join("shown")],
        protected: vec![root.join("work/job.toml")],
        state: Some(root.join("work/state")),
        ..PathRules::new(root.join("work"))
    };
    let boundary = Boundary::new(rules).map_err(|error| StartError::Failed(error.to_string()))?;
    let confinement = Confinement {
        level,
        memory: MEMORY,
        max_processes: PROCESSES,
        max_file_size: FILE_SIZE,
        allow_weaker: true,
        ..Confinement::new(boundary)
    };
    let start = |confinement| Worker::start_beside(None, program, confinement, Arc::new(drop));
    // That many processes could reach the limit on memory first.
    let for_processes = start(Confinement { memory: 0, ..confinement.clone() }).await?;
    let worker = start(confinement).await?;
    let mut trials = attempts(&worker, &for_processes, &root).await?;
    for_processes.stop().await;
    let (name, promise) = ("detached_processes", "a detached process ends with its job");
    trials.push(Trial { name, promise, fault: outliving(&worker, program).await? });

    let state_of = |mechanism| {
        let lost = worker.lost().iter().find(|it| it.mechanism == mechanism);
        lost.cloned().unwrap_or(Protection { mechanism, fault: None })
    };
    let mechanisms = os::abilities().mechanisms.iter().copied().map(state_of).collect();
    Ok(Diagnosis { mechanisms, trials })
}

async fn attempts(
    worker: &Worker,
    for_processes: &Worker,
    root: &Path,
) -> Result<Vec<Trial>, StartError> {
    use Probe::{
        Cloned, Connect, Dial, Escape, Fill, Hold, Link, Move, Read, Threads, Tunnel, Write,
    };
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let servers = (bind()?, bind()?);
    let (listed, other) = (servers.0.local_addr()?, servers.1.local_addr()?);
    let allowed_domains = Domains::parse([listed.to_string()]).unwrap_or_default();
    let limits = CallLimits { timeout: TRIAL_TIMEOUT, allowed_domains, ..CallLimits::default() };
    let (at, refused) = (|path| root.join(path), Exit::Code(1));
    let runtime = std::process::id();
    let (read, write) = (Read(at("work/open")), Write(at("work/open")));

    // Each forbidden attempt is paired with an allowed one, so that a worker which fails at everything does not pass.
    #[rustfmt::skip]
    let table = [
        ("reading", "files outside the job's folders cannot be read", &read, Read(at("other/file")), refused),
        ("writing", "only the job's writable folders can be changed", &write, Write(at("shown/file")), refused),
        ("secrets", "a .env file in the workspace is hidden", &read, Read(at("work/.env")), refused),
        ("letter_case", "that file is hidden in any letter case", &read, Read(at("work/.ENV")), refused),
        ("links", "that file cannot be given another name", &Link(at("work/open")), Link(at("work/.env")), refused),
        ("cloning", "a hidden file is not uncovered by cloning its folder", &read, Cloned(at("work/app/.env")), refused),
        ("moving", "a hidden file is not uncovered by moving its folder", &Move(at("work/src/open")), Move(at("work/app/.env")), refused),
        ("job_file", "the job file cannot be changed", &write, Write(at("work/job.toml")), refused),
        ("state", "the state folder's socket cannot be reached", &read, Dial(at("work/state/s")), refused),
        ("network", "there is no direct way to the network", &read, Connect(other), refused),
        ("proxy", "the proxy reaches listed hosts and no others", &Tunnel(listed), Tunnel(other), refused),
        ("system_calls", "a command cannot make namespaces of its own", &read, Escape(runtime), refused),
        ("variables", "the runtime's variables cannot be read", &read, Escape(runtime), refused),
        ("memory", "a call over the memory limit is killed", &read, Hold(MEMORY * 2), Exit::OverLimit(ResourceLimit::Memory)),
        ("processes", "a call with too many threads is killed", &read, Threads(PROCESSES * 2), Exit::OverLimit(ResourceLimit::Processes)),
        ("file_size", "a file cannot grow past the limit", &Fill(FILE_SIZE / 2), Fill(FILE_SIZE * 2), Exit::OverLimit(ResourceLimit::FileSize)),
    ];
    let cancel = CancellationToken::new();
    let attempt = async |probe: &Probe| {
        let task = Task::Tool { name: probe::NAME.to_owned(), input: serde_json::json!(probe) };
        let worker = if matches!(probe, Threads(_)) { for_processes } else { worker };
        let outcome = worker.run(task, limits.clone(), &cancel, &|| ()).await;
        outcome.map_err(|lost: WorkerLost| StartError::Failed(lost.to_string()))
    };
    let mut trials = Vec::new();
    let is_wanted = |name| os::abilities().trials.split_whitespace().any(|it| it == name);
    for (name, promise, allowed, forbidden, expected) in
        table.into_iter().filter(|it| is_wanted(it.0))
    {
        let (allowed, forbidden) = (attempt(allowed).await?, attempt(&forbidden).await?);
        let fault = match (allowed.exit, forbidden.exit) {
            (Exit::Code(0), exit) if exit == expected => None,
            (Exit::Code(0), Exit::Code(0)) => Some("the attempt went through".to_owned()),
            (Exit::Code(0), exit) => Some(format!("the attempt ended oddly: {exit}")),
            (exit, _) => Some(format!("an allowed attempt failed ({exit}): {}", allowed.output)),
        };
        trials.push(Trial { name, promise, fault });
    }
    Ok(trials)
}

/// Stops the worker under a detached process, whose output ends only when it does.
async fn outliving(worker: &Worker, program: &Program) -> Result<Option<String>, StartError> {
    let command = os::detaching_command(&program.path);
    let (_daemon, mut pipes) =
        worker.spawn(DaemonLaunch { command, ..DaemonLaunch::default() }).await?;
    let started = matches!(timeout(TRIAL_TIMEOUT, pipes.output.read_u8()).await, Ok(Ok(_)));
    worker.stop().await;
    let ended = timeout(TRIAL_TIMEOUT, pipes.output.read_u8()).await.is_ok();
    let fault = if started { "it lived on" } else { "it did not start" };
    Ok((!started || !ended).then(|| fault.to_owned()))
}
