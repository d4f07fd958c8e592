//! How an export reaches the collector: on a thread of its own, which no job shares.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{
    ExporterBuildError, LogExporter, MetricExporter, Protocol, SpanExporter, WithExportConfig,
    WithHttpConfig,
};
use reqwest::{Certificate, Client};
use tokio::runtime::{Builder, Runtime};

use super::losses::Line;
use crate::models::client_builder;

/// It is never shut down, since an export that was given up at the exit may still be using it.
pub(super) fn runtime() -> Result<&'static Runtime, String> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| {
        Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("flyball-otlp")
            .enable_all()
            .build()
    });
    runtime.as_ref().map_err(|error| format!("no thread could be started: {error}"))
}

/// The three exporters' builders have the same methods, but no trait in common.
macro_rules! exporters {
    ($($name:ident: $exporter:ident),+) => {$(
        pub(super) fn $name(line: &Arc<Line>) -> Result<$exporter, ExporterBuildError> {
            let (route, builder) = (&line.route, $exporter::builder());
            let _inside = line.runtime.enter();
            #[cfg(feature = "grpc")]
            if route.grpc {
                return grpc(builder.with_tonic(), route).build();
            }
            let client = Http { line: Arc::clone(line), client: OnceLock::new() };
            let builder = builder.with_http().with_protocol(Protocol::HttpBinary);
            let builder = builder.with_endpoint(route.url.as_str()).with_timeout(route.timeout);
            builder.with_http_client(client).build()
        }
    )+};
}

exporters!(spans: SpanExporter, metrics: MetricExporter, logs: LogExporter);

#[cfg(feature = "grpc")]
fn grpc<B>(builder: B, route: &super::config::Route) -> B
where
    B: WithExportConfig + opentelemetry_otlp::WithTonicConfig,
{
    use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};

    let builder = builder.with_protocol(Protocol::Grpc).with_timeout(route.timeout);
    let builder = builder.with_endpoint(route.url.as_str());
    if route.url.scheme() != "https" {
        return builder;
    }
    let own = route.certificates.iter().map(Certificate::from_pem);
    builder.with_tls_config(ClientTlsConfig::new().with_enabled_roots().ca_certificates(own))
}

/// The client that speaks to models too: it follows no redirect, and takes no proxy to loopback.
#[derive(Debug)]
struct Http {
    line: Arc<Line>,
    /// Made at the first export, since loading the system's certificates would slow the start.
    client: OnceLock<Client>,
}

impl Http {
    async fn send(&self, request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
        let (route, (head, body)) = (&self.line.route, request.into_parts());
        let client = match self.client.get() {
            Some(client) => client,
            None => {
                let pem = route.certificates.as_deref().unwrap_or_default();
                let builder = client_builder(&route.url).timeout(route.timeout);
                let client = builder.tls_certs_merge(Certificate::from_pem_bundle(pem)?).build()?;
                self.client.get_or_init(|| client)
            }
        };
        let answer = client.post(route.url.clone()).headers(head.headers).body(body).send().await?;
        // Only the head decides what happens next, so a body of any size is left unread.
        let mut response = http::Response::new(Bytes::new());
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        Ok(response)
    }
}

#[async_trait]
impl HttpClient for Http {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let sent = self.send(request).await.map_err(reqwest::Error::without_url);
        // The exporter would only say "network error".
        self.line.explain(match &sent {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => {
                let chain = std::iter::successors(Some(error as &dyn Error), |&it| it.source());
                chain.last().map(ToString::to_string)
            }
        });
        Ok(sent?)
    }
}
