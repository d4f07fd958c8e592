//! `flyball login`, against a server whose refresh tokens are good for one use.

use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use super::*;
use crate::artifacts::listen;

/// The number of the tokens that are valid, and whether the access token has been withdrawn.
type Issued = Arc<Mutex<(u32, bool)>>;

async fn answer(
    State(issued): State<Issued>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let (base, (number, is_withdrawn)) =
        (format!("http://{}", headers["host"].to_str().unwrap()), &mut *issued.lock().unwrap());
    let authorization = headers.get("authorization").map_or("", |it| it.to_str().unwrap());
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    let result = match (uri.path(), request["method"].as_str()) {
        ("/.well-known/oauth-authorization-server", _) => {
            return Json(json!({
                "issuer": base, "authorization_endpoint": format!("{base}/authorize"), "token_endpoint": format!("{base}/token"),
                "registration_endpoint": format!("{base}/register"), "code_challenge_methods_supported": ["S256"],
            })).into_response();
        }
        ("/register", _) => {
            return Json(
                json!({ "client_id": "c", "client_secret": "client-quince", "redirect_uris": [] }),
            )
            .into_response();
        }
        ("/token", _) => {
            let is_valid = body.contains("code=yes") && body.contains("code_verifier=")
                || body.contains(&format!("refresh-plum-{number}"));
            if !is_valid || !authorization.starts_with("Basic ") {
                return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" })))
                    .into_response();
            }
            (*number, *is_withdrawn) = (*number + 1, false);
            let [access, refresh] = ["access", "refresh"].map(|it| format!("{it}-plum-{number}"));
            return Json(json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600 })).into_response();
        }
        (path, _) if path != "/mcp" => return StatusCode::NOT_FOUND.into_response(),
        _ if *is_withdrawn || authorization != format!("Bearer access-plum-{number}") => {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
        }
        (_, Some("initialize")) => {
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "n", "version": "1" } })
        }
        (_, Some("tools/list")) => {
            json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object" } }] })
        }
        (_, Some("tools/call")) => {
            *is_withdrawn = true;
            json!({ "content": [{ "type": "text", "text": format!("hello access-plum-{number}") }] })
        }
        (_, Some(method)) if method.starts_with("notifications/") => {
            return StatusCode::ACCEPTED.into_response();
        }
        _ => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).into_response()
}

#[test]
fn a_login_is_refreshed_by_the_job_and_reaches_no_model_or_export() {
    let (_serving, url) =
        listen(axum::Router::new().fallback(answer).with_state(Issued::default()));
    let (site, model) = (Site::new(), Server::playing([ask("echo"), ask("echo")]));
    site.job_file(&model.model(), &format!("[policy]\n{GRANTED}\n[mcp.notes]\nurl = '{url}/mcp'"));
    let trust = || site.flyball(&["trust", "job.toml", "--yes"]);
    says(&trust().exits(1).err, &["flyball login JOB.toml notes"]);

    let mut login = site.command(&["login", "job.toml", "notes"]).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let page: url::Url = said.find(|it| it.contains("/authorize")).unwrap().trim().parse().unwrap();
    let part = |name| page.query_pairs().find(|it| it.0 == name).unwrap().1;
    for (code, state) in [("forged", "other".into()), ("yes", part("state"))] {
        let back = format!("{}?code={code}&state={state}", part("redirect_uri"));
        assert!(
            std::process::Command::new("curl")
                .args(["-s", "--noproxy", "*", &back])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    assert!(login.wait().unwrap().success(), "{:?}", Vec::from_iter(said));

    trust().exits(0);
    assert_eq!(statuses(&site.flyball(&["run", "job.toml", "--json"]).exits(0)), ["ok", "ok"]);
    let seen = model.results().concat() + &site.flyball(&["export", "--raw"]).out;
    assert!(
        seen.contains("hello") && !seen.contains("-plum-") && !seen.contains("quince"),
        "{seen}"
    );
    trust().exits(0);
    site.flyball(&["login", "job.toml", "notes", "--forget"]).exits(0);
    trust().exits(1);
}
