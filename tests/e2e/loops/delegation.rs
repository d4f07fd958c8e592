//! The `delegate` tool.

use flyball::{Answer, EventKind, Job, ModelError, Reply, Status, Tier};
use serde_json::json;
use tokio::sync::{Barrier, Notify};

use super::*;
use crate::mock::{self, Server};
use crate::site::{Site, wait_for};

/// Plays the parent, which delegates `tasks` in one step and answers with their results.
fn parent(request: &Request, tasks: &[&str]) -> Option<Acted> {
    let delegates = tasks.iter().map(|task| part("delegate", json!({ "task": task })));
    (task(request) == "Work.").then(|| match step(request) {
        0 => Ok(Reply::new(delegates.collect())),
        _ => says(last(request)),
    })
}

fn with_child(child: impl Fn(&Request) -> Acted + Send + Sync + 'static) -> Acting {
    Acting::new(move |request, _| parent(request, &["Part."]).unwrap_or_else(|| child(request)))
}

fn delegating(site: &Site, model: &Acting, settings: &[&str]) -> Job {
    job(model, settings).workspace(site.workspace()).tier(Tier::Automation).id("j")
}

fn write(path: &str) -> Acted {
    calls("write_file", json!({ "path": path, "content": "x" }))
}

#[tokio::test]
async fn a_child_starts_fresh_and_only_its_answer_comes_back() {
    let site = Site::new();
    let model = with_child(|it| if step(it) == 0 { write("made") } else { says("Made it.") });
    let job = delegating(&site, &model, &[]).system("Be exact.");
    let mut running = site.supervisor().await.start(job).await.unwrap();
    let mut shown = String::new();
    while let Some(event) = running.next_event().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            shown += &text;
        }
    }
    let (outcome, requests) = (running.wait().await, model.requests());
    assert_eq!(
        (&*shown, &*outcome.output, site.read("made").is_some()),
        ("Made it.\n", "Made it.\n", true)
    );
    assert_eq!((requests[1].messages().len(), requests[3].messages().len()), (1, 3));
    assert!(requests[1].system().contains("Be exact."));
    assert_eq!((outcome.spent.turns, outcome.spent.steps, outcome.spent.tool_calls), (1, 4, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_delegates_of_one_step_run_together_within_the_one_budget() {
    let (site, all_there) = (Site::new(), Arc::new(Barrier::new(3)));
    let model = Acting::slowly(move |request, n| {
        let all_there = Arc::clone(&all_there);
        async move {
            if let Some(reply) = parent(&request, &["a", "b", "c"]) {
                return reply;
            } else if step(&request) == 0 {
                all_there.wait().await;
            }
            write(&format!("file{n}"))
        }
    });
    let job = delegating(&site, &model, &["budget.max_total_tool_calls=12"]);
    let outcome = site.supervisor().await.run(job).await.unwrap();
    assert_eq!((&*outcome.reason, outcome.spent.tool_calls), ("max_total_tool_calls", 12));
    assert!((7..=9).contains(&std::fs::read_dir(site.workspace()).unwrap().count()));
}

#[tokio::test]
async fn a_child_has_no_more_rights_and_delegates_only_so_deep() {
    let site = Site::new();
    let model = Acting::new(|request, _| match step(request) {
        0 => Ok(Reply::new(vec![
            part("write_file", json!({ "path": "made", "content": "" })),
            part("delegate", json!({ "task": task(request) + " Deeper." })),
        ])),
        _ => says(last(request)),
    });
    let job = delegating(&site, &model, &[]).tier(Tier::Assistant);
    let output = site.supervisor().await.run(job).await.unwrap().output;
    assert_eq!((output.matches("`write_file` was denied").count(), site.read("made")), (3, None));
    assert!(output.contains("cannot be handed on any further"), "{output}");
    let offers = |it: &Request| it.tools().iter().any(|tool| tool.name == "delegate");
    assert_eq!(Vec::from_iter(model.requests()[..3].iter().map(offers)), [true, true, false]);
}

#[tokio::test]
async fn a_child_that_fails_or_is_stuck_fails_only_its_call() {
    let failing = with_child(|_| Err(ModelError::Permanent("no such model".into())));
    for (model, why) in
        [(failing, "no such model"), (with_child(|_| calls("echo", json!({}))), "stuck")]
    {
        let site = Site::new();
        let outcome = site.supervisor().await.run(delegating(&site, &model, &[])).await.unwrap();
        assert!(ending(&outcome) == COMPLETED && outcome.output.contains(why), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_child_is_cancelled_with_its_parent_and_every_call_gets_one_result() {
    let (site, started) = (Site::new(), Arc::new(Notify::new()));
    let tell = Arc::clone(&started);
    let hang = Tool::new(
        Manifest::new("hang", SideEffect::Read, "Hangs."),
        move |_: Context, _: Value| {
            tell.notify_one();
            std::future::pending::<Result<(), _>>()
        },
    );
    let job = delegating(&site, &with_child(|_| calls("hang", json!({}))), &[]).tool(hang.unwrap());
    let supervisor = site.supervisor().await;
    let running = supervisor.start(job).await.unwrap();
    started.notified().await;
    supervisor.cancel("j").await.unwrap();
    assert_eq!(running.wait().await.reason, "cancelled");
    let finished = events(&supervisor, "j").await.into_iter().filter_map(|it| match it {
        EventKind::CallFinished { call, .. } => Some(call.to_string()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(finished), ["1.0.1.0", "1.0"]);
}

#[tokio::test]
async fn a_child_goes_on_where_an_approval_or_a_budget_halted_it() {
    let site = Site::new();
    let model = with_child(|it| match step(it) {
        0 => write("old"),
        1 => calls("delete_file", json!({ "path": "old" })),
        2 => write("refused"),
        _ => says("Tidied."),
    });
    let parking =
        ["approval={ timeout = '1ms', on_timeout = 'park' }", "budget.max_total_tool_calls=3"];
    let (supervisor, job) = (site.supervisor().await, delegating(&site, &model, &parking));
    assert_eq!(ending(&supervisor.run(job.clone()).await.unwrap()), (Status::Parked, "approval"));
    let request = supervisor.approvals().await.unwrap().remove(0);
    supervisor.answer(&request.id, Answer::grant()).await.unwrap();
    assert_eq!(resume(&supervisor, &job, &[]).await.reason, "max_total_tool_calls");
    let outcome = resume(&supervisor, &job, &["budget.max_total_tool_calls=9"]).await;
    assert_eq!((&*outcome.output, model.count(), site.read("old")), ("Tidied.\n", 6, None));
}

#[tokio::test]
async fn a_childs_long_wait_parks_the_job_and_a_new_message_gives_it_up() {
    let site = Site::new();
    let model = with_child(|_| calls("wait", json!({ "duration": "1day" })));
    let (supervisor, job) = (site.supervisor().await, delegating(&site, &model, &[]));
    assert_eq!(ending(&supervisor.run(job.clone()).await.unwrap()), (Status::Parked, "waiting"));
    let outcome = supervisor.send(job, "Never mind.").await.unwrap().wait().await;
    assert_eq!((&*outcome.output, model.count()), ("Never mind.", 3));
}

#[test]
fn after_a_crash_a_child_on_a_cheaper_model_repeats_nothing() {
    let own = Server::playing([mock::call("delegate", json!({ "task": "Part." }))]);
    let cheap = Server::playing(
        ["echo a >> log", "echo b >> log; sleep 60"]
            .map(|it| mock::call("shell", json!({ "command": it }))),
    );
    let site = Site::new();
    let price = |dollars| format!("\nprice = {{ input = 0.0, output = {dollars}e5 }}");
    let rest = format!(
        "policy.grants = [{{ tool = 'shell' }}]\npolicy.tier = 'automation'\n[delegate.model]\n{}{}",
        cheap.model(),
        price(1)
    );
    site.job_file(&(own.model() + &price(10)), &rest);
    let mut running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the second command", || site.read("log").filter(|it| it.contains('b')));
    running.kill().unwrap();
    running.wait().unwrap();
    let end = site.flyball(&["resume", "j", "--json"]).exits(0).last();
    assert_eq!(
        (site.read("log").unwrap(), own.results()),
        ("a\nb\n".into(), vec!["Done.".to_owned()])
    );
    assert!(cheap.results()[1].contains("unknown"));
    assert_eq!(end["spent"]["cost_usd"], 2.0 * 10.0 + 3.0 * 1.0);
}

#[tokio::test]
async fn a_job_without_a_loop_or_without_depth_has_no_such_tool() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    let tools = supervisor.gate(site.job()).await.unwrap().tools().await.unwrap();
    assert!(tools.iter().all(|it| !["wait", "delegate"].contains(&&*it.name)));
    let tools = supervisor.tools(&site.job().set(&["delegate.max_depth=0"]).unwrap()).unwrap();
    assert!(tools.iter().all(|(it, _)| it.name != "delegate"));
}
