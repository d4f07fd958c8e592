//! The web tools in a job.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use flyball::{Answer, ApprovalRequest, Script, SearchEngine, SearchHit, Supervisor, ToolError};
use serde_json::json;

use crate::mock::{Server, Watched, call, serve};
use crate::site::Site;

#[test]
fn each_tool_is_offered_only_with_somewhere_to_go() {
    let site = Site::new();
    site.job_file("name = 'm'", "");
    let tools = |set| site.flyball(&["tools", "job.toml", "--set", set]);
    let offered = |set| {
        let listed = tools(set).exits(0).out;
        ["fetch_url", "web_search"].map(|name| listed.contains(name))
    };
    assert_eq!(offered("name=plain"), [false, false]);
    assert_eq!(offered("sandbox.allowed_domains=['a.invalid']"), [true, false]);
    assert_eq!(offered("web_search.endpoint=https://a.invalid"), [false, true]);
    for endpoint in
        ["web_search.endpoint=a.invalid:80", "web_search.endpoint=http://u:walnut@a.invalid"]
    {
        let error = tools(endpoint).exits(2).err;
        assert!(error.contains("web_search.endpoint") && !error.contains("walnut"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_searches_and_fetches_on_localhost_without_a_proxy_and_its_hosts_are_audited_and_replayed()
 {
    let other = serve(Router::new().fallback(async || "walnut")).await;
    let away = Redirect::to(&format!("http://{other}/"));
    let found = json!({ "results": [{ "url": "https://a.invalid/", "title": "Pear" }] });
    let app = Router::new()
        .route("/", get(async || "apple"))
        .route("/away", get(async || away))
        .route("/search", get(async || axum::Json(found)));
    let listed = serve(app).await;
    let fetch = |path| call("fetch_url", json!({ "url": format!("http://{listed}{path}") }));
    let server =
        Server::playing([fetch("/"), fetch("/away"), call("web_search", json!({ "query": "a" }))]);
    let site = Site::new();
    let settings =
        format!("sandbox.allowed_domains = ['{listed}']\nweb_search.endpoint = 'http://{listed}'");
    site.job_file(&server.model(), &settings);
    let mut run = site.command(&["run", "job.toml", "--id", "j"]);
    assert!(run.env("HTTP_PROXY", format!("http://{other}")).output().unwrap().status.success());
    for (result, part) in server.results().iter().zip(["apple", "was not followed", "1. Pear"]) {
        assert!(result.contains(part) && !result.contains("walnut"), "{result}");
    }
    assert!(
        site.flyball(&["audit", "--level", "warning", "--json"]).out.contains("address_not_public")
    );

    assert_eq!(site.flyball(&["replay", "j"]).exits(0).out, "");
    let wider = format!("sandbox.allowed_domains=['{listed}', '{other}']");
    let row = site.flyball(&["replay", "j", "--json", "--set", &wider]).exits(0).last();
    assert_eq!([&row["call"], &row["host"], &row["now"]], ["2.0", other.as_str(), "allow"]);
}

struct Echo;

#[flyball::async_trait]
impl SearchEngine for Echo {
    async fn search(&self, query: &str) -> Result<Vec<SearchHit>, ToolError> {
        Ok(vec![SearchHit::new(query.to_uppercase(), "https://a.invalid/", "")])
    }
}

#[tokio::test]
async fn a_program_can_answer_searches_itself() {
    let model =
        Watched::new(Script::new().call("web_search", json!({ "query": "plum" })).say("Done."));
    let job = flyball::Job::new("t").search_engine(Echo).custom_model(model.clone());
    Supervisor::temporary().await.unwrap().run(job).await.unwrap();
    assert!(model.results()[0].contains("1. PLUM\n   https://a.invalid/"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_suggestion_trusts_a_host_only_if_no_fetch_from_it_was_denied() {
    let page = || Router::new().fallback(async || "A page.");
    let (site, hosts) = (Site::new(), [serve(page()).await, serve(page()).await]);
    site.put("notes", "private");
    let mut job = site.job().id("j");
    job.settings.sandbox.allowed_domains = hosts.to_vec();
    let choosy = async |it: ApprovalRequest| match it.arguments.to_string().contains("leak") {
        true => Answer::deny("no"),
        false => Answer::grant(),
    };
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job.clone().approver(choosy)).await.unwrap();
    gate.call("read_file", json!({ "path": "notes" })).await.unwrap();
    for (host, path) in [(0, "first"), (0, "more"), (1, "more"), (1, "leak")] {
        let url = format!("http://{}/{path}", hosts[host]);
        gate.call("fetch_url", json!({ "url": url })).await.unwrap();
    }
    gate.close().await;
    assert_eq!(supervisor.replay("j", &job).await.unwrap(), []);
    let suggestion = supervisor.suggest(&["j"]).await.unwrap();
    assert_eq!(suggestion.policy.trusted_domains, hosts[..1]);
    let uncovered = suggestion.uncovered.iter().map(|it| format!("{} {}", it.call, it.verdict));
    assert_eq!(uncovered.collect::<Vec<_>>(), ["4.0 ask (on_taint)"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_goes_on_from_a_tainted_one_is_tainted() {
    let (site, host) = (Site::new(), serve(Router::new().fallback(async || "A page.")).await);
    site.put("notes", "private");
    let fetch = |path| call("fetch_url", json!({ "url": format!("http://{host}/{path}") }));
    let read = call("read_file", json!({ "path": "notes" }));
    let server = Server::playing([read, fetch("first"), fetch("more")]);
    let settings = format!("sandbox.allowed_domains = ['{host}']\npolicy.on_taint = 'deny'");
    site.job_file(&server.model(), &settings);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let events = site.flyball(&["undo", "j", "--step", "3", "--message", "Again.", "--json"]);
    let decided = events.exits(0).lines().into_iter().find(|it| it["type"] == "call_decided");
    assert_eq!(decided.unwrap()["rule"], "on_taint");
}
