//! What every part of Flyball needs of files and programs, and each system does in its own way. This
//! folder knows nothing of Flyball.
//!
//! A file is made durable with `File::sync_all`, which is `F_FULLFSYNC` on macOS and `FlushFileBuffers`
//! on Windows. A bare `fsync` would not outlast a power cut on macOS.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod windows;

use std::io;
use std::path::{Path, PathBuf};

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

/// The variable with which a test has Linux run the code of other Unix systems. Its value is the
/// program that takes the place of `sandbox-exec`.
pub(crate) const SWITCH: &str = "FLYBALL_TEST_UNIX";

/// The kind of a file system's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    /// A symbolic link, or a junction.
    Link,
    /// A pipe, socket or device.
    Special,
}

/// What the file system knows of an entry. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    /// The permission bits. On Windows they follow from the read-only attribute.
    pub mode: u32,
    pub size: u64,
    pub device: u64,
    pub inode: u64,
    /// How many names the file has.
    pub links: u64,
    pub modified: i64,
    /// When the content or the metadata last changed.
    pub changed: i64,
    /// The ids of the user and the group. Both are 0 on Windows.
    pub owner: (u32, u32),
}

/// Metadata that changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u64, u64, u64, i64);

impl Stat {
    pub fn version(&self) -> Version {
        Version(self.device, self.inode, self.size, self.changed)
    }
}

/// Use this in place of `canonicalize`, whose result on Windows has a prefix that no other path has.
pub trait Resolve {
    /// The absolute path of an existing entry, with no link in it.
    fn resolved(&self) -> io::Result<PathBuf>;
}

impl Resolve for Path {
    fn resolved(&self) -> io::Result<PathBuf> {
        self.canonicalize().map(plain)
    }
}

/// The program called `name` in the first of `folders` that has one.
pub fn find_program(folders: impl IntoIterator<Item = PathBuf>, name: &str) -> Option<PathBuf> {
    let names = program_names(name);
    folders
        .into_iter()
        .find_map(|it| names.iter().map(|name| it.join(name)).find(|it| is_program(it)))
}

/// Whether `word` is a path, and not a name to look up.
pub fn has_separator(word: &str) -> bool {
    word.contains(std::path::is_separator)
}

/// `path` as text with `/` between its parts, which is how globs and git write it on every system.
pub fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
