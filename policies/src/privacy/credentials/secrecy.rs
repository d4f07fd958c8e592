//! Judges by its name and its value whether a setting is a secret.

use super::lines::{Setting, default_of};
use crate::scan::{is_among, looks_generated, parts};

/// A name with one of these words is a secret's.
const SECRET_WORDS: &str = "pass passwd pwd pw key keys salt pepper credential credentials creds dsn webhook \
    mnemonic psk";
/// These words make a name a secret's only at its end: `REDIS_AUTH`, but not `AUTH_GUARD`.
const SECRET_LAST_WORDS: &str = "auth authorization pin seed private signature sig cookie otp totp pat license \
    licence hash";
/// After one of these, a key is not a secret one.
const OPEN_KEYS: &str = "public pub publishable cache primary foreign sort partition routing";
/// A name with a word that ends in one of these is a secret's, such as `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwords",
    "passphrase",
    "passwort",
    "secret",
    "token",
    "tokens",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
    "authkey",
    "requirepass",
    "masterauth",
];
/// A name that ends in one of these says where something is or how it behaves, even a secret.
const PUBLIC_ENDINGS: &str = "name names env environment host hostname hosts port user username db database \
    schema dir directory folder path file url uri domain origin origins endpoint region zone level mode \
    driver connection provider method type kind format version image tag prefix locale lang language \
    timezone tz enabled disabled required timeout ttl expiry expires expiration lifetime length size \
    count limit algorithm header app module project service channel branch target profile plugin in \
    seconds minutes hours days ms age rounds broker guard model table policy strategy";

/// Values that stand in many files for other reasons, also the usual passwords of a developer's machine.
const COMMON_VALUES: &str = "true false yes no on off none null nil undefined empty auto default enabled disabled \
    localhost local dev development develop test tests testing stage staging prod production debug info warn \
    warning error trace verbose main master app api web www server client service public private static \
    root admin user guest postgres postgresql pgsql mysql mariadb sqlite mongo mongodb redis rabbitmq minio \
    docker node python database file files log logs cache sync queue stack array smtp http https json text \
    utf8 utf-8 utc en password passwd pass secret secrets token key example sample demo dummy fake mock \
    changeme todo value data config env foo bar baz hello world string object integer number boolean type \
    properties required description path content command pattern offset limit name input output shell";

/// What a setting's name says of its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NameSecrecy {
    /// `DB_PASSWORD`, `SESSION_SALT`.
    Secret,
    /// `DB_HOST`, `PASSWORD_FILE`.
    Public,
    /// The name says nothing.
    Other,
}

impl NameSecrecy {
    pub(super) fn of(name: &str) -> Self {
        let words: Vec<_> =
            parts(name.as_bytes()).filter(|it| it.iter().any(u8::is_ascii_alphabetic)).collect();
        let is_secret = |word: &&[u8]| {
            let lower = word.to_ascii_lowercase();
            is_among(word, SECRET_WORDS)
                || SECRET_ENDINGS.iter().any(|it| lower.ends_with(it.as_bytes()))
        };
        match words[..] {
            [first, ..] if is_among(first, "max min") => Self::Public,
            [.., kind, last] if is_among(kind, OPEN_KEYS) && is_among(last, "key") => Self::Public,
            [.., last] if is_among(last, SECRET_LAST_WORDS) => Self::Secret,
            // Whoever knows the address of a webhook can use it.
            [.., kind, _] if is_among(kind, "webhook") => Self::Secret,
            // `PASSWORD_DB` is the database's password.
            [.., before, last] if is_secret(&before) && is_among(last, "db database user app") => {
                Self::Secret
            }
            [.., last] if is_among(last, PUBLIC_ENDINGS) => Self::Public,
            _ if words.iter().any(is_secret) => Self::Secret,
            _ => Self::Other,
        }
    }
}

/// Whether a value is a small number, an address of this machine or an everyday word.
pub(super) fn is_common(value: &str) -> bool {
    let is_number = value.len() <= 5 && value.bytes().all(|it| b"0123456789.-".contains(&it));
    is_number
        || is_among(value.as_bytes(), COMMON_VALUES)
        || matches!(value, "127.0.0.1" | "0.0.0.0" | "::1")
}

/// Whether a value is a word of its own name, as in `GRAFANA_PASSWORD=grafana`.
pub(super) fn repeats(name: &str, value: &str) -> bool {
    parts(name.as_bytes()).any(|word| word.eq_ignore_ascii_case(value.as_bytes()))
}

/// Whether a value only says where the secret is: in a variable or in a file.
pub(super) fn is_indirect(value: &str) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(|it: char| it.is_ascii_uppercase())
            && name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    });
    let is_expansion = value.starts_with("${") && value.ends_with('}');
    let is_path = ["/", "./", "../", "~/"].iter().any(|it| value.starts_with(it))
        && value.bytes().all(|it| it.is_ascii_lowercase() || b"0123456789/._-~".contains(&it));
    is_variable || is_expansion || is_path
}

/// Whether a setting of a compose file has a secret for its value.
pub(super) fn is_compose_secret(Setting { name, value, .. }: &Setting<'_>) -> bool {
    let value = default_of(value).unwrap_or(value);
    let is_switch = is_among(value.as_bytes(), "true false yes no on off none null 0 1");
    // An alias and a list refer to other parts of the file, and `$name` to the environment.
    let is_reference = is_indirect(value)
        || value.starts_with(['[', '{'])
        || value.strip_prefix(['*', '&', '$']).is_some_and(|rest| {
            rest.bytes().all(|it| it.is_ascii_lowercase() || b"-_".contains(&it))
        });
    if value.is_empty() || is_switch || is_reference {
        return false;
    }
    match NameSecrecy::of(name) {
        NameSecrecy::Secret => true,
        // Compose's own keys are in lower case, and their long values are digests.
        NameSecrecy::Other => {
            !name.contains(char::is_lowercase) && looks_generated(value.as_bytes())
        }
        NameSecrecy::Public => false,
    }
}

/// Whether a setting in a command of a compose file has a secret for its value.
///
/// Compose hands `$$NAME` to the container's shell as `$NAME`, so that is a reference too.
pub(super) fn is_command_secret(setting: &Setting<'_>) -> bool {
    let value = setting.value.strip_prefix('$').filter(|it| it.starts_with('$'));
    let value = value.unwrap_or(setting.value);
    !value.starts_with("$(") && is_compose_secret(&Setting { value, ..*setting })
}
