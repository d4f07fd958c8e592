//! `delete_file`. Its path is resolved with `Follow::ParentOnly`.

use std::path::Path;

use flyball_actors::workspace::{Kind, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given};
use super::preview::{label, replacement};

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
) -> Result<String, FileError> {
    workspace.remove(path).map_err(as_given(&arguments.path))?;
    Ok(format!("Deleted `{}`.", arguments.path))
}

/// What the deletion would remove, for an approver.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &DeleteFile,
) -> Result<String, FileError> {
    if workspace.kind(path).map_err(as_given(&arguments.path))? == Kind::Link {
        return Ok(format!(
            "Removes the link {}, and leaves its target.\n",
            label(workspace, path)
        ));
    }
    replacement(workspace, path, &arguments.path, None)
}
