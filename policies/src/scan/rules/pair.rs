//! Secrets whose name stands in a field beside them: `{"name": "API_TOKEN", "value": "..."}`.

use std::ops::Range;

use super::diff::is_marked;
use super::line::ends_line;
use super::name::secret_word_in;
use super::setting::judge;
use super::value::{Joint, Value};
use crate::scan::kind::Finding;
use crate::scan::text::{ScanText, is_base64_url};

/// How far apart the two fields may be, with the prefixes of their lines.
const REACH: usize = 300;

/// The content of the field `value` at `at`, if the field `name` or `key` beside it names a secret.
pub(in crate::scan) fn paired_value(text: &ScanText, at: usize) -> Option<Finding> {
    let end = text.after_any(at, &["value"])?;
    if !b"\"'\\:=> ".contains(&text.at(end))
        || (text.at(end) == b' ' && text.at(text.skip_blanks(end)) != b'=')
    {
        return None;
    }
    let mut value = Value::read(text, at, end)?;
    let value_end = value.start + value.bytes.len();
    let is_data = match value.joint {
        Joint::Loose => false,
        _ if value.is_quoted() => true,
        Joint::Markup => true,
        joint => {
            joint != Joint::Spaced && (ends_line(text, value_end) || text.at(value_end) == b'}')
        }
    };
    if !is_data || value.bytes.len() < 4 {
        return None;
    }
    let name = name_before(text, at).or_else(|| name_after(text, value_end))?;
    value.joint = Joint::Field;
    judge(text, secret_word_in(text, name.clone())?, name, &value)
}

fn name_before(text: &ScanText, value: usize) -> Option<Range<usize>> {
    if text.before(value, 2) == b"- " && text.back(value, 3) != b'\n' {
        return None;
    }
    // An added line belongs with the lines above the removed ones.
    let is_added = is_marked(text, value, b'+');
    let ends_item = |at| b"{}".contains(&text.at(at)) || is_value_field(text, at);
    let is_gone = |at| is_added && is_marked(text, at, b'-');
    let item = (value.saturating_sub(REACH)..value).rev();
    item.take_while(|&at| !ends_item(at) || is_gone(at))
        .find_map(|at| name_field(text, at).filter(|_| !is_gone(at)))
}

fn name_after(text: &ScanText, value_end: usize) -> Option<Range<usize>> {
    let mut lines = 0;
    let item = (value_end..value_end + REACH).take_while(|&at| {
        lines += usize::from(text.at(at) == b'\n');
        let starts_item =
            text.back(at, 1) != b'\n' && text.after_any(at, &["- name", "- key", "/>"]).is_some();
        lines < 2 && !b"{}\0".contains(&text.at(at)) && !starts_item
    });
    item.into_iter().find_map(|at| name_field(text, at))
}

fn is_value_field(text: &ScanText, at: usize) -> bool {
    text.at(at) | 0x20 == b'v' && field(text, at, &["valuefrom", "value"]).is_some()
}

/// The name that the field `name` or `key` at `at` holds.
fn name_field(text: &ScanText, at: usize) -> Option<Range<usize>> {
    if !matches!(text.at(at) | 0x20, b'n' | b'k') {
        return None;
    }
    let start = field(text, at, &["name", "key"])?;
    let end = text.run(start, 96, |byte| is_base64_url(byte) || b"./".contains(&byte));
    // In `hostname:12:` stands the number of a line.
    (end > start && !text.at(start).is_ascii_digit()).then_some(start..end)
}

/// Where the content starts of a field that has one of `names`.
fn field(text: &ScanText, at: usize, names: &[&str]) -> Option<usize> {
    let is_filler = |byte| b"\"'\\ ".contains(&byte);
    let joint = text.run(text.after_any(at, names)?, 12, is_filler);
    let is_joint = b":=>".contains(&text.at(joint)) && text.back(at, 1) != b'/';
    is_joint.then(|| text.run(joint + 1, 12, |byte| is_filler(byte) || byte == b'>'))
}
