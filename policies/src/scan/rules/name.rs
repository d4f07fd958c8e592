//! Judges how strongly the name of a setting, a field or a column suggests a secret.

use std::ops::Range;

use super::shape::{has_digit, is_among, mentions, parts};
use crate::scan::text::ScanText;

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
pub(super) const KEYS: &[&str] =
    &["token", "key", "authorization", "auth", "credentials", "credential", "creds", "sig", "salt"];

/// Before `key` or `token`, these say that it is a secret one.
pub(super) const SECRET_USES: &str = "api access secret private auth bearer refresh session encrypt signing master client \
                           license licence account subscription consumer admin service webhook deploy hmac jwt bot app";
/// Before `key` or `token`, these say that it is not.
const OPEN_USES: &str = "public pub publishable cache primary foreign sort partition idempotency page next \
                         continuation row object hash site host ssh gpg map index lookup cancellation sync websocket";
/// After a secret word, these name something about the secret.
const ABOUT: &str = "id ids name names file path dir url uri type hash sha digest fingerprint length len size format \
                     prefix field label header pattern regex endpoint arn version algorithm chars alphabet address";

/// How strongly a setting's name suggests that its value is a secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::scan) enum NameStrength {
    /// The value may be any word.
    Password,
    /// `api_key`, `GITHUB_TOKEN`: the value is a key unless it reads as words.
    Key,
    /// `token`, `pass`, `secret_for_tests`: the value must look random.
    Vague,
    /// `key`: hashes and ids are keys too, so hex is no evidence.
    Weak,
}

/// The word in `name` that most suggests a secret.
pub(super) fn secret_word_in(text: &ScanText, name: Range<usize>) -> Option<Range<usize>> {
    let words = name.clone().filter_map(|at| Some(at..secret_word(text, at)?));
    words
        .filter(|word| word.end <= name.end)
        .min_by_key(|word| strength(text, word, &name).map_or(u8::MAX, |it| it as u8))
}

/// How strongly `name` suggests a secret, if it does at all.
pub(super) fn strength_of(text: &ScanText, name: Range<usize>) -> Option<NameStrength> {
    strength(text, &secret_word_in(text, name.clone())?, &name)
}

fn strength(text: &ScanText, word: &Range<usize>, name: &Range<usize>) -> Option<NameStrength> {
    let (before, after) = (text.slice(name.start, word.start), text.slice(word.end, name.end));
    classify(before, text.slice(word.start, word.end), after)
}

/// The end of the word at `at`, if it suggests a secret.
pub(in crate::scan) fn secret_word(text: &ScanText, at: usize) -> Option<usize> {
    // Most candidates are other words, so the first letters choose the lists to try.
    let end = match text.at(at) | 0x20 {
        b'p' => {
            text.after_any(at, &["pass", "pw"])?;
            text.after_any(at, PASSWORDS).or_else(|| text.after_any(at, SHORT_PASSWORDS))
        }
        b'i' => text.after_any(at, &["identified by"]),
        _ => text
            .after_any(at, KEYS)
            .or_else(|| text.after_any(at, &["secretkey", "secret"]))
            .or_else(|| text.after_any(at, PASSWORDS)),
    }?;
    let goes_on = |byte: u8| {
        byte.is_ascii_lowercase()
            || (byte.is_ascii_uppercase() && text.back(end, 1).is_ascii_uppercase())
    };
    (!goes_on(text.at(end))).then_some(end)
}

pub(super) fn classify(before: &[u8], word: &[u8], after: &[u8]) -> Option<NameStrength> {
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
            () if mentions(previous, SECRET_USES) => NameStrength::Key,
            () if is_among(word, "token") => {
                if is_env {
                    NameStrength::Key
                } else {
                    NameStrength::Vague
                }
            }
            () if is_fused => return None,
            () if is_env => NameStrength::Vague,
            () => NameStrength::Weak,
        }
    } else if is_among(word, "pass passe pwd pw") {
        let owners = "db user admin root smtp mail ftp mysql sql pg redis login proxy store key auth ssh my de bind become";
        match () {
            () if is_fused && !is_among(previous, owners) => return None,
            () if is_env
                || is_among(previous, owners)
                || (is_among(word, "pwd") && before.is_empty()) =>
            {
                NameStrength::Password
            }
            () => NameStrength::Vague,
        }
    } else if is_among(word, "salt") {
        is_env.then_some(NameStrength::Vague)?
    } else if is_among(word, "sig") {
        NameStrength::Weak
    } else if KEYS.iter().any(|key| is_among(word, key)) {
        NameStrength::Vague
    } else {
        NameStrength::Password
    };
    let is_variant = parts(after)
        .all(|part| has_digit(part) || is_among(part, "key prod production dev test staging"));
    Some(if is_variant || name == NameStrength::Weak { name } else { NameStrength::Vague })
}
