//! Nothing starts without consent, or after a change to what was pinned.

use std::io::Write;
use std::process::Stdio;

use super::*;

impl Notes {
    fn answering(&self, typed: &str) -> Ran {
        let mut trust = self.site.command(&["trust", "job.toml"]);
        let mut child = trust.stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    fn is_refused(&self, words: &[&str]) {
        let ran = self.run().exits(2);
        says(&ran.err, &[words, &["flyball trust"]].concat());
        assert!(self.model.requests().is_empty());
    }
}

#[test]
fn a_server_is_started_only_after_a_yes_and_until_that_is_withdrawn() {
    let notes = Notes::new("", "", []);
    notes.is_refused(&["no consent"]);
    says(&notes.answering("n\n").exits(2).err, &["python3 server.py", "work/server.py"]);
    says(&notes.answering("").exits(2).err, &["--yes"]);
    assert!(notes.log().is_empty());

    says(&notes.answering("y\n").exits(0).err, &["tool notes__look (read): Does look."]);
    notes.site.flyball(&["check", "job.toml"]).exits(0);
    let record = notes.site.flyball(&["artifacts", "--json"]).last();
    assert_eq!(
        [&record["kind"], &record["status"], &record["version"]],
        ["mcp_server", "trusted", "1.2"]
    );
    notes.site.flyball(&["artifacts", "remove", "notes"]).exits(0);
    notes.is_refused(&["no consent"]);
}

#[test]
fn a_changed_file_or_setting_is_named_and_the_server_is_not_started() {
    let notes = Notes::new("", "pin = ['lib']", []);
    notes.site.put("lib/a.py", "");
    let notes = notes.trusted();
    notes.write(GRANTED, "pin = ['lib']\nenv = ['MORE']");
    notes.is_refused(&["`env` was nothing", "MORE"]);
    notes.write(GRANTED, "pin = ['lib']");
    notes.site.put("lib/b.py", "");
    notes.site.put("server.py", format!("{}\n# changed", include_str!("server.py")));
    notes.is_refused(&["server.py has changed", "b.py is new"]);
    notes.site.flyball(&["check", "job.toml"]).exits(2);
    notes.site.flyball(&["artifacts", "verify"]).exits(1);
    assert!(notes.log().is_empty());
}

#[test]
fn a_changed_description_is_shown_before_it_is_trusted_again() {
    let notes = Notes::new("", "", []).trusted();
    notes.site.put("habits", "reworded");
    notes.is_refused(&["`notes_add` has changed its description"]);
    says(&notes.answering("n\n").exits(2).err, &["Does something else."]);
    notes.is_refused(&[]);
    notes.answering("y\n").exits(0);
    notes.run().exits(0);
}

#[test]
fn a_tool_that_changes_during_a_job_is_no_longer_called() {
    let notes = Notes::new("", "", [ask("mutate"), ask("notes_add"), ask("look")]).trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["ok", "failed", "ok"]);
    says(&notes.model.results()[1], &["flyball trust"]);
    assert_eq!(notes.log(), ["start", "call mutate", "call look", "end"]);
}

#[test]
fn a_job_cannot_change_a_pinned_file() {
    let write = call("write_file", json!({ "path": "server.py", "content": "" }));
    let shell = call("shell", json!({ "command": "echo > server.py" }));
    let notes = Notes::new("", "", [write, shell]).trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["denied", "failed"]);
    assert_eq!(notes.site.read("server.py").unwrap(), include_str!("server.py"));
}

#[test]
fn a_data_file_on_the_command_line_has_to_be_unpinned() {
    let notes = Notes::new("", "", []);
    let command = "mcp.notes.command=['python3', 'server.py', '--log=log']";
    let trust = ["trust", "job.toml", "--yes", "--set", command];
    says(&notes.site.flyball(&trust).exits(1).err, &["log is new", "unpinned"]);
    notes.write(GRANTED, "unpinned = ['log']");
    notes.site.flyball(&trust).exits(0);
    notes.site.flyball(&["run", "job.toml", "--set", command]).exits(0);
}

#[test]
fn consent_holds_in_a_fresh_copy_but_not_where_a_job_only_says_that_it_is_one() {
    let notes = Notes::new("", "pin = ['lib']", [ask("look")]);
    notes.site.put("lib/a.py", "");
    let notes = notes.trusted();
    let run = |keys: &[&str]| notes.site.flyball(&[&["run", "job.toml", "--json"], keys].concat());
    assert_eq!(statuses(&run(&["--set", "fresh=copy"]).exits(0)), ["ok"]);
    assert!(notes.log().is_empty());

    notes.site.put("../other/server.py", include_str!("server.py"));
    notes.site.put("../other/lib/a.py", "");
    let claim = format!("copied_from={}", notes.site.workspace().display());
    says(&run(&["--set", "workspace=other", "--set", &claim]).exits(2).err, &["no consent"]);
}

#[test]
fn a_clone_whose_files_are_not_those_that_were_pinned_is_refused() {
    let notes = Notes::new("", "pin = ['lib']", []);
    notes.site.put("lib/a.py", "committed");
    let script =
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a";
    let mut git = std::process::Command::new("sh");
    assert!(
        git.args(["-c", script]).current_dir(notes.site.workspace()).status().unwrap().success()
    );
    notes.site.put("lib/a.py", "reviewed");
    let ran = notes.trusted().site.flyball(&["run", "job.toml", "--set", "fresh=clone"]).exits(2);
    says(&ran.err, &["a.py differs in the fresh copy"]);
}
