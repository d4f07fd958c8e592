use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use flyball_policies::boundary::{Links, PathRules, Rule};
use nix::sys::stat::Mode;
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

/// A workspace `w`, beside a folder `out` that holds the file `private`.
fn scene(change: impl FnOnce(&mut PathRules)) -> (TempDir, PathBuf, Workspace) {
    let temp = TempDir::new().unwrap();
    let top = temp.path().canonicalize().unwrap();
    fs::create_dir_all(top.join("w/a/b")).unwrap();
    fs::create_dir(top.join("out")).unwrap();
    fs::write(top.join("out/private"), "outside").unwrap();
    let mut rules = PathRules::new(top.join("w"));
    change(&mut rules);
    (temp, top, Workspace::new(Boundary::new(rules).unwrap()))
}

fn rule_of<T>(result: Result<T, PathError>) -> Option<Rule> {
    match result {
        Err(PathError::Violation(violation)) => Some(violation.rule),
        _ => None,
    }
}

#[test]
fn paths_resolve_through_links_and_past_what_exists() {
    let (_temp, top, it) = scene(|_| ());
    symlink("a/b", top.join("w/deep")).unwrap();
    symlink(top.join("out/new"), top.join("w/dangling")).unwrap();
    for (path, follow, wanted) in [
        ("./a//b/", Follow::All, "w/a/b"),
        ("deep/../x", Follow::All, "w/a/x"),
        ("no/such/../../deep/f", Follow::All, "w/a/b/f"),
        ("dangling", Follow::All, "out/new"),
        ("dangling", Follow::ParentOnly, "w/dangling"),
        ("deep/f", Follow::ParentOnly, "w/a/b/f"),
        ("../out/private", Follow::All, "out/private"),
    ] {
        assert_eq!(it.resolve(path, follow).unwrap(), top.join(wanted), "{path}");
    }
    assert_eq!(real_path(&top.join("w/deep/new")).unwrap(), top.join("w/a/b/new"));
}

#[test]
fn a_path_that_names_nothing_is_explained() {
    let (_temp, top, it) = scene(|_| ());
    symlink("loop", top.join("w/loop")).unwrap();
    symlink("loop", top.join("out/loop")).unwrap();
    let long = "é/".repeat(5000);
    for (path, wanted) in [
        ("", "empty"),
        ("a\0", "NUL"),
        ("~/x", "`~`"),
        (&long, "4,096"),
        ("loop", "circle"),
        ("../out/loop", "outside"),
    ] {
        let said = it.resolve(path, Follow::All).unwrap_err().to_string();
        assert!(said.contains(wanted) && said.len() < 200, "{said}");
    }
}

#[test]
fn links_are_refused_where_the_rules_say_so() {
    let (_temp, top, it) = scene(|rules| rules.links = Links::Refuse);
    symlink("a", top.join("w/link")).unwrap();
    assert_eq!(rule_of(it.resolve("link/b", Follow::All)), Some(Rule::Link));
    assert!(it.resolve("link", Follow::ParentOnly).is_ok());
}

#[test]
fn every_use_checks_the_boundary_itself() {
    let (_temp, top, it) = scene(|_| ());
    let private = top.join("out/private");
    let refusals = [
        rule_of(it.admit("../out/private", Follow::All, Access::Read)),
        rule_of(it.kind(&private)),
        rule_of(it.file(&private)),
        rule_of(it.folder(&top.join("out"))),
        rule_of(it.write(&private, b"")),
        rule_of(it.remove(&private)),
    ];
    assert_eq!(refusals, [Some(Rule::Outside); 6]);

    fs::write(top.join("w/.env"), "").unwrap();
    symlink("../out", top.join("w/link")).unwrap();
    let folder = it.folder(&top.join("w")).unwrap();
    assert_eq!(rule_of(folder.file(".env".as_ref())), Some(Rule::Sensitive));
    assert_eq!(rule_of(folder.folder("..".as_ref())), Some(Rule::Unresolved));
    assert!(folder.file("link/private".as_ref()).is_err());
}

#[test]
fn a_link_that_appears_after_the_check_is_not_followed() {
    let (_temp, top, it) = scene(|_| ());
    let [through, last] =
        ["x/private", "y"].map(|path| it.admit(path, Follow::All, Access::Write).unwrap());
    symlink("../out", top.join("w/x")).unwrap();
    symlink("../out/private", top.join("w/y")).unwrap();
    for result in [
        it.file(&through).map(drop),
        it.file(&last).map(drop),
        it.write(&through, b""),
        it.write(&last, b""),
        it.remove(&through),
        it.folder(&top.join("w/x")).map(drop),
    ] {
        assert!(
            matches!(result, Err(PathError::Unusable { problem: PathProblem::Changed, .. })),
            "{result:?}"
        );
    }
    assert_eq!(fs::read_to_string(top.join("out/private")).unwrap(), "outside");
}

#[test]
fn a_pipe_is_neither_opened_nor_replaced() {
    let (_temp, top, it) = scene(|_| ());
    let pipe = top.join("w/pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    for result in [it.file(&pipe).map(drop), it.write(&pipe, b""), it.remove(&pipe)] {
        assert!(
            matches!(result, Err(PathError::Unusable { problem: PathProblem::Special, .. })),
            "{result:?}"
        );
    }
}

#[test]
fn a_write_replaces_the_file_whole_and_keeps_mode_and_owner() {
    let (_temp, top, it) = scene(|_| ());
    let path = top.join("w/new/er/run.sh");
    it.write(&path, b"one").unwrap();
    if nix::unistd::geteuid().is_root() {
        chown(&path, Some(1), Some(2)).unwrap();
    }
    fs::set_permissions(&path, fs::Permissions::from_mode(0o751)).unwrap();
    let facts = || fs::metadata(&path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    let (before, reader) = (facts(), it.file(&path).unwrap());

    it.write(&path, b"two").unwrap();
    assert_eq!(read_to_string(reader).unwrap(), "one");
    assert_eq!((fs::read_to_string(&path).unwrap(), facts()), ("two".to_owned(), before));
    assert_eq!(fs::read_dir(top.join("w/new/er")).unwrap().count(), 1);
}

#[test]
fn a_listing_is_sorted_bounded_and_leaves_out_what_is_hidden() {
    let (_temp, top, it) =
        scene(|rules| rules.allowed = vec![vec!["**/*.md".into(), ".env".into()]]);
    for name in ["z.md", ".env", "b.md", "c.rs"] {
        fs::write(top.join("w").join(name), "").unwrap();
    }
    let folder = it.folder(&top.join("w")).unwrap();
    let names: Vec<_> = folder.entries(5).unwrap().into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, ["a", "b.md", "z.md"]);
    assert!(folder.entries(4).unwrap_err().to_string().contains("more than 4 entries"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_existing_path_resolves_as_the_kernel_has_it(
        parts in prop::collection::vec(prop::sample::select(&["a", "..", ".", "up", "down"][..]), 1..6),
    ) {
        let (_temp, top, it) = scene(|_| ());
        for folder in ["w", "w/a", "w/a/b"] {
            symlink("./..", top.join(folder).join("up")).unwrap();
            symlink(top.join("w/a/b"), top.join(folder).join("down")).unwrap();
        }
        let path = parts.join("/");
        if let Ok(wanted) = top.join("w").join(&path).canonicalize() {
            prop_assert_eq!(it.resolve(&path, Follow::All).unwrap(), wanted);
        }
    }
}

#[test]
fn a_file_that_is_replaced_keeps_its_extended_attributes() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let (file, mut value) = (root.join("a"), [0; 4]);
    std::fs::write(&file, "old").unwrap();
    setxattr(&file, "user.note", b"kept", XattrFlags::empty())
        .expect("this file system has no user attributes");
    Workspace::new(Boundary::new(PathRules::new(root)).unwrap()).write(&file, b"new").unwrap();
    getxattr(&file, "user.note", &mut value).unwrap();
    assert_eq!((&value, &*std::fs::read(file).unwrap()), (b"kept", &b"new"[..]));
}

#[test]
fn a_folder_whose_names_differ_by_letter_case_is_taken_to_ignore_it_only_if_they_are_one_file() {
    use flyball_policies::boundary::Spelling;
    let folder = tempfile::tempdir().unwrap();
    let [lower, upper] = ["a", "A"].map(|it| folder.path().join(it));
    [&lower, &upper].iter().for_each(|it| std::fs::write(it, "").unwrap());
    assert_eq!(spelling_of(folder.path()), Spelling::Exact);
    // A second name for one file looks as a file system that ignores case does.
    std::fs::remove_file(&upper).and_then(|()| std::fs::hard_link(lower, upper)).unwrap();
    assert_eq!(spelling_of(folder.path()), Spelling::Caseless);
}
