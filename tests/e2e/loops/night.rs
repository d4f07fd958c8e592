//! What a job lasts through with default settings.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::*;
use crate::clock::VirtualClock;
use crate::mock::{self, Server};
use crate::site::Site;

const PRICE: &str = "\nprice = { input = 1.0, output = 1.0 }";

#[test]
fn two_hours_of_outage_cost_nothing_and_are_no_running_time() {
    let passed = Arc::new(AtomicU64::new(0));
    let time = Arc::clone(&passed);
    let server = Server::answering(move |request| match time.load(Ordering::SeqCst) / 2400 {
        0 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        1 => format!("data: {}\n\n", json!({ "error": { "type": "overloaded_error" } }))
            .into_response(),
        2 => "".into_response(),
        _ => mock::completion(request, mock::say("Back.")),
    });
    let site = Site::new();
    site.job_file(&(server.model() + PRICE), "builtin_tools = false\nbudget.max_tokens = 20000");
    let mut command = site.command(&["run", "job.toml", "--json"]);
    let clock = VirtualClock::of(&site, &mut command, true);
    let (mut running, mut end) = (command.spawn().unwrap(), Value::Null);
    for line in BufReader::new(running.stdout.take().unwrap()).lines() {
        end = serde_json::from_str(&line.unwrap()).unwrap();
        if let Some(delay) = end["retry_in_ms"].as_u64() {
            // Whole minutes pass between the attempts of the outage, so that the test needs few.
            let step = if end["attempt"].as_u64() > Some(6) { 300 } else { delay.div_ceil(1000) };
            clock.set_ahead(passed.fetch_add(step, Ordering::SeqCst) + step);
        }
    }
    // The default limit on running time is one hour.
    assert!(running.wait().unwrap().success(), "{end}");
    assert_eq!([&end["spent"]["input_tokens"], &end["spent"]["output_tokens"]], [100, 10]);
}

#[tokio::test]
async fn an_outage_is_not_waited_out_where_a_person_waits() {
    let (supervisor, model) =
        (Supervisor::temporary().await.unwrap(), Acting::new(|_, _| busy(None)));
    let outcome = supervisor.send(job(&model, &[]), "Hello?").await.unwrap().wait().await;
    assert_eq!((outcome.status, model.count()), (Status::Failed, 7));
}

#[tokio::test]
async fn an_address_that_refuses_connections_is_waited_for_only_if_it_has_answered_before() {
    let refused = || Err(ModelError::Unreachable("refused".into()));
    let never = Acting::new(move |_, _| refused());
    assert_eq!((run(job(&never, &[])).await.status, never.count()), (Status::Failed, 7));
    let restarting = Acting::new(move |_, n| match n {
        0 => calls("echo", json!({})),
        1..=7 => refused(),
        _ => says("Back."),
    });
    assert_eq!(ending(&run(job(&restarting, &[])).await), COMPLETED);
}

#[test]
fn a_server_that_speaks_no_api_fails_the_job_soon() {
    for body in ["<html>Welcome</html>", r#"{"hello":1}"#] {
        let (site, server) = (Site::new(), Server::answering(move |_| body.into_response()));
        site.job_file(&server.model(), "retry.first_delay = 0");
        assert!(site.flyball(&["run", "job.toml"]).exits(1).err.contains("model.base_url"));
    }
}

#[test]
fn pings_are_a_sign_of_life() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new();
    let model = format!("name = 'm'\nbase_url = 'http://{}'", listener.local_addr().unwrap());
    site.job_file(&model, "builtin_tools = false\nbudget.idle_timeout = '3s'");
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 65_536]).unwrap() > 0);
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n").unwrap();
        for _ in 0..40 {
            write!(stream, ": ping\n\n").unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        write!(
            stream,
            "data: {}\n\ndata: [DONE]\n\n",
            json!({ "choices": [{ "delta": mock::say("Late.") }] })
        )
        .unwrap();
        stream
    });
    assert_eq!(site.flyball(&["run", "job.toml"]).exits(0).out, "Late.\n");
    server.join().unwrap();
}

#[tokio::test]
async fn a_call_within_its_timeout_is_not_idleness() {
    let slow = Tool::new(
        Manifest::new("slow", SideEffect::Read, "Takes time."),
        async |_: Context, _: Value| {
            tokio::time::sleep(Duration::from_secs(3)).await;
            Ok("Slept.")
        },
    );
    let model = Acting::new(|_, n| if n == 0 { calls("slow", json!({})) } else { says("Done.") });
    assert_eq!(
        ending(&run(job(&model, &["budget.idle_timeout=2s"]).tool(slow.unwrap())).await),
        COMPLETED
    );
}

#[tokio::test]
async fn a_history_that_outgrows_the_size_of_a_request_is_compacted() {
    let model = Acting::new(|request, n| match n {
        _ if request.tools().is_empty() => says("So far."),
        ..30 => calls("echo", json!({ "text": format!("word{n} ").repeat(300) })),
        _ => says("Done."),
    });
    let outcome = run(job(&model, &["privacy.max_request_size=20KB"])).await;
    assert_eq!((ending(&outcome), &*outcome.output), (COMPLETED, "Done."));
    assert!(model.requests().iter().any(|it| it.tools().is_empty()));
}

#[test]
fn a_job_that_cannot_start_sends_its_notices() {
    for (model, keys, cause) in [
        ("name = 'm'\napi_key = 'env:MISSING'", "", "MISSING"),
        ("name = 'm'", "plugins = ['gone']", "gone"),
    ] {
        let (site, hook) = (Site::new(), Server::answering(|_| ().into_response()));
        let model = format!("{model}\nbase_url = '{}'", hook.url);
        site.job_file(
            &model,
            &format!(
                "{keys}\nnotify = [{{ url = '{}' }}, {{ command = 'cat > notice' }}]",
                hook.url
            ),
        );
        site.flyball(&["run", "job.toml"]).exits(2);
        let [notice] = &hook.requests()[..] else { panic!("{:?}", hook.requests()) };
        assert!(
            notice["status"] == "failed" && notice["text"].as_str().unwrap().contains(cause),
            "{notice}"
        );
        assert!(site.read("notice").unwrap().contains(cause));
    }
}

#[test]
fn an_id_that_is_in_use_sends_no_notice_of_a_failure() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "notify = [{ command = 'cat > notice' }]");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let notice = site.read("notice");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(2);
    assert_eq!(site.read("notice"), notice);
}
