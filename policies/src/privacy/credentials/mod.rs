//! What the door must know of credential files that commands can read: their lines and their values.
//!
//! `lines` takes a file apart, and `secrecy` judges its names and values. A secret is hidden wherever
//! it stands. Any other value is hidden only beside its name, so that `3000` stays a number.

mod commands;
mod given;
mod hidden;
mod lines;
mod secrecy;
mod size;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsStr;

use serde_json::Value;

pub use self::hidden::lines_of;
use self::lines::{CredentialItem, Setting};
use self::secrecy::NameSecrecy;
pub use self::size::{LARGEST_BINARY_KEY, TooLarge, is_beyond_keys};
use super::{Naming, is_variables_file};
use crate::scan::{
    Category, LONGEST_KNOWN, LONGEST_LEAD, MatchContext, Scanner, Values, generated_parts,
    is_among, looks_generated,
};

/// A shorter secret would be found in too many other texts, so it is hidden only beside its name.
const SHORTEST_SECRET: usize = 4;
/// A `.env` that a shell reads may have these on lines of their own.
const SHELL_WORDS: &str = "then else fi do done esac";
/// Scripts and pipelines, such as `.envrc` or those in `.azure`, share most of their words with other files.
const PROGRAM_ENDINGS: &[&str] = &[
    ".envrc", ".sh", ".ps1", ".py", ".js", ".mjs", ".cjs", ".yml", ".yaml", ".md", ".bicep", ".tf",
];

/// The content of any number of credential files, in any number of versions.
#[derive(Default)]
pub struct Credentials {
    values: Values,
    /// The size of all that was added.
    bytes: u64,
}

/// What the rest of a file says about one of its settings.
#[derive(Default)]
struct File<'a> {
    is_program: bool,
    /// The values of settings such as `DB_NAME`. A password that equals one is a word of the project.
    public: BTreeSet<&'a str>,
}

impl<'a> File<'a> {
    fn of(items: &[CredentialItem<'a>], is_program: bool) -> Self {
        let value = |item: &CredentialItem<'a>| match item {
            CredentialItem::Setting(it) if NameSecrecy::of(it.name) == NameSecrecy::Public => {
                Some(it.value)
            }
            _ => None,
        };
        Self { is_program, public: items.iter().filter_map(value).collect() }
    }
}

fn is_dotenv(name: &str) -> bool {
    name.starts_with(".env") || name.ends_with(".env")
}

/// Whether a compose file holds a secret of its own, and does not just refer to one.
pub fn holds_secret(compose: &[u8]) -> bool {
    let mut found = Credentials::default();
    found.add_compose(compose);
    !found.is_empty()
}

impl Credentials {
    /// The most bytes of one file.
    pub const MAX_FILE_BYTES: u64 = size::MAX_FILE_BYTES;

    /// Whether there is nothing to hide.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Adds all the content of the credential file `name`, or only its secrets, as of a compose file.
    pub fn add(
        &mut self,
        name: &OsStr,
        only_secrets: bool,
        content: &[u8],
    ) -> Result<(), TooLarge> {
        TooLarge::check(content.len() as u64, self.bytes)?;
        self.bytes += content.len() as u64;
        let lower = name.to_string_lossy().to_ascii_lowercase();
        // Most variables of Terraform are sizes and regions, which the model needs to see.
        if !only_secrets && !is_variables_file(lower.as_bytes()) {
            self.add_file(&lower, content);
        } else if Naming::of(name) == Some(Naming::Compose) {
            self.add_compose(content);
        } else {
            self.add_secrets(&lower, content);
        }
        Ok(())
    }

    fn add_file(&mut self, name: &str, content: &[u8]) {
        for text in lines::decodings(content) {
            if text.contains('\0') {
                // A binary key has no values, so it is known by the text that `cat` prints of it.
                let pieces = text.split('\n').filter(|piece| piece.len() >= 16);
                pieces.for_each(|piece| self.insert(piece, MatchContext::Anywhere));
                continue;
            }
            let items = lines::items(&text, is_dotenv(name));
            let file = File::of(&items, PROGRAM_ENDINGS.iter().any(|it| name.ends_with(it)));
            for item in &items {
                match item {
                    CredentialItem::Setting(setting) => self.add_setting(setting, &file),
                    CredentialItem::Continuation { name, text }
                        if NameSecrecy::of(name) == NameSecrecy::Secret =>
                    {
                        self.add_line(text);
                    }
                    CredentialItem::Continuation { text, .. } | CredentialItem::Text(text)
                        if file.is_program =>
                    {
                        self.add_code(text);
                    }
                    CredentialItem::Continuation { text, .. } => self.add_line(text),
                    CredentialItem::Comment(text) => self.add_comment(text),
                    CredentialItem::Text(text) => {
                        self.add_line(text);
                        lines::passwords(name, text).iter().for_each(|it| self.add_secret(it));
                    }
                }
            }
            if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(&text) {
                self.add_json("", &json);
            }
            self.add_detected(&text, &file);
        }
    }

    fn add_compose(&mut self, content: &[u8]) {
        for text in lines::decodings(content) {
            let items = lines::items(&text, false);
            let file = File::of(&items, true);
            for item in &items {
                match item {
                    CredentialItem::Setting(setting) if secrecy::is_compose_secret(setting) => {
                        self.add_setting(setting, &file);
                    }
                    CredentialItem::Continuation { name, text }
                        if NameSecrecy::of(name) == NameSecrecy::Secret =>
                    {
                        self.add_line(text);
                    }
                    _ => {}
                }
            }
            let inner = text.lines().flat_map(lines::inner_settings);
            inner.filter(secrecy::is_command_secret).for_each(|it| self.add_setting(&it, &file));
            for commands::Password { word, value } in commands::passwords(&text) {
                let setting = Setting { name: "password", lead: "password=", value };
                if secrecy::is_command_secret(&setting) {
                    self.add_setting(&setting, &file);
                    // A known value is found only as a whole word, which it is not after `-p`.
                    if word != value {
                        self.insert(word, MatchContext::Anywhere);
                    }
                }
            }
            self.add_detected(&text, &file);
        }
    }

    /// The secrets that are single words, and so may stand in other files for other reasons.
    pub fn plain_words(&self) -> impl Iterator<Item = &str> {
        let is_word = |value: &str| {
            value.len() < 24
                && value.bytes().all(|it| it.is_ascii_alphabetic() || b"_-".contains(&it))
        };
        let secrets = self.values.iter().filter(|(_, it)| it.contains(&MatchContext::Anywhere));
        secrets.map(|(value, _)| value.as_str()).filter(move |value| is_word(value))
    }

    /// A secret that is in `vocabulary` is hidden only after its name and on a line of its own.
    pub(super) fn into_values(mut self, vocabulary: &BTreeSet<String>) -> Values {
        for word in vocabulary {
            if let Some(contexts) = self.values.get_mut(word)
                && contexts.remove(&MatchContext::Anywhere)
            {
                contexts.insert(MatchContext::Alone);
            }
        }
        self.values
    }

    fn add_setting(&mut self, setting: &Setting<'_>, file: &File<'_>) {
        let Setting { name, lead, value } = *setting;
        // Every Kubernetes manifest has these settings, and a chart's templates refer to their values.
        if matches!(name, "apiVersion" | "kind")
            || (value.starts_with("{{") && value.ends_with("}}"))
        {
            return;
        }
        let kind = NameSecrecy::of(name);
        for form in lines::forms(value) {
            let is_common = secrecy::is_common(&form);
            if is_common && kind != NameSecrecy::Secret {
                // These are the ways in which the file, `env` and `export -p` print it.
                let leads = [lead.to_owned(), format!("{name}="), format!("{name}=\"")];
                leads.into_iter().for_each(|lead| self.insert(&form, MatchContext::Line(lead)));
                continue;
            }
            self.insert(&form, MatchContext::Named(name.into()));
            self.insert(&form, MatchContext::Line(lead.into()));
            if looks_generated(form.as_bytes()) {
                self.add_secret(&form);
                generated_parts(&form).for_each(|part| self.add_secret(part));
            } else if is_common || file.public.contains(&*form) || secrecy::repeats(name, &form) {
                continue;
            } else if kind == NameSecrecy::Secret && !secrecy::is_indirect(&form) {
                self.add_secret(&form);
            } else if kind == NameSecrecy::Other
                && !(file.is_program && name.contains(char::is_lowercase))
            {
                self.insert(&form, MatchContext::Alone);
            }
        }
        self.add_inner_secrets(value);
    }

    fn add_inner_secrets(&mut self, text: &str) {
        let inner = lines::inner_settings(text).into_iter();
        for Setting { value, .. } in
            inner.filter(|it| NameSecrecy::of(it.name) == NameSecrecy::Secret)
        {
            self.add_secret(value);
        }
    }

    /// Adds a line that has no name, such as one of a key.
    fn add_line(&mut self, line: &str) {
        if is_among(line.as_bytes(), SHELL_WORDS) {
            return;
        }
        self.add_inner_secrets(line);
        if secrecy::is_common(line) || line.len() < SHORTEST_SECRET {
            self.insert(line, MatchContext::Alone);
        } else if line.contains(char::is_whitespace) && line.len() < 32 {
            self.insert(line, MatchContext::Line(String::new()));
        } else {
            self.insert(line, MatchContext::Anywhere);
        }
    }

    /// Adds a line of a script. One of a few plain words, such as `use flake`, stands in other scripts too.
    fn add_code(&mut self, line: &str) {
        if line.len() >= 24 || line.contains(|it: char| it.is_ascii_digit() || "\"'=".contains(it))
        {
            self.insert(line, MatchContext::Line(String::new()));
        }
        generated_parts(line).for_each(|part| self.add_secret(part));
        self.add_inner_secrets(line);
    }

    /// A comment of one word is a heading, which other files have too.
    fn add_comment(&mut self, comment: &str) {
        let words = comment.trim_matches(|it: char| !it.is_alphanumeric());
        if !words.chars().all(char::is_alphabetic) {
            self.insert(comment, MatchContext::Line(String::new()));
            generated_parts(comment).for_each(|part| self.add_secret(part));
        }
    }

    fn add_secret(&mut self, value: &str) {
        if !secrecy::is_common(value) && !secrecy::is_indirect(value) {
            let is_short = value.len() < SHORTEST_SECRET;
            self.insert(value, if is_short { MatchContext::Alone } else { MatchContext::Anywhere });
        }
    }

    fn add_json(&mut self, name: &str, json: &Value) {
        match json {
            Value::String(text) if text.contains('\n') => {
                text.lines().filter(|it| !lines::is_marker(it)).for_each(|it| self.add_line(it));
            }
            Value::String(value) if !name.is_empty() => {
                let lead = &format!("{name}\": \"");
                self.add_setting(&Setting { name, lead, value }, &File::default());
            }
            Value::Array(items) => items.iter().for_each(|item| self.add_json(name, item)),
            Value::Object(fields) => fields.iter().for_each(|(name, it)| self.add_json(name, it)),
            _ => {}
        }
    }

    /// Adds what the built-in rules find, such as the password in a URL, to know it on its own too.
    fn add_detected(&mut self, text: &str, file: &File<'_>) {
        let found = Scanner::default().find(text).into_iter();
        // In `${PASSWORD:?message}`, what follows the name is no value.
        let is_operator = |at: usize| {
            let before = text[..at].strip_suffix(':').unwrap_or_default();
            before.trim_end_matches(|it: char| it.is_alphanumeric() || it == '_').ends_with("${")
        };
        let secrets =
            found.filter(|it| it.kind.category() == Category::Secret && !is_operator(it.start));
        for line in secrets.flat_map(|it| text[it.range()].lines()).map(str::trim) {
            // Compose hands `$$NAME` to a container's shell as a variable.
            let is_variable = line.starts_with("$$") && secrecy::is_indirect(&line[1..]);
            // A value that is known already was judged with its name, which says more.
            if !self.values.contains_key(line)
                && !file.public.contains(line)
                && !lines::is_marker(line)
                && !is_variable
            {
                self.add_secret(line);
            }
        }
    }

    fn insert(&mut self, value: &str, context: MatchContext) {
        if value.len() > LONGEST_KNOWN {
            let (first, rest) = value.split_at(value.floor_char_boundary(value.len() / 2));
            self.insert(first, MatchContext::Anywhere);
            self.insert(rest, MatchContext::Anywhere);
        } else if value.chars().any(char::is_alphanumeric) || value.len() >= 6 {
            let context = match context {
                MatchContext::Named(lead) | MatchContext::Line(lead)
                    if lead.len() > LONGEST_LEAD =>
                {
                    MatchContext::Line(String::new())
                }
                context => context,
            };
            self.values.entry(value.to_owned()).or_default().insert(context);
        }
    }
}
