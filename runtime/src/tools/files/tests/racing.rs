//! Swaps a folder or file for a link at the worst moment: after its check, and before its use.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Once;

use serde_json::{Value, from_value, json};

use super::{Caller, Scene, search};

fn scene() -> Scene {
    let scene = Scene::new();
    scene.put("d/a", "inside");
    scene.put("../out/a", "walnut");
    scene.put("../out/walnut", "");
    scene
}

/// Replaces `d` or `d/a` with a link to its counterpart outside the workspace.
fn swap_for_link(scene: &Scene, path: &str) {
    fs::rename(scene.root.join(path), scene.root.join("../moved")).unwrap();
    symlink(scene.root.join(path.replacen('d', "../out", 1)), scene.root.join(path)).unwrap();
}

#[track_caller]
fn is_refused(swapped: &str, tool: &str, arguments: Value) {
    let scene = scene();
    let checked = scene.resolve(tool, &arguments).unwrap();
    swap_for_link(&scene, swapped);
    let error = scene.call_at(tool, &checked, arguments).expect_err(tool).to_string();
    assert!(error.contains("became a link"), "{tool} with {swapped} swapped: {error}");
    assert_eq!(scene.get("../out/a"), b"walnut");
    assert_eq!(fs::read_dir(scene.root.join("../out")).unwrap().count(), 2);
}

#[test]
fn no_tool_follows_a_link_that_appears_after_its_path_was_checked() {
    for swapped in ["d", "d/a"] {
        is_refused(swapped, "read", json!({"path": "d/a"}));
        is_refused(swapped, "search", json!({"path": "d/a", "pattern": "."}));
        is_refused(swapped, "edit", json!({"path": "d/a", "old": "n", "new": "nn"}));
        is_refused(swapped, "write", json!({"path": "d/a", "content": "inside"}));
    }
    is_refused("d", "list", json!({"path": "d"}));
    is_refused("d", "preview delete", json!({"path": "d/a"}));
    is_refused("d", "delete", json!({"path": "d/a"}));
}

#[test]
fn a_search_does_not_enter_a_folder_that_becomes_a_link_after_it_was_listed() {
    /// A search checks for cancellation between listing a folder and opening each entry.
    struct Swapper<'a>(&'a Scene, Once);

    impl Caller for Swapper<'_> {
        fn is_cancelled(&self) -> bool {
            self.1.call_once(|| swap_for_link(self.0, "d"));
            false
        }
    }

    let (scene, arguments) = (scene(), from_value(json!({"pattern": "."})).unwrap());
    let swapper = Swapper(&scene, Once::new());
    let result = search::search(&scene.workspace, &scene.root, arguments, &swapper).unwrap();
    assert!(result.contains("became a link") && !result.contains("walnut"), "{result}");
}
