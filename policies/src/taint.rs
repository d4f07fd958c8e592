//! Whether a job has taken in both untrusted text and private data, and what follows from that.
//!
//! Nothing here looks at what a text says, so no wording can get round it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use crate::network::Domains;
use crate::verdict::{Decision, Verdict};

/// The most URLs that a job remembers from its task and pages.
pub const MAX_URLS: usize = 2048;
/// The most fetches of remembered URLs once a job is tainted. Each choice among them can carry a
/// few bits out.
pub const MAX_PASSES: u32 = 16;

/// The rule of a verdict that follows `on_taint`.
pub const RULE: &str = "on_taint";
/// Why a call follows `on_taint`.
pub const REASON: &str = "the job has taken in both untrusted text and private data, and this call could carry data out (`policy.on_taint`)";
/// The rule that lets a remembered URL go.
pub const KNOWN_URL_RULE: &str = "on_taint:known_url";

/// What one call or message adds to a job's [`Taint`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaintDelta {
    /// Whether the call brought text from the web or an open-world tool.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// Whether the call read the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// The digests of the URLs in the text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// The digest of the name of a file that the call filled with the model's own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrote: Option<String>,
    /// Whether the call was a fetch that was allowed only because its URL was known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pass: bool,
}

impl TaintDelta {
    /// The delta of the task, or of a later message from the user.
    pub fn task(text: &str) -> Self {
        Self { urls: urls_in(text).take(MAX_URLS).collect(), ..Self::default() }
    }

    /// The delta of a file that was written whole.
    pub fn written(file: &Path) -> Self {
        Self { wrote: Some(file_digest(file)), ..Self::default() }
    }

    /// The delta of a page that was fetched, or of the results of a search.
    pub fn page(text: &str) -> Self {
        Self { untrusted: true, ..Self::task(text) }
    }
}

/// How a call could carry data out.
#[derive(Clone, Copy, Debug)]
pub enum Sink<'a> {
    /// The call fetches this URL, and sends nothing else.
    Fetch(&'a str),
    /// The call hands its arguments to a search engine or another open-world tool.
    Open,
}

/// What a job has taken in. It only ever grows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    untrusted: bool,
    private: bool,
    urls: BTreeSet<String>,
    passes: u32,
    /// The files that the job wrote while it knew nothing private.
    own: BTreeSet<String>,
}

impl Taint {
    /// Whether the job holds both untrusted text and private data.
    pub fn is_tainted(&self) -> bool {
        self.untrusted && self.private
    }

    /// The part of `delta` that changes anything, which is all that the journal needs.
    ///
    /// `delta` must hold no URLs from a page that was requested after the job became tainted.
    pub fn news(&self, mut delta: TaintDelta) -> Option<TaintDelta> {
        delta.urls.sort_unstable();
        delta.urls.dedup();
        delta.urls.retain(|url| !self.urls.contains(url));
        delta.urls.truncate(MAX_URLS.saturating_sub(self.urls.len()));
        delta
            .wrote
            .take_if(|file| self.private || self.own.len() >= MAX_URLS || self.own.contains(file));
        delta.untrusted &= !self.untrusted;
        delta.private &= !self.private;
        (delta != TaintDelta::default()).then_some(delta)
    }

    /// Applies a delta that [`news`](Self::news) returned.
    pub fn absorb(&mut self, news: &TaintDelta) {
        self.untrusted |= news.untrusted;
        self.private |= news.private;
        self.urls.extend(news.urls.iter().cloned());
        self.passes += u32::from(news.pass);
        self.own.extend(news.wrote.clone());
    }

    /// Whether `files` hold only what the job wrote itself, so that reading them tells it nothing private.
    pub fn wrote_all(&self, files: &[PathBuf]) -> bool {
        !files.is_empty()
            && !self.own.is_empty()
            && files.iter().all(|it| self.own.contains(&file_digest(it)))
    }

    /// Taint's verdict on a call, if taint applies to it. An `allow` uses up one fetch of a remembered URL,
    /// which the caller must record with `TaintDelta::pass`.
    pub fn judge(&self, sink: Sink<'_>, on_taint: Decision, trusted: &Domains) -> Option<Verdict> {
        if !self.is_tainted() || on_taint == Decision::Allow {
            return None;
        }
        if let Sink::Fetch(url) = sink {
            if is_trusted(url, trusted) {
                return None;
            }
            if self.has_pass() && digest(url).is_some_and(|it| self.urls.contains(&it)) {
                return Some(Verdict::new(Decision::Allow, KNOWN_URL_RULE));
            }
        }
        Some(Verdict::new(on_taint, RULE))
    }

    /// Whether a fetch escapes the `on_taint` rule only because its host is trusted.
    pub fn relies_on_trust(&self, sink: Sink<'_>, on_taint: Decision, trusted: &Domains) -> bool {
        let is_trusted = matches!(sink, Sink::Fetch(url) if is_trusted(url, trusted));
        self.is_tainted() && on_taint != Decision::Allow && is_trusted
    }

    /// Whether the job may still fetch another remembered URL.
    pub fn has_pass(&self) -> bool {
        self.passes < MAX_PASSES
    }

    /// Whether a command's network narrows to the trusted domains. The command itself reads the
    /// workspace, so untrusted text is enough.
    pub fn narrows_commands(&self, on_taint: Decision) -> bool {
        self.untrusted && on_taint != Decision::Allow
    }
}

/// Whether a host that a command has reached is untrusted, so that its responses taint the job.
pub fn is_untrusted_host(host: &str, port: u16, trusted: &Domains) -> bool {
    !url::Host::parse(host).is_ok_and(|host| trusted.check_host(&host, port).is_ok())
}

fn is_trusted(url: &str, trusted: &Domains) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let place = url.host().zip(url.port_or_known_default());
    place.is_some_and(|(host, port)| trusted.check_host(&host, port).is_ok())
}

fn file_digest(file: &Path) -> String {
    hex::encode(&Sha256::digest(file.as_os_str().as_encoded_bytes())[..12])
}

/// Spellings that make the same request share a digest, so the choice of spelling can carry no data out.
fn digest(url: &str) -> Option<String> {
    let mut url = Url::parse(url).ok()?;
    url.set_fragment(None);
    Some(hex::encode(&Sha256::digest(url.as_str())[..12]))
}

fn urls_in(text: &str) -> impl Iterator<Item = String> {
    // Few texts have any, and every message of a conversation is looked at in each run.
    let text = if text.contains("://") { text } else { "" };
    let words = text.split(|c: char| c.is_whitespace() || "<>\"`".contains(c));
    words.flat_map(|word| word.split("](")).filter_map(url_in).filter_map(digest)
}

/// The URL in a word, less the punctuation of the sentence around it.
fn url_in(word: &str) -> Option<&str> {
    let url =
        &word[["http://", "https://"].iter().filter_map(|scheme| word.find(scheme)).min()?..];
    let mut depth = 0_usize;
    let unopened = url.find(|c| {
        depth += usize::from(matches!(c, '(' | '['));
        matches!(c, ')' | ']') && depth.checked_sub(1).map(|less| depth = less).is_none()
    });
    Some(
        url[..unopened.unwrap_or(url.len())]
            .trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*']),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(deltas: impl IntoIterator<Item = TaintDelta>) -> Taint {
        let mut taint = Taint::default();
        for delta in deltas {
            if let Some(news) = taint.news(delta) {
                taint.absorb(&news);
            }
        }
        taint
    }

    fn read() -> TaintDelta {
        TaintDelta { private: true, ..TaintDelta::default() }
    }

    fn fetch(taint: &Taint, url: &str) -> Option<Decision> {
        let trusted = Domains::parse(["*.home.example"]).unwrap();
        taint.judge(Sink::Fetch(url), Decision::Ask, &trusted).map(|verdict| verdict.decision)
    }

    #[test]
    fn it_takes_both_halves_in_either_order() {
        let url = "https://a.example/?d=1";
        assert_eq!(fetch(&after([read()]), url), None);
        assert_eq!(fetch(&after([TaintDelta::page("")]), url), None);
        assert_eq!(fetch(&after([read(), TaintDelta::page("")]), url), Some(Decision::Ask));
        assert_eq!(fetch(&after([TaintDelta::page(""), read()]), url), Some(Decision::Ask));
    }

    #[test]
    fn every_sink_follows_the_setting() {
        let (taint, none) = (after([read(), TaintDelta::page("")]), Domains::default());
        for sink in [Sink::Open, Sink::Fetch("https://a.example/"), Sink::Fetch("?")] {
            assert_eq!(taint.judge(sink, Decision::Allow, &none), None);
            let denied = Verdict::new(Decision::Deny, "on_taint");
            assert_eq!(taint.judge(sink, Decision::Deny, &none), Some(denied));
        }
    }

    #[test]
    fn a_trusted_domain_is_no_sink() {
        let taint = after([read(), TaintDelta::page("")]);
        assert_eq!(fetch(&taint, "https://wiki.home.example/?d=1"), None);
        assert_eq!(fetch(&taint, "https://wiki.home.example@a.example/"), Some(Decision::Ask));
    }

    #[test]
    fn only_urls_that_stood_there_word_for_word_still_go() {
        let task = TaintDelta::task("Read https://a.example/task, then stop.");
        let page = TaintDelta::page("[x](https://a.example/b_(c)) and (https://a.example/d?e=1).");
        let taint = after([task, read(), page]);
        for known in ["task", "task#top", "b_(c)", "d?e=1"] {
            assert_eq!(fetch(&taint, &format!("https://a.example/{known}")), Some(Decision::Allow));
        }
        for other in ["task?d=1", "task/", "Task", "tas", "d"] {
            assert_eq!(fetch(&taint, &format!("https://a.example/{other}")), Some(Decision::Ask));
        }
    }

    #[test]
    fn known_urls_are_bounded_in_number_and_in_use() {
        let links: String = (0..3000).map(|n| format!("https://a.example/{n} ")).collect();
        let mut taint =
            after([TaintDelta::page(&links), TaintDelta::task("https://b.example"), read()]);
        assert_eq!(taint.urls.len(), MAX_URLS);
        for _ in 0..MAX_PASSES {
            assert_eq!(fetch(&taint, "https://a.example/1"), Some(Decision::Allow));
            taint.absorb(&TaintDelta { pass: true, ..TaintDelta::default() });
        }
        assert_eq!(fetch(&taint, "https://a.example/1"), Some(Decision::Ask));
    }

    #[test]
    fn a_command_after_a_page_has_a_narrow_network() {
        assert!(!after([read()]).narrows_commands(Decision::Ask));
        assert!(after([TaintDelta::page("")]).narrows_commands(Decision::Ask));
        assert!(!after([TaintDelta::page("")]).narrows_commands(Decision::Allow));
    }

    #[test]
    fn a_second_read_is_no_news() {
        assert_eq!(after([read()]).news(read()), None);
    }
}
