//! Paths as people write them in settings.

use std::path::{Path, PathBuf};

use flyball_actors::os::{self, Resolve};
use flyball_actors::workspace::real_path;
use flyball_policies::document::Fault;

/// `path` from `folder`, or from the home folder if it starts with `~`.
pub(crate) fn from(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// `path` as [`from`] reads it, absolute and with its links resolved. It need not exist.
pub(crate) fn real(folder: &Path, path: &Path, key: &str) -> Result<PathBuf, Fault> {
    real_path(&from(folder, path)).map_err(|error| Fault::new(key, error))
}

/// Makes `path` under Flyball's part of the user's cache folder, for the user alone.
pub(crate) fn cache_folder(key: &str, path: &Path) -> Result<PathBuf, Fault> {
    let root = dirs::cache_dir()
        .ok_or_else(|| Fault::new(key, "this user has no cache folder; set HOME"))?;
    let folder = real(&root, Path::new("flyball"), key)?.join(path);
    let made = os::make_private_folder(&folder);
    made.map_err(|error| Fault::new(key, format!("cannot make {}: {error}", folder.display())))?;
    Ok(folder)
}

/// The folder of the fresh copies of workspaces.
pub(crate) fn copies() -> Result<PathBuf, Fault> {
    cache_folder("fresh", Path::new("copies"))
}

/// Whether `path` is a folder, or ends in a slash.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// The folder of `program`, and that of the Python behind it if it lies in a virtual environment.
pub(crate) fn program_folders(program: &Path) -> Vec<PathBuf> {
    let folder = program.parent().map(Path::to_owned);
    let python = folder.iter().filter(|it| it.with_file_name("pyvenv.cfg").exists());
    let python = python.filter_map(|it| it.join("python").resolved().ok());
    let python = python
        .filter(|it| it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"py")));
    python.filter_map(|it| Some(it.parent()?.to_owned())).chain(folder.clone()).collect()
}
