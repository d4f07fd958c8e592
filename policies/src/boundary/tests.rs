use super::Access::{List, Read, Write};
use super::*;

fn boundary(change: impl FnOnce(&mut PathRules)) -> Boundary {
    let mut rules = PathRules::new("/w");
    change(&mut rules);
    Boundary::new(rules).unwrap()
}

#[track_caller]
fn assert_rule(boundary: &Boundary, access: Access, rule: Option<Rule>, paths: &str) {
    for path in paths.split_whitespace() {
        let found = boundary.check(&Path::new("/w").join(path), access).err().map(|it| it.rule);
        assert_eq!(found, rule, "{access:?} {path}");
    }
}

#[test]
fn only_the_roots_are_open() {
    let it =
        boundary(|rules| (rules.read, rules.write) = (vec!["/docs".into()], vec!["/out".into()]));
    assert_rule(&it, Write, None, "/w a/b /out/x");
    assert_rule(&it, Read, None, "a /docs/x /out/x");
    assert_rule(&it, Write, Some(Rule::ReadOnly), "/docs/x");
    assert_rule(&it, List, Some(Rule::Outside), "/ /w2 /docs2/x /etc/passwd");
    assert_rule(&it, Read, Some(Rule::Unresolved), "../etc/passwd");
}

#[test]
fn credentials_are_hidden_but_templates_and_lookalikes_are_not() {
    let it = boundary(|rules| rules.home = Some("/w/me".into()));
    let hidden = ".env a/.env.local .envrc .ENV a/B.PEM x.key .ssh/config .config/gh/hosts.yml id_rsa me/.npmrc";
    for access in [List, Read, Write] {
        assert_rule(&it, access, Some(Rule::Sensitive), hidden);
        assert_rule(
            &it,
            access,
            None,
            ".env.example .env.local.sample env.rs monkey id_rsa.pub gh .npmrc c/cacert.pem",
        );
    }
}

#[test]
fn naming_a_sensitive_location_opens_just_that() {
    let it = boundary(|rules| {
        rules.read = ["/w/.env", "/h/.ssh", "/h/.config", "/w/certs"].map(Into::into).into()
    });
    assert_rule(&it, Read, None, ".env /h/.ssh/id_rsa /h/.config/app");
    assert_rule(&it, Read, Some(Rule::Sensitive), ".env.local certs/a.pem /h/.config/gcloud/x");
    assert_rule(&it, Write, Some(Rule::Sensitive), ".env");
}

#[test]
fn a_workspace_with_a_sensitive_name_is_usable_and_still_guarded() {
    let it = Boundary::new(PathRules::new("/.env-tools")).unwrap();
    assert_rule(&it, Write, None, "/.env-tools/a");
    assert_rule(&it, Read, Some(Rule::Sensitive), "/.env-tools/.env");
}

#[test]
fn deny_takes_paths_and_globs_and_beats_the_roots() {
    let it = boundary(|rules| {
        rules.deny = ["./hr/", "*.log", "data/*/raw/**", "app/[id]", "../docs/x", "/docs/y*"]
            .map(Into::into)
            .into();
        rules.read = vec!["/docs".into(), "/w/hr/open".into()];
    });
    let denied =
        "hr hr/open a.log a/b.log a.log/c data/1/raw data/1/raw/x app/[id]/p /docs/x /docs/yy/z";
    assert_rule(&it, List, Some(Rule::Denied), denied);
    assert_rule(&it, Read, None, "/w hr2 a/hr log data/1/2/raw /docs/z");
}

#[test]
fn a_faulty_glob_is_named() {
    for entry in ["a[", "", "*/../x"] {
        let error = Boundary::new(PathRules { deny: vec![entry.into()], ..PathRules::new("/w") })
            .unwrap_err();
        assert!(error.to_string().contains(&format!("`{entry}`")));
    }
}

#[test]
fn a_job_cannot_change_its_rules_or_what_runs_later() {
    let it = boundary(|rules| {
        (rules.state, rules.home) = (Some("/w/state".into()), Some("/w/me".into()));
        rules.protected = vec!["/w/job.toml".into()];
        rules.write = ["/w/state", "/w/job.toml", "/w/.git/hooks"].map(Into::into).into();
    });
    let git = ".git a/.git .git/config .GIT/hooks/x .git/commondir a/.git/hooks .git/modules/v/lib/config \
               .git/modules/refs/hooks/x .git/worktrees/t/config.worktree .git/x/.git/config";
    assert_rule(&it, Write, Some(Rule::Git), git);
    assert_rule(&it, Read, None, git);
    assert_rule(&it, Write, Some(Rule::Protected), "job.toml me/.bashrc me/.config/git/config");
    assert_rule(&it, List, Some(Rule::State), "state state/db");
    let ordinary = ".git/index .git/refs/heads/config .git/modules/config/index .git/modules/v/refs/heads/hooks \
                    .gitignore hooks/config .bashrc";
    assert_rule(&it, Write, None, ordinary);
}

#[test]
fn privacy_classes_show_names_or_nothing() {
    let it = boundary(|rules| {
        (rules.names_only, rules.restricted) = (vec!["/w/crm".into()], vec!["/w/crm/hr".into()])
    });
    assert_rule(&it, List, None, "crm crm/a");
    assert_rule(&it, Read, Some(Rule::NamesOnly), "crm/a");
    assert_rule(&it, Write, Some(Rule::NamesOnly), "crm/a");
    assert_rule(&it, List, Some(Rule::Restricted), "crm/hr/a");
}

#[test]
fn a_manifest_narrows_and_never_widens() {
    let it =
        boundary(|_| ()).narrowed(&["docs/**".into(), "src/*.rs".into(), "/etc".into()]).unwrap();
    assert_rule(&it, Write, None, "docs docs/a/b src/a.rs");
    assert_rule(&it, Read, Some(Rule::Manifest), "a src/a/b.rs src/a.py");
    assert_rule(&it, List, None, "/w src");
    assert_rule(&it, List, Some(Rule::Manifest), "other");
    assert_rule(&it, Read, Some(Rule::Outside), "/etc/passwd");
    assert_rule(&it, Read, Some(Rule::Sensitive), "docs/.env");
    assert_rule(
        &it.narrowed(&["**/*.rs".into()]).unwrap(),
        Read,
        Some(Rule::Manifest),
        "docs/a b.rs",
    );
}

#[test]
fn depth_and_links_follow_their_rules() {
    let it = boundary(|rules| (rules.max_depth, rules.links) = (2, Links::Refuse));
    assert_rule(&it, Read, None, "a/b");
    assert_rule(&it, Read, Some(Rule::Depth), "a/b/c");
    assert_eq!(it.check_link(Path::new("/w/l")).unwrap_err().rule, Rule::Link);
    assert_eq!(it.check_link(Path::new("/home")), Ok(()));
    assert_eq!(boundary(|_| ()).check_link(Path::new("/w/l")), Ok(()));
}

#[test]
fn a_walk_learns_how_much_of_each_entry_shows() {
    let it = boundary(|rules| {
        (rules.read, rules.names_only) = (vec!["/w/a.pem".into()], vec!["/w/crm".into()])
    });
    for (path, is_dir, wanted) in [
        ("src", true, Exposure::Open),
        (".git", true, Exposure::Open),
        (".git", false, Exposure::ReadOnly),
        (".git/hooks", true, Exposure::ReadOnly),
        ("a.pem", false, Exposure::ReadOnly),
        ("b.pem", false, Exposure::Hidden),
        ("crm/a", false, Exposure::NamesOnly),
    ] {
        assert_eq!(it.exposure(&Path::new("/w").join(path), is_dir), wanted, "{path}");
    }
}

#[test]
fn a_boundary_keeps_its_rules_on_the_way_to_a_worker() {
    let sent =
        boundary(|rules| rules.deny = vec!["*.log".into()]).narrowed(&["docs".into()]).unwrap();
    let it: Boundary = serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap();
    assert_rule(&it, Read, Some(Rule::Denied), "docs/a.log");
    assert_rule(&it, Read, Some(Rule::Manifest), "a");
}

#[test]
fn a_violation_names_the_key_that_would_allow_it() {
    let said =
        boundary(|_| ()).check(Path::new("/etc/x"), Write).unwrap_err().named("l/x").to_string();
    assert_eq!(
        said,
        "cannot write `l/x`: it is outside the workspace; the job can add it to `sandbox.write`"
    );
}

#[test]
fn no_built_in_rule_holds_for_a_name_that_is_passed_over_as_ordinary() {
    // Every word of the rules' own source is tried, so that a new rule is tried too.
    let source = [
        include_str!("builtin.rs"),
        include_str!("home.rs"),
        include_str!("../privacy/class.rs"),
        include_str!("git.rs"),
    ];
    let quoted = source.iter().flat_map(|it| it.split('"')).filter(|it| !it.contains([' ', '\n']));
    let words: Vec<_> = quoted.flat_map(|it| it.split('/')).chain(["a", "7"]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let home = Home { folder: Some(Path::new("/h")), spelling: Spelling::Caseless };
    let (mut ordinary, mut known) = (0, 0);
    for round in 0..words.len() + 30_000 {
        let piece = |_| [random.choice(["", ".", "-", "_"]), random.choice(&words).copied()];
        let made: String = (0..2 + round % 2).flat_map(piece).flatten().collect();
        let name = words.get(round).map_or(made, |it| (*it).to_owned());
        let name = if round % 5 == 0 { name.to_ascii_uppercase() } else { name };
        let folders = ["/h", "/h/.config", "/h/.cargo", "/h/.docker", "/h/.m2", "/h/.local/share"];
        let is_known = folders.iter().map(|it| Path::new(it).join(&name)).any(|path| {
            builtin::is_sensitive(&path, home)
                || home.keeps_secrets_at(&path)
                || home.runs_at_login(&path)
                || builtin::has_git_name(&path)
                || crate::privacy::Naming::of(name.as_ref()).is_some()
                || crate::privacy::database_of_journal(&path).is_some()
        });
        if name.trim_matches('.').is_empty() {
            continue;
        }
        let is_ordinary = is_ordinary_name(name.as_ref());
        assert!(!(is_known && is_ordinary), "{name}");
        (ordinary, known) = (ordinary + usize::from(is_ordinary), known + usize::from(is_known));
    }
    assert!(ordinary > 1000 && known > 1000, "{ordinary} {known}");
}
