//! Reads the folder of job files, and notices what changes in it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use flyball_actors::os::{Kind, Resolve, Stat, Version};
use flyball_policies::document::Fault;

use crate::error::Error;
use crate::job::Job;

/// Leaves room in a job's id for the time of its firing.
const MAX_NAME_BYTES: usize = 100;

/// Metadata of a file that changes whenever the file does.
pub(super) type FileStamp = Option<Version>;

/// The job files in `folder`, by their stems. Hidden files, such as an editor's, do not count.
pub(super) fn list(folder: &Path) -> io::Result<BTreeMap<String, (PathBuf, FileStamp)>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if let Some(stem) =
            name.to_string_lossy().strip_suffix(".toml").filter(|it| !it.starts_with('.'))
        {
            let stamp = Stat::at(&path).ok().map(|it| it.version());
            files.insert(stem.to_owned(), (path, stamp));
        }
    }
    Ok(files)
}

/// The job in `file`, if it has a schedule.
pub(super) fn read_scheduled(name: &str, file: &Path) -> Result<Option<Job>, Error> {
    read_if(name, file, |job| job.settings.schedule.is_some())
}

/// The job in `file`, if it `is_wanted`.
pub(super) fn read_if(
    name: &str,
    file: &Path,
    is_wanted: fn(&Job) -> bool,
) -> Result<Option<Job>, Error> {
    let refuse = |why: &str| Err(Fault::new("", why).into());
    let found = file.resolved().and_then(|real| Ok((Stat::at(&real)?, real)));
    let (about, real) =
        found.map_err(|error| Fault::new("", format!("cannot be read: {error}")))?;
    if about.kind != Kind::File {
        return refuse("is not a regular file");
    }
    let job = Job::from_file(file)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !is_wanted(&job) {
        Ok(None)
    } else if about.links > 1 || file.parent().is_none_or(|folder| !real.starts_with(folder)) {
        refuse(
            "is linked to a place outside the folder, where a job could change it; put a copy here",
        )
    } else if name.len() > MAX_NAME_BYTES
        || name.starts_with(['-', '_'])
        || !name.chars().all(is_plain)
    {
        refuse("its name must start with a letter or digit, and be at most 100 of those and `-_.`")
    } else {
        Ok(Some(job))
    }
}
