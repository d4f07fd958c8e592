//! Answers that must match an output schema.

use std::net::Ipv4Addr;

use flyball::Status;
use schemars::JsonSchema;
use serde::Deserialize;

use super::*;
use crate::mock::{Server, say};
use crate::site::Site;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Finding {
    host: Ipv4Addr,
    ports: Vec<u16>,
}

#[tokio::test]
async fn an_answer_goes_back_until_it_is_of_the_programs_type() {
    let answers = [
        "It is 10.0.0.1.",
        r#"{"host": "10.0.0.1", "ports": ["http"]}"#,
        r#"{"host": "here", "ports": []}"#,
        "```json\n{\"host\": \"10.0.0.1\", \"ports\": [80]}\n```",
    ];
    let model = Acting::new(move |_, n| says(answers[n]));
    let outcome = run(job(&model, &["budget.max_turns=1"]).output::<Finding>()).await;
    assert_eq!(outcome.parse(), Ok(Finding { host: [10, 0, 0, 1].into(), ports: vec![80] }));
    assert_eq!(["not JSON", "`ports/0`", "IPv4"].map(|why| model.told(why)), [[1], [2], [3]]);
    assert!(model.requests()[0].system().contains(r#""ports""#));
}

#[tokio::test]
async fn an_answer_that_never_fits_fails_the_job() {
    let model = Acting::new(|_, n| says(format!("[{n}]")));
    let outcome = run(job(&model, &["output.max_retries=1"]).output::<Finding>()).await;
    assert_eq!((outcome.status, model.count()), (Status::Failed, 2));
    assert!(outcome.reason.contains("output.schema") && outcome.parse::<Vec<u8>>().is_err());
}

#[tokio::test]
async fn only_the_last_answer_of_a_chat_must_fit() {
    let model = Acting::new(|_, n| says(["Thinking.", "DONE", "7"][n]));
    let outcome = run(job(&model, &["auto_chat.stop_phrase=DONE"]).output::<u8>()).await;
    assert_eq!((outcome.parse(), outcome.spent.turns), (Ok(7), 2));
}

#[test]
fn a_job_file_names_a_schema_file_and_the_command_prints_the_json() {
    let (site, server) =
        (Site::new(), Server::playing([say("{}"), say("```json\n{\"ok\": true}\n```")]));
    site.put("answer.json", r#"{ "type": "object", "required": ["ok"] }"#);
    site.job_file(&server.model(), "output.schema = 'answer.json'");
    assert_eq!(site.flyball(&["run", "job.toml"]).exits(0).out, "{\"ok\": true}\n");
}
