//! Compares the reading of random lines with what real shells make of them.
#![cfg(test)]

use std::process::{Command, Stdio};

use flyball_policies::command::commands;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

/// The only commands that exist. Each logs its words to descriptor 9, in one write.
const PRELUDE: &str = r#"exec 9>&1 >/dev/null 2>&1; PATH=/nowhere; IFS=^
a() { printf '%s\036' "a^$*^" >&9; }; b() { printf '%s\036' "b^$*^" >&9; return 1; }
trap wait EXIT
"#;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", " ", " ", " a", " b", " a ", " b ", "a", "b", "1", "2", "\t", "\n", "\\\n", "\\", ";", "&", "&&", "||",
    "|", "(", ")", "'", "\"", "'a b'", "\"b;\"", "#", " #", "$", "`", "=", "{", "}", "!", ",", "[", "]", "~",
    ">", "<", ">/dev/null", " 2>&1", "&>/dev/null", "/dev/null", "\u{a0}",
];

#[test]
fn a_shell_runs_only_the_commands_that_were_found_and_makes_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let lines =
        prop::collection::vec(select(PIECES), 1..9).prop_map(|it| format!("a{}", it.concat()));
    let mut runner = TestRunner::deterministic();
    let random = std::iter::repeat_with(|| lines.new_tree(&mut runner).unwrap().current());
    let understood = random.filter_map(|line| Some((commands(&line)?, line)));
    let mut ran = 0;
    for (found, line) in understood.take(600) {
        for shell in ["sh", "bash"] {
            let mut run = Command::new(shell);
            run.arg("-c").arg(format!("{PRELUDE}{line}")).current_dir(&folder).stdin(Stdio::null());
            let log = String::from_utf8(run.output().unwrap().stdout).unwrap();
            for words in log.split_terminator('\x1e') {
                let foreseen = found.iter().any(|command| {
                    let start = command.words.join("^") + "^";
                    words.strip_prefix(&start).is_some_and(|rest| !command.exact || rest.len() <= 1)
                });
                assert!(foreseen, "{shell} ran {words:?} for {line:?}, read as {found:?}");
                ran += 1;
            }
            assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{shell}: {line:?}");
        }
    }
    assert!(ran > 600, "only {ran} commands ran");
}
