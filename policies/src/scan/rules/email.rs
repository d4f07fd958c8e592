//! E-mail addresses.

use super::line::line_before;
use super::shape::{is_among, mentions};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_alnum, is_digit, is_word};

/// Endings of files, units and fields that follow an `@` in code, and are no top-level domain in use for mail.
const NOT_DOMAINS: &str = "png jpg jpeg gif svg webp ico js mjs ts tsx jsx css json html txt yaml yml toml lock tgz gz \
                           exe dll so py rb service socket target timer slice mount conf patch shape wasm wit";

/// Top-level domains of more than two letters that are taken for mail even where code could stand.
const MAIL_DOMAINS: &str =
    "com org net edu gov mil int info biz pro dev app xyz email online site tech cloud";

/// Where the word that ends at `end` begins, if it has only characters that mailboxes have.
pub(super) fn mailbox_reach(text: &ScanText, end: usize) -> usize {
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
pub(in crate::scan) fn email(text: &ScanText, at: usize) -> Option<Finding> {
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
    let is_other = is_login
        || is_algorithm
        || is_among(text.slice(start, at), "noreply no-reply donotreply do-not-reply")
        || is_reserved(text.slice(at + 1, end))
        || is_message_id(text, start, at)
        || is_product(text, start, at, end);
    (!is_other).then_some(Finding::new(FindingKind::Email, start, end))
}

/// Whether RFC 2606 keeps `domain` for examples and tests, so that nobody has an address there.
fn is_reserved(domain: &[u8]) -> bool {
    let mut labels = domain.rsplit(|byte| *byte == b'.');
    let (top, second) = (labels.next().unwrap_or_default(), labels.next().unwrap_or_default());
    is_among(top, "example test invalid localhost")
        || (is_among(second, "example") && is_among(top, "com org net"))
}

/// Whether a header or a time stamp shows that what starts at `start` identifies a message.
fn is_message_id(text: &ScanText, start: usize, at: usize) -> bool {
    let (local, line) = (text.slice(start, at), line_before(text, start, 400));
    // The nearest label decides, since one line of JSON can hold all headers.
    let ids = line.iter().rposition(|byte| *byte == b':' || *byte == b'=').unwrap_or(0);
    let label =
        line[..ids].rsplit(|byte| !is_word(*byte) && *byte != b'-').find(|it| !it.is_empty());
    let labels = "message-id message_id messageid msgid msg_id in-reply-to in_reply_to references content-id";
    let is_labelled = label.is_some_and(|it| is_among(it.strip_prefix(b"-").unwrap_or(it), labels));
    let is_stamped =
        local.len() >= 18 && local.iter().take(12).all(u8::is_ascii_digit) && local.contains(&b'.');
    is_stamped
        || line.ends_with(b"cid:")
        || (is_labelled && matches!(line.last(), Some(b'<')))
        || (is_labelled && line.len() - ids <= 3)
}

/// Whether the `@` multiplies two matrices, as in `out = layer.weights@batch.inputs`.
fn is_product(text: &ScanText, start: usize, at: usize, end: usize) -> bool {
    let (local, domain) = (text.slice(start, at), text.slice(at + 1, end));
    let top = domain.rsplit(|byte| *byte == b'.').next().unwrap_or_default();
    if is_among(top, MAIL_DOMAINS) || domain.contains(&b'-') {
        return false;
    }
    let is_member = |name: &[u8]| name.starts_with(b"self.") || name.starts_with(b"this.");
    if is_member(local) || is_member(domain) || b"([".contains(&text.at(end)) {
        return true;
    }
    let line = line_before(text, start, 48);
    let lead = line.trim_ascii_end();
    let in_expression = lead.ends_with(b"return")
        || matches!(line, [.., b' ', b'=' | b'+' | b'*' | b'/', b' '] | [.., b'a'..=b'z', b'(']);
    top.len() > 2
        && in_expression
        && !mentions(line, "mail addr contact author owner user from sender")
}

fn domain_end(text: &ScanText, start: usize) -> Option<usize> {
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
