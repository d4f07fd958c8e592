//! A file's text, in a form that can be written back without loss.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flyball_actors::workspace::{Problem, Workspace};

use super::error::{FileError, as_given};

/// The largest file that is read, searched, written or edited.
pub(super) const MAX_FILE_BYTES: usize = 32 << 20;

/// As in git, a NUL in the first so many bytes makes a file binary.
const SNIFFED_BYTES: usize = 8000;

const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Utf8 {
        marked: bool,
    },
    Utf16 {
        big_endian: bool,
    },
    /// Stands in for any one-byte encoding, since every byte survives the way there and back.
    Latin1,
}

pub(super) struct Text {
    /// UTF-8 with no byte order mark. Stray bytes in a file that is otherwise UTF-8 are still in it.
    pub(super) bytes: Vec<u8>,
    pub(super) encoding: Encoding,
}

impl Text {
    pub(super) fn load(workspace: &Workspace, path: &Path, given: &str) -> Result<Self, FileError> {
        Self::read(workspace.file(path).map_err(as_given(given))?, given)
    }

    pub(super) fn read(file: File, given: &str) -> Result<Self, FileError> {
        let failed = |error| Problem::from(error).at(given);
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
        Self::decode(bytes).ok_or_else(|| FileError::Binary(given.to_owned()))
    }

    fn decode(bytes: Vec<u8>) -> Option<Self> {
        let has_utf8 = || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
        let (bytes, encoding) = if let Some(rest) = bytes.strip_prefix(UTF8_MARK) {
            (rest.to_vec(), Encoding::Utf8 { marked: true })
        } else if let ([mark, units @ ..], []) = bytes.as_chunks::<2>()
            && matches!(mark, b"\xFF\xFE" | b"\xFE\xFF")
        {
            let big_endian = mark[0] == 0xFE;
            let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
            let units = units.iter().copied().map(unit);
            let text: String = char::decode_utf16(units).collect::<Result<_, _>>().ok()?;
            (text.into_bytes(), Encoding::Utf16 { big_endian })
        } else if str::from_utf8(&bytes).is_ok() || has_utf8() {
            (bytes, Encoding::Utf8 { marked: false })
        } else {
            (bytes.into_iter().map(char::from).collect::<String>().into_bytes(), Encoding::Latin1)
        };
        (!bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0)).then_some(Self { bytes, encoding })
    }

    /// The bytes for the file, or the first character that its encoding cannot hold.
    pub(super) fn encode(&self) -> Result<Vec<u8>, char> {
        let text = || String::from_utf8_lossy(&self.bytes);
        match self.encoding {
            Encoding::Utf8 { marked } => {
                Ok([if marked { UTF8_MARK } else { b"" }, &self.bytes].concat())
            }
            Encoding::Utf16 { big_endian } => {
                let unit = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                Ok([0xFEFF].into_iter().chain(text().encode_utf16()).flat_map(unit).collect())
            }
            Encoding::Latin1 => {
                text().chars().map(|letter| u8::try_from(letter).or(Err(letter))).collect()
            }
        }
    }

    /// The text to show, with U+FFFD for each stray byte.
    pub(super) fn into_string(self) -> String {
        String::from_utf8(self.bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

/// The line, from 1, that holds this byte.
pub(super) fn line_at(text: &[u8], at: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..at]).count() + 1
}

/// A number with its noun.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
