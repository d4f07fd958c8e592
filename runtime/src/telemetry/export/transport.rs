//! Sends exports to the collector, on a thread that no job shares.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{
    ExporterBuildError, LogExporter, MetricExporter, Protocol, SpanExporter, WithExportConfig,
    WithHttpConfig,
};
use reqwest::{Certificate, Client};
use tokio::runtime::{Builder, Runtime};

use super::losses::SignalPipeline;
use crate::net::causes::root_cause;
use crate::net::http::client_builder;

/// Returns the runtime for exports. It is never shut down, since an export that was abandoned at
/// exit may still be using it.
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
        pub(super) fn $name(pipeline: &Arc<SignalPipeline>) -> Result<$exporter, ExporterBuildError> {
            let (route, builder) = (&pipeline.route, $exporter::builder());
            let _inside = pipeline.runtime.enter();
            #[cfg(feature = "grpc")]
            if route.grpc {
                return grpc(builder.with_tonic(), route).build();
            }
            let client = ExportClient { pipeline: Arc::clone(pipeline), client: OnceLock::new() };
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

/// The HTTP client for exports. Like the one for models, it follows no redirect and uses no proxy
/// for loopback.
#[derive(Debug)]
struct ExportClient {
    pipeline: Arc<SignalPipeline>,
    /// The client is built at the first export, since loading the system's certificates would slow
    /// startup.
    client: OnceLock<Client>,
}

impl ExportClient {
    async fn send(&self, request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
        let (route, (head, body)) = (&self.pipeline.route, request.into_parts());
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
        // Only the status and the headers matter, so the body, which could have any size, is left
        // unread.
        let mut response = http::Response::new(Bytes::new());
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        Ok(response)
    }
}

#[async_trait]
impl HttpClient for ExportClient {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let sent = self.send(request).await.map_err(reqwest::Error::without_url);
        if let Some(status) = sent
            .iter()
            .map(|it| it.status())
            .find(|it| matches!(it.as_u16(), 404 | 405 | 415 | 501))
        {
            self.pipeline.turned_away(status);
        }
        // The exporter would only say "network error".
        self.pipeline.explain(match &sent {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => Some(root_cause(error).to_string()),
        });
        Ok(sent?)
    }
}
