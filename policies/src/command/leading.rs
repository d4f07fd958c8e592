//! The leading words by which a person would grant the commands of a line.

use std::path::Path;

use super::programs::{CommandMeaning, Removal, base_name, runs_its_arguments};
use super::{LocatedCommand, Shell, SimpleCommand, steps_in};

/// After these, the next word is still part of a command's name, as in `npm run build`.
const CONNECTIVES: &[&str] = &["run", "exec", "-m"];
/// Programs whose first word is always a subcommand. Without one, a grant would cover them all.
const WITH_SUBCOMMANDS: &[&str] =
    &["git", "docker", "kubectl", "npm", "pnpm", "yarn", "cargo", "go", "gh"];
/// Programs that an option or an operand makes run any code, or remove files.
const SCRIPTABLE: &str = "find fd awk gawk mawk sed perl lua deno bun java rscript sqlite3 psql mysql tar zip rsync \
    ssh scp vi vim ed dd truncate install cp tee watch parallel";

/// The program and subcommand of each command in `line`. `None` if those of any would cover removing files or
/// running any program, or if the line cannot be granted.
pub fn leading_words(line: &str, workspace: &Path) -> Option<Vec<String>> {
    leading_words_in(Shell::HOST, line, workspace)
}

/// The [`leading_words`] of a line that `shell` runs.
pub fn leading_words_in(shell: Shell, line: &str, workspace: &Path) -> Option<Vec<String>> {
    let steps = steps_in(shell, line, workspace, &|_| false).ok()?;
    let mut all: Vec<_> =
        steps.iter().filter(|it| !it.is_companion()).map(of_step).collect::<Option<_>>()?;
    all.sort();
    all.dedup();
    Some(all)
}

fn of_step(LocatedCommand { command, .. }: &LocatedCommand) -> Option<String> {
    let word = |at: usize| command.words.get(at).and_then(|it| it.fixed()).unwrap_or_default();
    let is_name = |word: &str| {
        word.starts_with(|it: char| it.is_ascii_lowercase())
            && word.chars().all(|it| it.is_ascii_lowercase() || "-_:".contains(it))
    };
    let count = match CONNECTIVES.contains(&word(1)) {
        true => Some(3).filter(|_| is_name(word(2)))?,
        false => 1 + usize::from(is_name(word(1))),
    };
    let start = SimpleCommand { words: command.words[..count].to_vec(), shell: command.shell };
    let program = &*base_name(word(0));
    let is_wide =
        runs_its_arguments(word(count - 1)) || (count == 1 && WITH_SUBCOMMANDS.contains(&program));
    let is_wide = is_wide || SCRIPTABLE.split_whitespace().any(|it| it == program);
    let removes =
        [command, &start].iter().any(|it| CommandMeaning::of(it).removal != Removal::Never);
    (!is_wide && !removes).then(|| start.text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_are_a_program_and_its_subcommand_unless_those_cover_too_much() {
        let words = |line| leading_words(line, "/w".as_ref()).map(|it| it.join(", "));
        for (line, wanted) in [
            ("cd web && npm run build -- --watch 2>&1 | tail", "npm run build"),
            ("cargo fmt && cargo test parser", "cargo fmt, cargo test"),
            ("python3 -m pytest tests/a.py", "python3 -m pytest"),
            ("ls -l src", "ls"),
        ] {
            assert_eq!(words(line).unwrap(), wanted);
        }
        for line in [
            "rm -r build",
            "bash -c x",
            "python a.py",
            "git -C a log",
            "uv run python",
            "ls > a",
            "find src",
            "awk 1 f",
            "/bin/sed -n 1p",
        ] {
            assert_eq!(words(line), None, "{line}");
        }
    }
}
