//! Git as people have it set up: worktrees, packages of a larger repository, submodules and their own settings.

use flyball_actors::sandbox::{SandboxLevel, Worker};
use flyball_actors::workspace::{git_controls, outer_repository};

use crate::git::{outside, repository};
use crate::site::{Site, fails, sh, succeeds};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = trials![
        a_linked_worktree_takes_commits_and_leaves_the_others_alone,
        a_package_commits_without_seeing_or_deleting_the_other_files,
        a_package_cannot_move_the_index_away_from_files_that_it_cannot_change,
        a_switch_that_cannot_write_a_protected_or_hidden_file_fails,
        a_submodule_works_as_the_workspace_and_inside_it,
        a_repository_that_does_not_own_the_workspace_stays_closed,
        included_and_conditional_settings_hold_without_their_credentials,
    ];
    all.extend(trials![needs "git-lfs": a_large_file_is_committed_as_a_pointer]);
    all
}

/// A worker whose workspace is `folder`, from the site's first workspace.
async fn work_in(site: &mut Site, folder: &str) -> Worker {
    site.rules.workspace = site.rules.workspace.join(folder).canonicalize().unwrap();
    site.rules.repository = outer_repository(&site.rules);
    site.rules.protected = git_controls(&site.rules);
    site.worker(SandboxLevel::Full).await
}

/// A repository with the package `web`, and a person's unfinished work beside it.
fn larger_repository() -> Site {
    let site = repository();
    for (path, text) in
        [(".gitignore", "*.log\n"), ("api/b", "1\n"), ("api/c", "1\n"), ("web/c", "1\n")]
    {
        site.put(path, text);
    }
    outside(&site, "git add -A; git commit -qm packages; echo walnut | tee api/b api/new");
    site
}

async fn a_linked_worktree_takes_commits_and_leaves_the_others_alone() {
    let mut site = repository();
    outside(&site, "git worktree add -q ../side; git worktree add -q ../other; echo walnut > a");
    let worker = work_in(&mut site, "../side").await;
    succeeds(&worker, "echo 2 >> a && git commit -qam second && git config user.name Plum").await;
    succeeds(&worker, "git worktree prune && git gc -q").await;
    for line in ["cat ../work/a", "echo x > ../work/.git/hooks/pre-push", "git config core.pager x"]
    {
        fails(&worker, line).await;
    }
    assert_eq!(
        outside(&site, "git log --format=%s side; git -C ../other status -sb"),
        "second\nfirst\n## other\n"
    );
}

async fn a_package_commits_without_seeing_or_deleting_the_other_files() {
    let mut site = larger_repository();
    outside(&site, "git update-index --index-version 4; git update-index --skip-worktree api/c");
    let worker = work_in(&mut site, "web").await;
    assert_eq!(succeeds(&worker, "git status -s; git diff HEAD; git ls-files -d :/").await, "");
    fails(&worker, "cat ../api/b").await;
    for line in [
        "echo 2 >> c && touch d x.log && git add -A :/ && git commit -qm all",
        "echo 3 >> c && git stash -q && git stash pop -q && git commit -qm partial -- :/",
        "echo 4 >> c && git commit -qam tracked && git reset -q --hard HEAD~ && git switch -qc topic",
        "git init -q /tmp/new && cd /tmp/new && touch x && git add x && test \"$(git ls-files)\" = x",
    ] {
        assert_eq!(succeeds(&worker, line).await, "");
    }
    assert_eq!(outside(&site, "git diff --name-status HEAD~2 HEAD"), "M\tweb/c\nA\tweb/d\n");
    assert_eq!(outside(&site, "git status --porcelain"), " M api/b\n?? api/new\n");
    assert_eq!(outside(&site, "cd ..; git ls-files -t | grep -v ^H"), "S api/c\n");
}

async fn a_package_cannot_move_the_index_away_from_files_that_it_cannot_change() {
    let mut site = larger_repository();
    outside(
        &site,
        "git switch -qc other; touch api/d; git add api/d; git commit -qm d; git switch -q main",
    );
    let worker = work_in(&mut site, "web").await;
    for (line, path) in [
        ("git switch other", "`api`"),
        ("git merge other", "`api`"),
        ("git rm -q --sparse --cached ../api/c", "api/c"),
    ] {
        let hint = sh(&worker, line).await.hint.unwrap();
        assert!(hint.contains(path) && hint.contains("`sandbox.write`"), "{hint}");
    }
    assert_eq!(outside(&site, "git status --porcelain -b"), "## main\n M api/b\n?? api/new\n");
}

async fn a_switch_that_cannot_write_a_protected_or_hidden_file_fails() {
    let mut site = repository();
    site.put("hooks/check", "old");
    outside(
        &site,
        "echo .env > .gitignore; git add -A; git commit -qm hooks; git config core.hooksPath hooks",
    );
    outside(
        &site,
        "git switch -qc newer; echo new > hooks/check; git commit -qam newer; git switch -q main",
    );
    outside(
        &site,
        "git switch -qc older; touch .env; git add -f .env; git commit -qm older; git switch -q main",
    );
    site.put(".env", "walnut");
    site.put("hooks/added", "");
    let worker = work_in(&mut site, ".").await;
    for (line, path) in [("git switch newer", "hooks/check"), ("git switch older", ".env")] {
        let done = sh(&worker, line).await;
        assert!(done.hint.as_ref().is_some_and(|it| it.contains(path)), "{done:?}");
        assert_eq!(outside(&site, "git status -sb"), "## main\n?? hooks/added\n");
    }
    succeeds(&worker, "git add -A && git reset -q && git add -A && git commit -qm added").await;
}

async fn a_submodule_works_as_the_workspace_and_inside_it() {
    let mut site = repository();
    outside(&site, "git config --global protocol.file.allow always; git clone -q . ../library");
    outside(
        &site,
        "git submodule -q add ../library; git commit -qm library; git submodule -q deinit library",
    );
    let worker = work_in(&mut site, ".").await;
    let line = "git submodule -q update --init && git -C library commit -q --allow-empty -m in && git commit -qam moved";
    succeeds(&worker, line).await;
    assert_eq!(site.violations(), []);
    worker.stop().await;

    let worker = work_in(&mut site, ".").await;
    let line = "git submodule -q deinit -f library && ls -A library && git submodule -q update --init 2>/dev/null";
    assert_eq!(succeeds(&worker, line).await, "");
    worker.stop().await;

    let worker = work_in(&mut site, "library").await;
    succeeds(&worker, "echo 2 >> a && git commit -qam alone").await;
    fails(&worker, "cat ../a").await;
    assert_eq!(outside(&site, "git log --format=%s"), "alone\nin\nfirst\n");
}

async fn a_repository_that_does_not_own_the_workspace_stays_closed() {
    let mut site = repository();
    let top = site.rules.workspace.clone();
    site.put("untracked/x", "");
    site.put("../forged/.git", &format!("gitdir: {}/.git\n", top.display()));
    for folder in ["untracked", "../forged"] {
        site.rules.workspace.clone_from(&top);
        fails(&work_in(&mut site, folder).await, "git show HEAD:a").await;
        assert_eq!(site.rules.repository, None);
    }
}

async fn included_and_conditional_settings_hold_without_their_credentials() {
    let mut site = repository();
    let settings = format!(
        "[include]\npath = plain\n[includeIf \"gitdir:{}/\"]\npath = at-work\n[includeIf \"gitdir:/none/\"]\npath = unused\n",
        site.rules.workspace.display()
    );
    let plain = "[alias]\nsay = \"!echo \\\"a b\\\"\"\n[core]\nhooksPath = ~/hooks\n[commit]\ngpgSign\n\
                 [http]\nextraHeader = X: walnut\n[url \"https://walnut@example.com/\"]\ninsteadOf = e:\n[github]\ntoken = walnut\n";
    site.put("../home/.gitconfig", &settings);
    site.put("../home/plain", plain);
    site.put("../home/at-work", "[user]\nname = Quince\nemail = quince@example.com\n");
    site.put("../home/unused", "[user]\nname = Sloe\n");
    site.put("../home/hooks/commit-msg", "#!/bin/sh\necho checked >> \"$1\"\n");
    site.put("../team", "[alias]\nmore = !echo more\n");
    outside(&site, "git config include.path ../../team");
    let worker = work_in(&mut site, ".").await;
    let line = "git say; git more; git commit -q --allow-empty -m it; git log -1 --format='%an %s'";
    assert_eq!(succeeds(&worker, line).await, "a b\nmore\nQuince it checked\n");
    assert!(!succeeds(&worker, "git config --list").await.contains("walnut"));
}

async fn a_large_file_is_committed_as_a_pointer() {
    let mut site = repository();
    outside(&site, "git lfs install; git lfs track '*.bin'; git add -A; git commit -qm lfs");
    let worker = work_in(&mut site, ".").await;
    let line = "head -c 9000 /dev/zero > a.bin; git add -A; git commit -qm a; rm a.bin; git checkout -q .; wc -c < a.bin";
    assert_eq!(succeeds(&worker, line).await, "9000\n");
    assert!(outside(&site, "git show HEAD:a.bin").starts_with("version https://git-lfs"));

    // A clone of the job's own keeps the hook that sends large files with a push.
    succeeds(&worker, "git clone -q . copy && cd copy && git lfs install --local").await;
    assert!(site.read("copy/.git/hooks/pre-push").is_some() && site.violations().is_empty());
}
