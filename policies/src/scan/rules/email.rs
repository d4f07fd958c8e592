//! E-mail addresses.

use super::shape::is_among;
use crate::scan::kind::{Finding, Kind};
use crate::scan::text::{Text, is_alnum, is_digit, is_word};

/// Endings of files, units and fields that follow an `@` in code, and are no top-level domain in use for mail.
const NOT_DOMAINS: &str = "png jpg jpeg gif svg webp ico js mjs ts tsx jsx css json html txt yaml yml toml lock tgz gz \
                           exe dll so py rb service socket target timer slice mount conf patch shape";

/// Where the word that ends at `end` begins, if it has only characters that mailboxes have.
pub(super) fn mailbox_reach(text: &Text, end: usize) -> usize {
    let mut start = end;
    while end - start < 64 {
        start -= match text.before(start, 2) {
            [.., byte] if is_word(*byte) || b".+-%'".contains(byte) => 1,
            // Accented Latin letters. Other scripts run into an address with no space between.
            [0xC3..=0xC5, _] => 2,
            _ => break,
        };
    }
    start
}

/// The address whose `@` is at `at`.
pub(in crate::scan) fn email(text: &Text, at: usize) -> Option<Finding> {
    let reach = mailbox_reach(text, at);
    // What is left of `\n`, or of a terminal's colour code.
    let code = text.run(reach, (at - reach).min(3), is_digit) + 1;
    let escape = match text.at(code - 1) {
        b'm' if code < at && text.starts_word(code) => code - reach,
        first => usize::from(
            code - 1 == reach
                && reach < at
                && text.back(reach, 1) == b'\\'
                && b"nrt".contains(&first),
        ),
    };
    let mut start = text.run(reach + escape, at - reach - escape, |byte| b".+-%'".contains(&byte));
    // The prefix of a string literal, as in `b'kim@example.org'`.
    if at - start > 2 && b"bfru".contains(&text.at(start)) && text.at(start + 1) == b'\'' {
        start += 2;
    }
    if start == at {
        return None;
    }
    let end = domain_end(text, at + 1)?;
    let authority =
        text.run_back(start, 128, |byte| byte.is_ascii_graphic() && !b"/\"',<(?".contains(&byte));
    let is_login = text.before(authority, 3) == b"://" || text.slice(start, at) == b"git";
    let is_algorithm = is_among(text.slice(at + 1, end), "openssh.com libssh.org")
        && text.slice(start, at).contains(&b'-');
    (!is_login && !is_algorithm).then_some(Finding::new(Kind::Email, start, end))
}

fn domain_end(text: &Text, start: usize) -> Option<usize> {
    let (mut at, mut found) = (start, None);
    while at - start < 255 {
        let label = at;
        loop {
            at = text.run(at, 64, |byte| is_alnum(byte) || byte == b'-');
            if at - label >= 64 || !matches!(text.at(at), 0xC3..=0xC5) {
                break;
            }
            at += 2;
        }
        let letters = text.run(label, 25, |byte| byte.is_ascii_alphabetic());
        if label > start
            && (2..25).contains(&(letters - label))
            && !is_word(text.at(letters))
            && letters <= at
        {
            found = Some((label, letters));
        }
        if at == label || text.at(at) != b'.' {
            break;
        }
        at += 1;
    }
    let (label, end) = found?;
    let is_call = text.after(end, "()").is_some();
    (!is_call && !is_among(text.slice(label, end), NOT_DOMAINS)).then_some(end)
}
