//! A store that a release has written opens whole, and its jobs go on.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use flyball::{Answer, Context, Job, Manifest, Script, SideEffect, Status, Supervisor, Tier, Tool};
use flyball_actors::store::FORMAT;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{fixture, is_recording};
use crate::mock::Watched;
use crate::site::{FLYBALL, Site};

const CARD: &str = "4111 1111 1111 1111";

/// When this is a job's data, `pay` signals that it has begun, and then hangs.
struct Hang(Arc<Notify>);

fn paying() -> Watched {
    Watched::new(Script::new().call("pay", json!({ "amount": 7 })).say("Paid."))
}

fn with_code(job: Job, model: &Watched) -> Job {
    let manifest = Manifest::new("pay", SideEffect::Write, "Pays.");
    let pay = Tool::new(manifest, async |context: Context, _: Value| {
        if let Some(Hang(begun)) = context.data() {
            begun.notify_one();
            std::future::pending::<()>().await;
        }
        Ok("It went through.")
    });
    job.tool(pay.unwrap()).custom_model(model.clone())
}

/// Writes a finished, a parked and an interrupted job. Only the first has files.
async fn write(state: &Path, workspace: &Path) {
    let supervisor =
        Supervisor::builder().folder(state).worker_program(FLYBALL).start().await.unwrap();
    std::fs::write(workspace.join("a"), format!("card {CARD}\n")).unwrap();
    let script = Script::new().call("read_file", json!({ "path": "a" }));
    let script =
        script.call("write_file", json!({ "path": "b", "content": "new\n" })).say("Written.");
    let job = Job::new("Work.").id("finished").workspace(workspace).tier(Tier::Automation);
    supervisor.run(job.custom_model(script)).await.unwrap();

    let job = Job::from_toml(
        "task = 'Pay.'\nworkspace = '/usr'\nbuiltin_tools = false\nscope = 'user-7'",
    )
    .unwrap();
    let job = with_code(job.set(&["scope_budget.max_tokens=100000"]).unwrap(), &paying());
    let parks = ["approval.timeout=1ms", "approval.on_timeout=park"];
    supervisor.run(job.clone().id("parked").set(&parks).unwrap()).await.unwrap();
    let begun = Arc::new(Notify::new());
    let job = job.id("interrupted").tier(Tier::Automation).data(Hang(Arc::clone(&begun)));
    let _running = supervisor.start(job).await.unwrap();
    begun.notified().await;
    supervisor.shutdown().await.unwrap();
}

fn site_with(store: &Path) -> Site {
    let site = Site::new();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(store)
            .arg(site.root().join("state"))
            .status()
            .unwrap()
            .success()
    );
    site
}

async fn check(site: Site) {
    let unwritten = site.read_only("audit --json --since 2000-01-01").exits(0).lines().len();
    let found = |since| site.flyball(&["audit", "--json", "--since", since]).exits(0).lines().len();
    assert_eq!((found("2000-01-01"), found("9000-01-01")), (found("1960-01-01"), 0));
    assert!(unwritten > 30 && found("2000-01-01") == unwritten);
    let jobs = site.flyball(&["jobs", "--json"]).exits(0).lines();
    assert_eq!(
        Value::from_iter(jobs.iter().map(|it| it["status"].clone())),
        json!(["completed", "parked", "interrupted"])
    );
    site.flyball(&["audit", "verify"]).exits(0);
    assert!(site.flyball(&["diff", "finished"]).exits(0).out.contains("+new"));
    assert!(site.flyball(&["export", "--raw"]).exits(0).out.contains(CARD));
    assert_eq!(site.flyball(&["resume", "finished"]).exits(0).out, "Written.\n");

    let supervisor = site.supervisor().await;
    supervisor.answer(&supervisor.approvals().await.unwrap()[0].id, Answer::grant()).await.unwrap();
    for (id, result) in [("parked", "went through"), ("interrupted", "unknown")] {
        let model = paying();
        let running = supervisor.resume(with_code(supervisor.load(id).await.unwrap(), &model));
        assert_eq!(running.await.unwrap().wait().await.status, Status::Completed);
        assert!(model.results()[0].contains(result), "{:?}", model.results());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_of_each_format_opens_whole_and_so_does_a_new_one() {
    let (site, newest) = (Site::new(), fixture(&format!("store-{FORMAT}")));
    write(&site.root().join("state"), &site.workspace()).await;
    check(site_with(&site.root().join("state"))).await;
    if is_recording() && !newest.exists() {
        write(&newest, &Site::new().workspace()).await;
        std::fs::remove_file(newest.join("socket")).unwrap();
    }
    for format in 1..=FORMAT {
        check(site_with(&fixture(&format!("store-{format}")))).await;
    }
}

/// Each kill comes as soon as one more of the migration's writes shows in the folder.
#[tokio::test(flavor = "multi_thread")]
async fn a_migration_that_is_killed_is_made_again() {
    let files = |site: &Site| {
        let walk =
            ignore::WalkBuilder::new(site.root().join("state")).standard_filters(false).build();
        Vec::from_iter(
            walk.flatten().map(|it| (it.metadata().map(|it| it.len()).ok(), it.into_path())),
        )
    };
    let mut cut_short = 0;
    for changes in 1..12 {
        let site = site_with(&fixture("store-1"));
        let (mut last, mut left) = (files(&site), changes);
        let mut child = site.command(&["jobs"]).spawn().unwrap();
        while left > 0 && child.try_wait().unwrap().is_none() {
            left -= usize::from(std::mem::replace(&mut last, files(&site)) != last);
        }
        child.kill().unwrap();
        child.wait().unwrap();
        cut_short += usize::from(site.read("../state/format").unwrap() == "1\n");
        check(site).await;
    }
    assert!(cut_short > 0);
}
