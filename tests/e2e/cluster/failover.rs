use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fixture::{FREE, TestCluster};
use crate::mock::{Server, call, completion, say, with_role};
use crate::site::wait_for;
use crate::telemetry::collector::Collector;

fn shell(command: &str) -> Value {
    call("shell", json!({ "command": command }))
}

/// The second of three commands lasts until there is a file `go`.
fn three_commands() -> Server {
    let held = "echo 2 >> log; touch inside; until [ -e go ]; do sleep 0.05; done";
    Server::playing([shell("echo 1 >> log"), shell(held), shell("echo 3 >> log")])
}

#[test]
fn a_second_worker_finishes_the_job_of_one_that_is_killed_inside_a_tool() {
    let (cluster, model, collector) = (TestCluster::new(), three_commands(), Collector::new());
    let worker = |name| {
        cluster.worker_with(name, |it| {
            it.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
                .env("OTEL_BSP_SCHEDULE_DELAY", "50");
        })
    };
    cluster.site.job_file(&model.model(), FREE);
    let (first, run) = (worker("first"), cluster.run("j"));
    cluster.await_file("inside");
    wait_for("the first worker's spans", || collector.spans().pop());
    drop(first);
    let _second = worker("second");

    assert_eq!(run.wait().exits(0).out, "Done.\n");
    assert_eq!(cluster.site.read("log").unwrap(), "1\n2\n3\n");
    let unknown: Vec<_> = model.results().iter().map(|it| it.contains("unknown")).collect();
    assert_eq!((unknown, model.requests().len()), (vec![false, true, false], 4));
    assert_eq!(cluster.reaches("j", "completed")["spent"]["tool_calls"], 3);
    cluster.flyball(&["audit", "verify", "--job", "j"]).exits(0);
    wait_for("the run's span", || {
        collector.spans().into_iter().find(|it| it.name == "invoke_agent job")
    });
    assert_eq!(BTreeSet::from_iter(collector.spans().into_iter().map(|it| it.trace_id)).len(), 1);
}

#[test]
fn a_worker_that_was_taken_for_dead_starts_nothing_when_it_wakes() {
    let ((release, released), (asked, was_asked)) = (mpsc::channel(), mpsc::channel());
    let (released, is_first) = (Mutex::new(released), AtomicBool::new(true));
    let model = Server::answering(move |request| {
        if is_first.swap(false, Ordering::Relaxed) {
            asked.send(()).unwrap();
            released.lock().unwrap().recv().unwrap();
            return completion(request, shell("echo stale >> log"));
        }
        let held = shell("echo new >> log; until [ -e go ]; do sleep 0.05; done");
        completion(
            request,
            if with_role(request, "tool").count() == 0 { held } else { say("Done.") },
        )
    });
    let cluster = TestCluster::new();
    cluster.site.job_file(&model.model(), FREE);
    let (first, run) = (cluster.worker("first"), cluster.run("j"));
    wait_for("a request", || was_asked.try_recv().ok());
    first.signal(Signal::SIGSTOP);
    release.send(()).unwrap();
    let _second = cluster.worker("second");
    cluster.await_file("log");
    first.signal(Signal::SIGCONT);
    wait_for("the first to give up", || {
        cluster.said("first").contains("taken the job over").then_some(())
    });
    cluster.site.put("go", "");

    run.wait().exits(0);
    assert_eq!(cluster.site.read("log").unwrap(), "new\n");
    cluster.flyball(&["audit", "verify"]).exits(0);
}

#[test]
fn a_job_outlasts_a_restart_of_the_server() {
    let (mut cluster, model) = (TestCluster::new(), three_commands());
    cluster.site.job_file(&model.model(), FREE);
    let (_worker, run) = (cluster.worker("only"), cluster.run("j"));
    cluster.await_file("inside");
    cluster.restart();
    cluster.site.put("go", "");
    run.wait().exits(0);
    assert_eq!(cluster.site.read("log").unwrap(), "1\n2\n3\n");
}

#[test]
fn a_worker_that_is_told_to_stop_ends_its_step_and_the_next_holds_the_job_to_its_budget() {
    let (cluster, model) = (TestCluster::new(), three_commands());
    let limits =
        "[budget]\nmax_total_tool_calls = 2\n[rate_limit]\ntools = { max = 9, window = '1m' }";
    cluster.site.job_file(&model.model(), &format!("{FREE}{limits}"));
    let (first, run) = (cluster.worker("first"), cluster.run("j"));
    cluster.await_file("inside");
    first.signal(Signal::SIGTERM);
    wait_for("the signal", || cluster.said("first").contains("Handing").then_some(()));
    cluster.site.put("go", "");
    first.wait().exits(0);
    assert_eq!(cluster.reaches("j", "interrupted")["reason"], "moving");

    let _second = cluster.worker("second");
    assert!(run.wait().exits(3).err.contains("max_total_tool_calls"));
    assert_eq!(cluster.site.read("log").unwrap(), "1\n2\n");
    assert!(!model.results()[1].contains("unknown"));
}

#[test]
fn a_running_job_is_cancelled_from_another_process() {
    let (cluster, model) = (TestCluster::new(), three_commands());
    cluster.site.job_file(&model.model(), FREE);
    let (_worker, run) = (cluster.worker("only"), cluster.run("j"));
    cluster.await_file("inside");
    assert_eq!(cluster.flyball(&["cancel", "j", "--json"]).exits(0).last()["reason"], "cancelled");
    run.wait().exits(3);
    assert_eq!(cluster.entries("j", "job_ended").len(), 1);
    assert_eq!(cluster.site.read("log").unwrap(), "1\n2\n");
}
