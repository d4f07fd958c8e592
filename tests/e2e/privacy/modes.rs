//! Each privacy mode with each way of calling a model, and what is then shown and stored.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use flyball::{Job, Manifest, Message, Part, Role, Script, SideEffect, Status, Supervisor, Tool};
use serde_json::{Value, json};

use super::{EMAIL, GITHUB, OPENAI, PASSWORD, Speaker, read, shell};
use crate::mock::{Server, Watched, call, part, say};
use crate::site::Site;

#[derive(Clone, Copy, Debug)]
enum Way {
    Command,
    Library,
    Plugged,
}

/// The outcome of one job whose task, system prompt and answer each hold a private value.
#[derive(Debug, PartialEq)]
struct Seen {
    sent: String,
    shown: String,
    /// The job's events, without the text deltas.
    events: Vec<Value>,
    ending: Value,
}

async fn call_a_model(way: Way, stream: bool, setting: &str) -> (Seen, String) {
    let (site, answer) = (Site::new(), format!("use {GITHUB} now"));
    let server = Server::playing([say(&answer)]);
    let speaker = Speaker {
        pieces: answer.chars().map(String::from).collect(),
        streams: stream,
        ..Speaker::default()
    };
    let settings = [
        &format!("task=my key {OPENAI}"),
        &format!("system=I am {EMAIL}"),
        &format!("model.stream={stream}"),
        "builtin_prompt=false",
        setting,
    ];
    let events = if let Way::Command = way {
        site.play("j", &server, &settings).lines()
    } else {
        site.job_file(&server.model(), super::FREE_HAND);
        let job =
            Job::from_file(site.root().join("job.toml")).unwrap().set(&settings).unwrap().id("j");
        let job = if let Way::Plugged = way { job.custom_model(speaker.clone()) } else { job };
        let supervisor = site.supervisor().await;
        let (mut running, mut events) = (supervisor.start(job).await.unwrap(), Vec::new());
        while let Some(event) = running.next_event().await {
            events.push(json!(event));
        }
        assert_eq!(events.last().unwrap()["output"], running.wait().await.output);
        supervisor.shutdown().await.unwrap();
        events
    };
    let posted =
        server.requests().into_iter().flat_map(|it| it["messages"].as_array().unwrap().clone());
    let mut sent: Vec<_> = posted.map(|it| it["content"].as_str().unwrap().to_owned()).collect();
    for request in speaker.requests.lock().unwrap().iter() {
        sent.extend([request.system().to_string(), request.messages()[0].text()]);
    }
    let (deltas, events): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|it| it["type"] == "text_delta");
    let last = events.last().unwrap();
    let seen = Seen {
        sent: sent.join("|"),
        shown: deltas.iter().map(|it| it["text"].as_str().unwrap()).collect(),
        ending: json!([last["status"], last["reason"], last["output"], site.log("j")[0]["status"]]),
        events: events.iter().map(|it| json!([it["type"], it["prompt"], it["text"]])).collect(),
    };
    (seen, site.on_record("j"))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_mode_holds_for_each_way_of_calling_a_model() {
    let raw = (format!("I am {EMAIL}|my key {OPENAI}"), format!("use {GITHUB} now"));
    let (raw_in, raw_out) = (raw.0.as_str(), raw.1.as_str());
    let clean_in = "I am [REDACTED:email]|my key [REDACTED:openai_key]";
    let clean_out = "use [REDACTED:github_token] now";
    for (setting, sent, shown) in [
        ("privacy.mode=redact", clean_in, clean_out),
        ("privacy.mode=warn", raw_in, raw_out),
        ("privacy.mode=block", "", ""),
        ("privacy.scan_input=false", raw_in, clean_out),
        ("privacy.scan_output=false", clean_in, raw_out),
    ] {
        let ending = match sent {
            "" => json!(["stopped", "blocked", "", "blocked"]),
            _ => json!(["completed", "", shown, "sent"]),
        };
        let mut first = None;
        for way in [Way::Command, Way::Library, Way::Plugged] {
            for stream in [true, false] {
                let (seen, stored) = call_a_model(way, stream, setting).await;
                let case = format!("{setting}, {way:?}, stream={stream}");
                assert_eq!(
                    (&*seen.sent, &*seen.shown, &seen.ending),
                    (sent, shown, &ending),
                    "{case}"
                );
                let warns = setting.ends_with("warn");
                assert_eq!(
                    [OPENAI, GITHUB, EMAIL].map(|it| stored.contains(it)),
                    [warns; 3],
                    "{case}"
                );
                assert_eq!(stored.contains("values_passed"), warns, "{case}");
                assert_eq!(first.get_or_insert(seen.events.clone()), &seen.events, "{case}");
            }
        }
    }
}

#[test]
fn a_result_blocks_the_job_until_a_resume_changes_the_mode() {
    let (site, server) = (Site::new(), Server::playing([read("a.txt")]));
    site.put("a.txt", format!("write to {EMAIL}"));
    let ran = site.play("j", &server, &["privacy.mode=block"]).exits(3);
    assert!((ran.out + &ran.err).contains("1 email") && !site.on_record("j").contains(EMAIL));
    site.flyball(&["resume", "j"]).exits(3);
    assert_eq!(server.requests().len(), 1);
    site.with(&["resume", "j"], &["privacy.mode=redact"]).exits(0);
    assert_eq!(server.results(), ["write to [REDACTED:email]"]);
}

#[test]
fn what_was_let_through_is_redacted_once_a_resume_says_so() {
    let (site, server) = (Site::new(), Server::playing([read("a.txt"), read("a.txt")]));
    site.put("a.txt", OPENAI);
    site.play("j", &server, &["privacy.mode=warn", "budget.max_total_tool_calls=1"]).exits(3);
    site.with(&["resume", "j"], &["privacy.mode=redact", "budget.max_total_tool_calls=0"]).exits(0);
    assert_eq!(server.results()[0], "[REDACTED:openai_key]");
}

#[test]
fn a_request_over_the_cap_is_not_sent() {
    let server = Server::answering(|request| {
        let is_first =
            crate::mock::with_role(request, "user").map(|it| &it["content"]).eq([&json!("Work.")]);
        crate::mock::completion(
            request,
            if is_first { read("a.txt") } else { crate::mock::say("Done.") },
        )
    });
    let site = Site::new();
    site.put("a.txt", "word ".repeat(8000));
    site.play("j", &server, &["privacy.max_request_size=30kB"]).exits(0);
    assert!(server.requests().iter().all(|it| it.to_string().len() <= 30_000));
    assert!(site.log("j")[1]["reason"].to_string().contains("max_request_size"));

    let (server, task) = (Server::playing([]), format!("task={}", "word ".repeat(8000)));
    let ran = site.play("k", &server, &["privacy.max_request_size=30kB", &task]).exits(3);
    assert!(server.requests().is_empty() && ran.err.contains("max_request_size"), "{}", ran.err);
}

#[test]
fn the_log_has_each_request_with_its_bytes_and_files_and_no_content() {
    let (site, script) =
        (Site::new(), [read("a.txt"), call("search", json!({ "pattern": "pear" }))]);
    let server = Server::answering(move |request| {
        match script.get(crate::mock::with_role(request, "assistant").count()) {
            Some(reply) => crate::mock::completion(request, reply.clone()),
            None => (StatusCode::BAD_REQUEST, format!("walnut {GITHUB}")).into_response(),
        }
    });
    site.put("a.txt", format!("walnut {OPENAI} {EMAIL}"));
    site.put("b.txt", "pear");
    let ran = site.play("j", &server, &[]).exits(1);
    assert!(!(ran.out + &ran.err + &site.on_record("j")).contains(GITHUB));
    let log = site.log("j");
    let sizes: Vec<_> = server.requests().iter().map(|it| json!(it.to_string().len())).collect();
    assert_eq!(log.iter().map(|it| it["request_bytes"].clone()).collect::<Vec<_>>(), sizes);
    let brief = |it: &Value| {
        json!([it["status"], it["redactions"], it["secrets_found"], it["source_files"]])
    };
    let [a, b] = ["a.txt", "b.txt"].map(|path| json!({ "path": path, "class": "standard" }));
    let wanted = json!([["sent", 0, {}, []], ["sent", 2, { "openai_key": 1 }, [a]], ["failed", 2, { "openai_key": 1 }, [a, b]]]);
    assert_eq!(log.iter().map(brief).collect::<Value>(), wanted);
    assert!(!json!(log).to_string().contains("walnut"));
}

#[test]
fn the_key_of_the_job_is_neither_sent_nor_stored_in_any_mode() {
    const KEY: &str = "walnut-and-pear";
    for setting in ["privacy.mode=redact", "privacy.mode=warn", "privacy.scan_input=false"] {
        let (site, server) = (Site::new(), Server::playing([read("a.txt"), say(KEY)]));
        site.put("a.txt", format!("a {KEY} b"));
        let ran = site
            .play(
                "j",
                &server,
                &[setting, &format!("model.api_key={KEY}"), &format!("task=see {KEY}")],
            )
            .exits(0);
        let stored = site.flyball(&["export", "--raw"]).exits(0).out;
        assert!(
            !server.was_sent(KEY) && !(ran.out + &ran.err + &stored).contains(KEY),
            "{setting}"
        );
    }
}

#[test]
fn what_the_model_wrote_runs_and_goes_back_to_it_unchanged_but_not_to_another() {
    let write = call("write_file", json!({ "path": "a.txt", "content": GITHUB }));
    let (site, server) = (Site::new(), Server::playing([write, shell("true"), shell("true")]));
    let ran = site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    assert_eq!(site.read("a.txt").as_deref(), Some(GITHUB));
    assert!(!(ran.out + &site.on_record("j")).contains(GITHUB));
    let last_holds_it = || server.requests().pop().unwrap().to_string().contains(GITHUB);
    site.flyball(&["resume", "j"]).exits(3);
    assert!(server.requests().len() == 3 && last_holds_it());
    site.with(&["resume", "j"], &["model.name=other", "budget.max_total_tool_calls=0"]).exits(0);
    assert!(!last_holds_it());
}

#[test]
fn an_approver_alone_sees_a_call_as_it_was_written() {
    let (site, server) =
        (Site::new(), Server::playing([shell(&format!("echo ACME-1234 {GITHUB} > a.txt"))]));
    let settings =
        ["policy.grants=[]", "approval.on_timeout=park", r"privacy.secret_patterns=['ACME-\d+']"];
    let ran = site.play("j", &server, &settings).exits(4);
    let request = site.flyball(&["approvals", "--json"]).last();
    assert!(request["arguments"]["command"].to_string().contains(GITHUB));
    site.flyball(&["approve", request["id"].as_str().unwrap(), "--always"]).exits(0);
    let shown =
        ran.out + &site.flyball(&["resume", "j", "--json"]).exits(0).out + &site.on_record("j");
    assert!(!shown.contains(GITHUB) && !shown.contains("ACME-1234"), "{shown}");
    assert_eq!(site.read("a.txt"), Some(format!("ACME-1234 {GITHUB}\n")));
}

#[test]
fn no_page_match_or_limit_lets_out_a_part_of_a_secret() {
    let script = [
        call("read_file", json!({ "path": "a.txt", "offset": 3, "limit": 1 })),
        call("search", json!({ "pattern": "walnut|4111|sk-|536" })),
        shell("for n in $(seq 3000); do cat a.txt; done"),
    ];
    let (site, server) = (Site::new(), Server::playing(script));
    site.put(
        "a.txt",
        format!(
            "BEGIN NOTE\nwalnut\nwalnut\nEND NOTE\n4111 1111 1111 1111\n{OPENAI}\n536-22-8145\n"
        ),
    );
    site.play("j", &server, &["privacy.secret_patterns=['(?s)BEGIN NOTE.{1,99}?END NOTE']"])
        .exits(0);
    for result in server.results() {
        assert!(
            ["walnut", "4111", "q7Lm", "8145"].iter().all(|it| !result.contains(it)),
            "{result}"
        );
    }
}

#[test]
fn ids_times_and_hashes_reach_the_model_as_they_are() {
    let text = "1790000001235\n40001234-5678-4018-a3fe-0c9d11be77aa\nbuild-us-20270314-02\n\
        rev = \"9c1e47ab03d2f8655be0a7c4d913f2e86b70ad51\"\n";
    let (site, server) = (Site::new(), Server::playing([read("a.txt")]));
    site.put("a.txt", text);
    site.play("j", &server, &["privacy.mode=block"]).exits(0);
    assert_eq!(server.results(), [text]);
}

#[tokio::test]
async fn an_answer_that_is_cut_off_inside_a_secret_shows_none_of_it() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let speaker = Speaker {
        pieces: vec![format!("use {}", &GITHUB[..16])],
        streams: true,
        cut_off: true,
        ..Speaker::default()
    };
    let mut running = supervisor.start(Job::new("t").id("j").custom_model(speaker)).await.unwrap();
    while let Some(event) = running.next_event().await {
        assert!(!json!(event).to_string().contains("Zr8K"), "{event:?}");
    }
    assert!(!json!(supervisor.history("j").await.unwrap()).to_string().contains("Zr8K"));
}

#[tokio::test]
async fn every_text_of_a_request_is_scanned_and_a_message_only_once() {
    let manifest = Manifest::new("ask", SideEffect::None, format!("Asks {EMAIL}."));
    let tool = Tool::new(manifest, async |_, _: Value| Ok(format!("password={PASSWORD}"))).unwrap();
    let thought = Part::Opaque {
        format: "signed".into(),
        data: json!({ "thinking": format!("ask {EMAIL}") }),
    };
    let script = Script::new()
        .then([thought.clone(), part("ask", json!({}))])
        .call("ask", json!({}))
        .say("Done.");
    let (model, supervisor) = (Watched::new(script), Supervisor::temporary().await.unwrap());
    let halves = Message::new(
        Role::User,
        [&GITHUB[..9], &GITHUB[9..]].map(|it| Part::Text(it.into())).into(),
    );
    let running =
        supervisor.send(Job::new("").id("j").tool(tool).custom_model(model.clone()), halves).await;
    assert_eq!(running.unwrap().wait().await.status, Status::Completed);

    let [_, second, third] = &model.requests()[..] else { panic!("three requests") };
    assert_eq!(third.tools()[0].description, "Asks [REDACTED:email].");
    assert_eq!(third.messages()[0].text(), "[REDACTED:github_token]");
    assert_eq!(model.results(), ["password=[REDACTED:password]"; 2]);
    assert_eq!(third.messages()[1].parts[0], thought);
    assert!(second.messages().iter().zip(third.messages()).all(|(a, b)| Arc::ptr_eq(a, b)));
    let stored = json!(supervisor.messages("j").await.unwrap()).to_string();
    assert!([EMAIL, PASSWORD, &GITHUB[9..]].iter().all(|it| !stored.contains(it)), "{stored}");
}

#[test]
fn scan_gives_positions_in_the_bytes_of_the_file_and_no_value() {
    let site = Site::new();
    site.put("a.txt", [b"\xff\xc3\xa9\n", EMAIL.as_bytes(), b" ACME-1"].concat());
    let found = site.flyball(&["scan", "work/a.txt", "--json"]).exits(0).lines();
    assert_eq!(
        found,
        [json!({ "kind": "email", "category": "personal", "start": 4, "end": 23, "line": 2 })]
    );
    site.job_file(
        "name = 'm'",
        &format!("privacy = {{ secret_patterns = ['ACME-1'], exempt = ['{EMAIL}'] }}"),
    );
    let listed = site.flyball(&["scan", "work/a.txt", "--job", "job.toml"]).exits(0).out;
    assert!(
        listed.contains("custom") && !listed.contains("email") && !listed.contains("ACME"),
        "{listed}"
    );
    assert!(site.flyball(&["scan", "none.txt"]).exits(2).err.contains("none.txt"));
    let bad = site.with(
        &["run", "job.toml"],
        &["privacy.secret_patterns=['(']", "model.base_url=http://127.0.0.1:9"],
    );
    assert!(bad.exits(2).err.contains("privacy.secret_patterns"));
}
