use serde_json::json;

use super::fixture::{FREE, TestCluster};
use crate::mock::{Server, call};

const UNBOUNDED: &str = "[budget]\nmax_total_tool_calls = 0\nmax_tool_calls_per_turn = 0\n";

fn script(cluster: &TestCluster, calls: impl Iterator<Item = String>) -> &'static str {
    let replies: String = calls.map(|call| format!("[[reply]]\ncalls = [{call}]\n")).collect();
    cluster.site.put("script.toml", replies + "[[reply]]\ntext = 'Done.'");
    "provider = 'script'\nscript = 'script.toml'\ncontext_tokens = 100000000"
}

fn write(number: usize) -> String {
    format!(
        "{{ tool = 'write_file', arguments = {{ path = 'out/{number}', content = '{number}' }} }}"
    )
}

#[test]
fn a_job_of_2000_steps_stays_within_the_limits_on_a_history() {
    let cluster = TestCluster::new();
    let wait = || "{ tool = 'wait', arguments = { duration = '10s' } }".to_owned();
    let model =
        script(&cluster, (1..2000).map(|step| if step == 1500 { wait() } else { write(step) }));
    cluster.site.job_file(model, &format!("{FREE}{UNBOUNDED}park_after = '1ms'"));
    let _worker = cluster.worker("only");
    cluster.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    for step in (1600..2000).step_by(100) {
        cluster.await_file(&format!("out/{step}"));
    }

    assert_eq!(cluster.reaches("j", "completed")["spent"]["steps"], 2000);
    assert_eq!(cluster.entries("j", "call_finished").len(), 1999);
    cluster.flyball(&["audit", "verify"]).exits(0);
    for run in [cluster.runs("flyball/journal/j/", 3), cluster.runs("j", 2)].concat() {
        let id = run["execution"]["workflowId"].as_str().unwrap();
        let info =
            cluster.temporal(&["workflow", "describe", "-w", id])["workflowExecutionInfo"].take();
        let number = |name: &str| info[name].as_str().unwrap().parse::<u64>().unwrap();
        assert!(
            number("historyLength") < 1100 && number("historySizeBytes") < 10_000_000,
            "{info}"
        );
        assert_ne!(info["status"], "WORKFLOW_EXECUTION_STATUS_RUNNING");
    }
}

#[test]
fn a_reply_that_is_larger_than_a_payload_reaches_the_journal_whole() {
    let content = "a \"long\" ünïcode line\n".repeat(110_000);
    let (cluster, write) =
        (TestCluster::new(), call("write_file", json!({ "path": "big", "content": content })));
    let model = Server::playing([write]);
    cluster.site.job_file(&format!("{}\ncontext_tokens = 100000000", model.model()), FREE);
    let _worker = cluster.worker("only");
    cluster.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    assert!(cluster.entries("j", "call_requested")[0]["data"]["arguments"]["content"] == content);
    cluster.flyball(&["audit", "verify"]).exits(0);
}

#[test]
fn a_models_rate_limit_holds_across_workers_and_runs_of_its_window() {
    let cluster = TestCluster::new();
    let model = script(&cluster, (1..120).map(write));
    let limit = "[rate_limit]\nmodel = { max = 230, window = '1h' }";
    cluster.site.job_file(model, &format!("{FREE}{UNBOUNDED}{limit}"));
    let first = cluster.worker("first");
    cluster.flyball(&["run", "job.toml", "--id", "a"]).exits(0);
    drop(first);
    let _second = cluster.worker("second");
    let parked = cluster.flyball(&["run", "job.toml", "--id", "b", "--json"]).exits(4).last();
    assert_eq!(
        (&parked["reason"], &parked["spent"]["steps"]),
        (&json!("rate_limited"), &json!(110))
    );
    cluster.runs("flyball/window/", 2);
}

#[test]
fn the_budget_of_a_scope_holds_across_workers() {
    let (cluster, model) = (TestCluster::new(), Server::playing([]));
    // A request reserves about 1,100 tokens, and spends 110.
    let budget = "scope = 'ann'\nbuiltin_tools = false\n[scope_budget]\nmax_tokens = 1500";
    cluster.site.job_file(&format!("{}\nmax_output_tokens = 10", model.model()), budget);
    let workers = [cluster.worker("first"), cluster.worker("second")];
    let stopped = (0..12).find(|_| cluster.flyball(&["run", "job.toml"]).code == Some(3));
    let asked = model.requests().len();
    assert!(
        stopped == Some(asked) && asked > 1,
        "stopped after {stopped:?} jobs, {asked} requests"
    );
    drop(workers);
    let _third = cluster.worker("third");
    cluster.flyball(&["run", "job.toml"]).exits(3);
    cluster.flyball(&["run", "job.toml", "--set", "scope=bob"]).exits(0);
}
