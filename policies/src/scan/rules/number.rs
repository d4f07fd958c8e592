//! Reads digits in groups, as people write cards and phone numbers, and the words around them.

use super::shape::{has_digit, is_among, is_hex, parts};
use crate::scan::text::{ScanText, is_alnum, is_digit, is_word};

const MAX_GROUPS: usize = 8;
const MAX_DIGITS: usize = 24;
const FEWEST_DIGITS: usize = 7;

#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) plus: bool,
    /// Which group stands in brackets.
    pub(super) bracketed: Option<usize>,
    /// Whether more groups follow after a space, or come before one.
    pub(super) in_row: bool,
    digits: [u8; MAX_DIGITS],
    length: usize,
    count: usize,
    sizes: [u8; MAX_GROUPS],
    /// What stands before each group: a space, `-`, `.`, `/`, or 0 for nothing but a bracket.
    joints: [u8; MAX_GROUPS],
    ends: [usize; MAX_GROUPS],
}

/// The joint at `at`, in its plain form, and its end.
fn joint(text: &ScanText, at: usize) -> (u8, usize) {
    match text.at(at) {
        b' ' if text.after(at + 1, "- ").is_some() => (b'-', at + 3),
        b'/' if text.at(at + 1) == b' ' => (b'/', at + 2),
        b' ' if text.after(at + 1, "/ ").is_some() => (b' ', at + 3),
        byte @ (b' ' | b'-' | b'.' | b'/') => (byte, at + 1),
        0xC2 if text.at(at + 1) == 0xA0 => (b' ', at + 2),
        0xE2 if text.at(at + 1) == 0x80 && matches!(text.at(at + 2), 0x89 | 0xAF) => (b' ', at + 3),
        0xE2 if text.at(at + 1) == 0x80 && matches!(text.at(at + 2), 0x90..=0x93) => (b'-', at + 3),
        _ => (0, at),
    }
}

impl Number {
    /// The number that starts at `start`, unless it is the tail of a name, a version or a fraction.
    pub(super) fn read(text: &ScanText, start: usize) -> Option<Self> {
        let (last, earlier) = (text.back(start, 1), text.back(start, 2));
        let labelled = || {
            is_among(
                text.slice(text.run_back(start - 1, 8, is_alnum), start - 1),
                "tel ph no fax phone",
            )
        };
        // A colon marks a time, as in `15:09`, unless it follows the number of a line, as in `notes.txt:15:`.
        let in_time = || {
            let hours = text.run_back(start - 1, 8, is_digit);
            let numbers_a_line =
                text.back(hours, 1) == b':' && text.back(hours, 2).is_ascii_alphabetic();
            is_digit(earlier) && text.run(start, 3, is_digit) == start + 2 && !numbers_a_line
        };
        let attached = match last {
            b'-' | b'.' => is_word(earlier) && !labelled(),
            b':' => in_time(),
            _ => b"_$\\%+^".contains(&last),
        };
        if attached || !text.starts_word(start) {
            return None;
        }
        let mut number = Self {
            start,
            end: start,
            plus: false,
            bracketed: None,
            in_row: last == b' ' && is_digit(earlier),
            digits: [0; MAX_DIGITS],
            length: 0,
            count: 0,
            sizes: [0; MAX_GROUPS],
            joints: [0; MAX_GROUPS],
            ends: [0; MAX_GROUPS],
        };
        let (mut joined, mut at) = (0, start);
        while number.count < MAX_GROUPS && number.read_group(text, joined, at).is_some() {
            (joined, at) = joint(text, number.end);
        }
        (number.length >= FEWEST_DIGITS).then_some(number)
    }

    fn read_group(&mut self, text: &ScanText, joint: u8, at: usize) -> Option<()> {
        let sign = |at: usize| if self.count == 0 { text.after(at, "+").unwrap_or(at) } else { at };
        let opened = text.after(sign(at), "(").filter(|_| self.count < 3);
        let first = opened.map_or(sign(at), sign);
        let last = text.run(first, MAX_DIGITS + 1, is_digit);
        let size = last - first;
        if size == 0 || self.length + size > MAX_DIGITS {
            return None;
        }
        if opened.is_some() {
            self.end = text.after(last, ")")?;
            self.bracketed = Some(self.count);
        } else {
            self.end = last;
        }
        self.plus |= text.slice(at, first).contains(&b'+');
        self.digits[self.length..][..size].copy_from_slice(text.slice(first, last));
        (self.sizes[self.count], self.joints[self.count], self.ends[self.count]) =
            (size as u8, joint, self.end);
        (self.length, self.count) = (self.length + size, self.count + 1);
        Some(())
    }

    /// The whole number, then each beginning of it that a space separates from the rest.
    pub(super) fn readings(self, text: &ScanText) -> impl Iterator<Item = Self> {
        let cuts = (1..=self.count)
            .rev()
            .filter(move |&count| count == self.count || self.joints[count] == b' ');
        cuts.map(move |count| self.first_groups(count))
            .filter(|number| number.length >= FEWEST_DIGITS && number.stands_free(text))
    }

    fn first_groups(mut self, count: usize) -> Self {
        self.in_row |= count < self.count;
        self.bracketed = self.bracketed.filter(|&group| group < count);
        (self.count, self.end) = (count, self.ends[count - 1]);
        self.length = self.sizes().iter().map(|&size| usize::from(size)).sum();
        self
    }

    fn stands_free(&self, text: &ScanText) -> bool {
        match text.at(self.end) {
            b'x' => is_digit(text.at(self.end + 1)) && self.length >= 10,
            b'-' | b'.' | b'/' => {
                !is_alnum(text.at(self.end + 1))
                    || text.after_any(self.end + 1, &["fax", "office"]).is_some()
            }
            b':' => !is_digit(text.at(self.end + 1)),
            byte => !is_word(byte) && byte != b'@' && byte != b'%',
        }
    }

    pub(super) fn digits(&self) -> &[u8] {
        &self.digits[..self.length]
    }

    /// How many digits each group has.
    pub(super) fn sizes(&self) -> &[u8] {
        &self.sizes[..self.count]
    }

    /// What stands between the groups.
    pub(super) fn joints(&self) -> &[u8] {
        &self.joints[1..self.count]
    }

    /// Whether it is bare digits with the same one of `joints` between all its groups.
    pub(super) fn is_joined_by(&self, joints: &[u8]) -> bool {
        let even = joints.iter().any(|joint| self.joints().iter().all(|it| it == joint));
        even && !self.plus && self.bracketed.is_none()
    }

    /// Whether the number is bare digits that a program assigns, so that only the name just before it is
    /// evidence.
    pub(super) fn is_literal(&self, text: &ScanText) -> bool {
        let before = text.before(self.start, 3);
        self.count == 1
            && !self.plus
            && self.digits[0] != b'0'
            && (before.ends_with(b"= ") || before == b"= -")
    }

    /// Whether hex digits of its own groups' width stand beside it, as in a dump or a table of code points.
    pub(super) fn is_in_table(&self, text: &ScanText) -> bool {
        let width = usize::from(self.sizes[0]);
        let is_cell = |start: usize, end: usize| {
            let cell = text.slice(start, end);
            (width..=width + 1).contains(&cell.len())
                && (width > 2 || cell.len() == width)
                && is_hex(cell)
                && has_digit(cell)
        };
        let before = || is_cell(text.run_back(self.start - 1, 8, is_alnum), self.start - 1);
        let after = || is_cell(self.end + 1, text.run(self.end + 1, 8, is_alnum));
        self.count > 1
            && self.is_joined_by(b" ")
            && ((text.back(self.start, 1) == b' ' && before())
                || (text.at(self.end) == b' ' && after()))
    }

    /// Whether one of the `nearest` words before the number is among the space-separated `words`.
    pub(super) fn follows(&self, text: &ScanText, nearest: usize, words: &str) -> bool {
        let before = text.before(self.start, 64);
        let names =
            before.rsplit(|byte| !byte.is_ascii_alphabetic()).filter(|name| !name.is_empty());
        let mut left = nearest;
        for name in names {
            let count = parts(name).count();
            if parts(name).skip(count.saturating_sub(left)).any(|part| is_among(part, words)) {
                return true;
            }
            left = left.saturating_sub(count);
            if left == 0 {
                break;
            }
        }
        false
    }
}
