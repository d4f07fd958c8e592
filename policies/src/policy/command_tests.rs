//! Which shell lines a grant of a command covers, and what is said of the others.

use super::*;
use crate::manifest::SideEffect;

fn rules(grants: &[&str]) -> CompiledPolicy {
    let grants = grants.iter().map(|it| Grant::tool("shell").command(*it)).collect();
    CompiledPolicy::new(Policy { grants, ..Policy::new(Tier::Automation) }, Path::new("/w"))
        .unwrap()
}

fn has_link(path: &Path) -> bool {
    path.iter().any(|part| part == "link")
}

fn verdict(rules: &CompiledPolicy, line: &str) -> Verdict {
    let shell = Manifest::new("shell", SideEffect::Destructive, "Runs.");
    let arguments = &serde_json::json!({ "command": line });
    rules.judge_with_links(&shell, CallFacts { arguments, ..CallFacts::default() }, &has_link)
}

#[track_caller]
fn check(grants: &[&str], covered: &[&str], asking: &[&str]) {
    let rules = rules(grants);
    for (lines, decision) in [(covered, Decision::Allow), (asking, Decision::Ask)] {
        for line in lines {
            assert_eq!(verdict(&rules, line).decision, decision, "{line} under {grants:?}");
        }
    }
}

#[test]
#[rustfmt::skip]
fn a_grant_covers_its_harmless_companions_with_harmless_arguments() {
    check(&["cargo test"], &[
        "cd web && cargo test 2>&1 | tail -20", "cd /w/web; cargo test |& head -n 5", "(cd a && cargo test) && pwd",
        "set -euo pipefail; cargo test &>/dev/null || true", "cargo test; echo \"status $?\"",
        "cargo test | grep -iE -A3 'a|b' | sort -u | uniq -c | wc -l", "cargo test | grep -e a -e b | tail -n +2 | cat",
        "cd a && cargo test && cd .. && cargo test {a,b}", "cargo test | grep -v -- --a",
    ], &[
        "cd web", "echo a | tail", "cd .. && cargo test", "cd /etc && cargo test", "cd && cargo test", "cd - && cargo test",
        "cd ~ && cargo test", "cd a/../.. && cargo test", "cd link && cargo test", "cd a; cd ..; cargo test",
        "cargo test | tail -20 a", "cargo test | tail -f", "cargo test; head -n 5 a", "cargo test; cat a", "cargo test | tail +5 a",
        "cargo test | sort -o a", "cargo test | sort --compress-program=a", "cargo test | uniq - a", "cargo test | tee a",
        "cargo test | grep -r a", "cargo test | grep a b", "cargo test | grep -f a", "cargo test | grep -e a b",
        "cargo test | grep *", "cargo test | grep {a,b}", "cargo test | grep -- a b", "cargo test | wc --files0-from=a",
        "cargo test | ./tail", "cargo test; echo *", "echo y | cargo test", "(pwd; true) | cargo test", "set; cargo test",
        "set -a; cargo test", "cargo test &>log", "cargo test |& sh", "cargo {test,publish}", "source a && cargo test",
    ]);
}

#[test]
#[rustfmt::skip]
fn the_paths_of_a_grant_are_judged_after_cd() {
    check(&["rm -r build", "rm -r web/dist"], &[
        "rm -r ./build/", "rm -r /w/build", "cd web && rm -r dist", "cd web && rm -r ../build", "(cd a) && rm -r build",
        "cd a && cd .. && rm -r build",
    ], &[
        "cd src && rm -r build", "cd src; rm -r build", "cd web; rm -r dist", "cd web || rm -r dist", "cd web | rm -r dist",
        "rm -r a/../build", "cd link && rm -r ../build", "cd web && rm -r web/dist",
    ]);
    check(&["rm -r build", "cd", "pushd", "source", "make"], &["cd .. && make", "source a && cd b && make"], &[
        "cd s* && rm -r build", "cd link && rm -r ../build", "pushd src && rm -r build", "source a && rm -r build",
    ]);
    check(&["./check", "bin/run", "sh deploy", "cat notes", "python3 a.py", "make -C web", "git add src", "x a.txt"], &[
        "cd a && ../check", "cd bin && ./run -v", "cd a && sh ../deploy", "x a.txt b",
    ], &[
        "cd a && ./check", "cd bin && run", "cd a && sh deploy", "cd a && cat notes", "cd a && python3 a.py",
        "cd a && make -C web", "cd a && git add src", "cd a && x a.txt",
    ]);
    check(&["npm run build", "python3 -m pytest", "git push origin topic/a", "/w/.venv/bin/pip"], &[
        "cd a && npm run build", "cd a && python3 -m pytest", "cd a && ../.venv/bin/pip list",
    ], &["cd topic && git push origin a"]);
    check(&["rm -r link", "cp -r a b", "rm -f *.o"], &["rm -r link", "rm -f *.o"], &[
        "rm -r link/", "cp -r a/. b", "cd a && rm -f *.o", "rm -f a.c", "rm -f *", "rm -f *.o a.c",
    ]);
}

#[test]
#[rustfmt::skip]
fn a_grant_that_names_what_is_removed_or_overwritten_covers_nothing_further() {
    for grant in [
        "rm -r build", "rm -- -a", "/bin/rm a", "rmdir a", "unlink a", "mv a b", "cp a b", "cp -t a", "cp --target-directory=a",
        "ln -sf a b", "install -m 644 a b", "rsync -a --delete a/ b", "tee a", "truncate -s 0 a", "shred a", "dd of=a",
        "chmod 600 a", "chmod -x a", "sed -i s/a/b/ c", "perl -pi -e s/a/b/ c", "find a -delete", "sort -o a", "gzip a",
        "git clean -fd build", "git checkout -- a", "git checkout main", "git restore a", "git rm a", "git mv a b",
        "git reset --hard HEAD", "git -C web clean -f a", "git branch -D a", "git push origin a", "git stash drop 1",
        "git worktree remove a", "sudo rm a", "timeout 5 rm a", "npx rimraf a", "docker rm a", "pip uninstall -y a",
    ] {
        let longer = ["src", "-f", "*", "{a,b}"].map(|word| format!("{grant} {word}"));
        check(&[grant], &[grant, &format!("{grant} 2>&1 | tail")], &longer.each_ref().map(String::as_str));
    }
    check(&["rm -r build"], &[], &["rm -r {build,src}", "rm -r build{,/../src}", "rm -r build*", "rm -r build &>/dev/null src"]);
    for grant in [
        "rm -f", "mkdir -p a", "chmod +x", "truncate -s 0", "sed -n 1p a", "git checkout -b", "git restore --staged",
        "git push origin", "git add a", "git branch", "cargo test a", "npm uninstall", "pip install a",
    ] {
        check(&[grant], &[&format!("{grant} b c")], &[]);
    }
}

#[test]
fn an_exact_grant_in_a_ceiling_includes_no_longer_one() {
    let grant = |words| Grant::tool("shell").command(words);
    assert!(grant("rm").includes(&grant("rm -r build")));
    assert!(grant("rm -r build").includes(&grant("rm -r build")));
    assert!(!grant("rm -r build").includes(&grant("rm -r build src")));
}

#[test]
fn a_line_that_passes_through_a_link_asks_by_a_rule_that_says_so() {
    assert_eq!(verdict(&rules(&["ls"]), "cd link && ls").rule, LINK_RULE);
}

#[test]
fn the_advice_names_the_part_that_lacks_a_grant_and_what_is_granted() {
    let rules = rules(&["cargo test", "rm -r build"]);
    for (line, part) in [
        ("cd a && cargo test && ./publish x | tail", "No grant covers `./publish x`. What is"),
        ("rm -r build src", "`rm -r build src`: the grant `rm -r build` names what it removes"),
        ("cd a && rm -r build", "may run in another folder"),
        ("cd .. && cargo test", "`cd ..`: it may leave the workspace"),
        ("cargo test > log", "No grant can cover `> log`"),
        ("A=1 cargo test", "No grant can cover `A=1`"),
        ("cargo test $(id)", "No grant can cover `$(id)`"),
        ("cargo test 'a", "No grant can cover this line"),
    ] {
        let arguments = &serde_json::json!({ "command": line });
        let said = rules
            .advice("shell", CallFacts { arguments, ..CallFacts::default() }, &has_link)
            .unwrap();
        let granted = "`cargo test`, `rm -r build` with nothing after it.";
        assert!(said.contains(part) && said.contains(granted), "{line}: {said}");
    }
}
