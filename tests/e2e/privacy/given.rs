//! The secrets that a job is given on purpose, and git's copies of what it is denied.

use super::{FREE_HAND, git, read, shell};
use crate::mock::Server;
use crate::site::{Ran, Site};

const HEX: &str = concat!("260ebfdc409e7349", "f28ca442f72d781f7169b32d");

#[test]
fn a_secret_in_a_passed_variable_is_hidden_however_it_is_printed() {
    let site = Site::new();
    let server = Server::playing([shell(
        "echo x${DEPLOY}y $DB_PASS $REGION $GIT_SHA; echo $DB | cut -d: -f3",
    )]);
    let names = "sandbox.env = ['DEPLOY', 'DB_PASS', 'DB', 'REGION', 'GIT_SHA']";
    site.job_file(&server.model(), &format!("{FREE_HAND}\n{names}"));
    let commit = "9f3c1e7a5b2d48e6a0c4f8b1d7e3a5c9b2f60d14";
    let mut run = site.command(&["run", "job.toml", "--id", "j"]);
    run.envs([("DEPLOY", HEX), ("DB_PASS", "walnut"), ("REGION", "north"), ("GIT_SHA", commit)]);
    Ran::from(run.env("DB", "postgres://app:hazelnut@db/app").output().unwrap()).exits(0);
    let seen = server.results().concat() + &site.on_record("j");
    assert!([HEX, "walnut", "hazelnut"].iter().all(|it| !seen.contains(it)), "{seen}");
    assert!(server.was_sent("north") && server.was_sent(commit), "{seen}");
}

#[test]
fn a_token_in_the_address_of_a_remote_is_hidden_on_its_own_too() {
    let site = Site::new();
    let remotes = format!(
        "git remote add a https://{HEX}@a.test/r; git remote add b https://me:wal%2Bnut@b.test/r"
    );
    git(&site, &format!("git init -q; {remotes}"));
    let server = Server::playing([shell(
        "git remote -v | tr ':/@' '   '; git remote -v | sed s/%2B/+/ | tr : ' '",
    )]);
    site.play("j", &server, &[]).exits(0);
    let result = &server.results()[0];
    assert!(
        !result.contains(HEX) && !result.contains("nut") && result.contains("b.test"),
        "{result}"
    );
}

#[test]
fn a_named_file_gives_the_model_its_settings_but_not_its_secrets() {
    let site = Site::new();
    site.put(".env", "COLOUR=teal\nSESSION_SALT=walnut\n");
    site.put("../keys/.netrc", "machine a.test login me password hazelnut\n");
    site.put("../deploy", HEX);
    let line = ". ./.env; echo $SESSION_SALT $COLOUR; cut -d' ' -f6 ../keys/.netrc; cat ../deploy";
    let server = Server::playing([read(".env"), shell(line)]);
    site.play("j", &server, &["sandbox.read=['.env', '../keys/.netrc', '../deploy']"]).exits(0);
    let seen = server.results().concat();
    assert!(!seen.contains("nut") && !seen.contains(HEX), "{seen}");
    assert_eq!(
        (seen.matches("teal").count(), seen.matches("[REDACTED:").count()),
        (2, 4),
        "{seen}"
    );
}

#[test]
fn git_prints_no_line_of_a_denied_file_and_works_on_the_others() {
    let site = Site::new();
    git(
        &site,
        "git init -q; mkdir hr; printf 'import shared\\nwalnut one\\n' > hr/pay.py; echo hazelnut > old.log
         printf 'import shared\\nplum\\n' > main.py; git add -A; git commit -qm a
         echo 'Kim earns a walnut, and a half, each day' >> hr/pay.py; git rm -q old.log; git commit -qam b",
    );
    let line = "git log -p; git grep -n nut HEAD HEAD~; git show HEAD:hr/pay.py | cat -n";
    // The first run fills the cache of the history, which must not hide the files that are denied later.
    site.play("a", &Server::playing([]), &[]).exits(0);
    let server = Server::playing([shell(line), read("main.py")]);
    site.play("b", &server, &["sandbox.deny=['hr', '*.log']"]).exits(0);
    let results = server.results();
    assert!(!results[0].contains("nut") && results[0].contains("+plum"), "{results:?}");
    assert!(results[1].contains("import shared"), "{results:?}");
}
