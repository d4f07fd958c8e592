//! The service's authentication and request limits.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::served::{BEARER, Served, TOKEN, answer, job};
use crate::mock::{Server, say};
use crate::site::{Ran, Site, wait_for};

#[test]
fn every_route_of_the_document_needs_the_token_but_the_health_check() {
    let site = Site::new();
    let served = Served::on(&site, "");
    let document = served.get("openapi.json");
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, operations) in paths {
        for method in operations.as_object().unwrap().keys() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            for headers in [&[][..], &["Authorization: Bearer wrong"]] {
                let expected = if path == "/healthz" { 200 } else { 401 };
                assert_eq!(served.ask(&request, headers, "").status, expected, "{request}");
            }
        }
    }
    served.ask(&format!("GET /api/v1/jobs?token={TOKEN}"), &[], "").is(401);
    let page = served.ask("GET /", &[], "");
    assert!(page.status == 200 && page.head.contains("default-src 'none'"), "{page:?}");
}

#[test]
fn without_a_token_one_is_made_for_the_owner_alone_and_kept() {
    let site = Site::new();
    let file = site.root().join("state/token");
    let served = Served::by(&site, &mut Served::command(&site, ""));
    let token = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!((token.len(), file.metadata().unwrap().permissions().mode() & 0o777), (64, 0o600));
    assert!(!served.log().contains(&token));
    drop(served);
    let served = Served::by(&site, &mut Served::command(&site, ""));
    served.ask("GET /api/v1/jobs", &[&format!("Authorization: Bearer {token}")], "").is(200);
}

#[test]
fn a_start_with_bad_settings_is_refused_with_the_cause() {
    let site = Site::new();
    for (config, token, cause) in [
        ("", "short", "at least 16"),
        ("max_runing = 2", TOKEN, "max_running"),
        ("max_running = 0", TOKEN, "line 1: max_running"),
        ("jobs = 'missing'", TOKEN, "not a folder"),
        (
            "[[webhook]]\nname = 'a'\nurl = 'http://127.0.0.1:9'\nsecret = 'env:UNSET'",
            TOKEN,
            "UNSET",
        ),
    ] {
        let ran =
            Ran::from(Served::command(&site, config).env("FLYBALL_TOKEN", token).output().unwrap());
        assert!(ran.exits(2).err.contains(cause), "{cause}");
    }
    let _first = Served::on(&site, "");
    assert!(
        site.flyball(&["serve", "--listen", "127.0.0.1:0"]).exits(2).err.contains("already runs")
    );
}

#[test]
fn another_host_or_origin_is_refused_even_with_the_token() {
    let site = Site::new();
    let served = Served::on(&site, "hosts = ['flyball.example.com']");
    let own = format!("Origin: http://{}", served.address);
    for (header, status) in [
        ("Host: localhost:3710", 200),
        ("Host: [::1]:3710", 200),
        ("Host: Flyball.example.com", 200),
        ("Host: other.example.com", 403),
        ("Host: 127.0.0.1.example.com", 403),
        (&own, 200),
        ("Origin: https://flyball.example.com", 200),
        ("Origin: https://other.example.com", 403),
        ("Origin: http://127.0.0.1:1", 403),
        ("Origin: null", 403),
    ] {
        assert_eq!(
            served.ask("GET /api/v1/jobs", &[BEARER, header], "").status,
            status,
            "{header}"
        );
    }
}

#[test]
fn too_many_requests_are_told_when_to_come_back() {
    let site = Site::new();
    let served = Served::on(&site, "limits.requests = { max = 3, window = '1h' }");
    let statuses = |headers| [(); 4].map(|()| served.ask("GET /api/v1/jobs", headers, "").status);
    assert_eq!(statuses(&[]), [401, 401, 401, 429]);
    assert_eq!(statuses(&[BEARER]), [200, 200, 200, 429]);
    assert!(served.ask("GET /api/v1/jobs", &[BEARER], "").head.contains("retry-after: 1"));
}

#[test]
fn wrong_tokens_lock_an_address_out_but_one_that_is_repeated_does_not() {
    let site = Site::new();
    let served = Served::on(&site, "limits.failed_attempts = { max = 2, window = '1h' }");
    let with = |token: &str| {
        served.ask("GET /api/v1/jobs", &[&format!("Authorization: Bearer {token}")], "").status
    };
    assert_eq!(
        ["old", "old", "old", TOKEN, "new", "next", TOKEN].map(with),
        [401, 401, 401, 200, 401, 429, 429]
    );
}

#[test]
fn a_large_body_and_a_slow_client_are_cut_off() {
    let site = Site::new();
    let served = Served::on(&site, "limits = { body = 100, timeout = '1s' }");
    assert_eq!(served.post("jobs", &json!("x".repeat(100))).is(413)["error"], "too_large");
    let (mut head, mut body) = (served.connect(), served.connect());
    write!(head, "GET /healthz HTTP/1.1\r\nHo").unwrap();
    write!(
        body,
        "POST /api/v1/jobs HTTP/1.0\r\nHost: localhost\r\n{BEARER}\r\nContent-Length: 9\r\n\r\nab"
    )
    .unwrap();
    assert_eq!(answer(body).is(408)["error"], "too_slow");
    head.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn connections_are_limited_and_a_client_that_stops_reading_loses_its_own() {
    let (site, model) = (Site::new(), Server::playing([say(&"word ".repeat(200_000))]));
    let first = Served::on(&site, "");
    let id = first.submit(&job(&site, &model, json!({})));
    first.until(&id, "completed");
    drop(first);

    let served = Served::on(&site, "limits = { connections = 1, timeout = '3s' }");
    let mut deaf = served.connect();
    let request =
        format!("GET /api/v1/jobs/{id}/events HTTP/1.1\r\nHost: localhost\r\n{BEARER}\r\n\r\n");
    deaf.write_all(request.repeat(100).as_bytes()).unwrap();
    assert_eq!(answer(served.connect()).is(503)["error"], "too_many_connections");
    wait_for("its place", || {
        let (mut next, mut said) = (served.connect(), [0; 12]);
        next.write_all(b"GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
        next.read_exact(&mut said).ok().filter(|()| said.ends_with(b"200"))
    });
}
