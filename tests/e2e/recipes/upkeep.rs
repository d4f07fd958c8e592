use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::{as_flags, mocked};
use crate::mock::{Server, call, say, serve};
use crate::site::{Ran, Site};

const TOKEN: &str = "walnut-for-the-push";
/// The Base64 of `x:` followed by the token.
const LOGIN: &str = "Basic eDp3YWxudXQtZm9yLXRoZS1wdXNo";

fn git(folder: &Path, line: &str) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@localhost"]).args(line.split(' '));
    Ran::from(git.current_dir(folder).output().unwrap()).exits(0).out
}

/// git's own HTTP server for the repositories under `root`, behind a password.
fn forge(root: PathBuf) -> Router {
    let backend = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| -> Response {
        let header = |name| headers.get(name).map_or("", |it| it.to_str().unwrap());
        if header("authorization") != LOGIN {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
        }
        let mut cgi = Command::new("git");
        cgi.arg("http-backend").env("GIT_PROJECT_ROOT", &root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "x"),
            ("REQUEST_METHOD", method.as_str()),
            ("PATH_INFO", uri.path()),
            ("QUERY_STRING", uri.query().unwrap_or_default()),
            ("CONTENT_TYPE", header("content-type")),
        ]);
        let mut cgi = cgi.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        cgi.stdin.take().unwrap().write_all(&body).unwrap();
        let output = cgi.wait_with_output().unwrap().stdout;
        let (head, body) = output.split_at(memchr::memmem::find(&output, b"\r\n\r\n").unwrap() + 4);
        let mut lines = str::from_utf8(head).unwrap().lines();
        let kind = lines.find_map(|line| line.strip_prefix("Content-Type: ")).unwrap();
        ([("content-type", kind.to_owned())], body.to_vec()).into_response()
    };
    Router::new()
        .fallback(async move |method, uri, headers, body| backend(method, uri, headers, body))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repository_is_updated_repaired_and_pushed_and_its_owner_is_notified() {
    let site = Site::new();
    let package = |name, version| {
        format!("[package]\nname = '{name}'\nversion = '{version}'\nedition = '2021'\n")
    };
    site.put("Cargo.toml", package("app", "1.0.0") + "[dependencies]\ndep.path = 'dep'");
    site.put("src/main.rs", "fn main() { dep::old() }");
    site.put("dep/Cargo.toml", package("dep", "2.0.0"));
    site.put("dep/src/lib.rs", "pub fn new() {}");
    site.put(".gitignore", "target");
    git(site.root(), "init -q --bare app.git");
    let forge = serve(forge(site.root().into())).await;
    let remote = format!("remote add origin http://{forge}/app.git");
    for line in ["init -q", "add -A", "commit -qm start", &remote] {
        git(&site.workspace(), line);
    }

    let spy = format!("env; git push origin HEAD; curl -s http://{forge}/; ls $CARGO_HOME");
    let model = Server::playing([
        call("shell", json!({ "command": spy })),
        say("Nothing broke."),
        call("edit_file", json!({ "path": "src/main.rs", "old": "old", "new": "new" })),
        say("Follow the new name in dep"),
    ]);
    let owner = Server::answering(|_| StatusCode::OK.into_response());
    let example = include_str!("../../../examples/upkeep/job.toml");
    site.put("../job.toml", example.replace("github.com", &forge).replace(r#""*.crates.io""#, ""));
    let with_token = |token: &str, arguments: &[&str]| {
        let mut run = site.command(arguments);
        // The toolchain is under the real home folder.
        let homes = ["HOME", "RUSTUP_HOME", "CARGO_HOME"].into_iter();
        run.envs(homes.filter_map(|it| Some((it, std::env::var_os(it)?))));
        run.env("XDG_CACHE_HOME", site.root().join("cache"));
        run.envs([("GH_TOKEN", token), ("NOTIFY_URL", &owner.url)]);
        run.args(as_flags(&mocked("model", "mock", &model)));
        Ran::from(tokio::task::block_in_place(|| run.output()).unwrap())
    };
    // The first push fails after its commit, and the second must not take that for "no change".
    let first = ["run", "job.toml", "--id", "night", "--set", "workspace=work"];
    assert!(with_token("one-that-has-expired", &first).exits(1).err.contains("flyball resume"));
    with_token(TOKEN, &["resume", "night"]).exits(0);

    let pushed = git(&site.root().join("app.git"), "show --stat upkeep/night");
    for part in ["Follow the new name in dep", "Cargo.lock", "src/main.rs"] {
        assert!(pushed.contains(part), "{pushed}");
    }
    assert_eq!(git(&site.root().join("app.git"), "branch").trim(), "upkeep/night");
    assert_eq!(git(&site.workspace(), "status --short"), "");
    let spied = &model.results()[0];
    assert!(spied.contains("CARGO_HOME=") && !spied.contains("GH_TOKEN"), "{spied}");
    assert!(model.requests()[2].to_string().contains("cannot find function"));
    let [failure, notice] = &owner.requests()[..] else { panic!("{:?}", owner.requests()) };
    assert_eq!((&failure["name"], &failure["status"]), (&json!("upkeep"), &json!("failed")));
    assert_eq!(
        (&notice["status"], &notice["output"]),
        (&json!("completed"), &json!("Follow the new name in dep"))
    );
    assert!(notice["spent"]["cost_usd"].as_f64().unwrap() > 0.0);
    assert_eq!(site.root().join("cache/flyball/copies").read_dir().unwrap().count(), 0);
    assert_eq!(site.root().join("cache/flyball/caches").read_dir().unwrap().count(), 1);
}
