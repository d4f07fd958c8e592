use std::fs;

use flyball_policies::boundary::{OwnFiles, PathRules};

use super::*;

struct Tree {
    _folder: tempfile::TempDir,
    top: PathBuf,
    rules: PathRules,
}

impl Tree {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().join("work");
        fs::create_dir(&top).unwrap();
        Self { _folder: folder, rules: PathRules::new(&top), top }
    }

    fn put(&self, path: &str, text: &str) {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.top.join(from), self.top.join(to)).unwrap();
    }

    fn survey(&self, may_watch: bool) -> Survey {
        let places = [(self.top.clone(), Visibility::Write)];
        Survey::new(Boundary::new(self.rules.clone()).unwrap(), &places, may_watch)
    }

    /// A survey that has made its first walk with room for this many watches.
    fn watched(&self, watches: usize) -> Survey {
        let mut survey = self.survey(false);
        survey.folders.watcher = Watcher::with_room_for(watches);
        self.found(&mut survey);
        survey
    }

    fn found(&self, survey: &mut Survey) -> Vec<String> {
        let (findings, outcome) = survey.walk();
        outcome.unwrap();
        let name = |path: &Path| path.strip_prefix(&self.top).unwrap().display().to_string();
        let names: BTreeSet<_> = findings.iter().map(|(path, _)| name(path)).collect();
        names.into_iter().collect()
    }
}

#[test]
fn a_large_tree_is_watched_and_a_walk_looks_only_at_what_changed() {
    let tree = Tree::new();
    (0..LOOKS_BEFORE_WATCHING).for_each(|n| tree.put(&format!("{}/{n}", n % 7), ""));
    (0..7).for_each(|n| tree.put(&format!("{n}/.env"), ""));
    let mut survey = tree.survey(true);
    assert_eq!(tree.found(&mut survey).len(), 7);
    assert!(survey.folders.polled.is_empty());
    tree.put("3/key.pem", "");
    assert_eq!(tree.found(&mut survey), ["3/key.pem"]);
    assert_eq!(tree.found(&mut survey), [""; 0]);
}

#[test]
fn a_secret_is_found_after_the_queue_has_overflowed() {
    let tree = Tree::new();
    ["busy/0", "quiet/deep/a"].iter().for_each(|path| tree.put(path, ""));
    let mut survey = tree.watched(100);
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    for _ in 0..=limit.trim().parse::<usize>().unwrap().min(1 << 16) / 4 {
        tree.rename("busy/0", "busy/1");
        tree.rename("busy/1", "busy/0");
    }
    tree.put("quiet/deep/.env", "");
    tree.put("quiet/new/a", "");
    assert_eq!(tree.found(&mut survey), ["quiet/deep/.env"]);
    tree.put("quiet/new/.env", "");
    assert_eq!(tree.found(&mut survey), ["quiet/new/.env"]);
}

#[test]
fn a_file_system_that_may_change_unseen_is_polled() {
    let (mut watcher, folder) = (Watcher::with_room_for(1), File::open("/proc").unwrap());
    assert!(!watcher.sees_all_changes(&folder, 0));

    // The watcher remembers its answer for a device, so the tree's own device now counts as remote.
    let tree = Tree::new();
    tree.put("a/b", "");
    watcher.sees_all_changes(&folder, tree.top.metadata().unwrap().dev());
    let mut survey = tree.survey(false);
    survey.folders.watcher = watcher;
    tree.found(&mut survey);
    assert_eq!(survey.folders.polled.len(), 2);
    tree.put("a/.env", "");
    assert_eq!(tree.found(&mut survey), ["a/.env"]);
}

#[test]
fn an_edit_in_place_closes_the_job_s_own_credential_even_through_another_name() {
    let mut tree = Tree::new();
    tree.rules.own = OwnFiles::new(|path, _| fs::read(path).is_ok_and(|it| it == b"own"));
    tree.put("a/.env", "own");
    fs::hard_link(tree.top.join("a/.env"), tree.top.join("../outside")).unwrap();
    let mut survey = tree.watched(100);
    assert_eq!(tree.found(&mut survey), [""; 0]);
    tree.put("../outside", "a person's");
    assert_eq!(tree.found(&mut survey), ["a/.env"]);
}

#[test]
fn only_the_tracked_files_of_a_folder_that_changed_are_looked_at_again() {
    let mut tree = Tree::new();
    ["a/key.pem", "b/key.pem"].iter().for_each(|path| tree.put(path, ""));
    tree.rules.tracked = vec![tree.top.join("a/key.pem"), tree.top.join("b/key.pem")];
    let mut survey = tree.watched(100);
    assert_eq!(survey.touched_tracked().count(), 2);
    assert!(survey.needs.own_credentials.is_empty());
    tree.put("b/key.pem", "edited");
    tree.found(&mut survey);
    assert_eq!(Vec::from_iter(survey.touched_tracked()), [&tree.rules.tracked[1]]);
}

/// Moves, links, bare repositories and replaced roots, with every, some and no folders watched.
#[test]
fn after_random_changes_a_walk_finds_all_that_is_new_to_a_fresh_survey() {
    const NAMES: &[&str] = &["a", "b", "c", ".env", "HEAD", "commondir", "hooks", "node_modules"];
    for seed in 0..30 {
        let (tree, mut random) = (Tree::new(), fastrand::Rng::with_seed(seed));
        let mut survey = tree.watched([1000, 3, 0][seed as usize % 3]);
        let mut known = BTreeSet::new();
        for _ in 0..25 {
            for _ in 0..random.usize(1..12) {
                let mut path = || {
                    let above = (0..random.usize(..3)).map(|_| NAMES[random.usize(..3)]);
                    let above: PathBuf = above.collect();
                    tree.top.join(above).join(NAMES[random.usize(..NAMES.len())])
                };
                let (from, to) = (path(), path());
                // Many of these fail, which changes nothing.
                _ = match random.usize(..40) {
                    0 => fs::rename(&tree.top, tree.top.with_extension(random.u64(..).to_string()))
                        .and_then(|()| fs::create_dir(&tree.top)),
                    1..10 => fs::create_dir_all(to),
                    10..20 => fs::write(to, ""),
                    20..32 => fs::rename(from, to),
                    32..35 => fs::hard_link(from, to),
                    _ => fs::remove_file(&to).or_else(|_| fs::remove_dir_all(&to)),
                };
            }
            let identified = |name: &String| {
                let entry = tree.top.join(name).symlink_metadata().unwrap();
                (name.clone(), entry.ino())
            };
            known.extend(tree.found(&mut survey).iter().map(identified));
            for name in tree.found(&mut tree.survey(false)) {
                assert!(known.contains(&identified(&name)), "seed {seed} missed {name}");
            }
        }
    }
}
