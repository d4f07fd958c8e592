//! Paths as people write them in settings.

use std::path::{Path, PathBuf};

use flyball_actors::workspace::real_path;
use flyball_policies::document::Fault;

/// `path` from `folder`, or from the home folder if it starts with `~`.
pub(crate) fn from(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// That path, absolute and with its links resolved. It need not exist.
pub(crate) fn real(folder: &Path, path: &Path, key: &str) -> Result<PathBuf, Fault> {
    real_path(&from(folder, path)).map_err(|error| Fault::new(key, error))
}
