//! Learns only the secrets of what a job is given on purpose: a variable, a named file, git's settings.

use serde_json::Value;

use super::lines::{self, CredentialItem, Setting};
use super::secrecy::{self, NameSecrecy};
use super::{Credentials, File, is_dotenv};
use crate::scan::{MatchContext, generated_parts, looks_generated};
use crate::spelling::windows::has_drive_root;

/// The lengths of a secret that is safe to replace even within a longer word.
const KEY_LENGTHS: std::ops::RangeInclusive<usize> = 8..=256;

impl Credentials {
    /// Adds the value of a variable if it is a secret, and else any secret within it.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let value = value.trim();
        match NameSecrecy::of(name) {
            NameSecrecy::Secret if value.contains('\n') => {
                let lines = value.lines().map(str::trim).filter(|it| !lines::is_marker(it));
                lines.filter(|it| it.len() >= 8).for_each(|it| self.add_secret(it));
            }
            NameSecrecy::Secret if !secrecy::repeats(name, value) => self.add_secret(value),
            NameSecrecy::Other if is_bare_token(value) && !names_a_version(name) => {
                self.add_secret(value);
            }
            _ => {}
        }
        if let Ok(json) = serde_json::from_str(value) {
            self.add_json_secrets("", &json);
        }
        self.add_inner_secrets(value);
        self.add_addresses(value);
        self.add_detected(value, &File::default());
    }

    /// The secrets that can be treated as the job's own keys, since no ordinary text holds them by chance.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let secrets = self.values.iter().filter(|(_, it)| it.contains(&MatchContext::Anywhere));
        let values = secrets.map(|(value, _)| value.as_str());
        values.filter(|it| {
            KEY_LENGTHS.contains(&it.len()) && it.contains(|it: char| it.is_ascii_digit())
        })
    }

    /// Adds the secrets of the file `name`, and leaves its other content readable.
    pub(super) fn add_secrets(&mut self, name: &str, content: &[u8]) {
        self.add_compose(content);
        for text in lines::decodings(content) {
            let items = lines::items(&text, is_dotenv(name));
            let file = File::of(&items, false);
            for item in &items {
                match item {
                    CredentialItem::Setting(it) if secrecy::is_compose_secret(it) => {
                        self.add_setting(it, &file);
                    }
                    CredentialItem::Setting(Setting { name, value, .. })
                        if name.to_ascii_lowercase().ends_with("extraheader") =>
                    {
                        value
                            .split_whitespace()
                            .skip(1)
                            .last()
                            .into_iter()
                            .for_each(|it| self.add_secret(it));
                    }
                    CredentialItem::Text(line) => {
                        lines::passwords(name, line).iter().for_each(|it| self.add_secret(it));
                    }
                    _ => {}
                }
            }
            if is_bare_token(text.trim()) {
                self.add_secret(text.trim());
            }
            if let Ok(json) = serde_json::from_str(&text) {
                self.add_json_secrets("", &json);
            }
            self.add_addresses(&text);
        }
    }

    fn add_json_secrets(&mut self, name: &str, json: &Value) {
        match json {
            Value::String(_) if NameSecrecy::of(name) == NameSecrecy::Secret => {
                self.add_json(name, json)
            }
            Value::Array(items) => items.iter().for_each(|it| self.add_json_secrets(name, it)),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, it)| self.add_json_secrets(name, it))
            }
            _ => {}
        }
    }

    /// Adds the password of each URL in `text`, and its user if that is a token.
    fn add_addresses(&mut self, text: &str) {
        for rest in text.split("://").skip(1) {
            let authority = rest.split(|it: char| it.is_whitespace() || "/\"".contains(it)).next();
            let Some((account, _)) = authority.and_then(|it| it.rsplit_once('@')) else { continue };
            let (user, password) = account.split_once(':').unwrap_or((account, ""));
            let is_password =
                !password.is_empty() && password != "x-oauth-basic" && password != user;
            let secrets = [is_password.then_some(password), is_bare_token(user).then_some(user)];
            for secret in secrets.into_iter().flatten() {
                self.add_secret(secret);
                // A credential helper prints the value without its escapes.
                let decoded = url::form_urlencoded::parse(secret.as_bytes()).next();
                decoded
                    .filter(|_| secret.contains('%'))
                    .into_iter()
                    .for_each(|(it, _)| self.add_secret(&it));
            }
        }
    }
}

/// Whether a text is one word, of which all or a part looks generated.
fn is_bare_token(text: &str) -> bool {
    !text.contains(char::is_whitespace)
        && !text.contains("://")
        && !text.starts_with(['/', '{'])
        && !has_drive_root(text)
        && (looks_generated(text.as_bytes()) || generated_parts(text).next().is_some())
}

/// Whether a variable such as `GITHUB_SHA` or `BUILD_ID` holds an id that the model may need.
fn names_a_version(name: &str) -> bool {
    let last = name.rsplit('_').next().unwrap_or_default();
    ["SHA", "COMMIT", "REF", "REV", "REVISION", "ID", "DIGEST"]
        .iter()
        .any(|it| last.eq_ignore_ascii_case(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_with_a_generated_name_is_no_token() {
        let name = "k8Jd92LmQx7Zp4Rt6Vw1Yb3Nc5";
        assert!(is_bare_token(&format!(r"t\{name}")));
        assert!(!is_bare_token(&format!("/t/{name}")) && !is_bare_token(&format!(r"C:\t\{name}")));
    }
}
