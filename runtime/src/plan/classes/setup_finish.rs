//! Finds the credentials that `[[setup]]` and `[[finish]]` may read.
//!
//! Such a command can copy one into the workspace, where the copy is the job's own file and so is open.

use std::path::{Path, PathBuf};

use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;

use super::role::is_named;
use crate::settings::{SandboxSettings, Settings, paths};

/// The credential files and folders that the `read` or `write` of one of these commands opens.
///
/// An ordinary folder opens none, since the credentials in it stay hidden from the command.
pub(super) fn credential_places(
    settings: &Settings,
    boundary: &Boundary,
) -> Result<Vec<PathBuf>, Fault> {
    let (workspace, mut places) = (boundary.workspace(), Vec::new());
    let Some(state) = &boundary.rules().state else { return Ok(places) };
    let is_credential = |path: &Path| {
        let mut above = path.ancestors().take_while(|it| !workspace.starts_with(it));
        above.any(|it| boundary.makes_credential(it, path))
    };
    for (table, at, command) in settings.setup_and_finish() {
        let key = format!("{table}[{at}]");
        let rules = command.rules(settings, &SandboxSettings::default(), state);
        let rules = rules.map_err(|fault| fault.within(&key))?;
        places.extend(rules.read.into_iter().chain(rules.write).filter(|it| is_credential(it)));
        // The rules hold resolved paths, and a link called `.env` may lead to a file of any name.
        for entry in command.read.iter().chain(&command.write) {
            if is_credential(&paths::from(workspace, entry)) {
                places.push(paths::real(workspace, entry, &key)?);
            }
        }
    }
    places.retain(|it| !is_named(boundary, it));
    places.sort();
    places.dedup();
    Ok(places)
}
