//! The commands on a store that is damaged, restored or read-only.

use serde_json::json;

use super::damage::files_in;
use super::processes::{GRANTED, end_of, kill_9, shell, start};
use crate::mock::Server;
use crate::site::{Ran, Site, wait_for};

fn edit_db(site: &Site, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(site.root().join("state/data/db")).unwrap();
    edit(&mut bytes);
    site.put("../state/data/db", bytes);
}

fn repair(site: &Site) -> Ran {
    let repaired = site.flyball(&["repair", "new"]).exits(0);
    std::fs::rename(site.root().join("state"), site.root().join("old")).unwrap();
    std::fs::rename(site.root().join("new"), site.root().join("state")).unwrap();
    site.flyball(&["audit", "verify"]).exits(0);
    repaired
}

#[test]
fn every_command_refuses_a_flipped_bit_and_a_repair_corrects_it() {
    let (site, server) = (Site::new(), Server::playing([shell("echo a >> log; rm old")]));
    site.job_file(&server.model(), GRANTED);
    site.put("old", "kept for undo");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    edit_db(&site, |bytes| {
        let at = bytes.len() / 3;
        bytes[at] ^= 4;
    });
    let before = files_in(&site.root().join("state"));
    for words in ["run job.toml", "resume j", "jobs", "audit verify", "export", "serve"] {
        let refused = site.flyball(&words.split(' ').collect::<Vec<_>>()).exits(1);
        assert!(refused.err.contains("is damaged") && refused.err.contains("flyball repair"));
    }
    assert!(site.flyball(&["repair", "state/new"]).exits(2).err.contains("outside"));
    assert!(files_in(&site.root().join("state")) == before);

    assert!(repair(&site).out.contains("Nothing is lost."));
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "a\n");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.read("old").unwrap(), "kept for undo");
    assert!(site.flyball(&["repair", "old"]).exits(1).err.contains("is damaged"));
}

#[test]
fn a_job_that_has_lost_its_last_entries_goes_on_only_with_a_message_and_its_model_is_told() {
    let steps = [shell("echo a >> log"), shell("echo b >> log")];
    let (site, server) = (Site::new(), Server::playing(steps));
    site.job_file(
        &server.model(),
        "[policy]\ntier = 'automation'\n[approval]\ntimeout = '1ms'\non_timeout = 'park'",
    );
    let approve = |always: &[&str]| {
        let id = site.flyball(&["approvals", "--json"]).last()["id"].clone();
        site.flyball(&[&["approve", id.as_str().unwrap()], always].concat()).exits(0);
    };
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    approve(&["--always"]);
    site.flyball(&["resume", "j"]).exits(4);
    approve(&[]);
    let earlier = files_in(&site.root().join("state/data"));
    site.flyball(&["resume", "j"]).exits(0);
    edit_db(&site, |bytes| bytes.clone_from(&earlier[std::path::Path::new("db")]));
    site.flyball(&["resume", "j"]).exits(1);

    let said = repair(&site).out;
    assert!(
        said.contains("may have lost their last entries: j") && said.contains("revoked"),
        "{said}"
    );
    assert!(site.flyball(&["audit", "verify", "--json"]).last()["lost_entries"].as_u64() > Some(0));
    assert_eq!(site.flyball(&["grants", "--json"]).exits(0).out, "");
    let job = site.flyball(&["show", "j", "--json"]).exits(0).last();
    assert_eq!([&job["status"], &job["reason"]], [&json!("stopped"), &json!("entries_lost")]);
    assert!(site.flyball(&["resume", "j"]).exits(2).err.contains("post it a message"));
    site.flyball(&["post", "j", "All is done."]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "a\nb\n");
    let asked = server.requests().pop().unwrap().to_string();
    assert!(asked.contains("may have been lost") && asked.contains("All is done."), "{asked}");
}

#[test]
fn a_store_that_is_in_use_is_not_repaired() {
    let (site, server) = (Site::new(), Server::playing([shell("touch begun; sleep 60")]));
    site.job_file(&server.model(), GRANTED);
    let child = start(&site, "j");
    wait_for("the call", || site.read("begun"));
    assert!(site.flyball(&["repair", "new"]).exits(1).err.contains("stop that first"));
    kill_9(child);
}

#[test]
fn a_store_on_a_read_only_mount_is_listed_verified_and_exported_and_runs_nothing() {
    let (site, server) = (Site::new(), Server::playing([shell("echo a >> log; sleep 60")]));
    site.job_file(&server.model(), GRANTED);
    let child = start(&site, "j");
    wait_for("the call", || site.read("log"));
    let read_only = |words: &str| site.read_only(words);
    assert_eq!(read_only("jobs --json").exits(0).last()["status"], "running");
    kill_9(child);
    assert_eq!(read_only("jobs --json").exits(0).last()["status"], "interrupted");
    assert_eq!(read_only("audit verify --json").exits(0).last()["jobs"], 1);
    assert!(read_only("show j").exits(0).out.contains("echo a"));
    read_only("export --raw > export").exits(0);
    assert_eq!(site.flyball(&["audit", "verify", "export", "--json"]).exits(0).last()["jobs"], 1);
    for words in ["resume j", "run job.toml", "cancel j", "erase --scope a"] {
        assert!(read_only(words).exits(1).err.contains("is read-only"), "{words}");
    }
    assert!(read_only("repair new").exits(0).out.contains("jobs: 1"));
    assert_eq!(site.read("log").unwrap(), "a\n");
}

#[test]
fn a_job_that_ran_on_after_a_backup_is_held_when_that_is_restored() {
    let held = shell("echo a >> log; until [ -e go ]; do sleep 0.02; done");
    let (site, server) = (Site::new(), Server::playing([held, shell("echo b >> log")]));
    site.job_file(&server.model(), GRANTED);
    let child = start(&site, "j");
    wait_for("the call", || site.read("log"));
    site.put("../backup", site.flyball(&["export", "--raw"]).exits(0).out);
    site.put("go", "");
    end_of(child).exits(0);

    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    assert!(site.flyball(&["import", "backup"]).exits(0).err.contains("`j` may have done more"));
    site.flyball(&["resume", "j"]).exits(2);
    site.flyball(&["audit", "verify"]).exits(0);
    assert_eq!(site.read("log").unwrap(), "a\nb\n");
}
