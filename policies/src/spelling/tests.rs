use super::*;

fn fold(path: &str) -> PathBuf {
    Spelling::Caseless.fold(path.as_ref()).into_owned()
}

#[test]
fn the_spellings_of_a_name_fold_to_one_form() {
    for (one, other) in [
        ("/A/.ENV", "/a/.env"),
        (".ſsh/A", ".ssh/a"),
        (".\u{212a}ube", ".kube"),
        (".g\u{200c}i\u{feff}t\u{ad}", ".git"),
        ("CAFÉ", "cafe\u{301}"),
        ("STRAẞE", "strasse"),
        ("ΟΔΟΣ", "οδος"),
        ("conﬁg", "config"),
        ("a\u{301}\u{200d}\u{323}", "a\u{323}\u{301}"),
    ] {
        assert_eq!(fold(one), fold(other));
        assert_eq!(Spelling::Exact.fold(one.as_ref()), Path::new(one));
    }
    assert_ne!(fold("café"), fold("cafe"));
}

#[test]
fn every_letter_folds_as_its_other_cases_do() {
    for letter in ('\0'..='\u{1ffff}').filter(|it| it.is_lowercase() || it.is_uppercase()) {
        let text = letter.to_string();
        let folded = fold_text(&text);
        for other in [&text.to_uppercase(), &text.to_lowercase(), &folded] {
            assert_eq!(fold_text(other), folded, "{letter}");
        }
    }
}

#[test]
fn folding_keeps_every_part_of_a_path() {
    for path in ["/a/\u{200c}/b", "/a/.\u{200c}/b", "/a/.\u{200c}./b"] {
        assert_eq!(fold(path), Path::new(path));
    }
}

#[test]
fn a_path_that_windows_reads_as_another_is_refused_with_its_reason() {
    #[rustfmt::skip]
    let faults: [(&str, &[&str]); 7] = [
        ("stream", &[".env::$DATA", r".git::$INDEX_ALLOCATION\config", r"C:\a:b", "a/C:/b", "ab:c"]),
        ("dot or a space", &[".env.", ".env ", r"a.\b", "a /b", "...", ".. "]),
        ("device", &["NUL", "a/con.txt", r"a\COM1", "lpt².a.b", "aux .c", "CONIN$", "prn/a"]),
        ("does not allow", &["a*", "a?", "a<", "a>", "a|b", "a\"", "a\0", "a\nb", r"\??\a"]),
        ("drive letter", &["C:foo", "c:", "C:..", "a:b"]),
        ("prefix", &[r"\\?\C:\a", r"\\.\pipe\a", "//./C:/a", r"/\?/UNC/a/b", r"\\."]),
        ("a share", &[r"\\server", r"\\server\", "///a/b", r"\\server\..\a", r"\\..\a"]),
    ];
    for (reason, paths) in faults {
        for path in paths {
            let fault = Spelling::Windows.fault(path);
            assert!(fault.is_some_and(|it| it.contains(reason)), "{path}: {fault:?}");
            assert_eq!(Spelling::Caseless.fault(path).or(Spelling::Exact.fault(path)), None);
        }
    }
}

#[test]
fn an_ordinary_windows_path_has_no_fault() {
    #[rustfmt::skip]
    let paths = [
        "", ".", r"..\a/./b\", r"C:\x", "c:/x", r"C:\", r"\\server\share\x", r"\a", "/a", "a//b", "a b/é.c", "file~",
        r"C:\PROGRA~1\a", "console.log", "com10", "com", "a.nul", " a",
    ];
    for path in paths {
        assert_eq!(Spelling::Windows.fault(path), None, "{path}");
    }
}
