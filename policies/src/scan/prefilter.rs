//! Finds the few places where a rule is worth trying, at one table look-up a byte.
//!
//! This is the shift-and algorithm over a window of five bytes: the one before an anchor and its
//! first four. The state has a lane for each, and a lane has a bit for each class of anchor. The
//! table is built by the compiler, so a scanner costs nothing to make.

use super::rules::{CALLEES, ISSUERS, KEY_LINE};
use super::text::{is_alnum, is_base64};

const LANES: usize = 5;
/// How many bytes after an anchor's first belong to its window.
pub(super) const TAIL: usize = 3;

pub(super) const PLACEHOLDER: u32 = 1;
pub(super) const PEM: u32 = 1 << 1;
pub(super) const URL: u32 = 1 << 2;
pub(super) const AT_SIGN: u32 = 1 << 3;
pub(super) const NUMBER: u32 = 1 << 4;
pub(super) const IBAN: u32 = 1 << 5;
pub(super) const LINE: u32 = 1 << 6;
pub(super) const FLAG: u32 = 1 << 7;
pub(super) const SCHEME: u32 = 1 << 8;
/// Words share a class only where their mixtures are rare in real text.
pub(super) const NAME: u32 = 0b11111 << 9;
pub(super) const VALUE: u32 = 1 << 14;
pub(super) const CALL: u32 = 1 << 15;
/// The keywords of SQL, and Terraform's `variable`.
pub(super) const KEYWORD: u32 = 1 << 16;
pub(super) const THOUSANDS: u32 = 1 << 17;
pub(super) const ISSUER: u32 = 0x1fff << 18;
/// A flag, not a lane: a run of base64 has just become as long as a line of a private key.
pub(super) const LONG_RUN: u32 = 1 << 31;

const NAMES: [&[&str]; 5] = [
    &["pass", "pw", "pwd"],
    &["secr", "senh", "salt"],
    &["toke", "key", "kenn"],
    &["auth", "wach", "sig="],
    &["cred", "iden", "aseñ"],
];

/// For each byte, the classes that allow it in each lane, then 1 if it is base64.
static TABLE: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let mut lane = 0;
        while lane < LANES {
            table[byte][lane] = classes(lane, byte as u8);
            lane += 1;
        }
        table[byte][LANES] = is_base64(byte as u8) as u32;
        byte += 1;
    }
    table
};

const fn class_if(condition: bool, class: u32) -> u32 {
    if condition { class } else { 0 }
}

const fn fits(anchor: &str, at: usize, byte: u8) -> bool {
    at >= anchor.len() || anchor.as_bytes()[at] == byte
}

/// Whether `byte` can stand so many places before the last letter of a function that takes a password.
const fn ends_callee(places: usize, byte: u8) -> bool {
    let mut n = 0;
    while n < CALLEES.len() {
        let name = CALLEES[n].0.as_bytes();
        let fits = match name.len().checked_sub(places + 1) {
            Some(at) => name[at] == byte.to_ascii_lowercase(),
            None => !is_alnum(byte),
        };
        if fits {
            return true;
        }
        n += 1;
    }
    false
}

/// The classes of anchor that allow `byte` in this lane of the window.
const fn classes(lane: usize, byte: u8) -> u32 {
    let Some(at) = lane.checked_sub(1) else {
        let may_end_escape = matches!(byte, b'n' | b'r' | b't' | b'm' | b'0' | b'2' | b'D');
        return (PLACEHOLDER | PEM | URL | AT_SIGN | NAME | VALUE)
            | class_if(ends_callee(3, byte), CALL)
            | class_if(!is_alnum(byte) || may_end_escape, ISSUER | IBAN | SCHEME)
            | class_if(
                !is_alnum(byte) || matches!(byte, b'n' | b'r' | b't' | b'm'),
                NUMBER | THOUSANDS,
            )
            | class_if(
                matches!(byte, b' ' | b'\n' | b'\t' | b':' | b'+' | b'-' | b'"' | b'n'),
                KEYWORD,
            )
            | class_if(matches!(byte, b' ' | b'"' | b'\''), FLAG)
            | class_if(byte == b'\n', LINE);
    };
    let lower = byte.to_ascii_lowercase();
    let in_number = byte.is_ascii_digit()
        || matches!(byte, b'+' | b'(')
        // The first byte of a full-width digit.
        || byte == 0xEF
        || (at > 0 && matches!(byte, b' ' | b'-' | b'.' | b')' | b'/' | 0x80..));
    let mut found = class_if(fits("[RED", at, byte), PLACEHOLDER)
        | class_if(fits("-BEG", at, byte), PEM)
        | class_if(fits("://", at, byte), URL)
        | class_if(fits("@", at, byte), AT_SIGN)
        | class_if(fits("valu", at, lower), VALUE)
        | class_if(
            fits("into", at, lower) || fits("tabl", at, lower) || fits("COPY", at, byte),
            KEYWORD,
        )
        | class_if(if at < 3 { ends_callee(2 - at, byte) } else { byte == b'(' }, CALL)
        | class_if(in_number, NUMBER)
        | class_if(matches!((at, byte), (0, b'2'..=b'6') | (1.., b'0'..=b'9' | b',')), THOUSANDS)
        | class_if(if at < 2 { byte.is_ascii_alphabetic() } else { byte.is_ascii_digit() }, IBAN)
        | class_if(is_base64(byte), LINE)
        | class_if(fits("-u ", at, byte) || fits("--us", at, byte), FLAG)
        | class_if(fits("-p", at, byte) || fits("-a ", at, byte), FLAG)
        | class_if(fits("-P", at, byte) || fits("-w ", at, byte), FLAG)
        | class_if(fits("INSE", at, byte) || fits("vari", at, byte), KEYWORD)
        | class_if(fits("bear", at, lower) || fits("basi", at, lower), SCHEME);
    let mut class = 0;
    while class < NAMES.len() {
        let mut n = 0;
        while n < NAMES[class].len() {
            found |= class_if(
                // A word that is shorter than the window does not go on in lower case.
                fits(NAMES[class][n], at, lower)
                    && !(at == NAMES[class][n].len() && byte.is_ascii_lowercase()),
                1 << (NAME.trailing_zeros() + class as u32),
            );
            n += 1;
        }
        class += 1;
    }
    let mut n = 0;
    while n < ISSUERS.len() {
        let prefix = ISSUERS[n].prefix;
        let class = ISSUER.trailing_zeros() + prefix.as_bytes()[0] as u32 % ISSUER.count_ones();
        found |= class_if(fits(prefix, at, byte), 1 << class);
        n += 1;
    }
    found
}

/// How many bytes are looked up at once, with no branch between them.
const BLOCK: usize = u64::BITS as usize;

/// Yields each position from a given one on that may hold an anchor, with the anchor's classes.
pub(super) struct Prefilter<'a> {
    bytes: &'a [u8],
    /// Where the next block starts.
    next: usize,
    state: [u32; LANES],
    /// A bit for each byte of the last block that is base64, from the highest down.
    base64: u64,
    /// For each byte of the last block, the classes of the window that ends in it.
    classes: [u32; BLOCK],
    /// A bit for each of those that has a class and was not yielded yet, from the highest down.
    hits: u64,
}

const fn step(state: [u32; LANES], allowed: &[u32; 8]) -> [u32; LANES] {
    let [a, b, c, d, _] = state;
    [allowed[0], a & allowed[1], b & allowed[2], c & allowed[3], d & allowed[4]]
}

impl<'a> Prefilter<'a> {
    pub(super) fn new(bytes: &'a [u8], from: usize) -> Self {
        let last = bytes[..from].last().copied().unwrap_or(b'\n');
        let state = step([0; LANES], &TABLE[usize::from(last)]);
        let run = bytes[..from].iter().rev().take(KEY_LINE).take_while(|&&byte| is_base64(byte));
        let base64 = (1 << run.count()) - 1;
        Self { bytes, next: from, state, base64, classes: [0; BLOCK], hits: 0 }
    }

    fn read_block(&mut self) {
        let (mut state, mut hits, mut base64) = (self.state, 0, 0);
        let mut read = |allowed: &[u32; 8], classes: &mut u32| {
            state = step(state, allowed);
            *classes = state[LANES - 1];
            hits = hits * 2 + u64::from(*classes != 0);
            base64 = base64 * 2 + u64::from(allowed[LANES]);
        };
        let rest = self.bytes.get(self.next..).unwrap_or_default();
        if let Some(block) = rest.first_chunk::<BLOCK>() {
            for (bytes, classes) in block.chunks_exact(16).zip(self.classes.chunks_exact_mut(16)) {
                (0..16).for_each(|at| read(&TABLE[usize::from(bytes[at])], &mut classes[at]));
            }
        } else {
            let length = BLOCK.min(self.bytes.len() + TAIL - self.next);
            for (at, classes) in self.classes[..length].iter_mut().enumerate() {
                read(rest.get(at).map_or(&ANY, |&it| &TABLE[usize::from(it)]), classes);
            }
            (hits, base64) = (hits << (BLOCK - length), base64 << (BLOCK - length));
        }
        let mut runs = long_runs(self.base64, base64);
        (self.state, self.hits, self.base64) = (state, hits | runs, base64);
        while runs != 0 {
            self.classes[BLOCK - 1 - runs.trailing_zeros() as usize] |= LONG_RUN;
            runs &= runs - 1;
        }
        self.next += BLOCK;
    }
}

/// The bytes of a block at which a run of base64 becomes as long as a line of a key.
fn long_runs(earlier: u64, block: u64) -> u64 {
    let bits = u128::from(earlier) << BLOCK | u128::from(block);
    let (mut runs, mut length) = (bits, 1);
    while length < KEY_LINE {
        let more = length.min(KEY_LINE - length);
        (runs, length) = (runs & runs >> more, length + more);
    }
    (runs & !(bits >> KEY_LINE)) as u64
}

/// What has not arrived yet could be any anchor.
const ANY: [u32; 8] = [u32::MAX, u32::MAX, u32::MAX, u32::MAX, u32::MAX, 0, 0, 0];

/// The bit in `hits` of a block's first byte.
const FIRST: u64 = 1 << (BLOCK - 1);

impl Iterator for Prefilter<'_> {
    type Item = (usize, u32);

    fn next(&mut self) -> Option<Self::Item> {
        while self.hits == 0 {
            if self.next >= self.bytes.len() + TAIL {
                return None;
            }
            self.read_block();
        }
        let at = self.hits.leading_zeros() as usize;
        self.hits ^= FIRST >> at;
        Some((self.next - BLOCK + at - TAIL, self.classes[at]))
    }
}
