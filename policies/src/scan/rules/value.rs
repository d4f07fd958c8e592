//! Reads the value that follows a setting's name, in the syntaxes that settings are written in.

use super::margin::{Margin, end_above};
use super::shape::{has_both_cases, is_among, is_jumble, is_random, mentions};
use crate::scan::text::{ScanText, is_alnum, is_base64_url, is_word};

/// A value is judged by this much of it, so that a refusal costs little.
pub(super) const JUDGED: usize = 160;
const LONGEST: usize = 8192;

/// These hash or convert the literal that follows, or begin a quote of three.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "md5(", "sha1(", "sha2(", "crypt(", "password(", "secretstr(", "field(default=", "some(", "string::from(",
    "[]byte(", "convertto-securestring ", "\"\"", "\\\"\\\"", "''",
];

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
    /// `define("name", "value")`, or a field `value` beside a field `name`
    Field,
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
pub(super) fn quote(text: &ScanText, at: usize) -> Option<usize> {
    let at = text.run(at, 3, |byte| byte == b'\\');
    is_quote(text.at(at)).then_some(at + 1)
}

/// Where the literal starts that one of `WRAPPERS` at `at` takes, or else `at`.
fn unwrapped(text: &ScanText, at: usize) -> usize {
    text.after_any(at, WRAPPERS).filter(|&end| quote(text, end).is_some()).unwrap_or(at)
}

fn joint(text: &ScanText, name_start: usize, name_end: usize) -> Option<(Joint, usize)> {
    let closed = quote(text, name_end);
    let end = text.run(closed.unwrap_or(name_end), 2, |byte| byte == b']' || byte == b'*');
    let at = text.skip_blanks(end);
    let literal =
        |joint, at| quote(text, unwrapped(text, text.skip_blanks(at))).map(|_| (joint, at));
    match text.at(at) {
        b'=' if text.at(at + 1) == b'=' => {
            literal(Joint::Loose, text.run(at, 3, |byte| byte == b'='))
        }
        b'=' if text.at(at + 1) == b'>' => literal(Joint::Spaced, at + 2),
        b'=' if at == end && text.at(at + 1) == b' ' => literal(Joint::Spaced, at + 1),
        b'=' => Some((if at == end { Joint::Tight } else { Joint::Spaced }, at + 1)),
        b':' if text.at(at + 1) == b':' => None,
        // `${NAME:?message}` and `${NAME:+other}` give the variable no value.
        b':' if b"?+".contains(&text.at(at + 1)) && text.before(name_start, 2) == b"${" => None,
        // `${NAME:-default}`
        b':' if text.at(at + 1) == b'-' && text.before(name_start, 2) == b"${" => {
            Some((Joint::Field, at + 2))
        }
        b':' if text.at(at + 1) == b'=' => Some((Joint::Spaced, at + 2)),
        b':' => {
            let after_type =
                text.run(at + 1, 24, |byte| is_word(byte) || b" &'[]<>?".contains(&byte));
            let typed = text.after(after_type, "=").filter(|_| text.back(after_type, 1) == b' ');
            let colon = (Joint::Colon, text.after(at + 1, "** ").unwrap_or(at + 1));
            Some(typed.and_then(|at| literal(Joint::Spaced, at)).unwrap_or(colon))
        }
        b'>' if at == name_end && text.back(name_start, 1) == b'<' => {
            let data = text.after(at + 1, "<![CDATA[").map(|start| (Joint::Field, start));
            data.or(Some((Joint::Markup, at + 1)))
        }
        // `<property name="password">value<`
        b'>' if closed == Some(at) && mentions(text.before(name_start, 7), "name=") => {
            let end = text.run(at + 1, JUDGED, |byte| byte > b' ' && byte != b'<');
            text.after(end, "</").map(|_| (Joint::Markup, at + 1))
        }
        b'(' if at == name_end
            && is_among(
                text.slice(at_last_part(text, name_start, name_end), name_end),
                "setpassword withpassword",
            ) =>
        {
            literal(Joint::Spaced, at + 1)
        }
        b'(' if at == name_end => literal(Joint::Loose, at + 1),
        // `env.NAME || "default"`
        b'|' | b'?'
            if is_variable(text.slice(at_last_part(text, name_start, name_end), name_end)) =>
        {
            literal(Joint::Field, text.after_any(at, &["||", "??"])?)
        }
        b'[' if at == name_end => literal(Joint::Spaced, text.after(at, "[] =")?),
        b',' if closed.is_some() => {
            if let Some(end) = text.after(at, ", default=") {
                return literal(Joint::Field, end);
            }
            let first = text.run_back(name_start.checked_sub(1)?, 3, |byte| byte == b'\\');
            let above = end_above(text, first);
            let open = above.unwrap_or_else(|| text.run_back(first, 8, |byte| byte == b' '));
            let callee = text.slice(text.run_back(open.checked_sub(1)?, 24, is_word), open - 1);
            let reads_variable = || {
                is_variable(text.slice(name_start, name_end))
                    && is_among(callee, "get getenv env fetch config")
            };
            let sets = || {
                mentions(callee, "define setenv putenv put_env setproperty setdefault")
                    || reads_variable()
            };
            match text.back(open, 1) {
                b'(' if sets() => {
                    literal(Joint::Field, Margin::of(text, at).0.next_word(text, at + 1))
                }
                b'(' if above.is_none() => literal(Joint::Loose, at + 1),
                _ => None,
            }
        }
        // A row of a table of settings.
        b',' if at == name_end && is_variable(text.slice(name_start, name_end)) => {
            let cell = text.slice(at + 1, text.run(at + 1, JUDGED, is_word));
            (has_both_cases(cell) && is_random(cell)).then_some((Joint::Loose, at + 1))
        }
        // A property list.
        b'<' if text.before(name_start, 5) == b"<key>" => {
            let next = text.run(text.after(at, "</key>")?, JUDGED, |byte| byte != b'<');
            Some((Joint::Field, text.after(next, "<string>")?))
        }
        _ if at == end => None,
        // MySQL's `IDENTIFIED WITH plugin BY 'value'`
        _ if text.before(name_end, 9) == b"_password" && text.after_any(at, &["by "]).is_some() => {
            literal(Joint::Field, at + "by ".len())
        }
        _ if text.before(name_start, 4) == b"ENV " || is_in_netrc(text, name_start) => {
            Some((Joint::Field, at))
        }
        _ if text.before(name_start, 8) == b"#define " => literal(Joint::Spaced, at),
        // Go and Bicep put the type after the name.
        b's' if text.after(at, "string =").is_some() => {
            literal(Joint::Spaced, at + "string =".len())
        }
        _ if closed.is_some() => text.after_any(at, &["value="]).map(|at| (Joint::Markup, at)),
        _ if text.after(name_start, "--").is_some() => Some((Joint::Markup, at)),
        _ => Some((
            Joint::Loose,
            text.after_any(at, &["is: ", "is ", "was ", "to ", "ist ", "est ", "es "])
                .unwrap_or(at),
        )),
    }
}

/// Where the last part of a dotted name starts.
fn at_last_part(text: &ScanText, start: usize, end: usize) -> usize {
    text.run_back(end, end - start, |byte| byte != b'.')
}

fn is_variable(name: &[u8]) -> bool {
    (name.contains(&b'_') || name == b"PASSWORD") && !name.iter().any(u8::is_ascii_lowercase)
}

/// Whether `machine HOST login USER` stands before `at`.
fn is_in_netrc(text: &ScanText, at: usize) -> bool {
    let mut words =
        text.before(at, 200).rsplit(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
    words.nth(1) == Some(b"login") && words.nth(1).is_some_and(|it| it.ends_with(b"machine"))
}

impl<'a> Value<'a> {
    pub(super) fn read(text: &ScanText<'a>, name_start: usize, name_end: usize) -> Option<Self> {
        let (joint, at) = joint(text, name_start, name_end)?;
        let at = text.skip_blanks(at);
        Self::at(
            text,
            joint,
            if joint == Joint::Colon { Self::after_properties(text, at) } else { at },
        )
    }

    /// Where a YAML value starts that may have an anchor or a tag at `at`, as in `&shared` or `!!str`.
    pub(super) fn after_properties(text: &ScanText, at: usize) -> usize {
        let Some(name) = text.after_any(at, &["&", "!!"]) else { return at };
        let end = text.run(name, 64, is_base64_url);
        let is_code = is_among(text.slice(name, end), "mut dyn impl const");
        if end > name && !is_code && text.at(end) == b' ' { text.skip_blanks(end) } else { at }
    }

    /// The value that starts at `at`.
    pub(super) fn at(text: &ScanText<'a>, joint: Joint, at: usize) -> Option<Self> {
        let at = unwrapped(text, at);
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

    pub(super) fn end(&self, text: &ScanText) -> usize {
        self.end_within(text, LONGEST)
    }

    fn end_within(&self, text: &ScanText, most: usize) -> usize {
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
                None if byte == b']' => text.after(end, "]]>").is_some(),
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
fn starts_next_setting(text: &ScanText, at: usize) -> bool {
    let end = text.run(at, 32, |byte| is_word(byte) || b" -;".contains(&byte));
    is_alnum(text.at(at)) && text.at(end) == b'='
}
