//! Which files a cloud model may see.

use serde_json::json;

use super::{git, read, shell};
use crate::mock::{Server, call};
use crate::site::Site;

const LOCAL: &str = "model.locality=local";
const HR: &str = "privacy.restricted=['hr']";

fn site() -> Site {
    let site = Site::new();
    site.put("hr/pay.txt", "walnut");
    site
}

#[test]
fn a_restricted_folder_reaches_a_cloud_model_by_no_way_and_a_local_one_by_all() {
    let site = site();
    std::os::unix::fs::symlink("hr/pay.txt", site.workspace().join("soft")).unwrap();
    std::fs::hard_link(site.workspace().join("hr/pay.txt"), site.workspace().join("hard")).unwrap();
    let search = call("search", json!({ "pattern": "wal.ut" }));
    let script = [
        read("hr/pay.txt"),
        read("soft"),
        read("hard"),
        search,
        shell("cat hard"),
        shell("mv hr x; cat x/* hr/*"),
    ];
    let server = Server::playing(script);
    site.play("cloud", &server, &[HR]).exits(0);
    assert!(server.results().len() == 6 && !server.was_sent("walnut"), "{:?}", server.results());
    site.play("local", &server, &[HR, LOCAL]).exits(0);
    assert!(server.results().iter().all(|it| it.contains("walnut")), "{:?}", server.results());
    assert_eq!(
        site.log("local")[1]["source_files"],
        json!([{ "path": "hr/pay.txt", "class": "restricted" }])
    );
}

#[test]
fn a_class_that_is_set_for_all_jobs_shows_names_until_it_is_taken_back() {
    let (site, server) = (
        site(),
        Server::playing([
            call("list_dir", json!({ "path": "hr" })),
            read("hr/pay.txt"),
            shell("cat hr/*"),
        ]),
    );
    site.flyball(&["privacy", "set", "work/hr", "Sensitive"]).exits(0);
    assert_eq!(site.flyball(&["privacy", "list", "--json"]).last()["class"], "sensitive");
    site.play("a", &server, &[]).exits(0);
    assert!(server.results()[0].contains("pay.txt") && !server.was_sent("walnut"));
    site.flyball(&["privacy", "set", "work/hr", "standard"]).exits(0);
    site.play("b", &server, &[]).exits(0);
    assert_eq!(server.results()[1], "walnut");
    assert!(
        site.flyball(&["privacy", "set", "work/rh", "restricted"])
            .exits(2)
            .err
            .contains("does not exist")
    );
}

#[test]
fn databases_and_compose_files_are_sensitive_unless_the_job_made_them_or_names_them() {
    let site = Site::new();
    for (file, text) in [
        ("data/app.db", "walnut"),
        ("compose.yml", "environment:\n  SALT: walnut"),
        ("open.db", "pear"),
        ("app.example.db", "plum"),
    ] {
        site.put(file, text);
    }
    let around =
        shell("mv data d; cp data/app.db a; cat a d/* data/* compose.yml; echo fig > own.db");
    let script = [
        read("data/app.db"),
        read("compose.yml"),
        around,
        read("open.db"),
        read("app.example.db"),
        read("own.db"),
        read("late.db"),
    ];
    let server = Server::playing(script);
    site.play("j", &server, &["sandbox.read=['open.db']", "budget.max_total_tool_calls=3"])
        .exits(3);
    site.put("late.db", "walnut");
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=99"]).exits(0);
    assert!(!server.was_sent("walnut"), "{:?}", server.results());
    assert_eq!(server.results()[4..6], ["plum", "fig\n"]);
    let server = Server::playing([read("open.db")]);
    site.play("k", &server, &["sandbox.read=['open.db']"]).exits(0);
    assert_eq!(server.results(), ["pear"]);
}

#[test]
fn a_compose_file_stays_open_to_the_job_that_gave_it_its_values() {
    let script = [
        read("compose.yml"),
        shell("echo '  SALT: b' >> compose.yml"),
        read("a"),
        read("compose.yml"),
    ];
    let (site, server) = (Site::new(), Server::playing(script));
    site.put("compose.yml", "environment:\n");
    site.play("j", &server, &["budget.max_total_tool_calls=2"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    assert_eq!(server.results()[3], "environment:\n  SALT: b\n");
}

#[test]
fn a_job_that_has_read_classed_content_never_goes_on_with_a_cloud_model() {
    let site = site();
    site.put("a.txt", "pear");
    let search = call("search", json!({ "pattern": "wal.ut" }));
    for (id, first, code) in [
        ("a", read("hr/pay.txt"), 3),
        ("b", search, 3),
        ("c", shell("cat hr/*"), 3),
        ("d", read("a.txt"), 0),
    ] {
        let (local, cloud) = (Server::playing([first, read("a.txt")]), Server::playing([]));
        site.play(id, &local, &[HR, LOCAL, "budget.max_total_tool_calls=1"]).exits(3);
        let moved = [
            "model.locality=cloud",
            "privacy.restricted=[]",
            "budget.max_total_tool_calls=0",
            &format!("model.base_url={}", cloud.url),
        ];
        site.with(&["resume", id], &moved).exits(code);
        assert_eq!(cloud.requests().is_empty(), code == 3, "{id}");
    }
}

#[test]
fn a_file_that_is_classed_after_it_was_read_is_not_sent_again() {
    let (site, server) = (site(), Server::playing([read("hr/pay.txt"), read("a")]));
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    site.flyball(&["privacy", "set", "work/hr", "sensitive"]).exits(0);
    assert_eq!(site.flyball(&["resume", "j", "--json"]).exits(3).last()["reason"], "blocked");
}

#[test]
fn a_class_stays_where_a_link_led_when_the_job_removes_the_link() {
    let site = site();
    std::os::unix::fs::symlink("hr", site.workspace().join("staff")).unwrap();
    let server = Server::playing([shell("rm staff"), read("a"), read("hr/pay.txt")]);
    site.play("j", &server, &["privacy.restricted=['staff']", "budget.max_total_tool_calls=1"])
        .exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    assert!(server.results().len() == 3 && !server.was_sent("walnut"));
}

#[test]
fn copies_in_git_refuse_a_cloud_job_unless_it_hides_or_accepts_them() {
    let (site, server) = (site(), Server::playing([shell("git show HEAD~:hr/pay.txt")]));
    site.put(".env", "");
    git(&site, "git init; git add .env; git commit -m a");
    site.play("a", &server, &[HR]).exits(0);
    git(&site, "git add hr; git commit -m b; git rm -r --cached hr; git commit -m c");
    assert!(site.play("b", &server, &[HR]).exits(2).err.contains("allow_git_history"));
    site.play("b", &server, &[HR, "sandbox.deny=['hr']"]).exits(2);
    site.play("c", &server, &[HR, "sandbox.deny=['.git']"]).exits(0);
    assert!(!server.was_sent("walnut"));
    site.play("d", &server, &[HR, "privacy.allow_git_history=true"]).exits(0);
    site.play("e", &server, &[HR, LOCAL]).exits(0);
}

#[test]
fn a_cloud_job_is_refused_where_its_classes_could_not_hold() {
    let (site, server) = (site(), Server::playing([read("hr/pay.txt")]));
    for (setting, fault) in [
        ("sandbox.level=process", "sandbox.level"),
        ("privacy.restricted=['.']", "locality"),
        ("privacy.sensitive=['h*']", "not a pattern"),
    ] {
        assert!(site.play("a", &server, &[HR, setting]).exits(2).err.contains(fault), "{setting}");
    }
    site.play("a", &server, &[HR, "sandbox.level=none", "policy.deny_tools=['shell']"]).exits(0);
    assert!(!server.was_sent("walnut"));
}

#[test]
fn a_classed_file_whose_name_is_not_utf_8_keeps_its_class() {
    use std::os::unix::ffi::OsStrExt;
    let (site, server) = (Site::new(), Server::playing([shell("cat *.db; touch made")]));
    std::fs::write(site.workspace().join(std::ffi::OsStr::from_bytes(b"caf\xe9.db")), "walnut")
        .unwrap();
    site.play("cloud", &server, &[]).exits(0);
    assert!(site.read("made").is_some() && !server.was_sent("walnut"));
    site.flyball(&["undo", "cloud"]).exits(0);
    site.play("local", &server, &[LOCAL]).exits(0);
    assert!(server.was_sent("walnut"));
}
