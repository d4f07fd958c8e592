//! A file's text, in a form that can be written back without loss.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flyball_actors::record::hash::Hash;
use flyball_actors::workspace::{PathProblem, Workspace};

use super::error::{FileError, as_given};
use crate::tools::encoding::guess;

/// The largest file that is read, searched, written or edited.
pub(super) const MAX_FILE_BYTES: usize = 32 << 20;

/// As in git, a NUL within this many bytes of the start makes a file binary.
const SNIFFED_BYTES: usize = 8000;

pub(super) struct FileText {
    /// The file's bytes.
    stored: Vec<u8>,
    /// The length of the byte order mark, or 0.
    mark: usize,
    /// The text, unless the file is in UTF-8.
    decoded: Option<String>,
    pub(super) encoding: &'static Encoding,
}

/// Reads all the bytes of a file that is not too large.
pub(super) fn read_bytes(file: File, given: &str) -> Result<Vec<u8>, FileError> {
    let failed = |error| PathProblem::from(error).at(given);
    if file.metadata().map_err(failed)?.len() > MAX_FILE_BYTES as u64 {
        return Err(FileError::TooLarge(given.to_owned()));
    }
    let mut bytes = Vec::new();
    // The file may be growing.
    if file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(failed)?
        > MAX_FILE_BYTES
    {
        return Err(FileError::TooLarge(given.to_owned()));
    }
    Ok(bytes)
}

impl FileText {
    pub(super) fn load(workspace: &Workspace, path: &Path, given: &str) -> Result<Self, FileError> {
        Self::read(workspace.file(path).map_err(as_given(given))?, given)
    }

    pub(super) fn read(file: File, given: &str) -> Result<Self, FileError> {
        Self::decode(read_bytes(file, given)?).ok_or_else(|| FileError::Binary(given.to_owned()))
    }

    /// Gives `None` for a binary file.
    pub(super) fn decode(stored: Vec<u8>) -> Option<Self> {
        let is_text = |bytes: &[u8]| !bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0);
        let (encoding, mark) = Encoding::for_bom(&stored)
            .or_else(|| is_text(&stored).then(|| (guess(&stored, false), 0)))?;
        let decoded =
            (encoding != UTF_8).then(|| encoding.decode_without_bom_handling(&stored[mark..]));
        if mark > 0 && decoded.as_ref().is_some_and(|(_, is_malformed)| *is_malformed) {
            return None;
        }
        let decoded = decoded.map(|(text, _)| text.into_owned());
        Some(Self { stored, mark, decoded, encoding }).filter(|it| is_text(it.bytes()))
    }

    /// The content as UTF-8, with no byte order mark. Stray bytes in a UTF-8 file are preserved.
    pub(super) fn bytes(&self) -> &[u8] {
        self.decoded.as_ref().map_or(&self.stored[self.mark..], String::as_bytes)
    }

    /// The text to show, with U+FFFD for each stray byte.
    pub(super) fn shown(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }

    pub(super) fn into_string(self) -> String {
        self.shown().into_owned()
    }

    pub(super) fn hash(&self) -> Hash {
        Hash::of(&self.stored)
    }

    pub(super) fn has_mark(&self) -> bool {
        self.mark > 0
    }

    /// Whether the encoding is neither UTF-8 nor stated by a byte order mark.
    pub(super) fn is_guessed(&self) -> bool {
        self.decoded.is_some() && !self.has_mark()
    }

    /// Whether the file has bytes that are no character in its encoding.
    pub(super) fn has_stray_bytes(&self) -> bool {
        let body = &self.stored[self.mark..];
        self.encoding.decode_without_bom_handling_and_without_replacement(body).is_none()
    }

    /// The bytes that make `text` the content of this file. An error says why there are none.
    pub(super) fn encode(&self, text: &[u8]) -> Result<Vec<u8>, String> {
        let mark = &self.stored[..self.mark];
        let Some(before) = &self.decoded else { return Ok([mark, text].concat()) };
        let text = String::from_utf8_lossy(text);
        if [UTF_16BE, UTF_16LE].contains(&self.encoding) {
            // encoding_rs has no encoder for UTF-16.
            let unit = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
            return Ok(mark.iter().copied().chain(text.encode_utf16().flat_map(unit)).collect());
        }
        // Some encodings have two codes for one character, so only what differs is encoded anew.
        let same = |(a, b): (char, char)| (a == b).then(|| a.len_utf8());
        let head: usize = before.chars().zip(text.chars()).map_while(same).sum();
        let ends = before[head..].chars().rev().zip(text[head..].chars().rev());
        let tail: usize = ends.map_while(same).sum();
        let changed = &text[head..text.len() - tail];
        let (start, end) = (self.stored_offset(head), self.stored_offset(before.len() - tail));
        let encoded =
            [&self.stored[..start], &self.encoding.encode(changed).0, &self.stored[end..]].concat();
        let read_back = self.encoding.decode_without_bom_handling(&encoded).0;
        if read_back == text {
            return Ok(encoded);
        }
        let kept = read_back.chars().map(Some).chain([None]);
        let is_lost = |letter: &char| {
            let letter = letter.to_string();
            self.encoding.decode_without_bom_handling(&self.encoding.encode(&letter).0).0 != letter
        };
        let differing = || text.chars().zip(kept).find(|(a, b)| Some(*a) != *b).map(|it| it.0);
        let letter = changed.chars().find(is_lost).or_else(differing).unwrap_or('\u{FFFD}');
        Err(format!(
            "its encoding, {}, has no `{letter}`; use an escape, or convert the file with a command first",
            self.encoding.name()
        ))
    }

    /// Where a place in the text lies in a file of a guessed encoding. In all of those, the byte
    /// of a line feed is part of no other character.
    fn stored_offset(&self, place: usize) -> usize {
        let line = line_at(self.bytes(), place);
        let start = |bytes: &[u8]| {
            memchr::memchr_iter(b'\n', bytes).take(line - 1).last().map_or(0, |end| end + 1)
        };
        let (mut stored, mut decoded) = (start(&self.stored), start(self.bytes()));
        let (mut decoder, mut letters) =
            (self.encoding.new_decoder_without_bom_handling(), [0; 32]);
        while decoded < place && stored < self.stored.len() {
            decoded += decoder.decode_to_utf8(&self.stored[stored..=stored], &mut letters, false).2;
            stored += 1;
        }
        stored
    }
}

/// The text that `read_file` would show of a file with these bytes. `None` if it is binary.
pub(crate) fn decode_text(bytes: Vec<u8>) -> Option<String> {
    FileText::decode(bytes).map(FileText::into_string)
}

/// The line, from 1, that holds this byte.
pub(super) fn line_at(text: &[u8], at: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..at]).count() + 1
}

/// Formats a count with its noun in the singular or plural.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
