//! Plugins, from their manifests to their sandbox.

use serde_json::json;

use crate::artifacts::listen;
use crate::mcp::says;
use crate::mock::{Server, call};
use crate::site::Site;

/// A job whose model calls the plugin `tool`, which is `script`, once.
fn job(manifest: &str, script: &str, rest: &str) -> (Site, Server) {
    let (site, model) = (Site::new(), Server::playing([call("tool", json!({ "n": 1 }))]));
    let head = "name = 'tool'\ndescription = 'A tool.'\ncommand = ['sh', 'run.sh']";
    site.put("../tool/plugin.toml", format!("{head}\n{manifest}"));
    site.put("../tool/run.sh", script);
    site.put("a.txt", "apple");
    site.job_file(
        &model.model(),
        &format!("plugins = ['../tool']\npolicy.tier = 'automation'\n{rest}"),
    );
    (site, model)
}

fn result((site, model): &(Site, Server)) -> String {
    site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    site.flyball(&["run", "job.toml"]).exits(0);
    model.results().remove(0)
}

#[test]
fn the_example_plugin_counts_words() {
    let (site, job) =
        (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugin/job.toml"));
    site.flyball(&["trust", job, "--yes"]).exits(0);
    says(&site.flyball(&["run", job, "--json"]).exits(0).out, &[r#"\"words\": 18"#]);
}

#[test]
fn arguments_come_on_input_and_only_standard_output_is_the_result() {
    let text = result(&job("side_effect = 'none'", "echo chatter >&2; cat", ""));
    assert!(text.contains(r#"{"n":1}"#) && !text.contains("chatter"), "{text}");
}

#[test]
fn a_plugin_is_given_the_jobs_trace() {
    let (site, model) = job("side_effect = 'none'", "echo $TRACEPARENT", "");
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    site.command(&["run", "job.toml"]).env("TRACEPARENT", parent).output().unwrap();
    says(&model.results()[0], &[parent]);
}

#[test]
fn a_plugin_that_fails_hangs_floods_or_breaks_its_schema_is_reported() {
    for (manifest, script, words) in [
        ("side_effect = 'read'", "echo why >&2; exit 3", &["exit status 3", "why"][..]),
        ("side_effect = 'write'\ntimeout = '200ms'", "sleep 600", &["unknown", "timed out"]),
        ("side_effect = 'read'", "yes", &["more than 16 MiB"]),
        ("side_effect = 'read'\noutput_schema.type = 'array'", "echo 1", &["does not fit"]),
    ] {
        says(&result(&job(manifest, script, "")), words);
    }
}

#[test]
fn a_plugin_is_held_to_its_manifests_paths_and_side_effect() {
    let script = "cat a.txt; echo x > out/b; echo x > c; true";
    let narrow = job("side_effect = 'write'\nallowed_paths = ['out/**']", script, "");
    assert!(!result(&narrow).contains("apple"));
    assert_eq!((narrow.0.read("out/b"), narrow.0.read("c")), (Some("x\n".into()), None));
    let reading = job("side_effect = 'read'", script, "");
    says(&result(&reading), &["apple"]);
    assert_eq!(reading.0.read("c"), None);
}

#[test]
fn a_plugin_reaches_only_the_hosts_that_its_manifest_names() {
    let (_serving, url) = listen(axum::Router::new().fallback(async || "pear"));
    let domains = format!("allowed_domains = ['{}']", url.trim_start_matches("http://"));
    let script =
        format!("python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read())'");
    for (own, reaches) in [(domains.as_str(), true), ("", false)] {
        let text = result(&job(
            &format!("side_effect = 'read'\n{own}"),
            &script,
            &format!("sandbox.{domains}"),
        ));
        assert_eq!(text.contains("pear"), reaches, "{text}");
    }
}

#[test]
fn a_plugin_needs_consent_and_again_after_a_change_to_its_script_or_manifest() {
    let (site, model) = job("side_effect = 'read'", "true", "");
    says(&site.flyball(&["run", "job.toml"]).exits(2).err, &["no consent", "flyball trust"]);
    for file in ["run.sh", "plugin.toml"] {
        site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
        let path = format!("../tool/{file}");
        site.put(&path, site.read(&path).unwrap() + "\n# changed");
        says(&site.flyball(&["run", "job.toml"]).exits(2).err, &[&format!("{file} has changed")]);
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_fault_in_a_manifest_names_its_file_and_key() {
    let (site, _model) = job("side_effect = 'read'\ntimeot = '1s'", "true", "");
    says(&site.flyball(&["trust", "job.toml", "--yes"]).exits(2).err, &["plugin.toml", "timeot"]);
}
