//! The `read_file` tool, which gives a file a page at a time.

use std::ops::Range;
use std::path::Path;

use flyball_actors::record::file_view::FileUse;
use flyball_actors::record::image::Image;
use flyball_actors::workspace::{PathProblem, Workspace};
use flyball_policies::scan::Cuts;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Caller;
use super::cut::{PAGE_BYTES, gap_before, is_gap};
use super::error::{FileError, as_given};
use super::text::{FileText, counted, line_at};

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Read a text file of up to 32 MiB. Gives the text exactly as it is, \
    up to about 48,000 bytes at a time. When only a part is shown, a last line in square brackets says \
    which and how to read on; that line is not in the file. Nor is a line of that kind which names the encoding.";
/// The most bytes that a line's number takes, with its tab.
const NUMBER_BYTES: usize = 9;

/// The arguments of `read_file`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadFile {
    /// The file, relative to the workspace or absolute.
    pub(crate) path: String,
    /// The first line to read, counted from 1. Leave it out to start at the top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<usize>,
    /// How many lines to read. Leave it out to read as many as fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<usize>,
    /// Only for reading on in a very long line: the byte of the first line to start at, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<usize>,
    /// Put each line's number and a tab before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) line_numbers: Option<bool>,
}

/// Reads one page of a file.
pub(crate) fn read_file(
    workspace: &Workspace,
    path: &Path,
    arguments: ReadFile,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let file = match FileText::load(workspace, path, &arguments.path) {
        Err(FileError::Binary(given)) => return picture(workspace, path, given, caller),
        file => file?,
    };
    let text = file.shown();
    let (page, mut result) = match text.is_empty() {
        true => (0..0, "[The file is empty.]".to_owned()),
        false => page(&text, &arguments, caller)?,
    };
    let paging = (page.len() < text.len()).then(|| note(&text, page.clone()));
    for note in encoding_note(&file).into_iter().chain(paging) {
        result += if result.ends_with('\n') { "" } else { "\n" };
        result += &note;
    }
    caller.used(FileUse::Read { hash: file.hash(), shown: page, length: text.len() });
    Ok(result)
}

/// The part of `text` that one call shows, and what it shows for it.
fn page(
    text: &str,
    arguments: &ReadFile,
    caller: &dyn Caller,
) -> Result<(Range<usize>, String), FileError> {
    let (mut wanted, is_numbered) =
        (wanted(text, arguments)?, arguments.line_numbers == Some(true));
    if is_numbered {
        let mut room = PAGE_BYTES;
        let fits = |(index, line): &(usize, &str)| {
            room = room.saturating_sub(line.len() + NUMBER_BYTES);
            room > 0 || *index == 0
        };
        let lines = text[wanted.clone()].split_inclusive('\n').enumerate().take_while(fits);
        wanted.end = wanted.start + lines.map(|(_, line)| line.len()).sum::<usize>();
    } else if wanted.len() == text.len() && text.len() <= PAGE_BYTES {
        return Ok((wanted, text.to_owned()));
    }
    let scanner = caller.scanner();
    // The columns of a table or of an SQL statement may be named anywhere above the page.
    let cuts = Cuts::new(&scanner, text, 0..wanted.end.min(wanted.start + PAGE_BYTES));
    let start = cuts.around(wanted.start).map_or(wanted.start, |value| value.start);
    let end = cuts.around(wanted.end).map_or(wanted.end, |value| line_end(text, value.end));
    let page = start..end.min(page_end(text, start, &cuts));
    let shown = if page.len() == text.len() { text.to_owned() } else { cuts.excerpt(page.clone()) };
    if !is_numbered {
        return Ok((page, shown));
    }
    // A number within a value of several lines would become part of its placeholder.
    let (values, mut numbered, mut at) = (scanner.find(&shown), String::new(), 0);
    for (number, line) in (line_at(text.as_bytes(), page.start)..).zip(shown.split_inclusive('\n'))
    {
        if values.get(values.partition_point(|it| it.end <= at)).is_none_or(|it| it.start >= at) {
            numbered += &format!("{number}\t");
        }
        numbered += line;
        at += line.len();
    }
    Ok((page, numbered))
}

fn encoding_note(file: &FileText) -> Option<String> {
    let name = file.encoding.name();
    match (file.has_stray_bytes(), file.is_guessed()) {
        (true, _) => Some(format!(
            "[The file's encoding seems to be {name}. U+FFFD stands for bytes that do not fit it.]"
        )),
        (false, true) => {
            Some(format!("[The file's encoding seems to be {name}. A change keeps it.]"))
        }
        (false, false) => None,
    }
}

fn picture(
    workspace: &Workspace,
    path: &Path,
    given: String,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let file = workspace.file(path).map_err(as_given(&given))?;
    let bytes = Image::read(file).map_err(|error| PathProblem::from(error).at(&given))?;
    match Image::starts(&bytes).then(|| caller.attach(&bytes)).flatten() {
        Some(Ok(())) => Ok("[The file is a picture, which follows.]".into()),
        Some(Err(fault)) => Err(FileError::Argument(format!("`{given}` {}", fault.message))),
        None => Err(FileError::Binary(given)),
    }
}

/// The bytes that the arguments ask for.
fn wanted(text: &str, arguments: &ReadFile) -> Result<Range<usize>, FileError> {
    let ReadFile { path, offset, limit, column, .. } = arguments;
    // Models write 0 for "from the top" and for "no limit".
    let (first, limit) =
        (offset.unwrap_or(1).max(1), limit.filter(|lines| *lines > 0).unwrap_or(usize::MAX));
    let span = |from: usize, lines| {
        from + text[from..].split_inclusive('\n').take(lines).map(str::len).sum::<usize>()
    };
    let start = span(0, first - 1);
    if start == text.len() {
        let lines = counted(text.lines().count(), "line");
        return Err(FileError::Argument(format!(
            "`offset` is {first}, but `{path}` has only {lines}"
        )));
    }
    let (line, skip) = (&text[start..line_end(text, start)], column.unwrap_or(1).saturating_sub(1));
    if skip >= line.len() {
        let bytes = counted(line.len(), "byte");
        return Err(FileError::Argument(format!(
            "`column` is past the end of line {first} of `{path}`, which has {bytes}"
        )));
    }
    let skip = if is_gap(line, skip) { skip } else { gap_before(line, skip) };
    Ok(start + skip..span(start, limit))
}

/// The last good place to cut a page that starts here.
fn page_end(text: &str, start: usize, cuts: &Cuts) -> usize {
    let most = text.floor_char_boundary(start + PAGE_BYTES);
    if most == text.len() {
        return most;
    }
    let end =
        text[start..most].rfind('\n').map_or_else(|| gap_before(text, most), |at| start + at + 1);
    cuts.after(end, most + 1).or_else(|| cuts.before(end, start)).unwrap_or(end)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |length| at + length + 1)
}

fn note(text: &str, page: Range<usize>) -> String {
    let line = |at| line_at(text.as_bytes(), at);
    let column = |at: usize| at - text[..at].rfind('\n').map_or(0, |end| end + 1) + 1;
    let (next_line, next_column) = (line(page.end), column(page.end));
    let onward = if page.end == text.len() {
        "This is the end of the file.".to_owned()
    } else if next_column == 1 {
        format!("Read on with offset={next_line}.")
    } else {
        format!("The last line is cut. Read on with offset={next_line}, column={next_column}.")
    };
    let from = if column(page.start) == 1 {
        String::new()
    } else {
        format!(", from column {}", column(page.start))
    };
    format!(
        "[Lines {}-{} of {}{from}. {onward}]",
        line(page.start),
        line(page.end - 1),
        line(text.len() - 1)
    )
}
