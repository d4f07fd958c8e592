//! Judges, and quarantines, a new file that git or a shell would obey outside the sandbox.
//!
//! No rule by path can protect a name that does not exist yet, and `git init` and `git clone` have to work.

use std::io::{self, Write};
use std::path::Path;

use flyball_policies::boundary::{Access, Boundary, Rule, git};

use crate::os::Kind;
use crate::workspace::handle::{self, Existing};

const QUARANTINE_ENDING: &str = "disarmed";
const MAX_BYTES: u64 = 1 << 20;

/// Whether an entry that this rule protects runs nothing as it stands.
pub(in crate::sandbox) fn is_harmless(
    path: &Path,
    rule: Rule,
    boundary: &Boundary,
) -> io::Result<bool> {
    let (folder, name) = handle::parent_of(path)?;
    // What a folder holds is judged entry by entry.
    if folder.stat(name)?.kind == Kind::Folder
        || path.extension().is_some_and(|it| it == QUARANTINE_ENDING)
    {
        return Ok(true);
    }
    let (Some(folder), Some(name), Rule::Git) = (path.parent(), path.file_name(), rule) else {
        return Ok(false);
    };
    if folder.ends_with("hooks") {
        let is_lfs = |text: String| git::is_lfs_hook(&name.to_string_lossy(), &text);
        return Ok(
            path.extension().is_some_and(|it| it == "sample") || text_of(path)?.is_some_and(is_lfs)
        );
    }
    let Some(text) = text_of(path)? else { return Ok(false) };
    let leads_to_a_watched_repository = |target: &str| {
        let settings = folder.join(target.trim_end_matches('\n')).canonicalize();
        let refusal = settings.map(|it| boundary.check(&it.join("config"), Access::Write));
        matches!(refusal, Ok(Err(violation)) if violation.rule == Rule::Git)
    };
    Ok(match name.to_str() {
        Some("config" | "config.worktree") => git::lines(&text).all(|it| it.is_harmless(path)),
        // uv puts an empty one in its cache, where git then finds no repository.
        Some(".git") if text.is_empty() => true,
        Some(".git") => text.strip_prefix("gitdir: ").is_some_and(leads_to_a_watched_repository),
        Some("commondir") => leads_to_a_watched_repository(&text),
        _ => false,
    })
}

/// Moves an entry to a name that nothing obeys. A repository keeps its harmless settings.
pub(in crate::sandbox) fn move_aside(
    path: &Path,
    before_move: &mut dyn FnMut(&Path, &Path),
) -> io::Result<()> {
    let ((folder, name), text) = (handle::parent_of(path)?, text_of(path)?);
    let short: String = name.to_string_lossy().chars().take(40).collect();
    let aside = format!("{short}.{:08x}.{QUARANTINE_ENDING}", fastrand::u32(..));
    before_move(path, &path.with_file_name(&aside));
    folder.rename(name, aside.as_ref())?;

    if let Some(text) = text.filter(|_| name == "config") {
        let mut file = folder.create(name, 0o644, Existing::Fail)?;
        for line in git::lines(&text).filter(|line| line.is_harmless(path)) {
            writeln!(file, "{}", line.text)?;
        }
    }
    Ok(())
}

/// The content of a small, regular file of text.
fn text_of(path: &Path) -> io::Result<Option<String>> {
    let (folder, name) = handle::parent_of(path)?;
    if folder.stat(name)?.kind != Kind::File {
        return Ok(None);
    }
    let text = folder.read(name, MAX_BYTES)?.and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(text.filter(|text| !text.contains('\0')))
}
