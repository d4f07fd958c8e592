//! What a model is given of a server, and what the server is told of a call.

use std::io::{BufRead, BufReader};

use super::*;

fn offered(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["function"]["name"].as_str().unwrap())
        .collect()
}

#[test]
fn only_a_server_that_reaches_an_untrusted_host_taints_the_job_and_its_request_says_so() {
    let policy = "tier = 'automation'\ngrants = [{ tool = 'notes__*' }]";
    let hosts = "allowed_domains = ['notes.example']";
    for (trusted, keys, second) in [
        ("", "", "ok"),
        ("trusted_domains = ['notes.example']", hosts, "ok"),
        ("", hosts, "denied"),
    ] {
        let notes = Notes::new("", "", [ask("notes_add"), ask("notes.add")]);
        notes.write(&format!("{policy}\n{trusted}"), keys);
        let notes = notes.trusted();
        let ran = notes.run().exits(0);
        assert_eq!(statuses(&ran), ["ok", second]);
        assert_eq!(notes.model.results()[0].contains("untrusted"), second == "denied");
        for text in [&ran.err, &notes.model.results()[1]] {
            assert_eq!(
                text.contains("both untrusted text and private data"),
                second == "denied",
                "{text}"
            );
        }
    }
}

#[test]
fn a_servers_hosts_are_open_to_its_url_arguments_alone() {
    let visit = |tool, host| call(tool, json!({ "url": format!("https://{host}/") }));
    let calls = [
        visit("notes__notes_add", "notes.example"),
        visit("notes__notes_add", "other.example"),
        visit("fetch_url", "notes.example"),
    ];
    let notes = Notes::new("", "allowed_domains = ['notes.example']", calls).trusted();
    let statuses = statuses(&notes.run().exits(0));
    assert!(statuses[..2] == ["ok", "denied"] && statuses[2] != "ok", "{statuses:?}");
    says(&notes.model.results()[1], &["`mcp.notes.allowed_domains`"]);
}

#[test]
fn instructions_and_resources_are_pinned_and_what_is_added_later_is_only_not_offered() {
    let read = call("notes__read_resource", json!({ "uri": "notes://index" }));
    let notes = Notes::new("", "", [ask("list_resources"), read]).trusted();
    notes.site.put("habits", "guided grown");
    let ran = notes.run().exits(0);
    says(&ran.err, &["`later` is new", "instructions are new"]);
    let first = notes.model.requests()[0].to_string();
    assert!(
        !first.contains("notes__later")
            && !first.contains("UTC.")
            && !first.contains("notes__list_resources")
    );

    let notes = Notes::new(
        "guided",
        "",
        [ask("list_resources"), call("notes__read_resource", json!({ "uri": "notes://index" }))],
    );
    says(
        &notes.site.flyball(&["trust", "job.toml", "--yes"]).exits(0).err,
        &["instructions: Dates are in UTC."],
    );
    assert_eq!(statuses(&notes.run().exits(0)), ["ok", "ok"]);
    says(&notes.model.requests()[0].to_string(), &["Dates are in UTC."]);
    says(&notes.model.results().concat(), &["notes://index | Index", "three notes"]);
    notes.site.put("habits", "guided moved");
    says(&notes.run().exits(2).err, &["instructions have changed"]);
}

#[test]
fn of_many_tools_only_those_that_a_search_has_found_are_offered_also_after_a_resume() {
    let search = call("search_tools", json!({ "query": "close issues" }));
    let notes = Notes::new(
        "many",
        "",
        [search, call("ask_user", json!({ "question": "Now?" })), ask("closeIssue")],
    )
    .trusted();
    notes.site.flyball(&["run", "job.toml", "--id", "j", "--set", "ask_user=true"]).exits(4);
    notes.site.flyball(&["post", "j", "Yes."]).exits(0);
    notes.site.flyball(&["resume", "j"]).exits(0);
    let (requests, found) = (notes.model.requests(), offered_name("notes", "closeIssue"));
    let of_server = |at: usize| {
        Vec::from_iter(offered(&requests[at]).into_iter().filter(|it| it.starts_with("notes__")))
    };
    assert_eq!([0, 1, 2].map(of_server), [vec![], vec![&found[..]], vec![&found[..]]]);
    assert_eq!(notes.log().iter().filter(|it| *it == "call closeIssue").count(), 1);

    let few = Notes::new("", "", []).trusted();
    few.run().exits(0);
    assert!(!offered(&few.model.requests()[0]).contains(&"search_tools"));
}

#[test]
fn a_call_carries_its_key_and_the_scope_only_if_the_job_says_so() {
    for (keys, scope) in [("", Value::Null), ("send_scope = true", json!("team-4"))] {
        let meta = |n: u8| call("notes__look", json!({ "meta": n }));
        let notes = Notes::new("", keys, [meta(1), meta(2)]).trusted();
        notes.site.flyball(&["run", "job.toml", "--set", "scope=team-4"]).exits(0);
        let told = Vec::from_iter(
            notes.model.results().iter().map(|it| serde_json::from_str::<Value>(it).unwrap()),
        );
        assert_ne!(told[0]["flyball/idempotencyKey"], told[1]["flyball/idempotencyKey"]);
        assert_eq!(told[0]["flyball/scope"], scope);
    }
}

#[test]
fn progress_is_an_event_while_the_call_runs() {
    let notes = Notes::new("slow", "", [ask("look")]).trusted();
    let mut child = notes.site.command(&["run", "job.toml", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    says(
        &lines.find(|it| it.contains("call_progress")).unwrap(),
        &["1 of 2: sorting", "notes__look"],
    );
    notes.site.put("habits", "");
    says(&lines.last().unwrap(), &["completed"]);
    child.wait().unwrap();
}
