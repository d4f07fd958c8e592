use std::time::Duration;

use super::*;
use crate::workspace::undo::stamp::EntryStamp;

/// Waits until the stamps of what was just written can be trusted.
fn settle() {
    std::thread::sleep(Duration::from_millis(70));
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_seen() {
    let mut site = Site::new("mkdir d; echo one > d/a; touch -d 2020-01-01 d/a");
    settle();
    assert_eq!(site.call("echo two > d/a; touch -d 2020-01-01 d/a"), ["d/a"]);
}

#[test]
fn a_stamp_is_not_trusted_within_a_tick_of_its_change() {
    let mut stat = crate::os::Stat::at("/".as_ref()).unwrap();
    let second = 1_000_000_000;
    for (nanos, soon, later) in [(1, 10_000_000, second), (0, 2 * second, 4 * second)] {
        stat.changed = nanos;
        assert!(!EntryStamp::of(&stat).is_settled(soon) && EntryStamp::of(&stat).is_settled(later));
    }
}

#[test]
fn unchanged_files_are_not_read_again_even_by_the_next_job() {
    let mut site = Site::new("echo old > a");
    settle();
    let first = site.capture();
    site.store.0.lock().unwrap().remove(&Hash::of(b"old\n")).unwrap();
    site.capturer = Capturer::new(Boundary::new(PathRules::new(&site.workspace)).unwrap(), LIMITS);
    site.capturer.start_from(&site.objects, first).unwrap();
    assert_eq!(site.call("echo new > b"), ["b"]);
    assert!(site.holds("new\n") && !site.holds("old\n"));
}

#[test]
fn one_change_in_a_large_folder_stores_little() {
    let mut site = Site::new("seq 1500 | xargs touch");
    settle();
    let stored = |site: &Site| site.store.0.lock().unwrap().values().map(Vec::len).sum::<usize>();
    site.capture();
    let whole = stored(&site);
    assert_eq!(site.call("echo x > 1499"), ["1499"]);
    assert!(stored(&site) - whole < whole / 2);
}

#[test]
fn ignored_hidden_and_large_files_have_no_patch_and_hidden_ones_are_never_stored() {
    let mut site = Site::new(
        "mkdir -p out d .git; printf '\\357\\273\\277out/\\r\\n*.log\\r\\n' > .gitignore; echo '!kept.log' > d/.gitignore",
    );
    site.call("for f in out/a out/.env a.log d/b.log d/kept.log .env .git/HEAD; do echo $f > $f; done; seq 9000 > big; mkfifo pipe");
    let expected = [
        ".env Hidden",
        ".git Repository",
        "a.log Ignored",
        "big TooLarge",
        "d/b.log Ignored",
        "d/kept.log",
        "out/.env Hidden",
        "out/a Ignored",
        "pipe Special",
    ];
    assert_eq!(unpatched(&site), expected);
    let named = ["out/.env", ".env", ".git/HEAD"].map(|path| site.workspace.join(path));
    site.capturer.only(&mut site.objects, &named).unwrap();
    assert!(site.holds("d/kept.log\n"));
    assert!(!["out/.env\n", ".env\n", ".git/HEAD\n"].iter().any(|text| site.holds(text)));
}

#[test]
fn a_changed_ignore_file_makes_no_file_come_or_go() {
    let mut site = Site::new("echo a > .gitignore; echo mine > a; echo old > b");
    assert_eq!(site.call("echo b > .gitignore; echo new > b"), [".gitignore", "b"]);
    site.undo();
    assert_eq!(site.sh("cat a b"), "mine\nold\n");
}

#[test]
fn what_is_past_a_limit_is_left_out_and_the_rest_is_captured() {
    let mut site = Site::new("");
    site.call("mkdir many; (cd many; seq 2001 | xargs touch); mkdir -p $(printf 'd/%.0s' $(seq 140)); echo z > z");
    let omitted: Vec<_> =
        site.net.changes().filter(|it| it.omission() == Some(Omission::OverLimit)).collect();
    assert_eq!(omitted.iter().map(|it| it.path.iter().count()).collect::<Vec<_>>(), [128, 1]);
    assert!(site.holds("z\n"));
}

#[test]
fn only_what_a_root_needs_is_reachable_from_it() {
    let mut site = Site::new("mkdir d; echo same > d/a; echo old > b");
    let first = site.capture();
    site.sh("echo new > b");
    let second = site.capture();
    let needed = reachable(&site.objects, &[second]).unwrap();
    let changes = site.objects.between(first, second).unwrap();
    let changes = site.objects.keep_changes(changes).unwrap().unwrap();
    assert!(reachable(&site.objects, &[Hash::of(b"lost"), second]).unwrap().is_superset(&needed));
    assert!(reachable(&site.objects, &[changes]).unwrap().contains(&Hash::of(b"old\n")));
    site.store.0.lock().unwrap().retain(|hash, _| needed.contains(hash));
    assert!(site.holds("same\n") && site.holds("new\n") && !site.holds("old\n"));
    site.capturer.start_from(&site.objects, second).unwrap();
}
