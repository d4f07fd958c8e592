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
pub const MOST_URLS: usize = 2048;
/// The most fetches of remembered URLs once a job is tainted. Each choice among them can carry a
/// few bits out.
pub const MOST_PASSES: u32 = 16;

/// The rule of a verdict that follows `on_taint`.
pub const RULE: &str = "on_taint";
/// The rule that lets a remembered URL go.
pub const KNOWN_URL_RULE: &str = "on_taint:known_url";

/// What one call or message adds to a job's [`Taint`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Intake {
    /// It brought text from the web or an open-world tool.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// It read the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// Digests of the URLs that stood in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// The digest of the name of a file that it filled with the model's own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrote: Option<String>,
    /// It was a fetch that went only because its URL was known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pass: bool,
}

impl Intake {
    /// The task, or a later message from the user.
    pub fn task(text: &str) -> Self {
        Self { urls: urls_in(text).take(MOST_URLS).collect(), ..Self::default() }
    }

    /// A file that was written whole.
    pub fn written(file: &Path) -> Self {
        Self { wrote: Some(file_digest(file)), ..Self::default() }
    }

    /// A page that was fetched, or the results of a search.
    pub fn page(text: &str) -> Self {
        Self { untrusted: true, ..Self::task(text) }
    }
}

/// How a call could carry data out.
#[derive(Clone, Copy, Debug)]
pub enum Outlet<'a> {
    /// It fetches this URL, and sends nothing else.
    Fetch(&'a str),
    /// It hands its arguments to a search engine or another open-world tool.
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
    /// The files that it wrote while it knew nothing private.
    own: BTreeSet<String>,
}

impl Taint {
    /// Whether the job holds both untrusted text and private data.
    pub fn is_tainted(&self) -> bool {
        self.untrusted && self.private
    }

    /// The part of `intake` that changes anything, which is what the journal needs.
    ///
    /// It must hold no URLs of a page that was asked for after the taint.
    pub fn news(&self, mut intake: Intake) -> Option<Intake> {
        intake.urls.sort_unstable();
        intake.urls.dedup();
        intake.urls.retain(|url| !self.urls.contains(url));
        intake.urls.truncate(MOST_URLS.saturating_sub(self.urls.len()));
        intake
            .wrote
            .take_if(|file| self.private || self.own.len() >= MOST_URLS || self.own.contains(file));
        intake.untrusted &= !self.untrusted;
        intake.private &= !self.private;
        (intake != Intake::default()).then_some(intake)
    }

    /// Takes in what [`news`](Self::news) gave.
    pub fn absorb(&mut self, news: &Intake) {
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

    /// What taint says of a call, if it has a say. An `allow` is a pass, to be taken in as one.
    pub fn judge(
        &self,
        outlet: Outlet<'_>,
        on_taint: Decision,
        trusted: &Domains,
    ) -> Option<Verdict> {
        if !self.is_tainted() || on_taint == Decision::Allow {
            return None;
        }
        if let Outlet::Fetch(url) = outlet {
            if is_trusted(url, trusted) {
                return None;
            }
            if self.has_pass() && digest(url).is_some_and(|it| self.urls.contains(&it)) {
                return Some(Verdict::new(Decision::Allow, KNOWN_URL_RULE));
            }
        }
        Some(Verdict::new(on_taint, RULE))
    }

    /// Whether a fetch that no rule has a say on goes only because its host is trusted.
    pub fn relies_on_trust(
        &self,
        outlet: Outlet<'_>,
        on_taint: Decision,
        trusted: &Domains,
    ) -> bool {
        let is_trusted = matches!(outlet, Outlet::Fetch(url) if is_trusted(url, trusted));
        self.is_tainted() && on_taint != Decision::Allow && is_trusted
    }

    /// Whether another remembered URL may go.
    pub fn has_pass(&self) -> bool {
        self.passes < MOST_PASSES
    }

    /// Whether a command's network narrows to the trusted domains. The command itself reads the
    /// workspace, so untrusted text is enough.
    pub fn narrows_commands(&self, on_taint: Decision) -> bool {
        self.untrusted && on_taint != Decision::Allow
    }
}

/// Whether a host that a command has reached is a stranger's.
pub fn is_stranger(host: &str, port: u16, trusted: &Domains) -> bool {
    !url::Host::parse(host).is_ok_and(|host| trusted.check_host(&host, port).is_ok())
}

fn is_trusted(url: &str, trusted: &Domains) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let place = url.host().zip(url.port_or_known_default());
    place.is_some_and(|(host, port)| trusted.check_host(&host, port).is_ok())
}

/// Spellings that make the same request share a digest, so the spelling carries nothing.
fn file_digest(file: &Path) -> String {
    hex::encode(&Sha256::digest(file.as_os_str().as_encoded_bytes())[..12])
}

fn digest(url: &str) -> Option<String> {
    let mut url = Url::parse(url).ok()?;
    url.set_fragment(None);
    Some(hex::encode(&Sha256::digest(url.as_str())[..12]))
}

fn urls_in(text: &str) -> impl Iterator<Item = String> {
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

    fn after(intakes: impl IntoIterator<Item = Intake>) -> Taint {
        let mut taint = Taint::default();
        for intake in intakes {
            if let Some(news) = taint.news(intake) {
                taint.absorb(&news);
            }
        }
        taint
    }

    fn read() -> Intake {
        Intake { private: true, ..Intake::default() }
    }

    fn fetch(taint: &Taint, url: &str) -> Option<Decision> {
        let trusted = Domains::parse(["*.home.example"]).unwrap();
        taint.judge(Outlet::Fetch(url), Decision::Ask, &trusted).map(|verdict| verdict.decision)
    }

    #[test]
    fn it_takes_both_halves_in_either_order() {
        let url = "https://a.example/?d=1";
        assert_eq!(fetch(&after([read()]), url), None);
        assert_eq!(fetch(&after([Intake::page("")]), url), None);
        assert_eq!(fetch(&after([read(), Intake::page("")]), url), Some(Decision::Ask));
        assert_eq!(fetch(&after([Intake::page(""), read()]), url), Some(Decision::Ask));
    }

    #[test]
    fn every_outlet_follows_the_setting() {
        let (taint, none) = (after([read(), Intake::page("")]), Domains::default());
        for outlet in [Outlet::Open, Outlet::Fetch("https://a.example/"), Outlet::Fetch("?")] {
            assert_eq!(taint.judge(outlet, Decision::Allow, &none), None);
            let denied = Verdict::new(Decision::Deny, "on_taint");
            assert_eq!(taint.judge(outlet, Decision::Deny, &none), Some(denied));
        }
    }

    #[test]
    fn a_trusted_domain_is_no_outlet() {
        let taint = after([read(), Intake::page("")]);
        assert_eq!(fetch(&taint, "https://wiki.home.example/?d=1"), None);
        assert_eq!(fetch(&taint, "https://wiki.home.example@a.example/"), Some(Decision::Ask));
    }

    #[test]
    fn only_urls_that_stood_there_word_for_word_still_go() {
        let task = Intake::task("Read https://a.example/task, then stop.");
        let page = Intake::page("[x](https://a.example/b_(c)) and (https://a.example/d?e=1).");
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
        let mut taint = after([Intake::page(&links), Intake::task("https://b.example"), read()]);
        assert_eq!(taint.urls.len(), MOST_URLS);
        for _ in 0..MOST_PASSES {
            assert_eq!(fetch(&taint, "https://a.example/1"), Some(Decision::Allow));
            taint.absorb(&Intake { pass: true, ..Intake::default() });
        }
        assert_eq!(fetch(&taint, "https://a.example/1"), Some(Decision::Ask));
    }

    #[test]
    fn a_command_after_a_page_has_a_narrow_network() {
        assert!(!after([read()]).narrows_commands(Decision::Ask));
        assert!(after([Intake::page("")]).narrows_commands(Decision::Ask));
        assert!(!after([Intake::page("")]).narrows_commands(Decision::Allow));
    }

    #[test]
    fn a_second_read_is_no_news() {
        assert_eq!(after([read()]).news(read()), None);
    }
}
