//! Job files as people write them.

use serde_json::json;

use crate::mock::{Server, call};
use crate::site::Site;

#[test]
fn a_faulty_file_gets_its_line_key_and_a_suggestion_and_nothing_runs() {
    let (site, model) = (Site::new(), Server::playing([]));
    for (rest, told) in [
        ("[budget]\nmax_trns = 3", "job.toml: line 4: budget.max_trns: unknown key"),
        ("[budget]\nmax_trns = 3", "did you mean `max_turns`?"),
        ("[policy]\ntier = 'operater'", "did you mean `operator`?"),
        (
            "[policy]\ndeny_tools = ['shel']",
            "line 4: policy.deny_tools[0]: the job has no tool named `shel`",
        ),
        ("[budget]\nmax_duration = 5", "budget.max_duration"),
        ("[sandbox]\nenv = ['A=1']", "line 4: sandbox.env"),
        ("[sandbox]\nmemory = 'lots'", "line 4: sandbox.memory"),
        ("[sandbox]\nmemory = 512", "line 4: sandbox.memory: is too little"),
        ("[budget", "line 3"),
    ] {
        site.job_file(&model.model(), rest);
        for command in ["run", "check"] {
            let ran = site.flyball(&[command, "job.toml"]).exits(2);
            assert!(ran.out.is_empty() && ran.err.contains(told), "{told}: {ran:?}");
        }
    }
    assert!(model.requests().is_empty());
    assert_eq!(site.flyball(&["jobs", "--json"]).exits(0).out, "");
}

#[test]
fn what_a_job_cannot_do_without_is_named() {
    let site = Site::new();
    for (text, told) in [
        ("[model]\nname = 'm'", "task: the job has none"),
        ("task = 't'", "model: the job has none"),
        ("task = 't'\n[model]\nname = 'm'", "OPENAI_API_KEY is not set"),
        ("task = 't'\nworkspace = 'gone'\n[model]\nname = 'm'", "gone is not a folder"),
    ] {
        site.put("job.toml", text);
        let ran = site.flyball(&["run", "work/job.toml"]).exits(2);
        assert!(ran.err.contains(told), "{told}: {ran:?}");
    }
    assert!(site.flyball(&["run", "none.toml"]).exits(2).err.contains("none.toml: cannot be read"));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let site = Site::new();
    let text = "task = '''\nOne.\nTwo.'''\n[model]\nprovider = 'Ollama'\nname = 'm'\n";
    let settings = |bytes: &[u8]| {
        site.put("job.toml", bytes);
        site.flyball(&["check", "work/job.toml", "--json"]).exits(0).last()
    };
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(settings(windows.as_bytes()), settings(text.as_bytes()));
}

#[test]
fn init_writes_a_file_that_checks_and_never_overwrites() {
    let site = Site::new();
    site.flyball(&["init", "work/job.toml"]).exits(0);
    site.flyball(&["check", "work/job.toml"]).exits(0);
    site.put("job.toml", "mine");
    site.flyball(&["init", "work/job.toml"]).exits(2);
    assert_eq!(site.read("job.toml").unwrap(), "mine");
}

#[test]
fn a_job_can_neither_change_its_file_nor_read_its_key() {
    let model = Server::playing([
        call("write_file", json!({ "path": "job.toml", "content": "" })),
        call("read_file", json!({ "path": "pass.txt" })),
        call("shell", json!({ "command": "rev pass.txt; echo > job.toml" })),
    ]);
    let site = Site::new();
    let policy = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]";
    let text =
        format!("task = 't'\n[model]\n{}\napi_key = 'file:pass.txt'\n{policy}", model.model());
    site.put("job.toml", &text);
    site.put("pass.txt", "walnut\n");
    site.flyball(&["run", "work/job.toml"]).exits(0);
    let results = model.results();
    assert!(results[1].contains("sandbox.deny") && !results[2].contains("tunlaw"), "{results:?}");
    assert_eq!(site.read("job.toml").unwrap(), text);
}

#[test]
fn a_setting_whose_key_has_no_end_is_refused() {
    let site = Site::new();
    site.job_file("provider = 'ollama'\nname = 'm'", "");
    let setting = format!("model.body{}=1", ".a".repeat(50_000));
    let ran = site.flyball(&["run", "job.toml", "--set", &setting]).exits(2);
    assert!(ran.err.contains("at most 16 parts"), "{ran:?}");
}

#[test]
fn a_check_makes_no_folder_and_names_one_that_cannot_be_made() {
    let site = Site::new();
    site.put("../file", "");
    let check = |folder: &str| {
        let rest = format!("sandbox.write = ['../{folder}']");
        site.job_file("name = 'm'\nbase_url = 'http://127.0.0.1:1/v1'", &rest);
        site.flyball(&["check", "job.toml"])
    };
    check("out/deep").exits(0);
    assert!(!site.root().join("out").exists());
    assert!(check("file/deep").exits(2).err.contains("file/deep"));
}

#[test]
fn a_setting_that_would_do_nothing_is_named() {
    let site = Site::new();
    let check = |rest: &str, last: &str| {
        site.job_file(&format!("name = 'm'\nbase_url = 'http://127.0.0.1:1/v1'\n{last}"), rest);
        site.flyball(&["check", "job.toml", "--set", "task=Read {{diff}}."])
    };
    let warned = check("policy.grants = [{ tool = 'shell' }]", "").exits(0);
    let said = warned.out + &warned.err;
    assert!(said.contains("no grant lifts") && said.contains("[input.diff]"), "{said}");
    let typo = "policy.grants = [{ tool = 'write_file', when.contnet.matches = 'a' }]";
    assert!(check(typo, "").exits(2).err.contains("did you mean `content`"));
    assert!(check("", "until = 'true'").exits(2).err.contains("above the first table"));
}
