//! A test's site, on one system.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::{Ran, Site, wait_for};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum System {
    Linux,
    /// Linux, with the code of other Unix systems, and a stand-in for Seatbelt that confines nothing.
    Unix,
    MacOs,
    Windows,
}

pub(crate) const ALL: &[System] = &[System::Linux, System::Unix, System::MacOs, System::Windows];

impl System {
    pub(crate) fn here() -> &'static [Self] {
        match std::env::consts::OS {
            "windows" => &[Self::Windows],
            "macos" => &[Self::MacOs],
            _ => &[Self::Linux, Self::Unix],
        }
    }
}

pub(crate) struct Host {
    pub(crate) system: System,
    pub(crate) site: Site,
}

impl Host {
    pub(crate) fn new(system: System) -> Self {
        Self { system, site: Site::new() }
    }

    /// The state folder, whose path is too long for that of a socket.
    pub(crate) fn state(&self) -> PathBuf {
        self.site.root().join("state-".repeat(16))
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(arguments);
        command.env("FLYBALL_STATE_DIR", self.state());
        if self.system == System::Unix {
            command.env("FLYBALL_TEST_UNIX", std::env::current_exe().unwrap());
        }
        command
    }

    pub(crate) fn flyball(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// Writes `job.toml`, at the level that every system has, for a model that plays `replies`.
    pub(crate) fn job(&self, policy: &str, replies: impl Into<Vec<Value>>) -> Server {
        let server = Server::playing(replies);
        self.site.job_file(&server.model(), &format!("sandbox.level = 'process'\n{policy}"));
        server
    }

    /// Runs `job.toml` as the job `a`, which must complete.
    pub(crate) fn run(&self) {
        self.flyball(&["run", "job.toml", "--id", "a"]).exits(0);
    }
}

/// The line that runs this program in a role.
pub(crate) fn role(words: &str) -> String {
    format!("\"{}\" --role {words}", std::env::current_exe().unwrap().display())
}

pub(crate) fn shell(line: &str) -> Value {
    call("shell", json!({ "command": line }))
}

/// Tells of processes that hold a connection to it for as long as they live.
pub(crate) struct Witness(TcpListener);

impl Witness {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub(crate) fn next(&self) -> TcpStream {
        let (stream, _) = wait_for("a process to connect", || self.0.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }
}

#[track_caller]
pub(crate) fn assert_ends(mut process: TcpStream) {
    let read = std::io::Read::read(&mut process, &mut [0]).map_err(|error| error.kind());
    assert!(
        matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)),
        "it lives on: {read:?}"
    );
}
