//! Commands that run in the background.

use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::Site;

const KEYS: &str = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";

fn start(command: &str) -> Value {
    call("shell", json!({ "command": command, "background": true }))
}

fn shell(command: &str) -> Value {
    call("shell", json!({ "command": command }))
}

fn follow(mut arguments: Value) -> Value {
    arguments["output"] = "command-1.0".into();
    call("read_output", arguments)
}

fn results(site: &Site, replies: &[Value]) -> Vec<String> {
    let server = Server::playing(replies);
    site.job_file(&server.model(), KEYS);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    server.results()
}

#[test]
fn a_command_is_read_and_waited_for_and_a_secret_that_comes_in_halves_is_not_split() {
    let command = "echo one; printf 'card 4111 1111 '; touch half; until test -e go; do sleep 0.01; done; \
        echo 1111 1111; echo new > made; exit 3";
    let site = Site::new();
    let replies = [
        start(command),
        shell("until test -e half; do sleep 0.01; done"),
        follow(json!({ "wait": 0.2 })),
        shell("touch go"),
        follow(json!({ "wait": 60 })),
    ];
    let results = results(&site, &replies);
    assert!(
        results[0].contains("command-1.0") && results[2].starts_with("one\n[still running"),
        "{results:?}"
    );
    assert_eq!(results[4], "card [REDACTED:credit_card]\n[exit status 3]");
    site.flyball(&["undo", "j"]).exits(0);
    assert_eq!((site.read("made"), site.read("half")), (None, None));
}

#[test]
fn a_stop_kills_all_that_the_command_started() {
    let replies = [
        start("(flock held sleep 600) & wait"),
        shell("while flock -n held true; do sleep 0.01; done"),
        follow(json!({ "stop": true })),
        shell("flock -n held echo free"),
    ];
    let results = results(&Site::new(), &replies);
    assert!(results[2].ends_with("[stopped]") && results[3].starts_with("free"), "{results:?}");
}

#[test]
fn a_command_has_its_timeout_and_gives_the_end_of_endless_output() {
    let endless = call(
        "shell",
        json!({ "command": "seq 900000; sleep 600", "background": true, "timeout": 3 }),
    );
    let results = results(&Site::new(), &[endless, follow(json!({ "wait": 60 }))]);
    assert!(
        results[1].len() <= 50_000 && results[1].contains("900000\n[timed out after 3s"),
        "{}",
        results[1]
    );
}
