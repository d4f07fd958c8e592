//! Bounds the telemetry queued for the collector, counts what is lost, and warns of it once.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use flyball_actors::telemetry::{key, metric};
use opentelemetry::{Context, InstrumentationScope};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::logs::{LogBatch, LogExporter, LogProcessor, SdkLogRecord};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::trace::{Span, SpanData, SpanExporter, SpanProcessor};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::config::Route;

/// Warns the user of the first export problem, and of no later one.
pub(super) struct WarnOnce {
    warn: Box<dyn Fn(&str) + Send + Sync>,
    has_warned: AtomicBool,
}

impl WarnOnce {
    pub(super) fn new(warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Box::new(warn), has_warned: AtomicBool::new(false) }
    }

    pub(super) fn report(&self, text: fmt::Arguments<'_>) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            (self.warn)(&text.to_string());
        }
    }
}

impl fmt::Debug for WarnOnce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarm").field("rung", &self.has_warned).finish_non_exhaustive()
    }
}

/// The state of one signal's export to the collector.
pub(super) struct SignalPipeline {
    pub(super) route: Route,
    pub(super) runtime: &'static Runtime,
    warn_once: Arc<WarnOnce>,
    /// The items that are queued or being sent.
    pending: AtomicUsize,
    cause: Mutex<Option<String>>,
    /// Whether the collector has answered that it has no such route.
    is_unwanted: AtomicBool,
}

impl SignalPipeline {
    pub(super) fn new(route: Route, runtime: &'static Runtime, warn_once: Arc<WarnOnce>) -> Self {
        Self {
            route,
            runtime,
            warn_once,
            pending: AtomicUsize::new(0),
            cause: Mutex::default(),
            is_unwanted: false.into(),
        }
    }

    /// Notes why the last request failed, if it did.
    pub(super) fn explain(&self, cause: Option<String>) {
        *self.cause.lock() = cause;
    }

    /// Notes that the collector does not take this signal, which says nothing of the others.
    pub(super) fn turned_away(&self, status: impl fmt::Display) {
        if !self.is_unwanted.swap(true, Ordering::Relaxed) {
            let (signal, collector) = (self.route.signal.as_str(), self.route.collector());
            (self.warn_once.warn)(&format!(
                "the collector at {collector} takes no {signal} (it answered {status}); `OTEL_{}_EXPORTER=none` turns them off",
                signal.to_uppercase()
            ));
        }
    }

    /// Counts the items that are still pending as lost.
    pub(super) fn abandon(&self, waited: Duration) {
        let pending = self.pending.swap(0, Ordering::Relaxed);
        self.lose(pending, "timeout", format_args!("it took more than {waited:?} at the exit"));
    }

    fn admits(&self) -> bool {
        let room = |pending| (pending < self.route.queue).then_some(pending + 1);
        let admitted = self.pending.fetch_update(Ordering::Relaxed, Ordering::Relaxed, room);
        if admitted.is_err() {
            self.lose(1, "queue_full", format_args!("it does not keep up, and the queue is full"));
        }
        admitted.is_ok()
    }

    /// The SDK calls an exporter on a thread that does nothing else, so this may block.
    fn send(&self, items: usize, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        let sent = self.runtime.block_on(export);
        let less = |pending: usize| Some(pending.saturating_sub(items));
        _ = self.pending.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        if let Err(error) = &sent {
            let cause = self.cause.lock().take();
            let cause = cause.unwrap_or_else(|| error.to_string());
            self.lose(items, "export_failed", format_args!("{cause}"));
        }
        sent
    }

    fn lose(&self, items: usize, reason: &str, cause: fmt::Arguments<'_>) {
        if items > 0 {
            let labels = [(key::SIGNAL, self.route.signal.as_str()), (key::REASON, reason)];
            metric::DROPPED.add(items as u64, &labels);
        }
        let (signal, collector) = (self.route.signal.as_str(), self.route.collector());
        if !self.is_unwanted.load(Ordering::Relaxed) {
            self.warn_once.report(format_args!(
                "telemetry for the collector at {collector} is lost, first {signal}: {cause}"
            ));
        }
    }
}

impl fmt::Debug for SignalPipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.route.signal.as_str(), self.route.collector())
    }
}

/// Wraps a processor or an exporter to count its items, since the SDK drops items without counting
/// them.
#[derive(Debug)]
pub(super) struct Counted<T>(pub(super) T, pub(super) Arc<SignalPipeline>);

impl<P: SpanProcessor> SpanProcessor for Counted<P> {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.0.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        if span.span_context.is_sampled() && self.1.admits() {
            self.0.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl<P: LogProcessor> LogProcessor for Counted<P> {
    fn emit(&self, record: &mut SdkLogRecord, scope: &InstrumentationScope) {
        if self.1.admits() {
            self.0.emit(record, scope);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl<E: SpanExporter> SpanExporter for Counted<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.1.send(batch.len(), self.0.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl<E: LogExporter> LogExporter for Counted<E> {
    async fn export(&self, batch: LogBatch<'_>) -> OTelSdkResult {
        self.1.send(batch.iter().count(), self.0.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Counted<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.1.send(0, self.0.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.0.temporality()
    }
}
