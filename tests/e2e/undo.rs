//! Showing what a job changed, and undoing it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use flyball::{Error, Grant, Manifest, SideEffect, Undo};
use serde_json::{Value, json};

use crate::gate::counter;
use crate::mock::{Server, call, with_role};
use crate::site::{Site, wait_for};

pub(crate) const FREE: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = '*' }]";

pub(crate) fn shell(command: &str) -> Value {
    call("shell", json!({ "command": command }))
}

pub(crate) fn write(path: &str, content: &str) -> Value {
    call("write_file", json!({ "path": path, "content": content }))
}

impl Site {
    /// Runs the job `j`, which may do anything, with further `settings`.
    pub(crate) fn changed_by(&self, replies: &[Value], settings: &str) -> Server {
        let server = Server::playing(replies);
        self.job_file(&server.model(), &format!("{FREE}\n{settings}"));
        self.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
        server
    }

    /// Runs a script in the workspace, as a person would.
    pub(crate) fn sh(&self, script: &str) {
        let mut sh = Command::new("sh");
        sh.args(["-ec", script])
            .current_dir(self.workspace())
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        let ran = sh.output().unwrap();
        assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    }
}

/// Each path under `root` with its whole mode and its content.
pub(crate) fn picture(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build();
    let seen = entries.map(|entry| {
        let path = entry.unwrap().into_path();
        let content = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if path.is_dir() => Vec::new(),
            Err(_) => std::fs::read(&path).unwrap(),
        };
        let mode = path.symlink_metadata().unwrap().permissions().mode();
        (path.strip_prefix(root).unwrap().to_owned(), (mode, content))
    });
    seen.collect()
}

pub(crate) fn random_path(random: &mut fastrand::Rng) -> String {
    let names = (0..random.usize(1..4)).map(|_| random.choice(["a", "b", "c d", "é"]).unwrap());
    names.collect::<Vec<_>>().join("/")
}

/// A command that may change `a`.
pub(crate) fn random_command(random: &mut fastrand::Rng, a: &str) -> String {
    let (b, n) = (random_path(random), random.u8(..));
    let line = match random.u8(..10) {
        0 => format!("rm -rf '{a}'"),
        1 => format!("mv '{a}' '{b}'"),
        2 => format!("ln -sfn '{b}' '{a}'"),
        3 => format!("chmod 7{:02o} '{a}'", n % 64),
        4 => format!("printf '\\0\\377{n}' > '{a}'"),
        5 => format!("mkdir -p '{a}'"),
        6 => format!("ln '{a}' '{b}'"),
        _ => format!("mkdir -p \"$(dirname '{a}')\"; seq {n} >> '{a}'"),
    };
    format!("({line}) 2>/dev/null || true")
}

#[tokio::test(flavor = "multi_thread")]
async fn undo_restores_every_byte_and_mode_after_random_tools_and_commands() {
    let mut changed_steps = 0;
    for seed in 0..10 {
        let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(seed));
        let paths: Vec<_> = (0..20).map(|_| random_path(&mut random)).collect();
        site.sh(&paths.iter().map(|it| random_command(&mut random, it) + "\n").collect::<String>());
        let supervisor = site.supervisor().await;
        let gate = supervisor.gate(site.job().id("j").grant(Grant::tool("*"))).await.unwrap();
        let mut pictures = vec![picture(&site.workspace())];
        for _ in 0..14 {
            let there = pictures.last().unwrap().keys().skip(1).map(|it| it.display().to_string());
            let there = random.choice(there.collect::<Vec<_>>()).filter(|_| random.u8(..4) > 0);
            let path = there.unwrap_or_else(|| random_path(&mut random));
            let (tool, arguments) = match random.u8(..7) {
                0 | 1 => {
                    ("write_file", json!({ "path": path, "content": random.u8(..).to_string() }))
                }
                2 => ("edit_file", json!({ "path": path, "old": "1\n2\n3\n", "new": "x\r\n" })),
                3 => ("delete_file", json!({ "path": path })),
                _ => ("shell", json!({ "command": random_command(&mut random, &path) })),
            };
            gate.call(tool, arguments).await.unwrap();
            pictures.push(picture(&site.workspace()));
        }
        assert_eq!(supervisor.undo("j", Undo::default()).await, Err(Error::Running("j".into())));
        gate.close().await;
        changed_steps += pictures.windows(2).filter(|pair| pair[0] != pair[1]).count();

        let (early, late) = (random.usize(1..8), random.usize(8..15));
        let before = |step| (Undo::before_step(step as u64), step - 1);
        let whole = (Undo::default(), 0);
        for (undo, state) in [before(late), whole, before(late), before(early), whole] {
            let undone = supervisor.undo("j", undo).await.unwrap();
            assert_eq!(picture(&site.workspace()), pictures[state], "seed {seed}, {undo:?}");
            assert_eq!(undone.remains, [], "seed {seed}");
        }
        for _ in 0..5 {
            let redone = supervisor.undo("j", Undo::redo()).await;
            assert!(matches!(redone, Ok(_) | Err(Error::Unfit(_))), "seed {seed}: {redone:?}");
        }
        assert_eq!(picture(&site.workspace()), pictures[14], "seed {seed}");
        supervisor.shutdown().await.unwrap();
    }
    assert!(changed_steps > 40, "only {changed_steps} steps changed anything");
}

#[test]
fn git_takes_the_diff_of_a_job_and_of_each_step() {
    let site = Site::new();
    site.sh(
        "printf 'a\\r\\n\\033[2J\\n' > text; echo old > gone; echo run > tool; cp -a . ../copy",
    );
    let command =
        "rm gone; printf '\\0\\1' > data; chmod 755 tool; ln -s text link; echo b >> text";
    site.changed_by(&[write("new/file", "new\n"), shell(command)], "");
    let diff = |flags: &[&str]| site.flyball(&[&["diff", "j"], flags].concat()).exits(0);
    assert_eq!(diff(&["--step", "1"]).out.matches("diff --git").count(), 1);
    site.put("../whole", diff(&[]).out);
    site.put("../second", diff(&["--step", "2"]).out);
    site.sh("cd ../copy; git apply --check ../second; git apply ../whole; diff -r . ../work; test -x tool -a -L link");

    let summary = diff(&["--stat"]).out;
    let rows: Vec<_> =
        summary.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let wanted = ["added data binary", "deleted gone +0 -1", "added link link", "added new/"];
    assert_eq!(rows[1..5], wanted);
    assert_eq!(diff(&["--json"]).lines()[5]["added"], 1);
    assert!(site.flyball(&["diff", "j", "--step", "9"]).exits(2).err.contains("no step 9"));
}

#[test]
fn a_persons_work_stops_an_undo_and_comes_back_after_a_forced_one() {
    let site = Site::new();
    site.put("shared", "first");
    site.sh("git init -q; cp -a .git ../git");
    site.changed_by(&[write("shared", "job"), write("made", "job")], "");
    site.put("shared", "mine");
    site.put("other", "mine");
    let files = || ["shared", "made", "other"].map(|path| site.read(path).unwrap_or_default());
    assert!(site.flyball(&["undo", "j"]).exits(1).err.contains("shared"));
    assert_eq!(
        site.flyball(&["undo", "j", "--json"]).exits(1).last()["conflicts"][0]["path"],
        "shared"
    );
    assert!(
        site.flyball(&["undo", "j", "--dry-run", "--force"])
            .exits(0)
            .out
            .contains("would remove made")
    );
    assert_eq!(files(), ["mine", "job", "mine"]);
    site.flyball(&["undo", "j", "--force"]).exits(0);
    assert_eq!(files(), ["first", "", "mine"]);
    site.flyball(&["undo", "j", "--redo"]).exits(0);
    assert_eq!(files(), ["mine", "job", "mine"]);
    assert!(site.flyball(&["undo", "j", "--redo"]).exits(2).err.contains("no undo"));
    site.sh("diff -r .git ../git");
    site.flyball(&["audit", "verify"]).exits(0);
}

#[test]
fn a_conversation_goes_on_from_before_a_step_as_a_new_job() {
    let site = Site::new();
    let server = site.changed_by(&[write("one", "1"), write("two", "2"), write("three", "3")], "");
    let record = || site.flyball(&["audit", "--job", "j", "--json"]).exits(0).out;
    let earlier = record();
    let go_on = ["undo", "j", "--step", "2", "--message", "Try again.", "--id"];
    site.flyball(&[&go_on[..], &["j"]].concat()).exits(2);
    site.flyball(&[&go_on[..], &["k", "--set", "model.api_key=env:UNSET"]].concat()).exits(2);
    assert!(site.read("three").is_some());

    let asked = server.requests().len();
    site.flyball(&[&go_on[..], &["k", "--set", "policy.tier=assistant"]].concat()).exits(0);
    assert_eq!(["one", "two", "three"].map(|it| site.read(it).is_some()), [true, false, false]);
    let request = &server.requests()[asked];
    let said: Vec<_> = with_role(request, "user").map(|it| it["content"].clone()).collect();
    assert_eq!(
        (said, with_role(request, "tool").count()),
        (vec![json!("Work."), json!("Try again.")], 1)
    );
    assert!(
        site.flyball(&["show", "k"]).exits(0).out.contains("goes on from j, before its step 2")
    );
    assert!(record().starts_with(&earlier));
}

#[test]
fn what_a_killed_job_changed_is_found_and_undone() {
    let site = Site::new();
    site.put("old", "walnut");
    let server = Server::playing([shell("rm old; echo half > made; sleep 600")]);
    site.job_file(&server.model(), FREE);
    let mut run = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    wait_for("the command", || site.read("made").filter(|text| !text.is_empty()));
    assert_eq!(site.flyball(&["diff", "j"]).exits(0).out, "");
    assert!(site.flyball(&["undo", "j"]).exits(2).err.contains("running"));
    run.kill().unwrap();
    run.wait().unwrap();
    site.put("mine", "");
    assert!(site.flyball(&["diff", "j"]).exits(0).out.contains("+half"));
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(
        ["made", "mine", "old"].map(|it| site.read(it)),
        [None, Some(String::new()), Some("walnut".into())]
    );
    assert!(site.flyball(&["resume", "j"]).exits(2).err.contains("was undone"));
}

#[test]
fn an_undo_that_is_killed_is_finished_by_running_it_again() {
    let site = Site::new();
    site.sh("for n in $(seq 1000 1600); do echo $n > $n; done");
    let before = picture(&site.workspace());
    site.changed_by(&[shell("rm ./*")], "");
    let mut undo = site.command(&["undo", "j"]).spawn().unwrap();
    wait_for("the first file", || site.read("1000"));
    undo.kill().unwrap();
    undo.wait().unwrap();
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
    site.flyball(&["undo", "j", "--redo"]).exits(0);
    assert_eq!(picture(&site.workspace()).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undo_lists_what_it_cannot_take_back() {
    let (site, web) = (Site::new(), Server::playing([]));
    site.sh("echo node_modules > .gitignore; mkdir node_modules ../out; seq 1000 > large");
    let mail = counter(Manifest::new("mail", SideEffect::Write, "Sends mail.")).0;
    let mut job = site.job().id("j").grant(Grant::tool("*")).tool(mail);
    let host = web.url.split('/').nth(2).unwrap();
    job.settings.sandbox.allowed_domains.push(host.into());
    job.settings.sandbox.write.push("../out".into());
    job.settings.undo.max_file_size = 1000;
    // Below the level `full`, changes are found by a look before and after each call.
    job.settings.sandbox.level = flyball::SandboxLevel::Process;
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job).await.unwrap();
    gate.call("fetch_url", json!({ "url": web.url })).await.unwrap();
    gate.call("mail", json!({})).await.unwrap();
    gate.call("write_file", json!({ "path": "../out/file", "content": "" })).await.unwrap();
    gate.call("shell", json!({ "command": "echo >> large" })).await.unwrap();
    gate.close().await;
    let listed = async |undo| {
        let remains = supervisor.undo("j", undo).await.unwrap().remains;
        remains.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    };
    let all = listed(Undo::default()).await;
    for part in [
        host,
        "(mail)",
        "out/file",
        "undo.max_file_size",
        "folder \"node_modules\"",
        "outside the workspace, since",
    ] {
        assert!(all.contains(part), "{part} is not in {all}");
    }
    let last = listed(Undo::before_step(4)).await;
    assert!(!supervisor.undo("j", Undo::default()).await.unwrap().complete);
    assert!(last.contains("large") && !last.contains(host) && !last.contains("mail"), "{last}");
}

#[test]
fn nothing_is_captured_for_a_job_that_only_reads_or_that_switches_it_off() {
    let reads =
        [call("read_file", json!({ "path": "file" })), call("list_dir", json!({ "path": "." }))];
    for (replies, capture, code) in [(&reads[..], true, 0), (&[write("file", "new")], false, 1)] {
        let site = Site::new();
        site.put("file", "old");
        site.changed_by(replies, &format!("[undo]\ncapture = {capture}"));
        let record =
            site.flyball(&["audit", "--job", "j", "--level", "debug", "--json"]).exits(0).out;
        assert!(record.contains("tool_declared") && !record.contains("workspace_captured"));
        for command in ["diff", "undo"] {
            assert_eq!(
                site.flyball(&[command, "j"]).exits(code).err.contains("undo.capture"),
                !capture
            );
        }
    }
}
