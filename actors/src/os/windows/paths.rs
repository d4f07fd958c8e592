//! The one spelling of a path, among the many that Windows takes.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf, Prefix};

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::Storage::FileSystem::{FindClose, FindFirstFileW, WIN32_FIND_DATAW};

use super::wide;

pub const NULL_DEVICE: &str = "NUL";

/// `path` with `prefix` in the place of its own.
fn with_prefix(path: &Path, prefix: impl Fn(Prefix) -> Option<OsString>) -> PathBuf {
    let mut parts = path.components();
    let Some(Component::Prefix(old)) = parts.next() else { return path.to_owned() };
    let Some(new) = prefix(old.kind()) else { return path.to_owned() };
    parts.fold(PathBuf::from(new), |whole, part| whole.join(part))
}

fn share(start: &str, server: &std::ffi::OsStr, share: &std::ffi::OsStr) -> OsString {
    [start.as_ref(), server, "\\".as_ref(), share].into_iter().collect()
}

/// `path` without `\\?\`. The standard library adds that again where a path's length needs it.
pub(in crate::os) fn plain(path: PathBuf) -> PathBuf {
    with_prefix(&path, |prefix| match prefix {
        Prefix::VerbatimDisk(letter) => Some(format!("{}:", char::from(letter)).into()),
        Prefix::VerbatimUNC(server, name) => Some(share(r"\\", server, name)),
        _ => None,
    })
}

/// An absolute path as a system call takes it, however long it is.
pub(super) fn wide_path(path: &Path) -> io::Result<Vec<u16>> {
    Ok(wide(with_prefix(&std::path::absolute(path)?, |prefix| match prefix {
        Prefix::Disk(letter) => Some(format!(r"\\?\{}:", char::from(letter)).into()),
        Prefix::UNC(server, name) => Some(share(r"\\?\UNC\", server, name)),
        _ => None,
    })))
}

/// A path as git prints it, which on Windows is always UTF-8.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(str::from_utf8(bytes).unwrap_or("\u{fffd}"))
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// Where the link or junction at `path` leads, or `None` if there is none.
pub fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    match path.file_name().map(|_| path.symlink_metadata()) {
        Some(Ok(entry)) if entry.is_symlink() => path.read_link().map(plain).map(Some),
        Some(Err(error)) if !is_absent(&error) => Err(error),
        _ => Ok(None),
    }
}

/// Gives the last part of `path`, whose folder is resolved, the spelling that it has on disk: its long
/// name, in its own letter case. A drive that stands for a folder or a share becomes that.
pub fn respell(path: &mut PathBuf) -> io::Result<()> {
    let Some(name) = path.file_name().map(|it| it.to_string_lossy().into_owned()) else {
        if let Some(Ok(real)) = path.has_root().then(|| path.canonicalize()) {
            *path = plain(real);
        }
        return Ok(());
    };
    // The search would take these for wildcards, and no entry has them in its name.
    if name.contains(['*', '?', '<', '>', '"']) {
        return Ok(());
    }
    let (pattern, mut found) = (wide_path(path)?, WIN32_FIND_DATAW::default());
    // SAFETY: the pattern ends in a zero, and `found` is live for the system to write.
    let search = unsafe { FindFirstFileW(pattern.as_ptr(), &raw mut found) };
    if search == INVALID_HANDLE_VALUE {
        let error = io::Error::last_os_error();
        // A folder above the user's own may be closed to listing. A short name must not pass there.
        let is_as_typed = error.kind() == ErrorKind::PermissionDenied && !name.contains('~');
        return if is_absent(&error) || is_as_typed { Ok(()) } else { Err(error) };
    }
    // SAFETY: the search is open, and is not used again.
    unsafe { FindClose(search) };
    let name = found.cFileName.split(|unit| *unit == 0).next().unwrap_or_default();
    path.set_file_name(OsString::from_wide(name));
    Ok(())
}
