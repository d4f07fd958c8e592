//! A Temporal server on loopback, and the workers and commands that use it.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::site::{Ran, Site, wait_for};

/// A job that may do anything in its workspace.
pub(super) const FREE: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]\n";

/// A child process, which is killed on drop.
pub(super) struct Process(Option<Child>);

impl Process {
    pub(super) fn of(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.as_ref().unwrap().id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the process to exit. Its output must fit into a pipe.
    pub(super) fn wait(mut self) -> Ran {
        wait_for("a process to end", || self.0.as_mut().unwrap().try_wait().unwrap());
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

pub(super) struct TestCluster {
    server: Option<Process>,
    pub(super) site: Site,
    port: u16,
}

impl TestCluster {
    pub(super) fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut cluster = Self { server: None, site: Site::new(), port };
        cluster.restart();
        cluster
    }

    /// Kills the server if it runs, and starts it on the same database.
    pub(super) fn restart(&mut self) {
        self.server = None;
        let mut server = self.tool(&["server", "start-dev", "--headless", "--ip", "127.0.0.1"]);
        server.args(["--port", &self.port.to_string(), "--db-filename", "temporal.db"]);
        let started = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let advice = "these tests need `temporal` on the PATH, as docs/contributing.md says";
        self.server = Some(Process(Some(started.expect(advice))));
        wait_for("the server", || (self.flyball(&["jobs"]).code == Some(0)).then_some(()));
    }

    fn tool(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("temporal");
        command.args(arguments).current_dir(self.site.root()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.site.root());
        command
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Runs Temporal's own command, and returns its output.
    pub(super) fn temporal(&self, arguments: &[&str]) -> Value {
        let mut command = self.tool(arguments);
        command.args(["--address", &self.address(), "--output", "json"]);
        let ran = Ran::from(command.output().unwrap()).exits(0);
        if ran.out.trim().is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&ran.out).unwrap()
        }
    }

    /// The runs whose ids start with `start`, once `count` of them are listed.
    pub(super) fn runs(&self, start: &str, count: usize) -> Vec<Value> {
        let query = format!("WorkflowId STARTS_WITH '{start}'");
        wait_for("workflows to be listed", || {
            let runs = self.temporal(&["workflow", "list", "--query", &query]);
            runs.as_array().filter(|runs| runs.len() >= count).cloned()
        })
    }

    /// The history of `run` as text, with its payloads decoded.
    pub(super) fn history(&self, run: &Value) -> String {
        fn add(value: &Value, to: &mut String) {
            match value {
                Value::String(text) => {
                    *to += text;
                    *to += &String::from_utf8_lossy(&BASE64.decode(text).unwrap_or_default());
                }
                Value::Array(items) => items.iter().for_each(|it| add(it, to)),
                Value::Object(fields) => fields.values().for_each(|it| add(it, to)),
                _ => {}
            }
        }
        let [id, run] =
            ["workflowId", "runId"].map(|name| run["execution"][name].as_str().unwrap());
        let mut text = String::new();
        add(&self.temporal(&["workflow", "show", "-w", id, "-r", run]), &mut text);
        text
    }

    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(arguments);
        command.args(["--temporal", &self.address()]);
        command
    }

    pub(super) fn flyball(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// Submits `job.toml`, and follows it.
    pub(super) fn run(&self, id: &str) -> Process {
        Process::of(&mut self.command(&["run", "job.toml", "--id", id]))
    }

    pub(super) fn worker(&self, name: &str) -> Process {
        self.worker_with(name, |_| {})
    }

    /// Starts a worker with its own state folder. [`said`](Self::said) returns its standard error.
    pub(super) fn worker_with(&self, name: &str, change: impl FnOnce(&mut Command)) -> Process {
        let (mut command, root) = (self.command(&["worker"]), self.site.root());
        command.env("FLYBALL_STATE_DIR", root.join(name));
        change(command.stderr(File::create(root.join(format!("{name}.log"))).unwrap()));
        Process::of(&mut command)
    }

    pub(super) fn said(&self, worker: &str) -> String {
        self.site.read(&format!("../{worker}.log")).unwrap()
    }

    /// Waits until the job has `status`, and gives it.
    pub(super) fn reaches(&self, id: &str, status: &str) -> Value {
        wait_for(status, || {
            let jobs = self.flyball(&["jobs", "--json"]).exits(0).lines();
            jobs.into_iter().find(|job| job["id"] == id && job["status"] == status)
        })
    }

    /// Waits for an open approval request, and gives its id.
    pub(super) fn request(&self) -> String {
        let open =
            wait_for("a request", || self.flyball(&["approvals", "--json"]).exits(0).lines().pop());
        open["id"].as_str().unwrap().into()
    }

    pub(super) fn entries(&self, job: &str, kind: &str) -> Vec<Value> {
        self.flyball(&["audit", "--job", job, "--type", kind, "--json"]).exits(0).lines()
    }

    pub(super) fn await_file(&self, path: &str) {
        wait_for(path, || self.site.read(path));
    }
}
