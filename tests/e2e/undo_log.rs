//! Undo at the level `full`, where old content is kept just before the job's own processes change it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use flyball::{Grant, Undo};
use serde_json::json;

use crate::mock::call;
use crate::site::{Site, wait_for};
use crate::undo::{picture, random_command, random_path, shell, write};

pub(crate) const GIT: &str =
    "git() { command git -c user.name=A -c user.email=a@example.com \"$@\"; }; ";

impl Site {
    /// The output of a person's own script, in which git has an identity.
    pub(crate) fn says(&self, script: &str) -> String {
        self.sh(&format!("{GIT} ({script}) > ../said"));
        self.read("../said").unwrap()
    }

    fn kept_files(&self) -> Vec<PathBuf> {
        let all = ignore::WalkBuilder::new(self.root().join("state/kept"))
            .standard_filters(false)
            .build();
        all.flatten().map(ignore::DirEntry::into_path).filter(|it| it.is_file()).collect()
    }
}

pub(crate) fn repository() -> Site {
    let site = Site::new();
    site.says("git init -qb main; echo 1 > a; git add a; git commit -qm first; echo 2 > a; git commit -qam second");
    site
}

#[tokio::test(flavor = "multi_thread")]
async fn undo_restores_exactly_the_job_s_changes_beside_a_second_writer() {
    let mut changed_steps = 0;
    for seed in 0..8 {
        let (site, mut random) = (repository(), fastrand::Rng::with_seed(seed));
        let paths: Vec<_> = (0..20).map(|_| random_path(&mut random)).collect();
        site.sh(&paths.iter().map(|it| random_command(&mut random, it) + "\n").collect::<String>());
        site.says("echo 'b\\nlog' > .gitignore; seq 500 > log; echo 3 > s; git add s; git stash -q; git branch side; mkdir mine");
        let without_git = || {
            let mut files = picture(&site.workspace());
            files.retain(|path, _| !path.starts_with(".git") && !path.starts_with("mine"));
            files
        };
        let history = || {
            site.says("git log --all --format='%H %D' --date-order; git stash list; git fsck --no-dangling 2>&1")
        };
        let (before, commits) = (without_git(), history());

        let mut job = site.job().id("j").grant(Grant::tool("*"));
        // Many of the files are then large.
        job.settings.undo.max_file_size = 300;
        let supervisor = site.supervisor().await;
        let gate = supervisor.gate(job).await.unwrap();
        let writer = "(exec 3>> log; while :; do echo more >&3; date +%N > tick; sleep 0.01; done) > /dev/null 2>&1 &";
        gate.call("shell", json!({ "command": writer })).await.unwrap();
        for step in 0..12 {
            let mut there =
                before.keys().skip(1).map(|it| it.display().to_string()).collect::<Vec<_>>();
            there.retain(|it| it != "log");
            let path = random
                .choice(there)
                .filter(|_| random.bool())
                .unwrap_or_else(|| random_path(&mut random));
            let command = match random.u8(..12) {
                0 => "git stash clear".into(),
                1 => "git branch -D side".into(),
                2 => "git update-ref refs/heads/main main~; git reflog expire --expire=now --all; git gc -q --prune=now".into(),
                3 => "rm -rf .git/objects .git/refs/heads .git/logs".into(),
                4 => format!("gzip -f '{path}'"),
                _ => random_command(&mut random, &path),
            };
            // The person writes while the command waits.
            let command = format!(
                "touch go; until test -e mine/{step}; do sleep 0.01; done; rm go; {command}"
            );
            let (workspace, mine) = (site.workspace(), format!("mine/{step}"));
            let person = std::thread::spawn(move || {
                wait_for("the command", || workspace.join("go").exists().then_some(()));
                std::fs::write(workspace.join(mine), "mine").unwrap();
            });
            gate.call("shell", json!({ "command": command })).await.unwrap();
            person.join().unwrap();
            changed_steps +=
                supervisor.diff("j", Some(step + 2)).await.map_or(0, |it| it.files.len().min(1));
        }
        gate.close().await;

        let after = without_git();
        let undone = supervisor.undo("j", Undo::default()).await.unwrap();
        assert!(undone.complete, "seed {seed}: {:?}", undone.remains);
        let now = without_git();
        let differ: Vec<_> =
            now.keys().chain(before.keys()).filter(|it| now.get(*it) != before.get(*it)).collect();
        assert!(differ.is_empty(), "seed {seed}: {differ:?}");
        assert_eq!(history(), commits, "seed {seed}");
        assert!((0..12).all(|step| site.read(&format!("mine/{step}")).is_some()), "seed {seed}");
        supervisor.undo("j", Undo::redo()).await.unwrap();
        assert_eq!(without_git(), after, "seed {seed}");
        supervisor.shutdown().await.unwrap();
    }
    assert!(changed_steps > 30, "only {changed_steps} steps changed anything");
}

#[test]
fn a_large_file_that_is_moved_or_removed_comes_back_without_a_copy() {
    let site = Site::new();
    site.sh("mkdir data ../out; seq 9000 | tee data/a b > ../out/c; echo walnut > data/.env");
    let inodes = || {
        ["data/a", "b", "../out/c", "data/.env"]
            .map(|it| site.workspace().join(it).metadata().unwrap().ino())
    };
    let (before, files) = (inodes(), picture(&site.workspace()));
    let settings =
        "[undo]\nmax_file_size = 1000\nmax_new_size = 1000\n[sandbox]\nwrite = ['../out']";
    site.changed_by(&[shell("mv data datasets; mv b c"), shell("rm c ../out/c")], settings);
    assert!(!site.flyball(&["diff", "j"]).exits(0).out.contains("walnut"));
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!((inodes(), picture(&site.workspace())), (before, files));
}

#[test]
fn an_ignored_file_comes_back_after_it_was_moved_to_a_name_that_is_not_ignored() {
    for later in ["true", "echo changed >> datasets/a", "rm -r datasets"] {
        let site = Site::new();
        site.sh("echo data > .gitignore; mkdir data; echo walnut > data/a");
        let before = picture(&site.workspace());
        site.changed_by(&[shell("mv data datasets"), shell(later)], "");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(picture(&site.workspace()), before, "{later}");
    }
}

#[test]
fn without_its_kept_files_an_undo_leaves_what_may_be_the_last_copy_and_fails() {
    let site = Site::new();
    site.sh("seq 9000 > log");
    site.changed_by(&[shell("gzip log")], "[undo]\nmax_file_size = 1000");
    site.sh("rm -r ../state/kept");
    assert!(site.flyball(&["undo", "j"]).exits(1).out.contains("may be the last copy"));
    site.sh("gunzip log.gz");
}

#[test]
fn what_cannot_be_kept_within_the_limit_is_not_destroyed() {
    let site = Site::new();
    site.sh("seq 9000 > large");
    let before = picture(&site.workspace());
    let server = site.changed_by(
        &[shell("echo gone > large"), shell("truncate -s 0 large")],
        "[undo]\nmax_new_size = 1000",
    );
    assert!(
        server.results().iter().all(|it| it.contains("`undo.max_new_size`")),
        "{:?}",
        server.results()
    );
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn a_write_that_keeps_the_size_and_time_or_goes_through_a_link_is_undone() {
    let site = Site::new();
    site.sh("echo ignored > .gitignore; echo one | tee ignored target hard; ln -s target soft; ln hard other");
    let before = picture(&site.workspace());
    let line = "cp -p ignored /tmp/t; echo two > ignored; touch -r /tmp/t ignored; echo two > soft; \
                exec 3< hard; echo two > /dev/fd/3; chmod 700 .";
    site.changed_by(&[shell(line)], "");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn generated_folders_are_not_kept_unless_git_tracks_them_or_work_is_moved_into_them() {
    let site = repository();
    site.says("mkdir -p node_modules/x web/node_modules data; echo walnut | tee node_modules/x/a web/node_modules/b data/c; git add web");
    site.changed_by(&[shell("mv data node_modules/; rm -r node_modules web")], "");
    assert!(site.flyball(&["undo", "j"]).exits(0).out.contains("generated folder"));
    let found =
        ["node_modules/x/a", "web/node_modules/b", "data/c"].map(|it| site.read(it).is_some());
    assert_eq!(found, [false, true, true]);
}

#[test]
fn what_a_file_tool_changes_in_a_generated_folder_is_taken_back() {
    let site = repository();
    site.sh("touch Cargo.toml; echo target > .gitignore; mkdir -p target node_modules/x");
    site.sh("echo walnut | tee target/results.csv node_modules/x/a node_modules/x/b");
    let before = picture(&site.workspace());
    let calls = [
        call("delete_file", json!({ "path": "target/results.csv" })),
        write("node_modules/x/a", "job"),
        write("node_modules/x/b", "job"),
        write("node_modules/x/new", "job"),
        // What commands do to such a file afterwards is the job's too, and so no conflict.
        shell("echo more >> node_modules/x/a"),
        shell(
            "cd node_modules; mv x old; mkdir x; chmod --reference old x; echo 1 > x/b; rm -r old",
        ),
    ];
    site.changed_by(&calls, "");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn kept_content_does_not_change_with_a_file_that_is_still_in_use() {
    let site = Site::new();
    site.sh(
        "echo data > .gitignore; mkdir data; echo walnut | tee data/a data/b; ln data/b ../other",
    );
    site.changed_by(&[shell("mv data/a moved; rm data/b")], "");
    site.sh("echo person | tee moved ../other");
    site.flyball(&["undo", "j", "--force"]).exits(0);
    assert_eq!(site.says("cat data/a data/b"), "walnut\nwalnut\n");
}

#[test]
fn a_file_that_was_moved_out_of_a_generated_folder_goes_back() {
    let site = Site::new();
    site.sh("touch Cargo.toml; mkdir -p target .venv/bin; echo walnut | tee target/a .venv/pyvenv.cfg .venv/bin/b");
    let before = picture(&site.workspace());
    site.changed_by(&[shell("mv target/a a; mv .venv other")], "");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_person_s_edit_of_a_file_that_the_job_renamed_and_then_packed_stops_an_undo() {
    let site = Site::new();
    site.put("a", "old");
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(site.job().id("j").grant(Grant::tool("*"))).await.unwrap();
    gate.call("shell", json!({ "command": "mv a b" })).await.unwrap();
    site.put("b", "the person's");
    gate.call("shell", json!({ "command": "gzip b" })).await.unwrap();
    gate.close().await;
    let refused = supervisor.undo("j", Undo::default()).await;
    assert!(matches!(refused, Err(flyball::Error::Conflicts(_))), "{refused:?}");
}

#[test]
fn kept_files_go_with_their_job() {
    let site = Site::new();
    site.sh("seq 9000 > large");
    site.changed_by(&[shell("rm large")], "[undo]\nmax_file_size = 1000");
    assert!(site.kept_files().iter().any(|it| it.metadata().unwrap().len() > 9000));
    site.flyball(&["audit", "prune", "--older-than", "0s"]).exits(0);
    assert_eq!(site.kept_files(), [""; 0].map(PathBuf::from));
}

#[test]
fn a_change_of_a_background_process_that_then_only_computes_belongs_to_its_own_step() {
    let site = Site::new();
    site.put("a", "old\n");
    // The command ends when that process has had half a second of processor time.
    let busy = "(echo new > a; while :; do :; done) &> /dev/null &
        until (( $(cut -d' ' -f14 /proc/$!/stat) > 50 )); do sleep 0.05; done";
    site.changed_by(&[shell(busy), shell("touch b"), shell("touch c"), shell("touch d")], "");
    site.flyball(&["undo", "j", "--step", "4"]).exits(0);
    assert_eq!((site.read("a").as_deref(), site.read("d")), (Some("new\n"), None));
}

#[test]
fn a_patch_leaves_out_ignored_links_and_a_new_environment_and_an_undo_still_takes_a_link_back() {
    let site = repository();
    site.sh("echo /out > .gitignore; mkdir out; ln -s old out/link");
    let line = "ln -sfn new out/link; ln -s a own
        mkdir .venv .venv/lib; ln -s lib .venv/lib64; echo home > .venv/pyvenv.cfg; touch .venv/lib/x";
    site.changed_by(&[shell(line)], "");
    let ran = site.flyball(&["diff", "j"]).exits(0);
    let patched = Vec::from_iter(ran.out.lines().filter(|it| it.starts_with("diff ")));
    assert_eq!(patched, ["diff --git a/own b/own"]);
    assert!(ran.err.contains("out/link") && ran.err.contains(".venv"), "{}", ran.err);
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.says("readlink out/link"), "old\n");
}

#[test]
fn an_ignored_file_has_no_patch_though_its_rule_goes_in_the_same_call() {
    let site = repository();
    site.sh("mkdir svc; echo local | tee .gitignore > svc/.gitignore; echo new >> .gitignore; echo walnut | tee local > svc/local");
    let before = picture(&site.workspace());
    site.changed_by(&[shell("rm -r svc .gitignore; echo job | tee -a local new")], "");
    let patch = site.flyball(&["diff", "j"]).exits(0).out;
    assert!(!patch.contains("walnut") && patch.contains("+++ b/new"), "{patch}");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn a_tracked_file_has_its_patch_though_it_is_listed_as_ignored_or_its_folder_as_generated() {
    let site = repository();
    site.says(
        "echo '*.lock' > .gitignore; mkdir node_modules; echo 1 | tee own.lock a.lock b.lock > node_modules/c
        git add -f a.lock b.lock node_modules; git commit -qm more",
    );
    let steps = [
        "echo 2 | tee own.lock > a.lock; git rm -q b.lock; rm -r node_modules",
        "git checkout -q node_modules; echo 2 > node_modules/c",
    ];
    site.changed_by(&steps.map(shell), "");
    let patch = site.flyball(&["diff", "j"]).exits(0).out;
    let patched = Vec::from_iter(patch.lines().filter_map(|it| it.strip_prefix("--- a/")));
    assert_eq!(patched, ["a.lock", "b.lock", "node_modules/c"]);
}

#[test]
fn a_tracked_file_in_a_generated_folder_comes_back_though_the_job_untracked_it_first() {
    for untrack in ["git rm -rqf --cached node_modules", "rm -r .git"] {
        let site = repository();
        site.says(
            "mkdir node_modules; echo 1 > node_modules/a; git add .; echo own >> node_modules/a",
        );
        site.changed_by(&[shell(untrack), shell("rm -r node_modules")], "");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(site.read("node_modules/a").as_deref(), Some("1\nown\n"), "{untrack}");
    }
}

/// pip moves what it uninstalls to `/tmp`. Between two mounts, `mv` tries a rename, and then copies and removes.
#[test]
fn an_undo_is_whole_after_files_were_moved_from_a_generated_folder_to_another_mount() {
    let site = Site::new();
    site.sh("mkdir ../out node_modules; echo old | tee node_modules/a > node_modules/b");
    let line =
        "mv node_modules/a /tmp; echo new > node_modules/a; mv node_modules/b ../out; touch own";
    site.changed_by(&[shell(line)], "[sandbox]\nwrite = ['../out']");
    site.flyball(&["undo", "j"]).exits(0);
    let now = ["node_modules/a", "node_modules/b", "../out/b", "own"].map(|it| site.read(it));
    assert_eq!(now.each_ref().map(Option::as_deref), [Some("new\n"), Some("old\n"), None, None]);
}

/// Runs `command` as the job `j`. It waits at `$PAUSE` until the job's writes so far are logged as over and
/// the person's `script` has run.
fn beside_a_person(site: &Site, command: &str, script: &str) {
    let pause = ": > paused; until test -e resume; do sleep 0.01; done";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // One process's paths settle in order, and this one is in the log a second time once it has.
            let is_settled = |log: &PathBuf| {
                let text = std::fs::read(log).unwrap_or_default();
                text.windows(7).filter(|it| it == b"/paused").count() > 1
            };
            wait_for("the pause", || site.kept_files().iter().any(is_settled).then_some(()));
            site.sh(&format!("{script}; touch resume"));
        });
        site.changed_by(&[shell(&command.replace("$PAUSE", pause))], "");
    });
}

#[test]
fn a_person_s_change_of_a_file_that_the_running_call_has_changed_stops_an_undo() {
    for (command, script) in [
        ("echo job > a; $PAUSE", "echo own > a"),
        ("sed -i s/old/job/ a; $PAUSE", "echo own > new; mv new a"),
        ("echo job > a; $PAUSE; echo more >> a", "echo own >> a"),
        ("rm a; $PAUSE", "echo own > a"),
        ("echo job > b; $PAUSE; gzip b", "echo own > b"),
    ] {
        let site = Site::new();
        site.put("a", "old\n");
        beside_a_person(&site, command, script);
        let left = picture(&site.workspace());
        let refused = site.flyball(&["undo", "j"]).exits(1);
        assert!(refused.err.contains("changed it too"), "{command}: {}", refused.err);
        assert_eq!(picture(&site.workspace()), left, "{command}");
        site.flyball(&["undo", "j", "--force"]).exits(0);
        assert_eq!(site.read("a").unwrap(), "old\n", "{command}");
        site.flyball(&["undo", "j", "--redo"]).exits(0);
        assert_eq!(picture(&site.workspace()), left, "{command}");
    }
}

#[test]
fn a_person_s_change_of_a_file_that_the_running_call_has_only_opened_stays() {
    let site = Site::new();
    site.put("a", "old\n");
    beside_a_person(&site, ": >> a; rm -f b; $PAUSE", "echo own | tee a > b");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.says("cat a b; ls"), "own\nown\na\nb\nresume\n");
}

#[test]
fn the_job_s_own_later_changes_in_a_call_are_not_taken_for_another_s() {
    let set_time = "python3 -c 'import os; os.utime(\"a\", (1, 1))'";
    for command in [
        "exec 3> a; $PAUSE; echo late >&3".to_owned(),
        format!("echo job > a; $PAUSE; {set_time}"),
        "echo job > a; $PAUSE; python3 -c 'import os; os.utime(0, (1, 1))' < a".into(),
        "echo job > a; $PAUSE; chmod 600 a; ln a b; echo more >> b".into(),
        "mkdir venv; echo 1 > venv/x; $PAUSE; touch venv/pyvenv.cfg; echo 22 > venv/x".into(),
    ] {
        let site = Site::new();
        site.put("a", "old\n");
        beside_a_person(&site, &command, "true");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(site.read("a").unwrap(), "old\n", "{command}");
    }
}

#[test]
fn a_write_through_a_link_that_the_job_has_just_made_is_undone() {
    let site = Site::new();
    site.sh("echo old | tee a > b; ln b c");
    site.changed_by(&[shell("echo new >> b; ln a d; echo new >> d")], "");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.says("cat *"), "old\nold\nold\n");
}

#[test]
fn a_file_that_an_earlier_call_has_only_moved_is_not_destroyed_past_the_limit() {
    for (first, second) in
        [("mv large b", "echo gone > b"), ("chmod +x large", "echo gone > large")]
    {
        let site = Site::new();
        site.sh("seq 9000 > large");
        let before = picture(&site.workspace());
        let settings = "[undo]\nmax_file_size = 1000\nmax_new_size = 1000";
        let server = site.changed_by(&[shell(first), shell(second)], settings);
        assert!(server.results()[1].contains("`undo.max_new_size`"), "{:?}", server.results());
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(picture(&site.workspace()), before, "{first}");
    }
}

#[test]
fn versions_of_the_job_s_own_large_file_leave_room_for_a_person_s_file() {
    let site = Site::new();
    site.sh("head -c 4000 /dev/zero > own");
    let mut calls: Vec<_> =
        (0..7).map(|n| shell(&format!("yes {n} | head -c 2000 > log"))).collect();
    calls.push(shell("echo job > own"));
    let server = site.changed_by(&calls, "[undo]\nmax_file_size = 1000\nmax_new_size = 10000");
    assert_eq!(site.read("own").unwrap(), "job\n", "{:?}", server.results());
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.read("own").unwrap().len(), 4000);
}

#[test]
fn a_large_file_is_still_known_after_the_job_has_set_its_time() {
    let site = Site::new();
    site.sh("seq 9000 > large");
    let before = picture(&site.workspace());
    let set_times = "python3 -c 'import os; [os.utime(it, (1, 1)) for it in os.listdir()]'";
    let calls = ["mv large moved; seq 8000 > made", set_times].map(shell);
    site.changed_by(&calls, "[undo]\nmax_file_size = 1000");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}

#[test]
fn a_virtual_environment_that_the_job_made_is_left_whole() {
    let site = Site::new();
    site.changed_by(&[shell("mkdir -p venv/bin; touch venv/pyvenv.cfg venv/bin/python a")], "");
    assert!(site.flyball(&["undo", "j"]).exits(0).out.contains("generated folder"));
    assert_eq!(site.says("ls . venv"), ".:\nvenv\n\nvenv:\nbin\npyvenv.cfg\n");
}

#[test]
fn a_file_that_an_earlier_call_has_only_opened_is_kept_when_it_is_written() {
    let site = Site::new();
    site.sh("head -c 8000 /dev/zero > large");
    let settings = "[undo]\nmax_file_size = 1000\nmax_new_size = 10000";
    site.changed_by(&[": >> large", "echo job > large"].map(shell), settings);
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.read("large").unwrap().len(), 8000);
}

#[test]
fn a_mode_that_a_copy_has_set_is_undone() {
    let site = Site::new();
    site.sh("mkdir -m 700 from; mkdir -m 755 to");
    let before = picture(&site.workspace());
    site.changed_by(&[shell("cp -a from/. to")], "");
    assert_ne!(picture(&site.workspace()), before);
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(picture(&site.workspace()), before);
}
