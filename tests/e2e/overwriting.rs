//! File tools replace only what the model has read, and what an approver was shown.

use serde_json::{Value, json};

use crate::mock::{Server, call, calls, completion, say, with_role};
use crate::site::Site;

const WRITES: &str = "policy.tier = 'automation'";
const PARKS: &str = "approval = { timeout = '0s', on_timeout = 'park' }";

type Call = (&'static str, Value);

fn read(offset: usize, limit: usize) -> Call {
    ("read_file", json!({ "path": "a", "offset": offset, "limit": limit }))
}

fn write(content: &str) -> Call {
    ("write_file", json!({ "path": "a", "content": content }))
}

fn edit(old: &str, new: &str) -> Call {
    ("edit_file", json!({ "path": "a", "old": old, "new": new }))
}

fn site_with(steps: &[&[Call]], settings: &str) -> (Site, Server) {
    let (site, server) =
        (Site::new(), Server::playing(Vec::from_iter(steps.iter().map(|it| calls(it)))));
    site.put("a", "one\ntwo\nthree\n");
    site.job_file(&server.model(), settings);
    (site, server)
}

#[test]
fn a_file_is_replaced_only_once_all_of_it_was_read() {
    let steps: &[&[Call]] = &[
        &[read(1, 1)],
        &[edit("one", "the first")],
        &[read(3, 1)],
        &[write("x")],
        &[read(2, 1)],
        &[write("y")],
        &[write("z")],
    ];
    let (site, server) = site_with(steps, WRITES);
    site.flyball(&["run", "job.toml"]).exits(0);
    let results = server.results();
    assert!(results[3].contains("only a part") && results[3].contains("offset=2."), "{results:?}");
    assert!(results[5].starts_with("Replaced"), "{results:?}");
    assert_eq!(site.read("a").unwrap(), "z");
}

#[test]
fn a_change_since_the_read_is_noticed_after_a_resume_until_a_new_read_has_been_seen() {
    let wait = ("shell", json!({ "command": "touch b" }));
    let steps: &[&[Call]] = &[
        &[read(0, 0)],
        &[wait],
        &[edit("one", "1")],
        &[write("x")],
        &[read(0, 0), write("y")],
        &[write("z")],
    ];
    let (site, server) = site_with(steps, &format!("{WRITES}\n{PARKS}"));
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    site.put("a", "one\nmine\n");
    answer_all(&site, &["deny"]);
    site.flyball(&["resume", "j"]).exits(0);
    let results = server.results();
    assert!([3, 5].iter().all(|at| results[*at].contains("changed since you read")), "{results:?}");
    assert_eq!(site.read("a").unwrap(), "z");
}

#[test]
fn what_a_delegate_has_read_or_written_is_not_known_to_its_parent() {
    let site = Site::new();
    let server = Server::answering(|request| {
        let is_child =
            with_role(request, "user").any(|it| it["content"].to_string().contains("Part."));
        let reply = match (is_child, with_role(request, "assistant").count()) {
            (false, 0) => calls(&[read(1, 1)]),
            (false, 1) => call("delegate", json!({ "task": "Part." })),
            (false, 2) => calls(&[write("the parent's")]),
            (true, 0) => calls(&[write("blind")]),
            (true, 1) => calls(&[read(0, 0)]),
            (true, 2) => calls(&[write(&with_role(request, "tool").count().to_string())]),
            _ => say("Done."),
        };
        completion(request, reply)
    });
    site.put("a", "one\ntwo\n");
    site.job_file(&server.model(), &format!("{WRITES}\ndelegate.max_depth = 1"));
    site.flyball(&["run", "job.toml"]).exits(0);
    assert!(server.requests()[3].to_string().contains("only a part"), "{:?}", server.results());
    assert!(server.results()[2].contains("changed since you read"), "{:?}", server.results());
    assert_eq!(site.read("a").unwrap(), "2");
}

/// Answers each open request with the command `how`, and returns their previews.
fn answer_all(site: &Site, how: &[&str]) -> Vec<String> {
    let answer = |request: &Value| {
        site.flyball(&[how, &[request["id"].as_str().unwrap()]].concat()).exits(0);
        request["preview"].as_str().unwrap_or_default().to_owned()
    };
    site.flyball(&["approvals", "--json"]).exits(0).lines().iter().map(answer).collect()
}

#[test]
fn an_approval_holds_only_for_the_content_that_it_showed() {
    let delete = ("delete_file", json!({ "path": "a" }));
    for (call, how) in [
        (write("x"), &["approve"][..]),
        (write("x"), &["approve", "--always"]),
        (edit("two", "2"), &["approve"]),
        (delete, &["approve"]),
    ] {
        let tier = if call.0 == "delete_file" { WRITES } else { "" };
        let (site, _server) = site_with(&[&[call]], &format!("{tier}\n{PARKS}"));
        site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
        answer_all(&site, how);
        // The second change brings back the content of the first request.
        for (content, shown) in [("mine\ntwo\n", "mine"), ("one\ntwo\nthree\n", "three")] {
            site.put("a", content);
            site.flyball(&["resume", "j"]).exits(4);
            site.flyball(&["resume", "j"]).exits(4);
            assert_eq!(site.read("a").unwrap(), content);
            let previews = answer_all(&site, &["approve"]);
            assert!(previews.len() == 1 && previews[0].contains(shown), "{previews:?}");
        }
        site.flyball(&["resume", "j"]).exits(0);
        assert!(!site.read("a").unwrap_or_default().contains("two"));
    }
}

#[test]
fn a_denial_stands_though_the_file_has_changed() {
    let (site, server) = site_with(&[&[write("x")]], PARKS);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    answer_all(&site, &["deny"]);
    site.put("a", "mine");
    site.flyball(&["resume", "j"]).exits(0);
    assert!(server.results()[0].contains("said no"));
}

#[test]
fn the_approved_edits_of_one_step_do_not_outdate_each_other() {
    let (site, _server) = site_with(&[&[edit("one", "1\n1"), edit("three", "3")]], PARKS);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    assert_eq!(answer_all(&site, &["approve"]).len(), 2);
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("a").unwrap(), "1\n1\ntwo\n3\n");
}
