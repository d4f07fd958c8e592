//! The command when it is killed, cancelled or out of disk space, and when several share a store.

use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::mock::{Server, call, calls};
use crate::site::{FLYBALL, Ran, Site, wait_for};

pub(super) const GRANTED: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]";

pub(super) fn shell(command: &str) -> Value {
    call("shell", json!({ "command": command }))
}

pub(super) fn start(site: &Site, id: &str) -> Child {
    site.command(&["run", "job.toml", "--id", id]).spawn().unwrap()
}

pub(super) fn kill_9(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

pub(super) fn end_of(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

fn wait_for_log(site: &Site, text: &str) {
    wait_for("the call", || site.read("log").filter(|log| log == text));
}

fn status_of(site: &Site, id: &str) -> [Value; 2] {
    let job = site.flyball(&["show", id, "--json"]).exits(0).last();
    [job["status"].clone(), job["reason"].clone()]
}

#[test]
fn a_resume_keeps_finished_results_and_its_settings_and_repeats_nothing() {
    let steps =
        ["echo a >> log; echo kept", "echo b >> log; sleep 60", "echo c >> log", "echo d >> log"];
    let (site, server) = (Site::new(), Server::playing(steps.map(shell)));
    site.job_file(&server.model(), &format!("{GRANTED}\n[budget]\nmax_total_tool_calls = 3"));
    let child = start(&site, "j");
    wait_for_log(&site, "a\nb\n");
    assert!(site.flyball(&["resume", "j"]).exits(2).err.contains("already running"));
    kill_9(child);
    assert_eq!(status_of(&site, "j"), ["interrupted", "crashed"]);

    site.job_file(&server.model(), "");
    site.flyball(&["resume", "j"]).exits(3);
    assert_eq!(site.read("log").unwrap(), "a\nb\nc\n");
    let results = server.results();
    assert!(results[0].contains("kept") && results[1].contains("unknown"), "{results:?}");
}

#[test]
fn a_crash_does_not_refill_a_rate_window() {
    let (site, server) =
        (Site::new(), Server::playing([shell("echo a >> log; sleep 60"), shell("echo b >> log")]));
    site.job_file(
        &server.model(),
        &format!("{GRANTED}\n[rate_limit]\ntools = {{ max = 1, window = '10m' }}"),
    );
    let child = start(&site, "j");
    wait_for_log(&site, "a\n");
    kill_9(child);
    let child = site.command(&["resume", "j"]).spawn().unwrap();
    wait_for("the wait", || site.flyball(&["audit", "--json", "--type=rate_waited"]).lines().pop());
    kill_9(child);
    assert_eq!(site.read("log").unwrap(), "a\n");
}

#[test]
fn a_job_goes_on_when_the_process_that_serves_the_store_is_killed_or_exits() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let held = shell("echo a >> log; until [ -e go ]; do sleep 0.02; done");
        let (site, server) = (Site::new(), Server::playing([held, shell("echo b >> log")]));
        site.job_file(&server.model(), GRANTED);
        let store_server = start(&site, "server");
        wait_for_log(&site, "a\n");
        let store_client = start(&site, "client");
        wait_for_log(&site, "a\na\n");
        kill(Pid::from_raw(store_server.id() as i32), signal).unwrap();
        end_of(store_server);
        site.put("go", "");
        end_of(store_client).exits(0);
        assert_eq!(site.read("log").unwrap(), "a\na\nb\n");
        assert_eq!(status_of(&site, "server")[0], "interrupted");
        site.flyball(&["audit", "verify"]).exits(0);
    }
}

#[test]
fn cancel_ends_a_job_that_runs_or_has_crashed_and_each_open_call_has_a_result() {
    for crashes in [false, true] {
        let commands = ["echo a >> log; sleep 60", "echo b >> log"];
        let reply = calls(&commands.map(|it| ("shell", json!({ "command": it }))));
        let (site, server) = (Site::new(), Server::playing([reply]));
        site.job_file(&server.model(), GRANTED);
        let mut child = start(&site, "j");
        wait_for_log(&site, "a\n");
        if crashes {
            child.kill().unwrap();
        }
        site.flyball(&["cancel", "j"]).exits(0);
        assert_eq!(end_of(child).code, (!crashes).then_some(3));
        assert_eq!(status_of(&site, "j"), ["stopped", "cancelled"]);

        site.flyball(&["resume", "j"]).exits(3);
        site.flyball(&["post", "j", "Go on."]).exits(0);
        site.flyball(&["resume", "j"]).exits(0);
        let results = server.results();
        assert!(
            results[0].contains("unknown") && results[1].contains("interrupted"),
            "{results:?}"
        );
        assert_eq!(site.read("log").unwrap(), "a\n");
    }
}

/// A limit on the size of files makes sled's writes fail as a full disk does, and needs no rights.
#[test]
fn a_store_that_cannot_grow_stops_the_job_and_it_resumes_when_it_can() {
    let steps: Vec<_> = (0..40).map(|n| shell(&format!("echo {n} >> log; seq {n} 9000"))).collect();
    let (site, server) = (Site::new(), Server::playing(steps));
    site.job_file(&format!("{}\ncontext_tokens = 9000000", server.model()), GRANTED);
    let plain = site.command(&[]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 2100; exec \"$0\" run job.toml --id j", FLYBALL]);
    limited.current_dir(site.root()).env_clear();
    limited.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let stopped = Ran::from(limited.output().unwrap()).exits(1);
    assert!(stopped.err.contains("state: File too large"), "{}", stopped.err);
    assert!((1..40).contains(&site.read("log").unwrap().lines().count()));

    site.flyball(&["resume", "j"]).exits(0);
    let done: Vec<usize> =
        site.read("log").unwrap().lines().map(|it| it.parse().unwrap()).collect();
    assert!(done.is_sorted_by(|a, b| a < b) && done.len() >= 39, "{done:?}");
    site.flyball(&["audit", "verify"]).exits(0);
}

#[test]
fn every_command_refuses_a_newer_store_and_leaves_it_untouched() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    site.put("../state/format", "3\n");
    let files = || {
        let walk =
            ignore::WalkBuilder::new(site.root().join("state")).standard_filters(false).build();
        let paths = walk.map(|found| found.unwrap().into_path());
        paths.map(|path| (std::fs::read(&path).ok(), path)).collect::<Vec<_>>()
    };
    let before = files();
    for words in ["run job.toml", "resume j", "jobs", "audit verify", "export"] {
        let refused = site.flyball(&words.split(' ').collect::<Vec<_>>()).exits(1);
        assert!(refused.err.contains("has format 3") && refused.err.contains("newer flyball"));
    }
    assert!(files() == before);
}
