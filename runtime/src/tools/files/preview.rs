//! Unified diffs for approvers, in bounded time and space.

use std::path::Path;
use std::time::Duration;

use flyball_actors::workspace::Workspace;
use flyball_actors::workspace::diff::{CONTEXT_LINES, HunkWriter};

use super::cut::one_line;
use super::error::FileError;
use super::text::{FileText, counted};

const DIFF_TIMEOUT: Duration = Duration::from_millis(300);
/// Tidying a diff has no deadline, and takes quadratic time on lines that repeat.
const MAX_COMPARED_LINES: usize = 20_000;
const MAX_DIFF_BYTES: usize = 200_000;

/// A resolved path as results show it: from the workspace, if it lies there.
pub(super) fn label(workspace: &Workspace, path: &Path) -> String {
    one_line(path.strip_prefix(workspace.boundary().workspace()).unwrap_or(path).as_os_str())
}

/// The change from whatever is at `path` to `after`, where `None` is no file.
pub(super) fn replacement(
    workspace: &Workspace,
    path: &Path,
    given: &str,
    after: Option<&str>,
) -> Result<String, FileError> {
    let label = label(workspace, path);
    let (before, remark) = match FileText::load(workspace, path, given) {
        Ok(text) => (Some(text.into_string()), ""),
        Err(FileError::Path(error)) if error.is_missing() => (None, ""),
        Err(FileError::Binary(_) | FileError::TooLarge(_)) => (
            Some(String::new()),
            "The present content is lost. It is binary or too large, and is not shown.\n",
        ),
        Err(error) => return Err(error),
    };
    Ok(remark.to_owned() + &diff(&label, before.as_deref(), after))
}

/// The unified diff between two texts, where `None` is no file.
pub(super) fn diff(label: &str, before: Option<&str>, after: Option<&str>) -> String {
    let name = |side: Option<&str>| if side.is_some() { label } else { "/dev/null" };
    let mut out = format!("--- {}\n+++ {}\n", name(before), name(after));
    let (skipped, old, new) = differing(before.unwrap_or_default(), after.unwrap_or_default());
    let (old_count, new_count) = (old.lines().count(), new.lines().count());
    if old_count + new_count > MAX_COMPARED_LINES {
        let (old, new) = (counted(old_count, "line"), counted(new_count, "line"));
        return out
            + &format!(
                "[Too large to compare: from line {}, {old} give way to {new}.]\n",
                skipped + 1
            );
    }
    let hunks = HunkWriter {
        timeout: DIFF_TIMEOUT,
        max_bytes: MAX_DIFF_BYTES,
        skipped_lines: skipped,
        short_ranges: false,
    };
    if !hunks.write(&mut out, old, new) {
        out += "[The diff is cut here: it is over 200,000 bytes.]\n";
    }
    out
}

/// Drops the lines that both texts start and end with, but for context, and counts the former.
fn differing<'a>(old: &'a str, new: &'a str) -> (usize, &'a str, &'a str) {
    fn shared<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
        pairs.take_while(|(old, new)| old == new).count().saturating_sub(CONTEXT_LINES)
    }
    let lines = |text: &'a str| text.split_inclusive('\n');
    let head = shared(lines(old).zip(lines(new)));
    let start: usize = lines(old).take(head).map(str::len).sum();
    let (old, new) = (&old[start..], &new[start..]);
    let tail: usize =
        lines(old).rev().take(shared(lines(old).rev().zip(lines(new).rev()))).map(str::len).sum();
    (head, &old[..old.len() - tail], &new[..new.len() - tail])
}
