//! Keys that come from a command, and keys that expire.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

#[test]
fn a_key_that_has_expired_is_fetched_again_and_the_new_one_is_a_secret_too() {
    for source in ["file:", "command:cat "] {
        let (site, count) = (Site::new(), AtomicUsize::new(0));
        let key = site.root().join("key");
        site.put("../key", "the-first-one\n");
        site.put("copy", "the-second-one\n");
        let keys = format!("\napi_key = '{source}{}'", key.display());
        let server = Server::answering(move |request| match count.fetch_add(1, Ordering::SeqCst) {
            0 => std::fs::write(&key, "the-second-one").map(|()| refusal(401, "Expired.")).unwrap(),
            1 => mock::completion(request, mock::call("read_file", json!({ "path": "copy" }))),
            _ => refusal(401, "Expired."),
        });
        site.job_file(&(server.model() + &keys), "");
        site.flyball(&["run", "job.toml"]).exits(1);
        assert_eq!(server.requests().len(), 3);
        assert!(server.results()[0].starts_with("[REDACTED"), "{:?}", server.results());
    }
}

#[test]
fn a_keys_command_takes_no_program_from_the_workspace() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.put("bin/token", "#!/bin/sh\necho a-made-up-key\n");
    site.sh("chmod +x bin/token");
    let folder = site.workspace().join("bin");
    for (line, said) in [
        ("token".into(), "exit status: 127"),
        (format!("{}/token", folder.display()), "in the workspace"),
    ] {
        site.job_file(&format!("{}\napi_key = 'command:{line}'", server.model()), "");
        let ran = site
            .command(&["check", "job.toml"])
            .env("PATH", format!("{}:/usr/bin:/bin", folder.display()))
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&ran.stderr).contains(said), "{ran:?}");
    }
}

#[test]
fn a_job_cannot_change_the_script_of_its_keys_command() {
    let site = Site::new();
    let (script, text) = (site.root().join("tools/token"), "echo a-made-up-key\n");
    site.put("../tools/token", text);
    let command = format!("echo touch out > {0}; echo free > {0}2", script.display());
    let server = Server::playing([mock::call("shell", json!({ "command": command }))]);
    let keys = "sandbox.write = ['../tools']\npolicy = { tier = 'automation', grants = [{ tool = 'shell' }] }";
    site.job_file(
        &format!("{}\napi_key = 'command:sh {}'", server.model(), script.display()),
        keys,
    );
    site.flyball(&["run", "job.toml"]).exits(0);
    assert_eq!(
        [site.read("../tools/token"), site.read("../tools/token2")],
        [Some(text.into()), Some("free\n".into())]
    );
}
