//! `flyball exec`, and jobs that name their agent.

use std::io::{BufRead, BufReader};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{KEY, SECRET};
use crate::mock::{Server, call};
use crate::site::{Ran, Site, wait_for};

const ANY_COMMAND: &str = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";
const NAMED: &str = "exec.command = ['python3', 'agent.py']";
const EXEC: [&str; 7] = ["exec", "job.toml", "--id", "j", "--", "python3", "agent.py"];

fn site_with(lines: &[&str], keys: &str) -> (Site, Server) {
    let (site, replies) =
        (Site::new(), lines.iter().map(|it| call("Bash", json!({ "command": it }))));
    let server = Server::playing(Vec::from_iter(replies));
    site.put("../key", KEY);
    site.put("agent.py", include_str!("agent.py"));
    site.job_file(&format!("{}\napi_key = 'file:../key'", server.model()), keys);
    (site, server)
}

#[test]
fn an_agent_works_in_the_sandbox_without_the_key_and_can_be_undone_step_by_step() {
    let lines = [
        "cat app.conf; env > env; cat ../key >> env",
        "rm app.conf; touch ../outside",
        "touch last",
    ];
    let (site, server) =
        site_with(&lines, &format!("{ANY_COMMAND}\nsandbox.allowed_domains = ['127.0.0.1:9']"));
    site.put("app.conf", format!("token={SECRET}\n"));
    assert_eq!(site.flyball(&EXEC).exits(0).out, "Agent: Done.\n");
    assert!(
        server.results()[0].contains("token=[REDACTED:github_token]"),
        "{:?}",
        server.results()
    );
    assert!(!site.read("env").unwrap().contains(KEY) && site.read("../outside").is_none());
    assert!(site.flyball(&["show", "j"]).exits(0).out.contains("shell touch last"));
    assert_eq!(site.flyball(&["privacy", "log", "--json"]).exits(0).lines().len(), 4);
    assert!(!site.flyball(&["audit", "--json"]).exits(0).out.contains(SECRET));
    assert!(site.flyball(&["suggest", "j"]).exits(0).out.contains("touch last"));
    assert!(site.flyball(&["post", "j", "More."]).exits(2).err.contains("another agent"));

    site.flyball(&["undo", "j", "--step", "4"]).exits(0);
    assert_eq!(["app.conf", "env", "last"].map(|it| site.read(it).is_some()), [false, true, false]);
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(["app.conf", "env"].map(|it| site.read(it).is_some()), [true, false]);
}

#[test]
fn a_budget_ends_the_agent_and_a_resume_with_more_starts_it_again() {
    let (site, _server) = site_with(
        &["echo 1 >> log", "echo 2 >> log"],
        &format!("{ANY_COMMAND}\nbudget.max_total_tool_calls = 1"),
    );
    site.flyball(&EXEC).exits(3);
    assert_eq!(site.read("log").unwrap(), "1\n");
    site.flyball(&["resume", "j", "--set", "budget.max_total_tool_calls=3"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "1\n1\n2\n");

    let sleeps = ["exec", "job.toml", "--set", "budget.max_duration=1s", "--", "sleep", "600"];
    assert!(site.flyball(&sleeps).exits(3).err.contains("max_duration"));
}

#[test]
fn an_agents_failure_fails_the_job_and_runs_no_finish() {
    let (site, _server) = site_with(&[], "finish = [{ command = 'touch finished' }]");
    let ran = site.flyball(&["exec", "job.toml", "--", "sh", "-c", "echo oh >&2; exit 7"]).exits(1);
    assert!(ran.err.starts_with("oh\n") && ran.err.contains("exit status 7"), "{}", ran.err);
    assert!(
        site.flyball(&["exec", "job.toml", "--", "no-such-agent"])
            .exits(1)
            .err
            .contains("no-such-agent")
    );
    assert_eq!(site.read("finished"), None);
}

#[test]
fn a_job_that_names_its_agent_gives_it_the_task_between_setup_and_finish() {
    let around = "setup = [{ command = 'echo setup >> log' }]\nfinish = [{ command = 'cat >> log' }]\nuntil = 'echo until >> log'";
    let (site, server) =
        site_with(&["echo agent >> log"], &format!("{ANY_COMMAND}\n{NAMED}\n{around}"));
    site.flyball(&["check", "job.toml"]).exits(0);
    assert_eq!(site.flyball(&["run", "job.toml", "--task", "Tidy."]).exits(0).out, "Done.\n");
    assert_eq!(site.read("log").unwrap(), "setup\nagent\nuntil\nDone.");
    assert_eq!(server.requests()[0]["messages"][0]["content"], "Tidy.");
}

#[test]
fn a_failing_until_starts_the_agent_again_only_if_that_is_safe() {
    let keys = format!("{ANY_COMMAND}\n{NAMED}\nuntil = 'echo too few; test $(wc -l < log) = 3'");
    let (site, server) = site_with(&["echo >> log"], &keys);
    assert!(site.flyball(&["run", "job.toml"]).exits(1).err.contains("`until` fails"));
    site.flyball(&["run", "job.toml", "--set", "exec.idempotent=true"]).exits(0);
    let prompt = server.requests().pop().unwrap()["messages"][0]["content"].to_string();
    assert!(prompt.contains("Work.") && prompt.contains("too few"), "{prompt}");
    let never = ["run", "job.toml", "--set", "exec.idempotent=true", "--set", "budget.max_turns=4"];
    assert!(site.flyball(&never).exits(3).err.contains("max_turns"));
}

#[test]
fn a_request_that_nobody_answered_keeps_the_job_from_completing() {
    let (site, _server) =
        site_with(&["touch a"], "policy.tier = 'automation'\napproval.timeout = '1ms'");
    site.flyball(&EXEC).exits(3);
    site.flyball(
        &[&["exec", "job.toml", "--set", "approval.on_timeout=deny"], &EXEC[4..]].concat(),
    )
    .exits(0);
    assert_eq!(site.read("a"), None);
}

#[test]
fn after_a_crash_the_agent_starts_again_only_if_that_is_safe() {
    for is_safe in [false, true] {
        let keys = format!("{ANY_COMMAND}\nexec.idempotent = {is_safe}");
        let (site, _server) = site_with(&["echo >> log; test -e go || sleep 600"], &keys);
        let mut running = site.command(&EXEC).spawn().unwrap();
        wait_for("the call", || site.read("log").filter(|it| it == "\n"));
        running.kill().and_then(|()| running.wait()).unwrap();
        site.put("go", "");
        site.flyball(&["resume", "j"]).exits(i32::from(!is_safe));
        assert_eq!(site.read("log").unwrap().len(), 1 + usize::from(is_safe));
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(site.read("log"), None);
    }
}

#[test]
fn cancel_ends_the_agent() {
    let (site, _server) = site_with(&["touch begun; sleep 600"], ANY_COMMAND);
    let running = site.command(&EXEC).spawn().unwrap();
    wait_for("the call", || site.read("begun"));
    site.flyball(&["cancel", "j"]).exits(0);
    Ran::from(running.wait_with_output().unwrap()).exits(3);
}

#[test]
fn hooks_see_an_agents_calls_and_can_withhold_their_results() {
    let hook = r#"hook = [{ on = ['after_call'], command = """echo '{"action": "refuse", "reason": "Not for you."}'""" }]"#;
    let (site, server) = site_with(&["echo apple", "true"], &format!("{ANY_COMMAND}\n{hook}"));
    site.flyball(&EXEC).exits(0);
    assert!(server.results()[0].ends_with("Not for you."), "{:?}", server.results());
}

#[test]
fn keys_that_cannot_hold_for_another_agent_are_refused_or_named() {
    let (site, _server) = site_with(&[], NAMED);
    for (key, code, words) in [
        ("policy.deny_tools=['Bash']", 2, "judged as those of `shell`"),
        ("hook=[{on=['answer'],command='true'}]", 2, "hook[0].on"),
        ("output.schema={type='object'}", 2, "output.schema"),
        ("model.provider=gemini", 2, "Chat Completions"),
        ("exec.command=[]", 2, "exec.command"),
        ("system=Be brief.", 0, "`system` is left out"),
    ] {
        let ran = site.flyball(&["run", "job.toml", "--set", key]).exits(code);
        assert!(ran.err.contains(words), "{key}: {}", ran.err);
    }
}

#[test]
fn the_gateway_serves_a_program_outside_until_a_signal() {
    let (site, server) =
        site_with(&[&format!("echo {}${{X}}{}", &SECRET[..9], &SECRET[9..])], ANY_COMMAND);
    site.flyball(&["gateway", "job.toml", "--listen", "0.0.0.0:0"]).exits(2);
    let mut serving = site.command(&["gateway", "job.toml", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(serving.stdout.take().unwrap()).lines();
    let first: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
    let variables = first["variables"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| (name, it.as_str().unwrap()));
    let mut agent = std::process::Command::new("python3");
    agent.arg("agent.py").current_dir(site.workspace()).envs(variables).env("no_proxy", "*");
    assert_eq!(Ran::from(agent.output().unwrap()).exits(0).out, "Agent: Done.\n");
    assert_eq!(server.results(), ["[REDACTED:github_token]\n"]);
    kill(Pid::from_raw(serving.id().try_into().unwrap()), Signal::SIGTERM).unwrap();
    assert!(lines.last().unwrap().unwrap().contains("completed"));
    assert!(serving.wait().unwrap().success());
}
