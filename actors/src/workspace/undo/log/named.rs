//! The files in generated folders that a call has named, as a file tool does. No build would make
//! such a file again, so it is kept like any other for the rest of the job.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use super::{ChangeLog, unless_absent, with_lock};
use crate::os;
use crate::workspace::generated::has_generated_name;
use crate::workspace::handle::Dir;

const NAMED: &str = "named";

impl ChangeLog {
    /// Has the recorders keep these resolved paths, even if they lie in a generated folder.
    pub fn add_named(&self, paths: &[PathBuf]) -> io::Result<()> {
        let is_inside = |path: &&PathBuf| {
            let below = path.strip_prefix(&self.workspace).unwrap_or(path);
            below.ancestors().skip(1).any(has_generated_name)
        };
        let inside = Vec::from_iter(paths.iter().filter(is_inside).map(OsString::from));
        if inside.is_empty() {
            return Ok(());
        }
        let file = self.folder.join(NAMED);
        with_lock(&self.open()?, |counters| {
            let mut named = decode(unless_absent(fs::read(&file))?);
            named.extend(inside);
            let draft = file.with_extension("tmp");
            os::private_options()
                .write(true)
                .create(true)
                .truncate(true)
                .open(&draft)?
                .write_all(&postcard::to_stdvec(&named).map_err(io::Error::other)?)?;
            fs::rename(draft, &file)?;
            counters.named_edition += 1;
            Ok(())
        })
    }
}

/// The named paths of the log in `folder`.
pub(super) fn read(folder: &Dir) -> io::Result<BTreeSet<PathBuf>> {
    let bytes = unless_absent(folder.read(NAMED.as_ref(), u64::MAX))?.flatten();
    Ok(decode(bytes).into_iter().map(PathBuf::from).collect())
}

/// A list that a power cut has spoiled counts as empty.
fn decode(bytes: Option<Vec<u8>>) -> BTreeSet<OsString> {
    bytes.and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default()
}
