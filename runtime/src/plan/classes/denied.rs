//! Keeps git's copies of the files that `sandbox.deny` hides from the model.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::PathBuf;

use flyball_actors::os::Resolve;
use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::{Class, Classes, Credentials, lines_of};

use super::repository::{RepositoryReader, listed};
use super::role::FileRole;

/// The most that is read of the open files. A line that stands only in the rest is redacted there too.
const MAX_OPEN_BYTES: u64 = 256 << 20;

/// The tracked files of `repository` that the job's model may read whole.
pub(super) async fn open_files(
    boundary: &Boundary,
    repository: &RepositoryReader,
    classes: &Classes,
) -> io::Result<Vec<PathBuf>> {
    let (index, top) = (repository.git(boundary, &["ls-files", "-sz"], "").await?, &repository.top);
    let paths = listed(&index).map(|(_, path)| path);
    let files = paths.filter(|it| FileRole::of(boundary, top, it).is_none()).map(|it| top.join(it));
    let is_open = |it: &PathBuf| {
        classes.of(it) == Class::Standard && boundary.check(it, Access::Read).is_ok()
    };
    Ok(files.filter(is_open).collect())
}

/// What the door must know of these `versions` of denied files. This blocks.
///
/// A line that also stands in one of the `open` files gives nothing away, and hiding it would get in
/// the way of the work on that file.
pub(super) fn learn(versions: &[Vec<u8>], open: &[PathBuf]) -> Credentials {
    let mut lines: HashSet<String> = versions.iter().flat_map(|it| lines_of(it)).collect();
    let mut left = MAX_OPEN_BYTES;
    // A path through a link could lead to a denied file.
    let is_plain = |it: &&PathBuf| it.is_file() && it.resolved().is_ok_and(|real| real == **it);
    for path in open.iter().filter(is_plain) {
        let (mut content, most) = (Vec::new(), left.min(Credentials::MAX_FILE_BYTES));
        // The lines of a file that cannot be read stay hidden.
        if std::fs::File::open(path).and_then(|it| it.take(most).read_to_end(&mut content)).is_ok()
        {
            left -= content.len() as u64;
            String::from_utf8_lossy(&content).lines().for_each(|it| _ = lines.remove(it.trim()));
        }
        if left == 0 || lines.is_empty() {
            break;
        }
    }
    let mut credentials = Credentials::default();
    lines.iter().for_each(|line| credentials.add_hidden_line(line));
    credentials
}
