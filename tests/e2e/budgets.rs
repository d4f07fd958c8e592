//! Budgets and rate limits.

use flyball::{
    Context, Error, EventKind, Job, Manifest, Model, ModelError, Reply, Request, Script,
    SideEffect, Status, Supervisor, TextStream, Tool,
};
use serde_json::{Value, json};

use crate::gate::counter;
use crate::mock::{Watched, part};
use crate::site::until;

fn probe() -> (Tool, impl Fn() -> usize) {
    counter(Manifest::new("probe", SideEffect::Read, "Counts."))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_on_calls_is_exact_however_they_arrive() {
    let supervisor = Supervisor::temporary().await.unwrap();
    for key in ["max_total_tool_calls", "max_tool_calls_per_turn"] {
        for at_once in [1, 3, 40] {
            let step = |n| (0..at_once).map(move |m| part("probe", json!({ "n": [n, m] })));
            let (script, (tool, runs)) =
                ((0..9).map(step).fold(Script::new(), Script::then), probe());
            let job = Job::new("t").tool(tool).custom_model(script);
            let outcome =
                supervisor.run(job.set(&[format!("budget.{key}=7")]).unwrap()).await.unwrap();
            assert_eq!((outcome.status, outcome.reason.as_str()), (Status::Stopped, key));
            assert_eq!((runs(), outcome.spent.tool_calls), (7, 7), "{at_once} at once");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_callers_of_one_gate_never_pass_its_limit() {
    let (tool, runs) = probe();
    let job = Job::new("").tool(tool).set(&["budget.max_total_tool_calls=10"]).unwrap();
    let gate = Supervisor::temporary().await.unwrap().gate(job).await.unwrap();
    let racing = (0..50).map(|n| gate.call("probe", json!({ "n": n })));
    futures_util::future::join_all(racing).await;
    let outcome = gate.close().await;
    assert_eq!((outcome.reason.as_str(), outcome.spent.tool_calls), ("max_total_tool_calls", 10));
    assert!(runs() <= 10);
}

#[tokio::test]
async fn turns_are_counted_and_a_reset_is_on_record() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let gate = supervisor.gate(Job::new("").set(&["budget.max_turns=1"]).unwrap()).await.unwrap();
    gate.next_turn("one").await.unwrap();
    assert_eq!(gate.control().spent().await.unwrap().turns, 1);
    gate.control().reset_budget().await.unwrap();
    gate.next_turn("two").await.unwrap();
    let third = gate.next_turn("three").await;
    assert!(matches!(third, Err(Error::Ended { reason, .. }) if reason == "max_turns"));
    let history = supervisor.history(gate.id()).await.unwrap();
    assert!(history.iter().any(|it| matches!(it.kind, EventKind::BudgetReset { .. })));
}

#[tokio::test]
async fn tokens_that_no_server_reported_are_estimated_and_count() {
    let script = (0..99).fold(Script::new(), |script, n| script.call("probe", json!({ "n": n })));
    let job = Job::new("t").tool(probe().0).custom_model(script).set(&["budget.max_tokens=60000"]);
    let outcome = Supervisor::temporary().await.unwrap().run(job.unwrap()).await.unwrap();
    assert_eq!(outcome.reason, "max_tokens");
    assert!((30_000..=60_000).contains(&outcome.spent.tokens()), "{outcome:?}");
}

struct Silent;

#[flyball::async_trait]
impl Model for Silent {
    async fn reply(&self, _: &Request, _: &mut dyn TextStream) -> Result<Reply, ModelError> {
        std::future::pending().await
    }
}

#[tokio::test]
async fn duration_cuts_a_request_or_a_tool_in_flight_and_idleness_a_request() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let hang = Tool::new(
        Manifest::new("hang", SideEffect::Read, "Hangs."),
        async |it: Context, _: Value| {
            it.cancelled().await;
            Err::<(), _>("cancelled".into())
        },
    );
    let calling =
        Job::new("t").tool(hang.unwrap()).custom_model(Script::new().call("hang", json!({})));
    let silent = Job::new("t").custom_model(Silent);
    for (key, job) in
        [("max_duration", &silent), ("max_duration", &calling), ("idle_timeout", &silent)]
    {
        let job = job.clone().set(&[format!("budget.{key}=200ms")]).unwrap();
        assert_eq!(supervisor.run(job).await.unwrap().reason, key);
    }
}

#[tokio::test]
async fn a_job_waits_for_its_slot_in_each_kind_of_window() {
    let supervisor = Supervisor::temporary().await.unwrap();
    for key in ["model", "tools", "tool.probe"] {
        let script =
            Script::new().call("probe", json!({ "n": 1 })).call("probe", json!({ "n": 2 }));
        let (model, (tool, runs)) = (Watched::new(script.say("Done.")), probe());
        let job = Job::new("t").tool(tool).custom_model(model.clone());
        let max = if key == "model" { 2 } else { 1 };
        let job = job.set(&[format!("rate_limit.{key}={{ max = {max}, window = '1h' }}")]).unwrap();
        let mut running = supervisor.start(job).await.unwrap();
        until(&mut running, |it| matches!(it, EventKind::RateWaited { .. }).then_some(())).await;
        let control = running.control().unwrap();
        let window = control.rate_limits().await.unwrap()[key];
        assert!(window.remaining == 0 && window.next_slot.as_secs() > 3000, "{window:?}");
        assert_eq!((model.requests().len(), runs()), (2, max));
        assert!(control.reset_rate_limit(key).await.unwrap());
        assert_eq!(running.wait().await.status, Status::Completed);
    }
}
