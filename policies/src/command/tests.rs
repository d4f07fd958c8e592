use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn commands(line: &str) -> Option<Vec<SimpleCommand>> {
    let steps = steps(line, "/w".as_ref(), &|_| false).ok()?;
    Some(steps.into_iter().map(|step| step.command).collect())
}

/// Each command's words, with `<>` around a pattern.
fn words(line: &str) -> Option<Vec<String>> {
    let shown = |word: &Word| word.fixed().map_or(format!("<{}>", word.as_str()), str::to_owned);
    let joined =
        |command: &SimpleCommand| Vec::from_iter(command.words.iter().map(shown)).join("|");
    commands(line).map(|all| all.iter().map(joined).collect())
}

#[test]
fn a_cd_holds_for_the_commands_that_the_shell_runs_after_it() {
    for (line, expected) in [
        ("cd a && x", "/w/a"),
        ("cd a &&\n cd ../b && y 2>&1 | x", "/w/b"),
        ("cd a; x", "/w /w/a"),
        ("cd a\nx", "/w /w/a"),
        ("cd a || x", "/w"),
        ("cd a && y || x", "/w /w/a"),
        ("y || cd a && x", "/w /w/a"),
        ("(cd a && y) && x", "/w"),
        ("cd a && (y; x)", "/w/a"),
        ("y | cd a && x", "/w"),
        ("cd a & x", "/w"),
        ("cd a &>/dev/null && x", "/w /w/a"),
        ("cd a* && x", "/w?"),
        ("source a && cd b && x", "/w/b?"),
        ("cd - && cd /w/b && x", "/w/b"),
    ] {
        let last = steps(line, "/w".as_ref(), &|_| false).expect(line).pop().unwrap();
        let shown = |it: &WorkingFolder| {
            format!("{}{}", it.path.display(), if it.is_certain { "" } else { "?" })
        };
        assert_eq!(Vec::from_iter(last.folders.iter().map(shown)).join(" "), expected, "{line}");
    }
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
        (
            "a -m \"$(cat <<'EOF'\nit's `b`)\n\n$(c)\nEOF\n)\" && d",
            &["a|-m|it's `b`)\n\n$(c)", "d"],
        ),
        (r#"grep "^a\.b\$c$" é"#, &[r"grep|^a\.b$c$|é"]),
        ("git diff HEAD~1 --stat=80", &["git|diff|HEAD~1|--stat=80"]),
        ("ls -l *.rs x; ls ~/a; ls a{b,c}", &["ls|-l|<*.rs>|x", "ls|<~/a>", "ls|<a{b,c}>"]),
        (
            "a |& b {1..3} HEAD@{1}; c $? \"d $?\"",
            &["a", "b|<{1..3}>|HEAD@{1}", "c|<$?>|<\"d $?\">"],
        ),
        ("[[ -f a ]] && [ ! -d 'b' ] && source c", &["test|-f|a", "test|!|-d|b", "source|c"]),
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
        "a b\\\nc", "a\0b", "a (b)", "a ;; b", "{a,b} c", "[[ 'a[$(b)]' -eq 1 ]]", "[[ -v 'a[$(b)]' ]]",
        "[[ -f $(a) ]]", "test -v 'a[$(b)]'", "test *", "printf -v 'a[$(b)]' c", "let 'a[$(b)]'", "! a",
        "a \"$(cat <<E\n$(b)\nE\n)\"", "a \"$(cat <<'E'\nE\nb\nE\n)\"", "a \"$(cat <<'E'\nE)$(b\nE\n)\"",
        "a \"$(cat <<'E' | b\nc\nE\n)\"", "a $(cat <<'E'\nb\nE\n)", "a \"$(cat <<'EF'\nE\\\nF\nb\nEF\n)\"",
        "a && >/dev/null\nb", "cd a; cd b; cd c; cd d; cd e; cd f; g",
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
    assert_eq!(Granted::read(" git  'log' ", Shell::Posix).unwrap().command().text(), "git log");
    for text in ["", "a && b", "a;", "a *", "a b*", "rm *", "a 2>&1", "(a)", "A=1 b"] {
        assert!(Granted::read(text, Shell::Posix).is_none(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_commands_text_reads_back_as_its_words(
        words in prop::collection::vec(select(&["a", "b=c", "", "it's", "$x", "*", "a b", "é", "#", "~", "-1", "\\"][..]), 0..4),
    ) {
        let command = SimpleCommand { shell: Shell::Posix, words: ["run"].iter().chain(&words).map(|it| Word::Fixed(it.to_string())).collect() };
        prop_assert_eq!(commands(&command.text()), Some(vec![command]));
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
            assert!(!line.replace("$?", "").contains(['$', '`']));
            let parts = line.replace(">&", ">");
            let parts = parts.split([';', '&', '|', '\n', '(', ')']);
            let is_command = |part: &&str| !part.contains(['<', '>']) && !part.trim().is_empty();
            assert!(found.len() >= parts.filter(is_command).count(), "{found:?}");
        }
        for command in found {
            let again = commands(&command.text());
            assert!(again.is_none_or(|again| again == [command.clone()]), "{command:?}");
        }
        true
    });
}
