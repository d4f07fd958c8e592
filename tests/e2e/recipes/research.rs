use std::sync::Barrier;

use axum::Router;
use axum::routing::get;
use serde_json::{Value, json};

use super::{as_flags, mocked};
use crate::mock::{Server, call, calls, completion, say, serve, with_role};
use crate::site::{Ran, Site};

const EXAMPLE: &str = include_str!("../../../examples/research/job.toml");

fn run(site: &Site, model: &Server, changes: &[String]) -> Ran {
    site.put("../job.toml", EXAMPLE);
    let mut run = site.command(&[
        "run",
        "job.toml",
        "--input",
        "question=Which nut?",
        "--set",
        "workspace=work",
    ]);
    let models =
        [mocked("model", "large", model), mocked("delegate.model", "small", model)].concat();
    run.args(as_flags(&models)).args(as_flags(changes));
    tokio::task::block_in_place(|| run.output()).unwrap().into()
}

fn last_result(request: &Value) -> &str {
    with_role(request, "tool").last().map_or("", |it| it["content"].as_str().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn delegates_read_the_web_together_and_the_report_cites_it() {
    let long = "Filler words.\n".repeat(4000) + "The walnut wins.";
    let found = json!({ "results": [{ "url": "https://a.invalid/", "title": "Nuts" }] });
    let app = Router::new()
        .route("/long", get(async || long))
        .route("/search", get(async || axum::Json(found)));
    let web = serve(app).await;
    let (page, both) = (format!("http://{web}/long"), Barrier::new(2));
    let model = Server::answering(move |request| {
        let (step, result) = (with_role(request, "assistant").count(), last_result(request));
        let task = with_role(request, "user").next().unwrap()["content"].as_str().unwrap();
        let fetch = |query: &str| call("fetch_url", json!({ "url": format!("{page}{query}") }));
        // Neither delegate is answered unless both have asked.
        _ = (request["model"] == "small" && step == 0).then(|| both.wait());
        let reply = match (request["model"].as_str().unwrap(), task, step) {
            ("small", "search", 0) => call("web_search", json!({ "query": "nuts" })),
            ("small", "read", 0) => fetch(""),
            ("small", "read", 1) => call("fetch_url", json!({ "url": page, "part": 2 })),
            ("small", ..) => {
                say(result.lines().find(|it| it.contains("walnut") || it.contains("Nuts")).unwrap())
            }
            (_, _, 0) => {
                calls(&["search", "read"].map(|task| ("delegate", json!({ "task": task }))))
            }
            (_, _, 1) => call(
                "write_file",
                json!({ "path": "report.md", "content": format!("{result} <{page}>") }),
            ),
            (_, _, 2) => call("read_file", json!({ "path": "report.md" })),
            (_, _, 3) => fetch("?after=own"),
            (_, _, 4) => call("read_file", json!({ "path": "diary.txt" })),
            (_, _, 5) => fetch("?after=private"),
            _ => say("Written."),
        };
        completion(request, reply)
    });
    let site = Site::new();
    site.put("diary.txt", "private");
    let changes = [
        format!("sandbox.allowed_domains=['*', '{web}']"),
        format!("web_search.endpoint=http://{web}"),
    ];
    run(&site, &model, &changes).exits(0);
    let report = site.read("report.md").unwrap();
    assert!(report.contains("The walnut wins.") && report.contains("/long>"), "{report}");
    let results = model.results();
    assert!(results[0].contains("Nuts") && results[4].contains("Filler"), "{results:?}");
    assert!(results[6].contains("denied"), "{}", results[6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn allowing_any_public_host_allows_no_private_one() {
    let web = serve(Router::new().fallback(async || "walnut")).await;
    let model = Server::playing([call("fetch_url", json!({ "url": format!("http://{web}/") }))]);
    run(&Site::new(), &model, &[format!("web_search.endpoint=http://{web}")]).exits(0);
    let result = &model.results()[0];
    assert!(!result.contains("walnut") && result.contains("127.0.0.1"), "{result}");
}
