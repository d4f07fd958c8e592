//! The `list_dir` tool, which lists a folder a page at a time.

use std::path::Path;

use flyball_actors::workspace::{EntryKind, FolderEntry, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cut::{PAGE_BYTES, one_line};
use super::error::{FileError, as_given};

/// The largest folder that is listed or searched.
pub(super) const MAX_ENTRIES: usize = 100_000;

const PAGE_ENTRIES: usize = 1000;

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "List one folder, sorted by name, up to 1,000 entries at a time. Folders end in `/`, \
    and files show their size. To find files at any depth, use `search` with `files_only`.";

/// The arguments of `list_dir`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListDir {
    /// The folder, relative to the workspace or absolute. The workspace itself is `.`.
    pub(crate) path: String,
    /// The first entry to show, counted from 1, for reading on in a large folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<usize>,
}

/// Lists one page of a folder.
pub(crate) fn list_dir(
    workspace: &Workspace,
    path: &Path,
    arguments: ListDir,
) -> Result<String, FileError> {
    let given = &arguments.path;
    if let EntryKind::File(_) = workspace.kind(path).map_err(as_given(given))? {
        return Err(FileError::Argument(format!(
            "`{given}` is a file, not a folder; use `read_file`"
        )));
    }
    let entries = workspace
        .folder(path)
        .and_then(|folder| folder.entries(MAX_ENTRIES))
        .map_err(as_given(given))?;
    let (first, total) = (arguments.offset.unwrap_or(1).max(1), entries.len());
    if total == 0 {
        return Ok("[The folder has no entries to show.]".to_owned());
    } else if first > total {
        return Err(FileError::Argument(format!(
            "`offset` is {first}, but the last entry of `{given}` is number {total}"
        )));
    }
    let (mut page, mut last) = (String::new(), first - 1);
    for line in entries[last..].iter().take(PAGE_ENTRIES).map(describe) {
        if page.len() + line.len() > PAGE_BYTES {
            break;
        }
        page += &line;
        last += 1;
    }
    if last < total {
        page += &format!("[Entries {first}-{last} of {total}. Read on with offset={}.]", last + 1);
    }
    Ok(page)
}

fn describe(entry: &FolderEntry) -> String {
    let name = one_line(&entry.name);
    match entry.kind {
        EntryKind::File(bytes) => format!("{name} ({bytes} B)\n"),
        EntryKind::Folder => format!("{name}/\n"),
        EntryKind::Link => format!("{name} (link)\n"),
        EntryKind::Special => format!("{name} (pipe, socket or device)\n"),
    }
}
