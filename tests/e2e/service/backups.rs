//! The backups that the service writes.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::served::{Latch, Served, TOKEN, job, parking};
use crate::mock::{Server, call};
use crate::site::{Ran, Site, wait_for};

const CARD: &str = "4111 1111 1111 1111";

fn names(site: &Site, folder: &str) -> Vec<String> {
    let files = std::fs::read_dir(site.root().join(folder)).unwrap();
    let mut names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.retain(|it| it.ends_with(".jsonl"));
    names.sort();
    names
}

#[test]
fn the_newest_backups_are_kept_and_one_restores_the_store() {
    let (site, server) =
        (Site::new(), Server::playing([call("read_file", json!({ "path": "a" }))]));
    site.put("a", CARD);
    site.job_file(&server.model(), "");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let old = ["flyball-20200101T000000Z.jsonl", "flyball-20200102T000000Z.jsonl", "mine.jsonl"];
    old.iter().for_each(|name| site.put(&format!("../backups/{name}"), ""));
    let served = Served::on(&site, "[backup]\nfolder = 'backups'\nkeep = 2");
    let kept = wait_for("a backup", || Some(names(&site, "backups")).filter(|it| it[0] != old[0]));
    assert!(kept.len() == 3 && kept[0] == old[1] && kept[2] == old[2], "{kept:?}");
    drop(served);

    let newest = format!("backups/{}", kept[1]);
    assert_eq!(site.root().join(&newest).metadata().unwrap().permissions().mode() & 0o077, 0);
    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    site.flyball(&["import", &newest]).exits(0);
    assert_eq!(site.flyball(&["jobs", "--json"]).last()["status"], "completed");
    assert!(site.flyball(&["export", "--raw"]).out.contains(CARD));

    let _served = Served::on(&site, "[backup]\nfolder = 'backups'\nevery = '1s'\nkeep = 1");
    let next =
        |last: &str| Some(names(&site, "backups")).filter(|it| it.len() == 2 && *it[0] > *last);
    let second = wait_for("another backup", || next(&kept[1]));
    wait_for("a third backup", || next(&second[0]));
}

#[test]
fn a_backup_that_fails_is_reported_and_one_into_the_state_folder_is_refused() {
    let site = Site::new();
    let inside = Served::command(&site, "[backup]\nfolder = 'state/backups'").output().unwrap();
    assert!(Ran::from(inside).exits(2).err.contains("outside the state folder"));
    site.put("../backups/flyball.partial/in-the-way", "");
    let served = Served::on(&site, "[backup]\nfolder = 'backups'");
    wait_for("the warning", || served.log().contains("the backup into").then_some(()));
    assert_eq!(names(&site, "backups"), [""; 0]);
}

#[test]
fn a_job_of_the_service_cannot_read_the_backups() {
    let read = call("read_file", json!({ "path": "backups/earlier" }));
    let (site, server) = (Site::new(), Server::playing([read]));
    site.put("backups/earlier", "walnut");
    let served = Served::on(&site, "[backup]\nfolder = 'work/backups'");
    let model = json!({ "name": "mock", "base_url": server.url });
    served
        .post("jobs", &json!({ "task": "Read.", "workspace": site.workspace(), "model": model }))
        .is(201);
    wait_for("the result", || (server.requests().len() == 2).then_some(()));
    assert!(!server.results()[0].contains("walnut"), "{:?}", server.results());
}

#[test]
fn a_job_that_was_approved_and_still_queued_is_held_when_its_backup_is_restored() {
    let (site, latch) = (Site::new(), Latch::default());
    let writer = Server::playing([call("write_file", json!({ "path": "paid", "content": "" }))]);
    let served = Served::by(
        &site,
        Served::command(&site, "").env("FLYBALL_TOKEN", TOKEN).args(["--max-running", "1"]),
    );
    let (id, slow) = (served.submit(&job(&site, &writer, parking())), latch.model([]));
    served.until(&id, "parked");
    served.until(&served.submit(&job(&site, &slow, json!({}))), "running");
    site.flyball(&["approve", &served.request()]).exits(0);
    site.put("../backup", site.flyball(&["export", "--raw"]).exits(0).out);
    drop(served);
    latch.open();
    std::fs::remove_dir_all(site.root().join("state")).unwrap();
    site.flyball(&["import", "backup"]).exits(0);
    site.flyball(&["resume", &id]).exits(2);
    assert_eq!(site.read("paid"), None);
}
