//! Secrets that only the name of their setting gives away: `password=...`, `"apiKey": "..."`.

use std::ops::Range;

use super::credential::header_token;
use super::issuer::issued;
use super::line::{self, ends_line, indent};
use super::name::{KEYS, NameStrength, SECRET_USES, classify, secret_word};
use super::shape::{
    has_both_cases, has_digit, has_letter, is_among, is_hex, is_identifier, is_jumble, is_random,
    is_reference, is_stand_in, mentions, parts,
};
use super::value::{JUDGED, Joint, Value};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_base64_url, is_token, is_word};

/// What stands after `password:` or `password=` in code, schemas and prose.
const NOT_VALUES: &str = "true false yes no on off none null nil undefined empty required optional string str text bytes \
                          bool boolean int integer number any object char varchar self this value default unset \
                          prompt ask auto env input example unknown invalid missing incorrect enabled disabled \
                          include omit usize unsigned await";

/// The value of the setting in whose name a secret word starts at `at`.
pub(in crate::scan) fn setting(text: &ScanText, at: usize) -> Option<Finding> {
    let word_end = secret_word(text, at)?;
    let name_end = text.run(word_end, 32, is_base64_url);
    let name_start = line::name_start(text, at);
    let value = Value::read(text, name_start, name_end)?;
    judge(text, at..word_end, name_start..name_end, &value)
}

/// Whether `value` is a secret, in a column whose title has this strength.
pub(super) fn fits_column(name: NameStrength, value: &[u8]) -> bool {
    let is_token = value.len() >= 8 && !value.contains(&b' ');
    let fits = match name {
        NameStrength::Password => {
            value.len() >= 4 && !is_among(value, NOT_VALUES) && !is_among(value, "password")
        }
        NameStrength::Key => is_token && (has_digit(value) || is_random(value)),
        NameStrength::Vague => is_token && has_digit(value) && is_random(value),
        NameStrength::Weak => false,
    };
    fits && (is_jumble(value) || !(is_reference(value) || is_stand_in(value)))
}

/// The `content` of a cell as a finding, if the `name` of its column makes it one.
pub(super) fn column_secret(
    text: &ScanText,
    name: NameStrength,
    Range { start, end }: Range<usize>,
) -> Option<Finding> {
    let kind =
        if name == NameStrength::Password { FindingKind::Password } else { FindingKind::ApiKey };
    fits_column(name, text.slice(start, end)).then_some(Finding::new(kind, start, end))
}

/// `value` as a finding, if the `name` with the secret `word` in it makes it one.
pub(super) fn judge(
    text: &ScanText,
    word: Range<usize>,
    name: Range<usize>,
    value: &Value,
) -> Option<Finding> {
    let (at, word_end, name_start, name_end) = (word.start, word.end, name.start, name.end);
    if value.bytes.len() < 4
        || (value.joint == Joint::Loose && !value.is_quoted() && !has_digit(value.bytes))
    {
        return None;
    }
    if let Some(key) = issued(text, value.start) {
        return Some(key);
    }
    let (before, word, after) =
        (text.slice(name_start, at), text.slice(at, word_end), text.slice(word_end, name_end));
    if is_among(word, "authorization")
        && let Some(start) = text.after_any(value.start, &["token ", "apikey ", "bot "])
    {
        return header_token(text, start, true);
    }
    // In prose a space separates the words of a name: `the API key is ...`.
    let earlier = text.run_back(at.saturating_sub(1), 16, |byte| byte.is_ascii_alphabetic());
    let in_prose = before.is_empty() && is_among(word, "key token") && text.back(at, 1) == b' ';
    let before = Some(text.slice(earlier, at))
        .filter(|it| in_prose && mentions(it, SECRET_USES))
        .unwrap_or(before);
    let name = classify(before, word, after)?;
    if name == NameStrength::Password && is_jumble(value.bytes) {
        return Some(Finding::new(FindingKind::Password, value.start, value.end(text)));
    }
    let real = match name {
        NameStrength::Password => is_password(text, name_start, name_end, value),
        _ => is_key(text, name, value),
    };
    if !real
        || is_program(text, name_start, name_end, value)
        || is_reference(value.bytes)
        || is_stand_in(value.bytes)
        || is_location(value.bytes)
    {
        return None;
    }
    let end = value.end(text);
    let kind = match text.slice(name_start, name_end) {
        name if end - value.start == 40
            && mentions(name, "secret")
            && mentions(name, "aws access") =>
        {
            FindingKind::AwsSecret
        }
        _ if text.after_any(at, KEYS).is_some()
            || (is_among(word, "secret") && !after.is_empty()) =>
        {
            FindingKind::ApiKey
        }
        _ if is_among(word, "secret") && is_random(value.bytes) => FindingKind::ApiKey,
        _ => FindingKind::Password,
    };
    Some(Finding::new(kind, value.start, end))
}

/// Whether the name and value are parts of a program or an identifier that only look like a setting.
fn is_program(text: &ScanText, name_start: usize, name_end: usize, value: &Value) -> bool {
    let (name, bytes) = (text.slice(name_start, name_end), value.bytes);
    let next = text.at(value.start + bytes.len());
    let is_qualified = matches!(
        text.before(name_start, 2),
        [b':' | b'*' | b'}' | b'0'..=b'9' | b'a'..=b'z', b':']
    );
    // `arn:aws:secret:name` has no space, while `app.yml:3:password: value` is a line with its number.
    let is_packed = value.joint == Joint::Colon && text.back(value.start, 1) == b':';
    let is_oid = bytes.iter().all(|byte| b"0123456789.".contains(byte))
        && bytes.iter().filter(|byte| **byte == b'.').count() > 1;
    let is_prose = text.back(value.start, 1) == b'`'
        && bytes.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_');
    if (is_qualified && (is_packed || text.back(name_start, 2) == b':')) || is_oid || is_prose {
        return true;
    }
    if mentions(name, "identified") {
        let is_sql = has_digit(bytes)
            || name[0] == b'I'
            || mentions(text.before(name_start, 96), "user grant");
        return !is_sql || !b"'\"".contains(&text.back(value.start, 1));
    }
    if value.is_quoted() {
        // `SECRET_KEY = "aws_secret_key"` names a field.
        let shared =
            |part: &[u8]| part.len() > 2 && parts(name).any(|own| own.eq_ignore_ascii_case(part));
        return is_identifier(bytes)
            && !has_digit(bytes)
            && parts(bytes).last().is_some_and(shared)
            && parts(name).count() > 1;
    }
    let is_number =
        bytes.strip_prefix(b"-").unwrap_or(bytes).starts_with(b"0x") && bytes.len() < 18;
    let is_borrowed = matches!(bytes, [b'&' | b'*' | b'$', rest @ ..] if rest[0] == b'[' || rest[0] == b':' || is_code(rest));
    let in_statement =
        b",;)".contains(&next) || text.after(value.start + bytes.len(), " =").is_some();
    is_number
        || is_borrowed
        || match value.joint {
            Joint::Tight | Joint::Field => false,
            Joint::Markup => {
                text.back(value.start, 1) == b'>' && next != b'<' && bytes.len() < JUDGED
            }
            Joint::Loose => {
                name.contains(&b'_')
                    && text.skip_blanks(name_end) == value.start
                    && !mentions(text.before(name_start, 4), "env")
            }
            Joint::Spaced => is_identifier(bytes) && (in_statement || bytes.contains(&b'_')),
            Joint::Colon => (is_identifier(bytes) || is_constant(bytes)) && in_statement,
        }
}

/// A path or an address says where a secret is kept.
fn is_location(value: &[u8]) -> bool {
    let rooted = [&b"/"[..], b"./", b"../", b"~/"].iter().any(|root| value.starts_with(root));
    let extension =
        value.rsplit(|&byte| byte == b'.').next().filter(|last| last.len() < value.len());
    (rooted && !(has_both_cases(value) && is_random(value)))
        || mentions(value, ":// :\\ arn: env: file: keychain: command:")
        || extension.is_some_and(|last| {
            is_among(last, "pem key txt json yml yaml crt der html php py js rs")
        })
}

/// Whether an unquoted value reads as an expression: a call, an index, a path of names, a type.
fn is_code(value: &[u8]) -> bool {
    let name = value.iter().take_while(|&&byte| is_word(byte) || byte == b'.').count();
    let is_type = |part: &[u8]| part.ends_with(b"Key") || part.ends_with(b"Token");
    let is_named =
        value[..name].split(|&byte| byte == b'.').any(|it| is_identifier(it) || is_type(it));
    let readable = is_named || !is_random(&value[..name]) || !has_digit(&value[..name]);
    match &value[name..] {
        [] => value.contains(&b'.') && readable && !value[0].is_ascii_digit(),
        [b'(' | b'[' | b'<' | b'{', ..]
        | [b'?']
        | [b':', b':', ..]
        | [b'-', b'>', ..]
        | [b'?' | b'!', b'.' | b'(' | b'[', ..] => readable,
        _ => false,
    }
}

fn is_key(text: &ScanText, name: NameStrength, value: &Value) -> bool {
    let bytes = value.bytes;
    let alphabet = |&byte: &u8| {
        is_token(byte) || (name != NameStrength::Weak && b"!@#$%^&*:|".contains(&byte))
    };
    if value.joint == Joint::Field
        && name != NameStrength::Weak
        && bytes.len() >= 32
        && is_random(bytes)
    {
        return true;
    }
    if bytes.len() < 8
        || !bytes.iter().all(alphabet)
        || bytes.starts_with(b"0x") && bytes.len() < 34
    {
        return false;
    }
    let is_variable = bytes.iter().all(|&byte| is_word(byte))
        && b",;)(".contains(&text.at(value.start + bytes.len()));
    if !value.is_quoted() && (is_code(bytes) || (is_variable && bytes.len() < 20)) {
        return false;
    }
    // `NUMERICIDENTIFIER` and `HTTP2_MAX_STREAMS` are names, however few words can be made out in them.
    let is_short = |part: &[u8]| part.len() <= 12;
    if (is_constant(bytes) && bytes.split(|&byte| byte == b'_').all(is_short))
        || (value.joint == Joint::Loose && bytes.iter().all(u8::is_ascii_uppercase))
    {
        return false;
    }
    let mixed = has_digit(bytes) && has_letter(bytes);
    let drawn = is_random(bytes) && (mixed || (bytes.len() >= 20 && !bytes.contains(&b'_')));
    match name {
        NameStrength::Weak => {
            drawn
                && bytes.len() >= 24
                && has_both_cases(bytes)
                && !is_hex(bytes)
                && value.joint != Joint::Loose
        }
        NameStrength::Vague => {
            drawn && bytes.len() >= if value.joint == Joint::Loose { 16 } else { 10 }
        }
        _ if value.joint == Joint::Loose => drawn && bytes.len() >= 12,
        _ => {
            drawn
                || (mixed
                    && (value.is_quoted() || value.joint != Joint::Spaced)
                    && !is_constant(bytes))
        }
    }
}

/// `SOME_NAME`: the name of a constant or of an environment variable.
fn is_constant(value: &[u8]) -> bool {
    value.contains(&b'_') && value.iter().all(|&byte| is_word(byte) && !byte.is_ascii_lowercase())
}

fn is_password(text: &ScanText, name_start: usize, name_end: usize, value: &Value) -> bool {
    let (name, bytes) = (text.slice(name_start, name_end), value.bytes);
    let has_symbol = bytes.iter().any(|byte| b"!@#$%^&*+=?~".contains(byte));
    let is_plain = !has_digit(bytes) && !has_symbol;
    let repeats_name = is_plain
        && parts(bytes)
            .any(|part| is_among(part, "password passwd passwort pass pwd pw passphrase"));
    if is_among(bytes, NOT_VALUES)
        || is_constant(bytes)
        || bytes.eq_ignore_ascii_case(name)
        || !bytes.iter().any(u8::is_ascii_alphanumeric)
    {
        return false;
    }
    if value.is_quoted() {
        let is_label = bytes.contains(&b' ') && (repeats_name || !mentions(name, "phrase"));
        let in_statement = is_among(name, "password")
            && text.at(name_end) == b' '
            && !has_both_cases(name)
            && name[0] == b'P';
        let stated = value.joint != Joint::Loose || in_statement || mentions(name, "identified");
        let names_a_field =
            repeats_name && (bytes.len() <= 10 || !bytes.iter().all(u8::is_ascii_lowercase));
        return !is_label
            && !names_a_field
            && (stated || (!is_plain && !is_code(bytes) && bytes.len() >= 6));
    }
    if is_code(bytes) || repeats_name || !bytes.is_ascii() && is_plain {
        return false;
    }
    let end = value.start + bytes.len();
    let ends_line = ends_line(text, end);
    let is_env = !name.iter().any(u8::is_ascii_lowercase);
    let in_list = value.joint == Joint::Tight && b";?&".contains(&text.back(name_start, 1));
    if !is_plain {
        let is_variable = bytes.iter().all(|&byte| is_word(byte) && !byte.is_ascii_uppercase())
            && bytes[0].is_ascii_alphabetic()
            && b",;)".contains(&text.at(end))
            && !is_random(bytes);
        return match value.joint {
            Joint::Loose => {
                bytes.len() >= 6
                    && has_letter(bytes)
                    && (!bytes.contains(&b'-') || has_both_cases(bytes) && bytes.len() > 8)
            }
            _ => {
                in_list
                    || !is_variable
                        && (has_letter(bytes) || bytes.len() >= 6 || ends_line && is_env)
            }
        };
    }
    // A bare word is a variable in code, so it counts only where the line reads as configuration.
    let indent = indent(text, name_start);
    let starts_line =
        indent.is_some() && !name.starts_with(b"self.") && !name.starts_with(b"this.");
    let is_type = bytes[0].is_ascii_uppercase() && !is_random(bytes) && !is_env;
    match value.joint {
        Joint::Tight => {
            in_list
                || (is_env && !b",)".contains(&text.at(end)))
                || name[0] == b'-' && !is_type
                || (starts_line && ends_line)
        }
        Joint::Colon => starts_line && ends_line && !is_type && text.back(value.start, 1) == b' ',
        Joint::Spaced => starts_line && ends_line && indent == Some(0) && !bytes.contains(&b'_'),
        Joint::Markup => text.at(end) == b'<',
        Joint::Field => true,
        Joint::Loose => false,
    }
}
