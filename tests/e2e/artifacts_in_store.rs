//! Consents, records and trusted sources in the store, and their migration from files.

use std::fs;
use std::process::Stdio;

use flyball::Supervisor;

use crate::mcp::says;
use crate::site::{Ran, Site};

const RECORD_FILE: &str = "../state/artifacts/records/library/z.json";
const SOURCES_FILE: &str = "../state/artifacts/sources.txt";

/// A record as the last release that used files wrote it.
const RECORD: &str = r#"{
  "id": "library/z",
  "name": "z",
  "kind": "library",
  "source": "/opt/libz.so",
  "version": null,
  "sha256": "5694d08a2e53ffcae0c3103e5ad6f6076abd960eb1f8a56577040bc1028f702b",
  "path": "/opt/libz.so",
  "status": "verified",
  "installed": "2026-12-29T16:02:16.667397658Z",
  "consented": null,
  "metadata": {
    "a": "b"
  }
}"#;
const SOURCES: &str = "\u{feff}# Ours\nhttps://example.com/models/ # only these\n\n";

/// Makes a site whose job has a plugin, with consent.
fn trusting_site() -> Site {
    let site = Site::new();
    let manifest = "name = 'fruit'\ndescription = 'Fruit.'\nside_effect = 'none'";
    site.put("fruit.toml", format!("{manifest}\ncommand = ['echo', 'quince']"));
    let model = crate::mock::Server::playing([]).model();
    site.job_file(&model, "plugins = ['fruit.toml']");
    site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    site
}

/// Makes a site whose consent, record and sources are only in files, and gives the consent's file.
fn site_with_files() -> (Site, String) {
    let site = trusting_site();
    let consent = site.flyball(&["artifacts", "--json"]).last();
    site.flyball(&["artifacts", "remove", "fruit"]).exits(0);
    let file = format!("../state/artifacts/records/{}.json", consent["id"].as_str().unwrap());
    site.put(&file, format!("{consent:#}"));
    site.put(RECORD_FILE, RECORD);
    site.put(SOURCES_FILE, SOURCES);
    (site, file)
}

fn names(site: &Site) -> Vec<String> {
    let records = site.flyball(&["artifacts", "--json"]).exits(0).lines();
    let mut names: Vec<_> = records.iter().map(|it| it["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

fn sources(site: &Site) -> String {
    site.flyball(&["artifacts", "sources"]).exits(0).out.trim().into()
}

#[test]
fn the_files_of_an_earlier_release_move_into_the_store_also_after_an_interruption() {
    let (site, consent_file) = site_with_files();
    let files = [&*consent_file, RECORD_FILE, SOURCES_FILE].map(|it| (it, site.read(it).unwrap()));
    // A kill after the commit leaves any subset of the files beside their rows.
    for subset in 0..8 {
        for (at, (file, text)) in files.iter().enumerate() {
            if subset >> at & 1 == 0 {
                site.put(file, text);
            }
        }
        assert_eq!(names(&site), ["fruit", "z"]);
        assert_eq!(sources(&site), "https://example.com/models/");
        assert!(files.iter().all(|(file, _)| site.read(file).is_none()));
    }
    site.flyball(&["check", "job.toml"]).exits(0);
    let removed = site.flyball(&["artifacts", "remove", "z", "--json"]).last();
    assert_eq!(removed, RECORD.parse::<serde_json::Value>().unwrap());
    site.put(&consent_file, &files[0].1);
    site.flyball(&["artifacts", "remove", "fruit"]).exits(0);
    says(&site.flyball(&["check", "job.toml"]).exits(2).err, &["no consent"]);
}

#[test]
fn processes_that_migrate_and_change_the_registry_at_once_lose_nothing() {
    let (site, _) = site_with_files();
    let added = ["https://a.example/", "https://b.example/", "https://c.example/"];
    let start = |words: &[&str]| {
        site.command(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut children = Vec::from(added.map(|it| start(&["artifacts", "sources", "add", it])));
    children.extend([start(&["artifacts"]), start(&["artifacts", "remove", "fruit"])]);
    for child in children {
        Ran::from(child.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(names(&site), ["z"]);
    says(&sources(&site), &[&added[..], &["https://example.com/models/"]].concat());
}

#[test]
fn a_damaged_file_is_named_and_kept_until_the_user_deals_with_it() {
    let (site, _) = site_with_files();
    let copy = "../state/artifacts/records/library/copy.json";
    for text in ["{", RECORD] {
        site.put(copy, text);
        says(&site.flyball(&["artifacts"]).exits(1).err, &["copy.json", "delete that file"]);
    }
    fs::remove_file(site.workspace().join(copy)).unwrap();
    site.put(SOURCES_FILE, "\nftp://example.com/\n");
    says(&site.flyball(&["artifacts", "sources"]).exits(2).err, &["sources.txt", "line 2"]);
    assert_eq!(names(&site), ["fruit", "z"]);
}

#[test]
fn an_export_carries_no_consent_or_source_and_an_import_gives_none() {
    let site = trusting_site();
    site.flyball(&["artifacts", "sources", "add", "https://example.com/"]).exits(0);
    let export = site.flyball(&["export", "--raw"]).exits(0).out;
    assert!(!export.contains("consented"), "{export}");
    site.put("../moved", export);
    fs::remove_dir_all(site.root().join("state")).unwrap();
    site.flyball(&["import", "moved"]).exits(0);
    says(&site.flyball(&["check", "job.toml"]).exits(2).err, &["no consent"]);
    assert!(!sources(&site).contains("example.com"));
}

#[tokio::test]
async fn a_temporary_store_has_a_registry_that_an_async_task_can_read() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let artifacts = supervisor.artifacts();
    artifacts.trust_source("https://example.com/").await.unwrap();
    assert_eq!(artifacts.sources().unwrap().last().unwrap(), "https://example.com/");
    assert_eq!(artifacts.list().unwrap(), []);
}
