//! Secrets that stand below their name, or in the block that it opens: YAML's values on a later line, and the
//! `default` of a Terraform variable or of a template's parameter.

use std::ops::Range;

use super::line::{ends_line, name_start};
use super::margin::{Line, Margin, line_break};
use super::name::{NameStrength, secret_word};
use super::setting::{column_secret, judge};
use super::value::{Joint, Value, quote};
use crate::scan::kind::Finding;
use crate::scan::text::{ScanText, is_base64_url, is_word};

/// The fields of a block that hold the value of its name.
const FIELDS: &[&str] = &["defaultvalue", "default", "value"];
/// How far into a block its value is looked for, and how much of a value of many lines is followed.
const REACH: usize = 4096;
const DEEPEST: usize = 3;

/// A name, and the secret word in it.
struct Name {
    word: Range<usize>,
    whole: Range<usize>,
}

impl Name {
    fn judge(&self, text: &ScanText, value: &Value) -> Option<Finding> {
        judge(text, self.word.clone(), self.whole.clone(), value)
    }
}

/// Adds the value of the name in which a secret word starts at `at`, if it does not follow in the same line.
pub(in crate::scan) fn value_in_block(
    text: &ScanText,
    at: usize,
    found: &mut Vec<Finding>,
) -> Option<()> {
    let word_end = secret_word(text, at)?;
    let name_end = text.run(word_end, 32, is_base64_url);
    let closed = quote(text, name_end);
    let joint = text.skip_blanks(closed.unwrap_or(name_end));
    let name = || Name { word: at..word_end, whole: name_start(text, at)..name_end };
    let rest = match text.at(joint) {
        b':' | b'=' | b'>' => text.skip_blanks(joint + 1),
        b'{' if closed.is_some() || text.before(name().whole.start, 9) == b"variable " => joint,
        _ => return None,
    };
    match (text.at(joint), text.at(rest)) {
        (_, b'{') => found.push(in_braces(text, &name(), rest)?),
        (b':', _) => below_key(text, &name(), rest, found)?,
        (b'=', _) => {
            let end = text.after_any(rest, &["(", "\\\n"]).map_or(rest, |_| rest + 1);
            line_break(text, end)?;
            let line = Margin::of(text, at).0.next_line(text, end)?;
            let value = Value::at(text, Joint::Spaced, line.start).filter(Value::is_quoted)?;
            found.push(name().judge(text, &value)?);
        }
        _ => {
            line_break(text, rest).filter(|_| text.back(name().whole.start, 1) == b'<')?;
            let margin = Margin::of(text, at).0;
            let value = Value::at(text, Joint::Field, margin.next_line(text, rest)?.start)?;
            text.after(margin.next_word(text, value.end(text)), "</")?;
            found.push(name().judge(text, &value)?);
        }
    }
    Some(())
}

/// The default of the Terraform variable at `at`, if its block says that it is sensitive.
pub(in crate::scan) fn sensitive_default(text: &ScanText, at: usize) -> Option<Finding> {
    let name_end = text.run(quote(text, text.after(at, "variable ")?)?, 96, is_base64_url);
    let open = text.after(quote(text, name_end)?, " {")? - 1;
    let (mut is_sensitive, mut default) = (false, None);
    for at in own_words(text, open) {
        let joint = text.after(at, "sensitive").map(|end| text.skip_blanks(end));
        is_sensitive |= joint.is_some_and(|joint| text.after(joint, "= true").is_some());
        default = default.or_else(|| field(text, at).filter(Value::is_quoted));
    }
    let value = default.filter(|_| is_sensitive)?;
    column_secret(text, NameStrength::Password, value.start..value.end(text))
}

/// The value of the field that starts at `at`, if it is one of `FIELDS`.
fn field<'a>(text: &ScanText<'a>, at: usize) -> Option<Value<'a>> {
    let mut value = Value::read(text, at, text.after_any(at, FIELDS)?)?;
    let is_set = matches!(value.joint, Joint::Tight | Joint::Spaced | Joint::Colon);
    value.joint = Joint::Field;
    is_set.then_some(value)
}

fn in_braces(text: &ScanText, name: &Name, open: usize) -> Option<Finding> {
    let values = own_words(text, open).filter_map(|at| field(text, at));
    values.filter(Value::is_quoted).find_map(|value| name.judge(text, &value))
}

/// The start of each word in the block that opens at `open`, apart from those of the blocks within it.
fn own_words(text: &ScanText, open: usize) -> impl Iterator<Item = usize> {
    let depths = (open..open + REACH).scan(0, |depth, at| {
        match text.at(at) {
            b'{' if *depth < DEEPEST => *depth += 1,
            b'}' if *depth > 1 => *depth -= 1,
            b'{' | b'}' | 0 => return None,
            _ => {}
        }
        Some((at, *depth))
    });
    let starts_word = |at| {
        text.at(at).is_ascii_alphabetic()
            && text.starts_word(at)
            && !b"_.".contains(&text.back(at, 1))
    };
    depths.filter(move |&(at, depth)| depth == 1 && starts_word(at)).map(|(at, _)| at)
}

/// Reads what is indented below a YAML key, whose line goes on at `rest`.
fn below_key(text: &ScanText, name: &Name, rest: usize, found: &mut Vec<Finding>) -> Option<()> {
    let rest = Value::after_properties(text, rest);
    let is_text = b"|>".contains(&text.at(rest));
    let end = if is_text { text.run(rest + 1, 2, |it| b"+-123456789".contains(&it)) } else { rest };
    if text.ends_at(end) || !ends_line(text, end) {
        return None;
    }
    let (margin, key) = Margin::of(text, name.whole.start);
    let opened = quote(text, key.start).unwrap_or(key.start);
    // A JSON string may begin with the key. Any other word before it makes it code, as in `if not password:`.
    let opens_string = text.back(name.whole.start, 1) == b'"' && text.at(name.whole.end) == b':';
    if opened < name.whole.start && !opens_string {
        return None;
    }
    let first = margin.next_line(text, end).filter(|it| it.indent > key.indent)?;
    let is_inside = |line: &Line| line.indent >= first.indent && line.start - end < REACH;
    let below = |line: &Line| margin.next_line(text, line.start).filter(is_inside);
    let lines = std::iter::successors(Some(first), below);
    if !is_text && is_key(text, first.start) {
        let fields = lines.filter(|it| it.indent == first.indent);
        let value = fields.filter_map(|it| field(text, it.start)).next()?;
        found.push(name.judge(text, &value).filter(|it| is_whole(text, &value, it))?);
        return Some(());
    }
    let value = Value::at(text, Joint::Field, first.start)?;
    let secret = name.judge(text, &value).filter(|it| is_whole(text, &value, it))?;
    found.push(secret);
    if !value.is_quoted() {
        let further = lines.skip(1).map_while(|it| Value::at(text, Joint::Field, it.start));
        found.extend(further.map(|it| Finding::new(secret.kind, it.start, it.end(text))));
    }
    Some(())
}

/// Whether `value` is more than the first word of a sentence or of an expression.
fn is_whole(text: &ScanText, value: &Value, found: &Finding) -> bool {
    value.is_quoted() || ends_line(text, found.end)
}

fn is_key(text: &ScanText, at: usize) -> bool {
    let end = text.run(at, 96, |byte| is_word(byte) || b"-.$\"'".contains(&byte));
    text.at(end) == b':' && (text.at(end + 1) == b' ' || line_break(text, end + 1).is_some())
}
