use std::time::Duration;

use flyball::{Answer, ApprovalRequest, EventKind};

use super::*;

const LOOKUP: &str = "external.lookup = { description = 'Finds.', side_effect = 'read', output_schema = { type = 'array' } }";

fn waiting(site: &Site) -> Vec<String> {
    site.flyball(&["calls", "--json"])
        .exits(0)
        .lines()
        .iter()
        .map(|it| it["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_calls_of_a_step_wait_together_and_each_takes_one_fitting_reply() {
    let lookup = |n: u8| ("lookup", json!({ "n": n }));
    let (site, server) = (Site::new(), Server::playing([calls(&[lookup(1), lookup(2)])]));
    site.job_file(&server.model(), LOOKUP);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    let (ids, secret) = (waiting(&site), json!([TOKEN]).to_string());
    assert!(site.flyball(&["reply", &ids[0], "{}"]).exits(2).err.contains("output_schema"));
    site.flyball(&["reply", &ids[0], &secret]).exits(0);
    assert_ne!(site.flyball(&["reply", &ids[0], "[]"]).code, Some(0));
    site.flyball(&["resume", "j"]).exits(4);
    assert_eq!(waiting(&site), ids[1..]);

    site.put("../backup", site.flyball(&["export", "--raw"]).out);
    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    site.flyball(&["import", "backup"]).exits(0);
    site.flyball(&["reply", &ids[1], "--error", "Down."]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    let mut results = server.results();
    results.sort();
    assert!(results[0] == "Down." && results[1].contains("[REDACTED"), "{results:?}");
    assert!(!site.flyball(&["export"]).out.contains(TOKEN));
}

#[tokio::test]
async fn a_call_waits_only_past_the_gate_and_no_longer_than_its_task() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let tool =
        Tool::external(Manifest::new("ship", SideEffect::Write, "Ships."), Duration::ZERO).unwrap();
    let (job, model, _) = paying(Script::new().call("ship", json!({})).say("Done."));
    let job = job.tool(tool);
    assert_eq!(
        supervisor.run(job.clone().id("denied").tier(Tier::Assistant)).await.unwrap().status,
        Status::Completed
    );
    for id in ["cancelled", "superseded"] {
        assert_eq!(supervisor.run(job.clone().id(id)).await.unwrap().reason, "reply");
    }
    let calls = supervisor.waiting_calls(None).await.unwrap();
    assert_eq!(calls.len(), 2);
    supervisor.cancel("cancelled").await.unwrap();
    supervisor.send(job.id("superseded"), "Leave it.").await.unwrap().wait().await;
    assert!(model.results()[0].contains("unknown: it still had no reply"), "{:?}", model.results());
    assert_eq!(supervisor.waiting_calls(None).await.unwrap(), []);
    for call in calls {
        supervisor.reply(&call.id, "Late.").await.unwrap_err();
    }
}

#[tokio::test]
async fn a_run_that_waits_takes_the_reply_as_it_comes() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let tool =
        Tool::external(Manifest::new("look", SideEffect::Read, "Looks."), Duration::from_secs(600))
            .unwrap();
    let (job, model, _) = paying(Script::new().call("look", json!({})).say("Done."));
    let mut running = supervisor.start(job.tool(tool)).await.unwrap();
    while let Some(event) = running.next_event().await {
        if let EventKind::ReplyAwaited { waiting, .. } = event.kind {
            let (one, two) = tokio::join!(
                supervisor.reply(&waiting.id, "Here."),
                supervisor.reply(&waiting.id, "Here.")
            );
            assert_ne!(one.is_ok(), two.is_ok());
        }
    }
    assert_eq!(
        (running.wait().await.status, model.results()),
        (Status::Completed, vec!["Here.".into()])
    );
}

#[tokio::test]
async fn an_approvers_arguments_run_once_are_told_and_are_never_remembered() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let (job, model, paid) = paying(
        Script::new()
            .call("pay", json!({ "sum": 900 }))
            .call("pay", json!({ "sum": 901 }))
            .say("Done."),
    );
    let approver = async |request: ApprovalRequest| match request.arguments["sum"] == 900 {
        true => Answer::grant_with(json!({ "sum": 9 })).always(),
        false => Answer::grant_with(json!({ "sum": "all" })),
    };
    supervisor.run(job.tier(Tier::Operator).approver(approver)).await.unwrap();
    assert_eq!(*paid.lock().unwrap(), [json!({ "sum": 9 })]);
    let told = model.results();
    assert!(
        told[0].starts_with("[The approver changed the arguments: `sum` is 9.]\nPaid")
            && told[1].contains("do not fit"),
        "{told:?}"
    );
    assert!(json!(supervisor.history("j").await.unwrap()).to_string().contains("call_changed"));
    assert_eq!(supervisor.remembered().await.unwrap(), []);
}

#[test]
fn a_late_approval_with_other_arguments_runs_those() {
    let (site, server) = (
        Site::new(),
        Server::playing([call("write_file", json!({ "path": "a", "content": "x" }))]),
    );
    site.job_file(&server.model(), "approval.timeout = '0s'");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    let request = site.flyball(&["approvals", "--json"]).last()["id"].as_str().unwrap().to_owned();
    site.flyball(&["approve", &request, "--arguments", "[]"]).exits(2);
    site.flyball(&["approve", &request, "--arguments", r#"{"path":"b","content":"y"}"#]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!([site.read("a"), site.read("b")], [None, Some("y".into())]);
}

#[tokio::test]
async fn a_pages_address_is_no_file_or_host_and_a_real_one_names_the_way_out() {
    let tool = Tool::new(
        Manifest::new("page", SideEffect::Read, "Reads."),
        async |_: Context, _: Value| Ok("Read."),
    );
    let arguments = [
        ("path", "/pricing/teams"),
        ("url", "/pricing"),
        ("path", "/etc/passwd"),
        ("url", "//other.example"),
    ];
    let script = arguments
        .iter()
        .fold(Script::new(), |it, (name, value)| it.call("page", json!({ *name: value })));
    let (job, model, _) = paying(script.say("Done."));
    Supervisor::temporary().await.unwrap().run(job.tool(tool.unwrap())).await.unwrap();
    let told = model.results();
    assert_eq!(told[..2], ["Read."; 2]);
    assert!(
        told[2].contains("`path_arguments = []`") && told[3].contains("`url_arguments = []`"),
        "{told:?}"
    );
}

#[tokio::test]
async fn a_reply_outlasts_a_new_message_and_a_posted_message_answers_a_question() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let tool =
        Tool::external(Manifest::new("look", SideEffect::Read, "Looks."), Duration::ZERO).unwrap();
    let script =
        Script::new().call("look", json!({})).call("ask_user", json!({ "question": "Which?" }));
    let (job, model, _) = paying(script.say("Done."));
    let job = job.tool(tool).ask_user();
    supervisor.run(job.clone()).await.unwrap();
    supervisor.reply(&supervisor.waiting_calls(None).await.unwrap()[0].id, "Found.").await.unwrap();
    assert_eq!(supervisor.send(job.clone(), "Hurry.").await.unwrap().wait().await.reason, "reply");
    supervisor.post("j", "The red one.").await.unwrap();
    assert_eq!(supervisor.resume(job).await.unwrap().wait().await.status, Status::Completed);
    assert_eq!(model.results(), ["Found.", "The user has written a message instead."]);
    assert!(last_request(&model).contains("The red one."));
}
