//! The credential files in git's history.

use std::os::unix::fs::PermissionsExt;

use super::{FREE_HAND, git, shell};
use crate::mock::Server;
use crate::site::Site;

/// Prints every object, and so every version of every file.
const EVERYTHING: &str = "git cat-file --batch-all-objects --batch | grep -a SALT";

#[test]
fn no_version_that_git_holds_reaches_a_cloud_model() {
    let site = Site::new();
    git(
        &site,
        "put() { echo SALT=walnut$1 > ${2:-.env}; }; save() { git add -A; git commit -qm a; }
         git init -qb main; put first; put deleted old.key; put untracked .env.local; save
         git rm -q old.key; git rm -q --cached .env.local; echo .env.local > .gitignore; put second; save
         git checkout -qb side; put branch; save; git checkout -q main; put main; save
         git merge -q side || true; put merge; save
         put amended; save; git reset -q --hard HEAD~
         put stashed; put loose .env.loose; git stash -qu; put again; git stash -q
         put staged .env.staged; git add .env.staged; put working",
    );
    let server = Server::playing([shell(&format!("{EVERYTHING}; git diff | grep '^+SALT'"))]);
    site.play("j", &server, &[]).exits(0);
    let result = &server.results()[0];
    assert!(
        result.matches("SALT=[REDACTED:").count() >= 13 && !result.contains("walnut"),
        "{result}"
    );
}

#[test]
fn the_history_of_a_removed_submodule_and_of_a_bare_repository_is_known_too() {
    let site = Site::new();
    git(
        &site,
        "for it in a b; do git init -q ../$it; (cd ../$it; echo SALT=walnut$it > .env; git add -A; git commit -qm a); done
         git init -q; git -c protocol.file.allow=always submodule -q add \"$PWD/../a\"; git commit -qm a
         git rm -q a; git clone -q --bare ../b b.git",
    );
    let show = "git --git-dir .git/modules/a --work-tree . show; git --git-dir b.git show";
    let server = Server::playing([shell(show)]);
    site.play("j", &server, &[]).exits(0);
    assert_eq!(server.results()[0].matches("SALT=[REDACTED:").count(), 2, "{:?}", server.results());
}

#[test]
fn each_commit_is_read_once_and_no_content_is_cached() {
    let site = Site::new();
    let path = std::env::var("PATH").unwrap();
    let asked = site.root().join("asked");
    let spy = format!(
        "#!/bin/sh\nPATH='{path}'\ncase \"$*\" in *diff-tree*) tee -a '{}' | git \"$@\";; *) exec git \"$@\";; esac\n",
        asked.display()
    );
    site.put("../bin/git", spy);
    let executable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(site.root().join("bin/git"), executable).unwrap();
    let server = Server::playing([]);
    site.job_file(&server.model(), FREE_HAND);
    let commits_read_after = |commands: &str, setting: &str| {
        git(&site, commands);
        let mut run = site.command(&["run", "job.toml", "--set", setting]);
        let ran =
            run.env("PATH", format!("{}/bin:{path}", site.root().display())).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        std::fs::read_to_string(&asked).unwrap().lines().count()
    };
    let commit = |it: &str| format!("echo SALT=walnut{it} > .env; git add -A; git commit -qm a");
    let first = format!("git init -q; {}; {}", commit("a"), commit("b"));
    assert_eq!(commits_read_after(&first, "name=a"), 2);
    assert_eq!(commits_read_after("true", "name=a"), 2);
    assert_eq!(commits_read_after("true", "fresh=clone"), 2);
    assert_eq!(commits_read_after(&commit("c"), "name=a"), 3);
    let prune =
        "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now";
    commits_read_after(prune, "name=a");
    assert!(!site.flyball(&["export", "--raw"]).exits(0).out.contains("walnut"));

    let server = Server::playing([shell(EVERYTHING)]);
    site.play("j", &server, &[]).exits(0);
    assert_eq!(server.results()[0].matches("SALT=[REDACTED:").count(), 2, "{:?}", server.results());
}

#[test]
fn a_shallow_clone_that_is_deepened_is_read_again() {
    let site = Site::new();
    git(
        &site,
        "git init -q ../a; for it in b c; do (cd ../a; echo SALT=walnut$it > .env; git add -A; git commit -qm a); done
         git clone -q --depth 1 \"file://$PWD/../a\" .",
    );
    for (id, commands, versions) in [("a", "true", 1), ("b", "git fetch -q --unshallow", 2)] {
        git(&site, commands);
        let server = Server::playing([shell(EVERYTHING)]);
        site.play(id, &server, &[]).exits(0);
        assert_eq!(server.results()[0].matches("SALT=[REDACTED:").count(), versions);
    }
}

#[test]
fn a_history_that_cannot_be_read_refuses_a_cloud_job_but_an_empty_one_does_not() {
    let (site, server) = (Site::new(), Server::playing([]));
    git(&site, "git init -q");
    let ran = site.play("a", &server, &[]).exits(0);
    assert!(!(ran.out + &ran.err).contains("git cannot"));
    git(
        &site,
        "echo SALT=walnut > .env; git add -A; git commit -qm a; tree=$(git rev-parse HEAD:)
         git rm -q .env; git commit -qm b; rm -f .git/objects/$(echo $tree | sed 's,..,&/,')",
    );
    assert!(site.play("b", &server, &[]).exits(2).err.contains("cannot all be redacted"));
    site.play("c", &server, &["privacy.allow_git_history=true"]).exits(0);
    site.play("d", &server, &["sandbox.deny=['.git']"]).exits(0);
    site.play("e", &server, &["model.locality=local"]).exits(0);
}
