//! What runs around the model's work: setup and finish commands, services and notifications.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::mock::{Server, call};
use crate::site::{Site, wait_for};

const SHELL: &str = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";

#[test]
fn a_failing_setup_fails_the_job_before_any_request_and_a_resume_repeats_only_that_one() {
    let (site, server) = (Site::new(), Server::playing([]));
    let setup = "setup = [{ command = 'echo one >> log' }, { command = 'cat wanted >> log' }]";
    site.job_file(&server.model(), &format!("{setup}\nfinish = [{{ command = 'cat >> log' }}]"));
    let failed = site.flyball(&["run", "job.toml", "--id", "j", "--json"]).exits(1).last();
    assert!(failed["reason"].as_str().unwrap().starts_with("setup[1] failed"), "{failed}");
    assert_eq!(server.requests().len(), 0);
    site.put("wanted", "two\n");
    site.flyball(&["resume", "j"]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "one\ntwo\nDone.");
}

#[test]
fn a_setup_that_the_sandbox_stops_is_told_of_its_own_key() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "setup = [{ command = 'curl -sSf http://unlisted.invalid' }]");
    let failed = site.flyball(&["run", "job.toml", "--json"]).exits(1).last();
    assert!(failed["reason"].as_str().unwrap().contains("`setup[0].allowed_domains`"), "{failed}");
}

#[test]
fn a_finish_that_a_crash_cut_short_is_not_run_again() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "finish = [{ command = 'echo pushed >> log; sleep 600' }]");
    let mut run = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the push", || site.read("log").filter(|it| !it.is_empty()));
    run.kill().and_then(|()| run.wait()).unwrap();
    let ending = site.flyball(&["resume", "j", "--json"]).exits(1).last();
    assert!(ending["reason"].as_str().unwrap().contains("unknown"), "{ending}");
    assert_eq!(site.read("log").unwrap(), "pushed\n");
}

#[test]
fn a_job_that_stops_runs_no_finish_and_a_missing_variable_is_named_at_the_start() {
    let (site, server) = (Site::new(), Server::playing([call("list_dir", json!({ "path": "." }))]));
    site.job_file(
        &server.model(),
        "budget.max_tokens = 1\nfinish = [{ command = 'touch pushed', env = ['PUSH'] }]",
    );
    assert!(site.flyball(&["run", "job.toml"]).exits(2).err.contains("PUSH"));
    let stopped = site.command(&["run", "job.toml"]).env("PUSH", "1").output().unwrap();
    assert_eq!((stopped.status.code(), site.read("pushed")), (Some(3), None));
}

#[test]
fn a_service_is_started_again_until_it_has_ended_too_often() {
    let wait = call("shell", json!({ "command": "sleep 600" }));
    let (site, server) = (Site::new(), Server::playing([wait]));
    site.job_file(
        &server.model(),
        &format!("{SHELL}\nservice.db.command = 'echo up >> log; sleep 0.1'"),
    );
    let ending = site.flyball(&["run", "job.toml", "--json"]).exits(1).last();
    assert!(
        ending["reason"].as_str().unwrap().starts_with("service.db: it keeps ending"),
        "{ending}"
    );
    assert_eq!(site.read("log").unwrap().lines().count(), 11);
}

#[test]
fn a_notification_reports_a_waiting_approval_and_the_ending_and_one_that_fails_is_a_warning() {
    let write = call("write_file", json!({ "path": "a", "content": "" }));
    let (site, server) = (Site::new(), Server::playing([write]));
    let deaf = Server::answering(|_| StatusCode::GONE.into_response());
    let notify = format!("notify = [{{ command = 'cat >> notices' }}, {{ url = '{}' }}]", deaf.url);
    site.job_file(
        &server.model(),
        &format!("approval = {{ timeout = '1ms', on_timeout = 'park' }}\n{notify}"),
    );
    let ran = site.flyball(&["run", "job.toml"]).exits(4);
    assert!(ran.err.contains("notify[1] failed") && ran.err.contains("410"), "{}", ran.err);
    let notices = site.read("notices").unwrap();
    let [asked, ended] = Vec::from_iter(notices.lines())[..] else { panic!("{notices}") };
    assert!(
        asked.contains("flyball approve") && ended.contains(r#""status":"parked""#),
        "{notices}"
    );
}

#[test]
fn a_fresh_copy_takes_the_changes_and_hides_what_the_original_did() {
    let line = "echo new > a; cat a hr/pay private/key; pwd";
    let (site, server) =
        (Site::new(), Server::playing([call("shell", json!({ "command": line }))]));
    ["a", "hr/pay", "private/key"].into_iter().for_each(|path| site.put(path, "walnut"));
    let hidden = format!(
        "privacy.restricted = ['hr']\nsandbox.deny = ['{}/private']",
        site.workspace().display()
    );
    site.job_file(&server.model(), &format!("fresh = 'copy'\n{SHELL}\n{hidden}"));
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let result = &server.results()[0];
    assert!(
        result.starts_with("new") && result.contains("copies") && !result.contains("walnut"),
        "{result}"
    );
    assert_eq!(site.read("a").unwrap(), "walnut");
    assert!(site.flyball(&["diff", "j"]).exits(0).out.contains("+new"));
}

#[test]
fn a_copy_goes_with_its_job() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "fresh = 'copy'");
    for scope in ["scope=a", "scope=b"] {
        site.flyball(&["run", "job.toml", "--set", scope]).exits(0);
    }
    let copies = || site.root().join("home/.cache/flyball/copies").read_dir().unwrap().count();
    site.flyball(&["erase", "--scope", "a"]).exits(0);
    assert_eq!(copies(), 1);
    site.flyball(&["audit", "prune", "--older-than", "1ms"]).exits(0);
    assert_eq!((copies(), site.workspace().exists()), (0, true));
    let clone = site.flyball(&["check", "job.toml", "--set", "fresh=clone"]).exits(2);
    assert!(clone.err.contains("not the top of a git checkout"), "{}", clone.err);
}

#[test]
fn cancelling_a_parked_job_sends_a_notification() {
    let wait = call("wait", json!({ "duration": "9h" }));
    let (site, server) = (Site::new(), Server::playing([wait]));
    site.job_file(&server.model(), "notify = [{ command = 'cat > $FLYBALL_JOB' }]");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    site.flyball(&["cancel", "j"]).exits(0);
    assert!(site.read("j").unwrap().contains(r#""reason":"cancelled""#));
    site.flyball(&["audit", "verify"]).exits(0);
    site.flyball(&["resume", "j"]).exits(3);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_service_that_never_gets_ready_says_how_its_check_failed() {
    let (site, server) = (Site::new(), Server::playing([]));
    let service = "{ command = 'sleep 600', ready = 'echo no $((1+1)); false', timeout = '3s' }";
    site.job_file(&server.model(), &format!("service.db = {service}"));
    let failed = site.flyball(&["run", "job.toml"]).exits(1);
    assert!(failed.err.contains("no 2"), "{}", failed.err);
}

#[test]
fn a_temporary_run_waits_for_nobody_and_takes_an_input_that_is_not_all_utf8() {
    let write = call("write_file", json!({ "path": "a", "content": "" }));
    let (site, server) = (Site::new(), Server::playing([write]));
    site.job_file(&server.model(), "approval.timeout = '9h'\ninput.diff = {}");
    site.put("diff", b"caf\xe9");
    let run = ["run", "job.toml", "--temporary", "--input-file", "diff=work/diff"];
    site.flyball(&[&run[..], &["--answer", "./job.toml"]].concat()).exits(2);
    let ran = site.flyball(&[&run[..], &["--set", "task={{diff}}"]].concat()).exits(0);
    assert!(ran.err.contains("needs a grant") && !ran.err.contains("flyball"), "{}", ran.err);
    assert!(server.requests()[0].to_string().contains("caf\u{fffd}"));
}
