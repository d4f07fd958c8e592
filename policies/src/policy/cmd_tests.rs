//! Which lines for `cmd.exe` a grant of a command covers.

use super::*;
use crate::manifest::SideEffect;

fn rules(shell: Shell, grants: Vec<Grant>) -> Result<CompiledPolicy, Fault> {
    let policy = Policy { grants, ..Policy::new(Tier::Automation) };
    CompiledPolicy::for_shell(shell, policy, Path::new("/w"))
}

fn granting(shell: Shell, commands: &[&str]) -> Result<CompiledPolicy, Fault> {
    rules(shell, commands.iter().map(|it| Grant::tool("shell").command(*it)).collect())
}

fn allows(rules: &CompiledPolicy, line: &str) -> bool {
    let shell = Manifest::new("shell", SideEffect::Destructive, "Runs.");
    let arguments = &serde_json::json!({ "command": line });
    let facts = CallFacts { arguments, ..CallFacts::default() };
    let has_link = |path: &Path| path.iter().any(|part| part == "link");
    rules.judge_with_links(&shell, facts, &has_link).decision == Decision::Allow
}

#[track_caller]
fn check(grants: &[&str], covered: &[&str], asking: &[&str]) {
    let rules = granting(Shell::Cmd, grants).unwrap();
    for (lines, is_covered) in [(covered, true), (asking, false)] {
        for line in lines {
            assert_eq!(allows(&rules, line), is_covered, "{line} under {grants:?}");
        }
    }
}

#[test]
fn a_line_is_judged_as_its_own_shell_reads_it() {
    let [posix, cmd] = [Shell::Posix, Shell::Cmd].map(|it| granting(it, &["git status"]).unwrap());
    for line in
        ["git status '& del x'", "git status # & del x", r"git status \& del x", "git status %X%"]
    {
        assert!(allows(&posix, line) && !allows(&cmd, line), "{line}");
    }
    for line in ["git status ; rm x", "git status `x`", "git status $X"] {
        assert!(!allows(&posix, line) && allows(&cmd, line), "{line}");
    }
}

#[test]
#[rustfmt::skip]
fn a_name_on_the_path_matches_in_any_case_and_with_any_ending_that_the_grant_leaves_open() {
    check(&["Cargo test", "npm.cmd test", r".\check", r"bin\run.cmd"], &[
        "CARGO.EXE test", "cargo.bat test a", "\"cargo\" \"test\"", "NPM.CMD test", r".\CHECK -v", r"bin\run.cmd",
    ], &[
        "cargo TEST", "cargo.js test", "cargo.exe.bat test", r".\cargo test", r"a\cargo.exe test", "npm.bat test",
        "npm.cmd.bat test", r".\check.bat", r"bin\run", r"cd a && .\check", "check",
    ]);
}

#[test]
#[rustfmt::skip]
fn cmd_has_companions_of_its_own() {
    check(&["cargo test"], &[
        r"cd web\a && cargo test 2>&1 | findstr /I /v error | sort", "cd /d web & cargo test >nul || echo it failed",
        "cargo test | findstr /c:\"a b\" /n", "cargo test | findstr \"a b\"",
    ], &[
        "cd web", "cd .. && cargo test", r"cd \ && cargo test", r"cd C:\a && cargo test", "cd link && cargo test",
        "echo y | cargo test", "cargo test | sort /o a", "cargo test | sort -u", "cargo test | findstr a b",
        "cargo test | findstr /s a", "cargo test | findstr /g:a", "cargo test | findstr -f:a", "cargo test | findstr /c:a b",
        "cargo test | findstr a\u{2ba}b", "cargo test | findstr \"\"", "cargo test | find \"a\"", "cargo test | tail",
        "cargo test & true", "cargo test & type a", r"cargo test | .\sort",
    ]);
}

#[test]
#[rustfmt::skip]
fn a_path_in_a_cmd_grant_holds_only_as_written_and_in_the_workspace() {
    check(&["rmdir /s /q build", "del *.o", "type notes", "rm -r dist", r"x a\b", r"del C:\t\a", "dir /b"], &[
        "RMDIR /s /q \"build\"", "del *.o", "cd a && cd .. && type notes", r"cd a && del C:\t\a", "cd a && dir /b",
    ], &[
        "cd a && rmdir /s /q build", "cd a & del *.o", "cd a && type notes", "rmdir /s /q ./build", "rm -r ./dist",
        r"cd a && x a\b",
    ]);
    check(&["rm -r /dist"], &["rm -r /dist"], &["cd a && rm -r /dist"]);
}

#[test]
fn a_cmd_grant_that_names_what_is_removed_or_run_covers_nothing_further() {
    #[rustfmt::skip]
    let grants = [
        "del a", "RD /s /q a", "move a b", "copy a b", "Robocopy.exe a b", r"C:\bin\RM.EXE a", "git.exe checkout a",
        "npx.cmd rimraf a", "powershell Get-Date", "wsl ls",
    ];
    for grant in grants {
        let longer = ["b", "/s", "; b"].map(|word| format!("{grant} {word}"));
        check(&[grant], &[grant], &longer.each_ref().map(String::as_str));
    }
    check(&["rmdir /s /q", "mkdir a"], &["rmdir /s /q a b", "mkdir a b"], &[]);
}

#[test]
fn a_grant_that_cmd_would_read_otherwise_is_refused() {
    for grant in ["./check", "a & b", "a >nul", "a %B%", "del *", "cargo *"] {
        assert!(granting(Shell::Cmd, &[grant]).is_err(), "{grant}");
    }
}

#[test]
fn the_narrowest_grants_for_a_cmd_line_cover_it_and_no_wider_removal() {
    for line in
        [r#"cd a && Git commit -m "it's done""#, r#"del "a b" "c,d""#, "cd a && del b", "del /q"]
    {
        let arguments = &serde_json::json!({ "command": line });
        let facts = CallFacts { arguments, ..CallFacts::default() };
        let grants = narrowest_in(Shell::Cmd, "shell", facts, Path::new("/w")).unwrap();
        let rules = rules(Shell::Cmd, grants).unwrap();
        assert!(allows(&rules, line), "{line}");
        assert_eq!(allows(&rules, &format!("{line} x")), !line.contains("del"), "{line}");
    }
}

#[test]
fn the_advice_for_cmd_names_its_own_rules() {
    let rules = granting(Shell::Cmd, &["cargo test"]).unwrap();
    let arguments = &serde_json::json!({ "command": "cargo test %A%" });
    let facts = CallFacts { arguments, ..CallFacts::default() };
    let said = rules.advice("shell", facts, &|_| false).unwrap();
    assert!(
        said.contains("cover `%A%`") && said.contains("`^`") && said.contains("`findstr`"),
        "{said}"
    );
}
