//! What an approver is shown of a call, and whether that is still true.

use std::sync::Arc;

use super::RunGate;
use super::file_views::Reader;
use crate::record::approval::ApprovalRequest;
use crate::record::ending::Halt;
use crate::record::hash::Hash;
use crate::run::tool::{CheckedCall, FileWrite};

/// What `call` would do as things stand.
pub(super) async fn preview(call: &Arc<CheckedCall>) -> Option<String> {
    let call = Arc::clone(call);
    let preview = move || {
        call.tool.tool.executor.preview(&call.tool.workspace, &call.paths, call.real_arguments())
    };
    let preview = tokio::task::spawn_blocking(preview).await;
    preview.unwrap_or_else(|error| Some(format!("No preview: {error}")))
}

/// Identifies the present content of the file that the preview of `call` shows, if it shows one.
pub(super) async fn fingerprint(call: &Arc<CheckedCall>) -> Result<Option<Hash>, Halt> {
    if !call.tool.tool.executor.changes_only_its_paths() {
        return Ok(None);
    }
    let call = Arc::clone(call);
    let look = move || call.tool.tool.executor.fingerprint(&call.tool.workspace, &call.paths);
    tokio::task::spawn_blocking(look).await.map_err(Halt::failed)
}

/// Whether the preview of `request` holds for the file that now has the fingerprint `present`.
pub(super) async fn still_holds(
    (gate, reader): (&RunGate, &Reader),
    request: &ApprovalRequest,
    call: &Arc<CheckedCall>,
    present: Option<Hash>,
) -> bool {
    let (Some(present), Some(path)) = (present, call.paths.first()) else { return true };
    let Some(shown) = request.digest else { return preview(call).await == request.preview };
    if shown == present {
        return true;
    }
    // The edits of one step are asked about together, so each must outlast those before it.
    let is_edit = matches!(call.tool.tool.executor.file_write(), Some(FileWrite::Edit { .. }));
    let is_own_change = is_edit && gate.file_views.lock().has_edited(reader, path, shown, present);
    is_own_change && changed_lines(&preview(call).await).eq(changed_lines(&request.preview))
}

fn changed_lines(diff: &Option<String>) -> impl Iterator<Item = &str> {
    diff.iter().flat_map(|it| it.lines()).filter(|line| line.starts_with(['+', '-']))
}
