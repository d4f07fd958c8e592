//! The rules' only view of the text.
//!
//! It notes when a rule asks for a byte past the end. A rule that never did would answer the same
//! whatever came next, so one set of rules serves whole texts and streams alike.

use std::cell::Cell;

/// No rule looks further back than this from its anchor.
pub(super) const LOOK_BEHIND: usize = 512;

pub(super) struct ScanText<'a> {
    bytes: &'a [u8],
    ran_out: Cell<bool>,
}

impl<'a> ScanText<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { bytes: text.as_bytes(), ran_out: Cell::new(false) }
    }

    /// Whether anything has been asked about what follows the text.
    pub(super) fn ran_out(&self) -> bool {
        self.ran_out.get()
    }

    pub(super) fn ends_at(&self, at: usize) -> bool {
        let ends = at >= self.bytes.len();
        if ends {
            self.ran_out.set(true);
        }
        ends
    }

    /// The byte at `at`, or 0 past the end.
    pub(super) fn at(&self, at: usize) -> u8 {
        if self.ends_at(at) { 0 } else { self.bytes[at] }
    }

    /// The byte `by` places before `at`. The text starts as a line does.
    pub(super) fn back(&self, at: usize, by: usize) -> u8 {
        at.checked_sub(by).map_or(b'\n', |at| self.at(at))
    }

    /// Bytes that have already been walked over.
    pub(super) fn slice(&self, start: usize, end: usize) -> &'a [u8] {
        self.bytes.get(start..end).unwrap_or_default()
    }

    /// Up to `most` bytes that end at `at`.
    pub(super) fn before(&self, at: usize, most: usize) -> &'a [u8] {
        self.slice(at.saturating_sub(most), at)
    }

    /// The end of the run of at most `most` bytes from `start` that are all `wanted`.
    pub(super) fn run(&self, start: usize, most: usize, wanted: impl Fn(u8) -> bool) -> usize {
        let mut end = start;
        while end - start < most && !self.ends_at(end) && wanted(self.bytes[end]) {
            end += 1;
        }
        end
    }

    /// The start of the run of at most `most` bytes up to `end` that are all `wanted`.
    pub(super) fn run_back(&self, end: usize, most: usize, wanted: impl Fn(u8) -> bool) -> usize {
        end - self.before(end, most).iter().rev().take_while(|&&byte| wanted(byte)).count()
    }

    /// The end of `literal`, if it stands at `at`.
    pub(super) fn after(&self, at: usize, literal: &str) -> Option<usize> {
        literal
            .bytes()
            .enumerate()
            .all(|(n, byte)| self.at(at + n) == byte)
            .then_some(at + literal.len())
    }

    /// The end of the first of the lower-case `words` that stands at `at` in any letter case.
    pub(super) fn after_any(&self, at: usize, words: &[&str]) -> Option<usize> {
        let stands = |word: &&&str| {
            word.bytes().enumerate().all(|(n, byte)| self.at(at + n).to_ascii_lowercase() == byte)
        };
        words.iter().find(stands).map(|word| at + word.len())
    }

    pub(super) fn skip_blanks(&self, at: usize) -> usize {
        self.run(at, 40, |byte| matches!(byte, b' ' | b'\t'))
    }

    /// Whether a word can begin at `at`: after punctuation, or after an escape such as `\n`, `%20`
    /// or a terminal's colour code.
    pub(super) fn starts_word(&self, at: usize) -> bool {
        match self.before(at, 12) {
            [.., b'\\', b'n' | b'r' | b't']
            | [.., b'%', b'2', b'0' | b'2']
            | [.., b'%', b'3', b'D'] => true,
            [code @ .., b'm'] => code
                .iter()
                .rev()
                .skip_while(|b| b.is_ascii_digit() || **b == b';')
                .take(2)
                .eq(b"[\x1b"),
            [.., last] => !last.is_ascii_alphanumeric(),
            [] => true,
        }
    }
}

pub(super) const fn is_alnum(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

pub(super) const fn is_digit(byte: u8) -> bool {
    byte.is_ascii_digit()
}

pub(super) const fn is_word(byte: u8) -> bool {
    is_alnum(byte) || byte == b'_'
}

pub(super) const fn is_base64(byte: u8) -> bool {
    is_alnum(byte) || matches!(byte, b'+' | b'/' | b'=')
}

pub(super) const fn is_base64_url(byte: u8) -> bool {
    is_word(byte) || byte == b'-'
}

/// A byte of either base64 alphabet, or of the dotted tokens that are built from them.
pub(super) const fn is_token(byte: u8) -> bool {
    is_base64(byte) || matches!(byte, b'_' | b'-' | b'.' | b'~')
}
