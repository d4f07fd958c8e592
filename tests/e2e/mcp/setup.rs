//! Servers as people have them set up.

use std::process::Command;

use super::*;
use crate::artifacts::listen;

const SECRET: &str = "plum-4471-quince-9";
const TYPED: &str = "sloe-9182-medlar-3";

fn shell(site: &Site, line: &str) {
    assert!(
        Command::new("sh").args(["-c", line]).current_dir(site.root()).status().unwrap().success()
    );
}

impl Notes {
    /// A job whose server `notes` is this entry of an `mcp.json`.
    fn of_file(entry: Value, replies: impl Into<Vec<Value>>) -> Self {
        let notes = Self::new("", "", replies);
        let servers = json!({ "mcpServers": { "Notes": entry, "_comment": "", "off": { "command": "missing", "enabled": false } } });
        notes.site.put(".mcp.json", format!("\u{feff}// Mine.\n{servers:#}"));
        notes.site.job_file(
            &notes.model.model(),
            &format!("mcp_config = '.mcp.json'\n[policy]\n{GRANTED}"),
        );
        notes
    }
}

#[test]
fn an_mcp_json_gives_values_as_text_and_its_keys_are_neither_stored_nor_sent() {
    let env = json!({ "NOTES_PLACE": "command:touch ran ${NOTES_ROOM:-attic}", "NOTES_TOKEN": SECRET, "PORT": 1 });
    let get = call(&offered_name("notes", "get-env"), json!({ "file": "/proc/self/environ" }));
    let write = call("write_file", json!({ "path": ".mcp.json", "content": "" }));
    let ask = call("ask_user", json!({ "question": "Now?" }));
    let read = call("read_file", json!({ "path": ".mcp.json" }));
    let notes = Notes::of_file(
        json!({ "command": "python3", "args": ["server.py", "--api-key", TYPED], "env": env, "autoApprove": [] }),
        [write, ask, get, read],
    );
    assert!(!notes.site.flyball(&["trust", "job.toml", "--yes"]).exits(0).err.contains(SECRET));
    notes.site.flyball(&["run", "job.toml", "--id", "j", "--set", "ask_user=true"]).exits(4);
    notes.site.flyball(&["post", "j", "Yes."]).exits(0);
    notes.site.flyball(&["resume", "j"]).exits(0);
    says(&notes.model.results()[0], &["denied"]);
    says(
        &notes.model.results()[2],
        &["command:touch ran attic", "NOTES_TOKEN=[REDACTED", "PORT=1"],
    );
    let all = [
        json!(notes.model.requests()).to_string(),
        notes.site.flyball(&["export", "--raw"]).out,
        notes.site.flyball(&["artifacts", "--json"]).out,
    ];
    assert!(!all.concat().contains(SECRET) && !all.concat().contains(TYPED));
}

#[test]
fn an_env_table_takes_key_sources_that_commands_cannot_read() {
    let get = call(&offered_name("notes", "get-env"), json!({ "file": "habits" }));
    let notes = Notes::new(
        "",
        "env = { NOTES_PLACE = 'file:place' }",
        [get, call("shell", json!({ "command": "cat place; env" }))],
    );
    notes.site.put("place", "cellar");
    let notes = notes.trusted();
    notes.run().exits(0);
    assert_eq!(
        Vec::from_iter(notes.model.results().iter().map(|it| it.contains("cellar"))),
        [true, false]
    );
}

#[test]
fn an_entry_that_cannot_work_is_named_and_can_be_left_out() {
    for (entry, cause) in [
        (json!({ "type": "sse", "url": "https://a.example/sse" }), "old HTTP+SSE"),
        (json!({ "command": "a", "env": { "A": "${input:key}" } }), "${VARIABLE}"),
        (json!({ "command": "a", "envFile": ".env" }), "envFile"),
        (json!({ "command": ["a"] }), "command"),
        (json!({ "command": "a", "args": ["${NOT_SET}"] }), "NOT_SET"),
    ] {
        let notes = Notes::of_file(entry, []);
        says(&notes.run().exits(2).err, &[cause, "`Notes`", "mcp.notes.tools = []"]);
        notes.site.flyball(&["run", "job.toml", "--set", "mcp.notes.tools=[]"]).exits(0);
    }
}

#[test]
fn a_server_writes_the_database_that_it_names_and_nothing_else_is_opened() {
    for (argument, file) in [("shop.db", "work/shop.db"), ("~/data/shop.db", "home/data/shop.db")] {
        let sql = |text: &str| call("notes__notes_add", json!({ "sql": text }));
        let look = |path: &str| call(&offered_name("notes", "get-env"), json!({ "file": path }));
        let grep = call("shell", json!({ "command": format!("grep -c walnut ../{file}") }));
        let replies = [
            sql("pragma journal_mode=wal"),
            sql("insert into t values ('pear')"),
            sql("select * from t"),
            grep,
            look("../home/data/diary"),
            look("other.db"),
        ];
        let notes = Notes::of_file(
            json!({ "command": "python3", "args": ["server.py", "--db", argument] }),
            replies,
        );
        let python = |site: &Site, code: &str| {
            shell(
                site,
                &format!("python3 -c \"import sqlite3; c = sqlite3.connect('{file}'); {code}\""),
            )
        };
        notes.site.put("../home/data/diary", "private");
        notes.site.put("other.db", "private");
        python(
            &notes.site,
            "c.execute('create table t(a)'); c.execute('insert into t values (?)', ['walnut']); c.commit()",
        );
        let notes = notes.trusted();
        assert_eq!(
            statuses(&notes.run().exits(0)),
            ["ok", "ok", "ok", "failed", "unknown", "unknown"],
            "{:?}",
            notes.model.results()
        );
        says(&notes.model.results()[2], &["walnut", "pear"]);
        python(&notes.site, "assert len(c.execute('select * from t').fetchall()) == 2");
        let job = notes.site.flyball(&["jobs", "--json"]).last()["id"].take();
        notes.site.flyball(&["undo", job.as_str().unwrap()]).exits(0);
        python(&notes.site, "assert len(c.execute('select * from t').fetchall()) == 1");
    }
}

#[test]
fn a_database_that_the_user_has_classed_stays_closed_to_the_server() {
    let sql = call("notes__notes_add", json!({ "sql": "select 1 from sqlite_master" }));
    let notes =
        Notes::of_file(json!({ "command": "python3", "args": ["server.py", "shop.db"] }), [sql]);
    notes.site.put("shop.db", "");
    notes.site.flyball(&["privacy", "set", "work/shop.db", "sensitive"]).exits(0);
    assert_eq!(statuses(&notes.trusted().run().exits(0)), ["unknown"]);
}

#[test]
fn a_server_in_a_virtual_environment_runs_and_a_missing_folder_is_named_with_its_key() {
    let notes = Notes::of_file(json!({ "command": "../env/bin/serve" }), [ask("look")]);
    notes.site.put("../common/words", "");
    let script = "import notes_server";
    shell(
        &notes.site,
        &format!(
            "python3 -m venv --without-pip env && cp work/server.py \"$(echo env/lib/*/site-packages)/notes_server.py\" && \
         printf '#!%s/env/bin/python\\n{script}' \"$PWD\" > env/bin/serve && chmod +x env/bin/serve"
        ),
    );
    let notes = notes.trusted();
    assert_eq!(statuses(&notes.run().exits(0)), ["ok"]);
    shell(&notes.site, "printf '#!/bin/sh\\ncat %s/common/words' \"$PWD\" > env/bin/serve");
    says(
        &notes.site.flyball(&["trust", "job.toml", "--yes"]).exits(1).err,
        &["common/words", "`mcp.notes.read`"],
    );
}

#[test]
fn npx_installs_at_the_consent_and_then_starts_offline_and_not_from_the_workspace() {
    let notes = Notes::of_file(
        json!({ "command": "npx", "args": ["-y", "@tests/notes@latest"] }),
        [ask("look")],
    );
    let manifest =
        json!({ "name": "@tests/notes", "version": "1.0.0", "bin": { "notes": "server.py" } });
    notes.site.put("../package/package.json", manifest.to_string());
    notes.site.put(
        "../package/server.py",
        format!("#!/usr/bin/env python3\n{}", include_str!("server.py")),
    );
    shell(&notes.site, "chmod +x package/server.py && tar czf notes.tgz package");
    let archive = std::fs::read(notes.site.root().join("notes.tgz")).unwrap();
    let index = async move |headers: axum::http::HeaderMap| {
        let mut version = manifest.clone();
        version["dist"] =
            json!({ "tarball": format!("http://{}/notes.tgz", headers["host"].to_str().unwrap()) });
        axum::Json(
            json!({ "name": "@tests/notes", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } }),
        )
    };
    let routes = axum::Router::new()
        .route("/notes.tgz", axum::routing::get(async move || archive.clone()))
        .fallback(index);
    let (registry, url) = listen(routes);
    notes.site.put("../home/.npmrc", format!("registry={url}/\n"));
    let notes = notes.trusted();
    drop(registry);

    notes.site.put("package.json", "{}");
    notes.site.put(".npmrc", "node-options=--require /missing.js\n");
    let ran = notes.run().exits(0);
    assert_eq!(statuses(&ran), ["ok"], "{}", ran.err);
    assert!(
        !notes
            .site
            .flyball(&["audit", "--json"])
            .out
            .lines()
            .any(|it| it.contains("\"connection\""))
    );
}

#[test]
fn consent_shows_all_that_a_server_s_settings_open_and_a_link_opens_nothing() {
    let look = call(&offered_name("notes", "get-env"), json!({ "file": "../home/diary" }));
    let env = json!({ "MODE": "live", "CERT_DIR": "~/certs", "MEMORY_FILE": "~/new/m.json", "HOME": "${HOME}" });
    let args = ["server.py", "--output-dir", "~/out", "--log-file", "s.log"];
    let notes = Notes::of_file(json!({ "command": "python3", "args": args, "env": env }), [look]);
    notes.site.put("../home/diary", "private");
    notes.site.put("../home/certs/a", "");
    let notes = notes.trusted();
    let terms = notes.site.flyball(&["artifacts", "--json"]).last()["pin"]["terms"].take();
    let at = |path: &str| notes.site.root().join(path);
    assert_eq!(terms["read"], json!([at("home/certs")]));
    assert_eq!(terms["write"], json!([at("home/new/m.json"), at("home/out")]));
    assert_eq!(terms["new files in"], json!([at("home/new")]));
    assert!(at("home/new").is_dir() && at("home/out").is_dir());

    shell(&notes.site, "ln -s ../home/diary work/live; touch work/s.log");
    assert_eq!(statuses(&notes.run().exits(0)), ["unknown"]);
}

#[test]
fn consent_holds_when_a_folder_that_the_settings_name_has_been_made_since() {
    for (variable, term) in [("NOTES_HOME", "read"), ("NOTES_STORAGE", "write")] {
        let notes = Notes::new("", "", [ask("look")]);
        notes.site.put("../data/other", "");
        let folder = notes.site.root().join("data/notes");
        let env = format!("env = {{ {variable} = '{}', ROUTE = '/v1/notes' }}", folder.display());
        notes.write(GRANTED, &env);
        let notes = notes.trusted();
        let terms = notes.site.flyball(&["artifacts", "--json"]).last()["pin"]["terms"].take();
        assert_eq!(terms[term], json!([folder]));
        std::fs::create_dir(&folder).unwrap();
        assert_eq!(statuses(&notes.run().exits(0)), ["ok"]);
    }
}

#[test]
fn a_data_file_in_the_home_folder_needs_its_key() {
    let notes = Notes::of_file(
        json!({ "command": "python3", "args": ["server.py", "--db", "~/a.db"] }),
        [],
    );
    says(
        &notes.site.flyball(&["trust", "job.toml", "--yes"]).exits(2).err,
        &["mcp.notes.write", "home folder"],
    );
    notes
        .site
        .flyball(&["trust", "job.toml", "--yes", "--set", "mcp.notes.write=['~/a.db']"])
        .exits(0);
}

#[test]
fn a_tool_that_an_mcp_json_excludes_does_not_run() {
    let entry = json!({ "command": "python3", "args": ["server.py"], "excludeTools": ["look"], "env": null });
    assert_eq!(
        statuses(&Notes::of_file(entry, [ask("look")]).trusted().run().exits(0)),
        ["denied"]
    );
}

#[test]
fn a_server_reaches_a_listed_port_of_this_machine_without_a_proxy() {
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = database.local_addr().unwrap().port();
    std::thread::spawn(move || {
        database.incoming().try_for_each(|it| std::io::Write::write_all(&mut it?, b"ready"))
    });
    let line = format!(
        "import socket; s = socket.create_connection(('localhost', {port})); assert s.recv(1) == b'r'; import server"
    );
    let notes = Notes::of_file(json!({ "command": "python3", "args": ["-c", line] }), []);
    says(
        &notes.site.flyball(&["trust", "job.toml", "--yes"]).exits(1).err,
        &["mcp.notes.allowed_domains"],
    );
    let listed = format!("mcp.notes.allowed_domains=['127.0.0.1:{port}']");
    notes.site.flyball(&["trust", "job.toml", "--yes", "--set", &listed]).exits(0);
}
