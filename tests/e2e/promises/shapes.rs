//! Job keys, flags and JSON fields, each as one line of a snapshot. Lines may be added, but never
//! removed.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{fixture, is_recording};
use crate::mock::{Server, call, calls, completion, say, with_role};
use crate::site::Site;

type Lines = BTreeSet<String>;

#[track_caller]
pub(crate) fn keeps(snapshot: &str, now: Lines) {
    let (file, kept) =
        (fixture(snapshot), std::fs::read_to_string(fixture(snapshot)).unwrap_or_default());
    let promised = Lines::from_iter(kept.lines().map(str::to_owned));
    assert_eq!(Vec::from_iter(promised.difference(&now)), [""; 0], "these are gone");
    if is_recording() {
        return std::fs::write(file, String::from_iter(now.iter().map(|it| format!("{it}\n"))))
            .unwrap();
    }
    assert_eq!(
        Vec::from_iter(now.difference(&promised)),
        [""; 0],
        "these are new: set FLYBALL_RECORD once"
    );
}

/// Collects the path and the type of each field. Fields whose shape a user or a model decides are
/// left out.
pub(crate) fn fields(path: &str, value: &Value, into: &mut Lines) {
    let is_foreign =
        ["arguments", "settings", "input_schema", "data"].iter().any(|it| path.ends_with(it));
    let kind = match value {
        Value::Object(all) if !is_foreign => {
            let path = all
                .get("type")
                .and_then(Value::as_str)
                .map_or(path.into(), |it| format!("{path}[{it}]"));
            return all.iter().for_each(|(name, it)| fields(&format!("{path}.{name}"), it, into));
        }
        Value::Array(items) => {
            items.iter().for_each(|it| fields(&format!("{path}[]"), it, into));
            "list"
        }
        Value::Object(_) => "object",
        Value::String(_) => "text",
        Value::Number(_) => "number",
        Value::Bool(_) => "flag",
        Value::Null => "null",
    };
    into.insert(format!("{path}: {kind}"));
}

/// Each key of a JSON Schema, with its named values.
pub(crate) fn keys(path: &str, schema: &Value, root: &Value, into: &mut Lines) {
    if let Some(pointer) = schema["$ref"].as_str() {
        keys(path, root.pointer(&pointer[1..]).unwrap(), root, into);
    }
    let listed = |name| schema[name].as_array().into_iter().flatten();
    into.extend(listed("enum").filter_map(Value::as_str).map(|value| format!("{path} = {value}")));
    ["anyOf", "allOf", "oneOf"]
        .into_iter()
        .flat_map(listed)
        .for_each(|it| keys(path, it, root, into));
    for inner in
        [&schema["items"], &schema["additionalProperties"]].into_iter().filter(|it| it.is_object())
    {
        keys(&format!("{path}.*"), inner, root, into);
    }
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        into.insert(format!("{path}.{name}"));
        keys(&format!("{path}.{name}"), inner, root, into);
    }
}

#[test]
fn no_job_key_or_named_value_is_gone() {
    let (schema, mut lines) = (flyball::Settings::schema(), Lines::new());
    keys("job", &schema, &schema, &mut lines);
    keeps("job-keys.txt", lines);
}

#[test]
#[cfg(not(feature = "cluster"))]
fn no_command_or_flag_is_gone() {
    let (site, flag) = (Site::new(), regex::Regex::new(r"(?m)^ +(?:-\w, )?(--[\w-]+)").unwrap());
    let (mut open, mut lines) = (vec!["flyball".to_owned()], Lines::new());
    while let Some(command) = open.pop() {
        let words = Vec::from_iter(command.split(' ').skip(1));
        open.extend(site.commands(&words).iter().map(|below| format!("{command} {below}")));
        let help = site.flyball(&[&words[..], &["-h"]].concat()).out;
        let own = flag.captures_iter(&help).map(|it| format!("{command} {}", &it[1]));
        lines.extend(own.filter(|it| !it.ends_with("--json")));
    }
    keeps("flags.txt", lines);
}

#[test]
fn no_field_of_an_event_or_of_a_commands_json_is_gone() {
    let path = |path| json!({ "path": path });
    let replies = [
        calls(&[
            ("read_file", path("a")),
            ("read_file", path("../outside")),
            ("wait", json!({ "duration": "1ms" })),
        ]),
        call("write_file", json!({ "path": "b", "content": "new" })),
    ];
    let first = std::sync::Once::new();
    let server = Server::answering(move |request| {
        let mut reply = completion(
            request,
            replies.get(with_role(request, "assistant").count()).cloned().unwrap_or(say("Done.")),
        );
        first.call_once(|| reply = StatusCode::BAD_GATEWAY.into_response());
        reply
    });
    let (site, mut lines) = (Site::new(), Lines::new());
    site.put("a", "card 4111 1111 1111 1111");
    site.job_file(
        &server.model(),
        "retry.first_delay = '1ms'\napproval = { timeout = '1ms', on_timeout = 'park' }",
    );
    let mut note = |line: &str| {
        let words = Vec::from_iter(line.split(' ').chain(["--json"]));
        let (printed, name) =
            (site.flyball(&words).lines(), if line.starts_with("res") { "run" } else { words[0] });
        assert!(!printed.is_empty(), "{line}");
        for mut value in printed.clone() {
            // The entries of these commands differ only in their data, and their events are the
            // same as those of `run`.
            value
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "events" && !(name == "audit" && key == "type"));
            fields(name, &value, &mut lines);
        }
        printed
    };
    note("run job.toml --id j");
    let request = note("approvals")[0]["id"].as_str().unwrap().to_owned();
    note(&format!("approve {request} --always"));
    for line in [
        "resume j",
        "approvals --decided",
        "grants",
        "jobs",
        "show j",
        "check job.toml",
        "tools job.toml",
        "audit",
        "audit verify",
        "privacy set work/a sensitive",
        "privacy log",
        "scan work/a",
        "diff j",
        "suggest j",
        "replay j --policy job.toml --set policy.tier=assistant",
        "undo j",
    ] {
        note(line);
    }
    keeps("fields.txt", lines);
}
