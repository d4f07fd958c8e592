//! An OTLP/HTTP collector on loopback, which decodes what it gets with OpenTelemetry's own messages.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode, Uri};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::site::{Ran, Site};

#[derive(Clone)]
pub(crate) struct Export {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

pub(crate) struct Collector {
    pub(crate) url: String,
    exports: Arc<Mutex<Vec<Export>>>,
    runtime: Option<Runtime>,
}

impl Collector {
    pub(crate) fn new() -> Self {
        Self::answering(|_| Some(StatusCode::OK))
    }

    /// Starts a collector that picks its status by the request's path. For `None`, it never
    /// answers.
    pub(crate) fn answering(answer: fn(&str) -> Option<StatusCode>) -> Self {
        let exports = Arc::<Mutex<Vec<Export>>>::default();
        let got = Arc::clone(&exports);
        let app = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            got.lock().unwrap().push(Export { path: uri.path().into(), headers, body });
            match answer(uri.path()) {
                Some(status) => status,
                None => std::future::pending().await,
            }
        });
        let app = app.layer(DefaultBodyLimit::disable());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let runtime = Runtime::new().unwrap();
        runtime
            .spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await });
        Self { url, exports, runtime: Some(runtime) }
    }

    /// The command, set to export here.
    pub(crate) fn command(&self, site: &Site, arguments: &[&str]) -> Command {
        let mut command = site.command(arguments);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url);
        command
    }

    /// Runs `job.toml` as the job `j`, with `variables` set too.
    pub(crate) fn run(&self, site: &Site, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.command(site, &["run", "job.toml", "--id", "j"]);
        command.envs(variables.iter().copied()).output().unwrap().into()
    }

    pub(crate) fn exports(&self) -> Vec<Export> {
        self.exports.lock().unwrap().clone()
    }

    /// Whether `text` is anywhere in what was sent.
    pub(crate) fn holds(&self, text: &str) -> bool {
        self.exports().iter().any(|it| memchr::memmem::find(&it.body, text.as_bytes()).is_some())
    }

    fn decoded<T: Message + Default>(&self, path: &str) -> impl Iterator<Item = T> {
        let exports = self.exports().into_iter().filter(move |it| it.path == path);
        exports.map(|it| T::decode(it.body).unwrap())
    }

    pub(crate) fn resource(&self) -> Value {
        let mut traces = self.decoded::<ExportTraceServiceRequest>("/v1/traces");
        object(&traces.next().unwrap().resource_spans[0].resource.as_ref().unwrap().attributes)
    }

    /// Returns the spans in the order in which they started.
    pub(crate) fn spans(&self) -> Vec<Span> {
        let resources = self
            .decoded::<ExportTraceServiceRequest>("/v1/traces")
            .flat_map(|it| it.resource_spans);
        let mut spans: Vec<_> =
            resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    /// The first span of this name.
    #[track_caller]
    pub(crate) fn span(&self, name: &str) -> Span {
        let found = self.spans().into_iter().find(|span| span.name == name);
        found.unwrap_or_else(|| panic!("no `{name}` among {:#?}", self.tree()))
    }

    /// The spans' names, each indented below its parent.
    pub(crate) fn tree(&self) -> Vec<String> {
        fn add(span: &Span, depth: usize, all: &[Span], lines: &mut Vec<String>) {
            lines.push(format!("{}{}", "  ".repeat(depth), span.name));
            let below =
                |it: &&Span| it.parent_span_id == span.span_id && it.trace_id == span.trace_id;
            all.iter().filter(below).for_each(|child| add(child, depth + 1, all, lines));
        }
        let (all, mut lines) = (self.spans(), Vec::new());
        let is_root = |span: &&Span| !all.iter().any(|it| it.span_id == span.parent_span_id);
        all.iter().filter(is_root).for_each(|root| add(root, 0, &all, &mut lines));
        lines
    }

    pub(crate) fn logs(&self, event: &str) -> Vec<LogRecord> {
        let resources =
            self.decoded::<ExportLogsServiceRequest>("/v1/logs").flat_map(|it| it.resource_logs);
        let records = resources.flat_map(|it| it.scope_logs).flat_map(|it| it.log_records);
        records.filter(|record| record.event_name == event).collect()
    }

    /// Returns the metrics of the last export.
    pub(crate) fn metrics(&self) -> Vec<Metric> {
        let last = self.decoded::<ExportMetricsServiceRequest>("/v1/metrics").last();
        let resources = last.into_iter().flat_map(|it| it.resource_metrics);
        resources.flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics).collect()
    }

    /// The sum of a metric's points that have `labels`, and for a histogram how many values they hold.
    pub(crate) fn total(&self, name: &str, labels: Value) -> (f64, u64) {
        let points = self.metrics().into_iter().filter(|it| it.name == name).flat_map(points);
        let matching = points.filter(|(own, ..)| has(own, &labels));
        matching.fold((0.0, 0), |(sum, count), (_, value, values)| (sum + value, count + values))
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Each point's labels, sum and count.
pub(crate) fn points(metric: Metric) -> Vec<(Value, f64, u64)> {
    match metric.data.unwrap() {
        metric::Data::Sum(sum) => Vec::from_iter(sum.data_points.iter().map(|point| {
            let value = match point.value.unwrap() {
                number_data_point::Value::AsDouble(value) => value,
                number_data_point::Value::AsInt(value) => value as f64,
            };
            (object(&point.attributes), value, 0)
        })),
        metric::Data::Histogram(histogram) => Vec::from_iter(
            histogram.data_points.iter().map(|it| (object(&it.attributes), it.sum(), it.count)),
        ),
        other => panic!("{other:?}"),
    }
}

/// Converts attributes to JSON, and asserts that no key is repeated.
pub(crate) fn object(attributes: &[KeyValue]) -> Value {
    fn value(any: &AnyValue) -> Value {
        match any.value.as_ref().unwrap() {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(number) => json!(number),
            any_value::Value::DoubleValue(number) => json!(number),
            any_value::Value::ArrayValue(list) => list.values.iter().map(value).collect(),
            other => panic!("{other:?}"),
        }
    }
    let pairs = attributes.iter().map(|it| (it.key.clone(), value(it.value.as_ref().unwrap())));
    let object: serde_json::Map<_, _> = pairs.collect();
    assert_eq!(object.len(), attributes.len(), "{attributes:?}");
    object.into()
}

fn has(object: &Value, wanted: &Value) -> bool {
    wanted.as_object().unwrap().iter().all(|(key, value)| object[key] == *value)
}

/// A key that is `null` in `wanted` must be missing.
#[track_caller]
pub(crate) fn assert_has(attributes: &[KeyValue], wanted: Value) {
    let object = object(attributes);
    assert!(has(&object, &wanted), "{object:#}\nlacks some of {wanted:#}");
}
