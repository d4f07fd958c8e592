//! The `edit_file` tool, which replaces one piece of text in a file.

use std::ops::Range;
use std::path::Path;

use flyball_actors::record::file_view::FileUse;
use flyball_actors::record::hash::Hash;
use flyball_actors::workspace::Workspace;
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given, not_changed};
use super::preview::{diff, label};
use super::text::{FileText, MAX_FILE_BYTES, line_at};
use super::{Caller, version};

/// How many of several matches an error points out.
const NAMED_MATCHES: usize = 8;

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Replace one piece of text in a file. `old` must occur exactly once, so read the file \
    first and include enough of the lines around it. The file keeps its line endings and encoding.";

/// The arguments of `edit_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EditFile {
    /// The file, relative to the workspace or absolute.
    pub(crate) path: String,
    /// The text to replace, exactly as it stands in the file, with its indentation. Not a regex.
    pub(crate) old: String,
    /// The text to put in its place. Empty, it deletes `old`.
    pub(crate) new: String,
}

/// Replaces the one match of `old`.
pub(crate) fn edit_file(
    workspace: &Workspace,
    path: &Path,
    arguments: EditFile,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let given = &arguments.path;
    let lock = version::lock(workspace, path, given, caller)?;
    let before = FileText::load(workspace, path, given)?;
    let Edit { encoded, removed, added, .. } = Edit::plan(&before, &arguments)?;
    workspace.write_locked(path, &encoded, lock).map_err(as_given(given))?;
    let line = line_at(before.bytes(), removed.start);
    caller.used(FileUse::Edited {
        before: before.hash(),
        hash: Hash::of(&encoded),
        removed,
        added,
    });
    Ok(format!("Edited `{given}` at line {line}."))
}

/// Shows an approver what the edit would change.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &EditFile,
) -> Result<String, FileError> {
    let before = FileText::load(workspace, path, &arguments.path)?;
    let after = Edit::plan(&before, arguments)?.text;
    Ok(diff(&label(workspace, path), Some(&before.shown()), Some(&String::from_utf8_lossy(&after))))
}

struct Edit {
    text: Vec<u8>,
    encoded: Vec<u8>,
    removed: Range<usize>,
    added: usize,
}

impl Edit {
    fn plan(before: &FileText, arguments: &EditFile) -> Result<Self, FileError> {
        let refuse = |why: String| not_changed(&arguments.path, why);
        let file = before.bytes();
        let (range, new) =
            locate(file, arguments.old.as_bytes(), arguments.new.as_bytes()).map_err(refuse)?;
        let text = [&file[..range.start], &new, &file[range.end..]].concat();
        let encoded = before.encode(&text).map_err(refuse)?;
        if encoded.len() > MAX_FILE_BYTES {
            return Err(FileError::TooLarge(arguments.path.clone()));
        }
        Ok(Self { text, encoded, removed: range, added: new.len() })
    }
}

/// Finds the bytes of `file` to remove, and those to put in their place.
fn locate(file: &[u8], old: &[u8], new: &[u8]) -> Result<(Range<usize>, Vec<u8>), String> {
    if old.is_empty() {
        return Err(
            "`old` is empty; to insert text, give the text beside the place and repeat it in `new`"
                .to_owned(),
        );
    } else if old == new {
        return Err("`old` and `new` are the same".to_owned());
    }
    let [plain, plain_old, plain_new] = [file, old, new].map(with_lf);
    let no_crlf = plain.len() == file.len() && plain_old.len() == old.len();
    // An edit that is about line endings, or takes one apart, is meant byte for byte.
    if no_crlf || plain_old == plain_new || old.ends_with(b"\r") {
        return only_match(file, old, new).map(|at| (at..at + old.len(), new.to_vec()));
    }
    let at = only_match(&plain, &plain_old, &plain_new)?;

    // What `old` and `new` share at either end is context, whose line endings stay as they are.
    let head = plain_old.iter().zip(&plain_new).take_while(|(a, b)| a == b).count();
    let tail = plain_old[head..]
        .iter()
        .rev()
        .zip(plain_new[head..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let range = with_crlf(file, at + head)..with_crlf(file, at + plain_old.len() - tail);

    let is_crlf = |end: usize| file[..end].ends_with(b"\r");
    let mut replaced =
        memchr::memchr_iter(b'\n', &file[range.clone()]).map(|end| is_crlf(range.start + end));
    let following = memchr::memchr(b'\n', &file[range.start..]).map(|end| range.start + end);
    let mut crlf = following.or_else(|| memchr::memrchr(b'\n', file)).is_some_and(is_crlf);
    let mut written = Vec::new();
    for &byte in &plain_new[head..plain_new.len() - tail] {
        if byte == b'\n' {
            crlf = replaced.next().unwrap_or(crlf);
            written.extend(crlf.then_some(b'\r'));
        }
        written.push(byte);
    }
    Ok((range, written))
}

/// The text with LF for each CRLF.
fn with_lf(text: &[u8]) -> Vec<u8> {
    let (mut plain, mut from) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, b"\r\n") {
        plain.extend_from_slice(&text[from..at]);
        from = at + 1;
    }
    plain.extend_from_slice(&text[from..]);
    plain
}

/// Where a place in `with_lf(file)` lies in `file`.
fn with_crlf(file: &[u8], place: usize) -> usize {
    place
        + memmem::find_iter(file, b"\r\n")
            .enumerate()
            .take_while(|(dropped, at)| at - dropped < place)
            .count()
}

fn only_match(file: &[u8], old: &[u8], new: &[u8]) -> Result<usize, String> {
    // Matches that overlap count too: `aa` in `aaa` is ambiguous.
    let from = |start: usize| memmem::find(&file[start..], old).map(|at| start + at);
    let found: Vec<_> =
        std::iter::successors(from(0), |at| from(at + 1)).take(NAMED_MATCHES + 1).collect();
    match found[..] {
        [at] => Ok(at),
        [] => Err(format!("`old` was not found. {}", near_miss(file, old, new))),
        _ => {
            let lines: Vec<_> =
                found.iter().take(NAMED_MATCHES).map(|&at| line_at(file, at).to_string()).collect();
            let more = if found.len() > NAMED_MATCHES { "more than " } else { "" };
            Err(format!(
                "`old` occurs {more}{} times, at lines {}. Add lines around the one you mean, until it is unique.",
                lines.len(),
                lines.join(", ")
            ))
        }
    }
}

/// The likeliest reason why `old` is not in the file.
fn near_miss(file: &[u8], old: &[u8], new: &[u8]) -> String {
    let is_ink = |byte: &u8| !byte.is_ascii_whitespace();
    let ink = |text: &[u8]| text.iter().copied().filter(is_ink).collect::<Vec<_>>();
    let find = |text: &[u8], part: &[u8]| memmem::find(text, part).filter(|_| !part.is_empty());
    let unspaced = find(&ink(file), &ink(old))
        .and_then(|nth| (0..file.len()).filter(|&at| is_ink(&file[at])).nth(nth));
    let first_line = old.trim_ascii().split(|byte| *byte == b'\n').next().unwrap_or_default();

    if let Some(at) = unspaced {
        format!(
            "Line {} starts the same text with other whitespace; copy its tabs and spaces.",
            line_at(file, at)
        )
    } else if let Some(at) = find(file, new).filter(|&at| memmem::rfind(file, new) == Some(at)) {
        format!(
            "`new` stands at line {}, so the edit may have been made already.",
            line_at(file, at)
        )
    } else if memmem::find(old, "\u{FFFD}".as_bytes()).is_some() {
        "It holds U+FFFD, which stands for a byte that is not UTF-8; match the text beside that."
            .to_owned()
    } else if let Some(at) = find(file, first_line) {
        format!(
            "Its first line is at line {}, but what follows differs; read the file there.",
            line_at(file, at)
        )
    } else {
        "Read the file again, and copy the text exactly.".to_owned()
    }
}
