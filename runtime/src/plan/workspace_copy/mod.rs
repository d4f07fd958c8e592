//! Gives a run a copy of its workspace, so that the original is left alone.

mod clone;
mod git;
mod lfs;
mod remotes;
mod removal;
mod unsaved;

use std::path::{Path, PathBuf};

use flyball_actors::journal::Journal;
use flyball_actors::os;
use flyball_actors::workspace::git_command;
use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classed};

use self::git::Checkout;
use self::removal::Marker;
pub(crate) use self::removal::{mark_owned, marked, remove, sweep};
use super::planned::Planned;
use crate::error::Error;
use crate::settings::{Fresh, Settings, paths};

/// A copy that is removed when this is dropped, unless it is kept.
#[derive(Default)]
pub(crate) struct WorkspaceCopy(Option<Marker>);

impl WorkspaceCopy {
    /// Gives the copy to its job, once the job's first record is on disk.
    pub(crate) async fn keep(mut self, journal: &Journal) -> Result<(), Error> {
        let Some(marker) = self.0.take() else { return Ok(()) };
        journal.sync().await?;
        mark_owned(&marker.copy).map_err(Error::Workspace)
    }

    /// Removes the copy of a job that did not start because of `error`, and gives what went wrong in all.
    pub(crate) fn abandon(&mut self, error: Error) -> Error {
        match self.0.take().map(Marker::remove_copy) {
            Some(Err(failure)) => Error::Workspace(format!("{error}; also, {failure}")),
            _ => error,
        }
    }
}

impl Drop for WorkspaceCopy {
    fn drop(&mut self) {
        // The start was cancelled, so nobody waits for an error. The marker outlasts a failure, and the
        // next prune tries again and returns its own.
        if let Some(Err(error)) = self.0.take().map(Marker::remove_copy) {
            tracing::warn!(%error, "the copy for a job that did not start was left behind");
        }
    }
}

/// The fresh copy that a run works in.
pub(crate) struct CopyInUse {
    pub(crate) path: PathBuf,
    original: PathBuf,
    has_finish: bool,
}

impl CopyInUse {
    pub(crate) fn of(settings: &Settings) -> Option<Self> {
        let (path, has_finish) = (settings.workspace.clone(), !settings.finish.is_empty());
        Some(Self { path, original: settings.original()?.to_owned(), has_finish })
    }

    /// Whether the `[[finish]]` of a completed job has taken all of its work out of the copy.
    pub(crate) async fn is_disposable(&self, boundary: &Boundary) -> Result<bool, String> {
        let original = Checkout { boundary, folder: &self.original };
        let copy = Checkout { boundary, folder: &self.path };
        Ok(self.has_finish && !unsaved::has_work(original, copy).await?)
    }
}

/// Refuses a workspace that cannot be copied in the way that its job asks for.
pub(super) fn check(Settings { fresh, workspace, .. }: &Settings) -> Result<(), Fault> {
    let (git, shown) = (workspace.join(".git"), workspace.display());
    let why = match fresh {
        Some(Fresh::Copy) if git.is_file() => {
            "a copy of a git worktree would share its repository; use `clone`".into()
        }
        Some(Fresh::Clone) if !git.exists() => {
            format!("{shown} is not the top of a git checkout; name that, or use `copy`")
        }
        _ => return Ok(()),
    };
    Err(Fault::new("fresh", why))
}

/// Copies the workspace of `planned`, and gives the settings for working there. `classes` come from
/// the store.
pub(super) async fn copy(
    planned: &Planned,
    how: Fresh,
    classes: &[Classed],
    guard: &mut WorkspaceCopy,
) -> Result<Settings, Fault> {
    let (origin, copy) =
        (&planned.settings.workspace, paths::copies()?.join(&planned.plan.config.key));
    let fault = |why: String| Fault::new("fresh", why);
    if copy.starts_with(origin) {
        return Err(fault(format!(
            "the copy would lie inside the workspace, in {}",
            copy.display()
        )));
    }
    check(&planned.settings)?;
    let settings = settings_for_copy(planned, &copy, classes)?;
    let failed = |error| fault(format!("{}: {error}", copy.display()));
    guard.0 = Some(Marker::new(&copy).map_err(failed)?);
    std::fs::create_dir(&copy).map_err(failed)?;
    let original = Checkout { boundary: &planned.plan.config.confinement.boundary, folder: origin };
    let copy = Checkout { folder: &copy, ..original };
    match how {
        Fresh::Copy => copy_files(original, copy).await,
        Fresh::Clone => clone::clone(original, copy).await,
    }
    .map_err(fault)?;
    Ok(settings)
}

/// Copies every file, and repairs the git settings that depend on where the repository lies.
async fn copy_files(original: Checkout<'_>, copy: Checkout<'_>) -> Result<(), String> {
    let copier = os::tree_copier(original.folder, copy.folder);
    let name = copier.get_program().display().to_string();
    let output = git::run(&name, copier.into()).await?;
    if !os::has_copied(output.status) {
        let told = [output.stderr, output.stdout].concat();
        return Err(format!("`{name}` failed: {}", String::from_utf8_lossy(&told).trim()));
    }
    // Through a link, git would write to settings outside the copy.
    let kind = |path: &str| copy.folder.join(path).symlink_metadata().map(|it| it.file_type());
    let has_settings = kind(".git").is_ok_and(|it| it.is_dir())
        && kind(".git/config").is_ok_and(|it| it.is_file());
    if has_settings && git_command(copy.boundary, copy.folder).is_ok() {
        remotes::anchor(copy, original.folder).await?;
        clone::carry_settings(original, copy).await?;
    }
    Ok(())
}

/// The settings for working in `copy`. A rule that hides, protects or classes a place in the
/// original does the same in the copy.
fn settings_for_copy(
    planned: &Planned,
    copy: &Path,
    stored: &[Classed],
) -> Result<Settings, Fault> {
    let (mut settings, rules) =
        (planned.settings.clone(), planned.plan.config.confinement.boundary.rules());
    let origin = std::mem::replace(&mut settings.workspace, copy.into());
    let inside = |path: &Path| path.strip_prefix(&origin).ok().map(|rest| copy.join(rest));
    settings.sandbox.protect.extend(rules.protected.iter().filter_map(|it| inside(it)));

    let escaped = |path: &Path| globset::escape(&os::with_slashes(path)) + "/";
    for entry in rules.deny.iter().filter(|entry| Path::new(entry).has_root()) {
        let literal = entry.split(['*', '?', '{']).next().unwrap_or_default();
        match entry.strip_prefix(&escaped(&origin)) {
            Some(rest) => settings.sandbox.deny.push(escaped(copy) + rest),
            None if escaped(&origin).starts_with(literal) && literal != entry => {
                let why = format!(
                    "`{entry}` would not hold in the fresh copy; write it from the workspace"
                );
                return Err(Fault::new("sandbox.deny", why));
            }
            None => {}
        }
    }

    let privacy = &mut settings.privacy;
    for (class, named) in
        [(Class::Sensitive, &mut privacy.sensitive), (Class::Restricted, &mut privacy.restricted)]
    {
        let own = named.iter().map(|path| paths::real(&origin, path, "privacy"));
        let mut places = own.collect::<Result<Vec<_>, _>>()?;
        named.clone_from(&places);
        places.extend(stored.iter().filter(|it| it.class == class).map(|it| it.path.clone()));
        named.extend(
            places
                .iter()
                .filter_map(|it| inside(it).or(origin.starts_with(it).then(|| copy.into()))),
        );
    }
    // The copy lacks what git does not track, so an absolute `read` entry holds in the original
    // too.
    let mut reads_original = false;
    let mut relocate = |read: &mut Vec<PathBuf>, write: &mut Vec<PathBuf>, key| {
        let mut originals = Vec::new();
        for path in read.iter() {
            let (real, written) =
                (paths::real(&origin, path, key)?, paths::from("".as_ref(), path));
            originals.extend((written.is_absolute() && real.starts_with(&origin)).then_some(real));
        }
        for path in read.iter_mut().chain(write) {
            let real = paths::real(&origin, path, key)?;
            *path = inside(&real).unwrap_or(real);
        }
        reads_original |= !originals.is_empty();
        read.append(&mut originals);
        Ok::<_, Fault>(())
    };
    relocate(&mut settings.sandbox.read, &mut settings.sandbox.write, "sandbox")?;
    for command in settings.setup.iter_mut().chain(&mut settings.finish) {
        relocate(&mut command.read, &mut command.write, "fresh")?;
    }
    if reads_original {
        // A relative `deny` entry now starts at the copy, and must still hide its place in the
        // original.
        for entry in rules
            .deny
            .iter()
            .filter(|entry| !Path::new(entry).has_root() && !entry.starts_with('~'))
        {
            let is_bare_glob =
                entry.contains(['*', '?', '[', '{']) && !entry.trim_end_matches('/').contains('/');
            let depth = if is_bare_glob { "**/" } else { "" };
            settings.sandbox.deny.push(format!("{}{depth}{entry}", escaped(&origin)));
        }
    }
    settings.copied_from = Some(origin);
    Ok(settings)
}
