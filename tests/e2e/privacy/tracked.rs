//! Which tracked files are open, and how the door keeps their content from a cloud model.

use serde_json::json;

use super::{git, read, shell};
use crate::mock::{Server, call};
use crate::site::Site;

const ENV: &str = "PORT=3000\nDEBUG=true\nSESSION_SALT=walnut\n";
const COMMIT: &str = "git -c user.name=a -c user.email=a@b commit -q";
/// Prints `1` if a command can read the secret in the file that follows.
const COUNT: &str = "grep -c wal.ut";

fn repository(files: &[(&str, &str)]) -> Site {
    let site = Site::new();
    files.iter().for_each(|(path, text)| site.put(path, text));
    git(&site, "git init -q; git add -A; git commit -qm one");
    site
}

fn counted(server: &Server) -> Vec<bool> {
    server.results().iter().map(|it| it.starts_with("1\n")).collect()
}

#[test]
fn the_secret_of_a_tracked_file_reaches_no_model_and_no_record_whatever_prints_it() {
    let site = repository(&[(".env", ENV), ("certs/a.pem", "walnut-pem\n")]);
    let script = [
        read(".env"),
        call("search", json!({ "pattern": "SALT" })),
        shell("cat .env certs/a.pem; grep -rn --color=always SALT .env; cat -A .env"),
        shell("git show HEAD; git log -p; git diff $(git hash-object -t tree /dev/null)"),
        shell("set -a; . ./.env; env; export -p; echo \"bad salt: $SESSION_SALT\" >&2; exit 1"),
        shell("cut -d= -f2 .env; head -c 39 .env; echo"),
        shell("for n in $(seq 3000); do cat .env; done"),
        shell("echo listening on localhost:3000, true; git status --short"),
    ];
    for (id, settings) in [("cloud", &[][..]), ("local", &["model.locality=local"])] {
        let server = Server::playing(script.clone());
        let ran = site.play(id, &server, settings).exits(0);
        let results = server.results();
        assert!(results[..5].iter().all(|it| it.contains("SESSION_SALT")), "{results:?}");
        assert!(!server.was_sent("waln") && !server.was_sent("PORT=3000"), "{results:?}");
        assert_eq!(results[7], "listening on localhost:3000, true\n[exit status 0]");
        let shown = ran.out + &ran.err + &site.on_record(id);
        assert!(!shown.contains("walnut") && !shown.contains("holds copies"));
    }
}

#[test]
fn warn_mode_sends_a_tracked_secret_to_a_local_model_alone() {
    let site = repository(&[(".env", ENV)]);
    for (id, settings, is_sent) in [
        ("a", &["privacy.mode=warn"][..], false),
        ("b", &["privacy.scan_input=false"], false),
        ("c", &["privacy.kinds=['email']"], false),
        ("d", &["privacy.mode=warn", "model.locality=local"], true),
        ("e", &["sandbox.read=['.env']"], false),
    ] {
        let server = Server::playing([read(".env"), shell("git show HEAD")]);
        site.play(id, &server, settings).exits(0);
        assert_eq!(server.was_sent("walnut"), is_sent, "{settings:?}");
    }
}

#[test]
fn a_tracked_file_is_edited_through_placeholders_and_keeps_its_values() {
    let site =
        repository(&[(".env", "\u{feff}PORT=3000\r\nexport SALT=\"walnut\" # keep this\r\n")]);
    let shown = "PORT=[REDACTED:credential]\r\nexport SALT=\"[REDACTED:credential:2]\" [REDACTED:credential:3]\r\n";
    let edit = json!({ "path": ".env", "old": "PORT=[REDACTED:credential]", "new": "PORT=4000" });
    let server = Server::playing([
        read(".env"),
        read(".env"),
        call("write_file", json!({ "path": ".env", "content": format!("{shown}NEW=1\r\n") })),
        call("edit_file", edit),
        call("write_file", json!({ "path": "copy.txt", "content": "[REDACTED:credential:2]" })),
    ]);
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    assert_eq!(server.results()[0], shown);
    let edited = "PORT=4000\r\nexport SALT=\"walnut\" # keep this\r\nNEW=1\r\n";
    assert!(site.read(".env").unwrap().ends_with(edited), "{:?}", server.results());
    assert!(site.read("copy.txt").as_deref() == Some("walnut") && !server.was_sent("walnut"));
}

#[test]
fn a_file_that_the_job_commits_is_not_tracked_after_a_resume_or_in_a_branch() {
    let site = repository(&[("tests/.env", ENV)]);
    site.put(".env.local", "SALT=walnut\n");
    // The sandbox keeps a hidden file's name out of the repository's own index, but not out of another.
    let add = "cp .git/index /tmp/index; export GIT_INDEX_FILE=/tmp/index; \
               git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env.local";
    let both = || shell(&format!("{COUNT} tests/.env; {COUNT} .env.local"));
    let server =
        Server::playing([shell(&format!("{add} && {COMMIT} -m x")), both(), both(), both()]);
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    git(&site, "git cat-file -e HEAD:.env.local");
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    let is_as_at_first = |result: &str| result.starts_with("1\n") && !result.starts_with("1\n1");
    assert!(is_as_at_first(&server.results()[3]), "{:?}", server.results());
    site.flyball(&["undo", "j", "--step", "4", "--message", "Again."]).exits(0);
    assert!(is_as_at_first(&server.results()[3]), "{:?}", server.results());
    assert!(server.requests().last().unwrap().to_string().contains("Again."));
}

#[test]
fn the_files_of_submodules_and_of_repositories_inside_or_around_the_workspace_are_tracked() {
    let site = Site::new();
    for folder in ["../library", "inner", "."] {
        site.put(&format!("{folder}/.env"), format!("SALT=walnut{}\n", folder.len()));
    }
    git(
        &site,
        "for it in ../library inner; do (cd $it; git init -q; git add -A; git commit -qm a); done
         git init -q ..; git -c protocol.file.allow=always submodule -q add \"$PWD/../library\" module
         git add .env; git commit -qm a",
    );
    site.put(".env.local", ENV);
    let files = [".env", "inner/.env", "module/.env", ".env.local"];
    let counts = files.map(|file| shell(&format!("{COUNT} {file}")));
    let server = Server::playing([&counts[..], &[shell("cat .env */.env")]].concat());
    site.play("j", &server, &[]).exits(0);
    assert_eq!(counted(&server)[..4], [true, true, true, false], "{:?}", server.results());
    assert!(!server.was_sent("walnut"));
}

#[test]
fn the_files_of_a_linked_worktree_and_of_a_fresh_copy_are_tracked() {
    let site = repository(&[(".env", ENV)]);
    git(&site, "git worktree add -q ../side");
    for (id, setting) in [("a", "workspace=side"), ("b", "fresh=clone"), ("c", "fresh=copy")] {
        let server = Server::playing([shell(&format!("{COUNT} .env; cat .env; git show"))]);
        site.play(id, &server, &[setting]).exits(0);
        assert!(counted(&server) == [true] && !server.was_sent("walnut"), "{:?}", server.results());
    }
}

#[test]
fn a_tracked_file_that_the_user_classed_stays_closed() {
    let site = repository(&[("tests/.env", ENV), ("tests/app.db", "walnut")]);
    let server =
        Server::playing(["tests/.env", "tests/app.db"].map(|it| shell(&format!("{COUNT} {it}"))));
    site.play("j", &server, &["privacy.sensitive=['tests']", "sandbox.deny=['.git']"]).exits(0);
    assert_eq!(counted(&server), [false, false]);
}

#[test]
fn a_tracked_database_is_open_to_commands_and_a_refusal_names_its_true_rule() {
    let site = repository(&[("app.db", "walnut"), ("tests/.env", ENV)]);
    site.put("other.db", "walnut");
    site.put(".env", "SALT=walnut\n");
    let counts = ["app.db", "other.db"].map(|it| shell(&format!("{COUNT} {it}")));
    let server = Server::playing([&counts[..], &["app.db", "other.db", ".env"].map(read)].concat());
    site.play("j", &server, &[]).exits(0);
    assert_eq!(counted(&server)[..2], [true, false]);
    for refusal in &server.results()[1..] {
        assert!(refusal.contains("`sandbox.read`, which hands its content"), "{refusal}");
        assert!(!refusal.contains("privacy.sensitive"), "{refusal}");
    }
    assert!(!server.was_sent("walnut"));
    site.play("k", &Server::playing(["app.db", "tests/.env"].map(read)), &[]).exits(0);
    assert_eq!(site.flyball(&["replay", "j", "k", "--json"]).exits(0).out, "");
}

#[test]
fn a_compose_file_is_closed_only_if_it_is_untracked_and_holds_a_secret() {
    let compose = |line: &str| format!("services:\n  web:\n    environment:\n      {line}\n");
    let site = repository(&[("compose.yml", &compose("PORT: 3000\n      SALT: walnut"))]);
    site.put("a/compose.yml", compose("NODE_ENV: production"));
    site.put("b/compose.yml", compose("SALT: medlar"));
    site.put("src/.environment.ts", "quince");
    let files = ["compose.yml", "a/compose.yml", "b/compose.yml", "src/.environment.ts"];
    let server = Server::playing([&files.map(read)[..], &[shell("git show; cat b/*")]].concat());
    site.play("j", &server, &[]).exits(0);
    let results = server.results();
    assert_eq!(results[0], compose("PORT: 3000\n      SALT: [REDACTED:credential]"));
    assert_eq!([&results[1], &results[3]], [&compose("NODE_ENV: production"), "quince"]);
    assert!(!server.was_sent("walnut") && !server.was_sent("medlar"));
}

#[test]
fn a_tracked_file_that_is_too_large_to_redact_stays_hidden() {
    let site = repository(&[("big.pem", &"walnut\n".repeat(700_000))]);
    let server = Server::playing([shell("head -1 big.pem")]);
    assert!(site.play("a", &server, &[]).exits(2).err.contains("allow_git_history"));
    let ran = site.play("a", &server, &["sandbox.deny=['.git']"]).exits(0);
    assert!((ran.out + &ran.err).contains("stays hidden") && !server.was_sent("walnut"));
}

#[test]
fn a_presentation_with_the_name_of_a_key_is_open_and_refuses_no_job() {
    let site = repository(&[("talk.key", &"\0".repeat(5 << 20))]);
    let server = Server::playing([shell("wc -c talk.key")]);
    site.play("j", &server, &[]).exits(0);
    assert!(server.results()[0].starts_with("5242880"), "{:?}", server.results());
}

#[test]
fn a_secret_that_is_put_into_a_tracked_file_during_the_run_is_known_in_the_same_result() {
    let site = repository(&[(".env", ENV)]);
    let generate = shell("printf 'APP_KEY=%s%s\\n' med lar >> .env; . ./.env; echo made $APP_KEY");
    let server = Server::playing([generate, read(".env"), shell("git diff")]);
    site.play("j", &server, &[]).exits(0);
    assert!(server.results()[0].starts_with("made [REDACTED:"), "{:?}", server.results());
    assert!(!server.was_sent("medlar") && !server.was_sent("walnut"));
}

#[test]
fn a_job_whose_first_start_recorded_no_tracked_file_keeps_them_all_hidden() {
    let (site, count) = (Site::new(), || shell(&format!("{COUNT} .env")));
    site.put(".env", ENV);
    let server = Server::playing([read("a"), read("b"), count(), shell("git show")]);
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    git(&site, "git init -q; git add -A; git commit -qm one");
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    assert!(counted(&server) == [false; 4] && server.results()[3].contains("SALT=[REDACTED:"));
}

#[test]
fn a_word_that_the_project_uses_stays_readable_but_a_secret_that_was_pasted_does_not() {
    let code = "parsed = parsed.a + parsed.b + parsed.c\n";
    let env = "SPACED_KEY=parsed\nSALT=walnut\n";
    let site =
        repository(&[(".env", env), ("a", code), ("b", code), ("c", code), ("d", "a walnut")]);
    let server = Server::playing(["a", ".env", "d"].map(read));
    site.play("j", &server, &[]).exits(0);
    let results = server.results();
    assert!(results[0] == code && !results[1].contains("parsed"), "{results:?}");
    assert!(!server.was_sent("walnut"));
}

#[test]
fn each_start_knows_what_is_tracked_after_head_has_moved_or_its_old_commit_is_gone() {
    let site = repository(&[("a/.env", ENV)]);
    site.put("b/.env", format!("{ENV}B=1\n"));
    let anew = "git add a; git rm -q --cached b/.env; git commit -q --amend --allow-empty -m new; \
                git reflog expire --expire=now --all; git gc -q --prune=now";
    for (id, change, is_open) in [
        ("first", "true", [true, false]),
        ("same", "true", [true, false]),
        ("moved", "git add b; git rm -q --cached a/.env; git commit -qm two", [false, true]),
        ("gone", anew, [true, false]),
    ] {
        git(&site, change);
        let server = Server::playing(["a", "b"].map(|it| shell(&format!("{COUNT} {it}/.env"))));
        site.play(id, &server, &[]).exits(0);
        assert_eq!(counted(&server), is_open, "{id}");
    }
}

#[test]
fn a_secret_that_is_only_staged_is_redacted_also_in_a_split_index() {
    for form in ["--index-version 4", "--split-index"] {
        let site = repository(&[("a", "")]);
        site.put("b/.env", ENV);
        git(&site, &format!("git add b; rm -r b; git update-index {form}"));
        let server = Server::playing([shell("git cat-file --batch-all-objects --batch")]);
        site.play("j", &server, &[]).exits(0);
        assert!(server.was_sent("SESSION_SALT") && !server.was_sent("walnut"), "{form}");
    }
}
