use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn words(line: &str) -> Option<Vec<String>> {
    commands(line).map(|all| all.iter().map(|command| command.words.join("|")).collect())
}

#[test]
fn every_command_of_a_line_is_found() {
    for (line, expected) in [
        ("cargo test", &["cargo|test"][..]),
        ("  cargo\t'te'\"st\" a\\ b '' \n", &["cargo|test|a b|"]),
        ("a && b || c; d | e & f\ng", &["a", "b", "c", "d", "e", "f", "g"]),
        ("(cd x && make) | tail -n 5", &["cd|x", "make", "tail|-n|5"]),
        ("cargo test 2>&1 | tail", &["cargo|test", "tail"]),
        (
            "a >/dev/null 2>&1; b 2> /dev/null </dev/null; c >&2; d &>/dev/null",
            &["a", "b", "c", "d"],
        ),
        (">/dev/null a b; c>/dev/null", &["a|b", "c"]),
        ("cargo test \\\n  --all # and; then $(more)", &["cargo|test|--all"]),
        ("git commit -m 'a; $(b) > c\nd'", &["git|commit|-m|a; $(b) > c\nd"]),
        (r#"grep "^a\.b\$c$" é"#, &[r"grep|^a\.b$c$|é"]),
        ("git diff HEAD~1 --stat=80", &["git|diff|HEAD~1|--stat=80"]),
        ("ls -l *.rs x; ls ~/a; ls a{b,c}", &["ls|-l", "ls", "ls"]),
    ] {
        assert_eq!(words(line).expect(line), expected, "{line}");
    }
}

#[test]
fn a_line_that_could_do_more_than_run_its_commands_is_not_understood() {
    #[rustfmt::skip]
    let lines = [
        "", "# only this", "a $(b)", "a `b`", "a \"$(b)\"", "a \"`b`\"", "a <(b)", "a $B", "a ${B:=c}",
        "a $((1))", "a $'b'", "$A b", "a* b", "A=1 b", "A=1", "export A=1", "a >f", "a >>f", "a 2>f",
        "a <f", "a &>f", "a >&f", "a >/dev/null/../f", "a >/dev/null*", "a >|f", "a <>f", "a <<<b",
        "a <<E\nb\nE", "a &>/dev/null b", "a {B}>/dev/null", "a 10>/dev/null", "a() { b; }",
        "if a; then b; fi", "for a in b; do c; done", "((a))", "[[ a ]]", "a 'b", "a &&", "a\rb",
        "a b\\\nc", "a\0b", "a (b)", "a ;; b",
    ];
    for line in lines {
        assert_eq!(words(line), None, "{line:?}");
    }
}

#[test]
fn deep_or_huge_lines_are_refused_on_a_small_stack() {
    let refuse = || {
        for (open, close) in
            [("( ", " )"), ("a $(", ")"), ("a && ", ""), ("{ ", "; }"), ("\"${", "")]
        {
            for times in [1000, 1_000_000] {
                assert_eq!(
                    commands(&format!("{}a{}", open.repeat(times), close.repeat(times))),
                    None
                );
            }
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(refuse).unwrap().join().unwrap();
}

#[test]
fn a_grant_is_one_command_of_fixed_words() {
    assert_eq!(Command::plain(" git  'log' ").unwrap().words, ["git", "log"]);
    for text in ["", "a && b", "a;", "a *", "a 2>&1", "(a)", "A=1 b"] {
        assert_eq!(Command::plain(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_commands_text_reads_back_as_its_words(
        words in prop::collection::vec(select(&["a", "b=c", "", "it's", "$x", "*", "a b", "é", "#", "~", "-1", "\\"][..]), 0..4),
    ) {
        let command = Command { words: ["run"].iter().chain(&words).map(|it| it.to_string()).collect(), exact: true };
        prop_assert_eq!(Command::plain(&command.text()), Some(command));
    }
}

#[test]
fn a_fuzzed_line_is_understood_only_if_all_that_could_do_more_is_quoted() {
    let samples = [
        "cargo test --all 2>&1 | tail -n 5",
        "(cd x && make -j2) || echo no; ls *.rs ~/a >/dev/null &\ngit status # done",
        r#"git commit -m 'a; $(b) > c' && grep "^a\.b\$c$" é\ f"#,
    ];
    crate::mutation::fuzz(&samples, |bytes, _| {
        let line = &*String::from_utf8_lossy(bytes);
        let Some(found) = commands(line) else { return false };
        if !line.contains(['\'', '"', '\\', '#']) {
            assert!(!line.contains(['$', '`']));
            let parts = line.replace(">&", ">");
            let parts = parts.split([';', '&', '|', '\n', '(', ')']);
            let is_command = |part: &&str| !part.contains(['<', '>']) && !part.trim().is_empty();
            assert!(found.len() >= parts.filter(is_command).count(), "{found:?}");
        }
        for command in found {
            let again = Command::plain(&command.text());
            assert!(again.is_none_or(|again| again.words == command.words), "{command:?}");
        }
        true
    });
}
