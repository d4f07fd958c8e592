//! The checksums of files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dashmap::DashMap;
use flyball_actors::os::{Kind, Stat, Version};
use flyball_actors::store::StoreError;
use flyball_policies::provenance::Checksum;
use sha2::{Digest, Sha256};

/// A file that changed this lately could change again within one tick of the file system's clock.
const SETTLED: Duration = Duration::from_secs(2);

/// Reads a file again only if it has changed since this last read it. Clones share what they know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checksums(Arc<DashMap<PathBuf, (Version, Checksum)>>);

impl Checksums {
    /// The checksum of the regular file at `path`. It blocks.
    pub(crate) fn of(&self, path: &Path) -> io::Result<Checksum> {
        let seen = Stat::at(path)?;
        // Opening a pipe that nobody writes to would never return.
        if seen.kind != Kind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        if let Some(known) = self.0.get(path).filter(|known| known.0 == seen.version()) {
            return Ok(known.1);
        }
        let changed = Duration::from_nanos(seen.changed.try_into().unwrap_or_default());
        let is_settled = SystemTime::UNIX_EPOCH + changed + SETTLED < SystemTime::now();
        let mut digest = Sha256::new();
        io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut digest)?;
        let checksum = <[u8; 32]>::from(digest.finalize()).into();
        if is_settled {
            self.0.insert(path.to_owned(), (seen.version(), checksum));
        }
        Ok(checksum)
    }
}

/// Runs `work` on a thread for blocking calls.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Io(error.to_string()))
}
