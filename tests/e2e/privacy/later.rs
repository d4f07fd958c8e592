//! The classes that are stored for all jobs, and those that arise while a job runs.

use std::sync::Arc;

use serde_json::Value;

use super::{FREE_HAND, git, read, shell};
use crate::mock::{Server, completion, say, with_role};
use crate::site::Site;

/// Plays `replies`, and lets a person `act` just before the second.
pub(crate) fn interrupted(site: &Arc<Site>, act: fn(&Site), replies: Vec<Value>) -> Server {
    let site = Arc::clone(site);
    Server::answering(move |request| {
        let step = with_role(request, "assistant").count();
        if step == 1 {
            act(&site);
        }
        completion(request, replies.get(step).cloned().unwrap_or_else(|| say("Done.")))
    })
}

pub(crate) fn restrict(site: &Site) {
    site.flyball(&["privacy", "set", "work/hr", "restricted"]).exits(0);
}

#[test]
fn a_temporary_run_obeys_the_stored_classes_and_cannot_read_the_state_folder() {
    let site = Site::new();
    site.put("hr/pay.txt", "walnut");
    restrict(&site);
    site.put("../state/note", "walnut");
    let server = Server::playing([
        read("hr/pay.txt"),
        read("../state/note"),
        shell("cat hr/* ../state/note"),
    ]);
    site.job_file(&server.model(), FREE_HAND);
    site.with(&["run", "job.toml", "--temporary"], &["sandbox.read=['..']"]).exits(0);
    assert!(server.results().len() == 3 && !server.was_sent("walnut"), "{:?}", server.results());
}

#[test]
fn a_class_that_is_set_during_a_run_binds_its_next_call() {
    for flags in [&[][..], &["--temporary"]] {
        let site = Arc::new(Site::new());
        site.put("hr/pay.txt", "walnut");
        site.put("open.txt", "plum");
        std::fs::hard_link(site.workspace().join("hr/pay.txt"), site.workspace().join("link"))
            .unwrap();
        let calls =
            vec![shell("ls"), shell("cat hr/* link open.txt"), read("hr/pay.txt"), read("link")];
        let server = interrupted(&site, restrict, calls);
        site.job_file(&server.model(), FREE_HAND);
        site.flyball(&[&["run", "job.toml"], flags].concat()).exits(0);
        assert!(server.was_sent("plum") && !server.was_sent("walnut"), "{:?}", server.results());
    }
}

#[test]
fn a_class_that_is_set_on_the_original_binds_the_next_call_in_a_fresh_copy() {
    for fresh in ["fresh='copy'", "fresh='clone'"] {
        let site = Arc::new(Site::new());
        site.put("hr/pay.txt", "walnut");
        site.put("open.txt", "plum");
        let is_clone = fresh.contains("clone");
        if is_clone {
            git(&site, "git init -q; git add -A; git commit -qm a");
        }
        let calls = vec![shell("ls hr"), shell("cat hr/* open.txt; git show"), read("hr/pay.txt")];
        let server = interrupted(&site, restrict, calls);
        let ran = site.play("j", &server, &[fresh]);
        assert!(server.was_sent("pay.txt") && !server.was_sent("walnut"), "{:?}", server.results());
        // A clone has the folder in its history too, so its job cannot go on.
        assert_eq!(ran.out.contains("while the job ran"), is_clone, "{}", ran.out);
        assert_eq!(server.was_sent("plum"), !is_clone);
    }
}

#[test]
fn a_run_ends_if_git_holds_copies_of_a_folder_that_is_classed_meanwhile() {
    let site = Arc::new(Site::new());
    site.put("hr/pay.txt", "walnut");
    git(&site, "git init -q; git add -A; git commit -qm a");
    let server = interrupted(&site, restrict, vec![shell("ls"), shell("git show")]);
    let ran = site.play("j", &server, &[]);
    assert!(ran.out.contains("while the job ran") && !server.was_sent("walnut"), "{}", ran.out);
}

#[test]
fn a_database_or_journal_that_a_person_adds_is_sensitive_and_the_jobs_own_is_not() {
    let site = Arc::new(Site::new());
    site.put("old.db", "walnut");
    site.put("ledger", "walnut");
    let add = |site: &Site| {
        ["deep/new.sqlite", "old.db-wal", "ledger-wal"]
            .iter()
            .for_each(|it| site.put(it, "walnut"));
        site.put("folder.db/open.txt", "pear");
    };
    let calls = vec![
        shell("echo plum > own.db"),
        read("deep/new.sqlite"),
        read("old.db-wal"),
        shell("echo fig >> own.db; echo a > folder.db/b; grep -rh '' ."),
        read("own.db"),
    ];
    let server = interrupted(&site, add, calls);
    site.play("j", &server, &["privacy.sensitive=['ledger']"]).exits(0);
    let results = server.results();
    assert!(!server.was_sent("walnut"), "{results:?}");
    assert!(["plum", "fig", "pear"].iter().all(|it| results[3].contains(it)), "{results:?}");
    assert!(results[4].contains("fig") && site.read("folder.db/b").is_some(), "{results:?}");
}
