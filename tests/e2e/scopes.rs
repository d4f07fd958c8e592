//! What the conversations of one user or tenant share, and the order of their messages.

use flyball::{
    Answer, ApprovalRequest, EventKind, Job, Manifest, Script, SideEffect, Status, Supervisor, Tool,
};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::mock::Server;
use crate::site::{Site, until};

fn job(model: &Server, scope: &str, rest: &str) -> Job {
    let price = "price = { input = 0.0, output = 1000.0 }\nmax_output_tokens = 20";
    let text = format!(
        "task = 'Talk.'\nbuiltin_tools = false\n{rest}\n[model]\n{}\n{price}",
        model.model()
    );
    Job::from_toml(&text).unwrap().scope(scope)
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_that_start_together_in_two_supervisors_never_pass_their_scopes_cost() {
    // A reply costs one cent, and two cents are reserved for it.
    let (site, model, limit) =
        (Site::new(), Server::playing([]), "scope_budget.max_cost_usd = 0.055");
    let supervisors = [site.supervisor().await, site.supervisor().await];
    let runs = (0..10).map(|n| supervisors[n % 2].run(job(&model, "a", limit)));
    let reasons = Vec::from_iter(join_all(runs).await.into_iter().map(|it| it.unwrap().reason));
    assert_eq!(
        reasons.iter().filter(|it| *it == "scope_budget.max_cost_usd").count(),
        6,
        "{reasons:?}"
    );
    assert_eq!(model.requests().len(), 4);
    assert_eq!(
        supervisors[0].run(job(&model, "b", limit)).await.unwrap().status,
        Status::Completed
    );
}

#[tokio::test]
async fn a_scopes_tokens_and_rates_are_shared_by_its_jobs_and_by_no_other() {
    let (supervisor, model) = (Supervisor::temporary().await.unwrap(), Server::playing([]));
    let limits =
        "scope_budget.max_tokens = 1160\nscope_rate_limit.turns = { max = 2, window = '1h' }";
    let mut reasons = Vec::new();
    for scope in ["a", "a", "a b"] {
        reasons.push(supervisor.run(job(&model, scope, limits)).await.unwrap().reason);
    }
    assert_eq!(reasons, ["", "scope_budget.max_tokens", ""]);
    let mut third = supervisor.start(job(&model, "a", limits)).await.unwrap();
    let window = until(&mut third, |it| match it {
        EventKind::RateWaited { window, .. } => Some(window),
        _ => None,
    });
    assert_eq!(window.await, "scope.turns");

    assert_eq!(supervisor.erase("a").await.unwrap().len(), 3);
    assert_eq!(supervisor.run(job(&model, "a", limits)).await.unwrap().status, Status::Completed);
    assert_eq!(supervisor.run(job(&model, "a b", limits)).await.unwrap().status, Status::Stopped);
}

#[tokio::test]
async fn a_limit_on_a_scope_needs_the_scope_and_one_on_cost_a_price() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let job =
        Job::new("t").custom_model(Script::new()).set(&["scope_budget.max_cost_usd=1"]).unwrap();
    assert!(supervisor.check(&job).await.unwrap_err().to_string().starts_with("scope:"));
    assert!(supervisor.check(&job.scope("a")).await.unwrap_err().to_string().contains("price"));
}

#[tokio::test]
async fn an_erased_scope_leaves_no_text_or_answer_and_a_chain_that_verifies() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    let tool = Tool::new(Manifest::new("note", SideEffect::Write, "-"), async |_, _: Value| Ok(""))
        .unwrap();
    for (scope, word) in [("a", "walnut"), ("b", "hazel")] {
        let script = Script::new().call("note", json!({ "text": word })).say(word);
        let job = Job::new(word).scope(scope).tool(tool.clone()).custom_model(script);
        supervisor
            .run(job.approver(async |_: ApprovalRequest| Answer::grant().always()))
            .await
            .unwrap();
    }
    assert_eq!(site.flyball(&["jobs", "--scope", "a", "--json"]).exits(0).lines().len(), 1);
    assert_eq!(site.flyball(&["erase", "--scope", "a", "--json"]).exits(0).lines().len(), 1);
    let export = site.flyball(&["export", "--raw"]).exits(0).out;
    assert!(export.contains("hazel") && !export.contains("walnut"));
    let [kept] = &supervisor.remembered().await.unwrap()[..] else { panic!("not one answer") };
    assert_eq!(kept.arguments, Some(json!({ "text": "hazel" })));
    site.flyball(&["audit", "verify"]).exits(0);
}

#[tokio::test]
async fn messages_to_one_conversation_are_taken_in_order_and_an_idle_one_has_no_task() {
    let (supervisor, model) = (Supervisor::temporary().await.unwrap(), Server::playing([]));
    let texts = Vec::from_iter((0..8).map(|n| n.to_string()));
    let sent = texts.iter().map(|text| supervisor.send(job(&model, "a", "").id("talk"), text));
    join_all(join_all(sent).await.into_iter().map(|it| it.unwrap().wait())).await;
    let messages = supervisor.messages("talk").await.unwrap();
    assert_eq!(Vec::from_iter(messages.iter().step_by(2).map(|it| it.text())), texts);

    for n in 0..100 {
        let job = Job::new("").id(n.to_string()).custom_model(Script::new().say("Hello."));
        supervisor.send(job, "Hello.").await.unwrap().wait().await;
    }
    assert!(tokio::runtime::Handle::current().metrics().num_alive_tasks() < 50);
}
