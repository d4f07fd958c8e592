use super::*;

fn found<'a>(scanner: &Scanner, text: &'a str) -> Vec<(FindingKind, &'a str)> {
    scanner.find(text).iter().map(|found| (found.kind, &text[found.range()])).collect()
}

#[test]
fn each_kind_is_found_with_its_exact_bytes() {
    for (kind, marked) in marked() {
        let value = marked.split(['«', '»']).nth(1).unwrap();
        for text in [
            unmarked(&marked),
            format!("a.txt:12:{}", unmarked(&marked)),
            format!("é\r\n{}\r\n", unmarked(&marked)),
        ] {
            assert_eq!(found(&Scanner::default(), &text), [(kind, value)], "{text}");
        }
    }
    let tried = |kind: &FindingKind| marked().iter().any(|(it, _)| it == kind);
    let untried: Vec<_> = FindingKind::ALL.iter().filter(|kind| !tried(kind)).collect();
    assert_eq!(
        untried,
        [
            &FindingKind::KnownSecret,
            &FindingKind::Credential,
            &FindingKind::Custom,
            &FindingKind::Personal
        ]
    );
}

#[test]
fn ids_hashes_times_versions_and_names_stay_as_they_are() {
    for text in ORDINARY {
        assert_eq!(found(&Scanner::default(), text), [], "{text}");
    }
}

#[test]
fn a_job_adds_its_patterns_and_its_key() {
    let wanted = [(FindingKind::Custom, "ACME-1234"), (FindingKind::KnownSecret, "walnut pear")];
    assert_eq!(found(&with_patterns(), "ACME-1234, ACME-1, xwalnut pearx"), wanted);
}

#[test]
fn a_job_chooses_kinds_and_exempts_values() {
    let (kinds, exempt) = (Some(vec![FindingKind::Email]), vec!["Help@mailbox.org".into()]);
    let scanner = Scanner::new(ScanOptions { kinds, exempt, ..ScanOptions::default() }).unwrap();
    let text = "help@mailbox.org kim@mailbox.org 536-22-8145";
    assert_eq!(found(&scanner, text), [(FindingKind::Email, "kim@mailbox.org")]);
}

#[test]
fn a_pattern_that_cannot_work_is_named() {
    for pattern in ["(", "a*"] {
        let error =
            Scanner::new(ScanOptions { patterns: vec![pattern.into()], ..ScanOptions::default() });
        assert!(error.unwrap_err().to_string().contains(&format!("`{pattern}`")));
    }
}

#[test]
fn brackets_do_not_hide_a_secret() {
    assert_eq!(Scanner::default().find(&format!("[REDACTED:ghp_{DRAWN}]")).len(), 1);
}

#[test]
fn either_end_of_a_private_key_is_known_without_the_other() {
    let key = private_key();
    for (at, _) in key.match_indices('\n').skip(1).take(5) {
        for half in [&key[..at], &key[at + 1..]] {
            assert_eq!(found(&Scanner::default(), half), [(FindingKind::PrivateKey, half)]);
        }
    }
}
