use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::symlink;

use serde_json::{Value, from_value, json};

use super::{Caller, FileError, Scene, private_key, search};

fn files(scene: &Scene, mut arguments: Value) -> String {
    arguments["files_only"] = json!(true);
    scene.ok("search", arguments).lines().collect::<Vec<_>>().join(" ")
}

#[test]
fn matches_come_in_order_with_path_and_line() {
    let scene = Scene::new();
    scene.put("b.txt", "\u{FEFF}plum\r\nfig\r\nPlum\r\n");
    scene.put("a/c.txt", "a plum");
    scene.put("image", "plum\n\0");
    assert_eq!(
        scene.ok("search", json!({"pattern": "(?i)plum$"})),
        "a/c.txt:1:a plum\nb.txt:1:plum\nb.txt:3:Plum\n"
    );
    assert_eq!(scene.ok("search", json!({"pattern": "^plum", "path": "b.txt"})), "b.txt:1:plum\n");
    assert!(scene.ok("search", json!({"pattern": "pear"})).starts_with("[No matches"));
}

#[test]
fn ignored_and_generated_files_are_searched_only_when_named() {
    let scene = Scene::new();
    scene.put(".gitignore", "\u{FEFF}*.log\r\n/out/\r\n{\r\n");
    scene.put("src/.ignore", "!keep.log\n");
    scene.put("py/pyvenv.cfg", "");
    for path in "a.log out/a src/keep.log src/b.log src/build/a target/a x/node_modules/a py/a .github/a z/keep.log".split(' ') {
        scene.put(path, "plum");
    }
    assert_eq!(files(&scene, json!({"pattern": "plum"})), ".github/a src/build/a src/keep.log");
    assert_eq!(
        files(&scene, json!({"pattern": "plum", "path": "src"})),
        "src/build/a src/keep.log"
    );
    for (path, wanted) in
        [("out", "out/a"), ("target", "target/a"), ("a.log", "a.log"), ("py", "py/a")]
    {
        assert_eq!(files(&scene, json!({"pattern": "plum", "path": path})), wanted);
    }
}

#[test]
fn nothing_that_the_boundary_hides_is_searched() {
    let scene = Scene::with(|rules| {
        (rules.deny, rules.names_only) = (vec!["hr".into()], vec![rules.workspace.join("crm")])
    });
    for path in [".env", "hr/a", "crm/a", "../outside/a", "open"] {
        scene.put(path, "plum");
    }
    symlink("../outside", scene.root.join("link")).unwrap();
    symlink(".env", scene.root.join("alias")).unwrap();
    assert_eq!(scene.ok("search", json!({"pattern": "plum"})), "open:1:plum\n");
    assert_eq!(files(&scene, json!({"pattern": ""})), "crm/a open");
    scene.fails("search", json!({"pattern": "plum", "path": "crm/a"}), "privacy.sensitive");
}

#[test]
fn a_glob_chooses_files_by_name_or_path() {
    let scene = Scene::new();
    for path in ["a.rs", "src/b.rs", "src/c.md", "src/x/d.rs"] {
        scene.put(path, "plum");
    }
    for (path, glob, wanted) in [
        (".", "*.rs", "a.rs src/b.rs src/x/d.rs"),
        (".", "./src/*.{rs,md}", "src/b.rs src/c.md"),
        (".", "!*.rs", "src/c.md"),
        ("src", "x/*", "src/x/d.rs"),
        ("src", "src/x/*", "src/x/d.rs"),
    ] {
        assert_eq!(files(&scene, json!({"pattern": "plum", "path": path, "glob": glob})), wanted);
    }
}

#[test]
fn a_faulty_pattern_or_glob_is_named() {
    let scene = Scene::new();
    for pattern in ["main(", &"a".repeat(10_001), "(a{1000}){1000}"] {
        scene.fails("search", json!({"pattern": pattern}), "`pattern`");
    }
    for glob in ["[", &("{a,".repeat(240) + &"}".repeat(240))] {
        scene.fails("search", json!({"pattern": "a", "glob": glob}), "`glob`");
    }
}

#[test]
fn many_matches_come_in_pages() {
    let scene = Scene::new();
    scene.put("a", "plum\n".repeat(501));
    scene.put("b", format!("fig {}\n", "x".repeat(390)).repeat(400));
    assert!(
        scene.ok("search", json!({"pattern": "plum"})).ends_with("read on with offset=501.]\n")
    );
    assert_eq!(scene.ok("search", json!({"pattern": "plum", "offset": 501})), "a:501:plum\n");
    assert!(scene.ok("search", json!({"pattern": "fig"})).contains("there are more"));
}

#[test]
fn a_long_line_shows_whole_words_around_its_match() {
    let scene = Scene::new();
    scene.put("a", format!("{0}plum {0}", "größer ".repeat(50_000)));
    let result = scene.ok("search", json!({"pattern": "plum"}));
    let words = result.split_once("] ").unwrap().1.strip_suffix(" [line goes on]\n").unwrap();
    assert_eq!(words.replace("größer ", ""), "plum ");
    assert!(result.len() < 600);
}

#[test]
fn lines_of_a_private_key_are_not_shown_apart() {
    let scene = Scene::new();
    scene.put("a", private_key() + "bWFk after\n");
    let result = scene.ok("search", json!({"pattern": "bWFk"}));
    assert_eq!(
        (result.matches("private_key left out").count(), result.matches("bWFk").count()),
        (8, 1)
    );
}

#[test]
fn a_file_too_large_to_search_is_reported() {
    let scene = Scene::new();
    File::create(scene.root.join("huge")).unwrap().set_len(1 << 30).unwrap();
    assert!(scene.ok("search", json!({"pattern": "a"})).contains("1 not searched: `huge` is over"));
}

#[test]
fn a_cancelled_search_stops() {
    let scene = Scene::new();
    (0..50).for_each(|number| scene.put(&number.to_string(), "plum"));
    struct Impatient(Cell<u32>);
    impl Caller for Impatient {
        fn is_cancelled(&self) -> bool {
            self.0.replace(self.0.get() + 1) >= 3
        }
    }
    let asked = Impatient(Cell::new(0));
    let result = search::search(
        &scene.workspace,
        &scene.root,
        from_value(json!({"pattern": "a"})).unwrap(),
        &asked,
    );
    assert!(matches!(result, Err(FileError::Cancelled)) && asked.0.get() < 10);
}
