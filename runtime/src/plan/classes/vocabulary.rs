//! Tells which of the secrets that are plain words the project also uses as words.
//!
//! A fixture with `SPACED_KEY=parsed` must not take `parsed` out of every source file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use flyball_actors::os::path_of;
use flyball_policies::boundary::Boundary;

use super::repository::RepositoryReader;
use super::role::FileRole;

/// A word must be in this many files to count as the project's, since a secret that was pasted into a file or
/// two is still a secret.
const MIN_FILES: usize = 3;
const MIN_USES: usize = 10;
/// The most words that are searched for. Any further ones stay redacted everywhere.
const MAX_WORDS: usize = 256;

/// Those of `words` that many ordinary tracked files of the workspace hold.
pub(super) async fn among(
    boundary: &Boundary,
    repository: &RepositoryReader,
    words: BTreeSet<&str>,
) -> io::Result<BTreeSet<String>> {
    if words.is_empty() {
        return Ok(BTreeSet::new());
    }
    let grep =
        "grep -IFwoz --no-color --no-line-number --no-column --no-recurse-submodules -f - --";
    let mut grep: Vec<_> = grep.split(' ').map(OsStr::new).collect();
    grep.push(boundary.workspace().as_os_str());
    let patterns: String = words.iter().take(MAX_WORDS).map(|it| format!("{it}\n")).collect();
    let found = match repository.git(boundary, &grep, &patterns).await {
        // Git fails without a message when nothing matches.
        Err(error) if error.to_string().is_empty() => Vec::new(),
        found => found?,
    };
    let mut uses = BTreeMap::<&str, (BTreeSet<&Path>, usize)>::new();
    for line in found.split(|byte| *byte == b'\n') {
        if let Some(at) = memchr::memchr(0, line)
            && let (file, Ok(word)) = (path_of(&line[..at]), str::from_utf8(&line[at + 1..]))
            && FileRole::of(boundary, &repository.top, file).is_none()
        {
            let (files, count) = uses.entry(word).or_default();
            files.insert(file);
            *count += 1;
        }
    }
    uses.retain(|_, (files, count)| files.len() >= MIN_FILES && *count >= MIN_USES);
    Ok(uses.into_keys().map(str::to_owned).collect())
}
