//! Downloads, their records, and the pins of models.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

use crate::mcp::says;
use crate::mock::{Server, call};
use crate::site::{Ran, Site};

const SCRIPT: &str = "#!/bin/sh\necho quince\n";

/// Serves `app` on loopback for as long as the runtime is kept, and gives its address.
pub(crate) fn listen(app: Router) -> (Runtime, String) {
    let listener = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (url, runtime) =
        (format!("http://{}", listener.local_addr().unwrap()), Runtime::new().unwrap());
    runtime.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await });
    (runtime, url)
}

fn sum(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A site that trusts the folder `/hub` of a server.
struct Hub {
    site: Site,
    url: String,
    served: Arc<AtomicUsize>,
    _serving: Runtime,
}

impl Hub {
    fn new() -> Self {
        let served = Arc::<AtomicUsize>::default();
        let count = Arc::clone(&served);
        let app = Router::new()
            .route("/hub/moved", get(async || Redirect::temporary("/hub/file")))
            .route("/hub/away", get(async || Redirect::temporary("/other/file")))
            .route("/hub/second", get(async || "second"))
            .fallback(async move || {
                count.fetch_add(1, Ordering::Relaxed);
                SCRIPT
            });
        let ((_serving, url), site) = (listen(app), Site::new());
        site.flyball(&["artifacts", "sources", "add", &format!("{url}/hub/")]).exits(0);
        Self { site, url, served, _serving }
    }

    fn add(&self, path: &str, content: &str) -> Ran {
        let (url, sum) = (format!("{}{path}", self.url), sum(content));
        self.site.flyball(&[
            "artifacts",
            "add",
            "plugin",
            "fruit",
            &url,
            "--sha256",
            &sum,
            "--json",
        ])
    }

    fn cached(&self) -> Option<String> {
        self.site.read("../state/artifacts/cache/plugin/fruit")
    }
}

#[test]
fn a_download_is_shown_recorded_cached_verified_updated_and_removed() {
    let hub = Hub::new();
    let flyball = |words: &[&str]| hub.site.flyball(&[&["artifacts"], words].concat());
    let added = hub.add("/hub/moved", SCRIPT).exits(0);
    says(&added.err, &["Downloaded 22 B of 22 B"]);
    assert_eq!([&added.last()["status"], &added.last()["sha256"]], ["verified", &sum(SCRIPT)]);
    hub.add("/hub/moved", SCRIPT).exits(0);
    assert_eq!(hub.served.load(Ordering::Relaxed), 1);

    hub.site.put("../state/artifacts/cache/plugin/fruit", "spoilt");
    assert_eq!(flyball(&["verify", "--json"]).exits(1).last()["status"], "changed");
    flyball(&["update", "fruit"]).exits(0);
    flyball(&["verify"]).exits(0);

    let second = format!("{}/hub/second", hub.url);
    hub.add("/hub/second", "second").exits(2);
    flyball(&["update", "fruit", &second, "--sha256", &sum("other")]).exits(1);
    assert_eq!(hub.cached().unwrap(), SCRIPT);
    flyball(&["update", "fruit", &second, "--sha256", &sum("second")]).exits(0);
    assert_eq!(hub.cached().unwrap(), "second");
    flyball(&["remove", "plugin/fruit"]).exits(0);
    assert_eq!((hub.cached(), flyball(&["--json"]).out), (None, String::new()));
}

#[test]
fn a_mismatch_leaves_nothing_behind_and_is_critical() {
    let hub = Hub::new();
    says(&hub.add("/hub/file", "other").exits(1).err, &["mismatch", &sum(SCRIPT)]);
    let left = std::fs::read_dir(hub.site.root().join("state/artifacts")).unwrap();
    assert_eq!(left.count(), 0);
    let audit = hub.site.flyball(&["audit", "--level", "critical", "--json"]);
    assert_eq!(audit.last()["type"], "checksum_mismatched");
}

#[test]
fn no_request_goes_outside_the_trusted_sources_also_after_a_redirect() {
    let hub = Hub::new();
    for path in ["/other/file", "/hub/away"] {
        says(&hub.add(path, SCRIPT).exits(1).err, &["/other/file", "trusted source"]);
    }
    let (file, source) = (format!("{}/hub/file", hub.url), format!("{}/hub/", hub.url));
    says(&hub.site.flyball(&["artifacts", "add", "model", "m", &file]).exits(2).err, &["checksum"]);
    hub.site
        .flyball(&["artifacts", "add", "model", "../m", &file, "--sha256", &sum(SCRIPT)])
        .exits(2);
    hub.site.flyball(&["artifacts", "sources", "remove", &source]).exits(0);
    hub.add("/hub/file", SCRIPT).exits(1);
    assert_eq!(hub.served.load(Ordering::Relaxed), 0);
}

#[test]
fn a_downloaded_program_runs_as_a_plugin_while_it_matches_its_record() {
    let (hub, model) = (Hub::new(), Server::playing([call("fruit", json!({}))]));
    hub.add("/hub/file", SCRIPT).exits(0);
    let manifest = "name = 'fruit'\ndescription = 'Fruit.'\nside_effect = 'none'";
    hub.site.put("fruit.toml", format!("{manifest}\ncommand = ['artifact:plugin/fruit']"));
    hub.site.job_file(&model.model(), "plugins = ['fruit.toml']");
    hub.site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    hub.site.flyball(&["run", "job.toml"]).exits(0);
    says(&model.results()[0], &["quince"]);
    hub.site.put("../state/artifacts/cache/plugin/fruit", "spoilt");
    hub.site.flyball(&["trust", "job.toml", "--yes"]).exits(2);
}

#[test]
fn a_local_file_is_recorded_where_it_is_and_never_deleted() {
    let site = Site::new();
    site.put("libz.so", "code");
    site.flyball(&["artifacts", "add", "library", "z", "work/libz.so", "--meta", "a=b"]).exits(0);
    assert_eq!(site.flyball(&["artifacts", "remove", "z", "--json"]).last()["metadata"]["a"], "b");
    assert_eq!(site.read("libz.so").unwrap(), "code");
}

#[test]
fn a_job_runs_only_on_the_model_file_that_it_pins() {
    let (site, model) = (Site::new(), Server::playing([]));
    let pin = format!("pin = {{ file = 'm.gguf', sha256 = '{}' }}", sum("weights"));
    site.job_file(&format!("{}\n{pin}", model.model()), "");
    site.put("m.gguf", "other weights");
    says(&site.flyball(&["run", "job.toml"]).exits(2).err, &["model.pin", "mismatch"]);
    assert!(model.requests().is_empty());
    site.put("m.gguf", "weights");
    site.flyball(&["run", "job.toml"]).exits(0);
}

#[test]
fn a_job_runs_only_on_the_ollama_digest_that_it_pins() {
    let models = json!({ "models": [{ "name": "m:7b", "digest": sum("b") }, { "name": "m:latest", "digest": sum("a") }] });
    let reply = json!({ "message": { "role": "assistant", "content": "Done." }, "done": true, "done_reason": "stop" });
    let app =
        Router::new().route("/api/tags", get(async || Json(models))).fallback(async || Json(reply));
    let ((_serving, url), site) = (listen(app), Site::new());
    for (weights, code) in [("b", 2), ("a", 0)] {
        let model = format!("provider = 'ollama'\nname = 'm'\nstream = false\nbase_url = '{url}'");
        site.job_file(&format!("{model}\npin.digest = '{}'", &sum(weights)[..12]), "");
        site.flyball(&["run", "job.toml"]).exits(code);
    }
}
