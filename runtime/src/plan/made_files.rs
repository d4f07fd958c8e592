//! Hands the credential files that one job made on to the next job of the same job file.
//!
//! A nightly job that writes `.env` or a test certificate would otherwise find it hidden the next night.

use flyball_actors::journal::Journal;
use flyball_actors::record::notice::FileVersion;
use flyball_actors::store::StoreError;
use flyball_actors::workspace::MadeFiles;
use serde_json::json;

use crate::settings::Settings;

/// With more than this, most versions are of files that are gone, and the list starts anew.
const MAX_VERSIONS: usize = 2000;

/// Names the jobs that may share such files: those that could have put the same secrets into them.
pub(crate) fn name_of(settings: &Settings) -> Vec<u8> {
    let Settings { name, scope, workspace, sandbox, setup, finish, .. } = settings;
    let place = workspace.to_string_lossy();
    let who =
        json!(["made_files", name, scope, place, settings.is_local(), sandbox, setup, finish]);
    who.to_string().into_bytes()
}

pub(super) async fn recall(
    journal: &Journal,
    name: &[u8],
    made: &MadeFiles,
) -> Result<(), StoreError> {
    made.extend(journal.cached::<Vec<FileVersion>>(name).await?.unwrap_or_default());
    Ok(())
}

pub(crate) async fn save(
    journal: &Journal,
    name: &[u8],
    made: &MadeFiles,
) -> Result<(), StoreError> {
    match Vec::from(made.clone()) {
        versions if versions.is_empty() => Ok(()),
        versions if versions.len() > MAX_VERSIONS => journal.cache(name, &[(); 0]).await,
        versions => journal.cache(name, &versions).await,
    }
}
