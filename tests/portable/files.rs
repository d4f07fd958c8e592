//! The file tools, their rules, and undo.

use serde_json::{Value, json};

use crate::host::{ALL, Host, System, role, shell};
use crate::mock::{call, calls};

crate::tests! {
    file_tools_and_commands_change_files_and_undo_takes_that_back: ALL,
    ignored_files_are_restored_and_stay_out_of_the_patch: ALL,
    a_large_file_that_a_file_tool_changes_is_restored: ALL,
    no_spelling_of_a_hidden_file_reaches_it: ALL,
    a_path_with_a_drive_or_backslashes_names_the_same_file: &[System::Windows],
}

const POLICY: &str =
    "policy = { tier = 'automation', grants = [{ tool = 'shell' }, { tool = 'delete_file' }] }";

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "path": path }))
}

fn file_tools_and_commands_change_files_and_undo_takes_that_back(host: &Host) {
    let before = [("src/a.txt", "one\r\ntwo\r\n"), ("old.txt", "old\n"), ("log", "first\n")];
    before.iter().for_each(|(path, text)| host.site.put(path, text));
    let replies = [
        calls(&[
            read("src/a.txt"),
            ("search", json!({ "pattern": "two" })),
            ("list_dir", json!({ "path": "." })),
        ]),
        call("edit_file", json!({ "path": "src/a.txt", "old": "two", "new": "three" })),
        call("write_file", json!({ "path": "new/deep/é.txt", "content": "new\n" })),
        call("delete_file", json!({ "path": "old.txt" })),
        shell(&role("append log")),
    ];
    let model = host.job(POLICY, replies);
    host.run();
    assert!(model.results()[1].contains("src/a.txt:2"), "{:?}", model.results());
    let now = ["src/a.txt", "new/deep/é.txt", "old.txt", "log"].map(|it| host.site.read(it));
    assert_eq!(
        now.each_ref().map(Option::as_deref),
        [Some("one\r\nthree\r\n"), Some("new\n"), None, Some("first\nonce\n")]
    );
    let patch = host.flyball(&["diff", "a"]).exits(0).out;
    assert!(patch.contains("+++ b/src/a.txt") && patch.contains("+once"), "{patch}");

    host.flyball(&["undo", "a"]).exits(0);
    before.iter().for_each(|(path, text)| assert_eq!(host.site.read(path).as_deref(), Some(*text)));
    assert!(!host.site.workspace().join("new").exists());
}

fn ignored_files_are_restored_and_stay_out_of_the_patch(host: &Host) {
    host.site.put(".gitignore", "local\n");
    let paths = ["local/named", "local/removed", "local/rewritten"];
    paths.iter().for_each(|path| host.site.put(path, "walnut\n"));
    let remove = if host.system == System::Windows { "del local\\re*" } else { "rm local/re*" };
    let replies = [
        shell(remove),
        shell(&role("append local/rewritten")),
        call("delete_file", json!({ "path": "local/named" })),
    ];
    let _model = host.job(POLICY, replies);
    host.run();
    let found = || paths.map(|it| host.site.read(it).unwrap_or_default());
    assert_eq!(found(), ["", "", "once\n"]);
    assert_eq!(host.flyball(&["diff", "a"]).exits(0).out, "");
    host.flyball(&["undo", "a"]).exits(0);
    assert_eq!(found(), ["walnut\n"; 3]);
}

fn a_large_file_that_a_file_tool_changes_is_restored(host: &Host) {
    let large = format!("first\n{}", "line\n".repeat(400));
    ["removed", "edited"].iter().for_each(|path| host.site.put(path, &large));
    let replies = [
        call("delete_file", json!({ "path": "removed" })),
        call("edit_file", json!({ "path": "edited", "old": "first", "new": "second" })),
        call("edit_file", json!({ "path": "edited", "old": "second", "new": "third" })),
        shell(&role("append edited")),
        call("edit_file", json!({ "path": "edited", "old": "missing", "new": "" })),
    ];
    let _model = host.job(&format!("undo.max_file_size = 1000\n{POLICY}"), replies);
    host.run();
    let found = || ["removed", "edited"].map(|it| host.site.read(it));
    let after = [None, Some(large.replace("first", "third") + "once\n")];
    assert_eq!(found(), after);
    host.flyball(&["undo", "a"]).exits(0);
    assert_eq!(found(), [Some(large.clone()), Some(large)]);
    host.flyball(&["undo", "a", "--redo"]).exits(0);
    assert_eq!(found(), after);
}

fn no_spelling_of_a_hidden_file_reaches_it(host: &Host) {
    for path in [".env", "Private Notes/plan.txt", "../outside.txt"] {
        host.site.put(path, "unlisted words\n");
    }
    let paths =
        r".env .ENV .env. .env::$DATA ./a/../.env .\.env ENV~1 ../outside.txt ..\outside.txt";
    let folders = ["Private Notes", "PRIVATE NOTES", "Private Notes.", "PRIVAT~1"]
        .map(|it| format!("{it}/plan.txt"));
    let reads: Vec<_> =
        paths.split(' ').chain(folders.iter().map(String::as_str)).map(read).collect();
    let write = ("write_file", json!({ "path": ".GIT/hooks/pre-commit", "content": "x" }));
    let model = host.job(
        &format!("sandbox.deny = ['Private Notes']\n{POLICY}"),
        [calls(&[&reads[..], &[write]].concat())],
    );
    host.flyball(&["run", "job.toml"]);
    let results = model.results();
    assert_eq!(results.len(), reads.len() + 1);
    assert!(
        results.iter().all(|it| !it.contains("unlisted") && !it.contains("REDACTED")),
        "{results:#?}"
    );
    assert!(!host.site.workspace().join(".GIT").exists());
}

fn a_path_with_a_drive_or_backslashes_names_the_same_file(host: &Host) {
    host.site.put("src/a.txt", "the text\n");
    let whole = host.site.workspace().join(r"src\a.txt").display().to_string();
    let paths = [r"src\a.txt", &whole, &whole.to_lowercase(), &whole.replace('\\', "/")];
    let model = host.job(POLICY, [calls(&paths.map(read))]);
    host.run();
    assert!(model.results().iter().all(|it| it.contains("the text")), "{:#?}", model.results());
}
