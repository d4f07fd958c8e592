//! Sends traces, metrics and logs to a collector, as the `OTEL_*` variables say.
//!
//! This folder must not know jobs. It sees only spans, metrics and log records.

mod bridge;
mod config;
mod losses;
mod transport;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use flyball_actors::telemetry;
use flyball_actors::telemetry::key;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{self, BatchLogProcessor, SdkLoggerProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{self, BatchSpanProcessor, SdkTracerProvider};
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use self::bridge::Bridge;
use self::config::{Signal, Variables};
use self::losses::{Counted, SignalPipeline, WarnOnce};
use super::recorder::{self, TelemetryError};

/// The last exports get this many pauses, all together. Pauses are counted, and not the time, so that time in which
/// a busy machine did not run this process is not held against the collector.
const FLUSH_PAUSES: u32 = 450;
const FLUSH_PAUSE: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = FLUSH_PAUSE.saturating_mul(FLUSH_PAUSES);
/// The SDK's own limit on a shutdown, which must not come first.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);
/// What rmcp logs as an error is told again in our own words.
const DEFAULT_LOGS: &str = "error,rmcp=off";
const NAME: &str = "flyball";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The export to an OpenTelemetry collector. With no `OTEL_*` variable set, it sends nothing.
///
/// Keep it until the program ends. Dropping it sends what is left, and waits up to 5 seconds for the collector.
///
/// ```
/// let telemetry = flyball::Telemetry::install(&[], |warning| eprintln!("{warning}"))?;
/// // Run jobs here.
/// drop(telemetry);
/// # Ok::<(), flyball::TelemetryError>(())
/// ```
#[derive(Debug)]
#[must_use = "the export ends when this is dropped"]
pub struct Telemetry {
    traces: Option<(SdkTracerProvider, Arc<SignalPipeline>)>,
    metrics: Option<(SdkMeterProvider, Arc<SignalPipeline>)>,
    logs: Option<(SdkLoggerProvider, Arc<SignalPipeline>)>,
}

impl Telemetry {
    /// Installs a global subscriber and recorder, for a program that has neither. The subscriber also
    /// logs to standard error, as `RUST_LOG` says.
    ///
    /// For `targets` see [`layer`](Self::layer), and for `warn` see [`from_env`](Self::from_env).
    pub fn install(
        targets: &[&str],
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, TelemetryError> {
        let telemetry = Self::from_env(warn);
        let to_terminal = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let subscriber = tracing_subscriber::registry()
            .with(to_terminal.with_filter(
                EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOGS.into()),
            ))
            .with(telemetry.layer(targets));
        tracing::subscriber::set_global_default(subscriber)
            .map_err(|_| TelemetryError::HasSubscriber)?;
        telemetry.install_recorder()?;
        Ok(telemetry)
    }

    /// Starts the exporters, but installs no global subscriber or recorder.
    ///
    /// A bad variable or an unreachable collector is not an error. `warn` is called for the first
    /// such problem, on any thread.
    pub fn from_env(warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let warn_once = Arc::new(WarnOnce::new(warn));
        let resource = std::cell::LazyCell::new(resource);
        let traces = start(Signal::Traces, &warn_once, |pipeline| {
            let batches = trace::BatchConfigBuilder::default()
                .with_max_queue_size(pipeline.route.queue)
                .with_scheduled_delay(pipeline.route.delay);
            let exporter = Counted(transport::spans(pipeline)?, Arc::clone(pipeline));
            let processor =
                BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
            let provider = SdkTracerProvider::builder().with_resource(resource.clone());
            Ok(provider
                .with_span_processor(Counted(processor.build(), Arc::clone(pipeline)))
                .build())
        });
        let metrics = start(Signal::Metrics, &warn_once, |pipeline| {
            let exporter = Counted(transport::metrics(pipeline)?, Arc::clone(pipeline));
            let provider = SdkMeterProvider::builder().with_resource(resource.clone());
            Ok(provider.with_periodic_exporter(exporter).build())
        });
        let logs = start(Signal::Logs, &warn_once, |pipeline| {
            let batches = logs::BatchConfigBuilder::default()
                .with_max_queue_size(pipeline.route.queue)
                .with_scheduled_delay(pipeline.route.delay);
            let exporter = Counted(transport::logs(pipeline)?, Arc::clone(pipeline));
            let processor = BatchLogProcessor::builder(exporter).with_batch_config(batches.build());
            let provider = SdkLoggerProvider::builder().with_resource(resource.clone());
            Ok(provider
                .with_log_processor(Counted(processor.build(), Arc::clone(pipeline)))
                .build())
        });
        Self { traces, metrics, logs }
    }

    /// A layer for the program's own subscriber. It exports Flyball's spans and logs, and those of the
    /// `tracing` `targets`, such as the program's crate, from level `INFO` up.
    pub fn layer<S>(&self, targets: &[&str]) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let spans = self.traces.as_ref().map(|(provider, _)| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer_with_scope(scope()))
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
        });
        let logs =
            self.logs.as_ref().map(|(provider, _)| OpenTelemetryTracingBridge::new(provider));
        // Other crates' logs may quote a prompt or a result, so only the named targets are
        // exported.
        let named = targets.iter().copied().chain([telemetry::TARGET]);
        let is_on = spans.is_some() || logs.is_some();
        let filter: Targets = named.filter(|_| is_on).map(|it| (it, Level::INFO)).collect();
        Layer::and_then(spans, logs).with_filter(filter)
    }

    /// Installs the global `metrics` recorder, if metrics are to be exported.
    pub fn install_recorder(&self) -> Result<(), TelemetryError> {
        let Some((provider, _)) = &self.metrics else { return Ok(()) };
        recorder::add(Bridge::new(provider.meter_with_scope(scope())))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let mut pauses = 0..FLUSH_PAUSES;
        // The flushes run in parallel, so that a collector that hangs is waited for only once.
        let flushes = [
            self.traces.take().map(|(it, pipeline)| {
                (in_background(move || drop(it.shutdown_with_timeout(SHUTDOWN_TIMEOUT))), pipeline)
            }),
            self.logs.take().map(|(it, pipeline)| {
                (in_background(move || drop(it.shutdown_with_timeout(SHUTDOWN_TIMEOUT))), pipeline)
            }),
            self.metrics.take().map(|(it, pipeline)| {
                (in_background(move || drop(it.shutdown_with_timeout(SHUTDOWN_TIMEOUT))), pipeline)
            }),
        ];
        for (done, pipeline) in flushes.into_iter().flatten() {
            if !pauses.any(|_| done.recv_timeout(FLUSH_PAUSE).is_ok()) && done.try_recv().is_err() {
                pipeline.abandon(FLUSH_TIMEOUT);
            }
        }
    }
}

/// Runs `flush` on another thread. The receiver gets a message when it is done. A failed export
/// reports its own error.
fn in_background(flush: impl FnOnce() + Send + 'static) -> mpsc::Receiver<()> {
    let (finished, done) = mpsc::sync_channel(1);
    // Without a thread the sender is dropped, which counts as a flush that did not finish.
    drop(std::thread::Builder::new().spawn(move || {
        flush();
        finished.send(())
    }));
    done
}

fn start<P>(
    signal: Signal,
    warn_once: &Arc<WarnOnce>,
    provider: impl FnOnce(&Arc<SignalPipeline>) -> Result<P, ExporterBuildError>,
) -> Option<(P, Arc<SignalPipeline>)> {
    let route = Variables(|name: &str| std::env::var(name).ok()).route(signal).transpose()?;
    let started = route.and_then(|route| {
        let pipeline =
            Arc::new(SignalPipeline::new(route, transport::runtime()?, Arc::clone(warn_once)));
        Ok((provider(&pipeline).map_err(|error| error.to_string())?, pipeline))
    });
    started.inspect_err(|why| warn_once.report(format_args!("telemetry is not sent: {why}"))).ok()
}

fn scope() -> InstrumentationScope {
    let scope = InstrumentationScope::builder(NAME).with_version(VERSION);
    scope.with_schema_url(telemetry::SCHEMA_URL).build()
}

/// Returns the resource attributes, with defaults for those that no variable sets.
fn resource() -> Resource {
    let given = EnvResourceDetector::new().detect();
    let is_named = std::env::var_os("OTEL_SERVICE_NAME").is_some_and(|name| !name.is_empty());
    // Without an instance id, the counters of two processes would overwrite each other.
    let defaults = [KeyValue::new(key::SERVICE_INSTANCE, format!("{:016x}", fastrand::u64(..)))]
        .into_iter()
        .chain((!is_named).then(|| KeyValue::new(key::SERVICE_NAME, NAME)))
        .filter(|default| given.get_ref(&default.key).is_none());
    let mut resource = Resource::builder().with_attributes(defaults);
    if let (true, Ok(name)) = (is_named, std::env::var("OTEL_SERVICE_NAME")) {
        // `OTEL_SERVICE_NAME` takes precedence over a name in `OTEL_RESOURCE_ATTRIBUTES`.
        resource = resource.with_service_name(name);
    }
    resource.build()
}
