//! Checks that a file is still what the model read, and what an approver was shown.

use std::path::Path;

use flyball_actors::record::file_view::FileView;
use flyball_actors::record::hash::Hash;
use flyball_actors::workspace::{EntryKind, FileLock, Workspace};

use super::Caller;
use super::error::{FileError, as_given, not_changed};
use super::text::{FileText, line_at, read_bytes};

/// Identifies what is at `path`: a file by its bytes, or by its size and time if it cannot be read.
pub(crate) fn fingerprint(workspace: &Workspace, path: &Path) -> Hash {
    let kind = workspace.kind(path).ok();
    let bytes = || read_bytes(workspace.file(path).ok()?, "").ok();
    let described = || {
        let is_file = matches!(kind, Some(EntryKind::File(_) | EntryKind::Link));
        let time = is_file.then(|| path.symlink_metadata().and_then(|it| it.modified()).ok());
        format!("\0{kind:?} {time:?}").into_bytes()
    };
    Hash::of(&bytes().unwrap_or_else(described))
}

/// Locks a file against other jobs, and refuses it if it has changed since the call was approved.
pub(super) fn lock(
    workspace: &Workspace,
    path: &Path,
    given: &str,
    caller: &dyn Caller,
) -> Result<FileLock, FileError> {
    let lock = workspace.lock(path).map_err(as_given(given))?;
    if caller.expected().approved.is_some_and(|it| it != fingerprint(workspace, path)) {
        return Err(not_changed(
            given,
            "it has changed since the call was approved; make the call again",
        ));
    }
    Ok(lock)
}

/// Says why replacing a file would lose text that the model has not seen. `present` is `None` if
/// the file is no longer text.
pub(super) fn check_seen(view: &FileView, present: Option<&FileText>) -> Result<(), String> {
    let Some(present) = present else {
        return Err("it has changed since you read it, and is now binary or too large to read. \
            To replace it all the same, remove it with `delete_file` first."
            .into());
    };
    if present.hash() != view.hash {
        return Err(
            "it has changed since you read it, and writing it whole would lose that change. \
            Read it again and then write it, or change a part with `edit_file`."
                .into(),
        );
    }
    let Some(unseen) = view.unseen.first() else { return Ok(()) };
    let text = present.shown();
    let before = &text.as_bytes()[..unseen.start.min(text.len())];
    let line = line_at(before, before.len());
    let column = match before.len() - memchr::memrchr(b'\n', before).map_or(0, |end| end + 1) {
        0 => String::new(),
        skipped => format!(", column={}", skipped + 1),
    };
    Err(format!(
        "you have seen only a part of it, and writing it whole would lose the rest. Change a part \
         with `edit_file`, or first read what you lack, which starts at offset={line}{column}."
    ))
}
