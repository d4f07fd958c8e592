//! Texts that name environment variables as `${NAME}`, `${NAME:-default}` or `${env:NAME}`.

use std::sync::LazyLock;

use flyball_policies::privacy::Credentials;
use regex::{Captures, Regex};

const PREFIX: &str = "template:";

static VARIABLE: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}"));

/// `text` with the value of each variable. It fails if one is not set and has no default.
pub(crate) fn fill(text: &str) -> Result<String, String> {
    let mut missing = None;
    let filled = VARIABLE.as_ref().map_err(ToString::to_string)?.replace_all(
        text,
        |found: &Captures<'_>| match (std::env::var(&found[1]).ok(), found.get(2)) {
            (Some(value), default) if !value.is_empty() || default.is_none() => value,
            (_, Some(default)) => default.as_str().into(),
            (_, None) => missing.get_or_insert(found[1].to_owned()).clone(),
        },
    );
    missing.map_or(Ok(filled.into()), |name| {
        Err(format!("the environment variable {name} is not set"))
    })
}

/// The values of those variables in `text` that hold a secret.
pub(crate) fn secrets(text: &str) -> Vec<String> {
    let names = VARIABLE.iter().flat_map(|it| it.captures_iter(text)).map(|it| it[1].to_owned());
    names
        .filter_map(|name| std::env::var(&name).ok().filter(|value| is_secret(&name, value)))
        .collect()
}

/// Whether a variable with this name and value holds a secret.
pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let mut credentials = Credentials::default();
    credentials.add_variable(name, value);
    !credentials.is_empty()
}

/// `text` as a word of a command, or an address, that may be stored. A secret in it is left to [`word`].
pub(crate) fn stored(text: &str) -> Result<String, String> {
    let filled = fill(text)?;
    Ok(if secrets(text).is_empty() { filled } else { format!("{PREFIX}{text}") })
}

/// The text that a `stored` word stands for.
pub(crate) fn word(stored: &str) -> Result<String, String> {
    stored.strip_prefix(PREFIX).map_or(Ok(stored.into()), fill)
}
