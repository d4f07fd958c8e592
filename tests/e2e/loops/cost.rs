//! The cost limit, `max_cost_usd`.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::response::IntoResponse;
use flyball::{EventKind, Reply, Status, Supervisor};
use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::{Site, wait_for};

const TOO_DEAR: (Status, &str) = (Status::Stopped, "max_cost_usd");
/// Input is free, and a reply costs at most a dollar.
const DOLLAR: &str = "model={ price = { input = 0.0, output = 1000.0 }, max_output_tokens = 1000 }";
const DOLLAR_KEYS: &str = "\nprice = { input = 0.0, output = 1000.0 }\nmax_output_tokens = 1000";

#[tokio::test]
async fn a_request_is_made_only_if_its_worst_case_fits() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let model = Acting::new(|_, n| using(10, 250, calls("echo", json!({ "text": n }))));
    let job = job(&model, &[DOLLAR, "budget.max_cost_usd=2"]).id("j");
    let outcome = supervisor.run(job.clone()).await.unwrap();
    assert_eq!(
        (ending(&outcome), outcome.spent.cost_usd, outcome.spent.estimated),
        (TOO_DEAR, 1.25, false)
    );
    assert_eq!((resume(&supervisor, &job, &[]).await.spent.cost_usd, model.count()), (1.25, 5));
    assert_eq!(resume(&supervisor, &job, &["budget.max_cost_usd=3"]).await.spent.cost_usd, 2.25);
}

#[tokio::test]
async fn a_large_result_counts_before_it_is_sent() {
    let model = Acting::new(|_, _| using(100, 10, calls("large", json!({}))));
    let manifest = Manifest::new("large", SideEffect::Read, "Gives much.");
    let large = Tool::new(manifest, async |_: Context, _: Value| Ok("word ".repeat(8000))).unwrap();
    let settings = ["model.price={ input = 100.0, output = 0.0 }", "budget.max_cost_usd=1"];
    assert_eq!(
        (ending(&run(job(&model, &settings).tool(large)).await), model.count()),
        (TOO_DEAR, 1)
    );
}

#[tokio::test]
async fn a_broken_reply_counts_at_its_worst_and_a_refusal_not_at_all() {
    let model = Acting::new(|_, n| if n % 2 == 0 { busy(None) } else { broken() });
    let outcome = run(job(&model, &[DOLLAR, "budget.max_cost_usd=2.5"])).await;
    assert_eq!((ending(&outcome), outcome.spent.cost_usd, model.count()), (TOO_DEAR, 2.0, 4));
    assert!(outcome.spent.estimated);
}

#[test]
fn what_a_broken_reply_has_reported_is_paid_and_reserved_for_the_next() {
    let server = Server::answering(|_| {
        let usage = json!({ "prompt_tokens": 400_000, "completion_tokens": 1 });
        let begun = json!({ "choices": [{ "delta": mock::say("Half") }], "usage": usage });
        format!("data: {begun}\n\n").into_response()
    });
    let site = Site::new();
    site.job_file(
        &(server.model() + "\nprice = { input = 1.0, output = 0.0 }"),
        "budget.max_cost_usd = 1.2\nretry.first_delay = '1ms'",
    );
    let ending = site.flyball(&["run", "job.toml", "--json"]).exits(3).last();
    // At worst all of the input was written to a cache, for a quarter more.
    assert_eq!((&ending["spent"]["cost_usd"], server.requests().len()), (&json!(1.0), 2));
}

#[test]
fn a_reply_that_had_begun_counts_also_if_it_ends_in_a_permanent_error() {
    let server = Server::answering(|_| {
        let begun = json!({ "choices": [{ "delta": mock::say("Half") }] });
        let spent = json!({ "error": { "code": "insufficient_quota", "message": "No more." } });
        format!("data: {begun}\n\ndata: {spent}\n\n").into_response()
    });
    let site = Site::new();
    site.job_file(&(server.model() + DOLLAR_KEYS), "");
    assert_eq!(
        site.flyball(&["run", "job.toml", "--json"]).exits(1).last()["spent"]["cost_usd"],
        1.0
    );
}

#[tokio::test]
async fn cached_tokens_count_at_their_price() {
    let model = Acting::new(|_, _| {
        let mut reply = using(1_000_000, 0, says("Done."))?;
        reply.usage.iter_mut().for_each(|it| it.cache_read_tokens = 500_000);
        Ok(reply)
    });
    let price = "model.price={ input = 4.0, output = 0.0, cache_read = 0.5 }";
    assert_eq!(run(job(&model, &[price])).await.spent.cost_usd, 2.25);
}

#[tokio::test]
async fn usage_that_is_not_reported_is_estimated_and_said_to_be() {
    let model =
        Acting::new(|_, n| if n < 3 { calls("echo", json!({ "text": n })) } else { says("Done.") });
    let supervisor = Supervisor::temporary().await.unwrap();
    let mut running =
        supervisor.start(job(&model, &[DOLLAR, "budget.max_cost_usd=9"])).await.unwrap();
    let mut warnings = 0;
    while let Some(event) = running.next_event().await {
        warnings += usize::from(
            matches!(event.kind, EventKind::Warning { text, .. } if text.contains("estimates")),
        );
    }
    let spent = running.wait().await.spent;
    assert!(warnings == 1 && spent.estimated && spent.cost_usd > 0.0, "{warnings} {spent:?}");
}

#[test]
fn a_request_that_a_crash_cut_off_stays_paid_for() {
    let (_held, never) = std::sync::mpsc::channel::<()>();
    let never = Mutex::new(never);
    let server = Server::answering(move |request| {
        _ = never.lock().unwrap().recv();
        mock::completion(request, mock::say("Late."))
    });
    let site = Site::new();
    site.job_file(&(server.model() + DOLLAR_KEYS), "budget.max_cost_usd = 1.02");
    let mut running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the request", || server.requests().pop());
    running.kill().unwrap();
    running.wait().unwrap();
    for _ in 0..2 {
        let end = site.flyball(&["resume", "j", "--json"]).exits(3).last();
        assert_eq!((&end["spent"]["cost_usd"], server.requests().len()), (&json!(1.0), 1));
    }
}

/// The model bills one token per byte, which is the most that any can, and also bills replies that
/// fail.
#[tokio::test(flavor = "multi_thread")]
async fn retries_summaries_and_delegates_together_never_pass_the_limit() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    for limit in [30_000, 90_000, 200_000, 450_000, 900_000] {
        let billed = Arc::new(AtomicU64::new(0));
        let bill = Arc::clone(&billed);
        let model = Acting::new(move |request, n| {
            let input = json!(request).to_string().len() as u64;
            bill.fetch_add(input + 100, Ordering::Relaxed);
            let delegates =
                (0..4).map(|k| part("delegate", json!({ "task": format!("Part {n}.{k}") })));
            using(
                input,
                100,
                match () {
                    () if n % 7 == 3 => broken(),
                    () if request.tools().is_empty()
                        || step(request) > 4 && task(request) != "Work." =>
                    {
                        says("So far.")
                    }
                    () if task(request) == "Work." => Ok(Reply::new(delegates.collect())),
                    () => calls("echo", json!({ "text": format!("{n} ").repeat(300) })),
                },
            )
        });
        let price = "model={ price = { input = 1e6, output = 1e6, cache_write = 0.0 }, max_output_tokens = 100, context_tokens = 16000 }";
        let job = job(&model, &[price, &format!("budget.max_cost_usd={limit}")]);
        let outcome = supervisor.run(job.workspace(site.workspace())).await.unwrap();
        let billed = billed.load(Ordering::Relaxed);
        assert_eq!(ending(&outcome), TOO_DEAR);
        assert!(billed <= limit && billed as f64 <= outcome.spent.cost_usd, "{billed} {outcome:?}");
        assert!(outcome.spent.cost_usd > limit as f64 - 25_000.0, "it stopped early: {outcome:?}");
        assert!(limit < 900_000 || model.requests().iter().any(|it| it.tools().is_empty()));
    }
}
