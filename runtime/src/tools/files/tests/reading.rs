use std::fs::File;
use std::os::unix::fs::symlink;

use regex::Regex;
use serde_json::json;

use super::{Scene, private_key};

/// Reads a file to its end as the notes direct, and gives the pages without them.
fn pages(scene: &Scene, path: &str) -> Vec<String> {
    let onward = Regex::new(r"offset=(\d+)(?:, column=(\d+))?").unwrap();
    let (mut pages, mut arguments) = (Vec::new(), json!({"path": path}));
    loop {
        let result = scene.ok("read", arguments);
        let (page, note) = result.rsplit_once("\n[Lines ").unwrap();
        pages.push(if note.contains("is cut") { page.to_owned() } else { format!("{page}\n") });
        let Some(next) = onward.captures(note) else { return pages };
        let number = |group| next.get(group).map(|it| it.as_str().parse::<usize>().unwrap());
        arguments = json!({"path": path, "offset": number(1), "column": number(2)});
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let scene = Scene::new();
    for saved in [
        &b"caf\xC3\xA9"[..],
        b"\xEF\xBB\xBFcaf\xC3\xA9",
        b"\xFF\xFEc\0a\0f\0\xE9\0",
        b"\xFE\xFF\0c\0a\0f\0\xE9",
    ] {
        scene.put("a", saved);
        assert_eq!(scene.ok("read", json!({"path": "a"})), "café");
    }
}

#[test]
fn a_part_says_where_it_lies_and_how_to_read_on() {
    let scene = Scene::new();
    scene.put("a", "1\n2\n3\n4");
    let read = |offset: usize, limit: usize| {
        scene.ok("read", json!({"path": "a", "offset": offset, "limit": limit}))
    };
    assert_eq!(read(2, 2), "2\n3\n[Lines 2-3 of 4. Read on with offset=4.]");
    assert_eq!(read(4, usize::MAX), "4\n[Lines 4-4 of 4. This is the end of the file.]");
    assert_eq!(read(0, 0), "1\n2\n3\n4");
    scene.fails("read", json!({"path": "a", "offset": usize::MAX}), "`a` has only 4 lines");
    scene.fails("read", json!({"path": "a", "column": 3}), "past the end of line 1");
}

#[test]
fn pages_add_up_to_the_file_and_split_no_secret() {
    let scene = Scene::new();
    let key = private_key();
    let in_string = key.replace('\n', "\\n") + " ";
    for unit in [
        "€uro\n",
        "password = tr0ub,4dor ",
        "4111 1111 1111 1111 x ",
        "{\"k\":\"abcdefgh\"},",
        "€",
        &key,
        &in_string,
    ] {
        let whole = unit
            .trim_end_matches([' ', '\n', ',', 'x', '}'])
            .trim_start_matches('{')
            .trim_end_matches("\\n");
        for padding in 0..5 {
            let count = 110_000 / unit.len();
            let text = format!("{} {}\n", "-".repeat(padding * 3), unit.repeat(count));
            scene.put("a", &text);
            let pages = pages(&scene, "a");
            assert!(pages.concat() == text, "{unit}");
            assert_eq!(
                pages.iter().map(|page| page.matches(whole).count()).sum::<usize>(),
                count,
                "{unit}"
            );
        }
    }
}

#[test]
fn asking_for_part_of_a_secret_gives_all_of_it() {
    let scene = Scene::new();
    scene.put("a", format!("use token = abcdefgh\n{}end\n", private_key()));
    assert!(
        scene.ok("read", json!({"path": "a", "offset": 4, "limit": 1})).starts_with(&private_key())
    );
    assert!(
        scene
            .ok("read", json!({"path": "a", "column": 16, "limit": 1}))
            .starts_with("token = abcdefgh\n")
    );
}

#[test]
fn what_cannot_be_read_is_named_as_it_was_given() {
    let scene = Scene::new();
    scene.put("d/image", b"PNG\0");
    scene.put("d/empty", "");
    scene.put(".env", "A=1");
    symlink(".env", scene.root.join("alias")).unwrap();
    File::create(scene.root.join("huge")).unwrap().set_len((32 << 20) + 1).unwrap();
    for (path, wanted) in [
        ("./no/file", "`./no/file`: it does not exist"),
        ("d", "`d`: it is a folder"),
        ("d/image", "`d/image` is a binary file"),
        ("d/image/x", "through a file"),
        ("huge", "32 MiB"),
        ("alias", "`alias`: such files hold credentials"),
        ("../x", "`../x`: it is outside the workspace"),
    ] {
        scene.fails("read", json!({"path": path}), wanted);
    }
    assert_eq!(scene.ok("read", json!({"path": "d/empty"})), "[The file is empty.]");
}

#[test]
fn a_listing_shows_kinds_and_sizes_but_nothing_hidden() {
    let scene = Scene::new();
    for path in ["b.txt", "a/x", ".env", "two\nlines"] {
        scene.put(path, "abc");
    }
    symlink("a", scene.root.join("c")).unwrap();
    assert_eq!(
        scene.ok("list", json!({"path": "."})),
        "a/\nb.txt (3 B)\nc (link)\n\"two\\nlines\" (3 B)\n"
    );
    scene.fails("list", json!({"path": "b.txt"}), "use `read_file`");
}

#[test]
fn a_large_folder_is_listed_in_pages() {
    let scene = Scene::new();
    (0..1001).for_each(|number| scene.put(&format!("short/{number:04}"), ""));
    (0..300).for_each(|number| scene.put(&format!("long/{number:0200}"), ""));
    assert!(
        scene
            .ok("list", json!({"path": "short"}))
            .ends_with("[Entries 1-1000 of 1001. Read on with offset=1001.]")
    );
    assert_eq!(scene.ok("list", json!({"path": "short", "offset": 1001})), "1000 (0 B)\n");
    assert!(scene.ok("list", json!({"path": "long"})).contains("Read on"));
}
