//! Approval requests that get no answer in time, under the default `on_timeout`.

use std::sync::atomic::{AtomicUsize, Ordering};

use flyball::Answer;
use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::{Site, wait_for};

const ASKING: (Status, &str) = (Status::Parked, "approval");

/// A job whose model calls `send` in each of its first `tries` requests, and the count of that tool's effects.
fn sending(tries: usize, settings: &[&str]) -> (Acting, Job, Arc<AtomicUsize>) {
    let model =
        Acting::new(move |_, n| if n < tries { calls("send", json!({})) } else { says("Sent.") });
    let sent = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&sent);
    let send =
        move |_: Context, _: Value| std::future::ready(Ok(count.fetch_add(1, Ordering::SeqCst)));
    let tool = Tool::new(Manifest::new("send", SideEffect::Write, "Sends."), send).unwrap();
    let job = job(&model, &[&["approval.timeout=0"], settings].concat()).tool(tool).id("j");
    (model, job, sent)
}

async fn answer_the_one_request(supervisor: &Supervisor, answer: Answer) {
    let open = supervisor.approvals().await.unwrap();
    assert_eq!(open.len(), 1);
    supervisor.answer(&open[0].id, answer).await.unwrap();
}

#[tokio::test]
async fn a_late_grant_runs_the_call_once_however_often_the_model_tried_it() {
    let (supervisor, (model, job, sent)) =
        (Supervisor::temporary().await.unwrap(), sending(2, &[]));
    let outcome = supervisor.run(job.clone()).await.unwrap();
    assert_eq!((ending(&outcome), &*outcome.output), (ASKING, "Sent."));
    assert_eq!((ending(&resume(&supervisor, &job, &[]).await), model.count()), (ASKING, 3));
    answer_the_one_request(&supervisor, Answer::grant()).await;
    let outcome = resume(&supervisor, &job, &[]).await;
    assert_eq!((ending(&outcome), outcome.spent.tool_calls), (COMPLETED, 2));
    assert_eq!((sent.load(Ordering::SeqCst), model.told("tried again: `send`")), (1, vec![3]));
}

#[tokio::test]
async fn a_late_denial_is_told_to_the_model_and_a_new_grant_runs_no_old_call() {
    for is_denied in [true, false] {
        let (supervisor, (model, job, sent)) =
            (Supervisor::temporary().await.unwrap(), sending(1, &[]));
        supervisor.run(job.clone()).await.unwrap();
        if is_denied {
            answer_the_one_request(&supervisor, Answer::deny("Not today")).await;
        }
        let outcome = resume(&supervisor, &job, &["policy.grants=[{ tool = 'send' }]"]).await;
        assert_eq!((ending(&outcome), sent.load(Ordering::SeqCst)), (COMPLETED, 0));
        assert_eq!(model.told("make it again").len(), usize::from(!is_denied));
        assert_eq!(model.told("Not today").len(), usize::from(is_denied));
    }
}

#[tokio::test]
async fn a_request_that_a_stop_withdrew_is_made_again() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let (_, job, sent) = sending(1, &["budget.max_total_tool_calls=2"]);
    assert_eq!(supervisor.run(job.clone()).await.unwrap().status, Status::Stopped);
    assert_eq!(
        ending(&resume(&supervisor, &job, &["budget.max_total_tool_calls=0"]).await),
        ASKING
    );
    answer_the_one_request(&supervisor, Answer::grant()).await;
    let outcome = resume(&supervisor, &job, &["budget.max_total_tool_calls=0"]).await;
    assert_eq!((ending(&outcome), sent.load(Ordering::SeqCst)), (COMPLETED, 1));
}

#[tokio::test]
async fn a_new_message_withdraws_the_requests_of_the_one_before() {
    let (supervisor, (_, job, sent)) = (Supervisor::temporary().await.unwrap(), sending(1, &[]));
    assert_eq!(ending(&supervisor.send(job.clone(), "Send.").await.unwrap().wait().await), ASKING);
    assert_eq!(ending(&supervisor.send(job, "Never mind.").await.unwrap().wait().await), COMPLETED);
    assert!(supervisor.approvals().await.unwrap().is_empty() && sent.load(Ordering::SeqCst) == 0);
}

#[test]
fn only_a_passing_until_or_the_jobs_own_choice_completes_it_without_an_answer() {
    let server = Server::playing([mock::call("write_file", json!({ "path": "a", "content": "" }))]);
    for (keys, flags, code) in [
        ("", &[][..], 4),
        ("until = 'true'", &[], 0),
        ("approval.on_timeout = 'deny'", &[], 0),
        ("", &["--temporary"], 0),
    ] {
        let site = Site::new();
        site.job_file(
            &server.model(),
            &format!("approval.timeout = 0\nfinish = [{{ command = 'touch published' }}]\n{keys}"),
        );
        site.flyball(&[&["run", "job.toml"], flags].concat()).exits(code);
        assert_eq!((site.read("a"), site.read("published").is_some()), (None, code == 0));
    }
}

#[test]
fn a_crash_in_a_repeated_call_does_not_repeat_its_effect() {
    let command = "echo once >> log; while ! test -e go; do sleep 0.05; done";
    let (site, server) =
        (Site::new(), Server::playing([mock::call("shell", json!({ "command": command }))]));
    site.job_file(&server.model(), "approval.timeout = 0\npolicy.tier = 'automation'");
    let events = site.flyball(&["run", "job.toml", "--id", "j", "--json"]).exits(4).lines();
    site.flyball(&["approve", events.iter().find_map(|it| it["request"]["id"].as_str()).unwrap()])
        .exits(0);
    let mut running = site.command(&["resume", "j"]).spawn().unwrap();
    wait_for("the effect", || site.read("log").filter(|it| !it.is_empty()));
    running.kill().unwrap();
    running.wait().unwrap();
    site.put("go", "");
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "once\n");
    assert!(server.requests().last().unwrap().to_string().contains("unknown"));
}

#[test]
fn a_job_whose_until_fails_for_want_of_an_answer_parks_and_runs_the_call_after_it() {
    let server = Server::playing([mock::call("write_file", json!({ "path": "a", "content": "" }))]);
    let site = Site::new();
    site.job_file(
        &server.model(),
        "approval.timeout = 0\nuntil = 'test -e a'\nbudget.max_turns = 2",
    );
    let events = site.flyball(&["run", "job.toml", "--id", "j", "--json"]).exits(4).lines();
    let request = events.iter().find_map(|it| it["request"]["id"].as_str()).unwrap();
    site.flyball(&["approve", request]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
}

/// Is asked at once, and answers after two hours.
struct SlowPerson;

#[flyball::async_trait]
impl flyball::Approver for SlowPerson {
    async fn decide(&self, _: flyball::ApprovalRequest) -> Answer {
        tokio::time::pause();
        for _minute in 0..120 {
            tokio::time::advance(Duration::from_mins(1)).await;
        }
        tokio::time::resume();
        Answer::grant()
    }

    fn is_attended(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_request_waits_for_a_person_who_is_at_hand_and_that_is_no_running_time() {
    let (_, mut job, sent) = sending(1, &[]);
    job.settings.approval = flyball::ApprovalSettings::default();
    let outcome = run(job.approver(SlowPerson)).await;
    assert_eq!((ending(&outcome), sent.load(Ordering::SeqCst)), (COMPLETED, 1));
}
