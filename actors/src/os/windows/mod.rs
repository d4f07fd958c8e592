//! Files and programs on Windows.

mod access;
mod files;
mod paths;
mod programs;

use std::io;

pub use access::*;
pub use files::*;
pub use paths::*;
pub use programs::*;

/// The outcome of a system call that gives 0 when it fails.
pub(crate) fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// `text` as system calls take it.
pub(crate) fn wide(text: impl AsRef<std::ffi::OsStr>) -> Vec<u16> {
    std::os::windows::ffi::OsStrExt::encode_wide(text.as_ref()).chain([0]).collect()
}
