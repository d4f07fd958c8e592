//! A workspace and a state folder of one test's own, and the ways to run Flyball on them.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use flyball::{EventKind, Job, Running, Supervisor, Tier};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const FLYBALL: &str = env!("CARGO_BIN_EXE_flyball");
/// This timeout exists only so that a test that would hang fails instead.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        std::fs::create_dir(site.workspace()).unwrap();
        site
    }

    /// The folder that holds `job.toml`, `work` and `state`. Commands run in it.
    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn workspace(&self) -> PathBuf {
        self.root().join("work")
    }

    /// Writes a file at `path`, relative to the workspace.
    pub(crate) fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.workspace().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.workspace().join(path)).ok()
    }

    /// Writes `job.toml`, with the keys of `model` and then `rest`, which may begin with top-level keys.
    pub(crate) fn job_file(&self, model: &str, rest: &str) {
        self.put(
            "../job.toml",
            format!("task = 'Work.'\nworkspace = 'work'\n{rest}\n[model]\n{model}\n"),
        );
    }

    /// Returns the command with its arguments, in an environment that inherits only `PATH`.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(FLYBALL);
        command.args(arguments).current_dir(self.root()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.root().join("home"));
        // Windows has no sockets and no temporary folder without these.
        let needed = ["SystemRoot", "TEMP"].into_iter().filter(|_| cfg!(windows));
        command.envs(needed.filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("FLYBALL_STATE_DIR", self.root().join("state"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn flyball(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs the command with a shell's `words`, while the state folder is mounted read-only.
    pub(crate) fn read_only(&self, words: &str) -> Ran {
        let mount = "mount --bind state state && mount -o remount,bind,ro state";
        let (mut command, plain) = (Command::new("unshare"), self.command(&[]));
        command.args(["-rm", "sh", "-c", &format!("{mount} && exec \"$0\" {words}"), FLYBALL]);
        command.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(self.root()).output().unwrap().into()
    }

    /// The commands that the help of `above` lists.
    pub(crate) fn commands(&self, above: &[&str]) -> Vec<String> {
        let help = self.flyball(&[above, &["-h"]].concat()).exits(0).out;
        let is_list = |part: &&str| {
            let heading = part.lines().next().unwrap_or_default();
            heading.ends_with(':') && !["Arguments:", "Options:", "Examples:"].contains(&heading)
        };
        let listed = help.split("\n\n").filter(is_list).flat_map(|part| part.lines().skip(1));
        let names = listed.filter_map(|line| line.split_whitespace().next());
        names.filter(|it| *it != "help").map(str::to_owned).collect()
    }

    /// A Supervisor on the same state folder as the command's.
    pub(crate) async fn supervisor(&self) -> Supervisor {
        let builder = Supervisor::builder().folder(self.root().join("state"));
        builder.worker_program(FLYBALL).start().await.unwrap()
    }

    /// A job in the workspace that may do all but what is destructive. It has no model yet.
    pub(crate) fn job(&self) -> Job {
        Job::new("Work.").workspace(self.workspace()).tier(Tier::Automation)
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), out: text(stdout), err: text(stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    /// Each line of standard output, which must all be JSON.
    pub(crate) fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn last(&self) -> Value {
        self.lines().pop().unwrap()
    }
}

/// Waits for something that another process does.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Reads a run's events until `pick` returns a value for one.
pub(crate) async fn until<T>(running: &mut Running, pick: impl Fn(EventKind) -> Option<T>) -> T {
    loop {
        let event = tokio::time::timeout(WAIT_TIMEOUT, running.next_event()).await.unwrap();
        if let Some(picked) = pick(event.unwrap().kind) {
            return picked;
        }
    }
}
