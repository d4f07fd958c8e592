//! Credentials that reach the workspace through a symbolic link, or as a copy that `[[setup]]` makes.

use super::{git, read, shell};
use crate::mock::Server;
use crate::site::Site;

const ENV: &str = "SESSION_SALT=walnut\n";

#[test]
fn the_untracked_target_of_a_link_with_a_credentials_name_stays_closed_once_the_link_is_gone() {
    let site = Site::new();
    for file in ["env/dev", "env/id", "cloud/settings"] {
        site.put(file, ENV);
    }
    site.sh("ln -s env/dev .env; ln -s env/id server.key; ln -s cloud .aws");
    let all = || shell("cat .env server.key .aws/settings env/* cloud/*; rm -f .env; echo done");
    let server = Server::playing([read(".env"), all(), all(), all()]);
    site.play("j", &server, &["budget.max_total_tool_calls=2"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    let results = server.results();
    assert!(results[3].contains("done") && !server.was_sent("walnut"), "{results:?}");
}

#[test]
fn the_tracked_target_of_such_a_link_is_open_and_redacted_with_its_history() {
    let site = Site::new();
    site.put("config/dev.conf", "SESSION_SALT=damson\n");
    git(&site, "ln -s config/dev.conf .env; git init -q; git add -A; git commit -qm one");
    site.put("config/dev.conf", ENV);
    git(&site, "git commit -qam two");
    let all = || shell("grep -c wal.ut config/dev.conf; cat config/*; git log -p; rm -f .env");
    let server = Server::playing([read(".env"), all(), all(), all()]);
    site.play("j", &server, &["budget.max_total_tool_calls=2"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    let results = server.results();
    assert!(results[0].contains("SESSION_SALT=[") && results[3].starts_with("1\n"), "{results:?}");
    assert!(!server.was_sent("walnut") && !server.was_sent("damson"), "{results:?}");
}

#[test]
fn a_link_to_a_template_or_one_that_the_job_made_hides_nothing() {
    let site = Site::new();
    site.put(".env.example", "NUT=hazel\n");
    site.put("notes.txt", "medlar\n");
    site.sh("ln -s .env.example .env");
    let both = || shell("cat .env.example notes.txt");
    let server = Server::playing([shell("ln -s notes.txt a.key"), both(), both()]);
    site.play("j", &server, &["budget.max_total_tool_calls=1"]).exits(3);
    site.with(&["resume", "j"], &["budget.max_total_tool_calls=9"]).exits(0);
    assert!(server.results()[2].starts_with("NUT=hazel\nmedlar\n"), "{:?}", server.results());
}

#[test]
fn a_credential_that_setup_copies_in_is_open_to_commands_and_redacted() {
    for (opened, file) in [
        ("../keys/.env", "../keys/.env"),
        ("../keys/.aws", "../keys/.aws/credentials"),
        ("../keys/.env.local", "../keys/dev"),
    ] {
        let site = Site::new();
        site.put(file, ENV);
        site.sh("ln -s dev ../keys/.env.local");
        let server = Server::playing([shell("grep -c wal.ut .env; cat .env"), read(".env")]);
        let setup = format!("setup=[{{ command = 'cp {file} .env', read = ['{opened}'] }}]");
        site.play("j", &server, &[&setup]).exits(0);
        let results = server.results();
        assert!(results[0].starts_with("1\n") && !server.was_sent("walnut"), "{results:?}");
    }
}
