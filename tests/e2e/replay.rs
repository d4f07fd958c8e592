//! Replaying a job's record under another policy, and suggesting a policy from it.

use std::collections::BTreeSet;

use flyball::{
    Answer, ApprovalRequest, CallStatus, Confirmation, Decision, EventKind, Grant, Job, Manifest,
    SideEffect, Tier,
};
use serde_json::{Value, json};

use crate::gate::counter;
use crate::mock::{Server, call};
use crate::site::Site;
use crate::undo::{shell, write};

/// The call, both decisions and the new rule of each row.
fn differences(site: &Site, flags: &[&str]) -> Vec<String> {
    let rows = site.flyball(&[&["replay", "--json"], flags].concat()).exits(0).lines();
    let words = |row: &Value| {
        ["call", "was", "now", "now_rule"].map(|it| row[it].as_str().unwrap().to_owned())
    };
    rows.iter().map(|row| words(row).join(" ")).collect()
}

#[test]
fn replay_judges_paths_as_they_resolved_then_and_runs_nothing() {
    let site = Site::new();
    site.sh("mkdir docs src; ln -s src link; ln -s loop loop");
    let outside = call("read_file", json!({ "path": "../notes" }));
    let unfit = call("write_file", json!({}));
    let replies = [
        write("docs/a", ""),
        write("link/b", ""),
        outside,
        unfit,
        write("loop", ""),
        shell("true"),
    ];
    let server = Server::playing(replies);
    site.job_file(
        &server.model(),
        "policy.tier = 'automation'\napproval = { timeout = '0s', on_timeout = 'deny' }",
    );
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let asked = server.requests().len();
    site.put(
        "../other.toml",
        "policy.grants = [{ tool = 'write_file', path = 'src/**' }]\nsandbox.read = ['../notes']",
    );
    std::fs::remove_dir_all(site.workspace()).unwrap();

    assert_eq!(differences(&site, &["j", "--policy", "job.toml"]), [""; 0]);
    let wanted = [
        "1.0 allow ask tier:operator",
        "3.0 deny allow tier:operator",
        "6.0 ask deny tier:operator",
    ];
    assert_eq!(differences(&site, &["j", "--policy", "other.toml"]), wanted);
    assert_eq!(
        differences(&site, &["j", "--set", "sandbox.links=refuse"]),
        ["2.0 allow deny boundary:link"]
    );
    assert!(server.requests().len() == asked && !site.workspace().exists());
}

#[test]
fn replay_takes_all_the_jobs_of_one_name() {
    let (site, server) = (Site::new(), Server::playing([write("a", "")]));
    site.job_file(&server.model(), "policy.tier = 'automation'");
    for name in ["name=nightly", "name=other", "name=nightly"] {
        site.flyball(&["run", "job.toml", "--set", name]).exits(0);
    }
    let rows =
        differences(&site, &["--name", "nightly", "--set", "policy.deny_tools=['write_file']"]);
    assert_eq!(rows, ["1.0 allow deny deny_tools"; 2]);
    site.flyball(&["replay", "--name", "weekly"]).exits(2);
    site.flyball(&["replay", "unknown"]).exits(2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remembered_answer_and_a_programs_own_tool_are_replayed_too() {
    let site = Site::new();
    let (mail, runs) = counter(Manifest::new("mail", SideEffect::Write, "Sends mail."));
    let job = site.job().id("j").tier(Tier::Operator).tool(mail);
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job.approver(async |_| Answer::grant().always())).await.unwrap();
    for _ in 0..2 {
        gate.call("mail", json!({})).await.unwrap();
    }
    gate.close().await;
    assert_eq!(differences(&site, &["j"]), [""; 0]);
    let wanted = ["1.0 ask deny tier:assistant", "2.0 allow deny tier:assistant"];
    assert_eq!(differences(&site, &["j", "--set", "policy.tier=assistant"]), wanted);
    assert_eq!(runs(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_was_watched_once_runs_alone_under_the_suggestion() {
    let (site, web) = (Site::new(), Server::playing([]));
    site.put("../notes/today", "notes");
    let host = web.url.split('/').nth(2).unwrap();
    let steps = [
        ("fetch_url", json!({ "url": web.url })),
        ("read_file", json!({ "path": "../notes/today" })),
        ("write_file", json!({ "path": "out/[1].md", "content": "" })),
        ("write_file", json!({ "path": "refused", "content": "" })),
    ];
    let mut job = site.job().id("j").tier(Tier::Operator);
    job.settings.sandbox.read = vec!["../notes".into(), "../unused".into()];
    job.settings.sandbox.allowed_domains = vec![host.into(), "unused.invalid".into()];
    let choosy = async |it: ApprovalRequest| match it.arguments["path"] == "refused" {
        true => Answer::deny("no"),
        false => Answer::grant(),
    };
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job.approver(choosy)).await.unwrap();
    for (tool, arguments) in &steps {
        gate.call(*tool, arguments.clone()).await.unwrap();
    }
    gate.close().await;

    let suggested = site.flyball(&["suggest", "j"]).exits(0).out;
    let notes = site.root().canonicalize().unwrap().join("notes/today");
    let wanted = format!(
        "[policy]\ntier = \"operator\"\nallow_tools = [\"fetch_url\", \"read_file\", \"write_file\"]\n\
         grants = [\n  {{ tool = \"write_file\", path = 'out/\\[1\\].md' }},\n]\n\n\
         [sandbox]\nallowed_domains = [\"{host}\"]\nread = [{notes:?}]\n"
    );
    assert_eq!(suggested, wanted);
    std::fs::remove_dir_all(site.workspace().join("out")).unwrap();
    let server = Server::playing(steps.map(|(tool, arguments)| call(tool, arguments)));
    site.job_file(
        &server.model(),
        &format!("approval = {{ timeout = '0s', on_timeout = 'deny' }}\n{suggested}"),
    );
    let events = site.flyball(&["run", "job.toml", "--json"]).exits(0).lines();
    let asked: Vec<_> =
        events.iter().filter(|it| it["decision"] == "ask").map(|it| &it["call"]).collect();
    assert_eq!((asked, &*server.results()[1]), (vec![&json!("4.0")], "notes"));
    assert!(site.read("out/[1].md").is_some());
}

fn random_call(random: &mut fastrand::Rng) -> (&'static str, Value) {
    let paths = ["a", "b", "d/a", "d/*", "link/b", "../out/a", "../else", ".env", "secret/a"];
    let path = random.choice(paths).unwrap();
    let commands = ["true", "true a", "true a b", "echo a", "echo *", "echo a > a", "echo $HOME"];
    let line: Vec<_> = (0..random.usize(1..3)).map(|_| random.choice(commands).unwrap()).collect();
    match random.u8(..9) {
        0 | 1 => ("read_file", json!({ "path": path })),
        2 | 3 => ("write_file", json!({ "path": path, "content": "" })),
        4 => ("delete_file", json!({ "path": path })),
        5 => ("mail", json!({ "to": random.u8(..3) })),
        _ => ("shell", json!({ "command": line.join(" && ") })),
    }
}

fn random_job(site: &Site, random: &mut fastrand::Rng) -> Job {
    let mut manifest = Manifest::new("mail", SideEffect::Write, "Sends mail.");
    manifest.confirmation = Confirmation::Always;
    let tier = random.choice([Tier::Operator, Tier::Automation, Tier::Automation]).unwrap();
    let mut job = site.job().tier(tier).tool(counter(manifest).0);
    let settings = &mut job.settings;
    settings.policy.grants.extend(random.bool().then(|| Grant::tool("shell").command("echo")));
    settings.sandbox.write.extend(random.bool().then(|| "../out".into()));
    settings.sandbox.read.extend(random.bool().then(|| ".env".into()));
    settings.sandbox.deny.extend(random.bool().then(|| "secret".into()));
    let answers = std::sync::Mutex::new(random.fork());
    job.approver(move |_| {
        let grants = answers.lock().unwrap().u8(..5) > 0;
        std::future::ready(if grants { Answer::grant() } else { Answer::deny("no") })
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_suggestion_covers_what_ran_but_for_what_it_lists_and_nothing_that_was_denied() {
    let (mut covered, mut listed, mut denied) = (0, 0, 0);
    for seed in 0..24 {
        let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(seed));
        site.sh("mkdir d ../out; ln -s d link");
        let supervisor = site.supervisor().await;
        let ids = &["one", "two"][..random.usize(1..3)];
        for id in ids {
            let job = random_job(&site, &mut random).id(*id);
            let gate = supervisor.gate(job.clone()).await.unwrap();
            for _ in 0..10 {
                let (tool, arguments) = random_call(&mut random);
                gate.call(tool, arguments).await.unwrap();
            }
            gate.close().await;
            assert_eq!(supervisor.replay(id, &job).await.unwrap(), [], "seed {seed}");
        }
        let suggestion = supervisor.suggest(ids).await.unwrap();
        let text = suggestion.to_toml().unwrap();
        for id in ids {
            let differences = supervisor.replay(id, &Job::from_toml(&text).unwrap()).await.unwrap();
            let uncovered = suggestion.uncovered.iter().filter(|it| it.job == *id);
            let uncovered: BTreeSet<_> = uncovered.map(|it| &it.call).collect();
            let mut first = None;
            for event in supervisor.history(id).await.unwrap() {
                match event.kind {
                    EventKind::CallDecided { decision, .. } => _ = first.get_or_insert(decision),
                    EventKind::CallFinished { call, status, .. } => {
                        let was = first.take().unwrap();
                        let now =
                            differences.iter().find(|it| it.call == call).map_or(was, |it| it.now);
                        let count = match (status, uncovered.contains(&call)) {
                            (CallStatus::Denied, _) => &mut denied,
                            (_, true) => &mut listed,
                            (_, false) => &mut covered,
                        };
                        *count += 1;
                        let runs = status != CallStatus::Denied && !uncovered.contains(&call);
                        assert_eq!(
                            now == Decision::Allow,
                            runs,
                            "seed {seed}, {id} {call}\n{text}"
                        );
                    }
                    _ => {}
                }
            }
        }
        supervisor.shutdown().await.unwrap();
    }
    assert!(covered > 2 * listed && listed > 10 && denied > 10, "{covered}, {listed}, {denied}");
}

#[test]
fn neither_a_replay_nor_a_suggestion_shows_a_secret() {
    let (site, key) = (Site::new(), format!("ghp_{}", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"));
    let server = Server::playing([shell(&format!("true {key}"))]);
    site.job_file(
        &server.model(),
        "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }",
    );
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    for command in [&["suggest", "j"][..], &["replay", "j", "--set", "policy.grants=[]"]] {
        let out = site.flyball(command).exits(0).out;
        assert!(out.contains("REDACTED") && !out.contains(&key), "{out}");
    }
}
