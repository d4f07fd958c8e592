//! `audit`, `export` and `import`, and retention.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use flyball::{AuditLevel, Supervisor};
use serde_json::json;

use super::processes::{GRANTED, kill_9, shell, start};
use crate::mock::{Server, call, say};
use crate::site::{Ran, Site, wait_for};
use crate::undo::picture;

/// A site with the job `done`, which has completed, and `parked`, which waits for an answer.
fn two_jobs() -> (Site, Server) {
    let replies =
        [shell("echo walnut >> log"), call("read_file", json!({ "path": "../outside.txt" }))];
    let (site, server) = (Site::new(), Server::playing(replies));
    site.job_file(&server.model(), GRANTED);
    flyball(&site, "run job.toml --id done").exits(0);
    let parks = "--set policy.grants=[] --set approval.timeout=0s --set approval.on_timeout=park";
    flyball(&site, &format!("run job.toml --id parked {parks}")).exits(4);
    (site, server)
}

fn flyball(site: &Site, words: &str) -> Ran {
    site.flyball(&words.split(' ').collect::<Vec<_>>())
}

#[test]
fn audit_lists_what_its_flags_ask_for() {
    let (site, _server) = two_jobs();
    let found = |flags: &str, field: &str| {
        let entries = flyball(&site, &format!("audit --json {flags}")).exits(0).lines();
        entries.iter().map(|it| it[field].as_str().unwrap_or("-").to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(found("--level WARNING", "type"), ["boundary_violated", "call_decided"]);
    assert_eq!(
        found("--type call_decided --tool shell", "correlation"),
        ["done/1.0", "parked/1.0"]
    );
    assert_eq!(found("--job parked --type job_started,job_ended", "source"), ["supervisor"; 2]);
    assert_eq!(found("--since 1h --type job_ended", "job"), ["done", "parked"]);
    for none in ["--until 2020-01-01", "--since 2999-01-01T00:00Z", "--label none"] {
        assert_eq!(found(none, "type"), [""; 0]);
    }
    for wrong in
        ["--job nobody", "--since soon", "--level loud", "--job done prune --older-than 0s"]
    {
        flyball(&site, &format!("audit {wrong}")).exits(2);
    }
}

#[test]
fn audit_follows_a_job_of_another_process() {
    let (site, _server) = two_jobs();
    let mut follower = site.command(&["audit", "--follow", "--type", "job_ended"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.nth(1).unwrap().contains("parked"));
    flyball(&site, "run job.toml --id later").exits(0);
    assert!(lines.next().unwrap().contains("later"));
    kill_9(follower);
}

#[test]
fn an_export_moves_a_parked_job_and_one_that_was_touched_imports_nothing() {
    let (site, _server) = two_jobs();
    let (jobs, asked) =
        (flyball(&site, "jobs --json").out, flyball(&site, "approvals --json").last());
    let head =
        flyball(&site, "audit verify --json").exits(0).last()["head"].as_str().unwrap().to_owned();
    let export = flyball(&site, "export").exits(0).out;
    site.put("../whole", &export);
    site.put("../touched", export.replace("walnut", "pecan"));
    assert!(flyball(&site, "import whole").exits(1).err.contains("already has entries"));
    std::fs::remove_dir_all(site.root().join("state")).unwrap();

    let broken = flyball(&site, "audit verify touched --json").exits(1);
    let first = export.lines().position(|line| line.contains("walnut")).unwrap();
    assert!(broken.last()["entry"] == first && broken.err.contains("model_replied"), "{broken:?}");
    flyball(&site, "import touched").exits(1);
    flyball(&site, &format!("import whole --head {}", "0".repeat(64))).exits(1);
    assert!(!site.root().join("state").exists());
    flyball(&site, &format!("audit verify --head {head}")).exits(1);

    flyball(&site, &format!("import whole --head {head}")).exits(0);
    assert_eq!(flyball(&site, "jobs --json").out, jobs);
    site.flyball(&["approve", asked["id"].as_str().unwrap()]).exits(0);
    flyball(&site, "resume parked").exits(0);
    assert_eq!(site.read("log").unwrap(), "walnut\nwalnut\n");
    flyball(&site, &format!("audit verify --head {head}")).exits(0);
}

#[test]
fn a_crashed_job_resumes_after_any_import_and_is_undone_after_a_raw_one() {
    for raw in [false, true] {
        let replies = [shell("echo a >> log; sleep 60"), shell("echo b >> log")];
        let (site, server) = (Site::new(), Server::playing(replies));
        site.job_file(&server.model(), GRANTED);
        site.put("log", "before\n");
        let child = start(&site, "j");
        wait_for("the call", || site.read("log").filter(|log| log.ends_with("a\n")));
        kill_9(child);
        site.put(
            "../moved",
            flyball(&site, if raw { "export --raw" } else { "export" }).exits(0).out,
        );
        std::fs::remove_dir_all(site.root().join("state")).unwrap();

        flyball(&site, "import moved").exits(0);
        flyball(&site, "resume j").exits(0);
        assert!(server.results()[0].contains("unknown"));
        flyball(&site, "undo j --force").exits(if raw { 0 } else { 1 });
        // A plain export lacks the old content, so only the call after the import is taken back.
        assert_eq!(site.read("log").unwrap(), if raw { "before\n" } else { "before\na\n" });
    }
}

#[test]
fn a_raw_export_holds_the_ignored_files_that_an_undo_needs() {
    let site = Site::new();
    site.sh("echo data > .gitignore; mkdir data; seq 200000 > data/long; touch data/empty");
    let before = picture(&site.workspace());
    site.changed_by(&[shell("rm -r data")], "");
    assert!(!flyball(&site, "export").exits(0).out.contains("{\"file\":{"));
    let export = flyball(&site, "export --raw").exits(0).out;
    site.put("../backup", &export);
    site.put("../touched", export.replacen("\"base64\":\"M", "\"base64\":\"N", 1));
    flyball(&site, "audit verify touched").exits(1);

    std::fs::remove_dir_all(site.root().join("state/kept")).unwrap();
    assert!(flyball(&site, "undo j --dry-run").exits(1).out.contains("not among the job's kept"));
    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    flyball(&site, "import backup").exits(0);
    flyball(&site, "undo j").exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn what_a_job_changes_after_its_import_is_undone_too() {
    let site = Site::new();
    site.sh("echo before | tee a b");
    let before = picture(&site.workspace());
    let _server = site.changed_by(&[shell("echo 1 >> a"), say("Done."), shell("echo 2 >> b")], "");
    site.put("../backup", flyball(&site, "export --raw").exits(0).out);
    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    for words in ["import backup", "post j More.", "resume j"] {
        flyball(&site, words).exits(0);
    }
    assert_eq!(site.read("b").unwrap(), "before\n2\n");
    flyball(&site, "undo j").exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn prune_takes_the_finished_job_and_the_other_still_resumes() {
    let (site, _server) = two_jobs();
    let has_rows = || flyball(&site, "export --raw").exits(0).out.contains("{\"row\":[\"xo/");
    assert!(has_rows());
    assert_eq!(flyball(&site, "audit prune --older-than 1h --json").exits(0).out, "");
    assert_eq!(
        flyball(&site, "audit prune --older-than 0s --json").lines(),
        [json!({ "id": "done" })]
    );
    assert_eq!(flyball(&site, "audit verify --json").exits(0).last()["pruned_jobs"], 1);
    assert!(!has_rows(), "what was captured goes with its job");
    flyball(&site, "resume parked --set approval.on_timeout=deny").exits(0);
}

#[tokio::test]
async fn a_supervisor_prunes_only_if_it_is_given_a_retention() {
    let (site, _server) = two_jobs();
    assert_eq!(site.supervisor().await.jobs().await.unwrap().len(), 2);
    let builder = Supervisor::builder().folder(site.root().join("state"));
    let supervisor = builder.retention(Duration::ZERO).start().await.unwrap();
    assert_eq!(supervisor.jobs().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_programs_entry_is_checked_and_stays_text_at_a_terminal() {
    let site = Site::new();
    let supervisor = site.supervisor().await;
    let note = |job, kind| supervisor.note(job, AuditLevel::Critical, kind, "\u{9b}2J".into());
    assert!(note(Some("nobody"), "alarm").await.is_err() && note(None, "a\nb").await.is_err());
    note(None, "alarm").await.unwrap();
    let shown = flyball(&site, "audit --level critical").exits(0).out;
    assert!(shown.lines().count() == 1 && shown.contains("\\u{9b}2J"), "{shown}");
}
