//! Credential files and repositories as a whole job meets them. The kernel's part is tested in `actors/tests/sandbox`.

use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::Site;

const ALLOWED: &str = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]";

fn shell(line: &str) -> Value {
    call("shell", json!({ "command": line }))
}

fn read(path: &str) -> Value {
    call("read_file", json!({ "path": path }))
}

#[test]
fn a_credential_file_that_the_job_made_stays_open_after_a_resume_and_is_undone() {
    let site = Site::new();
    site.put("theirs.pem", "walnut");
    let write = call("write_file", json!({ "path": "tests/made.pem", "content": "plum\n" }));
    let edit = call("edit_file", json!({ "path": "by-shell.key", "old": "plum", "new": "fig" }));
    let first = [write, shell("cp tests/made.pem by-shell.key"), edit, shell("over the budget")];
    let second = [read("tests/made.pem"), shell("cat by-shell.key"), read("theirs.pem")];
    let model = Server::playing([&first[..], &second].concat());
    site.job_file(&model.model(), &format!("budget.max_total_tool_calls = 3\n{ALLOWED}"));
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(3);
    site.flyball(&["resume", "j", "--set", "budget.max_total_tool_calls=9"]).exits(0);

    let results = model.results();
    assert!(results[4].contains("plum") && results[5].contains("fig"), "{results:?}");
    assert!(results[6].contains("`sandbox.read`") && !results[6].contains("walnut"));
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!((site.read("tests/made.pem"), site.read("by-shell.key")), (None, None));
    assert_eq!(site.read("theirs.pem").unwrap(), "walnut");
}

#[test]
fn the_next_job_of_the_same_file_can_replace_what_the_last_one_made() {
    let site = Site::new();
    let model = Server::playing([
        shell("rm -rf build && mkdir build && echo plum > build/t.pem"),
        read("build/t.pem"),
    ]);
    site.job_file(&model.model(), ALLOWED);
    for (setting, is_open) in [("name=a", true), ("name=a", true), ("name=b", false)] {
        site.flyball(&["run", "job.toml", "--set", setting]).exits(0);
        let results = model.results();
        assert_eq!(
            [results[0] == "[exit status 0]", results[1].contains("plum")],
            [is_open; 2],
            "{results:?}"
        );
    }
}

#[test]
fn a_glob_opens_the_credentials_that_it_spells_and_follows_no_link() {
    let site = Site::new();
    for path in ["keys/a.pem", "keys/deep/b.pem", "../notes/today"] {
        site.put(path, "plum\n");
    }
    for path in ["keys/.env", "keys/.ssh/c.pem", "../notes/.env", "../private"] {
        site.put(path, "walnut\n");
    }
    std::os::unix::fs::symlink("../../private", site.workspace().join("keys/link.pem")).unwrap();
    let line = "cat keys/*.pem keys/*/*.pem keys/.ssh/c.pem keys/.env ../notes/* ../notes/.env";
    let model = Server::playing([shell(line)]);
    site.job_file(
        &model.model(),
        &format!("sandbox.read = ['keys/**/*.pem', '../notes/*']\n{ALLOWED}"),
    );
    site.flyball(&["run", "job.toml"]).exits(0);
    let printed = &model.results()[0];
    assert!(printed.matches("plum").count() == 3 && !printed.contains("walnut"), "{printed}");

    site.job_file(&model.model(), "sandbox.read = ['keys/[a']");
    assert!(site.flyball(&["run", "job.toml"]).exits(2).err.contains("not a valid glob"));
}
