use std::os::unix::fs::symlink;

use proptest::prelude::*;
use serde_json::json;

use super::super::preview::diff;
use super::{Scene, seeded};

#[test]
fn an_edit_leaves_every_other_byte_as_it_was() {
    let scene = Scene::new();
    let cases: &[(&[u8], &str, &str, &[u8])] = &[
        (b"a=1\r\nb=2\r\n", "a=1\nb=2", "a=1\nb=5", b"a=1\r\nb=5\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\n", "x\ny\n", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\r\nc", "\nb", "", b"a\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\nb\r\nc\n", "a\nb\nc", "a\nb\nc\nd", b"a\nb\r\nc\nd\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\r\n", "a\r", "c\r", b"c\r\nb\r\n"),
        (b"\xEF\xBB\xBFn=1 \xC3\xA9", "n=1", "n=2", b"\xEF\xBB\xBFn=2 \xC3\xA9"),
        (b"n=1 \xE9 \x80", "1 é", "2 ü", b"n=2 \xFC \x80"),
        (b"n=1 \xC3\xA9 \xFF", "1", "文", b"n=\xE6\x96\x87 \xC3\xA9 \xFF"),
        (b"\xFF\xFEa\0\r\0\n\0b\0", "a\nb", "a\né", b"\xFF\xFEa\0\r\0\n\0\xE9\0"),
    ];
    for (before, old, new, after) in cases {
        scene.put("f", before);
        scene.ok("edit", json!({"path": "f", "old": old, "new": new}));
        assert_eq!(scene.get("f").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn an_edit_that_cannot_be_made_says_why_and_changes_nothing() {
    let scene = Scene::new();
    let before = b"fn f() {\n\tone();\n\ttwo();\n\tone();\n}\naaa \xE9\n";
    scene.put("f", before);
    for (old, new, wanted) in [
        ("one()", "x", "2 times, at lines 2, 4"),
        ("aa", "x", "2 times"),
        ("    two();", "x", "Line 3 starts the same text with other whitespace"),
        ("three()", "two()", "made already"),
        ("two();\n\tfour();", "x", "first line is at line 3"),
        ("nowhere", "", "not found"),
        ("", "x", "is empty"),
        ("two", "two", "the same"),
        ("two", "文", "has no `文`"),
    ] {
        scene.fails("edit", json!({"path": "f", "old": old, "new": new}), wanted);
        assert_eq!(scene.get("f"), before);
    }
}

#[test]
fn a_write_makes_folders_and_goes_through_a_link() {
    let scene = Scene::new();
    assert_eq!(
        scene.ok("write", json!({"path": "a/b/c", "content": "文\n"})),
        "Created `a/b/c`: 1 line, 4 bytes."
    );
    symlink("a/b/c", scene.root.join("link")).unwrap();
    assert!(
        scene.ok("write", json!({"path": "link", "content": "x"})).starts_with("Replaced `link`")
    );
    assert!(scene.get("a/b/c") == b"x" && scene.root.join("link").is_symlink());
    for (path, wanted) in [
        ("a", "a folder"),
        ("new/", "names a folder"),
        (".git/hooks/x", "git could take a command"),
    ] {
        scene.fails("write", json!({"path": path, "content": ""}), wanted);
    }
    scene.fails("write", json!({"path": "big", "content": "x".repeat((32 << 20) + 1)}), "32 MiB");
    assert_eq!(scene.ok("list", json!({"path": "."})), "a/\nlink (link)\n");
}

#[test]
fn deleting_a_link_leaves_its_target() {
    let scene = Scene::new();
    scene.put("d/a", "kept");
    symlink("d/a", scene.root.join("link")).unwrap();
    assert!(scene.ok("preview delete", json!({"path": "link"})).contains("leaves its target"));
    scene.ok("delete", json!({"path": "link"}));
    assert!(!scene.root.join("link").is_symlink() && scene.get("d/a") == b"kept");
    scene.fails("delete", json!({"path": "d"}), "a folder");
    scene.ok("delete", json!({"path": "d/a"}));
    scene.fails("delete", json!({"path": "d/a"}), "does not exist");
}

#[test]
fn a_preview_is_a_diff_of_the_real_file_and_changes_nothing() {
    let scene = Scene::new();
    scene.put("a", "one\ntwo\n");
    scene.put("image", "\0");
    symlink("a", scene.root.join("link")).unwrap();
    let edit = scene.ok("preview edit", json!({"path": "link", "old": "two\n", "new": "2"}));
    assert_eq!(
        edit,
        "--- a\n+++ a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n\\ No newline at end of file\n"
    );
    let write = scene.ok("preview write", json!({"path": "d/b", "content": "x\n"}));
    assert_eq!(write, "--- /dev/null\n+++ d/b\n@@ -0,0 +1,1 @@\n+x\n");
    assert_eq!(
        scene.ok("preview delete", json!({"path": "a"})),
        "--- a\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-one\n-two\n"
    );
    assert!(scene.ok("preview write", json!({"path": "image", "content": ""})).contains("binary"));
    assert!(scene.get("a") == b"one\ntwo\n" && !scene.root.join("d").exists());
}

#[test]
fn a_preview_of_a_large_file_is_small() {
    let lines = |count, word: &str| {
        (1..=count).map(|number| format!("{word}{number}\n")).collect::<String>()
    };
    let before = lines(100_000, "");
    let small = diff("a", Some(&before), Some(&before.replace("\n70000\n", "\nx\n")));
    assert!(small.contains("@@ -69997,7 +69997,7 @@\n") && small.len() < 200, "{small}");
    assert!(diff("a", Some(&before), Some(&lines(100_000, "x"))).contains("Too large to compare"));
    assert!(diff("a", None, Some(&lines(5000, &"x".repeat(100)))).contains("The diff is cut"));
}

/// Applies a unified diff, checking its line numbers and context.
fn patched(before: &str, diff: &str) -> String {
    let (old, mut new, mut at) = (before.lines().collect::<Vec<_>>(), Vec::new(), 0);
    for line in diff.lines().skip(2) {
        let (tag, text) = line.split_at(1);
        if tag == "@" {
            let numbers: Vec<usize> = text
                .split(|c: char| !c.is_ascii_digit())
                .filter_map(|it| it.parse().ok())
                .collect();
            let [from, to] = [0, 2].map(|side| numbers[side] - usize::from(numbers[side + 1] > 0));
            new.extend(&old[at..from]);
            at = from;
            assert_eq!(new.len(), to);
            continue;
        }
        if tag != "+" {
            assert_eq!(old[at], text);
            at += 1;
        }
        new.extend((tag != "-").then_some(text));
    }
    new.iter().chain(&old[at..]).map(|line| format!("{line}\n")).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_diff_turns_the_old_text_into_the_new(parts in prop::collection::vec(["([ab]\n){0,12}", "([abc]\n){0,2}", "([abc]\n){0,2}"], 0..5)) {
        let [before, after] = [1, 2].map(|side| parts.iter().map(|part| part[0].clone() + &part[side]).collect::<String>());
        prop_assert_eq!(patched(&before, &diff("f", Some(&before), Some(&after))), after);
    }

    #[test]
    fn an_edit_of_a_crlf_file_is_that_of_its_lf_twin(head in "[aé\n]{0,6}", old in "[aè\n]{0,4}X[a\n]{0,4}", new in "[aéX\n]{0,8}", tail in "[a\n]{0,6}") {
        prop_assume!(old != new);
        let scene = Scene::new();
        let file = |middle: &str| format!("\n{head}{middle}{tail}").replace('\n', "\r\n");
        scene.put("f", file(&old));
        scene.ok("edit", json!({"path": "f", "old": old, "new": new}));
        prop_assert_eq!(String::from_utf8(scene.get("f")).unwrap(), file(&new));
    }
}
