//! The file tools, as a model uses them for work on code.

use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::Site;

fn results(site: &Site, calls: &[(&str, Value)]) -> Vec<String> {
    let server =
        Server::playing(Vec::from_iter(calls.iter().map(|(tool, it)| call(tool, it.clone()))));
    site.job_file(&server.model(), "policy.tier = 'automation'");
    site.flyball(&["run", "job.toml"]).exits(0);
    server.results()
}

#[test]
fn several_edits_apply_together_or_not_at_all() {
    let site = Site::new();
    site.put("a.py", "old = 1\r\nprint(old)\r\n# ann@corp.io\r\n");
    let rename = json!({ "old": "old", "new": "newer", "all": true });
    let edit = |second: Value| ("edit_file", json!({ "path": "a.py", "edits": [rename, second] }));
    let said = results(
        &site,
        &[
            ("read_file", json!({ "path": "a.py" })),
            edit(json!({ "old": "absent", "new": "" })),
            edit(
                json!({ "old": "newer)\n# [REDACTED:email]", "new": "newer)\n\n# By [REDACTED:email]" }),
            ),
        ],
    );
    assert!(
        said[1].contains("not changed: in edit 2 of 2") && said[2].contains("in 3 places"),
        "{said:?}"
    );
    assert_eq!(site.read("a.py").unwrap(), "newer = 1\r\nprint(newer)\r\n\r\n# By ann@corp.io\r\n");
}

#[test]
fn edits_around_an_unread_part_do_not_make_it_read() {
    let site = Site::new();
    site.put("a", "x1\nunread\nx2\n");
    let said = results(
        &site,
        &[
            ("read_file", json!({ "path": "a", "limit": 1 })),
            ("read_file", json!({ "path": "a", "offset": 3 })),
            (
                "edit_file",
                json!({ "path": "a", "old": "x", "new": "a longer start ", "all": true }),
            ),
            ("write_file", json!({ "path": "a", "content": "" })),
        ],
    );
    assert!(said[3].contains("offset=2") && site.read("a").unwrap().contains("unread"), "{said:?}");
}

#[test]
fn a_near_miss_shows_what_was_probably_meant() {
    let site = Site::new();
    site.put("a.md", "Title\n\nSay: It’s a\u{a0}“plain” day. Private.\n");
    site.put("Docs/cafe\u{301}.txt", "menu");
    let said = results(
        &site,
        &[
            ("edit_file", json!({ "path": "a.md", "old": "It's a \"plain\" day.", "new": "" })),
            ("read_file", json!({ "path": "docs/café.txt" })),
            ("write_file", json!({ "path": "Docs/café.txt", "content": "" })),
        ],
    );
    assert!(
        said[0].contains("Line 3")
            && said[0].ends_with(r#""It\u2019s a\u00a0\u201cplain\u201d day.""#),
        "{said:?}"
    );
    assert!(said[1..].iter().all(|it| it.ends_with(r#""Docs/cafe\u0301.txt""#)), "{said:?}");
    assert_eq!(site.read("Docs/café.txt"), None);
}

#[test]
fn numbered_lines_fit_a_result_and_loose_arguments_are_read() {
    let site = Site::new();
    site.put("a", "x\n".repeat(20_000));
    let said = results(
        &site,
        &[
            (
                "read_file",
                json!({ "path": "a", "offset": "2", "limit": 2.0, "line_numbers": "true" }),
            ),
            ("read_file", json!({ "path": "a", "line_numbers": true })),
        ],
    );
    assert!(said[0].starts_with("2\tx\n3\tx\n[Lines 2-3"), "{}", said[0]);
    assert!(
        said[1].len() < 50_000 && said[1].ends_with("Read on with offset=4364.]"),
        "{}",
        said[1]
    );
}

#[test]
fn a_search_has_context_and_case_and_globs_and_enters_a_tracked_build_folder() {
    let site = Site::new();
    site.put("a.go", "1\n2\nNut\nnut\n5\n6\n7\nNUT\n");
    site.put(".gitignore", "build/\n");
    ["pkg/build/b.go", "build/c.go", "web/dist/d.go"].iter().for_each(|it| site.put(it, ""));
    site.sh("git init -q; git add -f pkg");
    let said = results(
        &site,
        &[
            ("search", json!({ "pattern": "nut", "ignore_case": true, "context": 1 })),
            ("search", json!({ "glob": "*.go" })),
        ],
    );
    assert_eq!(said[0], "a.go-2-2\na.go:3:Nut\na.go:4:nut\na.go-5-5\n--\na.go-7-7\na.go:8:NUT\n");
    assert_eq!(said[1], "a.go\npkg/build/b.go\nweb/dist/d.go\n");
}

#[test]
fn a_loose_argument_is_read_before_the_gate_judges_it() {
    let (site, edit) = (Site::new(), |all| {
        call("edit_file", json!({ "path": "a", "old": "x", "new": "xy", "all": all }))
    });
    site.put("a", "x");
    let server = Server::playing([edit("false"), edit("true")]);
    let grant = "{ tool = 'edit_file', when.all.one_of = [false] }";
    site.job_file(
        &server.model(),
        &format!("approval = {{ timeout = 0, on_timeout = 'deny' }}\npolicy.grants = [{grant}]"),
    );
    let events = site.flyball(&["run", "job.toml", "--json"]).exits(0).lines();
    assert_eq!(
        events.iter().find(|it| it["type"] == "call_requested").unwrap()["arguments"]["all"],
        false
    );
    assert_eq!(site.read("a").unwrap(), "xy");
}

#[test]
fn a_near_miss_keeps_the_indentation_and_quotes_no_secret() {
    let site = Site::new();
    site.put("a", "def f():\n\tx = 1\n\treturn x\n\npassword:  Zq8£vLm3xTw9kk\n");
    let edit = |old| ("edit_file", json!({ "path": "a", "old": old, "new": "" }));
    let read = ("read_file", json!({ "path": "a" }));
    let said = results(
        &site,
        &[read, edit("  x = 1\n  return x\n"), edit("password: [REDACTED:password]")],
    );
    assert!(said[1].ends_with(r#""\tx = 1\n\treturn x\n""#), "{said:?}");
    assert!(said[2].contains("Line 5") && !said[2].contains("vLm3"), "{said:?}");
}

#[test]
fn line_numbers_stay_out_of_a_value_of_several_lines() {
    let (site, mut dice) = (Site::new(), fastrand::Rng::with_seed(3));
    let mut line = || String::from_iter((0..64).map(|_| dice.alphanumeric()));
    let key =
        format!("-----BEGIN {0}-----\n{1}\n{2}\n-----END {0}-----", "PRIVATE KEY", line(), line());
    site.put("a", format!("top\n{key}\nend\n"));
    let read = ("read_file", json!({ "path": "a", "line_numbers": true }));
    let said = results(
        &site,
        &[read, ("write_file", json!({ "path": "a", "content": "[REDACTED:private_key]" }))],
    );
    assert!(said[0].ends_with("\n6\tend\n"), "{said:?}");
    assert_eq!(site.read("a").unwrap(), key);
}
