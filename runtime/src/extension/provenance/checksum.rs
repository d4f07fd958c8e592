//! The checksums of files.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dashmap::DashMap;
use flyball_actors::store::StoreError;
use flyball_policies::provenance::Checksum;
use sha2::{Digest, Sha256};

/// A file that changed this lately could change again within one tick of the file system's clock.
const SETTLED: Duration = Duration::from_secs(2);

/// A file's device, inode, size and change time. No program can set the change time.
type ChecksumStamp = (u64, u64, u64, i64, i64);

/// Reads a file again only if it has changed since this last read it. Clones share what they know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checksums(Arc<DashMap<PathBuf, (ChecksumStamp, Checksum)>>);

impl Checksums {
    /// The checksum of the regular file at `path`. It blocks.
    pub(crate) fn of(&self, path: &Path) -> io::Result<Checksum> {
        let seen = path.metadata()?;
        // Opening a pipe that nobody writes to would never return.
        if !seen.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if let Some(known) = self.0.get(path).filter(|known| known.0 == stamp(&seen)) {
            return Ok(known.1);
        }
        let changed = Duration::from_secs(seen.ctime().try_into().unwrap_or_default());
        let is_settled = SystemTime::UNIX_EPOCH + changed + SETTLED < SystemTime::now();
        let mut digest = Sha256::new();
        io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut digest)?;
        let checksum = <[u8; 32]>::from(digest.finalize()).into();
        if is_settled {
            self.0.insert(path.to_owned(), (stamp(&seen), checksum));
        }
        Ok(checksum)
    }
}

fn stamp(file: &Metadata) -> ChecksumStamp {
    (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// Runs `work` on a thread for blocking calls.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Io(error.to_string()))
}
