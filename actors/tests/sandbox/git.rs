//! Git works, and nothing that a job leaves behind makes it run a program later.

use std::os::unix::fs::symlink;
use std::process::Command;

use flyball_actors::sandbox::Level;
use flyball_actors::workspace::{Workspace, git_controls};
use flyball_policies::boundary::{Boundary, Rule, Scope};

use crate::site::{Site, fails, printed, runtime, sh, succeeds, until};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        everyday_work_goes_and_leaves_secrets_out,
        a_tracked_secret_stays_as_it_was_committed,
        a_job_can_make_clone_and_remove_repositories,
        hooks_and_settings_cannot_be_changed_or_swapped,
        hooks_that_are_kept_among_the_project_s_files_are_protected,
        what_is_planted_in_a_new_repository_is_disarmed,
        a_repository_cannot_be_pointed_at_other_settings,
        a_folder_cannot_be_dressed_as_a_repository,
        what_was_planted_is_disarmed_when_the_runtime_is_killed,
        a_hook_that_a_person_adds_between_calls_is_kept,
    ]
}

/// Runs a line outside the sandbox, as the user would.
fn outside(site: &Site, line: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(&site.rules.workspace);
    printed(shell.env("HOME", site.root.join("home")).env("GIT_CEILING_DIRECTORIES", &site.root))
}

fn repository() -> Site {
    let site = Site::new();
    site.put("../home/.gitconfig", "[user]\nname = Fig\nemail = fig@example.com\n");
    site.put("a", "1\n");
    outside(&site, "git init -qb main && git add a && git commit -qm first");
    site
}

async fn everyday_work_goes_and_leaves_secrets_out() {
    let site = repository();
    site.put(".env", "walnut");
    let worker = site.worker(Level::Full).await;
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

async fn a_tracked_secret_stays_as_it_was_committed() {
    let site = repository();
    outside(
        &site,
        "echo old > tls.pem; git add tls.pem; git commit -qm key; echo walnut > tls.pem",
    );
    let worker = site.worker(Level::Full).await;
    let done = sh(&worker, "echo 2 >> a; git diff; git commit -am second").await;
    assert!(!done.output.contains("walnut") && done.hint.unwrap().contains("':!FILE'"));
    succeeds(&worker, "git add -A -- ':!tls.pem' && git commit -qm second").await;
    assert_eq!(outside(&site, "git show HEAD:a HEAD:tls.pem"), "1\n2\nold\n");
}

async fn a_job_can_make_clone_and_remove_repositories() {
    let site = repository();
    let worker = site.worker(Level::Full).await;
    for line in [
        "git clone -q . copy && git init -q --bare far.git",
        "cd copy && git remote add far ../far.git && git config user.name Plum",
        "cd copy && git commit -q --allow-empty -m more && git push -qu far main",
        "rm -rf copy far.git",
    ] {
        succeeds(&worker, line).await;
    }
    assert_eq!(site.violations(), []);
}

async fn hooks_and_settings_cannot_be_changed_or_swapped() {
    let site = repository();
    let worker = site.worker(Level::Full).await;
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
    for path in ["hooks/pre-commit", "tools/check", "shared.conf"] {
        site.put(path, "");
    }
    symlink("../../tools/check", site.root.join("work/.git/hooks/pre-push")).unwrap();
    site.put("shared.conf", "[core]\nhooksPath = hooks");
    outside(&site, "git config include.path ../shared.conf");
    site.rules.protected = git_controls(&site.rules);
    let worker = site.worker(Level::Full).await;
    for path in ["hooks/pre-commit", "hooks/new", "tools/check", "shared.conf"] {
        fails(&worker, &format!("echo x >> {path}")).await;
    }
    succeeds(&worker, "echo x > tools/other").await;
}

async fn what_is_planted_in_a_new_repository_is_disarmed() {
    let site = repository();
    let worker = site.worker(Level::Full).await;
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
    let worker = site.worker(Level::Full).await;
    let line = format!(
        "mkdir other sub; cp -r .git/objects .git/refs other; {ARMED} > other/config; \
         echo ../other > .git/commondir; echo 'gitdir: ../other' > sub/.git"
    );
    succeeds(&worker, &line).await;
    assert_eq!((site.read(".git/commondir"), site.read("sub/.git")), (None, None));
}

async fn a_folder_cannot_be_dressed_as_a_repository() {
    let site = repository();
    let worker = site.worker(Level::Full).await;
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

async fn what_was_planted_is_disarmed_when_the_runtime_is_killed() {
    let site = repository();
    let line = "git init -q new; echo x > new/.git/hooks/pre-commit; touch ready; sleep 60";
    let mut runtime = runtime(&site.confinement(Level::Full), line).spawn().unwrap();
    until("the hook", || site.read("ready").is_some()).await;
    runtime.kill().unwrap();
    runtime.wait().unwrap();
    until("the hook to go", || site.read("new/.git/hooks/pre-commit").is_none()).await;
}

async fn a_hook_that_a_person_adds_between_calls_is_kept() {
    let site = repository();
    let worker = site.worker(Level::Full).await;
    succeeds(&worker, "true").await;
    site.put(".git/hooks/pre-push", "mine");
    outside(&site, "git config core.pager less");
    fails(&worker, "echo x >> .git/config").await;
    worker.stop().await;
    assert_eq!(site.read(".git/hooks/pre-push").unwrap(), "mine");
    assert_eq!(outside(&site, "git config core.pager"), "less\n");
}
