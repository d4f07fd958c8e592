//! The commands that need no grant of their own in a line that has a granted command.
//!
//! None of them opens a file or starts a program, given the arguments that are accepted here.

use super::{LocatedCommand, Shell, Word};

impl LocatedCommand {
    /// Whether the command only changes folder within the workspace, prints its arguments or filters a pipe.
    pub(crate) fn is_companion(&self) -> bool {
        match self.command.shell {
            Shell::Posix => self.is_posix_companion(),
            Shell::Cmd => self.is_cmd_companion(),
        }
    }

    /// `sort` and `find` are Windows' own or those that come with git, by the order of `PATH`, and each
    /// takes the other's options for files.
    fn is_cmd_companion(&self) -> bool {
        let arguments = self.command.arguments();
        match self.command.name() {
            "cd" | "chdir" => self.is_cd_inside,
            "echo" => !self.feeds_pipe,
            "sort" => arguments.is_empty(),
            "findstr" => only_finds_strings(arguments),
            _ => false,
        }
    }

    fn is_posix_companion(&self) -> bool {
        let (name, arguments) = (self.command.name(), self.command.arguments());
        // In a pipe, their text would be input that a granted program acts on.
        if matches!(name, "echo" | "pwd") {
            return !self.feeds_pipe && arguments.iter().all(names_no_file);
        }
        let Some(words) = arguments.iter().map(Word::fixed).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let only_flags = |letters| words.iter().all(|word| is_flags(word, letters));
        match name {
            "cd" => self.is_cd_inside,
            "true" => words.is_empty(),
            "set" => only_stops_at_errors(&words),
            "head" | "tail" => only_counts(&words),
            "grep" => only_filters(&words),
            "cat" => only_flags("n"),
            "wc" => only_flags("clmw"),
            "sort" => only_flags("fhnruV"),
            "uniq" => only_flags("cdiu"),
            _ => false,
        }
    }
}

/// Whether these arguments of `findstr` give patterns and no file.
fn only_finds_strings(arguments: &[Word]) -> bool {
    let (mut operands, mut has_option_c) = (0, false);
    for word in arguments {
        // Windows turns some other letters into quotes for such a program, which splits a word in two.
        let Some(word) = word.fixed().filter(|it| it.is_ascii()) else { return false };
        match word.to_ascii_lowercase().as_bytes() {
            [b'/', b'b' | b'e' | b'i' | b'l' | b'n' | b'r' | b'v' | b'x'] => {}
            [b'/', b'c', b':', _, ..] => has_option_c = true,
            [] | [b'/' | b'-', ..] => return false,
            _ => operands += 1,
        }
    }
    // The first operand is the pattern unless `/c:` gives one. Any other operand is a file.
    operands == usize::from(!has_option_c)
}

/// Whether the shell makes the word without looking at any folder.
fn names_no_file(word: &Word) -> bool {
    word.fixed().is_some() || !word.as_str().replace("$?", "").contains(['*', '?', '[', '~'])
}

/// Whether `word` is a dash followed by some of `letters`.
fn is_flags(word: &str, letters: &str) -> bool {
    word.strip_prefix('-')
        .is_some_and(|flags| !flags.is_empty() && flags.chars().all(|it| letters.contains(it)))
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether these are the arguments of `set -e`, `set -o pipefail`, `set -euo pipefail` or the like.
fn only_stops_at_errors(words: &[&str]) -> bool {
    match words {
        [flags] => is_flags(flags, "eu"),
        [flags, "pipefail"] => {
            flags.strip_suffix('o').is_some_and(|rest| rest == "-" || is_flags(rest, "eu"))
        }
        [flags, "-o", "pipefail"] => is_flags(flags, "eu"),
        _ => false,
    }
}

/// Whether these arguments of `head` or `tail` give a count and no file.
fn only_counts(words: &[&str]) -> bool {
    let is_count = |word: &str| is_number(word.strip_prefix(['+', '-']).unwrap_or(word));
    match words {
        [] => true,
        ["-n" | "-c" | "--lines" | "--bytes", count] => is_count(count),
        [word] => ["-n", "-c", "--lines=", "--bytes=", "-"]
            .iter()
            .any(|option| word.strip_prefix(option).is_some_and(is_count)),
        _ => false,
    }
}

/// Whether these arguments of `grep` give patterns and no file.
fn only_filters(words: &[&str]) -> bool {
    const COUNTED: [&str; 4] = ["-A", "-B", "-C", "-m"];
    let (mut words, mut operands, mut has_option_e) = (words.iter().copied(), 0, false);
    while let Some(word) = words.next() {
        let is_known = match word {
            "--" => {
                operands += words.by_ref().count();
                true
            }
            "-e" => {
                has_option_e = true;
                words.next().is_some()
            }
            "--line-buffered" | "--color=never" => true,
            _ if COUNTED.contains(&word) => words.next().is_some_and(is_number),
            _ if word.starts_with('-') => {
                is_flags(word, "EFPacinoqvwx")
                    || COUNTED.iter().any(|it| word.strip_prefix(it).is_some_and(is_number))
            }
            _ => {
                operands += 1;
                true
            }
        };
        if !is_known {
            return false;
        }
    }
    // The first operand is the pattern unless `-e` gives one. Any other operand is a file.
    operands == usize::from(!has_option_e)
}
