//! The command, without a terminal.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::mock::{Server, call, calls, say, with_role};
use crate::site::{Ran, Site, wait_for};

const TRUSTED: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]";

#[test]
fn a_job_reads_edits_and_runs_a_command_and_piped_prints_only_its_answer() {
    for stream in [true, false] {
        let (site, model) = (
            Site::new(),
            Server::playing([
                call("read_file", json!({ "path": "n.txt" })),
                call("edit_file", json!({ "path": "n.txt", "old": "1", "new": "2" })),
                call("shell", json!({ "command": "cat n.txt; exit 7" })),
                say("It is 2."),
            ]),
        );
        site.put("n.txt", "n = 1\n");
        site.job_file(&format!("{}\nstream = {stream}", model.model()), TRUSTED);
        let ran = site.flyball(&["run", "job.toml"]).exits(0);
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("It is 2.\n", ""));
        assert!(model.results()[0].contains("n = 1"));
        assert_eq!(model.results()[2], "n = 2\n[exit status 7]");
    }
}

#[test]
fn json_tells_of_every_decision_and_ends_with_the_ending() {
    let both = [("list_dir", json!({ "path": "." })), ("shell", json!({ "command": "true" }))];
    let (site, model) = (Site::new(), Server::playing([calls(&both)]));
    site.job_file(&model.model(), "");
    let events = site.flyball(&["run", "job.toml", "--json", "--id", "one"]).exits(0).lines();
    let decided = events.iter().filter(|event| event["type"] == "call_decided");
    let decided: Vec<_> =
        decided.map(|it| json!([it["tool"], it["decision"], it["rule"]])).collect();
    assert_eq!(
        decided,
        [json!(["list_dir", "allow", "tier:operator"]), json!(["shell", "deny", "tier:operator"])]
    );
    let end = events.last().unwrap();
    assert_eq!(
        json!([end["type"], end["job"], end["status"], end["output"], end["spent"]["tool_calls"]]),
        json!(["job_ended", "one", "completed", "Done.", 2])
    );
    assert_eq!(site.flyball(&["jobs", "--json"]).exits(0).last()["id"], "one");
    assert_eq!(site.flyball(&["show", "one", "--json"]).exits(0).last()["output"], "Done.");
    assert!(site.flyball(&["show", "one"]).exits(0).out.contains("deny  shell true"));
    assert!(site.flyball(&["show", "two"]).exits(2).err.contains("no job `two`"));
}

#[test]
fn an_id_in_use_starts_nothing_and_a_completed_job_repeats_its_ending() {
    let (site, model) = (Site::new(), Server::playing([]));
    site.job_file(&model.model(), "");
    site.flyball(&["run", "job.toml", "--id", "a"]).exits(0);
    assert!(
        site.flyball(&["run", "job.toml", "--id", "a"]).exits(2).err.contains("already exists")
    );
    assert_eq!(site.flyball(&["resume", "a"]).exits(0).out, "Done.\n");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_stopped_job_goes_on_only_with_more_budget() {
    let append = |n: u8| call("shell", json!({ "command": format!("echo {n} >> log") }));
    let (site, model) = (Site::new(), Server::playing([1, 2, 3, 4].map(append)));
    site.job_file(&model.model(), &format!("{TRUSTED}\n[budget]\nmax_total_tool_calls = 1"));
    let ran = site.flyball(&["run", "job.toml", "--id", "a"]).exits(3);
    assert!(ran.out.is_empty() && ran.err.contains("--set budget.max_total_tool_calls"), "{ran:?}");
    site.flyball(&["resume", "a"]).exits(3);
    site.flyball(&["resume", "a", "--set", "workspace=."]).exits(2);
    let ran = site.flyball(&["resume", "a", "--json", "--set", "budget.max_total_tool_calls=9"]);
    assert_eq!(ran.exits(0).lines()[0]["changes"], json!(["budget.max_total_tool_calls"]));
    assert_eq!(site.read("log").unwrap(), "1\n4\n");
}

#[test]
fn a_signal_leaves_a_job_that_resumes_with_a_result_for_its_open_call() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let slow = call("shell", json!({ "command": "echo x >> log; sleep 600" }));
        let (site, model) = (Site::new(), Server::playing([slow]));
        site.job_file(&model.model(), TRUSTED);
        let child = site.command(&["run", "job.toml", "--id", "a", "--json"]).spawn().unwrap();
        wait_for("the command", || site.read("log").filter(|it| !it.is_empty()));
        kill(Pid::from_raw(child.id().try_into().unwrap()), signal).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap()).exits(130);
        assert_eq!(ran.last()["status"], "interrupted");
        site.flyball(&["resume", "a"]).exits(0);
        assert!(model.results()[0].contains("unknown"), "{:?}", model.results());
        assert_eq!(site.read("log").unwrap(), "x\n");
    }
}

#[test]
fn chat_takes_each_line_as_a_turn_of_one_conversation() {
    let (site, model) = (Site::new(), Server::playing([say("One."), say("Two."), say("Three.")]));
    site.job_file(&model.model(), "");
    let chat = |typed: &str| {
        let mut child = site.command(&["chat", "--id", "c"]).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        Ran::from(child.wait_with_output().unwrap()).exits(0).out
    };
    assert_eq!(chat("first\r\n\nsecond"), "One.\nTwo.\n");
    assert_eq!(chat("third\n"), "Three.\n");
    let last = model.requests().pop().unwrap();
    let asked: Value = with_role(&last, "user").map(|it| it["content"].clone()).collect();
    assert_eq!(asked, json!(["first", "second", "third"]));
}

#[test]
fn tools_gives_the_verdict_that_each_would_get() {
    let site = Site::new();
    site.job_file(
        "name = 'm'",
        "[policy]\ndeny_tools = ['search']\ngrants = [{ tool = 'edit_file' }]",
    );
    let tools = site.flyball(&["tools", "job.toml", "--json"]).exits(0).lines();
    let verdict =
        |name: &str| tools.iter().find(|it| it["name"] == name).unwrap()["decision"].clone();
    assert_eq!(
        ["read_file", "search", "write_file", "edit_file", "shell"].map(verdict),
        ["allow", "deny", "ask", "allow", "deny"]
    );
    assert!(!site.root().join("state").exists());
}

#[test]
fn the_first_job_of_the_readme_completes() {
    let (site, example) = (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/first-job"));
    for file in ["job.toml", "replies.toml", "notes/monday.md", "notes/tuesday.md"] {
        site.put(file, std::fs::read(format!("{example}/{file}")).unwrap());
    }
    let events = site.flyball(&["run", "work/job.toml", "--json"]).exits(0).lines();
    let finished = events.iter().filter(|event| event["type"] == "call_finished");
    let statuses: Vec<_> = finished.map(|event| event["status"].clone()).collect();
    assert_eq!(statuses, ["ok", "ok", "denied", "ok"]);
    assert!(site.read("notes/open.md").unwrap().contains("certificate"));
}
