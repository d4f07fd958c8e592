//! Which prompts, arguments and results are exported.

use serde_json::{Value, json};

use super::collector::{Collector, assert_has, object};
use crate::mock::{Server, call, say};
use crate::site::{Ran, Site};

const CAPTURE: (&str, &str) = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
const SECRET: &str = concat!("sk-", "Zx4Tq8Lm1Vb6Rn3Kd9Wc2Hp7");
const PLACEHOLDER: &str = "[REDACTED:openai_key]";

/// A job with a marker word (the name of a nut) and the secret in each of its system prompt, a
/// file, an argument and its answer.
fn job_with_marker_words(rest: &str) -> (Site, Server) {
    let site = Site::new();
    site.put("pecan.txt", format!("walnut {SECRET}"));
    let model = Server::playing([
        call("read_file", json!({ "path": "pecan.txt" })),
        call("search", json!({ "pattern": format!("almond {SECRET}") })),
        say(&format!("cashew {SECRET}")),
    ]);
    site.job_file(
        &model.model(),
        &format!("system = 'hazelnut {SECRET}'\nbuiltin_prompt = false\n{rest}"),
    );
    (site, model)
}

fn exported_markers(collector: &Collector) -> Vec<&'static str> {
    assert!(collector.holds("execute_tool read_file") && !collector.holds(SECRET));
    let all = ["hazelnut", "pecan", "walnut", "almond", "cashew"];
    all.into_iter().filter(|nut| collector.holds(nut)).collect()
}

#[test]
fn by_default_no_content_is_exported_and_redactions_are_counted() {
    let ((site, _model), collector) = (job_with_marker_words(""), Collector::new());
    collector.run(&site, &[("RUST_LOG", "trace")]).exits(0);
    assert_eq!(exported_markers(&collector), [""; 0]);
    let kind = json!({ "flyball.kind": "openai_key" });
    assert_eq!(collector.total("flyball.redactions", kind).0, 1.0);
}

#[test]
fn on_request_content_is_exported_redacted_and_in_the_conventions_shape() {
    let ((site, _model), collector) = (job_with_marker_words(""), Collector::new());
    collector.run(&site, &[CAPTURE]).exits(0);
    assert_eq!(exported_markers(&collector).len(), 5);
    let arguments = json!({ "pattern": format!("almond {PLACEHOLDER}") }).to_string();
    let search = collector.span("execute_tool search");
    assert_has(&search.attributes, json!({ "gen_ai.tool.call.arguments": arguments }));

    let last = collector.spans().into_iter().rfind(|span| span.name == "chat mock").unwrap();
    let last = object(&last.attributes);
    let parsed = |key: &str| serde_json::from_str::<Value>(last[key].as_str().unwrap()).unwrap();
    let text = |nut| json!([{ "type": "text", "content": format!("{nut} {PLACEHOLDER}") }]);
    assert_eq!(parsed("gen_ai.system_instructions"), text("hazelnut"));
    let answer = json!([{ "role": "assistant", "parts": text("cashew"), "finish_reason": "stop" }]);
    assert_eq!(parsed("gen_ai.output.messages"), answer);
    let input = parsed("gen_ai.input.messages");
    assert_eq!(input[1]["parts"][0]["arguments"], json!({ "path": "pecan.txt" }));
    assert_eq!(input[2]["parts"][0]["type"], "tool_call_response");
}

#[test]
fn a_job_that_redacts_nothing_shows_no_content() {
    let ((site, _model), collector) =
        (job_with_marker_words("[privacy]\nmode = 'warn'"), Collector::new());
    collector.run(&site, &[CAPTURE]).exits(0);
    assert_eq!(exported_markers(&collector), [""; 0]);
}

#[test]
fn a_job_shows_no_content_once_it_holds_what_only_a_local_model_may_see() {
    let local = ["--set", "model.locality=local", "--set", "privacy.restricted=['hr']"];
    let site = Site::new();
    site.put("hr/pay.txt", "walnut");
    let read = call("read_file", json!({ "path": "hr/pay.txt" }));
    let model = Server::playing([read, call("search", json!({ "pattern": "almond" }))]);
    site.job_file(&model.model(), "system = 'hazelnut'");
    let run = |collector: &Collector, arguments: &[&str]| {
        let mut command = collector.command(&site, arguments);
        Ran::from(command.args(local).envs([CAPTURE]).output().unwrap()).exits(0);
    };

    let from_the_start = Collector::new();
    run(&from_the_start, &["run", "job.toml"]);
    assert_eq!(exported_markers(&from_the_start), ["hazelnut"]);

    let stop = "budget.max_total_tool_calls=1";
    site.flyball(&["run", "job.toml", "--id", "j", "--set", stop]).exits(3);
    let classed_later = Collector::new();
    run(&classed_later, &["resume", "j", "--set", "budget.max_total_tool_calls=9"]);
    assert!(classed_later.holds("chat mock") && !classed_later.holds("walnut"));
}

#[test]
fn a_blocked_request_is_shown_without_a_chat() {
    let ((site, _model), collector) =
        (job_with_marker_words("[privacy]\nmode = 'block'"), Collector::new());
    collector.run(&site, &[]).exits(3);
    let tree = ["invoke_agent job", "  flyball.job.started", "  flyball.request.blocked"];
    assert_eq!(collector.tree(), tree);
    assert_has(&collector.span(tree[0]).attributes, json!({ "error.type": "blocked" }));
}

#[test]
fn the_jobs_span_has_its_task_answer_and_scope_only_with_content_on() {
    let run = |variables: &[(&str, &str)]| {
        let ((site, _model), collector) =
            (job_with_marker_words("scope = 'team-4'"), Collector::new());
        collector.run(&site, variables).exits(0);
        let span = object(&collector.span("invoke_agent job").attributes);
        json!(["input.value", "output.value", "user.id"].map(|key| &span[key]))
    };
    assert_eq!(run(&[CAPTURE]), json!(["Work.", format!("cashew {PLACEHOLDER}"), "team-4"]));
    assert_eq!(run(&[]), json!([null, null, null]));
}
