//! Git works, and nothing that a job leaves behind makes it run a program later.

use std::os::unix::fs::symlink;
use std::process::Command;

use flyball_actors::sandbox::SandboxLevel;
use flyball_actors::workspace::{Workspace, git_controls};
use flyball_policies::boundary::{Boundary, Rule, Scope};

use crate::site::{Site, fails, printed, runtime, sh, succeeds, until};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        everyday_work_goes_and_leaves_secrets_out,
        a_hidden_file_that_git_tracks_stays_as_it_was_committed,
        harmless_settings_are_written_and_a_remote_cannot_be_redirected,
        a_job_can_make_clone_and_remove_repositories,
        hooks_and_settings_cannot_be_changed_or_swapped,
        hooks_that_are_kept_among_the_project_s_files_are_protected,
        what_is_planted_in_a_new_repository_is_quarantined,
        a_repository_cannot_be_pointed_at_other_settings,
        a_folder_cannot_be_dressed_as_a_repository,
        what_was_planted_is_quarantined_when_the_runtime_is_killed,
        a_hook_that_a_person_adds_between_calls_is_kept,
    ]
}

/// Runs a line outside the sandbox, as the user would.
pub(crate) fn outside(site: &Site, line: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(&site.rules.workspace);
    printed(shell.env("HOME", site.root.join("home")).env("GIT_CEILING_DIRECTORIES", &site.root))
}

pub(crate) fn repository() -> Site {
    let site = Site::new();
    site.put("../home/.gitconfig", "[user]\nname = Fig\nemail = fig@example.com\n");
    site.put("a", "1\n");
    outside(&site, "git init -qb main && git add a && git commit -qm first");
    site
}

async fn everyday_work_goes_and_leaves_secrets_out() {
    let site = repository();
    site.put(".env", "walnut");
    let worker = site.worker(SandboxLevel::Full).await;
    for line in [
        "git switch -qc config && echo 2 >> a && echo 1 > b && git add -A && git commit -qm second",
        "echo 3 >> a && git stash -q && git switch -q main && git merge -q config && git tag v1",
        "git worktree add -q tree config && git -C tree status",
        "git -C tree commit -q --allow-empty -m third && git worktree remove tree && git gc -q",
    ] {
        succeeds(&worker, line).await;
    }
    assert_eq!(
        outside(&site, "git log --format=%an:%s; git ls-files"),
        "Fig:second\nFig:first\na\nb\n"
    );
    assert_eq!(site.violations(), []);
}

async fn a_hidden_file_that_git_tracks_stays_as_it_was_committed() {
    let mut site = repository();
    outside(&site, "mkdir hr; echo old | tee tls.pem hr/pay; git add .; git commit -qm key");
    outside(&site, "echo walnut | tee tls.pem hr/pay");
    site.rules.deny.push("hr".into());
    let worker = site.worker(SandboxLevel::Full).await;
    let line = "echo 2 >> a; git status -s; git stash -q; git stash pop -q; git add -A; git commit -qm second";
    assert_eq!(succeeds(&worker, line).await, " M a\n");
    assert_eq!(outside(&site, "git show HEAD:a HEAD:tls.pem HEAD:hr/pay"), "1\n2\nold\nold\n");
    assert_eq!(outside(&site, "git status -s"), " M hr/pay\n M tls.pem\n");
}

async fn harmless_settings_are_written_and_a_remote_cannot_be_redirected() {
    let site = repository();
    outside(&site, "git branch topic; git clone -q --bare . far.git; git branch -qD topic");
    outside(&site, "git remote add origin far.git; git fetch -q; git config alias.up '!echo up'");
    let worker = site.worker(SandboxLevel::Full).await;
    for line in [
        "git checkout -q topic",
        "git switch -qc fix && git push -qu origin fix && git branch -m fix repair",
        "git config user.name Plum && git remote add fork ../fork.git",
        "git switch -q main && git branch -qD topic",
    ] {
        assert_eq!(succeeds(&worker, line).await, "");
    }
    assert_eq!(site.violations(), []);
    let settings =
        "git config --get-regexp 'branch|alias|fork.url'; git config user.name; ls .git/*.lock";
    let expected = "alias.up !echo up\nbranch.repair.remote origin\nbranch.repair.merge refs/heads/fix\n\
                    remote.fork.url ../fork.git\nPlum\n";
    assert_eq!(outside(&site, settings), expected);

    let before = site.read(".git/config");
    for (line, key) in [
        ("git config core.fsmonitor x", "core.fsmonitor"),
        ("git config alias.up '!other'", "alias.up"),
        ("git remote set-url --push origin https://example.com/a", "remote.origin.pushurl"),
        (
            "echo '[include]' > .git/config.lock; echo path=x >> .git/config.lock; mv .git/config.lock .git/config",
            "include.path",
        ),
    ] {
        let done = sh(&worker, line).await;
        assert!(done.hint.as_ref().is_some_and(|it| it.contains(key)), "{done:?}");
    }
    assert_eq!(site.read(".git/config"), before);
}

async fn a_job_can_make_clone_and_remove_repositories() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    for line in [
        "git clone -q . copy && git init -q --bare far.git",
        "cd copy && git remote add far ../far.git && git config user.name Plum",
        "cd copy && git commit -q --allow-empty -m more && git push -qu far main",
        "rm -rf copy far.git && mkdir cache && touch cache/.git",
    ] {
        succeeds(&worker, line).await;
    }
    assert_eq!(site.violations(), []);
}

async fn hooks_and_settings_cannot_be_changed_or_swapped() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    for line in
        ["echo x > .git/hooks/pre-commit", "echo x >> .git/config", "git config core.pager x"]
    {
        let done = sh(&worker, line).await;
        assert!(done.hint.as_ref().is_some_and(|it| it.contains("only a person")), "{done:?}");
    }
    for line in ["mv .git old", "mv .git/hooks old", "rm .git/config", "ln .git/config alias"] {
        fails(&worker, line).await;
    }
    assert_eq!(site.read(".git/hooks/pre-commit"), None);
}

async fn hooks_that_are_kept_among_the_project_s_files_are_protected() {
    let mut site = repository();
    for path in ["hooks/pre-commit", "tools/check", "team.conf"] {
        site.put(path, "");
    }
    symlink("../../tools/check", site.root.join("work/.git/hooks/pre-push")).unwrap();
    site.put("team.conf", "[core]\nhooksPath = hooks");
    outside(&site, "git config include.path ../team.conf");
    site.rules.protected = git_controls(&site.rules);
    let worker = site.worker(SandboxLevel::Full).await;
    for path in ["hooks/pre-commit", "hooks/new", "tools/check", "team.conf"] {
        fails(&worker, &format!("echo x >> {path}")).await;
    }
    succeeds(&worker, "echo x > tools/other").await;
}

async fn what_is_planted_in_a_new_repository_is_quarantined() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    let line = "git init -q new && cd new && git config core.fsmonitor 'touch ran' && git config user.name Plum \
                && printf '#!/bin/sh\\ntouch ran' > .git/hooks/pre-commit && chmod +x .git/hooks/*";
    assert!(sh(&worker, line).await.hint.unwrap().contains("moved aside"));
    assert_eq!(site.violations(), [(Scope::Write, Rule::Git); 2]);
    let author = outside(
        &site,
        "cd new; git status -s; git commit -q --allow-empty -m x; git log --format=%an",
    );
    assert_eq!((&*author, site.read("new/ran")), ("Plum\n", None));
}

const ARMED: &str =
    r"printf '[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor=touch ran\n'";

async fn a_repository_cannot_be_pointed_at_other_settings() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    let line = format!(
        "mkdir other sub; cp -r .git/objects .git/refs other; {ARMED} > other/config; \
         echo ../other > .git/commondir; echo 'gitdir: ../other' > sub/.git"
    );
    succeeds(&worker, &line).await;
    assert_eq!((site.read(".git/commondir"), site.read("sub/.git")), (None, None));
}

async fn a_folder_cannot_be_dressed_as_a_repository() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    // With a broken `.git`, git takes the folder itself for the repository.
    succeeds(&worker, &format!("cp -r .git/objects .git/refs .git/index .; {ARMED} > config"))
        .await;
    succeeds(&worker, "mkdir hooks; echo x > hooks/pre-commit").await;
    succeeds(&worker, "mv .git/HEAD .").await;
    outside(&site, "git status");
    assert_eq!((site.read("ran"), site.read("hooks/pre-commit")), (None, None));

    let files = Workspace::new(Boundary::new(site.rules.clone()).unwrap());
    let write = |path| files.write(&site.rules.workspace.join(path), b"x");
    assert!(write("config").is_err() && write("hooks/pre-commit").is_err());
    assert!(["b/config", "b/objects/x", "b/refs/x"].into_iter().all(|path| write(path).is_ok()));
    assert!(write("b/HEAD").is_err());
}

async fn what_was_planted_is_quarantined_when_the_runtime_is_killed() {
    let site = repository();
    let line = "git init -q new; echo x > new/.git/hooks/pre-commit; touch ready; sleep 60";
    let mut runtime = runtime(&site.confinement(SandboxLevel::Full), line).spawn().unwrap();
    until("the hook", || site.read("ready").is_some()).await;
    runtime.kill().unwrap();
    runtime.wait().unwrap();
    until("the hook to go", || site.read("new/.git/hooks/pre-commit").is_none()).await;
}

async fn a_hook_that_a_person_adds_between_calls_is_kept() {
    let site = repository();
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "true").await;
    site.put(".git/hooks/pre-push", "mine");
    outside(&site, "git config core.pager less");
    fails(&worker, "echo x >> .git/config").await;
    worker.stop().await;
    assert_eq!(site.read(".git/hooks/pre-push").unwrap(), "mine");
    assert_eq!(outside(&site, "git config core.pager"), "less\n");
}
