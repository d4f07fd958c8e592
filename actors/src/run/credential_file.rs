//! A tracked credential file that tools can read, and whose present content the door must know.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flyball_policies::privacy::{Credentials, is_beyond_keys};

use crate::os::{self, Kind, Stat, Version};

/// The working copy of a credential file that git tracks.
#[derive(Clone, Debug)]
pub struct CredentialFile {
    path: PathBuf,
    /// Whether this is a compose file, of which only the secrets are private.
    is_compose: bool,
    /// The version that was read last.
    version: Option<Version>,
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
        let found = match Stat::of_entry(&self.path) {
            Ok(found) if found.kind == Kind::File && Some(found.version()) != self.version => found,
            // The file is unchanged or is no regular file. The target of a link is judged on its
            // own.
            Ok(_) => return Ok(()),
            Err(error) if is_absent(&error) => return Ok(()),
            Err(error) => return Err(error),
        };
        let file = match os::open_entry(&self.path) {
            Err(error) if is_absent(&error) => return Ok(()),
            file => file?,
        };
        let mut content = Vec::new();
        file.take(Credentials::MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
        if !is_beyond_keys(&content, found.size) {
            let name = self.path.file_name().unwrap_or_default();
            credentials.add(name, self.is_compose, &content).map_err(io::Error::other)?;
        }
        self.version = Some(found.version());
        Ok(())
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
