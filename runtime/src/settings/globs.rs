//! Expands the globs in `sandbox.read` to the files and folders that they match as a run starts.

use std::fs;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::is_credential_name;
use flyball_policies::document::Fault;
use globset::GlobBuilder;

use super::paths;

const KEY: &str = "sandbox.read";
const MAX_VISITED: usize = 1_000_000;
const MAX_MATCHES: usize = 2_000;

/// The resolved paths that one entry names. An entry that exists as it is written is no glob.
///
/// No link is matched or followed, since a job could point one at anything. A credential is matched
/// only by a last part that spells some of its name, so `*.pem` opens keys and `*` does not.
pub(super) fn expand(workspace: &Path, entry: &Path) -> Result<Vec<PathBuf>, Fault> {
    let is_wild = |part: &std::ffi::OsStr| part.to_string_lossy().contains(['*', '?', '[', '{']);
    if !entry.iter().any(is_wild) || paths::from(workspace, entry).exists() {
        return Ok(vec![paths::real(workspace, entry, KEY)?]);
    }
    let base: PathBuf = entry.iter().take_while(|it| !is_wild(it)).collect();
    let wild: PathBuf = entry.iter().skip_while(|it| !is_wild(it)).collect();
    let base = paths::real(workspace, &base.join("."), KEY)?;
    if wild == Path::new("**") {
        return Ok(vec![base]);
    }
    let fault =
        |why: &dyn std::fmt::Display| Fault::new(KEY, format!("`{}` {why}", entry.display()));
    let text = wild.to_string_lossy();
    let glob = GlobBuilder::new(text.trim_end_matches("/**")).literal_separator(true).build();
    let glob = glob.map_err(|it| fault(&format!("is not a valid glob: {}", it.kind())))?;
    let last = glob.glob().rsplit('/').next().unwrap_or_default();
    let names_credentials = last.contains(char::is_alphanumeric);
    let depth = if glob.glob().contains("**") { usize::MAX } else { wild.iter().count() };
    let glob = glob.compile_matcher();

    let (mut matches, mut pending, mut visited) = (Vec::new(), vec![(base.clone(), 1)], 0);
    while let Some((folder, level)) = pending.pop() {
        for found in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, is_credential) = (found.path(), is_credential_name(&found.file_name()));
            let Some(kind) = found.file_type().ok().filter(|it| it.is_file() || it.is_dir()) else {
                continue;
            };
            visited += 1;
            if path.strip_prefix(&base).is_ok_and(|it| glob.is_match(it)) {
                matches.extend((names_credentials || !is_credential).then_some(path));
            } else if kind.is_dir() && level < depth && !is_credential {
                pending.push((path, level + 1));
            }
            if matches.len() > MAX_MATCHES {
                return Err(fault(&format!(
                    "matches more than {MAX_MATCHES} files; name their folder"
                )));
            } else if visited > MAX_VISITED {
                return Err(fault(
                    &"starts at a folder that is too large to search; start it deeper",
                ));
            }
        }
    }
    matches.sort();
    Ok(matches)
}
