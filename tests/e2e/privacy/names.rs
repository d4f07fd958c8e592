//! What follows from names: those of files, of models, and those that a job's author chooses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{GITHUB, git, read, shell};
use crate::mock::Server;
use crate::site::Site;

#[test]
fn files_that_exist_to_hold_secrets_are_hidden_and_source_is_not() {
    let site = Site::new();
    let hidden = "prod.env terraform.tfstate terraform.tfstate.backup a.tfstate.1700000000.backup \
        secrets.yaml Secrets.prod.JSON app-secrets.toml client_secret_1.json secrets.auto.tfvars \
        terraform.tfvars prod.tfvars.json a.auto.pkrvars.hcl .dev.vars kubeconfig";
    let open = "variables.tf terraform.tfvars.example \
        secrets.py secrets.example.yaml example.env secretary.json env workflows/scan-secrets.yml";
    hidden.split(' ').for_each(|it| site.put(it, "walnut\n"));
    open.split(' ').for_each(|it| site.put(it, "plum\n"));
    let server = Server::playing([shell("grep -rh '' ."), read("secrets.yaml")]);
    site.play("j", &server, &[]).exits(0);
    assert!(!server.was_sent("walnut"), "{:?}", server.results());
    assert_eq!(server.results()[0].matches("plum").count(), open.split(' ').count());
}

#[test]
fn of_tracked_terraform_variables_only_the_secrets_are_hidden() {
    let site = Site::new();
    site.put("prod.tfvars", "size = \"t3.large\"\ndb_pass = \"walnut\"\n");
    git(&site, "git init -q; git add -A; git commit -qm a");
    let server = Server::playing([shell("cut -d= -f2 prod.tfvars"), read("prod.tfvars")]);
    site.play("j", &server, &[]).exits(0);
    assert!(server.results().iter().all(|it| it.contains("t3.large")), "{:?}", server.results());
    assert!(!server.was_sent("walnut"), "{:?}", server.results());
}

#[test]
fn a_path_that_nearly_matches_is_an_error_and_one_that_may_come_later_is_not() {
    let site = Site::new();
    site.put("hr/pay.txt", "walnut");
    site.job_file(&Server::playing([]).model(), "");
    let check =
        |key: &str, list: &str| site.with(&["check", "job.toml"], &[&format!("{key}={list}")]);
    for key in ["privacy.restricted", "privacy.sensitive", "sandbox.deny"] {
        for slip in ["['HR']", "['work/hr']", "['/hr']", "['hr ']", "['Work/hr/Pay.txt']"] {
            let ran = check(key, slip).exits(2);
            assert!(ran.err.contains("did you mean `hr"), "{key} {slip}: {}", ran.err);
        }
        check(key, "['later', 'hr', 'HR']").exits(0);
    }
    check("sandbox.deny", "['HR/*.txt']").exits(2);
}

#[test]
fn a_hosted_model_cannot_be_called_local() {
    let site = Site::new();
    for (model, is_refused) in [
        ("provider = 'anthropic'\nname = 'm'", true),
        ("name = 'm'\nbase_url = 'https://API.groq.com./openai/v1'", true),
        ("provider = 'ollama'\nname = 'm'\nbase_url = 'https://ollama.com'", true),
        ("provider = 'ollama'\nname = 'gpt-oss:120b-cloud'", true),
        ("provider = 'ollama'\nname = 'glm:cloud'", true),
        ("provider = 'ollama'\nname = 'word-cloud'", false),
        ("provider = 'anthropic'\nname = 'm'\nbase_url = 'http://127.0.0.1:1'", false),
    ] {
        site.job_file(&format!("{model}\napi_key = ''\nlocality = 'local'"), "");
        let ran = site.flyball(&["check", "job.toml"]).exits(if is_refused { 2 } else { 0 });
        assert_eq!(ran.err.contains("not local"), is_refused, "{model}: {}", ran.err);
    }
    site.flyball(&["init", "new.toml"]).exits(0);
    assert!(!site.read("../new.toml").unwrap().contains("locality"));
}

fn field_names(value: &Value, names: &mut BTreeSet<String>) {
    names.extend(value.as_object().into_iter().flat_map(|it| it.keys().cloned()));
    let fields = value.as_object().into_iter().flat_map(|it| it.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|it| field_names(it, names));
}

#[test]
fn a_secret_stays_out_of_the_record_under_the_name_of_any_field_of_ours() {
    let (site, mut names) = (Site::new(), BTreeSet::new());
    site.play("a", &Server::playing([shell("touch a")]), &[]).exits(0);
    site.flyball(&["export", "--json"])
        .exits(0)
        .lines()
        .iter()
        .for_each(|it| field_names(it, &mut names));
    assert!(["id", "key", "manifest"].iter().all(|it| names.contains(*it)));
    names.extend(["request", "memory", "digest", "kind", "image_base64"].map(String::from));
    names.retain(|it| {
        it.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_')
    });

    let each = |value: Value| names.iter().map(|it| (it.clone(), value.clone())).collect::<Value>();
    let server = Server::playing([]);
    let base_url = server.model().split('\'').nth(3).unwrap().to_owned();
    let job = json!({
        "task": "Work.",
        "workspace": "work",
        "input": each(json!({ "value": GITHUB })),
        "model": { "name": "mock", "base_url": base_url, "body": { "extra": each(GITHUB.into()) } },
        "output": { "schema": { "type": "object", "properties": each(json!({ "description": GITHUB })) } },
        "budget": { "max_turns": 1 },
    });
    site.put("../job.toml", toml::to_string(&job).unwrap());
    let ran = site.flyball(&["run", "job.toml", "--json", "--id", "b"]);
    assert!(!server.requests().is_empty(), "{}", ran.err);
    assert!(!(ran.out + &site.on_record("b")).contains(GITHUB));
}
