//! What the words of a granted command mean to its program: which of them are paths, and whether
//! they name something that it removes or overwrites.

use super::{Shell, SimpleCommand, Word, cmd_names};
use crate::spelling::{fold_text, windows};

/// What one word is to its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WordRole {
    /// The word means the same in every folder.
    Plain,
    /// The word is a path, so another spelling of the same place means the same.
    Path,
    /// The word may be a path, so it means the same only with the same spelling in the same folder.
    MaybePath,
}

/// Whether a program removes or overwrites what it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Removal {
    Never,
    /// The program removes something, and the words do not say what, as in `rm -f`.
    Unnamed,
    /// The program removes something, and the words say what, as in `rm -r build`.
    Named,
}

pub(super) struct CommandMeaning {
    /// The role of each word.
    pub(super) roles: Vec<WordRole>,
    pub(super) removal: Removal,
}

/// When a program removes or overwrites its operands.
#[derive(Clone, Copy)]
enum Removes {
    Never,
    /// The program removes all operands but the first few, which are a mode, a script or a source.
    After(usize),
    /// Like `After`, but only when one of these short or long options is given.
    With(&'static str, &'static [&'static str], usize),
}

/// A rule for some programs: their space-separated names, the role of their operands, the short options that
/// take a value, and what they remove.
type ProgramRule = (&'static str, WordRole, &'static str, Removes);

#[rustfmt::skip]
const PROGRAMS: &[ProgramRule] = &[
    ("rm rmdir unlink rimraf tee", WordRole::Path, "", Removes::After(0)),
    ("shred truncate", WordRole::Path, "ns", Removes::After(0)),
    ("mv", WordRole::Path, "S", Removes::After(0)),
    ("cp", WordRole::Path, "S", Removes::After(1)),
    ("dd patch gzip gunzip bzip2 bunzip2 xz unxz zstd strip", WordRole::MaybePath, "", Removes::After(0)),
    ("ln rsync scp tar unzip chmod chown chgrp", WordRole::MaybePath, "", Removes::After(1)),
    ("install", WordRole::MaybePath, "gmo", Removes::After(1)),
    ("sed perl", WordRole::MaybePath, "", Removes::With("i", &["--in-place"], 1)),
    ("find", WordRole::MaybePath, "", Removes::With("", &["-delete", "-exec", "-execdir"], 0)),
    ("sort", WordRole::MaybePath, "", Removes::With("o", &["--output"], 0)),
    ("curl wget", WordRole::Plain, "", Removes::With("oO", &["--output", "--output-document"], 0)),
    ("cat cd wc", WordRole::Path, "", Removes::Never),
    ("ls head tail mkdir touch", WordRole::Path, "ITcdmntw", Removes::Never),
    ("pytest grep rg diff du stat awk", WordRole::MaybePath, "", Removes::Never),
];

#[rustfmt::skip]
const GIT_COMMANDS: &[ProgramRule] = &[
    ("rm mv", WordRole::Path, "", Removes::After(0)),
    ("clean restore", WordRole::Path, "es", Removes::After(0)),
    // An operand is a branch or a path.
    ("checkout reset", WordRole::MaybePath, "", Removes::After(0)),
    ("switch update-ref", WordRole::Plain, "", Removes::After(0)),
    ("push", WordRole::Plain, "", Removes::After(1)),
    ("branch tag", WordRole::Plain, "", Removes::With("dDfmMC", &["--delete", "--force", "--move"], 0)),
    ("add", WordRole::Path, "", Removes::Never),
    ("apply", WordRole::MaybePath, "", Removes::Never),
];

/// The programs whose first operand is a script.
const INTERPRETERS: &str = "sh bash dash zsh source . python node ruby php";

/// The programs that run another program, which one of their later words names.
const WRAPPERS: &str = "sudo doas env time timeout nice nohup stdbuf xargs command exec busybox \
    npx uv poetry python";

/// Subcommands that remove their operands, as in `docker rm` and `git stash drop`.
const REMOVING_SUBCOMMANDS: &str = "rm rmi remove delete destroy drop purge uninstall";

/// The options by which `make`, `git`, `npm`, `mvn` and others take a folder or a file.
const PATH_OPTIONS: &str = "-C -f --file --prefix --cwd --dir --directory --project --config";

/// The long options that take no value, for the programs that have a rule here.
const LONG_FLAGS: &str = "--force --recursive --verbose --parents --staged --worktree --cached";

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|it| it == name)
}

/// A program's name without its folder and ending, and for Python without its version. It is folded, since
/// `RM` runs `rm` where names ignore case.
pub(super) fn base_name(word: &str) -> String {
    let file = fold_text(word.rsplit(['/', '\\']).next().unwrap_or(word));
    let name = cmd_names::without_ending(&file);
    if name.starts_with("python") || name == "py" { "python" } else { name }.to_owned()
}

/// Whether the program runs whatever script or program it is given.
pub(super) fn runs_its_arguments(program: &str) -> bool {
    let name = base_name(program);
    lists(INTERPRETERS, &name) || lists(WRAPPERS, &name)
}

fn is_option(word: &str) -> bool {
    word.starts_with('-') && word != "-"
}

/// Whether `word` is a group of short options with one of `letters` in it.
fn has_letter(word: &str, letters: &str) -> bool {
    is_option(word) && !word.starts_with("--") && word.contains(|it| letters.contains(it))
}

fn entry(table: &'static [ProgramRule], name: &str) -> Option<&'static ProgramRule> {
    table.iter().find(|(names, ..)| lists(names, name))
}

impl CommandMeaning {
    pub(super) fn of(command: &SimpleCommand) -> Self {
        let words = Vec::from_iter(command.words.iter().map(|word| word.as_str()));
        let is_cmd = command.shell == Shell::Cmd;
        let roles = (0..words.len()).map(|index| role_by_form(&words, index)).collect();
        let mut meaning = Self { roles, removal: removal_by_subcommand(&words) };
        let is_wrapped = lists(WRAPPERS, &base_name(command.name()));
        for (index, word) in words.iter().enumerate().take(if is_wrapped { words.len() } else { 1 })
        {
            // A wrapper or an option of git may change the folder first.
            let is_direct = index == 0;
            match &*base_name(word) {
                name if is_cmd && cmd_names::acts_on_operands(name) => {
                    let removal = if meaning.read_cmd_operands(&words, index) {
                        Removal::Named
                    } else {
                        Removal::Unnamed
                    };
                    meaning.removal = meaning.removal.max(removal);
                }
                name if is_cmd && cmd_names::reads_operands(name) => {
                    meaning.read_cmd_operands(&words, index);
                }
                "git" => {
                    let at = git_subcommand(&words, index);
                    let known = words.get(at).and_then(|name| entry(GIT_COMMANDS, name));
                    let other = ("", WordRole::Plain, "", Removes::Never);
                    meaning.read_operands(&words, at, known.unwrap_or(&other), at == 1);
                }
                name if lists(INTERPRETERS, name) => meaning.read_script(&words, index),
                name => {
                    if let Some(known) = entry(PROGRAMS, name) {
                        meaning.read_operands(&words, index, known, is_direct);
                    }
                }
            }
        }
        if is_cmd {
            meaning
                .roles
                .iter_mut()
                .zip(&command.words)
                .for_each(|(role, word)| *role = role_in_cmd(*role, word));
        }
        meaning
    }

    /// Reads the words of a program whose options start with `/`. Returns whether it has an operand.
    fn read_cmd_operands(&mut self, words: &[&str], program: usize) -> bool {
        let mut has_operand = false;
        for (role, word) in self.roles.iter_mut().zip(words).skip(program + 1) {
            let is_option = word.starts_with('/');
            has_operand |= !is_option;
            // An option can hold a path, as `/log:a` does.
            *role = if is_option && !word.contains(':') {
                WordRole::Plain
            } else {
                WordRole::MaybePath
            };
        }
        has_operand
    }

    fn read_script(&mut self, words: &[&str], program: usize) {
        let mut later = words.iter().enumerate().skip(program + 1);
        let Some((index, _)) = later.find(|(_, word)| !is_option(word)) else { return };
        self.roles[index] = match words[index - 1] {
            "-m" => WordRole::Plain,
            _ if index == 1 => WordRole::Path,
            _ => WordRole::MaybePath,
        };
    }

    fn read_operands(
        &mut self,
        words: &[&str],
        program: usize,
        known: &ProgramRule,
        is_direct: bool,
    ) {
        let &(_, role, valued, removes) = known;
        let (mut operands, mut options_ended, mut has_target) = (0, false, false);
        let is_chmod = words.get(program).is_some_and(|word| base_name(word) == "chmod");
        for (index, word) in words.iter().enumerate().skip(program + 1) {
            // To `chmod`, `-x` is a mode.
            if !options_ended && is_option(word) && !(is_chmod && has_letter(word, "rwx")) {
                options_ended = *word == "--";
                has_target |= *word == "-t" || word.starts_with("--target-directory");
                if word.contains('=') && !matches!(removes, Removes::Never) {
                    operands += 1;
                    self.roles[index] = WordRole::MaybePath;
                }
                continue;
            }
            let before = if options_ended { "" } else { words[index - 1] };
            let is_value = has_letter(before, valued) && before.ends_with(|it| valued.contains(it));
            let may_be_value =
                before.starts_with("--") && !before.contains('=') && !lists(LONG_FLAGS, before);
            operands += usize::from(!is_value);
            let is_path = role == WordRole::Path || (options_ended && words[0] == "git");
            self.roles[index] = match role {
                _ if is_value && word.bytes().all(|it| it.is_ascii_digit()) => WordRole::Plain,
                _ if is_path && is_direct && !is_value && !may_be_value => WordRole::Path,
                WordRole::Plain if !options_ended => self.roles[index],
                _ => WordRole::MaybePath,
            };
        }
        let has_option = |short, long: &[&str]| {
            let is_long = |word: &str| long.contains(&word.split('=').next().unwrap_or(word));
            words.iter().skip(program + 1).any(|word| has_letter(word, short) || is_long(word))
        };
        let kept = match removes {
            Removes::After(kept) => kept,
            Removes::With(short, long, kept) if has_option(short, long) => kept,
            Removes::With(..) | Removes::Never => return,
        };
        let is_named = operands > kept || (has_target && operands > 0);
        self.removal = self.removal.max(if is_named { Removal::Named } else { Removal::Unnamed });
    }
}

/// Programs on Windows differ in how they read a path, so no other spelling of one means the same.
fn role_in_cmd(role: WordRole, word: &Word) -> WordRole {
    match word {
        Word::Fixed(text) if windows::has_drive_root(text) => WordRole::Plain,
        _ if role == WordRole::Path || word.as_str().contains('\\') => WordRole::MaybePath,
        _ => role,
    }
}

/// The role of a word of a program about which nothing is known.
fn role_by_form(words: &[&str], index: usize) -> WordRole {
    let word = words[index];
    if index == 0 {
        return if word.contains('/') { WordRole::Path } else { WordRole::Plain };
    }
    let is_value = lists(PATH_OPTIONS, words[index - 1]) && !is_option(word);
    let holds_value = word.split_once('=').is_some_and(|(option, _)| lists(PATH_OPTIONS, option));
    let looks_like_a_path = word.contains(['/', '.']) && !word.contains("://");
    if is_value || holds_value || looks_like_a_path { WordRole::MaybePath } else { WordRole::Plain }
}

fn removal_by_subcommand(words: &[&str]) -> Removal {
    let mut operands = words.iter().skip(1).filter(|word| !is_option(word));
    if !operands.by_ref().take(3).any(|word| lists(REMOVING_SUBCOMMANDS, word)) {
        Removal::Never
    } else if operands.next().is_some() {
        Removal::Named
    } else {
        Removal::Unnamed
    }
}

/// The index of the subcommand of the `git` at `program`, which may be past the last word.
fn git_subcommand(words: &[&str], program: usize) -> usize {
    let mut index = program + 1;
    while let Some(option) = words.get(index).filter(|word| is_option(word)) {
        index += if lists("-C -c --git-dir --work-tree --namespace", option) { 2 } else { 1 };
    }
    index
}
