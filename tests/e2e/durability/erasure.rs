//! `erase` and `prune` leave no bytes, and give the room back.

use std::time::Duration;

use flyball::{AuditLevel, Script, Status, Supervisor};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::damage::files_in;
use super::processes::end_of;
use super::suspended::suspend;
use crate::site::Site;

const MARK: &str = "zebra-quartz-private-note";

/// Whether any file holds [`MARK`], as it is or in a deflated block, which starts with the byte 1.
fn holds_mark(site: &Site) -> [bool; 2] {
    let files = files_in(&site.root().join("state"));
    let has = |bytes: &[u8]| memchr::memmem::find(bytes, MARK.as_bytes()).is_some();
    let has_deflated = |bytes: &Vec<u8>| {
        let has_own_codes = |at: &usize| bytes.get(at + 1).is_some_and(|it| it & 0b110 == 0b100);
        memchr::memchr_iter(1, bytes).filter(has_own_codes).any(|at| {
            let inflated =
                miniz_oxide::inflate::decompress_to_vec_with_limit(&bytes[at + 1..], 1 << 16);
            has(&inflated.unwrap_or_else(|error| error.output))
        })
    };
    [files.values().any(|it| has(it)), files.values().any(has_deflated)]
}

fn size(site: &Site) -> usize {
    files_in(&site.root().join("state")).values().map(Vec::len).sum()
}

/// Runs a job, and adds `kilobytes` of notes to it.
async fn fill(supervisor: &Supervisor, site: &Site, id: &str, kilobytes: usize) {
    supervisor.run(site.job().id(id).custom_model(Script::new().say("Done."))).await.unwrap();
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..kilobytes / 100 {
        let text = String::from_iter((0..100_000).map(|_| dice.alphanumeric()));
        supervisor.note(Some(id), AuditLevel::Info, "filler", json!(text)).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erased_scope_leaves_no_bytes_and_other_jobs_go_on_meanwhile() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    site.put("n", format!("{MARK} before"));
    let write = json!({ "path": "n", "content": format!("{MARK} for {MARK}@post-office.org") });
    let script = Script::new().call("read_file", json!({ "path": "n" })).call("write_file", write);
    let job = site.job().set(&["scope=user-7"]).unwrap().custom_model(script.say(MARK));
    assert_eq!(supervisor.run(job).await.unwrap().status, Status::Completed);
    assert_eq!(holds_mark(&site), [true, true]);
    fill(&supervisor, &site, "other", 6000).await;

    let mut erase = site.command(&["erase", "--scope", "user-7"]).spawn().unwrap();
    let note = |n: usize| supervisor.note(Some("other"), AuditLevel::Info, "n", json!(n));
    let copy = site.root().join("state/data.new");
    while !copy.exists() {
        assert!(erase.try_wait().unwrap().is_none(), "no compaction was seen");
        std::thread::sleep(Duration::from_millis(1));
    }
    // The compaction goes on only as the command asks for each step, so this keeps it half done.
    let id = suspend(&erase, Signal::SIGSTOP);
    let first = note(0).await.map(|_| copy.exists());
    kill(id, Signal::SIGCONT).unwrap();
    assert!(first.unwrap(), "the commit waited for the whole compaction");
    let mut notes = 1;
    while erase.try_wait().unwrap().is_none() {
        note(notes).await.unwrap();
        notes += 1;
    }
    end_of(erase).exits(0);
    assert_eq!(holds_mark(&site), [false, false]);
    supervisor.shutdown().await.unwrap();
    assert_eq!(site.flyball(&["audit", "--json", "--type=n"]).lines().len(), notes);
    assert_eq!(site.flyball(&["audit", "verify", "--json"]).exits(0).last()["pruned_jobs"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_and_retention_give_the_room_back() {
    for by_retention in [false, true] {
        let site = Site::new();
        let supervisor = site.supervisor().await;
        fill(&supervisor, &site, "old", 1000).await;
        supervisor.shutdown().await.unwrap();
        assert!(size(&site) > 700_000);
        if by_retention {
            let builder = Supervisor::builder().folder(site.root().join("state"));
            builder.retention(Duration::ZERO).start().await.unwrap().shutdown().await.unwrap();
        } else {
            site.flyball(&["audit", "prune", "--older-than", "0s"]).exits(0);
        }
        assert!(size(&site) < 50_000, "{}", size(&site));
    }
}

#[test]
fn an_erased_scope_leaves_no_name_of_its_workspace_or_its_files() {
    let (site, write) = (Site::new(), json!({ "path": "n", "content": "" }));
    site.put(&format!("{MARK}/{MARK}.pem"), "fixture");
    site.sh(&format!(
        "cd {MARK}; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    ));
    let server = crate::mock::Server::playing([crate::mock::call("write_file", write)]);
    site.job_file(
        &server.model(),
        "scope = 'u'\napproval = { timeout = '0s', on_timeout = 'park' }",
    );
    site.flyball(&[
        "run",
        "job.toml",
        "--set",
        &format!("workspace={}", site.workspace().join(MARK).display()),
    ]);
    let asked = site.flyball(&["approvals", "--json"]).last();
    site.flyball(&["approve", asked["id"].as_str().unwrap(), "--always"]).exits(0);
    assert!(site.flyball(&["grants", "--json"]).out.contains(MARK));
    site.flyball(&["erase", "--scope", "u"]).exits(0);
    assert_eq!(holds_mark(&site), [false, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_does_not_wait_for_a_stalled_export() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    fill(&supervisor, &site, "old", 200).await;
    let (to, mut from) = tokio::io::duplex(1);
    let retain = async {
        tokio::io::AsyncReadExt::read_u8(&mut from).await.unwrap();
        let builder = Supervisor::builder().folder(site.root().join("state"));
        builder.retention(Duration::ZERO).start().await.unwrap().jobs().await.unwrap()
    };
    tokio::select! {
        ended = supervisor.export(to, false) => panic!("{ended:?}"),
        jobs = retain => assert_eq!(jobs.len(), 1),
    }
}
