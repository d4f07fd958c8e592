//! `web_search`, and the SearXNG back end.

use async_trait::async_trait;
use flyball_policies::scan::Scanner;
use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::download::{receive, send, web_url};
use super::error::{WebError, shown};
use crate::net::http::client_builder;
use crate::tools::parts::part_end;

pub(crate) const NAME: &str = "web_search";

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str =
    "Search the web. Gives up to 10 results, each with its title, its URL and an excerpt.";

const MAX_HITS: usize = 10;
const MAX_QUERY_BYTES: usize = 1000;
const TITLE_BYTES: usize = 300;
const EXCERPT_BYTES: usize = 800;

/// The arguments of `web_search`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebSearch {
    /// What to look for, as you would type it into a search engine.
    pub(super) query: String,
}

/// A back end for `web_search`, used instead of the SearXNG server that a job can name.
///
/// It runs in the program's own process. Flyball checks none of its connections.
#[async_trait]
pub trait SearchEngine: Send + Sync {
    /// The results for `query`, the best first. The model is shown ten at most, or the error.
    async fn search(
        &self,
        query: &str,
    ) -> Result<Vec<SearchHit>, Box<dyn std::error::Error + Send + Sync>>;
}

/// One result of a [`SearchEngine`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SearchHit {
    /// The page's title.
    pub title: String,
    /// The page's address. A result that is not at an `http` or `https` URL is left out.
    pub url: String,
    /// An excerpt of the page's text.
    pub excerpt: String,
}

impl SearchHit {
    /// Makes a search result.
    pub fn new(
        title: impl Into<String>,
        url: impl Into<String>,
        excerpt: impl Into<String>,
    ) -> Self {
        Self { title: title.into(), url: url.into(), excerpt: excerpt.into() }
    }
}

/// Asks `engine`, and lists its results.
pub(crate) async fn web_search(
    engine: &dyn SearchEngine,
    scanner: &Scanner,
    arguments: WebSearch,
) -> Result<String, WebError> {
    let query = arguments.query.trim();
    if query.is_empty() || query.len() > MAX_QUERY_BYTES {
        return Err(WebError::Argument("`query` must have 1 to 1,000 bytes".into()));
    }
    let hits = engine.search(query).await.map_err(|error| WebError::Search(error.to_string()))?;
    // Each field is put on one line, so that it cannot pass for a further result.
    let line = |text: &str, most| {
        let text = text[..part_end(scanner, text, 0, most)].split_whitespace();
        text.collect::<Vec<_>>().join(" ")
    };
    let linked = hits.iter().filter_map(|hit| Some((hit, web_url(&hit.url, None).ok()?)));
    let listed = linked.take(MAX_HITS).zip(1..).map(|((hit, url), number)| {
        let (title, excerpt) = (line(&hit.title, TITLE_BYTES), line(&hit.excerpt, EXCERPT_BYTES));
        format!("{number}. {title}\n   {}\n   {excerpt}", shown(&url)).trim_end().to_owned()
    });
    let listed = listed.collect::<Vec<_>>().join("\n\n");
    Ok(if listed.is_empty() { "[No results.]".to_owned() } else { listed })
}

/// A SearXNG server. The job's author named it, so it may be at a private address.
#[derive(Clone, Debug)]
pub(crate) struct Searxng {
    url: Url,
}

#[derive(Deserialize)]
struct SearxngAnswer {
    results: Vec<SearxngResult>,
    /// Pairs of an engine and what went wrong with it.
    #[serde(default)]
    unresponsive_engines: Vec<Vec<String>>,
}

#[derive(Deserialize)]
struct SearxngResult {
    url: Option<String>,
    title: Option<String>,
    content: Option<String>,
}

impl Searxng {
    /// Makes a client. `endpoint` is the server's address, with or without `/search`; its query is kept.
    pub(crate) fn new(endpoint: &Url) -> Self {
        let mut url = endpoint.clone();
        let base = endpoint.path().trim_end_matches('/');
        url.set_path(&format!("{}/search", base.strip_suffix("/search").unwrap_or(base)));
        let own = endpoint.query_pairs().filter(|(name, _)| name != "q" && name != "format");
        url.query_pairs_mut().clear().extend_pairs(own).append_pair("format", "json");
        Self { url }
    }
}

#[async_trait]
impl SearchEngine for Searxng {
    async fn search(
        &self,
        query: &str,
    ) -> Result<Vec<SearchHit>, Box<dyn std::error::Error + Send + Sync>> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("q", query);
        // The endpoint's own query may hold a token, so no message shows it.
        let server = self.url.origin().ascii_serialization();
        let asked = async { receive(url.clone(), send(client_builder(&url), &url).await?).await };
        let download = asked.await.map_err(|error| match error {
            WebError::Transport { cause: why, .. } | WebError::Unreadable { why, .. } => {
                format!("no answer from <{server}>: {why}")
            }
            other => other.to_string(),
        })?;
        let advice = match download.status {
            status if status.is_success() => None,
            StatusCode::FORBIDDEN => Some("; SearXNG does so unless `search.formats` lists `json`"),
            status if status.is_redirection() => Some("; the job must name its final address"),
            _ => Some(""),
        };
        if let Some(advice) = advice {
            return Err(format!("<{server}> answered {}{advice}", download.status).into());
        }
        let answer: SearxngAnswer = serde_json::from_slice(&download.body)
            .map_err(|_| format!("<{server}> did not answer with SearXNG's JSON"))?;
        if answer.results.is_empty() && !answer.unresponsive_engines.is_empty() {
            let failed = answer.unresponsive_engines.iter().take(10).map(|it| it.join(": "));
            let failed = failed.collect::<Vec<_>>().join(", ");
            return Err(format!("no results, and these engines failed: {failed}").into());
        }
        let hit = |it: SearxngResult| {
            let (title, excerpt) = (it.title.unwrap_or_default(), it.content.unwrap_or_default());
            Some(SearchHit::new(title, it.url?, excerpt))
        };
        Ok(answer.results.into_iter().filter_map(hit).collect())
    }
}
