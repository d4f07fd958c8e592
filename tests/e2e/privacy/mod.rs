//! What may reach a model, a terminal or the store.

mod classes;
mod forms;
mod given;
mod history;
mod indirect;
pub(crate) mod later;
mod modes;
mod names;
mod owner;
mod placeholders;
mod taint;
mod tracked;

use std::process::Command;
use std::sync::{Arc, Mutex};

use flyball::{Model, ModelError, Part, Reply, Request, TextStream};
use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::{Ran, Site};

// These made-up values are joined at compile time, so that no scanner takes this file for a leak.
const OPENAI: &str = concat!("sk-", "q7Lm2Xv9Rt4Bn8Kd1Wz6Hc3p");
const GITHUB: &str = concat!("ghp", "_Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2");
const PASSWORD: &str = "Tq7-made-up";
const EMAIL: &str = "kim.lee@mailbox.org";

const FREE_HAND: &str = "policy.tier = 'automation'\npolicy.grants = [{ tool = 'shell' }]\napproval = { timeout = '0s', on_timeout = 'deny' }";

impl Site {
    /// Runs the job `id` with every tool granted, and with `settings`.
    fn play(&self, id: &str, server: &Server, settings: &[&str]) -> Ran {
        self.job_file(&server.model(), FREE_HAND);
        self.with(&["run", "job.toml", "--json", "--id", id], settings)
    }

    fn with(&self, command: &[&str], settings: &[&str]) -> Ran {
        let settings = settings.iter().flat_map(|setting| ["--set", setting]);
        self.flyball(&command.iter().copied().chain(settings).collect::<Vec<_>>())
    }

    fn log(&self, job: &str) -> Vec<Value> {
        self.flyball(&["privacy", "log", "--json", "--job", job]).exits(0).lines()
    }

    /// All that is stored and can be shown without asking for raw values.
    fn on_record(&self, job: &str) -> String {
        let commands =
            [&["export"][..], &["show", job], &["jobs"], &["grants"], &["approvals", "--decided"]];
        commands.map(|command| self.flyball(&[command, &["--json"]].concat()).exits(0).out).concat()
    }
}

impl Server {
    fn was_sent(&self, text: &str) -> bool {
        self.requests().iter().any(|request| request.to_string().contains(text))
    }
}

/// Runs shell `commands` in the workspace, as its owner.
fn git(site: &Site, commands: &str) {
    let mut sh = Command::new("sh");
    sh.args([
        "-ec",
        &format!("git() {{ command git -c user.name=a -c user.email=a@b \"$@\"; }}; {commands}"),
    ]);
    let ran = sh.current_dir(site.workspace()).env("HOME", site.root()).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

fn read(path: &str) -> Value {
    call("read_file", json!({ "path": path }))
}

fn shell(command: &str) -> Value {
    call("shell", json!({ "command": command }))
}

/// A program's model that streams one text in the given pieces, and remembers its requests.
#[derive(Clone, Default)]
struct Speaker {
    pieces: Vec<String>,
    streams: bool,
    cut_off: bool,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[flyball::async_trait]
impl Model for Speaker {
    async fn reply(
        &self,
        request: &Request,
        text: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        self.requests.lock().unwrap().push(request.clone());
        self.pieces.iter().filter(|_| self.streams).for_each(|piece| text.push(piece));
        let mut reply = Reply::new(vec![Part::Text(self.pieces.concat())]);
        reply.cut_off = self.cut_off;
        Ok(reply)
    }
}
