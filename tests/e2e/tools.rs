//! A program's own tools.

use std::time::Duration;

use flyball::{
    CallStatus, Context, Error, EventKind, Grant, Job, Manifest, Script, SideEffect, Status,
    Supervisor, Tool, ToolError,
};
use serde_json::{Value, json};

use crate::gate::counter;
use crate::mock::Watched;
use crate::site::Site;

fn reading(name: &str) -> Manifest {
    Manifest::new(name, SideEffect::Read, "For a test.")
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// Its number.
    number: u32,
}

#[tokio::test]
async fn a_typed_tool_gets_its_schema_its_arguments_and_its_context() {
    let look_up = Tool::new(reading("look_up"), async |context: Context, Order { number }| {
        let known = [context.job(), context.scope().unwrap(), context.caller()];
        Ok(json!([number, known, context.data::<u8>(), context.key().ends_with("-1.0")]))
    });
    let model = Watched::new(Script::new().call("look_up", json!({ "number": 7 })).say("Done."));
    let job = Job::new("t").id("j").scope("s").data(3u8).tool(look_up.unwrap());
    Supervisor::temporary().await.unwrap().run(job.custom_model(model.clone())).await.unwrap();
    let schema = model.requests()[0].tools()[0].parameters.clone();
    assert_eq!(schema["properties"]["number"]["description"], "Its number.");
    assert_eq!(model.results(), [r#"[7,["j","s","model"],3,true]"#]);
}

#[tokio::test]
async fn every_way_of_going_wrong_is_a_result_that_names_the_fault() {
    let mut manifest = reading("order");
    manifest.timeout = Some(Duration::from_millis(50));
    let order = Tool::new(manifest, async |_, Order { number }| match number {
        1 => Err::<(), ToolError>("the till is shut".into()),
        2 => panic!("the till fell over"),
        _ => std::future::pending().await,
    });
    let script =
        [json!({}), json!({ "number": 1 }), json!({ "number": 2 }), json!({ "number": 3 })]
            .into_iter()
            .fold(Script::new().call("ordr", json!({})), |script, it| script.call("order", it));
    let model = Watched::new(script.say("Over."));
    let job = Job::new("t").tool(order.unwrap()).custom_model(model.clone());
    let outcome = Supervisor::temporary().await.unwrap().run(job).await.unwrap();
    assert_eq!((outcome.status, model.results().len()), (Status::Completed, 5));
    let told = ["Did you mean `order`?", "number", "is shut", "fell over", "timed out"];
    for (result, told) in model.results().iter().zip(told) {
        assert!(result.contains(told) && result.contains("`order`"), "{result}");
    }
}

#[tokio::test]
async fn the_longest_timeouts_overflow_nothing_and_leave_a_readable_journal() {
    let mut manifest = reading("patient");
    (manifest.timeout, manifest.confirmation) =
        (Some(Duration::MAX), flyball::Confirmation::Always);
    let site = crate::site::Site::new();
    let mut job = site.job().tool(Tool::in_worker(manifest, |_: Value| Ok(())).unwrap());
    job.settings.approval.timeout = Duration::MAX;
    let job = job.approver(async |_| flyball::Answer::grant());
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job).await.unwrap();
    let result = gate.call("patient", json!({})).await.unwrap();
    // The worker lacks this tool, so a call that reaches it fails. A crash would interrupt it.
    assert_eq!(result.status, flyball::CallStatus::Failed, "{}", result.text);
    for entry in supervisor.audit(Default::default()).all().await.unwrap() {
        entry.record().unwrap();
    }
}

#[tokio::test]
async fn a_tool_calls_through_the_gate_and_only_what_it_declared() {
    let mut manifest = reading("relay");
    manifest.depends_on = vec!["open".into(), "shut".into()];
    let relay = Tool::new(manifest, async |context: Context, it: Value| {
        Ok(context.call(it["to"].as_str().unwrap(), json!({})).await.status)
    });
    let tools = ["open", "shut", "undeclared"].map(|name| counter(reading(name)));
    let job =
        tools.iter().fold(Job::new("").tool(relay.unwrap()), |job, it| job.tool(it.0.clone()));
    let job = job.set(&["policy.deny_tools=['shut']"]).unwrap();
    let gate = Supervisor::temporary().await.unwrap().gate(job).await.unwrap();
    for (to, status) in [("open", "ok"), ("shut", "denied"), ("undeclared", "denied")] {
        assert_eq!(gate.call("relay", json!({ "to": to })).await.unwrap().text, status);
    }
    assert_eq!(tools.map(|(_, runs)| runs()), [1, 0, 0]);
    assert_eq!(gate.close().await.spent.tool_calls, 6);
}

#[tokio::test]
async fn an_invalid_manifest_or_a_second_tool_of_one_name_is_refused() {
    let refused = Tool::new(reading("Look Up"), async |_, _: Value| Ok(()));
    assert!(matches!(refused, Err(Error::Invalid { fault, .. }) if fault.key == "name"));
    let twice = Site::new();
    let job = twice.job().tool(counter(reading("shell")).0);
    let refused = twice.supervisor().await.tools(&job);
    assert!(matches!(refused, Err(Error::Invalid { fault, .. }) if fault.key == "shell.name"));
}

#[tokio::test]
async fn a_program_that_cannot_be_a_worker_is_told_before_anything_runs() {
    let site = Site::new();
    let job = site.job().custom_model(Script::new());
    let refused = Supervisor::temporary().await.unwrap().run(job).await;
    assert!(matches!(refused, Err(Error::Sandbox(why)) if why.contains("worker_main")));
}

#[tokio::test]
async fn a_dead_worker_is_replaced_and_its_call_is_unknown() {
    let site = Site::new();
    let job = site.job().grant(Grant::tool("shell")).set(&["sandbox.level=process"]).unwrap();
    let supervisor = site.supervisor().await;
    let (gate, shell) = (supervisor.gate(job).await.unwrap(), |line| json!({ "command": line }));
    let killing = gate.call("shell", shell("kill -9 $PPID; sleep 600")).await.unwrap();
    assert_eq!(killing.status, CallStatus::Unknown, "{killing:?}");
    assert_eq!(gate.call("shell", shell("echo up")).await.unwrap().text, "up\n[exit status 0]");
    let history = supervisor.history(gate.id()).await.unwrap();
    assert!(history.iter().any(|it| matches!(it.kind, EventKind::WorkerReplaced { .. })));
}

#[tokio::test]
async fn output_is_cut_to_the_manifests_limit_between_characters() {
    let mut manifest = reading("flood");
    manifest.max_output_bytes = 301;
    let flood = Tool::new(manifest, async |_, _: Value| Ok("€".repeat(10_000))).unwrap();
    let gate = Supervisor::temporary().await.unwrap().gate(Job::new("").tool(flood)).await.unwrap();
    let text = gate.call("flood", json!({})).await.unwrap().text;
    assert!(
        text.len() <= 301 && text.starts_with('€') && text.contains("of 30000 bytes"),
        "{text}"
    );
}

#[test]
fn long_output_is_read_on_in_parts_that_are_redacted_too() {
    use crate::mock::{Server, call, completion, say, with_role};

    let server = Server::answering(|request| {
        let results =
            Vec::from_iter(with_role(request, "tool").map(|it| it["content"].as_str().unwrap()));
        let line = "seq 1 15000; cat card; seq 15001 30000";
        let reply = match results[..] {
            [] => call("shell", json!({ "command": line })),
            [first, ..] if results.len() <= 6 => {
                let name = first.rsplit('"').nth(1).unwrap();
                call("read_output", json!({ "output": name, "part": results.len() }))
            }
            _ => say("Read."),
        };
        completion(request, reply)
    });
    let site = Site::new();
    site.put("card", "card 4111 1111 1111 1111\n");
    site.job_file(
        &server.model(),
        "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }",
    );
    site.flyball(&["run", "job.toml"]).exits(0);
    let results = server.results();
    assert!(results[0].len() <= 50_000 && !results[0].contains("\n15000\n"));
    let numbers =
        results[1..6].iter().flat_map(|it| it.lines()).filter_map(|it| it.parse::<u32>().ok());
    assert!(numbers.eq(1..=30_000));
    assert!(results.concat().contains("card [REDACTED:credit_card]"));
    assert!(results[6].contains("the last one is 5"), "{}", results[6]);
}
