//! The command of a grant, and the commands of a line that it covers.

use std::path::{Component, Path, PathBuf};

use super::folders::folded;
use super::programs::{CommandMeaning, Removal, WordRole};
use super::tokens::ShellToken;
use super::{
    HasLink, LocatedCommand, Shell, SimpleCommand, Word, WorkingFolder, cmd_names, tokens_in,
};

/// The words of a grant. Its paths start at the workspace.
#[derive(Clone, Debug)]
pub(crate) struct Granted {
    command: SimpleCommand,
    roles: Vec<WordRole>,
    removal: Removal,
}

impl Granted {
    /// Parses a grant's command. Returns `None` unless `text` is one command and nothing else. A glob may stand
    /// only for paths, and not alone, since the author of `cargo *` or `rm *` means any arguments.
    pub(crate) fn read(text: &str, shell: Shell) -> Option<Self> {
        let [ShellToken::Command(command)] =
            <[ShellToken; 1]>::try_from(tokens_in(shell, text.trim()).ok()?).ok()?
        else {
            return None;
        };
        let CommandMeaning { roles, removal } = CommandMeaning::of(&command);
        let is_clear = |(word, role): (&Word, &WordRole)| {
            word.fixed().is_some() || (*role != WordRole::Plain && word.as_str() != "*")
        };
        command.words.iter().zip(&roles).all(is_clear).then_some(Self { command, roles, removal })
    }

    /// The grant for `step`, with its paths written from the workspace.
    ///
    /// `None` if that grant would not cover the step, or would let its program remove more.
    pub(crate) fn for_step(step: &LocatedCommand, workspace: &Path) -> Option<Self> {
        let folder = step.folders.first()?;
        let roles = CommandMeaning::of(&step.command).roles;
        let words = step.command.words.iter().zip(roles).enumerate();
        let words = words.map(|(index, (word, role))| match (word, role) {
            (Word::Fixed(text), WordRole::Path) => {
                from_workspace(text, folder, workspace, index == 0)
                    .map_or(word.clone(), Word::Fixed)
            }
            _ => word.clone(),
        });
        // A name such as `if` reads as a command only within its line.
        let shell = step.command.shell;
        let granted = Self::read(&SimpleCommand { words: words.collect(), shell }.text(), shell)?;
        let is_narrow = granted.removal != Removal::Unnamed;
        (is_narrow && granted.covers(step, workspace, &|_| false)).then_some(granted)
    }

    pub(crate) fn command(&self) -> &SimpleCommand {
        &self.command
    }

    /// Whether the grant names what its program removes or overwrites, and so covers no further word.
    pub(crate) fn is_exact(&self) -> bool {
        self.removal == Removal::Named
    }

    /// Whether `command` starts with the same words, in whichever folder it runs.
    pub(crate) fn leads(&self, command: &SimpleCommand) -> bool {
        let mut pairs = self.command.words.iter().zip(&command.words).enumerate();
        command.words.len() >= self.command.words.len()
            && pairs.all(|(index, (granted, given))| self.is_same_word(index, granted, given))
    }

    /// For cmd, a name on `PATH` stands for itself with any ending too. A name with a folder does not, since
    /// the job could write `check.bat` beside a `check.cmd` that it may not change.
    fn is_same_word(&self, index: usize, granted: &Word, given: &Word) -> bool {
        let name = granted.as_str();
        granted == given
            || (index == 0
                && self.command.shell == Shell::Cmd
                && !name.contains('\\')
                && cmd_names::without_ending(name) == name
                && cmd_names::without_ending(given.as_str()) == name)
    }

    /// Whether this grant covers every command that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.leads(&other.command) && self.fits_length(&other.command)
    }

    /// Whether this grant covers `step` in each folder where the step may run.
    pub(crate) fn covers(
        &self,
        step: &LocatedCommand,
        workspace: &Path,
        has_link: HasLink<'_>,
    ) -> bool {
        let words = self.command.words.iter().zip(&self.roles).zip(&step.command.words);
        let is_covered_in = |folder: &WorkingFolder| {
            let is_at_start = folder.is_certain && folder.path == workspace;
            words.clone().enumerate().all(|(index, ((granted, role), given))| {
                let is_absolute =
                    self.command.shell == Shell::Posix && granted.as_str().starts_with('/');
                let is_same_here = is_at_start || is_absolute || *role == WordRole::Plain;
                match (granted, given) {
                    _ if is_same_here && self.is_same_word(index, granted, given) => true,
                    // A program's name without a slash is looked up on `PATH`.
                    (_, given) if index == 0 && !given.as_str().contains('/') => false,
                    (Word::Fixed(granted), Word::Fixed(given)) if *role == WordRole::Path => {
                        is_same_place(granted, workspace, given, folder, has_link)
                    }
                    _ => false,
                }
            })
        };
        self.fits_length(&step.command) && step.folders.iter().all(is_covered_in)
    }

    fn fits_length(&self, command: &SimpleCommand) -> bool {
        let (granted, given) = (self.command.words.len(), command.words.len());
        given == granted || (given > granted && !self.is_exact())
    }
}

/// Where `path` leads from `folder`, if its text tells.
fn place(path: &str, folder: &WorkingFolder) -> Option<PathBuf> {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
    // A name before `..` may be a link. Git reads a leading `:` and globs itself.
    let is_unclear = path.is_empty()
        || path.starts_with(['-', '+', ':'])
        || path.contains(['*', '?', '['])
        || Path::new(path).components().skip_while(|it| !is_name(it)).any(|it| !is_name(&it));
    let is_known = folder.is_certain || path.starts_with('/');
    (is_known && !is_unclear).then(|| folded(&folder.path.join(path)))
}

fn is_same_place(
    granted: &str,
    workspace: &Path,
    given: &str,
    folder: &WorkingFolder,
    has_link: HasLink<'_>,
) -> bool {
    let start = WorkingFolder { path: workspace.into(), is_certain: true };
    let Some(path) = place(given, folder) else { return false };
    // `cp -r a/. b` copies what is in `a`, and `rm -r a/` follows a link that `rm -r a` removes.
    let ends_in_dot = |text: &str| matches!(last_part(text), "." | "..");
    place(granted, &start).as_ref() == Some(&path)
        && ends_in_dot(granted) == ends_in_dot(given)
        && (granted.ends_with('/') == given.ends_with('/') || !has_link(&path))
}

fn last_part(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// `path` as it is written from the workspace, unless it can stay as it is.
fn from_workspace(
    path: &str,
    folder: &WorkingFolder,
    workspace: &Path,
    is_name: bool,
) -> Option<String> {
    if folder.path == workspace && !path.starts_with('/') {
        return None;
    }
    let place = place(path, folder)?;
    let mut text = place.strip_prefix(workspace).unwrap_or(&place).to_str()?.to_owned();
    if text.is_empty() {
        return Some(".".into());
    } else if text.starts_with(['-', '+', ':']) || (is_name && !text.contains('/')) {
        text.insert_str(0, "./");
    }
    if matches!(last_part(path), "." | "..") {
        text += "/.";
    } else if path.ends_with('/') {
        text += "/";
    }
    Some(text)
}
