//! `until`, `[auto_chat]`, a program's decision, posted messages and the notice to wrap up.

use std::sync::{Arc, mpsc};

use flyball::{Error, EventKind, Status, Supervisor, Tier, Turn};
use serde_json::json;
use tokio::sync::Notify;

use super::*;
use crate::mock::{self, Server};
use crate::site::{Ran, Site, wait_for};

#[tokio::test]
async fn the_models_claim_to_have_finished_is_not_trusted() {
    let site = Site::new();
    let model = Acting::new(|_, n| match n {
        1 => calls("write_file", json!({ "path": "ready", "content": "" })),
        _ => says(format!("Finished {n}.")),
    });
    let job = site.job().until("test -f ready || { echo $((6 * 7)); exit 1; }");
    let job = job.set(&["budget.max_total_tool_calls=1"]).unwrap().custom_model(model.clone());
    let outcome = site.supervisor().await.run(job).await.unwrap();
    assert_eq!((ending(&outcome), &*outcome.output), (COMPLETED, "Finished 2."));
    assert_eq!((model.told("42"), outcome.spent.turns, outcome.spent.tool_calls), (vec![1], 2, 1));
}

#[tokio::test]
async fn until_is_sandboxed_needs_no_rights_and_is_no_tool_of_the_model() {
    let site = Site::new();
    site.put("../outside", "");
    let model = Acting::new(|_, n| match n {
        0 => calls("until", json!({ "command": "touch by-model" })),
        _ => says("Done."),
    });
    let job = site.job().tier(Tier::Companion).until("touch by-author && ! test -f ../outside");
    let outcome = site.supervisor().await.run(job.custom_model(model.clone())).await.unwrap();
    assert_eq!((ending(&outcome), model.told("no tool named `until`")), (COMPLETED, vec![1]));
    assert_eq!((site.read("by-author").is_some(), site.read("by-model")), (true, None));
}

#[tokio::test]
async fn a_check_that_never_passes_ends_with_the_turns_and_a_resume_checks_again() {
    let (site, model) = (Site::new(), Acting::new(|_, n| says(n.to_string())));
    let until = "until={ command = 'test -f ready || sleep 60', timeout = '300ms' }";
    let job = site.job().id("j").set(&[until, "budget.max_turns=2"]).unwrap();
    let (supervisor, job) = (site.supervisor().await, job.custom_model(model.clone()));
    assert_eq!(supervisor.run(job.clone()).await.unwrap().reason, "max_turns");
    let second = json!(model.requests()[1]).to_string();
    assert!(second.contains("`until.timeout`") && second.contains("last turn"), "{second}");
    site.put("ready", "");
    let outcome = resume(&supervisor, &job, &["until.timeout=1m"]).await;
    assert_eq!((ending(&outcome), model.count()), (COMPLETED, 2));
}

#[test]
fn a_check_that_a_crash_cut_short_runs_again() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "until = 'test -f once || { touch once; sleep 60; }'");
    let mut running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the check", || site.read("once"));
    running.kill().unwrap();
    running.wait().unwrap();
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn auto_chat_goes_on_until_its_stop_phrase_or_its_budget() {
    let settings =
        ["auto_chat={ prompt = 'More.', stop_phrase = 'ALL DONE' }", "budget.max_turns=5"];
    for (last_turn, end) in [(2, COMPLETED), (9, (Status::Stopped, "max_turns"))] {
        let model = Acting::new(move |_, n| {
            says(if n == last_turn { "So: ALL DONE".into() } else { n.to_string() })
        });
        assert_eq!(ending(&run(job(&model, &settings)).await), end);
        assert_eq!((model.count(), &model.told("More.")[..2]), (5.min(last_turn + 1), &[1, 2][..]));
        assert!(model.requests()[0].system().contains("ALL DONE"));
    }
}

#[tokio::test]
async fn with_until_and_auto_chat_the_check_decides_and_the_stop_phrase_cannot_pass_for_it() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    for (check, status, requests) in [("true", Status::Completed, 1), ("false", Status::Failed, 2)]
    {
        let model = Acting::new(|_, n| says(["Hm.", "I GIVE UP"][n]));
        let job = job(&model, &["auto_chat.stop_phrase=I GIVE UP"]).workspace(site.workspace());
        let outcome = supervisor.run(job.until(check)).await.unwrap();
        assert_eq!((outcome.status, model.count()), (status, requests), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_programs_function_decides_within_the_budget() {
    let decide = async |turn: Turn| (turn.number < 3).then(|| format!("Improve {}.", turn.answer));
    let model = Acting::new(|_, n| says(format!("draft {n}")));
    assert_eq!(run(job(&model, &[]).after_turn(decide)).await.output, "draft 2");
    assert_eq!(model.told("Improve draft 1."), [2]);
    let limited = job(&model, &["budget.max_turns=2"]).after_turn(decide);
    assert_eq!(run(limited).await.reason, "max_turns");
    let panicking = job(&model, &[]).after_turn(async |_| panic!("as the test asks"));
    assert_eq!(run(panicking).await.status, Status::Failed);
}

#[tokio::test]
async fn further_turns_keep_to_the_turn_rate() {
    let model = Acting::new(|_, n| says(n.to_string()));
    let job = job(&model, &["auto_chat={}", "rate_limit.turns={ max = 2, window = '1h' }"]);
    let supervisor = Supervisor::temporary().await.unwrap();
    let mut running = supervisor.start(job).await.unwrap();
    let waits = |it| matches!(it, EventKind::RateWaited { .. }).then_some(());
    crate::site::until(&mut running, waits).await;
    assert_eq!(model.count(), 2);
}

#[tokio::test]
async fn a_posted_message_joins_the_turn_or_starts_one_and_is_taken_once() {
    for (is_mid_turn, turns) in [(true, 1), (false, 2)] {
        let supervisor = Supervisor::temporary().await.unwrap();
        let poster = supervisor.clone();
        let model = Acting::slowly(move |_, n| {
            let poster = poster.clone();
            async move {
                if n == 0 {
                    poster.post("j", "Also this.").await.unwrap();
                }
                if n == 0 && is_mid_turn { calls("echo", json!({})) } else { says("Done.") }
            }
        });
        let job = job(&model, &[]).id("j");
        let outcome = supervisor.run(job.clone()).await.unwrap();
        assert_eq!(
            (outcome.spent.turns, model.told("Also this."), model.count()),
            (turns, vec![1], 2)
        );
        resume(&supervisor, &job, &[]).await;
        assert_eq!(model.count(), 2);
    }
}

#[tokio::test]
async fn messages_for_a_job_that_does_not_run_wait_in_order_and_within_a_bound() {
    let (supervisor, model) =
        (Supervisor::temporary().await.unwrap(), Acting::new(|_, _| says("Ok.")));
    let job = job(&model, &[]).id("j");
    supervisor.run(job.clone()).await.unwrap();
    for n in 0..64 {
        assert_eq!(
            supervisor.post("j", (n / 2).to_string()).await.unwrap().status,
            Status::Completed
        );
    }
    assert!(supervisor.post("j", "One more.").await.unwrap_err().to_string().contains("64 wait"));
    assert_eq!(supervisor.post("k", "Hello.").await, Err(Error::NoSuchJob("k".into())));
    assert_eq!(ending(&resume(&supervisor, &job, &[]).await), COMPLETED);
    let read = Vec::from_iter(model.requests()[1].messages()[2..].iter().map(|it| it.text()));
    assert_eq!(read, Vec::from_iter((0..64).map(|n| (n / 2).to_string())));
    supervisor.post("j", "One more.").await.unwrap();
}

#[test]
fn another_process_posts_into_a_running_job() {
    let (site, (release, released)) = (Site::new(), mpsc::channel());
    let released = std::sync::Mutex::new(released);
    let server = Server::answering(move |request| {
        let is_first = mock::with_role(request, "assistant").count() == 0;
        is_first.then(|| released.lock().unwrap().recv());
        mock::completion(request, mock::say(if is_first { "First." } else { "Second." }))
    });
    site.job_file(&server.model(), "");
    let running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the request", || server.requests().pop());
    assert_eq!(
        site.flyball(&["post", "j", "Use tabs.", "--json"]).exits(0).last()["status"],
        "running"
    );
    site.flyball(&["post", "j", " "]).exits(2);
    release.send(()).unwrap();
    assert_eq!(Ran::from(running.wait_with_output().unwrap()).exits(0).out, "Second.\n");
    assert_eq!(server.requests()[1]["messages"][3]["content"], "Use tabs.");
}

#[tokio::test]
async fn a_pending_decision_does_not_keep_a_job_from_being_cancelled() {
    let (asked, model) = (Arc::new(Notify::new()), Acting::new(|_, _| says("Ok.")));
    let tell = Arc::clone(&asked);
    let job = job(&model, &[]).after_turn(move |_| {
        tell.notify_one();
        std::future::pending()
    });
    let running = Supervisor::temporary().await.unwrap().start(job).await.unwrap();
    asked.notified().await;
    running.control().unwrap().cancel();
    assert_eq!(running.wait().await.reason, "cancelled");
}

#[tokio::test]
async fn the_model_is_told_once_and_in_time_that_a_budget_is_about_to_end() {
    let price = "model.price={ input = 1000.0, output = 0.0, cache_write = 0.0 }";
    for limit in [
        "max_total_tool_calls=30",
        "max_tool_calls_per_turn=30",
        "max_tokens=30000",
        "max_cost_usd=30",
    ] {
        let model = Acting::new(|_, n| using(1000, 0, calls("echo", json!({ "text": n }))));
        let outcome = run(job(&model, &[price, &format!("budget.{limit}")])).await;
        assert!(limit.starts_with(&outcome.reason), "{outcome:?}");
        let told = model.told(&format!("about to end ({})", outcome.reason));
        assert!(
            matches!(told[..], [at] if (2..=4).contains(&(model.count() - at))),
            "{limit}: {told:?}"
        );
    }
}

#[tokio::test]
async fn faults_in_the_keys_of_the_loop_are_named_before_anything_runs() {
    let (supervisor, model) =
        (Supervisor::temporary().await.unwrap(), Acting::new(|_, _| says("Done.")));
    for (setting, named) in [
        ("until= ", "until"),
        ("until={ comand = 'make' }", "comand"),
        ("until.command=make\0", "until"),
        ("auto_chat.stop_phrase=''", "auto_chat.stop_phrase"),
        ("auto_chat.prompt=''", "auto_chat.prompt"),
        ("delegate.max_depth=4", "delegate.max_depth"),
        ("budget.max_cost_usd=-1", "budget.max_cost_usd"),
        ("budget.max_cost_usd=1", "price"),
        ("retry.max_attempts=0", "retry.max_attempts"),
        ("fallback=[{ provider = 'ollama' }]", "fallback[0].name"),
        ("output.schema={ type = 'text' }", "output.schema"),
        ("output.schema=missing.json", "missing.json"),
    ] {
        let started = async { supervisor.start(job(&model, &[]).set(&[setting])?).await };
        let error = started.await.unwrap_err().to_string();
        assert!(error.contains(named), "{setting}: {error}");
    }
    assert_eq!((model.count(), supervisor.jobs().await.unwrap().len()), (0, 0));
}
