//! A running service, and a plain HTTP client for it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::mock::{Server, completion, say, with_role};
use crate::site::{Site, wait_for};

pub(super) const TOKEN: &str = "made-up-token-0123456789";
pub(super) const BEARER: &str = "Authorization: Bearer made-up-token-0123456789";

/// A running service, which is killed on drop.
pub(super) struct Served {
    child: Child,
    pub(super) address: String,
    log: PathBuf,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) status: u16,
    /// The status line and the headers, in lower case.
    pub(super) head: String,
    pub(super) text: String,
}

impl Answer {
    #[track_caller]
    pub(super) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or(Value::Null)
    }
}

impl Served {
    /// Serves `site`, with `config` as the file of settings.
    pub(super) fn on(site: &Site, config: &str) -> Self {
        Self::by(site, Self::command(site, config).env("FLYBALL_TOKEN", TOKEN))
    }

    pub(super) fn command(site: &Site, config: &str) -> Command {
        site.put("../service.toml", config);
        site.command(&["serve", "--json", "--listen", "127.0.0.1:0", "--config", "service.toml"])
    }

    pub(super) fn by(site: &Site, command: &mut Command) -> Self {
        let log = site.root().join("service.log");
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let (mut served, mut line) = (Self { child, address: String::new(), log }, String::new());
        BufReader::new(served.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let said: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("{}", served.log()));
        served.address = said["url"].as_str().unwrap().replace("http://", "");
        served
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub(super) fn terminate(&self) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), Signal::SIGTERM).unwrap();
    }

    pub(super) fn exit_code(&mut self) -> Option<i32> {
        wait_for("the service to end", || self.child.try_wait().unwrap()).code()
    }

    pub(super) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// Sends a request such as `GET /healthz`. HTTP/1.0 keeps the answer from coming in chunks.
    pub(super) fn open(&self, request: &str, headers: &[&str], body: &str) -> TcpStream {
        let mut head = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|it| it.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        headers.iter().for_each(|header| head += &format!("{header}\r\n"));
        let mut stream = self.connect();
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub(super) fn ask(&self, request: &str, headers: &[&str], body: &str) -> Answer {
        answer(self.open(request, headers, body))
    }

    #[track_caller]
    pub(super) fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET /api/v1/{path}"), &[BEARER], "").is(200)
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> Answer {
        let headers = [BEARER, "Content-Type: application/json"];
        self.ask(&format!("POST /api/v1/{path}"), &headers, &body.to_string())
    }

    #[track_caller]
    pub(super) fn submit(&self, job: &Value) -> String {
        self.post("jobs", job).is(201)["id"].as_str().unwrap().into()
    }

    /// Waits until the job's status or reason is `word`.
    #[track_caller]
    pub(super) fn until(&self, id: &str, word: &str) -> Value {
        let shown = || Some(self.get(&format!("jobs/{id}")));
        wait_for(word, || shown().filter(|job| job["status"] == word || job["reason"] == word))
    }

    /// Waits for an open request, and gives its id.
    pub(super) fn request(&self) -> String {
        wait_for("a request", || {
            self.get("approvals")["items"][0]["id"].as_str().map(str::to_owned)
        })
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub(super) fn answer(mut stream: TcpStream) -> Answer {
    let mut all = Vec::new();
    // A service that refuses a request unread resets the connection after its answer.
    let read = stream.read_to_end(&mut all);
    let all = String::from_utf8(all).unwrap();
    let (head, text) = all.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{read:?}: {all}"));
    Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), text: text.into() }
}

/// A job for `model` in the site's workspace, with the keys of `more` set over it.
pub(super) fn job(site: &Site, model: &Server, more: Value) -> Value {
    let model = json!({ "name": "mock", "base_url": model.url });
    let mut job = json!({ "task": "Work.", "workspace": site.workspace(), "model": model });
    for (key, value) in more.as_object().unwrap() {
        *key.split('.').fold(&mut job, |table, name| &mut table[name]) = value.clone();
    }
    job
}

/// Returns the settings that park a job as soon as a call needs approval.
pub(super) fn parking() -> Value {
    json!({ "approval": { "timeout": 0, "on_timeout": "park" } })
}

/// Keeps a model from answering until the test opens the latch.
#[derive(Clone, Default)]
pub(super) struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub(super) fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub(super) fn wait(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |open| !*open));
    }

    /// A model that plays `replies` at once, and then waits for the latch before it says "Done."
    pub(super) fn model(&self, replies: impl Into<Vec<Value>>) -> Server {
        let (latch, replies) = (self.clone(), replies.into());
        Server::answering(move |request| {
            let reply = replies.get(with_role(request, "assistant").count()).cloned();
            reply.is_none().then(|| latch.wait());
            completion(request, reply.unwrap_or_else(|| say("Done.")))
        })
    }
}
