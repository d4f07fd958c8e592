//! Where a placeholder turns back into its value, and where it is refused.

use serde_json::{Value, json};

use super::{EMAIL, PASSWORD, git, read, shell};
use crate::mock::{Server, call};
use crate::site::Site;

const MARK: &str = "[REDACTED:password]";

fn write(path: &str, content: &str) -> Value {
    call("write_file", json!({ "path": path, "content": content }))
}

fn site() -> Site {
    let site = Site::new();
    site.put("app.conf", format!("port=80\npassword={PASSWORD}\nowner={EMAIL}\n"));
    site
}

#[test]
fn a_file_that_is_rewritten_or_edited_keeps_its_secret() {
    let edit = json!({ "path": "app.conf", "old": format!("81\npassword={MARK}"), "new": format!("82\npassword={MARK}") });
    let script = [
        read("app.conf"),
        write("app.conf", ""),
        write("./app.conf", &format!("port=81\npassword={MARK}\n")),
        call("edit_file", edit),
    ];
    let (site, server) = (site(), Server::playing(script));
    let ran = site.play("j", &server, &[]).exits(0);
    assert_eq!(site.read("app.conf"), Some(format!("port=82\npassword={PASSWORD}\n")));
    assert!(!server.was_sent(PASSWORD) && !(ran.out + &site.on_record("j")).contains(PASSWORD));
}

#[test]
fn a_secret_goes_nowhere_else_and_personal_data_only_into_the_workspace() {
    let script = [
        read("app.conf"),
        write("copy.conf", MARK),
        shell(&format!("echo 'password={MARK}' > app.conf")),
        write("[REDACTED:email].txt", ""),
        write("../out/owner.txt", "[REDACTED:email]"),
        write("owner.txt", "[REDACTED:email] and [REDACTED:email:9]"),
    ];
    let (site, server) = (site(), Server::playing(script));
    site.put("../out/keep", "");
    site.play("j", &server, &["sandbox.write=['../out']"]).exits(0);
    let reasons = [
        "did not come from this file",
        "taken literally",
        "taken literally",
        "only inside the workspace",
    ];
    for (result, reason) in server.results()[1..].iter().zip(reasons) {
        assert!(result.contains("denied") && result.contains(reason), "{result}");
    }
    assert!(site.read("app.conf").unwrap().contains(PASSWORD));
    assert_eq!((site.read("copy.conf"), site.read("../out/owner.txt")), (None, None));
    assert_eq!(site.read("owner.txt"), Some(format!("{EMAIL} and [REDACTED:email:9]")));
}

#[test]
fn a_secret_is_known_again_where_nothing_gives_it_away() {
    let (site, server) =
        (site(), Server::playing([read("app.conf"), shell("sed -n 's/^password=//p' app.conf")]));
    site.play("j", &server, &[]).exits(0);
    assert!(server.results()[1].starts_with(MARK), "{:?}", server.results());
}

#[test]
fn placeholders_and_the_history_are_the_same_after_a_resume() {
    let script = [read("app.conf"), read("b.txt"), read("b.txt"), write("app.conf", MARK)];
    let (site, server) = (site(), Server::playing(script));
    site.put("b.txt", format!("new@mailbox.org {EMAIL}"));
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    let requests = server.requests();
    let messages = |at: usize| requests[at]["messages"].as_array().unwrap();
    assert!(messages(2).starts_with(messages(1)));
    assert_eq!(server.results()[2], "[REDACTED:email:2] [REDACTED:email]");
    assert_eq!(site.read("app.conf").as_deref(), Some(PASSWORD));
}

#[test]
fn a_reason_given_from_another_process_is_redacted_by_the_jobs_own_patterns() {
    let (site, server) = (Site::new(), Server::playing([shell("true")]));
    let settings =
        ["policy.grants=[]", "approval.on_timeout=park", r"privacy.secret_patterns=['ACME-\d+']"];
    site.play("j", &server, &settings).exits(4);
    let request = site.flyball(&["approvals", "--json"]).last();
    site.flyball(&["deny", request["id"].as_str().unwrap(), "--reason", "use ACME-1234"]).exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert!(server.results()[0].contains("use [REDACTED:custom]"));
    assert!(!site.on_record("j").contains("ACME-1234"));
}

#[test]
fn a_masked_value_can_be_searched_for_but_not_spelled_out() {
    let search = |pattern: &str| call("search", json!({ "pattern": pattern }));
    let patterns =
        [MARK, r"use \[REDACTED:password\]", "[[REDACTED:password]]", "([REDACTED:password]"];
    let script: Vec<_> = [read("app.conf")].into_iter().chain(patterns.map(search)).collect();
    let (site, server) = (site(), Server::playing(script));
    site.put("b.txt", format!("T\nuse {PASSWORD}\n"));
    site.play("j", &server, &[]).exits(0);
    let results = server.results();
    assert!(
        results[1..3].iter().all(|it| it.contains(&format!("b.txt:2:use {MARK}"))),
        "{results:?}"
    );
    assert!(results[3..].iter().all(|it| it.contains("cannot be searched")), "{results:?}");
    assert!(!server.was_sent("Tq7") && !site.on_record("j").contains("Tq7"));
}

#[test]
fn only_a_committed_secret_moves_to_another_file_of_the_workspace() {
    let script = [
        read("app.conf"),
        read("local.conf"),
        write("moved.conf", MARK),
        write("../out/moved.conf", MARK),
        write("other.conf", "[REDACTED:password:2]"),
    ];
    let (site, server) = (site(), Server::playing(script));
    git(&site, "git init -q; git add .; git commit -qm a");
    site.put("local.conf", "password=Zx4-made-up\n");
    site.put("../out/keep", "");
    site.play("j", &server, &["sandbox.write=['../out']"]).exits(0);
    assert_eq!(site.read("moved.conf").as_deref(), Some(PASSWORD));
    assert_eq!((site.read("../out/moved.conf"), site.read("other.conf")), (None, None));
}
