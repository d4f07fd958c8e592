//! Connects to an MCP server over HTTP.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::document::Fault;
use flyball_policies::mcp::OLD_TRANSPORT;
use reqwest::Client;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use rmcp::transport::auth::AuthClient;
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use tokio::time::timeout;
use url::Url;

use super::tokens::Tokens;
use crate::extension::Host;
use crate::extension::provenance::Registry;
use crate::models::fetch_header;
use crate::net::causes::with_causes;
use crate::net::http::client_builder;
use crate::settings::McpSettings;

const OWN_HEADERS: [&str; 6] =
    ["accept", "content-type", "content-length", "transfer-encoding", "last-event-id", "host"];
/// How often in a row a stream that the server has closed is asked for in vain.
const MAX_RECONNECTS: usize = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const UNAUTHORIZED: &str = "it refused the request's credentials";

pub(super) enum Transport {
    Plain(StreamableHttpClientTransport<Client>),
    LoggedIn(StreamableHttpClientTransport<AuthClient<Client>>),
}

/// A server's address and headers. The client follows no redirect, which would send the keys
/// elsewhere.
pub(super) struct Endpoint {
    url: Url,
    headers: HashMap<HeaderName, HeaderValue>,
    tokens: Tokens,
    name: String,
}

impl Endpoint {
    /// Fetches the keys, and has the host's reporter conceal them.
    pub(super) fn new(
        url: Url,
        own: &McpSettings,
        host: &Host,
        registry: &Registry,
    ) -> Result<Self, Fault> {
        let (mut headers, reporter) = (HashMap::new(), &host.reporter);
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
        let tokens = Tokens::new(registry, &url, Some(reporter.clone()));
        Ok(Self { url, headers, tokens, name: host.extension.name.clone() })
    }

    pub(super) async fn transport(&self) -> Result<Transport, String> {
        let client = client_builder(&self.url).build().map_err(|error| with_causes(&error))?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(self.headers.clone())
            // A new session may offer other tools, so it must not start before they are compared
            // with the pin.
            .reinit_on_expired_session(false);
        // A stream is taken up again after its last event's id, and no request is sent twice.
        let mut reconnects = FixedInterval::default();
        reconnects.max_times = Some(MAX_RECONNECTS);
        config.retry_config = Arc::new(reconnects);
        let manager = if self.headers.contains_key(&AUTHORIZATION) {
            None
        } else {
            self.tokens.manager().await?
        };
        Ok(match manager {
            Some(it) => Transport::LoggedIn(StreamableHttpClientTransport::with_client(
                AuthClient::new(client, it),
                config,
            )),
            None => Transport::Plain(StreamableHttpClientTransport::with_client(client, config)),
        })
    }

    /// Adds the remedy to `why` a handshake has failed.
    pub(super) async fn diagnose(&self, why: String) -> String {
        let first_bytes = async {
            let request = client_builder(&self.url).build().ok()?.get(self.url.clone());
            let request = request
                .headers(HeaderMap::from_iter(self.headers.clone()))
                .header(ACCEPT, "text/event-stream");
            request.send().await.ok()?.chunk().await.ok()?
        };
        let is_endpoint_event =
            |line: &str| line.strip_prefix("event:").is_some_and(|it| it.trim() == "endpoint");
        if why == UNAUTHORIZED || why.contains("HTTP 401") {
            match self.headers.contains_key(&AUTHORIZATION) {
                true => format!("{UNAUTHORIZED}; see `mcp.{}.headers`", self.name),
                false => format!(
                    "{UNAUTHORIZED}; run `flyball login JOB.toml {0}`, or give a key in `mcp.{0}.headers`",
                    self.name
                ),
            }
        } else if let Ok(Some(bytes)) = timeout(PROBE_TIMEOUT, first_bytes).await
            && String::from_utf8_lossy(&bytes).lines().any(is_endpoint_event)
        {
            OLD_TRANSPORT.into()
        } else {
            why
        }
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
            (UNAUTHORIZED.into(), true)
        }
        Some(StreamableHttpError::Auth(error)) => {
            (format!("its login could not be renewed: {error}"), true)
        }
        Some(expired @ StreamableHttpError::SessionExpired) => (expired.to_string(), true),
        _ => (error.error.to_string(), false),
    }
}
