//! The places that downloads may come from.

use std::fmt;
use std::str::FromStr;

use url::Url;

/// The well-known model and package hubs, with the hosts that they redirect to.
pub const DEFAULT_SOURCES: &[&str] = &[
    "https://huggingface.co/",
    "https://*.huggingface.co/",
    "https://*.hf.co/",
    "https://registry.ollama.ai/",
    "https://registry.npmjs.org/",
    "https://files.pythonhosted.org/",
    "https://static.crates.io/",
    "https://github.com/",
    "https://release-assets.githubusercontent.com/",
    "https://objects.githubusercontent.com/",
];

/// A scheme, a host or `*.` and a domain, a port, and the start of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedSource(Url);

impl TrustedSource {
    /// Whether `url` lies within this source.
    pub fn admits(&self, url: &Url) -> bool {
        let (Some(own), Some(host)) = (self.0.host_str(), url.host_str()) else { return false };
        let on_host = match own.strip_prefix('*') {
            Some(domain) => url.domain().is_some_and(|it| it.ends_with(domain)),
            None => own == host,
        };
        let folder = self.0.path().trim_end_matches('/');
        let below = |rest: &str| {
            // A server may decode these escapes before it resolves `..`, and so leave the trusted path.
            let hides_a_step =
                ["%2f", "%5c", "..;"].iter().any(|it| rest.to_lowercase().contains(it));
            (rest.is_empty() || rest.starts_with('/')) && (folder.is_empty() || !hides_a_step)
        };
        on_host
            && url.scheme() == self.0.scheme()
            && url.port_or_known_default() == self.0.port_or_known_default()
            && !has_login(url)
            && url.path().strip_prefix(folder).is_some_and(below)
    }
}

fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

impl FromStr for TrustedSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let is_source = |url: &Url| {
            let host = url.host_str().unwrap_or_default();
            let domain = host.strip_prefix("*.").filter(|it| it.contains('.')).unwrap_or(host);
            matches!(url.scheme(), "http" | "https")
                && !domain.contains('*')
                && !has_login(url)
                && url.query().or(url.fragment()).is_none()
        };
        Url::parse(&whole).ok().filter(is_source).map(Self).ok_or_else(|| {
            format!(
                "`{text}` is not a source; write `https://example.com/folder/` or `*.example.com`"
            )
        })
    }
}

impl fmt::Display for TrustedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(source: &str, url: &str) -> bool {
        source.parse::<TrustedSource>().unwrap().admits(&url.parse().unwrap())
    }

    #[test]
    fn a_source_admits_its_own_scheme_host_port_and_folder_only() {
        assert!(admits("Hub.example/org", "https://hub.example:443/org/a.bin?x=1"));
        for url in [
            "http://hub.example/org/a",
            "https://hub.example:8443/org/a",
            "https://hub.example.other.example/org/a",
            "https://hub.example@other.example/org/a",
            "https://user@hub.example/org/a",
            "https://sub.hub.example/org/a",
            "https://hub.example/organ/a",
            "https://hub.example/org/../a",
            "https://hub.example/org/%2e%2e/a",
            "https://hub.example/org/..%2Fa",
        ] {
            assert!(!admits("hub.example/org", url), "{url}");
        }
    }

    #[test]
    fn a_star_stands_for_whole_labels() {
        assert!(admits("*.hub.example", "https://a.b.hub.example/x"));
        assert!(!admits("*.hub.example", "https://otherhub.example/x"));
        for bad in ["*", "*.com", "*hub.example", "ftp://hub.example", "", "a.example/?q"] {
            assert!(bad.parse::<TrustedSource>().is_err(), "{bad}");
        }
        assert!(
            DEFAULT_SOURCES
                .iter()
                .all(|it| it.parse::<TrustedSource>().unwrap().to_string() == *it)
        );
    }
}
