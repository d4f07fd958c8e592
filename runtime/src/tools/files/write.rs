//! The `write_file` tool, which creates or replaces a file.

use std::path::Path;

use flyball_actors::record::file_view::FileUse;
use flyball_actors::record::hash::Hash;
use flyball_actors::workspace::{EntryKind, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given, not_changed};
use super::preview::{diff, label, replacement};
use super::text::{FileText, MAX_FILE_BYTES, counted};
use super::{Caller, line_endings, near_miss, version};

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Create a file, or replace all of its content. Missing folders are made. To change a \
    part of an existing file, use `edit_file`. A file that you have read is replaced only if you saw all of it \
    and it has not changed since. It keeps its encoding and line endings.";

/// The arguments of `write_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteFile {
    /// The file, relative to the workspace or absolute.
    pub(crate) path: String,
    /// The whole content.
    pub(crate) content: String,
}

impl WriteFile {
    fn validate(&self) -> Result<(), FileError> {
        if self.path.ends_with(std::path::is_separator) {
            return Err(FileError::Argument(format!(
                "`{}` names a folder; add the file's name",
                self.path
            )));
        } else if self.content.len() > MAX_FILE_BYTES {
            return Err(FileError::TooLarge(self.path.clone()));
        }
        Ok(())
    }

    /// The content as it replaces `before`: as text with that file's line endings, and encoded.
    fn in_form_of(&self, before: &FileText) -> Result<(Vec<u8>, Vec<u8>), FileError> {
        let refuse = |why: String| not_changed(&self.path, why);
        if self.content.contains('\u{FFFD}') && before.has_stray_bytes() {
            let name = before.encoding.name();
            return Err(refuse(format!(
                "U+FFFD stands for bytes of it that are not {name}, and writing it whole would lose \
                 them; change the text beside them with `edit_file`"
            )));
        }
        let unmarked = self.content.strip_prefix('\u{FEFF}').filter(|_| before.has_mark());
        let text = line_endings::like(before.bytes(), unmarked.unwrap_or(&self.content).as_bytes());
        match before.encode(&text).map_err(refuse)? {
            encoded if encoded.len() > MAX_FILE_BYTES => {
                Err(FileError::TooLarge(self.path.clone()))
            }
            encoded => Ok((text, encoded)),
        }
    }
}

/// Creates or replaces a file.
pub(crate) fn write_file(
    workspace: &Workspace,
    path: &Path,
    arguments: WriteFile,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    arguments.validate()?;
    let WriteFile { path: given, content } = &arguments;
    if let Some(twin) = near_miss::twin_of(workspace, path) {
        return Err(not_changed(given, format!("its name exists in another Unicode form. {twin}")));
    }
    let lock = version::lock(workspace, path, given, caller)?;
    let exists = matches!(workspace.kind(path), Ok(EntryKind::File(_)));
    // A file that cannot be read as text has no form to keep.
    let before = FileText::load(workspace, path, given).ok();
    if let Some(view) = caller.expected().view.filter(|_| exists) {
        version::check_seen(&view, before.as_ref()).map_err(|why| not_changed(given, why))?;
    }
    let (text, encoded) = before.as_ref().map(|it| arguments.in_form_of(it)).transpose()?.unzip();
    let bytes = encoded.as_deref().unwrap_or(content.as_bytes());
    workspace.write_locked(path, bytes, lock).map_err(as_given(given))?;
    caller.used(FileUse::Replaced { hash: Hash::of(bytes) });

    let verb = if exists { "Replaced" } else { "Created" };
    let (lines, size) = (counted(content.lines().count(), "line"), counted(bytes.len(), "byte"));
    let mut said = format!("{verb} `{given}`: {lines}, {size}.");
    if let Some(before) = before.filter(FileText::is_guessed) {
        said += &format!(" It keeps its encoding, {}.", before.encoding.name());
    }
    if text.is_some_and(|it| !content.as_bytes().ends_with(&it)) {
        said += " It keeps its line endings.";
    }
    Ok(said)
}

/// Shows an approver what the write would change.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &WriteFile,
) -> Result<String, FileError> {
    arguments.validate()?;
    let Ok(before) = FileText::load(workspace, path, &arguments.path) else {
        return replacement(workspace, path, &arguments.path, Some(&arguments.content));
    };
    let (after, _) = arguments.in_form_of(&before)?;
    Ok(diff(&label(workspace, path), Some(&before.shown()), Some(&String::from_utf8_lossy(&after))))
}
