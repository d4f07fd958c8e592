//! Judges, and quarantines, a new file that git or a shell would obey outside the sandbox.
//!
//! No mount can protect a name that does not exist yet, and `git init` and `git clone` have to work.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flyball_policies::boundary::{Access, Boundary, Rule, git};
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::Mode;

use super::mounts::{locate, open_in};

const QUARANTINE_ENDING: &str = "disarmed";
const MAX_BYTES: u64 = 1 << 20;

/// Whether an entry that this rule protects runs nothing as it stands.
pub(super) fn is_harmless(path: &Path, rule: Rule, boundary: &Boundary) -> io::Result<bool> {
    let found = locate(path)?.metadata()?;
    // What a folder holds is judged entry by entry.
    if found.is_dir() || path.extension().is_some_and(|it| it == QUARANTINE_ENDING) {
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
pub(super) fn move_aside(path: &Path, before_move: &mut dyn FnMut(&Path, &Path)) -> io::Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let (folder, text) = (locate(folder)?, text_of(path)?);
    let short: String = name.to_string_lossy().chars().take(40).collect();
    let aside = format!("{short}.{:08x}.{QUARANTINE_ENDING}", fastrand::u32(..));
    before_move(path, &path.with_file_name(&aside));
    renameat(&folder, name, &folder, aside.as_str())?;

    if let Some(text) = text.filter(|_| name == "config") {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&folder, name, flags, Mode::from_bits_truncate(0o644))?);
        for line in git::lines(&text).filter(|line| line.is_harmless(path)) {
            writeln!(file, "{}", line.text)?;
        }
    }
    Ok(())
}

/// The content of a small, regular file of text.
fn text_of(path: &Path) -> io::Result<Option<String>> {
    if !locate(path)?.metadata()?.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let file = open_in(AT_FDCWD, path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?;
    let whole = (file.take(MAX_BYTES).read_to_end(&mut bytes)? as u64) < MAX_BYTES;
    Ok(String::from_utf8(bytes).ok().filter(|text| whole && !text.contains('\0')))
}
