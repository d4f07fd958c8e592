//! What an undo does to repositories: the workspace's own, and those that the job made.

use crate::site::Site;
use crate::undo::{picture, shell};
use crate::undo_log::{GIT, repository};

#[test]
fn added_commits_stay_and_lost_ones_come_back() {
    for (line, expected) in [
        ("echo 3 > a; git commit -qam third", "third second first "),
        ("git commit -qa --allow-empty -m third; git gc -q --prune=now", "third second first "),
        ("git reset -q --hard HEAD~", "second first "),
        (
            "git commit -q --amend -m amended; git reflog expire --expire=now --all; git gc -q --prune=now",
            "second first ",
        ),
        ("rm -rf .git", "second first "),
    ] {
        let site = repository();
        site.changed_by(&[shell(&format!("{GIT}{line}"))], "");
        site.flyball(&["undo", "j"]).exits(0);
        let log = site.says("git fsck --no-dangling; git log --format=%s | tr '\\n' ' '");
        assert_eq!((&*log, site.read("a").unwrap()), (expected, "2\n".into()), "{line}");
        assert_eq!(
            site.says("git log --all --format=%s").contains("amended"),
            line.contains("amended")
        );
    }
}

#[test]
fn a_person_s_staged_work_and_stash_come_back() {
    let site = repository();
    site.says("echo stashed > a; git stash -q; echo staged > a; git add a; echo unstaged > a");
    site.changed_by(&[shell("git reset -q --hard; git stash drop -q")], "");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.says("git show stash@{0}:a :a; cat a"), "stashed\nstaged\nunstaged\n");
}

#[test]
fn an_unfinished_rebase_is_taken_back_also_after_a_person_has_looked_at_it() {
    let site = repository();
    site.says("git switch -qc topic HEAD~; echo 3 > a; git commit -qam topic");
    site.changed_by(&[shell(&format!("{GIT}git rebase main"))], "");
    site.says("cp .git/index ../index; mv ../index .git/index; touch .git/index; git status");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!(site.says("git status -sb; cat a; ls .git | grep rebase || true"), "## topic\n3\n");
}

#[test]
fn the_index_comes_back_beside_a_new_branch_at_the_same_commit() {
    for line in
        ["git branch backup; git reset -q --hard", "git switch -qc fix; echo job > a; git add a"]
    {
        let site = repository();
        site.says("echo staged > a; git add a; echo unstaged > a");
        site.changed_by(&[shell(line)], "");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(
            site.says("git show :a; cat a; git branch | wc -l"),
            "staged\nunstaged\n2\n",
            "{line}"
        );
    }
}

#[test]
fn a_repository_that_the_job_made_goes_and_a_redo_brings_it_back() {
    for line in [
        "git clone -q . deps/lib",
        "git clone -q --no-local . deps/lib; cd deps/lib; echo 3 > a; git commit -qam third",
        "git clone -q . deps/lib; cd deps/lib; git worktree add -q ../tree",
        "git clone -q . deps/lib; echo true > deps/lib/.git/hooks/pre-commit",
        "git worktree add -q --detach deps/lib",
    ] {
        let site = repository();
        let before = picture(&site.workspace());
        site.changed_by(&[shell(&format!("{GIT}set -e; {line}"))], "");
        // A person's prompt or editor looks at the new repository.
        let log = site.says("cd deps/lib; cp -p a b; mv b a; git status -s; git log --format=%H");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(picture(&site.workspace()), before, "{line}");
        site.flyball(&["undo", "j", "--redo"]).exits(0);
        assert_eq!(
            site.says("cd deps/lib; git fsck --no-dangling; git log --format=%H"),
            log,
            "{line}"
        );
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(picture(&site.workspace()), before, "{line}");
    }
}

#[test]
fn a_worktree_that_the_job_made_is_unregistered_and_its_commits_stay() {
    for place in ["-b topic tree", "--detach tree", "--detach /tmp/tree"] {
        let site = repository();
        site.says("git worktree add -q ../own");
        let folder = place.rsplit(' ').next().unwrap();
        let line =
            format!("git worktree add -q {place}; cd {folder}; echo 3 > a; git commit -qam third");
        site.changed_by(&[shell(&format!("{GIT}{line}"))], "");
        site.flyball(&["undo", "j"]).exits(0);
        let found = site.says("ls; ls .git/worktrees; git log --all --topo-order --format=%s");
        assert_eq!(found, "a\nown\nthird\nsecond\nfirst\n", "{place}");
    }
}

#[test]
fn a_clone_in_which_a_person_has_worked_stays_whole() {
    for work in
        ["git commit -q --allow-empty -m own", "git tag own $(git commit-tree -m own HEAD^{tree})"]
    {
        let site = repository();
        site.changed_by(&[shell("git clone -q . lib")], "");
        site.says(&format!("cd lib; {work}"));
        assert!(site.flyball(&["undo", "j"]).exits(0).out.contains("someone else has used"));
        let log = site.says(
            "cd lib; git --git-dir=.git fsck --no-dangling; git log --all --format=%s | sort",
        );
        assert_eq!(log, "first\nown\nsecond\n", "{work}");
    }
}

#[test]
fn a_repository_that_the_job_made_of_the_workspace_stays_only_for_its_commits() {
    for (line, stays) in
        [("git init -q", false), ("git init -q; git add a; git commit -qm first", true)]
    {
        let site = Site::new();
        site.put("a", "1");
        site.changed_by(&[shell(&format!("{GIT}{line}"))], "");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(site.workspace().join(".git").exists(), stays, "{line}");
    }
}

#[test]
fn the_index_comes_back_beside_the_job_s_commit_only_if_it_held_work() {
    let stage = "echo staged > a; git add a; echo 2 > a";
    for (before, staged) in [(stage, "staged\n"), ("true", "job\n")] {
        let site = repository();
        site.says(before);
        let line = "git reset -q --hard; echo job > a; git commit -qam third";
        site.changed_by(&[shell(&format!("{GIT}{line}"))], "");
        site.flyball(&["undo", "j"]).exits(0);
        assert_eq!(site.says("git show :a HEAD:a; cat a"), format!("{staged}job\n2\n"));
    }
}

#[test]
fn a_clone_goes_also_after_git_has_set_the_times_of_its_objects() {
    let site = repository();
    let calls = ["git clone -q --no-local . lib", "cd lib; git hash-object -w a"];
    site.changed_by(&calls.map(shell), "");
    site.flyball(&["undo", "j"]).exits(0);
    assert!(!site.workspace().join("lib").exists());
}

#[test]
fn a_reftable_comes_back_whole_or_the_undo_says_that_it_has_not() {
    let commit = "git commit -q --allow-empty -m";
    for (more, status, log) in [("true", 0, "main side"), (&*format!("{commit} job"), 1, "main")] {
        let site = Site::new();
        site.says(&format!(
            "git init -qb main --ref-format=reftable; {commit} first; git branch side"
        ));
        site.changed_by(&[shell(&format!("{GIT}git branch -D side; {more}"))], "");
        let ran = site.flyball(&["undo", "j"]).exits(status);
        assert_eq!(ran.out.contains("reftable"), status == 1, "{}", ran.out);
        assert_eq!(site.says("echo $(git branch --format='%(refname:short)')").trim(), log);
    }
}
