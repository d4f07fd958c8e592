//! The keys that are typed into a server's command line or address.

use flyball_policies::privacy::Credentials;
use serde::{Serialize, Serializer};
use url::Url;

use crate::net::key::NOT_STORED;
use crate::net::template::is_secret;

/// A shorter value is more likely a setting than a key.
const SHORTEST_KEY: usize = 8;

/// The keys in `words`: after a flag or in a header named for one, in an address, or of a known form.
pub(super) fn find<'a>(words: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let (mut keys, mut flag) = (Vec::new(), "");
    for word in words {
        let header = word.split_once(':').filter(|_| matches!(flag, "--header" | "-H"));
        let option = word.split_once('=').filter(|it| !it.0.contains(['/', ' ']));
        let (name, value) = header.or(option).unwrap_or((flag, word));
        let name = name.trim_start_matches('-').replace('-', "_");
        let value = value.trim().trim_start_matches("Bearer ");
        keys.extend(is_key(&name, value).then(|| value.to_owned()));
        keys.extend(within(value));
        flag = if word.starts_with('-') && option.is_none() { word } else { "" };
    }
    keys.retain(|it| it.len() >= SHORTEST_KEY && !it.contains("${") && !it.contains(NOT_STORED));
    keys.sort_by_key(|it| std::cmp::Reverse(it.len()));
    keys
}

fn is_key(name: &str, value: &str) -> bool {
    let is_path = value.starts_with(['/', '.', '~', '-']) || value.contains("://");
    let says_key = name.to_ascii_lowercase().ends_with("key") && is_secret(name, value);
    !is_path && (says_key || is_secret(name, "plain words"))
}

/// The keys that `text` shows to be such by their place or their form.
pub(super) fn within(text: &str) -> Vec<String> {
    let mut credentials = Credentials::default();
    credentials.add_variable("ID", text);
    let mut keys = Vec::from_iter(credentials.keys().map(str::to_owned));
    if let Ok(url) = Url::parse(text) {
        keys.extend(url.password().map(str::to_owned));
        let query = url.query().into_iter().flat_map(|it| it.split('&'));
        let query = query.filter_map(|it| it.split_once('=')).filter(|it| is_key(it.0, it.1));
        let path = url.path_segments().into_iter().flatten();
        let path = path.filter(|it| url.scheme().starts_with("http") && is_secret("PART", it));
        keys.extend(query.map(|it| it.1).chain(path).map(str::to_owned));
    }
    keys.retain(|it| !it.is_empty());
    keys
}

pub(super) fn masked(text: &str, keys: &[String]) -> String {
    keys.iter().fold(text.to_owned(), |text, key| text.replace(key, NOT_STORED))
}

/// `words` as they may be stored and shown.
pub(super) fn stored(words: &[String]) -> Vec<String> {
    let keys = find(words);
    words.iter().map(|it| masked(it, &keys)).collect()
}

pub(super) fn serialize_words<S: Serializer>(words: &[String], to: S) -> Result<S::Ok, S::Error> {
    stored(words).serialize(to)
}

pub(super) fn serialize_url<S: Serializer>(url: &Option<String>, to: S) -> Result<S::Ok, S::Error> {
    stored(url.as_slice()).first().serialize(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_and_settings_are_not() {
        let key = "Zr8pQw3Lm9xTk4Vb7Nc2Hs5D";
        let words = |line: &str| Vec::from_iter(line.split('|').map(|it| it.replace("KEY", key)));
        for line in [
            "a|--api-key|KEY",
            "a|--access-token=KEY",
            "a|--header|X-Key: KEY",
            "a|--header|Authorization: Bearer KEY",
            "a|postgresql://app:KEY@db.example/x",
            "https://a.example/s/KEY/mcp",
            "https://a.example/mcp?tavilyApiKey=KEY&v=1",
        ] {
            let masked = line.replace("KEY", NOT_STORED);
            assert_eq!(stored(&words(line)).join("|"), masked);
            assert_eq!(stored(&stored(&words(line))).join("|"), masked);
        }
        for line in [
            "npx|-y|@modelcontextprotocol/server-filesystem|--project-ref|KEY",
            "a|--token-file|./token.json|--auth|--verbose-logs|--sort-key|modified",
            "https://mcp.example.com/v1/streamable-http?toolsets=repositories",
        ] {
            assert_eq!(stored(&words(line)), words(line));
        }
    }
}
