//! Writes harmless settings into a person's repository on the job's behalf.
//!
//! The settings file is a read-only mount, so git's rename of `config.lock` over it would fail. The
//! server judges its own copy of the new text and writes that, so the job cannot swap in another.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Violation, git};
use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::mounts::open_in;
use crate::sandbox::linux::sys;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct SettingsWriter {
    /// Each settings file as it was before the job first changed it.
    originals: HashMap<PathBuf, String>,
}

impl SettingsWriter {
    /// Replaces the settings at `path` with those in the file `lock` beside it. `folder` holds both.
    pub(super) fn commit(
        &mut self,
        folder: &File,
        lock: &Path,
        path: &Path,
    ) -> io::Result<Result<(), Violation>> {
        // A copy of the folder's mount lacks the read-only mounts inside it.
        let bare = sys::copy_mount(folder.as_fd(), false)?;
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let file = open_in(&bare, name.as_ref(), OFlag::O_RDWR | OFlag::O_NONBLOCK)?;
        let old = content(&file)?;
        let mut new = content(&open_in(folder, lock, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?)?;

        let (before, after) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
        let original = self.originals.entry(path.to_owned()).or_insert_with(|| before.to_string());
        if let Some(key) = git::forbidden_change(path, original, &before, &after) {
            return Ok(Err(Violation::git_control(path).named(&key)));
        }
        // One write leaves a whole file, also if this process is killed before it cuts the padding.
        let length = new.len();
        new.resize(length.max(old.len()), b'\n');
        file.write_all_at(&new, 0)?;
        file.set_len(length as u64)?;
        Ok(Ok(unlinkat(folder, lock, UnlinkatFlags::NoRemoveDir)?))
    }
}

fn content(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let is_whole = file.metadata()?.is_file()
        && (file.take(MAX_BYTES).read_to_end(&mut bytes)? as u64) < MAX_BYTES;
    if is_whole && !bytes.contains(&0) { Ok(bytes) } else { Err(io::ErrorKind::InvalidData.into()) }
}
