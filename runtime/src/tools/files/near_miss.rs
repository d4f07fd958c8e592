//! Finds the text or the file name that was probably meant, when the one given is not there.

use std::ops::Range;
use std::path::{Path, PathBuf};

use flyball_actors::workspace::Workspace;
use flyball_policies::scan::Scanner;
use icu_normalizer::DecomposingNormalizerBorrowed;
use memchr::memmem;

use super::list::MAX_ENTRIES;
use super::text::line_at;

const MAX_QUOTED_CHARS: usize = 1000;

/// The characters that `letter` is compared as. Spaces and invisible characters have none.
fn folded(letter: char) -> impl Iterator<Item = char> {
    let parts = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter([letter].into_iter());
    parts.filter_map(|part| match part {
        '"' | '\u{2018}'..='\u{201f}' | '«' | '»' | '′' => Some('\''),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{fe0f}' | '\u{feff}' => None,
        _ => (!part.is_whitespace()).then_some(part),
    })
}

fn fold(text: &str) -> String {
    text.chars().flat_map(folded).collect()
}

/// `text` as a JSON string, with escapes for all that a reader could mistake.
fn spelt_out(text: &str) -> String {
    let escaped = |letter: char| match letter.len_utf16() {
        1 if !letter.is_ascii() && (!letter.is_alphanumeric() || letter.is_whitespace()) => {
            format!("\\u{:04x}", u32::from(letter))
        }
        _ => letter.to_string(),
    };
    serde_json::Value::from(text).to_string().chars().map(escaped).collect()
}

/// How many bytes of the whitespace that `found` starts with stand for the whitespace that `wanted` starts with.
fn spaces_like(wanted: impl Iterator<Item = char>, found: impl Iterator<Item = char>) -> usize {
    let edge = Vec::from_iter(wanted.take_while(|it| it.is_whitespace()));
    let Some(&outermost) = edge.last() else { return 0 };
    let (mut breaks, mut bytes) = (edge.iter().filter(|it| **it == '\n').count(), 0);
    for letter in found.take_while(|it| it.is_whitespace()) {
        if breaks == 0 && (letter == '\n' || outermost == '\n') {
            break;
        }
        (breaks, bytes) = (breaks - usize::from(letter == '\n'), bytes + letter.len_utf8());
    }
    bytes
}

/// The part of `text` that differs from `old` only in spaces and in characters that look alike.
fn lookalike(text: &str, old: &str) -> Option<Range<usize>> {
    let wanted = Some(fold(old)).filter(|it| !it.is_empty())?;
    let start = fold(text).find(&wanted)?;
    let mut places = text.char_indices().scan(0, |passed, (at, letter)| {
        *passed += folded(letter).map(char::len_utf8).sum::<usize>();
        Some((*passed, at..at + letter.len_utf8()))
    });
    let first = places.clone().find(|(passed, _)| *passed > start)?.1;
    let last = places.find(|(passed, _)| *passed >= start + wanted.len())?.1;
    let lead = &old[..old.len() - old.trim_start().len()];
    let before = spaces_like(lead.chars().rev(), text[..first.start].chars().rev());
    let after = spaces_like(old[old.trim_end().len()..].chars(), text[last.end..].chars());
    Some(first.start - before..last.end + after)
}

/// The likeliest reason why `old` is not in `file`. It quotes only text that `old` nearly is.
pub(super) fn of_text(file: &[u8], old: &[u8], new: &[u8], scanner: &Scanner) -> String {
    let find = |part: &[u8]| memmem::find(file, part).filter(|_| !part.is_empty());
    let first_line = old.trim_ascii().split(|byte| *byte == b'\n').next().unwrap_or_default();
    let (text, wanted) = (String::from_utf8_lossy(file), String::from_utf8_lossy(old));
    if wanted.contains('\u{FFFD}') {
        "It holds U+FFFD, which stands for a byte that is not UTF-8; match the text beside that."
            .to_owned()
    } else if let Some(Range { start, end }) = lookalike(&text, &wanted) {
        // The door would not know a secret whose characters are escaped.
        let has_secret = || scanner.find(&text).iter().any(|it| it.start < end && start < it.end);
        let quote = match text[start..end].chars().count() > MAX_QUOTED_CHARS || has_secret() {
            true => "; read the file there.".into(),
            false => format!(". As a JSON string it is {}", spelt_out(&text[start..end])),
        };
        let line = line_at(text.as_bytes(), start);
        format!(
            "Line {line} starts the same text with other whitespace, quotes or characters{quote}"
        )
    } else if let Some(at) = find(new).filter(|&at| memmem::rfind(file, new) == Some(at)) {
        format!(
            "`new` stands at line {}, so the edit may have been made already.",
            line_at(file, at)
        )
    } else if let Some(at) = find(first_line) {
        format!(
            "Its first line is at line {}, but what follows differs; read the file there.",
            line_at(file, at)
        )
    } else {
        "Read the file again, and copy the text exactly.".to_owned()
    }
}

/// Names the entry whose path differs from the missing `path` only in letter case, spaces, or characters that
/// look alike.
pub(crate) fn of_path(workspace: &Workspace, path: &Path) -> Option<String> {
    find(workspace, path, |name| fold(name).to_lowercase())
}

/// Names the entry that has the missing `path` in another Unicode form, so that nobody could tell the two apart.
pub(super) fn twin_of(workspace: &Workspace, path: &Path) -> Option<String> {
    let decomposed =
        |name: &str| DecomposingNormalizerBorrowed::new_nfd().normalize(name).into_owned();
    path.to_str().filter(|it| !it.is_ascii()).and_then(|_| find(workspace, path, decomposed))
}

fn find(workspace: &Workspace, path: &Path, key: impl Fn(&str) -> String) -> Option<String> {
    let known = path.ancestors().find(|it| workspace.kind(it).is_ok()).filter(|it| *it != path)?;
    let mut found = PathBuf::from(known);
    for name in path.strip_prefix(known).ok()? {
        let (wanted, entries) =
            (key(name.to_str()?), workspace.folder(&found).ok()?.entries(MAX_ENTRIES).ok()?);
        found.push(
            entries
                .into_iter()
                .find(|it| it.name.to_str().is_some_and(|it| key(it) == wanted))?
                .name,
        );
    }
    let name = found.strip_prefix(workspace.boundary().workspace()).unwrap_or(&found);
    Some(format!("As a JSON string, the name that is there is {}", spelt_out(name.to_str()?)))
}
