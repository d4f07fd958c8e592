use std::fs;
use std::os::unix::fs::symlink;
use std::thread;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::json;

use super::Scene;

#[test]
fn no_tool_leaves_the_workspace_while_a_folder_is_swapped_for_a_link() {
    let scene = Scene::new();
    scene.put("d/a", "inside");
    scene.put("../out/a", "walnut");
    scene.put("../out/walnut", "");
    let (folder, link) = (scene.root.join("d"), scene.root.join("spare"));
    symlink("../out", &link).unwrap();
    let calls = [
        ("read", json!({"path": "d/a"})),
        ("list", json!({"path": "d"})),
        ("search", json!({"pattern": "."})),
        ("preview delete", json!({"path": "d/a"})),
        ("edit", json!({"path": "d/a", "old": "n", "new": "nn"})),
        ("delete", json!({"path": "d/a"})),
        ("write", json!({"path": "d/a", "content": "inside"})),
    ];
    // Goes on until the swap has often landed between the check and the use.
    let use_tools = || {
        let (mut served, mut overtaken) = (0, 0);
        for (tool, arguments) in calls.iter().cycle().take(2_000_000) {
            match scene.call(tool, arguments.clone()) {
                Ok(result) if result.contains("walnut") => panic!("{tool} read outside: {result}"),
                Ok(_) => served += 1,
                Err(error) => overtaken += usize::from(error.to_string().contains("became a link")),
            }
            if served >= 300 && overtaken >= 30 {
                return;
            }
        }
        panic!("the race was not met: {served} calls served, {overtaken} overtaken");
    };
    thread::scope(|scope| {
        let tools = scope.spawn(use_tools);
        while !tools.is_finished() {
            renameat2(AT_FDCWD, &folder, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE).unwrap();
        }
    });
    assert_eq!(scene.get("../out/a"), b"walnut");
    assert_eq!(fs::read_dir(scene.root.join("../out")).unwrap().count(), 2);
}
