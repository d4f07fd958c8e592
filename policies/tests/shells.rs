//! Compares the reading of random lines with what real shells make of them.
#![cfg(test)]
#![cfg(unix)]

use std::process::{Command, Stdio};

use flyball_policies::command::{LocatedCommand, steps};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

/// The only commands that exist, with `cat`. Each logs its folder and its words to descriptor 9, in one write.
const PRELUDE: &str = r#"exec 9>&1 >/dev/null 2>&1; PATH=/nowhere; IFS=^
a() { printf '%s\036' "$PWD^a^$*^" >&9; }; b() { printf '%s\036' "$PWD^b^$*^" >&9; return 1; }
cat() { command -p cat; }
trap wait EXIT
"#;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", " ", " ", " a", " b", " a ", " b ", "a", "b", "1", "2", "\t", "\n", "\\\n", "\\", ";", "&", "&&", "||",
    "|", "(", ")", "'", "\"", "'a b'", "\"b;\"", "#", " #", "$", "`", "=", "{", "}", "!", ",", "[", "]", "~",
    ">", "<", ">/dev/null", " 2>&1", "&>/dev/null", "/dev/null", "\u{a0}", "|&", "..", "$?", "{a,b}",
];

/// Whole commands and operators, so that most lines are valid. The folder `none` does not exist.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "a", "b", "a 2>&1", "b &>/dev/null", "cd in", "cd in", "cd none", "cd in 2>/dev/null", "(cd in && a)",
    "(cd in; b)", "[[ -d in ]]", "[ ! -d in ]",
];
const OPERATORS: &[&str] = &[" && ", " && ", " || ", "; ", "\n", " | ", " |& ", " & ", " &&\n"];

/// Whether `step` foresees the logged folder and words.
fn foresees(step: &LocatedCommand, logged: &str) -> bool {
    let words = &step.command.words;
    let fixed = Vec::from_iter(words.iter().map_while(|word| word.fixed()));
    step.folders.iter().any(|folder| {
        let start = format!("{}^{}^", folder.path.display(), fixed.join("^"));
        logged.strip_prefix(&start).is_some_and(|rest| fixed.len() < words.len() || rest.len() <= 1)
    })
}

#[test]
fn a_shell_runs_only_the_commands_that_were_found_and_makes_no_file() {
    compare(prop::collection::vec(select(PIECES), 1..9).prop_map(|it| format!("a{}", it.concat())));
}

#[test]
fn a_shell_runs_each_command_in_a_folder_that_was_foreseen() {
    let pairs = prop::collection::vec((select(COMMANDS), select(OPERATORS)), 1..6);
    compare(pairs.prop_map(|it| it.iter().flat_map(|(a, b)| [*a, *b]).collect::<String>() + "a"));
}

#[test]
fn a_shell_runs_nothing_in_a_quoted_here_document() {
    let pieces = [PIECES, &["EOF", "\nEOF\n", "\nEOF)", "$(b)", "`b`", ")\"", "\nb\n"]].concat();
    let lines = prop::collection::vec(select(pieces), 1..9);
    compare(lines.prop_map(|it| format!("a \"$(cat <<'EOF'\n{}\nEOF\n)\"", it.concat())));
}

fn compare(lines: impl Strategy<Value = String>) {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().canonicalize().unwrap();
    std::fs::create_dir_all(folder.join("in/in")).unwrap();
    let mut runner = TestRunner::deterministic();
    let random = std::iter::repeat_with(|| lines.new_tree(&mut runner).unwrap().current());
    let understood =
        random.filter_map(|line| Some((steps(&line, &folder, &|_| false).ok()?, line)));
    let mut ran = 0;
    for (found, line) in understood.take(600) {
        for shell in ["sh", "bash"] {
            let mut run = Command::new(shell);
            run.arg("-c").arg(format!("{PRELUDE}{line}")).current_dir(&folder).stdin(Stdio::null());
            let log = String::from_utf8(run.output().unwrap().stdout).unwrap();
            for words in log.split_terminator('\x1e') {
                let foreseen = found.iter().any(|step| foresees(step, words));
                assert!(foreseen, "{shell} ran {words:?} for {line:?}, read as {found:?}");
                ran += 1;
            }
            assert_eq!(folder.read_dir().unwrap().count(), 1, "{shell}: {line:?}");
        }
    }
    assert!(ran > 600, "only {ran} commands ran");
}
