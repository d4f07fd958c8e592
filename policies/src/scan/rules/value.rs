//! Reads the value that follows a setting's name, in the syntaxes that settings are written in.

use super::shape::is_jumble;
use crate::scan::text::{Text, is_alnum, is_word};

/// A value is judged by this much of it, so that a refusal costs little.
pub(super) const JUDGED: usize = 160;
const LONGEST: usize = 8192;

/// What joins a name to its value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Joint {
    /// `name=value`
    Tight,
    /// `name = value`, `name := value`, `name => value`
    Spaced,
    /// `name: value`
    Colon,
    /// `--name value`, `<name>value<`, `name="name" value="value"`
    Markup,
    /// `the name is value`, `name 'value'`, `name("value")`, `("name", "value")`
    Loose,
}

pub(super) struct Value<'a> {
    pub(super) joint: Joint,
    pub(super) start: usize,
    /// The value, or its beginning if it is long.
    pub(super) bytes: &'a [u8],
    quote: Option<u8>,
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

/// The end of a quote at `at`, which may be escaped.
fn quote(text: &Text, at: usize) -> Option<usize> {
    let at = text.run(at, 3, |byte| byte == b'\\');
    is_quote(text.at(at)).then_some(at + 1)
}

fn joint(text: &Text, name_start: usize, name_end: usize) -> Option<(Joint, usize)> {
    let closed = quote(text, name_end);
    let end = text.run(closed.unwrap_or(name_end), 2, |byte| byte == b']' || byte == b'*');
    let at = text.skip_blanks(end);
    let literal = |joint, at| quote(text, text.skip_blanks(at)).map(|_| (joint, at));
    match text.at(at) {
        b'=' if text.at(at + 1) == b'=' => {
            literal(Joint::Loose, text.run(at, 3, |byte| byte == b'='))
        }
        b'=' if text.at(at + 1) == b'>' => literal(Joint::Spaced, at + 2),
        b'=' if at == end && text.at(at + 1) == b' ' => literal(Joint::Spaced, at + 1),
        b'=' => Some((if at == end { Joint::Tight } else { Joint::Spaced }, at + 1)),
        b':' if text.at(at + 1) == b':' => None,
        b':' if text.at(at + 1) == b'=' => Some((Joint::Spaced, at + 2)),
        b':' => {
            let after_type =
                text.run(at + 1, 24, |byte| is_word(byte) || b" &'[]<>?".contains(&byte));
            let typed = text.after(after_type, "=").filter(|_| text.back(after_type, 1) == b' ');
            let colon = (Joint::Colon, text.after(at + 1, "** ").unwrap_or(at + 1));
            Some(typed.and_then(|at| literal(Joint::Spaced, at)).unwrap_or(colon))
        }
        b'>' if at == name_end && text.back(name_start, 1) == b'<' => Some((Joint::Markup, at + 1)),
        b'(' if at == name_end => literal(Joint::Loose, at + 1),
        b',' if closed.is_some() && text.back(name_start, 2) == b'(' => {
            literal(Joint::Loose, at + 1)
        }
        _ if at == end => None,
        _ if closed.is_some() => text.after_any(at, &["value="]).map(|at| (Joint::Markup, at)),
        _ if text.after(name_start, "--").is_some() => Some((Joint::Markup, at)),
        _ => Some((
            Joint::Loose,
            text.after_any(at, &["is: ", "is ", "was ", "to ", "ist ", "est ", "es "])
                .unwrap_or(at),
        )),
    }
}

impl<'a> Value<'a> {
    pub(super) fn read(text: &Text<'a>, name_start: usize, name_end: usize) -> Option<Self> {
        let (joint, at) = joint(text, name_start, name_end)?;
        let at = text.skip_blanks(at);
        // A literal may have a prefix, as in `b"..."`.
        let opened = quote(text, at)
            .or_else(|| b"bru@".contains(&text.at(at)).then(|| quote(text, at + 1))?);
        let start = opened.unwrap_or(at);
        let mut value =
            Self { joint, start, bytes: &[], quote: opened.map(|start| text.back(start, 1)) };
        value.bytes = text.slice(start, value.end_within(text, JUDGED));
        let end = start + value.bytes.len();
        // What follows the closing quote of `"password=" + name + "` is code, not a value.
        let inside_out = value.quote.is_some()
            && value.bytes.first().is_some_and(|byte| b" ,);".contains(byte))
            && !is_jumble(value.bytes);
        let unclosed = value.quote.is_some() && matches!(text.at(end), b'\n' | b'\r');
        (end > start && !inside_out && !unclosed).then_some(value)
    }

    pub(super) fn is_quoted(&self) -> bool {
        self.quote.is_some()
    }

    pub(super) fn end(&self, text: &Text) -> usize {
        self.end_within(text, LONGEST)
    }

    fn end_within(&self, text: &Text, most: usize) -> usize {
        let escaped = self.quote.is_some() && text.back(self.start, 2) == b'\\';
        let mut end = self.start;
        while end - self.start < most {
            let byte = text.at(end);
            let stops = match self.quote {
                _ if byte < b' ' => true,
                Some(_) if byte == b'\\' && !escaped && text.at(end + 1) >= b' ' => {
                    end += 1;
                    false
                }
                Some(quote) => byte == quote || (escaped && byte == b'\\'),
                None if matches!(byte, b'&' | b';' | b',') => starts_next_setting(text, end + 1),
                None if byte == b'<' => text.at(end + 1) == b'/',
                None => byte == b' ' || byte == b'\\' || is_quote(byte),
            };
            if stops {
                break;
            }
            end += 1;
        }
        if self.quote.is_none() {
            let opens = text.slice(self.start, end).iter().any(|byte| b"([{".contains(byte));
            end = text.run_back(end, end - self.start, |byte| {
                b".,;:".contains(&byte) || (!opens && b")]}".contains(&byte))
            });
        }
        text.run(end, 3, |byte| byte & 0xC0 == 0x80)
    }
}

/// Whether `name=` stands at `at`, as in a query or a connection string.
fn starts_next_setting(text: &Text, at: usize) -> bool {
    let end = text.run(at, 32, |byte| is_word(byte) || b" -;".contains(&byte));
    is_alnum(text.at(at)) && text.at(end) == b'='
}
