//! What a fresh clone or copy keeps of the user's repository. The LFS tests need `git-lfs`.

use std::process::Command;

use crate::mock::Server;
use crate::site::{Ran, Site};
use crate::undo::shell;

/// Defines `commit`, and `repository NAME`, which makes one beside the workspace with one file.
const PRELUDE: &str = r#"
git() { command git -c protocol.file.allow=always -c init.defaultBranch=main "$@"; }
commit() { git add -A; git -c user.name=n -c user.email=n@example.org commit -qm work; }
repository() { (git init -q "../$1"; cd "../$1"; echo "$1" > name; commit); }
git init -q; echo a > a
"#;

/// Runs `script` as the owner of the workspace, with the home folder that Flyball gets.
fn owner(script: &str) -> Site {
    let site = Site::new();
    site.put("../home/.gitconfig", "");
    let mut sh = Command::new("sh");
    sh.args(["-ec", &format!("{PRELUDE}{script}")]).current_dir(site.workspace()).env_clear();
    sh.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", site.root().join("home"));
    Ran::from(sh.output().unwrap()).exits(0);
    site
}

/// What `line` prints in a fresh clone or copy.
fn printed(site: &Site, settings: &str, line: &str) -> String {
    let server = Server::playing([shell(line)]);
    let policy = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";
    site.job_file(&server.model(), &format!("{settings}\n{policy}"));
    site.flyball(&["run", "job.toml"]).exits(0);
    server.results().remove(0)
}

#[test]
fn a_clone_has_nested_submodules_at_their_recorded_commits_though_their_origins_are_gone() {
    let site = owner(
        "repository inner; repository outer; repository unused
        (cd ../outer; git submodule -q add ../inner 'deep one'; commit)
        git submodule -q add --name other ../outer lib/outer; git submodule -q add ../unused; commit
        git submodule -q update --init --recursive; git submodule -q deinit unused
        (cd lib/outer; echo later > name; commit); rm -rf ../inner ../outer ../unused",
    );
    let line = "git submodule update --recursive && cat lib/outer/name lib/outer/deep*/name && \
        git status --short && ls -A unused && test -d .git/modules/other/modules/deep\\ one";
    let said = printed(&site, "fresh = 'clone'", line);
    assert!(said.starts_with("outer\ninner\n[exit status 0]"), "{said}");
}

#[test]
fn a_submodule_that_lacks_its_commit_is_named_with_the_remedy() {
    let site = owner(&format!(
        "repository lib; git submodule -q add ../lib; git update-index --cacheinfo 160000,{},lib
        git -c user.name=n -c user.email=n@example.org commit -qm work",
        "1".repeat(40)
    ));
    site.job_file(&Server::playing([]).model(), "fresh = 'clone'");
    let refused = site.flyball(&["run", "job.toml"]).exits(2);
    assert!(refused.err.contains("git submodule update"), "{}", refused.err);
}

#[test]
fn a_clone_has_the_content_of_lfs_files_also_of_earlier_commits() {
    for install in ["", "--local"] {
        let site = owner(&format!(
            "git lfs install {install}; git lfs track '*.bin'; echo first > a.bin; commit
            echo second > a.bin; commit; git remote add origin https://git.invalid/a.git"
        ));
        let line = "cat a.bin && git status --short && git show HEAD:a.bin | head -c 8 && \
            git checkout -q HEAD~ && cat a.bin && grep -q lfs .git/hooks/pre-push";
        let said = printed(&site, "fresh = 'clone'", line);
        assert!(said.starts_with("second\nversion first\n[exit status 0]"), "{install}: {said}");
    }
}

#[test]
fn an_origin_that_was_given_by_a_relative_path_is_found_from_a_clone_and_from_a_copy() {
    let site = owner("commit; git clone -q --bare . ../o.git; git remote add origin ../o.git");
    for how in ["clone", "copy"] {
        let settings = format!("fresh = '{how}'\nsandbox.read = ['../o.git']");
        let said = printed(&site, &settings, "git ls-remote origin");
        assert!(said.contains("refs/heads/main"), "{how}: {said}");
    }
}

#[test]
fn a_clone_has_both_addresses_of_its_origin_without_their_logins() {
    let site = owner(
        "commit; git config url.https://me:walnut@git.invalid/.insteadOf short:
        git remote add origin short:a.git; git remote set-url --push origin git@git.invalid:a.git",
    );
    let line = "! grep walnut .git/config && git remote get-url origin && \
        test $(git remote get-url --push origin) = git@git.invalid:a.git";
    let said = printed(&site, "fresh = 'clone'", line);
    assert!(said.starts_with("https://git.invalid/a.git\n[exit status 0]"), "{said}");
}

#[test]
fn a_fresh_copy_commits_under_the_identity_that_its_owner_has_in_that_repository() {
    let conditional = r#"git config --file ~/work user.name Medlar; git config --global user.name Other
        git config --global "includeIf.gitdir:$PWD/.path" ~/work"#;
    for identity in ["git config user.name Medlar", conditional] {
        let site = owner(&format!("commit; git config user.email m@example.org; {identity}"));
        for how in ["clone", "copy"] {
            let line = "git commit -q --allow-empty -m more && git log -1 --format=%an";
            let said = printed(&site, &format!("fresh = '{how}'"), line);
            assert!(said.starts_with("Medlar\n"), "{how}, {identity}: {said}");
        }
    }
}
#[test]
fn an_absolute_read_entry_opens_an_untracked_file_of_the_original() {
    let site = owner("echo .env > .gitignore; commit; echo PORT=4817 > .env");
    let file = site.workspace().join(".env").display().to_string();
    let settings = format!("fresh = 'clone'\nsandbox.read = ['{file}']");
    let said = printed(&site, &settings, &format!("cat {file}"));
    assert!(said.starts_with("PORT=4817\n"), "{said}");

    let setup = format!("setup = [{{ command = 'cp {file} port', read = ['{file}'] }}]");
    let said = printed(&site, &format!("fresh = 'clone'\n{setup}"), &format!("cat port {file}"));
    assert_eq!(said.matches("PORT=").count(), 1, "{said}");
}

#[test]
fn an_original_that_is_opened_for_reading_keeps_its_denials_and_is_not_written() {
    let site =
        owner("commit; mkdir d; echo plum > d/open; echo quince > d/x; echo quince > d/y.log");
    let folder = site.workspace().join("d").display().to_string();
    let sandbox =
        format!("{{ read = ['{folder}'], write = ['{folder}'], deny = ['d/x', '*.log'] }}");
    let line = format!("cd {folder}; cat open x y.log; touch new");
    let said = printed(&site, &format!("fresh = 'copy'\nsandbox = {sandbox}"), &line);
    assert!(said.contains("plum") && !said.contains("quince"), "{said}");
    assert!(!site.workspace().join("d/new").exists());
}

#[test]
fn a_fresh_copy_stages_files_under_the_settings_that_are_conditional_on_the_original() {
    let site = owner(
        r#"echo '*.u filter=up' > .gitattributes; commit; printf '*.swp\njob.toml\n' > ~/ignored
        git config --file ~/work core.excludesFile '~/ignored'
        git config --file ~/work filter.up.clean 'tr a-z A-Z'
        git config --global "includeIf.gitdir:$PWD/.path" ~/work"#,
    );
    for how in ["clone", "copy"] {
        let line = "touch x.swp; echo a > a.u; git add -A; git status -s; git show :a.u";
        let said = printed(&site, &format!("fresh = '{how}'"), line);
        assert!(said.starts_with("A  a.u\nA\n"), "{how}: {said}");
    }
}

#[test]
fn a_clone_ignores_what_its_original_does() {
    let site = owner("commit; echo notes > .git/info/exclude");
    let said = printed(&site, "fresh = 'clone'", "touch notes other; git status --short");
    assert!(said.starts_with("?? other\n["), "{said}");
}

fn copies(site: &Site) -> Vec<std::path::PathBuf> {
    let folder = site.root().join("home/.cache/flyball/copies");
    folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect()
}

#[test]
fn a_finished_copy_stays_only_while_it_holds_work_that_is_nowhere_else() {
    let git = "git -c user.name=n -c user.email=n@example.org";
    let commit = format!("echo b > a; {git} commit -qam more");
    let generated = "mkdir -p target node_modules/x; touch target/CACHEDIR.TAG node_modules/x/y; chmod -w node_modules/x";
    for (how, finish, is_kept) in [
        ("clone", commit.clone(), true),
        ("clone", format!("git checkout -q --detach; {commit}"), true),
        ("clone", format!("echo b > a; {git} stash -q"), true),
        ("clone", "echo b > a".into(), true),
        ("clone", "rm a".into(), true),
        ("clone", "mkdir data; echo b > data/results".into(), true),
        ("clone", "mkdir build; echo b > build/release.sh".into(), true),
        ("clone", "mkdir target; echo b > target/audience.md".into(), true),
        ("clone", "echo b > lib/name".into(), true),
        ("clone", generated.into(), false),
        ("clone", format!("{commit}; git push -q origin HEAD:more"), false),
        ("copy", generated.into(), false),
        ("copy", "echo more >> untracked".into(), true),
    ] {
        let site = owner(
            "repository lib; git submodule -q add ../lib; echo data > .gitignore; commit
            git clone -q --bare . ../forge; git remote add origin ../forge; echo u > untracked",
        );
        let server = Server::playing([]);
        let finish = format!("set -e; {finish}");
        let table = format!("finish = [{{ command = '{finish}', write = ['../forge'] }}]");
        site.job_file(&server.model(), &format!("fresh = '{how}'\n{table}"));
        let ran = site.flyball(&["run", "job.toml", "--temporary", "--json"]).exits(0);
        let kept = copies(&site);
        assert_eq!(kept.len(), usize::from(is_kept), "{how}: {finish}: {}", ran.err);
        assert_eq!(ran.last()["copy"].as_str(), kept.first().and_then(|it| it.to_str()));
    }
}

#[test]
fn a_prune_removes_a_half_made_copy_and_spares_any_other() {
    let site = Site::new();
    for name in ["abandoned", "being-made", "of-another-store"] {
        site.put(&format!("../home/.cache/flyball/copies/{name}/a"), "");
    }
    let marker = |name| format!("../home/.cache/flyball/unowned-copies/{name}");
    ["abandoned", "being-made"].into_iter().for_each(|name| site.put(&marker(name), ""));
    let held = std::fs::File::open(site.workspace().join(marker("being-made"))).unwrap();
    held.lock().unwrap();
    site.job_file(&Server::playing([]).model(), "");
    site.flyball(&["audit", "prune", "--older-than", "1d"]).exits(0);
    let left = copies(&site);
    assert!(left.len() == 2 && !left.iter().any(|it| it.ends_with("abandoned")), "{left:?}");

    // Not even root can remove a file as a folder.
    site.put("../home/.cache/flyball/copies/stuck", "");
    site.put(&marker("stuck"), "");
    for _ in 0..2 {
        let failed = site.flyball(&["audit", "prune", "--older-than", "1d"]).exits(1);
        assert!(failed.err.contains("cannot remove the copy"), "{}", failed.err);
    }
}

#[test]
fn a_copy_that_cannot_be_removed_is_an_error_after_a_job_and_until_a_prune_succeeds() {
    let site = owner("commit");
    let server = Server::playing([]);
    let finish = "finish = [{ command = 'mkdir -p node_modules/held' }]";
    site.job_file(&server.model(), &format!("fresh = 'clone'\n{finish}"));
    // Not even root can remove a mount point. It exists only for the commands in this namespace.
    let script = r#"
        mkdir -p ~/.cache/flyball/copies
        sed -i "s|mkdir -p node_modules/held|&; until test -e node_modules/go; do sleep 0.01; done|" job.toml
        "$0" run job.toml --id j & job=$!
        until held=$(ls -d ~/.cache/flyball/copies/*/node_modules/held 2> /dev/null); do kill -0 $job || exit 9; sleep 0.01; done
        mount -t tmpfs none "$held"; touch "${held%held}go"
        wait $job; echo "run $?"
        "$0" audit prune --older-than 1d; echo "prune $?"
    "#;
    let flyball = site.command(&[]);
    let mut unshare = Command::new("unshare");
    unshare.args(["-rm", "sh", "-c", script]).arg(flyball.get_program()).current_dir(site.root());
    unshare.env_clear().envs(flyball.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ran = Ran::from(unshare.output().unwrap()).exits(0);
    assert!(ran.out.ends_with("run 1\nprune 1\n"), "{}\n{}", ran.out, ran.err);
    assert!(ran.err.contains("error: the job has completed, but"), "{}", ran.err);
    assert_eq!(site.flyball(&["jobs", "--json"]).exits(0).last()["status"], "completed");
    let errors = site.flyball(&["audit", "--level", "error", "--json"]).exits(0);
    assert!(errors.out.contains("copy_not_removed"), "{}", errors.out);

    site.flyball(&["audit", "prune", "--older-than", "1d"]).exits(0);
    assert!(copies(&site).is_empty());
}
