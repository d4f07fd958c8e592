//! A tracked credential file that tools can read, and whose present content the door must know.

use std::fs::{Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flyball_policies::privacy::{Credentials, is_beyond_keys};

/// The working copy of a credential file that git tracks.
#[derive(Clone, Debug)]
pub struct CredentialFile {
    path: PathBuf,
    /// Whether this is a compose file, of which only the secrets are private.
    is_compose: bool,
    /// The inode, size and time of change of the version that was read last.
    version: Option<(u64, u64, i64, i64)>,
}

impl CredentialFile {
    /// Describes a file that has not been read yet.
    pub fn new(path: PathBuf, is_compose: bool) -> Self {
        Self { path, is_compose, version: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds the content to `credentials`, unless it is as it was last time. This blocks.
    pub fn add_if_changed(&mut self, credentials: &mut Credentials) -> io::Result<()> {
        let version_of = |it: &Metadata| Some((it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let found = match self.path.symlink_metadata() {
            Ok(found) if found.is_file() && version_of(&found) != self.version => found,
            // The file is unchanged or is no regular file. The target of a link is judged on its
            // own.
            Ok(_) => return Ok(()),
            Err(error) if is_absent(&error) => return Ok(()),
            Err(error) => return Err(error),
        };
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = match OpenOptions::new().read(true).custom_flags(flags).open(&self.path) {
            Err(error) if is_absent(&error) => return Ok(()),
            file => file?,
        };
        let mut content = Vec::new();
        file.take(Credentials::MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
        if !is_beyond_keys(&content, found.len()) {
            let name = self.path.file_name().unwrap_or_default();
            credentials.add(name, self.is_compose, &content).map_err(io::Error::other)?;
        }
        self.version = version_of(&found);
        Ok(())
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
