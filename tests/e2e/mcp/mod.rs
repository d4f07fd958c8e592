//! MCP in both directions. The server on stdio is `server.py`, so these tests need `python3`.

mod client;
mod consent;
mod http;
mod login;
mod offering;
mod serving;
mod setup;

use flyball_policies::mcp::offered_name;
use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::{Ran, Site};

const GRANTED: &str =
    "tier = 'automation'\non_taint = 'allow'\ngrants = [{ tool = 'notes__*' }, { tool = 'shell' }]";

/// A job with the server `notes`, and its model.
struct Notes {
    site: Site,
    model: Server,
}

/// A call of the tool that the server knows as `tool`.
fn ask(tool: &str) -> Value {
    call(&offered_name("notes", tool), json!({}))
}

impl Notes {
    /// `keys` are further keys of `[mcp.notes]`.
    fn new(habits: &str, keys: &str, replies: impl Into<Vec<Value>>) -> Self {
        let notes = Self { site: Site::new(), model: Server::playing(replies) };
        notes.site.put("server.py", include_str!("server.py"));
        notes.site.put("habits", habits);
        notes.write(GRANTED, keys);
        notes
    }

    fn write(&self, policy: &str, keys: &str) {
        let server = format!("[mcp.notes]\ncommand = ['python3', 'server.py']\n{keys}");
        let rest = format!(
            "[approval]\ntimeout = '50ms'\non_timeout = 'deny'\n[policy]\n{policy}\n{server}"
        );
        self.site.job_file(&self.model.model(), &rest);
    }

    #[track_caller]
    fn trusted(self) -> Self {
        self.site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
        self.site.put("log", "");
        self
    }

    fn run(&self) -> Ran {
        self.site.flyball(&["run", "job.toml", "--json"])
    }

    /// What the server has done since it was trusted.
    fn log(&self) -> Vec<String> {
        self.site.read("log").unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

/// Returns the status of each call of a run.
fn statuses(ran: &Ran) -> Vec<String> {
    let finished = ran.lines().into_iter().filter(|it| it["type"] == "call_finished");
    finished.map(|it| it["status"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub(crate) fn says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}
