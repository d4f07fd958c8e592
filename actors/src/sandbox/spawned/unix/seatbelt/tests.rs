//! Seatbelt itself cannot run here, so these tests read a profile as it would: the last rule that matches decides.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use flyball_policies::boundary::PathRules;

use super::*;

impl Profile {
    fn allows(&self, operation: &str, path: &Path) -> bool {
        let own = self.text.strip_prefix(include_str!("base.sb")).unwrap();
        let decides = |rule: &&str| {
            let Some(number) = rule.split("(param \"P").nth(1) else { return false };
            let parameter =
                &self.parameters[number.split('"').next().unwrap().parse::<usize>().unwrap()];
            let place = parameter.as_bytes().splitn(2, |byte| *byte == b'=').nth(1).unwrap();
            let place = Path::new(OsStr::from_bytes(place));
            rule.split(' ').any(|it| operation.starts_with(it.trim_end_matches('*')))
                && if rule.contains("(literal") { path == place } else { path.starts_with(place) }
                && (path.is_dir() || !rule.contains("DIRECTORY"))
        };
        own.lines().rfind(decides).is_some_and(|rule| rule.starts_with("(allow"))
    }

    fn exposure(&self, path: &Path) -> Exposure {
        match (self.allows("file-read-data", path), self.allows("file-write-data", path)) {
            (true, true) => Exposure::Open,
            (true, false) => Exposure::ReadOnly,
            (false, false) => Exposure::Hidden,
            (false, true) => panic!("{} can be written and not read", path.display()),
        }
    }
}

struct Site {
    root: PathBuf,
    shared: Shared,
    confinement: Confinement,
    _folder: tempfile::TempDir,
}

impl Site {
    fn with(files: &[&str]) -> Self {
        let _folder = tempfile::tempdir().unwrap();
        let root = _folder.path().resolved().unwrap();
        let rules = PathRules {
            read: vec![root.join("shown")],
            deny: vec!["*.log".into()],
            state: Some(root.join("work/state")),
            protected: vec![root.join("work/jobs/job.toml"), root.join("work/later.toml")],
            names_only: vec![root.join("work/data")],
            tracked: vec![root.join("work/tests/fixture.pem")],
            ..PathRules::new(root.join("work"))
        };
        let (home, program) = (root.join("own/home"), root.join("work/target/flyball"));
        let shared =
            Shared { home, ignore_file: root.join("own/ignore"), program, ports: vec![8080] };
        let site = Self {
            root,
            shared,
            confinement: Confinement::new(Boundary::new(rules).unwrap()),
            _folder,
        };
        files.iter().chain(&["own/home/file"]).for_each(|path| site.write(path, "text"));
        site
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn prepared(&self, allowed: &[String]) -> (Seatbelt, Profile) {
        let (seatbelt, rules) =
            Seatbelt::with_rules(&self.shared, &self.confinement, allowed).unwrap();
        (seatbelt, Profile::of(&rules))
    }
}

#[test]
fn a_profile_exposes_each_file_as_the_boundary_does() {
    use Exposure::{Hidden, Open, ReadOnly};
    #[rustfmt::skip]
    let files = [
        ("work/src/main.rs", Open), ("work/.env", Hidden), ("work/app/deep/.ENV.local", Hidden),
        ("work/.env.example", Open), ("work/tests/fixture.pem", Open), ("work/tests/other.pem", Hidden),
        ("work/node_modules/a/.env", Open), ("work/.aws/config", Hidden), ("work/a/b.log", Hidden),
        ("work/state/format", Hidden), ("work/jobs/job.toml", ReadOnly), ("work/data/x/people.csv", Hidden),
        ("work/.git/config", ReadOnly), ("work/.git/hooks/pre-commit", ReadOnly), ("work/.git/index", Open),
        ("work/target/flyball", ReadOnly), ("shown/a/notes", ReadOnly), ("shown/a/.env", Hidden),
        ("other/file", Hidden), ("own/home/file", Open),
    ];
    let site = Site::with(&files.map(|it| it.0));
    fs::hard_link(site.root.join("work/.env"), site.root.join("work/src/copy")).unwrap();
    let (_, profile) = site.prepared(&[]);
    let unmade = [
        ("work/src/copy", Hidden),
        ("work/later.toml", ReadOnly),
        ("work/new", Open),
        ("own/ignore", ReadOnly),
    ];
    for (path, exposure) in files.into_iter().chain(unmade) {
        assert_eq!(profile.exposure(&site.root.join(path)), exposure, "{path}");
    }
    assert!(profile.allows("file-read-data", &site.root.join("work/data/x")));
    assert!(
        fs::read_to_string(site.root.join("own/ignore"))
            .unwrap()
            .contains("\n/app/deep/.ENV.local")
    );
}

#[test]
fn a_folder_above_a_hidden_or_protected_file_cannot_be_moved() {
    let site = Site::with(&["work/app/deep/.env", "work/jobs/job.toml", "work/src/main.rs"]);
    let (_, profile) = site.prepared(&[]);
    let moves = |path| profile.allows("file-write-unlink", &site.root.join(path));
    assert_eq!(
        ["work", "work/app", "work/app/deep", "work/jobs", "work/target"].map(moves),
        [false; 5]
    );
    assert_eq!(["work/src", "work/app/other"].map(moves), [true; 2]);
}

#[test]
fn a_manifest_s_paths_narrow_a_call() {
    let site = Site::with(&["work/docs/a.md", "work/src/main.rs", "work/top.txt"]);
    let (_, profile) = site.prepared(&["docs/**".into()]);
    let exposures = ["work/docs/a.md", "work/src/main.rs", "work/top.txt"]
        .map(|it| profile.exposure(&site.root.join(it)));
    assert_eq!(exposures, [Exposure::Open, Exposure::Hidden, Exposure::Hidden]);
}

#[test]
fn a_path_stays_a_path_whatever_it_holds() {
    let profile_with = |name: &[u8]| {
        let path = Path::new("/work").join(OsStr::from_bytes(name));
        let places =
            [("/work".into(), Exposure::Open), (path.join(".env"), Exposure::Hidden)].into();
        (Profile::of(&Rules { places, ports: vec![1], sockets: path.clone() }), path)
    };
    let (plain, _) = profile_with(b"plain");
    for name in [
        &b"a\")) (allow default) (("[..],
        b"a\\",
        b"a\nb",
        b"; x",
        b"P0=x",
        b"-D",
        b"#\"^.*\"",
        b"\xff",
    ] {
        let (profile, path) = profile_with(name);
        assert_eq!(profile.text, plain.text);
        assert_eq!(profile.exposure(&path.join(".env")), Exposure::Hidden);
        assert_eq!(profile.exposure(&path.join("other")), Exposure::Open);
    }
}

#[test]
fn the_only_way_out_is_to_the_listed_ports_and_the_job_s_own_sockets() {
    let (_, profile) = Site::with(&["work/a"]).prepared(&[]);
    let ways: Vec<_> = profile.text.lines().filter(|it| it.contains("(allow network")).collect();
    assert_eq!(ways[0], r#"(allow network-outbound (remote tcp "localhost:8080"))"#);
    assert!(
        ways.len() == 3 && ways[1..].iter().all(|it| it.contains(" unix-socket (subpath")),
        "{ways:?}"
    );
    assert!(profile.parameters.last().unwrap().as_bytes().ends_with(b"/own/home"));
}

#[test]
fn what_a_call_plants_for_git_is_quarantined_and_a_person_s_hook_is_left() {
    let site = Site::with(&["work/.git/hooks/pre-commit"]);
    let (seatbelt, _) = site.prepared(&[]);
    site.write("work/new/.git/hooks/post-checkout", "#!/bin/sh\n");
    site.write("work/new/.git/config", "[core]\n\tbare = false\n\tfsmonitor = ./run\n");
    assert_eq!(seatbelt.sweep().unwrap().len(), 2);
    assert!(site.root.join("work/.git/hooks/pre-commit").exists());
    assert!(!site.root.join("work/new/.git/hooks/post-checkout").exists());
    assert_eq!(
        fs::read_to_string(site.root.join("work/new/.git/config")).unwrap(),
        "[core]\n\tbare = false\n"
    );
    assert_eq!(seatbelt.sweep().unwrap(), []);
}
