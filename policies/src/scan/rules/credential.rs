//! Credentials in addresses, headers and command lines.

use super::issuer::issued;
use super::shape::{
    has_both_cases, has_digit, is_among, is_random, is_reference, is_stand_in, mentions,
};
use crate::scan::kind::{Finding, Kind};
use crate::scan::text::{Text, is_token};

fn is_in_argument(byte: u8) -> bool {
    byte > b' ' && !b"\"'`<>\\".contains(&byte)
}

fn password(text: &Text, start: usize, end: usize) -> Option<Finding> {
    let value = text.slice(start, end);
    let real = !is_reference(value)
        && !is_stand_in(value)
        && !is_among(value, "password pass passwd pwd pw");
    let issued = issued(text, start).filter(|key| key.end == end);
    issued.or(real.then_some(Finding::new(Kind::Password, start, end)))
}

/// The password in `scheme://user:password@host`, whose `://` is at `at`.
pub(in crate::scan) fn url_password(text: &Text, at: usize) -> Option<Finding> {
    let user = text.after(at, "://")?;
    let start = text.after(
        text.run(user, 128, |byte| is_in_argument(byte) && !b":/?#[".contains(&byte)),
        ":",
    )?;
    // People leave `@`, `#` and `?` unescaped in passwords, so the host starts after the last `@`.
    let authority = text
        .slice(start, text.run(start, 512, |byte| is_in_argument(byte) && !b"/,".contains(&byte)));
    let end = start + authority.iter().rposition(|&byte| byte == b'@')?;
    let after_port = authority.iter().position(|byte| !byte.is_ascii_digit())?;
    if after_port > 0 && b"?#".contains(&authority[after_port]) {
        return None;
    }
    password(text, start, end)
}

/// The password in `curl -u user:password`, whose flag is at `at`.
pub(in crate::scan) fn user_flag(text: &Text, at: usize) -> Option<Finding> {
    let user = text.run(text.after_any(at, &["-u ", "--user "])?, 1, |byte| b"\"'".contains(&byte));
    let start =
        text.after(text.run(user, 128, |byte| is_in_argument(byte) && byte != b':'), ":")?;
    let end = text.run(start, 256, is_in_argument);
    if end - start == 256 || !mentions(text.before(at, 200), "curl") {
        return None;
    }
    password(text, start, end)
}

/// The token after the `Bearer` or `Basic` at `at`.
pub(in crate::scan) fn authorization(text: &Text, at: usize) -> Option<Finding> {
    let scheme = text.after_any(at, &["bearer ", "basic "]).filter(|_| text.starts_word(at))?;
    let in_header = mentions(text.before(at, 32), "auth");
    let start = text.skip_blanks(scheme);
    let found = header_token(text, start, in_header)?;
    let token = text.slice(start, found.end);
    let is_basic = scheme - at == "basic ".len();
    let padded = token.len().is_multiple_of(4)
        && has_both_cases(token)
        && token.iter().all(|b| !b"-_.".contains(b));
    (!is_basic || in_header || (padded && (has_digit(token) || token.ends_with(b"="))))
        .then_some(found)
}

/// The token at `start`, after a scheme. In a header it need not look drawn by lot.
pub(super) fn header_token(text: &Text, start: usize, in_header: bool) -> Option<Finding> {
    if let Some(key) = issued(text, start) {
        return Some(key);
    }
    let end = text.run(start, 8192, |byte| is_token(byte) || byte == b'%' || byte == b'|');
    let end = text.run_back(end, end - start, |byte| byte == b'.');
    let token = text.slice(start, end);
    let real = if in_header {
        token.len() >= 6
            && (has_digit(token) || is_random(token) || token.ends_with(b"=") || token.len() >= 24)
    } else {
        token.len() >= 12 && (is_random(token) || (token.len() >= 16 && has_digit(token)))
    };
    // A challenge has parameters where a token would be: `Basic realm="..."`.
    let is_parameter = token
        .iter()
        .position(|byte| !byte.is_ascii_lowercase())
        .is_some_and(|at| token[at] == b'=');
    (real && !is_parameter && !is_stand_in(token)).then_some(Finding::new(
        Kind::BearerToken,
        start,
        end,
    ))
}
