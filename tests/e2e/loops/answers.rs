//! Replies that are no answer, or only part of one.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::Site;

const WRITTEN: &str = r#"I will echo it. {"name": "echo", "arguments": {"text": "a"}}"#;

fn cut_off(text: &str) -> Response {
    let choice = json!({ "delta": mock::say(text), "finish_reason": "length" });
    format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice] })).into_response()
}

fn limits(server: &Server) -> Vec<Value> {
    server.requests().iter().map(|it| it["max_tokens"].clone()).collect()
}

#[tokio::test]
async fn a_reply_that_is_no_answer_is_asked_for_again_and_then_fails_the_job() {
    for (text, why) in
        [(" \n", "no answer"), ("<think>Done.</think>", "no answer"), (WRITTEN, "as text")]
    {
        let once = Acting::new(move |_, n| says(if n == 0 { text } else { "Done." }));
        let outcome = run(job(&once, &[])).await;
        assert_eq!((ending(&outcome), &*outcome.output), (COMPLETED, "Done."));
        assert_eq!((once.told(why), outcome.spent.tool_calls), (vec![1], 0));

        let always = Acting::new(move |_, _| says(text));
        let outcome = run(job(&always, &[])).await;
        assert_eq!((outcome.status, always.count()), (Status::Failed, 3));
        assert!(outcome.reason.contains(why), "{outcome:?}");
    }
}

#[tokio::test]
async fn an_answer_that_fits_its_schema_may_look_like_a_call() {
    let model = Acting::new(|_, _| says(r#"{"name": "echo", "arguments": {}}"#));
    let outcome = run(job(&model, &["output.schema={ required = ['name'] }"])).await;
    assert_eq!((ending(&outcome), model.count()), (COMPLETED, 1));
}

#[tokio::test]
async fn a_stop_phrase_in_reasoning_stops_nothing() {
    let model =
        Acting::new(|_, n| says(if n == 0 { "<think>Not FIN yet.</think>One." } else { "FIN" }));
    let outcome = run(job(&model, &["auto_chat.stop_phrase=FIN"])).await;
    assert_eq!((&*outcome.output, outcome.spent.turns), ("FIN", 2));
}

#[test]
fn reasoning_in_tags_is_not_shown_and_goes_back_to_its_model() {
    for thought in ["<think>Look first.</think>", "Look first.\n</think>"] {
        let mut first = mock::call("list_dir", json!({ "path": "." }));
        first["content"] = thought.into();
        let (site, server) =
            (Site::new(), Server::playing([first, mock::say(&format!("{thought}\n\nEmpty."))]));
        site.job_file(&server.model(), "");
        let events = site.flyball(&["run", "job.toml", "--json"]).exits(0).lines();
        let shown =
            events.iter().fold(String::new(), |shown, event| match event["type"].as_str() {
                Some("text_delta") => shown + event["text"].as_str().unwrap(),
                Some("text_discarded") => String::new(),
                _ => shown,
            });
        assert_eq!((&*shown, &events.last().unwrap()["output"]), ("Empty.", &json!("Empty.")));
        assert_eq!(
            server.requests()[1]["messages"][2]["content"].as_str().unwrap().trim(),
            thought
        );
    }
}

#[test]
fn a_refusal_fails_the_job_with_the_models_words() {
    let (site, server) = (Site::new(), Server::playing([json!({ "refusal": "I will not." })]));
    site.job_file(&server.model(), "finish = [{ command = 'touch published' }]");
    let ran = site.flyball(&["run", "job.toml"]).exits(1);
    assert!(ran.err.contains("the model refused: I will not."), "{}", ran.err);
    assert_eq!((server.requests().len(), site.read("published")), (1, None));
}

#[test]
fn a_reply_that_the_default_limit_cut_off_gets_more_room() {
    let server = Server::answering(|request| match request["max_tokens"].as_u64() < Some(40_000) {
        true => cut_off("Half of"),
        false => mock::completion(request, mock::say("Whole.")),
    });
    let site = Site::new();
    site.job_file(&server.model(), "");
    assert_eq!(site.flyball(&["run", "job.toml"]).exits(0).out, "Whole.\n");
    assert_eq!(limits(&server), [32_768, 65_536]);
}

#[test]
fn a_reply_is_continued_where_the_job_or_the_provider_allows_no_more_room() {
    for (keys, expected) in
        [("\nmax_output_tokens = 32768", &[32_768; 2][..]), ("", &[32_768, 65_536, 32_768, 32_768])]
    {
        let server =
            Server::answering(|request| match mock::with_role(request, "assistant").count() {
                _ if request["max_tokens"] != 32_768 => {
                    (StatusCode::BAD_REQUEST, "too large").into_response()
                }
                0 => cut_off("The first half, "),
                _ => mock::completion(request, mock::say("and the second.")),
            });
        let site = Site::new();
        site.job_file(&(server.model() + keys), "");
        assert_eq!(
            site.flyball(&["run", "job.toml"]).exits(0).out,
            "The first half, and the second.\n"
        );
        assert_eq!(limits(&server), expected);
    }
}

#[test]
fn a_reply_that_is_always_cut_off_fails_the_job() {
    for (text, requests) in [("", 3), ("more ", 9)] {
        let (site, server) = (Site::new(), Server::answering(move |_| cut_off(text)));
        site.job_file(&(server.model() + "\nmax_output_tokens = 50"), "");
        assert!(site.flyball(&["run", "job.toml"]).exits(1).err.contains("max_output_tokens"));
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn a_turn_that_never_ran_has_no_output() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let job = job(&Acting::new(|_, _| says("First.")), &["budget.max_turns=1"]).id("j");
    supervisor.run(job.clone()).await.unwrap();
    supervisor.post("j", "Second?").await.unwrap();
    let outcome = resume(&supervisor, &job, &[]).await;
    assert_eq!((ending(&outcome), &*outcome.output), ((Status::Stopped, "max_turns"), ""));
}
