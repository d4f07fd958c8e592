//! Finds what git obeys beyond the usual names in `.git`, which a boundary knows by itself.

use std::fs;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, PathRules, Violation, git};

use super::repository::{Repository, text_of};
use super::{links_in, real_path};

/// Settings files can include each other.
const MAX_FILES: usize = 64;

/// The places in a job's folders from which its repository takes hooks or settings: a
/// `core.hooksPath`, an included file, the target of a linked hook. They belong among the protected.
pub fn git_controls(rules: &PathRules) -> Vec<PathBuf> {
    let Some(repository) = Repository::find(&rules.workspace) else { return Vec::new() };
    let Repository { top, git_dir: own, common } = &repository;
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
    // Git outside the sandbox repairs and removes the worktrees that these files name.
    let is_a_person_s = |(_, link): &(PathBuf, PathBuf)| {
        !link.parent().is_some_and(|tree| {
            tree != top && boundary.roots(Access::Write).any(|root| tree.starts_with(root))
        })
    };
    let trees = repository.worktrees().filter(is_a_person_s).map(|(file, _)| file).collect();
    let found = [files, folders, linked, trees]
        .concat()
        .into_iter()
        .flat_map(|it| links_in(&it).into_iter().chain(real_path(&it)));
    found.filter(|it| boundary.check(it, Access::Write).is_ok() && !is_named(it)).collect()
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
        let controls_git = || git::CONTROLS.iter().any(|name| path.starts_with(folder.join(name)));
        if is_laid_out(has)
            && !folder.iter().any(|part| part == ".git")
            && (controls_git() || !is_bare_repository(folder))
        {
            return Err(Violation::git_control(path));
        }
    }
    Ok(())
}
