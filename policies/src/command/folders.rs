//! Follows `cd` through a line, to find each folder that a command may run in.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::path::{Component, Path, PathBuf};
use std::vec;

use super::tokens::ShellToken;
use super::{Shell, SimpleCommand, Unreadable, Word, cmd_names, tokens_in};
use crate::spelling::Spelling;

/// Each `cd` that may fail doubles the possible folders. A line with more is not understood.
const MAX_FOLDERS: usize = 32;

/// A POSIX shell's built-ins and keywords that can change the shell's folder, or what a later `cd` does.
#[rustfmt::skip]
const MAY_MOVE: &[&str] = &[
    "cd", "pushd", "popd", "source", ".", "eval", "builtin", "command", "time", "trap", "alias",
    "shopt", "enable",
];

/// Tells whether a symbolic link lies on the way to an absolute path, its last part included.
pub type HasLink<'a> = &'a dyn Fn(&Path) -> bool;

/// A folder that a command may run in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkingFolder {
    /// Its absolute path.
    pub path: PathBuf,
    /// Whether `path` is certain. It is not after a command such as `source`, which may have changed folder.
    pub is_certain: bool,
}

/// One command of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocatedCommand {
    /// Its words.
    pub command: SimpleCommand,
    /// The folders in which the command may run. After `cd a; ...` there are two, since the `cd` may fail.
    pub folders: BTreeSet<WorkingFolder>,
    /// Whether its output goes to another command.
    pub feeds_pipe: bool,
    /// Whether it is a `cd` to a folder of the workspace, with no link on the way.
    pub is_cd_inside: bool,
}

/// Every command in a `line` that starts in `workspace`. There is at least one.
///
/// It is an error if the line could do more than run them: it has a substitution, a variable, an
/// assignment, a redirect to or from a file, or anything that is not understood.
pub fn steps(
    line: &str,
    workspace: &Path,
    has_link: HasLink<'_>,
) -> Result<Vec<LocatedCommand>, Unreadable> {
    steps_in(Shell::HOST, line, workspace, has_link)
}

/// The [`steps`] of a line that `shell` runs.
pub fn steps_in(
    shell: Shell,
    line: &str,
    workspace: &Path,
    has_link: HasLink<'_>,
) -> Result<Vec<LocatedCommand>, Unreadable> {
    let tokens = tokens_in(shell, line)?.into_iter().peekable();
    let mut walk = LineWalk { tokens, workspace, has_link, steps: Vec::new(), both_redirects: 0 };
    let start = Folders::from([WorkingFolder { path: workspace.into(), is_certain: true }]);
    match walk.list(start) {
        Some(()) if walk.tokens.peek().is_none() && !walk.steps.is_empty() => Ok(walk.steps),
        _ => Err(Unreadable::default()),
    }
}

/// The path with each `..` applied to its text, as `cd` does.
pub(super) fn folded(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut folded, part| {
        match part {
            Component::ParentDir => _ = folded.pop(),
            part => folded.push(part),
        }
        folded
    })
}

type Folders = BTreeSet<WorkingFolder>;

/// Where the shell may be after a command, by the command's status.
struct FoldersAfter {
    passed: Folders,
    failed: Folders,
}

impl FoldersAfter {
    fn either_way(folders: &Folders) -> Self {
        Self { passed: folders.clone(), failed: folders.clone() }
    }
}

/// Applies the shell's grammar to the tokens. The parser's own tree is of no use for this, since it
/// reads `a && b 2>&1 | c` as if `a && b` were the first command of the pipeline.
struct LineWalk<'a> {
    tokens: Peekable<vec::IntoIter<ShellToken>>,
    workspace: &'a Path,
    has_link: HasLink<'a>,
    steps: Vec<LocatedCommand>,
    /// How many `&>` have been met.
    both_redirects: usize,
}

impl LineWalk<'_> {
    fn takes(&mut self, token: &ShellToken) -> bool {
        self.tokens.next_if_eq(token).is_some()
    }

    fn skip_newlines(&mut self) {
        while self.takes(&ShellToken::Newline) {}
    }

    fn skip_redirects(&mut self) {
        while let Some(token) = self.tokens.next_if(|it| matches!(it, ShellToken::Redirect { .. }))
        {
            self.both_redirects += usize::from(token == ShellToken::Redirect { both: true });
        }
    }

    fn list(&mut self, mut folders: Folders) -> Option<()> {
        loop {
            self.skip_newlines();
            if matches!(self.tokens.peek(), None | Some(ShellToken::Close)) {
                return Some(());
            }
            let FoldersAfter { passed, failed } = self.chain(&folders)?;
            match self.tokens.next_if(|token| *token != ShellToken::Close) {
                Some(ShellToken::Background) => {}
                Some(ShellToken::Semicolon | ShellToken::Newline) | None => {
                    folders = &passed | &failed
                }
                Some(_) => return None,
            }
        }
    }

    /// Follows a chain of pipelines that are joined by `&&` and `||`.
    fn chain(&mut self, start: &Folders) -> Option<FoldersAfter> {
        let mut outcome = self.pipeline(start, start)?;
        loop {
            outcome = if self.takes(&ShellToken::And) {
                let next = self.pipeline(&outcome.passed, start)?;
                FoldersAfter { failed: &outcome.failed | &next.failed, ..next }
            } else if self.takes(&ShellToken::Or) {
                let next = self.pipeline(&outcome.failed, start)?;
                FoldersAfter { passed: &outcome.passed | &next.passed, ..next }
            } else {
                return Some(outcome);
            };
        }
    }

    /// Each command of a pipeline of several runs in a subshell, so its `cd` does not last.
    fn pipeline(&mut self, folders: &Folders, chain_start: &Folders) -> Option<FoldersAfter> {
        let (first, both_redirects) = (self.steps.len(), self.both_redirects);
        let mut folders = folders.clone();
        let mut outcome = self.command(&folders)?;
        loop {
            // A shell other than bash runs all of the chain that stands before `&>` in the background.
            if self.both_redirects > both_redirects {
                for possible in [&mut folders, &mut outcome.passed, &mut outcome.failed] {
                    possible.extend(chain_start.iter().cloned());
                }
            }
            if !self.takes(&ShellToken::Pipe) {
                return Some(outcome);
            }
            self.steps.iter_mut().skip(first).for_each(|step| step.feeds_pipe = true);
            self.command(&folders)?;
            outcome = FoldersAfter::either_way(&folders);
        }
    }

    fn command(&mut self, folders: &Folders) -> Option<FoldersAfter> {
        self.skip_newlines();
        self.skip_redirects();
        let outcome = match self.tokens.next().filter(|_| folders.len() <= MAX_FOLDERS)? {
            ShellToken::Command(command) => self.run(command, folders),
            ShellToken::Open => {
                self.list(folders.clone())?;
                self.takes(&ShellToken::Close).then(|| FoldersAfter::either_way(folders))?
            }
            _ => return None,
        };
        self.skip_redirects();
        Some(outcome)
    }

    fn run(&mut self, command: SimpleCommand, folders: &Folders) -> FoldersAfter {
        let (outcome, is_cd_inside) = match cd_target(&command) {
            Some(target) => {
                let moves = Vec::from_iter(folders.iter().map(|from| match command.shell {
                    Shell::Posix => self.cd(from, target.as_ref()),
                    Shell::Cmd => self.cd_in_cmd(from, target),
                }));
                let is_inside = moves.iter().all(|(_, is_inside)| *is_inside);
                let passed = moves.into_iter().map(|(folder, _)| folder).collect();
                (FoldersAfter { passed, failed: folders.clone() }, is_inside)
            }
            None if may_move(&command) => {
                let uncertain =
                    |it: &WorkingFolder| WorkingFolder { is_certain: false, ..it.clone() };
                (FoldersAfter::either_way(&folders.iter().map(uncertain).collect()), false)
            }
            None => (FoldersAfter::either_way(folders), false),
        };
        let folders = folders.clone();
        self.steps.push(LocatedCommand { command, folders, feeds_pipe: false, is_cd_inside });
        outcome
    }

    /// Where `cd target` leads, and whether that is in the workspace with no link on the way.
    fn cd(&self, from: &WorkingFolder, target: &Path) -> (WorkingFolder, bool) {
        let written = from.path.join(target);
        let (path, is_direct) = (folded(&written), !(self.has_link)(&written));
        let is_inside = is_direct && path.starts_with(self.workspace);
        let is_certain = is_direct && (from.is_certain || target.is_absolute());
        (WorkingFolder { path, is_certain }, is_inside)
    }

    /// Where cmd's `cd target` leads. It is followed only within the workspace: each drive has a current
    /// folder of its own, and looking for a link in `\\server\share` would connect to that server.
    fn cd_in_cmd(&self, from: &WorkingFolder, target: &str) -> (WorkingFolder, bool) {
        let written = from.path.join(&*Spelling::Windows.with_slashes(target));
        let path = folded(&written);
        let is_inside = path.starts_with(self.workspace)
            && Spelling::Windows.fault(&written.to_string_lossy()).is_none()
            && !(self.has_link)(&written);
        match is_inside {
            true => (WorkingFolder { path, is_certain: from.is_certain }, true),
            false => (WorkingFolder { is_certain: false, ..from.clone() }, false),
        }
    }
}

/// The folder that `command` names, if it is a plain `cd`.
fn cd_target(command: &SimpleCommand) -> Option<&str> {
    let is_drive_option = |word: &Word| word.as_str().eq_ignore_ascii_case("/d");
    let (target, unclear_starts) = match (command.shell, command.name(), command.arguments()) {
        (Shell::Posix, "cd", [target]) => (target, "-"),
        (Shell::Cmd, "cd" | "chdir", [target]) => (target, "/ "),
        (Shell::Cmd, "cd" | "chdir", [option, target]) if is_drive_option(option) => (target, "/ "),
        _ => return None,
    };
    target.fixed().filter(|text| text.starts_with(|it| !unclear_starts.contains(it)))
}

fn may_move(command: &SimpleCommand) -> bool {
    match command.shell {
        Shell::Posix => MAY_MOVE.contains(&command.name()),
        Shell::Cmd => cmd_names::may_move(command.name()),
    }
}
