//! Ignored files, where only captures of the whole workspace see the changes.

use super::*;

#[test]
fn ignored_files_come_back_but_for_generated_folders_and_those_that_are_too_large() {
    let mut site = Site::new(
        "echo '*' > .gitignore; mkdir crowded heavy node_modules small; (cd crowded; seq 101 | xargs touch); \
         seq 20000 > heavy/large; for f in crowded/a heavy/a node_modules/a small/a z.db; do echo $f > $f; done",
    );
    let first = site.capture();
    let left_out = ["crowded", "heavy", "node_modules"].map(Path::new);
    assert_eq!(ignored_folders(&site.objects, first).unwrap(), left_out);
    assert!(!["crowded/a\n", "heavy/a\n", "node_modules/a\n"].iter().any(|it| site.holds(it)));
    let before = picture(&site.workspace);
    site.call("rm small/a; echo job | tee z.db");
    assert!(!site.undo().is_incomplete);
    assert!(picture(&site.workspace) == before);
}

#[test]
fn a_tracked_file_is_captured_and_patched_though_it_is_ignored() {
    let mut site = Site::new(
        "git init -q; mkdir -p node_modules/x node_modules/y; echo old | tee a b node_modules/x/a; \
         git add .; seq 20000 > node_modules/y/large; echo '*' > .gitignore",
    );
    site.call("echo job | tee a node_modules/x/a; git rm -qf b");
    assert_eq!(unpatched(&site), [".git Repository", "a", "b", "node_modules/x/a"]);
    site.undo();
    assert_eq!(site.sh("cat a b node_modules/x/a"), "old\nold\nold\n");
}

#[test]
fn a_named_file_is_captured_in_a_folder_that_is_left_out() {
    let mut site =
        Site::new("echo '*' > .gitignore; mkdir node_modules; echo old > node_modules/a");
    let named = [site.workspace.join("node_modules/a")];
    let before = site.capturer.only(&mut site.objects, &named).unwrap();
    site.sh("echo job > node_modules/a");
    let found = Capturer::keep_differences_since(&mut site.objects, before).unwrap();
    site.add(found);
    site.undo();
    assert_eq!(site.sh("cat node_modules/a"), "old\n");
}

#[test]
fn after_a_crash_the_same_ignored_folders_are_captured_whatever_their_size_is_now() {
    let mut site = Site::new(
        "echo '*' > .gitignore; mkdir grows shrinks; echo old > grows/a; seq 20000 > shrinks/large",
    );
    let before = site.capture();
    site.sh("echo job > grows/a; mv shrinks/large grows");
    let found = Capturer::keep_differences_since(&mut site.objects, before).unwrap();
    site.add(found);
    assert_eq!(unpatched(&site), ["grows/a Ignored", "grows/large Ignored", "shrinks Ignored"]);
    assert_eq!(site.net.changes().last().unwrap().after.omission(), Some(Omission::Ignored));
}

#[test]
fn a_run_stores_no_more_of_ignored_files_than_their_allowance() {
    let mut site = Site::new("echo state > .gitignore; seq 2000 > state");
    let versions = Vec::from_iter((2..22).map(|n| {
        site.call(&format!("seq {n} 2000 > state"));
        site.sh("cat state")
    }));
    let stored: usize = versions.iter().filter(|it| site.holds(it)).map(String::len).sum();
    assert!((100_000..=LIMITS.read_bytes as usize / 8).contains(&stored), "{stored}");
}

#[test]
fn a_log_is_stored_once_and_an_undo_goes_on_without_it() {
    for first_call in ["echo 2 >> dev.log", "true"] {
        let mut site = Site::new("echo '*.log' > .gitignore; echo 1 > dev.log; echo old > a");
        site.call(first_call);
        site.sh("echo 3 >> dev.log");
        site.call("echo job | tee a new; echo 4 | tee -a dev.log other.log");
        let log = site.sh("cat dev.log");
        let undone = site.undo();
        assert_eq!((undone.conflicts.len(), undone.is_incomplete), (0, false));
        assert_eq!(undone.left[Path::new("dev.log")], Leftover::NotCaptured(Omission::Grown));
        assert_eq!(site.sh("cat dev.log a; ls"), format!("{log}old\na\ndev.log\nother.log\n"));
        assert!(!site.holds(&log));
    }
}

#[test]
fn an_ignored_file_comes_back_after_several_changes() {
    for calls in
        [["echo 2 >> a", "echo 3 > a"], ["echo 2 > a", "echo 3 >> a"], ["rm a", "echo 3 > a"]]
    {
        let mut site = Site::new("echo a > .gitignore; echo 1 > a");
        calls.iter().for_each(|it| drop(site.call(it)));
        assert_eq!(site.undo().left, [].into());
        assert_eq!(site.sh("cat a"), "1\n", "{calls:?}");
    }
}

#[test]
fn an_ignored_file_that_someone_else_writes_too_stays_and_holds_up_nothing() {
    let mut site = Site::new("echo state > .gitignore; echo 1 > state; echo old > a");
    site.call("echo job > a; echo 2 > state");
    site.sh("echo 3 > state");
    let undone = site.undo();
    assert_eq!((undone.conflicts.len(), undone.is_incomplete), (0, true));
    assert_eq!(undone.left[Path::new("state")], Leftover::MayBeInUse);
    assert_eq!(site.sh("cat a state"), "old\n3\n");
}

#[test]
fn no_part_of_a_database_is_put_back_unless_all_of_it_is_gone() {
    let start = r"echo var > .gitignore; mkdir var; printf '1\0' | tee var/main > var/wal; echo 1 > var/notes";
    let mut site = Site::new(start);
    site.call(r"printf '2\0' > var/main; rm var/wal var/notes");
    assert!(site.undo().is_incomplete);
    assert_eq!(site.sh("cat var/main; ls var"), "2\0main\nnotes\n");

    let mut site = Site::new(start);
    site.call("rm -r var");
    assert!(!site.undo().is_incomplete);
    assert_eq!(site.sh("cat var/*"), "1\u{0}1\n1\0");
}

#[test]
fn a_rebuild_does_not_make_an_undo_incomplete() {
    let mut site = Site::new(
        r"git init -q; mkdir -p build target/debug; touch target/.gitkeep; git add .
        printf 'build\ntarget\n' > .gitignore; seq 9000 > build/app; seq 20000 > target/debug/app",
    );
    site.call("seq 2 9000 | tee build/app target/debug/app target/debug/other; touch new");
    assert!(!site.undo().is_incomplete);
    assert!(!site.workspace.join("new").exists());
}

#[test]
fn a_file_that_a_file_tool_has_named_is_followed_from_then_on() {
    let mut site =
        Site::new("echo data > .gitignore; mkdir data; echo old > data/a; seq 20000 > data/large");
    site.call("true");
    let before = site.capturer.only(&mut site.objects, &[site.workspace.join("data/a")]).unwrap();
    site.sh("echo tool > data/a");
    let found = Capturer::keep_differences_since(&mut site.objects, before).unwrap();
    site.add(found);
    site.call("echo command >> data/a");
    assert_eq!(site.undo().left, [].into());
    assert_eq!(site.sh("cat data/a"), "old\n");
}

#[test]
fn a_file_that_the_job_untracks_and_ignores_has_its_patch() {
    let mut site = Site::new("git init -q; echo old > a; git add a");
    site.call("git rm -qf --cached a; echo a > .gitignore; echo job > a");
    assert_eq!(unpatched(&site), [".git Repository", ".gitignore", "a"]);
}

#[test]
fn an_ignored_file_has_no_patch_after_an_earlier_call_has_removed_its_rule() {
    let mut site = Site::new("echo a > .gitignore; echo old > a");
    site.call("rm .gitignore");
    site.call("echo job > a");
    assert_eq!(unpatched(&site), [".gitignore", "a Ignored"]);
}

#[test]
fn after_a_crash_an_ignored_file_that_went_with_its_rule_has_no_patch() {
    let mut site = Site::new("echo a > .gitignore; echo old > a");
    let before = site.capture();
    site.sh("rm a .gitignore");
    let found = Capturer::keep_differences_since(&mut site.objects, before).unwrap();
    site.add(found);
    assert_eq!(unpatched(&site), [".gitignore", "a Ignored"]);
}
