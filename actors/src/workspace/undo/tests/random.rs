//! Random changes to random trees.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;

use super::*;

const NAMES: &[&[u8]] = &[
    b"a",
    b"b",
    b"with space",
    b"q\"uo\\te",
    b"tab\tline\n",
    b"caf\xc3\xa9",
    b"\xff",
    b"-",
    b" b ",
];
const LINES: &[&[u8]] =
    &[b"one\n", b"two\n", b"two\n", b"3\r\n", b"\n", b"lone\rcr\n", b"-- a\n", b"\\ x\n"];
const ENDINGS: &[&[u8]] = &[b"", b"", b"", b"no newline", b"\0\x01", b"caf\xe9\n"];

fn random_path(rng: &mut Rng, root: &Path) -> PathBuf {
    (0..rng.usize(1..4)).fold(root.to_owned(), |path, depth| {
        path.join(OsStr::from_bytes(NAMES[rng.usize(..if depth == 0 { NAMES.len() } else { 3 })]))
    })
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(about) if about.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}

/// Makes the folders above `path`, in place of whatever else is there.
fn make_way(path: &Path) {
    for above in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
        if !above.symlink_metadata().is_ok_and(|about| about.is_dir()) {
            remove(above);
            fs::create_dir(above).unwrap();
        }
    }
}

fn change(rng: &mut Rng, root: &Path) {
    let existing =
        rng.choice(picture(root).into_keys().skip(1).collect::<Vec<_>>()).filter(|_| rng.bool());
    let path = existing.map_or_else(|| random_path(rng, root), |path| root.join(path));
    make_way(&path);
    let about = path.symlink_metadata().ok().filter(|about| !about.is_symlink());
    match (rng.u8(..9), about) {
        (0, _) => remove(&path),
        (1, _) => make_way(&path.join("x")),
        (2, _) => {
            remove(&path);
            std::os::unix::fs::symlink(["a", "../b", "nowhere at all"][rng.usize(..3)], &path)
                .unwrap();
        }
        (3, Some(about)) => {
            let mode = rng.u32(..0o2000) | if about.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        }
        (4, Some(_)) => {
            let to = root.join(format!("moved{}", rng.u32(..)));
            fs::rename(&path, to).unwrap();
        }
        (5..8, Some(about)) if about.is_file() => {
            let content = fs::read(&path).unwrap();
            let mut lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').collect();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..=lines.len());
                let new: Vec<_> =
                    (0..rng.usize(..3)).map(|_| LINES[rng.usize(..LINES.len())]).collect();
                lines.splice(at..lines.len().min(at + rng.usize(..3)), new);
            }
            fs::write(&path, lines.concat()).unwrap();
        }
        _ => {
            remove(&path);
            let lines: Vec<_> =
                (0..rng.usize(..3) * 20).map(|_| LINES[rng.usize(..LINES.len())]).collect();
            fs::write(&path, [&lines.concat(), ENDINGS[rng.usize(..ENDINGS.len())]].concat())
                .unwrap();
        }
    }
}

/// A random tree, with a copy of it in `../copy`, after a random job.
fn after_a_job(rng: &mut Rng, start: &str) -> Site {
    let mut site = Site::new(start);
    (0..25).for_each(|_| change(rng, &site.workspace));
    site.sh("cp -a . ../copy");
    for _ in 0..rng.usize(1..4) {
        site.around(|site| (0..rng.usize(1..8)).for_each(|_| change(rng, &site.workspace)));
    }
    site
}

#[test]
fn undo_restores_every_byte_and_mode_even_when_cut_short_and_can_be_undone() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut site = after_a_job(&mut rng, "");
        let (before, after) = (picture(&site.workspace.join("../copy")), picture(&site.workspace));
        let mut undone = Net::default();
        for mut steps in [rng.usize(..30), rng.usize(..30), usize::MAX] {
            let mut plan = site.plan();
            assert_eq!((&plan.conflicts, &plan.left), (&[].into(), &[].into()), "seed {seed}");
            let finished = plan.apply(&site.objects, &mut || {
                steps = steps.saturating_sub(1);
                steps > 0
            });
            for net in [&mut site.net, &mut undone] {
                match &finished {
                    Ok(()) => net.then(plan.changes.clone(), None),
                    Err(error) => {
                        assert_eq!(
                            error.kind(),
                            std::io::ErrorKind::Interrupted,
                            "seed {seed}: {error}"
                        );
                        net.then_perhaps(plan.changes.clone());
                    }
                }
            }
        }
        assert_eq!(picture(&site.workspace), before, "seed {seed}");
        site.net = undone;
        assert_eq!(site.undo().conflicts, [].into(), "seed {seed}");
        assert_eq!(picture(&site.workspace), after, "seed {seed}");
    }
}

#[test]
fn git_applies_the_patch_and_arrives_at_the_same_files() {
    let as_git_sees = |root: &Path| {
        let files =
            picture(root).into_iter().filter(|(_, (mode, _))| mode & 0o170_000 != 0o040_000);
        files.map(|(path, (mode, content))| (path, mode & 0o170_100, content)).collect::<Vec<_>>()
    };
    for seed in 0..40 {
        let site = after_a_job(&mut Rng::with_seed(seed), "");
        let text: String =
            site.net.changes().map(|change| patch(&site.objects, &change).unwrap()).collect();
        fs::write(site.workspace.join("../patch"), &text).unwrap();
        // git knows no empty folders, and will not put a file in the place of one that holds them.
        site.sh("cd ../copy; find . -mindepth 1 -type d -empty -delete");
        site.sh("cd ../copy; GIT_CONFIG_GLOBAL=/dev/null git apply --allow-empty --whitespace=nowarn ../patch");
        assert_eq!(
            as_git_sees(&site.workspace.join("../copy")),
            as_git_sees(&site.workspace),
            "seed {seed}:\n{text}"
        );
    }
}

#[test]
fn each_ignored_file_is_restored_or_named_as_left() {
    for seed in 0..40 {
        let mut site = after_a_job(&mut Rng::with_seed(seed), "echo '*' > .gitignore");
        let (undone, now) = (site.undo(), picture(&site.workspace));
        for (path, was) in picture(&site.workspace.join("../copy")) {
            let is_named = path.ancestors().any(|it| undone.left.contains_key(it));
            assert!(now.get(&path) == Some(&was) || is_named, "seed {seed}: {path:?}");
        }
    }
}
