//! Gives a run a copy of its workspace, so that the owner's own folder is left alone.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use flyball_actors::store::rows::JobSummary;
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classed};
use tokio::process::Command;
use url::Url;

use super::plan::Planned;
use crate::settings::{Fresh, Settings, paths};

const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// A copy that is removed when this is dropped, unless it is kept.
#[derive(Default)]
pub(super) struct Duplicate(Option<PathBuf>);

impl Duplicate {
    /// The copy that is of no more use once the job has completed, since `[[finish]]` takes its work out.
    pub(super) fn spent_by_finish(settings: &Settings) -> Option<PathBuf> {
        let is_spent = settings.original().is_some() && !settings.finish.is_empty();
        is_spent.then(|| settings.workspace.clone())
    }

    pub(super) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Duplicate {
    fn drop(&mut self) {
        self.0.iter().for_each(|copy| remove(copy));
    }
}

pub(super) fn remove(copy: &Path) {
    if let Err(error) = std::fs::remove_dir_all(copy) {
        tracing::warn!(%error, copy = %copy.display(), "a job's copy of its workspace was left behind");
    }
}

/// Removes the copies that the jobs in `gone` worked in, but for those that one of `left` still does.
pub(super) fn remove_of(gone: &[JobSummary], left: &[JobSummary]) -> Result<(), Fault> {
    let in_use: HashSet<_> = left.iter().map(|job| &job.workspace).collect();
    for copy in gone.iter().map(|job| &job.workspace).filter(|it| !in_use.contains(it)) {
        let folder = copy.parent().filter(|it| it.ends_with("flyball/copies") && copy.exists());
        if folder.is_some() && folder == Some(&paths::copies()?) {
            remove(copy);
        }
    }
    Ok(())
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

/// Copies the workspace of `planned`, and gives the settings for working there. `classes` are the stored ones.
pub(super) async fn copy(
    planned: &Planned,
    how: Fresh,
    classes: &[Classed],
) -> Result<(Settings, Duplicate), Fault> {
    let (origin, copy) =
        (&planned.settings.workspace, paths::copies()?.join(&planned.plan.terms.key));
    let fault = |why: String| Fault::new("fresh", why);
    if copy.starts_with(origin) {
        return Err(fault(format!(
            "the copy would lie inside the workspace, in {}",
            copy.display()
        )));
    }
    check(&planned.settings)?;
    let settings = moved(planned, &copy, classes)?;
    std::fs::create_dir(&copy).map_err(|error| fault(format!("{}: {error}", copy.display())))?;
    let duplicate = Duplicate(Some(copy.clone()));
    match how {
        Fresh::Copy => {
            run("cp", &copy, &["-a".as_ref(), origin.join(".").as_os_str(), ".".as_ref()])
                .await
                .map(drop)
        }
        Fresh::Clone => clone(origin, &copy).await,
    }
    .map_err(fault)?;
    Ok((settings, duplicate))
}

/// The clone pushes to where the owner's checkout does, but without a password from that address.
async fn clone(origin: &Path, copy: &Path) -> Result<(), String> {
    // A hard link would let the job write to the owner's objects.
    run(
        "git",
        copy,
        &[
            OsStr::new("clone"),
            "-q".as_ref(),
            "--no-hardlinks".as_ref(),
            origin.as_ref(),
            ".".as_ref(),
        ],
    )
    .await?;
    let remote =
        run("git", origin, &["config", "--default=", "--get", "remote.origin.url"]).await?;
    let remote = match Url::parse(&remote) {
        _ if remote.is_empty() => return Ok(()),
        Ok(mut url) if url.scheme().starts_with("http") => {
            // These fail only for a URL that has no host, and so no login either.
            _ = url.set_password(None).and(url.set_username(""));
            url.into()
        }
        _ => remote,
    };
    run("git", copy, &["config", "--", "remote.origin.url", &remote]).await.map(drop)
}

async fn run(
    program: &str,
    folder: &Path,
    arguments: &[impl AsRef<OsStr>],
) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    // A git hook that starts Flyball has these point at its own repository.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = tokio::time::timeout(PATIENCE, command.output()).await;
    let output = output.map_err(|_| format!("`{program}` took longer than 30 minutes"))?;
    let output = output.map_err(|error| format!("cannot run `{program}`: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
        false => {
            Err(format!("`{program}` failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
        }
    }
}

/// What hides, protects or classes a place in the original does the same in the copy.
fn moved(planned: &Planned, copy: &Path, stored: &[Classed]) -> Result<Settings, Fault> {
    let (mut settings, rules) =
        (planned.settings.clone(), planned.plan.terms.confinement.boundary.rules());
    let origin = std::mem::replace(&mut settings.workspace, copy.into());
    let inside = |path: &Path| path.strip_prefix(&origin).ok().map(|rest| copy.join(rest));
    settings.sandbox.protect.extend(rules.protected.iter().filter_map(|it| inside(it)));

    let escaped = |path: &Path| globset::escape(&path.to_string_lossy()) + "/";
    for entry in rules.deny.iter().filter(|entry| entry.starts_with('/')) {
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
    for path in settings.sandbox.read.iter_mut().chain(&mut settings.sandbox.write) {
        let real = paths::real(&origin, path, "sandbox")?;
        *path = inside(&real).unwrap_or(real);
    }
    settings.copied_from = Some(origin);
    Ok(settings)
}
