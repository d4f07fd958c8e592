//! The `delete_file` tool. Its path is resolved with `Follow::ParentOnly`, so that it can delete a link.

use std::path::Path;

use flyball_actors::record::file_view::FileUse;
use flyball_actors::workspace::{EntryKind, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given};
use super::preview::{label, replacement};
use super::{Caller, version};

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Delete one file. Given a link, it removes the link and leaves its target. It does not delete folders.";

/// The arguments of `delete_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeleteFile {
    /// The file, relative to the workspace or absolute.
    pub(crate) path: String,
}

/// Deletes a file or a link.
pub(crate) fn delete_file(
    workspace: &Workspace,
    path: &Path,
    arguments: DeleteFile,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let _lock = version::lock(workspace, path, &arguments.path, caller)?;
    workspace.remove(path).map_err(as_given(&arguments.path))?;
    caller.used(FileUse::Deleted {});
    Ok(format!("Deleted `{}`.", arguments.path))
}

/// Shows an approver what the deletion would remove.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &DeleteFile,
) -> Result<String, FileError> {
    if workspace.kind(path).map_err(as_given(&arguments.path))? == EntryKind::Link {
        return Ok(format!(
            "Removes the link {}, and leaves its target.\n",
            label(workspace, path)
        ));
    }
    replacement(workspace, path, &arguments.path, None)
}
