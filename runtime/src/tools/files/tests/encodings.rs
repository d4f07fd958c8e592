use encoding_rs::{BIG5, EUC_KR, GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use serde_json::json;

use super::Scene;

#[test]
fn a_legacy_file_is_read_edited_and_rewritten_in_its_own_encoding() {
    let scene = Scene::new();
    for (encoding, words, added) in [
        (SHIFT_JIS, "在庫を数える", "合計"),
        (GBK, "计算总价，包含运费和税", "总价"),
        (BIG5, "計算總價，包含運費和稅", "總價"),
        (EUC_KR, "재고를 계산합니다", "합계"),
        (WINDOWS_1251, "Привет мир", "итог"),
        (WINDOWS_1252, "café – 5 € pour l’été", "déjà"),
        (WINDOWS_1250, "Příliš žluťoučký kůň", "součet"),
    ] {
        let file =
            |value: &str| encoding.encode(&format!("# {words}\r\nn = {value}\r\n")).0.to_vec();
        scene.put("f", file("1"));
        let read = scene.ok("read", json!({"path": "f"}));
        assert!(read.contains(words) && read.contains(encoding.name()), "{read}");
        scene.ok("edit", json!({"path": "f", "old": "n = 1", "new": format!("n = {added}")}));
        assert_eq!(scene.get("f"), file(added));
        scene.ok("write", json!({"path": "f", "content": format!("# {words}\nn = 3\n")}));
        scene.fails("edit", json!({"path": "f", "old": "3", "new": "🙂"}), "has no `🙂`");
        scene.fails("write", json!({"path": "f", "content": "🙂"}), encoding.name());
        assert_eq!(scene.get("f"), file("3"));
    }
}

#[test]
fn an_edit_keeps_the_second_code_of_a_character() {
    let scene = Scene::new();
    // Shift_JIS also has 81 E0 for this sign, and an encoder writes that.
    let file =
        |end: &str| [&*SHIFT_JIS.encode("在庫を数える").0, b"\x87\x90", end.as_bytes()].concat();
    scene.put("f", file("1"));
    scene.ok("edit", json!({"path": "f", "old": "≒1", "new": "≒2"}));
    assert_eq!(scene.get("f"), file("2"));
}

#[test]
fn a_rewrite_keeps_the_mark_and_the_line_endings() {
    let scene = Scene::new();
    let cases: &[(&[u8], &str, &[u8])] = &[
        (b"\xEF\xBB\xBFa\r\nb\r\n", "a\nc\r\nd", b"\xEF\xBB\xBFa\r\nc\r\nd"),
        (b"\xEF\xBB\xBFa", "\u{FEFF}b", b"\xEF\xBB\xBFb"),
        (b"\xFF\xFEa\0\r\0\n\0", "é\n", b"\xFF\xFE\xE9\0\r\0\n\0"),
        (b"\xFE\xFF\0a", "b", b"\xFE\xFF\0b"),
        (b"a\nb\n", "a\r\nc\r\n", b"a\nc\n"),
        (b"a\r\nb\nc\r\n", "new\na\nb\nc\n", b"new\r\na\r\nb\nc\r\n"),
        (b"no ending", "a\r\nb\n", b"a\r\nb\n"),
    ];
    for (before, content, after) in cases {
        scene.put("f", before);
        scene.ok("write", json!({"path": "f", "content": content}));
        assert_eq!(scene.get("f").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn a_stray_byte_is_named_and_not_written_back_as_another_character() {
    let scene = Scene::new();
    scene.put("f", b"d\xC3\xA9j\xC3\xA0 \xFF\n");
    let read = scene.ok("read", json!({"path": "f"}));
    assert!(read.starts_with("déjà \u{FFFD}\n[The file's encoding"), "{read}");
    scene.fails("write", json!({"path": "f", "content": "Déjà \u{FFFD}\n"}), "would lose");
}

#[test]
fn edits_of_one_file_at_the_same_time_are_all_kept() {
    let scene = Scene::new();
    let file = |value| String::from_iter((0..60).map(|line| format!("<{line}>={value}\n")));
    scene.put("f", file(0));
    std::thread::scope(|threads| {
        for first in 0..3 {
            let scene = &scene;
            threads.spawn(move || {
                for line in (first..60).step_by(3) {
                    let [old, new] = [0, 1].map(|value| format!("<{line}>={value}"));
                    scene.ok("edit", json!({"path": "f", "old": old, "new": new}));
                }
            });
        }
    });
    assert_eq!(String::from_utf8(scene.get("f")).unwrap(), file(1));
    assert_eq!(scene.ok("list", json!({"path": "."})).lines().count(), 1);
}

#[test]
fn a_write_does_not_replace_what_was_saved_after_the_file_was_locked() {
    let scene = Scene::new();
    let path = scene.root.join("f");
    for saved in ["made", "made longer"] {
        let lock = scene.workspace.lock(&path).unwrap();
        scene.put("f", saved);
        assert!(scene.workspace.write_locked(&path, b"x", lock).is_err());
        assert_eq!(scene.get("f"), saved.as_bytes());
    }
}
