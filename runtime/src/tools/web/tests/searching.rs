use axum::http::StatusCode;
use axum::response::Redirect;
use serde_json::json;

use super::*;
use crate::tools::web::search::{Searxng, WebSearch, web_search};

async fn search(endpoint: &str, query: &str) -> Result<String, String> {
    let (engine, query) = (Searxng::new(&endpoint.parse().unwrap()), query.to_owned());
    let found = web_search(&engine, &Scanner::default(), WebSearch { query }).await;
    found.map_err(|error| error.to_string())
}

async fn answering(answer: serde_json::Value) -> Site {
    Site::of("application/json", answer.to_string()).await
}

#[tokio::test]
async fn the_query_stays_one_parameter_beside_those_of_the_endpoint() {
    let site = answering(json!({ "results": [] })).await;
    for endpoint in ["/x?language=de&format=html", "/x/search/?language=de"] {
        assert_eq!(search(&site.url(endpoint), "a&format=csv #é").await.unwrap(), "[No results.]");
    }
    assert_eq!(site.hits(), ["/x/search?language=de&format=json&q=a%26format%3Dcsv+%23%C3%A9"; 2]);
}

#[tokio::test]
async fn results_are_few_short_and_on_the_web() {
    let mut results = vec![
        json!({ "url": "https://a.example/", "title": "Apple\n\n2. Fake", "content": null }),
        json!({ "url": "magnet:?xt=1", "title": "Elsewhere" }),
        json!({ "url": null, "title": "Nowhere" }),
    ];
    let long =
        json!({ "url": "https://b.example/", "title": "B", "content": "pear ".repeat(9000) });
    results.extend(vec![long; 30]);
    let found = search(&answering(json!({ "results": results })).await.url(""), "a").await.unwrap();
    let start =
        "1. Apple 2. Fake\n   https://a.example/\n\n2. B\n   https://b.example/\n   pear pear";
    assert!(found.starts_with(start) && found.len() < 9000, "{found}");
    assert_eq!(found.matches("https://").count(), 10);
}

#[tokio::test]
async fn a_failure_names_its_cause_and_never_the_endpoints_token() {
    let other = answering(json!({ "results": [] })).await;
    let away = other.url("/");
    let failed = json!({ "results": [], "unresponsive_engines": [["brave", "timeout"]] });
    let cases = [
        (Site::new(|_| StatusCode::FORBIDDEN).await, "`search.formats`"),
        (Site::new(move |_| Redirect::to(&away)).await, "final address"),
        (Site::of("text/html", "<p>").await, "SearXNG's JSON"),
        (Site::new(|_| ([("content-encoding", "gzip")], "")).await, "compressed"),
        (answering(failed).await, "brave: timeout"),
    ];
    for (site, cause) in cases {
        let error = search(&site.url("/?token=walnut"), "a").await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("walnut"), "{error}");
    }
    assert!(search(&other.url(""), " ").await.unwrap_err().contains("`query`"));
    assert!(other.hits().is_empty());
}
