//! Connects to an MCP server over HTTP.

use std::collections::HashMap;
use std::sync::Arc;

use flyball_policies::document::Fault;
use reqwest::Client;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::transport::common::client_side_sse::NeverRetry;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use url::Url;

use crate::extension::Reporter;
use crate::models::fetch_header;
use crate::net::causes::with_causes;
use crate::net::http::client_builder;
use crate::settings::McpSettings;

const OWN_HEADERS: [&str; 6] =
    ["accept", "content-type", "content-length", "transfer-encoding", "last-event-id", "host"];

/// A server's address and headers. The client follows no redirect, which would send the keys
/// elsewhere.
pub(super) struct Endpoint {
    url: Url,
    headers: HashMap<HeaderName, HeaderValue>,
}

impl Endpoint {
    /// Fetches the keys, and has `reporter` conceal them.
    pub(super) fn new(url: Url, own: &McpSettings, reporter: &Reporter) -> Result<Self, Fault> {
        let mut headers = HashMap::new();
        for (name, source) in &own.headers {
            let fault = |why| Fault::new("headers", format!("`{name}`: {why}"));
            let is_free = |it: &HeaderName| {
                !OWN_HEADERS.contains(&it.as_str()) && !it.as_str().starts_with("mcp-")
            };
            let header = HeaderName::try_from(name).ok().filter(is_free);
            let header = header.ok_or_else(|| fault("it cannot be set as a header".into()))?;
            let (value, secret) = fetch_header(name, source).map_err(fault)?;
            reporter.conceal(secret);
            headers.insert(header, value);
        }
        Ok(Self { url, headers })
    }

    pub(super) fn transport(&self) -> Result<StreamableHttpClientTransport<Client>, String> {
        let client = client_builder(&self.url).build().map_err(|error| with_causes(&error))?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(self.headers.clone())
            // A new session may offer other tools, so it must not start before they are compared
            // with the pin.
            .reinit_on_expired_session(false);
        config.retry_config = Arc::new(NeverRetry::default());
        Ok(StreamableHttpClientTransport::with_client(client, config))
    }
}

/// Returns the message for a failure to send, and whether the failure proves that the server did
/// not receive the request.
pub(super) fn explain(error: &DynamicTransportError) -> (String, bool) {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            // Only the causes are shown, since the error's own text has the URL, whose query may
            // hold a key.
            let cause = std::error::Error::source(error).map(with_causes);
            (cause.unwrap_or_else(|| "the request failed".into()), error.is_connect())
        }
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            ("it refused the request's credentials; see `headers`".into(), true)
        }
        Some(expired @ StreamableHttpError::SessionExpired) => (expired.to_string(), true),
        _ => (error.error.to_string(), false),
    }
}
