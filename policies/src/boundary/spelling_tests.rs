//! The path rules on file systems where one place has many spellings.

use super::Access::{List, Read, Write};
use super::*;

const FOLDING: [Spelling; 2] = [Spelling::Caseless, Spelling::Windows];

/// A boundary with one entry or more for each rule that refuses.
fn guarded(spelling: Spelling) -> Boundary {
    #[rustfmt::skip]
    let deny = [
        "Privé", "*.LOG", "Données/*/Größe*", "app/[Id]", "[A-C]x?.bin", "n/[!a]y", "u/[à-ü]*z", "r/[Z-a]q",
        "d/[!0-9]k",
    ];
    let rules = PathRules {
        spelling,
        deny: deny.map(Into::into).into(),
        state: Some("/w/State".into()),
        home: Some("/w/Zoë".into()),
        protected: vec!["/w/Tâsk.toml".into()],
        names_only: vec!["/w/Kunden".into(), "/w/Sales.dat".into()],
        restricted: vec!["/w/Büro/HR".into()],
        classes_databases: true,
        ..PathRules::new("/w")
    };
    rules.later.extend([Classed::new("/w/Später", Class::Restricted)]);
    Boundary::new(rules).unwrap()
}

#[rustfmt::skip]
const REFUSED: &[(Access, Rule, &[&str])] = &[
    (List, Rule::State, &["State/db"]),
    (List, Rule::Denied, &[
        "Privé/a", "a/b.LOG", "Données/1/Größe.txt", "app/[Id]/p", "Bxs.bin", "n/Ay", "u/éz", "r/Zq", "d/sk",
    ]),
    (List, Rule::Restricted, &["Büro/HR/a", "Später/a"]),
    (Read, Rule::NamesOnly, &["Kunden/a"]),
    (Read, Rule::Automatic, &["a.sqlite", "Sales.dat-wal"]),
    (List, Rule::Sensitive, &[
        ".env", ".ssh/a", ".kube/a", "a.key", "secrets.json", "a.tfvars", ".docker/config.json", ".config/sops/a",
        "Zoë/.npmrc", "Zoë/.m2/settings.xml", "Zoë/Library/Keychains/a",
        "Zoë/Library/Application Support/Firefox/a", "Zoë/AppData/Local/Microsoft/Edge/User Data/a",
    ]),
    (Write, Rule::Protected, &[
        "Tâsk.toml", "Zoë/.bashrc", "Zoë/.config/fish/a", "Zoë/Library/LaunchAgents/a.plist",
        "Zoë/AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup/a.cmd", "Zoë/Documents/PowerShell/a.ps1",
    ]),
    (Write, Rule::Git, &["a/.git", ".git/hooks/a", ".git/config", ".git/modules/a/hooks/b", ".git/worktrees/a/commondir"]),
];

fn at(path: &str) -> PathBuf {
    Path::new("/w").join(path)
}

fn rule(boundary: &Boundary, access: Access, path: &str) -> Option<Rule> {
    boundary.check(&at(path), access).err().map(|it| it.rule)
}

/// Another spelling of `path`, made without the code under test.
fn respelled(path: &str, random: &mut fastrand::Rng) -> String {
    let mut text = String::new();
    for letter in path.chars() {
        let other = match letter {
            's' | 'S' => "ſ",
            'k' | 'K' => "\u{212a}",
            'ß' => "ss",
            'é' => "E\u{301}",
            'ë' => "e\u{308}",
            'ü' => "u\u{308}",
            _ => "",
        };
        match random.u8(..6) {
            0 | 1 if !other.is_empty() => text += other,
            2 => text.extend(letter.to_uppercase()),
            3 => text.extend(letter.to_lowercase()),
            _ => text.push(letter),
        }
        if random.u8(..20) == 0 {
            text.extend(random.choice(['\u{200c}', '\u{202e}', '\u{206a}', '\u{feff}']));
        }
    }
    text
}

#[test]
fn no_respelling_of_a_refused_path_is_allowed_or_passed_over_by_a_walk() {
    let mut random = fastrand::Rng::with_seed(1);
    let boundaries = FOLDING.map(guarded);
    let exact = guarded(Spelling::Exact);
    for &(access, wanted, paths) in REFUSED {
        for path in paths {
            assert_eq!(rule(&exact, access, path), Some(wanted), "{path}");
            for it in boundaries.iter().cycle().take(40) {
                let other = respelled(path, &mut random);
                assert_eq!(rule(it, access, &other), Some(wanted), "{other:?}");
                let whole = at(&other);
                assert!(it.exposure(&whole, false) > Exposure::Open, "{other:?}");
                let mut below_top = whole.ancestors().take_while(|it| *it != Path::new("/w"));
                assert!(below_top.any(|place| it.singles_out(place)), "{other:?}");
            }
        }
    }
}

#[test]
fn no_windows_alias_of_a_refused_path_is_allowed() {
    let (it, mut random) = (guarded(Spelling::Windows), fastrand::Rng::with_seed(2));
    for &(access, _, paths) in REFUSED {
        for path in paths.iter().cycle().take(paths.len() * 10) {
            let mut parts = Vec::from_iter(path.split('/').map(|it| respelled(it, &mut random)));
            let index = random.usize(..parts.len());
            match random.choice([".", " ", ". .", "::$DATA", "::$INDEX_ALLOCATION", ""]).unwrap() {
                "" => parts[index] = "AB12CD~1".into(),
                ending => parts[index] += ending,
            }
            let other = parts.join("/");
            assert!(rule(&it, access, &other).is_some(), "{other:?}");
        }
    }
}

#[test]
fn ordinary_paths_stay_open_under_every_spelling() {
    #[rustfmt::skip]
    let paths = [
        "src/Main.rs", "Prive", "Données/1/a", "Dxs.bin", "d/1k", ".ENV.Example", "Zoë/Library/Fonts/a", "Zoë/Documents/a",
        "Library/Keychains", "file~", "a~b.txt", "~$a.docx", "chapter~12.txt", "a~1.html", "a~1.b.c", "a b~1", "日本語",
    ];
    for it in Spelling::ALL.iter().copied().map(guarded) {
        for path in paths {
            assert_eq!(rule(&it, Write, path), None, "{path}");
        }
    }
}

#[test]
fn exact_spelling_tells_apart_the_names_that_a_job_lists() {
    let it = guarded(Spelling::Exact);
    for path in
        ["state/db", "privé", "a.log", "kunden/a", "später", "Zoë/.BASHRC", "nul", "a:b", "A~1"]
    {
        assert_eq!(rule(&it, Write, path), None, "{path}");
    }
}

#[test]
fn a_rule_that_allows_takes_only_its_own_spelling() {
    let rules = PathRules {
        spelling: Spelling::Caseless,
        read: vec!["/docs".into()],
        tracked: vec![at("a.pem")],
        ..PathRules::new("/w")
    };
    let it = Boundary::new(rules).unwrap();
    assert_eq!(rule(&it, Read, "/DOCS/a"), Some(Rule::Outside));
    assert_eq!((rule(&it, Read, "a.pem"), rule(&it, Read, "A.pem")), (None, Some(Rule::Sensitive)));
}

#[test]
fn an_ambiguous_windows_name_is_hidden_and_the_refusal_says_why() {
    let it = guarded(Spelling::Windows);
    for (path, reason) in [
        ("a:b", "stream"),
        ("a.", "dot"),
        ("con.txt", "device"),
        ("ENV~1", "short name"),
        ("secret~2.yam", "short name"),
    ] {
        let refused = it.check(&at(path), List).unwrap_err();
        assert!(refused.rule == Rule::Unresolved && refused.to_string().contains(reason), "{path}");
        assert!(it.singles_out(&at(path)) && it.exposure(&at(path), false) == Exposure::Hidden);
    }
}

#[test]
fn a_root_may_have_the_form_of_a_short_name() {
    let rules = PathRules {
        spelling: Spelling::Windows,
        read: vec!["/old~1/a~1.txt".into()],
        ..PathRules::new("/old~1")
    };
    let it = Boundary::new(rules).unwrap();
    assert_eq!(rule(&it, Write, "/old~1/a").or(rule(&it, Read, "/old~1/a~1.txt")), None);
    assert_eq!(rule(&it, Write, "/old~1/a~1.txt"), Some(Rule::Unresolved));
}

#[test]
fn a_windows_pattern_takes_backslashes_and_no_unclear_start() {
    let denying = |entry: &str| {
        let deny = vec![entry.into()];
        Boundary::new(PathRules { spelling: Spelling::Windows, deny, ..PathRules::new("/w") })
    };
    let it = denying(r"data\*.csv").unwrap().narrowed(&[r"data\**".into(), "a".into()]).unwrap();
    assert_eq!(rule(&it, Read, "data/a.csv"), Some(Rule::Denied));
    assert_eq!(rule(&it, Read, "data/b/c").or(rule(&it, Read, "a/data/a.csv")), None);
    assert!(denying(r"\\?\C:\a").is_err() && denying("C:a").is_err());
}

#[test]
fn a_link_is_refused_under_any_spelling_of_its_root() {
    let rules =
        PathRules { spelling: Spelling::Caseless, links: Links::Refuse, ..PathRules::new("/w") };
    assert!(Boundary::new(rules).unwrap().check_link(Path::new("/W/l")).is_err());
}

#[test]
fn a_concealed_place_is_concealed_under_any_spelling() {
    let it = guarded(Spelling::Caseless);
    for path in ["STATE/a", "KUNDEN", "SPÄTER", "PRIVÉ"] {
        assert!(it.conceals(&at(path)), "{path}");
    }
}

#[test]
fn a_job_owns_no_credential_among_the_settings_of_the_home_folder() {
    let rules = PathRules {
        spelling: Spelling::Caseless,
        home: Some("/W".into()),
        own: OwnFiles::new(|_, _| true),
        ..PathRules::new("/w")
    };
    let it = Boundary::new(rules).unwrap();
    for path in [".ssh/a", "LIBRARY/a/b.key", "appdata/Roaming/a.pem", "ntuser.dat"] {
        assert_eq!(rule(&it, Write, path), Some(Rule::Sensitive), "{path}");
    }
    assert_eq!(rule(&it, Write, "a/b.key").or(rule(&it, Write, "AppData/Local/Temp/a.key")), None);
}

#[test]
fn a_later_class_closes_a_tracked_file_of_another_spelling_in_a_worker() {
    let tracked = vec![at("Data/a.db")];
    let rules = PathRules { spelling: Spelling::Caseless, tracked, ..PathRules::new("/w") };
    rules.later.extend([Classed::new(at("DATA"), Class::Sensitive)]);
    let sent = serde_json::to_string(&Boundary::new(rules).unwrap()).unwrap();
    let it: Boundary = serde_json::from_str(&sent).unwrap();
    assert_eq!(it.exposure(&at("Data/a.db"), false), Exposure::NamesOnly);
}

#[test]
fn a_boundary_that_was_stored_without_a_spelling_has_the_hosts() {
    let mut stored = serde_json::to_value(guarded(Spelling::Windows)).unwrap();
    stored.as_object_mut().unwrap().remove("spelling").unwrap();
    assert_eq!(serde_json::from_value::<PathRules>(stored).unwrap().spelling, Spelling::HOST);
}
