//! A scratch folder with a workspace and a home, and workers on it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flyball_actors::record::notice::Notice;
use flyball_actors::sandbox::{
    CallLimits, Confinement, Exit, Finished, Program, SandboxLevel, Task, Worker,
};
use flyball_policies::boundary::{Boundary, PathRules, Rule, Scope};
use tokio_util::sync::CancellationToken;

pub(crate) struct Site {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub rules: PathRules,
    pub notices: Arc<Mutex<Vec<Notice>>>,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::within(std::env::temp_dir())
    }

    /// One that gets no right from lying in a folder that every job has a copy of, as `/tmp`.
    pub(crate) fn apart() -> Self {
        Self::within(env!("CARGO_TARGET_TMPDIR").into())
    }

    fn within(folder: PathBuf) -> Self {
        let folder = tempfile::tempdir_in(folder).unwrap();
        let root = folder.path().canonicalize().unwrap();
        ["work", "home"].iter().for_each(|name| fs::create_dir(root.join(name)).unwrap());
        let rules =
            PathRules { home: Some(root.join("home")), ..PathRules::new(root.join("work")) };
        Self { _folder: folder, root, rules, notices: Arc::default() }
    }

    /// Writes a file, by its path from the workspace.
    pub(crate) fn put(&self, path: &str, text: &str) {
        let path = self.rules.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.rules.workspace.join(path)).ok()
    }

    /// The violations that were noticed since this was last asked.
    pub(crate) fn violations(&self) -> Vec<(Scope, Rule)> {
        let notices = std::mem::take(&mut *self.notices.lock().unwrap());
        let broken = |notice| match notice {
            Notice::Planted(it) | Notice::Refused(it) => Some((it.scope, it.rule)),
            Notice::Connection { .. } | Notice::CredentialMade { .. } => None,
        };
        notices.into_iter().filter_map(broken).collect()
    }

    pub(crate) fn confinement(&self, level: SandboxLevel) -> Confinement {
        Confinement { level, ..Confinement::new(Boundary::new(self.rules.clone()).unwrap()) }
    }

    pub(crate) async fn worker(&self, level: SandboxLevel) -> Worker {
        self.start(&self.confinement(level)).await
    }

    pub(crate) async fn start(&self, confinement: &Confinement) -> Worker {
        let notices = self.notices.clone();
        let keep = Arc::new(move |notice| notices.lock().unwrap().push(notice));
        let started = Worker::start(&Program::current().unwrap(), confinement, keep).await;
        started.unwrap_or_else(|error| panic!("{error}"))
    }
}

pub(crate) fn command(line: &str) -> Task {
    Task::Command { line: line.to_owned(), env: Vec::new() }
}

pub(crate) async fn run(worker: &Worker, task: Task, limits: CallLimits) -> Finished {
    worker.run(task, limits, &CancellationToken::new(), &|| ()).await.unwrap()
}

pub(crate) async fn sh(worker: &Worker, line: &str) -> Finished {
    run(worker, command(line), CallLimits::default()).await
}

pub(crate) async fn succeeds(worker: &Worker, line: &str) -> String {
    let done = sh(worker, line).await;
    assert_eq!(done.exit, Exit::Code(0), "{line}: {done:?}");
    done.output
}

pub(crate) async fn fails(worker: &Worker, line: &str) {
    let done = sh(worker, line).await;
    assert!(matches!(done.exit, Exit::Code(1..)), "{line}: {done:?}");
}

pub(crate) async fn tool(worker: &Worker, name: &str, input: &str) -> Finished {
    run(worker, Task::Tool { name: name.to_owned(), input: input.into() }, CallLimits::default())
        .await
}

pub(crate) fn printed(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.output().unwrap().stdout).into_owned()
}

pub(crate) fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// This program as a runtime of its own, which runs one line and prints its outcome.
pub(crate) fn runtime(confinement: &Confinement, line: &str) -> Command {
    let mut runtime = Command::new(std::env::current_exe().unwrap());
    runtime.args(["--as-runtime", &serde_json::to_string(confinement).unwrap(), line]);
    runtime.stdin(Stdio::null());
    runtime
}

pub(crate) fn act_as_runtime_if_asked() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [flag, confinement, line] = &args[..] else { return };
    if flag != "--as-runtime" {
        return;
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let confinement = serde_json::from_str(confinement).unwrap();
        match Worker::start(&Program::current().unwrap(), &confinement, Arc::new(drop)).await {
            Ok(worker) => {
                worker.lost().iter().for_each(|lost| println!("{lost}"));
                print!("{}", sh(&worker, line).await.output);
                worker.stop().await;
            }
            Err(error) => println!("{error}"),
        }
    });
    std::process::exit(0);
}

/// A `sleep` that can be told from every other on the machine.
pub(crate) struct Sleeper(String);

impl Sleeper {
    pub(crate) fn new() -> Self {
        Self(format!("300.{}", fastrand::u64(1 << 40..1 << 41)))
    }

    pub(crate) fn count(&self) -> usize {
        let wanted = format!("sleep\0{}\0", self.0);
        let lines =
            fs::read_dir("/proc").unwrap().flatten().map(|it| fs::read(it.path().join("cmdline")));
        lines.flatten().filter(|line| line == wanted.as_bytes()).count()
    }

    pub(crate) async fn reaches(&self, count: usize) {
        until(&format!("{count} sleepers"), || self.count() == count).await;
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sleep {}", self.0)
    }
}

pub(crate) async fn until(what: &str, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30), "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
