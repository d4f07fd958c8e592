//! `write_file`.

use std::path::Path;

use flyball_actors::workspace::Workspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given};
use super::preview::replacement;
use super::text::{MAX_FILE_BYTES, counted};

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Create a file, or replace all of its content. Missing folders are made. To change a \
    part of an existing file, use `edit_file`.";

/// The arguments of `write_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteFile {
    /// The file, relative to the workspace or absolute.
    pub(crate) path: String,
    /// The whole content, written exactly as given, in UTF-8.
    pub(crate) content: String,
}

impl WriteFile {
    fn validate(&self) -> Result<(), FileError> {
        if self.path.ends_with('/') {
            return Err(FileError::Argument(format!(
                "`{}` names a folder; add the file's name",
                self.path
            )));
        } else if self.content.len() > MAX_FILE_BYTES {
            return Err(FileError::TooLarge(self.path.clone()));
        }
        Ok(())
    }
}

/// Creates or replaces a file.
pub(crate) fn write_file(
    workspace: &Workspace,
    path: &Path,
    arguments: WriteFile,
) -> Result<String, FileError> {
    arguments.validate()?;
    let WriteFile { path: given, content } = &arguments;
    let verb = if workspace.kind(path).is_ok() { "Replaced" } else { "Created" };
    workspace.write(path, content.as_bytes()).map_err(as_given(given))?;
    Ok(format!(
        "{verb} `{given}`: {}, {}.",
        counted(content.lines().count(), "line"),
        counted(content.len(), "byte")
    ))
}

/// What the write would change, for an approver.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &WriteFile,
) -> Result<String, FileError> {
    arguments.validate()?;
    replacement(workspace, path, &arguments.path, Some(&arguments.content))
}
