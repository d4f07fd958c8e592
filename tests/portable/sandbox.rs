//! The level `full`, where it holds and where it is refused.

use flyball::{Context, Job, Manifest, Script, SideEffect, Status, Supervisor, Tier, Tool};
use serde_json::{Value, json};

use crate::host::{ALL, Host, System, shell};
use crate::mock::Server;

crate::tests! {
    every_protection_holds: &[System::Linux, System::MacOs],
    a_sandbox_that_is_missing_or_fails_its_trial_is_refused_with_the_remedy: &[System::Unix, System::Windows],
    doctor_tells_which_protections_a_launcher_does_not_keep: &[System::Unix],
    init_writes_a_job_that_runs: &[System::Linux, System::MacOs, System::Windows],
    a_job_whose_tools_run_in_process_needs_no_sandbox: ALL,
}

fn every_protection_holds(host: &Host) {
    host.flyball(&["doctor"]).exits(0);
}

fn a_sandbox_that_is_missing_or_fails_its_trial_is_refused_with_the_remedy(host: &Host) {
    let model = Server::playing([shell("mkdir ran")]);
    host.site.job_file(&model.model(), "sandbox.allow_weaker = true\npolicy.grants = [{ tool = 'shell' }]\npolicy.tier = 'automation'");
    let error = host.flyball(&["run", "job.toml"]).exits(2).err;
    let cause =
        if host.system == System::Windows { "this system has none" } else { "failed its trial" };
    assert!(error.contains(cause) && error.contains("sandbox.level = \"process\""), "{error}");
    assert!(model.requests().is_empty());
}

/// Each allowed attempt must work, and all that the monitor and the proxy keep must hold.
fn doctor_tells_which_protections_a_launcher_does_not_keep(host: &Host) {
    let checks = host.flyball(&["doctor", "--json"]).exits(1).lines();
    let with = |fault: Value| {
        let found = checks.iter().filter(|it| it["check"].is_string() && it["fault"] == fault);
        Vec::from_iter(found.map(|it| it["check"].as_str().unwrap())).join(" ")
    };
    let unkept = "reading writing secrets links moving job_file state network variables";
    assert_eq!(with("the attempt went through".into()), unkept, "{checks:#?}");
    let kept = "seatbelt letter_case cloning proxy memory processes file_size detached_processes";
    assert_eq!(with(Value::Null), kept, "{checks:#?}");
}

fn init_writes_a_job_that_runs(host: &Host) {
    host.site.put("Cargo.toml", "[package]\nname = 'a'\n");
    let told = host.flyball(&["init", "work/job.toml", "--offline"]).exits(0).out;
    assert_eq!(
        told.contains("Windows has no full sandbox"),
        host.system == System::Windows,
        "{told}"
    );
    let model = Server::playing([shell("mkdir made")]);
    let mut job: toml::Table = host.site.read("job.toml").unwrap().parse().unwrap();
    job.retain(|key, _| !["until", "setup"].contains(&key));
    job.insert("model".into(), model.model().parse::<toml::Table>().unwrap().into());
    host.site.put("job.toml", job.to_string());
    host.flyball(&["run", "work/job.toml"]).exits(0);
    assert!(host.site.workspace().join("made").is_dir(), "{:?}", model.results());
}

/// This program has not called `worker_main`, so no worker could start.
fn a_job_whose_tools_run_in_process_needs_no_sandbox(host: &Host) {
    host.site.put("a.txt", "the text\n");
    let manifest = Manifest::new("double", SideEffect::Read, "Doubles a number.");
    let double =
        Tool::new(manifest, async |_: Context, input: Input| Ok(input.number * 2)).unwrap();
    let script = Script::new()
        .call("double", json!({ "number": 21 }))
        .call("read_file", json!({ "path": "a.txt" }));
    let model = crate::mock::Watched::new(script.say("Done."));
    let job = Job::new("Work.")
        .workspace(host.site.workspace())
        .tier(Tier::Assistant)
        .tool(double)
        .custom_model(model.clone());
    let run = async { Supervisor::open(host.site.root().join("state")).await?.run(job).await };
    assert_eq!(
        tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap().status,
        Status::Completed
    );
    let results = model.results();
    assert!(results[0].contains("42") && results[1].contains("the text"), "{results:?}");
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    number: u32,
}
