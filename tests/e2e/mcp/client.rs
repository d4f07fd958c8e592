//! A job with a server on stdio.

use super::*;
use crate::telemetry::collector::Collector;

fn offered(notes: &Notes) -> Vec<String> {
    let tools = notes.model.requests()[0]["tools"].as_array().unwrap().clone();
    let names = tools.iter().map(|it| it["function"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("notes__")).collect()
}

#[test]
fn every_page_of_tools_is_offered_and_each_name_leads_back_to_its_tool() {
    let long = "x".repeat(60);
    for habit in ["", "current", "brittle"] {
        let notes =
            Notes::new(habit, "", [ask("notes.add"), ask("notes_add"), ask(&long)]).trusted();
        notes.run().exits(0);
        assert_eq!(offered(&notes).len(), 10, "{habit}");
        let expected =
            ["start", "call notes.add", "call notes_add", &format!("call {long}"), "end"];
        assert_eq!(notes.log(), expected, "{habit}");
        says(&notes.model.results()[0], &["ran notes.add"]);
    }
}

#[test]
fn noise_on_either_stream_is_skipped_with_one_warning() {
    let notes = Notes::new("noisy", "", [ask("look"), ask("look")]).trusted();
    let ran = notes.run().exits(0);
    assert_eq!(statuses(&ran), ["ok", "ok"]);
    assert_eq!(ran.err.matches("cache warm").count(), 1, "{}", ran.err);
}

#[test]
fn an_error_result_is_a_failure_and_keeps_its_text_and_structured_content() {
    let notes = Notes::new("", "", [ask("fail")]).trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["failed"]);
    says(&notes.model.results()[0], &["failed", "disk full", r#"{"saved":0}"#]);
}

#[test]
fn a_call_that_kills_the_server_is_unknown_and_the_server_restarts_within_its_limit() {
    let limit = "restart_limit = { max = 1, window = '1h' }";
    let replies = [ask("crash"), ask("look"), ask("crash"), ask("notes_add")];
    let notes = Notes::new("", limit, replies).trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["unknown", "ok", "unknown", "failed"]);
    assert_eq!(notes.log(), ["start", "call crash", "start", "call look", "call crash"]);
    says(&notes.model.results()[0], &["unknown", "out of cheese"]);
    says(&notes.model.results()[3], &["did not run", "restart_limit"]);
}

#[test]
fn a_malformed_answer_or_none_is_unknown_and_a_hung_server_is_replaced() {
    let keys = "start_timeout = '8s'\ntool.hang.timeout = '300ms'";
    let notes = Notes::new("", keys, [ask("garble"), ask("hang"), ask("look")]).trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["unknown", "unknown", "ok"]);
    assert_eq!(notes.log(), ["start", "call garble", "call hang", "start", "call look", "end"]);
    says(&notes.model.results()[0], &["malformed"]);
}

#[test]
fn a_job_goes_on_without_a_server_that_does_not_start() {
    for (habit, cause) in [("stillborn", "no database"), ("mute", "start_timeout")] {
        let notes = Notes::new("", "", [ask("look")]).trusted();
        notes.site.put("habits", habit);
        if habit == "mute" {
            notes.write(GRANTED, "start_timeout = '300ms'");
        }
        let ran = notes.run().exits(0);
        says(&ran.err, &["`notes` did not start", cause]);
        assert_eq!(statuses(&ran), ["failed"]);
    }
}

#[test]
fn a_list_with_bad_entries_and_no_end_gives_the_tools_that_are_sound() {
    let notes = Notes::new("malformed endless", "", [ask("look")]).trusted();
    let ran = notes.run().exits(0);
    says(&ran.err, &["pages do not end", "malformed", "`odd` that is left out"]);
    assert_eq!((offered(&notes).len(), statuses(&ran)), (10, vec!["ok".into()]));
}

#[test]
fn annotations_and_then_the_job_file_decide_what_is_offered_and_what_asks() {
    let notes = Notes::new("", "", [ask("look"), ask("notes_add"), ask("fail")]).trusted();
    let keys = "tools = ['look', 'notes_add', 'fail']\ntool.fail.side_effect = 'write'";
    notes.write("tier = 'automation'", keys);
    assert_eq!(statuses(&notes.run().exits(0)), ["ok", "denied", "failed"]);
    assert_eq!(offered(&notes), ["notes__fail", "notes__look", "notes__notes_add"]);
    assert_eq!(notes.log(), ["start", "call look", "call fail", "end"]);
    assert!(!notes.model.results()[0].contains("untrusted"));
}

#[test]
fn a_servers_own_variables_and_folders_are_closed_to_commands() {
    let look = call(&offered_name("notes", "get-env"), json!({ "file": "../own/data" }));
    let shell = call("shell", json!({ "command": "echo \"[$NOTES_PLACE]\"; cat ../own/data" }));
    let notes = Notes::new("", "env = ['NOTES_PLACE']\nread = ['../own']", [look, shell]);
    notes.site.put("../own/data", "apricot");
    let notes = notes.trusted();
    let mut run = notes.site.command(&["run", "job.toml"]);
    Ran::from(run.env("NOTES_PLACE", "attic").output().unwrap()).exits(0);
    let results = notes.model.results();
    says(&results[0], &["attic apricot"]);
    assert!(results[1].contains("[]") && !results[1].contains("apricot"), "{}", results[1]);
}

#[test]
fn a_server_cannot_read_what_the_job_cannot() {
    let look = call(&offered_name("notes", "get-env"), json!({ "file": "../own/data" }));
    let notes = Notes::new("", "", [look]).trusted();
    notes.site.put("../own/data", "apricot");
    notes.run().exits(0);
    says(&notes.model.results()[0], &["FileNotFoundError"]);
}

#[test]
fn a_rule_or_table_that_would_miss_its_tool_is_refused() {
    let notes = Notes::new("", "", []).trusted();
    for (policy, keys, words) in [
        ("deny_tools = ['notes__get-env']", "", &offered_name("notes", "get-env")[..]),
        ("deny_tools = ['note__*']", "", "notes__*"),
        ("", "tools = ['lok']", "`look`"),
        ("", "url = 'http://127.0.0.1:1'", "either a `command` or a `url`"),
    ] {
        notes.write(policy, keys);
        says(&notes.run().exits(2).err, &[words]);
    }
    assert!(notes.log().is_empty());
}

#[test]
fn a_server_of_either_revision_is_told_the_span_of_each_call() {
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    for habit in ["", "current"] {
        let (notes, collector) = (Notes::new(habit, "", [ask("look")]).trusted(), Collector::new());
        let parent = format!("00-{trace}-00f067aa0ba902b7-01");
        collector.run(&notes.site, &[("TRACEPARENT", &parent), ("TRACESTATE", "a=1")]).exits(0);
        let span = hex::encode(collector.span("execute_tool notes__look").span_id);
        assert_eq!(notes.log()[1], format!("under 00-{trace}-{span}-01 a=1"));
    }
}
