//! What is at a path, as far as a capture knows.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::os::{Kind, Stat};
use crate::record::hash::Hash;
use crate::workspace::handle::{self, Dir};

/// Some file systems round a copy's time by up to this many nanoseconds.
const COARSEST_TICK: u64 = 2_000_000_000;

/// A `mark` that no time has.
const UNPATCHED: i64 = i64::MIN;

/// What is at a path. Its shape is part of the store's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathState {
    Absent,
    File {
        mode: u32,
        size: u64,
        content: Hash,
    },
    Link {
        target: OsString,
    },
    Folder {
        mode: u32,
    },
    /// The entry was not captured. `mark` only tells whether it has been touched.
    Omitted {
        why: Omission,
        is_folder: bool,
        mark: i64,
    },
    /// A file whose content is not in the store. It is among the job's kept files, or still on disk.
    Unread(FileRef),
}

/// Names one version of a file without reading it.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
pub struct FileRef {
    pub mode: u32,
    pub(super) size: u64,
    /// Nanoseconds since 1970 at which the file was last written.
    pub(super) modified: i64,
    pub(super) inode: u64,
    /// Why the content was not read.
    pub why: Omission,
}

impl FileRef {
    pub(super) fn of(stat: &Stat) -> Self {
        let Stat { mode, size, modified, inode, .. } = *stat;
        Self { mode, size, modified, inode, why: Omission::TooLarge }
    }

    /// The name under which this content is kept. A change of mode leaves it as it is.
    pub(super) fn name(&self) -> String {
        format!("{:x}-{:x}-{:x}", self.inode, self.size, self.modified)
    }

    /// When the file was last written. A kept copy is given this time too.
    pub(super) fn time(&self) -> SystemTime {
        let offset = Duration::from_nanos(self.modified.unsigned_abs());
        if self.modified < 0 { UNIX_EPOCH - offset } else { UNIX_EPOCH + offset }
    }

    /// Whether the file at `kept` still has this content. Through a hard link it may have been changed.
    pub(super) fn is_at(&self, kept: &Path) -> bool {
        let PathState::Unread(found) = PathState::at(kept) else { return false };
        let is_rounded = found.modified % 1_000_000_000 == 0
            && found.modified.abs_diff(self.modified) < COARSEST_TICK;
        found.size == self.size && (found.modified == self.modified || is_rounded)
    }
}

impl PartialEq for FileRef {
    fn eq(&self, other: &Self) -> bool {
        let fields = |it: &Self| (it.mode, it.size, it.modified, it.inode);
        fields(self) == fields(other)
    }
}

impl PathState {
    /// Stands between the two ends of a change that is partly someone else's.
    pub(super) const OVERWRITTEN: Self =
        Self::Omitted { why: Omission::Overwritten, is_folder: false, mark: 0 };

    /// Stands between the two ends of a change that can be undone, but belongs in no patch.
    pub(super) fn unpatched(why: Omission) -> Self {
        Self::Omitted { why, is_folder: false, mark: UNPATCHED }
    }

    /// The reason, if this is such a state.
    pub(super) fn why_unpatched(&self) -> Option<Omission> {
        self.omission().filter(|why| *self == Self::unpatched(*why))
    }

    /// What is at an absolute path now. No content is read, and no link is followed.
    pub(super) fn at(path: &Path) -> Self {
        Self::found(path, Dir::at)
    }

    /// What is at a path from `start` now.
    pub(super) fn below(start: &Dir, path: &Path) -> Self {
        Self::found(path, |above| start.below(above))
    }

    fn found(path: &Path, open: impl FnOnce(&Path) -> std::io::Result<Dir>) -> Self {
        let omitted = |why| Self::Omitted { why, is_folder: false, mark: 0 };
        let (above, name) = path.parent().zip(path.file_name()).unwrap_or((path, ".".as_ref()));
        let found = open(above).and_then(|folder| {
            let stat = folder.stat(name)?;
            Ok(match stat.kind {
                Kind::Folder => Self::Folder { mode: stat.mode },
                Kind::Link => Self::Link { target: folder.read_link(name)? },
                Kind::File => Self::Unread(FileRef::of(&stat)),
                Kind::Special => omitted(Omission::Special),
            })
        });
        match found {
            Err(error) if handle::is_gone(&error) => Self::Absent,
            found => found.unwrap_or(omitted(Omission::Unreadable)),
        }
    }

    /// Whether two states may be one file, of which one is a restored copy or was not read.
    pub(super) fn resembles(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unread(a), Self::Unread(b)) => *a == FileRef { inode: a.inode, ..*b },
            (Self::Unread(a), Self::File { mode, size, .. })
            | (Self::File { mode, size, .. }, Self::Unread(a)) => {
                (a.mode, a.size) == (*mode, *size)
            }
            _ => self == other,
        }
    }

    /// Whether two states from disk differ in more than their modes.
    pub(super) fn has_other_content(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unread(a), Self::Unread(b)) => *a != FileRef { mode: a.mode, ..*b },
            (Self::Folder { .. }, Self::Folder { .. }) => false,
            _ => self != other,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. } | Self::Omitted { is_folder: true, .. })
    }

    /// Why the entry was not captured, if it was not.
    pub fn omission(&self) -> Option<Omission> {
        match self {
            Self::Omitted { why, .. } => Some(*why),
            _ => None,
        }
    }
}

/// Why a file or folder was not captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omission {
    /// An ignore file lists the entry.
    #[error("an ignore file lists it")]
    Ignored,
    /// The entry is a git repository's own data.
    #[error("it is a git repository's own data")]
    Repository,
    /// The job may not read the entry.
    #[error("it is hidden from the job")]
    Hidden,
    /// The file is larger than a captured file may be.
    #[error("it is larger than `undo.max_file_size`")]
    TooLarge,
    /// The workspace holds more than a capture takes.
    #[error("it is past `undo.max_new_size` or `undo.max_files`, or lies too deep")]
    OverLimit,
    /// The system would not let the entry be read.
    #[error("it could not be read")]
    Unreadable,
    /// The entry is a pipe, socket or device, and so has no content to keep.
    #[error("it is a pipe, socket or device")]
    Special,
    /// The entry is a folder that a build or a package manager makes, such as `node_modules`.
    #[error("it is a generated folder")]
    Generated,
    /// Someone else changed the entry after the job had, and before the call ended.
    #[error("something else changed it during the call")]
    Overwritten,
    /// The entry is an ignored file that has only grown, such as the log of someone else's program.
    #[error("it is an ignored file that has only grown, as a log does")]
    Grown,
}

/// A path that went from one state to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The path from the workspace, which is empty for the workspace itself. One outside it is absolute.
    #[serde(serialize_with = "any_path", deserialize_with = "from_any_path")]
    pub path: PathBuf,
    pub before: PathState,
    pub after: PathState,
}

impl Change {
    /// This change as several, which lead through the states `between`.
    pub(super) fn by_way_of(
        self,
        between: impl IntoIterator<Item = PathState>,
    ) -> impl Iterator<Item = Self> {
        let Self { path, mut before, after } = self;
        between.into_iter().chain([after]).map(move |after| Self {
            path: path.clone(),
            before: std::mem::replace(&mut before, after.clone()),
            after,
        })
    }

    /// Why the store lacks the content from before or after the change, if it does.
    pub fn omission(&self) -> Option<Omission> {
        [&self.before, &self.after].into_iter().find_map(|state| match state {
            PathState::Unread(file) => Some(file.why),
            state => state.omission(),
        })
    }

    /// These sorted changes, with all those inside one git folder given as one change of that folder.
    pub fn summarized(changes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let state = |mark| PathState::Omitted { why: Omission::Repository, is_folder: true, mark };
        let mut listed: Vec<Self> = Vec::new();
        for change in changes {
            match git_folder(&change.path).filter(|it| *it != change.path) {
                Some(folder) if listed.last().is_some_and(|it| it.path == folder) => {}
                Some(folder) => {
                    listed.push(Self { path: folder.into(), before: state(0), after: state(1) })
                }
                None => listed.push(change),
            }
        }
        listed
    }
}

/// The git folder that is or holds `path`. Outside the workspace, a bare `NAME.git` counts too.
pub(super) fn git_folder(path: &Path) -> Option<&Path> {
    let is_bare = |it: &Path| it.is_absolute() && it.extension().is_some_and(|it| it == "git");
    path.ancestors().filter(|it| it.ends_with(".git") || is_bare(it)).last()
}

/// serde refuses a path that is not UTF-8, but takes any `OsStr`.
fn any_path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.as_os_str().serialize(to)
}

fn from_any_path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    OsString::deserialize(from).map(PathBuf::from)
}
