//! The `[web_search]` table.

use flyball_policies::document::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

/// Where `web_search` looks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebSearchSettings {
    /// The address of a SearXNG server. If it is set, the job has `web_search`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

impl WebSearchSettings {
    pub(crate) fn url(&self) -> Result<Option<Url>, Fault> {
        let Some(endpoint) = &self.endpoint else { return Ok(None) };
        let fault = |why| Err(Fault::new("web_search.endpoint", why));
        match Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            None => fault("must be a URL such as `http://127.0.0.1:8888`"),
            Some(url) if url.password().is_some() || !url.username().is_empty() => {
                fault("cannot hold a user or password, since settings are stored with the job")
            }
            url => Ok(url),
        }
    }
}
