//! Writes a raw export into a folder at intervals, and keeps the newest few.
//!
//! The files' names are the only record of when that last happened, so the schedule outlasts a restart.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_actors::journal::{AuditError, Export};
use flyball_actors::os;
use flyball_policies::document::Fault;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::WarningHandler;
use super::settings::Backup;
use crate::supervisor::Supervisor;

const NAME: &str = "flyball-%Y%m%dT%H%M%SZ.jsonl";
/// The backup that is being written. It gets its name once it is on disk and has verified.
const PARTIAL: &str = "flyball.partial";
/// The longest pause before a backup that failed is tried again.
const RETRY_AFTER: Duration = Duration::from_mins(15);
/// The clock is read this often, since a timer does not count while the machine sleeps.
const MAX_SLEEP: Duration = Duration::from_mins(1);

/// Makes the folder, so that a mistake in its name shows as the service starts.
pub(super) fn prepare(Backup { folder, .. }: &Backup, state: &Path) -> Result<(), Fault> {
    let fault = |why: String| Fault::new("backup.folder", why);
    if crate::settings::paths::real(Path::new("."), folder, "backup.folder")?.starts_with(state) {
        return Err(fault("must be outside the state folder".into()));
    }
    let made = os::make_private_folder(folder);
    made.map_err(|error| fault(format!("cannot make {}: {error}", folder.display())))
}

pub(super) async fn keep(supervisor: Supervisor, backup: Backup, warn: WarningHandler) {
    loop {
        let pause = write_if_due(&supervisor, &backup).await.unwrap_or_else(|error| {
            warn(&format!("the backup into {} failed: {error}", backup.folder.display()));
            RETRY_AFTER.min(backup.every)
        });
        tokio::time::sleep(pause).await;
    }
}

/// Gives the time until this should be called again.
async fn write_if_due(supervisor: &Supervisor, backup: &Backup) -> Result<Duration, AuditError> {
    let now = Timestamp::now();
    // A backup that is dated in the future, by a clock that was wrong, must not put off all others.
    let ages = list(&backup.folder)?.into_iter().map(|(time, _)| now.duration_since(time));
    let age = ages.filter_map(|age| Duration::try_from(age).ok()).min();
    if let Some(age) = age.filter(|age| *age < backup.every) {
        return Ok(MAX_SLEEP.min(backup.every - age));
    }
    let partial = backup.folder.join(PARTIAL);
    remove(&partial)?;
    let written = write(supervisor, backup, &partial, now).await;
    remove(&partial)?;
    written.map(|()| Duration::ZERO)
}

async fn write(
    supervisor: &Supervisor,
    backup: &Backup,
    partial: &Path,
    time: Timestamp,
) -> Result<(), AuditError> {
    let file = os::private_options().write(true).create_new(true).open(partial)?;
    os::make_private(partial)?;
    supervisor.export(tokio::fs::File::from_std(file), true).await?;
    let (Backup { folder, keep, .. }, partial) = (backup.clone(), partial.to_owned());
    let finish = move || {
        let file = File::options().read(true).write(true).open(&partial)?;
        os::sync_file(&file)?;
        // A backup that cannot be imported must not push out one that can.
        Export::verify(BufReader::with_capacity(1 << 16, file), None)?;
        let newest = folder.join(time.strftime(NAME).to_string());
        fs::rename(partial, &newest)?;
        os::sync_folder(&folder)?;
        let others = list(&folder)?.into_iter().rev().filter(|(_, path)| *path != newest);
        Ok(others.skip(keep.get() - 1).try_for_each(|(_, path)| remove(&path))?)
    };
    tokio::task::spawn_blocking(finish).await.map_err(io::Error::other)?
}

/// The backups in `folder`, oldest first.
fn list(folder: &Path) -> io::Result<Vec<(Timestamp, PathBuf)>> {
    let mut backups = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        let named = DateTime::strptime(NAME, file.file_name().as_encoded_bytes());
        let time = named.and_then(|time| TimeZone::UTC.to_timestamp(time));
        backups.extend(time.ok().map(|time| (time, file.path())));
    }
    backups.sort();
    Ok(backups)
}

fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
