//! Where a key is kept, and how it is fetched.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flyball_actors::os::Resolve;
use secrecy::{ExposeSecret, SecretString};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{key_command, template};

/// What is stored and shown in the place of a raw key.
pub(crate) const NOT_STORED: &str = "<raw key, not stored>";
const MAX_KEY_FILE_BYTES: u64 = 16 * 1024;

/// A key, or where to find it: `"env:NAME"`, `"file:PATH"`, `"keychain:ENTRY"`, `"command:LINE"`,
/// `"template:TEXT"` with `${NAME}` for a variable, or the key itself.
///
/// A raw key is never serialised or shown by `Debug`.
#[derive(Clone)]
pub struct KeySource(KeyLocation);

#[derive(Clone)]
enum KeyLocation {
    Env(String),
    File(PathBuf),
    Keychain(String),
    /// A shell line, and the job's workspace once that is known.
    Command(String, Option<PathBuf>),
    Template(String),
    Raw(SecretString),
    NotStored,
}

impl KeySource {
    /// A value from another program's settings, in which only `${NAME}` has a meaning.
    pub(crate) fn of_text(text: &str) -> Self {
        let plain = Self::from(text);
        if plain.raw().is_some() && !text.contains("${") {
            plain
        } else {
            Self(KeyLocation::Template(text.into()))
        }
    }

    pub(crate) fn template(&self) -> Option<&str> {
        if let KeyLocation::Template(text) = &self.0 { Some(text) } else { None }
    }

    /// The environment variable that holds the key, if one does.
    pub fn variable(&self) -> Option<&str> {
        if let KeyLocation::Env(name) = &self.0 { Some(name) } else { None }
    }

    /// The file that holds the key, if one does.
    pub fn file(&self) -> Option<&Path> {
        if let KeyLocation::File(path) = &self.0 { Some(path) } else { None }
    }

    /// The files and the folders of programs that a command depends on, as far as its line and `PATH` show.
    pub(crate) fn programs(&self) -> Vec<PathBuf> {
        let KeyLocation::Command(line, _) = &self.0 else { return Vec::new() };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let all = key_command::named_paths(line)
            .chain(std::env::split_paths(&path).filter(|it| it.is_absolute()));
        all.filter_map(|it| it.resolved().ok()).collect()
    }

    pub(crate) fn raw(&self) -> Option<&str> {
        if let KeyLocation::Raw(key) = &self.0 { Some(key.expose_secret()) } else { None }
    }

    /// Restores the raw key from `earlier`, since serialising leaves it out.
    pub(crate) fn keep_raw(&mut self, earlier: Option<&Self>) {
        if let (KeyLocation::NotStored, Some(earlier)) = (&self.0, earlier) {
            self.clone_from(earlier);
        }
    }

    pub(crate) fn anchor(&mut self, folder: &Path) {
        match &mut self.0 {
            KeyLocation::File(path) => *path = anchored(path, folder),
            KeyLocation::Command(_, workspace) => *workspace = Some(folder.into()),
            _ => {}
        }
    }

    /// Fetches the key. An error never holds any of it.
    pub(crate) fn fetch(&self) -> Result<String, String> {
        let (found, place) = match &self.0 {
            KeyLocation::Raw(key) => return Ok(key.expose_secret().to_owned()),
            KeyLocation::Template(text) => return template::fill(text),
            KeyLocation::NotStored => {
                return Err("it was given as a raw key, which is never stored: set it again, \
                    as `env:NAME`, `file:PATH` or `keychain:ENTRY`"
                    .into());
            }
            // `VarError` would print a value that is not Unicode.
            KeyLocation::Env(name) => match std::env::var_os(name) {
                Some(key) => (Ok(key.to_string_lossy().into_owned()), format!("variable {name}")),
                None => return Err(format!("the environment variable {name} is not set")),
            },
            KeyLocation::File(path) => (
                read_text(path, MAX_KEY_FILE_BYTES).map_err(|error| error.to_string()),
                format!("file {}", path.display()),
            ),
            KeyLocation::Keychain(entry) => {
                let (service, account) = entry.split_once('/').unwrap_or(("flyball", entry));
                let key = keyring::Entry::new(service, account).and_then(|it| it.get_password());
                let place = format!("keychain entry `{account}` of the service `{service}`");
                let in_desktop = |error| {
                    key_command::from_desktop(service, account)
                        .map_err(|why| format!("{error}; and `secret-tool` {why}"))
                };
                (key.or_else(in_desktop), place)
            }
            KeyLocation::Command(line, workspace) => (
                key_command::run(line, workspace.as_deref()).map_err(|why| format!("it {why}")),
                "output of the command".into(),
            ),
        };
        match found.map_err(|error| format!("cannot read the {place}: {error}"))?.trim() {
            "" => Err(format!("the {place} is empty")),
            key if key.contains(['\r', '\n']) => {
                Err(format!("the {place} has several lines: it must hold only the key"))
            }
            key => Ok(key.to_owned()),
        }
    }
}

/// Resolves `path` against `folder`, and expands `~` to the home folder.
pub(crate) fn anchored(path: &Path, folder: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// Reads a regular file of at most `limit` bytes, without its byte order mark.
pub(crate) fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    // Opening a pipe that nobody writes to would never return.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Whether a header of this name is treated as a secret, even when its value is given literally.
pub(crate) fn is_secret_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = ["auth", "key", "token", "secret", "password", "credential", "cookie", "signature"];
    words.iter().any(|word| name.contains(word))
}

/// Serialises headers. The values of those that are not secret are kept, since a resume needs them.
pub(crate) fn serialize_headers<S: Serializer>(
    headers: &BTreeMap<String, KeySource>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(headers.iter().map(|(name, value)| match value.raw() {
        Some(plain) if !is_secret_header(name) => (name, plain.to_owned()),
        _ => (name, value.to_string()),
    }))
}

impl<T: AsRef<str>> From<T> for KeySource {
    fn from(text: T) -> Self {
        let text = text.as_ref().trim();
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        Self(match kind.trim_end().to_ascii_lowercase().as_str() {
            "env" => KeyLocation::Env(rest.trim_start().into()),
            "file" => KeyLocation::File(rest.trim_start().into()),
            "keychain" => KeyLocation::Keychain(rest.trim_start().into()),
            "command" => KeyLocation::Command(rest.trim_start().into(), None),
            "template" => KeyLocation::Template(rest.into()),
            _ if text == NOT_STORED => KeyLocation::NotStored,
            _ => KeyLocation::Raw(text.into()),
        })
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            KeyLocation::Env(name) => write!(f, "env:{name}"),
            KeyLocation::File(path) => write!(f, "file:{}", path.display()),
            KeyLocation::Keychain(entry) => write!(f, "keychain:{entry}"),
            KeyLocation::Command(line, _) => write!(f, "command:{line}"),
            KeyLocation::Template(text) => write!(f, "template:{text}"),
            KeyLocation::Raw(key) if key.expose_secret().is_empty() => Ok(()),
            KeyLocation::Raw(_) | KeyLocation::NotStored => f.write_str(NOT_STORED),
        }
    }
}

impl fmt::Debug for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl PartialEq for KeySource {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw() && self.to_string() == other.to_string()
    }
}

impl Serialize for KeySource {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for KeySource {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // serde's own error would quote a key that was typed as a number.
        match Value::deserialize(from)? {
            Value::String(text) => Ok(text.into()),
            _ => Err(D::Error::custom(r#"expected text in quotes, such as "env:NAME""#)),
        }
    }
}
