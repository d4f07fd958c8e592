//! The `wait` tool.

use flyball::{EventKind, Job, Reply, Running, Status, Supervisor};
use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::{Site, until, wait_for};

fn waiting_for(duration: &'static str) -> Acting {
    Acting::new(move |request, _| match step(request) {
        0 => Ok(Reply::new(vec![
            part("wait", json!({ "duration": duration })),
            part("read_file", json!({ "path": "status" })),
        ])),
        _ => says(json!(request.messages()[2..]).to_string()),
    })
}

async fn begun(supervisor: &Supervisor, job: &Job) -> (Running, Timestamp) {
    let mut running = supervisor.start(job.clone()).await.unwrap();
    let end = until(&mut running, |it| match it {
        EventKind::WaitStarted { until, .. } => Some(until),
        _ => None,
    });
    let end = end.await;
    (running, end)
}

#[tokio::test]
async fn a_wait_is_neither_idleness_nor_running_time() {
    let (site, model) = (Site::new(), waiting_for("3s"));
    let job = site.job().set(&["budget.idle_timeout=2s", "budget.max_duration=2500ms"]).unwrap();
    let outcome = site.supervisor().await.run(job.custom_model(model.clone())).await.unwrap();
    assert_eq!((ending(&outcome), model.count()), (COMPLETED, 2));
    assert!(outcome.output.contains("Waited 3s."), "{outcome:?}");
}

#[tokio::test]
async fn a_long_wait_parks_the_job_until_its_end_and_keeps_the_calls_after_it() {
    let (site, model) = (Site::new(), waiting_for("2h"));
    let (supervisor, job) =
        (site.supervisor().await, site.job().id("j").custom_model(model.clone()));
    let (running, end) = begun(&supervisor, &job).await;
    for outcome in [running.wait().await, resume(&supervisor, &job, &[]).await] {
        assert_eq!((ending(&outcome), outcome.resume_at), ((Status::Parked, "waiting"), Some(end)));
    }
    assert_eq!((supervisor.job("j").await.unwrap().resume_at, model.count()), (Some(end), 1));
    site.put("status", "written later");
    supervisor.post("j", "It is there.").await.unwrap();
    let Outcome { output, spent, .. } = resume(&supervisor, &job, &[]).await;
    assert!(
        ["ended early", "written later", "It is there."].iter().all(|it| output.contains(it)),
        "{output}"
    );
    assert_eq!((spent.tool_calls, supervisor.job("j").await.unwrap().resume_at), (2, None));
}

#[tokio::test]
async fn a_message_ends_a_wait_and_the_next_call_runs_only_then() {
    let site = Site::new();
    let (supervisor, job) =
        (site.supervisor().await, site.job().id("j").custom_model(waiting_for("10m")));
    let (running, _) = begun(&supervisor, &job).await;
    site.put("status", "written later");
    supervisor.post("j", "Look now.").await.unwrap();
    assert!(running.wait().await.output.contains("written later"));
}

#[tokio::test]
async fn a_cancelled_wait_gets_its_result() {
    let site = Site::new();
    let (supervisor, job) =
        (site.supervisor().await, site.job().id("j").custom_model(waiting_for("10m")));
    let (running, _) = begun(&supervisor, &job).await;
    supervisor.cancel("j").await.unwrap();
    assert_eq!(running.wait().await.reason, "cancelled");
    assert_eq!(supervisor.messages("j").await.unwrap()[2].results().count(), 2);
}

#[tokio::test]
async fn a_duration_that_is_none_or_endless_is_refused_with_the_reason() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    for (duration, why) in
        [("soon", "with its unit"), ("-1s", "with its unit"), ("90days", "30 days")]
    {
        let outcome = supervisor.run(site.job().custom_model(waiting_for(duration))).await.unwrap();
        assert!(outcome.output.contains(why), "{outcome:?}");
    }
}

#[test]
fn after_a_crash_the_wait_ends_when_it_would_have() {
    let site = Site::new();
    let server = Server::playing([mock::call("wait", json!({ "duration": "10m" }))]);
    site.job_file(&server.model(), "");
    let mut running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    let end = wait_for("the wait", || {
        let shown = site.flyball(&["show", "j", "--json"]).lines().pop()?;
        shown["events"].as_array()?.iter().find_map(|it| it.get("until").cloned())
    });
    running.kill().unwrap();
    running.wait().unwrap();
    let parked = site.flyball(&["resume", "j", "--json", "--set", "budget.park_after=1s"]).exits(4);
    assert_eq!((&parked.last()["resume_at"], server.requests().len()), (&end, 1));
    assert!(parked.err.contains("parked: waiting until 2"), "{}", parked.err);
}
