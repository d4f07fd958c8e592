//! Credential files that are tracked, installed or made by the job are open. A person's are not.

use std::fs;

use flyball_actors::sandbox::SandboxLevel;
use flyball_policies::boundary::Access;

use crate::git::{outside, repository};
use crate::site::{Site, fails, sh, succeeds, until};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        tracked_files_are_open_and_their_untracked_neighbours_are_not,
        a_build_s_copy_of_a_tracked_file_is_open,
        files_of_dependencies_are_open,
        what_the_job_made_is_open_until_a_person_changes_it,
        what_a_person_adds_while_a_command_runs_is_not_the_job_s,
        a_folder_moves_with_its_credential_only_where_that_stays_hidden,
    ]
}

async fn tracked_files_are_open_and_their_untracked_neighbours_are_not() {
    let mut site = repository();
    let tracked = ["tests/.env", "tests/key.pem", "home/.aws/config"];
    tracked.iter().for_each(|path| site.put(path, "plum\n"));
    outside(&site, "git add -A; git commit -qm fixtures");
    site.put("home/.aws/credentials", "walnut");
    site.rules.tracked = tracked.map(|it| site.rules.workspace.join(it)).into();
    let worker = site.worker(SandboxLevel::Full).await;
    assert_eq!(
        succeeds(&worker, "git status -s; cat tests/.env home/.aws/config").await,
        "plum\nplum\n"
    );
    fails(&worker, "cat home/.aws/credentials").await;
    succeeds(&worker, "echo fig >> tests/.env && git stash -q && git stash pop -q").await;
    succeeds(&worker, "git mv tests checks").await;
    assert_eq!(succeeds(&worker, "git commit -qam moved; cat checks/key.pem").await, "plum\n");
}

async fn a_build_s_copy_of_a_tracked_file_is_open() {
    let mut site = Site::new();
    for (path, text) in [("tests/.env", "plum"), ("target/.env", "plum"), (".env", "walnut")] {
        site.put(path, text);
    }
    site.rules.tracked.push(site.rules.workspace.join("tests/.env"));
    let confinement = site.confinement(SandboxLevel::Full);
    let worker = site.start(&confinement).await;
    succeeds(&worker, "cp tests/.env target/.env && rm -r target && ln -sf ../.env tests/.env")
        .await;
    fails(&worker, "cat .env").await;
    assert!(confinement.boundary.check(&site.rules.workspace.join(".env"), Access::Read).is_err());
}

async fn files_of_dependencies_are_open() {
    let site = Site::new();
    for path in [
        "node_modules/a/key.pem",
        ".venv/lib/site-packages/.env",
        ".env/pyvenv.cfg",
        ".env/bin/run",
    ] {
        site.put(path, "plum");
    }
    site.put("other/.env/bin/keys", "walnut");
    let worker = site.worker(SandboxLevel::Full).await;
    let line =
        "cat node_modules/a/* .venv/lib/*/.env .env/bin/run && rm -r node_modules .venv .env";
    assert_eq!(succeeds(&worker, line).await, "plum".repeat(3));
    fails(&worker, "cat other/.env/bin/keys").await;
}

async fn what_the_job_made_is_open_until_a_person_changes_it() {
    let site = Site::new();
    let confinement = site.confinement(SandboxLevel::Full);
    let worker = site.start(&confinement).await;
    let line = "echo plum > .env; mkdir -p t/.ssh; cd t/.ssh; cp ../../.env config; cd ..; cp ../.env a; mv a a.key; \
                cd ..; tar cf /tmp/t.tar t; mv t moved; tar xf /tmp/t.tar";
    succeeds(&worker, line).await;
    succeeds(&worker, "sed -i s/plum/fig/ t/a.key; echo fig >> moved/a.key").await;
    let read = "cat .env t/.ssh/config t/a.key moved/.ssh/config moved/a.key";
    assert_eq!(succeeds(&worker, read).await, "plum\nplum\nfig\nplum\nplum\nfig\n");

    // A later worker of the job knows them, and so do its file tools. Another job does not.
    let may_read =
        |path| confinement.boundary.check(&site.rules.workspace.join(path), Access::Read).is_ok();
    succeeds(&site.start(&confinement).await, read).await;
    assert!(may_read(".env"));
    fails(&site.worker(SandboxLevel::Full).await, "cat .env").await;

    fs::write(site.rules.workspace.join(".env"), "walnut").unwrap();
    site.put("t/.ssh/notes", "walnut");
    assert!(!may_read(".env") && !may_read("t/.ssh/notes"));
    assert!(!sh(&worker, "cat .env t/.ssh/notes").await.output.contains("walnut"));
    succeeds(&worker, "rm -r moved").await;
}

async fn what_a_person_adds_while_a_command_runs_is_not_the_job_s() {
    let site = Site::new();
    let worker = site.worker(SandboxLevel::Full).await;
    let person = async {
        until("the command", || site.read("ready").is_some()).await;
        site.put(".env", "walnut");
        site.put("go", "");
    };
    let line = "touch own.pem ready; until test -e go; do sleep 0.01; done; : >> .env";
    tokio::join!(succeeds(&worker, line), person);
    fails(&worker, "cat .env").await;
    succeeds(&worker, "cat own.pem").await;
}

async fn a_folder_moves_with_its_credential_only_where_that_stays_hidden() {
    let mut site = repository();
    site.put("apps/web/.env", "walnut");
    site.put("apps/web/main.js", "");
    site.rules.tracked.push(site.rules.workspace.join("tests/.env"));
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "mv apps/web apps/site && mv apps packages && git add -A").await;
    assert_eq!(outside(&site, "git ls-files"), "a\npackages/site/main.js\n");
    for line in ["cat packages/site/.env", "mv packages node_modules", "mv packages/site tests"] {
        fails(&worker, line).await;
    }
    assert_eq!(site.read("packages/site/.env").unwrap(), "walnut");
}
