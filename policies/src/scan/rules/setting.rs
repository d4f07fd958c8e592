//! Secrets that only the name of their setting gives away: `password=...`, `"apiKey": "..."`.

use super::credential::header_token;
use super::issuer::issued;
use super::shape::{
    has_both_cases, has_digit, has_letter, is_among, is_hex, is_identifier, is_jumble, is_random,
    is_reference, is_stand_in, mentions, parts,
};
use super::value::{JUDGED, Joint, Value};
use crate::scan::kind::{Finding, Kind};
use crate::scan::text::{Text, is_base64_url, is_token, is_word};

const PASSWORDS: &[&str] = &[
    "password",
    "passwort",
    "passwd",
    "passphrase",
    "passcode",
    "kennwort",
    "wachtwoord",
    "senha",
    "aseña",
];
const SHORT_PASSWORDS: &[&str] = &["passe", "pass", "pwd", "pw"];
const KEYS: &[&str] =
    &["token", "key", "authorization", "auth", "credentials", "credential", "creds", "sig"];

/// Before `key` or `token`, these say that it is a secret one.
const SECRET_USES: &str = "api access secret private auth bearer refresh session encrypt signing master client \
                           license licence account subscription consumer admin service webhook deploy hmac jwt bot app";
/// Before `key` or `token`, these say that it is not.
const OPEN_USES: &str = "public pub publishable cache primary foreign sort partition idempotency page next \
                         continuation row object hash site host ssh gpg map index lookup cancellation sync websocket";
/// After a secret word, these name something about the secret.
const ABOUT: &str = "id ids name names file path dir url uri type hash sha digest fingerprint length len size format \
                     prefix field label header pattern regex endpoint arn version algorithm chars alphabet address";
/// What stands after `password:` or `password=` in code, schemas and prose.
const NOT_VALUES: &str = "true false yes no on off none null nil undefined empty required optional string str text bytes \
                          bool boolean int integer number any object char varchar self this value default unset \
                          prompt ask auto env input example unknown invalid missing incorrect enabled disabled \
                          include omit usize unsigned await";

/// How much a name says.
#[derive(Clone, Copy, PartialEq)]
enum Name {
    /// The value may be any word.
    Password,
    /// `api_key`, `GITHUB_TOKEN`: the value is a key unless it reads as words.
    Key,
    /// `token`, `pass`, `secret_for_tests`: the value must look drawn by lot.
    Vague,
    /// `key`: hashes and ids are keys too, so hex is no evidence.
    Weak,
}

/// The value of the setting in whose name a secret word starts at `at`.
pub(in crate::scan) fn setting(text: &Text, at: usize) -> Option<Finding> {
    let word_end = secret_word(text, at)?;
    let name_end = text.run(word_end, 32, is_base64_url);
    let name_start = text.run_back(at, 64, |byte| is_base64_url(byte) || byte == b'.');
    let value = Value::read(text, name_start, name_end)?;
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
    // In prose a space parts the words of a name: `the API key is ...`.
    let earlier = text.run_back(at.saturating_sub(1), 16, |byte| byte.is_ascii_alphabetic());
    let in_prose = before.is_empty() && is_among(word, "key token") && text.back(at, 1) == b' ';
    let before = Some(text.slice(earlier, at))
        .filter(|it| in_prose && mentions(it, SECRET_USES))
        .unwrap_or(before);
    let name = classify(before, word, after)?;
    if name == Name::Password && is_jumble(value.bytes) {
        return Some(Finding::new(Kind::Password, value.start, value.end(text)));
    }
    let real = match name {
        Name::Password => is_password(text, name_start, name_end, &value),
        _ => is_key(text, name, &value),
    };
    if !real
        || is_program(text, name_start, name_end, &value)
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
            Kind::AwsSecret
        }
        _ if text.after_any(at, KEYS).is_some()
            || (is_among(word, "secret") && !after.is_empty()) =>
        {
            Kind::ApiKey
        }
        _ if is_among(word, "secret") && is_random(value.bytes) => Kind::ApiKey,
        _ => Kind::Password,
    };
    Some(Finding::new(kind, value.start, end))
}

fn secret_word(text: &Text, at: usize) -> Option<usize> {
    let end = [PASSWORDS, SHORT_PASSWORDS, KEYS, &["secretkey", "secret", "identified by"]]
        .iter()
        .find_map(|words| text.after_any(at, words))?;
    let goes_on = |byte: u8| {
        byte.is_ascii_lowercase()
            || (byte.is_ascii_uppercase() && text.back(end, 1).is_ascii_uppercase())
    };
    (!goes_on(text.at(end))).then_some(end)
}

fn classify(before: &[u8], word: &[u8], after: &[u8]) -> Option<Name> {
    let previous = parts(before).last().unwrap_or_default();
    let is_env = !before.is_empty() && !before.iter().chain(word).any(u8::is_ascii_lowercase);
    let is_fused = before.last().is_some_and(|last| {
        last.is_ascii_alphabetic() && last.is_ascii_lowercase() == word[0].is_ascii_lowercase()
    });
    if parts(after).any(|part| is_among(part, ABOUT)) || is_among(previous, "hashed") {
        return None;
    }
    let name = if is_among(word, "key token") {
        match () {
            () if is_among(previous, OPEN_USES) => return None,
            () if mentions(previous, SECRET_USES) => Name::Key,
            () if is_among(word, "token") => {
                if is_env {
                    Name::Key
                } else {
                    Name::Vague
                }
            }
            () if is_fused => return None,
            () if is_env => Name::Vague,
            () => Name::Weak,
        }
    } else if is_among(word, "pass passe pwd pw") {
        let owners = "db user admin root smtp mail ftp mysql sql pg redis login proxy store key auth ssh my de";
        match () {
            () if is_fused && !is_among(previous, owners) => return None,
            () if is_env
                || is_among(previous, owners)
                || (is_among(word, "pwd") && before.is_empty()) =>
            {
                Name::Password
            }
            () => Name::Vague,
        }
    } else if is_among(word, "sig") {
        Name::Weak
    } else if KEYS.iter().any(|key| is_among(word, key)) {
        Name::Vague
    } else {
        Name::Password
    };
    let is_variant = parts(after)
        .all(|part| has_digit(part) || is_among(part, "key prod production dev test staging"));
    Some(if is_variant || name == Name::Weak { name } else { Name::Vague })
}

/// Whether the name and value are parts of a program or an identifier that only look like a setting.
fn is_program(text: &Text, name_start: usize, name_end: usize, value: &Value) -> bool {
    let (name, bytes) = (text.slice(name_start, name_end), value.bytes);
    let next = text.at(value.start + bytes.len());
    let is_qualified = matches!(
        text.before(name_start, 2),
        [b':' | b'*' | b'}' | b'0'..=b'9' | b'a'..=b'z', b':']
    );
    let is_oid = bytes.iter().all(|byte| b"0123456789.".contains(byte))
        && bytes.iter().filter(|byte| **byte == b'.').count() > 1;
    let is_prose = text.back(value.start, 1) == b'`'
        && bytes.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_');
    if (is_qualified && (value.joint == Joint::Colon || text.back(name_start, 2) == b':'))
        || is_oid
        || is_prose
    {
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
    let is_number = bytes.starts_with(b"0x") && bytes.len() < 18;
    let is_borrowed = matches!(bytes, [b'&' | b'*' | b'$', rest @ ..] if rest[0] == b'[' || rest[0] == b':' || is_code(rest));
    let in_statement =
        b",;)".contains(&next) || text.after(value.start + bytes.len(), " =").is_some();
    is_number
        || is_borrowed
        || match value.joint {
            Joint::Tight => false,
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
        || mentions(value, ":// :\\ arn: env: file: keychain:")
        || extension.is_some_and(|last| {
            is_among(last, "pem key txt json yml yaml crt der html php py js rs")
        })
}

/// Whether an unquoted value reads as an expression: a call, an index, a path of names, a type.
fn is_code(value: &[u8]) -> bool {
    let name = value.iter().take_while(|&&byte| is_word(byte) || byte == b'.').count();
    let is_named = value[..name].split(|&byte| byte == b'.').any(is_identifier);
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

fn is_key(text: &Text, name: Name, value: &Value) -> bool {
    let bytes = value.bytes;
    let alphabet =
        |&byte: &u8| is_token(byte) || (name != Name::Weak && b"!@#$%^&*:|".contains(&byte));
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
    let mixed = has_digit(bytes) && has_letter(bytes);
    let drawn = is_random(bytes) && (mixed || (bytes.len() >= 20 && !bytes.contains(&b'_')));
    match name {
        Name::Weak => {
            drawn
                && bytes.len() >= 24
                && has_both_cases(bytes)
                && !is_hex(bytes)
                && value.joint != Joint::Loose
        }
        Name::Vague => drawn && bytes.len() >= if value.joint == Joint::Loose { 16 } else { 10 },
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

fn is_password(text: &Text, name_start: usize, name_end: usize, value: &Value) -> bool {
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
    let ends_line = matches!(text.at(text.skip_blanks(end)), 0 | b'\n' | b'\r' | b'#');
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
    let margin = text.run_back(name_start, 40, |byte| b" \t-".contains(&byte));
    let starts_line =
        text.back(margin, 1) == b'\n' && !name.starts_with(b"self.") && !name.starts_with(b"this.");
    let is_type = bytes[0].is_ascii_uppercase() && !is_random(bytes) && !is_env;
    match value.joint {
        Joint::Tight => {
            in_list
                || (is_env && !b",)".contains(&text.at(end)))
                || name[0] == b'-' && !is_type
                || (starts_line && ends_line)
        }
        Joint::Colon => starts_line && ends_line && !is_type && text.back(value.start, 1) == b' ',
        Joint::Spaced => starts_line && ends_line && margin == name_start && !bytes.contains(&b'_'),
        Joint::Markup => text.at(end) == b'<',
        Joint::Loose => false,
    }
}
