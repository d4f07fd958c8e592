//! The `edit_file` tool, which replaces pieces of text in a file.

use std::ops::Range;
use std::path::Path;

use flyball_actors::record::file_view::FileUse;
use flyball_actors::record::hash::Hash;
use flyball_actors::workspace::Workspace;
use flyball_policies::scan::Scanner;
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{FileError, as_given, not_changed};
use super::preview::{diff, label};
use super::text::{FileText, MAX_FILE_BYTES, counted, line_at};
use super::{Caller, near_miss, version};

/// How many of several matches a result or an error points out.
const NAMED_MATCHES: usize = 8;
const MAX_EDITS: usize = 100;
const MAX_REPLACEMENTS: usize = 10_000;

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Replace text in a file. `old` must occur exactly once, so include enough of the \
    lines around it, or set `all`. For several changes to one file give `edits`. The file keeps its line endings and encoding.";

/// The arguments of `edit_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EditFile {
    /// The file, relative to the workspace or absolute.
    path: String,
    /// The text to replace, exactly as it stands in the file, with its indentation. Not a regex.
    old: Option<String>,
    /// The text to put in its place. Empty, it deletes `old`.
    new: Option<String>,
    /// Replace every match of `old`, also within longer words.
    all: Option<bool>,
    /// In place of `old` and `new`: edits that apply in order, all of them or none.
    edits: Option<Vec<Replacement>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Replacement {
    old: String,
    new: String,
    all: Option<bool>,
}

impl EditFile {
    fn replacements(&self) -> Result<Vec<Replacement>, String> {
        // A model that must fill in every argument leaves the unused ones empty.
        let is_empty = |text: &Option<String>| text.as_deref().is_none_or(str::is_empty);
        match (self.edits.as_deref().unwrap_or_default(), &self.old, &self.new) {
            ([], Some(old), Some(new)) => {
                Ok(vec![Replacement { old: old.clone(), new: new.clone(), all: self.all }])
            }
            (edits, ..) if edits.len() > MAX_EDITS => {
                Err(format!("`edits` takes at most {MAX_EDITS}"))
            }
            (edits @ [_, ..], old, new) if is_empty(old) && is_empty(new) => Ok(edits
                .iter()
                .map(|it| Replacement { all: it.all.or(self.all), ..it.clone() })
                .collect()),
            _ => Err("give either `old` and `new`, or `edits`".into()),
        }
    }
}

/// Makes all the replacements, or none.
pub(crate) fn edit_file(
    workspace: &Workspace,
    path: &Path,
    arguments: EditFile,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let given = &arguments.path;
    let lock = version::lock(workspace, path, given, caller)?;
    let before = FileText::load(workspace, path, given)?;
    let Edit { encoded, mut replaced, lines, .. } =
        Edit::plan(&before, &arguments, &caller.scanner())?;
    workspace.write_locked(path, &encoded, lock).map_err(as_given(given))?;
    let (count, further) = (replaced.len(), replaced.split_off(1));
    let (removed, added) = replaced.pop().unwrap_or_default();
    caller.used(FileUse::Edited {
        before: before.hash(),
        hash: Hash::of(&encoded),
        removed,
        added,
        further,
    });
    let lines = Vec::from_iter(lines.iter().map(usize::to_string)).join(", ");
    Ok(match count {
        1 => format!("Edited `{given}` at line {lines}."),
        ..=NAMED_MATCHES => format!("Edited `{given}` in {count} places, at lines {lines}."),
        _ => format!("Edited `{given}` in {count} places, the first at lines {lines}."),
    })
}

/// Shows an approver what the edit would change.
pub(crate) fn preview(
    workspace: &Workspace,
    path: &Path,
    arguments: &EditFile,
) -> Result<String, FileError> {
    let before = FileText::load(workspace, path, &arguments.path)?;
    let after = Edit::plan(&before, arguments, &Scanner::default())?.text;
    Ok(diff(&label(workspace, path), Some(&before.shown()), Some(&String::from_utf8_lossy(&after))))
}

#[derive(Default)]
struct Edit {
    text: Vec<u8>,
    encoded: Vec<u8>,
    /// Each range that was removed, as it lay after the replacements before it, and the length of its new text.
    /// There is at least one.
    replaced: Vec<(Range<usize>, usize)>,
    /// The lines of the first replacements.
    lines: Vec<usize>,
}

impl Edit {
    fn plan(before: &FileText, arguments: &EditFile, scanner: &Scanner) -> Result<Self, FileError> {
        let refuse = |why: String| not_changed(&arguments.path, why);
        let mut edit = Self { text: before.bytes().to_vec(), ..Self::default() };
        let wanted = arguments.replacements().map_err(refuse)?;
        for (number, replacement) in (1..).zip(&wanted) {
            edit.apply(replacement, scanner).map_err(|why| match (number, wanted.len()) {
                (_, 1) => refuse(why),
                (1, count) => refuse(format!("in edit 1 of {count}, {why}")),
                (_, count) => refuse(format!(
                    "in edit {number} of {count}, on the text as the edits before it leave it, {why}"
                )),
            })?;
        }
        edit.encoded = before.encode(&edit.text).map_err(refuse)?;
        if edit.encoded.len() > MAX_FILE_BYTES {
            return Err(FileError::TooLarge(arguments.path.clone()));
        }
        Ok(edit)
    }

    fn apply(&mut self, replacement: &Replacement, scanner: &Scanner) -> Result<(), String> {
        let (mut text, mut done) = (Vec::with_capacity(self.text.len()), 0);
        for (range, new) in locate(&self.text, replacement, scanner)? {
            text.extend_from_slice(&self.text[done..range.start]);
            if self.replaced.len() == MAX_REPLACEMENTS {
                return Err(format!(
                    "one call makes at most {}",
                    counted(MAX_REPLACEMENTS, "replacement")
                ));
            } else if self.lines.len() < NAMED_MATCHES {
                self.lines.push(line_at(&text, text.len()));
            }
            self.replaced.push((text.len()..text.len() + range.len(), new.len()));
            text.extend(new);
            done = range.end;
        }
        text.extend_from_slice(&self.text[done..]);
        self.text = text;
        Ok(())
    }
}

/// The bytes of a file to remove, and those to put in their place.
type Splice = (Range<usize>, Vec<u8>);

fn locate(file: &[u8], wanted: &Replacement, scanner: &Scanner) -> Result<Vec<Splice>, String> {
    let (old, new, all) = (wanted.old.as_bytes(), wanted.new.as_bytes(), wanted.all == Some(true));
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
        let found = matches(file, old, new, all, scanner)?.into_iter();
        return Ok(found.map(|at| (at..at + old.len(), new.to_vec())).collect());
    }

    // What `old` and `new` share at either end is context, whose line endings stay as they are.
    let head = plain_old.iter().zip(&plain_new).take_while(|(a, b)| a == b).count();
    let tail = plain_old[head..]
        .iter()
        .rev()
        .zip(plain_new[head..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let dropped = Vec::from_iter(
        memmem::find_iter(file, b"\r\n").enumerate().map(|(before, at)| at - before),
    );
    let in_file = |place: usize| place + dropped.partition_point(|at| *at < place);
    let splice = |at: usize| {
        let range = in_file(at + head)..in_file(at + plain_old.len() - tail);
        (range.clone(), with_endings(file, range, &plain_new[head..plain_new.len() - tail]))
    };
    Ok(matches(&plain, &plain_old, &plain_new, all, scanner)?.into_iter().map(splice).collect())
}

/// `new` with the line endings of the `range` of `file` that it replaces.
fn with_endings(file: &[u8], range: Range<usize>, new: &[u8]) -> Vec<u8> {
    if !new.contains(&b'\n') {
        return new.to_vec();
    }
    let is_crlf = |end: usize| file[..end].ends_with(b"\r");
    let mut replaced =
        memchr::memchr_iter(b'\n', &file[range.clone()]).map(|end| is_crlf(range.start + end));
    let following = memchr::memchr(b'\n', &file[range.start..]).map(|end| range.start + end);
    let mut crlf = following.or_else(|| memchr::memrchr(b'\n', file)).is_some_and(is_crlf);
    let mut written = Vec::new();
    for &byte in new {
        if byte == b'\n' {
            crlf = replaced.next().unwrap_or(crlf);
            written.extend(crlf.then_some(b'\r'));
        }
        written.push(byte);
    }
    written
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

/// Where `old` is to be replaced: at its one match, or at `all` of them.
fn matches(
    file: &[u8],
    old: &[u8],
    new: &[u8],
    all: bool,
    scanner: &Scanner,
) -> Result<Vec<usize>, String> {
    // For a single match, those that overlap count too: `aa` in `aaa` is ambiguous.
    let (step, most) = if all { (old.len(), MAX_REPLACEMENTS) } else { (1, NAMED_MATCHES) };
    let from = |start: usize| memmem::find(&file[start..], old).map(|at| start + at);
    let found: Vec<_> =
        std::iter::successors(from(0), |at| from(at + step)).take(most + 1).collect();
    match found.len() {
        0 => Err(format!("`old` was not found. {}", near_miss::of_text(file, old, new, scanner))),
        count if file.len() + count * new.len() > MAX_FILE_BYTES + count * old.len() => {
            Err("it would be over the file tools' limit of 32 MiB".into())
        }
        count if all || count == 1 => Ok(found),
        count => {
            let lines: Vec<_> =
                found.iter().take(NAMED_MATCHES).map(|&at| line_at(file, at).to_string()).collect();
            let more = if count > NAMED_MATCHES { "more than " } else { "" };
            Err(format!(
                "`old` occurs {more}{} times, at lines {}. Add lines around the one you mean, until it is unique, or set `all`.",
                lines.len(),
                lines.join(", ")
            ))
        }
    }
}
