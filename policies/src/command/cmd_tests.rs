//! How lines for `cmd.exe` are read.

use super::*;

fn located(line: &str) -> Option<Vec<LocatedCommand>> {
    steps_in(Shell::Cmd, line, "/w".as_ref(), &|_| false).ok()
}

fn commands(line: &str) -> Option<Vec<SimpleCommand>> {
    Some(located(line)?.into_iter().map(|step| step.command).collect())
}

/// Each command's words, with `<>` around a pattern.
fn words(line: &str) -> Option<Vec<String>> {
    let shown = |word: &Word| word.fixed().map_or(format!("<{}>", word.as_str()), str::to_owned);
    let joined = |it: &SimpleCommand| Vec::from_iter(it.words.iter().map(shown)).join("|");
    commands(line).map(|all| all.iter().map(joined).collect())
}

#[test]
fn every_command_of_a_cmd_line_is_found() {
    for (line, expected) in [
        (" Cargo.EXE\ttest  A ", &["cargo.exe|test|A"][..]),
        ("a&&b||c|d&e", &["a", "b", "c", "d", "e"]),
        ("git status '& del x'", &["git|status|'", "del|x'"]),
        ("a b; c # $d `e` & f", &["a|b;|c|#|$d|`e`", "f"]),
        (r"a \& b", &[r"a|\", "b"]),
        (r#"a "b c" --d="é f" "" g\ "h i"\"#, &[r"a|b c|--d=é f||g\|h i\"]),
        (
            r#""C:\Program Files\a.exe" /b & .\c & g++"#,
            &[r"c:\program files\a.exe|/b", r".\c", "g++"],
        ),
        ("a >NUL 2>&1 && b 2> nul <nul| c 2 >nul", &["a", "b", "c|2"]),
        (r#"del /q *.o "a?" "b,c" "d/e""#, &[r#"del|/q|<*.o>|<"a?">|b,c|d/e"#]),
        ("cd a/b & echo a=b, c/d", &["cd|a/b", "echo|a=b,|c/d"]),
    ] {
        assert_eq!(words(line).expect(line), expected, "{line}");
        for command in commands(line).unwrap() {
            assert_eq!(commands(&command.text()), Some(vec![command]));
        }
    }
}

#[test]
fn a_cmd_line_that_could_do_more_than_run_its_commands_is_not_understood() {
    let long = "a ".repeat(4001);
    #[rustfmt::skip]
    let lines = [
        "", " ", "a %B%", "a \"%B%\"", "a ^& b", "a !B!", "(a)", "a (b", "a b)", "a\nb", "a\rb", "a\0", "a\u{1a}b", "a\u{a0}b",
        "a >f", "a >>nul", "a <f", "a >nul.txt", "a >nul\\..\\f", "a 2>&1b", "a b>nul", "a 3>nul", ">nul a", "a >nul b",
        "a \"b", "a \"b\\\" c", "a \\\"b\"", "a \"b\"\"c\"", "a \"b & c\"", "a \"b | c\"", "a \"b > c\"", "a &", "& a", "a |& b",
        "a &&& b", "@a", ";a", "a,b", "a=b", "a/b", "./a", ":a", "d:", "d:a", "a.", "a*", "\"\"", "\" a\"", "+a", "a\"b\"",
        "cd..", "cd\\", "del.a", "echo.exe", "\"del\" a", "\"del a\"", "if a==a b", "FOR a", "rem a", "set A", "path a",
        "call a", "start a", "del a,b", "del a;b", "del a=b", "del a/s", "del \"/s\"", "del a\"b\"", "copy a+b c", &long,
    ];
    for line in lines {
        assert_eq!(words(line), None, "{line:?}");
    }
}

#[test]
fn a_cd_holds_for_the_commands_that_cmd_runs_after_it() {
    for (line, expected) in [
        (r"CD a\b && x", "/w/a/b"),
        (r"chdir /D a && cd ..\b && x", "/w/b"),
        ("cd a & x", "/w /w/a"),
        ("cd a | y && x", "/w"),
        ("cd a || y && cd b && x", "/w/a/b /w/b"),
        ("cd .. && cd w && x", "/w/w?"),
        ("cd a b && x", "/w?"),
        ("cd a* && x", "/w?"),
        ("cd /w && x", "/w?"),
        ("cd D: && x", "/w?"),
        ("cd \".. \" && x", "/w?"),
        ("cd \" a\" && x", "/w?"),
        ("pushd a && x", "/w?"),
        ("a.bat && x", "/w?"),
        (r"a\b && x", "/w?"),
        (r"a\b.exe && source c && x", "/w"),
    ] {
        let last = located(line).expect(line).pop().unwrap();
        let shown = |it: &WorkingFolder| {
            format!("{}{}", it.path.display(), if it.is_certain { "" } else { "?" })
        };
        assert_eq!(Vec::from_iter(last.folders.iter().map(shown)).join(" "), expected, "{line}");
    }
}

#[test]
fn no_link_is_looked_for_on_a_server_that_a_line_names() {
    let found =
        steps_in(Shell::Cmd, r"cd \\server\share && x", "/w".as_ref(), &|_| panic!("asked"));
    assert!(!found.unwrap()[0].is_cd_inside);
}

#[test]
fn leading_words_are_not_offered_for_what_removes_or_runs_anything_on_windows() {
    let words = |line| leading_words_in(Shell::Cmd, line, "/w".as_ref()).map(|it| it.join(", "));
    assert_eq!(words("cd web && NPM run build 2>&1 | findstr a").unwrap(), "npm run build");
    assert_eq!(words("py -m pytest a").unwrap(), "py -m pytest");
    #[rustfmt::skip]
    let lines = [
        "DEL a", "rd /s /q", "RM.exe a", r"C:\bin\rm a", "robocopy a b /mir", "git.exe -C a log", "git.exe clean", "cmd /c a",
        "PowerShell ls", "pwsh.exe", "wsl ls", "py a.py", "node.exe a.js", "Rscript a.R", "sed.exe -n 1p", "uv run pwsh",
    ];
    for line in lines {
        assert_eq!(words(line), None, "{line}");
    }
}

#[test]
fn a_program_is_known_in_any_letter_case_to_a_posix_shell_too() {
    for line in ["RM -r a", "Bash -c a", "ſh -c a", "FIND a"] {
        assert_eq!(leading_words_in(Shell::Posix, line, "/w".as_ref()), None, "{line}");
    }
}

#[test]
fn a_fuzzed_cmd_line_has_a_command_for_each_operator_whatever_is_quoted() {
    let samples = [
        r#"cd /d web && npm.cmd test -- --name="a b" 2>&1 | findstr /i "é f" >nul"#,
        r#""C:\a b\c.exe" 'd' || del /q *.o "e,f" & echo done; now"#,
    ];
    crate::mutation::fuzz(&samples, |bytes, _| {
        let line = &*String::from_utf8_lossy(bytes);
        let Some(found) = commands(line) else { return false };
        assert!(!line.contains(['%', '^', '!', '(', ')', '\n']));
        let parts = line.replace(">&", ">").replace("&&", "&").replace("||", "|");
        assert_eq!(found.len(), parts.split(['&', '|']).count(), "{found:?}");
        for command in found {
            let again = commands(&command.text());
            assert!(again.is_none_or(|again| again == [command.clone()]), "{command:?}");
        }
        true
    });
}
