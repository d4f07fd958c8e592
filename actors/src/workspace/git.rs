//! Finds what git obeys beyond the usual names in `.git`, which a boundary knows by itself.

use std::fs;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Rules, Violation, git};

use super::{links_in, real_path};

/// Settings files can include each other.
const MAX_FILES: usize = 64;

/// The places in a job's folders from which its repository takes hooks or settings: a
/// `core.hooksPath`, an included file, the target of a linked hook. They belong among the protected.
pub fn git_controls(rules: &Rules) -> Vec<PathBuf> {
    let Some(top) = rules.workspace.ancestors().find(|it| it.join(".git").exists()) else {
        return Vec::new();
    };
    let pointer = |file: PathBuf, prefix: &str| {
        Some(file.parent()?.join(text_of(&file).strip_prefix(prefix)?.trim_end()))
    };
    let own = pointer(top.join(".git"), "gitdir: ").unwrap_or_else(|| top.join(".git"));
    let common = pointer(own.join("commondir"), "").unwrap_or_else(|| own.clone());
    let from = |base: &Path, value: &str| match (value.strip_prefix("~/"), &rules.home) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => base.join(value),
    };

    let mut files = vec![common.join("config"), own.join("config.worktree")];
    files.extend(
        rules.home.iter().flat_map(|it| [it.join(".gitconfig"), it.join(".config/git/config")]),
    );
    let mut folders = vec![common.join("hooks")];
    for at in 0..MAX_FILES {
        let Some(file) = files.get(at).cloned() else { break };
        let (text, beside) = (text_of(&file), file.parent().unwrap_or(top));
        let included = ["include", "includeif"].map(|it| git::values(&text, it, "path")).concat();
        files.extend(included.into_iter().map(|value| from(beside, value)));
        let hooks = git::values(&text, "core", "hookspath").into_iter().map(|it| from(top, it));
        // husky's hooks in `.husky/_` only call those of the same name above them.
        folders.extend(hooks.map(|it| if it.ends_with(".husky/_") { it.join("..") } else { it }));
    }
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
    let linked: Vec<_> = entries.filter(|it| it.is_symlink()).collect();

    let Ok(boundary) = Boundary::new(rules.clone()) else { return Vec::new() };
    // A job opens one by naming it, and a folder that holds the whole workspace cannot be closed.
    let is_named = |path: &Path| boundary.roots(Access::Write).any(|root| root.starts_with(path));
    let found = [files, folders, linked]
        .concat()
        .into_iter()
        .flat_map(|it| links_in(&it).into_iter().chain(real_path(&it)));
    found.filter(|it| boundary.check(it, Access::Write).is_ok() && !is_named(it)).collect()
}

fn text_of(file: &Path) -> String {
    let is_small = file.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
    let bytes = is_small.then(|| fs::read(file).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Whether git would take this folder itself for a repository's own, though it is not called `.git`.
pub(crate) fn is_bare_repository(folder: &Path) -> bool {
    is_laid_out(|name| folder.join(name).symlink_metadata().is_ok())
        && !folder.iter().any(|part| part == ".git")
}

fn is_laid_out(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// Refuses a write that would steer a bare repository, or make one of a folder.
pub(super) fn check_write(boundary: &Boundary, path: &Path) -> Result<(), Violation> {
    let is_writable =
        |folder: &&Path| boundary.roots(Access::Write).any(|it| folder.starts_with(it));
    for folder in path.ancestors().skip(1).take_while(is_writable) {
        let has = |name: &str| {
            let entry = folder.join(name);
            path.starts_with(&entry) || entry.symlink_metadata().is_ok()
        };
        let steers = || git::CONTROLS.iter().any(|name| path.starts_with(folder.join(name)));
        if is_laid_out(has)
            && !folder.iter().any(|part| part == ".git")
            && (steers() || !is_bare_repository(folder))
        {
            return Err(Violation::steering_git(path));
        }
    }
    Ok(())
}
