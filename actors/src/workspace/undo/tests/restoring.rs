use super::*;

fn conflicts(site: &mut Site) -> Vec<(String, ConflictCause)> {
    site.plan().conflicts.into_iter().map(|(path, why)| (path.display().to_string(), why)).collect()
}

#[test]
fn a_file_that_changed_again_is_a_conflict_and_others_are_not() {
    let mut site = Site::new("echo old | tee a b c");
    site.call("echo job | tee a b c new");
    site.sh("echo mine | tee a mine; echo old > b");
    assert_eq!(conflicts(&mut site), [("a".into(), ConflictCause::ChangedSince)]);
    let forced = site.undo();
    assert_eq!(site.sh("cat a b c mine; ls"), "old\nold\nold\nmine\na\nb\nc\nmine\n");
    site.net = Net::default();
    site.net.then(forced.changes, None);
    site.undo();
    assert_eq!(site.sh("cat a c new"), "mine\njob\njob\n");
}

#[test]
fn what_a_person_does_between_calls_is_not_the_jobs() {
    let mut site = Site::new("echo old | tee a b");
    site.call("echo job > a");
    site.sh("echo mine | tee -a a b");
    site.call("echo job >> a");
    assert_eq!(site.net.changes().count(), 1);
    assert_eq!(conflicts(&mut site), [("a".into(), ConflictCause::ChangedMeanwhile)]);
}

#[test]
fn a_link_in_place_of_a_folder_or_file_is_never_followed() {
    let mut site =
        Site::new("mkdir d e ../outside; echo old | tee d/a e/a f; echo theirs > ../outside/a");
    let outside = picture(&site.workspace.join("../outside"));
    site.call("rm -r d e/a f; ln -s ../outside d; ln ../outside/a f");
    site.sh("rmdir e; ln -s ../outside e");
    assert_eq!(conflicts(&mut site), [("e".into(), ConflictCause::InTheWay)]);
    site.undo();
    assert_eq!(site.sh("cat d/a e/a f"), "old\nold\nold\n");
    assert_eq!(picture(&site.workspace.join("../outside")), outside);
}

#[test]
fn a_link_planted_after_the_plan_stops_the_restore() {
    let mut site = Site::new("mkdir d ../outside; echo old > d/a");
    site.call("rm d/a");
    let mut plan = site.plan();
    site.sh("rmdir d; ln -s ../outside d");
    assert!(plan.apply(&site.objects, &mut || true).unwrap_err().to_string().contains("d/a"));
    assert_eq!(site.sh("ls ../outside"), "");
}

#[test]
fn content_that_was_not_captured_is_never_destroyed() {
    let mut site = Site::new("seq 9000 | tee big1 big2; echo old | tee a b");
    site.call("mv big1 moved; mv big2 a; touch -t 200101010000 moved a; rm b; mkdir b new; echo job | tee b/c new/c");
    site.sh("echo mine | tee b/mine new/mine");
    assert_eq!(conflicts(&mut site), [("b".into(), ConflictCause::InTheWay)]);
    let left = site.undo().left;
    assert_eq!(
        site.sh("cat a b b.kept-*/* new/*; cat moved a.kept-* | wc -l"),
        "old\nold\njob\nmine\njob\nmine\n18000\n"
    );
    assert_eq!(left[Path::new("new")], Leftover::NotEmpty);
    assert_eq!(left[Path::new("big1")], Leftover::NotCaptured(Omission::TooLarge));
    assert_eq!(left.values().filter(|why| **why == Leftover::SetAside).count(), 2);
}

#[test]
fn an_added_file_stays_only_if_something_uncaptured_has_vanished_or_changed() {
    let start = "echo 'data\ntarget' > .gitignore; mkdir -p data/deep target; echo walnut > data/deep/a; \
                 seq 9000 > log; seq 20000 | tee data/large > target/large";
    for (line, stays) in [
        ("mv data datasets", "datasets/deep/a"),
        ("head -c 99 log > log.gz; rm log", "log.gz"),
        ("mv data/deep/a b", "b"),
        ("tr w W < data/deep/a > b; rm data/deep/a", "b"),
        ("touch target/built new", ""),
    ] {
        let mut site = Site::new(start);
        // The job starts after every file above was made, however coarse their times are.
        site.started = std::time::SystemTime::now() + std::time::Duration::from_millis(21);
        std::thread::sleep(std::time::Duration::from_millis(22));
        site.call(line);
        let undone = site.undo();
        assert_eq!(undone.is_incomplete, !stays.is_empty(), "{line}");
        assert!(
            site.workspace.join(stays).exists() && !site.workspace.join("new").exists(),
            "{line}"
        );
    }
}

#[test]
fn read_only_folders_are_restored_and_stay_so() {
    let mut site = Site::new("mkdir d; echo old > d/a; chmod 444 d/a; chmod 555 d");
    let before = picture(&site.workspace);
    site.call("chmod 755 d; rm -f d/a; mkdir d/e; touch d/e/f; chmod 555 d d/e");
    site.undo();
    assert_eq!(picture(&site.workspace), before);
    site.sh("chmod 755 d");
}

#[test]
fn damaged_content_is_found_before_anything_changes() {
    let mut site = Site::new("echo old > a");
    site.call("echo new > a");
    site.store.0.lock().unwrap().insert(Hash::of(b"old\n"), b"odd\n".to_vec());
    let error = site.try_plan().unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}

#[test]
fn a_large_file_that_was_only_moved_comes_back() {
    let mut site = Site::new("seq 9000 | tee big1 big2; echo old > a");
    let before = picture(&site.workspace);
    site.call("mv big1 moved; mv big2 a");
    assert!(!site.undo().is_incomplete);
    assert!(picture(&site.workspace) == before);
}

#[test]
fn a_persons_edit_of_a_file_that_the_job_made_large_is_a_conflict() {
    let mut site = Site::new("echo old > a");
    site.call("seq 9000 >> a");
    site.sh("echo mine > a");
    site.call("echo job >> a");
    assert_eq!(conflicts(&mut site), [("a".into(), ConflictCause::ChangedMeanwhile)]);
}
