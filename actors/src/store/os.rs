//! The parts of the store that are specific to Linux.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// Gives a short path to `name` in the open `folder`, however long the folder's own path is.
pub(super) fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}
