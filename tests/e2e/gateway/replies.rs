//! What becomes of the calls in a reply. The agent is mostly Flyball's own loop, with its guards off.

use axum::body::{Body, Bytes};
use axum::response::IntoResponse;
use flyball::{Answer, EventKind, Job, Status};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::provider::{APIS, Turn, playing};
use super::{SECRET, Served};
use crate::mock::{Server, call, completion};
use crate::site::until;

const PLACEHOLDER: &str = "[REDACTED:github_token]";

impl Served {
    /// Has an agent work through the gateway, and returns its answer.
    async fn work(&self, api: &str, streams: bool) -> String {
        let model = format!(
            "provider = '{api}'\nname = 'mock'\napi_key = 'any'\nstream = {streams}\nbase_url = '{}'",
            self.gateway.url
        );
        let keys = "task = 'Work.'\nprivacy.mode = 'warn'\npolicy = { tier = 'automation', grants = [{ tool = 'shell' }] }";
        let job = Job::from_toml(&format!("{keys}\n[model]\n{model}"))
            .unwrap()
            .workspace(self.site.workspace());
        let outcome = self.supervisor.run(job).await.unwrap();
        assert_eq!(outcome.status, Status::Completed, "{api}: {}", outcome.reason);
        outcome.output
    }

    fn histories(&self) -> Vec<Vec<Value>> {
        let history =
            |it: Value| it.get("input").unwrap_or(&it["messages"]).as_array().unwrap().clone();
        self.provider.requests().into_iter().map(history).collect()
    }

    /// Asks through the Responses API, and returns the last item that the agent gets.
    async fn last_item(&self, input: Value) -> Value {
        let (_, body) = self.post("/responses", json!({ "model": "mock", "input": input })).await;
        serde_json::from_str::<Value>(&body).unwrap()["output"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    }
}

fn shell(command: &str) -> (&'static str, Value) {
    ("shell", json!({ "command": command }))
}

const GRANTS: &str = "policy.grants = [{ tool = 'shell', command = 'touch' }]";

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_never_gets_a_denied_call_and_the_model_keeps_the_refused_round() {
    for (api, streams) in APIS.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let turns: Vec<Turn> = vec![
            ("First.", vec![shell("touch one")]),
            ("Second.", vec![shell("touch two"), shell("rm one")]),
            ("Third.", vec![shell("touch three")]),
            ("Fourth.", vec![shell("touch four")]),
        ];
        let served = Served::start(api, playing(api, turns), GRANTS).await;
        assert_eq!(served.work(api, streams).await, "Done.");
        let made = ["one", "two", "three", "four"].map(|it| served.site.read(it).is_some());
        assert_eq!(made, [true, false, true, true], "{api} {streams}");

        let histories = served.histories();
        assert!(
            histories.len() == 5 && histories.windows(2).all(|it| it[1].starts_with(&it[0])),
            "{histories:#?}"
        );
        let last = json!(histories[4]).to_string();
        for once in
            ["Second.", "Third.", "was denied", "another call of the same reply was refused"]
        {
            assert_eq!(last.matches(once).count(), 1, "{api} {streams}: {once} in {last}");
        }
        assert_eq!(last.matches("signed-").count(), if api == "openai" { 0 } else { 4 });
        // Signed reasoning goes back as it came.
        assert_eq!(last.contains("kim@corp-mail.io"), api == "anthropic");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_placeholder_goes_back_into_its_file_and_nowhere_else() {
    for (api, streams) in APIS.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let turns: Vec<Turn> = vec![
            ("Read.", vec![("read_file", json!({ "path": "app.conf" }))]),
            ("Echo.", vec![shell(&format!("echo token={PLACEHOLDER} > app.conf"))]),
            (
                "Write.",
                vec![(
                    "write_file",
                    json!({ "path": "app.conf", "content": format!("a=2\ntoken={PLACEHOLDER}\n") }),
                )],
            ),
        ];
        let served =
            Served::start(api, playing(api, turns), "policy.grants = [{ tool = 'shell' }]").await;
        served.site.put("app.conf", format!("a=1\ntoken={SECRET}\n"));
        served.work(api, streams).await;
        assert_eq!(
            served.site.read("app.conf").unwrap(),
            format!("a=2\ntoken={SECRET}\n"),
            "{api} {streams}"
        );
        let sent = json!(served.provider.requests()).to_string();
        assert!(!sent.contains(SECRET) && sent.contains("was denied"), "{sent}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tools_of_known_agents_are_judged_as_the_built_in_ones_and_any_other_asks() {
    let patch = |section: &str| format!("*** Begin Patch\n{section}\n*** End Patch");
    let cases = [
        (("Bash", json!({ "command": "touch a", "description": "Makes a file." })), true),
        (("Bash", json!({ "command": "touch a; rm b" })), false),
        (("Bash", json!({ "command": "touch a", "cmd": "rm b" })), false),
        (("shell", json!({ "command": ["bash", "-lc", "touch a"] })), true),
        (("shell", json!({ "command": ["rm", "touch a"] })), false),
        (("exec_command", json!({ "cmd": "touch a", "workdir": "." })), true),
        (("exec_command", json!({ "cmd": "touch a", "workdir": "/etc" })), false),
        (("exec_command", json!({ "cmd": "touch a", "shell": "./evil" })), false),
        (
            (
                "exec_command",
                json!({ "cmd": format!("apply_patch <<'E'\n{}\nE", patch("*** Add File: a\n+x")) }),
            ),
            true,
        ),
        (("apply_patch", patch("*** Add File: a\n+x").into()), true),
        (("apply_patch", patch("*** Add File: a\n+x\n*** Delete File: b").into()), false),
        (("apply_patch", patch("*** Add File: ../a\n+x").into()), false),
        (("write_stdin", json!({ "session_id": 1, "chars": "" })), true),
        (("write_stdin", json!({ "session_id": 1, "chars": "rm b\n" })), false),
        (("Read", json!({ "file_path": "a" })), true),
        (("Read", json!({ "file_path": "/etc/shadow" })), false),
        (("Grep", json!({ "pattern": "a" })), true),
        (
            (
                "str_replace_based_edit_tool",
                json!({ "command": "create", "path": "../a", "file_text": "" }),
            ),
            false,
        ),
        (("TodoWrite", json!({ "todos": [] })), true),
        (("search", json!({ "pattern": "a" })), false),
        (("SendMail", json!({})), false),
        (("Lookup", json!({ "file": "a" })), true),
        (("Lookup", json!({ "file": "/etc/shadow" })), false),
        (("run", json!({ "line": "touch a" })), true),
        (("run", json!({ "line": "rm a" })), false),
    ];
    let turns = cases.iter().flat_map(|(call, passes)| {
        [("Now.", vec![call.clone()])]
            .into_iter()
            .chain((!passes).then(|| ("Then not.", Vec::new())))
    });
    let declared = "gateway.tool.Lookup = { side_effect = 'read', path_arguments = ['file'] }\ngateway.tool.run.shell_argument = 'line'";
    let provider = playing("openai_responses", turns.collect());
    let served =
        Served::start("openai_responses", provider, &format!("{GRANTS}\n{declared}")).await;
    for (at, (call, passes)) in cases.iter().enumerate() {
        let item = served.last_item(format!("Task {at}.").into()).await;
        assert_eq!(item["name"] == call.0, *passes, "{call:?}: {}", served.last_request());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_gets_the_value_of_its_placeholder() {
    let patch = format!(
        "*** Begin Patch\n*** Update File: app.conf\n@@\n-a=1\n+a=2\n token={PLACEHOLDER}\n*** End Patch"
    );
    let turns = vec![
        ("Read.", vec![("Read", json!({ "file_path": "app.conf" }))]),
        ("Edit.", vec![("apply_patch", patch.as_str().into())]),
    ];
    let served = Served::start("openai_responses", playing("openai_responses", turns), "").await;
    let content = format!("a=1\ntoken={SECRET}\n");
    served.site.put("app.conf", &content);
    let read = served.last_item("Work.".into()).await;
    let result =
        json!({ "type": "function_call_output", "call_id": read["call_id"], "output": content });
    let edit = served.last_item(json!([read, result])).await;
    assert!(
        edit["input"].as_str().unwrap().contains(&format!("+a=2\n+token={SECRET}\n")),
        "{edit}"
    );
    served.last_item(json!([read, result, edit])).await;
    assert_eq!(served.last_request()["input"][2]["input"], patch);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_gets_a_call_as_its_approver_has_edited_it() {
    let turns =
        vec![("Now.", vec![("exec_command", json!({ "cmd": "rm a b", "workdir": "sub" }))])];
    let site = crate::site::Site::new();
    let (supervisor, provider) = (site.supervisor().await, playing("openai_responses", turns));
    let job =
        super::job(&site, "openai_responses", &provider, "").set(&["approval.timeout=5m"]).unwrap();
    let mut gateway = super::open(&supervisor, job).await;
    let asking = tokio::spawn({
        let url = format!("{}/responses", gateway.url);
        async move { super::post(&url, json!({ "model": "mock", "input": "Work." })).await.1 }
    });
    let pick = |kind| {
        if let EventKind::ApprovalRequested { request, .. } = kind { Some(request) } else { None }
    };
    let request = until(&mut gateway.running, pick).await;
    assert_eq!(request.arguments["command"], "cd sub && rm a b");
    supervisor
        .answer(&request.id, Answer::grant_with(json!({ "command": "cd sub && rm a" })))
        .await
        .unwrap();
    let reply: Value = serde_json::from_str(&asking.await.unwrap()).unwrap();
    assert_eq!(reply["output"][2]["arguments"], r#"{"cmd":"cd sub && rm a","workdir":"."}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn text_reaches_the_agent_before_the_reply_has_ended_and_a_call_does_not() {
    let provider = Server::answering(|_| {
        let chunks =
            [call("shell", json!({ "command": "touch a" })), json!({ "content": "Early." })];
        let events = chunks.map(|it| {
            Ok::<_, std::io::Error>(Bytes::from(format!(
                "data: {}\n\n",
                json!({ "choices": [{ "delta": it }] })
            )))
        });
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(stream::iter(events).chain(stream::pending())),
        )
            .into_response()
    });
    let served =
        Served::start("openai", provider, &format!("{GRANTS}\nbudget.max_tokens = 50000")).await;
    let request = json!({ "model": "mock", "stream": true, "max_tokens": 700, "messages": [] });
    let url = format!("{}/chat/completions", served.gateway.url);
    let mut response = super::client().post(url).body(request.to_string()).send().await.unwrap();
    let mut seen = String::new();
    while !seen.contains("Early.") {
        seen += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    assert!(!seen.contains("touch"), "{seen}");
    drop(response);
    // The provider may bill a request that the agent gives up.
    let control = served.gateway.running.control().unwrap();
    while control.spent().await.unwrap().output_tokens != 700 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_model_that_repeats_a_denied_call_is_warned_and_then_stopped() {
    let provider = Server::answering(|request| {
        completion(request, call("shell", json!({ "command": "rm a" })))
    });
    let served = Served::start("openai", provider, "policy.deny_tools = ['shell']").await;
    let (status, body) =
        served.post("/chat/completions", json!({ "model": "mock", "messages": [] })).await;
    assert!(status == 403 && !body.contains("rm a"), "{body}");
    assert!(served.last_request().to_string().contains("you seem to be stuck"));
    assert_eq!(served.gateway.running.wait().await.reason, "stuck");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_numbered_key_is_written_back_whole_and_the_agents_copy_of_the_call_never_reaches_the_model()
 {
    let key = [
        "-----BEGIN PRIVATE",
        " KEY-----\n",
        &"MIICdgIBADANBgkqhkiG9w0BAQEFAASCAmAwggJcAgEAAoGBAMx7Kq2Lk4Tn9Wc2\n".repeat(3),
        "-----END PRIVATE",
        " KEY-----",
    ]
    .concat();
    let content = format!("a = 1\n{key}\nurl = postgres://bob:x7Kq2@db1/app\n");
    let edit = json!({ "file_path": "conf", "old_string": "1\n[REDACTED:private_key]", "new_string": "[REDACTED:password]" });
    let turns = vec![
        ("Read.", vec![("Read", json!({ "file_path": "conf" }))]),
        ("Edit.", vec![("Edit", edit.clone())]),
    ];
    let served = Served::start("openai_responses", playing("openai_responses", turns), "").await;
    served.site.put("conf", &content);
    let read = served.last_item("Work.".into()).await;
    let numbered = String::from_iter(
        (1..).zip(content.lines()).map(|(number, line)| format!("{number}\t{line}\n")),
    );
    let result =
        json!({ "type": "function_call_output", "call_id": read["call_id"], "output": numbered });
    let mut got = served.last_item(json!([read, result])).await;
    let mut arguments: Value = serde_json::from_str(got["arguments"].as_str().unwrap()).unwrap();
    assert_eq!(
        [&arguments["old_string"], &arguments["new_string"]],
        [&format!("1\n{key}"), "x7Kq2"]
    );
    arguments["replace_all"] = false.into();
    got["arguments"] = arguments.to_string().into();
    served.last_item(json!([read, result, got])).await;
    assert_eq!(served.last_request()["input"][2]["arguments"], edit.to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_an_agent_has_shown_with_changes_is_never_written() {
    let write = ("Write", json!({ "file_path": "conf", "content": PLACEHOLDER }));
    let turns =
        vec![("Read.", vec![("Read", json!({ "file_path": "conf" }))]), ("Write.", vec![write])];
    let served = Served::start("openai_responses", playing("openai_responses", turns), "").await;
    served.site.put("conf", SECRET);
    let read = served.last_item("Work.".into()).await;
    let result = json!({ "type": "function_call_output", "call_id": read["call_id"], "output": SECRET.replace('3', "4") });
    assert_eq!(served.last_item(json!([read, result])).await["type"], "message");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_round_stays_in_its_own_conversation_and_a_stream_keeps_its_id() {
    let turns = vec![("Now.", vec![shell("rm notes-of-ann")])];
    let served = Served::start("openai_responses", playing("openai_responses", turns), "").await;
    let (_, events) = served
        .post("/responses", json!({ "model": "mock", "stream": true, "input": "Ann." }))
        .await;
    assert!(events.matches("resp-0").count() == 2 && !events.contains("resp-1"), "{events}");
    served
        .post(
            "/responses",
            json!({ "model": "mock", "previous_response_id": "resp-0", "input": "On." }),
        )
        .await;
    assert_eq!(served.last_request()["previous_response_id"], "resp-1");
    for (name, is_own) in [("Bo.", false), ("Ann.", true)] {
        let said = |role, content| json!({ "role": role, "content": content });
        served
            .last_item(json!([said("user", name), said("assistant", "Done."), said("user", "On.")]))
            .await;
        assert_eq!(served.last_request().to_string().contains("notes-of-ann"), is_own);
    }
}
